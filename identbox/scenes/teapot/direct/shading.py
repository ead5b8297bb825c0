"""Shading of objects: the light that their points reflect to the camera."""

import math
from typing import NamedTuple

from identbox.scenes.teapot.direct.compiler import subroutine
from identbox.scenes.teapot.direct.formulas import formula
from identbox.scenes.teapot.direct.highlight import reflecting_fraction
from identbox.scenes.teapot.direct.irradiance import Incidence, incidence, shadowed_irradiance
from identbox.scenes.teapot.direct.lanes import (
    WIDTH,
    Lanes,
    Mask,
    bits,
    lane_sum,
    lanes,
    maximum,
    minimum,
    pick,
    select,
    sqrt,
    to_mask,
)
from identbox.scenes.teapot.direct.lights import (
    AREA,
    LIGHTS,
    SPOT,
    Emitter,
    by_light,
    emitter,
    height_range,
    offset_on,
    peak_intensity,
    point_on,
)
from identbox.scenes.teapot.direct.materials import (
    GRAZING,
    SHARP_FRACTION,
    Lobe,
    ggx_masking,
    metal,
    metal_lobes,
    rubber,
    rubber_lobes,
    rubber_view,
)
from identbox.scenes.teapot.direct.memory import FloatTable, at, load, store
from identbox.scenes.teapot.direct.packets import (
    COVERAGE,
    CROSSED,
    FLAT_NORMAL,
    LIT,
    NORMAL,
    POSITION,
    SHADOWED,
    SIDE,
    Batch,
    is_blocked,
    lanes_for,
    place_on_light,
    ray_rows,
)
from identbox.scenes.teapot.direct.vectors import (
    Vector,
    add,
    add_scaled,
    clamp,
    cross,
    dot,
    load_vector,
    scale,
    store_vector,
    subtract,
    translation,
    unit,
    vector_at,
    zero,
)

# The sharp lobe is integrated exactly within this many radii of a light.
_HIGHLIGHT_RADII = 1.8
# The fraction of a pixel's variance that is attributed to one sample, and the most that this may add to a
# light's variance.
_WIDENING, _MAX_WIDENING = 0.4, 16.0
# It also adds at most this multiple of the squared distance to the second nearest sample.
_SPACINGS = 1.5


class Appearance(NamedTuple):
    """Everything on which an object's shading depends, in the object's own space."""

    lights: FloatTable
    from_screen: FloatTable
    box: FloatTable  # the mesh's
    colour: Vector
    spot_light: Vector
    size: float
    roughness: float


class _Point(NamedTuple):
    position: Vector
    normal: Vector
    to_eye: Vector
    covered: Mask


@formula
def _point(batch: Batch, packet: int, appearance: Appearance) -> _Point:
    position, normal = load_vector(batch.points, packet, POSITION), load_vector(batch.points, packet, NORMAL)
    to_eye = unit(subtract(translation(appearance.from_screen), position))
    return _Point(position, normal, to_eye, abs(load(batch.points, packet, SIDE)) > 0.0)


@formula
def _add_light(
    radiance: Vector, appearance: Appearance, light: int, arrived: Lanes, coloured: Lanes, grey: Lanes
) -> Vector:
    # Light falls off with distances in the world, which are `size` times those in the object's space.
    strength = arrived * (peak_intensity(light) / lanes(appearance.size * appearance.size))
    tints = (select(light == SPOT, tint, 1.0) for tint in appearance.spot_light)
    added = (
        (grey + coloured * own) * (strength * tint)
        for own, tint in zip(appearance.colour, tints, strict=True)
    )
    return add(radiance, [select(arrived > 0.0, part, 0.0) for part in added])


@formula
def _store_radiance(batch: Batch, packet: int, point: _Point, radiance: Vector) -> None:
    # `maximum` also turns NaN into 0, for a point that lies exactly on a light.
    store_vector(
        batch.radiance, packet, 0, tuple(select(point.covered, maximum(part, 0.0), 0.0) for part in radiance)
    )
    store(batch.radiance, packet, COVERAGE, select(point.covered, 1.0, 0.0))


