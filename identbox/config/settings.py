"""The translation of a plug-in's dataclass fields into a section of the config, and back into an object."""

import dataclasses
import enum
import re
import types
from collections import abc
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np
from annotated_types import Interval
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    PlainValidator,
    Tag,
    WithJsonSchema,
    create_model,
)

from identbox.common import limits
from identbox.common.errors import suggest
from identbox.common.plugins import wrap_plugin_errors
from identbox.config.nodes import Node, setting_fields
from identbox.config.scalars import (
    Boolean,
    ExpressionText,
    NameList,
    Real,
    Whole,
    as_list,
    describe,
    one_of,
    within,
)
from identbox.config.spec import ConfigSpec, Section, ViewSpec
from identbox.rendering.dynamics import Dynamics
from identbox.rendering.scene import Formula, Scene

_SCALARS: dict[Any, Any] = {int: Whole, float: Real, bool: Boolean, str: str, Path: Path, type(None): None}
_NOISE = (
    Annotated[Real, within(0, 10**6)],
    Field(
        0.0, description="The standard deviation of observation noise; for images a fraction of full scale."
    ),
)
_INPUTS = (
    NameList | None,
    Field(None, description="The variables that it sees, in the order of its factors."),
)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?")


def config_spec(scene: Any, name: str) -> type[ConfigSpec]:
    """Return the pydantic model of a config whose scene has this class and name."""
    return _config_spec(scene, name)


@cache
def _config_spec(scene: type[Scene], name: str) -> type[ConfigSpec]:
    with wrap_plugin_errors("scene", name):
        fields = _scene_fields(scene)
        for key in set(scene.view_options) - (fields.keys() - ViewSpec.model_fields.keys()):
            raise TypeError(f"the view option '{key}' must be a setting, and no key that all views have")
        settings = _scene_section(scene, name, fields)
        options: dict[str, Any] = {key: (fields[key][0] | None, None) for key in scene.view_options}
        view = create_model("ViewSpec", __base__=(ViewSpec, create_model("Options", **options)))
        spec = create_model(
            "ConfigSpec",
            __base__=ConfigSpec,
            scene=(settings, Field({}, validate_default=True)),
            views=(dict[str, view], Field({}, max_length=limits.VIEWS)),  # type: ignore[valid-type]
        )
        spec.model_rebuild()
        return spec


def modality_spec(scene: Any, name: str) -> type[Section]:
    """Return the pydantic model of a modality that has this scene class and name."""
    return _modality_spec(scene, name)


@cache
def _modality_spec(scene: type[Scene], name: str) -> type[Section]:
    with wrap_plugin_errors("scene", name):
        if "inputs" in (fields := _scene_fields(scene)):
            raise TypeError("a modality cannot have a setting called 'inputs'")
        return _scene_section(scene, name, {"inputs": _INPUTS, **fields})


def dynamics_spec(kind: Any, name: str) -> type[Section]:
    """Return the pydantic model of a dynamics that has this class and name."""
    return _dynamics_spec(kind, name)


@cache
def _dynamics_spec(kind: type[Dynamics], name: str) -> type[Section]:
    with wrap_plugin_errors("dynamics", name):
        fields = _pydantic_fields(kind)
        for key in fields.keys() & {"type", "scene", *vars(Dynamics)}:
            raise TypeError(f"a setting cannot be called '{key}'")
        section = _section_model(kind, type=(Any, Field(name, json_schema_extra={"const": name})), **fields)
        section.shorthand = "type"
        return section


def _scene_fields(scene: type[Scene]) -> dict[str, Any]:
    fields = _pydantic_fields(scene)
    reserved = {"type", *vars(Scene)} - {"version"}
    for key in {entry.name for entry in setting_fields(scene).values()} & reserved:
        raise TypeError(f"a setting cannot be called '{key}'")
    return fields


def _scene_section(scene: type[Scene], name: str, fields: dict[str, Any]) -> type[Section]:
    named = (Any, Field(name, json_schema_extra={"const": name}))
    section = _section_model(scene, type=named, **fields, **({} if "noise" in fields else {"noise": _NOISE}))
    section.shorthand = "type"
    return section


def _section_model(kind: type, /, **fields: Any) -> type[Section]:
    section = create_model(kind.__name__, __base__=Section, **fields)
    section.built_as = kind
    hints = get_type_hints(kind)
    section.nullable = {
        key for key, f in setting_fields(kind).items() if type(None) in get_args(hints[f.name])
    }
    return section


def _pydantic_fields(kind: type) -> dict[str, Any]:
    hints, fields = get_type_hints(kind, include_extras=True), {}
    for key, entry in setting_fields(kind).items():
        default = entry.default if entry.default_factory is dataclasses.MISSING else entry.default_factory()
        try:
            annotation = _config_type(hints[entry.name])
        except TypeError as error:
            raise TypeError(f"a config cannot hold its setting '{key}': {error}") from None
        default = ... if default is dataclasses.MISSING else default
        fields[key] = (annotation, Field(default, description=entry.metadata.get("help")))
    return fields


