"""The holes of a mesh, which tell where the backs of its triangles can be seen.

From outside, a closed mesh shows only its triangles' fronts, so half of them need not be drawn. Many meshes
are closed apart from a few flat holes, like the teapot's pot and lid, and show backs only through those.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from identbox.scenes.teapot.direct.compiler import kernel
from identbox.scenes.teapot.direct.formulas import formula
from identbox.scenes.teapot.direct.lanes import WIDTH, Lanes, minimum, select
from identbox.scenes.teapot.direct.memory import FloatTable, at, in_blocks, load, store, zeros
from identbox.scenes.teapot.direct.vectors import Vector, dot, load_vector, vector_at

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

# Columns of `discs`.
CENTRE, NORMAL, RADIUS, DISC_COLUMNS = 0, 3, 6, 7

_MAX_HOLES = 8
# Counting the layers around each triangle takes quadratic time.
_MAX_TRIANGLES = 16_000
# A hole's border may be this far from a plane, as a fraction of the mesh's size.
_FLATNESS = 1e-4
# The fractions of the way from a hole's centre to its border at which it is tested for being exposed.
_RINGS = np.linspace(0.05, 0.99, 12)[:, None, None]
# Two directions that no edge of a mesh is likely to follow.
_DIRECTIONS = np.array([[0.5377, 0.3119, 0.7833], [-0.2741, 0.8693, -0.4113]])


class Holes(NamedTuple):
    """A mesh's holes. None are listed if it is not solid."""

    is_solid: bool  # with its holes covered, it is closed, and its triangles face outwards
    discs: FloatTable  # a row for each hole, with a disc that covers it. The normal points outwards


def find_holes(points: Floats, indices: Indices) -> Holes:
    """Return the holes of a mesh whose equal vertices are merged."""
    not_solid = Holes(False, zeros(0, DISC_COLUMNS))
    if len(indices) > _MAX_TRIANGLES or (borders := _borders(indices)) is None:
        return not_solid
    corners, tolerance = points[indices], _FLATNESS * np.ptp(points, axis=0).max()
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    probes = [corners.mean(axis=1) + normals * (tolerance / np.linalg.norm(normals, axis=1, keepdims=True))]
    covered, discs = [corners], zeros(len(borders), DISC_COLUMNS)
    for disc, border in zip(discs, borders, strict=True):
        centre = points[border].mean(axis=0)
        spokes = points[border] - centre
        following = np.roll(spokes, -1, axis=0)
        sectors = np.cross(following, spokes)
        normal = sectors.sum(axis=0) / (np.linalg.norm(sectors.sum(axis=0)) + 1e-30)
        if np.abs(spokes @ normal).max() > tolerance or (sectors @ normal).min() <= 0:
            return not_solid
        disc[:] = *centre, *normal, np.linalg.norm(spokes, axis=1).max()
        covered.append(centre + np.stack([following, spokes, 0 * spokes], axis=1))
        probes.append((centre + tolerance * normal + _RINGS * spokes).reshape(-1, 3))
    layers = _layers(np.concatenate(covered), np.concatenate(probes))
    _, *before_holes = np.split(layers, np.cumsum([len(each) for each in probes])[:-1])
    # A hole inside the mesh, like the root of the teapot's spout, can be reached only through another.
    exposed = [hole for hole, counts in enumerate(before_holes) if not counts.all()]
    # A count is negative in front of a part that is inside out.
    return Holes(True, discs[exposed]) if layers.min() >= 0 else not_solid


def _borders(indices: Indices) -> list[list[int]] | None:
    """Return the vertices around each hole, or None if the holes are too many or touch each other."""
    tails, heads, count = indices.ravel(), np.roll(indices, -1, axis=1).ravel(), indices.max() + 1
    keys, edge = np.unique(np.minimum(tails, heads) * count + np.maximum(tails, heads), return_inverse=True)
    # Inside a surface, each edge is run along once in each direction.
    surplus = np.bincount(edge, np.sign(heads - tails))
    ends = np.column_stack(np.divmod(keys, count))
    following = dict([*ends[surplus > 0].tolist(), *ends[surplus < 0, ::-1].tolist()])
    if len(following) != np.abs(surplus).sum():
        return None
    borders = []
    while following:
        border = [next(iter(following))]
        while (vertex := following.pop(border[-1])) != border[0]:
            border.append(vertex)
        borders.append(border)
    return borders if len(borders) <= _MAX_HOLES else None


def _layers(corners: Floats, points: Floats) -> NDArray[np.float32]:
    """Return how many times a closed mesh encloses each point."""
    layers = _net_exits(corners, points, _DIRECTIONS[0])
    # A ray that grazes an edge may miscount, so a second ray confirms each count other than 0.
    layers[layers != 0] = _net_exits(corners, points[layers != 0], _DIRECTIONS[1])
    return layers


def _net_exits(corners: Floats, points: Floats, direction: Floats) -> NDArray[np.float32]:
    """Return how often the ray from each point leaves a mesh, less how often it enters."""
    origin, first, second = corners[:, 0], corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]
    slope = np.cross(first, second) @ direction
    # Affine functions of a ray's start: two barycentric weights of its hit, and the distance to it.
    gradients = np.stack(
        [np.cross(second, direction), np.cross(direction, first), np.cross(second, first)], 1
    )
    gradients /= np.where(slope == 0, np.inf, slope)[:, None, None]
    maps = np.dstack([gradients, -(gradients * origin[:, None]).sum(axis=2)]).reshape(len(corners), -1)
    # With the points sorted along an axis across the rays, a block of triangles can meet only a run of them.
    across = np.cross(direction, _DIRECTIONS.sum(axis=0))
    order, places, blocks = np.argsort(points @ across), corners @ across, np.arange(0, len(corners), WIDTH)
    ends = [np.minimum.reduceat(places.min(axis=1), blocks), np.maximum.reduceat(places.max(axis=1), blocks)]
    runs, exits = np.searchsorted(points[order] @ across, ends).astype(np.int64), zeros(len(points), WIDTH)
    _count_exits(
        in_blocks(np.column_stack([maps, np.sign(slope)])), points[order].astype(np.float32), runs, exits
    )
    return exits.sum(axis=1)[np.argsort(order)]


@formula
def _exits(triangles: FloatTable, block: int, start: Vector) -> Lanes:
    second, third, distance = (
        dot(load_vector(triangles, block, column), start) + load(triangles, block, column + 3 * WIDTH)
        for column in range(0, 12 * WIDTH, 4 * WIDTH)
    )
    hit = minimum(minimum(second, third), minimum(1.0 - second - third, distance)) > 0.0
    return select(hit, load(triangles, block, 12 * WIDTH), 0.0)


@kernel
def _count_exits(triangles: FloatTable, points: FloatTable, runs: Indices, exits: FloatTable) -> None:
    for block in range(len(triangles)):
        for point in range(at(runs, 0, block), at(runs, 1, block)):
            store(
                exits, point, 0, load(exits, point, 0) + _exits(triangles, block, vector_at(points, point, 0))
            )
