"""The rasteriser: it finds the nearest triangle at each of a pixel's eight samples.

Most triangles span a few pixels, and such short loops defeat the processor's branch prediction. So
triangles are set up eight at a time and cut into tiles of two by two pixels, which wait in one long queue.
The backs of a solid mesh's triangles are drawn only where they may show through a hole.
"""

from functools import reduce
from typing import NamedTuple, TypeAlias

import numpy as np

from identbox.scenes.teapot.direct.camera import CLIP_END, CLIP_START
from identbox.scenes.teapot.direct.compiler import inline, subroutine
from identbox.scenes.teapot.direct.formulas import formula
from identbox.scenes.teapot.direct.holes import CENTRE, NORMAL, RADIUS
from identbox.scenes.teapot.direct.lanes import (
    ALL_LANES,
    WIDTH,
    Lanes,
    bits,
    ceil,
    fence,
    floor,
    has_sign,
    lane_max,
    lane_min,
    lanes,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    ramp,
    select,
    sqrt,
    to_int,
    to_mask,
    union,
)
from identbox.scenes.teapot.direct.memory import (
    FloatTable,
    IntTable,
    append_row,
    at,
    flat,
    load,
    store,
    zeros,
)
from identbox.scenes.teapot.direct.vectors import (
    Vector,
    add,
    add_scaled,
    affine,
    clamp,
    cross,
    dot,
    load_vector,
    scale,
    subtract,
    transform,
    translation,
    vector_at,
)

# Left, top, right and bottom pixel, the last two exclusive.
Window: TypeAlias = tuple[int, int, int, int]

# Windows hold whole blocks of this many pixels across and down. They reach up to a block past the frame.
BLOCK_WIDTH, BLOCK_HEIGHT = 4, 2

# Columns of the sample buffer.
INVERSE_DEPTH = 0
TRIANGLE_ID = WIDTH  # the triangle's number among all objects; -1 for the ground and the sky
BUFFER_COLUMNS = 2 * WIDTH

# This many triangles are set up before their tiles are drawn.
_CHUNK = 16 * WIDTH
# The fields of a prepared triangle: its three edges and its inverse depth, each as three coefficients of a
# function on the screen; its first pixel's row in the buffer; its numbers of tiles across, down and queued;
# and its ID.
_FIRST_PIXEL, _ACROSS, _DOWN, _QUEUED, _NUMBER = (field * _CHUNK for field in range(12, 17))
# Larger triangles are drawn at once. The queue's entries have four bits each for a tile's x and y.
_MAX_TILES = 16

# Triangles overlap by this many pixels, so that rounding opens no cracks between them.
_OVERLAP = 1e-4


class Samples(NamedTuple):
    """The sample buffer for a window. A spare pixel on each line and a spare line catch overhanging tiles."""

    buffer: FloatTable  # a row a pixel
    offsets: FloatTable  # of the samples from a pixel's centre, x and y
    window: Window


class MeshView(NamedTuple):
    """A mesh, and the camera in its space."""

    corner_blocks: FloatTable
    holes: FloatTable  # their discs
    to_screen: FloatTable
    from_screen: FloatTable
    first_id: int
    is_solid: bool  # and the camera is outside it, so that backs show only through the holes


class Workspace(NamedTuple):
    """Scratch tables for `rasterise`."""

    triangles: FloatTable
    queue: IntTable
    tiles: IntTable  # row i lists the tiles of a triangle that is i tiles across
    places: FloatTable  # the samples' x for each tile across, then their y for each tile down


def new_workspace() -> Workspace:
    """Allocate the scratch tables."""
    down, across = np.divmod(np.arange(_MAX_TILES), np.arange(_MAX_TILES + 1).clip(1)[:, None])
    queue = zeros(1, (_CHUNK + 1) * _MAX_TILES, np.int32)
    return Workspace(
        zeros(1, _NUMBER + _CHUNK),
        queue,
        (down << 4 | across).astype(np.int32),
        zeros(1, 2 * _MAX_TILES * WIDTH),
    )


@formula
def line_length(samples: Samples) -> int:
    """Return the number of buffer rows for one line of pixels."""
    return samples.window[2] - samples.window[0] + 1


