"""The tree of a parsed expression, and the names that may appear in one."""

import keyword
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from identbox.common import limits
from identbox.common.errors import Place, Problem, config_error
from identbox.common.formatting import shorten
from identbox.scm.distributions import DRAWS, JOINT_STEPS
from identbox.scm.operations import FUNCTIONS, OPERATORS, Column, Operation

PREVIOUS = "prev."
# What the dynamics gives a variable is read under this prefix.
MOVED = "moved."
# What `step` reads in a sequence. It is not a node of the graph.
STEP = "sequence.step"
_RESERVED = ("pi", "prev")
_OPERATIONS = {**OPERATORS, **FUNCTIONS, **DRAWS, **JOINT_STEPS}
_NAME_RANGE = re.compile(r"(\w*?)(\d{1,9}) ?\.\. ?\1(\d{1,9})")


class Term:
    """A node of an expression's tree, which gives one number for each row."""

    @property
    def parts(self) -> tuple["Term", ...]:
        """The terms directly below this one."""
        return ()


@dataclass(frozen=True)
class Number(Term):
    """A constant."""

    value: float


@dataclass(frozen=True)
class Variable(Term):
    """The value of a variable."""

    name: str  # "prev.x" reads x at the previous step


@dataclass(frozen=True)
class EnvironmentIndex(Term):
    """The index of the row's environment, or -1 if it has none."""


@dataclass(frozen=True)
class Apply(Term):
    """An operator, a function or a draw, applied to its arguments."""

    name: str
    arguments: tuple[Term, ...]
    # For a draw: how many draws are written before it in the expression.
    ordinal: int | None = None

    @property
    def operation(self) -> Operation:
        """The operation of that name. It is looked up each time, so that a model can be pickled."""
        return _OPERATIONS[self.name]

    @property
    def parts(self) -> tuple[Term, ...]:
        return self.arguments


@dataclass(frozen=True)
class Select(Term):
    """The choice `options[index]`, of which only the chosen option is evaluated.

    Conditions, `and`, `or` and `choice` all become this term.
    """

    index: Term
    options: tuple[Term, ...]

    @property
    def parts(self) -> tuple[Term, ...]:
        return (self.index, *self.options)

    @cached_property
    def table(self) -> Column | None:
        """The options as an array if all are constants, or else None."""
        numbers = [option.value for option in self.options if isinstance(option, Number)]
        return np.array(numbers, float) if len(numbers) == len(self.options) else None


@dataclass(frozen=True)
class Conditional(Term):
    """The root of an intervention with `when`. Where that is 0, the variable keeps its old value."""

    when: Term
    value: Term
    old: Variable

    @property
    def parts(self) -> tuple[Term, ...]:
        return (self.when, self.value, self.old)


@dataclass(frozen=True)
class Moved(Term):
    """The value that the joint step of a dynamics gives one variable."""

    result: Variable
    # All that the joint step reads, and what it declares for this variable.
    inputs: tuple[Variable, ...]
    parents: tuple[Variable, ...]

    @property
    def parts(self) -> tuple[Term, ...]:
        return (self.result, *self.inputs)


@dataclass(frozen=True)
class Dot(Term):
    """A sum of products.

    It is added from the left, so that it rounds in the same way in any batch of rows.
    """

    left: tuple[Term, ...]
    right: tuple[Term, ...]

    @property
    def parts(self) -> tuple[Term, ...]:
        return self.left + self.right


@dataclass(frozen=True, eq=False)
class Call(Term):
    """A call of a Python function, which only a config given as a dict can hold.

    If `function` is None, the term only records the variable's parents.
    """

    function: Callable[..., Any] | None
    names: tuple[str, ...]
    arguments: tuple[Term, ...]

    @property
    def parts(self) -> tuple[Term, ...]:
        return self.arguments