@subroutine
def shade_rubber(batch: Batch, appearance: Appearance) -> None:
    """Compute the radiance of a batch of points on a rubber object."""
    lobes = rubber_lobes(lanes(appearance.roughness))
    for packet in range(len(batch.packets)):
        point, radiance = _point(batch, packet, appearance), zero()
        view = rubber_view(lobes, dot(point.normal, point.to_eye), load(batch.points, packet, SIDE))
        for light in range(LIGHTS):
            if lanes_for(batch, packet, LIT, light):
                seen = emitter(appearance.lights, light, point.position)
                unshadowed = incidence(light, seen, point.normal)
                arrived = shadowed_irradiance(batch, packet, light, seen, point.normal, unshadowed)
                coloured, grey = rubber(
                    lobes, view, unshadowed.cosine, dot(unshadowed.direction, point.to_eye), unshadowed.blur
                )
                radiance = _add_light(radiance, appearance, light, arrived, coloured, grey)
        _store_radiance(batch, packet, point, radiance)


class _MetalView(NamedTuple):
    """The terms of the metal's reflectance that depend only on the view."""

    frame: tuple[Vector, Vector, Vector]  # tangent, bitangent and normal
    to_eye: Vector  # in that frame
    broad_masking: Lanes
    sharp_masking: Lanes


@formula
def _mirror_direction(point: _Point) -> Vector:
    return subtract(scale(point.normal, 2.0 * dot(point.normal, point.to_eye)), point.to_eye)


@formula
def _bend_normal(point: _Point, flat: Vector, sunk: Lanes) -> _Point:
    """Bend a normal that would reflect the view into the triangle until it no longer does, like Cycles."""
    bent = unit(add(point.to_eye, unit(add_scaled(_mirror_direction(point), flat, sunk))))
    return point._replace(normal=tuple(map(select, [sunk > 0.0] * 3, bent, point.normal)))


@formula
def _in_frame(frame: tuple[Vector, Vector, Vector], a: Vector) -> Vector:
    return dot(frame[0], a), dot(frame[1], a), dot(frame[2], a)


@formula
def _metal_view(lobes: tuple[Lobe, Lobe], point: _Point, box: FloatTable) -> _MetalView:
    """Return the metal's view terms.

    Cycles' default tangent circles the Z axis of the mesh's bounding box, scaled to a cube.
    """
    x, y, _ = subtract(point.position, vector_at(box, 0, 0))
    bitangent = unit(cross(point.normal, (-y * at(box, 1, 1) + 1e-9, x * at(box, 1, 0), lanes(0.0))))
    frame = cross(bitangent, point.normal), bitangent, point.normal
    x, y, z = _in_frame(frame, point.to_eye)
    view = x, y, maximum(z, GRAZING)
    return _MetalView(frame, view, ggx_masking(lobes[0], view), ggx_masking(lobes[1], view))


@formula
def _mean_reflectance(
    lobes: tuple[Lobe, Lobe], metal_view: _MetalView, unshadowed: Incidence
) -> tuple[Lanes, Lanes]:
    """Return the mean reflectance of the broad and the sharp lobe over a light."""
    direction = *_in_frame(metal_view.frame, unshadowed.direction)[:2], unshadowed.cosine
    return metal(lobes, direction, unshadowed.blur, *metal_view[1:])


@formula
def _place_on_square(batch: Batch, packet: int, ray: int, own: bool) -> tuple[Lanes, ...]:
    """Return one of the packet's own points on the area light if `own`, or else one of four Gauss points."""
    point = place_on_light(batch, ray_rows(batch, packet)[0] + (ray >> 1) * own, AREA)
    gauss = 1 / math.sqrt(3), lanes(1 - (ray & 2)) / math.sqrt(3)
    return tuple(select(own, a, b) * (1 - 2 * (ray & 1)) for a, b in zip(point, gauss, strict=True))


