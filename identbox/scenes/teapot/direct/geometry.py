"""The tables that rendering needs for a mesh. They are computed once, in the mesh's own space."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from identbox.common.errors import InputError
from identbox.scenes.teapot.direct.holes import Holes, find_holes
from identbox.scenes.teapot.direct.lanes import WIDTH
from identbox.scenes.teapot.direct.leaves import PAGE, group_into_leaves, horizons
from identbox.scenes.teapot.direct.memory import FloatTable, in_blocks, zeros
from identbox.scenes.teapot.direct.simplification import simplify
from identbox.scenes.teapot.meshes import Mesh

# Columns of `triangles`. The first three are affine functions of a point, four numbers each: its height
# above the triangle's plane, and its barycentric weights of the second and third corner.
HEIGHT, SECOND_WEIGHT, THIRD_WEIGHT = 0, 4, 8
NORMALS = 12  # of the three corners; the bulges of the three edges follow

# Columns of an edge's record: its ends, then the planes of the triangles on its two sides.
EDGE_START, EDGE_END, EDGE_PLANES = 0, 3, 6


# The error, in pixel widths, that the simplified meshes may have: for shadows on objects, and for each
# light's shadows on the ground.
_TOLERANCE, _GROUND_TOLERANCES = 0.42, (1.1, 2.0, 0.75)
_BOXES = 8 * WIDTH
# About the precision of float32, for a coordinate near 1.
_GRID = 2.0**-24


class Caster(NamedTuple):
    """A simplified mesh that casts the shadows on objects."""

    leaf_corners: FloatTable  # a row for each leaf, with lanes of its triangles
    triangles: FloatTable  # [n, 12]
    # A row for the front of each of the full mesh's triangles, then one for each back.
    horizons: FloatTable
    error: float  # how far it may lie from the full mesh
    pages: int  # of leaves


class GroundCaster(NamedTuple):
    """A simplified mesh that casts the shadows on the ground."""

    edge_blocks: FloatTable  # eight edges to a row
    corners: FloatTable  # [n, 9]
    planes: FloatTable  # [n, 4]
    error: float


class Geometry(NamedTuple):
    """The triangles of a mesh, with its simplified versions for shadows and its bounds."""

    corner_blocks: FloatTable  # eight triangles to a row: the corners, then their distance from the centre
    triangles: FloatTable  # [n, 24]
    holes: Holes
    caster: Caster
    ground_casters: tuple[GroundCaster, ...]  # for each light
    boxes: FloatTable  # lower and upper corners of boxes that together enclose the mesh, eight to a row
    box: FloatTable  # the bounding box's centre, and the reciprocal of its size
    radius: float  # of a sphere about the origin that holds the mesh


def prepare(mesh: Mesh, pixel_width: float) -> Geometry:
    """Return the tables for a mesh. `pixel_width` is the length that a pixel spans at the stage's centre."""
    vertices = np.asarray(mesh.vertices, np.float64)
    if not np.isfinite(vertices).all():
        raise InputError("The direct renderer cannot draw a mesh whose vertices are not all finite.")
    indices = np.asarray(mesh.triangles, np.int64).reshape(-1, 3)
    # A symmetric mesh has many ties in its order and its simplification. Without this rounding, the last bit
    # of a sine or a power would decide them, and the shadows would depend on the processor.
    snapped = np.rint(vertices / _GRID) * _GRID
    for version in (vertices, snapped):
        indices = indices[np.linalg.norm(_area_normals(version[indices]), axis=1) > 1e-14]
    if not len(indices):
        raise InputError("The direct renderer cannot draw a mesh in which no triangle has an area.")
    indices = indices[_z_order(snapped[indices].mean(axis=1))]
    corners = vertices[indices]
    triangles = zeros(len(indices), 24)
    triangles[:, :NORMALS] = _affine_maps(corners)
    triangles[:, NORMALS:] = _smoothing(corners, _vertex_normals(vertices, indices)[indices])
    # Creases do not affect shadows, so equal vertices are merged.
    points, welded = np.unique(snapped + 0.0, axis=0, return_inverse=True)
    shadowing = points, welded.reshape(-1)[indices]
    tolerances = (each * pixel_width for each in (_TOLERANCE, *_GROUND_TOLERANCES))
    (moved, simplified, error), *on_ground = simplify(*shadowing, tolerances)
    reach = np.linalg.norm(corners - corners.mean(axis=1, keepdims=True), axis=2).max(axis=1)
    low, high = vertices.min(axis=0), vertices.max(axis=0)
    return Geometry(
        corner_blocks=in_blocks(np.column_stack([corners.reshape(-1, 9), reach])),
        triangles=triangles,
        holes=find_holes(*shadowing),
        caster=_caster(moved[simplified], triangles[:, HEIGHT : HEIGHT + 4], error),
        ground_casters=tuple(_ground_caster(*each) for each in on_ground),
        boxes=_boxes(corners),
        box=np.array([(low + high) / 2, 1 / np.maximum(high - low, 1e-5)], np.float32),
        radius=float(np.linalg.norm(vertices, axis=1).max()),
    )


