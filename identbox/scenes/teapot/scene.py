"""The teapot scene: its settings, its renderers, and the map from raw factors to a state of the stage."""

import importlib.util
import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

from annotated_types import Interval, MaxLen

from identbox.common import limits
from identbox.common.cameras import INTRINSICS, POSE
from identbox.common.citations import IDENT_BOX
from identbox.common.errors import InputError, Problem
from identbox.common.factors import Factor
from identbox.common.paths import stored_link_names
from identbox.rendering.blender import Stage, blender_backend
from identbox.rendering.scene import (
    Backend,
    Colours,
    Observe,
    Output,
    Probe,
    Resolution,
    Scene,
    SceneFiles,
    SceneTraits,
    ViewOptions,
    with_settings,
)
from identbox.scenes.teapot import direct
from identbox.scenes.teapot.camera import intrinsics, with_poses
from identbox.scenes.teapot.colours import RenderedColours
from identbox.scenes.teapot.cycles import RECIPES, WITH_TWIN_SPOTLIGHT
from identbox.scenes.teapot.factors import TeapotFactor, range_faults, teapot_factors
from identbox.scenes.teapot.meshes import Mesh
from identbox.scenes.teapot.probe import TeapotProbe
from identbox.scenes.teapot.shapes import (
    BUILT_IN_SHAPES,
    MESH_SUFFIXES,
    MeshFile,
    Shape,
    built_in_shape,
    linked_files,
    read_shape,
    up_axis,
)
from identbox.scenes.teapot.stage import hue_to_rgb, stage, stage_edit_tag
from identbox.scenes.teapot.state import MATERIALS, ObjectState, StageState, Viewpoint

_PASS_TYPES = {"masks": "uint8", "depth": "float32"}

# Increase these when the same settings give other pixels: in Blender, or from mesh files in any renderer.
_CYCLES_REVISION = "2"
_MESH_FILES_REVISION = ".meshes2"

_NO_NUMBA = "It needs Numba, which Intel Macs have only up to Python 3.13."

_RangeEnd = Annotated[float, Interval(ge=-1e4, le=1e4)]


