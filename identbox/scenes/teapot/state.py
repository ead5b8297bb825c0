"""The state of the teapot scene in one image: positions, angles and colours. The renderers read it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from identbox.common.factors import Factor
from identbox.rendering.scene import Output
from identbox.scenes.teapot.meshes import Mesh
from identbox.scenes.teapot.stage import stage

Vector = tuple[float, float, float]

MATERIALS = ("rubber", "metal")


@dataclass(slots=True)
class ObjectState:
    """The shape, pose and surface of one object."""

    mesh: int  # an index into the scene's meshes
    location: Vector
    euler: Vector  # XYZ, in radians
    colour: Vector  # linear RGB
    material: str
    # These multiply the mesh's size, and each roughness of the material.
    size: float = 1.0
    roughness: float = 1.0


class Viewpoint(NamedTuple):
    """A level camera that looks at the origin. The defaults are the middles of the shipped ranges."""

    azimuth: float = 0.0  # degrees from +X towards +Y
    elevation: float = 45.0
    distance: float = 1.0  # a multiple of the value in stage.toml

    @property
    def location(self) -> Vector:
        """The camera's position in the scene."""
        azimuth, up = math.radians(self.azimuth), math.radians(self.elevation)
        direction = math.cos(up) * math.cos(azimuth), math.cos(up) * math.sin(azimuth), math.sin(up)
        # Rounded, so that the camera at rest is exactly at (8, 0, 8).
        x, y, z = (round(part * self.distance * stage().camera.distance, 12) for part in direction)
        return x, y, z

    @property
    def euler(self) -> Vector:
        """The camera's XYZ Euler angles, in radians, as Blender takes them."""
        return math.radians(90 - self.elevation), 0.0, math.radians(90 + self.azimuth)


AT_REST = Viewpoint()


@dataclass(slots=True)
class StageState:
    """Everything that differs between two images of the scene."""

    objects: tuple[ObjectState, ...]
    spot_location: Vector
    spot_target: Vector
    spot_colour: Vector
    ground_colour: Vector
    spot_power: float = 1.0  # a multiple of the value in stage.toml
    viewpoint: Viewpoint = AT_REST

    @property
    def spot_light(self) -> Vector:
        """The spotlight's colour, multiplied by its power."""
        red, green, blue = self.spot_colour
        return red * self.spot_power, green * self.spot_power, blue * self.spot_power


class StagedScene(Protocol):
    """What the renderers read of a `TeapotScene`."""

    @property
    def resolution(self) -> int: ...

    @property
    def objects(self) -> int: ...

    @property
    def passes(self) -> Sequence[str]: ...

    @property
    def factors(self) -> Sequence[Factor]: ...

    @property
    def outputs(self) -> Mapping[str, Output]: ...

    @property
    def meshes(self) -> Sequence[Mesh]: ...

    def state(self, raw: Sequence[float], material: str | None = None) -> StageState: ...
