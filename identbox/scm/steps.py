"""Advances sequences by one step. Files, streams and Gymnasium environments all use `Stepper.advance`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from identbox.scm.environments import Group
from identbox.scm.evaluator import Rows, Scope, Values, evaluate
from identbox.scm.expression import MOVED, PREVIOUS, STEP, Conditional
from identbox.scm.mechanisms import (
    KEPT,
    Layer,
    Mechanisms,
    base_mechanisms,
    causal_order,
    parent_graph,
    run_mechanism,
    step_mechanisms,
    where_intervened,
)
from identbox.scm.model import Model
from identbox.scm.operations import Column, Mask
from identbox.scm.views import SampledView, pick_targets, sample_views

# What a `do` with `when` last gave a variable that has no transition, or NaN. Once the condition stops
# holding, the variable keeps that value.
_HELD = "held."
# The step since which such a `do` has acted without a break, or else the next step.
_SINCE = "since."
# The place of the dynamics' joint step in the causal order.
_JOINT_STEP = "the joint step"


@dataclass(frozen=True)
class State:
    """A batch of rows of a sequence, each at one of its steps."""

    rows: Rows
    # The variables and actions, and what the next step needs besides.
    values: dict[str, Column]
    # Where an intervention has acted. It holds each name that one can act on.
    targets: dict[str, Mask]
    # This step's entry of each of the model's `step_arrays`.
    records: dict[str, NDArray]

    def take(self, at: Mask | NDArray[np.intp]) -> "State":
        """Return the rows that a mask or an array of positions selects."""
        parts: tuple[dict[str, NDArray], ...] = (self.values, self.targets, self.records)
        return State(self.rows.where(at), *({name: a[at] for name, a in part.items()} for part in parts))

    def put(self, at: Mask | NDArray[np.intp], other: "State") -> "State":
        """Return a copy in which `other` replaces the selected rows. They may be at other steps."""

        def merge(whole: NDArray, part: NDArray | int) -> NDArray:
            merged = whole.copy()
            merged[at] = part
            return merged

        own, new = self.rows, other.rows
        is_same_step = isinstance(own.step, int) and isinstance(new.step, int) and own.step == new.step
        rows = replace(
            own,
            index=merge(own.index, new.index),
            environment=merge(own.environment, new.environment),
            attempt=None if own.attempt is None or new.attempt is None else merge(own.attempt, new.attempt),
            step=own.step if is_same_step else merge(np.broadcast_to(own.step, len(own)), new.step),
            ascends=own.ascends and np.array_equal(own.index[at], new.index),
            cache={},
        )
        pairs = ((self.values, other.values), (self.targets, other.targets), (self.records, other.records))
        return State(rows, *({name: merge(a[name], b[name]) for name in a} for a, b in pairs))


class Stepper:
    """The mechanisms of a sequence for one group of environments, prepared once for all steps.

    Failures are recorded in the rows' `faults`, and not raised.
    """

    def __init__(self, model: Model, group: Group) -> None:
        assert model.timeline
        self._model, self._timeline, self._engine = model, model.timeline, model.timeline.engine
        self._first = base_mechanisms(model, group)
        self._later = step_mechanisms(model, self._timeline, group)
        self._first_order, self._later_order = causal_order(parent_graph(self._first)), self._order()
        self._kept = [name for name in self._first if name not in self._timeline.moving]
        inputs = self._engine.inputs.keys() - self._engine.parents.keys() if self._engine else set()
        self._causes = inputs & self._first.keys()
        # These come from all environments, so that the states of different groups have the same keys.
        dos = [model.do, *(environment.do for environment in model.environments)]
        picked = self._timeline.intervene.targets if self._timeline.intervene else ()
        self._targets = {*picked, *(name for do in dos for name in do)}
        conditional = {name for do in dos for name, each in do.items() if isinstance(each.root, Conditional)}
        self._held = conditional.intersection(self._kept)

    def _order(self) -> list[str]:
        graph = parent_graph(self._later)
        if engine := self._engine:
            graph |= {MOVED + name: [_JOINT_STEP] for name in engine.parents}
            graph[_JOINT_STEP] = [name for name in engine.inputs if name in self._timeline.actions]
        return [name for name in causal_order(graph) if not name.startswith(MOVED)]

    def start(self, rows: Rows) -> State:
        """Return the rows at their first stored step, after any burn-in."""
        rows, zeros = self._at_step(rows, 0), np.zeros(len(rows))
        # The previous values and the actions are 0. Only a `do` can read them.
        values = dict.fromkeys([*(PREVIOUS + name for name in self._later), *self._timeline.actions], zeros)
        values |= dict.fromkeys((_HELD + name for name in self._held), np.full(len(rows), np.nan))
        state = self._solve(self._first, self._first_order, values, rows, {}, None)
        for _ in range(self._timeline.burn_in):
            state = self.advance(state)
        return replace(state, records=self._empty_records(len(rows)))

    def advance(self, state: State, actions: Values | None = None) -> State:
        """Return the rows one step later.

        `actions` replaces the policies, and any intervention on them. All other noise stays the same, so a
        row's stored actions replay it, and other actions give its counterfactual. A row that has ended holds
        its values, with no action, reward or target.
        """
        rows = self._at_step(state.rows, state.rows.step + 1)
        ended = state.records.get("terminated")
        if ended is None or not ended.any():
            return self._transition(state, rows, actions or {})
        count = len(rows)
        resting = State(
            rows,
            state.values
            | dict.fromkeys(self._timeline.actions, np.zeros(count))
            | {STEP: state.values[STEP] + 1},
            dict.fromkeys(state.targets, np.zeros(count, bool)),
            self._empty_records(count) | {"terminated": ended},
        )
        if ended.all():
            return resting
        running = ~ended
        given = {name: column[running] for name, column in (actions or {}).items()}
        return resting.put(running, self._transition(state.take(running), rows.where(running), given))

    def check(self, state: State, actions: Values) -> Mask:
        """Report the rows that the dynamics refuses to advance, and return the mask of the others.

        An action that is not given counts as the default of its cause.
        """
        assert self._engine
        is_first = np.broadcast_to(state.rows.step == 0, len(state.rows))
        placed = dict.fromkeys(self._engine.inputs, is_first)
        placed |= {
            name: is_first | state.targets[name] for name in self._targets & self._engine.parents.keys()
        }
        for name in self._causes:
            placed[name] = is_first | (state.values[name] != state.values[PREVIOUS + name])
        return self._engine.check({**self._past(state), **actions}, placed, state.rows)

    def check_last(self, state: State) -> None:
        """Report the rows that the config has just given an impossible state, from which no step follows."""
        if engine := self._engine:
            placed = np.full(len(state.rows), state.rows.step == 0)
            for name in self._targets & engine.inputs.keys() - self._timeline.actions.keys():
                placed = placed | state.targets[name]
            if placed.any():
                self.check(state.take(placed), {})

    def as_view(self, state: State) -> SampledView:
        """Return the values and targets of a state, with the expressions to blame for each."""
        mechanisms = self._later if _latest(state.rows.step) else self._first
        return SampledView(state.values, state.targets, mechanisms=mechanisms, records=state.records)

    def _at_step(self, rows: Rows, step: int | NDArray[np.int64]) -> Rows:
        stored = _latest(step) - self._timeline.burn_in
        view = f"t{stored}" if stored >= 0 else f"burn-in step {stored + self._timeline.burn_in}"
        return replace(rows, step=step, view=view, cache={}, since={})

    def _past(self, state: State) -> dict[str, Column]:
        return {PREVIOUS + name: state.values[name] for name in self._later}

    def _transition(self, state: State, rows: Rows, actions: Values) -> State:
        values = self._past(state) | dict(actions)
        for name in (*(KEPT + name for name in self._kept), *(_HELD + name for name in self._held)):
            values[name] = state.values[name]
        if self._held:
            since = {name: state.values[_SINCE + name].astype(np.int64) for name in self._held}
            rows = replace(rows, since=since)
        picked = pick_targets(self._timeline.intervene, rows, Scope("intervene"))
        return self._solve(self._later, self._later_order, values, rows, picked, state)

    def _solve(
        self,
        mechanisms: Mechanisms,
        order: list[str],
        values: dict[str, Column],
        rows: Rows,
        picked: Mapping[str, Mask],
        before: State | None,
    ) -> State:
        """Compute the variables that `values` lacks. `before` is None at the first step."""
        timeline, count = self._timeline, len(rows)
        values[STEP] = np.full(count, rows.step - timeline.burn_in, float)
        targets = dict.fromkeys(self._targets, np.zeros(count, bool))
        records, acts = self._empty_records(count), {}
        for name in order:
            if name == _JOINT_STEP:
                assert before
                records |= self._joint_step(before, values, rows)
            elif name not in values:
                layers = mechanisms[name]
                values[name] = run_mechanism(name, layers, values, rows, picked)
                if name in targets:
                    targets[name] = where_intervened(name, layers, values, rows, picked)
                if name in timeline.actions:
                    self._check_action(name, layers, values[name], rows)
                if name in self._held:
                    acts[name] = self._hold(name, layers, values, rows, picked)
        memory = self._memory(mechanisms, values, rows, picked, acts)
        memory |= {PREVIOUS + name: values[PREVIOUS + name] for name in self._causes}
        if before:
            records |= self._outcomes(values, rows)
        return State(rows, {name: values[name] for name in (*self._later, STEP)} | memory, targets, records)

    def _joint_step(self, before: State, values: dict[str, Column], rows: Rows) -> dict[str, NDArray]:
        """Add the results of the dynamics to `values`, and return its outputs."""
        assert self._engine
        actions = {name: values[name] for name in self._timeline.actions if name in self._engine.inputs}
        result = self._engine.advance(values, self.check(before, actions), rows)
        values |= {MOVED + name: result.pop(name) for name in self._engine.parents}
        return result

    def _hold(
        self,
        name: str,
        layers: tuple[Layer, ...],
        values: dict[str, Column],
        rows: Rows,
        picked: Mapping[str, Mask],
    ) -> Mask:
        """Let a variable without a transition keep the last result of a `do` whose `when` has ended.

        This updates `values`. Return the rows on which such a `do` acts now.
        """
        acts = where_intervened(name, layers, values, rows, picked, among=lambda layer: layer.is_conditional)
        held = values[_HELD + name]
        if (stopped := ~acts & ~np.isnan(held)).any():
            values[KEPT + name] = np.where(stopped, held, values[KEPT + name])
            others = tuple(layer for layer in layers if not layer.is_conditional)
            values[name] = np.where(stopped, run_mechanism(name, others, values, rows, picked), values[name])
        return acts

    def _memory(
        self,
        mechanisms: Mechanisms,
        values: Values,
        rows: Rows,
        picked: Mapping[str, Mask],
        acts: Mapping[str, Mask],
    ) -> dict[str, Column]:
        """Return what the variables without a transition carry to the next step.

        Each keeps its value from below any `do`, so that a shift does not add up over the steps.
        """
        memory = {KEPT + name: values[name] for name in self._kept}
        for name in self._targets.intersection(self._kept):
            layers = mechanisms[name]
            if any(layer.is_do for layer in layers):
                memory[KEPT + name] = run_mechanism(name, layers, values, rows, picked, below_do=True)
            if name in acts:
                own = tuple(layer for layer in layers if layer.is_conditional or not layer.is_repeated)
                memory[_HELD + name] = np.where(
                    acts[name], run_mechanism(name, own, values, rows, picked), np.nan
                )
                memory[_SINCE + name] = np.where(acts[name], rows.since.get(name, 0), rows.step + 1.0)
        return memory

    def _check_action(self, name: str, layers: tuple[Layer, ...], column: Column, rows: Rows) -> None:
        action = self._timeline.actions[name]
        if (outside := action.rejects(column) & ~np.isnan(column)).any():
            fix = (
                f"Nothing is clipped silently. Write clip(x, {action.low:g}, {action.high:g}) if you mean it."
            )
            about = (f"the action {name}", f" is not {action.requirement}", fix)
            rows.report([layer.expression for layer in layers], about, outside, [column])

    def _outcomes(self, values: Values, rows: Rows) -> dict[str, NDArray]:
        """Return the records of the actions, the reward and the end. No sequence ends during its burn-in."""
        timeline = self._timeline
        records: dict[str, NDArray] = {}
        if timeline.actions:
            records["actions"] = np.stack([values[name] for name in timeline.actions], axis=1)
        if _latest(rows.step) > timeline.burn_in:
            if timeline.reward:
                records["reward"] = evaluate(timeline.reward, values, rows, Scope("reward"), "reward")
            if timeline.terminated:
                ends = evaluate(timeline.terminated, values, rows, Scope("terminated"), "terminated")
                records["terminated"] = ends != 0
        return records

    def _empty_records(self, count: int) -> dict[str, NDArray]:
        layouts = self._model.step_arrays.items()
        return {name: np.zeros((count, *shape), dtype) for name, (shape, dtype) in layouts}


def _latest(step: int | NDArray[np.int64]) -> int:
    return int(step.max() if isinstance(step, np.ndarray) else step)


def sample_group(model: Model, group: Group, rows: Rows) -> Iterator[SampledView]:
    """Yield the views or the stored steps of some rows, one for each of the model's `view_names`."""
    if not model.timeline:
        yield from sample_views(model, group, rows)
        return
    stepper = Stepper(model, group)
    state = stepper.start(rows)
    for _ in range(model.timeline.steps - 1):
        yield stepper.as_view(state)
        state = stepper.advance(state)
    stepper.check_last(state)
    yield stepper.as_view(state)