@dataclass(frozen=True)
class TeapotScene(Scene):
    """The scene of 3DIdentBox: one or more objects above a coloured ground, under a moving spotlight."""

    resolution: Resolution = 224
    material: Literal[MATERIALS] = "rubber"  # type: ignore[valid-type]
    hue_map: Literal["wheel", "published"] = field(
        default="wheel", metadata={"help": "'published' repeats the hue defect of the downloadable datasets."}
    )
    ranges: Mapping[str, tuple[_RangeEnd, _RangeEnd]] = field(
        default_factory=dict,
        metadata={"help": "What -1 and 1 become: scene units, degrees for angles and hues, or multiples."},
    )
    # Without shapes, the object is the teapot and there is no factor `shape`.
    shapes: Annotated[tuple[Literal[BUILT_IN_SHAPES] | Path | MeshFile, ...], MaxLen(limits.SHAPES)] = field(  # type: ignore[valid-type]
        default=(),
        metadata={"help": "Built-in meshes and OBJ, PLY, STL or glTF files, for the factor 'shape'."},
    )
    objects: Annotated[int, Interval(ge=1, le=limits.OBJECTS)] = field(
        default=1,
        metadata={"help": "With two or more, each object's factors take a suffix: pos_x_0, pos_x_1."},
    )
    object_scale: Annotated[float, Interval(ge=0.05, le=2)] = field(
        default=1.0, metadata={"help": "The objects' size, as a fraction of the teapot's."}
    )
    passes: tuple[Literal["masks", "depth"], ...] = ()

    view_options = ("material",)
    scene_traits = SceneTraits(
        citation=IDENT_BOX, random_model_needs_variables=True, published_settings={"hue_map": "published"}
    )

    @cached_property
    def factors(self) -> tuple[Factor, ...]:
        categories = self._shape_names
        return tuple(
            Factor(name, categories=categories)
            if factor.kind.unit == "class"
            else Factor(name, -1, 1, circular=factor.kind.is_periodic and abs(factor.half_range) == 180)
            for name, factor in self.factor_table.items()
        )

    @cached_property
    def outputs(self) -> dict[str, Output]:
        size = (self.resolution, self.resolution)
        passes: dict[str, Output] = {
            name: Output(size, dtype) for name, dtype in _PASS_TYPES.items() if name in self.passes
        }
        if "depth" in passes:
            passes[POSE] = Output((4, 4), "float64")
        return {"images": Output((*size, 3), "uint8"), **passes}

    @property
    def backends(self) -> tuple[Backend, ...]:
        changes = (_MESH_FILES_REVISION if self._mesh_files else "") + stage_edit_tag()
        backends = (
            blender_backend(self._open_in_blender, RECIPES, self.resolution, _CYCLES_REVISION + changes),
            Backend(
                name="direct",
                start=lambda *_: self._start_direct(),
                version=direct.VERSION + changes,
                seconds={"standard": 0.0005 + 0.002 * (self.resolution / 224) ** 2},
                missing=None if importlib.util.find_spec("numba") else _NO_NUMBA,
                slow_start_notice=direct.COMPILING_NOTICE,
            ),
        )
        if "depth" not in self.passes:
            return backends
        return tuple(with_poses(backend, lambda raw: self.state(raw).viewpoint) for backend in backends)

    def _open_in_blender(self, quality: str) -> Stage:
        from identbox.scenes.teapot.cycles.stage import TeapotStage

        return TeapotStage(self, twin_spotlight=quality in WITH_TWIN_SPOTLIGHT)

    def _start_direct(self) -> Observe:
        from identbox.scenes.teapot.direct.renderer import DirectRenderer

        renderer = DirectRenderer(self)
        renderer.compile()
        return renderer.observe

    def setting_problems(self) -> Iterator[Problem]:
        at = self.config_origin.place
        for name, cause, fix in range_faults(self.ranges, self.factor_table):
            yield Problem(at("ranges", name, of_key=True), cause, fix)
        sources, names = self._sources, self._shape_names
        for index, (source, name) in enumerate(zip(sources, names, strict=True)):
            try:
                if source in sources[:index]:
                    listed = source.file.name if isinstance(source, MeshFile) else source
                    raise InputError(f"'{listed}' is listed twice, so two classes would look alike.")
                if isinstance(self.shapes[index], MeshFile) and not (name.strip() and name.isprintable()):
                    raise InputError(f"{name!a} cannot name a shape.\n  Use visible text on one line.")
                if name in names[:index]:
                    raise InputError(f"two shapes are named '{name}'.\n  Give each a 'name' of its own.")
                self._load_shape(source)
            except InputError as error:
                yield Problem(at("shapes", index), str(error))

    def hint_for_factor(self, name: str) -> str | None:
        if name == "shape" and not self.shapes:
            return "It exists once the scene lists its shapes: 'scene: {shapes: [teapot, cube]}'."
        return None

    def hue_colours(self, factor: str) -> Colours | None:
        kind = self.factor_table[factor].kind
        if kind.unit != "hue":
            return None
        return RenderedColours(factor, kind.name.removesuffix("_hue"), self.factor_table, self.hue_map)

    def audit_probe(self, pixels: int = 64) -> Probe:
        small = with_settings(self, resolution=min(self.resolution, pixels), passes=("masks",))
        small._shape_cache.update(self._shape_cache)
        return TeapotProbe(small, self.factor_table, self.suffixes, self.hue_map)

    def stored_attributes(self, views: Sequence[ViewOptions]) -> dict[str, Any]:
        camera = {"scene_arrays": {INTRINSICS: intrinsics(self.resolution)}} if "depth" in self.passes else {}
        return {"view_materials": tuple(view["material"] for view in views), **camera}

    def scene_files(self, rendering: bool) -> SceneFiles:
        paths: dict[str, Path] = {}
        for path, name in self.config_origin.files.items():
            paths |= stored_link_names(path, name, linked_files(path))
        return SceneFiles([self._load_shape(source).digest for source in self._mesh_files], paths)

    @property
    def meshes(self) -> tuple[Mesh, ...]:
        """The mesh of each class of `shape`, scaled by `object_scale`."""
        meshes = (self._load_shape(source).mesh for source in self._sources or ["teapot"])
        return tuple(Mesh(mesh.vertices * self.object_scale, mesh.triangles) for mesh in meshes)

    @property
    def _sources(self) -> list[str | MeshFile]:
        """The source of each shape's mesh, in a form that does not depend on how the config spells it."""
        entries = (MeshFile(shape) if isinstance(shape, Path) else shape for shape in self.shapes)
        return [e if isinstance(e, str) else MeshFile(e.file, up=up_axis(e.file, e.up)) for e in entries]

    @property
    def _mesh_files(self) -> list[MeshFile]:
        return [source for source in self._sources if isinstance(source, MeshFile)]

    @cached_property
    def _shape_cache(self) -> dict[str | MeshFile, Shape]:
        """The loaded shapes. They are pickled with the scene, so editing a file cannot affect a run."""
        return {}

    def _load_shape(self, source: str | MeshFile) -> Shape:
        if source not in self._shape_cache:
            if isinstance(source, MeshFile) and source.file.suffix.lower() not in MESH_SUFFIXES:
                raise InputError(
                    f"unknown shape '{source.file.name}'.\n  A mesh file ends in {', '.join(MESH_SUFFIXES)}."
                )
            self._shape_cache[source] = (
                built_in_shape(source) if isinstance(source, str) else read_shape(source.file, source.up)
            )
        return self._shape_cache[source]

    @property
    def _shape_names(self) -> tuple[str, ...]:
        """The name of each class: the given one, or the shortest form of its file's name that is unique."""
        paths = [source.file for source in self._mesh_files]
        stored = {path: PurePosixPath(self.config_origin.files.get(path, path.name)) for path in paths}
        common_folder = os.path.commonprefix([name.parent.parts for name in stored.values()])  # noqa: RUF071
        candidates: list[tuple[str, ...]] = []
        for shape, source in zip(self.shapes, self._sources, strict=True):
            if isinstance(shape, MeshFile) and shape.name is not None:
                candidates.append((shape.name,))
            elif isinstance(source, str):
                candidates.append((source,))
            else:
                whole = PurePosixPath(*stored[source.file].parts[len(common_folder) :])
                candidates.append((whole.stem, str(whole.with_suffix("")), str(whole)))
        uses = Counter(name for own in candidates for name in set(own))
        return tuple(next((name for name in own if uses[name] == 1), own[-1]) for own in candidates)

    def state(self, raw: Sequence[float], material: str | None = None) -> StageState:
        """Return the positions, angles and colours for one image, given a value for each of `factors`."""
        value = {
            name: middle + float(x) * half for (name, middle, half), x in zip(self._scales, raw, strict=True)
        }
        saturation, spot = stage().saturation, stage().spotlight
        objects = tuple(self._object_state(value, suffix, material) for suffix in self.suffixes)
        x, y, z = map(sum, zip(*[each.location for each in objects], strict=True))
        angle, orbit = _radians(value["spot_angle"]), spot.orbit_radius
        return StageState(
            objects=objects,
            spot_location=(orbit * math.sin(angle), orbit * math.cos(angle), spot.height),
            spot_target=(x / len(objects), y / len(objects), z / len(objects)),
            spot_colour=hue_to_rgb(value["spot_hue"], saturation.spot, self.hue_map),
            ground_colour=hue_to_rgb(value["background_hue"], saturation.background, self.hue_map),
            spot_power=value["spot_power"],
            viewpoint=Viewpoint(
                _wrap_degrees(value["camera_azimuth"]), value["camera_elevation"], value["camera_distance"]
            ),
        )

    def _object_state(self, value: Mapping[str, float], suffix: str, material: str | None) -> ObjectState:
        x, y, z = value["pos_x" + suffix], value["pos_y" + suffix], value["pos_z" + suffix]
        about_x, about_y, about_z = value["rot_x" + suffix], value["rot_y" + suffix], value["rot_z" + suffix]
        return ObjectState(
            mesh=int(value.get("shape" + suffix, 0)),
            location=(x, y, z + stage().placement.rest_height),
            euler=(_radians(about_x), _radians(about_y), _radians(about_z)),
            colour=hue_to_rgb(value["object_hue" + suffix], stage().saturation.object, self.hue_map),
            material=material or self.material,
            size=value["object_size" + suffix],
            roughness=value["roughness" + suffix],
        )

    @cached_property
    def _scales(self) -> list[tuple[str, float, float]]:
        return [(name, factor.middle, factor.half_range) for name, factor in self.factor_table.items()]

    @cached_property
    def suffixes(self) -> list[str]:
        """The suffix of each object's factors."""
        return [""] if self.objects == 1 else [f"_{index}" for index in range(self.objects)]

    @cached_property
    def factor_table(self) -> dict[str, TeapotFactor]:
        """The kind and range of each factor, by name."""
        return teapot_factors(self.suffixes, bool(self.shapes), self.ranges)


def _wrap_degrees(degrees: float) -> float:
    """Wrap an angle into [-180, 180), so that both ends of a full turn give the same bits."""
    return (degrees + 180) % 360 - 180


def _radians(degrees: float) -> float:
    return math.radians(_wrap_degrees(degrees))
