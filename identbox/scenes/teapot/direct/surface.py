"""Surface points: the positions and normals at an object's samples, in the object's own space."""

from identbox.scenes.teapot.direct.blocks import OFFSET
from identbox.scenes.teapot.direct.compiler import subroutine
from identbox.scenes.teapot.direct.formulas import formula
from identbox.scenes.teapot.direct.geometry import HEIGHT
from identbox.scenes.teapot.direct.lanes import (
    WIDTH,
    Lanes,
    bits,
    constant,
    lane_max,
    lanes,
    maximum,
    minimum,
    select,
    sqrt,
    to_int,
)
from identbox.scenes.teapot.direct.lights import (
    CONE_BLEND,
    CONE_COSINE,
    LIGHTS,
    SPOT,
    emitter,
    height_range,
    is_close,
)
from identbox.scenes.teapot.direct.memory import FloatTable, at, clear, gather, load, prefetch, store
from identbox.scenes.teapot.direct.packets import (
    BULGE,
    CROSSED,
    FLAT_NORMAL,
    HORIZON,
    LIT,
    NORMAL,
    POSITION,
    SIDE,
    SOURCE,
    Batch,
    X,
    Y,
    lanes_for,
    set_lanes,
)
from identbox.scenes.teapot.direct.patterns import pixel_samples
from identbox.scenes.teapot.direct.raster import INVERSE_DEPTH, TRIANGLE_ID
from identbox.scenes.teapot.direct.vectors import (
    Vector,
    add_scaled,
    clamp,
    dot,
    load_vector,
    scale,
    store_vector,
    subtract,
    transform,
    translation,
    unit,
    vector_at,
)


@formula
def _sample_offsets() -> tuple[Lanes, ...]:
    return tuple(map(constant, pixel_samples()))


@formula
def _unproject(
    batch: Batch,
    packet: int,
    source: FloatTable,
    offsets: tuple[Lanes, Lanes],
    triangle_ids: tuple[int, int],
    from_screen: FloatTable,
) -> None:
    """Store the positions that the depths give, and store the points' triangles in the column HORIZON."""
    row = at(batch.packets, packet, SOURCE)
    triangle_id, depth = load(source, row, TRIANGLE_ID), 1.0 / load(source, row, INVERSE_DEPTH)
    covered, triangle = (
        (triangle_id >= triangle_ids[0]) & (triangle_id < triangle_ids[1]),
        triangle_id - triangle_ids[0],
    )
    x, y = offsets[0] + at(batch.packets, packet, X), offsets[1] + at(batch.packets, packet, Y)
    store_vector(batch.points, packet, POSITION, transform(from_screen, (x * depth, y * depth, depth)))
    # The other lanes borrow a triangle, so that there is something to read for them.
    store(batch.points, packet, HORIZON, select(covered, triangle, lane_max(select(covered, triangle, 0.0))))
    store(batch.points, packet, SIDE, select(covered, 1.0, 0.0))


@formula
def _prefetch_triangles(points: FloatTable, packet: int, triangles: FloatTable) -> None:
    for lane in range(WIDTH):
        for column in (0, 3 * WIDTH - 1):
            prefetch(triangles, to_int(at(points, packet, HORIZON + lane)), column)


@formula
def _interpolate_packet(
    points: FloatTable, packet: int, triangles: FloatTable, count: int, eye: Vector, margin: Lanes
) -> None:
    """Project the points onto their triangles' planes, and interpolate the normals.

    `margin` is how far outside its triangle a point may lie, in barycentric weights.
    """
    triangle, covered = load(points, packet, HORIZON), load(points, packet, SIDE)
    # The 24 columns of `triangles`, in their order.
    columns = [each for i in range(3) for each in gather(triangles, triangle, HEIGHT + i * WIDTH)]
    flat, to_b, to_c = columns[0:3], columns[4:7], columns[8:11]
    a, b, c, bulges = (columns[i : i + 3] for i in range(12, 24, 3))
    position = load_vector(points, packet, POSITION)
    position = add_scaled(position, flat, -(dot(flat, position) + columns[3]) * covered)
    weight_b = clamp(dot(to_b, position) + columns[7], -margin, 1.0 + margin)
    weight_c = clamp(dot(to_c, position) + columns[11], -margin, 1.0 + margin - weight_b)
    weight_a = 1.0 - weight_b - weight_c
    normal = unit(add_scaled(add_scaled(scale(a, weight_a), b, weight_b), c, weight_c))
    bulge = dot(bulges, (weight_a * weight_b, weight_b * weight_c, weight_c * weight_a))

    front = dot(flat, subtract(eye, position)) > 0.0
    side = select(front, 1.0, -1.0)
    store_vector(points, packet, POSITION, position)
    store_vector(points, packet, NORMAL, scale(normal, side))
    store_vector(points, packet, FLAT_NORMAL, scale(flat, side))
    store(points, packet, BULGE, maximum(bulge * side, 0.0))
    store(points, packet, SIDE, side * covered)
    store(points, packet, HORIZON, triangle + select(front, 0.0, count))


