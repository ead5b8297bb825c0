"""A config as a tree that remembers where each part was written.

Scalars stay text until the schema says what they are, so `on` can name a view and `010` is ten.
"""

import dataclasses
import enum
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from identbox.common import limits
from identbox.common.errors import ConfigError, Place, Problem, config_error
from identbox.rendering.dynamics import Dynamics
from identbox.rendering.scene import KeyPath, Scene
from identbox.scm.expression import expand_range

GIVEN_IN_PYTHON = "(given in Python)"
_PLUGINS = Scene | Dynamics
_EQUATION_SECTIONS = [(key,) for key in ("model", "hidden", "do", "environments", "views", "sequence")]


@dataclass(frozen=True)
class Node:
    """A mapping, a list or a scalar of a config, with the place where it was written."""

    value: "dict[str, Node] | list[Node] | str | None"
    place: Place
    key_place: Place | None = None
    # True if nothing follows the colon, as opposed to an explicit null.
    blank: bool = False
    # A Python object that only a dict can hold: a plug-in's class, a table or a function.
    given: Any = None
    # The range that was written as the node's key, such as z0..z9.
    span: str = ""
    # The keys that lead to the node. `with_paths` sets them.
    path: KeyPath = ()
    # True for a scalar that was written in quotes.
    quoted: bool = False

    def plain(self) -> Any:
        """Return the node's content as plain dicts, lists and strings."""
        if isinstance(self.value, dict):
            return {key: child.plain() for key, child in self.value.items()}
        return [child.plain() for child in self.value] if isinstance(self.value, list) else self.value

    def child(self, key: str | int) -> "Node | None":
        """Return the child with that key or index, or None."""
        if isinstance(self.value, dict):
            return self.value.get(str(key))
        if isinstance(self.value, list) and isinstance(key, int) and key < len(self.value):
            return self.value[key]
        return None

    def at(self, *path: str | int) -> "Node":
        """Return the node at `path` or, if it is missing, the nearest one above it."""
        node = self
        for key in path:
            node = node.child(key) or node
        return node

    @property
    def name_place(self) -> Place:
        """The place of the node's key, or of the node itself if it has no key."""
        return self.key_place or self.place


def too_many_nodes_error(place: Place) -> ConfigError:
    """Return the error for a config with too many values."""
    return config_error(
        place,
        f"the config has more than {limits.NODES:,} values once aliases and name ranges are expanded.",
        "Check for aliases of aliases, and for a mistyped range.",
    )


def too_deep_error(place: Place) -> ConfigError:
    """Return the error for a config that nests too deeply."""
    return config_error(
        place, f"the config nests more than {limits.NESTING} levels deep.", "Check its brackets and aliases."
    )


def from_python(value: object, source: str, at: tuple[str, ...] = ()) -> Node:
    """Convert a Python value to a tree.

    `source` names the value in errors, and each place adds its path of keys to that. `at` is the path in the
    config where the value will stand.
    """
    count = 0

    def convert(item: object, place: Place, path: tuple[object, ...]) -> Node:
        nonlocal count
        count += 1
        if len(path) > limits.NESTING:
            raise too_deep_error(Place(source))
        if count > limits.NODES:
            raise too_many_nodes_error(Place(source))
        if isinstance(item, Node):
            return item
        is_table = path[-3::2] == ("splits", "table") and not isinstance(item, str | os.PathLike | None)
        is_function = (
            callable(item) and not isinstance(item, type | _PLUGINS) and path[:1] in _EQUATION_SECTIONS
        )
        if is_table or is_function:
            return Node(GIVEN_IN_PYTHON, place, given=item)
        item = item.tolist() if isinstance(item, np.ndarray | np.generic) else item
        item = item.value if isinstance(item, enum.Enum) else item
        if isinstance(item, type) and issubclass(item, _PLUGINS):
            return Node(item.__name__, place, given=item)
        if isinstance(item, _PLUGINS):
            item = {"type": type(item), **_setting_values(item, place)}
        elif dataclasses.is_dataclass(item) and not isinstance(item, type):
            item = _setting_values(item, place)
        if item is None or isinstance(item, str | int | float | os.PathLike):
            return Node(None if item is None else str(item), place)
        if isinstance(item, Mapping):
            pairs = item.items()
            return Node({str(k): convert(v, Place(f"{place}[{k!r}]"), (*path, k)) for k, v in pairs}, place)
        if isinstance(item, Sequence):
            return Node([convert(v, Place(f"{place}[{n}]"), (*path, n)) for n, v in enumerate(item)], place)
        raise config_error(
            place,
            f"a {type(item).__name__} cannot be part of a config.",
            "Write {'table': ...} around it."
            if path[-2:-1] == ("splits",)
            else "Use text, numbers, lists and dicts.",
        )

    return convert(value, Place(source), at)


def setting_fields(kind: type) -> dict[str, dataclasses.Field]:
    """Return the fields of a dataclass by their keys in a config."""
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return {entry.metadata.get("key", entry.name): entry for entry in fields if entry.init}


def _setting_values(item: object, place: Place) -> dict[str, object]:
    kind = type(item)
    if "__init__" in vars(kind) and "__dataclass_fields__" not in vars(kind):
        fix = "Make it a dataclass: its fields are all that a dataset stores of it."
        raise config_error(place, f"{kind.__name__} has an __init__ of its own.", fix)
    return {key: getattr(item, entry.name) for key, entry in setting_fields(kind).items()}


def duplicate_key_problem(key: str, first: Place, second: Place) -> Problem:
    """Return the problem for a key that is defined twice."""
    where = f", on lines {first.line} and {second.line}" if first.line else ""
    return Problem(second, f"'{key}' is defined twice{where}.", "Remove or rename one of them.")


def holds_free_text(path: KeyPath) -> bool:
    """Return whether the list at `path` holds a user's own words, in which 'a1..a3' is not a range."""
    return len(path) > 2 and path[0] == "modalities" and path[-1] in ("templates", "words")


def expand_ranges(root: Node, problems: list[Problem], root_path: KeyPath = ()) -> Node:
    """Return the tree with each range such as z0..z9, in a key or a list, expanded into its names."""
    count = 0

    def expand(node: Node, path: KeyPath) -> Node:
        nonlocal count
        count += 1
        if count > limits.NODES:
            raise too_many_nodes_error(node.place)
        if isinstance(node.value, list):
            items = []
            for item in node.value:
                values: list[Any] = [item.value]
                if isinstance(item.value, str) and not holds_free_text(path):
                    values = expand_range(item.value, item.place)
                items += [expand(Node(value, item.place), ()) for value in values]
            return Node(items, node.place, node.key_place)
        if isinstance(node.value, dict):
            children: dict[str, Node] = {}
            for key, child in node.value.items():
                for name in expand_range(key, child.name_place):
                    if name in children:
                        problems.append(
                            duplicate_key_problem(name, children[name].name_place, child.name_place)
                        )
                    own = child if name == key else dataclasses.replace(child, span=key)
                    children[name] = expand(own, (*path, name))
            return Node(children, node.place, node.key_place, span=node.span)
        return node

    return expand(root, root_path)


def with_paths(node: Node, path: KeyPath = ()) -> Node:
    """Return a copy of the tree in which each node has its `path`."""
    value = node.value
    if isinstance(value, dict):
        value = {key: with_paths(child, (*path, key)) for key, child in value.items()}
    elif isinstance(value, list):
        value = [with_paths(child, (*path, index)) for index, child in enumerate(value)]
    return Node(value, node.place, node.key_place, node.blank, node.given, node.span, path)
