"""Latents that come from the user: splits from tables, and equations that are Python functions.

A stored config holds only a marker in their place. When it is loaded with its dataset, every split takes its
rows from that dataset.
"""

import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from identbox.common import limits
from identbox.common.errors import ConfigError, InputError, Place, Problem, config_error, suggest
from identbox.common.factors import Factor, category_indices
from identbox.common.text import match_name
from identbox.config.lookup import find_file
from identbox.config.nodes import GIVEN_IN_PYTHON, Node
from identbox.config.spec import ConditionalSpec, ConfigSpec, EnvironmentSpec, ViewSpec
from identbox.rendering.scene import Scene
from identbox.scm.expression import (
    PREVIOUS,
    STEP,
    Apply,
    Call,
    EnvironmentIndex,
    Expression,
    Number,
    Term,
    Variable,
    expand_range,
)
from identbox.scm.model import GivenLatents, Model
from identbox.scm.sampling import Arrays, empty_arrays

if TYPE_CHECKING:  # pandas is slow to import
    from identbox.config.latent_tables import LatentTable, Layout

# A function that returns a dataset's own rows, given the name of a split.
StoredRows = Callable[[str], GivenLatents]
# Datasets store this marker and `_FUNCTION_MARKER`, so neither may be reworded.
IN_THE_DATASET = "(only in the dataset)"
NOT_REPRODUCIBLE = "Its latents came from a table or from Python, so its config cannot make them again."
_USE_THE_DATASET = "Load the dataset itself, or give the latents.csv of its export as a split's 'table'."
_FUNCTION_MARKER = "python function of "


@dataclass(frozen=True)
class FunctionInputs:
    """The names that a config can pass to an equation that is a Python function."""

    variables: Collection[str]
    # The values of the config's parameters, by name.
    parameters: Callable[[], Mapping[str, Any]]
    has_environments: bool
    # Whether the equation runs after a sequence's first step.
    has_previous: bool
    has_steps: bool

    def __contains__(self, name: str) -> bool:
        if name in self.variables or name == "noise":
            return True
        if name == "environment":
            return self.has_environments
        return self.has_previous and name.startswith("prev_") and name[5:] in self.variables


def function_term(text: str, node: Node, inputs: FunctionInputs, is_stored: bool) -> tuple[str, Call] | None:
    """Return the marker and the term of an equation that is, or was, a Python function.

    For any other equation, return None.
    """
    function = node.given
    if callable(function):
        parameters = _named_parameters(function, node.place)
        known = inputs.parameters()
        if constants := {p.name: known[p.name] for p in parameters if p.name in known}:
            function = partial(function, **constants)
        # A default stays only where the config has nothing of that name.
        names = [
            p.name for p in parameters if p.name not in known and (p.default is p.empty or p.name in inputs)
        ]
    elif not text.startswith(_FUNCTION_MARKER):
        return None
    elif is_stored:
        names = text.removeprefix(_FUNCTION_MARKER).strip("()").replace(",", " ").split()
    else:
        raise config_error(node.place, NOT_REPRODUCIBLE, _USE_THE_DATASET)
    arguments = tuple(_argument_term(name, inputs) for name in names)
    return f"{_FUNCTION_MARKER}({', '.join(names)})", Call(function, tuple(names), arguments)


def _named_parameters(function: Any, place: Place) -> list[inspect.Parameter]:
    """Return the function's named parameters, without those that `functools.partial` has bound."""
    fix = "Wrap it in a function with one named argument for each parent: lambda z0, noise: ..."
    unnamed = config_error(place, "this function does not name its arguments.", fix)
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):
        raise unnamed from None
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    for other in (p for p in parameters if p.name not in {each.name for each in named}):
        # `**parents` would stay empty. Beside a named parent, it is only there to be ignored.
        is_ignored = other.name.startswith("_") or any(p.name != "noise" for p in named)
        if other.kind != other.VAR_KEYWORD or not is_ignored:
            raise unnamed
    bound = function.keywords if isinstance(function, partial) else {}
    return [p for p in named if p.name not in bound]


def _argument_term(name: str, inputs: FunctionInputs) -> Term:
    if name in inputs.variables:
        return Variable(name)
    if name == "step" and inputs.has_steps:
        return Variable(STEP)
    special = {"noise": Apply("uniform", (Number(0), Number(1)), 0), "environment": EnvironmentIndex()}
    return special.get(name) or Variable(PREVIOUS + name[5:] if name.startswith("prev_") else name)


@dataclass(frozen=True)
class Tables:
    """The tables that a config's splits name."""

    by_split: dict[str, "LatentTable"]
    # The factors in the tables, if the config has no model to declare them.
    factors: list[str]


