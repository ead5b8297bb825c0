"""Loads a `Config` from a path, a bundled name or a dict.

The text is read into a tree of nodes, and the tree is validated into a spec. The scene and the model are
built from the spec.
"""

import dataclasses
import enum
import itertools
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from identbox.common import limits
from identbox.common.errors import (
    ConfigError,
    IdentboxWarning,
    InputError,
    Place,
    Problem,
    config_error,
    suggest,
)
from identbox.common.plugins import Kind, is_built_in, wrap_plugin_errors
from identbox.config.build import ModelBuilder
from identbox.config.dynamics import array_name_problems
from identbox.config.inheritance import read_tree, resolve_extends, scale_splits
from identbox.config.lookup import FileFinder, find_config, find_file
from identbox.config.modalities import attach_modalities
from identbox.config.names import names_with_places, natural_order
from identbox.config.nodes import Node, from_python, holds_free_text, setting_fields
from identbox.config.overrides import Overrides, with_overrides
from identbox.config.own_latents import NOT_REPRODUCIBLE, StoredRows, read_tables
from identbox.config.scenes import build_scene, locate_files, view_problems
from identbox.config.serialization import find_ranges, inline_drawn_values, keep_ranges, mark_functions
from identbox.config.spec import ConfigSpec, Section, ViewSpec
from identbox.config.validation import Validated, validate
from identbox.config.yaml_files import parse_yaml
from identbox.rendering.composite import NoScene, scene_types
from identbox.rendering.scene import KeyPath, Scene, ViewOptions
from identbox.scm.expression import expand_range, variable_name_problem
from identbox.scm.graphs import find_cycles, model_warnings
from identbox.scm.model import Model, Split
from identbox.scm.sampling import probe_functions
from identbox.scm.selection import check_conditions

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]
SceneSource = str | Mapping[str, Any] | Scene
# The keys that affect neither latents nor observations.
_DESCRIPTIVE_KEYS = ("description", "blocks")


@dataclass(frozen=True)
class Config:
    """A loaded config: its causal model, its scene, and the content from which both can be rebuilt."""

    name: str
    description: str
    model: Model
    scene: Scene
    # One for each of the model's `view_names`.
    view_options: tuple[ViewOptions, ...]
    # The config as one document, with overrides applied. The files that it names are `Path` objects.
    content: dict[str, Any] = field(repr=False)
    # The names of those files in a dataset, in the order in which they appear.
    file_names: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        """The YAML that a dataset stores."""
        note = f"# {NOT_REPRODUCIBLE}\n" if self.model.has_own_latents else ""
        return note + _as_yaml(self.content, self.file_names)

    @property
    def recipe(self) -> str:
        """The YAML of all that decides the data, apart from the content of files.

        It is part of a dataset's fingerprint.
        """
        return _recipe(self.content)

    def text_for(self, folder: Path) -> str:
        """Return the YAML for a copy of the config in `folder`, with paths that are valid from there."""
        paths = {name: path for path, name in self.scene.config_origin.files.items()}
        paths = {n: p.relative_to(folder) if p.is_relative_to(folder) else p for n, p in paths.items()}
        return _as_yaml(self.content, (paths[n].as_posix() if n in paths else n for n in self.file_names))

    def split(self, name: str) -> Split:
        """Return the split of that name, or raise `InputError`."""
        if name not in self.model.splits:
            raise InputError(f"{self.name} has no split '{name}'. {suggest(name, self.model.splits)}")
        return self.model.splits[name]


