"""`identbox generate --slurm`: job arrays render the shards, and a job that waits for them merges."""

import contextlib
import math
import pickle
import shlex
import time
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from identbox.common.atomic import atomic_file
from identbox.common.errors import IdentboxError
from identbox.common.formatting import format_count
from identbox.common.plugins import wrap_plugin_errors
from identbox.common.progress import Progress, notify
from identbox.common.storage import exists, read_bytes
from identbox.config.loader import Config
from identbox.execution.slurm import submit, trials
from identbox.execution.slurm.settings import SlurmSettings
from identbox.execution.slurm.submissions import (
    FILE_LAG_SECONDS,
    MIN_POLL_SECONDS,
    poll_while_queued,
    read_queue,
)
from identbox.execution.slurm.task import ProgressLog, SlurmTask
from identbox.generation.estimate import Estimate
from identbox.generation.plan import Plan, RunPaths, read_plan
from identbox.generation.run import MERGE_TRIES, Run
from identbox.generation.status import RENDER, run_status
from identbox.rendering.pool import worker_count
from identbox.rendering.renderer import choose_renderer, find_backend, typical_seconds

# A merge cannot resume, so its time limit allows for a slow file system.
_MERGE_BYTES_PER_SECOND = 20e6


def estimate_on_cluster(run: Run, settings: SlurmSettings) -> Estimate:
    """Return an estimate from typical costs. Nothing is timed, since this machine may be unlike the nodes."""
    serial = replace(run, workers=1).dry_run(measure=False)
    workers = submit.task_count(settings, serial.seconds, serial.rows) * settings.cpus
    return replace(serial, workers=workers, seconds=serial.seconds / workers)


def run_on_cluster(
    run: Run, settings: SlurmSettings, workers: int | None, wait: bool, progress: Progress
) -> None:
    """Plan the run on this machine, and submit what is neither finished nor queued."""
    with run.attempt():
        if run.is_finished(progress):
            return
        submit.check_slurm_is_usable(run.paths, "use --shard under another scheduler")
        existing_plan = run.prepare()
        pickled_config = run.pickle_for_nodes()
        with run.audit_if(existing_plan is None):
            plan = existing_plan or run.publish_plan(progress)
        run.salvage(plan, lambda shard: True, progress)
        paths = RunPaths(run.paths.out.absolute())
        cluster_run = _ClusterRun(paths, run.metadata.fingerprint, settings, workers, run.overwrite)
        paths.submissions.mkdir(exist_ok=True)
        with atomic_file(cluster_run.config_path) as temporary:
            temporary.write_bytes(pickled_config)
        paths.merge_gave_up.unlink(missing_ok=True)
        _submit_missing(run, plan, cluster_run)
        if wait:
            _wait(run, plan, progress)
        else:
            notify(f"Follow it with: identbox status {shlex.quote(str(run.paths.out))}")


@dataclass(frozen=True)
class _ClusterRun:
    """What every task of a run is given. It reads the rest from the plan."""

    paths: RunPaths
    fingerprint: str
    settings: SlurmSettings
    workers: int | None
    overwrite: bool

    @property
    def config_path(self) -> Path:
        """The pickled config. The plan's text lacks a scene that is a Python object, and its files' paths."""
        return self.paths.submissions / "config.pickle"


@dataclass(frozen=True)
class _DatasetTask(SlurmTask):
    """A task that works on the unfinished run of one dataset."""

    cluster_run: _ClusterRun

    @abstractmethod
    def work(self, run: Run, plan: Plan) -> None: ...

    def run(self) -> None:
        paths = self.cluster_run.paths
        plan = read_plan(paths)
        if plan and plan.metadata.fingerprint == self.cluster_run.fingerprint:
            run = self._load_run(plan)
            with run.attempt():
                self.work(run, plan)
        elif exists(paths.out) or plan:
            notify("The run has been finished or replaced; nothing to do.")
        else:
            raise IdentboxError(
                f"{paths.parts} does not exist on this node.\n"
                "  Unless you removed it, choose a shared file system with -o."
            )

    def _load_run(self, plan: Plan) -> Run:
        """Return the run on this node. Raise if it would render another dataset, as another Blender would."""
        metadata, cluster_run = plan.metadata, self.cluster_run
        pickled = read_bytes(cluster_run.config_path)
        with wrap_plugin_errors("scene", metadata.scene):
            config: Config = pickle.loads(pickled)
        settings = choose_renderer(config.scene, metadata.renderer, metadata.quality, metadata.device)
        backend = find_backend(config.scene, metadata.renderer)
        workers = worker_count(backend, metadata.device, cluster_run.workers)
        run = Run(
            config, cluster_run.paths, settings, workers, cluster_run.overwrite, metadata.latents_digest
        )
        run.request.check_same_run(plan.paths, metadata)
        plan.drafts.mkdir(exist_ok=True)
        run.output.had_plan = True
        return run


