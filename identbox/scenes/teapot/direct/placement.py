"""The objects as they are placed in one image, with the camera and the lights in each one's own space."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from identbox.scenes.teapot.direct import light_boxes, raster
from identbox.scenes.teapot.direct.camera import CLIP_START, Camera, rotation
from identbox.scenes.teapot.direct.formulas import formula
from identbox.scenes.teapot.direct.geometry import Geometry
from identbox.scenes.teapot.direct.lanes import maximum, minimum, to_int
from identbox.scenes.teapot.direct.light_boxes import LightBoxes
from identbox.scenes.teapot.direct.lights import AXIS, CENTRE, LIGHT_ROWS
from identbox.scenes.teapot.direct.memory import FloatTable, at, put_row, zeros
from identbox.scenes.teapot.direct.stacks import item, stack
from identbox.scenes.teapot.direct.vectors import Vector, dot, numbers_at, scale, subtract
from identbox.scenes.teapot.stage import stage
from identbox.scenes.teapot.state import ObjectState

_GROUND = stage().ground.height

# Columns of `poses`, which has a row for each object of an image. _TURN has the rows of its rotation matrix,
# and NUMBER is its value in the masks. _IDS is the range of its triangles among those of all objects.
_TURN, _LOCATION, COLOUR, SIZE, ROUGHNESS, IS_METAL, NUMBER, _MESH, _IDS = 0, 9, 12, 15, 16, 17, 18, 19, 20
# These are filled in when the object is placed: its window, and bounds on its height above the ground.
_WINDOW, LOWEST, HIGHEST, POSE_COLUMNS = 22, 26, 27, 28

Poses = NDArray[np.float64]


class Slot(NamedTuple):
    """The tables that are filled in for one object of an image."""

    to_screen: FloatTable  # the camera's projection, with the height above the ground as a fourth row
    from_screen: FloatTable
    boxes: LightBoxes


def new_slots(count: int, geometries: Sequence[Geometry]) -> Slot:
    """Return a stack of slots for `count` objects, each of which may have any of the meshes."""
    leaves = max(len(mesh.caster.leaf_corners) for mesh in geometries)
    return stack([Slot(zeros(4, 4), zeros(3, 4), light_boxes.new_boxes(leaves))] * count)


def pose_row(state: ObjectState, number: int, triangle_ids: tuple[int, int]) -> tuple[float, ...]:
    """Return an object's row of `poses`."""
    first, second, third = rotation(state.euler)
    surface = *state.colour, state.size, state.roughness, state.material == "metal"
    return *first, *second, *third, *state.location, *surface, number, state.mesh, *triangle_ids, *(0,) * 6


@formula
def mesh_of(poses: Poses, index: int) -> int:
    """Return the place of an object's mesh in the stack of meshes."""
    return to_int(at(poses, index, _MESH))


@formula
def triangle_ids(poses: Poses, index: int) -> tuple[int, int]:
    """Return the range of an object's triangle numbers."""
    return tuple(map(to_int, numbers_at(poses, index, _IDS, 2)))


@formula
def window(poses: Poses, index: int) -> raster.Window:
    """Return the pixels that an object may cover."""
    return tuple(map(to_int, numbers_at(poses, index, _WINDOW, 4)))


@formula
def widen_window(so_far: raster.Window, poses: Poses, index: int) -> raster.Window:
    """Return the window around another one and an object."""
    own = window(poses, index)
    return *map(minimum, so_far[:2], own[:2]), *map(maximum, so_far[2:], own[2:])


@formula
def store_bounds(poses: Poses, index: int, bounds: tuple[raster.Window, tuple[float, float]]) -> None:
    """Store the result of `raster.bounds` for an object."""
    put_row(poses, index, _WINDOW, (*bounds[0], *bounds[1]))


@formula
def mesh_view(camera: Camera, meshes: Geometry, slots: Slot, poses: Poses, index: int) -> raster.MeshView:
    """Return an object's mesh, with the camera in its space."""
    mesh, away = mesh_of(poses, index), subtract(camera.location, numbers_at(poses, index, _LOCATION))
    holes, reach = (
        item(meshes.holes, mesh),
        item(meshes.radius, mesh) * at(poses, index, SIZE) + 2 * CLIP_START,
    )
    return raster.MeshView(
        item(meshes.corner_blocks, mesh),
        holes.discs,
        item(slots.to_screen, index),
        item(slots.from_screen, index),
        triangle_ids(poses, index)[0],
        (holes.is_solid != 0) & (dot(away, away) > reach * reach),
    )


def _axes(poses: Poses, index: int) -> list[Any]:
    """Return an object's axes in the world. Only formulas can call this."""
    return list(zip(*(numbers_at(poses, index, _TURN + 3 * row) for row in range(3)), strict=True))


def _into_object(poses: Poses, index: int, vector: Vector, is_point: bool = False) -> Vector:
    """Return a point or an offset of the world in an object's space. Only formulas can call this."""
    vector = subtract(vector, numbers_at(poses, index, _LOCATION)) if is_point else vector
    return tuple(dot(axis, vector) / at(poses, index, SIZE) for axis in _axes(poses, index))


def _put_columns(table: FloatTable, columns: list[Vector]) -> None:
    for row, numbers in enumerate(zip(*columns, strict=True)):
        put_row(table, row, 0, numbers)


@formula
def fill_matrices(camera: Camera, poses: Poses, index: int, slot: Slot) -> None:
    """Compute the matrices between an object's space and the screen."""
    rows = [numbers_at(camera.projection, row, 0, 4) for row in range(3)]
    for row, (*slopes, offset) in enumerate([*rows, (0.0, 0.0, 1.0, -_GROUND)]):
        along = [dot(slopes, axis) * at(poses, index, SIZE) for axis in _axes(poses, index)]
        put_row(slot.to_screen, row, 0, (*along, dot(slopes, numbers_at(poses, index, _LOCATION)) + offset))
    columns = zip(*(numbers_at(camera.inverse, row, 0, 4) for row in range(3)), strict=True)
    _put_columns(
        slot.from_screen, [_into_object(poses, index, each, i == 3) for i, each in enumerate(columns)]
    )


@formula
def fill_light(world: NDArray[np.float64], light: int, poses: Poses, index: int, lights: FloatTable) -> None:
    """Compute a light in an object's space."""
    for part in range(LIGHT_ROWS):
        row = light * LIGHT_ROWS + part
        vector = _into_object(poses, index, numbers_at(world, row, 0), part == CENTRE)
        # A direction keeps its length.
        put_row(lights, row, 0, scale(vector, at(poses, index, SIZE)) if part == AXIS else vector)


@formula
def fill_motion(poses: Poses, source: int, target: int, motion: FloatTable) -> None:
    """Compute the matrix from one object's space to another's."""
    axes = [
        _into_object(poses, target, scale(axis, at(poses, source, SIZE))) for axis in _axes(poses, source)
    ]
    _put_columns(motion, [*axes, _into_object(poses, target, numbers_at(poses, source, _LOCATION), True)])
