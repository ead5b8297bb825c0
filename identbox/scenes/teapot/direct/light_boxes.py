"""Bounds for a mesh's tree, refitted for each light so that a shadow test takes five comparisons.

Let a point lie at depth d in front of a light, and at p and q across it, where the light spans -1 to 1. Its
five *keys* are (1 ± p) / d, (1 ± q) / d and 1 / d. No key decreases on the way from a point to any part of
the light. So a triangle can shadow a point only if, for each key, one of its corners has a larger value than
the point.
"""

from typing import NamedTuple

import numpy as np

from identbox.scenes.teapot.direct.compiler import kernel
from identbox.scenes.teapot.direct.formulas import formula
from identbox.scenes.teapot.direct.geometry import Caster
from identbox.scenes.teapot.direct.lanes import (
    WIDTH,
    Lanes,
    Mask,
    bits,
    get_lane,
    lanes,
    maximum,
    minimum,
    ramp,
    reduce_each,
    select,
    to_mask,
)
from identbox.scenes.teapot.direct.lights import LIGHTS, emitter, height_range
from identbox.scenes.teapot.direct.memory import FloatTable, at, gather, load, put, store, zeros
from identbox.scenes.teapot.direct.tree import FIRST_CHILD, IS_LEAF, PRESENT
from identbox.scenes.teapot.direct.vectors import Vector, affine, cross, dot, load_vector, scale, subtract, zero

KEYS = 5
# A light has two sets of bounds: its own number for all triangles, and this much more for those that face away.
FACING_AWAY, _SETS = LIGHTS, 2 * LIGHTS
# Columns of `frames`: four numbers each for p, q, d, and what stands for the 1 in the keys.
_P, _Q, _DEPTH, _ONE = 0, 4, 8, 12


class LightBoxes(NamedTuple):
    """The largest keys within each node of a mesh's tree, for each light."""

    lights: FloatTable  # in the mesh's space
    frames: FloatTable  # a row for each light
    boxes: FloatTable  # row _SETS × node + set: for each key, lanes of the greatest in each child
    node_keys: FloatTable  # scratch: a row for each node, with its greatest keys as lanes


def new_boxes(lights: FloatTable, nodes: int) -> LightBoxes:
    """Allocate the tables for a tree of up to `nodes` nodes."""
    return LightBoxes(
        lights, zeros(LIGHTS, 2 * WIDTH), zeros(_SETS * nodes, KEYS * WIDTH), zeros(nodes, 2 * WIDTH)
    )


@formula
def light_keys(frames: FloatTable, light: int, point: Vector) -> tuple[tuple[Lanes, ...], Lanes]:
    """Return a point's five keys and its depth. The keys are meaningless unless the depth is positive."""
    p, q, depth, one = (affine(frames, light, column, point) for column in (_P, _Q, _DEPTH, _ONE))
    per_depth = 1.0 / depth
    return tuple(key * per_depth for key in (one + p, one - p, one + q, one - q, one)), depth


@formula
def max_keys(keys: tuple[Lanes, ...], chosen: Mask) -> Lanes:
    """Return lanes in which lane i is the maximum of key i over the chosen lanes."""
    return reduce_each(
        maximum, [select(chosen, key, -np.inf) for key in keys] + [lanes(0.0)] * (WIDTH - KEYS)
    )


@formula
def children_above(boxes: FloatTable, node: int, which: int, keys: tuple[Lanes, ...]) -> int:
    """Return a bit for each child of a node in which every key exceeds the given one."""
    a, b, c, d, e = (load(boxes, _SETS * node + which, i * WIDTH) > key for i, key in enumerate(keys))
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
def _leaf_keys(mesh: Caster, node: int, frames: FloatTable, light: int) -> tuple[Lanes, ...]:
    corners = (
        light_keys(frames, light, load_vector(mesh.leaf_corners, node, 3 * i * WIDTH)) for i in range(3)
    )
    keys, (a, b, c) = zip(*corners, strict=True)
    # A triangle through the light's plane may shade anything, and one behind it nothing.
    before, otherwise = (
        minimum(minimum(a, b), c) > 0.0,
        select(maximum(maximum(a, b), c) > 0.0, np.inf, -np.inf),
    )
    return tuple(select(before, maximum(maximum(u, v), w), otherwise) for u, v, w in zip(*keys, strict=True))


@formula
def _face_away(mesh: Caster, node: int, lights: FloatTable, light: int) -> Mask:
    """Return the triangles of a leaf that turn their backs to some part of a light."""
    a, b, c = (load_vector(mesh.leaf_corners, node, 3 * i * WIDTH) for i in range(3))
    height, spread = height_range(emitter(lights, light, a), cross(subtract(b, a), subtract(c, a)))
    return height < spread


@formula
def _store_keys(
    fitted: LightBoxes, node: int, light: int, side: int, keys: tuple[Lanes, ...], chosen: Mask
) -> None:
    for i, key in enumerate(keys):
        store(fitted.boxes, _SETS * node + light + side * FACING_AWAY, i * WIDTH, select(chosen, key, -np.inf))
    store(fitted.node_keys, node, side * WIDTH, max_keys(keys, chosen))


@formula
def _fit_leaf(mesh: Caster, node: int, fitted: LightBoxes, light: int) -> None:
    keys, present = _leaf_keys(mesh, node, fitted.frames, light), to_mask(at(mesh.links, node, PRESENT))
    for side, chosen in enumerate([present, present & _face_away(mesh, node, fitted.lights, light)]):
        _store_keys(fitted, node, light, side, keys, chosen)


@formula
def _fit_parent(mesh: Caster, node: int, fitted: LightBoxes, light: int) -> None:
    present = to_mask(at(mesh.links, node, PRESENT))
    children = select(present, ramp(), 0.0) + at(mesh.links, node, FIRST_CHILD)
    for side in range(2):
        _store_keys(fitted, node, light, side, gather(fitted.node_keys, children, side * WIDTH)[:KEYS], present)


@kernel
def fit_boxes(mesh: Caster, fitted: LightBoxes) -> None:
    """Compute the largest keys of every node, for each light."""
    for light in range(LIGHTS):
        _set_frame(fitted, light)
        for node in range(len(mesh.links) - 1, -1, -1):  # children before their parents
            if at(mesh.links, node, IS_LEAF):
                _fit_leaf(mesh, node, fitted, light)
            else:
                _fit_parent(mesh, node, fitted, light)
