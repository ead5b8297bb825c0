"""The pipeline: one kernel that takes a run of images through all stages.

Python between the stages would add a fifth to a small image's time. The kernel is a single function, because
Numba compiles everything that a function calls again for each level of callers.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from identbox.scenes.teapot.direct import (
    blocks,
    film,
    ground,
    ground_shadows,
    light_boxes,
    lights,
    object_shadows,
    outline,
    passes,
    placement,
    raster,
    shading,
    surface,
)
from identbox.scenes.teapot.direct.buffers import BATCH, GroundBuffers, RasterBuffers, ShadingBuffers
from identbox.scenes.teapot.direct.camera import Camera
from identbox.scenes.teapot.direct.compiler import kernel
from identbox.scenes.teapot.direct.formulas import formula
from identbox.scenes.teapot.direct.geometry import Geometry
from identbox.scenes.teapot.direct.lanes import minimum, select, to_int
from identbox.scenes.teapot.direct.lights import AREA, LIGHTS, SPOT, SUN
from identbox.scenes.teapot.direct.memory import FloatTable, at, take_rows
from identbox.scenes.teapot.direct.packets import Batch
from identbox.scenes.teapot.direct.placement import (
    COLOUR,
    HIGHEST,
    IS_METAL,
    LOWEST,
    NUMBER,
    ROUGHNESS,
    SIZE,
    Poses,
    Slot,
    mesh_of,
    mesh_view,
    triangle_ids,
)
from identbox.scenes.teapot.direct.stacks import item
from identbox.scenes.teapot.direct.vectors import Vector, numbers_at, triple_at
from identbox.scenes.teapot.state import StageState

# Columns of `shots`, which has a row for each image. _POSES is the range of its objects' rows.
_SPOT_LOCATION, _SPOT_TARGET, _SPOT_LIGHT, _GROUND_COLOUR, _POSES = range(0, 15, 3)

# Points share a beam of shadow rays if they lie within this many pixels' widths of one another.
_BEAM_PIXELS = 6.0


class Outputs(NamedTuple):
    """The outputs as tables, with the lines of one image after another. One that is not wanted has none."""

    images: NDArray[np.uint8]  # as wide as a whole number of lanes
    masks: NDArray[np.uint8]
    depth: FloatTable


def shot_row(state: StageState, first_pose: int, end_pose: int) -> tuple[float, ...]:
    """Return an image's row of `shots`."""
    return (
        *state.spot_location,
        *state.spot_target,
        *state.spot_light,
        *state.ground_colour,
        first_pose,
        end_pose,
    )


@formula
def _poses_of(shots: NDArray[np.float64], shot: int, poses: Poses) -> Poses:
    return take_rows(poses, *map(to_int, numbers_at(shots, shot, _POSES, 2)))


@formula
def _lines_of(table: NDArray, shot: int, camera: Camera) -> NDArray:
    return take_rows(table, shot * camera.resolution, (shot + 1) * camera.resolution)


@formula
def _appearance(meshes: Geometry, slots: Slot, poses: Poses, index: int, spot: Vector) -> shading.Appearance:
    return shading.Appearance(
        item(slots.boxes.lights, index),
        item(slots.from_screen, index),
        item(meshes.box, mesh_of(poses, index)),
        numbers_at(poses, index, COLOUR),
        spot,
        at(poses, index, SIZE),
        at(poses, index, ROUGHNESS),
    )


@formula
def _batch(buffers: ShadingBuffers, are_blocks: bool, start: int, count: int) -> Batch:
    """Return the batch that begins at `start`, among `count` blocks or pixels."""
    stop, found = minimum(start + BATCH, count), buffers.blocks
    # The blocks' radiance is kept for later stages, whereas each batch of pixels overwrites the last.
    radiance = select(are_blocks, found.radiance, buffers.batch.radiance)
    skipped = select(are_blocks, 0, start)
    return buffers.batch._replace(
        packets=take_rows(select(are_blocks, found.packets, buffers.pixels), start, stop),
        radiance=take_rows(radiance, start - skipped, stop - skipped),
        are_blocks=are_blocks,
    )


@formula
def _with_points(batch: Batch, points: FloatTable) -> Batch:
    return batch._replace(points=points)


@formula
def _cast(edges: FloatTable, slots: Slot, index: int, light: int, places: FloatTable) -> outline.ShadowCast:
    own_lights, to_screen = item((slots.boxes.lights, slots.to_screen), index)
    return outline.ShadowCast(own_lights, light, places, to_screen, edges)


