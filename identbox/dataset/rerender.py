"""Renders some of a dataset's rows again, and compares them with what is stored."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from identbox.common.errors import InputError
from identbox.common.progress import Progress
from identbox.config.loader import Config
from identbox.dataset.hdf5.reader import DatasetFile
from identbox.dataset.identity import make_observer, scene_files_match
from identbox.dataset.metadata import Metadata, stored_outputs
from identbox.rendering.composite import plugin_scene_names, scene_parts
from identbox.rendering.observer import split_into_batches
from identbox.rendering.pool import RenderPool, worker_count
from identbox.rendering.renderer import RenderSettings, choose_renderer, find_backend
from identbox.rendering.scene import Scene, raw_bytes

# Another CPU moves many pixels by a level or two.
_ROUNDING_LEVELS = 2
_RMS_LEVELS = 1.5
_FLOAT_ROUNDING = 1e-4
# It may also move a lone sample across an edge, which shows in a pixel or two. A changed object shows in a
# cluster of pixels, however small it is in the frame. So these limits hold for each square patch.
_PATCH_SIDE = 7
_MAX_PATCH_PIXELS = 3
_MAX_PATCH_LEVELS = 32
# The limit when faintly changed pixels count too, in a frame that is otherwise exact.
_MAX_PATCH_FAINT_PIXELS = 7
# These limits hold for the whole frame.
_VISIBLE_LEVELS = 16
_MAX_OUTLIER_FRACTION = 0.001
# Another version of a renderer shades edges and highlights differently, by more than a small object's
# change. Its images are compared as whole frames only, with this multiple of the limits.
_ACROSS_VERSIONS = 6


@dataclass(frozen=True)
class Comparison:
    """The result of rendering one array of a row again, for some of its views."""

    split: str
    row: int
    array: str
    matches: bool
    largest_difference: float


def rerender_rows(
    file: DatasetFile,
    config: Config,
    readable: dict[str, NDArray[np.bool_]],
    count: int,
    notes: list[str],
    progress: Progress,
) -> Iterator[Comparison]:
    """Render `count` rows again, spread evenly over the `readable` ones, and yield the comparisons.

    Anything that limits the comparison is appended to `notes`.
    """
    scene, chosen, settings = (
        config.scene,
        _spread_rows(readable, count),
        _render_settings(file, config, notes),
    )
    if not chosen:
        return
    leeway = 1 if settings.version == file.metadata.renderer_version else _ACROSS_VERSIONS
    reworded = reworded_captions(file.metadata, config.scene)
    observers = {split: make_observer(config, split) for split in readable}
    view_count, done = len(file.metadata.view_names), 0
    jobs = (
        (
            (split, row, views),
            observers[split].from_row(row).task(file.inputs(split, np.s_[row : row + 1, views]), views),
        )
        for split, row in chosen
        for _, views in split_into_batches((1, view_count), raw_bytes(scene))
    )
    workers = worker_count(find_backend(scene, settings.renderer), settings.device)
    with RenderPool(scene, settings, min(workers, len(chosen))) as pool:
        for (split, row, views), observed in pool.run(jobs):
            for name in stored_outputs(observed, file.metadata):
                if name in reworded:
                    continue
                fresh = observed[name]
                stored = file.read(split, name, np.s_[row : row + 1, views])
                largest = float(_distance(stored, fresh).max())
                yield Comparison(split, row, name, observations_match(name, stored, fresh, leeway), largest)
            done += views.stop - views.start
            progress("Rendering", done, len(chosen) * view_count)


def observations_match(name: str, stored: NDArray, fresh: NDArray, leeway: int = 1) -> bool:
    """Return whether two arrays of shape [1, views, ...] differ only as results from two CPUs do.

    A `leeway` above 1 multiplies the tolerances for images. It is for another version of the renderer.
    """
    if (stored.shape, stored.dtype) != (fresh.shape, fresh.dtype):
        return False
    if fresh.dtype.kind == "S":
        return np.array_equal(stored, fresh)
    for view, distance in zip(fresh[0], _distance(stored, fresh)[0], strict=True):
        if fresh.dtype == np.uint8 and (name == "images" or view.ndim == 3):
            rms = np.sqrt(np.mean(distance**2))
            outliers = (distance > leeway * _VISIBLE_LEVELS) | (rms > leeway * _RMS_LEVELS)
            levels, rounding, fraction = distance, _ROUNDING_LEVELS, leeway * _MAX_OUTLIER_FRACTION
        else:
            outliers = ~(distance <= _FLOAT_ROUNDING * (1 + np.abs(view.astype(float))))
            levels, rounding, fraction = outliers.astype(float), 0, _MAX_OUTLIER_FRACTION
        if np.mean(outliers) > (fraction if view.ndim > 1 else 0):
            return False
        if leeway == 1 and view.ndim > 1 and _is_clustered(levels, rounding):
            return False
    return True


def _is_clustered(levels: NDArray[np.float64], rounding: int) -> bool:
    """Return whether some patch of a frame differs by more than rounding and a stray sample can explain."""
    if levels.max() <= rounding:
        return False
    from scipy.signal import convolve2d  # slow to import

    pixels, patch = levels.reshape(*levels.shape[:2], -1).max(axis=2), np.ones((_PATCH_SIDE, _PATCH_SIDE))
    visible, differing = convolve2d(pixels > rounding, patch), convolve2d(pixels > 0, patch)
    # Rounding is spread over the frame, so a typical patch shows how much of it there is.
    by_rounding = 3 * np.median(differing)
    return bool(
        visible.max() > _MAX_PATCH_PIXELS
        or convolve2d(np.maximum(pixels - rounding, 0), patch).max() > _MAX_PATCH_LEVELS
        or differing[visible > 0].max() > _MAX_PATCH_FAINT_PIXELS + by_rounding
    )


def _distance(stored: NDArray, fresh: NDArray) -> NDArray[np.float64]:
    if fresh.dtype.kind == "S":
        return (stored != fresh).astype(float)
    return np.abs(stored.astype(float) - fresh)


def reworded_captions(metadata: Metadata, scene: Scene) -> list[str]:
    """Return the built-in text modalities that another version of their scene wrote into the dataset."""
    stored = (metadata.scene_version or "").split("+")
    return [
        part.name
        for part in scene_parts(scene)
        if part.is_text and not plugin_scene_names(part.scene) and part.name in (metadata.modalities or ())
        if part.key(str(part.scene.version)) not in stored
    ]


def _versions(joined: object, without: list[str]) -> list[str]:
    return [version for version in str(joined).split("+") if version.partition(".")[0] not in without]


def _spread_rows(readable: dict[str, NDArray[np.bool_]], count: int) -> list[tuple[str, int]]:
    """Return the (split, row) of up to `count` readable rows, evenly spaced over all splits."""
    candidates = np.flatnonzero(np.concatenate(list(readable.values())))
    picked = candidates[
        np.linspace(0, len(candidates) - 1, min(count, len(candidates))).round().astype(np.int64)
    ]
    chosen, start = [], 0
    for split, rows in readable.items():
        chosen += [(split, int(row - start)) for row in picked if start <= row < start + len(rows)]
        start += len(rows)
    return chosen


def _render_settings(file: DatasetFile, config: Config, notes: list[str]) -> RenderSettings:
    """Return the settings that rendered the file, and note what has changed since then."""
    metadata = file.metadata
    try:
        settings = choose_renderer(config.scene, metadata.renderer, metadata.quality, metadata.device)
    except InputError as error:
        raise InputError(f"--rerender uses the renderer that made the file, and {error}") from None
    if reworded := reworded_captions(file.metadata, config.scene):
        notes.append(
            f"An earlier release chose the colour words and articles of {', '.join(reworded)}, and some of "
            "them may be wrong. These texts pass their checksums, and are not made again for comparison."
        )
    if settings.version != metadata.renderer_version:
        notes.append(
            f"The file was rendered by {metadata.renderer} {metadata.renderer_version}, and is compared with "
            f"{settings.version}, so a difference need not be damage. "
            "Images are compared as whole frames only, so a change to a small object is not found."
        )
    elif _versions(metadata.scene_version or "1", reworded) != _versions(config.scene.version, reworded):
        notes.append("The scene has another version now, so a difference need not be damage.")
    elif (files_match := scene_files_match(metadata, config.scene)) is False:
        notes.append("A file that the scene reads has changed, so a difference need not be damage.")
    elif files_match is None:
        notes.append(
            "The file does not record which files its scene read, so a difference may come from them."
        )
    return settings
