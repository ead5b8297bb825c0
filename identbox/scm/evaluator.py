"""Evaluates expressions on many rows at once.

A row that fails is counted and becomes NaN. NaN then spreads without further reports, so one pass finds every
original cause.
"""

import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from identbox.common.errors import Place, Problem
from identbox.scm import unchecked
from identbox.scm.expression import (
    Apply,
    Call,
    Conditional,
    Dot,
    EnvironmentIndex,
    Expression,
    Moved,
    Number,
    Select,
    Shared,
    Term,
    Variable,
    noise_owner,
)
from identbox.scm.noise import Key, uniforms, uniforms_at
from identbox.scm.operations import OPERATORS, Column, Mask
from identbox.scm.python_functions import call_function

Values = Mapping[str, Column]

# In a scope, this stands for the name of each row's own environment.
OWN_ENVIRONMENT = "\0"
# Under `where`, a row's later attempts take their noise from far along the same streams, where each row has
# `MAX_ATTEMPTS` positions. Changing these numbers changes the data.
MAX_ATTEMPTS = 2**15
_LATER_ATTEMPTS_START = 2**62
MAX_SELECTED_ROW = _LATER_ATTEMPTS_START // MAX_ATTEMPTS - 1
_FIX_ARGUMENTS = "Keep the arguments valid, with abs(), max() or a condition (a if test else b)."
_FIX_INDEX = "Index with bernoulli(), categorical(), floor() or a comparison, and list enough items."
_FIX_ENVIRONMENT_INDEX = "List an item for each environment. In a split that names none, 'environment' is -1."


@dataclass(frozen=True)
class Fault:
    """One way in which sampling can fail, at one place in the config."""

    place: Place
    subject: str
    cause: str
    fix: str


@dataclass
class SamplingFailures:
    """The number of rows of a split on which each fault occurred."""

    _rows: dict[Fault, Counter[str]] = field(default_factory=dict)
    _examples: dict[Fault, str] = field(default_factory=dict)

    def add(self, fault: Fault, view: str, rows: int, example: str) -> None:
        """Count `rows` more failed rows of a view. The first example of each fault is kept."""
        self._rows.setdefault(fault, Counter())[view] += rows
        self._examples.setdefault(fault, example)

    def update(self, other: "SamplingFailures") -> None:
        """Add the failures of other rows of the same split."""
        for fault, by_view in other._rows.items():
            for view, rows in by_view.items():
                self.add(fault, view, rows, other._examples[fault])

    def __bool__(self) -> bool:
        return bool(self._rows)

    def problems(self, split: str, rows_seen: int) -> dict[Fault, Problem]:
        """Return a problem for each fault, which states the fraction of `rows_seen` that failed."""
        problems = {}
        for fault, by_view in self._rows.items():
            view, rows = by_view.most_common(1)[0]
            rows = min(rows, rows_seen)
            others = f" and {len(by_view) - 1} more" if len(by_view) > 1 else ""
            problems[fault] = Problem(
                fault.place,
                f"{fault.subject}{fault.cause} in {100 * rows / rows_seen:.3g}% of the rows "
                f"({rows:,} of {rows_seen:,}; split '{split}', view '{view}'{others}), "
                f"such as {self._examples[fault]}.",
                fault.fix,
            )
        return problems


class Scope(NamedTuple):
    """The part of a draw's noise key that says where in the config the draw stands.

    Its strings seed the draws. Rewording one changes the data.
    """

    section: str
    owner: str | None = None  # a view or an environment
    offset: int | None = None
    # In a sequence: whether a draw is the same at every step or, with `when`, while its condition holds.
    lasts: bool = False
    conditional_target: str = ""  # the variable of a lasting `do` with `when`

    @property
    def of_condition(self) -> "Scope":
        """The scope of the `when` that belongs to an intervention of this scope."""
        return self._replace(section=f"when {self.section}", lasts=False)

    @property
    def depends_on_environment(self) -> bool:
        """Whether the noise key holds the name of each row's own environment."""
        return self.owner == OWN_ENVIRONMENT or OWN_ENVIRONMENT in self.section


