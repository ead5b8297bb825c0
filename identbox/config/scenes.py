"""The construction of the scenes that a config describes, and the check of what they declare."""

import builtins
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from identbox.common import limits
from identbox.common.errors import ConfigError, InputError, Place, Problem, config_error
from identbox.common.factors import GROUND_TRUTH, Factor
from identbox.common.formatting import format_size
from identbox.common.plugins import NotInstalledError, PluginError, registered_name, wrap_plugin_errors
from identbox.config.lookup import FileFinder, stored_names
from identbox.config.nodes import Node, setting_fields
from identbox.config.settings import build_settings, file_settings
from identbox.config.spec import DEFAULT_SCENE, Section
from identbox.rendering.composite import NoScene
from identbox.rendering.scene import (
    Backend,
    KeyPath,
    Origin,
    Output,
    Scene,
    noisy_outputs,
    raw_bytes,
    scene_class,
    set_origin,
)
from identbox.scm.expression import variable_name_problem

ARRAY_NAME = re.compile(r"[a-z]\w*", re.ASCII | re.IGNORECASE)
_WRONG_ROLE_FIXES = {
    "scene": "Put it under 'modalities'. For a dataset without another observation, write 'scene: none'.",
    "modality": "To drop an inherited modality, write null.",
}


@dataclass(frozen=True)
class SceneSection:
    """The settings of a scene or a modality, with the files that they name."""

    settings: Section
    type: str
    node: Node
    files: list[Path]
    # The name in a dataset of each of those files, except bundled ones.
    stored_as: dict[Path, str]
    has_all_files: bool

    @property
    def kind(self) -> "builtins.type[Scene]":
        """The scene's class."""
        return self.settings.built_as

    @property
    def file_names(self) -> list[str]:
        """The name of each file in the stored config."""
        return [self.stored_as.get(path, path.name) for path in self.files]


def find_scene_class(tree: Node, known: Mapping[str, type[Scene]]) -> tuple[type[Scene], str]:
    """Return the class and the name of a config's scene. `known` has classes that need no entry point."""
    return _find_class(tree.child("scene"), known, "scene") or (scene_class(DEFAULT_SCENE), DEFAULT_SCENE)


def modality_nodes(tree: Node) -> dict[str, Node]:
    """Return the node of each of a config's modalities, by name."""
    node = tree.child("modalities")
    return node.value if node and isinstance(node.value, dict) else {}


def find_modality_class(node: Node, known: Mapping[str, type[Scene]]) -> tuple[type[Scene], str]:
    """Return the class of a modality and the name of its type."""
    if found := _find_class(node, known, "modality"):
        return found
    raise config_error(
        node.name_place, "this modality lacks 'type'.", "Add one, such as 'type: text' or 'type: mlp'."
    )


def _find_class(
    node: Node | None, known: Mapping[str, type[Scene]], role: str
) -> tuple[type[Scene], str] | None:
    if node and isinstance(node.value, dict):
        node = node.child("type")
    if node is None or node.value in (None, ""):
        return None
    if not isinstance(node.value, str):
        raise config_error(node.place, f"a {role} is a name, or a mapping with a name as its 'type'.")
    try:
        kind = node.given or known.get(node.value) or scene_class(node.value)
    except NotInstalledError as error:
        raise config_error(node.place, str(error)) from None
    if role not in kind.scene_traits.roles:
        raise config_error(node.place, f"'{node.value}' cannot be a {role}.", _WRONG_ROLE_FIXES[role])
    return kind, registered_name("scene", kind) if node.given else node.value


def locate_files(
    scenes: Sequence[tuple[Section, str, Node]], find: FileFinder, problems: list[Problem]
) -> list[SceneSection]:
    """Find the files that all of a config's scenes name, and give each a unique name in the dataset.

    `scenes` has the settings, the type and the node of each scene. Missing files are added to `problems`.
    """
    paths: list[Path] = []
    sections = []
    for settings, name, node in scenes:
        found, before = [], len(problems)
        for path, where in file_settings(settings, node):
            paths.append(path)
            try:
                found.append(find(path, where.place, settings.built_as.scene_traits.bundled_folder))
            except InputError as error:
                problems.append(Problem(where.place, str(error)))
                found.append(path.absolute())
        sections.append(SceneSection(settings, name, node, found, {}, len(problems) == before))
    names = stored_names(paths, [path for section in sections for path in section.files])
    for section in sections:
        section.stored_as.update(
            {p: names[p] for p in section.files if p.parent != section.kind.scene_traits.bundled_folder}
        )
    return sections


