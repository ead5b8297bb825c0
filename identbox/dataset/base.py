"""The `Dataset` class that `load` and `stream` return, and the windows of a sequence."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, SupportsIndex, cast

import numpy as np
from numpy.typing import NDArray

from identbox.common import limits
from identbox.common.errors import InputError, check_whole_number, suggest
from identbox.common.notebooks import notebook_html
from identbox.dataset.batches import (
    Batch,
    RowNumbers,
    Steps,
    row_index_error,
    row_numbers,
    stack_rows,
    unstack_batch,
)
from identbox.dataset.metadata import Metadata, as_text
from identbox.dataset.samples import Graphs, latents_frame
from identbox.execution.resources import check_memory

if TYPE_CHECKING:
    import pandas as pd

Transform = Callable[[dict[str, Any]], Any]
# While a learner runs, this holds a function that is called with each dataset that is opened or read.
WATCHER: ContextVar[Callable[["Dataset"], None] | None] = ContextVar("watcher", default=None)


class Dataset(ABC):
    """One split of a dataset, as `load` and `stream` return it.

    `data[i]` is a dict of row i's arrays, such as `images` and `latents`, passed through the transform if
    there is one. `data[a:b]`, `data[[3, 5]]` and `data[mask]` give those rows stacked, which is faster than
    reading them one at a time. A dataset can go straight into a PyTorch `DataLoader`, and threads may share
    it.

    Attributes
    ----------
    metadata : Metadata
        Everything that the dataset records besides its arrays, such as its config and causal graph.
    split : str
        The name of the split.
    transform : callable or None
        The function that is applied to each row's dict.

    Examples
    --------
    >>> data = identbox.stream("hues_content", n=100, resolution=64)
    >>> data[0]["images"].shape  # [views, height, width, 3]
    (2, 64, 64, 3)
    >>> data[:8]["images"].shape
    (8, 2, 64, 64, 3)
    """

    # False for the datasets behind a learner's own `train`.
    _is_watched = True

    def __init__(self, metadata: Metadata, split: str, size: int, transform: Transform | None) -> None:
        self.metadata = metadata
        self.split = split
        self.transform = transform
        self._size = size

    @property
    def factors(self) -> list[str]:
        """The names of the factors, in the order of the last axis of `latents`."""
        return list(self.metadata.factor_names)

    @property
    def views(self) -> list[str]:
        """The names of the views, or of the steps of a sequence."""
        return list(self.metadata.view_names)

    @property
    def blocks(self) -> dict[str, list[str]]:
        """The factors in each named block, such as `content` and `style`."""
        return self.metadata.blocks

    def adjacency(self, lagged: bool = False, possible: bool = False) -> NDArray[np.bool_]:
        """Return the causal graph as an adjacency matrix over the factors.

        A path through hidden variables counts as an edge. Dependence that a split's `where` creates does not.

        Parameters
        ----------
        lagged : bool
            For a sequence, return the edges from the previous step instead of those within a step.
        possible : bool
            Also count the edges that a dynamics only declares as possible. The result is then an upper bound.

        Returns
        -------
        numpy.ndarray
            A bool array of shape [factors, factors], in which [i, j] is true for an edge i -> j.

        Raises
        ------
        InputError
            If the graph is not known, as with a dynamics unless `possible` is true, or if `lagged` is given
            for data that is not a sequence.
        """
        return Graphs.from_metadata(self.metadata).adjacency(self.factors, lagged, possible)

    def _other_split(self, split: str) -> "Dataset":
        """Return another split of the same file or config, with the same transform and window."""
        raise InputError(f"this dataset gives no access to the split '{split}'.")

    def _repr_html_(self) -> str:
        return notebook_html(self)

    @cached_property
    def latents(self) -> "pd.DataFrame":
        """The latents as a DataFrame with a column for each factor, indexed by (row, view)."""
        return latents_frame(self.array("latents"), self.views, self.factors)

    @property
    @abstractmethod
    def array_names(self) -> list[str]:
        """The names of the arrays, which are the keys of a row."""

    def array(self, name: str) -> NDArray:
        """Return one whole array of the split, in memory and without the transform.

        Parameters
        ----------
        name : str
            One of `array_names`, such as `"latents"` or `"targets"`.

        Returns
        -------
        numpy.ndarray
            The array, with the rows on its first axis.

        Raises
        ------
        InputError
            If there is no such array, or it would not fit in memory.
        """
        if name not in self.array_names:
            raise InputError(f"this dataset has no array '{name}'. {suggest(name, self.array_names)}")
        self._report_use()
        return self._decode_text(self._array(name))

    def _report_use(self) -> None:
        if self._is_watched and (watch := WATCHER.get()):
            watch(self)

    def _decode_text(self, array: NDArray) -> NDArray:
        """Decode an array of text to str.

        A published dataset's captions stay bytes, which programs rely on.
        """
        return as_text(array) if self.metadata.config else array

    def __len__(self) -> int:
        self._report_use()  # a `DataLoader` asks this in the learner's process, and reads rows in others
        return self._size

    def __getitem__(self, index: SupportsIndex | slice | Sequence[int] | NDArray) -> Any:
        try:
            row = operator.index(index)  # type: ignore[arg-type]
        except TypeError:
            pass
        else:
            if not -self._size <= row < self._size:
                raise row_index_error(row, self._size, self.split)
            return self._transformed_rows(np.array([row % self._size], np.int64))[0]
        rows = self._select_rows(index)
        if not self.transform:
            return self._batch(rows)
        # An empty batch needs one transformed row to know its keys and shapes.
        return stack_rows(self._transformed_rows(rows if len(rows) else np.zeros(1, np.int64)), len(rows))

    def __getitems__(self, rows: Sequence[int]) -> list[Any]:
        """Return a list of rows. PyTorch's `DataLoader` reads each batch through this method."""
        return self._transformed_rows(row_numbers(list(map(operator.index, rows)), self._size, self.split))

    def _select_rows(self, index: Any) -> RowNumbers:
        """Return the row numbers for a slice, a list or a mask, if those rows fit in memory."""
        if isinstance(index, tuple):
            raise TypeError(
                "a dataset takes one index: write data[[3, 5]] for rows, data[3][name] for an array"
            )
        is_slice = isinstance(index, slice)
        rows: Any = range(self._size)[index] if is_slice else row_numbers(index, self._size, self.split)
        what = f"{len(rows):,} rows of '{self.split}'"
        check_memory(len(rows) * self._row_bytes, what, "Ask for fewer at a time.")
        return np.fromiter(rows, np.int64, len(rows)) if is_slice else rows

    @cached_property
    def _row_bytes(self) -> int:
        empty = self._rows(np.zeros(0, np.int64))
        return sum(math.prod(array.shape[1:]) * array.itemsize for array in empty.values())

    def _batch(self, rows: RowNumbers) -> Batch:
        """Return the rows stacked, with text decoded and without the transform."""
        self._report_use()
        return {name: self._decode_text(array) for name, array in self._rows(rows).items()}

    def _transformed_rows(self, rows: RowNumbers) -> list[Any]:
        row_dicts = unstack_batch(self._batch(rows))
        return list(map(self.transform, row_dicts)) if self.transform else row_dicts

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(self._size))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "latents"}

    def __repr__(self) -> str:
        return f"<identbox dataset: {self._size:,} rows of '{self.split}', {', '.join(self.array_names)}>"

    @abstractmethod
    def _rows(self, rows: RowNumbers) -> Batch:
        """Return the rows in newly allocated arrays. `rows` may be in any order, repeat, or be empty."""

    @abstractmethod
    def _array(self, name: str) -> NDArray:
        """Return one whole array, with its text not yet decoded."""


