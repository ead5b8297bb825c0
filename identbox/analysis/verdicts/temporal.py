"""The setting "temporal": sequences whose interventions have known targets (Lippe et al. 2022)."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from identbox.analysis.verdicts.densities import is_flat_somewhere, log_ratio, turning_points
from identbox.analysis.verdicts.laws import Law, Mechanism, factors_sharing_noise, representative_rows
from identbox.analysis.verdicts.simulation import PROBE_ROWS, Array, has_repeats
from identbox.analysis.verdicts.study import Study
from identbox.analysis.verdicts.verdict import Checklist, NotAnalysed
from identbox.common.formatting import format_list
from identbox.scm.environments import group_environments
from identbox.scm.evaluator import Values
from identbox.scm.expression import PREVIOUS
from identbox.scm.mechanisms import KEPT, step_mechanisms
from identbox.scm.model import Intervene, Timeline
from identbox.scm.operations import Column
from identbox.scm.sampling import probe_latents

SOURCE = "Lippe et al. 2022"
_MAX_BURN_IN = 10

# Two turning points count as one if they are within this fraction of a density's spread.
_SAME_POINT_TOLERANCE = 0.02
# The previous step is moved this fraction of the way to another row, so that narrow densities still overlap.
_PAST_STEP = 0.03
_MIN_SINGULAR_VALUE = 1e-3


def judge(study: Study) -> Checklist:
    """Test the premises of the theorem on sequences with known intervention targets."""
    model, timeline = study.model, study.model.timeline
    if not timeline or timeline.steps < 2:
        raise NotAnalysed("There is no sequence of steps.")
    study.require_equations()
    checklist, intervene = Checklist("an invertible map of each group of targets"), timeline.intervene
    checklist.assumed.append("the learner reads the targets, and maximises the likelihood")
    checklist.assumed.append("the mixing and the densities are smooth")
    if not intervene or not intervene.targets or intervene.probability == 0:
        checklist.record(
            "some steps intervene on known targets", "'sequence' has no 'intervene' that ever acts"
        )
        return checklist
    if len(study.split.environments) > 1:
        raise NotAnalysed("The split mixes environments, and the theorem is about one process.")
    hidden = [name for name in intervene.targets if name in model.hidden]
    checklist.record(
        "some steps intervene on known targets", doubt=format_list(hidden, "they include the hidden {}")
    )

    alike = all(study.same_mixing(0, step) for step in range(timeline.steps))
    checklist.record("the steps share their mixing", "" if alike else "each has its own")

    # Factors that the same entries of `targets` pick form a group. Factors that none picks are in no group.
    entries = {
        name: frozenset(n for n, e in enumerate(intervene.entries) if name in e) for name in model.factors
    }
    groups = defaultdict(list)
    for name in filter(entries.get, model.factors):
        groups[entries[name]].append(name)
    checklist.factors, checklist.blocks = list(filter(entries.get, model.factors)), list(groups.values())

    samples = _two_steps(study, timeline)
    mechanisms = step_mechanisms(model, timeline, group_environments(model, study.split.environments))
    environment = next(iter(study.split.environments), -1)
    varying = [name for name in model.factors if entries[name] or np.ptp(samples[name])]
    usual = {name: Mechanism(name, mechanisms, model.hidden, environment) for name in varying}
    picked = {
        name: Mechanism(name, mechanisms, model.hidden, environment, True) for name in checklist.factors
    }
    with_hidden_past = [
        n for own in (usual, picked) for n, one in own.items() if not {*one.reads} <= {*samples}
    ]
    if not checklist.record(
        "a step depends on the factors of the step before alone",
        doubt=format_list(with_hidden_past, "the past of a hidden variable reaches {}"),
    ):
        return checklist
    passive, active = ({name: one.law(samples) for name, one in own.items()} for own in (usual, picked))

    edges = [
        f"{parent} -> {name}"
        for laws in (passive, active)
        for name, law in laws.items()
        for parent in sorted(law.parents)
        if parent in entries and entries[parent] != entries[name]
    ]
    readers = defaultdict(list)
    for name, law in (*passive.items(), *active.items()):
        for stream in law.streams:
            readers[stream].append(name)
    across = {name for names in readers.values() if len({entries[n] for n in names}) > 1 for name in names}
    tied = [name for name in varying if name in across]
    checklist.record(
        "within a step, no group causes another or shares its noise",
        format_list(edges, "there is {}") or format_list(tied, "{} share noise"),
    )
    # A variable that follows from the past can be added to any other, and no likelihood changes.
    discrete = [name for laws in (passive, active) for name, law in laws.items() if not law.is_continuous]
    inner = [name for laws in (passive, active) for name in factors_sharing_noise(laws) if name not in across]
    checklist.record(
        "each variable has a density given the past, with and without an intervention",
        format_list(discrete, "not so for {}; give each a transition with continuous noise"),
        format_list(inner, "within their group, {} share noise"),
    )
    same = [name for name, law in active.items() if law.equals(passive[name])]
    checklist.record(
        "an intervention changes its target's distribution",
        format_list(same, "not so for {}; give 'intervene' a 'value' that differs from the transition"),
    )
    checklist.record(
        "no group's interventions follow from the others'", _why_inseparable(groups, intervene, varying)
    )
    if checklist.holds:
        targets = {name: _Target(usual[name], picked[name], passive[name], active[name]) for name in picked}
        _test_density_ratios(checklist, targets, samples)
    if rest := [name for name in varying if not entries[name]]:
        checklist.notes.append(format_list(rest, "Never a target, and so not identified: {}."))
    return checklist


def _two_steps(study: Study, timeline: Timeline) -> dict[str, Column]:
    """Return samples of two consecutive steps. Rows start at different steps, as the first may be special."""
    short = replace(timeline, steps=min(timeline.steps, 4), burn_in=min(timeline.burn_in, _MAX_BURN_IN))
    latents = probe_latents(replace(study.model, timeline=short), study.split, PROBE_ROWS)
    if len(latents) < PROBE_ROWS / 2:
        raise NotAnalysed("Too few rows can be sampled.")
    rows = np.arange(len(latents))
    return {
        prefix + name: latents[rows, rows % (short.steps - 1) + later, column]
        for prefix, later in ((PREVIOUS, 0), (KEPT, 0), ("", 1))
        for column, name in enumerate(study.model.factors)
    }


def _why_inseparable(
    groups: dict[frozenset[int], list[str]], intervene: Intervene, varying: list[str]
) -> str:
    """Return why one group's being a target follows from the others', or "" if it does not.

    The groups' indicators, together with a constant, must have full rank.
    """
    everything, picks_one = frozenset(range(len(intervene.entries))), intervene.probability is None
    if intervene.probability == 1 or (picks_one and everything in groups):
        always = groups[everything] if picks_one else [name for group in groups.values() for name in group]
        return format_list(always, "every step intervenes on {}")
    if len(varying) > 1 and [*groups.values()] == [varying]:
        return format_list(varying, "{} are never apart")
    # With a probability, entries are picked independently, so different groups have full rank.
    indicators = [everything, *groups]
    patterns = np.array([[entry in own for own in indicators] for entry in everything], float)
    if picks_one and np.linalg.matrix_rank(patterns) < len(indicators):
        weights = np.linalg.svd(patterns)[2][-1, 1:]
        tied = (
            group[0] for group, weight in zip(groups.values(), weights, strict=True) if abs(weight) > 1e-9
        )
        fix = "add the entry []" if all(intervene.entries) else "add an entry for each alone"
        return format_list(tied, "whether one of {} is a target follows from the others; ") + fix
    return ""


@dataclass(frozen=True)
class _Target:
    """A target's mechanism and law without an intervention (`usual`, `passive`) and with one."""

    usual: Mechanism
    picked: Mechanism
    passive: Law
    active: Law

    @property
    def reads(self) -> list[str]:
        return sorted({*self.usual.reads, *self.picked.reads})


