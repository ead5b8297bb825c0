"""The solid that stands for a mesh in collisions: an exact primitive, or else the mesh's convex hull."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from identbox.scenes.teapot.meshes import Mesh
from identbox.scenes.teapot.scene import TeapotScene
from identbox.scenes.teapot.state import Vector

# For each built-in shape that MuJoCo has too: its name there, and the axes whose half extents are its size.
_PRIMITIVES = {"sphere": ("sphere", [0]), "cube": ("box", [0, 1, 2]), "cylinder": ("cylinder", [0, 2])}
_MAX_HULL_VERTICES = 2000
# A flat mesh gets this thickness, as a fraction of its length, so that it has a volume.
_MIN_THICKNESS = 0.004


@dataclass(frozen=True, eq=False)
class Solid:
    """A convex body of uniform density, at `object_size` 1."""

    kind: str  # MuJoCo's type of geom
    # A primitive's sizes, or a hull's vertices around the centre of mass.
    dimensions: NDArray[np.float64]
    centre: Vector  # the centre of mass, from the object's origin
    radius: float  # the largest distance from the centre of mass
    clearance: float  # the lowest that the origin can be above a floor


def solid_lookup(scene: TeapotScene) -> Callable[[int], Solid]:
    """Return a function from a class of the scene's `shape` to its solid, which it builds at first use."""
    meshes, names = scene.meshes, [shape if isinstance(shape, str) else None for shape in scene.shapes]
    return cache(lambda shape: _make_solid(meshes[shape], names[shape] if names else None))


def _make_solid(mesh: Mesh, name: str | None) -> Solid:
    if name in _PRIMITIVES:
        kind, axes = _PRIMITIVES[name]
        sizes = mesh.vertices.max(axis=0)[axes]
        return Solid(kind, sizes, (0.0, 0.0, 0.0), _radius(mesh.vertices), float(sizes.min()))
    from trimesh.convex import convex_hull  # slow to import

    hull = convex_hull(_thicken(mesh.vertices), qhull_options=f"Qt TA{_MAX_HULL_VERTICES}")
    # Rounded, so that a symmetric mesh has its centre exactly on its axis.
    centre = np.round(hull.center_mass, 9)
    vertices = np.asarray(hull.vertices) - centre
    clearance = float((hull.triangles[:, 0] * hull.face_normals).sum(axis=1).min())
    return Solid("mesh", vertices, tuple(centre.tolist()), _radius(vertices), clearance)


def _radius(points: NDArray[np.float64]) -> float:
    return float(np.linalg.norm(points, axis=1).max())


def _thicken(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the points, doubled along each principal axis in which they are too thin."""
    axes = np.linalg.eigh(np.cov(points.T))[1].T
    extents = np.ptp(points @ axes.T, axis=0)
    thickness = _MIN_THICKNESS * extents.max()
    for axis in axes[extents < thickness]:
        points = np.concatenate([points - axis * thickness / 2, points + axis * thickness / 2])
    return points