def load_config(
    source: ConfigSource | Node,
    overrides: Overrides | None = None,
    find: FileFinder = find_file,
    expand: bool = False,
    stored: StoredRows | None = None,
) -> Config:
    """Load a config, or raise `ConfigError` with every problem that can be found without sampling.

    Parameters
    ----------
    source : str, path, dict or Node
        A path, a bundled name, a dict, or a config that is written inside a suite.
    overrides : Overrides, optional
        The options that change the config's keys.
    find : callable
        Finds the files that the config names.
    expand : bool
        Whether the config's text has plain equations in place of all that is drawn once.
    stored : callable, optional
        Gives a dataset's own rows, in place of the tables and Python functions that it was made from.
    """
    overrides = overrides or Overrides()
    problems: list[Problem] = []
    try:
        name, tree = _read_source(source, problems)
        tree = with_overrides(tree, overrides, problems)
        spec, _, _ = valid = validate(tree, problems)
        main, *others = sections = locate_files(_scene_sections(valid, tree), find, problems)
        scene = build_scene(main, problems, _declared_factors(spec, tree, problems, main.kind))
        tables = read_tables(spec, tree, scene, stored is not None)
        if overrides.n is not None:
            scale_splits(spec, overrides.n)
        builder = ModelBuilder(valid, tree, scene, problems, tables, stored)
        model = builder.build()
        if others:
            modalities = dict(zip(spec.modalities, others, strict=True))
            scene, model = attach_modalities(scene, model, modalities, valid, builder.names)
        problems += array_name_problems(model, scene, tree)
    except ConfigError as error:
        raise ConfigError([*problems, *error.problems]) from None
    if problems := [*problems, *find_cycles(model)] or list(view_problems(scene, len(model.view_names))):
        raise ConfigError(problems)
    if builder.names.functions and stored is None:
        probe_functions(model)
    check_conditions(model)
    for warning in (*model_warnings(model), *builder.warnings):
        warnings.warn(str(warning), IdentboxWarning, stacklevel=3)
    given = {name: spec.views.get(view.name) for view in model.views for name in view.stored_names}
    options = tuple(
        _view_options(scene, index, given.get(name)) for index, name in enumerate(model.view_names)
    )
    content = _canonical_content(valid._replace(spec=builder.spec) if expand else valid)
    file_names = [name for section in sections for name in section.file_names]
    if written := content.get("model"):
        content["model"] = {name: written[name] for name in model.factors if name in written}
    if expand:
        parsed = {path: one for path, one in builder.names.parsed.items() if path[0] != "random_model"}
        inline_drawn_values(content, parsed, model.parameters)
    keep_ranges(content, builder.names.vectors)
    mark_functions(content, builder.names.functions)
    return Config(name, spec.description, model, scene, options, content, tuple(file_names))


def load_stored_config(text: str, find: FileFinder = find_file, stored: StoredRows | None = None) -> Config:
    """Load the config that a dataset stores.

    Warnings are hidden, because they were shown when the dataset was made.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", IdentboxWarning)
        return load_config(_stored_tree(text).plain(), find=find, stored=stored)


def stored_recipe(text: str, like: Scene) -> str:
    """Return the `Config.recipe` of a stored config as this release writes it, without reading any file.

    The scene types are taken from `like`, so they need not be installed.
    """
    tree = resolve_extends(_stored_tree(text), [])
    content = _canonical_content(_validate_or_raise(tree, scene_types(like)))
    keep_ranges(content, dict(find_ranges(tree)))  # a stored config has ranges only for vectors
    return _recipe(content)


def load_scene(source: SceneSource) -> Scene:
    """Build a scene from anything that a config's `scene` key accepts."""
    problems: list[Problem] = []
    tree = _scene_tree(source, [], problems)
    [section] = locate_files(_scene_sections(validate(tree, problems), tree), find_file, problems)
    scene = build_scene(section, problems)
    if problems := problems or list(view_problems(scene, 1)):
        raise ConfigError(problems)
    return scene


def view_options_for(scene: Scene, source: SceneSource, views: list[dict[str, Any]]) -> list[ViewOptions]:
    """Return the checked and completed options of each view. `scene` was built from `source`."""
    batches = (views[start : start + limits.VIEWS] for start in range(0, len(views), limits.VIEWS))
    specs = (_validate_or_raise(_scene_tree(source, batch, [])).spec for batch in batches)
    return [_view_options(scene, 0, view) for spec in specs for view in spec.views.values()]


def _scene_sections(valid: Validated, tree: Node) -> list[tuple[Section, str, Node]]:
    modalities = ((one, one.type, tree.at("modalities", key)) for key, one in valid.spec.modalities.items())
    return [(valid.spec.scene, valid.scene_name, tree.at("scene")), *modalities]


def _declared_factors(spec: ConfigSpec, tree: Node, problems: list[Problem], kind: type[Scene]) -> list[str]:
    """Return the factors that the config declares, if its scene accepts any names.

    They are sorted, so that the order in which they were written does not matter.
    """
    if not issubclass(kind, NoScene):
        return []
    drawn = (spec.random_model and spec.random_model.variables) or []
    places = dict(names_with_places(drawn, tree.at("random_model", "variables")))
    places |= {name: tree.at("model", name).name_place for name in spec.model}
    tables = {name: split.columns for name, split in spec.splits.items() if split.table}
    for name, columns in tables.items() if not places else ():
        places |= {
            n: at
            for n, at in names_with_places(columns, tree.at("splits", name, "columns"))
            if n not in spec.hidden
        }
    if tables and not places:
        cause = "with neither a scene nor a model, nothing names the table's factors."
        raise config_error(
            tree.at("splits", next(iter(tables))).name_place, cause, "Add 'columns: [z0..z9]'."
        )
    problems += filter(None, itertools.starmap(variable_name_problem, places.items()))
    return sorted(places, key=natural_order)


def _scene_tree(source: SceneSource, views: list[dict[str, Any]], problems: list[Problem]) -> Node:
    node = from_python(source, "scene")
    listed = Node({str(index): from_python(view, "table") for index, view in enumerate(views)}, node.place)
    return resolve_extends(Node({"scene": node, "views": listed}, node.place), problems)