def _test_density_ratios(checklist: Checklist, targets: dict[str, _Target], samples: Values) -> None:
    """Record the premises on the ratio of each target's densities with and without an intervention.

    The likelihood tells a learner only this ratio. Values that have the same ratio, whatever the previous
    step was, can be mixed with other variables.
    """
    unknown, discrete, unequal_support, flat, folded = (list[str]() for _ in range(5))
    for name, target in targets.items():
        if not (target.passive.is_measurable and target.active.is_measurable):
            unknown.append(name)
            continue
        parents = representative_rows(samples, target.reads)
        passive = target.usual.densities(target.passive, parents)
        pairs = list(zip(passive, target.picked.densities(target.active, parents), strict=True))
        if not all(one.exists and other.exists for one, other in pairs):
            discrete.append(name)
        elif any(
            one.excludes(other.points).any() or other.excludes(one.points).any() for one, other in pairs
        ):
            unequal_support.append(name)
        elif any(is_flat_somewhere(*pair) for pair in pairs):
            flat.append(name)
        else:
            first, *others = (turning_points(*pair) for pair in pairs)
            near = _SAME_POINT_TOLERANCE * min(density.spread for density in pairs[0])
            if any(all((np.abs(own - point) < near).any() for own in others) for point in first):
                folded.append(name)
    if not checklist.record(
        "the ratio of a target's densities, with and without an intervention, is nowhere flat",
        format_list(discrete, "some values of {} have a probability of their own")
        or format_list(unequal_support, "it is 0 or infinite where only one of them gives values to {}")
        or format_list(flat, "it is constant on an interval for {}"),
        format_list(unknown, "it cannot be measured for {}, where several draws meet nonlinearly"),
    ):
        return
    groups = [{name: targets[name] for name in block} for block in checklist.blocks if len(block) > 1]
    partial = [name for group in groups if not _shows_every_direction(group, samples) for name in group]
    checklist.record(
        "the ratio tells all values of a group apart",
        doubt=format_list(folded, "it is the same on both sides of a fixed point for {}")
        or format_list(partial, "it could not be shown to change in every direction of {}"),
    )


