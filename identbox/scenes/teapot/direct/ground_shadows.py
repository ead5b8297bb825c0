"""Soft shadows on the ground: the fraction of up to 64 points on a light that reach each pixel.

The object's outline is projected from each point onto the screen. Where an edge crosses a row of the grid, it
adds or removes a layer of shadow from there on, so a running sum along the row counts the layers (the winding
number). The outside of the spotlight's cone is one more layer. A grid has a cell every `step` pixels.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from identbox.scenes.teapot.direct.compiler import inline, subroutine
from identbox.scenes.teapot.direct.formulas import formula
from identbox.scenes.teapot.direct.lanes import (
    ALL_LANES,
    WIDTH,
    Lanes,
    Mask,
    bit_count,
    bits,
    ceil,
    floor,
    lane_max,
    lanes,
    maximum,
    minimum,
    ramp,
    select,
    sqrt,
    to_int,
    to_mask,
)
from identbox.scenes.teapot.direct.lights import (
    CONE_BLEND,
    CONE_COSINE,
    CONE_STRETCH,
    SPOT,
    WIDTHS,
    emitter,
    light_altitude,
    point_on,
)
from identbox.scenes.teapot.direct.memory import (
    COUNTERS,
    FloatTable,
    IntTable,
    append_bits,
    append_changes,
    at,
    count_zeros,
    counters,
    drain,
    load,
    put,
    set_bits,
    store,
    zeros,
)
from identbox.scenes.teapot.direct.outline import ALTITUDE, END, LAYERS, START, ShadowCast
from identbox.scenes.teapot.direct.raster import Window
from identbox.scenes.teapot.direct.vectors import (
    Vector,
    add_scaled,
    affine,
    clamp,
    dot,
    load_vector,
    scale,
    store_vector,
    subtract,
    transform,
    translation,
    vector_at,
    zero,
)

# Rows of a light's samples, which have a column for each point.
ON_LIGHT, IN_PIXEL, IN_BLEND = 0, 2, 4

# The spacing of a light's grid is this many pixels times the cube root of the narrowest penumbra's width in
# pixels. The area light is by far the weakest on the ground, so its grid is the coarsest.
_COARSENESS = 1.3, 2.9, 1.58
MAX_STEP = WIDTH
# A light's map has this many columns before the first pixel, and three times as many after the last.
MARGIN = WIDTH

# Columns of `groups`, which has a row for each eight points.
_SHIFT, _JITTER = 0, 3 * WIDTH
# Edges are projected in chunks of this size, and then drawn.
_CHUNK = 16

# How far the crossings reach in the grid: -first column, -first row, last column and last row.
Extent: TypeAlias = tuple[Lanes, Lanes, Lanes, Lanes]
# The number of changes that are listed, and the extent.
_Tally: TypeAlias = tuple[int, Extent]


class Grid(NamedTuple):
    """The shadow layers of one light. Between lights, all counters are zero and the extent is empty."""

    counters: NDArray[np.int8]
    extent: FloatTable
    changes: IntTable  # scratch: counters, and what is to be added to them
    set_bits: IntTable
    samples: FloatTable
    step: int
    cells: int  # along one axis. A row has one more, which takes crossings right of the frame


class Workspace(NamedTuple):
    """Scratch tables for `project_outline`."""

    groups: FloatTable
    queue: IntTable  # of strokes: a number, and later a byte with the lanes that have rows left
    strokes: FloatTable  # a stroke's number is eight times its edge's in the chunk, plus its group's


class _Stroke(NamedTuple):
    """The part of an edge's shadows, from a group of eight points, that is still to be drawn."""

    row: Lanes
    last_row: Lanes
    x: Lanes  # where it crosses `row`
    slope: Lanes
    layers: Lanes


def new_grid(size: int, samples: FloatTable) -> Grid:
    """Return an empty grid with a cell for each pixel. All lights and steps share its memory."""
    counts, extent = zeros(1, size * (size + 1) * COUNTERS, np.int8), zeros(4, WIDTH) - np.inf
    changes = zeros(2, (max(_CHUNK * WIDTH, 2 * size) + 2) * WIDTH, np.int32)
    return Grid(counts, extent, changes, set_bits(), samples, 1, size)


