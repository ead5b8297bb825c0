"""Shadows on objects: sixteen rays from each pixel to each light, in pairs to opposite points of it.

A packet's rays to a light form a beam, which finds its triangles as one. Each triangle that it finds is
tested against eight rays at once. A ray that starts outside a solid mesh must enter it, so unless it may pass
a hole, it is tested only against the triangles that face away from the light.
Everything here is in the space of one object, the caster.
"""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from identbox.scenes.teapot.direct.compiler import inline, subroutine
from identbox.scenes.teapot.direct.formulas import formula
from identbox.scenes.teapot.direct.geometry import Caster
from identbox.scenes.teapot.direct.hits import Beam, Rays, hit_lane, hit_pixel, light_as_lanes, note_triangle
from identbox.scenes.teapot.direct.holes import height_over, shows_through
from identbox.scenes.teapot.direct.lanes import (
    ALL_LANES,
    WIDTH,
    Lanes,
    bit_count,
    bits,
    every_bit,
    filled_bytes,
    get_lane,
    has_sign,
    intersection,
    lanes,
    lowest_bit,
    minimum,
    select,
    sqrt,
    to_int,
    to_mask,
    union,
)
from identbox.scenes.teapot.direct.leaves import PAGE
from identbox.scenes.teapot.direct.light_boxes import (
    KEYS,
    LightBoxes,
    leaves_above,
    light_keys,
    max_keys,
    set_rows,
    triangles_above,
)
from identbox.scenes.teapot.direct.lights import AREA, LIGHTS, emitter, point_on
from identbox.scenes.teapot.direct.memory import (
    FloatTable,
    IntTable,
    add_bits,
    append_row,
    as_bytes,
    at,
    load,
    put,
    set_bits,
    store,
    zeros,
)
from identbox.scenes.teapot.direct.packets import (
    BULGE,
    FLAT_NORMAL,
    HORIZON,
    LIT,
    NORMAL,
    PAIRS,
    POSITION,
    SHADOWED,
    TRACED,
    Batch,
    lanes_for,
    place_on_light,
    ray_rows,
    set_lanes,
)
from identbox.scenes.teapot.direct.patterns import BLOCK_RAYS
from identbox.scenes.teapot.direct.raster import MeshView
from identbox.scenes.teapot.direct.vectors import (
    Vector,
    add_scaled,
    clamp,
    dot,
    load_vector,
    scale,
    store_vector,
    translation,
    zero,
)

# Rays start this far above their triangle, which is well above float32's error at the scene's size.
_CLEARANCE = 2e-4
# A triangle this fraction of the simplified mesh's error above a ray's start counts as its own surface.
_SLACK = 0.7
# Cycles' default Geometry Offset: at lower cosines, rays start from the smooth surface.
_TERMINATOR = 0.1

# Beams are traced once at least this many are waiting. Each lane of a packet can add one for each light.
_WAITING = 32
_MAX_BEAMS = _WAITING + LIGHTS * WIDTH
# Columns of `beams`. _GROUP has a bit for each of the beam's lanes, and _BOTH_SIDES is as in `leaves_above`.
# The beam's triangles end at _END in `found`, or it has none.
_PACKET, _LIGHT, _GROUP, _BOTH_SIDES, _END, _BEAM_COLUMNS = 0, 1, 2, 3, 4, 8
# Columns of `starts`: where the rays start, the keys that a triangle must exceed to matter, their rows among
# the sets of leaves, and the beam's horizon.
_START, _KEYS, _SET_ROWS, _HORIZON, _START_COLUMNS = (field * WIDTH for field in (0, 3, 4, 5, 6))
# An entry of `filled` or `leaves` has a beam in its high bits, and one of its bytes or leaves in the others.
_BEAM_SHIFT = 24
# A block tests up to this many triangles before it looks whether any ray is left.
_NOTED = 8


class Workspace(NamedTuple):
    """Scratch tables for `trace`. The first three have a row for each waiting beam."""

    beams: IntTable
    starts: FloatTable
    sets: FloatTable  # of the leaves that a beam may meet
    # Queues: the bytes of `sets` that are not zero, their leaves, and the triangles that were found in those.
    filled: IntTable
    leaves: IntTable
    found: IntTable
    set_bits: IntTable
    horizons: FloatTable  # a row for each packet
    noted: FloatTable  # a row for each triangle that a block tests: see `note_triangle`
    pairs: IntTable  # a queue: eight times a row of `noted`, plus a lane


