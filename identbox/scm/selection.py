"""Finds, for each row of a split with `where`, the first attempt whose values meet the condition.

A row's attempts have noise of their own, so its result does not depend on any other row. Its environment and
its `balanced()` classes are the same in all attempts, which keeps their proportions. The top-level `do` is
left out, so that a row keeps its noise under an intervention.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from identbox.common.errors import ConfigError, config_error
from identbox.scm.evaluator import MAX_ATTEMPTS, MAX_SELECTED_ROW, Rows, SamplingFailures, Scope, evaluate
from identbox.scm.graphs import find_cycles, sampling_groups
from identbox.scm.model import Model, Split
from identbox.scm.operations import Mask
from identbox.scm.steps import sample_group
from identbox.scm.views import block_length

# A condition must hold in about one attempt of this many. `MAX_ATTEMPTS` then all fail in one row of 10^14.
_MAX_MEAN_ATTEMPTS = 1000
_PROBE_ROWS = 32
# A pass over this many attempts costs little more than a pass over one.
_MIN_ATTEMPTS_PER_PASS = 256


def select_rows(model: Model, split: Split, rows: Rows) -> Rows:
    """Return `rows` with the attempt of each that meets the split's condition, or raise `ConfigError`."""
    assert split.where
    if rows.index[-1] > MAX_SELECTED_ROW:
        raise config_error(split.where.place, f"a split with 'where' ends at row {MAX_SELECTED_ROW:,}.")
    model, limit = model.without_do, block_length(model)
    attempts, failed = np.zeros(len(rows), np.int64), np.zeros(len(rows), bool)
    # Each entry has positions in `rows` and their next attempt. Finishing the first rows before the others
    # soon finds a row that can never meet the condition.
    stack = [(np.arange(len(rows)), 0)]
    while stack:
        pending, first = stack.pop()
        if first == MAX_ATTEMPTS:
            raise _rare_error(model, split, int(rows.environment[pending[0]]), int(rows.index[pending[0]]))
        width = min(max(first // 2, _MIN_ATTEMPTS_PER_PASS // len(pending), 1), limit, MAX_ATTEMPTS - first)
        if len(pending) > (fitting := limit // width):
            stack.append((pending[fitting:], first))
            pending = pending[:fitting]
        tried = np.tile(np.arange(first, first + width), len(pending))
        candidates = _with_attempts(rows, pending.repeat(width), tried, SamplingFailures())
        holds, undefined = (mask.reshape(-1, width) for mask in _test(model, split, candidates))
        # An attempt on which the condition has no value ends the search, so that its fault is reported.
        ends = holds | undefined
        chosen, found = ends.argmax(axis=1), ends.any(axis=1)
        attempts[pending], failed[pending] = first + chosen, undefined[np.arange(len(pending)), chosen]
        if not found.all():
            stack.append((pending[~found], first + width))
    if failed.any():
        _test(model, split, _with_attempts(rows, np.flatnonzero(failed), attempts[failed], rows.faults))
    return replace(rows, attempt=attempts, cache={})


def _with_attempts(
    rows: Rows, positions: NDArray[np.intp], attempts: NDArray[np.int64], faults: SamplingFailures
) -> Rows:
    index, environment = rows.index[positions], rows.environment[positions]
    return replace(rows, index=index, environment=environment, attempt=attempts, faults=faults, cache={})


def _test(model: Model, split: Split, rows: Rows) -> tuple[Mask, Mask]:
    """Return on which rows the condition holds in every view, and on which it first has no value.

    Only the condition's own faults go to `rows.faults`.
    """
    assert split.where
    holds, undefined = np.zeros((2, len(rows)), bool)
    for group in sampling_groups(model, split.environments):
        members = np.isin(rows.environment, group.indices or -1)
        if not members.any():
            continue
        own = rows.where(members)
        alive, broken = np.ones(len(own), bool), np.zeros(len(own), bool)
        views = sample_group(model, group, replace(own, faults=SamplingFailures()))
        for name, view in zip(model.view_names, views, strict=True):
            value = np.zeros(len(own))
            value[alive] = evaluate(
                split.where, view.values, own.in_view(name), Scope("where"), "where", alive
            )
            broken |= np.isnan(value)
            alive = (value != 0) & ~broken
            if not alive.any():
                break
        holds[members], undefined[members] = alive, broken
    return holds, undefined


def check_conditions(model: Model) -> None:
    """Raise `ConfigError` if a split's condition almost never holds in one of its environments."""
    splits = {split.distribution: split for split in model.splits.values() if split.where and not split.table}
    if splits and model.do and (cycles := find_cycles(model.without_do)):
        raise ConfigError(cycles)
    for split in splits.values():
        environments = np.array(split.environments or [-1])
        rows = replace(
            Rows.create(model.seed, split.name, np.arange(_PROBE_ROWS * len(environments))),
            environment=environments.repeat(_PROBE_ROWS),
            environment_names=[environment.name for environment in model.environments],
        )
        attempts = select_rows(model, split, rows).attempt
        assert attempts is not None
        means = attempts.reshape(-1, _PROBE_ROWS).mean(axis=1)
        if means.max() > _MAX_MEAN_ATTEMPTS:
            raise _rare_error(model, split, int(environments[means.argmax()]), None, means.max())


def _rare_error(
    model: Model, split: Split, environment: int, row: int | None, mean: float = 0
) -> ConfigError:
    """Return the error for a row that used up its attempts, or else for a `mean` of too many attempts."""
    assert split.where
    place = f" in environment '{model.environments[environment].name}'" if environment >= 0 else ""
    if row is None:
        found = f"about 1 draw in {float(f'{mean:.1g}'):,.0f} meets it"
    else:
        found = f"none of {MAX_ATTEMPTS:,} draws of a row met it"
    fixes = [
        f"It must hold in 1 draw of {_MAX_MEAN_ATTEMPTS:,}. Widen it, or draw from that region directly."
    ]
    if len(model.view_names) > 1:
        fixes.append(f"It must hold in all {len(model.view_names)} {'steps' if model.timeline else 'views'}.")
    if any("balanced(" in equation.text for equation in model.equations.values()):
        fixes.append("A row keeps its balanced() class. To select by class, draw it with categorical().")
    cause = f"the condition of split '{split.name}' almost never holds{place}: {found}."
    return config_error(split.where.place, cause, " ".join(fixes))
