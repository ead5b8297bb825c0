"""Sheets: labelled grids of observations, drawn with Pillow."""

import importlib.util
import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps

from identbox.common.atomic import atomic_file
from identbox.common.factors import Factor, factors_from_fields
from identbox.common.formatting import shorten
from identbox.dataset.hdf5.reader import DatasetFile
from identbox.dataset.metadata import Metadata, as_text, main_arrays

TILE_SIZE = 224
_GAP = 6
_LINE_HEIGHT = 14
# The space between a value and the next name, which is three times that after the value's own name.
_VALUE_GAP = 9
_TITLE_HEIGHT = 30
_SUBTITLE_HEIGHT = 18
_MAX_CAPTION_VALUES = 12
_INK, _FAINT, _ACCENT = "#1b1b1b", "#555555", "#c2410c"
_MAX_VIEWS = 8
_TILES_PER_LINE = 8
_LINE_COUNT = 3
_MAX_BARS = 2000
_TEXT_FONT_SIZE = 15
_MAX_TEXT_LENGTH = 200


class Row(NamedTuple):
    """A row's ground truth by array name, and the observations of one array in its first views."""

    truth: Mapping[str, NDArray]
    observations: Sequence[NDArray]


# The same rows for each array that is shown, by name: the scene's array and each modality's.
RowsByArray = Mapping[str, Sequence[Row]]


@dataclass(frozen=True)
class Tile:
    """One cell of a sheet: an observation, with a heading and the factors' values below it."""

    observation: NDArray  # an image, a caption, or any other array
    heading: str
    values: Mapping[str, str]
    # The names among `values` that are drawn in orange.
    highlighted: frozenset[str] = frozenset()
    # The names that stay, like the highlighted ones, if there are too many values.
    pinned: frozenset[str] = frozenset()


