"""Shadows on objects: sixteen rays from each pixel to each light, in pairs to opposite points of it.

Everything here is in the space of one object, the caster.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from identbox.scenes.teapot.direct.beams import (
    WAITING,
    Beam,
    Beams,
    add_beam,
    beam_at,
    find_triangles,
    new_beams,
    start_of,
)
from identbox.scenes.teapot.direct.compiler import inline, subroutine
from identbox.scenes.teapot.direct.formulas import formula
from identbox.scenes.teapot.direct.geometry import Caster
from identbox.scenes.teapot.direct.hits import (
    Rays,
    Segments,
    hit_lane,
    hit_pixel,
    light_as_lanes,
    note_triangle,
)
from identbox.scenes.teapot.direct.lanes import (
    WIDTH,
    Lanes,
    bits,
    every_bit,
    filled_bytes,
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
from identbox.scenes.teapot.direct.light_boxes import (
    LightBoxes,
)
from identbox.scenes.teapot.direct.lights import AREA, LIGHTS, emitter, point_on
from identbox.scenes.teapot.direct.memory import (
    FloatTable,
    IntTable,
    add_bits,
    append_bits,
    at,
    load,
    put,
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
from identbox.scenes.teapot.direct.vectors import (
    Vector,
    add_scaled,
    clamp,
    dot,
    load_vector,
    scale,
    zero,
)

# Rays start this far above their triangle, which is well above float32's error at the scene's size.
_CLEARANCE = 2e-4
# Cycles' default Geometry Offset: at lower cosines, rays start from the smooth surface.
_TERMINATOR = 0.1

# A block tests up to this many triangles before it looks whether any ray is left.
_NOTED = 8
_ALL_RAYS = 2 ** (2 * PAIRS) - 1


class Workspace(NamedTuple):
    """Scratch tables for `trace`."""

    beams: Beams
    horizons: FloatTable  # a row for each packet
    noted: FloatTable  # a row for each triangle that a block tests: see `note_triangle`
    pairs: IntTable  # a queue: eight times a row of `noted`, plus a lane


def new_workspace(packets: int, max_leaves: int) -> Workspace:
    """Allocate the scratch tables for a batch of `packets` packets and the largest mesh."""
    pairs = zeros(1, (_NOTED + 1) * WIDTH, np.int32)
    return Workspace(new_beams(max_leaves), zeros(packets, WIDTH), zeros(_NOTED, 9 * WIDTH), pairs)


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


@formula
def _close_lanes(position: Vector, pending: int, span: float) -> int:
    """Return the first pending lane and those near it. Points across an outline lie far apart."""
    apart = tuple(part - get_lane(part, lowest_bit(pending)) for part in position)
    return pending & ~bits(dot(apart, apart) > span * span)


@formula
def _free_lanes(rays: Rays, group: int) -> int:
    """Return the lanes of a group in which some ray is free."""
    return bits(has_sign(reduce(union, rays))) & group


@formula
def _mark(batch: Batch, beam: Beam, shadowed: int, dark: int) -> None:
    packet, light = beam.packet, beam.light
    set_lanes(batch, packet, SHADOWED, light, lanes_for(batch, packet, SHADOWED, light) | shadowed)
    set_lanes(batch, packet, LIT, light, lanes_for(batch, packet, LIT, light) & ~dark)


@formula
def _mark_pixel(batch: Batch, beam: Beam, rays: Rays) -> None:
    added = select(has_sign(rays[0]), 0.0, 1.0) + select(has_sign(rays[1]), 0.0, 2.0**PAIRS)
    blocked = add_bits(
        batch.blocked, beam.packet, beam.light * WIDTH, select(to_mask(beam.group), added, 0.0)
    )
    _mark(batch, beam, bits(blocked > 0.0), bits(blocked > 2.0**PAIRS))


@formula
def _test_lane(batch: Batch, beam: Beam, first_pixel: int, space: Workspace, index: int) -> None:
    pair = at(space.pairs, 0, index)
    lane = pair & WIDTH - 1
    hits = hit_lane(space.noted, pair >> 3, lane, *place_on_light(batch, first_pixel + lane, beam.light))
    column = beam.light * WIDTH + lane
    put(batch.blocked, beam.packet, column, at(batch.blocked, beam.packet, column) | hits)


@formula
def _segments(batch: Batch, lights: FloatTable, beams: Beams, row: int, slack: float) -> Segments:
    beam = beam_at(beams, row)
    flat = load_vector(batch.points, beam.packet, FLAT_NORMAL)
    return Segments(start_of(beams, row), scale(flat, lanes(slack)), emitter(lights, beam.light, zero()))


@inline
def _test_pixel(
    batch: Batch, beam: Beam, segments: Segments, triangles: FloatTable, found: IntTable, first: int
) -> None:
    """Test a pixel's rays against the triangles that its beam has found, from `first` on."""
    x, y = place_on_light(batch, ray_rows(batch, beam.packet)[0], beam.light)
    ends, rays = (
        (point_on(segments.light, x, y), point_on(segments.light, -x, -y)),
        (lanes(-1.0), lanes(-1.0)),
    )
    for each in range(first, beam.end):
        rays = hit_pixel(triangles, at(found, 0, each), segments, ends, rays)
        if not _free_lanes(rays, beam.group):
            break
    _mark_pixel(batch, beam, rays)