def _shows_every_direction(group: dict[str, _Target], samples: Values) -> bool:
    """Return whether the log ratio's gradients span the group's space as the step before varies."""
    reads = sorted({name for target in group.values() for name in target.reads})
    if any(
        target.passive.parents & group.keys() or target.active.parents & group.keys()
        for target in group.values()
    ):
        return False
    if not reads:
        return False
    count, smooth = len(group) + 8, {name: not has_repeats(samples[name]) for name in reads}
    for row in range(2):
        parents = {
            name: samples[name][row]
            + _PAST_STEP * smooth[name] * (samples[name][:count] - samples[name][row])
            for name in reads
        }
        gradients = np.column_stack([_log_ratio_slopes(target, parents, row) for target in group.values()])
        gradients = gradients[np.isfinite(gradients).all(axis=1)]
        rank = np.linalg.matrix_rank(np.vstack([gradients, np.zeros(len(group))]), _MIN_SINGULAR_VALUE)
        if rank < len(group):
            return False
    return True


def _log_ratio_slopes(target: _Target, parents: Values, row: int) -> Array:
    """Return the log ratio's change over a short step around one value, for each row of parents."""
    passive = target.usual.densities(target.passive, parents)
    active = target.picked.densities(target.active, parents)
    narrower = min(passive[row], active[row], key=lambda density: density.spread)
    points = narrower.median + narrower.spread * np.array([0.1, 0.6])
    return np.array([np.diff(log_ratio(*pair, points))[0] for pair in zip(passive, active, strict=True)])
