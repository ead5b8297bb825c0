"""The parser of suites. It checks every key, and keeps each value's place for later error messages."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from identbox.benchmarking.lookup import find_suite, suite_name
from identbox.common.errors import (
    ConfigError,
    IdentboxError,
    InputError,
    Place,
    Problem,
    config_error,
    suggest,
)
from identbox.config.nodes import Node, from_python
from identbox.config.overrides import key_parts
from identbox.config.scalars import describe, read_whole
from identbox.config.yaml_files import parse_yaml, read_config_text
from identbox.learners.options import plain_value

SuiteSource = str | os.PathLike[str] | Mapping[str, Any]
LearnerSource = str | Callable[..., Any]

MAX_CELLS = 100_000
_MAX_SEED = 2**32 - 1
# These keys may also stand at the top of a suite, as defaults for all runs.
SHARED_KEYS = (
    "seeds",
    "learners",
    "metrics",
    "view",
    "renderer",
    "threshold",
    "timeout",
    "splits",
    "train_split",
    "fit_on",
    "variables",
)
RUN_KEYS = ("scm", "data", "name", "set", "sweep", "counterfactual", *SHARED_KEYS, "published")
_FIT_ON = ("auto", "train", "own")
_DEFAULTS = {
    "seeds": "3",
    "fit_on": "auto",
    "metrics": "mcc",
    "view": "0",
    "renderer": "auto",
    "threshold": "0",
}
_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True)
class LearnerEntry:
    """One entry of a suite's `learners`: a name or a function, with its label and options."""

    learner: LearnerSource
    label: str | None
    options: dict[str, Node]
    place: Place


@dataclass(frozen=True)
class Run:
    """One entry of a suite's `runs`, with the suite's defaults filled in."""

    # A run has either configs or dataset files.
    scms: list[Node]
    files: list[Node]
    name: str | None
    fixed: dict[str, Node]
    sweep: dict[str, list[Node]]
    seeds: list[int]
    learners: list[LearnerEntry]
    metrics: list[Node]
    view: Node
    renderer: Node
    threshold: float
    # In seconds.
    timeout: float | None
    # The splits to score, each in table rows of its own, and the split to train on. If they are not given,
    # they are chosen by name.
    splits: list[Node]
    train_split: Node | None
    # Where probes are fitted: on the training split ("train"), inside the scored one ("own"), or on the
    # training split if the scored one is shifted ("auto").
    fit_on: str
    # The variables to score in place of the factors.
    variables: list[Node]
    # The intervention under which the learners' predictions are scored, or None.
    counterfactual: dict[str, Any] | None
    # For each metric, one published figure, or one for each config and swept value of the run.
    published: dict[str, Node]
    place: Place


@dataclass(frozen=True)
class Suite:
    """A parsed suite."""

    name: str
    description: str
    runs: list[Run]
    # The folder to which its paths are relative.
    folder: Path
    # The learners that the caller adds to every run.
    extra_learners: list[LearnerEntry]


def read_suite(source: SuiteSource, seeds: object = None, learners: object = ()) -> Suite:
    """Parse a suite from a path, a bundled name or a dict, or raise `ConfigError` with all its mistakes.

    `seeds` replaces the suite's seeds, and `learners` are added to every run.
    """
    problems: list[Problem] = []
    if isinstance(source, Mapping):
        name, folder, tree = "suite", Path(), _nodes_from_python(source, Place("suite"), ())
    elif isinstance(source, str | os.PathLike):
        path = find_suite(source)
        name, folder = suite_name(path), path.parent
        tree = parse_yaml(read_config_text(path), str(path), problems)
    else:
        raise InputError(f"a suite is a path, a bundled name or a dict, not a {type(source).__name__}.")
    if not tree.child("runs") and any(map(tree.child, ("model", "scene", "extends", "random_model"))):
        raise config_error(
            tree.place, "this is a config, not a suite.", "Name it in a suite: 'runs: [{scm: ...}]'."
        )
    top = _mapping(tree, "a suite", ("description", "runs", *SHARED_KEYS), problems)
    if "runs" not in top:
        missing = Problem(tree.place, "the suite lacks 'runs'.", "Add 'runs:', and '- scm: NAME' below it.")
        raise ConfigError(problems or [missing])
    more = _parse_extra_learners(learners, problems)
    shared = {key: top[key] for key in SHARED_KEYS if key in top}
    given = {} if seeds is None else {"seeds": _nodes_from_python(seeds, Place("--seeds"), ())}
    runs = []
    for node in _entries(top["runs"], "runs"):
        with collect_problems(problems, node.place):
            keys = shared | _mapping(node, "a run", RUN_KEYS, problems) | given
            runs.append(_parse_run(keys, node.place, bool(more), problems))
    if problems:
        raise ConfigError(problems)
    return Suite(
        name, _text(top["description"], "description") if "description" in top else "", runs, folder, more
    )