@formula
def buffer_row(samples: Samples, x: int, y: int) -> int:
    """Return the buffer's row for the pixel (x, y)."""
    return (y - samples.window[1]) * line_length(samples) + (x - samples.window[0])


@formula
def _box_bounds(boxes: FloatTable, row: int, projection: FloatTable) -> tuple[Lanes, ...]:
    """Return bounds of eight boxes: -left, -top, right and bottom on screen, then -lowest and highest."""
    ends = list(zip(load_vector(boxes, row, 0), load_vector(boxes, row, 3 * WIDTH), strict=True))
    sides, nearest = [lanes(-np.inf)] * 6, lanes(np.inf)
    for corner in np.ndindex(2, 2, 2):
        point = tuple(end[i] for end, i in zip(ends, corner, strict=True))
        x, y, depth, height = (affine(projection, part, 0, point) for part in range(4))
        x, y, nearest = x / depth, y / depth, minimum(nearest, depth)
        sides = list(map(maximum, sides, (-x, -y, x, y, -height, height)))
    # A box that reaches behind the camera may cover anything.
    return *(select(nearest > 0.0, side, np.inf) for side in sides[:4]), *sides[4:]


@formula
def _widest(sides: tuple[Lanes, ...], others: tuple[Lanes, ...]) -> tuple[Lanes, ...]:
    return tuple(map(maximum, sides, others))


@formula
def _in_blocks(sides: tuple[Lanes, ...], resolution: int) -> Window:
    sizes = BLOCK_WIDTH, BLOCK_HEIGHT
    first = (lane_min(floor(clamp(-sides[i], -1, resolution) / sizes[i])) for i in range(2))
    stop = (lane_max(ceil((clamp(sides[2 + i], -1, resolution - 1) + 2.0) / sizes[i])) for i in range(2))
    return tuple(to_int(end) * size for end, size in zip((*first, *stop), sizes * 2, strict=True))


@subroutine
def bounds(boxes: FloatTable, projection: FloatTable, resolution: int) -> tuple[Window, tuple[float, float]]:
    """Return the pixels that the boxes can cover, and their lowest and highest point above the ground.

    The window reaches to one pixel beyond the frame, which the filter reads.
    """
    endless = lanes(-np.inf)
    sides = endless, endless, endless, endless, endless, endless
    for row in range(len(boxes)):
        sides = _widest(_box_bounds(boxes, row, projection), sides)
    return _in_blocks(sides, resolution), (-lane_max(sides[4]), lane_max(sides[5]))


@subroutine
def clear_to_ground(samples: Samples, ground_inverse_depth: FloatTable) -> None:
    """Fill the sample buffer with the ground's depth."""
    left, top, right, bottom = samples.window
    slope = vector_at(ground_inverse_depth, 0, 0)
    for y in range(top, bottom):
        # The camera is level, so the ground's depth is the same all along a row.
        inverse_depth = maximum((load(samples.offsets, 1, 0) + y) * slope[1] + slope[2], 1 / CLIP_END)
        for pixel in range(buffer_row(samples, left, y), buffer_row(samples, right, y)):
            store(samples.buffer, pixel, INVERSE_DEPTH, inverse_depth)
            store(samples.buffer, pixel, TRIANGLE_ID, -1.0)


@formula
def _extent(places: list[Lanes], in_front: Lanes, reach: Lanes, start: int, stop: int) -> tuple[Lanes, Lanes]:
    """Return, along one axis, the first pixel with a sample between the corners, and the number of tiles."""
    a, b, c = places
    first = select(in_front, clamp(ceil(minimum(minimum(a, b), c) - reach), start, stop), start)
    last = select(in_front, clamp(floor(maximum(maximum(a, b), c) + reach), start - 1, stop - 1), stop - 1)
    return first, floor(0.5 * (last - first) + 1.0)