def read_tables(spec: ConfigSpec, tree: Node, scene: Scene, is_stored: bool) -> Tables:
    """Read the table of each split that has one.

    Their sizes, columns, views and environments are written into `spec`, so that the stored config is
    complete without them.
    """
    factors = {factor.name: factor for factor in scene.factors if factor.name not in spec.hidden}
    variables = {name: Factor(name) for name in spec.hidden} | factors
    has_model = bool(spec.model or spec.random_model)
    drawn = spec.random_model.variables if spec.random_model else []
    listed = [*spec.model, *_expand_ranges(drawn or [], tree.at("random_model").place)]
    default = [name for name in factors if name in listed or not listed or drawn is None]
    chosen = {
        name: _expand_ranges(split.columns, tree.at("splits", name).place)
        for name, split in spec.splits.items()
    }
    other_order = _other_order(default, [listed, *chosen.values()])
    tables, problems = {}, []
    for name, split in spec.splits.items():
        node = tree.at("splits", name)
        if split.table is None or is_stored:
            continue
        from identbox.config.latent_tables import Layout

        try:
            if len(set(chosen[name])) < len(chosen[name]):
                raise InputError("'columns' names a variable twice.\n  Remove one.")
            layout = Layout(variables, chosen[name], default, other_order)
            table = tables[name] = _read_table(split.table, node.at("table"), layout)
        except InputError as error:
            problems.append(Problem(node.at("table").place, str(error)))
            continue
        split.table, split.size, split.columns = (
            IN_THE_DATASET,
            split.size or table.shape[0],
            list(table.values),
        )
    if problems:
        raise ConfigError(problems)
    if tables:
        _declare_views(spec, next(iter(tables.values())), has_model)
        _declare_environments(spec, list(tables.values()))
    columns = next((split.columns for split in spec.splits.values() if split.table and not has_model), [])
    return Tables(tables, [name for name in columns if name not in spec.hidden])


def _expand_ranges(texts: Iterable[str], place: Place) -> list[str]:
    return [name for text in texts for name in expand_range(text, place)]


def _other_order(default: list[str], orders: Iterable[list[str]]) -> list[str]:
    """Return the default columns in the first of `orders` that lists them otherwise, if there is one."""
    for order in orders:
        shared = list(dict.fromkeys(name for name in order if name in default))
        if shared != [name for name in default if name in shared]:
            return shared + [name for name in default if name not in shared]
    return []


def _read_table(text: str, node: Node, layout: "Layout") -> "LatentTable":
    from identbox.config.latent_tables import read_latent_table

    if text == IN_THE_DATASET:
        raise InputError(f"{NOT_REPRODUCIBLE}\n  {_USE_THE_DATASET}")
    if text == GIVEN_IN_PYTHON:
        return read_latent_table(node.given, "the table", layout)
    return read_latent_table(find_file(Path(text), node.place, None), text, layout)


def _declare_views(spec: ConfigSpec, table: "LatentTable", has_model: bool) -> None:
    """Add the table's views to a config that declares none."""
    if not (spec.views or spec.sequence or has_model) and (table.views or table.shape[1] > 1):
        names = table.views or [f"m{view + 1}" for view in range(table.shape[1])]
        spec.views = {name: ViewSpec() for name in names}


def _declare_environments(spec: ConfigSpec, tables: list["LatentTable"]) -> None:
    """Add the tables' environments to a config that declares none.

    If all are whole numbers, each number becomes the index of its environment.
    """
    from identbox.config.latent_tables import as_labels

    labels = [table.environments for table in tables if table.environments is not None]
    if labels and not spec.environments and not spec.random_model:
        found = as_labels(np.concatenate(labels)).tolist()
        names = [name for name in dict.fromkeys(found) if name not in ("", "-1")]
        if all(
            name.isdecimal() and int(name) < limits.ENVIRONMENTS and str(int(name)) == name for name in names
        ):
            names = list(map(str, range(max(map(int, names), default=-1) + 1)))
        spec.environments = {name: EnvironmentSpec() for name in names}


def table_problems(spec: ConfigSpec, tree: Node, has_model: bool) -> Iterator[Problem]:
    """Yield the problems in a config's use of tables.

    A table's values are stored as they are, so no key may claim to change them.
    """
    given = [name for name, split in spec.splits.items() if split.table]
    for name, split in spec.splits.items():
        node = tree.at("splits", name)
        for key in ("environments", "balanced") if split.table else ("columns",):
            if getattr(split, key):
                cause = f"'{key}' has no effect {'beside' if split.table else 'without'} a 'table'."
                yield Problem(
                    node.at(key).name_place, cause, "Remove it. A table may have a column 'environment'."
                )
        if split.table and split.where is not None:
            cause = "'where' selects among drawn rows, and a table is stored as it is."
            yield Problem(node.at("where").name_place, cause, "Remove those rows from the table instead.")
        if given and not (split.table or has_model):
            yield Problem(
                node.name_place, f"the split '{name}' has no table, and there is no 'model' to sample."
            )
    if spec.graph is not None and (has_model or not given):
        cause = "'graph' is for tables: a model's equations give its graph."
        yield Problem(tree.at("graph").name_place, cause, "Remove it.")
    if len(spec.environments) > limits.ENVIRONMENTS:
        yield Problem(
            tree.at("splits").name_place, f"there are more than {limits.ENVIRONMENTS:,} environments."
        )
    changes: list[tuple[str, ...]] = [("do",)] if spec.do else []
    changes += [
        ("environments", name, "do", target, "when")
        for name, environment in spec.environments.items()
        for target, value in environment.do.items()
        if isinstance(value, ConditionalSpec)
    ]
    keys = ("actions", "reward", "terminated", "dynamics")
    changes += [("sequence", key) for key in keys if getattr(spec.sequence, key, None)]
    if not has_model:
        changes += [
            ("views", name, key) for name, view in spec.views.items() for key in _latent_changes(view)
        ]
        changes += [
            ("sequence", key) for key in ("transition", "intervene") if getattr(spec.sequence, key, None)
        ]
    for path in changes if given else ():
        cause = f"'{path[-1]}' cannot change the latents of the table of '{given[0]}'."
        yield Problem(
            tree.at(*path).name_place, cause, "Change the table itself; a column 'view' gives views."
        )