@inline
def _test_block(
    batch: Batch, beam: Beam, segments: Segments, triangles: FloatTable, space: Workspace, first: int
) -> None:
    """Test a block's rays against the triangles that its beam has found, from `first` on."""
    first_pixel, light = ray_rows(batch, beam.packet)[0] - BLOCK_RAYS, light_as_lanes(segments.light)
    free, blocked = beam.group, lanes(0.0)
    for start in range(first, beam.end, _NOTED):
        queued = 0
        for each in range(minimum(_NOTED, beam.end - start)):
            triangle = at(space.beams.found, 0, start + each)
            near = note_triangle(triangles, triangle, segments, light, beam.light == AREA, space.noted, each)
            queued = append_bits(space.pairs, queued, space.beams.set_bits, near & free, each * WIDTH)
        for index in range(queued):
            _test_lane(batch, beam, first_pixel, space, index)
        blocked = add_bits(batch.blocked, beam.packet, beam.light * WIDTH, lanes(0.0))
        free &= bits(blocked < _ALL_RAYS)
        if not free:
            break
    _mark(batch, beam, bits(blocked > 0.0), beam.group & ~free)


@inline
def _add_beams(
    batch: Batch, packet: int, lights: FloatTable, span: float, space: Workspace, count: int
) -> int:
    """Add a packet's beams to the `count` that wait, and return their new number."""
    for light in range(LIGHTS):
        pending = lanes_for(batch, packet, LIT, light) & lanes_for(batch, packet, TRACED, light)
        while pending:
            group = _close_lanes(load_vector(batch.points, packet, POSITION), pending, span)
            start, horizon = _ray_starts(batch.points, packet, lights, light), load(space.horizons, packet, 0)
            add_beam(space.beams, count, Beam(packet, light, group, 0), start, horizon)
            pending, count = pending & ~group, count + 1
    return count


@subroutine
def trace(
    batch: Batch, mesh: Caster, fitted: LightBoxes, is_own: bool, span: float, space: Workspace
) -> None:
    """Mark the batch's rays that a mesh blocks.

    Lanes share a beam if they lie within `span` of the first.
    """
    for packet in range(len(batch.packets)):  # a separate loop overlaps its cache misses
        horizon = lanes(0.0)
        if at(batch.packets, packet, LIT) & at(batch.packets, packet, TRACED):
            horizon = _merge_horizons(batch.points, packet, mesh) if is_own else every_bit()
        store(space.horizons, packet, 0, horizon)
    waiting = 0
    for packet in range(len(batch.packets)):
        if filled_bytes(load(space.horizons, packet, 0)):
            waiting = _add_beams(batch, packet, fitted.lights, span, space, waiting)
        if (waiting < WAITING) & (packet < len(batch.packets) - 1):
            continue
        find_triangles(fitted, mesh.pages, space.beams, waiting)
        first = 0
        for row in range(waiting):
            beam = beam_at(space.beams, row)
            if beam.end > first:
                segments = _segments(batch, fitted.lights, space.beams, row, mesh.error * is_own)
                if batch.are_blocks:
                    _test_block(batch, beam, segments, mesh.triangles, space, first)
                else:
                    _test_pixel(batch, beam, segments, mesh.triangles, space.beams.found, first)
                first = beam.end
        waiting = 0
