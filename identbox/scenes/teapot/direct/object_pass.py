"""The object pass: it runs the objects' kernels for one image, and owns their buffers."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from identbox.scenes.teapot.direct import (
    blocks,
    film,
    light_boxes,
    object_shadows,
    packets,
    patterns,
    raster,
    shading,
    surface,
)
from identbox.scenes.teapot.direct.camera import Camera
from identbox.scenes.teapot.direct.geometry import Geometry
from identbox.scenes.teapot.direct.lanes import WIDTH
from identbox.scenes.teapot.direct.light_boxes import LightBoxes
from identbox.scenes.teapot.direct.memory import FloatTable, zeros
from identbox.scenes.teapot.direct.packets import Batch
from identbox.scenes.teapot.direct.placement import PlacedObject
from identbox.scenes.teapot.direct.raster import BLOCK_HEIGHT, BLOCK_WIDTH, Samples, Window
from identbox.scenes.teapot.state import Vector

# Packets go through the stages in batches of this many, whose points stay in the processor's cache.
_BATCH = 768
# Points share a beam if they lie within this many pixels' widths of one another.
_BEAM_PIXELS = 6.0


class ObjectPass:
    """The buffers with which the objects are rasterised and shaded."""

    def __init__(self, size: int, geometries: Sequence[Geometry]) -> None:
        self._offsets = patterns.pixel_samples()
        max_pixels = (size + 2 * BLOCK_WIDTH + 1) * (size + 2 * BLOCK_HEIGHT + 1)
        max_blocks, across = max_pixels // WIDTH, size + 2 * blocks.MAP_BORDER
        self._buffer, self._raster_space = zeros(max_pixels, raster.BUFFER_COLUMNS), raster.new_workspace()
        self._blocks = blocks.Blocks(
            packets=zeros(max_blocks, packets.PACKET_COLUMNS, np.int32),
            centres=zeros(max_blocks, blocks.CENTRE_COLUMNS),
            radiance=zeros(max_blocks, packets.RADIANCE_COLUMNS),
            tones=zeros(across, across),
            shadows=zeros(across, across),
        )
        self._pixels = zeros(max_pixels, packets.PACKET_COLUMNS, np.int32)
        points, self._moved = (zeros(_BATCH, packets.POINT_COLUMNS) for _ in range(2))
        self._batch_tables = (
            points,
            zeros(_BATCH, packets.BLOCKED_COLUMNS, np.int32),
            patterns.light_samples(),
        )
        self._radiance = zeros(_BATCH, packets.RADIANCE_COLUMNS)
        self._max_leaves = max(len(mesh.caster.leaf_corners) for mesh in geometries)
        self._shadow_space = object_shadows.new_workspace(_BATCH, self._max_leaves)
        self._light_boxes: dict[PlacedObject, LightBoxes] = {}
        self._film, self.film_is_empty = film.new_film(size), True

    def draw(
        self, camera: Camera, objects: Sequence[PlacedObject], spot_light: Vector
    ) -> tuple[FloatTable, Window]:
        """Return the film with the objects, and a window around them.

        The caller sets `film_is_empty` once the ground pass has consumed the film.
        """
        if not self.film_is_empty:  # the last image was interrupted
            self._film.pixels.fill(0)
        self.film_is_empty = False
        samples = Samples(self._buffer, self._offsets, _bounding_window(objects))
        self._rasterise(camera, objects, samples)
        for placed in objects:
            if placed not in self._light_boxes:
                self._light_boxes[placed] = light_boxes.new_boxes(placed.lights, self._max_leaves)
            light_boxes.fit_boxes(placed.geometry.caster, self._light_boxes[placed])
        span, found = _BEAM_PIXELS * camera.pixel_width, self._blocks
        for placed in objects:
            state = placed.state
            appearance = shading.Appearance(
                placed.lights,
                placed.from_screen,
                placed.geometry.box,
                state.colour,
                spot_light,
                float(state.size),
                float(state.roughness),
            )
            count = blocks.list_blocks(
                samples, placed.window, placed.triangle_ids, camera.focal_length, found
            )
            for start in range(0, count, _BATCH):
                rows = slice(start, min(start + _BATCH, count))
                batch = Batch(found.packets[rows], found.radiance[rows], True, *self._batch_tables)
                self._shade(batch, found.centres, placed, appearance, objects, span)
            refined = blocks.list_pixels(found, count, samples, self._pixels)
            film.expose_blocks(found, count, self._film)
            for start in range(0, refined, _BATCH):
                pixels = self._pixels[start : min(start + _BATCH, refined)]
                batch = Batch(pixels, self._radiance, False, *self._batch_tables)
                self._shade(batch, self._buffer, placed, appearance, objects, span)
                film.expose_pixels(batch, self._film)
        return self._film.pixels, samples.window

    def passes(self, camera: Camera, objects: Sequence[PlacedObject]) -> dict[str, NDArray]:
        """Return masks and depth, from the ray through each pixel's centre.

        Both are 0 where it hits nothing.
        """
        size = camera.resolution
        self._rasterise(
            camera, objects, Samples(self._buffer, np.zeros_like(self._offsets), (0, 0, size, size))
        )
        samples = self._buffer[: size * (size + 1)].reshape(size, size + 1, -1)[:, :size]
        triangle_ids = samples[:, :, raster.TRIANGLE_ID].copy()
        masks = np.zeros((size, size), np.uint8)
        for placed in objects:
            masks[triangle_ids >= placed.triangle_ids[0]] = placed.number
        depth = 1 / samples[:, :, raster.INVERSE_DEPTH]
        if camera.sees_ground_edge:
            across, down, constant = camera.ground_edges.T[:, :, None, None]
            centres = np.arange(size, dtype=np.float32)
            depth[
                (across * centres < -(down * centres[:, None] + constant)).any(axis=0) & (triangle_ids < 0)
            ] = 0
        return {"masks": masks, "depth": depth}

    def _rasterise(self, camera: Camera, objects: Sequence[PlacedObject], samples: Samples) -> None:
        raster.clear_to_ground(samples, camera.ground_inverse_depth)
        for placed in objects:
            raster.rasterise(placed.view, samples, self._raster_space)

    def _shade(
        self,
        batch: Batch,
        source: FloatTable,
        placed: PlacedObject,
        appearance: shading.Appearance,
        casters: Sequence[PlacedObject],
        span: float,
    ) -> None:
        surface.interpolate(
            batch, source, placed.triangle_ids, placed.geometry.triangles, placed.from_screen, placed.lights
        )
        for caster in casters:
            seen = batch if caster is placed else self._in_caster_space(caster, placed, batch)
            mesh, boxes = caster.geometry.caster, self._light_boxes[caster]
            object_shadows.trace(
                seen, mesh, boxes, caster.view, caster is placed, span / caster.state.size, self._shadow_space
            )
        (shading.shade_metal if placed.state.material == "metal" else shading.shade_rubber)(batch, appearance)

    def _in_caster_space(self, caster: PlacedObject, placed: PlacedObject, batch: Batch) -> Batch:
        growth = float(placed.state.size / caster.state.size)
        surface.move_points(len(batch.packets), batch.points, placed.motion_to(caster), growth, self._moved)
        return batch._replace(points=self._moved)


def _bounding_window(objects: Sequence[PlacedObject]) -> Window:
    if len(objects) < 2:
        return objects[0].window if objects else (0, 0, 0, 0)
    lefts, tops, rights, bottoms = zip(*(placed.window for placed in objects), strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)
