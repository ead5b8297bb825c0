"""The explorer's queries, the interface of a source of rows, and the source that reads a dataset file."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from annotated_types import Ge
from numpy.typing import NDArray
from pydantic import FiniteFloat

from identbox.common.errors import InputError, suggest
from identbox.common.factors import Factor, factors_from_fields
from identbox.dataset.hdf5.reader import DatasetFile
from identbox.dataset.metadata import Metadata, observed_names
from identbox.reports.distributions import COLOURS
from identbox.reports.sheets import read_view
from identbox.reports.subject import Subject, random_rows

_VIEWS_AT_ONCE = 12
# A world's video must not stall while it plays, so more of its steps are sent together.
_STEPS_AT_ONCE = 48
_MAX_STOPS = 400
_MAX_INTEGER_RANGE = 100
_MAX_STORED_ROWS = 10_000
_VALUES_PER_BLOCK = 500_000

# A function that raises an exception if the page has stopped waiting for the answer.
CancelCheck = Callable[[], None]


@dataclass(frozen=True)
class Filter:
    """A condition on a variable in one view: it lies between two limits, or is one of some categories."""

    view: Annotated[int, Ge(0)] = 0
    low: FiniteFloat | None = None
    high: FiniteFloat | None = None
    classes: tuple[int, ...] | None = None

    def keeps(self, column: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Return which values meet the condition."""
        kept = column >= (-math.inf if self.low is None else self.low)
        kept &= column <= (math.inf if self.high is None else self.high)
        return kept if self.classes is None else kept & np.isin(column, self.classes)


@dataclass(frozen=True)
class Query:
    """The body of a request from the page."""

    version: str = ""  # of the model that the page shows
    seed: str | None = None  # overrides the config's seed
    split: str = ""
    # For a config this is an intervention, and for a dataset a filter.
    environment: str | None = None
    row: Annotated[int, Ge(0)] = 0
    # 0 asks for exactly that row. 1 and -1 ask for the nearest that passes the filters, in that direction.
    seek: Literal[-1, 0, 1] = 0
    view: Annotated[int, Ge(0)] = 0
    do: dict[str, FiniteFloat] = field(default_factory=dict)
    # In a sequence, the sliders may act only at one step, or from that step on.
    when: Literal["always", "at", "from"] = "always"
    when_step: Annotated[int, Ge(0)] = 0
    # The variable whose slider is being dragged.
    dragged: str | None = None
    filters: dict[str, Filter] = field(default_factory=dict)
    # Whether the page has this row's factual side already.
    has_factual: bool = False
    search: str = ""

    @property
    def intervenes(self) -> bool:
        """Whether a slider is held or an environment is chosen."""
        return bool(self.do or self.environment)

    @property
    def condition(self) -> str | None:
        """The `when` of the sliders' interventions, if they have one."""
        operator = {"at": "==", "from": ">="}.get(self.when)
        return operator and f"step {operator} {self.when_step}"


class Truth(NamedTuple):
    """The ground truth of several rows or of one row. Hidden variables follow the factors, then actions."""

    values: NDArray[np.float64]  # [rows, views, variables]
    targets: NDArray[np.bool_]
    environment: NDArray[np.int64]
    offsets: NDArray[np.int64]  # [rows, views]: the perturbation's index, or -1
    # The arrays that say what led to each step, by name.
    steps: dict[str, NDArray]

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray], metadata: Metadata) -> Self:
        """Build it from a dataset's arrays, filling in those that are missing."""
        steps = {name: arrays[name] for name in metadata.step_arrays or () if name in arrays}
        parts = [arrays["latents"], arrays.get("hidden"), steps.get("actions")]
        values = np.concatenate([part for part in parts if part is not None], axis=2)
        targets, count = np.zeros(values.shape, bool), arrays["latents"].shape[2]
        targets[..., :count] = arrays.get("targets", False)
        if "hidden_targets" in arrays:
            targets[..., count : count + arrays["hidden"].shape[2]] = arrays["hidden_targets"]
        none = np.full(values.shape[:2], -1)
        environment, offsets = arrays.get("environment", none[:, 0]), arrays.get("perturbation", none)
        return cls(values, targets, environment, offsets, steps)

    def at(self, index: int) -> "Truth":
        """Return the ground truth of one row."""
        steps = {name: array[index] for name, array in self.steps.items()}
        return Truth(
            self.values[index], self.targets[index], self.environment[index], self.offsets[index], steps
        )


