"""Merges a config with those that it extends, and scales its splits."""

import contextlib
from dataclasses import replace
from pathlib import Path

from identbox.common import limits
from identbox.common.errors import InputError, Problem, check_whole_number, config_error, suggest
from identbox.config.lookup import find_config
from identbox.config.nodes import Node, expand_ranges
from identbox.config.scalars import read_whole
from identbox.config.spec import DEFAULT_SCENE, ConfigSpec
from identbox.config.yaml_files import parse_yaml, read_config_text

# The places where a scalar may stand for a mapping with this one key.
_SHORTHANDS = {
    ("scene",): "type",
    ("modalities", "*"): "type",
    ("splits", "*"): "size",
    ("sequence", "dynamics"): "type",
}


def shorthand_at(path: tuple[str, ...]) -> str | None:
    """Return the key that a scalar at `path` is short for, or None."""
    return _SHORTHANDS.get(path) or _SHORTHANDS.get((*path[:-1], "*"))


def read_tree(path: Path, problems: list[Problem], chain: tuple[Path, ...] = ()) -> Node:
    """Read a config file, merged with those that it extends. `chain` lists the files that led to it."""
    tree = parse_yaml(read_config_text(path), str(path), problems)
    return resolve_extends(tree, problems, (*chain, path))


def resolve_extends(tree: Node, problems: list[Problem], chain: tuple[Path, ...] = ()) -> Node:
    """Return a tree with its name ranges expanded, and merged with the configs that it extends.

    `chain` ends with the file that `tree` came from, if any.
    """
    tree = expand_ranges(tree, problems)
    if not isinstance(tree.value, dict):
        fix = "Write keys such as 'model:' at the start of a line; 'identbox new' makes an example."
        raise config_error(tree.place, "a config must be a mapping.", fix)
    reference = tree.value.pop("extends", None)
    if reference is None or reference.value is None:
        return tree
    if not isinstance(reference.value, str):
        raise config_error(
            reference.place, "'extends' takes one path or bundled name.", "Chain files for more."
        )
    own = chain[-1] if chain else None
    try:
        base = find_config(reference.value, own.parent if own else Path(), skip=own)
    except InputError as error:
        raise config_error(reference.place, str(error)) from None
    if any(base.samefile(link) for link in chain):
        cycle = " -> ".join(link.name for link in (*chain, base))
        raise config_error(
            reference.place, f"'extends' forms a cycle: {cycle}.", "Remove one of these links."
        )
    if len(chain) >= limits.EXTENDS_DEPTH:
        cause = f"'extends' goes through more than {limits.EXTENDS_DEPTH} files."
        raise config_error(reference.place, cause, "Merge some of them.")
    return merge(read_tree(base, problems, chain), tree, problems)


def merge(base: Node, changes: Node, problems: list[Problem], path: tuple[str, ...] = ()) -> Node:
    """Return `base` with `changes` applied.

    Mappings merge key by key, null removes a key, and any other value replaces the old one.
    """
    if shorthand_at(path) == "size" and isinstance(changes.value, str) and (where := base.child("where")):
        # Dropping the condition with a new size would silently put held-out rows into the split.
        return replace(changes, value={"size": changes, "where": where})
    if not isinstance(changes.value, dict):
        return changes
    shorthand = shorthand_at(path)
    if shorthand and isinstance(base.value, str):
        base = replace(base, value={shorthand: base})
    if not isinstance(base.value, dict) or (shorthand == "type" and _changes_type(base, changes)):
        return changes
    merged = dict(base.value)
    for key, change in changes.value.items():
        if change.blank and key in merged:
            fix = f"Write '{key}: null' to remove what it inherits, or delete the line to keep that."
            problems.append(Problem(change.name_place, f"'{key}' has no value.", fix))
        elif change.value is None and not change.blank:
            if merged.pop(key, None) is None:
                cause = f"there is no '{key}' to remove. {suggest(key, base.value)}"
                problems.append(Problem(change.name_place, cause))
        else:
            merged[key] = merge(merged[key], change, problems, (*path, key)) if key in merged else change
    return replace(changes, value=merged)


def _changes_type(base: Node, changes: Node) -> bool:
    old, new = base.child("type"), changes.child("type")
    return new is not None and new.value != (old.value if old else DEFAULT_SCENE)


def row_count(n: object) -> int:
    """Return the value of `-n` as a checked whole number."""
    with contextlib.suppress(ValueError):
        n = read_whole(n)
    return check_whole_number("-n", n, 1, limits.ROWS)


def scale_splits(spec: ConfigSpec, n: object) -> None:
    """Give `train`, or else the first split, `n` rows, and scale the other splits in proportion."""
    count = row_count(n)
    if not (spec.splits and all(split.size for split in spec.splits.values())):
        return
    reference = spec.splits.get("train", next(iter(spec.splits.values()))).size
    for split in spec.splits.values():
        split.size = row_count(max(1, (2 * split.size * count + reference) // (2 * reference)))