def new_workspace(packets: int, max_leaves: int) -> Workspace:
    """Allocate the scratch tables for a batch of `packets` packets and the largest mesh."""
    sets = zeros(_MAX_BEAMS, math.ceil(max_leaves / PAGE) * WIDTH)
    lengths = (math.ceil(max_leaves / 8), max_leaves, max_leaves * WIDTH)
    return Workspace(
        zeros(_MAX_BEAMS, _BEAM_COLUMNS, np.int32),
        zeros(_MAX_BEAMS, _START_COLUMNS),
        sets,
        *(zeros(1, _MAX_BEAMS * length + WIDTH, np.int32) for length in lengths),
        set_bits(),
        zeros(packets, WIDTH),
        zeros(_NOTED, 9 * WIDTH),
        zeros(1, (_NOTED + 1) * WIDTH, np.int32),
    )


@formula
def _merge_horizons(points: FloatTable, packet: int, mesh: Caster) -> Lanes:
    rows = (to_int(at(points, packet, HORIZON + lane)) for lane in range(WIDTH))
    return reduce(union, (load(mesh.horizons, row, 0) for row in rows))


@formula
def _ray_starts(points: FloatTable, packet: int, lights: FloatTable, light: int) -> Vector:
    position, flat = load_vector(points, packet, POSITION), load_vector(points, packet, FLAT_NORMAL)
    seen = emitter(lights, light, position)
    cosine = dot(flat, seen.centre) / sqrt(dot(seen.centre, seen.centre))
    lift = load(points, packet, BULGE) * clamp(2.0 - cosine * (1 / _TERMINATOR), 0.0, 1.0)
    return add_scaled(
        add_scaled(position, flat, lanes(_CLEARANCE)), load_vector(points, packet, NORMAL), lift
    )


@inline
def _holes_towards(view: MeshView, point: Vector, side: float, margin: Lanes) -> int:
    """Return a bit for each hole that has a point on the given side, or less than `margin` from it."""
    found = 0
    for hole in range(len(view.holes)):
        found |= (bits(side * height_over(view.holes, hole, point) > -margin) & 1) << hole
    return found


@inline
def _through_holes(view: MeshView, holes: int, eye: Vector, middle: Vector, radius: Lanes) -> int:
    """Return the lanes in which an eye may see a sphere through one of the holes."""
    found = 0
    while holes:
        found |= bits(shows_through(view.holes, lowest_bit(holes), eye, middle, radius))
        holes &= holes - 1
    return found


@formula
def _bounding_sphere(lights: FloatTable, light: int) -> tuple[Vector, Lanes]:
    seen = emitter(lights, light, zero())
    return seen.centre, sqrt(dot(seen.across, seen.across) * select(light == AREA, 2.0, 1.0))


@formula
def _close_lanes(position: Vector, pending: int, span: float) -> int:
    """Return the first pending lane and those near it. Points across an outline lie far apart."""
    apart = tuple(part - get_lane(part, lowest_bit(pending)) for part in position)
    return pending & ~bits(dot(apart, apart) > span * span)


@formula
def _add_beam(space: Workspace, row: int, beam: tuple[int, ...], start: Vector, horizon: Lanes) -> None:
    for column, value in zip((_PACKET, _LIGHT, _GROUP, _BOTH_SIDES, _END), (*beam, 0), strict=True):
        put(space.beams, row, column, value)
    store_vector(space.starts, row, _START, start)
    store(space.starts, row, _HORIZON, horizon)


@formula
def _find_keys(fitted: LightBoxes, space: Workspace, beam: int) -> None:
    light = at(space.beams, beam, _LIGHT)
    keys, _ = light_keys(fitted.frames, light, load_vector(space.starts, beam, _START))
    minima = -max_keys(tuple(-key for key in keys), to_mask(at(space.beams, beam, _GROUP)))
    store(space.starts, beam, _KEYS, minima)
    store(space.starts, beam, _SET_ROWS, set_rows(fitted, light, minima))


