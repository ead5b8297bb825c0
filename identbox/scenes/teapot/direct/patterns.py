"""Sample patterns for pixels and lights. They are fixed, so an image depends only on its factors."""

import math

import numpy as np
from numpy.typing import NDArray

from identbox.scenes.teapot.direct.lanes import WIDTH
from identbox.scenes.teapot.direct.lights import AREA, LIGHTS
from identbox.scenes.teapot.direct.memory import COUNTERS, FloatTable
from identbox.scenes.teapot.stage import stage

# The points of the lights repeat every TILE pixels, across and down.
TILE = 4
# Rows of `light_samples`: one for each pixel of a tile, then eight for each of its two blocks.
PIXEL_RAYS, BLOCK_RAYS = 0, TILE**2

# The area light is by far the weakest on the ground, so it has fewer points than the discs.
_SQUARE_POINTS = 16
# The points on a disc are balanced for edges in this many directions.
_EDGES = 64
_GOLDEN = (math.sqrt(5) - 1) / 2
# Bayer's dither matrix: neighbouring pixels get ranks that lie far apart.
_BAYER = np.array([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]])


def pixel_samples() -> FloatTable:
    """Return the samples' x and y from a pixel's centre, [2, 8]. Each row and column has one sample."""
    index = np.arange(WIDTH)
    return ((np.stack([index, (3 * index + 1) % WIDTH]) + 0.5) / WIDTH - 0.5).astype(np.float32)


def pixel_filter(offset: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return the four-term Blackman-Harris window (Harris 1978) at offsets in pixels along one axis."""
    phase = np.pi * np.clip(np.asarray(offset, np.float64) / stage().camera.filter_width, -1, 1)
    return 0.35875 + 0.48829 * np.cos(phase) + 0.14128 * np.cos(2 * phase) + 0.01168 * np.cos(3 * phase)


def light_samples() -> FloatTable:
    """Return the targets of shadow rays: each row has an x and y on each light for each lane.

    Rays come in pairs, to that point and to its opposite.

    A pixel has eight pairs: in one row if its samples are the lanes, in eight if it is a lane of a block.
    """
    rank = (_BAYER.reshape(-1, 1) + 0.5) / TILE**2
    index = (np.arange(WIDTH) * 5 + _BAYER.reshape(-1, 1) * 3) % WIDTH
    radius, angle = (
        np.sqrt((index + rank) / WIDTH),
        np.pi * (index * _GOLDEN + rank.reshape(TILE, TILE).T.reshape(-1, 1)),
    )
    disc = np.hstack([radius * np.cos(angle), radius * np.sin(angle)])
    square = np.hstack(
        [(index + rank) / WIDTH, (index * 3 / WIDTH + _BAYER.reshape(-1, 1) * _GOLDEN) % 1 * 2 - 1]
    )
    square *= np.tile(1 - 2 * (index % 2), 2)
    pixels = np.hstack([square if light == AREA else disc for light in range(LIGHTS)])
    blocks = pixels.reshape(-1, WIDTH, 2 * LIGHTS, WIDTH).transpose(0, 3, 2, 1).reshape(pixels.shape)
    return np.vstack([pixels, blocks]).astype(np.float32, order="C")


def ground_samples(light: int) -> FloatTable:
    """Return the points from which a light casts shadows on the ground, one in each column.

    The rows are x and y on the light, x and y in the pixel, and the position in the cone's soft edge. Each
    group of eight points lies close together on the light.
    """
    points = _square_points() if light == AREA else _disc_points()
    count = points.shape[1]
    return np.vstack([points, _filter_samples(count), _cone_samples(count)]).astype(np.float32, order="C")


def group_middles(samples: FloatTable) -> FloatTable:
    """Return x and y of the middle of each group of `ground_samples`, [2, 8]. NaN fills the other columns."""
    middles = samples[:2].reshape(2, -1, WIDTH).mean(axis=2)
    return np.pad(middles, [(0, 0), (0, WIDTH - middles.shape[1])], constant_values=np.nan)


def _square_points() -> NDArray[np.float64]:
    return np.stack([_strata(1, _SQUARE_POINTS), _strata(7, _SQUARE_POINTS)]) * 2 - 1


def _disc_points() -> NDArray[np.float64]:
    # Vogel's sunflower (1979): its middle, then seven sectors.
    index = np.arange(COUNTERS)
    radius, turns = np.sqrt((index + 0.5) / COUNTERS), index * _GOLDEN % 1
    points = np.stack([radius * np.cos(2 * np.pi * turns), radius * np.sin(2 * np.pi * turns)])
    return _balance_points(points)[:, np.lexsort([turns, index >= WIDTH])]


def _balance_points(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """Move points on the unit disc until any straight edge hides about the right fraction of them."""
    angles = np.pi * (np.arange(_EDGES) + 0.5) / _EDGES
    normals = np.column_stack([np.cos(angles), np.sin(angles)])
    x = np.linspace(-1, 1, 513)
    wanted = np.interp(_strata(1, COUNTERS), 0.5 + (x * np.sqrt(1 - x * x) + np.arcsin(x)) / np.pi, x)
    for _ in range(10):
        places = normals @ points
        points = points + 2 / _EDGES * normals.T @ (wanted[places.argsort(axis=1).argsort(axis=1)] - places)
    return points


def _filter_samples(count: int) -> NDArray[np.float64]:
    """Return x and y offsets in pixels, [2, count], that are distributed as the pixel filter."""
    offsets = np.linspace(-1, 1, 257) * stage().camera.filter_width
    weights = pixel_filter(offsets)
    fraction = (np.cumsum(weights) - weights / 2) / weights.sum()
    return np.interp([_strata(27, count), _strata(41, count)], fraction, offsets)


def _cone_samples(count: int) -> NDArray[np.float64]:
    """Return thresholds in (0, 1), of which the fraction below t is smoothstep(t)."""
    return 0.5 - np.sin(np.arcsin(1 - 2 * _strata(23, count)) / 3)


def _strata(stride: int, count: int) -> NDArray[np.float64]:
    return (np.arange(count) * stride % count + 0.5) / count
