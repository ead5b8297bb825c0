"""The direct renderer's entry point, which draws the teapot scene on one thread."""

import itertools
import math
from collections.abc import Sequence
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from identbox.common.errors import InputError, suggest
from identbox.scenes.teapot.direct import buffers, pipeline
from identbox.scenes.teapot.direct.camera import Camera, stage_camera
from identbox.scenes.teapot.direct.film import new_film
from identbox.scenes.teapot.direct.geometry import prepare
from identbox.scenes.teapot.direct.ground import Lighting, new_lighting
from identbox.scenes.teapot.direct.lanes import WIDTH
from identbox.scenes.teapot.direct.lights import stage_lights
from identbox.scenes.teapot.direct.placement import POSE_COLUMNS, new_slots, pose_row
from identbox.scenes.teapot.direct.stacks import stack
from identbox.scenes.teapot.state import AT_REST, MATERIALS, StagedScene, StageState, Viewpoint

# An object farther out than this is beyond the camera's range, and hides no visible part of a light.
_MAX_DISTANCE = 1e4
# Lanes hold the indices of triangles and of their two sides as float32, which is exact up to 2^24.
_MAX_TRIANGLES = 2**23
# The same limit applies to the cells of a shadow grid.
_MAX_RESOLUTION = 2048
# A kernel cannot be interrupted, so one call draws at most this many images, and at most this many pixels.
_RUN_IMAGES, _RUN_PIXELS = 64, _MAX_RESOLUTION**2


class DirectRenderer:
    """A renderer for one teapot scene. It reuses its buffers, so each thread needs its own."""

    def __init__(self, scene: StagedScene) -> None:
        if scene.resolution > _MAX_RESOLUTION:
            raise InputError(
                f"The direct renderer cannot draw {scene.resolution} pixels across, only {_MAX_RESOLUTION}.\n"
                "  Lower the resolution, or use --renderer blender."
            )
        self._scene, self._size = scene, int(scene.resolution)
        pixel_width = stage_camera(self._size, AT_REST).pixel_width
        geometries = [prepare(mesh, pixel_width) for mesh in scene.meshes]
        self._extents = [(len(mesh.triangles), mesh.radius) for mesh in geometries]
        self._tables = (
            stack(geometries),
            new_slots(scene.objects, geometries),
            stage_lights(),
            buffers.new_raster_buffers(self._size),
            buffers.new_shading_buffers(self._size, geometries),
            buffers.new_ground_buffers(self._size, geometries),
            new_film(self._size),
        )
        # The last camera at the default viewpoint (True) and at another (False), as views often alternate.
        self._cameras: dict[bool, tuple[Viewpoint, Camera, Lighting]] = {}

    def compile(self) -> None:
        """Compile the kernels now, so that the time counts as a worker's start-up and not as a hang."""
        self.observe(np.zeros((1, len(self._scene.factors))))

    def observe(self, factors: NDArray[np.float64], material: str | None = None) -> dict[str, NDArray]:
        """Return the scene's output arrays for `factors`, which is [rows, factors]."""
        if not np.isfinite(factors).all():
            row, column = np.argwhere(~np.isfinite(factors))[0]
            name = self._scene.factors[column].name
            raise InputError(f"Cannot render {name} = {factors[row, column]}: factors must be finite.")
        wanted, size, done = self._scene.outputs, self._size, 0
        lines, width = len(factors) * size, math.ceil(size / WIDTH) * WIDTH
        pass_lines = lines if len(wanted) > 1 else 0
        images = np.empty((lines, 3 * width), np.uint8)
        masks, depth = np.zeros((pass_lines, width), np.uint8), np.empty((pass_lines, width), np.float32)
        count = min(_RUN_IMAGES, _RUN_PIXELS // size**2)
        for start in range(0, len(factors), count):
            states = [self._scene.state(row, material) for row in factors[start : start + count].tolist()]
            for viewpoint, group in itertools.groupby(states, attrgetter("viewpoint")):
                run = list(group)
                self._draw(viewpoint, run, pipeline.Outputs(images[done:], masks[done:], depth[done:]))
                done += len(run) * size
        arrays: dict[str, NDArray] = {
            "images": images.reshape(lines, width, 3),
            "masks": masks,
            "depth": depth,
        }
        return {
            name: np.ascontiguousarray(array[:, :size]).reshape(len(factors), *wanted[name].shape)
            for name, array in arrays.items()
            if name in wanted
        }

    def _draw(self, viewpoint: Viewpoint, states: Sequence[StageState], out: pipeline.Outputs) -> None:
        shots = []
        poses: list[tuple[float, ...]] = []
        for state in states:
            first = len(poses)
            poses += self._poses(state)
            shots.append(pipeline.shot_row(state, first, len(poses)))
        last = self._cameras.get(viewpoint == AT_REST)
        if last and last[0] == viewpoint:
            _, camera, lighting = last
        else:
            camera, last = stage_camera(self._size, viewpoint), None
            lighting = new_lighting(camera)
        tables = np.array(shots, np.float64), np.array(poses, np.float64).reshape(-1, POSE_COLUMNS)
        pipeline.draw(*tables, camera, lighting, last is None, *self._tables, out)
        self._cameras[viewpoint == AT_REST] = viewpoint, camera, lighting

    def _poses(self, state: StageState) -> list[tuple[float, ...]]:
        poses, triangles = [], 0
        for number, each in enumerate(state.objects, start=1):
            if each.material not in MATERIALS:
                raise InputError(f"Unknown material '{each.material}'. {suggest(each.material, MATERIALS)}")
            count, radius = self._extents[each.mesh]
            if math.hypot(*each.location) < _MAX_DISTANCE + radius * each.size:
                poses.append(pose_row(each, number, (triangles, triangles + count)))
                triangles += count
        if triangles > _MAX_TRIANGLES:
            raise InputError(
                f"The objects have {triangles:,} triangles, and the direct renderer draws at most "
                f"{_MAX_TRIANGLES:,}.\n"
                "  Simplify the meshes, or use --renderer blender."
            )
        return poses
