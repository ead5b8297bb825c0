"""A causal model as immutable data. Interventions are data too, and never change the model itself."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from identbox.common.factors import Factor
from identbox.scm.engine import Engine, Layout
from identbox.scm.evaluator import Rows, Scope, Values, evaluate
from identbox.scm.expression import STEP, Conditional, Expression, Variable
from identbox.scm.operations import Column, Mask

Equations = Mapping[str, Expression]
# A function that returns the ground-truth arrays of some rows, which are given in ascending order.
GivenLatents = Callable[[NDArray[np.int64]], dict[str, Any]]

# How many steps of a dynamics one statistic may cost. A rigid body's step takes 1 to 4 ms.
_AFFORDABLE_STEPS, _MIN_AFFORDABLE_ROWS = 2400, 8


@dataclass(frozen=True)
class Feed:
    """The rule by which one factor of a modality is computed from a row's variables."""

    expression: Expression  # without draws
    factor: Factor
    # The factor's name in error messages, and the advice for keeping it in range.
    label: str
    fix: str = ""

    @property
    def can_fail(self) -> bool:
        """Whether the value can be invalid. A plain variable that feeds an unbounded factor cannot."""
        return not isinstance(self.expression.root, Variable) or self.factor != Factor(self.factor.name)

    def column(self, values: Values, rows: Rows) -> Column:
        """Return the factor's values, and report to `rows` those that it does not accept."""
        root, factor = self.expression.root, self.factor
        if isinstance(root, Variable):
            column = values[root.name]
        else:
            column = evaluate(self.expression, values, rows, Scope("modalities"), self.label)
        if (outside := factor.rejects(column) & ~np.isnan(column)).any():
            cause = f" leaves [{factor.low:g}, {factor.high:g}]"
            if factor.categories:
                cause = f" is not a whole number from 0 to {factor.high:g}"
            rows.report([self.expression], (self.label, cause, self.fix), outside, [column])
        return column


@dataclass(frozen=True)
class Intervene:
    """Interventions whose targets are picked at random for each row."""

    # Each entry is a set of variables that are picked together.
    entries: tuple[tuple[str, ...], ...]
    # The probability of picking each entry. If None, exactly one entry is picked for each row.
    probability: float | None
    # A target that is missing here gets a fresh draw from its own mechanism.
    values: Equations

    @property
    def targets(self) -> tuple[str, ...]:
        """All variables that can be picked."""
        return tuple(dict.fromkeys(name for entry in self.entries for name in entry))


@dataclass(frozen=True)
class Perturb:
    """Offsets that a view adds to the latents."""

    offsets: tuple[Equations, ...]
    noise: Expression | None = None
    apply_all: bool = False
    propagate: bool = False

    def is_fixed(self, amount: Expression) -> bool:
        """Return whether an amount of an offset is the same on every row."""
        return amount.constant is not None and self.noise is None


@dataclass(frozen=True)
class View:
    """One view of a row, with the changes that it makes to the model."""

    name: str
    do: Equations = field(default_factory=dict)
    intervene: Intervene | None = None
    set: Equations = field(default_factory=dict)
    perturb: Perturb | None = None

    @property
    def stored_names(self) -> tuple[str, ...]:
        """The names of this view in a dataset. With `apply: all`, there is one for each offset."""
        if self.perturb and self.perturb.apply_all:
            return tuple(f"{self.name}_{index}" for index in range(len(self.perturb.offsets)))
        return (self.name,)


@dataclass(frozen=True)
class Action:
    """The values that an agent may choose at each step, and the policy that chooses in a dataset."""

    policy: Expression
    low: float
    high: float
    # For a choice among 0, 1, ...: their number. None for a real number.
    choices: int | None = None

    @property
    def requirement(self) -> str:
        """The accepted values in words."""
        return f"a {'whole ' if self.choices else ''}number from {self.low:g} to {self.high:g}"

    def rejects(self, values: Column) -> Mask:
        """Return a mask of the values that the action cannot take."""
        wrong = ~((values >= self.low) & (values <= self.high))
        return wrong | (values != np.floor(values)) if self.choices else wrong


@dataclass(frozen=True)
class Timeline:
    """The steps of a sequence, and the transition from one to the next."""

    steps: int
    transition: Equations
    intervene: Intervene | None = None
    burn_in: int = 0
    actions: Mapping[str, Action] = field(default_factory=dict)
    reward: Expression | None = None
    terminated: Expression | None = None
    engine: Engine | None = None

    @cached_property
    def moving(self) -> frozenset[str]:
        """The variables that the transition or the dynamics advances. The others keep their values."""
        return frozenset((*self.transition, *(self.engine.parents if self.engine else ())))

    @property
    def draws_once(self) -> bool:
        """Whether a `do` on a variable without a transition draws once for the episode.

        Other sequences draw at every step, since stored datasets must keep their latents.
        """
        return bool(self.actions or self.engine)


@dataclass(frozen=True)
class Environment:
    """A named set of interventions, which applies to whole rows."""

    name: str
    do: Equations
    weight: float = 1.0


@dataclass(frozen=True)
class Split:
    """A named set of rows, and the environments that they are drawn from."""

    name: str
    size: int
    environments: tuple[int, ...] = ()  # indices into the model's environments
    balanced: bool = False
    # If given, the rows come from this table and are not sampled.
    table: GivenLatents | None = None
    # If given, each row is drawn again until this is true in all of its views.
    where: Expression | None = None

    @property
    def distribution(self) -> Hashable:
        """A key that two splits share if their rows are drawn in the same way."""
        return self.name if self.table else (self.environments, self.where and self.where.text)


