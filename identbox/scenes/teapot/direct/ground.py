"""Shading of the ground, and compositing of the objects over it into the finished image.

Unshadowed light changes slowly, so it is computed on some lines of the image and interpolated between.
Left and right of all shadows, objects and the spotlight, even the finished colours are interpolated.
"""

import math
from functools import reduce
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from identbox.scenes.teapot.direct.camera import CLIP_END, Camera
from identbox.scenes.teapot.direct.compiler import subroutine
from identbox.scenes.teapot.direct.film import composite, encode
from identbox.scenes.teapot.direct.formulas import formula
from identbox.scenes.teapot.direct.ground_shadows import MARGIN
from identbox.scenes.teapot.direct.irradiance import incidence
from identbox.scenes.teapot.direct.lanes import (
    WIDTH,
    Lanes,
    bits,
    floor,
    get_lane,
    lanes,
    maximum,
    minimum,
    multiply_add,
    ramp,
    select,
    to_int,
)
from identbox.scenes.teapot.direct.lights import (
    AREA,
    LIGHTS,
    SUN,
    Emitter,
    emitter,
    peak_intensity,
)
from identbox.scenes.teapot.direct.materials import rubber, rubber_lobes, rubber_view
from identbox.scenes.teapot.direct.memory import FloatTable, IntTable, at, load, store, store_bytes, zeros
from identbox.scenes.teapot.direct.raster import Window
from identbox.scenes.teapot.direct.vectors import (
    Vector,
    clamp,
    dot,
    load_vector,
    store_vector,
    subtract,
    transform,
    translation,
    unit,
)
from identbox.scenes.teapot.stage import stage

# The light is computed on about this many lines of the image.
_LIT_LINES = 32
_FILTER_WIDTH = stage().camera.filter_width

# An image line's position in each light's map and among the lit lines: a row, and the fraction of the way to
# the next row.
_Places: TypeAlias = tuple[tuple[int, Lanes], ...]


class Lighting(NamedTuple):
    """The ground's lighting as one camera sees it, without shadows or the spotlight's cone."""

    from_screen: FloatTable
    inverse_depth: FloatTable
    edges: FloatTable
    lines: IntTable  # [1, n]: those that are lit, from the first to one past the last
    above: IntTable  # [1, size]: for each line, the place in `lines` of the lit one at or above it
    # A row for each lit line. For each eight pixels and each light, lanes of its coloured and its grey part.
    terms: FloatTable
    bare: FloatTable  # scratch: the lit lines under the sun and the area light alone, in sRGB


class Shadows(NamedTuple):
    """The square root of the fraction of each light that reaches the ground, on every `step`-th line.

    Interpolating the fraction itself would leave a bright ring around the core of a shadow.
    """

    maps: tuple[FloatTable, ...]
    steps: tuple[int, ...]