def _latent_changes(view: ViewSpec) -> list[str]:
    return [key for key in ("do", "intervene", "set", "perturb") if getattr(view, key)]


def table_rows(table: "LatentTable", size: int, model: Model, spec: ConfigSpec) -> GivenLatents:
    """Return a function that gives the ground-truth arrays of a table's rows.

    Raise `InputError` if the table does not fit the model.
    """
    rows, views = table.shape
    wanted = [*model.factors, *model.hidden]
    if size > rows:
        raise InputError(f"the table has {rows:,} rows, not {size:,}.\n  Lower -n or 'size'.")
    if mismatched := [
        name for name in (*wanted, *table.values) if (name in wanted) != (name in table.values)
    ]:
        raise InputError(
            f"the table's columns must be those of the other splits, and differ in {', '.join(mismatched)}."
        )
    names = list(model.view_names)
    repeats = (
        views == 1
        and not table.views
        and not model.timeline
        and not any(map(_latent_changes, spec.views.values()))
    )
    by_number = [str(view) for view in range(views)]
    labels = [match_name(view, names) or view for view in table.views or ()]
    known = names if sorted(labels or names) == sorted(names) else by_number
    if not repeats and (views != len(names) or sorted(labels or known) != sorted(known)):
        found = ", ".join(table.views) if table.views else f"{views} without names"
        raise InputError(
            f"the config's views are {', '.join(names)}, and the table's are {found}.\n  Make them agree."
        )
    if labels:
        order = [labels.index(name) for name in known]
    else:
        order = [0] * len(names) if repeats else list(range(views))
    arrays = empty_arrays(model, rows)
    for key, variables in (("latents", model.factors), ("hidden", model.hidden)):
        for column, name in enumerate(variables):
            arrays[key][..., column] = table.values[name][:, order]
    if table.environments is not None and model.environments:
        arrays["environment"][:] = _environment_indices(table.environments, model)
    for index, environment in enumerate(model.environments):
        for name in environment.do:
            key, variables = (
                ("hidden_targets", model.hidden) if name in model.hidden else ("targets", model.factors)
            )
            arrays[key][arrays["environment"] == index, :, list(variables).index(name)] = True
    return partial(_take_rows, arrays)


def _environment_indices(cells: NDArray[np.object_], model: Model) -> NDArray[np.int64]:
    from identbox.config.latent_tables import as_labels

    names = [environment.name for environment in model.environments]
    labels = as_labels(cells)
    rows = np.flatnonzero((labels != "") & ((labels != "-1") | ("-1" in names)))

    def where(position: int) -> str:
        return f"row {rows[position]} of the table"

    numerals = {str(index) for index in range(len(names))}
    # A year such as 2019 becomes 2019.0 beside a missing value, and is still a name.
    given = [
        label if isinstance(cell, str) or label not in numerals else cell
        for cell, label in zip(cells[rows], labels[rows].tolist(), strict=True)
    ]
    found = category_indices(given, names, "environment", where)
    for position in np.flatnonzero(~np.isin(found, range(len(names))))[:1]:
        label = labels[rows[position]]
        raise InputError(f"{where(position)} has the unknown environment '{label}'. {suggest(label, names)}")
    indices = np.full(len(cells), -1, np.int64)
    indices[rows] = found
    return indices


def _take_rows(arrays: Arrays, rows: NDArray[np.int64]) -> Arrays:
    return {name: array[rows] for name, array in arrays.items()}


def placeholder_equation(spec: ConfigSpec, tree: Node, name: str, with_previous: bool) -> Expression:
    """Return the equation of a variable that tables give. It only records the parents from `graph`."""
    parents = [
        parent for text in (spec.graph or {}).get(name, ()) for parent in expand_range(text, Place(""))
    ]
    causes = tuple(Variable(parent) for parent in parents if with_previous or not parent.startswith(PREVIOUS))
    return Expression(IN_THE_DATASET, Call(None, (), causes), tree.at("graph", name).name_place)
