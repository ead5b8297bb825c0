"""Validates a tree against the schema. It goes on after each mistake, so that all are reported at once."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from pydantic import ValidationError

from identbox.common.errors import ConfigError, Problem, nearest_name, suggest
from identbox.config.dynamics import find_dynamics_class
from identbox.config.nodes import Node
from identbox.config.scalars import describe
from identbox.config.scenes import find_modality_class, find_scene_class, modality_nodes
from identbox.config.settings import config_spec, dynamics_spec, modality_spec
from identbox.config.spec import ConfigSpec
from identbox.rendering.scene import KeyPath, Scene

_EXPECTED = {
    "dict_type": "a mapping (name: value, with a space after the colon)",
    "model_type": "a mapping (key: value, with a space after the colon)",
    "list_type": "a list",
    "string_type": "text",
    "path_type": "a file's name",
    "union_tag_invalid": "a name or a list",
}
# Without these, the names that the rest uses are unknown, and every later message would mislead.
_ESSENTIAL_SECTIONS = {
    (),
    ("version",),
    ("scene",),
    ("model",),
    ("hidden",),
    ("environments",),
    ("sequence",),
    ("sequence", "actions"),
    ("sequence", "dynamics"),
    ("parameters",),
    ("random_model",),
}


class Validated(NamedTuple):
    """The result of validation: the spec, the scene's name, and what had to be left out."""

    spec: ConfigSpec
    scene_name: str
    # The paths of the parts that were wrong, and so are not in the spec.
    removed: set[KeyPath]


def validate(
    tree: Node, problems: list[Problem], known: Mapping[str, type[Scene]] | None = None
) -> Validated:
    """Return the spec of a tree, and append its mistakes to `problems`.

    This changes `tree`: a misspelt key gets its likely name, and any other wrong part is removed. `known`
    gives scene types by name that need not be installed.
    """
    removed: set[KeyPath] = set()
    while True:
        scene, name = find_scene_class(tree, known or {})
        content = tree.plain()
        for key, node in modality_nodes(tree).items():
            kind, own_name = find_modality_class(node, known or {})
            settings = content["modalities"][key] if isinstance(node.value, dict) else {}
            read = modality_spec(kind, own_name).model_validate
            content["modalities"][key] = partial(read, {**settings, "type": own_name})
        if found_dynamics := find_dynamics_class(tree):
            settings = content["sequence"]["dynamics"]
            settings = {**(settings if isinstance(settings, dict) else {}), "type": found_dynamics[1]}
            content["sequence"]["dynamics"] = partial(dynamics_spec(*found_dynamics).model_validate, settings)
        try:
            return Validated(config_spec(scene, name).model_validate(content), name, removed)
        except ValidationError as failure:
            found = failure.errors(include_url=False)
        # Each member of a union gives its own error, and one is enough.
        errors = list({(e.path, e.missing_path): e for e in (_Mistake(e, tree) for e in found)}.values())
        # A key that is missing because it is misspelt is one mistake, not two.
        misspelt = {(*error.path[:-1], error.likely_key) for error in errors if error.likely_key}
        errors = [error for error in errors if error.missing_path not in misspelt]
        # A part that is wrong only because something was taken out of it is no new mistake.
        problems += [error.problem for error in errors if not error.follows_from(removed)]
        for error in reversed(errors):
            if not error.repair():
                removed.add(error.path)
        if removed & _ESSENTIAL_SECTIONS:
            raise ConfigError(problems)


class _Mistake:
    """One of pydantic's errors, located in the tree and put into plain words."""

    def __init__(self, error: Any, tree: Node) -> None:
        self._error, self._kind = error, error["type"]
        self.path: KeyPath = ()
        self._parent = self._node = tree
        for key in error["loc"]:  # besides keys, this holds tags of unions and keys that are missing
            if child := self._node.child(key):
                self.path, self._parent, self._node = (*self.path, key), self._node, child
        self.likely_key: str | None = None
        self.missing_path = (*self.path, error["loc"][-1]) if self._kind == "missing" else None
        self.problem = self._explain()

    def follows_from(self, removed: set[KeyPath]) -> bool:
        """Return whether this mistake only arises because one of the `removed` parts is missing."""
        return self._kind != "extra_forbidden" and any(path[:-1] == self.path for path in removed)

    def repair(self) -> bool:
        """Rename or remove the wrong part, and return whether it was kept."""
        siblings = self._parent.value
        if isinstance(siblings, list):
            siblings[:] = [item for item in siblings if item is not self._node]
        elif isinstance(siblings, dict) and self.path and self.likely_key not in (None, *siblings):
            siblings[str(self.likely_key)] = siblings.pop(str(self.path[-1]))
            return True
        elif isinstance(siblings, dict) and self.path:
            siblings.pop(str(self.path[-1]), None)
        return False

    def _explain(self) -> Problem:
        error, node = self._error, self._node
        name = ".".join(map(str, self.path)) or "the config"
        if self._kind == "extra_forbidden":
            return self._unknown_key()
        if self._kind == "missing":
            key = error["loc"][-1]
            return Problem(node.name_place, f"{name} lacks '{key}'.", f"Add '{key}: ...' under it.")
        if self._kind == "too_long":
            return Problem(
                node.name_place, f"{name} may have at most {error['ctx']['max_length']:,} entries."
            )
        if self._kind == "too_short":
            return Problem(node.place, f"{name} is empty.", "Give it at least one entry.")
        if self._kind in _EXPECTED:
            return Problem(
                node.place, f"{name}: expected {_EXPECTED[self._kind]}, found {describe(node.value)}."
            )
        cause = error["ctx"]["error"] if self._kind == "value_error" else f"{error['msg']}."
        return Problem(node.place, f"{name}: {cause}")

    def _unknown_key(self) -> Problem:
        key, known = str(self.path[-1]), self._error["input"].known
        self.likely_key = nearest_name(key, known)
        inside = f" in {'.'.join(map(str, self.path[:-1]))}" if len(self.path) > 1 else ""
        in_a_view = self.path[0] == "views" and len(self.path) == 3 and not self.likely_key
        fix = "To change a factor in a view, put it under 'set' or 'do'." if in_a_view else ""
        return Problem(self._node.name_place, f"unknown key '{key}'{inside}. {suggest(key, known)}", fix)