@dataclass(frozen=True, eq=False)
class Shared(Term):
    """A term that several entries of a vector read. It is computed once for all of them."""

    term: Term
    # This replaces the receiving variable in the noise key of its draws.
    address: str
    # If true, it is computed once on all rows, even on those that do not need it.
    cannot_fail: bool = False

    def __post_init__(self) -> None:
        # Fill the caches now, from the inside out, so that a long chain needs no deep recursion later.
        self.contents, self.causes  # noqa: B018

    @property
    def parts(self) -> tuple[Term, ...]:
        return (self.term,)

    @cached_property
    def contents(self) -> "_Contents":
        """The variables and draws inside the term."""
        return _find_contents(self.term, self.address)

    @cached_property
    def causes(self) -> tuple[Variable, ...]:
        """The variables that can change the term's value."""
        return tuple(map(Variable, _find_causes(self.term, None))) if self.contents.variables else ()


def noise_owner(address: str, receiver: str) -> str:
    """Return the name that keys the noise of a draw at `address`.

    An address that names no variable, such as '[2]', is relative to the receiving variable.
    """
    return receiver + address if address[:1] in ("", "[") else address


# A simple expression computes its shared terms by itself, which pays only if they are few.
_MAX_TERMS_WITH_SHARED = 16


@dataclass(frozen=True)
class _Contents:
    """The variables and draws that occur in a term."""

    variables: frozenset[str]
    draws: frozenset[tuple[str, int]]  # address and ordinal
    reads_environment: bool


@dataclass(frozen=True)
class Expression:
    """A parsed expression for one variable, with its text and its place in the config."""

    text: str
    root: Term
    place: Place
    # For an intervention of environments: where each of them wrote it, by the environment's index.
    places: Mapping[int, Place] | None = None
    # The variables of its vector, if the vector's entries read each other. An intervention of this kind
    # reads the values that they had before it.
    joint: frozenset[str] = frozenset()

    @cached_property
    def contents(self) -> _Contents:
        """The variables and draws in the expression."""
        return _find_contents(self.root, "")

    @cached_property
    def variables(self) -> frozenset[str]:
        """The names of all variables that the expression reads."""
        return self.contents.variables

    @cached_property
    def is_simple(self) -> bool:
        """Whether it is a computation from numbers, variables, operations and choices alone.

        A short one may also hold sums and shared terms without draws, as `norm([x, y])` does.
        """
        has_shared = False
        for count, term in enumerate(_walk(self.root, lambda term: term.parts)):
            if isinstance(term, Dot) or (isinstance(term, Shared) and not term.contents.draws):
                has_shared = True
            elif not isinstance(term, Variable | Select | Apply) or (
                isinstance(term, Apply) and term.name == "balanced"
            ):
                return False
            if has_shared and count > _MAX_TERMS_WITH_SHARED:
                return False
        return not isinstance(self.root, Number | Variable)

    @property
    def is_random(self) -> bool:
        """Whether the expression holds a draw or reads the environment."""
        return bool(self.contents.draws) or self.contents.reads_environment

    @property
    def constant(self) -> float | None:
        """The value if it is the same on every row, or else None."""
        return self.root.value if isinstance(self.root, Number) else None

    def causes(self, environment: int | None = None) -> frozenset[str]:
        """Return the variables that can change the value, in one environment or in any.

        Variables that are multiplied by 0, or lie in a branch that is not taken, are left out.
        """
        if self.variables and environment is not None and self.contents.reads_environment:
            return _find_causes(self.root, environment)
        return self._causes_in_any_environment

    @cached_property
    def _causes_in_any_environment(self) -> frozenset[str]:
        return _find_causes(self.root, None) if self.variables else self.variables


def find_draws(term: Term) -> frozenset[tuple[str, int]]:
    """Return the address and the ordinal of each draw in a term."""
    return _find_contents(term, "").draws


