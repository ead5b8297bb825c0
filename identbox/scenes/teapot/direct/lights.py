"""The three lights in a common form: a flat emitter with a centre, two half-axes and a direction."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from identbox.scenes.teapot.direct.compiler import subroutine
from identbox.scenes.teapot.direct.formulas import formula
from identbox.scenes.teapot.direct.lanes import Lanes, Mask, lanes, select
from identbox.scenes.teapot.direct.memory import FloatTable, at, put_row
from identbox.scenes.teapot.direct.vectors import Vector, add_scaled, clamp, dot, scale, subtract, vector_at
from identbox.scenes.teapot.stage import stage

SUN, AREA, SPOT, LIGHTS = 0, 1, 2, 3

# In a table of lights, light i starts at row LIGHT_ROWS × i.
CENTRE, ACROSS, UP, AXIS, LIGHT_ROWS = 0, 1, 2, 3, 4

# The sun is a disc so far away that its rays are parallel to within a part in 10,000.
SUN_DISTANCE = 1e5

_SUN_RADIUS = math.radians(stage().sun.angular_diameter / 2)
# The last factor is 1 / mean(cos³) over the disc, so that level ground receives exactly the sun's strength.
_SUN_INTENSITY = (
    stage().sun.strength * SUN_DISTANCE**2 * math.tan(_SUN_RADIUS) ** 2 / (2 - 2 * math.cos(_SUN_RADIUS))
)
_AREA_INTENSITY = stage().area_light.power / math.pi
_SPOT_INTENSITY = stage().spotlight.power / (4 * math.pi)

CONE_COSINE = math.cos(math.radians(stage().spotlight.cone / 2))
CONE_BLEND = stage().spotlight.blend * (1 - CONE_COSINE)
# At the cone's edge, Cycles' turned disc looks this much wider than one across the axis.
CONE_STRETCH = 1 / CONE_COSINE

_SUN_DISC, _AREA_HALF = SUN_DISTANCE * math.tan(_SUN_RADIUS), stage().area_light.size / 2
_SPOT_RADIUS = stage().spotlight.radius
WIDTHS = 2 * _SUN_DISC, 2 * _AREA_HALF, 2 * _SPOT_RADIUS
_FAR_RADII = 4.0


class WorldLights(NamedTuple):
    """The table of lights in world space, in two precisions."""

    exact: NDArray[np.float64]
    rounded: FloatTable


def stage_lights() -> WorldLights:
    """Return the stage's lights. `aim_spotlight` fills in the spotlight's rows."""
    lights = np.zeros((LIGHTS * LIGHT_ROWS, 3))
    lights[: SPOT * LIGHT_ROWS] = [
        *([0, 0, SUN_DISTANCE], [_SUN_DISC, 0, 0], [0, _SUN_DISC, 0], [0, 0, -1]),
        *(stage().area_light.location, [_AREA_HALF, 0, 0], [0, _AREA_HALF, 0], [0, 0, -1]),
    ]
    return WorldLights(lights, lights.astype(np.float32))


@formula
def _put_spotlight(world: WorldLights, location: Vector, axis: Vector) -> None:
    # Cycles turns the spotlight's disc to each point that it lights. Within the narrow cone, a disc
    # across the axis is nearly the same. Its axes are those of Duff et al. (2017), smooth while z < 0.
    x, y, z = axis
    sign = select(z > 0, 1.0, -1.0)
    bend = -_SPOT_RADIUS / (sign + z)
    across = _SPOT_RADIUS + sign * x * x * bend, sign * x * y * bend, -sign * x * _SPOT_RADIUS
    up = x * y * bend, sign * _SPOT_RADIUS + y * y * bend, -y * _SPOT_RADIUS
    for table in world:
        for part, vector in {CENTRE: location, ACROSS: across, UP: up, AXIS: axis}.items():
            put_row(table, SPOT * LIGHT_ROWS + part, 0, vector)


@subroutine
def aim_spotlight(world: WorldLights, location: Vector, target: Vector) -> None:
    """Write the rows of a spotlight at `location` that points at `target`."""
    x, y, z = subtract(target, location)
    length = math.hypot(math.hypot(x, y), z)
    _put_spotlight(world, location, (x / length, y / length, z / length) if length else (0.0, 0.0, -1.0))


@formula
def light_altitude(lights: FloatTable, light: int) -> float:
    """Return the height of a light's centre above the ground, given the lights in world space."""
    return at(lights, light * LIGHT_ROWS + CENTRE, 2) - stage().ground.height


class Emitter(NamedTuple):
    """One light's centre, half-axes and direction, repeated in all lanes."""

    centre: Vector
    across: Vector
    up: Vector
    axis: Vector


@formula
def emitter(lights: FloatTable, light: int, seen_from: Vector) -> Emitter:
    """Return a light from the table, with its centre relative to the points `seen_from`."""
    centre, *others = (vector_at(lights, light * LIGHT_ROWS + row, 0) for row in (CENTRE, ACROSS, UP, AXIS))
    return Emitter(subtract(centre, seen_from), *others)


@formula
def offset_on(light: Emitter, x: Lanes, y: Lanes) -> Vector:
    """Return the offset from a light's centre to its point (x, y)."""
    return add_scaled(scale(light.across, x), light.up, y)


@formula
def point_on(light: Emitter, x: Lanes, y: Lanes) -> Vector:
    """Return the point (x, y) of a light, where both run from -1 to 1."""
    return add_scaled(add_scaled(light.centre, light.across, x), light.up, y)


@formula
def height_range(light: Emitter, normal: Vector) -> tuple[Lanes, Lanes]:
    """Return the height of a light's centre along a normal, and how much it varies over the light."""
    return dot(normal, light.centre), abs(dot(normal, light.across)) + abs(dot(normal, light.up))


@formula
def by_light(light: int, sun: float, area: float, spot: float) -> Lanes:
    """Return the one of three values that belongs to the light."""
    return lanes(select(light == SUN, sun, select(light == AREA, area, spot)))


@formula
def is_close(seen: Emitter) -> Mask:
    """Return where a light is too close to be taken as one point."""
    ahead = dot(seen.centre, seen.axis)
    return ahead * ahead < _FAR_RADII**2 * dot(seen.across, seen.across)


@formula
def peak_intensity(light: int) -> Lanes:
    """Return a light's intensity along its axis."""
    return by_light(light, _SUN_INTENSITY, _AREA_INTENSITY, _SPOT_INTENSITY)


@formula
def falloff(light: int, cosine: Lanes) -> Lanes:
    """Return the fraction of the peak intensity in a direction with the given cosine to the light's axis.

    It is 1 for the sun, the cosine for the area light, and a smooth step for the spotlight.
    """
    gain, start = (
        by_light(light, 0.0, 1.0, 1 / CONE_BLEND),
        by_light(light, 1.0, 0.0, -CONE_COSINE / CONE_BLEND),
    )
    t = clamp(cosine * gain + start, 0.0, 1.0)
    return t * select(light == SPOT, t * (3.0 - 2.0 * t), 1.0)
