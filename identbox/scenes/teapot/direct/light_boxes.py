"""Bounds on a mesh's triangles, refitted for each light, that say which of them may shadow a point.

Let a point lie at depth d in front of a light, and at p and q across it, where the light spans -1 to 1. Its
five *keys* are (1 ± p) / d, (1 ± q) / d and 1 / d. No key decreases on the way from a point to any part of
the light. So a triangle can shadow a point only if, for each key, one of its corners has a larger value than
the point.

The range of each key is cut into levels, and a set of leaves is stored for each: those that reach the level.
The leaves that may shadow a point are then the intersection of five sets.
"""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from identbox.scenes.teapot.direct.compiler import subroutine
from identbox.scenes.teapot.direct.formulas import formula
from identbox.scenes.teapot.direct.geometry import Caster
from identbox.scenes.teapot.direct.lanes import (
    WIDTH,
    Lanes,
    Mask,
    bits,
    floor,
    get_lane,
    intersection,
    lanes,
    maximum,
    minimum,
    ramp,
    reduce_each,
    select,
    to_int,
    union,
)
from identbox.scenes.teapot.direct.leaves import PAGE, corners_of
from identbox.scenes.teapot.direct.lights import LIGHT_ROWS, LIGHTS, emitter
from identbox.scenes.teapot.direct.memory import FloatTable, add_to_set, load, put, store, zeros
from identbox.scenes.teapot.direct.vectors import (
    Vector,
    affine,
    clamp,
    dot,
    scale,
    zero,
)

KEYS = 5
_LEVELS = 32
# Columns of `frames`: four numbers each for p, q, d, and what stands for the 1 in the keys. Lanes follow with
# each key's lowest level, and with its levels per unit.
_P, _Q, _DEPTH, _ONE, _LOWEST, _PER_UNIT, _FRAME_COLUMNS = 0, 4, 8, 12, 16, 24, 32
# Columns of `boxes`: lanes of a leaf's triangles for each key, then lanes of the leaf's own keys.
_LEAF_KEYS, _BOX_COLUMNS = KEYS * WIDTH, (KEYS + 1) * WIDTH


class LightBoxes(NamedTuple):
    """The largest keys of a mesh's triangles and leaves, for each light."""

    lights: FloatTable  # in the mesh's space
    frames: FloatTable  # a row for each light
    boxes: FloatTable  # row LIGHTS × leaf + light
    sets: FloatTable  # a row for each light, key and level


def new_boxes(leaves: int) -> LightBoxes:
    """Allocate the tables for a mesh of up to `leaves` leaves."""
    frames, boxes = zeros(LIGHTS, _FRAME_COLUMNS), zeros(LIGHTS * leaves, _BOX_COLUMNS)
    sets = zeros(LIGHTS * KEYS * _LEVELS, math.ceil(leaves / PAGE) * WIDTH)
    return LightBoxes(zeros(LIGHTS * LIGHT_ROWS, 3), frames, boxes, sets)


@formula
def _keys(frames: FloatTable, light: int, point: Vector) -> tuple[tuple[Lanes, ...], Lanes]:
    """Return a point's five keys and its depth. The keys are meaningless unless the depth is positive."""
    p, q, depth, one = (affine(frames, light, column, point) for column in (_P, _Q, _DEPTH, _ONE))
    per_depth = 1.0 / depth
    return tuple(key * per_depth for key in (one + p, one - p, one + q, one - q, one)), depth


@formula
def min_keys(fitted: LightBoxes, light: int, points: Vector, chosen: Mask) -> Lanes:
    """Return lanes in which lane i is the smallest key i among the chosen points."""
    keys = [select(chosen, key, np.inf) for key in _keys(fitted.frames, light, points)[0]]
    return reduce_each(minimum, keys + [lanes(0.0)] * (WIDTH - KEYS))


@formula
def set_rows(fitted: LightBoxes, light: int, keys: Lanes) -> Lanes:
    """Return the row of `sets` for each key's level. Lane i is for key i."""
    levels = (keys - load(fitted.frames, light, _LOWEST)) * load(fitted.frames, light, _PER_UNIT)
    return floor(clamp(levels, 0, _LEVELS - 1)) + (ramp() * _LEVELS + light * KEYS * _LEVELS)


