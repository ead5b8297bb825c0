"""A beam finds the triangles that shade it, however many leaves and pages they fill."""

from dataclasses import replace

import numpy as np
import pytest
from scenes.teapot.direct.stagings import Painter, make_object, make_state, torus

from identbox.scenes.teapot.direct import geometry, leaves


def quartered(corners):
    """The same surface, with four triangles for each."""
    a, b, c = corners.transpose(1, 0, 2)
    ab, bc, ca = (a + b) / 2, (b + c) / 2, (c + a) / 2
    return np.concatenate(
        [np.stack(each, 1) for each in ((a, ab, ca), (ab, b, bc), (ca, bc, c), (ab, bc, ca))]
    )


def shadows(mesh):
    """Images of a ring that shades itself, and of one that shades another."""
    paint, images = Painter(64, meshes=(mesh,)), []
    for euler in np.random.default_rng(0).uniform(-np.pi, np.pi, (8, 3)):
        ring = replace(make_object("torus", (1, 0, 2), tuple(euler)), mesh=0)
        for rings in ([ring], [ring, replace(ring, location=(1, 0.5, 5), size=0.7)]):
            images.append(paint(make_state(*rings))["images"])
    return np.array(images, int)


# Horizons leave out what lies below a triangle's plane. That shows faintly where a coarse mesh turns away
# from a light. A mesh of five pages has no horizons.
@pytest.mark.parametrize(("splits", "pages", "levels"), [(0, 1, 6), (1, 2, 6), (2, 5, 0)])
def test_smaller_triangles_cast_the_same_shadows(splits, pages, levels, monkeypatch):
    monkeypatch.setattr(geometry, "_TOLERANCE", 0.0)
    mesh, caster, casters = torus(24, 12), geometry._caster, []
    with monkeypatch.context() as patch:
        patch.setattr(leaves, "_MAX_HORIZON_LEAVES", 0)
        expected = shadows(mesh)

    def finer(corners, *others):
        for _ in range(splits):
            corners = quartered(corners)
        casters.append(caster(corners, *others))
        return casters[-1]

    monkeypatch.setattr(geometry, "_caster", finer)
    assert np.abs(shadows(mesh) - expected).max() <= levels
    assert casters[0].pages == pages

    monkeypatch.setattr(geometry, "_caster", lambda corners, *others: caster(corners[:1], *others))
    assert np.abs(shadows(mesh) - expected).max() > 100


@pytest.mark.parametrize("count", [1, 8, 9, 8 * leaves.PAGE + 3])
def test_every_triangle_is_in_a_leaf(count):
    corners = np.random.default_rng(count).normal(size=(count, 3, 3))
    grouped = leaves.group_into_leaves(corners)
    assert len(grouped) == -(-count // 8) * 8
    np.testing.assert_array_equal(np.unique(grouped, axis=0), np.unique(corners, axis=0))
