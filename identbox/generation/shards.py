"""Renders a plan's shards or salvages them from a file, and merges them into the dataset."""

import contextlib
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from identbox.common.atomic import atomic_file
from identbox.common.errors import DamagedFileError, IdentboxError
from identbox.common.progress import Progress
from identbox.common.storage import exists, with_retries
from identbox.dataset.hdf5.reader import DatasetFile
from identbox.dataset.hdf5.shards import MissingShardError, Shard, copy_shard, write_shard
from identbox.dataset.hdf5.writer import DatasetWriter
from identbox.dataset.verify import differing_rows
from identbox.generation.plan import Plan
from identbox.rendering.in_process import InProcessPool
from identbox.rendering.observer import Observer, split_into_batches
from identbox.rendering.pool import LabelledTask, RenderPool
from identbox.rendering.renderer import Observations
from identbox.rendering.scene import Scene, raw_bytes


def _shard_writer(plan: Plan, shard: Shard) -> Callable[[Iterable[Observations]], None]:
    path, views = plan.prepare_shard_path(shard).absolute(), len(plan.metadata.view_names)
    return partial(write_shard, path, plan.drafts.absolute(), shard, views, plan.metadata.identity)


def render_shards(
    plan: Plan,
    shards: Sequence[Shard],
    make_observer: Callable[[str], Observer],
    pool: RenderPool | InProcessPool,
    progress: Progress,
) -> None:
    """Render those of `shards` that are missing. `make_observer` takes a split's name.

    Each is looked for again just before its turn, since another command may have rendered it.
    """
    paths = plan.paths
    finished, failed = paths.finished_shards(), paths.failed_shards()
    total = plan.count_views(shards)
    done = plan.count_views(shard for shard in shards if shard.index in finished)

    def advance(count: int) -> None:
        nonlocal done
        done += count
        progress("Rendering", done, total)

    def tasks() -> Iterator[LabelledTask]:
        missing = [shard for shard in shards if shard.index not in finished]
        # A shard that has failed before comes last, so that it cannot hold up the others again.
        for shard in sorted(missing, key=lambda shard: shard.index in failed):
            if exists(paths.shard(shard.index)):
                advance(plan.count_views([shard]))
                continue
            if shard.index in failed:
                paths.failure(shard.index).unlink(missing_ok=True)
            observer = make_observer(shard.split).from_row(shard.start)
            yield shard, partial(observer.write, plan.latents(shard), _shard_writer(plan, shard))

    advance(0)
    try:
        for _ in pool.run(tasks(), advance):
            pass
    except Exception as error:
        if pool.failed_task:
            record_failure(plan, pool.failed_task[0], error)
        raise


def record_failure(plan: Plan, shard: Shard, error: Exception) -> None:
    """Write a shard's error to a log for `identbox status`, which may run on another machine."""
    with contextlib.suppress(OSError):
        if plan.is_current():
            plan.paths.failures.mkdir(exist_ok=True)
            text = "\n".join([str(error), *getattr(error, "__notes__", ())])
            plan.paths.failure(shard.index).write_text(text, encoding="utf-8", errors="replace")


class DamagedShardsError(DamagedFileError):
    """The error for shards that a merge found damaged or missing."""

    def __init__(self, damage: dict[Shard, DamagedFileError]) -> None:
        first, *others = damage.values()
        super().__init__(f"{first}" + (f" So are {len(others)} more." if others else ""))
        # The shards to delete. One that seemed missing may have become visible since, and be good.
        self.shards = [shard for shard, error in damage.items() if not isinstance(error, MissingShardError)]


def merge_shards(plan: Plan, scene: Scene, progress: Progress, before_rename: Callable[[], None]) -> None:
    """Copy all shards into the dataset file. Raise a `DamagedShardsError` if some cannot be read.

    The output is replaced only by a complete file, of which every byte has passed its checksum.
    `before_rename` is called just before that, and may raise to prevent it.
    """
    views, sizes = len(plan.metadata.view_names), plan.file.sizes
    row_shapes = {name: (views, *output.shape) for name, output in scene.outputs.items()}
    done = 0
    damage: dict[Shard, DamagedFileError] = {}
    with atomic_file(plan.paths.out, folder=plan.drafts) as temporary:
        with_retries(plan.paths.plan, partial(shutil.copyfile, plan.paths.plan, temporary))
        with DatasetFile(temporary) as copy:
            if copy.metadata.identity != plan.metadata.identity:
                raise IdentboxError(
                    "another command has simulated the run again.\n  Give this command again."
                )
        with DatasetWriter(temporary, sizes) as writer:
            for split in sizes:
                for name, output in scene.outputs.items():
                    writer.declare(split, name, row_shapes[name], output.dtype)
            progress("Merging", 0, plan.total_views)
            for shard in plan.shards():
                try:
                    copy_shard(
                        plan.paths.shard(shard.index), shard, plan.metadata.identity, row_shapes, writer
                    )
                except DamagedFileError as error:
                    if not plan.is_current():
                        raise
                    damage[shard] = error
                done += shard.rows * views
                progress("Merging", done, plan.total_views)
            if damage:
                raise DamagedShardsError(damage)
        before_rename()


def salvage_shards(
    file: DatasetFile, plan: Plan, shards: Sequence[Shard], scene: Scene, progress: Progress
) -> None:
    """Turn what is intact in a dataset file back into shards, so that only the rest is rendered."""

    def batches(shard: Shard) -> Iterator[Observations]:
        for rows, views in split_into_batches((shard.rows, len(plan.metadata.view_names)), raw_bytes(scene)):
            region = np.s_[shard.start + rows.start : shard.start + rows.stop, views]
            yield {name: file.read(shard.split, name, region) for name in scene.outputs}

    usable = {split for split in plan.file.sizes if _is_split_reusable(file, plan, split, scene)}
    done, total = 0, plan.count_views(shards)
    for shard in shards:
        if shard.split in usable:
            with contextlib.suppress(DamagedFileError):
                stored = file.inputs(shard.split, slice(shard.start, shard.stop))
                # Even intact observations would be mislabelled if they are of other latents.
                if not differing_rows(stored, plan.latents(shard)).any():
                    _shard_writer(plan, shard)(batches(shard))
        done += plan.count_views([shard])
        progress("Salvaging", done, total)


def _is_split_reusable(file: DatasetFile, plan: Plan, split: str, scene: Scene) -> bool:
    """Return whether the file holds the whole split, with the shapes and types that the plan needs."""
    latents = plan.file.layout[split]["latents"]
    observations = {name: ((*latents[0][:2], *out.shape), out.dtype) for name, out in scene.outputs.items()}
    inputs = {name: kind for name, kind in plan.file.layout[split].items() if name in ("latents", "hidden")}
    if not (observations | inputs).items() <= file.layout.get(split, {}).items():
        return False
    try:
        file.check_complete(split)
    except DamagedFileError:
        return False
    return True
