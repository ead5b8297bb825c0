"""Samples the views for rows of one group of environments."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from identbox.scm.distributions import pick_index
from identbox.scm.environments import Group
from identbox.scm.evaluator import Rows, Scope, Values, evaluate
from identbox.scm.expression import Expression
from identbox.scm.mechanisms import (
    Mechanisms,
    base_mechanisms,
    causal_order,
    parent_graph,
    run_mechanism,
    view_mechanisms,
    where_intervened,
    with_descendants,
)
from identbox.scm.model import Intervene, Model, Perturb, View
from identbox.scm.operations import Column, Mask

_VALUES_PER_BLOCK = 2_000_000
_MAX_ROWS_PER_BLOCK = 32_768


@dataclass(frozen=True)
class SampledView:
    """The values and the intervention targets of one view or step, on some rows."""

    values: dict[str, Column]
    targets: dict[str, Mask]
    # For error messages: the mechanisms, the expressions that overwrote their results, and the variables that
    # an offset moved.
    mechanisms: Mechanisms
    overwritten: dict[str, Expression] = field(default_factory=dict)
    perturbed: frozenset[str] = field(default_factory=frozenset)
    offset_index: NDArray[np.int64] | int = -1
    # A step's entry of each of the model's `step_arrays`.
    records: Mapping[str, NDArray] = field(default_factory=dict)

    def writers(self, name: str) -> list[Expression]:
        """Return the expressions that wrote a variable, in order."""
        if name in self.overwritten:
            return [self.overwritten[name]]
        return [layer.expression for layer in self.mechanisms[name]]


def solve(mechanisms: Mechanisms, rows: Rows, known: Values, picked: Mapping[str, Mask]) -> dict[str, Column]:
    """Return the values of all variables, computing those that are not `known` in causal order."""
    values = dict(known)
    for name in causal_order(parent_graph(mechanisms)):
        if name not in known:
            values[name] = run_mechanism(name, mechanisms[name], values, rows, picked)
    return values


def make_sampled_view(
    mechanisms: Mechanisms, values: Values, rows: Rows, picked: Mapping[str, Mask]
) -> SampledView:
    """Combine the values of a view with the targets that its mechanisms intervene on."""
    targets = {
        name: where_intervened(name, layers, values, rows, picked)
        for name, layers in mechanisms.items()
        if len(layers) > 1
    }
    return SampledView({name: values[name] for name in mechanisms}, targets, mechanisms)


def pick_targets(intervene: Intervene | None, rows: Rows, scope: Scope) -> dict[str, Mask]:
    """Return, for each possible target, a mask of the rows on which `intervene` picks it."""
    if intervene is None:
        return {}
    scope = scope._replace(section="pick targets")
    if intervene.probability is None:
        chosen = pick_index(rows.noise(scope), len(intervene.entries))
        masks = [chosen == index for index in range(len(intervene.entries))]
    else:
        # Keyed by the entry's names, so that adding an entry leaves the others' picks alone.
        masks = [
            rows.noise(scope, ",".join(sorted(entry))) < intervene.probability for entry in intervene.entries
        ]
    picked = {name: np.zeros(len(rows), bool) for name in intervene.targets}
    for entry, mask in zip(intervene.entries, masks, strict=True):
        for name in entry:
            picked[name] |= mask
    return picked


def block_length(model: Model) -> int:
    """Return how many rows to sample at a time."""
    # Each block costs Python time for every variable and view, so even long rows are sampled several at a
    # time.
    fitting = _VALUES_PER_BLOCK / (len(model.view_names) * model.values_per_view)
    return int(min(max(fitting, min(4 * fitting, 512), 1), _MAX_ROWS_PER_BLOCK))


def sample_views(model: Model, group: Group, rows: Rows) -> Iterator[SampledView]:
    """Yield the views of some rows, one for each of the model's `view_names`."""
    base = base_mechanisms(model, group)
    shared: dict[str, Column] = {}  # variables that no view's intervention has reached
    first_offset = 0
    for view in model.views:
        rows = rows.in_view(view.name)
        mechanisms = view_mechanisms(base, view)
        picked = pick_targets(view.intervene, rows, Scope("intervene", view.name))
        affected = set(with_descendants(parent_graph(mechanisms), [*view.do, *picked]))
        values = solve(mechanisms, rows, {n: v for n, v in shared.items() if n not in affected}, picked)
        shared.update({name: column for name, column in values.items() if name not in affected})
        sampler = _ViewSampler(view, mechanisms, values, rows, picked)
        if view.perturb is None:
            yield sampler.unperturbed
        else:
            yield from sampler.perturbed(view.perturb, first_offset)
            first_offset += len(view.perturb.offsets)


class _ViewSampler:
    """The last stage of a view, which applies `set` and `perturb` to the values that its mechanisms gave."""

    def __init__(
        self,
        view: View,
        mechanisms: Mechanisms,
        mechanism_values: Values,
        rows: Rows,
        picked: Mapping[str, Mask],
    ):
        self._view, self._mechanisms, self._mechanism_values = view, mechanisms, mechanism_values
        self._rows, self._picked = rows, picked
        self.unperturbed = make_sampled_view(mechanisms, mechanism_values, rows, picked)
        for name, expression in view.set.items():
            self.unperturbed.values[name] = evaluate(
                expression, mechanism_values, rows, Scope("set", view.name), name
            )
            self.unperturbed.overwritten[name] = expression

    def perturbed(self, perturb: Perturb, first_offset: int) -> Iterator[SampledView]:
        """Yield the perturbed views: one for each offset, or one with a random offset for each row."""
        count = len(perturb.offsets)
        if perturb.apply_all:
            for index in range(count):
                yield self._with_offsets(perturb, np.full(len(self._rows), index), first_offset)
        else:
            chosen = pick_index(self._rows.noise(Scope("pick offset", self._view.name)), count)
            yield self._with_offsets(perturb, chosen.astype(np.int64), first_offset)

    def _with_offsets(self, perturb: Perturb, chosen: NDArray[np.int64], first_offset: int) -> SampledView:
        before, rows = self.unperturbed, self._rows
        shifts: dict[str, Column] = {}
        targets, overwritten = dict(before.targets), dict(before.overwritten)
        for index in np.unique(chosen).tolist():
            taken = chosen == index
            scope = Scope("offset", self._view.name, offset=index)
            for name, amount in perturb.offsets[index].items():
                shift = evaluate(amount, before.values, rows, scope, name, taken)
                if perturb.noise:
                    noise_scope = scope._replace(section="offset noise")
                    shift = shift + evaluate(perturb.noise, before.values, rows, noise_scope, name, taken)
                shifts.setdefault(name, np.zeros(len(rows)))[taken] = shift
                targets[name] = targets.get(name, False) | taken
                overwritten[name] = amount
        values = {**before.values, **(self._propagate(shifts) if perturb.propagate else {})}
        with np.errstate(over="ignore"):
            values.update({name: values[name] + shift for name, shift in shifts.items()})
        return SampledView(
            values, targets, self._mechanisms, overwritten, frozenset(shifts), chosen + first_offset
        )

    def _propagate(self, shifts: Values) -> dict[str, Column]:
        """Return the recomputed descendants of the shifted variables, before their own offsets.

        Mechanisms never see what `set` wrote.
        """
        seen, recomputed = dict(self._mechanism_values), {}
        for name in with_descendants(parent_graph(self._mechanisms), shifts):
            if name not in self._view.set:
                recomputed[name] = run_mechanism(name, self._mechanisms[name], seen, self._rows, self._picked)
            seen[name] = recomputed.get(name, seen[name]) + shifts.get(name, 0)
        return recomputed
