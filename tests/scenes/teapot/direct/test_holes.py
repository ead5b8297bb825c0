"""Leaving out the backs of triangles changes nothing that can be seen."""

from dataclasses import replace

import numpy as np
import pytest
from scenes.teapot.direct.stagings import MESHES, Painter, bowl, cube, make_object, make_state

from identbox.scenes.teapot.direct import holes
from identbox.scenes.teapot.direct.geometry import prepare
from identbox.scenes.teapot.meshes import Mesh, grid_triangles, weld
from identbox.scenes.teapot.shapes import built_in_shape


def flipped(mesh):
    return Mesh(mesh.vertices, mesh.triangles[:, ::-1])


def joined(first, second, shift=(0, 0, 0)):
    vertices = np.concatenate([first.vertices, second.vertices + shift])
    return Mesh(vertices, np.concatenate([first.triangles, second.triangles + len(first.vertices)]))


def tube(turn=2 * np.pi):
    along, around = np.meshgrid(np.linspace(-1.5, 1.5, 3), np.linspace(0, turn, 17), indexing="ij")
    points = np.stack([np.cos(around), np.sin(around), along], axis=-1).reshape(-1, 3)
    return facing_out(weld(points, grid_triangles(3, 17)))


def facing_out(mesh):
    return mesh if np.linalg.det(mesh.vertices[mesh.triangles]).sum() > 0 else flipped(mesh)


# Each mesh, and the number of its holes that can be seen, or None if it is not solid.
CASES = {
    "teapot": (MESHES["teapot"], 3),
    "chair of overlapping boxes": (built_in_shape("chair").mesh, 0),
    "boot": (built_in_shape("boot").mesh, 0),
    "bowl with a cube in it": (joined(facing_out(bowl()), facing_out(cube(0.4)), (0, 0, -1.2)), 1),
    "tube above a cube": (joined(tube(), facing_out(cube(0.8)), (0, 0, -2.6)), 2),
    "half a tube": (tube(np.pi), None),
    "bowl inside out": (flipped(facing_out(bowl())), None),
    "one of two cubes inside out": (joined(cube(0.8), flipped(cube(0.7)), (0, 0, 2)), None),
    "scrambled": (MESHES["scrambled"], None),
}


@pytest.mark.parametrize("name", CASES)
def test_the_holes_are_found_and_every_pose_looks_as_with_all_triangles(name, monkeypatch):
    mesh, count = CASES[name]
    found = prepare(mesh, 0.2).holes
    assert (len(found.discs) if found.is_solid else None) == count
    paint = Painter(64, meshes=(mesh,))
    monkeypatch.setattr(holes, "_MAX_TRIANGLES", 0)
    paint_all = Painter(64, meshes=(mesh,))
    for euler in np.random.default_rng(0).uniform(-np.pi, np.pi, (30, 3)):
        state = make_state(replace(make_object("cube", (1, 0, 3), tuple(euler)), mesh=0))
        frame, expected = paint(state), paint_all(state)
        np.testing.assert_array_equal(frame["masks"], expected["masks"])
        np.testing.assert_allclose(frame["depth"], expected["depth"], rtol=1e-5)
        # A sample on an edge may take the other triangle.
        assert np.mean((frame["images"] - expected["images"].astype(float)) ** 2) < 0.1