@kernel
def draw(
    shots: NDArray[np.float64],
    all_poses: Poses,
    camera: Camera,
    lighting: ground.Lighting,
    is_new_camera: bool,
    meshes: Geometry,
    slots: Slot,
    world: lights.WorldLights,
    rasters: RasterBuffers,
    shades: ShadingBuffers,
    grounds: GroundBuffers,
    objects_film: film.Film,
    out: Outputs,
) -> None:
    """Draw each row of `shots`. `meshes` and `slots` are stacks."""
    frame = 0, 0, camera.resolution, camera.resolution
    for shot in range(len(shots)):
        poses, spot_light = _poses_of(shots, shot, all_poses), triple_at(shots, shot, _SPOT_LIGHT)
        location, target = triple_at(shots, shot, _SPOT_LOCATION), triple_at(shots, shot, _SPOT_TARGET)
        lights.aim_spotlight(world, location, target)

        # Place the objects.
        window, lowest = (0, 0, 0, 0), np.inf
        for i in range(len(poses)):
            slot = item(slots, i)
            placement.fill_matrices(camera, poses, i, slot)
            for light in range(LIGHTS):
                placement.fill_light(world.exact, light, poses, i, slot.boxes.lights)
            light_boxes.fit_boxes(item(meshes.caster, mesh_of(poses, i)), slot.boxes)
            bounds = raster.bounds(item(meshes.boxes, mesh_of(poses, i)), slot.to_screen, camera.resolution)
            placement.store_bounds(poses, i, bounds)
            window = placement.widen_window(window, poses, i) if i else bounds[0]
            if at(poses, i, HIGHEST) > 0:
                lowest = minimum(lowest, at(poses, i, LOWEST))

        # Rasterise them, and shade each onto the film: first its blocks, then some of their pixels again.
        samples = raster.Samples(rasters.samples, rasters.offsets, window)
        raster.clear_to_ground(samples, camera.ground_inverse_depth)
        for i in range(len(poses)):
            raster.rasterise(mesh_view(camera, meshes, slots, poses, i), samples, rasters.space)
        for i in range(len(poses)):
            ids, appearance = triangle_ids(poses, i), _appearance(meshes, slots, poses, i, spot_light)
            triangles, found = item(meshes.triangles, mesh_of(poses, i)), shades.blocks
            count = blocks.list_blocks(samples, placement.window(poses, i), ids, camera.focal_length, found)
            for are_blocks in (True, False):
                source = found.centres if are_blocks else samples.buffer
                for start in range(0, count, BATCH):
                    batch = _batch(shades, are_blocks, start, count)
                    surface.interpolate(
                        batch, source, ids, triangles, appearance.from_screen, appearance.lights
                    )
                    for caster in range(len(poses)):
                        if caster != i:
                            placement.fill_motion(poses, i, caster, shades.motion)
                            growth = appearance.size / at(poses, caster, SIZE)
                            surface.move_points(
                                len(batch.packets), batch.points, shades.motion, growth, shades.moved
                            )
                        object_shadows.trace(
                            _with_points(batch, select(caster == i, batch.points, shades.moved)),
                            item(meshes.caster, mesh_of(poses, caster)),
                            item(slots.boxes, caster),
                            caster == i,
                            _BEAM_PIXELS * camera.pixel_width / at(poses, caster, SIZE),
                            shades.space,
                        )
                    if at(poses, i, IS_METAL):
                        shading.shade_metal(batch, appearance)
                    else:
                        shading.shade_rubber(batch, appearance)
                    if not are_blocks:
                        film.expose_pixels(batch, objects_film)
                if are_blocks:
                    refined = blocks.list_pixels(found, count, samples, shades.pixels)
                    film.expose_blocks(found, count, objects_film)
                    count = refined

        # Cast their shadows on the ground, and finish the image.
        steps = (
            ground_shadows.grid_step(world.rounded, SUN, lowest, camera.ground_scale),
            ground_shadows.grid_step(world.rounded, AREA, lowest, camera.ground_scale),
            ground_shadows.grid_step(world.rounded, SPOT, lowest, camera.ground_scale),
        )
        for light in range(LIGHTS):
            grid = ground_shadows.with_step(
                grounds.grid, grounds.samples[light], steps[light], camera.resolution
            )
            for i in range(len(poses)):
                mesh = item(meshes.ground_casters[light], mesh_of(poses, i))
                cast = _cast(grounds.outline, slots, i, light, grounds.places[light])
                edges = outline.find_outline(mesh.edge_blocks, cast)
                heights = at(poses, i, LOWEST), at(poses, i, HIGHEST)
                if outline.may_be_cut(world.rounded, light, heights, mesh.error * at(poses, i, SIZE)):
                    edges = outline.add_cuts(mesh, cast, edges)
                ground_shadows.project_outline(cast, edges, grid, grounds.space)
            if light == SPOT:
                ground_shadows.open_cone(world.rounded, camera.from_screen, camera.ground_inverse_depth, grid)
            reached = ground_shadows.sum_layers(grid, light == SPOT, grounds.maps[light])
            # The sun and the area light never move, so their lighting lasts as long as the camera stays.
            if light == SPOT or (is_new_camera and shot == 0):
                ground.light_ground(lighting, world.rounded, light, reached if light == SPOT else frame)
        ground.finish_image(
            lighting,
            ground.Shadows(grounds.maps, steps),
            (triple_at(shots, shot, _GROUND_COLOUR), spot_light),
            (objects_film.pixels, window),
            grounds.line,
            _lines_of(out.images, shot, camera),
        )

        # Masks and depth come from the ray through each pixel's centre.
        if len(out.masks):
            masks, depth = _lines_of(out.masks, shot, camera), _lines_of(out.depth, shot, camera)
            centres = raster.Samples(rasters.samples, rasters.no_offsets, window)
            raster.clear_to_ground(centres, camera.ground_inverse_depth)
            for i in range(len(poses)):
                raster.rasterise(mesh_view(camera, meshes, slots, poses, i), centres, rasters.space)
            passes.write_ground(camera.ground_inverse_depth, camera.ground_edges, depth)
            for i in range(len(poses)):
                passes.write_object(centres, triangle_ids(poses, i), at(poses, i, NUMBER), masks, depth)