def _read_source(source: ConfigSource | Node, problems: list[Problem]) -> tuple[str, Node]:
    if isinstance(source, Node):  # written inside a suite
        chain = (Path(source.place.source),) if source.place.line else ()
        return "dataset", resolve_extends(source, problems, chain)
    if isinstance(source, Mapping):
        return "dataset", resolve_extends(from_python(source, "scm"), problems)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"scm must be a path, a bundled name or a dict, not a {type(source).__name__}.")
    path = find_config(source)
    return path.stem, read_tree(path, problems)


def _stored_tree(text: str) -> Node:
    tree = parse_yaml(text, "the stored config", [])
    if tree.child("extends"):
        raise InputError("a stored config cannot extend another.")
    if not isinstance(tree.value, dict):
        raise InputError("the stored config is not a mapping.")
    return tree


def _validate_or_raise(tree: Node, known: Mapping[str, type[Scene]] | None = None) -> Validated:
    problems: list[Problem] = []
    valid = validate(tree, problems, known)
    if problems:
        raise ConfigError(problems)
    return valid


def _view_options(scene: Scene, index: int, view: ViewSpec | None) -> ViewOptions:
    given = {name: value for name in scene.view_options if (value := getattr(view, name, None)) is not None}
    with wrap_plugin_errors("scene", scene.config_origin.type):
        return scene.resolve_view_options(index, given)


def _canonical_content(valid: Validated) -> dict[str, Any]:
    """Return a config's content in a canonical form.

    Spelling, comments and the order of variables do not show in it, so they do not change the fingerprint.
    """
    spec, name, _ = valid
    plugins: Any = {"scene": True, "modalities": True, "sequence": {"dynamics"}}
    content = spec.model_dump(exclude_defaults=True, exclude=plugins, warnings=False)
    if dynamics := spec.sequence and spec.sequence.dynamics:
        content["sequence"]["dynamics"] = _plugin_content(dynamics, dynamics.type, "dynamics")
    content |= {"version": spec.version, "seed": spec.seed, "scene": _plugin_content(spec.scene, name)}
    if spec.modalities:
        content["modalities"] = {key: _plugin_content(one, one.type) for key, one in spec.modalities.items()}
    content["splits"] = {
        n: s if s.keys() - {"size", "balanced"} else s["size"] for n, s in content["splits"].items()
    }
    for section in {"hidden", "parameters"} & content.keys():
        content[section] = {key: content[section][key] for key in sorted(content[section], key=natural_order)}
    return {key: content[key] for key in ConfigSpec.model_fields if key in content}


def _plugin_content(settings: Section, name: str, kind: Kind = "scene") -> dict[str, Any]:
    """Return a plug-in's type and settings. Another package's defaults are included: they may change."""
    return {"type": name, **_plain_settings(settings, with_defaults=not is_built_in(kind, name))}


def _plain_settings(value: Any, with_defaults: bool) -> Any:
    if isinstance(value, Section):
        fields = type(value).model_fields
        written = setting_fields(value.built_as) if with_defaults else ()
        value = {k: v for k, v in value if k != "type" and (k in written or v != fields[k].default)}
    elif dataclasses.is_dataclass(value):
        value = {key: getattr(value, entry.name) for key, entry in setting_fields(type(value)).items()}
    if isinstance(value, dict):
        return {key: _plain_settings(item, with_defaults) for key, item in value.items()}
    return (
        [_plain_settings(item, with_defaults) for item in value] if isinstance(value, list | tuple) else value
    )


def _recipe(content: dict[str, Any]) -> str:
    """Return the YAML of all in a config that decides the data, apart from the content of its files."""
    kept = {key: value for key, value in content.items() if key not in _DESCRIPTIVE_KEYS}
    return _as_yaml(
        {**kept, "model": dict(sorted(kept.get("model", {}).items()))}, itertools.repeat("a file")
    )


def _as_yaml(content: dict[str, Any], file_names: Iterable[str]) -> str:
    return yaml.safe_dump(
        _to_yaml_value(content, iter(file_names)), sort_keys=False, allow_unicode=True, width=1000
    )


def _to_yaml_value(value: Any, file_names: Iterator[str], path: KeyPath = ()) -> Any:
    if isinstance(value, dict):
        return {
            _to_yaml_value(key, file_names): _to_yaml_value(item, file_names, (*path, key))
            for key, item in value.items()
        }
    if isinstance(value, list | tuple) and holds_free_text(path):
        return [_to_yaml_value(item, file_names) for item in value]
    if isinstance(value, list | tuple):
        # The spec wraps a single range in a list. Expand it, as reading that list back would.
        items = (expand_range(item, Place("")) if isinstance(item, str) else [item] for item in value)
        return [_to_yaml_value(item, file_names) for item in itertools.chain(*items)]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Path):
        return next(file_names)
    return value.value if isinstance(value, enum.Enum) else value
