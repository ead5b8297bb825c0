"""The ground pass: it runs the ground's kernels for one image, and owns their buffers."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from identbox.scenes.teapot.direct import ground, ground_shadows, outline, patterns
from identbox.scenes.teapot.direct.camera import Camera
from identbox.scenes.teapot.direct.geometry import Geometry
from identbox.scenes.teapot.direct.ground_shadows import MARGIN, MAX_STEP, Grid
from identbox.scenes.teapot.direct.lanes import WIDTH
from identbox.scenes.teapot.direct.lights import (
    AREA,
    CENTRE,
    LIGHT_ROWS,
    LIGHTS,
    SPOT,
    SUN,
    WIDTHS,
)
from identbox.scenes.teapot.direct.memory import FloatTable, zeros
from identbox.scenes.teapot.direct.outline import ShadowCast
from identbox.scenes.teapot.direct.placement import PlacedObject
from identbox.scenes.teapot.direct.raster import Window
from identbox.scenes.teapot.stage import stage
from identbox.scenes.teapot.state import AT_REST, Vector, Viewpoint

# The spacing of a light's grid is this many pixels times the cube root of the narrowest penumbra's width in
# pixels. The area light is by far the weakest on the ground, so its grid is the coarsest.
_COARSENESS = 1.3, 2.9, 1.58
# How far a light may reach below its centre, with room for the sun's rounding.
_REACH_BELOW = 1.0, 0.0, WIDTHS[SPOT]
_GROUND = stage().ground.height
# A height that is larger than any rounding error.
_MARGIN = 0.01


class GroundPass:
    """The buffers and cached lighting with which the ground is drawn."""

    def __init__(self, size: int, geometries: Sequence[Geometry], lights: NDArray[np.float64]) -> None:
        """Allocate the buffers. `lights` is shared with the renderer, which moves the spotlight in it."""
        self._size, self._lights, width = size, lights, math.ceil(size / WIDTH) * WIDTH
        self._lights32 = lights.astype(np.float32)
        samples = [patterns.ground_samples(light) for light in range(LIGHTS)]
        # Each eight neighbouring points share the outline that is seen from their middle.
        self._places = [each[:2].reshape(2, -1, WIDTH).mean(axis=2) for each in samples]
        casters = [each for mesh in geometries for each in mesh.ground_casters]
        max_edges = max(len(each.edge_blocks) * WIDTH + 2 * len(each.corners) for each in casters)
        self._outline, self._space = (
            zeros(max_edges, outline.OUTLINE_COLUMNS),
            ground_shadows.new_workspace(),
        )
        self._grids, self._grids_are_empty = ground_shadows.new_grids(size, samples), True
        self._maps = tuple(zeros(size + 1, width + 4 * MARGIN) for _ in range(LIGHTS))
        self._line, self._padded = zeros(1, 3 * width), zeros(size, 3 * width, np.uint8)
        self._in_frame = self._padded.reshape(size, width, 3)[:, :size]
        self._casts: dict[PlacedObject, list[ShadowCast]] = {}
        # The last lighting from the default viewpoint (True) and from another (False), as views often
        # alternate.
        self._lightings: dict[bool, tuple[Viewpoint, ground.Lighting]] = {}

    def draw(
        self,
        camera: Camera,
        objects: Sequence[PlacedObject],
        colours: tuple[Vector, Vector],
        film: tuple[FloatTable, Window],
        out: NDArray[np.uint8],
    ) -> None:
        """Write the image into `out`, with the objects' film over the ground."""
        if not self._grids_are_empty:  # the last image was interrupted
            ground_shadows.empty(self._grids[SUN][1])
        self._grids_are_empty = False
        lights = self._lights32
        lights[...] = self._lights
        lighting, steps = self._lighting(camera), self._steps(camera, objects)
        for light, step in enumerate(steps):
            grid = self._grids[light][step]
            for placed in objects:
                self._project_shadow(placed, light, grid)
            if light == SPOT:
                ground_shadows.open_cone(lights, camera.from_screen, camera.ground_inverse_depth, grid)
            window = ground_shadows.sum_layers(grid, light == SPOT, self._maps[light])
        self._grids_are_empty = True
        ground.light_ground(lighting, lights, SPOT, window)
        shadows, is_padded = ground.Shadows(self._maps, steps), self._size % WIDTH
        image = self._padded if is_padded else out.reshape(self._size, -1)
        ground.finish_image(lighting, shadows, colours, film, self._line, image)
        if is_padded:
            out[...] = self._in_frame

    def _lighting(self, camera: Camera) -> ground.Lighting:
        """Return the lighting for a camera. It is cached, because the sun and the area light never move."""
        is_default = camera.viewpoint == AT_REST
        if is_default not in self._lightings or self._lightings[is_default][0] != camera.viewpoint:
            lighting = ground.new_lighting(camera)
            for light in (SUN, AREA):
                ground.light_ground(lighting, self._lights32, light, (0, 0, self._size, self._size))
            self._lightings[is_default] = camera.viewpoint, lighting
        return self._lightings[is_default][1]

    def _altitude(self, light: int) -> float:
        return self._lights.item(light * LIGHT_ROWS + CENTRE, 2) - _GROUND

    def _steps(self, camera: Camera, objects: Sequence[PlacedObject]) -> tuple[int, ...]:
        """Return the spacing of each light's shadow grid, in pixels."""
        bottoms = [placed.heights[0] for placed in objects if placed.heights[1] > 0]
        lowest, steps = max(min(bottoms, default=math.inf), 0), []
        for light, coarseness in enumerate(_COARSENESS):
            gap = self._altitude(light) - lowest
            # In the light's widths. The edge of the spotlight's cone is one wide.
            penumbra = min(lowest / gap if gap > 0 else math.inf, 1 if light == SPOT else math.inf)
            steps.append(
                int(min(coarseness * math.cbrt(penumbra * WIDTHS[light] * camera.ground_scale), MAX_STEP))
                or 1
            )
        return tuple(steps)

    def _project_shadow(self, placed: PlacedObject, light: int, grid: Grid) -> None:
        if placed not in self._casts:
            self._casts[placed] = [
                ShadowCast(placed.lights, each, self._places[each], placed.to_screen, self._outline)
                for each in range(LIGHTS)
            ]
        mesh, cast, (lowest, highest) = (
            placed.geometry.ground_casters[light],
            self._casts[placed][light],
            placed.heights,
        )
        edges, reach = outline.find_outline(mesh.edge_blocks, cast), mesh.error * placed.state.size + _MARGIN
        if lowest <= reach or highest + reach >= self._altitude(light) - _REACH_BELOW[light]:
            edges = outline.add_cuts(mesh, cast, edges)
        ground_shadows.project_outline(cast, edges, grid, self._space)