def _z_order(points: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return the order along the Morton curve, which keeps neighbours in space close in memory."""
    cells = ((points - points.min(axis=0)) * (1023 / (np.ptp(points, axis=0).max() + 1e-30))).astype(np.int64)
    spaced = sum((np.arange(1024, dtype=np.int64) >> bit & 1) << 3 * bit for bit in range(10))
    return np.argsort((np.take(spaced, cells) << np.arange(3)).sum(axis=1), kind="stable")


def _boxes(corners: NDArray[np.float64]) -> FloatTable:
    starts = np.arange(_BOXES, dtype=np.int64) * len(corners) // _BOXES
    low, high = (
        np.minimum.reduceat(corners.min(axis=1), starts),
        np.maximum.reduceat(corners.max(axis=1), starts),
    )
    return in_blocks(np.hstack([low, high]))


def _caster(corners: NDArray[np.float64], receivers: FloatTable, error: float) -> Caster:
    corners = group_into_leaves(corners)
    leaf_corners = in_blocks(corners.reshape(-1, 9))
    pages = math.ceil(len(leaf_corners) / PAGE)
    both_sides = np.concatenate([receivers, -receivers])
    both_sides[:, 3] -= error  # what lies closer is the surface itself
    return Caster(leaf_corners, _affine_maps(corners), horizons(leaf_corners, both_sides), error, pages)


def _ground_caster(points: NDArray[np.float64], indices: NDArray[np.int64], error: float) -> GroundCaster:
    planes = _affine_maps(points[indices])[:, HEIGHT : HEIGHT + 4].copy()
    corners = points[indices].reshape(-1, 9).astype(np.float32)
    return GroundCaster(in_blocks(_edges(points, indices, planes)), corners, planes, error)


def _area_normals(corners: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the triangles' normals, with a length of twice their area."""
    return np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])


def _unit(vectors: NDArray[np.float64]) -> NDArray[np.float64]:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


def _vertex_normals(vertices: NDArray[np.float64], indices: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return vertex normals as Blender computes them.

    Face normals are weighted by their angle at the vertex (Thürmer and Wüthrich 1998).
    """
    corners = vertices[indices]
    leaving = _unit(np.roll(corners, -1, axis=1) - corners)
    angles = np.arccos(np.clip(-(leaving * np.roll(leaving, 1, axis=1)).sum(axis=2), -1, 1))
    weighted = (angles[:, :, None] * _unit(_area_normals(corners))[:, None]).reshape(-1, 3)
    sums = np.stack([np.bincount(indices.ravel(), part, len(vertices)) for part in weighted.T], axis=1)
    # Where opposite windings cancel, Blender takes the direction from the origin.
    return _unit(np.where(np.linalg.norm(sums, axis=1, keepdims=True) > 1e-12, sums, vertices))


def _affine_maps(corners: NDArray[np.float64]) -> FloatTable:
    """Return each triangle's affine map to the unit triangle (Woop 2004)."""
    origin, first, second = corners[:, 0], corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]
    spans = _area_normals(corners)
    normal, span = _unit(spans), np.linalg.norm(spans, axis=1, keepdims=True)
    gradients = np.stack([normal, np.cross(second, normal) / span, np.cross(normal, first) / span], axis=1)
    offsets = -(gradients * origin[:, None]).sum(axis=2, keepdims=True)
    return np.concatenate([gradients, offsets], axis=2).reshape(-1, NORMALS).astype(np.float32, order="C")


def _smoothing(corners: NDArray[np.float64], normals: NDArray[np.float64]) -> NDArray[np.float64]:
    # The parabola that meets the normals at an edge's ends is t (1 - t) times its bulge above the edge.
    turns, edges = np.roll(normals, -1, axis=1) - normals, np.roll(corners, -1, axis=1) - corners
    return np.hstack([normals.reshape(-1, 9), (turns * edges).sum(axis=2) / 2])


def _edges(
    points: NDArray[np.float64], indices: NDArray[np.int64], planes: FloatTable
) -> NDArray[np.float64]:
    """Return a record for each edge, with the planes of its two triangles. A missing one has a zero plane.

    A plane is negated if its triangle runs from the edge's end to its start. The signs of both planes at
    a light then add up to the change in the number of layers across the edge, whatever the winding.
    """
    tails, heads = indices.ravel(), np.roll(indices, -1, axis=1).ravel()
    starts, ends = np.minimum(tails, heads), np.maximum(tails, heads)
    signed = np.repeat(planes, 3, axis=0) * np.where(tails < heads, 1, -1)[:, None]
    keys = starts * len(points) + ends
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    rank = np.arange(len(keys)) - np.searchsorted(keys, keys)
    leaders = np.flatnonzero(rank % 2 == 0)
    paired = np.append(rank, 0)[leaders + 1] % 2 == 1
    first, second = order[leaders], np.append(order, 0)[leaders + 1]
    records = [points[starts[first]], points[ends[first]], signed[first], signed[second] * paired[:, None]]
    # In the triangles' order, so that neighbouring edges touch neighbouring memory.
    return np.concatenate(records, axis=1)[np.argsort(first)]
