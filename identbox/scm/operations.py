"""The functions and operators of the expression language, and the `Operation` type that draws use too."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
from numpy.typing import NDArray

Column = NDArray[np.float64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Rule:
    """A condition on the arguments of an operation.

    NaN stands for an unknown argument, and must never count as breaking the rule.
    """

    requirement: str
    is_broken: Callable[..., Mask]


@dataclass(frozen=True)
class Operation:
    """An operator, a function or a draw, with its parameters and the rules for them."""

    # For a draw this is the inverse CDF, and takes uniform noise before the parameters.
    compute: Callable[..., Column]
    parameters: tuple[str, ...]
    defaults: Mapping[str, float] = field(default_factory=dict)
    rules: tuple[Rule, ...] = ()
    # If true, the only parameter is written as a list, and `compute` takes its items.
    takes_list: bool = False
    # If true, it takes two or more arguments, by position only.
    variadic: bool = False

    def signature(self, name: str) -> str:
        """Return how a call is written, such as "clip(x, low=-1, high=1)"."""
        if self.takes_list:
            return f"{name}([{self.parameters[0]}])"
        shown = [p + (f"={self.defaults[p]:g}" if p in self.defaults else "") for p in self.parameters]
        return f"{name}({', '.join(shown)}{', ...' if self.variadic else ''})"


UNIT_INTERVAL = {"low": -1.0, "high": 1.0}
ORDERED_BOUNDS = Rule("low must not be above high", lambda *arguments: arguments[-2] > arguments[-1])


def wrap(x: Column) -> Column:
    """Wrap values around onto [-1, 1). Values that are already there keep every bit."""
    outside = np.abs(x) >= 1
    if not np.count_nonzero(outside):
        return x
    folded = (x[outside] + 1.0) % 2.0 - 1.0
    folded[folded == 1] = -1  # rounding can reach the open end
    wrapped = x.copy()
    wrapped[outside] = folded
    return wrapped


def _power(base: Column, exponent: Column) -> Column:
    # NumPy takes these shortcuts for some array sizes only, and they round differently from pow.
    shortcuts = {2: base * base, 0.5: np.sqrt(base), -1: 1 / base}
    return np.select([exponent == key for key in shortcuts], list(shortcuts.values()), base**exponent)


def _sigmoid(x: Column) -> Column:
    decay = np.exp(-np.abs(x))
    return np.where(x >= 0, 1, decay) / (1 + decay)


def _squash(x: Column, low: Column, high: Column) -> Column:
    """Map the real line smoothly onto the interval from `low` to `high`.

    It nears the ends far more slowly than tanh, so values do not pile up there.
    """
    # The exact value lies inside the interval: clipping removes rounding only.
    return np.clip((low + high) / 2 + (high - low) / 2 * (x / np.hypot(1, x)), low, high)


def _unsquash(x: Column, low: Column, high: Column) -> Column:
    return (x - (low + high) / 2) / np.sqrt((x - low) * (high - x))


_X, _AB = ("x",), ("a", "b")
_DIVISOR = Rule("division by zero", lambda a, b: b == 0)

FUNCTIONS = {
    "sin": Operation(np.sin, _X),
    "cos": Operation(np.cos, _X),
    "tan": Operation(np.tan, _X),
    "tanh": Operation(np.tanh, _X),
    "atan2": Operation(np.arctan2, ("y", "x")),
    "exp": Operation(np.exp, _X),
    "log": Operation(np.log, _X, rules=(Rule("log of a negative value or zero", lambda x: x <= 0),)),
    "sqrt": Operation(np.sqrt, _X, rules=(Rule("sqrt of a negative value", lambda x: x < 0),)),
    "abs": Operation(np.abs, _X),
    "sign": Operation(np.sign, _X),
    "floor": Operation(np.floor, _X),
    "min": Operation(lambda *values: reduce(np.minimum, values), _AB, variadic=True),
    "max": Operation(lambda *values: reduce(np.maximum, values), _AB, variadic=True),
    "sigmoid": Operation(_sigmoid, _X),
    "clip": Operation(np.clip, ("x", "low", "high"), UNIT_INTERVAL, (ORDERED_BOUNDS,)),
    "wrap": Operation(wrap, _X),
    "squash": Operation(_squash, ("x", "low", "high"), UNIT_INTERVAL, (ORDERED_BOUNDS,)),
    "unsquash": Operation(_unsquash, ("x", "low", "high"), UNIT_INTERVAL, (ORDERED_BOUNDS,)),
}

OPERATORS = {
    "+": Operation(np.add, _AB),
    "-": Operation(np.subtract, _AB),
    "*": Operation(np.multiply, _AB),
    "/": Operation(np.divide, _AB, rules=(_DIVISOR,)),
    "%": Operation(np.mod, _AB, rules=(_DIVISOR,)),
    "**": Operation(_power, _AB),
    "<": Operation(np.less, _AB),
    "<=": Operation(np.less_equal, _AB),
    ">": Operation(np.greater, _AB),
    ">=": Operation(np.greater_equal, _AB),
    "==": Operation(np.equal, _AB),
    "!=": Operation(np.not_equal, _AB),
    "negative": Operation(np.negative, _X),
    "not": Operation(np.logical_not, _X),
}