@formula
def _point_reflectance(
    lobes: tuple[Lobe, Lobe],
    metal_view: _MetalView,
    seen: Emitter,
    flat: Vector,
    place: tuple[Lanes, Lanes],
    free: Mask,
) -> Vector:
    """Return what the lobes reflect from one point of the area light, and what arrives in the free lanes."""
    to_point = point_on(seen, *place)
    per_distance = 1.0 / sqrt(dot(to_point, to_point))
    x, y, z = scale(_in_frame(metal_view.frame, to_point), per_distance)
    arrived = -dot(seen.centre, seen.axis) * per_distance * (per_distance * per_distance)
    reflectance = metal(lobes, (x, y, maximum(z, GRAZING)), lanes(0.0), *metal_view[1:])
    reaches = free & (z > 0.0) & (dot(flat, to_point) > 0.0)
    return scale((*reflectance, 1.0), select(reaches, arrived, 0.0))


@formula
def _fraction_above(seen: Emitter, flat: Vector) -> Lanes:
    """Return roughly the fraction of a light above a triangle's plane. Cycles' metal reflects only that."""
    height, spread = height_range(seen, flat)
    return clamp(0.5 + height / (1.3 * spread + 1e-20), 0.0, 1.0)


@formula
def _spacing2(x: Lanes, y: Lanes, covered: Mask) -> Lanes:
    """Return the squared distance from each lane's point to the second nearest of the others."""
    nearest = second = lanes(math.inf)
    x = select(covered, x, math.inf)
    for turn in range(1, WIDTH):
        across, up = (part - pick(part, part, (i ^ turn for i in range(WIDTH))) for part in (x, y))
        distance2 = across * across + up * up
        nearest, second = minimum(distance2, nearest), minimum(maximum(distance2, nearest), second)
    return second


@formula
def _widen_light(point: _Point, seen: Emitter) -> Emitter:
    """Stretch a light as far as the mirror direction turns from one of a pixel's samples to the next.

    A highlight that is smaller than their spacing would otherwise flicker, as it meets one or misses all.
    """
    weight = select(point.covered, 1.0, 0.0)
    per_count, radius2 = 1.0 / lanes(lane_sum(weight)), dot(seen.across, seen.across)
    x, y = (
        select(point.covered, dot(_mirror_direction(point), half), 0.0) for half in (seen.across, seen.up)
    )
    x, y = ((part - lane_sum(part) * per_count) * weight for part in (x, y))
    # The covariance of where the samples look, in the light's radii, adds to the light's own.
    per_radius2 = dot(seen.centre, seen.centre) / (radius2 * radius2)
    gain = _WIDENING * per_count * per_radius2
    xx, xy, yy = (gain * lane_sum(product) for product in (x * x, x * y, y * y))
    # Across a crease or an outline, the samples look in two directions, and those on each side are dense.
    most = minimum(_SPACINGS * per_radius2 * _spacing2(x, y, point.covered), _MAX_WIDENING)
    limit = minimum(most / (xx + yy + 1e-9), 1.0)
    xx, xy, yy = 1.0 + xx * limit, xy * limit, 1.0 + yy * limit
    root = sqrt(xx * yy - xy * xy)  # with which the matrix's square root has a closed form
    per = 1.0 / sqrt(xx + yy + 2.0 * root)
    return seen._replace(
        across=offset_on(seen, (xx + root) * per, xy * per), up=offset_on(seen, xy * per, (yy + root) * per)
    )


@formula
def _is_near_highlight(lobe: Lobe, point: _Point, seen: Emitter, radii: float) -> Mask:
    """Return whether a light's centre is near the mirror direction.

    Both sides of the comparison are chord lengths times the distance.
    """
    distance = sqrt(dot(seen.centre, seen.centre))
    miss = add_scaled(seen.centre, _mirror_direction(point), -distance)
    radius = sqrt(maximum(dot(seen.across, seen.across), dot(seen.up, seen.up)))
    reach = radius * radii + distance * (4 * lobe[1])
    return dot(miss, miss) < reach * reach