@contextlib.contextmanager
def collect_problems(problems: list[Problem], place: Place) -> Iterator[None]:
    """Add an error in the block to `problems` and continue, so that one command reports all mistakes."""
    try:
        with errors_at(place):
            yield
    except ConfigError as error:
        problems += error.problems


@contextlib.contextmanager
def errors_at(place: Place, subject: str = "") -> Iterator[None]:
    """Turn an error without a place into a `ConfigError` at this place in the suite."""
    try:
        yield
    except ConfigError:
        raise
    except IdentboxError as error:
        raise config_error(place, f"{subject}{error}") from error


def _parse_run(keys: dict[str, Node], place: Place, has_learners: bool, problems: list[Problem]) -> Run:
    for key in keys.keys() & {"scm", "set", "sweep"} if "data" in keys else ():
        cause = f"a run with 'data' reads finished files, so it takes no '{key}'."
        raise config_error(keys[key].name_place, cause, "Give configs a run of their own.")
    for key, example, is_optional in (
        ("scm", "segments', or 'data: FILE", "data" in keys),
        ("learners", "[raw, fastica]", has_learners),
    ):
        if key not in keys and not is_optional:
            # A key that is missing because it is misspelt is one mistake, not two.
            if any(problem.place.source == place.source and problem.place >= place for problem in problems):
                raise ConfigError(())
            raise config_error(place, f"this run lacks '{key}'.", f"Add '{key}: {example}', say.")
    fixed, swept, published = (
        _mapping(keys[key], key) if key in keys else {} for key in ("set", "sweep", "published")
    )
    for key, node in (*fixed.items(), *swept.items()):
        if key == "seed":
            raise config_error(
                node.name_place, "'seed' comes from the suite's 'seeds'.", "Write 'seeds: [7]', say."
            )
        if key in fixed and key in swept:
            raise config_error(node.name_place, f"'{key}' is both set and swept.", "Keep one of them.")
        if node.blank:
            raise config_error(
                node.name_place, f"'{key}' has no value.", "Give it one, or null to remove the key."
            )
    for key, node in swept.items():
        if not isinstance(node.value, list):
            fix = "Write it like 'scene.dim: [5, 10]'. A single value belongs under 'set'."
            raise config_error(
                node.place, f"sweep.{key}: expected a list, found {describe(node.value)}.", fix
            )
    keys = {key: Node(value, place) for key, value in _DEFAULTS.items()} | keys
    threshold = plain_value(replace(keys["threshold"], quoted=False))
    if isinstance(threshold, bool) or not isinstance(threshold, int | float) or not 0 <= threshold < np.inf:
        cause = f"threshold: expected a number from 0 on, found {describe(keys['threshold'].value)}."
        raise config_error(keys["threshold"].place, cause)
    learners = _entries(keys["learners"], "learners") if "learners" in keys else []
    for key in keys.keys() & {"view", "renderer", "train_split"}:
        _text(keys[key], key)
    if (fit_on := _text(keys["fit_on"], "fit_on")) not in _FIT_ON:
        raise config_error(keys["fit_on"].place, f"fit_on cannot be '{fit_on}'. {suggest(fit_on, _FIT_ON)}")
    return Run(
        scms=_entries(keys["scm"], "scm") if "scm" in keys else [],
        files=_names(keys, "data"),
        name=_text(keys["name"], "name") if "name" in keys else None,
        fixed=fixed,
        sweep={key: _entries(node, f"sweep.{key}") for key, node in swept.items()},
        seeds=_parse_seeds(keys["seeds"]),
        learners=[_parse_learner(node) for node in learners],
        metrics=[node for node in _entries(keys["metrics"], "metrics") if _text(node, "a metric")],
        view=keys["view"],
        renderer=keys["renderer"],
        threshold=float(threshold),
        timeout=_parse_timeout(keys["timeout"]) if "timeout" in keys else None,
        splits=_names(keys, "splits"),
        fit_on=fit_on,
        variables=_names(keys, "variables"),
        counterfactual=_parse_intervention(keys["counterfactual"]) if "counterfactual" in keys else None,
        train_split=keys.get("train_split"),
        published=published,
        place=place,
    )


def _parse_intervention(node: Node) -> dict[str, Any]:
    """Return each variable's expression, as a number if it is one, or its `value` and `when`."""
    found: dict[str, Any] = {}
    for name, child in _mapping(node, "counterfactual").items():
        if isinstance(child.value, dict) and child.value.keys() == {"value", "when"}:
            found[name] = _parse_intervention(child)
            continue
        found[name] = _text(child, f"counterfactual.{name}")
        with contextlib.suppress(ValueError):
            found[name] = float(found[name])
    return found


def _parse_timeout(node: Node) -> float | None:
    if node.value is None:
        return None
    match = re.fullmatch(r"(\d*\.?\d+)\s*(|s|m|min|h|d)", str(node.value).strip().lower())
    if match and float(match[1]) > 0:
        return float(match[1]) * _SECONDS_PER_UNIT[match[2]]
    cause = f"timeout: expected a time above 0, found {describe(node.value)}."
    raise config_error(
        node.place, cause, "Write seconds, such as 90, or a number and a unit: 90s, 20min, 2h."
    )


