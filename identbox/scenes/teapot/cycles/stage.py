"""The teapot scene in Blender, which is built once and posed for each image."""

import math
from collections.abc import Sequence
from typing import Any

import bpy
import numpy as np
from mathutils import Vector
from numpy.typing import NDArray

from identbox.rendering.blender import Box
from identbox.scenes.teapot.cycles.materials import Material
from identbox.scenes.teapot.meshes import Mesh
from identbox.scenes.teapot.stage import stage
from identbox.scenes.teapot.state import AT_REST, MATERIALS, ObjectState, StagedScene, StageState

_MIN_RESOLUTION_FOR_BOX = 224
# Above the ground, in scene units. With the default ranges, every object is higher.
_MIN_HEIGHT_FOR_BOX = 1.5
# In pixels. It covers the box's fading, and the blur of an outline at half the resolution.
_BOX_MARGIN = 7
# A box that covers more of the image costs as much as the whole image does.
_MAX_BOX_FRACTION = 0.35


class TeapotStage:
    """The teapot scene, open in this process's Blender."""

    def __init__(self, scene: StagedScene, twin_spotlight: bool = False) -> None:
        self._scene = scene
        bpy.ops.wm.read_factory_settings(use_empty=True)
        self._camera, self._viewpoint = _add_camera(), AT_REST
        _add_fixed_lights()
        _set_film()
        self.spot = _add_spotlight(twin_spotlight)
        self._spot_power = stage().spotlight.power / (2 if twin_spotlight else 1)
        self.ground = _add_ground()
        meshes = scene.meshes
        self.slots = [ObjectSlot(f"object {index}", meshes) for index in range(scene.objects)]

    def pose(self, factors: Sequence[float], material: str | None = None) -> None:
        """Arrange the scene for one row of factors."""
        state = self._scene.state(factors, material)
        for slot, wanted in zip(self.slots, state.objects, strict=True):
            slot.pose(wanted)
        self.pose_surroundings(state)

    def pose_surroundings(self, state: StageState) -> None:
        """Set the camera, the ground and the spotlight."""
        self._viewpoint = state.viewpoint
        self._camera.location, self._camera.rotation_euler = state.viewpoint.location, state.viewpoint.euler
        self.ground.set_colour(state.ground_colour)
        self.spot.data.energy = self._spot_power * state.spot_power
        self.spot.data.color = state.spot_colour
        self.spot.location = state.spot_location
        aim = Vector(state.spot_target) - Vector(state.spot_location)
        self.spot.rotation_euler = aim.to_track_quat("-Z", "Y").to_euler()

    def detail_box(self) -> Box | None:
        """Return a box around the objects, if the ground outside it is smooth and the box saves time.

        The ground is smooth if the image is large, the camera does not see its edge, and no object is near
        enough to cast a sharp shadow.
        """
        size = self._scene.resolution
        if size < _MIN_RESOLUTION_FOR_BOX or self._viewpoint != AT_REST:
            return None
        points = np.vstack([slot.vertices() for slot in self.slots])
        camera = np.array(self._camera.matrix_basis)
        right, up, back = ((points - camera[:3, 3]) @ camera[:3, :3]).T
        if points[:, 2].min() < stage().ground.height + _MIN_HEIGHT_FOR_BOX or back.max() > -1:
            return None
        pixels = size * (
            0.5 + np.array([-right, up]) / back * self._camera.data.lens / self._camera.data.sensor_width
        )
        corners = np.array(
            [np.floor(pixels.min(axis=1)) - _BOX_MARGIN, np.ceil(pixels.max(axis=1)) + _BOX_MARGIN]
        )
        if np.ptp(corners.clip(0, size), axis=0).prod() > _MAX_BOX_FRACTION * size**2:
            return None
        return Box(*map(int, corners.flat))

    def finish(self) -> dict[str, NDArray]:
        """Return the masks and the depth of the last image, if the scene has such passes."""
        if not self._scene.passes:
            return {}
        passes = cast_passes([slot.object for slot in self.slots], self._scene.resolution)
        return {name: passes[name] for name in self._scene.passes}


