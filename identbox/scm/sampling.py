"""Samples any rows of a split into the ground-truth arrays of a dataset."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from identbox.common.errors import ConfigError, Place, Problem, config_error
from identbox.common.factors import Factor
from identbox.scm.environments import Group
from identbox.scm.evaluator import Fault, Rows, SamplingFailures, Scope
from identbox.scm.graphs import sampling_groups
from identbox.scm.model import Model, Split, View
from identbox.scm.operations import Mask
from identbox.scm.selection import select_rows
from identbox.scm.steps import sample_group
from identbox.scm.views import SampledView, block_length

Arrays = dict[str, NDArray]
# Row numbers in strictly ascending order.
RowIndices = range | NDArray[np.int64]

_ROWS_TO_PROBE_FUNCTIONS = 32
# Inside `reusing_first_rows`, this list holds the first block of a sequence, with its model and its split.
_FIRST_ROWS: ContextVar[list[tuple[Model, Split, Arrays]] | None] = ContextVar("first rows", default=None)


def empty_arrays(model: Model, count: int) -> Arrays:
    """Return the model's ground-truth arrays for `count` rows, before any values are filled in."""
    by_view = (count, len(model.view_names))
    arrays: Arrays = {}
    for values, targets, names in model.variable_arrays:
        arrays[values] = np.zeros((*by_view, len(names)))
        if targets:
            arrays[targets] = np.zeros((*by_view, len(names)), bool)
    arrays |= {
        name: np.zeros((*by_view, *shape), dtype) for name, (shape, dtype) in model.step_arrays.items()
    }
    if model.environments:
        arrays["environment"] = np.full(count, -1, np.int64)
    if model.perturbs:
        arrays["perturbation"] = np.full(by_view, -1, np.int64)
    return arrays


def values_per_row(model: Model) -> int:
    """Return the number of values in one row, over all views and variables."""
    return len(model.view_names) * model.values_per_view


def sample_rows(model: Model, split: Split, start: int, stop: int) -> Arrays:
    """Sample the rows from `start` up to `stop`, in a time that does not depend on `start`."""
    if split.table and stop > split.size:
        raise config_error(
            Place(f"split '{split.name}'"), f"the table has {split.size:,} rows, not {stop:,}."
        )
    return sample_at(model, split, range(start, stop))


def sample_at(model: Model, split: Split, index: RowIndices) -> Arrays:
    """Sample the rows with the given numbers, and raise `ConfigError` if any fails.

    Scattered rows cost little more than consecutive ones.
    """
    faults = SamplingFailures()
    arrays = collect_rows(model, split, index, faults)
    if faults:
        raise ConfigError(faults.problems(split.name, len(index)).values())
    return arrays


def probe_latents(model: Model, split: Split, count: int) -> NDArray[np.float64]:
    """Return the latents of `probe_rows`."""
    return probe_rows(model, split, count)["latents"]


def probe_rows(model: Model, split: Split, count: int) -> Arrays:
    """Return the latents and hidden variables of a split's first rows, for studying the model.

    Nothing is raised: values may be out of range, and failed rows are left out. A dynamics is slow, and so
    gives fewer rows.
    """
    count = model.affordable_rows(count)
    arrays = collect_rows(
        model, split, range(min(count, split.size) if split.table else count), SamplingFailures()
    )
    kept = np.isfinite(arrays["latents"]).all(axis=(1, 2))
    return {name: arrays[name][kept] for name in ("latents", "hidden") if name in arrays}


def probe_functions(model: Model) -> None:
    """Sample some rows of every environment, so that each Python function is checked on a whole batch.

    A stream may ask for one row at a time, which cannot show that a function reads the other rows.
    """
    even = replace(model, environments=tuple(replace(each, weight=1) for each in model.environments))
    for split in {split.environments: split for split in model.splits.values() if not split.table}.values():
        count = _ROWS_TO_PROBE_FUNCTIONS * max(len(split.environments), 1)
        for _ in _sample_blocks(
            even, replace(split, balanced=True, where=None), range(count), SamplingFailures()
        ):
            pass