def expand_range(text: str, place: Place) -> list[str]:
    """Return the names in a range such as z0..z9. Any other text is returned as the only name."""
    match = _NAME_RANGE.fullmatch(text) if len(text) < 200 else None
    if not match or not match[1]:
        return [text]
    stem, first, last = match[1], int(match[2]), int(match[3])
    if not 0 <= last - first < limits.VARIABLES:
        cause = f"the range '{text}' must count upwards, over at most {limits.VARIABLES:,} names."
        raise config_error(place, cause, "Write it like z0..z9.")
    return [f"{stem}{number:0{len(match[2])}}" for number in range(first, last + 1)]


def variable_name_problem(name: str, place: Place) -> Problem | None:
    """Return the problem with `name` as the name of a variable, or None if it is valid."""
    if keyword.iskeyword(name) or name in _RESERVED:
        return Problem(place, f"'{name}' is a reserved word.", f"Rename it, such as '{name}_'.")
    if not name.isidentifier() or unicodedata.normalize("NFKC", name) != name:
        fix = "Use letters, digits and _, starting with a letter."
        return Problem(place, f"'{shorten(name)}' cannot name a variable.", fix)
    return None


def _walk(root: Term, children: Callable[[Term], Iterable[Term]]) -> Iterator[Term]:
    pending, seen = [root], set()
    while pending:
        term = pending.pop()
        if not isinstance(term, Number) and id(term) not in seen:  # a part may be used twice
            seen.add(id(term))
            yield term
            pending += children(term)


def _find_contents(root: Term, address: str) -> _Contents:
    variables: set[str] = set()
    draws: set[tuple[str, int]] = set()
    reads_environment = False
    for term in _walk(root, lambda term: () if isinstance(term, Shared) else term.parts):
        if isinstance(term, Variable):
            variables.add(term.name)
        elif isinstance(term, Apply) and term.ordinal is not None:
            draws.add((address, term.ordinal))
        elif isinstance(term, Shared):
            variables |= term.contents.variables
            draws |= term.contents.draws
            reads_environment |= term.contents.reads_environment
        reads_environment |= isinstance(term, EnvironmentIndex)
    return _Contents(frozenset(variables), frozenset(draws), reads_environment)


def _find_causes(root: Term, environment: int | None) -> frozenset[str]:
    """Return the variables that can change a term's value, in one environment or in any."""
    known: dict[int, float | None] = {}

    def value(term: Term) -> float | None:
        if isinstance(term, Number):
            return term.value
        if environment is not None and id(term) not in known:
            known[id(term)] = value_in_environment(term)
        return known.get(id(term))

    def value_in_environment(term: Term) -> float | None:
        if isinstance(term, Select | Shared):
            parts = live_parts(term)
            return value(parts[0]) if len(parts) == 1 else None
        if isinstance(term, Apply) and term.ordinal is None and all(value(p) is not None for p in term.parts):
            with np.errstate(all="ignore"):
                return float(term.operation.compute(*(np.array([value(p)], float) for p in term.parts))[0])
        return environment if isinstance(term, EnvironmentIndex) else None

    def live_parts(term: Term) -> tuple[Term, ...]:
        if isinstance(term, Select) and (index := value(term.index)) is not None:
            return (term.options[int(index)],) if index in range(len(term.options)) else term.parts
        if isinstance(term, Moved):
            return term.parents
        if isinstance(term, Dot):
            pairs = zip(term.left, term.right, strict=True)
            return tuple(part for pair in pairs if 0 not in map(value, pair) for part in pair)
        return (
            () if isinstance(term, Apply) and term.name == "*" and 0 in map(value, term.parts) else term.parts
        )

    def children(term: Term) -> tuple[Term, ...]:
        is_cached = isinstance(term, Shared) and (environment is None or not term.contents.reads_environment)
        return term.causes if isinstance(term, Shared) and is_cached else live_parts(term)

    return frozenset(term.name for term in _walk(root, children) if isinstance(term, Variable)) - {STEP}