def sheet_size(metadata: Metadata, arrays: int) -> tuple[int, int]:
    """Return how many rows and how many views fit on a sheet that shows `arrays` arrays."""
    views = min(len(metadata.view_names), max(2, _MAX_VIEWS // arrays))
    return _LINE_COUNT * max(1, _TILES_PER_LINE // (views * arrays)), views


def format_value(factor: Factor, value: float) -> str:
    """Return a factor's value as the name of its category, or with two decimals."""
    is_category = value in range(len(factor.categories))
    return factor.categories[int(value)] if is_category else f"{value:z.2f}"


def step_labels(truth: Mapping[str, NDArray], step: int, metadata: Metadata) -> dict[str, str]:
    """Return the actions that led to a step of one row, its reward, and whether the row has ended."""
    labels = {}
    for column, (name, action) in enumerate((metadata.actions or {}).items()):
        labels[name] = format(truth["actions"][step, column], ".0f" if "choices" in action else "z.2f")
    if metadata.reward:
        labels["reward"] = f"{truth['reward'][step]:z.2f}"
    if metadata.terminated:
        labels["terminated"] = "yes" if truth["terminated"][step] else "no"
    return labels


def view_tile(row: Row, view: int, heading: str, metadata: Metadata) -> Tile:
    """Return the tile for one view of a row, with its targets highlighted."""
    factors = factors_from_fields(metadata.factor_names, metadata)
    latents, targets = row.truth["latents"][view], row.truth["targets"][view]
    values = {factor.name: format_value(factor, x) for factor, x in zip(factors, latents, strict=True)}
    labels = step_labels(row.truth, view, metadata)
    highlighted = frozenset(itertools.compress(values, targets))
    return Tile(row.observations[view], heading, values | labels, highlighted, frozenset(labels))


def read_view(file: DatasetFile, split: str, name: str, row: int, view: int) -> NDArray:
    """Return one observation. The captions of a converted dataset have no axis of views."""
    has_views = len(file.layout[split][name][0]) > 1
    return np.asarray(file.read(split, name, (row, view) if has_views else row))


def read_rows(file: DatasetFile, split: str, observed: str, count: int, views: int) -> list[Row]:
    """Read the first `count` rows of a split, with thumbnails of the array `observed` in the first views."""
    return [
        Row(
            {name: array[0] for name, array in file.ground_truth(split, np.array([row])).items()},
            [thumbnail(read_view(file, split, observed, row, view)) for view in range(views)],
        )
        for row in range(min(count, file.sizes[split]))
    ]


def view_tiles(shown: RowsByArray, row: int, view: int, heading: str, metadata: Metadata) -> list[Tile]:
    """Return a tile for each array in one view of a row. Only the first lists the factors' values."""
    first, *others = (
        view_tile(rows[row], view, f"{heading}: {name}" if len(shown) > 1 else heading, metadata)
        for name, rows in shown.items()
    )
    return [first, *(replace(tile, values={}) for tile in others)]


def views_sheet(
    name: str, split: str, metadata: Metadata, shown: RowsByArray, across: int = _TILES_PER_LINE
) -> Image.Image:
    """Draw a sheet on which each row's views and modalities stand side by side, `across` tiles to a line."""
    _, views = sheet_size(metadata, len(shown))
    tiles = [
        tile
        for row in range(len(next(iter(shown.values()))))
        for view, label in enumerate(metadata.view_names[:views])
        for tile in view_tiles(shown, row, view, f"row {row}, {label}", metadata)
    ]
    # A line holds whole rows, unless even one row is too long for it.
    tiles_per_row = views * len(shown)
    length = tiles_per_row * (across // tiles_per_row) or across
    title = f"{name}, {split}: {metadata.description}".removesuffix(": ")
    return draw_sheet(title, [tiles[start : start + length] for start in range(0, len(tiles), length)])


def write_dataset_sheet(dataset: Path, path: Path, outputs: Collection[str]) -> None:
    """Write a PNG sheet of the first rows of a dataset's first split."""
    with DatasetFile(dataset) as file:
        split, arrays = file.metadata.split_names[0], main_arrays(outputs, file.metadata)
        size = sheet_size(file.metadata, len(arrays))
        shown = {name: read_rows(file, split, name, *size) for name in arrays}
    with atomic_file(path) as temporary:
        views_sheet(dataset.name, split, file.metadata, shown).save(temporary, "PNG")


def draw_sheet(title: str, lines: Sequence[Sequence[Tile]], subtitles: Sequence[str] = ()) -> Image.Image:
    """Draw lines of tiles below a title, and below any subtitles, which are orange."""
    captions = [_caption(tile) for line in lines for tile in line]
    # Two columns, unless a name would then have to be cut.
    texts = {f"{name} {value}" for pairs in captions for name, value in pairs}
    fitting = [
        f
        for f in map(_font, (10, 9))
        if all(f.getlength(text) <= TILE_SIZE // 2 - _VALUE_GAP for text in texts)
    ]
    font, columns = (fitting[0], 2) if fitting else (_font(10), 1)
    caption_values, width = max(map(len, captions)), TILE_SIZE // columns
    step_x, step_y = (
        TILE_SIZE + _GAP,
        TILE_SIZE + _LINE_HEIGHT * (1 + math.ceil(caption_values / columns)) + 2 * _GAP,
    )
    header = _TITLE_HEIGHT + _SUBTITLE_HEIGHT * len(subtitles)
    size = (step_x * max(map(len, lines)) + _GAP, step_y * len(lines) + header)
    sheet = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(sheet)
    draw.text((_GAP, _GAP), shorten(title, size[0] // 8), _INK, _font(14))
    for index, subtitle in enumerate(subtitles, 1):
        draw.text(
            (_GAP, _GAP + index * _SUBTITLE_HEIGHT + 1), shorten(subtitle, size[0] // 7), _ACCENT, _font(12)
        )
    for down, line in enumerate(lines):
        for across, tile in enumerate(line):
            x, y = _GAP + across * step_x, header + down * step_y
            sheet.paste(picture(tile.observation), (x, y))
            draw.rectangle((x, y, x + TILE_SIZE - 1, y + TILE_SIZE - 1), outline="#d4d4d4")
            draw.text((x, y + TILE_SIZE + 2), shorten(tile.heading, 36), _INK, font)
            for index, (name, value) in enumerate(_caption(tile)):
                left, top = (
                    x + index % columns * width,
                    y + TILE_SIZE + 2 + _LINE_HEIGHT * (1 + index // columns),
                )
                is_target, label = name in tile.highlighted, f"{shorten(name, 22)} "
                draw.text((left, top), label, _ACCENT if is_target else _FAINT, font)
                left += round(font.getlength(label))
                draw.text((left, top), shorten(value, 14), _ACCENT if is_target else _INK, font)
    return sheet


def _caption(tile: Tile) -> list[tuple[str, str]]:
    """Return the names and values below a tile. If there are too many, the important ones are kept."""
    if len(tile.values) <= _MAX_CAPTION_VALUES:
        return list(tile.values.items())
    ranked = sorted(tile.values, key=lambda name: (name not in tile.highlighted, name not in tile.pinned))
    kept = ranked[: _MAX_CAPTION_VALUES - 1]
    more = (f"and {len(tile.values) - len(kept):,} more", "")
    return [*(pair for pair in tile.values.items() if pair[0] in kept), more]


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Return Matplotlib's font without importing Matplotlib. Pillow's lacks accents and Greek letters."""
    spec = importlib.util.find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)


def thumbnail(observation: NDArray) -> NDArray:
    """Shrink a large observation to the size of a tile, so that a long video fits in memory."""
    return np.asarray(picture(observation)) if observation.size > 3 * TILE_SIZE**2 else observation


def _text_picture(caption: str) -> Image.Image:
    """Draw a caption on a tile, wrapped and centred."""
    font, lines = _font(_TEXT_FONT_SIZE), [""]
    for word in shorten(caption, _MAX_TEXT_LENGTH).split():
        if lines[-1] and font.getlength(f"{lines[-1]} {word}") > TILE_SIZE - 2 * _GAP:
            lines.append("")
        for character in f" {word}" if lines[-1] else word:
            if font.getlength(lines[-1] + character) > TILE_SIZE - 2 * _GAP:
                lines.append("")
            lines[-1] += character
    tile = Image.new("RGB", (TILE_SIZE, TILE_SIZE), "white")
    middle, text = (TILE_SIZE / 2, TILE_SIZE / 2), "\n".join(lines)
    ImageDraw.Draw(tile).multiline_text(middle, text, _INK, font, anchor="mm", align="center")
    return tile


def as_pixels(observation: NDArray) -> NDArray[np.uint8] | None:
    """Return an array as a grey, RGB or RGBA image, or None if it is not an image.

    Floats and small integers, such as a mask's labels, are stretched to the range from 0 to 255.
    """
    observation = np.squeeze(observation)
    if observation.ndim == 3 and observation.shape[0] == 3 and observation.shape[2] > 4:  # channels first
        observation = np.moveaxis(observation, 0, 2)
    is_grey = observation.ndim == 2 and min(observation.shape) > 4
    if not is_grey and observation.shape[2:] not in ((3,), (4,)):
        return None
    if observation.dtype != np.uint8 or (observation.ndim == 2 and observation.max() < 32):
        low, high = min(float(observation.min()), 0), max(float(observation.max()), 1)
        observation = np.rint((observation.astype(float) - low) * 255 / (high - low)).astype(np.uint8)
    return observation


def picture(observation: NDArray) -> Image.Image:
    """Draw any observation at the size of a tile: an image as it is, a caption as text, a vector as bars."""
    if observation.dtype.kind == "S":
        return _text_picture(as_text(np.asarray(observation)).item())
    if (pixels := as_pixels(observation)) is not None:
        resampling = Image.Resampling.LANCZOS if len(pixels) > TILE_SIZE else Image.Resampling.NEAREST
        return ImageOps.contain(Image.fromarray(pixels).convert("RGB"), (TILE_SIZE, TILE_SIZE), resampling)
    observation = observation.ravel()[:_MAX_BARS].astype(float)
    bars = Image.new("RGB", (TILE_SIZE, TILE_SIZE), "white")
    width, scale = TILE_SIZE / len(observation), 0.45 * TILE_SIZE / (np.abs(observation).max() or 1)
    for index, value in enumerate(observation.tolist()):
        top, bottom = sorted((TILE_SIZE / 2, TILE_SIZE / 2 - value * scale))
        ImageDraw.Draw(bars).rectangle(((index + 0.1) * width, top, (index + 0.9) * width, bottom), "#4a72b3")
    return bars