@formula
def _set_up(
    corners: tuple[Vector, ...], shown: int, samples: Samples, reach: float, triangles: FloatTable, slot: int
) -> int:
    """Prepare eight triangles, and return the lanes that are too large to queue or too close to the camera.

    The edge functions use homogeneous coordinates (Olano and Greer 1997), so no triangle needs clipping.
    """
    a, b, c = corners
    window, per_depth = samples.window, [1.0 / corner[2] for corner in corners]
    nearest, farthest = minimum(minimum(a[2], b[2]), c[2]), maximum(maximum(a[2], b[2]), c[2])
    (left, across), (top, down) = (
        _extent([corners[i][axis] * per_depth[i] for i in range(3)], nearest > 0.0, reach, *window[axis::2])
        for axis in range(2)
    )
    # Pixel coordinates count from the triangle's own corner, which keeps float32 exact enough. The rounding
    # from here on decides which of two coplanar faces shows, so a change to it changes masks.
    a, b, c = (
        (multiply_add(-left, depth, x), multiply_add(-top, depth, y), depth) for x, y, depth in corners
    )
    edges = cross(b, subtract(c, b)), cross(c, subtract(a, c)), cross(a, subtract(b, a))
    volume = dot(a, edges[0])
    per_volume = 1.0 / volume
    fields: list[Lanes] = []
    for x, y, offset in (scale(edge, per_volume) for edge in edges):
        fields += x, y, offset + _OVERLAP * (abs(x) + abs(y))
    fields += scale(add(add(edges[0], edges[1]), edges[2]), per_volume)
    drawn = to_mask(shown) & (farthest > CLIP_START) & (abs(volume) > 1e-20) & (minimum(across, down) > 0.0)
    small = (across * down <= _MAX_TILES) & (nearest > CLIP_START)
    fields += buffer_row(samples, left, top), across, down, select(drawn & small, across * down, 0.0)
    for field, value in enumerate(fields):
        store(triangles, 0, field * _CHUNK + slot, value)
    return bits(drawn & ~small)


@formula
def _corners(view: MeshView, block: int) -> tuple[Vector, ...]:
    return tuple(load_vector(view.corner_blocks, block, 3 * i * WIDTH) for i in range(3))


@formula
def _on_screen(view: MeshView, block: int) -> tuple[Vector, ...]:
    return tuple(transform(view.to_screen, corner) for corner in _corners(view, block))


@formula
def _fronts(view: MeshView, block: int) -> int:
    a, b, c = _corners(view, block)
    return bits(dot(cross(subtract(b, a), subtract(c, a)), subtract(translation(view.from_screen), a)) > 0.0)


@formula
def _eye_height(view: MeshView, hole: int) -> Lanes:
    to_eye = subtract(translation(view.from_screen), vector_at(view.holes, hole, CENTRE))
    return dot(to_eye, vector_at(view.holes, hole, NORMAL))


@formula
def _behind_hole(view: MeshView, block: int, hole: int) -> int:
    """Return the triangles whose bounding spheres may show through a hole that faces the camera."""
    a, b, c = _corners(view, block)
    centre, eye = vector_at(view.holes, hole, CENTRE), translation(view.from_screen)
    middle, reach = scale(add(add(a, b), c), 1 / 3), load(view.corner_blocks, block, 9 * WIDTH)
    height, eye_height = (
        dot(subtract(middle, centre), vector_at(view.holes, hole, NORMAL)),
        _eye_height(view, hole),
    )
    # The ray to the middle meets the hole's plane here. A slanted ray stretches the sphere's image on it.
    ray, fall = subtract(middle, eye), eye_height - height
    miss = add_scaled(subtract(eye, centre), ray, eye_height / fall)
    limit = at(view.holes, hole, RADIUS) + reach * sqrt(dot(ray, ray)) / fall
    return bits((height < reach) & ((dot(miss, miss) < limit * limit) | (fall < reach)))


@inline
def _shown(view: MeshView, block: int, facing_holes: int) -> int:
    """Return the triangles of a block that the camera may see."""
    shown = _fronts(view, block) if view.is_solid else ALL_LANES
    while (facing_holes != 0) & (shown != ALL_LANES):
        shown |= _behind_hole(view, block, lowest_bit(facing_holes))
        facing_holes &= facing_holes - 1
    return shown


@formula
def _queue_tiles(space: Workspace, slot: int, end: int) -> int:
    across = minimum(to_int(at(space.triangles, 0, _ACROSS + slot)), _MAX_TILES)
    append_row(space.queue, 0, end, space.tiles, maximum(across, 0), slot << 8, _MAX_TILES)
    return end + to_int(at(space.triangles, 0, _QUEUED + slot))


