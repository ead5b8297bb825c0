"""Scenes with any meshes in any places, and the ones that `cycles/` has pictures of."""

from dataclasses import dataclass

import numpy as np

from identbox.rendering.scene import Output
from identbox.scenes.teapot.direct.renderer import DirectRenderer
from identbox.scenes.teapot.meshes import Mesh, grid_triangles, teapot_mesh, weld
from identbox.scenes.teapot.stage import stage
from identbox.scenes.teapot.state import ObjectState, StageState

GROUND = stage().ground.height
SPOT = (0.0, stage().spotlight.orbit_radius, stage().spotlight.height)


def cube(half=1.2):
    """Twelve triangles, with a crease at every edge."""
    face = np.array([[-1, -1, 1], [-1, 1, 1], [1, -1, 1], [1, 1, 1]], float)[[0, 2, 1, 3]]
    faces = [np.roll(side, axis, axis=1) for axis in range(3) for side in (face, face * [-1, 1, -1])]
    triangles = [grid_triangles(2, 2) + 4 * number for number in range(6)]
    return Mesh(np.concatenate(faces) * half, np.concatenate(triangles).astype(np.int32))


def torus(rings=48, segments=24):
    around, tube = np.meshgrid(*(np.linspace(0, 2 * np.pi, n + 1) for n in (rings, segments)))
    radius = 1.5 + 0.6 * np.cos(tube)
    points = np.stack([radius * np.cos(around), radius * np.sin(around), 0.6 * np.sin(tube)], axis=-1)
    return weld(points.reshape(-1, 3), grid_triangles(segments + 1, rings + 1))


def bowl():
    """One open sheet, whose inside is the back of its triangles."""
    around, down = np.meshgrid(np.linspace(0, 2 * np.pi, 33), np.linspace(-np.pi / 2, 0, 11))
    points = np.stack([np.cos(down) * np.cos(around), np.cos(down) * np.sin(around), np.sin(down)], axis=-1)
    return weld(2 * points.reshape(-1, 3), grid_triangles(11, 33))


def scrambled(mesh, seed=0):
    """Every triangle on vertices of its own, and half of them wound the other way."""
    corners = mesh.vertices[mesh.triangles]
    flipped = np.random.default_rng(seed).random(len(corners)) < 0.5
    corners[flipped] = corners[flipped, ::-1]
    return Mesh(corners.reshape(-1, 3), np.arange(corners.size // 3, dtype=np.int32).reshape(-1, 3))


MESHES = {
    "teapot": teapot_mesh(),
    "cube": cube(),
    "torus": torus(),
    "bowl": bowl(),
    "scrambled": scrambled(torus(16, 8)),
}


def make_object(mesh, location, euler=(0.4, 0.9, 0.3), material="rubber", colour=(1.0, 0.45, 0.1)):
    return ObjectState(list(MESHES).index(mesh), location, euler, colour, material)


def make_state(*objects, target=None):
    return StageState(objects, SPOT, target or objects[0].location, (1.0, 0.8, 0.4), (0.4, 0.7, 1.0))


STAGINGS = {
    "cube": make_state(make_object("cube", (0, 0, 2))),
    "metal_torus": make_state(make_object("torus", (1, 0, 2), material="metal")),
    "open_bowl": make_state(make_object("bowl", (0, 1, 3), (0.2, 0.7, 0))),
    "scrambled_winding": make_state(make_object("scrambled", (1, -1, 2))),
    "one_above_another": make_state(
        make_object("teapot", (0, 0, 0), (0, 0, 1)),
        make_object("torus", (0, 1, 3.5), material="metal", colour=(0.1, 1.0, 0.3)),
    ),
    "intersecting": make_state(
        make_object("cube", (1, 0, 2)), make_object("teapot", (1, 1, 2.8), colour=(0.2, 0.3, 1.0))
    ),
    "through_the_ground": make_state(
        make_object("teapot", (0, 1, GROUND + 0.3)), make_object("cube", (2, -4, GROUND))
    ),
    "around_the_area_light": make_state(make_object("teapot", (0.3, 0, 6.8))),
    "ring_around_the_spotlight": make_state(make_object("torus", (0, 4, 10), (0.9, 0, 0)), target=(0, 0, 0)),
    "around_the_camera": make_state(make_object("torus", (7.4, 0, 7.6), (0, 0.5, 0)), target=(0, 0, 0)),
    "spotlight_sideways": make_state(
        make_object("teapot", (-8, -9, 7)), make_object("cube", (-6, 0, -2)), target=(-20, -9, 5)
    ),
    "out_of_frame": make_state(make_object("teapot", (9, 0, 0)), make_object("teapot", (-3, 2, 14))),
}


@dataclass
class Staging:
    """Stands in for a scene. Its one factor picks one of its states."""

    states: list
    resolution: int
    meshes: tuple = tuple(MESHES.values())
    objects: int = 3

    @property
    def outputs(self):
        size = (self.resolution, self.resolution)
        return {
            "images": Output((*size, 3), "uint8"),
            "masks": Output(size, "uint8"),
            "depth": Output(size, "float32"),
        }

    def state(self, raw, material):
        return self.states[int(raw[0])]


class Painter:
    """Renders one state after another with the same renderer."""

    def __init__(self, resolution, meshes=None):
        self._scene = Staging([], resolution, meshes or tuple(MESHES.values()))
        self._renderer = DirectRenderer(self._scene)

    def __call__(self, state):
        self._scene.states = [state]
        return {name: array[0] for name, array in self._renderer.observe(np.zeros((1, 1))).items()}