@dataclass(frozen=True)
class Model:
    """A structural causal model, with its splits, views and environments."""

    seed: int
    factors: Mapping[str, Factor]  # in the scene's order
    hidden: tuple[str, ...]
    equations: Equations
    splits: Mapping[str, Split]
    views: tuple[View, ...] = ()
    timeline: Timeline | None = None  # in place of views
    environments: tuple[Environment, ...] = ()
    do: Equations = field(default_factory=dict)
    blocks: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Numbers or nested lists. These and the weights are only a record: the equations hold them already.
    parameters: Mapping[str, Any] = field(default_factory=dict)
    # The weights of a linear random model, as child -> parent -> weight. prev.x is x at the previous step.
    weights: Mapping[str, Mapping[str, float]] | None = None
    # True if some latents come from a table or a Python function, which a stored config does not hold.
    has_own_latents: bool = False
    # False if the latents come from tables and the config gives no `graph`.
    knows_graph: bool = True
    # The inputs of the modalities. Sampling checks their ranges, as it does for the factors.
    feeds: tuple[Feed, ...] = ()

    @cached_property
    def view_names(self) -> tuple[str, ...]:
        """The names of a row's views or steps, in the order in which they are stored."""
        if self.timeline:
            return tuple(f"t{step}" for step in range(self.timeline.steps))
        return tuple(name for view in self.views for name in view.stored_names)

    @property
    def engine(self) -> Engine | None:
        """The sequence's dynamics, if it has one."""
        return self.timeline.engine if self.timeline else None

    def affordable_rows(self, wanted: int) -> int:
        """Return how many of `wanted` rows to sample for a statistic. A dynamics is slow, and gets fewer."""
        if not (self.timeline and self.engine):
            return wanted
        steps = self.timeline.burn_in + self.timeline.steps
        return min(wanted, max(_AFFORDABLE_STEPS // steps, _MIN_AFFORDABLE_ROWS))

    @cached_property
    def variable_arrays(self) -> list[tuple[str, str | None, tuple[str, ...]]]:
        """The name of each array of variables, that of its targets if they are stored, and its columns."""
        hidden = ("hidden", "hidden_targets" if self.intervenes_on_hidden else None, self.hidden)
        return [("latents", "targets", tuple(self.factors)), *([hidden] if self.hidden else [])]

    @cached_property
    def step_arrays(self) -> dict[str, Layout]:
        """The shape and type, for one step, of the arrays that say what led to that step."""
        if not (timeline := self.timeline):
            return {}
        layouts: dict[str, Layout] = {}
        if timeline.actions:
            layouts["actions"] = ((len(timeline.actions),), "float64")
        if timeline.reward:
            layouts["reward"] = ((), "float64")
        if timeline.terminated:
            layouts["terminated"] = ((), "bool")
        return layouts | dict(timeline.engine.outputs if timeline.engine else {})

    @cached_property
    def values_per_view(self) -> int:
        """The number of ground-truth values in one view or step of a row."""
        return len(self.equations) + sum(math.prod(shape) for shape, _ in self.step_arrays.values())

    @cached_property
    def has_changing_mechanisms(self) -> bool:
        """Whether an intervention has a `when`, or a mechanism reads `step`."""
        sections = [self.equations, *(owner.do for owner in (self, *self.views, *self.environments))]  # type: ignore[attr-defined]
        if timeline := self.timeline:
            sections += [timeline.transition, timeline.intervene.values if timeline.intervene else {}]
        expressions = (each for section in sections for each in section.values())
        return any(isinstance(each.root, Conditional) or STEP in each.variables for each in expressions)

    @cached_property
    def groups(self) -> dict[tuple[int, ...], list[Any]]:
        """The cache of `sampling_groups`, by the environments of a split."""
        return {}

    @cached_property
    def without_do(self) -> "Model":
        """The model without its top-level `do`, in which `where` selects the rows."""
        return replace(self, do={})

    @property
    def conditions(self) -> dict[str, str]:
        """The text of `where`, for each split that has one."""
        return {name: split.where.text for name, split in self.splits.items() if split.where}

    @property
    def perturbs(self) -> tuple[Perturb, ...]:
        """The perturbations of all views, in the order in which a dataset numbers their offsets."""
        return tuple(view.perturb for view in self.views if view.perturb)

    @cached_property
    def intervenes_on_hidden(self) -> bool:
        """Whether any intervention can target a hidden variable."""
        random = [owner.intervene for owner in (*self.views, self.timeline) if owner and owner.intervene]
        fixed = [owner.do for owner in (self, *self.views, *self.environments)]  # type: ignore[attr-defined]
        return any(name in self.hidden for names in (*fixed, *(r.targets for r in random)) for name in names)


def offset_matrix(perturb: Perturb, factors: Sequence[str]) -> NDArray[np.float64]:
    """Return the offsets as a matrix [offsets, factors].

    An entry is 0 where the offset does not move the factor, and NaN where the amount differs from row to row.
    """
    column = {name: index for index, name in enumerate(factors)}
    matrix = np.zeros((len(perturb.offsets), len(factors)))
    for row, offset in zip(matrix, perturb.offsets, strict=True):
        for name, amount in offset.items():
            row[column[name]] = amount.constant if perturb.is_fixed(amount) else np.nan
    return matrix
