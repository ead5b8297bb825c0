"""Packets: the unit in which objects are shaded, with eight points in one set of lanes.

A packet is either a block of four by two pixels with a point in each, or one pixel with its eight samples.
"""

from typing import NamedTuple

from identbox.scenes.teapot.direct.formulas import formula
from identbox.scenes.teapot.direct.lanes import ALL_LANES, WIDTH, Lanes, Mask, select
from identbox.scenes.teapot.direct.lights import LIGHTS
from identbox.scenes.teapot.direct.memory import FloatTable, IntTable, at, load, put, with_bit
from identbox.scenes.teapot.direct.patterns import BLOCK_RAYS, PIXEL_RAYS, TILE

# Columns of `packets`: its first pixel, and its row in the table that holds its samples. The others have
# a byte for each light, with a bit for each lane:
#   LIT       the light may reach it. Each stage clears more bits
#   TRACED    its rays are to be traced
#   SHADOWED  one of its rays is blocked
#   CROSSED   the cone's edge may cross the light, or the light is close
X, Y, SOURCE, LIT, TRACED, SHADOWED, CROSSED, PACKET_COLUMNS = range(8)
EVERY_LIGHT = 2 ** (LIGHTS * WIDTH) - 1

# Columns of `points`. Both normals are on the camera's side of the triangle.
POSITION, NORMAL, FLAT_NORMAL = 0, 3 * WIDTH, 6 * WIDTH
BULGE = 9 * WIDTH  # how far the smooth surface lies above the triangle
SIDE = 10 * WIDTH  # 1 on a triangle's front, -1 on its back, 0 where the lane is not on this object
HORIZON = 11 * WIDTH  # the row of the mesh's `horizons`
POINT_COLUMNS = 12 * WIDTH

# A pixel has this many pairs of rays to each light. `blocked` has a number for each light and lane. Its bit i
# is the first ray of pair i, and its bit PAIRS + i is the opposite ray.
PAIRS = 8
BLOCKED_COLUMNS = LIGHTS * WIDTH

# Columns of `radiance`: red, green and blue, then 1 for each lane that is on the object.
COVERAGE, RADIANCE_COLUMNS = 3 * WIDTH, 4 * WIDTH


class Batch(NamedTuple):
    """Packets of one kind and one object. Each table except `light_samples` has a row for each packet."""

    packets: IntTable
    radiance: FloatTable
    are_blocks: bool
    points: FloatTable  # in the object's own space
    blocked: IntTable
    light_samples: FloatTable


@formula
def ray_rows(batch: Batch, packet: int) -> tuple[int, int]:
    """Return a packet's first row in `light_samples`, and its number of rows."""
    tile = (at(batch.packets, packet, Y) & TILE - 1) * TILE + (at(batch.packets, packet, X) & TILE - 1)
    return select(batch.are_blocks, BLOCK_RAYS, PIXEL_RAYS) + tile, select(batch.are_blocks, PAIRS, 1)


@formula
def place_on_light(batch: Batch, row: int, light: int) -> tuple[Lanes, Lanes]:
    """Return the x and y on a light from one row of `light_samples`."""
    return load(batch.light_samples, row, 2 * light * WIDTH), load(
        batch.light_samples, row, (2 * light + 1) * WIDTH
    )


@formula
def lanes_for(batch: Batch, packet: int, column: int, light: int) -> int:
    """Return a light's byte of a packet's column, with a bit for each lane."""
    return at(batch.packets, packet, column) >> light * WIDTH & ALL_LANES


@formula
def set_lanes(batch: Batch, packet: int, column: int, light: int, chosen: int) -> None:
    """Set a light's byte of a packet's column."""
    others = at(batch.packets, packet, column) & ~(ALL_LANES << light * WIDTH)
    put(batch.packets, packet, column, others | chosen << light * WIDTH)


@formula
def is_blocked(batch: Batch, packet: int, light: int, pair: int, is_opposite: int) -> Mask:
    """Return the lanes in which one ray of a pair is blocked."""
    return with_bit(batch.blocked, packet, light * WIDTH, pair + PAIRS * is_opposite)
