"""Mesh simplification: a coarser mesh that casts the same shadows, to within a fraction of a pixel.

A vertex merges into a neighbour if that neighbour is close to the planes of all the original triangles
that the vertex stands for (Ronfard and Rossignac 1996). The vertices that stay then move to
where they are closest to those planes (Garland and Heckbert 1997); otherwise a round part would shrink.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from identbox.scenes.teapot.direct.compiler import kernel
from identbox.scenes.teapot.direct.formulas import formula
from identbox.scenes.teapot.direct.lanes import maximum, select
from identbox.scenes.teapot.direct.memory import at
from identbox.scenes.teapot.direct.vectors import Vector, cross, dot, subtract

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

# The fraction of the tolerance in each pass, so that the merges with the least error come first.
_SCHEDULE = (0.1, 0.25, 0.25, 0.5, 0.5, 0.75, 0.75, 1, 1, 1, 1, 1)
# A large mesh gets this many extra passes at the first fraction, for each factor of ten by which it exceeds
# this many triangles.
_PASSES_PER_DECADE, _SMALL = 8, 5000
_END = -1
_DAMPING = 0.03


class _Planes(NamedTuple):
    """The planes that each vertex represents, as linked lists."""

    planes: Floats
    first: Indices
    last: Indices
    following: Indices


class _Fans(NamedTuple):
    """The far sides of each vertex's triangles: the rows of `sides` from its border to the next."""

    sides: Indices
    borders: Indices


def simplify(
    points: Floats, indices: Indices, tolerances: Iterable[float]
) -> list[tuple[Floats, Indices, float]]:
    """Return, for each tolerance, moved points, fewer triangles on them, and how far they may have moved."""
    planes = _planes(points, indices)
    return [_simplify(points, indices, *planes, tolerance) for tolerance in tolerances]


def _simplify(
    points: Floats, indices: Indices, planes: Floats, plane_vertices: Indices, tolerance: float
) -> tuple[Floats, Indices, float]:
    order, borders = _grouped(plane_vertices, len(points))
    first, last = borders[:-1].copy(), borders[1:] - 1
    following = np.arange(1, len(planes) + 1, dtype=np.int64)  # NumPy 1's default on Windows is int32
    following[last[last >= first]] = _END
    lists = _Planes(planes[order], first, last, following)
    extra = round(_PASSES_PER_DECADE * max(np.log10(len(indices) / _SMALL), 0))
    worst = 0.0
    for fraction in (_SCHEDULE[0],) * extra + _SCHEDULE:
        order, borders = _grouped(indices.ravel(), len(points))
        fans = _Fans(indices[:, [1, 2, 2, 0, 0, 1]].reshape(-1, 2).take(order, axis=0), borders)
        merged, locked = np.arange(len(points), dtype=np.int64), np.zeros(len(points), np.bool_)
        error = _merge(points, fans, lists, fraction * tolerance, merged, locked)
        remaining = merged[indices]
        remaining = remaining[(remaining != np.roll(remaining, 1, axis=1)).all(axis=1)]
        if not len(remaining):  # the whole mesh is smaller than the tolerance
            break
        indices, worst, plane_vertices = remaining, max(worst, error), merged[plane_vertices]
    return points + _shifts(points, planes, plane_vertices, worst), indices, worst


def _shifts(points: Floats, planes: Floats, plane_vertices: Indices, limit: float) -> Floats:
    """Return each vertex's least-squares move towards its planes, damped so that none slides along a flat."""
    normals, heights = planes[:, :3], (planes[:, :3] * points[plane_vertices]).sum(axis=1) + planes[:, 3]
    columns = [*normals.T, -heights]
    sums = np.array([[np.bincount(plane_vertices, a * b, len(points)) for b in columns] for a in normals.T])
    sums = sums.transpose(2, 0, 1)
    damping = _DAMPING * (np.bincount(plane_vertices, minlength=len(points)) + 1)[:, None, None] * np.eye(3)
    return np.linalg.solve(sums[:, :, :3] + damping, sums[:, :, 3:])[:, :, 0].clip(-limit, limit)


def _grouped(vertices: Indices, count: int) -> tuple[Indices, Indices]:
    """Return the order that sorts the vertex indices, and where each vertex starts in that order."""
    order = np.argsort(vertices.astype(np.min_scalar_type(count)), kind="stable")  # a radix sort, if short
    return order, np.searchsorted(vertices[order], np.arange(count + 1))


def _planes(points: Floats, indices: Indices) -> tuple[Floats, Indices]:
    """Return the planes that constrain the vertices, and the vertex of each plane.

    They are the planes of a vertex's triangles, and perpendicular planes along open edges.
    """
    tails, heads = indices.ravel(), np.roll(indices, -1, axis=1).ravel()
    sides = points[heads] - points[tails]
    normals = np.repeat(np.cross(sides[0::3], sides[1::3]), 3, axis=0)
    keys = np.minimum(tails, heads) * len(points) + np.maximum(tails, heads)
    _, edge, uses = np.unique(keys, return_inverse=True, return_counts=True)
    is_open = uses[edge] != 2
    upright = np.cross(normals[is_open], sides[is_open])
    normals = np.concatenate([normals, upright, upright])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    plane_vertices = np.concatenate([tails, tails[is_open], heads[is_open]])
    return np.column_stack([normals, -(normals * points[plane_vertices]).sum(axis=1)]), plane_vertices


@formula
def _point(points: Floats, row: int) -> Vector:
    return at(points, row, 0), at(points, row, 1), at(points, row, 2)


@formula
def _distance(planes: Floats, plane: int, points: Floats, point: int) -> float:
    return abs(dot(_point(planes, plane), _point(points, point)) + at(planes, plane, 3))


@formula
def _folds(points: Floats, fans: _Fans, side: int, vertex: int, target: int) -> bool:
    """Return whether a merge would keep a triangle but turn it by more than 60 degrees."""
    a, b = at(fans.sides, side, 0), at(fans.sides, side, 1)
    base = subtract(_point(points, b), _point(points, a))
    old, new = (cross(base, subtract(_point(points, tip), _point(points, a))) for tip in (vertex, target))
    cosine = dot(old, new)
    turns = (cosine * abs(cosine) <= 0.25 * dot(old, old) * dot(new, new)) | (dot(new, new) < 1e-20)
    return (a != target) & (b != target) & turns


@kernel
def _merge(
    points: Floats, fans: _Fans, lists: _Planes, tolerance: float, merged: Indices, locked: NDArray[np.bool_]
) -> float:
    """Run one pass, in which no two merges share a triangle, and return the largest error."""
    planes, first, last, following = lists
    worst = 0.0
    for vertex in range(len(points)):
        if locked[vertex]:
            continue
        start, stop = fans.borders[vertex], fans.borders[vertex + 1]
        best, best_error = vertex, tolerance
        for end in range(2 * start, 2 * stop):
            target, error, plane, side = at(fans.sides, end >> 1, end & 1), 0.0, first[vertex], start
            while (plane != _END) & (error < best_error):
                error, plane = maximum(error, _distance(planes, plane, points, target)), following[plane]
            while (side < stop) & (error < best_error):
                error, side = select(_folds(points, fans, side, vertex, target), np.inf, error), side + 1
            if error < best_error:
                best, best_error = target, error
        if best != vertex:
            merged[vertex], worst = best, maximum(worst, best_error)
            following[last[best]], last[best] = first[vertex], last[vertex]
            for end in range(2 * start, 2 * stop):
                locked[at(fans.sides, end >> 1, end & 1)] = True
    return worst