def collect_rows(model: Model, split: Split, index: RowIndices, faults: SamplingFailures) -> Arrays:
    """Sample the rows with the given numbers. Failures are recorded in `faults`, and not raised."""
    arrays = empty_arrays(model, len(index))
    for first, block in _sample_blocks(model, split, index, faults):
        for name, array in block.items():
            arrays[name][first : first + len(array)] = array
    return arrays


def sample_splits(
    model: Model, consume: Callable[[Split, int, Arrays], None] | None = None, max_rows: int | None = None
) -> None:
    """Sample every split block by block, in bounded memory, then raise `ConfigError` if any row failed.

    `consume` is called with the split, the first row's number and the arrays of each block, until a row
    fails. `max_rows` limits the rows of each split.
    """
    problems: dict[Fault, Problem] = {}
    for split in model.splits.values():
        faults, size = SamplingFailures(), min(split.size, max_rows or split.size)
        for first, block in _sample_blocks(model, split, range(size), faults):
            if consume and not faults and not problems:
                consume(split, first, block)
        problems = {**faults.problems(split.name, size), **problems}
    if problems:
        raise ConfigError(problems.values())


@contextlib.contextmanager
def reusing_first_rows() -> Iterator[None]:
    """Within the block, sample the first rows of a sequence once, however often they are asked for.

    Each pass costs Python time for every step, even for a few rows.
    """
    token = _FIRST_ROWS.set([])
    try:
        yield
    finally:
        _FIRST_ROWS.reset(token)


def _sample_blocks(
    model: Model, split: Split, index: RowIndices, faults: SamplingFailures
) -> Iterator[tuple[int, Arrays]]:
    """Yield the arrays of each block of rows, after the position of its first row in `index`."""
    length, done = block_length(model), 0
    kept = _FIRST_ROWS.get() if model.timeline and isinstance(index, range) and index.start == 0 else None
    if kept and kept[0][0] is model and kept[0][1] is split:
        yield 0, {name: array[: len(index)].copy() for name, array in kept[0][2].items()}
        done = len(kept[0][2]["latents"])
    for first in range(done, len(index), length):
        block_index = index[first : first + length]
        block_index = (
            np.arange(block_index.start, block_index.stop, dtype=np.int64)
            if isinstance(block_index, range)
            else block_index
        )
        rows = replace(Rows.create(model.seed, split.name, block_index), faults=faults)
        block = split.table(block_index) if split.table else sample_block(model, split, rows)
        _check_feeds(model, block, rows)
        if kept == [] and not first and not faults:
            kept.append((model, split, block))
        yield first, block


def _check_feeds(model: Model, block: Arrays, rows: Rows) -> None:
    for view, name in enumerate(model.view_names if model.feeds else ()):
        columns = (
            column for key in ("latents", "hidden") if key in block for column in block[key][:, view].T
        )
        values, in_view = dict(zip((*model.factors, *model.hidden), columns, strict=True)), rows.in_view(name)
        for feed in model.feeds:
            feed.column(values, in_view)


def sample_block(model: Model, split: Split, rows: Rows) -> Arrays:
    """Sample one block of rows. Failures are recorded in `rows.faults`, and not raised."""
    return _sample_selected(model, split, choose_rows(model, split, rows))


def sample_before_views(model: Model, split: Split, count: int) -> Arrays:
    """Sample a split's first rows as one view that changes nothing. A sequence keeps its steps."""
    plain = model if model.timeline else replace(model, views=(View(model.views[0].name),))
    rows = Rows.create(model.seed, split.name, np.arange(count))
    return _sample_selected(plain, split, choose_rows(model, split, rows))


def choose_rows(model: Model, split: Split, rows: Rows) -> Rows:
    """Return `rows` with the environment of each, and its attempt that meets the split's condition."""
    if split.environments:
        names = [environment.name for environment in model.environments]
        rows = replace(rows, environment=_pick_environments(model, split, rows), environment_names=names)
    return select_rows(model, split, rows) if split.where else rows


