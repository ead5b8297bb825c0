"""Applies the options of a command or a function to a config. Each option sets a key."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from identbox.common import limits
from identbox.common.errors import (
    ConfigError,
    IdentboxWarning,
    Place,
    Problem,
    config_error,
    did_you_mean,
    suggest,
)
from identbox.common.formatting import shorten
from identbox.config.inheritance import shorthand_at
from identbox.config.nodes import Node, expand_ranges, from_python, setting_fields, too_deep_error
from identbox.config.scenes import find_scene_class
from identbox.config.yaml_files import parse_yaml
from identbox.scm.expression import expand_range

# A dict, or 'key=value' texts as on the command line.
Assignments = Mapping[str, object] | Sequence[str] | str

# A single dot separates keys. Two dots belong to a range of names.
_SEPARATOR = re.compile(r"(?<!\.)\.(?!\.)")
# Any key is valid under these, so the schema cannot notice a misspelt one.
_SECTIONS_WITH_ANY_KEYS = ("splits", "views", "environments", "blocks", "hidden", "parameters", "modalities")


@dataclass(frozen=True)
class Overrides:
    """The options that change a config: `-n`, `--seed`, `--resolution`, `--hue-map`, `--do` and `--set`."""

    n: int | float | str | None = None
    seed: int | str | None = None
    resolution: int | str | None = None
    hue_map: str | None = None
    do: Assignments | None = None
    overrides: Assignments | None = None

    def __bool__(self) -> bool:
        return any(value not in (None, ()) for value in vars(self).values())


class _Change(NamedTuple):
    path: tuple[str, ...]
    value: Node


def with_overrides(tree: Node, overrides: Overrides, problems: list[Problem]) -> Node:
    """Return the tree with the overrides applied.

    If `--set` gives a key twice, the later value wins. A key that another option sets may not be given again.
    """
    changes = list(_set_changes(overrides.overrides or ()))
    places = {change.path: change.value.place for change in changes}
    for change in _flag_changes(overrides):
        if change.path in places:
            cause = f"'{change.path[-1]}' is given twice, also by {places[change.path]}."
            raise config_error(change.value.place, cause, "Keep one of them.")
        places[change.path] = change.value.place
        changes.append(change)
    changed = tree
    for path, value in changes:
        changed = _set_path(
            changed, (), path, replace(expand_ranges(value, problems, path), key_place=value.place)
        )
    return _without_stale_settings(tree, changed) if changes else tree


def _flag_changes(overrides: Overrides) -> Iterator[_Change]:
    for path in (("seed",), ("scene", "resolution"), ("scene", "hue_map")):
        if (value := getattr(overrides, path[-1])) is not None:
            yield _Change(path, from_python(value, "--" + path[-1].replace("_", "-")))
    do = overrides.do or ()
    for name, value in do.items() if isinstance(do, Mapping) else ():
        if callable(value):
            fix = f"For a function, pass overrides={{'do.{name}': ...}}."
            raise config_error(Place(f"do[{name!r}]"), "this takes a number or an expression.", fix)
    texts = () if isinstance(do, Mapping) else do
    if isinstance(do, Mapping):
        texts = [f"{name}={value}" for name, value in do.items() if not isinstance(value, Mapping)]
        for key, value in do.items():
            if isinstance(value, Mapping):
                node = from_python(value, f"do[{key!r}]", ("do", key))
                names = expand_range(key, node.place)
                yield from (_Change(("do", name), _with_range(key, name, node)) for name in names)
    for key, expression, place in _split_assignments(
        "--do", texts, "factor=expression", "pos_x=uniform(0, 1)"
    ):
        node = _read_value(expression, place) if expression.startswith("{") else Node(expression, place)
        yield from (_Change(("do", name), _with_range(key, name, node)) for name in expand_range(key, place))


def _split_assignments(
    flag: str, texts: Sequence[str], form: str, example: str
) -> Iterator[tuple[str, str, Place]]:
    for text in [texts] if isinstance(texts, str) else texts:
        place = Place(f"{flag} '{text}'")
        key, _, value = (part.strip() for part in str(text).partition("="))
        if not (key and value):
            raise config_error(place, f"expected {form}.", f"For example: {flag} '{example}'.")
        yield key, value, place


def _set_changes(given: Assignments) -> Iterator[_Change]:
    if isinstance(given, Mapping):
        values = [
            (str(key), from_python(value, f"overrides[{key!r}]", key_parts(str(key))))
            for key, value in given.items()
        ]
    else:
        pairs = _split_assignments("--set", given, "key=value", "scene.dim=20")
        values = [(key, _read_value(text, place)) for key, text, place in pairs]
    for key, value in values:
        *path, last = parts = key_parts(key)
        if len(parts) > limits.NESTING:
            raise too_deep_error(value.place)
        if not all(parts):
            raise config_error(value.place, "a part of the key is empty.", "Write it like scene.dim.")
        if parts[0] == "extends":
            raise config_error(
                value.place, "'extends' cannot be overridden.", "Give the other config instead."
            )
        yield from (
            _Change((*path, name), _with_range(last, name, value)) for name in expand_range(last, value.place)
        )


def key_parts(key: str) -> tuple[str, ...]:
    """Split a key such as 'a.b[0]' into its parts."""
    return tuple(_SEPARATOR.split(re.sub(r"\[(-?\d+)\]", r".\1", key)))


def _with_range(key: str, name: str, value: Node) -> Node:
    """Return `value` marked with the range that it was given for, which a vector's equation needs."""
    return value if name == key else replace(value, span=key)


