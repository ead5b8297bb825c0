"""Parses a config's expressions and checks the names in them, collecting problems along the way.

Values come from the spec. The node that is passed with a value only says where it was written.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from identbox.common.errors import ConfigError, Place, Problem, config_error, nearest_name, suggest
from identbox.config.nodes import Node
from identbox.config.own_latents import FunctionInputs, function_term
from identbox.config.parameters import add_parameters, mentioned_names
from identbox.config.scalars import describe
from identbox.config.serialization import split_entry
from identbox.config.spec import ConditionalSpec
from identbox.config.validation import Validated
from identbox.rendering.scene import KeyPath, Scene
from identbox.scm.arrays import as_constant
from identbox.scm.expression import (
    PREVIOUS,
    STEP,
    Conditional,
    Expression,
    Number,
    Variable,
    expand_range,
    variable_name_problem,
)
from identbox.scm.parser import ParseContext, Translator

# The text of the placeholder for an expression whose problem has been reported.
INVALID = "?"
_SECTIONS_WITH_STEPS = [(key,) for key in ("model", "hidden", "do", "environments", "sequence", "splits")]
_LABEL = re.compile(r"\w[\w .+=-]{0,99}")


class NameResolver:
    """The variables and parameters of one config, and the parser of expressions that use them."""

    def __init__(
        self,
        config: Validated,
        tree: Node,
        scene: Scene,
        problems: list[Problem],
        drawn: Sequence[str] = (),
        is_stored: bool = False,
    ) -> None:
        """Collect the names. `drawn` lists the factors that come from a random model or from tables."""
        self._is_stored, self._has_sequence = is_stored, config.spec.sequence is not None
        self.problems = problems
        # A hidden variable shadows a factor that the model does not use, so a new factor breaks no config.
        shadowed = config.spec.hidden.keys() - {*config.spec.model, *drawn}
        self.scene_factors = {factor.name: factor for factor in scene.factors if factor.name not in shadowed}
        spec = config.spec
        model, hidden = {**spec.model, **dict.fromkeys(drawn)}, spec.hidden
        self.factors = [name for name in self.scene_factors if name in model]
        self.hidden = sorted(hidden.keys() - self.scene_factors.keys(), key=natural_order)
        self._valid = {*self.factors, *self.hidden}
        # A misspelt declaration is reported once, not again at each use.
        self._misdeclared = {*model, *hidden}
        # If a scene setting was wrong, it may be the one that adds the factor.
        scene_is_invalid = any(path[0] == "scene" for path in config.removed)
        for name in () if scene_is_invalid else model.keys() - self.scene_factors.keys():
            self._misdeclared.add(nearest_name(name, self.scene_factors) or name)
            self.report(
                tree.at("model", name).name_place,
                f"unknown factor '{name}'. {suggest(name, self.scene_factors)}",
                scene.hint_for_factor(name) or "A variable that is not rendered belongs under 'hidden'.",
            )
        for name in hidden:
            self._check_hidden(name, tree.at("hidden", name).name_place)
        self.actions = list(spec.sequence.actions) if spec.sequence else []
        self._check_actions(tree.at("sequence", "actions"))
        # Advice on names that are unknown, but that a user may well expect to exist.
        self.hints = {
            "environment": "A config that has 'environments' can read it.",
            "step": "A config that has a 'sequence' can read it.",
        }
        # The variables and actions that some expression reads.
        self.read: set[str] = set()
        self.context = ParseContext(
            {*self._valid, *self.actions},
            has_steps=self._has_sequence,
            has_environments=bool(
                spec.environments or (spec.random_model and spec.random_model.interventions)
            ),
            seed=spec.seed if spec.parameter_seed is None else spec.parameter_seed,
        )
        add_parameters(spec.parameters, tree.at("parameters"), self.context, problems)
        self._failed_parameters = spec.parameters.keys() - self.context.parameters.keys()
        # These hold, by the path of an expression: its translation, the marker of a Python function, and the
        # range of a vector.
        self.parsed: dict[KeyPath, Translator] = {}
        self.functions: dict[KeyPath, str] = {}
        self.vectors: dict[KeyPath, str] = {}
        self._ranges: dict[tuple[KeyPath, str, str], tuple[Translator, dict[str, Expression]] | None] = {}

    def report(self, place: Place, cause: str, fix: str = "") -> None:
        """Record a problem."""
        self.problems.append(Problem(place, cause, fix))

    def check_label(self, kind: str, name: str, place: Place) -> None:
        """Report a problem unless `name` is valid for a split, a view, an environment or a block."""
        if not _LABEL.fullmatch(name):
            fix = "Use up to 100 letters, digits, spaces and _ . + = -, starting with a letter or a digit."
            self.report(place, f"{describe(name)} cannot name a {kind}.", fix)

    def is_variable(self, name: str, place: Place) -> bool:
        """Return whether `name` is a variable, and report a problem if it is not."""
        if name in self._valid or name in self._misdeclared:
            return name in self._valid
        if name in self.actions:
            fix = "Only 'do', 'intervene' and the expressions of later steps can use it."
            self.report(place, f"'{name}' is an action, and only a variable can stand here.", fix)
        elif name in self.scene_factors:
            fix = f"Declare it under 'model', such as '{name}: 0'."
            self.report(place, f"the factor '{name}' is not in the model, so it would not be stored.", fix)
        elif name in self.context.parameters:
            self.report(place, f"'{name}' is a parameter, and only a variable can stand here.")
        else:
            known = [*self.factors, *self.hidden, *self.actions, *self.context.parameters]
            self.report(place, f"unknown variable '{name}'. {suggest(name, known)}", self.hints.get(name, ""))
        return False

    def is_target(self, name: str, place: Place) -> bool:
        """Return whether `name` is a variable or an action, and report a problem if it is not."""
        return name in self.actions or self.is_variable(name, place)

    def is_factor(self, name: str, place: Place) -> bool:
        """Return whether `name` is a factor, and report a problem if it is not."""
        if name in self.hidden:
            self.report(place, f"'{name}' is hidden, and only factors can stand here.", "Name a factor.")
            return False
        return self.is_variable(name, place)

    def variable_list(
        self, names: Sequence[str], node: Node, factors_only: bool = False, with_actions: bool = False
    ) -> tuple[str, ...]:
        """Return the valid variables in a list of names and ranges, and report the others."""
        found: dict[str, None] = {}
        is_known = self.is_factor if factors_only else self.is_target if with_actions else self.is_variable
        for name, place in names_with_places(names, node):
            if name in found:
                self.report(place, f"'{name}' is listed twice.", "Remove one.")
            elif is_known(name, place):
                found[name] = None
        return tuple(found)

    def equations(
        self,
        texts: Mapping[str, object],
        node: Node,
        factors_only: bool = False,
        reads_previous: bool = False,
    ) -> dict[str, Expression]:
        """Parse a mapping from variables to expressions. Unknown variables are reported and left out."""
        is_known = self.is_factor if factors_only else self.is_variable
        parsed = {name: self.entry(text, node.at(name), name, reads_previous) for name, text in texts.items()}
        return {name: value for name, value in parsed.items() if is_known(name, node.at(name).name_place)}

    def interventions(self, texts: Mapping[str, object], node: Node) -> dict[str, Expression]:
        """Parse a `do`, or the values of `intervene`. Unknown targets are reported and left out."""
        parsed = {name: self._intervention(text, node.at(name), name) for name, text in texts.items()}
        return {
            name: value for name, value in parsed.items() if self.is_target(name, node.at(name).name_place)
        }

    def _intervention(self, given: object, node: Node, name: str) -> Expression:
        if not isinstance(given, ConditionalSpec):
            return self.entry(given, node, name, self._has_sequence)
        # The value takes the place of its key, so it has the same draws as it would without a condition.
        value_node = replace(node.at("value"), path=node.path, span=node.span)
        value = self.entry(given.value, value_node, name, self._has_sequence)
        when = self.entry(given.when, node.at("when"), "", self._has_sequence)
        span, text = split_entry(value.text)
        text = f"({text}) if ({when.text}) else {span or name}"
        root = Conditional(when.root, value.root, Variable(name))
        return replace(value, text=f"{span} = {text}" if span else text, root=root)

    def expression(self, text: object, node: Node) -> Expression:
        """Parse an expression that belongs to no single variable."""
        return self.entry(text, node, "")

    def entry(self, text: object, node: Node, name: str, reads_previous: bool = False) -> Expression:
        """Parse the expression for the variable `name`.

        After a problem it returns a placeholder with the text `INVALID`, so that checking can go on.
        """
        placeholder = Expression(INVALID, Number(1), node.place)
        if not isinstance(text, str):
            place = node.name_place if text is None else node.place
            self.report(
                place, f"expected an expression, but YAML read {describe(text)}.", _non_text_fix(text)
            )
            return placeholder
        if self._failed_parameters and self._failed_parameters & mentioned_names(text):
            return placeholder
        try:
            if function := function_term(text, node, self._function_inputs(node), self._is_stored):
                self.functions[node.path] = function[0]
                expression: Expression | None = Expression(*function, node.place)
            else:
                expression = self._translate(text, node, name)
        except ConfigError as error:
            self.problems += error.problems
            return placeholder
        if expression is None:
            return placeholder
        self.read.update(read.removeprefix(PREVIOUS) for read in expression.variables)
        known = [self._is_readable(read, node, reads_previous) for read in sorted(expression.variables)]
        return expression if all(known) else placeholder

    def _function_inputs(self, node: Node) -> FunctionInputs:
        def parameters() -> dict[str, Any]:
            constants = {name: as_constant(value) for name, value in self.context.parameters.items()}
            return {name: np.array(value)[()] for name, value in constants.items()}

        has_previous = self._has_sequence and node.path[:1] not in (("model",), ("hidden",))
        variables = self.context.variables if has_previous else self._valid
        return FunctionInputs(
            variables, parameters, self.context.has_environments, has_previous, self._has_sequence
        )

    def _translate(self, text: str, node: Node, name: str) -> Expression | None:
        """Return the expression for `name`, or None if a problem with its range has already been reported."""
        is_key = node.path[-1:] == (name,)
        site = node.path[:-1] if is_key else node.path
        path = (*site, name) if name else site
        span, text = split_entry(text) if is_key else ("", text)
        if is_key and not span:
            span = node.span
        if span:
            key = (site, span, text)
            if key not in self._ranges:
                self._ranges[key] = None
                parsed = Translator(text, node.place, self.context, site, span)
                entries = parsed.entries(f"{span} = " if parsed.has_vectors else "")
                named = dict(zip(expand_range(span, node.place), entries, strict=True))
                self._ranges[key] = parsed, _mark_joint(named) if parsed.has_vectors else named
            if (found := self._ranges[key]) is None:
                return None
            parsed, by_name = found
            if name not in by_name:
                raise config_error(
                    node.place, f"{name} is not in the range {span}.", "Remove the part before '='."
                )
            if parsed.has_vectors:
                self.vectors[path] = span
            if parsed.has_vectors or not parsed.draws_once:
                self.parsed[path] = parsed
                return by_name[name]
        self.parsed[path] = Translator(text, node.place, self.context, site, name)
        return self.parsed[path].entries()[0]

    def _is_readable(self, name: str, node: Node, reads_previous: bool) -> bool:
        place = node.place
        if name == STEP:
            if node.path[:1] not in _SECTIONS_WITH_STEPS:
                self.report(place, "'step' cannot be read here.", "Copy it into a variable under 'hidden'.")
            return node.path[:1] in _SECTIONS_WITH_STEPS
        if name.startswith(PREVIOUS) and not reads_previous:
            self.report(place, f"'{name}' has no step before it here.", "Use it under 'sequence' only.")
            return False
        is_known = self.is_target if reads_previous or node.path[:1] == ("splits",) else self.is_variable
        return is_known(name.removeprefix(PREVIOUS), place)

    def _check_actions(self, node: Node) -> None:
        for name in self.actions:
            place = node.at(name).name_place
            if name in self._valid:
                self.report(place, f"'{name}' is both an action and a variable.", "Rename one.")
            elif problem := variable_name_problem(name, place):
                self.problems.append(problem)

    def _check_hidden(self, name: str, place: Place) -> None:
        if name in self.scene_factors:
            self.report(
                place, f"'{name}' is both a factor of the model and hidden.", "Rename the hidden one."
            )
        elif problem := variable_name_problem(name, place):
            self.problems.append(problem)


def _mark_joint(entries: dict[str, Expression]) -> dict[str, Expression]:
    """Mark the entries of a vector as joint if they read each other in a cycle."""
    names = frozenset(entries)
    try:
        TopologicalSorter({name: (e.variables & names) - {name} for name, e in entries.items()}).prepare()
    except CycleError:
        return {name: replace(entry, joint=names) for name, entry in entries.items()}
    return entries


def names_with_places(names: Sequence[str], node: Node) -> list[tuple[str, Place]]:
    """Return each name in a list, with ranges expanded, and the place where it was written."""
    places = [node.at(index).place for index in range(len(names))]
    return [(name, at) for text, at in zip(names, places, strict=True) for name in expand_range(text, at)]


def natural_order(name: str) -> list[str]:
    """Return a sort key under which z2 comes before z10."""
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", name)] + [name]


def _non_text_fix(value: object) -> str:
    if isinstance(value, list):
        return "Write uniform(a, b) for a range and choice([a, b]) for a pick; quote a vector or an index."
    if isinstance(value, dict):
        return "Write a call such as normal(mean=0, std=1), and check the indentation below it."
    return "Write a number or an expression after the colon."