@formula
def _light_in_frame(metal_view: _MetalView, seen: Emitter) -> Emitter:
    return Emitter(*(_in_frame(metal_view.frame, each) for each in seen))


@formula
def _reflectance_per_facet(lobe: Lobe, metal_view: _MetalView, light: int, local: Emitter) -> Lanes:
    """Return the sharp lobe's mean reflectance over a light, divided by the fraction of reflecting facets."""
    direction, view = unit(local.centre), metal_view.to_eye
    spanned = cross(local.across, local.up)
    area = sqrt(dot(spanned, spanned)) * by_light(light, math.pi, 4.0, math.pi)
    per_area = dot(local.centre, local.centre) / (area * maximum(abs(dot(direction, local.axis)), GRAZING))
    # From facets to directions: dω(light) = 4 (view · half) dω(half).
    half, cosine = add(direction, view), maximum(direction[2], GRAZING)
    masking = metal_view.sharp_masking * cosine + ggx_masking(lobe, direction) * view[2]
    return dot(half, half) * cosine / ((cosine + view[2]) * masking) * per_area


@subroutine
def shade_metal(batch: Batch, appearance: Appearance) -> None:
    """Compute the radiance of a batch of points on a metal object."""
    lobes = metal_lobes(lanes(appearance.roughness))
    for packet in range(len(batch.packets)):
        point, radiance = _point(batch, packet, appearance), zero()
        flat = load_vector(batch.points, packet, FLAT_NORMAL)
        sunk = 0.01 - dot(_mirror_direction(point), flat)
        if bits(point.covered & (sunk > 0.0)):
            point = _bend_normal(point, flat, sunk)
        metal_view = _metal_view(lobes, point, appearance.box)
        for light in range(LIGHTS):
            lit_lanes = lanes_for(batch, packet, LIT, light)
            if not lit_lanes:
                continue
            seen = emitter(appearance.lights, light, point.position)
            if light == AREA:  # which is wider than the others, and mostly seen at a slant
                shadowed = lanes_for(batch, packet, SHADOWED, light)
                own = (shadowed | lanes_for(batch, packet, CROSSED, light)) != 0 or not batch.are_blocks
                sums, rays = zero(), 2 * ray_rows(batch, packet)[1] if own else 4
                for ray in range(rays):
                    free = to_mask(lit_lanes) & ~is_blocked(batch, packet, light, ray >> 1, ray & 1)
                    place = _place_on_square(batch, packet, ray, own)
                    sums = add(sums, _point_reflectance(lobes, metal_view, seen, flat, place, free))
                broad, sharp, arrived = sums[0] / sums[2], sums[1] / sums[2], sums[2] / rays
            else:
                unshadowed = incidence(light, seen, point.normal)
                arrived = shadowed_irradiance(batch, packet, light, seen, point.normal, unshadowed)
                arrived *= _fraction_above(seen, flat)
                broad, sharp = _mean_reflectance(lobes, metal_view, unshadowed)
            if not batch.are_blocks and bits(
                _is_near_highlight(lobes[1], point, seen, 2.5 * _HIGHLIGHT_RADII)
            ):
                seen = _widen_light(point, seen)
            close = _is_near_highlight(lobes[1], point, seen, _HIGHLIGHT_RADII) & (arrived > 0.0)
            if bits(close):
                local = _light_in_frame(metal_view, seen)
                fraction = reflecting_fraction(lobes[1], local, light == AREA, metal_view.to_eye)
                sharp = select(
                    close, fraction * _reflectance_per_facet(lobes[1], metal_view, light, local), sharp
                )
            reflected = (1 - SHARP_FRACTION) * broad + SHARP_FRACTION * sharp
            radiance = _add_light(radiance, appearance, light, arrived, reflected, 0.0)
        _store_radiance(batch, packet, point, radiance)
