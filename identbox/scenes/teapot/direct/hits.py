"""Intersection tests between a packet's shadow rays and one triangle, by barycentric weights."""

from functools import reduce
from typing import NamedTuple, TypeAlias

from identbox.scenes.teapot.direct.formulas import formula
from identbox.scenes.teapot.direct.geometry import HEIGHT, SECOND_WEIGHT, THIRD_WEIGHT
from identbox.scenes.teapot.direct.lanes import (
    WIDTH,
    Lanes,
    Mask,
    bits,
    get_lane,
    has_sign,
    intersection,
    lanes,
    multiply_add,
    ramp,
    select,
    union,
)
from identbox.scenes.teapot.direct.lights import Emitter
from identbox.scenes.teapot.direct.memory import (
    FloatTable,
    at,
)
from identbox.scenes.teapot.direct.packets import PAIRS
from identbox.scenes.teapot.direct.vectors import (
    Vector,
    add,
    add_scaled,
    affine,
    dot,
    scale,
    store_vector,
    subtract,
    vector_at,
)

_MAPS = HEIGHT, SECOND_WEIGHT, THIRD_WEIGHT

# The state of some rays, with lanes for each. The sign bit is set while a ray is free. A ray misses a
# triangle if one of its weights is negative, so bitwise operations can test and combine them.
Rays: TypeAlias = tuple[Lanes, ...]


class Segments(NamedTuple):
    """Where a beam's rays start and end."""

    start: Vector
    slack: Vector  # how far above the start the simplified mesh's version of the surface itself may lie
    light: Emitter


@formula
def _seen_from(triangles: FloatTable, triangle: int, segments: Segments) -> tuple[Vector, Lanes, Mask]:
    """Return the ray start's height above a triangle and its two weights, signed to make the height positive.

    Also return that sign, and the lanes in which the triangle is not the start's own surface.
    """
    height, second, third = (affine(triangles, triangle, column, segments.start) for column in _MAPS)
    sign = select(height > 0.0, 1.0, -1.0)
    apart = height * (height + dot(vector_at(triangles, triangle, HEIGHT), segments.slack)) >= 0.0
    return (abs(height), second * sign, third * sign), sign, apart


@formula
def _weights(start: Vector, sign: Lanes, end: Vector, is_point: bool = True) -> Vector:
    """Return the barycentric weights where a ray meets a triangle's plane, up to a positive factor.

    They are linear in the ray's end, so `end` may also be a step of it.
    """
    second, third = (multiply_add(start[0], end[i], -(start[i] * end[0])) for i in (1, 2))
    return multiply_add(-sign, end[0], start[0] if is_point else 0.0) - second - third, second, third


@formula
def hit_pixel(
    triangles: FloatTable, triangle: int, segments: Segments, ends: tuple[Vector, Vector], before: Rays
) -> Rays:
    """Test a pair of rays against a triangle, and return their new state."""
    (start, sign, apart), rays = _seen_from(triangles, triangle, segments), []
    for end, free in zip(ends, before, strict=True):
        there = tuple(affine(triangles, triangle, column, end) for column in _MAPS)
        beyond = select(apart, -sign * there[0], -1.0)
        rays.append(intersection(reduce(union, (*_weights(start, sign, there), beyond)), free))
    return tuple(rays)


@formula
def light_as_lanes(light: Emitter) -> tuple[Lanes, ...]:
    """Return a light's centre and half-axes in the first three lanes, in homogeneous coordinates."""
    parts = zip((*light.centre, 1.0), (*light.across, 0.0), (*light.up, 0.0), strict=True)
    return tuple(select(ramp() < 1.0, a, select(ramp() < 2.0, b, c)) for a, b, c in parts)


@formula
def note_triangle(
    triangles: FloatTable,
    triangle: int,
    segments: Segments,
    light: tuple[Lanes, ...],
    is_square: bool,
    noted: FloatTable,
    row: int,
) -> int:
    """Store a triangle's weights at the light's centre, and their slopes, in a row of `noted`.

    Return the lanes for which the triangle may hide some of the light.
    """
    start, sign, possible = _seen_from(triangles, triangle, segments)
    mapped = [
        dot(vector_at(triangles, triangle, i), light) + at(triangles, triangle, i + 3) * light[3]
        for i in _MAPS
    ]
    centre, across, up = ([lanes(get_lane(each, lane)) for each in mapped] for lane in range(3))
    possible &= sign * centre[0] < abs(across[0]) + abs(up[0])
    steps = _weights(start, sign, across, is_point=False), _weights(start, sign, up, is_point=False)
    weights = list(zip(_weights(start, sign, centre), *steps, strict=True))
    for middle, x, y in weights:
        possible &= multiply_add(x, x, y * y) * lanes(select(is_square, 2.0, 1.0)) >= -middle * abs(middle)
    for corner, three in enumerate(weights):
        store_vector(noted, row, 3 * corner * WIDTH, three)
    return bits(possible)


@formula
def hit_lane(noted: FloatTable, row: int, lane: int, x: Lanes, y: Lanes) -> int:
    """Return a bit for each ray of a block's lane that a noted triangle blocks. The pairs go to ±(x, y)."""
    middles, across, up = (
        [lanes(at(noted, row, (3 * corner + part) * WIDTH + lane)) for corner in range(3)]
        for part in range(3)
    )
    offsets = add_scaled(scale(across, x), up, y)
    first, opposite = (bits(has_sign(reduce(union, step(middles, offsets)))) for step in (add, subtract))
    return ~(first | opposite << PAIRS) & 2 ** (2 * PAIRS) - 1
