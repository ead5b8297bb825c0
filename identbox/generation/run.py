"""The steps that turn a config into a dataset file: plan, render and merge."""

import _thread
import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from identbox.common.atomic import atomic_file
from identbox.common.errors import DamagedFileError, IdentboxError, InputError
from identbox.common.formatting import format_duration
from identbox.common.paths import output_path
from identbox.common.progress import Progress, no_progress, notify
from identbox.common.storage import NO_SPACE_ERRORS
from identbox.config.loader import Config, stored_recipe
from identbox.dataset.hdf5.shards import Shard
from identbox.dataset.identity import describe_dataset, make_observer, read_scene_files
from identbox.dataset.latents_digest import latents_digest
from identbox.dataset.metadata import Metadata
from identbox.dataset.probe import pickle_config, probe_config, probe_scene
from identbox.generation import estimate, planning
from identbox.generation.auditing import run_audit
from identbox.generation.existing_output import DatasetRequest, OutputFile
from identbox.generation.plan import (
    Plan,
    RunPaths,
    ShardPart,
    discard_parts,
    planned_fingerprint,
    read_plan,
    remove_leftovers,
)
from identbox.generation.shards import (
    DamagedShardsError,
    merge_shards,
    record_failure,
    render_shards,
    salvage_shards,
)
from identbox.generation.simulation import Simulation, remove_blocks
from identbox.rendering.composite import plugin_scene_names
from identbox.rendering.in_process import InProcessPool
from identbox.rendering.observer import Latents
from identbox.rendering.pool import RenderPool, light_worker_count, worker_count
from identbox.rendering.renderer import (
    LATENTS_ONLY,
    RenderSettings,
    choose_renderer,
    describe_settings,
    find_backend,
)
from identbox.reports.sheets import write_dataset_sheet
from identbox.scm.sampling import sample_splits

MERGE_TRIES = 3
# A dry run checks this many rows of each split, so that it stays quick at any size.
_DRY_RUN_ROWS = 1_000_000
_DRY_RUN_SIMULATED_ROWS = 64
# Up to this much rendering takes less time than starting a worker.
_TINY_RUN_SECONDS = 0.25
# From here on, the audit renders in a worker, so that this process need not hold a renderer's memory.
_LARGE_RUN_SECONDS = 5
_RESUME = "Finished shards are kept: give the same command to resume."


class _FinishedElsewhereError(IdentboxError):
    """The error that ends an attempt when another command has finished the dataset."""