class ObjectSlot:
    """One of the scene's objects, with meshes and materials of its own to switch between."""

    def __init__(self, name: str, meshes: Sequence[Mesh]) -> None:
        self._meshes = meshes
        self._shown = 0
        self._built: dict[int, Any] = {}
        self.materials = {kind: Material(kind) for kind in MATERIALS}
        self.object = _add_object(name, self._mesh(0))

    def pose(self, state: ObjectState) -> None:
        """Give the object its mesh, material and pose."""
        self._shown = state.mesh
        mesh, material = self._mesh(state.mesh), self.materials[state.material]
        # Assigning even the same mesh or material would make Cycles load the geometry again.
        if self.object.data != mesh:
            self.object.data = mesh
        if mesh.materials[0] != material.data:
            mesh.materials[0] = material.data
        material.set_colour(state.colour)
        material.scale_roughness(state.roughness)
        self.object.scale = [state.size] * 3
        self.object.location = state.location
        self.object.rotation_euler = state.euler

    def vertices(self) -> NDArray[np.float64]:
        """Return the positions of the posed object's vertices in the scene."""
        matrix = np.array(self.object.matrix_basis)
        return self._meshes[self._shown].vertices @ matrix[:3, :3].T + matrix[:3, 3]

    def _mesh(self, index: int) -> Any:
        if index not in self._built:
            source = self._meshes[index]
            mesh = self._built[index] = _new_mesh(
                "shape", source.vertices.tolist(), source.triangles.tolist()
            )
            mesh.shade_smooth()
            mesh.materials.append(None)
        return self._built[index]


def _add_object(name: str, data: Any) -> Any:
    added = bpy.data.objects.new(name, data)
    bpy.context.scene.collection.objects.link(added)
    return added


def _new_mesh(name: str, vertices: Sequence[Any], faces: Sequence[Any]) -> Any:
    mesh = bpy.data.meshes.new(name)
    mesh.from_pydata(vertices, [], faces)
    return mesh


def _add_camera() -> Any:
    settings = stage().camera
    camera = _add_object("camera", bpy.data.cameras.new("camera"))
    camera.data.lens = settings.lens_mm
    camera.data.sensor_width = settings.sensor_mm
    bpy.context.scene.camera = camera
    return camera


def _add_fixed_lights() -> None:
    sun = _add_object("sun", bpy.data.lights.new("sun", "SUN"))
    sun.data.energy = stage().sun.strength
    sun.data.angle = math.radians(stage().sun.angular_diameter)
    area = _add_object("area light", bpy.data.lights.new("area light", "AREA"))
    area.location = stage().area_light.location
    area.data.size = stage().area_light.size
    area.data.energy = stage().area_light.power


def _add_spotlight(twin: bool) -> Any:
    settings = stage().spotlight
    spot = _add_object("spotlight", bpy.data.lights.new("spotlight", "SPOT"))
    spot.data.shadow_soft_size = settings.radius
    spot.data.spot_size = math.radians(settings.cone)
    spot.data.spot_blend = settings.blend
    spot.data.use_soft_falloff = True
    if twin:
        _add_object("twin spotlight", spot.data).parent = spot
    return spot


def _add_ground() -> Material:
    half, height = stage().ground.half_size, stage().ground.height
    corners = [(x * half, y * half, height) for x, y in ((-1, -1), (1, -1), (1, 1), (-1, 1))]
    material = Material("rubber")
    _add_object("ground", _new_mesh("ground", corners, [(0, 1, 2, 3)])).data.materials.append(material.data)
    return material


def _set_film() -> None:
    scene = bpy.context.scene
    scene.render.engine = "CYCLES"
    scene.view_settings.view_transform = "Standard"
    scene.render.dither_intensity = 0
    cycles = scene.cycles
    cycles.pixel_filter_type = "BLACKMAN_HARRIS"
    cycles.filter_width = stage().camera.filter_width
    cycles.max_bounces = 0
    cycles.blur_glossy = 2
    cycles.sample_clamp_direct = cycles.sample_clamp_indirect = 0


def cast_passes(objects: Sequence[Any], resolution: int) -> dict[str, NDArray]:
    """Return the masks and the depth, found by casting a ray through the centre of each pixel.

    Cycles' own passes sample the pixel filter, so their edges would differ from those of the centre ray.
    """
    scene = bpy.context.scene
    graph = bpy.context.evaluated_depsgraph_get()
    labels = {placed.name: number for number, placed in enumerate(objects, start=1)}
    origin, rotation = scene.camera.matrix_world.translation, scene.camera.matrix_world.to_3x3()
    axis = rotation @ Vector((0, 0, -1))
    near, far = scene.camera.data.clip_start, scene.camera.data.clip_end
    width = scene.camera.data.sensor_width / scene.camera.data.lens
    centres = (((np.arange(resolution) + 0.5) / resolution - 0.5) * width).tolist()
    masks = np.zeros((resolution, resolution), np.uint8)
    depth = np.zeros((resolution, resolution), np.float32)
    for row, down in enumerate(centres):
        for column, right in enumerate(centres):
            ray = rotation @ Vector((right, -down, -1))
            found, point, _, _, hit_object, _ = scene.ray_cast(graph, origin, ray)
            if found and (point - origin).dot(axis) < near:  # the image does not show it
                found, point, _, _, hit_object, _ = scene.ray_cast(graph, origin + near * ray, ray)
            if found and (point - origin).dot(axis) < far:
                masks[row, column] = labels.get(hit_object.name, 0)
                depth[row, column] = (point - origin).dot(axis)
    return {"masks": masks, "depth": depth}
