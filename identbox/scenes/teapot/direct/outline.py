"""The edges of a mesh that bound its shadow on the ground, as seen from eight places on a light.

Only what lies between the ground and the light casts a shadow. The mesh is cut at both heights, and the
cuts become edges too.
"""

from typing import NamedTuple, TypeAlias

from identbox.scenes.teapot.direct.compiler import subroutine
from identbox.scenes.teapot.direct.formulas import formula
from identbox.scenes.teapot.direct.geometry import EDGE_END, EDGE_PLANES, EDGE_START, GroundCaster
from identbox.scenes.teapot.direct.lanes import (
    WIDTH,
    Lanes,
    bits,
    get_lane,
    lanes,
    lowest_bit,
    maximum,
    minimum,
    select,
    to_mask,
)
from identbox.scenes.teapot.direct.lights import (
    SPOT,
    SUN,
    WIDTHS,
    Emitter,
    emitter,
    height_range,
    light_altitude,
    point_on,
)
from identbox.scenes.teapot.direct.memory import FloatTable, at, load, load_columns, store
from identbox.scenes.teapot.direct.vectors import Vector, affine, dot, load_vector, vector_at, zero

# In its first four lanes, and again in the others: column × depth, row × depth, depth, and height above
# the ground. These are the rows of `to_ground`.
Point: TypeAlias = Lanes
ALTITUDE = 3

# Columns of the outline, which has a row an edge: two points, then for each place on the light the
# number of layers of the mesh on the edge's left, less that on its right.
START, END, LAYERS, OUTLINE_COLUMNS = 0, 4, 8, 16

_HEADROOM = 1e-4
# A height that is larger than any rounding error.
_MARGIN = 0.01


class ShadowCast(NamedTuple):
    """One object under one light, in the object's space."""

    lights: FloatTable
    light: int
    places: FloatTable  # x and y on the light, or NaN for a place that is not used
    to_ground: FloatTable
    outline: FloatTable


@formula
def _projection(cast: ShadowCast) -> tuple[Point, ...]:
    """Return the columns of `to_ground`."""
    return load_columns(cast.to_ground, [0, 1, 2, 3] * 2, 0, 4)


@formula
def _ceiling(cast: ShadowCast) -> Lanes:
    """Return the height up to which an object casts a shadow, just below the light's lowest point."""
    height, spread = height_range(
        emitter(cast.lights, cast.light, zero()), vector_at(cast.to_ground, ALTITUDE, 0)
    )
    return (height + at(cast.to_ground, ALTITUDE, 3) - spread) * (1 - _HEADROOM)


@formula
def _project(columns: tuple[Point, ...], table: FloatTable, row: int, column: int, stride: int) -> Point:
    return columns[3] + dot(columns, [at(table, row, column + axis * stride) for axis in range(3)])


@formula
def _height(point: Point) -> Lanes:
    return lanes(get_lane(point, ALTITUDE))


@formula
def _cut(a: Point, b: Point, altitude: Lanes) -> Point:
    """Return the point at which an edge crosses a height.

    The result has the same bits for both orders of the ends, so edges and cuts join without a gap.
    """
    low, high = select(_height(a) > _height(b), b, a), select(_height(a) > _height(b), a, b)
    cut = low + (high - low) * ((altitude - _height(low)) / (_height(high) - _height(low)))
    return select(to_mask(0x11 << ALTITUDE), altitude, cut)


@formula
def _clipped(end: Point, other: Point, ceiling: Lanes) -> Point:
    below = _height(end) < 0.0
    return select(below | (_height(end) >= ceiling), _cut(end, other, select(below, 0.0, ceiling)), end)


@formula
def _put_edge(cast: ShadowCast, row: int, start: Point, end: Point, layers: Lanes) -> None:
    store(cast.outline, row, START, select(to_mask(0xF << START), start, end))
    store(cast.outline, row, LAYERS, layers)


@formula
def _sign(x: Lanes) -> Lanes:
    return select(x > 0.0, 1.0, 0.0) - select(x < 0.0, 1.0, 0.0)


@formula
def _places(cast: ShadowCast) -> Vector:
    return point_on(
        emitter(cast.lights, cast.light, zero()), load(cast.places, 0, 0), load(cast.places, 1, 0)
    )


