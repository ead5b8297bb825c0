"""Shadows on objects: sixteen rays from each pixel to each light, in pairs to opposite points of it.

A packet's rays to a light form a beam, which walks the tree as one. Each step of a walk waits for the last,
so many beams take their steps in turn. Each triangle that a beam finds is tested against eight rays at once.
Everything here is in the space of one object, the caster.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from identbox.scenes.teapot.direct.compiler import inline, kernel
from identbox.scenes.teapot.direct.formulas import formula
from identbox.scenes.teapot.direct.geometry import Caster
from identbox.scenes.teapot.direct.hits import Beam, Rays, hit_lane, hit_pixel, light_as_lanes, note_triangle
from identbox.scenes.teapot.direct.holes import shows_through
from identbox.scenes.teapot.direct.lanes import (
    ALL_LANES,
    WIDTH,
    Lanes,
    bit_count,
    bits,
    get_lane,
    has_sign,
    lanes,
    lowest_bit,
    minimum,
    select,
    sqrt,
    to_int,
    to_mask,
    union,
)
from identbox.scenes.teapot.direct.light_boxes import FACING_AWAY, KEYS, LightBoxes, children_above, light_keys, max_keys
from identbox.scenes.teapot.direct.lights import AREA, LIGHTS, emitter, point_on
from identbox.scenes.teapot.direct.memory import (
    FloatTable,
    IntTable,
    add_bits,
    append_row,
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
from identbox.scenes.teapot.direct.tree import FIRST_CHILD, HORIZON_NODES, IS_LEAF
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
# Cycles' default Geometry Offset: at lower cosines, rays start from the smooth surface.
_TERMINATOR = 0.1

# Beams walk the tree once at least this many are waiting. Each lane of a packet can add one for each light.
_WAITING = 32
_MAX_BEAMS = _WAITING + LIGHTS * WIDTH
# Columns of `beams`. _GROUP has a bit for each of the beam's lanes, and _FOUND counts its triangles.
_PACKET, _LIGHT, _GROUP, _BOX_SET, _HORIZON_ROW, _FOUND, _BEAM_COLUMNS = range(7)
# Columns of `starts`: where the rays start, and the keys that a triangle must exceed to matter.
_START, _KEYS = 0, 3 * WIDTH
# Rows of `steps`. A step is a node in its low bits, and a beam in the others.
_STEP, _CHILDREN, _NODE_BITS = 0, 1, 24
# A block tests up to this many triangles before it looks whether any ray is left.
_NOTED = 8


class Workspace(NamedTuple):
    """Scratch tables for `trace`. The first three have a row for each waiting beam."""

    beams: IntTable
    starts: FloatTable
    found: IntTable  # triangles
    steps: IntTable  # a queue
    set_bits: IntTable
    # What a packet can see of its own mesh: its horizon, and a byte for all later nodes.
    # The packets follow row 0, which has everything, and serves for any other mesh.
    visible: NDArray[np.uint8]
    visible_lanes: FloatTable  # the same memory
    pairs: IntTable  # a queue of rows of `noted`, times eight plus a lane
    noted: FloatTable  # a row for each triangle that a block tests: see `note_triangle`


def new_workspace(packets: int, max_nodes: int, max_triangles: int) -> Workspace:
    """Allocate the scratch tables for a batch of `packets` packets and the largest mesh."""
    visible = zeros(packets + 1, HORIZON_NODES + 4 * WIDTH, np.uint8)
    visible[:] = ALL_LANES
    return Workspace(
        zeros(_MAX_BEAMS, _BEAM_COLUMNS, np.int32),
        zeros(_MAX_BEAMS, _KEYS + WIDTH),
        zeros(_MAX_BEAMS, max_triangles + WIDTH, np.int32),
        zeros(2, _MAX_BEAMS * max_nodes + WIDTH, np.int32),
        set_bits(),
        visible,
        visible.view(np.float32),
        zeros(1, (_NOTED + 1) * WIDTH, np.int32),
        zeros(_NOTED, 9 * WIDTH),
    )


@formula
def _merge_horizons(points: FloatTable, packet: int, mesh: Caster, space: Workspace) -> None:
    rows = [to_int(at(points, packet, HORIZON + lane)) for lane in range(WIDTH)]
    for column in range(0, HORIZON_NODES // 4, WIDTH):
        store(
            space.visible_lanes,
            packet + 1,
            column,
            reduce(union, (load(mesh.horizons, row, column) for row in rows)),
        )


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
def _behind_holes(view: MeshView, position: Vector) -> int:
    """Return the lanes that the camera may see through a hole."""
    found = 0
    for hole in range(len(view.holes)):
        found |= bits(shows_through(view.holes, hole, translation(view.from_screen), position, lanes(0.0)))
    return found


@inline
def _lit_through_holes(view: MeshView, position: Vector, lights: FloatTable, light: int) -> int:
    """Return the lanes that may see a light through a hole."""
    seen, found = emitter(lights, light, zero()), 0
    radius = sqrt(dot(seen.across, seen.across) * (1.0 + (light == AREA)))
    for hole in range(len(view.holes)):
        found |= bits(shows_through(view.holes, hole, position, seen.centre, radius))
    return found


@formula
def _close_lanes(position: Vector, pending: int, span: float) -> int:
    """Return the first pending lane and those near it. Points across an outline lie far apart."""
    apart = tuple(part - get_lane(part, lowest_bit(pending)) for part in position)
    return pending & ~bits(dot(apart, apart) > span * span)


@formula
def _add_beam(
    space: Workspace, row: int, packet: int, light: int, group: int, box_set: int, horizon: int, start: Vector
) -> None:
    for column, value in {
        _PACKET: packet,
        _LIGHT: light,
        _GROUP: group,
        _BOX_SET: box_set,
        _HORIZON_ROW: horizon,
        _FOUND: 0,
    }.items():
        put(space.beams, row, column, value)
    store_vector(space.starts, row, _START, start)
    put(space.steps, _STEP, row, row << _NODE_BITS)


@formula
def _find_keys(fitted: LightBoxes, space: Workspace, beam: int) -> None:
    keys, _ = light_keys(
        fitted.frames, at(space.beams, beam, _LIGHT), load_vector(space.starts, beam, _START)
    )
    minima = -max_keys(tuple(-key for key in keys), to_mask(at(space.beams, beam, _GROUP)))
    store(space.starts, beam, _KEYS, minima)


@formula
def _keys(space: Workspace, beam: int) -> tuple[Lanes, ...]:
    return tuple(lanes(at(space.starts, beam, _KEYS + key)) for key in range(KEYS))


@formula
def _test_children(fitted: LightBoxes, space: Workspace, index: int) -> None:
    """Note the children of a step's node that its beam may meet."""
    step = at(space.steps, _STEP, index)
    beam, node = step >> _NODE_BITS, step & 2**_NODE_BITS - 1
    children = children_above(fitted.boxes, node, at(space.beams, beam, _BOX_SET), _keys(space, beam))
    seen = at(space.visible, at(space.beams, beam, _HORIZON_ROW), minimum(node, HORIZON_NODES))
    put(space.steps, _CHILDREN, index, children & seen)