def new_lighting(camera: Camera) -> Lighting:
    """Return the lighting tables for a camera. `light_ground` then fills in their terms."""
    size, (_, slope, top) = camera.resolution, camera.ground_inverse_depth[0].tolist()
    step, every = math.ceil(size / _LIT_LINES), np.arange(size + 1, dtype=np.int32)
    # Just below the horizon, the light changes fast.
    chosen = (every % step == 0) | (abs(top + slope * (every - 2 * step)) < 2.5 * step * slope)
    chosen[-1] = True
    lines, above = every[chosen], np.cumsum(chosen[:-1], dtype=np.int32) - 1
    terms = zeros(len(lines), math.ceil(size / WIDTH) * WIDTH * 2 * LIGHTS)
    return Lighting(
        camera.from_screen,
        camera.ground_inverse_depth,
        camera.ground_edges,
        lines[None],
        above[None],
        terms,
        zeros(len(lines), terms.shape[1] // 2),
    )


@formula
def _terms_column(x: int, light: int) -> int:
    return 2 * (LIGHTS * x + light * WIDTH)


@formula
def _seen_at(lighting: Lighting, x: int, y: int, lights: FloatTable, light: int) -> tuple[Emitter, Vector]:
    """Return a light as seen from the ground under eight pixels, and the directions to the camera."""
    depth = 1.0 / maximum(
        lanes(y) * at(lighting.inverse_depth, 0, 1) + at(lighting.inverse_depth, 0, 2), 1 / CLIP_END
    )
    position = transform(lighting.from_screen, ((ramp() + x) * depth, y * depth, depth))
    return emitter(lights, light, position), unit(subtract(translation(lighting.from_screen), position))


@formula
def _reflected(light: int, seen: Emitter, view: Vector) -> tuple[Lanes, Lanes]:
    """Return the coloured and grey reflected light. The spotlight's cone is applied later, by its map."""
    lobes, lit = rubber_lobes(lanes(1.0)), incidence(light, seen, (lanes(0.0), lanes(0.0), lanes(1.0)))
    terms = rubber(
        lobes, rubber_view(lobes, view[2], lanes(1.0)), lit.cosine, dot(lit.direction, view), lit.blur
    )
    irradiance = peak_intensity(light) * lit.irradiance / lit.cosine
    # Finite, so that a term from an earlier image vanishes where no light arrives.
    return tuple(clamp(term * irradiance, 0.0, 1e9) for term in terms)


@subroutine
def light_ground(lighting: Lighting, lights: FloatTable, light: int, window: Window) -> None:
    """Compute a light's terms for the pixels of a window."""
    size = lighting.above.shape[1]
    left, top, right, bottom = (
        maximum(window[0], 0),
        clamp(window[1], 0, size - 1),
        minimum(window[2], size),
        clamp(window[3], 1, size),
    )
    for line in range(at(lighting.above, 0, top), at(lighting.above, 0, bottom - 1) + 2):
        for x in range(left & -WIDTH, right, WIDTH):
            seen, view = _seen_at(lighting, x, at(lighting.lines, 0, line), lights, light)
            coloured, grey = _reflected(light, seen, view)
            store(lighting.terms, line, _terms_column(x, light), coloured)
            store(lighting.terms, line, _terms_column(x, light) + WIDTH, grey)


@formula
def _interpolate(table: FloatTable, place: tuple[int, Lanes], column: int) -> Lanes:
    upper = load(table, place[0], column)
    return multiply_add(load(table, place[0] + 1, column) - upper, place[1], upper)


@formula
def _places(lighting: Lighting, shadows: Shadows, y: int) -> _Places:
    line = at(lighting.above, 0, y)
    upper, lower = at(lighting.lines, 0, line), at(lighting.lines, 0, line + 1)
    rows = [lanes(y) / step for step in shadows.steps]
    return *((to_int(get_lane(row, 0)), row - floor(row)) for row in rows), (
        line,
        lanes(y - upper) / (lower - upper),
    )


@formula
def _visible_roots(shadows: Shadows, places: _Places, x: int) -> Vector:
    return tuple(_interpolate(shadows.maps[light], places[light], MARGIN + x) for light in range(LIGHTS))


@formula
def _is_bare(shadows: Shadows, places: _Places, x: int) -> bool:
    """Return whether eight pixels are outside all shadows and outside the spotlight's cone."""
    sun, area, spot = _visible_roots(shadows, places, x)
    return bits(minimum(sun, area) - spot < 1.0) == 0


@formula
def _shade(
    lighting: Lighting, shadows: Shadows, places: _Places, x: int, colours: tuple[Vector, Vector]
) -> Vector:
    (sun, area, spot), (sun_grey, area_grey, spot_grey) = (
        [
            root * root * _interpolate(lighting.terms, places[-1], _terms_column(x, light) + part)
            for light, root in enumerate(_visible_roots(shadows, places, x))
        ]
        for part in (0, WIDTH)
    )
    return tuple(
        multiply_add(
            multiply_add(spot, albedo, spot_grey),
            tint,
            multiply_add(sun + area, albedo, sun_grey + area_grey),
        )
        for albedo, tint in zip(*colours, strict=True)
    )


@formula
def _encode_bare(lighting: Lighting, line: int, x: int, colour: Vector) -> None:
    coloured, grey = (
        sum(load(lighting.terms, line, _terms_column(x, light) + part) for light in (SUN, AREA))
        for part in (0, WIDTH)
    )
    store_vector(lighting.bare, line, 3 * x, tuple(encode(coloured * albedo + grey) for albedo in colour))


@formula
def _put_bare(lighting: Lighting, places: _Places, x: int, y: int, image: NDArray[np.uint8]) -> None:
    store_bytes(
        image, y, 3 * x, tuple(_interpolate(lighting.bare, places[-1], 3 * x + i * WIDTH) for i in range(3))
    )


@formula
def _put_encoded(line: FloatTable, x: int, y: int, image: NDArray[np.uint8]) -> None:
    store_bytes(image, y, 3 * x, tuple(map(encode, load_vector(line, 0, 3 * x))))


@formula
def edge_distance(edges: FloatTable, x: Lanes, y: int) -> Lanes:
    """Return the distance from the ground's nearest edge, in widths of the pixel filter."""
    distances = (
        x * at(edges, edge, 0) + (lanes(y) * at(edges, edge, 1) + at(edges, edge, 2)) for edge in range(4)
    )
    return reduce(minimum, distances) * (1 / _FILTER_WIDTH)


@formula
def _fade_to_sky(edges: FloatTable, x: int, y: int, ground: Vector) -> Vector:
    """Blacken the sky beyond the ground's edges."""
    t = clamp(edge_distance(edges, ramp() + x, y), -1.0, 1.0)
    # The integral of (1 - t²)⁵, which has nearly the pixel filter's shape.
    u = t * t
    series = 1.0 + u * (-5 / 3 + u * (2.0 + u * (-10 / 7 + u * (5 / 9 - u * (1 / 11)))))
    return tuple(select(t > -1.0, part * (0.5 + t * series * (693 / 512)), 0.0) for part in ground)


@subroutine
def finish_image(
    lighting: Lighting,
    shadows: Shadows,
    colours: tuple[Vector, Vector],
    film: tuple[FloatTable, Window],
    line: FloatTable,  # scratch
    image: NDArray[np.uint8],
) -> None:
    """Write the finished image, line by line. `colours` has the ground's and the spotlight's colour."""
    size, (objects, (left, top, right, bottom)) = len(image), film
    for lit in range(len(lighting.bare)):
        for x in range(0, size, WIDTH):
            _encode_bare(lighting, lit, x, colours[0])
    for y in range(size):
        places, start, stop = _places(lighting, shadows, y), 0, size + WIDTH - 1 & -WIDTH
        first, last = maximum(left - 1, 0) & -WIDTH, minimum(right + 1, size)  # what the objects reach
        if (y < top - 1) | (bottom < y):
            first, last = stop, 0
        # The ground is convex, so a line whose ends lie on it does so all along.
        leaves_ground = bits(edge_distance(lighting.edges, ramp() * (size / (WIDTH - 1)), y) < 1.0) != 0
        if not leaves_ground:
            while start < minimum(first, stop) and _is_bare(shadows, places, start):
                _put_bare(lighting, places, start, y, image)
                start += WIDTH
            while stop - WIDTH >= maximum(last, start) and _is_bare(shadows, places, stop - WIDTH):
                stop -= WIDTH
                _put_bare(lighting, places, stop, y, image)
        for x in range(start, stop, WIDTH):
            ground = _shade(lighting, shadows, places, x, colours)
            store_vector(
                line, 0, 3 * x, _fade_to_sky(lighting.edges, x, y, ground) if leaves_ground else ground
            )
        for x in range(first, last, WIDTH):
            store_vector(line, 0, 3 * x, composite(objects, x, y, load_vector(line, 0, 3 * x)))
        for x in range(start, stop, WIDTH):
            _put_encoded(line, x, y, image)