def _parse_seeds(node: Node) -> list[int]:
    def whole_number(item: Node, low: int, high: int) -> int:
        with contextlib.suppress(ValueError):
            if low <= (number := read_whole(item.value)) <= high:
                return number
        cause = f"seeds: expected a whole number from {low} to {high:,}, found {describe(item.value)}."
        raise config_error(item.place, cause, "Give a count, such as 3, or a list of seeds, such as [0, 7].")

    if not isinstance(node.value, list):
        return list(range(whole_number(node, 1, MAX_CELLS)))
    seeds = [whole_number(item, 0, _MAX_SEED) for item in _entries(node, "seeds")]
    if len(set(seeds)) < len(seeds):
        raise config_error(
            node.place, "a seed is listed twice, and would count twice in the mean.", "Remove one."
        )
    return seeds


def _parse_learner(node: Node) -> LearnerEntry:
    options = _mapping(node, "a learner") if isinstance(node.value, dict) else {"name": node}
    if "name" not in options:
        raise config_error(
            node.place, "this learner lacks 'name'.", "Write it like {name: beta_vae, beta: 4}."
        )
    name, label = options.pop("name"), options.pop("label", None)
    learner = name.given if callable(name.given) else _text(name, "a learner's name")
    return LearnerEntry(learner, _text(label, "label") if label else None, options, name.place)


def _parse_extra_learners(given: object, problems: list[Problem]) -> list[LearnerEntry]:
    place = Place("--learner")
    with collect_problems(problems, place):
        if isinstance(given, Mapping) and "name" not in given:  # label -> learner
            entries = _parse_extra_learners(list(given.values()), problems)
            return [replace(entry, label=str(label)) for label, entry in zip(given, entries, strict=False)]
        listed = given if isinstance(given, list | tuple) else [given]
        return [_parse_learner(_nodes_from_python(entry, place, ("learners", 0))) for entry in listed]
    return []


def _mapping(
    node: Node, what: str, known: Sequence[str] = (), problems: list[Problem] | None = None
) -> dict[str, Node]:
    if not isinstance(node.value, dict):
        cause = f"{what}: expected a mapping (key: value, with a space after the colon)"
        raise config_error(node.place, f"{cause}, found {describe(node.value)}.")
    for key, child in node.value.items():
        if problems is not None and key not in known:
            problems.append(
                Problem(child.name_place, f"unknown key '{key}' in {what}. {suggest(key, known)}")
            )
    return dict(node.value)


def _entries(node: Node, what: str) -> list[Node]:
    """Return the entries of a list. A single value counts as a list of one."""
    if node.value in (None, []):
        raise config_error(node.name_place, f"{what} is empty.", "Give it at least one entry.")
    return node.value if isinstance(node.value, list) else [node]


def _names(keys: dict[str, Node], key: str) -> list[Node]:
    """Return the entries of an optional list of names, none of which may repeat."""
    nodes, seen = _entries(keys[key], key) if key in keys else [], set()
    for node in nodes:
        if (name := _text(node, key)) in seen:
            raise config_error(node.place, f"{key}: '{name}' is listed twice.", "Remove one.")
        seen.add(name)
    return [replace(node, value=_text(node, key)) for node in nodes]


def _text(node: Node, what: str) -> str:
    if not isinstance(node.value, str) or not node.value.strip():
        raise config_error(node.place, f"{what}: expected text, found {describe(node.value)}.")
    return node.value.strip()


def _nodes_from_python(value: Any, place: Place, path: tuple[object, ...]) -> Node:
    """Return the nodes of a suite that was given in Python.

    Its configs are read like any dict config. Functions and learners' options keep their Python objects.
    """
    keys = [key for key in path if isinstance(key, str) and key != "runs"]
    is_list = isinstance(value, list | tuple | range | np.ndarray)
    if keys == ["scm"] and not is_list:
        return from_python(value, str(place))
    if len(keys) == 2 and (keys[0] == "set" or (keys[0] == "sweep" and isinstance(path[-1], int))):
        return from_python(value, str(place), key_parts(keys[1]))
    if callable(value) or (len(keys) == 2 and keys[0] == "learners" and value is not None):
        return Node(value if isinstance(value, str) else type(value).__name__, place, given=value)
    if isinstance(value, Mapping):
        pairs = ((str(key), item) for key, item in value.items())
        return Node(
            {k: _nodes_from_python(item, Place(f"{place}[{k!r}]"), (*path, k)) for k, item in pairs}, place
        )
    if is_list:
        return Node(
            [_nodes_from_python(item, Place(f"{place}[{n}]"), (*path, n)) for n, item in enumerate(value)],
            place,
        )
    return Node(None if value is None else str(value), place)