@subroutine
def grid_step(world_lights: FloatTable, light: int, lowest: float, ground_scale: float) -> int:
    """Return the spacing of a light's grid in pixels. `lowest` is the objects' height above the ground."""
    lowest = maximum(lowest, 0.0)
    gap = light_altitude(world_lights, light) - lowest
    # In the light's widths. The edge of the spotlight's cone is one wide.
    penumbra = minimum(select(gap > 0, lowest / gap, np.inf), select(light == SPOT, 1.0, np.inf))
    return to_int(
        clamp(_COARSENESS[light] * (penumbra * WIDTHS[light] * ground_scale) ** (1 / 3), 1, MAX_STEP)
    )


@formula
def with_step(grid: Grid, samples: FloatTable, step: int, size: int) -> Grid:
    """Return the grid for a light's samples, with a cell every `step` of an image's `size` pixels."""
    return grid._replace(samples=samples, step=step, cells=to_int((size + step - 2) / step) + 1)


def new_workspace() -> Workspace:
    """Allocate the scratch tables."""
    queue, strokes = (
        zeros(1, (_CHUNK + 1) * WIDTH, np.int32),
        zeros(_CHUNK * WIDTH, len(_Stroke._fields) * WIDTH),
    )
    return Workspace(zeros(COUNTERS // WIDTH, 5 * WIDTH), queue, strokes)


@formula
def _light_points(grid: Grid, first: int, lights: FloatTable, light: int, stretch: float = 1.0) -> Vector:
    x, y = load(grid.samples, ON_LIGHT, first), load(grid.samples, ON_LIGHT + 1, first)
    return point_on(emitter(lights, light, zero()), x * stretch, y * stretch)


@formula
def _jitter(grid: Grid, first: int) -> tuple[Lanes, ...]:
    """Return offsets that imitate the pixel filter. A coarser grid needs none, as interpolation blurs it."""
    return tuple(select(grid.step == 1, load(grid.samples, IN_PIXEL + axis, first), 0.0) for axis in range(2))


@formula
def _load_extent(grid: Grid) -> Extent:
    return tuple(load(grid.extent, side, 0) for side in range(4))


@formula
def _store_extent(grid: Grid, extent: Extent) -> None:
    for side in range(4):
        store(grid.extent, side, 0, extent[side])


@formula
def _cross_row(
    grid: Grid, tally: _Tally, first: int, x: Lanes, row: Lanes, layers: Lanes, chosen: int
) -> _Tally:
    """List the layers that the chosen of eight points, from `first` on, add to a row from `x` on."""
    column, (listed, extent), active = clamp(ceil(x), 0, grid.cells), tally, to_mask(chosen)
    cell = select(active, row * (grid.cells + 1) + column, 0.0)
    append_changes(grid.changes, listed, grid.set_bits, chosen, cell, first, layers)
    column, row = select(active, column, np.nan), select(active, row, np.nan)  # which `maximum` passes over
    return listed + bit_count(chosen), tuple(map(maximum, (-column, -row, column, row), extent))


@formula
def _apply_eight(grid: Grid, first: int) -> None:
    places = [at(grid.changes, 0, first + i) for i in range(WIDTH)]
    for i, place in enumerate(places):
        put(grid.counters, 0, place, at(grid.counters, 0, place) + at(grid.changes, 1, first + i))


@inline
def _apply_changes(grid: Grid, count: int) -> None:
    """Add the listed changes to the counters, eight at a time. Changes of 0 pad the list."""
    append_changes(grid.changes, count, grid.set_bits, 0, lanes(0.0), 0, lanes(0.0))
    for first in range(0, count, WIDTH):
        _apply_eight(grid, first)


@formula
def _aim_group(cast: ShadowCast, grid: Grid, groups: FloatTable, group: int) -> None:
    point = _light_points(grid, group * WIDTH, cast.lights, cast.light)
    # A point V's shadow is V - L × altitude(V) / altitude(L), in homogeneous coordinates.
    shift = scale(transform(cast.to_ground, point), -1.0 / affine(cast.to_ground, ALTITUDE, 0, point))
    store_vector(groups, group, _SHIFT, shift)
    for axis, jitter in enumerate(_jitter(grid, group * WIDTH)):
        store(groups, group, _JITTER + axis * WIDTH, jitter)


@formula
def _project_end(
    outline: FloatTable, edge: int, column: int, grid: Grid, groups: FloatTable, group: int
) -> Vector:
    """Return the shadow of an edge's end, in homogeneous coordinates of the grid."""
    altitude, per_step = lanes(at(outline, edge, column + ALTITUDE)), 1.0 / lanes(grid.step)
    x, y, w = add_scaled(vector_at(outline, edge, column), load_vector(groups, group, _SHIFT), altitude)
    return (
        x * per_step - load(groups, group, _JITTER) * w,
        y * per_step - load(groups, group, _JITTER + WIDTH) * w,
        w,
    )


@formula
def _stroke(outline: FloatTable, edge: int, grid: Grid, groups: FloatTable, group: int) -> _Stroke:
    a, b = (_project_end(outline, edge, end, grid, groups, group) for end in (START, END))
    # Ground behind the camera counts as below the frame.
    row_a, row_b = (floor(clamp(select(w > 0.0, y / w, np.inf), -1, grid.cells - 1)) for _, y, w in (a, b))
    row = minimum(row_a, row_b) + 1.0
    below_a, below_b = a[1] - row * a[2], b[1] - row * b[2]
    per_fall = 1.0 / (a[2] * below_b - b[2] * below_a)
    x, slope = (a[0] * below_b - b[0] * below_a) * per_fall, (b[0] * a[2] - a[0] * b[2]) * per_fall
    layers = select(row_b > row_a, 1.0, -1.0) * at(outline, edge, LAYERS + group)
    return _Stroke(row, maximum(row_a, row_b), x, slope, layers)


@formula
def _keep_stroke(space: Workspace, index: int, entry: int, stroke: _Stroke) -> None:
    """Store a stroke, and put its lanes that have rows left into its entry in the queue."""
    for field, value in enumerate(stroke):
        store(space.strokes, entry >> WIDTH, field * WIDTH, value)
    put(space.queue, 0, index, entry & ~ALL_LANES | bits(stroke.row <= stroke.last_row))


@formula
def _draw_row(grid: Grid, tally: _Tally, space: Workspace, index: int) -> _Tally:
    entry = at(space.queue, 0, index)
    stroke = _Stroke(
        *(load(space.strokes, entry >> WIDTH, field * WIDTH) for field in range(len(_Stroke._fields)))
    )
    _keep_stroke(space, index, entry, stroke._replace(row=stroke.row + 1.0, x=stroke.x + stroke.slope))
    first = (entry >> WIDTH & 7) * WIDTH
    return _cross_row(grid, tally, first, stroke.x, stroke.row, stroke.layers, entry & ALL_LANES)


@inline
def _drop_finished(queue: IntTable, count: int) -> int:
    left = 0
    for index in range(count):
        entry = at(queue, 0, index)
        put(queue, 0, left, entry)
        left += entry & ALL_LANES != 0
    return left


@subroutine
def project_outline(cast: ShadowCast, edges: int, grid: Grid, space: Workspace) -> None:
    """Add an object's shadow to the grid.

    Most edges cross only a row or two, so all edges advance together, one row at a time.
    """
    for group in range(grid.samples.shape[1] // WIDTH):
        _aim_group(cast, grid, space.groups, group)
    extent = _load_extent(grid)
    for start in range(0, edges, _CHUNK):
        pending = 0
        for edge in range(minimum(_CHUNK, edges - start)):
            groups = bits(abs(load(cast.outline, start + edge, LAYERS)) > 0.0)
            pending = append_bits(space.queue, pending, grid.set_bits, groups, edge * WIDTH)
        for index in range(pending):
            number = at(space.queue, 0, index)
            stroke = _stroke(cast.outline, start + (number >> 3), grid, space.groups, number & 7)
            _keep_stroke(space, index, number << WIDTH, stroke)
        while pending:
            pending, tally = _drop_finished(space.queue, pending), (0, extent)
            for index in range(pending):
                tally = _draw_row(grid, tally, space, index)
            _apply_changes(grid, tally[0])
            extent = tally[1]
    _store_extent(grid, extent)


class _Cones(NamedTuple):
    """The cones of eight points of the spotlight, as the grid sees them.

    For the cell (x, y), the ray from the light is a positive multiple of start + x × pace + y × descent.
    """

    start: Vector
    pace: Vector
    descent: Vector
    axis: Vector
    cos2: Lanes


@formula
def _cones(
    grid: Grid, first: int, lights: FloatTable, from_screen: FloatTable, inverse_depth: FloatTable
) -> _Cones:
    to_eye = subtract(translation(from_screen), _light_points(grid, first, lights, SPOT, CONE_STRETCH))
    across, down, corner = (
        add_scaled([lanes(at(from_screen, row, i)) for row in range(3)], to_eye, at(inverse_depth, 0, i))
        for i in range(3)
    )
    (x, y), cosine = _jitter(grid, first), CONE_COSINE + CONE_BLEND * load(grid.samples, IN_BLEND, first)
    start, axis = add_scaled(add_scaled(corner, across, x), down, y), emitter(lights, SPOT, zero()).axis
    return _Cones(start, scale(across, grid.step), scale(down, grid.step), axis, cosine * cosine)


@formula
def _in_cones(cones: _Cones, row: int) -> tuple[Lanes, Lanes, Mask]:
    """Return where a row enters and leaves the cones, and whether it meets them."""
    start, (_, pace, _, axis, cos2) = add_scaled(cones.start, cones.descent, lanes(row)), cones
    # Inside: (axis · ray)² - cosine² |ray|² = a x² + 2 b x + c is positive, and so is axis · ray.
    ahead, gain = dot(axis, start), dot(axis, pace)
    a = gain * gain - cos2 * dot(pace, pace)
    b = gain * ahead - cos2 * dot(pace, start)
    discriminant = b * b - a * (ahead * ahead - cos2 * dot(start, start))
    per_a = 1.0 / select(abs(a) > 1e-14, a, -1e-14)
    middle, half = -b * per_a, sqrt(maximum(discriminant, 0.0)) * abs(per_a)
    closed = per_a < 0.0  # otherwise the row enters the cone and never leaves
    enter = select(closed, middle - half, select(gain > 0.0, middle + half, -np.inf))
    leave = select(closed, middle + half, select(gain > 0.0, np.inf, middle - half))
    return enter, leave, ~closed | ((discriminant > 0.0) & (ahead + gain * middle > 0.0))


@subroutine
def open_cone(
    lights: FloatTable, from_screen: FloatTable, ground_inverse_depth: FloatTable, grid: Grid
) -> None:
    """Remove one layer inside the spotlight's cone. Each point has its own cone, which softens the edge."""
    extent = _load_extent(grid)
    for first in range(0, grid.samples.shape[1], WIDTH):
        tally, cones = (0, extent), _cones(grid, first, lights, from_screen, ground_inverse_depth)
        for row in range(grid.cells):
            enter, leave, active = _in_cones(cones, row)
            if bits(active):
                tally = _cross_row(
                    grid, tally, first, enter, lanes(row), select(active, -1.0, 0.0), ALL_LANES
                )
                tally = _cross_row(grid, tally, first, leave, lanes(row), select(active, 1.0, 0.0), ALL_LANES)
        _apply_changes(grid, tally[0])
        extent = tally[1]
    _store_extent(grid, extent)


@formula
def _take_extent(grid: Grid) -> Window:
    """Return the window of cells with crossings, and reset the extent. An empty window is inverted."""
    left, top, right, bottom = (to_int(lane_max(maximum(side, -grid.cells))) for side in _load_extent(grid))
    _store_extent(grid, (-np.inf,) * 4)
    return -left, -top, right + 1, bottom + 1


@subroutine
def sum_layers(grid: Grid, outside: bool, lit: FloatTable) -> Window:
    """Write the light's map (see `Shadows`) into `lit`, and leave the grid empty.

    Each row starts with one layer if `outside` is true, which needs a point for every counter.
    Return the window of pixels in which the map may
    differ from that start. It can reach past the frame.
    """
    step, elsewhere, between = grid.step, lanes(not outside), ramp() / grid.step
    unused, per_point = COUNTERS - grid.samples.shape[1], 1.0 / lanes(grid.samples.shape[1])
    for row in range(grid.cells + 1):
        for x in range(0, lit.shape[1], WIDTH):
            store(lit, row, x, elsewhere)
    left, top, right, bottom = _take_extent(grid)
    for row in range(top, bottom):
        layers, before = counters(outside), elsewhere
        for column in range(left, right):
            layers = drain(grid.counters, row * (grid.cells + 1) + column, layers)
            root = sqrt(lanes(count_zeros(layers) - unused) * per_point)
            # The next store overwrites the lanes from `step` on.
            store(lit, row, MARGIN + (column - 1) * step, before + (root - before) * between)
            before = root
        store(lit, row, MARGIN + (right - 1) * step, elsewhere)
    return (left - 1) * step, (top - 1) * step, right * step, bottom * step
