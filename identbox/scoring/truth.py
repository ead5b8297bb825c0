"""The ground truth that codes are scored against."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from identbox.common.errors import InputError, suggest
from identbox.common.factors import Factor, factors_from_fields
from identbox.common.formatting import format_list
from identbox.common.text import match_name
from identbox.dataset.base import Dataset, Windows
from identbox.dataset.file_dataset import StoredDataset
from identbox.dataset.hdf5.reader import DatasetFile
from identbox.dataset.samples import Graphs, Sample
from identbox.scoring.metrics.arrays import Floats, Matrix
from identbox.scoring.splits import held_out_split

Data = Dataset | Sample | str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class Truth:
    """The true factors of the rows that are scored.

    Attributes
    ----------
    factors
        Each factor's name and kind.
    values
        The latents as [rows, factors]. If views are pooled, each row's views are consecutive.
    view
        The name of the view, or "all".
    blocks
        The declared blocks, each with the names of its factors.
    group
        How many consecutive rows come from one draw: a row's pooled views, in all windows of a sequence.
    offsets
        The perturbations as [offsets, factors], or None.
    held
        Which rows were steps after an episode's end, or None if none was. Each gives way to a step of its
        episode up to the end, if one is scored, so that the last state does not count many times.
    """

    factors: list[Factor]
    values: Matrix
    view: str
    blocks: dict[str, list[str]]
    group: int
    offsets: Matrix | None
    held: NDArray[np.bool_] | None = None

    def take(self, rows: NDArray[np.intp]) -> "Truth":
        """Return the truth of some rows, which must be whole groups."""
        return replace(self, values=self.values[rows], held=None if self.held is None else self.held[rows])

    def replace_held(self, codes: NDArray) -> NDArray:
        """Return codes that are in the data's order with the held steps replaced, as they are in `values`."""
        if self.held is None:
            return codes
        held = self.held.reshape(-1, self.group)
        live = np.count_nonzero(~held, axis=1, keepdims=True)
        live_first = np.argsort(held, axis=1, kind="stable")
        in_turn = np.take_along_axis(live_first, (held.cumsum(axis=1) - 1) % np.maximum(live, 1), axis=1)
        places = np.where(held & (live > 0), in_turn, np.arange(self.group))
        return codes[(places + self.group * np.arange(len(held))[:, None]).ravel()]

    @property
    def names(self) -> list[str]:
        """The names of the factors."""
        return [factor.name for factor in self.factors]

    def positions(self, kind: str) -> list[int]:
        """Return the columns of the factors of one kind, such as "circular"."""
        return [position for position, factor in enumerate(self.factors) if factor.kind == kind]

    def blocks_to_match(self) -> dict[str, list[str]]:
        """Return the declared blocks, or else infer blocks from the perturbations.

        Factors that the same offsets move form a block. A factor that no offset moves is a block of its own.
        """
        varying = {name for name, span in zip(self.names, np.ptp(self.values, axis=0), strict=True) if span}
        if any(varying.intersection(members) for members in self.blocks.values()):
            return self.blocks
        support = np.zeros((0, len(self.factors)), bool) if self.offsets is None else self.offsets != 0
        together: dict[object, list[str]] = {}
        for name, moved in zip(self.names, support.T, strict=True):
            together.setdefault(moved.tobytes() if moved.any() else name, []).append(name)
        return {"+".join(members): members for members in together.values()}


@dataclass(frozen=True, eq=False)
class FitRows:
    """The codes and the true factors of the rows that frozen probes are fitted on.

    Attributes
    ----------
    split
        The name of their split.
    codes
        Their codes, as [rows, codes].
    truth
        Their factors.
    """

    split: str | None
    codes: Floats
    truth: Truth

    def take(self, rows: NDArray[np.intp]) -> "FitRows":
        """Return some of the rows, which must be whole groups."""
        return FitRows(self.split, self.codes[rows], self.truth.take(rows))


def open_data(
    data: Data, split: str | None, fitting: Callable[[DatasetFile], list[str]]
) -> tuple[Dataset | Sample, dict[str, int], list[str]]:
    """Return the rows to score, the sizes of their file's splits, and other splits that would fit as well.

    A path without a split means one of the splits that `fitting` returns: of several, the held-out one.
    """
    if isinstance(data, Dataset | Sample):
        if split is not None and split != getattr(data, "split", None):
            raise InputError("split applies only to a path.\n  Choose the split when you load the data.")
        return data, {}, []
    if not isinstance(data, str | os.PathLike):
        raise InputError(
            f"data must be a Dataset, a Sample or a path, not {type(data).__name__}.\n"
            "  For factors in an array, use identbox.metrics."
        )
    file = DatasetFile(data)
    found = fitting(file) if split is None else []
    if split is None:
        split = default_split(found or list(file.sizes), "--split")
    return StoredDataset(file, split), file.sizes, [name for name in found if name != split]


