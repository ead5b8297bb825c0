"""The film, which accumulates the objects' samples through the pixel filter, and the sRGB encoding."""

import operator
from typing import NamedTuple

import numpy as np

from identbox.scenes.teapot.direct.blocks import COVERED, Blocks
from identbox.scenes.teapot.direct.compiler import subroutine
from identbox.scenes.teapot.direct.formulas import formula
from identbox.scenes.teapot.direct.lanes import (
    WIDTH,
    Lanes,
    bits,
    constant,
    lanes,
    lowest_bit,
    multiply_add,
    reduce_each,
    select,
    sqrt,
    to_int,
    to_mask,
)
from identbox.scenes.teapot.direct.memory import FloatTable, add_four, at, load, load_fours, store, zeros
from identbox.scenes.teapot.direct.packets import Batch, X, Y
from identbox.scenes.teapot.direct.patterns import pixel_filter, pixel_samples
from identbox.scenes.teapot.direct.raster import BLOCK_WIDTH
from identbox.scenes.teapot.direct.vectors import Vector, add_scaled, clamp

# The film has red, green, blue and coverage for each pixel, and this many pixels around the frame.
BORDER, CHANNELS = 2 * WIDTH, 4

# IEC 61966-2-1, which is Blender's Standard view transform, in 8-bit levels. Above its linear part, a
# polynomial in the square root meets it to within 0.06 of a level.
_LINEAR_UP_TO, _LINEAR_SLOPE = 0.0031308, 12.92 * 255
_CURVE = np.polynomial.Chebyshev.interpolate(
    lambda root: 255 * (1.055 * root ** (2 / 2.4) - 0.055), 7, [_LINEAR_UP_TO**0.5, 1]
).convert(kind=np.polynomial.Polynomial)


class Film(NamedTuple):
    """The objects' accumulated light and coverage in each pixel."""

    pixels: FloatTable
    # Column 3 y + x is the weight of a point in the pixel at (x - 1, y - 1) from its own. The row index has a
    # bit for each sample that the point represents.
    weights: FloatTable


def new_film(size: int) -> Film:
    """Return an empty film for images of `size` by `size` pixels."""
    chosen = np.arange(2**WIDTH)[:, None] >> np.arange(WIDTH) & 1
    weights = (chosen[:, None] * _sample_weights()).sum(axis=2).astype(np.float32)
    return Film(zeros(size + 2 * BORDER, (size + 2 * BORDER) * CHANNELS), weights)


def _sample_weights() -> FloatTable:
    """Return the filter weights: row 3 y + x has each sample's weight in the pixel at (x - 1, y - 1)."""
    across, down = (pixel_filter(axis - np.arange(-1, 2)[:, None]) for axis in pixel_samples())
    weights = (down[:, None] * across[None]).reshape(9, WIDTH)
    return weights / weights.sum()


@formula
def _add_to_neighbour(film: Film, x: int, y: int, neighbour: int, light: Lanes, half: int = 0) -> None:
    down, across = divmod(neighbour, 3)
    add_four(film.pixels, y + (BORDER - 1 + down), (x + (BORDER - 1 + across)) * CHANNELS, light, half)


@formula
def _expose_point(blocks: Blocks, block: int, corner: tuple[int, int], lane: int, film: Film) -> None:
    x, y = corner[0] + (lane & BLOCK_WIDTH - 1), corner[1] + (lane >> 2)
    light, covered = lanes(1.0), to_int(at(blocks.centres, block, COVERED + lane))
    for channel in range(3):
        light = select(to_mask(1 << channel), at(blocks.radiance, block, channel * WIDTH + lane), light)
    for neighbour in range(9):
        _add_to_neighbour(film, x, y, neighbour, light * at(film.weights, covered, neighbour))


@subroutine
def expose_blocks(blocks: Blocks, count: int, film: Film) -> None:
    """Add each point to its pixel and the eight neighbours."""
    for block in range(count):
        pending = bits(load(blocks.centres, block, COVERED) > 0.0)
        corner = at(blocks.packets, block, X), at(blocks.packets, block, Y)
        while pending:
            _expose_point(blocks, block, corner, lowest_bit(pending), film)
            pending &= pending - 1


@formula
def _expose_samples(batch: Batch, packet: int, film: Film) -> None:
    x, y = at(batch.packets, packet, X), at(batch.packets, packet, Y)
    channels = [load(batch.radiance, packet, channel * WIDTH) for channel in range(CHANNELS)]
    weights = [constant(row) for row in _sample_weights()]
    for first in range(0, 9, 2):  # two neighbours fill the lanes
        two = range(first, min(first + 2, 9))
        light = reduce_each(
            operator.add, [channel * weights[i] for i in (two[0], two[-1]) for channel in channels]
        )
        for half, neighbour in enumerate(two):
            _add_to_neighbour(film, x, y, neighbour, light, half)


@subroutine
def expose_pixels(batch: Batch, film: Film) -> None:
    """Add each sample to its pixel and the eight neighbours."""
    for packet in range(len(batch.packets)):
        _expose_samples(batch, packet, film)


@formula
def composite(film: FloatTable, x: int, y: int, ground: Vector) -> Vector:
    """Return eight pixels of a line with the objects composited over the ground, and clear their film."""
    *light, coverage = load_fours(film, y + BORDER, (x + BORDER) * CHANNELS)
    for part in range(CHANNELS):
        store(film, y + BORDER, (x + BORDER) * CHANNELS + part * WIDTH, 0.0)
    return add_scaled(light, ground, 1.0 - coverage)


@formula
def encode(linear: Lanes) -> Lanes:
    """Return the 8-bit sRGB level plus a half, so that rounding down gives the nearest level."""
    linear = clamp(linear, 0.0, 1.0)
    power, terms = sqrt(linear), (_CURVE + 0.5).coef.tolist()
    while len(terms) > 1:  # Estrin's scheme, whose steps wait less for each other than Horner's
        power, terms = (
            power * power,
            [multiply_add(b, power, a) for a, b in zip(terms[::2], terms[1::2], strict=True)],
        )
    return select(linear < _LINEAR_UP_TO, linear * _LINEAR_SLOPE + 0.5, terms[0])