@formula
def _queue_bytes(fitted: LightBoxes, space: Workspace, beam: int, page: int, end: int) -> int:
    """Find a page of the leaves that a beam may meet, queue its filled bytes, and return the queue's end."""
    rows = [to_int(at(space.starts, beam, _SET_ROWS + key)) for key in range(KEYS)]
    leaves = leaves_above(
        fitted, at(space.beams, beam, _LIGHT), rows, at(space.beams, beam, _BOTH_SIDES), page
    )
    leaves = intersection(leaves, load(space.starts, beam, _HORIZON))
    store(space.sets, beam, page * WIDTH, leaves)
    for first in range(0, PAGE // 8, WIDTH):
        chosen = filled_bytes(leaves) >> first & ALL_LANES
        end = _queue(space, space.filled, end, chosen, (beam << _BEAM_SHIFT) + page * (PAGE // 8) + first)
    return end


@formula
def _queue(space: Workspace, queue: IntTable, end: int, chosen: int, first: int) -> int:
    """Append `first` + i to a queue for each bit i of the byte `chosen`, and return its new end."""
    append_row(queue, 0, end, space.set_bits, chosen, first)
    return end + bit_count(chosen)


@formula
def _queue_leaves(space: Workspace, index: int, end: int) -> int:
    entry = at(space.filled, 0, index)
    beam, byte = entry >> _BEAM_SHIFT, entry & 2**_BEAM_SHIFT - 1
    return _queue(space, space.leaves, end, at(as_bytes(space.sets), beam, byte), entry + 7 * byte)


@formula
def _queue_triangles(fitted: LightBoxes, space: Workspace, index: int, end: int) -> int:
    entry = at(space.leaves, 0, index)
    beam, leaf = entry >> _BEAM_SHIFT, entry & 2**_BEAM_SHIFT - 1
    keys = [lanes(at(space.starts, beam, _KEYS + key)) for key in range(KEYS)]
    light, both_sides = at(space.beams, beam, _LIGHT), at(space.beams, beam, _BOTH_SIDES)
    end = _queue(
        space, space.found, end, triangles_above(fitted, light, keys, both_sides, leaf), leaf * WIDTH
    )
    put(space.beams, beam, _END, end)
    return end


@formula
def _free_lanes(rays: Rays, group: int) -> int:
    """Return the lanes of a group in which some ray is free."""
    return bits(has_sign(reduce(union, rays))) & group


@formula
def _mark(batch: Batch, packet: int, light: int, shadowed: int, dark: int) -> None:
    set_lanes(batch, packet, SHADOWED, light, lanes_for(batch, packet, SHADOWED, light) | shadowed)
    set_lanes(batch, packet, LIT, light, lanes_for(batch, packet, LIT, light) & ~dark)


@formula
def _mark_pixel(batch: Batch, packet: int, light: int, rays: Rays, group: int) -> None:
    added = select(has_sign(rays[0]), 0.0, 1.0) + select(has_sign(rays[1]), 0.0, 2.0**PAIRS)
    blocked = add_bits(batch.blocked, packet, light * WIDTH, select(to_mask(group), added, 0.0))
    _mark(batch, packet, light, bits(blocked > 0.0), bits(blocked > 2.0**PAIRS))


@formula
def _test_lane(batch: Batch, packet: int, light: int, first_pixel: int, space: Workspace, index: int) -> int:
    pair = at(space.pairs, 0, index)
    lane = pair & WIDTH - 1
    hits = hit_lane(space.noted, pair >> 3, lane, *place_on_light(batch, first_pixel + lane, light))
    blocked = at(batch.blocked, packet, light * WIDTH + lane) | hits
    put(batch.blocked, packet, light * WIDTH + lane, blocked)
    return blocked


@formula
def _beam(batch: Batch, fitted: LightBoxes, space: Workspace, row: int, error: float) -> Beam:
    flat = load_vector(batch.points, at(space.beams, row, _PACKET), FLAT_NORMAL)
    light = emitter(fitted.lights, at(space.beams, row, _LIGHT), zero())
    return Beam(load_vector(space.starts, row, _START), scale(flat, lanes(error)), light)


@formula
def _describe(space: Workspace, row: int) -> tuple[int, ...]:
    return tuple(at(space.beams, row, column) for column in (_PACKET, _LIGHT, _GROUP, _END))


@inline
def _test_pixel(
    batch: Batch, beam: Beam, triangles: FloatTable, space: Workspace, row: int, first: int
) -> None:
    """Test a pixel's rays against the triangles that its beam has found, from `first` on."""
    packet, light, group, end = _describe(space, row)
    x, y = place_on_light(batch, ray_rows(batch, packet)[0], light)
    ends, rays = (point_on(beam.light, x, y), point_on(beam.light, -x, -y)), (lanes(-1.0), lanes(-1.0))
    for each in range(first, end):
        rays = hit_pixel(triangles, at(space.found, 0, each), beam, ends, rays)
        if not _free_lanes(rays, group):
            break
    _mark_pixel(batch, packet, light, rays, group)


@inline
def _test_block(
    batch: Batch, beam: Beam, triangles: FloatTable, space: Workspace, row: int, first: int
) -> None:
    """Test a block's rays against the triangles that its beam has found, from `first` on."""
    packet, light, group, end = _describe(space, row)
    first_pixel, as_lanes = ray_rows(batch, packet)[0] - BLOCK_RAYS, light_as_lanes(beam.light)
    free, blocked = group, lanes(0.0)
    for start in range(first, end, _NOTED):
        queued = 0
        for each in range(minimum(_NOTED, end - start)):
            triangle = at(space.found, 0, start + each)
            near = note_triangle(triangles, triangle, beam, as_lanes, light == AREA, space.noted, each) & free
            queued = _queue(space, space.pairs, queued, near, each * WIDTH)
        for index in range(queued):
            _test_lane(batch, packet, light, first_pixel, space, index)
        blocked = add_bits(batch.blocked, packet, light * WIDTH, lanes(0.0))
        free &= bits(blocked < 2.0 ** (2 * PAIRS) - 1)
        if not free:
            break
    _mark(batch, packet, light, bits(blocked > 0.0), group & ~free)


@inline
def _trace_beams(
    batch: Batch, mesh: Caster, fitted: LightBoxes, error: float, space: Workspace, count: int
) -> None:
    for row in range(count):
        _find_keys(fitted, space, row)
    filled = leaves = found = first = 0
    for row in range(count):
        for page in range(mesh.pages):
            filled = _queue_bytes(fitted, space, row, page, filled)
    for index in range(filled):
        leaves = _queue_leaves(space, index, leaves)
    for index in range(leaves):
        found = _queue_triangles(fitted, space, index, found)
    for row in range(count):
        if at(space.beams, row, _END) > first:
            beam = _beam(batch, fitted, space, row, error)
            if batch.are_blocks:
                _test_block(batch, beam, mesh.triangles, space, row, first)
            else:
                _test_pixel(batch, beam, mesh.triangles, space, row, first)
            first = at(space.beams, row, _END)


@subroutine
def trace(
    batch: Batch,
    mesh: Caster,
    fitted: LightBoxes,
    view: MeshView,
    is_own: bool,
    span: float,
    space: Workspace,
) -> None:
    """Mark the batch's rays that a mesh blocks.

    Lanes share a beam if they lie within `span` of the first.
    """
    for packet in range(len(batch.packets)):  # a separate loop overlaps its cache misses
        horizon = lanes(0.0)
        if at(batch.packets, packet, LIT) & at(batch.packets, packet, TRACED):
            horizon = _merge_horizons(batch.points, packet, mesh) if is_own else every_bit()
        store(space.horizons, packet, 0, horizon)
    eye, waiting, towards_lights = translation(view.from_screen), 0, 0
    towards_eye = _holes_towards(view, eye, 1.0, lanes(0.0))
    for light in range(LIGHTS):
        centre, radius = _bounding_sphere(fitted.lights, light)
        towards_lights |= _holes_towards(view, centre, -1.0, radius) << light * WIDTH
    for packet in range(len(batch.packets)):
        horizon = load(space.horizons, packet, 0)
        if filled_bytes(horizon):
            position, inside = load_vector(batch.points, packet, POSITION), ALL_LANES
            if is_own & view.is_solid:
                inside = _through_holes(view, towards_eye, eye, position, lanes(0.0))
            for light in range(LIGHTS):
                pending = lanes_for(batch, packet, LIT, light) & lanes_for(batch, packet, TRACED, light)
                if not pending:
                    continue
                start, holes = (
                    _ray_starts(batch.points, packet, fitted.lights, light),
                    towards_lights >> light * WIDTH & ALL_LANES,
                )
                centre, radius = _bounding_sphere(fitted.lights, light)
                unsure = inside | _through_holes(view, holes, position, centre, radius)
                while pending:
                    group = _close_lanes(position, pending, span)
                    _add_beam(
                        space,
                        waiting,
                        (packet, light, group, ALL_LANES * (group & unsure != 0)),
                        start,
                        horizon,
                    )
                    pending, waiting = pending & ~group, waiting + 1
        if (waiting >= _WAITING) | (packet == len(batch.packets) - 1):
            _trace_beams(batch, mesh, fitted, _SLACK * mesh.error * is_own, space, waiting)
            waiting = 0