def build_scene(section: SceneSection, problems: list[Problem], model_names: Sequence[str] = ()) -> Scene:
    """Construct and check a config's main scene. `model_names` become the factors of `scene: none`."""
    try:
        scene = construct_scene(section)
        if isinstance(scene, NoScene):
            scene = scene.with_factors(model_names)
        return check_scene(scene, problems, section.has_all_files)
    except PluginError:
        if problems:  # report these instead, since they may have caused it
            raise ConfigError(problems) from None
        raise


def construct_scene(section: SceneSection, /, **replaced: Any) -> Scene:
    """Call the scene's class with the section's settings, some of them `replaced`, and set its origin."""
    settings, name, node = section.settings, section.type, section.node
    noise = 0 if "noise" in setting_fields(section.kind) else dict(settings)["noise"]
    with wrap_plugin_errors("scene", name):
        try:
            scene = build_settings(settings, iter(section.files).__next__, **replaced)
        except ValueError as error:
            raise config_error(node.name_place, f"the scene '{name}' refuses its settings: {error}") from None
        return set_origin(
            scene, Origin(section.kind, name, dict(_setting_places(node)), section.stored_as, noise)
        )


def check_scene(scene: Scene, problems: list[Problem], has_all_files: bool = True) -> Scene:
    """Add the mistakes in a scene's settings to `problems`, and return the scene.

    Raises `PluginError` if the scene declares its factors, outputs or renderers wrongly.
    """
    name = scene.config_origin.type
    with wrap_plugin_errors("scene", name):
        problems += scene.setting_problems() if has_all_files else ()
        if not isinstance(scene, NoScene) and (fault := next(_declaration_faults(scene), None)):
            raise PluginError("scene", name, f"{fault}.")
        problems += _noise_problems(scene)
    return scene


def _noise_problems(scene: Scene) -> Iterator[Problem]:
    origin, kinds = scene.config_origin, {scene.outputs[name].dtype for name in noisy_outputs(scene)}
    if origin.noise and not kinds:
        cause = "noise needs a first output of floats, uint8 or uint16 that is neither masks nor depth."
        yield Problem(origin.place("noise"), cause, "Leave it out.")
    if origin.noise > 1 and kinds & {"uint8", "uint16"}:
        cause = "the noise of images is a fraction of full scale, from 0 to 1."
        yield Problem(origin.place("noise"), cause, "For 5 levels of 255, write 0.02.")


def view_problems(scene: Scene, views: int) -> Iterator[Problem]:
    """Yield the size limits that the scene would exceed with this number of views."""
    yield from scene.view_problems(views)
    for what, needed, limit in (
        ("a view", raw_bytes(scene), limits.VIEW_BYTES),
        (f"a row of {views:,} views", views * raw_bytes(scene), limits.ROW_BYTES),
    ):
        if needed > limit:
            cause = f"{what} would hold {format_size(needed)}; the limit is {format_size(limit)}."
            yield Problem(scene.config_origin.place(of_key=True), cause, "Use smaller or fewer views.")


def _setting_places(node: Node, path: KeyPath = ()) -> Iterator[tuple[KeyPath, tuple[Place, Place]]]:
    yield path, (node.name_place, node.place)
    children: Any = node.value.items() if isinstance(node.value, dict) else ()
    for key, child in enumerate(node.value) if isinstance(node.value, list) else children:
        yield from _setting_places(child, (*path, key))


def _declaration_faults(scene: Scene) -> Iterator[str]:
    factors, outputs = scene.factors, scene.outputs
    if not (
        isinstance(outputs, Mapping) and outputs and all(isinstance(o, Output) for o in outputs.values())
    ):
        yield "must have a property 'outputs' that gives a dict of identbox.Output"
    for name in outputs:
        if name in GROUND_TRUTH or not ARRAY_NAME.fullmatch(str(name)):
            yield f"cannot call an output '{name}': use letters, digits and _, and no ground truth's name"
    backends = scene.backends
    for member, items, kind in (("factors", factors, Factor), ("backends", backends, Backend)):
        if not (isinstance(items, list | tuple) and items and all(isinstance(i, kind) for i in items)):
            yield f"must have a property '{member}' that gives a tuple of identbox.{kind.__name__}"
        if len({item.name for item in items}) < len(items):
            yield f"has two {member} of one name"
    for factor in factors:
        if problem := variable_name_problem(factor.name, Place("")):
            yield f"has a wrong factor: {problem.cause.removesuffix('.')}"
    for backend in backends:
        if not backend.seconds.get("standard", 0) > 0 or backend.name in ("auto", "none"):
            yield f"must give its renderer '{backend.name}' a name of its own, and seconds for 'standard'"