@formula
def _draw_tile(
    samples: Samples,
    triangles: FloatTable,
    slot: int,
    place: tuple[Lanes, Lanes],
    pixel: int,
    clip: bool = False,
) -> None:
    """Draw a triangle into two by two pixels.

    `place` has the samples of the tile's first pixel, and `pixel` is its row in the buffer.
    """
    triangle_id, functions = lanes(at(triangles, 0, _NUMBER + slot)), []
    for field in range(0, 12, 3):
        per_x, per_y, offset = (lanes(at(triangles, 0, (field + i) * _CHUNK + slot)) for i in range(3))
        upper = multiply_add(per_y, place[1], multiply_add(per_x, place[0], offset))
        lower = upper + per_y
        functions.append((upper, upper + per_x, lower, lower + per_x))
    buffer, first = flat(samples.buffer), pixel * BUFFER_COLUMNS
    below = first + line_length(samples) * BUFFER_COLUMNS
    for column, *edges, inverse_depth in zip(
        (first, first + BUFFER_COLUMNS, below, below + BUFFER_COLUMNS), *functions, strict=True
    ):
        outside = has_sign(reduce(union, [*edges, 1 / CLIP_START - inverse_depth] if clip else edges))
        held, previous = load(buffer, 0, column + INVERSE_DEPTH), load(buffer, 0, column + TRIANGLE_ID)
        nearest = select(outside, held, maximum(inverse_depth, held))
        # Without the fences, these would become masked stores, which are very slow on AMD processors.
        store(buffer, 0, column + TRIANGLE_ID, fence(select(nearest > held, triangle_id, previous)))
        store(buffer, 0, column + INVERSE_DEPTH, fence(nearest))


@formula
def _tile_row(samples: Samples, triangles: FloatTable, slot: int, across: int, down: int) -> int:
    return to_int(at(triangles, 0, _FIRST_PIXEL + slot)) + 2 * (down * line_length(samples) + across)


@formula
def _draw_clipped_tile(samples: Samples, triangles: FloatTable, slot: int, across: int, down: int) -> None:
    place = load(samples.offsets, 0, 0) + 2 * across, load(samples.offsets, 1, 0) + 2 * down
    _draw_tile(samples, triangles, slot, place, _tile_row(samples, triangles, slot, across, down), clip=True)


@formula
def _draw_queued_tile(samples: Samples, space: Workspace, queued: int) -> None:
    entry = at(space.queue, 0, queued)
    slot, across, down = entry >> 8, entry & 15, entry >> 4 & 15
    place = load(space.places, 0, across * WIDTH), load(space.places, 0, (_MAX_TILES + down) * WIDTH)
    _draw_tile(samples, space.triangles, slot, place, _tile_row(samples, space.triangles, slot, across, down))


@subroutine
def rasterise(view: MeshView, samples: Samples, space: Workspace) -> None:
    """Draw a mesh's triangles into the buffer."""
    reach = lane_max(maximum(abs(load(samples.offsets, 0, 0)), abs(load(samples.offsets, 1, 0)))) + _OVERLAP
    triangles, slots, facing_holes = space.triangles, 0, 0
    for step in range(2 * _MAX_TILES):
        store(space.places, 0, step * WIDTH, load(samples.offsets, step >> 4, 0) + 2 * (step & 15))
    for hole in range(len(view.holes)):
        facing_holes |= (bits(_eye_height(view, hole) > 0.0) & 1) << hole
    for block in range(len(view.corner_blocks)):
        shown = _shown(view, block, facing_holes)
        if shown:
            store(triangles, 0, _NUMBER + slots, ramp() + (view.first_id + block * WIDTH))
            pending = _set_up(_on_screen(view, block), shown, samples, reach, triangles, slots)
            while pending:
                large = slots + lowest_bit(pending)
                pending &= pending - 1
                for down in range(to_int(at(triangles, 0, _DOWN + large))):
                    for across in range(to_int(at(triangles, 0, _ACROSS + large))):
                        _draw_clipped_tile(samples, triangles, large, across, down)
            slots += WIDTH
        if (slots == _CHUNK) | (block == len(view.corner_blocks) - 1):
            end = 0
            for slot in range(slots):
                end = _queue_tiles(space, slot, end)
            for queued in range(end):
                _draw_queued_tile(samples, space, queued)
            slots = 0