@formula
def leaves_above(fitted: LightBoxes, rows: list[int], page: int) -> Lanes:
    """Return a page of the leaves that are in each of five sets."""
    return reduce(intersection, (load(fitted.sets, row, page * WIDTH) for row in rows))


@formula
def triangles_above(fitted: LightBoxes, light: int, keys: list[Lanes], leaf: int) -> int:
    """Return a bit for each triangle of a leaf in which every key exceeds the given one."""
    a, b, c, d, e = (load(fitted.boxes, LIGHTS * leaf + light, i * WIDTH) > key for i, key in enumerate(keys))
    return bits(a & b & c & d & e)


@formula
def _set_frame(fitted: LightBoxes, light: int) -> None:
    centre, across, up, axis = emitter(fitted.lights, light, zero())
    p, q = (scale(half, 1.0 / dot(half, half)) for half in (across, up))
    # Float32 cannot tell the sun's depths apart. With 1 - d / far for the 1, all keys fall by 1 / far.
    depth = -dot(centre, axis)
    far = maximum(depth, 1.0)
    numbers = (
        *p,
        -dot(centre, p),
        *q,
        -dot(centre, q),
        *axis,
        depth,
        *scale(axis, -1.0 / far),
        (far - depth) / far,
    )
    for column, number in enumerate(numbers):
        put(fitted.frames, light, column, get_lane(number, 0))


@formula
def _triangle_keys(corners: tuple[Vector, ...], frames: FloatTable, light: int) -> tuple[Lanes, ...]:
    keys, (a, b, c) = zip(*(_keys(frames, light, corner) for corner in corners), strict=True)
    # A triangle through the light's plane may shade anything, and one behind it nothing.
    before = minimum(minimum(a, b), c) > 0.0
    otherwise = select(maximum(maximum(a, b), c) > 0.0, np.inf, -np.inf)
    return tuple(select(before, maximum(maximum(u, v), w), otherwise) for u, v, w in zip(*keys, strict=True))


@formula
def _fit_leaf(mesh: Caster, leaf: int, fitted: LightBoxes, light: int) -> Lanes:
    """Store the keys of a leaf's triangles, and return the leaf's own."""
    keys = _triangle_keys(corners_of(mesh.leaf_corners, leaf), fitted.frames, light)
    largest = reduce_each(maximum, [*keys, *[lanes(0.0)] * (WIDTH - KEYS)])
    for i, key in enumerate((*keys, largest)):
        store(fitted.boxes, LIGHTS * leaf + light, i * WIDTH, key)
    return largest


@formula
def _enter_leaf(fitted: LightBoxes, leaf: int, light: int) -> None:
    rows = set_rows(fitted, light, load(fitted.boxes, LIGHTS * leaf + light, _LEAF_KEYS))
    for key in range(KEYS):
        add_to_set(fitted.sets, to_int(get_lane(rows, key)), leaf)


@subroutine
def fit_boxes(mesh: Caster, fitted: LightBoxes) -> None:
    """Compute the keys and the sets of leaves, for each light."""
    sets = fitted.sets
    for column in range(0, mesh.pages * WIDTH, WIDTH):
        for row in range(len(sets)):
            store(sets, row, column, 0.0)
    for light in range(LIGHTS):
        _set_frame(fitted, light)
        low, high = lanes(np.inf), lanes(-np.inf)
        for leaf in range(len(mesh.leaf_corners)):
            keys = _fit_leaf(mesh, leaf, fitted, light)
            keys = select(abs(keys) < np.inf, keys, np.nan)  # which `minimum` and `maximum` pass over
            low, high = minimum(keys, low), maximum(keys, high)
        # Any finite levels are right, even if no key is finite. Others only find more leaves than needed.
        store(fitted.frames, light, _LOWEST, clamp(low, -1e30, 1e30))
        store(fitted.frames, light, _PER_UNIT, clamp(_LEVELS / (high - low), 1e-30, 1e30))
        for leaf in range(len(mesh.leaf_corners)):
            _enter_leaf(fitted, leaf, light)
        for column in range(0, mesh.pages * WIDTH, WIDTH):
            for key in range(KEYS):
                lowest, reached = light * KEYS * _LEVELS + key * _LEVELS, lanes(0.0)
                for row in range(lowest + _LEVELS - 1, lowest - 1, -1):
                    reached = union(reached, load(sets, row, column))
                    store(sets, row, column, reached)