@formula
def _may_be_outline(edges: FloatTable, block: int, light: Emitter) -> int:
    sides: list[Lanes] = []
    for column in (EDGE_PLANES * WIDTH, (EDGE_PLANES + 4) * WIDTH):
        height, spread = height_range(light, load_vector(edges, block, column))
        sides += height + load(edges, block, column + 3 * WIDTH), spread
    first, first_spread, second, second_spread = sides
    # Inside a patch that all of the light sees from one side, the two signs cancel.
    inner = (abs(first) > first_spread) & (abs(second) > second_spread) & (first * second < 0.0)
    return bits(~inner & (abs(first) + first_spread > 0.0))


@formula
def _add_edge(
    edges: FloatTable,
    block: int,
    lane: int,
    cast: ShadowCast,
    columns: tuple[Point, ...],
    places: Vector,
    ceiling: Lanes,
    count: int,
) -> None:
    a, b = (_project(columns, edges, block, end * WIDTH + lane, WIDTH) for end in (EDGE_START, EDGE_END))
    planes = [at(edges, block, (EDGE_PLANES + part) * WIDTH + lane) for part in range(8)]
    layers = _sign(dot(places, planes[:3]) + planes[3]) + _sign(dot(places, planes[4:7]) + planes[7])
    casts = (maximum(_height(a), _height(b)) >= 0.0) & (minimum(_height(a), _height(b)) < ceiling)
    _put_edge(cast, count, _clipped(a, b, ceiling), _clipped(b, a, ceiling), select(casts, layers, 0.0))


@subroutine
def find_outline(edges: FloatTable, cast: ShadowCast) -> int:
    """Fill the outline from its first row, and return the number of rows."""
    light, columns, places, count = (
        emitter(cast.lights, cast.light, zero()),
        _projection(cast),
        _places(cast),
        0,
    )
    ceiling = _ceiling(cast)
    for block in range(len(edges)):
        pending = _may_be_outline(edges, block, light)
        while pending:
            _add_edge(edges, block, lowest_bit(pending), cast, columns, places, ceiling, count)
            pending, count = pending & pending - 1, count + 1
    return count


@formula
def _corners(mesh: GroundCaster, triangle: int, columns: tuple[Point, ...]) -> tuple[Point, ...]:
    return tuple(_project(columns, mesh.corners, triangle, 3 * corner, 1) for corner in range(3))


@formula
def _is_cut(corners: tuple[Point, ...], altitude: Lanes) -> int:
    a, b, c = (_height(corner) < altitude for corner in corners)
    return bits((a | b | c) & ~(a & b & c))


@formula
def _cut_ends(corners: tuple[Point, ...], altitude: Lanes) -> tuple[Point, Point]:
    """Return where a triangle's border goes below a height, and where it comes up again."""
    sinks = rises = lanes(0.0)
    for tail, head in zip((corners[2], *corners[:2]), corners, strict=True):
        tail_below, head_below, cut = (
            _height(tail) < altitude,
            _height(head) < altitude,
            _cut(tail, head, altitude),
        )
        sinks, rises = (
            select(head_below & ~tail_below, cut, sinks),
            select(tail_below & ~head_below, cut, rises),
        )
    return sinks, rises


@formula
def may_be_cut(world_lights: FloatTable, light: int, heights: tuple[float, float], error: float) -> bool:
    """Return whether a mesh between two heights, give or take `error`, may reach the ground or a light."""
    # How far a light may reach below its centre, with room for the sun's rounding.
    below = select(light == SUN, 1.0, select(light == SPOT, WIDTHS[SPOT], 0.0))
    reach = error + _MARGIN
    return (heights[0] <= reach) | (heights[1] + reach >= light_altitude(world_lights, light) - below)


@subroutine
def add_cuts(mesh: GroundCaster, cast: ShadowCast, count: int) -> int:
    """Append the edges along which the ground and the ceiling cut triangles; return the new count."""
    columns, places, ceiling = _projection(cast), _places(cast), _ceiling(cast)
    for triangle in range(len(mesh.corners)):
        corners = _corners(mesh, triangle, columns)
        for level in range(2):
            altitude = lanes(level * ceiling)
            if _is_cut(corners, altitude):
                sinks, rises = _cut_ends(corners, altitude)
                # The kept part lies above the first cut and below the second, which therefore runs backwards.
                _put_edge(
                    cast,
                    count,
                    sinks,
                    rises,
                    _sign(affine(mesh.planes, triangle, 0, places)) * (1 - 2 * level),
                )
                count += 1
    return count
