"""An object as it is placed in one image, with the camera and the lights in its own space."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from identbox.scenes.teapot.direct import raster
from identbox.scenes.teapot.direct.camera import CLIP_START, Camera, rotation
from identbox.scenes.teapot.direct.compiler import kernel
from identbox.scenes.teapot.direct.formulas import formula
from identbox.scenes.teapot.direct.geometry import Geometry
from identbox.scenes.teapot.direct.lights import AXIS, CENTRE, LIGHT_ROWS, LIGHTS
from identbox.scenes.teapot.direct.memory import FloatTable, at, put, zeros
from identbox.scenes.teapot.direct.vectors import Vector, dot, scale, subtract
from identbox.scenes.teapot.stage import stage
from identbox.scenes.teapot.state import ObjectState

_GROUND = stage().ground.height


class PlacedObject:
    """One object's pose and transforms in the current image.

    Its tables are reused between images, because NumPy takes longer to allocate one than a kernel to fill it.
    """

    state: ObjectState
    geometry: Geometry
    number: int  # its value in the masks
    triangle_ids: tuple[int, int]  # the range of its triangles' numbers among those of all objects
    view: raster.MeshView
    window: raster.Window
    heights: tuple[float, float]  # bounds on its height above the ground

    def __init__(self) -> None:
        # The camera's projection, with the height above the ground as a fourth row.
        self.to_screen = zeros(4, 4)
        self.from_screen = zeros(3, 4)
        self.lights = zeros(LIGHTS * LIGHT_ROWS, 3)

    def place(
        self,
        state: ObjectState,
        geometry: Geometry,
        number: int,
        first_id: int,
        camera: Camera,
        lights: NDArray[np.float64],
    ) -> None:
        """Compute the transforms and the window for an object's state."""
        self.state, self.geometry, self.number = state, geometry, number
        self.triangle_ids = first_id, first_id + geometry.count
        x, y, z = state.location
        pose = rotation(state.euler), (float(x), float(y), float(z)), float(state.size)
        _fill(*pose, camera.projection, camera.inverse, lights, self.to_screen, self.from_screen, self.lights)
        is_outside = math.dist(camera.location, pose[1]) > geometry.radius * state.size + 2 * CLIP_START
        self.view = raster.MeshView(
            geometry.corner_blocks,
            geometry.holes.discs,
            self.to_screen,
            self.from_screen,
            first_id,
            geometry.holes.is_solid and is_outside,
        )
        self.window, self.heights = raster.bounds(geometry.boxes, self.to_screen, camera.resolution)

    def motion_to(self, other: "PlacedObject") -> FloatTable:
        """Return the matrix from this object's space to another object's."""
        back = np.transpose(rotation(other.state.euler)) / other.state.size
        turn, shift = (
            np.multiply(rotation(self.state.euler), self.state.size),
            np.subtract(self.state.location, other.state.location),
        )
        return (back @ np.column_stack([turn, shift])).astype(np.float32, order="C")


def _put_row(table: FloatTable, row: int, numbers: Sequence[Any]) -> None:
    for column, number in enumerate(numbers):
        put(table, row, column, number)


@formula
def _fill_matrices(
    turn: tuple[Vector, ...],
    location: Vector,
    size: float,
    projection: FloatTable,
    inverse: FloatTable,
    to_screen: FloatTable,
    from_screen: FloatTable,
) -> None:
    axes = list(zip(*turn, strict=True))  # the object's, in the world
    rows = [[at(projection, row, column) for column in range(4)] for row in range(3)]
    for row, (*slopes, offset) in enumerate([*rows, (0.0, 0.0, 1.0, -_GROUND)]):
        _put_row(
            to_screen, row, [*(dot(slopes, axis) * size for axis in axes), dot(slopes, location) + offset]
        )
    *columns, eye = ([at(inverse, row, column) for row in range(3)] for column in range(4))
    for row, axis in enumerate(axes):
        _put_row(from_screen, row, [dot(axis, each) / size for each in (*columns, subtract(eye, location))])


@formula
def _fill_light(
    turn: tuple[Vector, ...], location: Vector, size: float, world: FloatTable, light: int, lights: FloatTable
) -> None:
    for part in range(LIGHT_ROWS):
        row = light * LIGHT_ROWS + part
        vector = tuple(at(world, row, column) for column in range(3))
        vector = subtract(vector, location) if part == CENTRE else vector
        vector = vector if part == AXIS else scale(vector, 1.0 / size)  # a direction keeps its length
        _put_row(lights, row, [dot(axis, vector) for axis in zip(*turn, strict=True)])


@kernel
def _fill(
    turn: tuple[Vector, ...],
    location: Vector,
    size: float,
    projection: NDArray[np.float64],
    inverse: NDArray[np.float64],
    world_lights: NDArray[np.float64],
    to_screen: FloatTable,
    from_screen: FloatTable,
    lights: FloatTable,
) -> None:
    _fill_matrices(turn, location, size, projection, inverse, to_screen, from_screen)
    for light in range(LIGHTS):
        _fill_light(turn, location, size, world_lights, light, lights)
