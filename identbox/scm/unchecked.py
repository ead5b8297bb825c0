"""A quick evaluation of simple expressions, for the steps of a sequence, where Python's overhead dominates.

An expression is translated once into nested functions. They compute each term on all rows, and failures are
looked for once, at the end. If there are any, the evaluator finds out which rows have failed and why. Both
give the same bits.
"""

import weakref
from collections.abc import Callable, Mapping
from functools import lru_cache

import numpy as np

from identbox.scm.expression import Apply, Dot, Number, Select, Shared, Term, Variable
from identbox.scm.operations import Column, Mask, Rule

# In a larger batch, it pays to compute a branch only on the rows that take it.
MAX_ROWS = 2048


class _InvalidIndexError(Exception):
    pass


class _Batch:
    """The inputs of one evaluation, and what it has computed so far."""

    def __init__(self, values: Mapping[str, Column], count: int, noise: Callable[[int], Column]) -> None:
        self.values, self.count, self.noise = values, count, noise
        self.known: dict[object, Column] = {}  # a term may be used twice
        self.broken: list[Mask] = []


_Function = Callable[[_Batch], Column]
# By the `id` of an expression's root, while that lives. Terms compare by value, which is slow.
_TRANSLATED: dict[int, _Function] = {}


def try_evaluate(
    root: Term, values: Mapping[str, Column], count: int, noise: Callable[[int], Column]
) -> Column | None:
    """Return the values of a simple expression, or None if any term fails on any row.

    `noise` gives the uniform numbers for the ordinal of a draw.
    """
    if id(root) not in _TRANSLATED:
        _TRANSLATED[id(root)] = _translate(root, {})
        weakref.finalize(root, _TRANSLATED.pop, id(root), None)
    batch = _Batch(values, count, noise)
    try:
        result = _TRANSLATED[id(root)](batch)
    except _InvalidIndexError:
        return None
    # For few rows, counting is several times faster than `any` and `all`.
    if batch.broken and np.count_nonzero(np.concatenate(batch.broken)):
        return None
    finite = np.isfinite(np.concatenate([*batch.known.values()]) if len(batch.known) > 1 else result)
    return result if np.count_nonzero(finite) == len(finite) else None


def _translate(term: Term, done: dict[int, _Function]) -> _Function:
    """Return the function that computes a term. It holds no term, so that the root can be freed."""
    if id(term) in done:
        return done[id(term)]
    parts = [_translate(part, done) for part in term.parts]
    match term:
        case Number():
            function = _number(term.value)
        case Variable():
            function = _variable(term.name)
        case Apply():
            function = _apply(term, parts)
        case Shared():
            [function] = parts
        case Dot():
            function = _dot(parts[: len(term.left)], parts[len(term.left) :])
        case _:
            assert isinstance(term, Select)
            function = _select(parts[0], parts[1:], term.table)
    done[id(term)] = function
    return function


def _number(number: float) -> _Function:
    bits = float(number).hex()  # unlike a float, it tells 0.0 from -0.0
    return lambda batch: _constant(bits, batch.count)


@lru_cache(1024)
def _constant(bits: str, count: int) -> Column:
    column = np.full(count, float.fromhex(bits))
    column.flags.writeable = False
    return column


def _variable(name: str) -> _Function:
    def value(batch: _Batch) -> Column:
        column = batch.known[name] = batch.values[name]
        return column

    return value


def _apply(term: Apply, parts: list[_Function]) -> _Function:
    key, compute, ordinal, rules = id(term), term.operation.compute, term.ordinal, _rules_to_test(term)

    def value(batch: _Batch) -> Column:
        if key in batch.known:
            return batch.known[key]
        arguments = []
        for part in parts:
            arguments.append(part(batch))  # a comprehension would cost a call
        for rule in rules:
            batch.broken.append(rule.is_broken(*arguments))
        result = compute(*arguments) if ordinal is None else compute(batch.noise(ordinal), *arguments)
        result = batch.known[key] = np.asarray(result, float)
        return result

    return value


def _rules_to_test(term: Apply) -> tuple[Rule, ...]:
    """Return the operation's rules, without those that its arguments keep because all are constants."""
    numbers = [np.array([part.value], float) for part in term.arguments if isinstance(part, Number)]
    if len(numbers) < len(term.arguments):
        return term.operation.rules
    return tuple(rule for rule in term.operation.rules if rule.is_broken(*numbers).any())


def _dot(left: list[_Function], right: list[_Function]) -> _Function:
    key = object()

    def value(batch: _Batch) -> Column:
        if key not in batch.known:
            total = np.zeros(batch.count)
            for a, b in zip(left, right, strict=True):
                total += a(batch) * b(batch)
            batch.known[key] = total
        return batch.known[key]

    return value


def _select(index: _Function, options: list[_Function], table: Column | None) -> _Function:
    key = object()

    def value(batch: _Batch) -> Column:
        if key in batch.known:
            return batch.known[key]
        chosen = index(batch)
        positions = chosen.astype(np.intp)
        if np.count_nonzero((positions != chosen) | (chosen < 0) | (chosen >= len(options))):
            raise _InvalidIndexError
        if table is not None:
            result = table[positions]
        else:
            result = np.empty(batch.count)
            for position in np.bincount(positions).nonzero()[0].tolist():
                np.copyto(result, options[position](batch), where=positions == position)
        batch.known[key] = result
        return result

    return value
