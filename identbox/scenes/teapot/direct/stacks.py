"""Stacks: lists of named tuples that a kernel can index, and whose type does not depend on their length.

A stack looks like one of its items, but each of its tables holds the rows of all items.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from identbox.scenes.teapot.direct.formulas import formula
from identbox.scenes.teapot.direct.memory import at, take_rows, zeros

T = TypeVar("T")


class _Tables(NamedTuple):
    """One table of all items."""

    rows: NDArray[Any]
    starts: NDArray[np.int64]  # [1, items + 1]


def _like(model: tuple[Any, ...]) -> Callable[..., Any]:
    return getattr(model, "_make", tuple)


def stack(items: Sequence[Any]) -> Any:
    """Return the stack of some tuples. They hold tables with equal widths, numbers, or further tuples."""
    first = items[0]
    if isinstance(first, tuple):
        return _like(first)(map(stack, zip(*items, strict=True)))
    if not isinstance(first, np.ndarray):
        return np.array([items], np.int64 if isinstance(first, int) else np.float64)
    starts = np.cumsum([[0, *map(len, items)]], axis=1, dtype=np.int64)
    return _Tables(np.concatenate(items, out=zeros(starts[0, -1], first.shape[1], first.dtype)), starts)


@formula
def item(stacked: T, index: int) -> T:
    """Return an item of a stack, or of a part of one. Its tables are views, and its booleans are integers."""
    if isinstance(stacked, _Tables):
        return take_rows(stacked.rows, at(stacked.starts, 0, index), at(stacked.starts, 0, index + 1))
    if isinstance(stacked, tuple):
        return _like(stacked)(item(part, index) for part in stacked)
    return at(stacked, 0, index)