def _sample_selected(model: Model, split: Split, rows: Rows) -> Arrays:
    arrays = empty_arrays(model, len(rows))
    if not split.environments:
        _sample_group(arrays, slice(None), model, Group(), rows)
        return arrays
    arrays["environment"][:] = rows.environment
    for group in sampling_groups(model, split.environments):
        members = np.isin(rows.environment, group.indices)
        if members.any():
            _sample_group(
                arrays, slice(None) if members.all() else members, model, group, rows.where(members)
            )
    return arrays


def _pick_environments(model: Model, split: Split, rows: Rows) -> NDArray[np.int64]:
    weights = [model.environments[index].weight for index in split.environments]
    if split.balanced:
        cumulative = np.cumsum(weights if len(set(weights)) > 1 else [1] * len(weights)).astype(np.int64)
        point: NDArray = rows.index % cumulative[-1]
    else:
        cumulative = np.cumsum(weights)
        point = rows.noise(Scope("pick environment")) * cumulative[-1]
    return np.array(split.environments)[np.searchsorted(cumulative[:-1], point, "right")]


def _sample_group(arrays: Arrays, at: Mask | slice, model: Model, group: Group, rows: Rows) -> None:
    """Sample the rows of one group of environments into `arrays`, at the positions `at`."""
    factors, hidden = ({name: n for n, name in enumerate(names)} for names in (model.factors, model.hidden))
    previous: SampledView | None = None
    wrong: set[str] = set()
    for view, sampled in enumerate(sample_group(model, group, rows)):
        # Most columns are the same objects as in the previous view, so they are already checked and written.
        fresh = {n for n, c in sampled.values.items() if previous is None or c is not previous.values[n]}
        previous = sampled
        wrong = report_out_of_range(model, sampled, fresh | wrong, rows.in_view(model.view_names[view]))
        for names, values, targets in (
            (factors, "latents", "targets"),
            (hidden, "hidden", "hidden_targets"),
        ):
            if view and names:
                arrays[values][at, view] = arrays[values][at, view - 1]
            for name in filter(names.__contains__, fresh):
                arrays[values][at, view, names[name]] = sampled.values[name]
            for name in filter(names.__contains__, sampled.targets):
                arrays[targets][at, view, names[name]] = sampled.targets[name]
        for name, record in sampled.records.items():
            arrays[name][at, view] = record
        if "perturbation" in arrays:
            arrays["perturbation"][at, view] = sampled.offset_index


def report_out_of_range(model: Model, sampled: SampledView, names: Collection[str], rows: Rows) -> set[str]:
    """Report each of the named factors that leaves its range, and return their names."""
    wrong = set()
    for name in sorted(filter(model.factors.__contains__, names)):
        factor, column = model.factors[name], sampled.values[name]
        # A step of `make_env` has one row, for which NumPy's overhead would be most of the cost.
        least, most = (column[0], column[0]) if len(column) == 1 else (column.min(), column.max())
        if not factor.categories and factor.low < least and most < factor.high:
            continue
        outside = (column < factor.low) | (column > factor.high) | np.isinf(column)
        if factor.categories:
            outside |= column > np.floor(column)
        if outside.any():
            cause, fix = _explain_range(factor, name in sampled.perturbed)
            rows.report(sampled.writers(name), (name, cause, fix), outside, [column])
            wrong.add(name)
    return wrong


def _explain_range(factor: Factor, perturbed: bool) -> tuple[str, str]:
    """Return the cause and the fix for a factor that leaves its range."""
    if factor.categories:
        return (
            f" is not a whole number from 0 to {factor.high:g}",
            "Draw it with categorical([weights]), with one weight for each value.",
        )
    cause = f" leaves [{factor.low:g}, {factor.high:g}]"
    if perturbed:
        return cause, "Nothing is clipped silently. Narrow its distribution to leave room for the offset."
    limits = "" if (factor.low, factor.high) == (-1, 1) else f", {factor.low:g}, {factor.high:g}"
    ways = f"Use truncnormal(mean, std{limits}) for normal(), squash with {'sigmoid' if limits else 'tanh'}()"
    fold = ", fold with wrap()" if factor.circular else ""
    return cause, f"Nothing is clipped silently. {ways}{fold}, or write clip(x{limits}) if you mean it."