@dataclass(frozen=True)
class Rows:
    """A batch of rows of a split, with their source of noise."""

    seed: int
    split: str
    index: NDArray[np.int64]
    faults: SamplingFailures
    view: str  # only for error messages
    environment: NDArray[np.int64]
    environment_names: Sequence[str] = ()
    # Values that are computed once for these rows, such as those of `Shared` terms.
    cache: dict[Any, Any] = field(default_factory=dict)
    # For a split with `where`: which attempt of each row is drawn. Attempt 0 has the row's usual noise.
    attempt: NDArray[np.int64] | None = None
    # In a sequence: the step of all rows or of each, counted from the start of the burn-in.
    step: int | NDArray[np.int64] = 0
    # Whether `index` is known to ascend strictly.
    ascends: bool = True
    # For each variable whose `do` has a `when`: the step since which that has held in each row.
    since: Mapping[str, NDArray[np.int64]] = field(default_factory=dict)

    @classmethod
    def create(cls, seed: int, stream: str, index: NDArray[np.int64]) -> "Rows":
        """Return the rows `index` of a split, or of another named stream, without environments."""
        return cls(seed, stream, index, SamplingFailures(), "", np.full(len(index), -1))

    def __len__(self) -> int:
        return len(self.index)

    def where(self, at: Mask | NDArray[np.intp]) -> "Rows":
        """Return the rows that a mask or an array of positions selects."""
        return replace(
            self,
            index=self.index[at],
            environment=self.environment[at],
            cache={},
            attempt=None if self.attempt is None else self.attempt[at],
            step=self.step if isinstance(self.step, int) else self.step[at],
            ascends=self.ascends and (at.dtype == bool or bool((np.diff(at) > 0).all())),
            since={name: steps[at] for name, steps in self.since.items()},
        )

    def in_view(self, view: str) -> "Rows":
        """Return the same rows for another view, with an empty cache."""
        return replace(self, view=view, cache={})

    def noise(self, scope: Scope, variable: str | None = None, ordinal: int = 0) -> Column:
        """Return a uniform number for each row, for the draw that the arguments identify."""
        if scope.lasts:
            return self._at_start_of(scope).noise(scope._replace(lasts=False), variable, ordinal)
        if self.attempt is not None:
            noise = np.empty(len(self))
            for mask, rows in self._by_attempt:
                noise[mask] = rows._scattered_noise(scope, variable, ordinal)
            return noise
        first, count = self.index.item(0), len(self.index)
        is_run = self.ascends and self.index.item(-1) - first + 1 == count
        if is_run and isinstance(self.step, int) and not scope.depends_on_environment:
            return uniforms(self._key(scope, self.step, -1, variable, ordinal), first, count)
        return self._scattered_noise(scope, variable, ordinal)

    def _at_start_of(self, scope: Scope) -> "Rows":
        """Return the rows at the step at which a lasting `do` has made its draws."""
        return replace(self, step=self.since.get(scope.conditional_target, 0))

    @cached_property
    def _by_attempt(self) -> list[tuple[Mask, "Rows"]]:
        """The first attempts and the later ones, each with their positions in the streams as `index`."""
        assert self.attempt is not None
        later = self.attempt > 0
        positions = np.where(
            later, _LATER_ATTEMPTS_START + self.index * MAX_ATTEMPTS + self.attempt, self.index
        )
        moved = replace(self, index=positions, attempt=None)
        return [(mask, moved.where(mask)) for mask in (~later, later) if mask.any()]

    def _scattered_noise(self, scope: Scope, variable: str | None, ordinal: int) -> Column:
        if isinstance(self.step, int) and not scope.depends_on_environment:
            key = self._key(scope, self.step, -1, variable, ordinal)
            return uniforms_at([key], np.zeros(len(self), np.intp), self.index)
        # Each pair of a step and an environment has a stream of its own.
        count = len(self.environment_names) if scope.depends_on_environment else 1
        pairs = self.step * count + (self.environment if scope.depends_on_environment else 0)
        present, chosen = np.unique(pairs, return_inverse=True)
        keys = [self._key(scope, pair // count, pair % count, variable, ordinal) for pair in present.tolist()]
        return uniforms_at(keys, chosen, self.index)

    def _key(self, scope: Scope, step: int, environment: int, variable: str | None, ordinal: int) -> Key:
        section, owner, offset, *_ = scope
        if scope.depends_on_environment:
            name = self.environment_names[environment]
            section, owner = (
                section.replace(OWN_ENVIRONMENT, name),
                name if owner == OWN_ENVIRONMENT else owner,
            )
        return (self.seed, self.split, section, owner, step, offset, variable, ordinal)

    def balanced_noise(self, scope: Scope, variable: str, ordinal: int, classes: int) -> Column:
        """Return noise that picks each class once in every run of `classes` rows.

        Each run starts at a random class, so a single row is uniform and independent of all other draws.
        """
        runs, places = np.divmod(self.index, classes)
        rows = self._at_start_of(scope) if scope.lasts else self
        start = replace(rows, index=runs)._scattered_noise(scope, variable, ordinal)
        return ((np.floor(start * classes) + places) % classes + 0.5) / classes

    def report(
        self, writers: Sequence[Expression], about: tuple[str, str, str], failed: Mask, values: list[Column]
    ) -> None:
        """Record a fault on the `failed` rows.

        `about` holds its subject, cause and fix, and `values` the columns to show in an example. Each row is
        blamed on the last of `writers` that acts in its environment.
        """
        for writer in reversed(writers):
            for environment, place in (writer.places or {None: writer.place}).items():  # type: ignore[dict-item]
                blamed = failed if environment is None else failed & (self.environment == environment)
                if blamed.any():
                    first = int(blamed.argmax())
                    shown = ", ".join(f"{column[first]:.6g}" for column in values[:6])
                    example = f"row {self.index[first]}" + (f" with {shown}" if shown else "")
                    self.faults.add(Fault(place, *about), self.view, int(blamed.sum()), example)
                    failed = failed & ~blamed


def evaluate(
    expression: Expression, values: Values, rows: Rows, scope: Scope, variable: str, where: Mask | None = None
) -> Column:
    """Return the values that `expression` gives `variable`, on all `rows` or on those that `where` marks."""
    with np.errstate(all="ignore"):
        is_later_step = not isinstance(rows.step, int) or rows.step > 0
        if is_later_step and expression.is_simple and len(rows) <= unchecked.MAX_ROWS:
            noise = partial(rows.noise, scope, variable)
            if (result := unchecked.try_evaluate(expression.root, values, len(rows), noise)) is not None:
                return result if where is None else result[where]
        evaluation = _Evaluation(_Context(expression, scope, variable, values, rows), variable, rows, None)
        return (evaluation if where is None else evaluation.where(where)).value(expression.root)


class _Context(NamedTuple):
    expression: Expression
    scope: Scope
    variable: str
    values: Values
    rows: Rows


class _Evaluation:
    """The evaluation of terms on the rows at the positions `at`, or on all rows if `at` is None.

    Draws use the noise of `owner`.
    """

    def __init__(self, context: _Context, owner: str, rows: Rows, at: NDArray[np.intp] | None):
        self._context, self._owner, self._rows, self._at = context, owner, rows, at
        # A chained comparison uses its middle term twice. Without this cache, nested ones take exponential
        # time.
        self._known: dict[int, Column] = {}

    def where(self, mask: Mask) -> "_Evaluation":
        if mask.all():
            return self
        at = mask.nonzero()[0] if self._at is None else self._at[mask]
        part = _Evaluation(self._context, self._owner, self._rows.where(mask), at)
        part._known = {key: column[mask] for key, column in self._known.items()}
        return part

    def value(self, term: Term) -> Column:
        if id(term) in self._known:
            return self._known[id(term)]
        match term:
            case Number():
                return np.full(len(self._rows), term.value, float)
            case Variable():
                return self._restrict(self._context.values[term.name])
            case Apply():
                return self._apply(term)
            case Select():
                return self._select(term)
            case Shared():
                return self._shared(term)
            case Dot():
                return self._dot(term)
            case Call():
                return self._call(term)
            case Conditional():
                return self._conditional(term)
            case Moved():
                return self.value(term.result)
        assert isinstance(term, EnvironmentIndex)
        return self._rows.environment.astype(float)

    def _restrict(self, column: Column) -> Column:
        return column if self._at is None else column[self._at]

    def _conditional(self, term: Conditional) -> Column:
        context = self._context._replace(scope=self._context.scope.of_condition)
        when = _Evaluation(context, self._owner, self._rows, self._at).value(term.when)
        result = np.where(np.isnan(when), np.nan, self.value(term.old))
        if (acts := np.abs(when) > 0).any():
            result[acts] = self.where(acts).value(term.value)
        return result

    def _shared(self, term: Shared) -> Column:
        context, owner = self._context, noise_owner(term.address, self._context.variable)
        rows, at = (context.rows, None) if term.cannot_fail else (self._rows, self._at)
        key, inputs = (term, context.scope, owner), [context.values[name] for name in term.contents.variables]
        column, old_at, old_inputs = context.rows.cache.get(key, (None, None, ()))
        if (
            column is None
            or any(map(operator.is_not, inputs, old_inputs))
            or not (old_at is None or old_at is at or np.array_equal(old_at, at))  # type: ignore[arg-type]
        ):
            column, old_at = _Evaluation(context, owner, rows, at).value(term.term), at
            context.rows.cache[key] = column, at, inputs
        return self._restrict(column) if old_at is None else column

    def _call(self, term: Call) -> Column:
        arguments, place = (
            [self.value(argument) for argument in term.arguments],
            self._context.expression.place,
        )
        valid = ~np.isnan([np.zeros(len(self._rows)), *arguments]).any(axis=0)
        result, count = np.full(len(valid), np.nan), int(valid.sum())
        if not count:
            return result
        result[valid] = call_function(term, [argument[valid] for argument in arguments], count, place)
        cause, fix = "the function's value is not finite", "Fix the function."
        return np.where(self._reject(valid, ~np.isfinite(result), cause, arguments, fix), result, np.nan)

    def _dot(self, term: Dot) -> Column:
        total = np.zeros(len(self._rows))
        for left, right in zip(term.left, term.right, strict=True):
            total += (left.value if isinstance(left, Number) else self.value(left)) * self.value(right)
        if (broken := ~np.isfinite(total)).any():
            valid = np.ones(len(total), bool)
            for part in term.parts:
                valid &= ~np.isnan(self.value(part))
            self._reject(valid, broken, "a sum is not finite", [total])
            total[broken] = np.nan
        return total

    def _apply(self, term: Apply) -> Column:
        arguments = [self.value(argument) for argument in term.arguments]
        if term.name in ("<", "<=", ">", ">=", "==", "!="):
            self._known[id(term.arguments[1])] = arguments[1]
        valid = ~np.isnan(arguments[0])
        for argument in arguments[1:]:
            valid &= ~np.isnan(argument)
        for rule in term.operation.rules:
            valid = self._reject(valid, rule.is_broken(*arguments), rule.requirement, arguments)
        if term.ordinal is None:
            result = term.operation.compute(*arguments)
        elif term.name == "balanced":
            classes = int(arguments[0][0])
            noise = self._rows.balanced_noise(self._context.scope, self._owner, term.ordinal, classes)
            result = term.operation.compute(noise, *arguments)
        else:
            noise = self._rows.noise(self._context.scope, self._owner, term.ordinal)
            result = term.operation.compute(noise, *arguments)
        name = f"'{term.name}'" if term.name in OPERATORS else f"{term.name}()"
        valid = self._reject(valid, ~np.isfinite(result), f"{name} is not finite", arguments)
        return np.where(valid, result, np.nan)

    def _select(self, term: Select) -> Column:
        index, count = self.value(term.index), len(term.options)
        wrong = (index != np.floor(index)) | (index < 0) | (index >= count)
        valid = self._reject(
            ~np.isnan(index),
            wrong,
            f"the index is not a whole number from 0 to {count - 1}",
            [index],
            _FIX_ENVIRONMENT_INDEX if isinstance(term.index, EnvironmentIndex) else _FIX_INDEX,
        )
        if term.table is not None:
            return np.where(valid, term.table[np.where(valid, index, 0).astype(np.intp)], np.nan)
        result = np.full(len(index), np.nan)
        for position in np.unique(index[valid]):
            taken = index == position
            result[taken] = self.where(taken).value(term.options[int(position)])
        return result

    def _reject(
        self, valid: Mask, broken: Mask, cause: str, shown: list[Column], fix: str = _FIX_ARGUMENTS
    ) -> Mask:
        """Report the valid rows that are `broken`, and return the mask of those that remain valid."""
        failed = valid & broken
        if not failed.any():
            return valid
        self._rows.report(
            [self._context.expression], (f"in {self._context.variable}: ", cause, fix), failed, shown
        )
        return valid & ~failed