@dataclass(frozen=True)
class _ShardsTask(_DatasetTask):
    """A task that renders some of the shards."""

    shards: list[int]

    def work(self, run: Run, plan: Plan) -> None:
        indices = set(self.shards)
        run.render(plan, lambda shard: shard.index in indices, ProgressLog())

    def count_done(self) -> int:
        return len(self.cluster_run.paths.finished_shards().intersection(self.shards))


@dataclass(frozen=True)
class _MergeTask(_DatasetTask):
    """The task that merges the shards, or submits the damaged ones again together with a new merge."""

    tries_left: int

    def on_failure(self) -> None:
        with contextlib.suppress(OSError):
            self.cluster_run.paths.merge_gave_up.touch()

    def work(self, run: Run, plan: Plan) -> None:
        missing = {shard.index for shard in plan.missing_shards()}
        if missing and missing.difference(read_queue(plan.paths).jobs_by_item()):
            # Submitting them from here would undo a user's scancel.
            raise IdentboxError(
                f"{len(missing):,} shards are missing, because tasks failed or were cancelled."
            )
        if missing or not run.merge(plan, ProgressLog()):
            if self.tries_left <= 1:
                raise run.repeated_damage_error()
            _submit_missing(run, plan, self.cluster_run, self.tries_left - 1, from_merge=True)


def _submit_missing(
    run: Run, plan: Plan, cluster_run: _ClusterRun, merge_tries: int = MERGE_TRIES, from_merge: bool = False
) -> None:
    """Submit the shards that are neither finished nor queued, and a merge that waits for all tasks."""
    # The queue is read before the shards, so a task that ends in between is seen in one or the other.
    queue = read_queue(plan.paths)
    if not from_merge:
        queue = submit.cancel_outdated_jobs(queue, plan.paths, cluster_run.settings)
    queued_shards, jobs = queue.jobs_by_item(), submit.report_queued_jobs(queue)
    missing = [shard for shard in plan.missing_shards() if shard.index not in queued_shards]
    if not from_merge and not missing:
        for submission, task in queue.merges():
            if set(submission.after) >= set(jobs):
                notify(f"Nothing to submit. Job {task.job} merges.")
                return
    if from_merge:  # it has started, so any hold or dependency has been met already
        settings = cluster_run.settings.without_start_conditions()
    else:
        settings = trials.settings_for_tasks(cluster_run.settings)
    cluster_run = replace(cluster_run, settings=settings)
    seconds = plan.count_views(missing) * typical_seconds(run.config.scene, run.settings)
    count = submit.task_count(settings, seconds, len(missing))
    groups = [[shard.index for shard in missing[first::count]] for first in range(count)]
    make_task = partial(_ShardsTask, cluster_run)
    for submission, job in submit.submit_arrays(RENDER, groups, make_task, cluster_run.paths, settings):
        jobs[submission.name] = job
        tasks = format_count(len(submission.items), "task")
        shards = format_count(sum(map(len, submission.items)), "shard")
        notify(f"Submitted job {job}: {tasks} for {shards}.")
    minutes = math.ceil(run.expected_cost.file_bytes / _MERGE_BYTES_PER_SECOND / 60)
    merge = _MergeTask(cluster_run, merge_tries)
    job = submit.submit_merge(merge, jobs, cluster_run.paths, settings, minutes)
    notify(f"Submitted job {job}, which merges. Logs are in {run.paths.slurm}.")
    submit.cancel_earlier_merges(queue)


def _wait(run: Run, plan: Plan, progress: Progress) -> None:
    """Show the jobs' progress until the dataset is there. Raise if they end without finishing it."""
    has_shown_end = False
    for _ in poll_while_queued(run.paths):
        if not plan.is_current():
            break
        left = plan.count_views(plan.missing_shards())
        if not has_shown_end and plan.is_current():
            progress("Rendering", plan.total_views - left, plan.total_views)
        has_shown_end = not left
    deadline = time.monotonic() + FILE_LAG_SECONDS
    while not run.output.was_finished_meanwhile():
        failure = run_status(run.paths.out).failure if plan.is_current() else None
        if run.paths.merge_gave_up.exists() or time.monotonic() > deadline:
            raise IdentboxError(
                f"the jobs have ended without finishing {run.paths.out}.\n  {failure or ''}".rstrip()
            )
        time.sleep(MIN_POLL_SECONDS)
    if not has_shown_end:
        progress("Rendering", plan.total_views, plan.total_views)
    run.clean_up()