@formula
def _face_light(batch: Batch, packet: int, lights: FloatTable, light: int) -> None:
    """Clear LIT in the lanes that face no part of a light, and set CROSSED."""
    seen = emitter(lights, light, load_vector(batch.points, packet, POSITION))
    (height, spread), ahead = (
        height_range(seen, load_vector(batch.points, packet, NORMAL)),
        -dot(seen.centre, seen.axis),
    )
    facing = (height + spread > 0.0) & (ahead > 0.0) & (abs(load(batch.points, packet, SIDE)) > 0.0)
    radius2 = dot(seen.across, seen.across)
    crossed = is_close(seen)
    if light == SPOT:
        distance, spread = (
            sqrt(dot(seen.centre, seen.centre)),
            0.34 * sqrt(radius2),
        )  # a little over the cone's sine
        facing &= (ahead + spread > CONE_COSINE * distance) | crossed
        crossed |= ahead - spread < (CONE_COSINE + CONE_BLEND) * distance
    clear(batch.blocked, packet, light * WIDTH)
    lit_lanes = bits(facing) & lanes_for(batch, packet, LIT, light)
    set_lanes(batch, packet, LIT, light, lit_lanes)
    set_lanes(batch, packet, CROSSED, light, bits(crossed) & lit_lanes)


@formula
def _face_lights(batch: Batch, packet: int, lights: FloatTable) -> None:
    for light in range(LIGHTS):
        _face_light(batch, packet, lights, light)


@subroutine
def interpolate(
    batch: Batch,
    source: FloatTable,
    triangle_ids: tuple[int, int],
    triangles: FloatTable,
    from_screen: FloatTable,
    lights: FloatTable,
) -> None:
    """Compute a batch's points and normals, and which lights they face.

    `source` is the blocks' `centres`, or the sample buffer.
    """
    offsets = _sample_offsets()
    for packet in range(len(batch.packets)):
        if batch.are_blocks:
            offsets = (
                load(source, at(batch.packets, packet, SOURCE), OFFSET),
                load(source, at(batch.packets, packet, SOURCE), OFFSET + WIDTH),
            )
        _unproject(batch, packet, source, offsets, triangle_ids, from_screen)
    # A pixel's centre has the triangle of a sample beside it.
    margin = lanes(batch.are_blocks)
    for packet in range(len(batch.packets)):
        _prefetch_triangles(batch.points, minimum(packet + 2, len(batch.packets) - 1), triangles)
        _interpolate_packet(batch.points, packet, triangles, len(triangles), translation(from_screen), margin)
    for packet in range(len(batch.packets)):
        _face_lights(batch, packet, lights)


@formula
def _move(points: FloatTable, packet: int, motion: FloatTable, growth: float, moved: FloatTable) -> None:
    store_vector(moved, packet, POSITION, transform(motion, load_vector(points, packet, POSITION)))
    for column in (NORMAL, FLAT_NORMAL):
        normal = scale(load_vector(points, packet, column), 1.0 / lanes(growth))
        store_vector(moved, packet, column, tuple(dot(vector_at(motion, row, 0), normal) for row in range(3)))
    store(moved, packet, BULGE, load(points, packet, BULGE) * growth)
    store(moved, packet, SIDE, load(points, packet, SIDE))


@subroutine
def move_points(count: int, points: FloatTable, motion: FloatTable, growth: float, moved: FloatTable) -> None:
    """Copy points into another object's space, where lengths are `growth` times as long."""
    for packet in range(count):
        _move(points, packet, motion, growth, moved)