def _config_type(hint: Any) -> Any:
    """Return the pydantic type that parses a config's text into the type `hint`."""
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if origin is Annotated:
        rules = [within(r.ge, r.le) if _is_closed_interval(r) else r for r in arguments[1:]]
        return Annotated[_config_type(arguments[0]), *rules]
    if origin is Formula:
        return ExpressionText
    if origin in _SCALARS:
        return _SCALARS[origin]
    if origin is Literal or isinstance(origin, enum.EnumType):
        return one_of(*(arguments or list(origin)))  # type: ignore[arg-type]
    if origin in (Union, types.UnionType):
        if len(arguments) == 2 and get_origin(arguments[0]) is Literal and arguments[1] is Path:
            read = partial(_name_or_file, get_args(arguments[0]))
            return Annotated[Any, AfterValidator(read), WithJsonSchema({"type": "string"})]
        if arguments[1:-1] == (Path,) and dataclasses.is_dataclass(arguments[-1]):
            return _text_or_mapping(_config_type(arguments[0] | Path), _config_type(arguments[-1]))
        # Any value can be read as text, so `str` is tried last.
        return Union[tuple(map(_config_type, sorted(arguments, key=lambda member: member is str)))]  # noqa: UP007
    if origin is tuple and arguments and arguments[-1] is not ...:
        members: Any = tuple[*map(_config_type, arguments)]  # type: ignore[misc]
        return Annotated[members, BeforeValidator(partial(_check_length, arguments))]
    if origin in (tuple, list, abc.Sequence):
        items: Any = list[_config_type(arguments[0] if arguments else Any)]  # type: ignore[misc]
        to_list = BeforeValidator(as_list, json_schema_input_type=items | str)
        return Annotated[items, to_list, AfterValidator(list if origin is list else tuple)]
    if origin in (dict, abc.Mapping):
        return dict[*map(_config_type, arguments or (str, Any))]  # type: ignore[misc]
    if origin is np.ndarray:
        return Annotated[Any, PlainValidator(_parse_array)]
    if origin in (Any, object):
        return Annotated[Any, PlainValidator(_parse_untyped)]
    if isinstance(origin, type) and dataclasses.is_dataclass(origin):
        return _section_model(origin, **_pydantic_fields(origin))
    raise TypeError(f"{getattr(hint, '__name__', hint)} is no number, text, path, list, dict or dataclass")


def _is_closed_interval(rule: object) -> bool:
    return isinstance(rule, Interval) and rule.ge is not None and rule.le is not None


def _name_or_file(names: tuple[str, ...], value: object) -> str | Path:
    if isinstance(value, str) and (value in names or Path(value).suffix):
        return value if value in names else Path(value)
    raise ValueError(f"{describe(value)} is neither built in nor a file's name. {suggest(value, names)}")


def _text_or_mapping(text: Any, mapping: Any) -> Any:
    by_shape = Discriminator(lambda value: "(mapping)" if isinstance(value, dict) else "(text)")
    return Annotated[Annotated[text, Tag("(text)")] | Annotated[mapping, Tag("(mapping)")], by_shape]


def _check_length(kinds: tuple[Any, ...], value: object) -> object:
    if not isinstance(value, list) or len(value) != len(kinds):
        count = "two" if len(kinds) == 2 else len(kinds)
        raise ValueError(f"expected a list of {count} {'values' if str in kinds else 'numbers'}.")
    return value


def _parse_untyped(value: Any) -> Any:
    """Parse a setting without a declared type: numbers and booleans are converted, and text stays."""
    if isinstance(value, dict):
        return {key: _parse_untyped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_parse_untyped(item) for item in value]
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        return int(value) if value.lstrip("+-").isdigit() else float(value)
    return {"true": True, "false": False}.get(str(value).lower(), value)


def _parse_array(value: object) -> np.ndarray:
    array = np.array(_parse_untyped(value))
    if array.dtype.kind == "U":
        array = array.astype(float)
    if array.dtype.kind not in "biuf":
        raise ValueError("expected an array of numbers.")
    return array


def file_settings(value: Any, node: Node) -> Iterator[tuple[Path, Node]]:
    """Yield each setting of the type `Path`, with its node. These name the files that the scene reads."""
    if isinstance(value, Path):
        yield value, node
    elif isinstance(value, Section | dict | list | tuple):
        for key, item in enumerate(value) if isinstance(value, list | tuple) else dict(value).items():
            yield from file_settings(item, node.at(key))


def build_settings(value: Any, next_file: Callable[[], Path], /, **replaced: Any) -> Any:
    """Turn validated sections into their dataclasses.

    Each path is replaced by `next_file()`, in the order of `file_settings`. `replaced` overrides settings of
    the outermost section.
    """
    if isinstance(value, Section):
        fields = setting_fields(value.built_as)
        given = {fields[k].name: build_settings(v, next_file) for k, v in value if k in fields}
        return value.built_as(**given | replaced)
    if isinstance(value, dict):
        return {key: build_settings(item, next_file) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(build_settings(item, next_file) for item in value)
    return next_file() if isinstance(value, Path) else value