def has_steps(name: str) -> bool:
    """Return whether the named array of a sequence has the shape [rows, steps, ...]."""
    return name != "environment"


class Sliceable(Dataset):
    """A dataset that can read some steps of a row without reading the others."""

    @abstractmethod
    def _rows(self, rows: RowNumbers, steps: Steps = None) -> Batch: ...


class Windows(Dataset):
    """A dataset whose rows are the windows (runs of consecutive steps) of another's sequences.

    The windows are ordered by sequence, then by first step. No window spans two sequences.
    """

    def __init__(self, whole: Sliceable, window: int) -> None:
        metadata, steps = whole.metadata, len(whole.views)
        if metadata.transition_graph is None:
            raise InputError(
                "window: this dataset is not a sequence, so its views are not steps in time.\n"
                "  Leave out window, or use a config that has a 'sequence'."
            )
        if isinstance(window, int | np.integer) and window > steps:
            raise InputError(
                f"window: {window:,} steps do not fit into sequences of {steps:,}.\n"
                "  Give a shorter window, or raise 'sequence.steps' in the config."
            )
        self._sequences, self._length = whole, check_whole_number("window", window, 1, steps)
        self._per_sequence = steps - self._length + 1
        metadata = replace(
            metadata,
            view_names=metadata.view_names[: self._length],
            view_materials=metadata.view_materials[: self._length],
        )
        super().__init__(metadata, whole.split, len(whole) * self._per_sequence, whole.transform)

    @property
    def per_sequence(self) -> int:
        """The number of windows in each sequence."""
        return self._per_sequence

    def _other_split(self, split: str) -> Dataset:
        other = Windows(cast(Sliceable, self._sequences._other_split(split)), self._length)
        other.transform = self.transform
        return other

    @property
    def array_names(self) -> list[str]:
        return self._sequences.array_names

    def _rows(self, rows: RowNumbers) -> Batch:
        sequences, starts = np.divmod(rows, self._per_sequence)
        return self._sequences._rows(sequences, starts[:, None] + np.arange(self._length))

    def _array(self, name: str) -> NDArray:
        if not has_steps(name):
            return np.repeat(self._sequences.array(name), self._per_sequence, axis=0)
        self._check_memory(name, self._rows(np.zeros(0, np.int64))[name])  # before it is read or rendered
        whole = self._sequences.array(name)
        self._check_memory(name, whole[:0, : self._length])  # decoded text takes more memory
        steps = np.arange(self._per_sequence)[:, None] + np.arange(self._length)
        return whole.take(steps, axis=1).reshape(len(self), self._length, *whole.shape[2:])

    def _check_memory(self, name: str, empty: NDArray) -> None:
        needed = len(self) * math.prod(empty.shape[1:]) * empty.itemsize
        if needed > limits.BYTES_IN_MEMORY:
            raise InputError(
                f"the {name} of {len(self):,} windows of {self._length:,} steps are too many to hold in "
                "memory.\n  Read row by row, or leave out window, which holds each step once."
            )
        check_memory(needed, f"the {name} of {len(self):,} windows", "Read row by row.")