def default_split(names: list[str], how: str) -> str:
    """Return the only split, or else the held-out one. `how` is the option that names another."""
    return names[0] if len(names) == 1 else held_out_split(names, how)


def view_indices(view: int | str, names: list[str]) -> list[int]:
    """Return the positions of the views that a name, a position or "all" selects."""
    if view in names:
        return [names.index(str(view))]
    if view == "all":
        return list(range(len(names)))
    positions = [str(index) for index in range(len(names))]
    if isinstance(view, Integral | str) and str(view) in positions:
        return [int(view)]
    raise InputError(
        f"unknown view '{view}'. {suggest(view, [*names, 'all'])}\n  A position from 0 also names a view."
    )


def latent_values(data: Dataset | Sample) -> Matrix:
    """Return the true factors as [rows, views, factors]."""
    return data.array("latents") if isinstance(data, Dataset) else data.values


def choose_variables(data: Dataset | Sample, given: Sequence[str] | str | None) -> list[str]:
    """Return the named factors and hidden variables, or else all factors. Commas also separate names."""
    if given is None:
        return data.factors
    stored = [*data.factors, *(data.metadata if isinstance(data, Dataset) else data).hidden_names]
    names = []
    for entry in [given] if isinstance(given, str) or not isinstance(given, Iterable) else given:
        for text in [entry] if entry in stored else filter(None, map(str.strip, str(entry).split(","))):
            if (name := match_name(text, stored)) is None:
                raise InputError(
                    f"--variables: the data stores no variable '{text}'. {suggest(text, stored)}"
                )
            names.append(name)
    if not names:
        raise InputError(f"--variables: none is named.\n  Give some of: {format_list(stored)}.")
    return list(dict.fromkeys(names))


def true_adjacency(data: Dataset | Sample, names: Sequence[str], lagged: bool = False) -> NDArray[np.bool_]:
    """Return the true graph over some variables. A path through other variables counts as an edge."""
    if isinstance(data, Sample):
        return data._graphs.adjacency(names, lagged)
    return Graphs.from_metadata(data.metadata).adjacency(names, lagged)


def read_truth(
    data: Dataset | Sample, views: list[int], variables: Sequence[str] | str | None = None
) -> Truth:
    """Return the true factors of some views of a dataset or a sample, or `variables` in their place."""
    metadata, names = data.metadata if isinstance(data, Dataset) else data, choose_variables(data, variables)
    values = latent_values(data)[:, views]
    offsets = data.metadata.offsets if isinstance(data, Dataset) else data._offsets
    if not set(names) <= set(data.factors):
        hidden: Any = data.array("hidden") if isinstance(data, Dataset) else data.hidden
        values = np.concatenate([values, hidden[:, views]], axis=2)
    if names != data.factors:
        columns = list(map([*data.factors, *metadata.hidden_names].index, names))
        values = values[..., columns]
        if offsets is not None:  # they are stored for the factors only
            offsets = np.pad(offsets, ((0, 0), (0, len(metadata.hidden_names))))[:, columns]
    blocks = {name: [m for m in members if m in names] for name, members in metadata.blocks.items()}
    held = _held_steps(data)[:, views].ravel()
    truth = Truth(
        factors=factors_from_fields(names, metadata),
        values=values.reshape(-1, len(names)),
        view=data.views[views[0]] if len(views) == 1 else "all",
        group=len(views) * (data.per_sequence if isinstance(data, Windows) else 1),
        offsets=offsets,
        blocks={name: members for name, members in blocks.items() if members},
        held=held if held.any() else None,
    )
    # Column-major, like a DataFrame: the order of summing decides ties between the splits of a tree.
    return replace(truth, values=np.array(truth.replace_held(truth.values), order="F"))


def after_the_end(terminated: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return which steps, along the last axis, only hold the state in which their episode has ended."""
    return np.cumsum(terminated, axis=-1) > 1


def _held_steps(data: Dataset | Sample) -> NDArray[np.bool_]:
    """Return which views come after their episode's end, as [rows, views]."""
    if isinstance(data, Sample):
        if data.terminated is not None:
            return after_the_end(data.terminated)
    elif "terminated" in data.metadata.ground_truth and "terminated" in data.array_names:
        if not isinstance(data, Windows):
            return after_the_end(data.array("terminated"))
        held = after_the_end(data._sequences.array("terminated"))
        return sliding_window_view(held, len(data.views), axis=1).reshape(len(data), -1)
    return np.zeros((len(data), len(data.views)), bool)
