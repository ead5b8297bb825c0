"""The metal's sharp lobe, integrated in closed form over a light that is several times wider than it.

Divided by alpha, GGX's microfacet slopes s have the density 1 / (π (1 + |s|²)²). That is also the density of
the form factor for a plane at height 1. So the fraction of facets that reflect a polygon is given by
Lambert's formula for a polygon's form factor, applied to the slopes that reflect its corners, as in Heitz et
al. (2016).
"""

import math

from identbox.scenes.teapot.direct.compiler import inline
from identbox.scenes.teapot.direct.formulas import formula
from identbox.scenes.teapot.direct.lanes import Lanes, lanes, maximum, minimum, select, sqrt
from identbox.scenes.teapot.direct.lights import Emitter, point_on
from identbox.scenes.teapot.direct.materials import Lobe
from identbox.scenes.teapot.direct.vectors import Vector, dot, polynomial, unit

# A disc counts as an octagon of its area.
_OCTAGON_RADIUS = math.sqrt(math.pi / (2 * math.sqrt(2)))
_EIGHTH_TURN = math.sqrt(0.5)  # its cosine and its sine
_ARC_COSINE = (
    *(1.5707963050, -0.2145988016, 0.0889789874, -0.0501743046),
    *(0.0308918810, -0.0170881256, 0.0066700901, -0.0012624911),
)


@formula
def _facet(lobe: Lobe, light: Emitter, x: float, y: float, view: Vector) -> Vector:
    """Return the normal that reflects a corner of the light, in the space where the lobe has alpha 1."""
    a, b, c = unit(point_on(light, lanes(x), lanes(y)))
    return unit(((a + view[0]) * (1 / lobe[0]), (b + view[1]) * (1 / lobe[1]), maximum(c + view[2], 1e-4)))


@formula
def _arc_over_sine(cosine: Lanes) -> Lanes:
    """Return θ / sin θ, using the arc cosine of Abramowitz and Stegun, formula 4.4.46."""
    x = minimum(abs(cosine), 1.0)
    series = polynomial(x, _ARC_COSINE)
    obtuse = math.pi / sqrt(maximum(1.0 - x, 1e-7)) - series
    return select(cosine < 0.0, obtuse, series) / sqrt(1.0 + x)


@formula
def _swept(a: Vector, b: Vector) -> Lanes:
    return _arc_over_sine(dot(a, b)) * (a[0] * b[1] - a[1] * b[0])


@inline
def reflecting_fraction(lobe: Lobe, light: Emitter, is_square: bool, view: Vector) -> Lanes:
    """Return the fraction of the lobe's facets that reflect the light to the camera.

    All vectors are in the surface's frame.
    """
    if is_square:
        corners, x, y, cosine, sine = 4, 1.0, 1.0, 0.0, 1.0
    else:
        corners, x, y, cosine, sine = 8, _OCTAGON_RADIUS, 0.0, _EIGHTH_TURN, _EIGHTH_TURN
    previous, swept = _facet(lobe, light, x, y, view), lanes(0.0)
    for _ in range(corners):
        x, y = cosine * x - sine * y, sine * x + cosine * y
        facet = _facet(lobe, light, x, y, view)
        previous, swept = facet, swept + _swept(previous, facet)
    return abs(swept) * (0.5 / math.pi)