@formula
def _queue_children(mesh: Caster, space: Workspace, index: int, queued: int) -> int:
    """Queue the children that a step has noted, and return the new number of steps.

    To avoid a branch, they are written both as steps and as triangles, but only the right list grows.
    """
    step, children = at(space.steps, _STEP, index), at(space.steps, _CHILDREN, index)
    beam, node = step >> _NODE_BITS, step & 2**_NODE_BITS - 1
    first, leaves = at(mesh.links, node, FIRST_CHILD), bit_count(children) * at(mesh.links, node, IS_LEAF)
    found = at(space.beams, beam, _FOUND)
    append_row(space.found, beam, found, space.set_bits, children, first)
    put(space.beams, beam, _FOUND, found + leaves)
    append_row(space.steps, _STEP, queued, space.set_bits, children, step - node + first)
    return queued + bit_count(children) - leaves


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
    return tuple(at(space.beams, row, column) for column in (_PACKET, _LIGHT, _GROUP, _FOUND))


@inline
def _test_pixel(batch: Batch, beam: Beam, triangles: FloatTable, space: Workspace, row: int) -> None:
    """Test a pixel's rays against the triangles that its beam has found."""
    packet, light, group, found = _describe(space, row)
    x, y = place_on_light(batch, ray_rows(batch, packet)[0], light)
    ends, rays = (point_on(beam.light, x, y), point_on(beam.light, -x, -y)), (lanes(-1.0), lanes(-1.0))
    for each in range(found):
        rays = hit_pixel(triangles, at(space.found, row, each), beam, ends, rays)
        if not _free_lanes(rays, group):
            break
    _mark_pixel(batch, packet, light, rays, group)