def _read_value(text: str, place: Place) -> Node:
    if text in ("null", "Null", "NULL", "~"):
        return Node(None, place)
    problems: list[Problem] = []
    try:
        value = parse_yaml(text, place.source, problems)
    except ConfigError as error:
        problems += error.problems
    if problems:
        raise ConfigError(replace(problem, place=place) for problem in problems)
    return _with_place(value, place)


def _with_place(node: Node, place: Place) -> Node:
    value = node.value
    if isinstance(value, dict):
        value = {key: _with_place(child, place) for key, child in value.items()}
    elif isinstance(value, list):
        value = [_with_place(child, place) for child in value]
    return replace(node, value=value, place=place, key_place=None)


def _set_path(node: Node, above: tuple[str, ...], path: tuple[str, ...], value: Node) -> Node:
    """Return a copy of `node` with `value` at `path`. `above` is the path of `node` itself."""
    shorthand = shorthand_at(above)
    if not path:
        if not (shorthand and isinstance(value.value, str) and isinstance(node.value, dict)):
            return value
        path = (shorthand,)  # so `splits.train=500` keeps the split's environments
    if isinstance(node.value, list):
        return replace(node, value=_set_item(node.value, above, path, value))
    if isinstance(node.value, str) and not shorthand:
        cause = f"{'.'.join(above)} is '{shorten(node.value)}', which has no '{path[0]}'."
        raise config_error(value.place, cause, f"Set {'.'.join(above)} as a whole.")
    children = {str(shorthand): node} if isinstance(node.value, str) else dict(node.value or {})
    # A name may have dots of its own.
    length = next((n for n in range(len(path), 1, -1) if ".".join(path[:n]) in children), 1)
    key, rest = ".".join(path[:length]), path[length:]
    if key not in children:
        _check_new_key(above, key, bool(rest), list(children), value)
    if value.value is None and not rest:
        del children[key]
    else:
        children[key] = _set_path(children.get(key, Node(None, value.place)), (*above, key), rest, value)
    return Node(children, node.place, node.key_place)


def _check_new_key(
    above: tuple[str, ...], key: str, has_subkeys: bool, known: list[str], value: Node
) -> None:
    if value.value is None:
        raise config_error(value.place, f"there is no '{key}' to remove. {suggest(key, known)}")
    if len(above) == 1 and above[0] in _SECTIONS_WITH_ANY_KEYS and (question := did_you_mean(key, known)):
        cause = f"{above[0]} has no '{key}'"
        if has_subkeys:
            raise config_error(
                value.place, f"{cause}.{question}", f"To add it, set {above[0]}.{key} as a whole."
            )
        warnings.warn(f"{value.place}: {cause}, so it is added.{question}", IdentboxWarning, stacklevel=2)


def _set_item(items: list[Node], above: tuple[str, ...], path: tuple[str, ...], value: Node) -> list[Node]:
    items, rest = list(items), path[1:]
    appends = value.value is not None and not rest
    if path[0] not in map(str, range(-len(items), len(items) + appends)):
        cause = f"{'.'.join(above)} is a list of {len(items)}, which has no entry '{path[0]}'."
        raise config_error(value.place, cause, "Entries count from 0, and the next free number appends.")
    index = int(path[0])
    if index == len(items):
        items.append(value)
    elif value.value is None and not rest:
        del items[index]
    else:
        items[index] = _set_path(items[index], (*above, path[0]), rest, value)
    return items


def _without_stale_settings(before: Node, after: Node) -> Node:
    """If the scene's type was overridden, drop the config's settings that the new type does not have."""
    old, new = before.child("scene"), after.child("scene")
    if not (old and new and isinstance(new.value, dict) and isinstance(after.value, dict)):
        return after
    if old.child("type") is new.child("type") or not isinstance(old.value, dict):
        return after
    known = {"type", "noise", *setting_fields(find_scene_class(after, {})[0])}
    kept = {key: child for key, child in new.value.items() if key in known or child is not old.child(key)}
    return replace(after, value={**after.value, "scene": replace(new, value=kept)})
