"""Builds the causal model from a config that has passed the schema."""

from collections import Counter
from dataclasses import replace

import numpy as np

from identbox.common import limits
from identbox.common.errors import InputError, Problem, suggest
from identbox.config.dynamics import DynamicsBuilder
from identbox.config.names import INVALID, NameResolver, names_with_places
from identbox.config.nodes import Node, with_paths
from identbox.config.own_latents import StoredRows, Tables, placeholder_equation, table_problems, table_rows
from identbox.config.perturbations import build_perturb
from identbox.config.random_model import RandomModel, random_variables
from identbox.config.spec import ActionSpec, ConfigSpec, InterveneSpec, ViewSpec
from identbox.config.validation import Validated
from identbox.rendering.scene import Scene
from identbox.scm.arrays import as_constant
from identbox.scm.expression import PREVIOUS
from identbox.scm.model import (
    Action,
    Environment,
    Equations,
    GivenLatents,
    Intervene,
    Model,
    Split,
    Timeline,
    View,
)
from identbox.scm.parser import parse

_DEFAULT_VIEW = "m1"


class ModelBuilder:
    """The builder of a `Model`.

    It appends each mistake to `problems` and goes on, so that all are reported at once.
    """

    def __init__(
        self,
        config: Validated,
        tree: Node,
        scene: Scene,
        problems: list[Problem],
        tables: Tables,
        stored: StoredRows | None,
    ) -> None:
        tree, random_factors = with_paths(tree), random_variables(config, tree, scene)
        drawn, sequence = random_factors or tables.factors, config.spec.sequence
        self._dynamics = None
        if sequence and sequence.dynamics and not tables.factors:
            self._dynamics = DynamicsBuilder(sequence.dynamics, tree, scene)
            config = config._replace(spec=self._dynamics.with_defaults(config.spec, drawn))
        self._names = NameResolver(config, tree, scene, problems, drawn, stored is not None)
        self._names.hints |= self._dynamics.hints if self._dynamics else {}
        # What the config may do, but is unlikely to mean. `build` fills it.
        self.warnings: list[Problem] = []
        self._tables, self._stored = tables, stored
        problems += table_problems(config.spec, tree, has_model=not tables.factors)
        self._spec, self._tree, self._removed, self._weights = config.spec, tree, config.removed, None
        self._report = self._names.report
        if random_factors:
            self._spec, tree, self._weights = RandomModel(
                config.spec, tree, self._names, random_factors
            ).expand()
            self._tree = with_paths(tree)

    @property
    def spec(self) -> ConfigSpec:
        """The config's spec, with the equations and environments of its random model added."""
        return self._spec

    @property
    def names(self) -> NameResolver:
        """The resolver that has parsed the config's expressions."""
        return self._names

    def build(self) -> Model:
        """Return the model. It is only usable if no problem was reported."""
        spec, tree, names = self._spec, self._tree, self._names
        self._check_sections()
        declared = names.equations(spec.hidden, tree.at("hidden")) | names.equations(
            spec.model, tree.at("model")
        )
        declared |= self._table_equations(names.factors if self._tables.factors else [])
        equations = {name: declared[name] for name in (*names.hidden, *names.factors)}
        model = Model(
            seed=spec.seed,
            factors={name: names.scene_factors[name] for name in names.factors},
            hidden=tuple(names.hidden),
            equations=equations,
            splits={name: self._split(name) for name in spec.splits},
            views=tuple(self._view(name, view, equations) for name, view in spec.views.items())
            or (View(_DEFAULT_VIEW),),
            timeline=self._timeline(),
            environments=tuple(
                Environment(name, names.interventions(e.do, tree.at("environments", name, "do")), e.weight)
                for name, e in spec.environments.items()
            ),
            do=names.interventions(spec.do, tree.at("do")),
            blocks={
                name: names.variable_list(block, tree.at("blocks", name), True)
                for name, block in spec.blocks.items()
            },
            parameters={
                name: np.asarray(as_constant(value)).tolist()
                for name, value in sorted(names.context.parameters.items())
            },
            weights=self._weights,
        )
        self._check_view_names(model)
        self.warnings += self._dynamics.warnings(spec, model, names.read) if self._dynamics else ()
        if not (names.functions or any(split.table for split in spec.splits.values())):
            return model
        return replace(
            model,
            splits={
                name: replace(split, table=self._table(split, model)) for name, split in model.splits.items()
            },
            has_own_latents=True,
            knows_graph=not self._tables.factors or spec.graph is not None,
        )

    def _table_equations(self, factors: list[str]) -> Equations:
        """Check the config's `graph`, and return placeholder equations for the variables that tables give."""
        spec, names = self._spec, self._names
        for child, parents in (spec.graph or {}).items():
            node = self._tree.at("graph", child)
            names.is_variable(child, node.name_place)
            for parent, place in names_with_places(parents, node):
                names.is_variable(parent.removeprefix(PREVIOUS) if spec.sequence else parent, place)
        return {
            name: placeholder_equation(spec, self._tree, name, False)
            for name in (*factors, *names.hidden)
            if factors
        }

    def _table(self, split: Split, model: Model) -> GivenLatents | None:
        if self._stored:
            return self._stored(split.name)
        if split.name in self._tables.by_split and not self._names.problems:
            try:
                return table_rows(self._tables.by_split[split.name], split.size, model, self._spec)
            except InputError as error:
                self._report(self._tree.at("splits", split.name, "table").place, str(error))
        return None

    def _check_sections(self) -> None:
        spec, tree = self._spec, self._tree
        if not spec.model and not self._tables.factors:
            fix = "Add 'model:' with a line for each factor, such as 'pos_x: uniform(-1, 1)'."
            self._report(tree.at("model").name_place, "the config has no factors.", fix)
        if not spec.splits and not any(path[0] == "splits" for path in self._removed):
            self._report(
                tree.at("splits").name_place, "the config has no splits.", "Add 'splits: {train: 1000}'."
            )
        if spec.views and spec.sequence:
            cause = "a config has either 'views' or a 'sequence'."
            self._report(
                tree.at("sequence").name_place, cause, "Remove one; 'views: null' drops inherited views."
            )
        for section in ("splits", "views", "environments", "blocks"):
            for name in getattr(spec, section):
                self._names.check_label(section[:-1], name, tree.at(section, name).name_place)

    def _check_view_names(self, model: Model) -> None:
        place, count = self._tree.at("views").name_place, len(model.view_names)
        if count > limits.VIEWS:
            cause = f"there are {count:,} views; the limit is {limits.VIEWS:,}."
            self._report(place, cause, "Use 'apply: one', or fewer offsets.")
        for name, uses in Counter(model.view_names).items():
            if uses > 1:
                fix = "Rename it: 'apply: all' numbers the views that it makes in this way."
                self._report(self._tree.at("views", name).name_place, f"two views are named '{name}'.", fix)

    def _split(self, name: str) -> Split:
        spec, node = self._spec.splits[name], self._tree.at("splits", name)
        if not spec.size and not any(path[:2] == ("splits", name) for path in self._removed):
            self._report(node.name_place, f"splits.{name} lacks 'size'.", "Add 'size: ...' under it.")
        known, chosen = {label: index for index, label in enumerate(self._spec.environments)}, set()
        for environment, place in names_with_places(spec.environments, node.at("environments")):
            if spec.environments == ["all"] and known and "all" not in known:
                chosen = set(known.values())
            elif environment not in known:
                self._report(place, f"unknown environment '{environment}'. {suggest(environment, known)}")
            elif known[environment] in chosen:
                self._report(place, f"'{environment}' is listed twice.", "Give it a 'weight' instead.")
            else:
                chosen.add(known[environment])
        weights = {e.weight for index, e in enumerate(self._spec.environments.values()) if index in chosen}
        if spec.balanced and not spec.environments:
            fix = "Add 'environments: all'."
            self._report(node.at("balanced").name_place, "'balanced' needs environments.", fix)
        elif spec.balanced and len(weights) > 1 and any(weight % 1 for weight in weights):
            cause = "with 'balanced', an environment's weight is its number of turns."
            self._report(node.at("balanced").name_place, cause, "Give them whole numbers as weights.")
        where = None if spec.where is None else self._names.expression(spec.where, node.at("where"))
        return Split(name, spec.size, tuple(sorted(chosen)), spec.balanced, where=where)

    def _view(self, name: str, spec: ViewSpec, equations: Equations) -> View:
        node, names = self._tree.at("views", name), self._names
        perturb = None
        if spec.perturb:
            continuous = [factor for factor in names.factors if not names.scene_factors[factor].categories]
            movable = [factor for factor in continuous if _is_random(factor, equations)]
            perturb = build_perturb(spec.perturb, node.at("perturb"), names, movable)
        return View(
            name,
            do=names.interventions(spec.do, node.at("do")),
            intervene=self._intervene(spec.intervene, node.at("intervene"), reads_previous=False),
            set=names.equations(spec.set, node.at("set")),
            perturb=perturb,
        )

    def _timeline(self) -> Timeline | None:
        spec, node = self._spec.sequence, self._tree.at("sequence")
        if spec is None:
            return None
        transition = self._names.equations(spec.transition, node.at("transition"), reads_previous=True)
        if self._tables.factors:
            variables = (*self._names.factors, *self._names.hidden)
            transition = {
                name: placeholder_equation(self._spec, self._tree, name, True) for name in variables
            }
        reward, terminated = (
            None if text is None else self._names.entry(text, node.at(key), "", reads_previous=True)
            for key, text in (("reward", spec.reward), ("terminated", spec.terminated))
        )
        return Timeline(
            spec.steps,
            transition,
            self._intervene(spec.intervene, node.at("intervene"), True),
            spec.burn_in,
            {name: self._action(name, each, node.at("actions", name)) for name, each in spec.actions.items()},
            reward,
            terminated,
            self._dynamics.engine(self._spec, self._names.problems) if self._dynamics else None,
        )

    def _action(self, name: str, spec: ActionSpec, node: Node) -> Action:
        was_wrong = any(path[:3] == ("sequence", "actions", name) for path in self._removed)
        if (spec.range is None) == (spec.choices is None) and not was_wrong:
            fix = "Write 'range: [-1, 1]' for a real number, or 'choices: 3' for one of 0, 1 and 2."
            self._report(node.name_place, f"the action '{name}' needs either 'range' or 'choices'.", fix)
        low, high = spec.range or (0, (spec.choices or 1) - 1)
        if spec.policy is not None:
            policy = self._names.entry(spec.policy, node.at("policy"), "", reads_previous=True)
        elif spec.choices:
            policy = parse(f"floor(uniform(0, {spec.choices}))", node.name_place)
        else:
            policy = parse(f"uniform({low!r}, {high!r})", node.name_place)
        return Action(policy, low, high, spec.choices)

    def _intervene(self, spec: InterveneSpec | None, node: Node, reads_previous: bool) -> Intervene | None:
        if spec is None:
            return None
        names, targets = self._names, node.at("targets")
        if isinstance(spec.targets, list):
            entries = tuple(
                names.variable_list(entry, targets.at(n), with_actions=True)
                for n, entry in enumerate(spec.targets)
            )
        else:
            entries = tuple(
                (name,) for name in names.variable_list([spec.targets], targets, with_actions=True)
            )
        named = [name for entry in entries for name in entry]
        if spec.probability is not None and len({frozenset(e) for e in entries if e}) < sum(
            map(bool, entries)
        ):
            self._report(targets.place, "an entry of 'targets' is listed twice.", "Remove one.")
        values: Equations = {}
        if isinstance(spec.value, dict):
            values = names.interventions(spec.value, node.at("value"))
            for name in values.keys() - named:
                place = node.at("value", name).name_place
                self._report(place, f"'{name}' has a value but is no target.", "Add it to 'targets'.")
        elif spec.value is not None:
            values = {name: names.entry(spec.value, node.at("value"), name, reads_previous) for name in named}
        return Intervene(entries, spec.probability, values)


def _is_random(name: str, equations: Equations) -> bool:
    """Return whether the equation of a variable, or of one of its ancestors, holds a draw."""
    pending, seen = [name], {name}
    while pending:
        equation = equations.get(pending.pop())
        if equation is None or equation.is_random or equation.text == INVALID:
            return True
        pending += equation.variables - seen
        seen |= equation.variables
    return False
