"""A user's .blend file, open in a worker, with its bound properties set for each image."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import bpy
import numpy as np
from mathutils import Vector
from numpy.typing import NDArray

from identbox.common.errors import InputError
from identbox.common.redaction.copies import source_digest
from identbox.common.storage import file_stamp
from identbox.scenes.blend.bindings import Binding, Survey
from identbox.scenes.blend.files import relink_files, relink_libraries, used_blocks
from identbox.scenes.blend.properties import bind
from identbox.scenes.blend.settings import reset_settings, settings_notes

_TYPES_WITH_SURFACES = ("MESH", "SURFACE", "FONT", "META")
_MAX_RAY_HITS = 8


class BlendStage:
    """An open .blend file. `digest` is what the file must still hash to."""

    # A process has one Blender, with one open file.
    current: ClassVar["BlendStage"]

    def __init__(self, file: Path, digest: str, bindings: Sequence[Binding]) -> None:
        _open(file)
        if source_digest(file) != digest:
            raise _changed_error(file)
        relink_libraries()
        self._notes = list(settings_notes())
        reset_settings()
        self._notes += _go_to_frame(file)
        blocks = used_blocks()
        self._files = relink_files(blocks)
        self._notes += sorted(
            f"'{block.name}' is no longer in the library {block.library.name}, and is left out"
            for block in blocks
            if block.is_missing and block.library
        )
        self._stamps = {linked.path: _stamp(linked.path) for linked in self._files}
        self._properties = bind(bindings)
        BlendStage.current = self

    def survey(self) -> Survey:
        """Return the files that the scene links to, and notes for the user."""
        return Survey(self._files, self._notes)

    def pose(self, factors: Sequence[float]) -> None:
        """Set the bound properties for one row of factors."""
        for bound, raw in zip(self._properties, factors, strict=True):
            bound.set(raw)

    def detail_box(self) -> None:
        """Return None, since a user's scene may have detail anywhere."""

    def finish(self) -> dict[str, NDArray]:
        """Raise `InputError` if a linked file has changed. Cycles reads textures again for each image."""
        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp:
                raise _changed_error(path)
        return {}


def _stamp(path: Path) -> tuple[int, int] | None:
    stamp = file_stamp(path)
    return stamp.last_write if stamp else None


def _changed_error(path: Path) -> InputError:
    return InputError(
        f"{path} has changed during the run.\n  Restore it to resume, or start again with --overwrite."
    )


def _open(file: Path) -> None:
    try:
        # Which view layer is active is saved with the user interface.
        bpy.ops.wm.open_mainfile(filepath=str(file), load_ui=True, use_scripts=False)
    except RuntimeError as error:
        raise InputError(f"Blender {bpy.app.version_string} cannot open {file}: {error}".strip()) from None


def _go_to_frame(file: Path) -> list[str]:
    """Evaluate the scene at its saved frame, check its camera, and return notes for the user."""
    scene, notes = bpy.context.scene, []
    # Bindings are checked in the viewport's scene, where what is hidden is not evaluated.
    for block in (*bpy.data.objects, *bpy.data.collections):
        block.hide_viewport = False
    saved = scene.camera
    scene.frame_set(scene.frame_current)
    if scene.camera is None:
        raise InputError(f"{file} has no active camera.\n  Add one in Blender, and save the file.")
    if getattr(scene.camera.data, "type", "") == "CUSTOM":
        raise InputError(
            f"the camera of {file} is an OSL script, and scripts never run.\n  Use another type."
        )
    if scene.camera != saved:
        notes.append(f"a timeline marker replaces the active camera with '{scene.camera.name}'")
    if bpy.app.autoexec_fail:
        notes.append("its Python scripts and drivers never run")
    return notes


class MaskedStage(BlendStage):
    """A stage that also outputs a mask for each named object, by casting a ray through each pixel."""

    def __init__(
        self, file: Path, digest: str, bindings: Sequence[Binding], names: Sequence[str], size: int
    ) -> None:
        super().__init__(file, digest, bindings)
        self._names, self._size = names, size

    def finish(self) -> dict[str, NDArray]:
        """Return the masks, and whether each object has a surface that the camera could see."""
        outputs = super().finish()
        if not self._names:
            return outputs
        scene, graph = bpy.context.scene, bpy.context.evaluated_depsgraph_get()
        camera = scene.camera.evaluated_get(graph)
        has_flat_film = getattr(camera.data, "type", "") in ("PERSP", "ORTHO")
        # An object's mask includes its children. Lamps, cameras and hidden objects have no pixels.
        families = [
            {each.name for each in (root, *root.children_recursive) if _is_drawn(each)}
            for root in (bpy.data.objects[name] for name in self._names)
        ]
        nearest = np.full((self._size, self._size), "", object)
        if has_flat_film and any(families):
            for row, column, origin, direction in self._rays(camera):
                for _ in range(_MAX_RAY_HITS):
                    hit, place, _, _, hit_object, _ = scene.ray_cast(graph, origin, direction)
                    if not hit or (not hit_object.hide_render and hit_object.visible_camera):
                        nearest[row, column] = hit_object.name if hit else ""
                        break
                    origin = place + 1e-4 * direction
        masks = np.array([np.isin(nearest, list(family)) for family in families])
        return {
            **outputs,
            "masks": masks,
            "has_surface": np.array([has_flat_film and bool(f) for f in families]),
        }

    def _rays(self, camera: bpy.types.Object) -> list[tuple[int, int, Vector, Vector]]:
        top_right, _, bottom_left, top_left = camera.data.view_frame(scene=bpy.context.scene)
        across, down, rays = top_right - top_left, bottom_left - top_left, []
        for row, column in np.ndindex(self._size, self._size):
            point = top_left + (across * (column + 0.5) + down * (row + 0.5)) / self._size
            start = Vector((point.x, point.y, 0) if camera.data.type == "ORTHO" else (0, 0, 0))
            origin = camera.matrix_world @ start
            rays.append((row, column, origin, (camera.matrix_world @ point - origin).normalized()))
        return rays


def _is_drawn(each: bpy.types.Object) -> bool:
    return each.type in _TYPES_WITH_SURFACES and not each.hide_render and each.visible_camera