@inline
def _test_block(batch: Batch, beam: Beam, triangles: FloatTable, space: Workspace, row: int) -> None:
    """Test a block's rays against the triangles that its beam has found."""
    packet, light, group, found = _describe(space, row)
    first_pixel, as_lanes = ray_rows(batch, packet)[0] - BLOCK_RAYS, light_as_lanes(beam.light)
    free, blocked = group, lanes(0.0)
    for start in range(0, found, _NOTED):
        queued = 0
        for each in range(minimum(_NOTED, found - start)):
            triangle = at(space.found, row, start + each)
            near = note_triangle(triangles, triangle, beam, as_lanes, light == AREA, space.noted, each) & free
            append_row(space.pairs, 0, queued, space.set_bits, near, each * WIDTH)
            queued += bit_count(near)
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
    taken, queued = 0, count
    while taken < queued:
        level, taken = range(taken, queued), queued
        for index in level:
            _test_children(fitted, space, index)
        for index in level:
            queued = _queue_children(mesh, space, index, queued)
    for row in range(count):
        if at(space.beams, row, _FOUND):
            beam = _beam(batch, fitted, space, row, error)
            if batch.are_blocks:
                _test_block(batch, beam, mesh.triangles, space, row)
            else:
                _test_pixel(batch, beam, mesh.triangles, space, row)


@kernel
def trace(
    batch: Batch, mesh: Caster, fitted: LightBoxes, view: MeshView, is_own: bool, span: float, space: Workspace
) -> None:
    """Mark the batch's rays that a mesh blocks.

    Lanes share a beam if they lie within `span` of the first.
    """
    for packet in range(len(batch.packets) if is_own else 0):  # a separate loop overlaps its cache misses
        if at(batch.packets, packet, LIT) & at(batch.packets, packet, TRACED):
            _merge_horizons(batch.points, packet, mesh, space)
    waiting = 0
    for packet in range(len(batch.packets)):
        horizon, position = (packet + 1) * is_own, load_vector(batch.points, packet, POSITION)
        inside = _behind_holes(view, position) if is_own & view.is_solid else ALL_LANES
        for light in range(LIGHTS if at(space.visible, horizon, 0) else 0):
            pending = lanes_for(batch, packet, LIT, light) & lanes_for(batch, packet, TRACED, light)
            if not pending:
                continue
            start = _ray_starts(batch.points, packet, fitted.lights, light)
            unsure = inside | _lit_through_holes(view, position, fitted.lights, light)
            while pending:
                group = _close_lanes(position, pending, span)
                box_set = light + FACING_AWAY * (group & unsure == 0)
                _add_beam(space, waiting, packet, light, group, box_set, horizon, start)
                pending, waiting = pending & ~group, waiting + 1
        if (waiting >= _WAITING) | (packet == len(batch.packets) - 1):
            _trace_beams(batch, mesh, fitted, mesh.error * is_own, space, waiting)
            waiting = 0
