"""GIF animations of a row's steps or views, alone or beside their counterfactuals."""

import math
import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from identbox.common.errors import IdentboxWarning, InputError
from identbox.common.progress import notify
from identbox.reports.sheets import Row, Tile, draw_sheet, view_tiles
from identbox.reports.subject import Subject

_MAX_TILES = 8
_MAX_FRAMES = 100
_TILES_PER_LINE = 4
# How long a step is shown if the data does not say how long it lasts.
_VIEW_SECONDS = 0.4
# Browsers slow a GIF down if a frame is shorter than this.
_MIN_SECONDS = 0.02
_PALETTE_FRAMES = 8


class Animation(NamedTuple):
    """The frames of an animation, and the time from one to the next."""

    frames: list[Image.Image]
    seconds: float


def animate_views(subject: Subject, split: str) -> Animation:
    """Return an animation of a split's first rows. With `--do`, each stands beside its counterfactual."""
    names, fps = subject.metadata.view_names, subject.metadata.fps
    if len(names) < 2:
        raise InputError(
            f"{subject.name} has one view, so nothing moves.\n  Add --traverse, or write a .png."
        )
    seconds = 1 / fps if fps else _VIEW_SECONDS
    stride = math.ceil(_MIN_SECONDS / seconds)
    views = range(0, len(names), stride)[:_MAX_FRAMES]
    if stride > 1:
        notify(f"A GIF cannot play {fps:g} steps a second, so the animation shows one in {stride}.")
    if views[-1] + stride < len(names):
        notify(f"The animation shows the first {views[-1] + 1} of {len(names)} steps.")
    sides = {"": subject}
    if subject.open_factual:
        with warnings.catch_warnings():  # those of the same config have just been given
            warnings.simplefilter("ignore", IdentboxWarning)
            sides = {", factual": subject.open_factual(), ", counterfactual": subject}
    tiles_per_row = len(sides) * (len(subject.arrays(split)) or 1)
    count = min(max(1, _MAX_TILES // tiles_per_row), subject.sizes[split])
    shown = {label: side.rows(split, count, views[-1] + 1) for label, side in sides.items()}
    changed = list(subject.given_config.model.do) if subject.given_config and len(sides) > 1 else []
    subtitles = [f"do({text})" for text in subject.interventions]

    def tiles(row: int, view: int) -> list[Tile]:
        by_side = []
        for label, side in sides.items():
            first, *others = view_tiles(shown[label], row, view, f"row {row}{label}", side.metadata)
            truth = next(iter(shown[label].values()))[row]
            by_side.append([_with_changed(first, side, truth, view, changed), *others])
        return [tile for same_array in zip(*by_side, strict=True) for tile in same_array]

    frames = [
        draw_grid(
            f"{subject.name}, {split}: {names[view]}" + (f", {view / fps:.2f} s" if fps else ""),
            [tile for row in range(count) for tile in tiles(row, view)],
            subtitles,
        )
        for view in views
    ]
    return Animation(frames, seconds * stride)


def _with_changed(tile: Tile, side: Subject, row: Row, view: int, changed: Collection[str]) -> Tile:
    """Return a tile that also lists the variables that `do` changes, which may be hidden.

    A world has too many factors to read while it moves, so only its targets are listed.
    """
    metadata, values, highlighted = side.metadata, dict(tile.values), set(tile.highlighted)
    if metadata.step_arrays or metadata.dynamics:
        is_target = row.truth["targets"].any(axis=0)
        for name, is_listed in zip(metadata.factor_names, is_target, strict=True):
            if not is_listed and name not in changed:
                del values[name]
    engine = side.given_config.model.engine if side.given_config else None
    for name in changed:
        if name in metadata.hidden_names:
            column = metadata.hidden_names.index(name)
            values[name] = f"{row.truth['hidden'][view, column]:z.2f}"
            if "hidden_targets" in row.truth and row.truth["hidden_targets"][view, column]:
                highlighted.add(name)
        elif name not in values and engine and name in engine.defaults:
            values[name] = f"{engine.defaults[name]:z.2f}"
    return replace(tile, values=values, highlighted=frozenset(highlighted), pinned=tile.pinned | set(changed))


def draw_grid(title: str, tiles: Sequence[Tile], subtitles: Sequence[str] = ()) -> Image.Image:
    """Draw one frame of an animation."""
    lines = [tiles[start : start + _TILES_PER_LINE] for start in range(0, len(tiles), _TILES_PER_LINE)]
    return draw_sheet(title, lines, subtitles)


def save_gif(animation: Animation, path: Path) -> None:
    """Write an animation that loops. All frames share one palette, so that still areas do not flicker."""
    # Captions may need more lines in one frame than in another.
    width, height = np.max([frame.size for frame in animation.frames], axis=0).tolist()

    def stack(frames: Sequence[Image.Image]) -> Image.Image:
        canvas = Image.new("RGB", (width, height * len(frames)), "white")
        for index, frame in enumerate(frames):
            canvas.paste(frame, (0, index * height))
        return canvas

    sample = stack(animation.frames[:: math.ceil(len(animation.frames) / _PALETTE_FRAMES)])
    palette = sample.quantize(255, Image.Quantize.MAXCOVERAGE, kmeans=1)
    first, *others = (
        stack([f]).quantize(palette=palette, dither=Image.Dither.NONE) for f in animation.frames
    )
    # A GIF counts in hundredths of a second. Rounding the times, not the durations, keeps the mean rate.
    times = np.rint(np.arange(len(animation.frames) + 1) * animation.seconds * 100)
    first.save(
        path, "GIF", save_all=True, append_images=others, duration=(10 * np.diff(times)).tolist(), loop=0
    )
