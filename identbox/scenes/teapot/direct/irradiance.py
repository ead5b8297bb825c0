"""The irradiance at a packet's points: by rays in shadows and close to a light, otherwise in closed form."""

import math
from typing import NamedTuple

from identbox.scenes.teapot.direct.compiler import inline
from identbox.scenes.teapot.direct.formulas import formula
from identbox.scenes.teapot.direct.lanes import Lanes, bits, lanes, maximum, select, sqrt, to_mask
from identbox.scenes.teapot.direct.lights import (
    AREA,
    CONE_BLEND,
    CONE_COSINE,
    CONE_STRETCH,
    Emitter,
    by_light,
    falloff,
    is_close,
)
from identbox.scenes.teapot.direct.materials import GRAZING
from identbox.scenes.teapot.direct.packets import (
    CROSSED,
    LIT,
    SHADOWED,
    Batch,
    is_blocked,
    lanes_for,
    place_on_light,
    ray_rows,
)
from identbox.scenes.teapot.direct.vectors import Vector, add_scaled, clamp, dot, scale


class Incidence(NamedTuple):
    """A light of unit intensity as seen from a surface, without shadows or the spotlight's cone."""

    direction: Vector  # the mean direction to the light
    cosine: Lanes  # the mean cosine with the normal; points below the horizon count as 0
    blur: Lanes  # the mean squared angle between its points and its centre
    irradiance: Lanes


@formula
def incidence(light: int, seen: Emitter, normal: Vector) -> Incidence:
    """Return how a whole light falls on a surface, to second order in the light's size."""
    per_distance2 = 1.0 / dot(seen.centre, seen.centre)
    per_distance = sqrt(per_distance2)
    direction = scale(seen.centre, per_distance)
    height, off_axis = dot(normal, seen.centre), -dot(direction, seen.axis)
    # The horizon cuts the light like a strip, whose width gives the right value where it is cut in half.
    x, y = dot(normal, seen.across), dot(normal, seen.up)
    half = by_light(light, 0.85, 0.97, 0.85) * sqrt(x * x + y * y) + 1e-20
    overlap, per_half = maximum(half - abs(height), 0.0), 1.0 / half
    cosine = (maximum(height, 0.0) + overlap * overlap * (0.25 * per_half)) * per_distance
    # Each of its points gives normal · ray / distance^n. The area light's cosine adds one to the power.
    n = by_light(light, 3.0, 4.0, 3.0)
    blur = by_light(light, 1 / 2, 2 / 3, 1 / 2) * dot(seen.across, seen.across) * per_distance2
    # Its nearer side gives more, which turns its mean direction towards the foot of its axis.
    turn, squared = 0.5 * n * blur, off_axis * off_axis
    direction = add_scaled(scale(direction, 1.0 - turn * squared), seen.axis, -turn * off_axis)
    above = clamp(0.5 + 0.5 * height * per_half, 0.0, 1.0)
    cosine -= turn * (cosine * squared + off_axis * dot(normal, seen.axis) * above)
    strength = select(light == AREA, off_axis, 1.0) * per_distance2
    strength *= 1.0 + turn * (0.5 * n * (1.0 - squared) - 1.0)
    return Incidence(
        direction, maximum(cosine, GRAZING), blur * (0.5 + 0.5 * squared), maximum(cosine, 0.0) * strength
    )


@formula
def _pair_irradiance(
    batch: Batch, packet: int, light: int, seen: Emitter, normal: Vector, first: int, pair: int
) -> Lanes:
    """Return the irradiance along two opposite rays, or 0 for a blocked one.

    The light's half-axes must be perpendicular.
    """
    stretch = by_light(light, 1.0, 1.0, CONE_STRETCH)
    x, y = (stretch * part for part in place_on_light(batch, first + pair, light))
    spread, farther = (
        dot(a, seen.across) * x + dot(a, seen.up) * y for a in (normal, scale(seen.centre, 2.0))
    )
    height, ahead = dot(normal, seen.centre), -dot(seen.centre, seen.axis)
    distance2 = dot(seen.centre, seen.centre) + dot(seen.across, seen.across) * (x * x + y * y)
    both = lanes(0.0)
    for ray, (above, length2) in enumerate(
        [(height + spread, distance2 + farther), (height - spread, distance2 - farther)]
    ):
        per_length2 = 1.0 / length2
        per_length = sqrt(per_length2)
        irradiance = maximum(above, 0.0) * per_length2 * per_length * falloff(light, ahead * per_length)
        both += select(is_blocked(batch, packet, light, pair, ray), 0.0, irradiance)
    return both


@formula
def _within_cone(seen: Emitter, normal: Vector, unshadowed: Incidence) -> Lanes:
    """Return the spotlight's irradiance near the cone's edge, which hides a segment of its disc."""
    per_distance2 = 1.0 / dot(seen.centre, seen.centre)
    direction, size2 = scale(seen.centre, sqrt(per_distance2)), dot(seen.across, seen.across) * per_distance2
    cosine = -dot(direction, seen.axis)
    # Half the range of the cosine over the disc, widened to have the variance of the cone's blend as well.
    per_half = 1.0 / sqrt((1.0 - cosine * cosine) * size2 + CONE_BLEND**2 / 5)
    x = clamp((cosine * (1.0 - 0.25 * size2) - (CONE_COSINE + CONE_BLEND / 2)) * per_half, -1.0, 1.0)
    inside = 0.5 + x * (0.6366 - x * x * (0.0887 + x * x * 0.0479))  # a fit to the segment's area
    # The part that shines lies to one side of the centre, so the surface faces it more or less.
    tilt = -dot(normal, add_scaled(direction, seen.axis, cosine)) * size2 * per_half
    moment = (1.0 - x * x) * sqrt(1.0 - x * x) * (2 / (3 * math.pi))
    return unshadowed.irradiance * maximum(inside + moment * tilt / maximum(unshadowed.cosine, 0.05), 0.0)


@inline
def shadowed_irradiance(
    batch: Batch, packet: int, light: int, seen: Emitter, normal: Vector, unshadowed: Incidence
) -> Lanes:
    """Return the irradiance with shadows and the cone, as it would be on a surface that faces the light."""
    lit_lanes, irradiance = lanes_for(batch, packet, LIT, light), unshadowed.irradiance
    shadowed, crossed = lanes_for(batch, packet, SHADOWED, light), lanes_for(batch, packet, CROSSED, light)
    if lit_lanes & (shadowed | crossed & bits(is_close(seen))):
        (first, pairs), irradiance = ray_rows(batch, packet), lanes(0.0)
        for pair in range(pairs):
            irradiance += _pair_irradiance(batch, packet, light, seen, normal, first, pair)
        irradiance *= 0.5 / lanes(pairs)
    elif lit_lanes & crossed:
        irradiance = _within_cone(seen, normal, unshadowed)
    return select(to_mask(lit_lanes), irradiance / unshadowed.cosine, 0.0)