@dataclass(frozen=True)
class Run:
    """The generation of one dataset at one output path.

    Its state is in the files under `paths.parts`, so several commands may work on it, at once or in turn.
    """

    config: Config
    paths: RunPaths
    settings: RenderSettings
    workers: int
    overwrite: bool
    # Given on a cluster's node, which then need not call the user's functions to compute it.
    known_latents_digest: str | None = None
    audits: bool = False
    # The processes that simulate a dynamics. Unlike `workers`, they do not depend on the renderer.
    simulation_workers: int = 1
    # If false, a tiny run renders in this process.
    needs_workers: bool = True

    @cached_property
    def request(self) -> DatasetRequest:
        """The dataset that this run is to make."""
        model = self.config.model
        digest = self.known_latents_digest or (latents_digest(model) if model.has_own_latents else None)
        files = read_scene_files(self.config.scene, self.settings)
        metadata = describe_dataset(self.config, self.settings, files, digest)
        simulation = Simulation(
            model, metadata.fingerprint, self.paths.simulated.absolute(), self.simulation_workers
        )
        return DatasetRequest(
            self.config, self.settings, metadata, files.paths, simulation if model.engine else None
        )

    @property
    def metadata(self) -> Metadata:
        """The metadata of the requested dataset."""
        return self.request.metadata

    @cached_property
    def output(self) -> OutputFile:
        """Whatever file is at the output path."""
        return OutputFile(self.paths, self.request, self.overwrite)

    @cached_property
    def expected_cost(self) -> estimate.Estimate:
        """The time and disk space, estimated from typical costs."""
        return estimate.typical_estimate(self.config, self.settings, self.workers)

    def dry_run(self, measure: bool = True) -> estimate.Estimate:
        """Check that the model samples, and return an estimate. With `measure`, a few rows are timed."""
        model, start = self.config.model, time.perf_counter()
        max_rows = _DRY_RUN_SIMULATED_ROWS if model.engine else _DRY_RUN_ROWS
        sample_splits(model, max_rows=max_rows)
        row_seconds = (time.perf_counter() - start) / sum(
            min(s.size, max_rows) for s in model.splits.values()
        )
        if not measure:
            return self.expected_cost
        measured = estimate.measured_estimate(self.config, self.settings, self.workers)
        simulating = row_seconds * measured.rows / self.simulation_workers if model.engine else 0
        return replace(measured, seconds=measured.seconds + simulating)

    def execute(self, progress: Progress, part: ShardPart | None = None) -> None:
        """Make the dataset on this machine, or with `part` render only some of its shards."""
        with self.attempt():
            if self.is_finished(progress):
                return
            if self.settings == LATENTS_ONLY:
                self._write_latents(progress)
                return
            plan = self.prepare()
            if part:
                # Part 0 audits. The plan does not show whether it has, since any part may publish that.
                with self.audit_if(part.index == 0 and not self.paths.shard(0).exists()):
                    self.render(plan, part, progress)
                notify(f"Part {part.index}/{part.count} is done. To merge all, leave out --shard.")
                return
            with self.audit_if(plan is None):
                for _ in range(MERGE_TRIES):
                    plan = self.render(plan, lambda shard: True, progress)
                    if self.merge(plan, progress):
                        return
            raise self.repeated_damage_error()

    def audit_if(self, is_start: bool) -> contextlib.AbstractContextManager[None]:
        """Return a context that audits the config, if audits are on and the run is only starting."""
        if not (self.audits and is_start):
            return contextlib.nullcontext()
        return run_audit(self.config, self.settings, self.expected_cost.cpu_seconds > _LARGE_RUN_SECONDS)

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Clean up leftovers around the `with` block, and explain its errors.

        An error is dropped if another command has finished the same dataset in the meantime.
        """
        output = self.output
        try:
            with _deliver_ctrl_c():
                remove_leftovers(self.paths)
                yield
        except (IdentboxError, OSError) as error:
            if output.was_finished_meanwhile():
                self.clean_up()
                notify(f"Another command has finished {self.paths.out}.")
                return
            _explain_error(error, self.paths, self.metadata.fingerprint, output.had_plan)
            raise
        finally:
            remove_leftovers(self.paths)

    def is_finished(self, progress: Progress) -> bool:
        """Return whether the dataset is there already. If so, tell the user and clean up."""
        if not self.output.is_finished(progress):
            return False
        notify(f"{self.paths.out} is already this dataset; nothing to do.")
        self.clean_up()
        return True

    def prepare(self) -> Plan | None:
        """Make the checks that need no worker. Return the plan to resume, if there is one."""
        plan = planning.plan_to_resume(self.paths, self.request, self.overwrite)
        estimate.check_disk_space(self.paths, self.expected_cost, plan)
        if plan:
            self.output.had_plan = True
        elif not self.config.model.engine:  # a simulation is too slow to run twice
            sample_splits(self.config.model)
        resumed = " Resuming." if plan and self.paths.finished_shards() else ""
        renderer = describe_settings(self.config.scene, self.settings)
        notify(f"{self.expected_cost.observations:,} views, with {renderer}.{resumed}")
        if advice := self.expected_cost.advice:
            notify(
                f"This needs about {format_duration(self.expected_cost.cpu_seconds)} of one worker. {advice}"
            )
        return plan

    def pickle_for_nodes(self) -> bytes:
        """Return the config for a cluster's nodes, which refuse it if they would observe it otherwise.

        A worker on this machine tries that first where it can, so that no job is queued in vain.
        """
        scene, settings = self.config.scene, self.settings
        probe = probe_config(self.config, settings, with_latents=False)
        if (
            probe.scene
            and settings.device == "cpu"
            and not find_backend(scene, settings.renderer).own_process
        ):
            with RenderPool(scene, settings, 1, probe.scene):
                pass
        return pickle_config(self.config, probe)

    def publish_plan(self, progress: Progress = no_progress) -> Plan:
        """Sample the latents and write the plan, or return the one that another command wrote first."""
        plan = planning.publish_plan(self.paths, self.request, self.overwrite, progress)
        self.output.had_plan = True
        if self.output.was_finished_meanwhile():  # that is why there was no plan
            raise _FinishedElsewhereError
        return plan

    def salvage(self, plan: Plan, is_selected: Callable[[Shard], bool], progress: Progress) -> None:
        """Copy selected shards from an incomplete or outdated file at the output path, if there is one."""
        if file := self.output.take_reusable_file():
            with file:
                shards = list(filter(is_selected, plan.missing_shards()))
                salvage_shards(file, plan, shards, self.config.scene, progress)

    def render(self, plan: Plan | None, is_selected: Callable[[Shard], bool], progress: Progress) -> Plan:
        """Render the selected shards that are missing. Return the plan, which is published if it is None."""
        missing = list(filter(is_selected, plan.missing_shards())) if plan else []
        if plan and not missing:
            return plan
        workers = min(self.workers, len(missing) or self.expected_cost.rows)
        with contextlib.ExitStack() as stack:
            try:
                # The pool comes first, so that a renderer which cannot start leaves nothing behind.
                pool = stack.enter_context(self._pool(workers, plan.latents(missing[0]) if plan else None))
            except IdentboxError as error:
                if plan:
                    record_failure(plan, missing[0], error)
                raise
            plan = plan or self.publish_plan(progress)
            self.salvage(plan, is_selected, progress)
            if shards := list(filter(is_selected, plan.shards())):
                render_shards(plan, shards, partial(make_observer, self.config), pool, progress)
        return plan

    def _pool(
        self, workers: int, probed: Latents | None
    ) -> contextlib.AbstractContextManager[RenderPool | InProcessPool]:
        scene, settings = self.config.scene, self.settings
        if self._is_tiny:
            return contextlib.nullcontext(InProcessPool(scene, settings))
        return RenderPool(scene, settings, workers, probe_scene(self.config, settings, probed))

    @property
    def _is_tiny(self) -> bool:
        """Whether to render in this process. A plug-in never is, because it may crash or hang."""
        scene = self.config.scene
        return (
            not self.needs_workers
            and self.expected_cost.cpu_seconds < _TINY_RUN_SECONDS
            and not find_backend(scene, self.settings.renderer).own_process
            and not plugin_scene_names(scene)
        )

    def merge(self, plan: Plan, progress: Progress) -> bool:
        """Merge the shards into the dataset file. Return False if some were damaged, and delete those."""
        if self.output.was_finished_meanwhile():
            raise _FinishedElsewhereError
        plan = planning.repair_if_damaged(plan, self.request)
        remove_leftovers(self.paths)
        estimate.check_disk_space(self.paths, self.expected_cost, plan)
        try:
            merge_shards(plan, self.config.scene, progress, self.output.check_replaceable)
        except DamagedShardsError as error:
            if not plan.is_current():
                raise
            notify(f"Rendering again, because {error}")
            for shard in error.shards:
                self.paths.shard(shard.index).unlink(missing_ok=True)
            return False
        self.clean_up()
        return True

    def repeated_damage_error(self) -> DamagedFileError:
        """Return the error for shards that are still damaged after `MERGE_TRIES` merges."""
        return DamagedFileError(f"shards in {self.paths.parts} keep being damaged.\n  Check the disk.")

    def clean_up(self) -> None:
        """Remove the parts of the finished run, and bring its preview up to date."""
        remove_blocks(self.paths.simulated)
        has_parts = planned_fingerprint(self.paths) == self.metadata.fingerprint
        if has_parts or self.settings == LATENTS_ONLY:
            self.paths.preview.unlink(missing_ok=True)  # it would show the dataset that was replaced
        if has_parts:
            discard_parts(self.paths)
        if self.settings != LATENTS_ONLY and not self.paths.preview.exists():
            write_dataset_sheet(self.paths.out, self.paths.preview, self.config.scene.outputs)

    def _write_latents(self, progress: Progress) -> None:
        estimate.check_disk_space(self.paths, self.expected_cost, None)
        self.paths.out.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(self.paths.out) as temporary:
            planning.write_ground_truth(temporary, self.request, progress)
            self.output.check_replaceable()
        self.clean_up()


def prepare_run(
    config: Config,
    out: str | os.PathLike[str] | None,
    renderer: str,
    quality: str,
    device: str,
    workers: int | None,
    latents_only: bool,
    overwrite: bool,
) -> Run:
    """Return the run for the options of `identbox.generate`, with its renderer and workers chosen."""
    paths = RunPaths(output_path(out, f"{config.name}.h5"))
    simulating = light_worker_count(workers) if config.model.engine else 1
    if latents_only:
        return Run(config, paths, LATENTS_ONLY, 1, overwrite, simulation_workers=simulating)
    if renderer == "auto":  # a run keeps the renderer that it began with
        with contextlib.suppress(IdentboxError):
            existing_plan = read_plan(paths)
            if existing_plan and stored_recipe(existing_plan.metadata.config, config.scene) == config.recipe:
                renderer = existing_plan.metadata.renderer
    settings = choose_renderer(config.scene, renderer, quality, device)
    count = worker_count(find_backend(config.scene, settings.renderer), settings.device, workers)
    several = workers is not None and count > 1
    return Run(
        config, paths, settings, count, overwrite, simulation_workers=simulating, needs_workers=several
    )


def _explain_error(error: Exception, paths: RunPaths, fingerprint: str, had_plan: bool) -> None:
    """Raise a clearer error than `error` if its cause is known, or add a note on how to resume."""
    if isinstance(error, OSError) and error.errno in NO_SPACE_ERRORS:
        raise IdentboxError(
            f"the disk is full ({error.strerror}) while writing {error.filename or paths.out}.\n"
            f"  Free some space. {_RESUME}"
        ) from error
    if had_plan and planned_fingerprint(paths) != fingerprint:
        raise IdentboxError(
            f"{paths.parts} was removed or replaced while this command was using it.\n"
            "  Another command with --overwrite does that. Give each dataset its own name with -o."
        ) from error
    if had_plan and not isinstance(error, InputError):
        error.add_note(_RESUME)


@contextlib.contextmanager
def _deliver_ctrl_c() -> Iterator[None]:
    """Raise a Ctrl-C again if it lands in a finalizer. Python would drop it, and h5py runs many of those."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = sys.unraisablehook

    def hook(unraisable: Any) -> None:
        if unraisable.exc_type is KeyboardInterrupt:
            threading.Timer(0.01, _thread.interrupt_main).start()
        else:
            previous(unraisable)

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = previous
