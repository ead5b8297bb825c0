"""Estimates the time and the disk space that a run needs."""

import contextlib
import math
from dataclasses import dataclass
from functools import partial

from numpy.typing import NDArray

from identbox.common.formatting import format_count, format_duration, format_size
from identbox.common.paths import check_free_space
from identbox.config.loader import Config
from identbox.dataset.hdf5.arrays import encode_frame, holds_frames
from identbox.dataset.identity import make_observer, observer_inputs
from identbox.dataset.probe import probe_scene
from identbox.generation.plan import Plan, RunPaths
from identbox.rendering.composite import compressed_fraction, output_noise
from identbox.rendering.observer import time_observing
from identbox.rendering.pool import RenderPool, worker_count
from identbox.rendering.renderer import (
    LATENTS_ONLY,
    RenderSettings,
    describe_settings,
    find_backend,
    typical_seconds,
)
from identbox.rendering.scene import raw_bytes
from identbox.scm.sampling import empty_arrays, sample_rows

_TRIAL_SECONDS = 2
_MAX_TRIAL_ROWS = 200
# From this much of one worker's time on, an estimate names a faster renderer.
_SLOW_RUN_SECONDS = 600
_SHARDS_MEASURED = 200


@dataclass(frozen=True)
class Estimate:
    """The size, time and disk space of a run. Its text is what a dry run prints."""

    rows: int
    observations: int
    settings: RenderSettings
    renderer: str
    workers: int
    seconds: float
    file_bytes: float
    # What a faster renderer would take, if the run is slow and the scene has one.
    advice: str = ""

    @property
    def cpu_seconds(self) -> float:
        """The time of all workers together."""
        return self.seconds * self.workers

    def __str__(self) -> str:
        if self.settings == LATENTS_ONLY:
            return f"{self.rows:,} rows of latents: about {format_size(self.file_bytes)} on disk."
        return (
            f"{self.rows:,} rows, {self.observations:,} views, with {self.renderer}.\n"
            f"Time: about {format_duration(self.seconds)} "
            f"with {format_count(self.workers, 'worker')}.\n"
            f"Disk: about {format_size(self.file_bytes)}, and twice that while the shards are merged.\n"
            f"{self.advice}"
        ).rstrip()


def typical_estimate(config: Config, settings: RenderSettings, workers: int) -> Estimate:
    """Return an estimate from the scene's typical costs, without rendering anything."""
    if settings == LATENTS_ONLY:
        return _estimate(config, settings, workers, 0, 0)
    return _estimate(
        config,
        settings,
        workers,
        typical_seconds(config.scene, settings),
        raw_bytes(config.scene) * (1 if output_noise(config.scene) else compressed_fraction(config.scene)),
    )


def measured_estimate(config: Config, settings: RenderSettings, workers: int) -> Estimate:
    """Return an estimate from rendering a few rows in every worker at once.

    On a CPU, the published quality is too slow for that, so its time is scaled from the standard one.
    """
    if settings == LATENTS_ONLY:
        return typical_estimate(config, settings, workers)
    model, scene = config.model, config.scene
    trial = settings
    if settings.quality == "published" and settings.device == "cpu":
        trial = RenderSettings(settings.renderer, settings.version, "standard")
    split = next(iter(model.splits.values()))
    rows = math.ceil(_TRIAL_SECONDS / (typical_seconds(scene, trial) * len(model.view_names)))
    latents = observer_inputs(config, sample_rows(model, split, 0, min(rows, split.size, _MAX_TRIAL_ROWS)))
    latents = latents[:, : max(2, math.ceil(_TRIAL_SECONDS / typical_seconds(scene, trial)))]
    task = partial(time_observing, make_observer(config, split.name), latents)
    with RenderPool(scene, trial, workers, probe_scene(config, trial)) as pool:
        timings = [timing for _, timing in pool.run([(None, task)] * workers)]
    seconds = sum(timing.seconds for timing in timings) / workers
    seconds *= typical_seconds(scene, settings) / typical_seconds(scene, trial)
    batch = list(timings[0].last_batch.values())
    view_bytes = sum(map(_stored_bytes, batch)) / math.prod(batch[0].shape[:2])
    return _estimate(config, settings, workers, seconds, view_bytes)


def _stored_bytes(array: NDArray) -> int:
    """Return the size that observations of shape [rows, views, ...] have in a dataset file."""
    if holds_frames(array.shape):
        return sum(len(encode_frame(frame)) for row in array for frame in row)
    return array.nbytes


def _estimate(
    config: Config, settings: RenderSettings, workers: int, view_seconds: float, view_bytes: float
) -> Estimate:
    rows = sum(split.size for split in config.model.splits.values())
    observations = rows * len(config.model.view_names)
    truth_bytes = rows * sum(array.nbytes for array in empty_arrays(config.model, 1).values())
    truth_bytes += sum(path.stat().st_size for path in config.scene.config_origin.files)
    renderer = "" if settings == LATENTS_ONLY else describe_settings(config.scene, settings)
    return Estimate(
        rows,
        observations,
        settings,
        renderer,
        workers,
        observations * view_seconds / workers,
        truth_bytes + observations * view_bytes,
        _advice(config, settings, observations) if observations * view_seconds > _SLOW_RUN_SECONDS else "",
    )


def _advice(config: Config, settings: RenderSettings, observations: int) -> str:
    """Return a sentence on the time that a faster renderer would take, or "" if the scene has none."""
    chosen = find_backend(config.scene, settings.renderer)
    usable = [b for b in config.scene.backends if not b.missing and "cpu" in b.devices]
    quickest = min(usable, key=lambda backend: backend.seconds["standard"], default=None)
    if not quickest or quickest.seconds["standard"] >= chosen.seconds["standard"]:
        return ""
    workers = worker_count(quickest)
    duration = format_duration(observations * quickest.seconds["standard"] / workers)
    return (
        f"--renderer {quickest.name} would take about {duration} for nearly the same images, "
        f"with {format_count(workers, 'worker')} on this machine."
    )


def check_disk_space(paths: RunPaths, estimate: Estimate, plan: Plan | None) -> None:
    """Raise an error if the disk cannot hold the shards and the merged file side by side."""
    if plan:
        needed = _bytes_to_finish(plan, estimate)
        fix = "Free some space and give the same command again. Finished shards are kept."
    else:
        needed = estimate.file_bytes * (1 if estimate.settings == LATENTS_ONLY else 2)
        fix = "Free some space, choose another disk with -o, or lower -n or --resolution."
    check_free_space(paths.out, needed, fix)


def _bytes_to_finish(plan: Plan, estimate: Estimate) -> float:
    """Return the space that an unfinished run still needs, judging by its finished shards if it has any."""
    finished = plan.paths.finished_shards()
    done = [shard for shard in plan.shards() if shard.index in finished]
    sizes = {}
    for shard in done[:: len(done) // _SHARDS_MEASURED + 1]:
        with contextlib.suppress(FileNotFoundError):
            sizes[shard] = plan.paths.shard(shard.index).stat().st_size
    plan_bytes = plan.paths.plan.stat().st_size
    if not sizes:
        return 2 * estimate.file_bytes - plan_bytes
    bytes_per_view = sum(sizes.values()) / plan.count_views(sizes)
    return plan_bytes + bytes_per_view * (2 * plan.total_views - plan.count_views(done))
