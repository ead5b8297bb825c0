"""The direct renderer's entry point, which draws the teapot scene on one thread."""

import math

import numpy as np
from numpy.typing import NDArray

from identbox.common.errors import InputError, suggest
from identbox.scenes.teapot.direct.camera import stage_camera
from identbox.scenes.teapot.direct.geometry import prepare
from identbox.scenes.teapot.direct.ground_pass import GroundPass
from identbox.scenes.teapot.direct.lights import aim_spotlight, stage_lights
from identbox.scenes.teapot.direct.object_pass import ObjectPass
from identbox.scenes.teapot.direct.placement import PlacedObject
from identbox.scenes.teapot.state import AT_REST, MATERIALS, StagedScene, StageState

# An object farther out than this is beyond the camera's range, and hides no visible part of a light.
_MAX_DISTANCE = 1e4
# Lanes hold the indices of triangles and of their two sides as float32, which is exact up to 2^24.
_MAX_TRIANGLES = 2**23
# The same limit applies to the cells of a shadow grid.
_MAX_RESOLUTION = 2048
# States are built in batches of this size, because Python runs faster while the kernels have not evicted it
# from the processor's caches.
_STATE_BATCH = 64


class DirectRenderer:
    """A renderer for one teapot scene. It reuses its buffers, so each thread needs its own."""

    def __init__(self, scene: StagedScene) -> None:
        if scene.resolution > _MAX_RESOLUTION:
            raise InputError(
                f"The direct renderer cannot draw {scene.resolution} pixels across, only {_MAX_RESOLUTION}.\n"
                "  Lower the resolution, or use --renderer blender."
            )
        self._scene = scene
        self._camera = stage_camera(int(scene.resolution), AT_REST)
        geometries = self._geometries = [prepare(mesh, self._camera.pixel_width) for mesh in scene.meshes]
        self._lights = stage_lights()
        self._ground = GroundPass(self._camera.resolution, geometries, self._lights)
        self._objects = ObjectPass(self._camera.resolution, geometries)
        self._placed: list[PlacedObject] = []

    def compile(self) -> None:
        """Compile the kernels now, so that the time counts as a worker's start-up and not as a hang.

        Kernels that only some images need, such as those of another material, take under a second later.
        """
        self.observe(np.zeros((1, len(self._scene.factors))))

    def observe(self, factors: NDArray[np.float64], material: str | None = None) -> dict[str, NDArray]:
        """Return the scene's output arrays for `factors`, which is [rows, factors]."""
        if not np.isfinite(factors).all():
            row, column = np.argwhere(~np.isfinite(factors))[0]
            name = self._scene.factors[column].name
            raise InputError(f"Cannot render {name} = {factors[row, column]}: factors must be finite.")
        outputs = self._scene.outputs
        result = {name: np.empty((len(factors), *kind.shape), kind.dtype) for name, kind in outputs.items()}
        for start in range(0, len(factors), _STATE_BATCH):
            states = [
                self._scene.state(values, material)
                for values in factors[start : start + _STATE_BATCH].tolist()
            ]
            for row, state in enumerate(states, start):
                self._draw(state, result, row)
        return result

    def _draw(self, state: StageState, result: dict[str, NDArray], row: int) -> None:
        if state.viewpoint != self._camera.viewpoint:
            self._camera = stage_camera(self._camera.resolution, state.viewpoint)
        aim_spotlight(self._lights, state.spot_location, state.spot_target)
        camera, objects, spot_light = self._camera, self._place(state), state.spot_light
        film = self._objects.draw(camera, objects, spot_light)
        self._ground.draw(camera, objects, (state.ground_colour, spot_light), film, result["images"][row])
        self._objects.film_is_empty = True
        if len(result) > 1:
            for name, array in self._objects.passes(camera, objects).items():
                if name in result:
                    result[name][row] = array

    def _place(self, state: StageState) -> list[PlacedObject]:
        count = triangles = 0
        for number, each in enumerate(state.objects, start=1):
            if each.material not in MATERIALS:
                raise InputError(f"Unknown material '{each.material}'. {suggest(each.material, MATERIALS)}")
            geometry = self._geometries[each.mesh]
            if math.hypot(*each.location) < _MAX_DISTANCE + geometry.radius * each.size:
                if count == len(self._placed):
                    self._placed.append(PlacedObject())
                self._placed[count].place(each, geometry, number, triangles, self._camera, self._lights)
                count, triangles = count + 1, triangles + geometry.count
        if triangles > _MAX_TRIANGLES:
            raise InputError(
                f"The objects have {triangles:,} triangles, and the direct renderer draws at most "
                f"{_MAX_TRIANGLES:,}.\n"
                "  Simplify the meshes, or use --renderer blender."
            )
        return self._placed[:count]
