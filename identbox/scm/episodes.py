"""Steps the rows of a split one call at a time, with actions that the caller chooses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from identbox.common.errors import ConfigError, InputError
from identbox.scm.evaluator import Rows, SamplingFailures
from identbox.scm.graphs import sampling_groups
from identbox.scm.model import Model, Split
from identbox.scm.operations import Column, Mask
from identbox.scm.sampling import Arrays, choose_rows, report_out_of_range
from identbox.scm.steps import State, Stepper


class Episodes:
    """The sequences of one split, which give the same bits as sampling it when they take the same actions.

    A `State` is never changed. Its `take` and `put` restart some rows while others go on, so the rows of a
    batch may be at different steps. A row that fails raises `ConfigError`.
    """

    def __init__(self, model: Model, split: Split) -> None:
        if not model.timeline:
            raise InputError("this config has no steps in time.\n  Give it a 'sequence'.")
        if split.table:
            raise InputError(f"the rows of '{split.name}' come from a table, so they cannot be stepped.")
        self._model, self._split, self._timeline = model, split, model.timeline
        groups = sampling_groups(model, split.environments)
        self._steppers = [(group.indices, Stepper(model, group)) for group in groups]

    def start(self, index: Sequence[int] | NDArray[np.int64]) -> State:
        """Return the given rows at step 0. They may be in any order, and repeat."""
        distinct, positions = np.unique(np.asarray(index, np.int64), return_inverse=True)
        rows = choose_rows(
            self._model, self._split, Rows.create(self._model.seed, self._split.name, distinct)
        )

        def start_group(stepper: Stepper, members: Mask | None) -> State:
            state = stepper.start(rows if members is None else rows.where(members))
            if self._timeline.engine:
                stepper.check(state, {})
            return state

        return self._by_group(rows, start_group).take(positions)

    def advance(self, state: State, actions: ArrayLike | None = None) -> State:
        """Return the rows one step later.

        `actions` has the shape [rows, actions], in the config's order. Without it, the policies act. A wrong
        action raises `InputError`. A row that has ended holds its state, and its actions are ignored.
        """
        given = {} if actions is None else self._read_actions(actions, state)
        state = replace(state, rows=replace(state.rows, faults=SamplingFailures()))

        def advance_group(stepper: Stepper, members: Mask | None) -> State:
            if members is None:
                return stepper.advance(state, given)
            return stepper.advance(state.take(members), {name: each[members] for name, each in given.items()})

        return self._by_group(state.rows, advance_group)

    def steps(self, state: State) -> NDArray[np.int64]:
        """Return the step of each row, counted from the first stored one."""
        return np.full(len(state.rows), state.rows.step - self._timeline.burn_in, np.int64)

    def arrays(self, state: State) -> Arrays:
        """Return the state as the ground-truth arrays of a dataset, without their axis of steps."""
        model, arrays = self._model, {name: array.copy() for name, array in state.records.items()}
        untouched = np.zeros(len(state.rows), bool)
        for values, targets, names in model.variable_arrays:
            arrays[values] = np.array([state.values[name] for name in names]).T.copy()
            if targets:
                arrays[targets] = np.array([state.targets.get(name, untouched) for name in names]).T.copy()
        if model.environments:
            arrays["environment"] = state.rows.environment.copy()
        return arrays

    def with_arrays(self, state: State, arrays: Mapping[str, NDArray]) -> State:
        """Return the state with the variables and the end of `arrays`, which are laid out as above."""
        values = {
            name: column
            for key, _, names in self._model.variable_arrays
            for name, column in zip(names, arrays[key].T.copy(), strict=True)
        }
        ended = {name: arrays[name] for name in ("terminated",) if name in state.records}
        return replace(state, values=state.values | values, records=state.records | ended)

    def _by_group(self, rows: Rows, run: Callable[[Stepper, Mask | None], State]) -> State:
        """Return the states that `run` gives for the groups of environments, joined and checked."""
        joined = None
        for indices, stepper in self._steppers:
            members = np.isin(rows.environment, indices) if len(self._steppers) > 1 else None
            if members is None or members.any():
                part = run(stepper, members)
                report_out_of_range(self._model, stepper.as_view(part), self._model.factors, part.rows)
                for feed in self._model.feeds:
                    feed.column(part.values, part.rows)
                joined = joined or (part if members is None else part.take(np.zeros(len(rows), np.intp)))
                joined = joined if members is None else joined.put(members, part)
        if rows.faults:
            raise ConfigError(rows.faults.problems(self._split.name, len(rows)).values())
        assert joined
        return joined

    def _read_actions(self, actions: ArrayLike, state: State) -> dict[str, Column]:
        declared, wanted = self._timeline.actions, (len(state.rows), len(self._timeline.actions))
        try:
            matrix = np.array(actions, float)
        except (TypeError, ValueError):
            raise InputError(f"the actions must be numbers of shape {wanted}.") from None
        if matrix.shape != wanted:
            raise InputError(
                f"the actions must have the shape {wanted}, not {matrix.shape}.\n"
                f"  Each row takes: {', '.join(declared) or 'nothing'}."
            )
        columns = dict(zip(declared, matrix.T.copy(), strict=True))
        for name, action in declared.items():
            wrong = action.rejects(columns[name])
            if (
                np.count_nonzero(wrong)
                and (wrong := wrong & ~state.records.get("terminated", np.False_)).any()
            ):
                first = wrong.argmax()
                raise InputError(
                    f"the action {name} must be {action.requirement}, not {columns[name][first]:.9g} "
                    f"(row {state.rows.index[first]}).\n  Nothing is clipped silently."
                )
        return columns