class Slider(NamedTuple):
    """The range and the step of a variable's slider."""

    low: float
    high: float
    step: float
    decimals: int

    @property
    def stops(self) -> list[float]:
        """All values that the slider can take."""
        count = round((self.high - self.low) / self.step) + 1
        return [round(self.low + index * self.step, self.decimals) + 0.0 for index in range(count)]


class Population(NamedTuple):
    """Samples of shape [rows, views, variables], before and after the intervention or the filters."""

    before: NDArray[np.float64]
    after: NDArray[np.float64] | None
    # How many rows of the whole split pass the filters, if there are any filters.
    passing: int | None = None


class Source(ABC):
    """The rows that the explorer shows, which come from a config or from a dataset file."""

    # How far a slider extends beyond the sampled values, as a fraction of their range.
    slider_margin = 0.0

    def __init__(self, subject: Subject) -> None:
        self.subject, self.metadata = subject, subject.metadata
        self.hidden_names = self.metadata.hidden_names
        self.views_at_once = (
            _STEPS_AT_ONCE if self.metadata.step_arrays or self.metadata.dynamics else _VIEWS_AT_ONCE
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of the factors, the hidden variables and the actions."""
        return (*self.metadata.factor_names, *self.hidden_names, *(self.metadata.action_names or ()))

    @cached_property
    def actions(self) -> list[Factor]:
        """The actions, each with the values that it can take."""
        return [
            Factor(name, categories=tuple(map(str, range(action["choices"]))))
            if 0 < action.get("choices", 0) <= _MAX_INTEGER_RANGE
            else Factor(name, *(action.get("range") or (0, action["choices"] - 1)))
            for name, action in (self.metadata.actions or {}).items()
        ]

    @cached_property
    def variables(self) -> list[Factor]:
        """The factors, followed by the hidden variables and the actions."""
        names = (*self.metadata.factor_names, *self.hidden_names)
        return [*factors_from_fields(names, self.metadata), *self.actions]

    @cached_property
    def sliders(self) -> dict[str, Slider]:
        """The slider of each variable, by name."""
        seen = np.concatenate([values.reshape(-1, len(self.names)) for values in self.splits(0).values()])
        return {
            v.name: _make_slider(v, column, self.slider_margin)
            for v, column in zip(self.variables, seen.T, strict=True)
        }

    def check(self, query: Query) -> None:
        """Raise `InputError` if the query names a split, environment, variable or view that is missing."""
        for kind, names, known in (
            ("split", [query.split], self.subject.sizes),
            ("environment", filter(None, [query.environment]), self.metadata.environment_names),
            ("variable", [*query.do, *query.filters], self.names),
        ):
            for name in names:
                if name not in known:
                    raise InputError(f"there is no {kind} '{name}'. {suggest(name, known)}")
        for view in (
            query.view,
            query.when_step,
            *(row_filter.view for row_filter in query.filters.values()),
        ):
            if view >= len(self.metadata.view_names):
                raise InputError(f"there is no view {view}.")

    def find(self, query: Query, direction: int, count: int, check_cancelled: CancelCheck) -> list[int]:
        """Return up to `count` rows that pass the filters, from the query's row on, in direction 1 or -1."""
        return list(self._rows_ahead(query, direction)[:count])

    def _rows_ahead(self, query: Query, direction: int) -> range:
        size = self.subject.sizes[query.split]
        return range(query.row, size) if direction > 0 else range(min(query.row, size - 1), -1, -1)

    @abstractmethod
    def splits(self, view: int) -> dict[str, NDArray[np.float64]]:
        """Return a sample of each of the first splits, by label. It has the views up to `view` at least."""

    @abstractmethod
    def truth(self, query: Query, row: int, intervened: bool) -> Truth:
        """Return the ground truth of one row, with or without the query's intervention."""

    @abstractmethod
    def observe(self, query: Query, row: int, view: int, truth: Truth) -> dict[str, NDArray]:
        """Return the observations of one view of a row, by array name."""

    @abstractmethod
    def population(self, query: Query, check_cancelled: CancelCheck) -> Population:
        """Return the samples that the charts of the distributions show."""


class StoredSource(Source):
    """The rows of a dataset file. Observations are read only when shown, and latents in blocks."""

    def __init__(self, subject: Subject, file: DatasetFile) -> None:
        super().__init__(subject)
        file.check_complete()
        self._file = file
        self._sample = lru_cache(len(COLOURS) + 1)(self._read_sample)
        self._rows_per_block = max(1, _VALUES_PER_BLOCK // (len(self.metadata.view_names) * len(self.names)))

    def splits(self, view: int) -> dict[str, NDArray[np.float64]]:
        return {split: self._sample(split) for split in list(self.subject.sizes)[: len(COLOURS)]}

    def passes(self, query: Query, row: int) -> bool:
        """Return whether a row passes the query's filters."""
        return bool(self._passes(query, self._read(query.split, row, row + 1))[0])

    def find(self, query: Query, direction: int, count: int, check_cancelled: CancelCheck) -> list[int]:
        if not (query.filters or query.environment):
            return super().find(query, direction, count, check_cancelled)
        rows, found, length = self._rows_ahead(query, direction), list[int](), min(self._rows_per_block, 1024)
        while rows and len(found) < count:
            check_cancelled()
            block, rows, length = rows[:length], rows[length:], min(self._rows_per_block, 2 * length)
            start = min(block[0], block[-1])
            passing = self._passes(query, self._read(query.split, start, start + len(block)))
            found += (start + np.flatnonzero(passing))[::direction][: count - len(found)].tolist()
        return found

    def truth(self, query: Query, row: int, intervened: bool) -> Truth:
        return self._read(query.split, row, row + 1).at(0)

    def observe(self, query: Query, row: int, view: int, truth: Truth) -> dict[str, NDArray]:
        names = observed_names(self._file.layout[query.split], self.metadata)
        return {name: read_view(self._file, query.split, name, row, view) for name in names}

    def population(self, query: Query, check_cancelled: CancelCheck) -> Population:
        """Count the rows of the whole split that pass the filters, and keep a uniform sample of them."""
        sample = self._sample(query.split)
        if not (query.filters or query.environment):
            return Population(sample, None)
        kept, keys, count, rng = sample[:0], np.empty(0), 0, np.random.default_rng(0)
        for start in range(0, self.subject.sizes[query.split], self._rows_per_block):
            check_cancelled()
            truth = self._read(query.split, start, start + self._rows_per_block)
            passing = truth.values[self._passes(query, truth)]
            count += len(passing)
            # Keeping the rows with the lowest random keys gives a uniform sample.
            keys = np.concatenate([keys, rng.random(len(passing))])
            lowest = np.argsort(keys)[: len(sample)]
            kept, keys = np.concatenate([kept, passing])[lowest], keys[lowest]
        return Population(sample, kept, count)

    def _read_sample(self, split: str) -> NDArray[np.float64]:
        return Truth.from_arrays(
            random_rows(self._file, split, min(self._rows_per_block, _MAX_STORED_ROWS)), self.metadata
        ).values

    def _read(self, split: str, start: int, stop: int) -> Truth:
        names = (name for name in self._file.layout[split] if name in self.metadata.ground_truth)
        return Truth.from_arrays(
            {name: self._file.read(split, name, slice(start, stop)) for name in names}, self.metadata
        )

    def _passes(self, query: Query, truth: Truth) -> NDArray[np.bool_]:
        passing = np.ones(len(truth.values), bool)
        if query.environment:
            passing &= truth.environment == self.metadata.environment_names.index(query.environment)
        for name, row_filter in query.filters.items():
            passing &= row_filter.keeps(truth.values[:, row_filter.view, self.names.index(name)])
        return passing


def _make_slider(variable: Factor, seen: NDArray[np.float64], slider_margin: float) -> Slider:
    """Return a slider with round steps over the variable's range, or else around the values in `seen`."""
    seen = seen[np.isfinite(seen)]
    smallest, largest = (float(seen.min()), float(seen.max())) if len(seen) else (0, 0)
    if variable.categories:
        return Slider(variable.low, variable.high, 1, 0)
    is_bounded = math.isfinite(variable.high - variable.low)
    if not is_bounded and 0 < largest - smallest <= _MAX_INTEGER_RANGE and (seen % 1 == 0).all():
        return Slider(smallest, largest, 1, 0)
    margin = slider_margin * (largest - smallest) if largest > smallest else max(1, abs(smallest))
    low, high = max(variable.low, smallest - margin), min(variable.high, largest + margin)
    low, high = (variable.low, variable.high) if is_bounded else (low, high)
    power = math.floor(math.log10((high - low or 1) / _MAX_STOPS))
    step = next(n * 10.0**power for n in (1, 2, 5, 10) if (high - low) / (n * 10.0**power) < _MAX_STOPS)
    decimals = max(0, -math.floor(math.log10(step) + 1e-9))
    # Round the ends outwards, unless that leaves the variable's range.
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    if round(first * step, decimals) < variable.low:
        first += 1
    if round(last * step, decimals) > variable.high:
        last -= 1
    low, high, step = (round(n * step, decimals) for n in (first, max(first, last), 1))
    return Slider(low, high, step, decimals)
