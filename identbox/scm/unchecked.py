"""A quick evaluation of simple expressions, for the steps of a sequence, where Python's overhead dominates.

It computes each term on all rows, and tests for failures once, at the end. If it finds any, it gives up, and
the evaluator finds out which rows have failed and why. Both give the same bits.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache

import numpy as np

from identbox.scm.expression import Apply, Dot, Number, Select, Shared, Term, Variable
from identbox.scm.operations import Column, Mask

# In a larger batch, it pays to compute a branch only on the rows that take it.
MAX_ROWS = 2048


class _InvalidIndexError(Exception):
    pass


def try_evaluate(
    root: Term, values: Mapping[str, Column], count: int, noise: Callable[[int], Column]
) -> Column | None:
    """Return the values of a simple expression, or None if any term fails on any row.

    `noise` gives the uniform numbers for the ordinal of a draw.
    """
    known: dict[int, Column] = {}  # a term may be used twice
    broken: list[Mask] = []

    def value(term: Term) -> Column:
        if type(term) is Number:
            return _constant(term.value, count) if term.value else np.full(count, float(term.value))
        if id(term) in known:
            return known[id(term)]
        if type(term) is Apply:
            operation, arguments = term.operation, [value(argument) for argument in term.arguments]
            for rule in operation.rules:
                broken.append(rule.is_broken(*arguments))
            if term.ordinal is not None:
                arguments.insert(0, noise(term.ordinal))
            result = np.asarray(operation.compute(*arguments), float)
        elif type(term) is Variable:
            result = values[term.name]
        elif type(term) is Shared:
            return value(term.term)
        elif type(term) is Dot:
            result = np.zeros(count)
            for left, right in zip(term.left, term.right, strict=True):
                result += value(left) * value(right)
        else:
            assert isinstance(term, Select)
            result = select(term)
        known[id(term)] = result
        return result

    def select(term: Select) -> Column:
        index = value(term.index)
        positions = index.astype(np.intp)
        if ((positions != index) | (index < 0) | (index >= len(term.options))).any():
            raise _InvalidIndexError
        if term.table is not None:
            return term.table[positions]
        result = np.empty(count)
        for position in np.bincount(positions).nonzero()[0].tolist():
            np.copyto(result, value(term.options[position]), where=positions == position)
        return result

    try:
        result = value(root)
    except _InvalidIndexError:
        return None
    # For few rows, counting is several times faster than `any` and `all`.
    if broken and np.count_nonzero(np.concatenate(broken)):
        return None
    finite = np.isfinite(np.concatenate([result, *known.values()]))
    return result if np.count_nonzero(finite) == len(finite) else None


@lru_cache(1024)
def _constant(number: float, count: int) -> Column:
    """Return a column of one number, which must not be 0: the cache cannot tell 0.0 from -0.0."""
    column = np.full(count, float(number))
    column.flags.writeable = False
    return column
