"""The audit, which tests whether the observations determine the factors.

docs/reference/audit.md describes the method.
"""

import itertools
import warnings
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from identbox.analysis.probes import MIN_SEPARATION, Prober, Values, is_image, open_prober
from identbox.analysis.sweeps import AffectedRows, FactorProbe
from identbox.analysis.twins import is_typical, propose_swaps, search_twins
from identbox.common.errors import IdentboxWarning
from identbox.common.factors import Factor
from identbox.config.loader import Config
from identbox.rendering.composite import scene_parts
from identbox.rendering.renderer import Observations
from identbox.rendering.scene import Lookalike

# A finding is reported if it affects at least this fraction of rows.
_MIN_FRACTION = {"invisible": 0.05, "aliased": 0.05, "hidden": 0.01, "cut_off": 0.12}
_MAX_FACTORS = 128
# With more factors than this, merely setting up a mixing takes several times the audit's budget.
_MAX_MODEL_FACTORS = 300
# A finding is confirmed at a higher resolution on 2 to 4 rows: one for this many probes of the budget.
_PROBES_PER_CONFIRMATION = 100
_MIN_PROBES_PER_FACTOR = 20
_MAX_FITTED_LENGTH = 1000

_CONFIRMATION_TOLERANCE = 1.5
# If a factor is invisible in this fraction of rows, that alone explains its twins.
_MOSTLY_INVISIBLE = 0.8
_PROBES_PER_SWAP = 16
_DESCRIPTION_AND_FIX = {
    "invisible": (
        "changes next to nothing",
        "Widen its range, change the scene so that it shows, or make it a constant.",
    ),
    "aliased": (
        "has another value that looks the same",
        "Keep it to values that look different, or break the scene's symmetry.",
    ),
}
_SIMULATED_FIX = (
    "A dynamics makes these values, and one frame does not show them: leave them out of scores, or break "
    "the scene's symmetry."
)

Kind = Literal["invisible", "aliased", "hidden", "cut_off"]


@dataclass(frozen=True)
class Finding:
    """One problem that the audit found. Its fields are the keys of `findings` in `check --json`."""

    kind: Kind
    name: str  # of a factor, or for `hidden` and `cut_off` of an object
    share: float  # the fraction of the probed rows that are affected
    message: str  # says what is wrong, and how to fix it
    factors: tuple[str, ...]  # the factors that cannot be identified because of it
    # Set if only this array fails to determine the factors. Another modality may still determine them.
    array: str | None = None


@dataclass(frozen=True)
class Evidence:
    """The probes that show a finding: pairs that look alike, or images of an object."""

    factors: list[dict[Factor, float]]  # for each probe, the values of the factors concerned
    observed: NDArray  # the scene's first output


@dataclass(frozen=True)
class Audit:
    """The result of an audit: each finding with its evidence, and how much was probed."""

    evidence: dict[Finding, Evidence]
    probes: int
    # The varying factors that were not probed because the budget ran out.
    unprobed: list[str]
    # For each vector output, the mean linear R² of the varying factors that it sees.
    linear_r2: dict[str, float]
    # Factors whose two ends look alike, whether or not the scene calls them circular.
    closed: list[str] = field(default_factory=list)

    @property
    def findings(self) -> list[Finding]:
        """The findings, in the order in which they were made."""
        return list(self.evidence)


_Findings = Iterator[tuple[Finding, Evidence]]


def try_audit(config: Config, *, in_worker: bool = False, with_r2: bool = True) -> Audit | None:
    """Audit a config. Return None if its scene has no outputs, or with a warning if the audit cannot run.

    An error is only a warning, because probes use values that no row needs to have: a scene that fails on
    them may still render its dataset. `in_worker` renders the probes in another process, and `with_r2` also
    fits a linear regression from vector outputs to the factors.
    """
    if not config.scene.outputs:
        return None
    if len(config.model.factors) > _MAX_MODEL_FACTORS:
        cause = f"the audit is left out, as the model has more than {_MAX_MODEL_FACTORS} factors."
        warnings.warn(cause, IdentboxWarning, stacklevel=2)
        return None
    try:
        with open_prober(config, in_worker) as prober:
            audit = _audit(prober, with_r2)
    except Exception as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        warnings.warn(f"the audit could not run: {cause}", IdentboxWarning, stacklevel=2)
        return None
    if audit.unprobed:
        first, count = audit.unprobed[0], len(audit.unprobed)
        cause = f"the audit's budget did not last for {count} of the factors, from {first} on."
        warnings.warn(cause, IdentboxWarning, stacklevel=2)
    return audit


def audit_lines(findings: list[Finding], linear_r2: dict[str, float]) -> list[str]:
    """Return the lines of text that report an audit's findings and its linear R²."""
    lines = [f"{finding.kind}: {finding.message}" for finding in findings] or ["The probes show no fault."]
    return lines + [
        f"Linear R² of the factors from the raw {name}, without observation noise: {score:.2f}."
        for name, score in linear_r2.items()
    ]


def _audit(prober: Prober, with_r2: bool) -> Audit:
    """Probe each modality alone, and then all together for the factors that none determines alone."""
    factors, parts = prober.scene.factors, scene_parts(prober.scene)
    varying = {factors[column].name for column in prober.varying}
    audit = Audit(dict(_object_findings(prober, varying)), 0, [], {})
    determined: set[str] = set()
    per_modality: dict[Finding, Evidence] = {}
    probes = 0
    for part in parts if len(parts) > 1 or any(part.sees - varying for part in parts) else ():
        if part.is_invertible:
            determined |= part.sees
        elif not part.is_text:
            own = prober.restricted_to(part)
            found = _probe_factors(own, own.varying, audit)
            determined |= part.sees - {name for finding in found for name in finding.factors}
            per_modality, probes = per_modality | found, probes + own.count
    together = _probe_factors(prober, [n for n in prober.varying if factors[n].name not in determined], audit)
    reported = {(finding.kind, finding.factors) for finding in together}
    audit.evidence.update(
        together | {f: e for f, e in per_modality.items() if (f.kind, f.factors) not in reported}
    )
    return replace(audit, probes=probes + prober.count, linear_r2=dict(_linear_r2(prober)) if with_r2 else {})


def _probe_factors(prober: Prober, columns: list[int], audit: Audit) -> dict[Finding, Evidence]:
    """Return the findings about the factors in `columns`, and update `audit.unprobed` and `audit.closed`."""
    affordable = min(_MAX_FACTORS, (prober.budget - prober.count) // _MIN_PROBES_PER_FACTOR)
    audit.unprobed.extend(prober.scene.factors[column].name for column in columns[affordable:])
    probes = {column: FactorProbe(prober, column) for column in columns[:affordable]}
    found: dict[Finding, Evidence] = {}
    for done, probe in enumerate(probes.values()):
        if probe.supports:
            allowed = (prober.budget - prober.count) // (len(probes) - done)
            found |= _factor_findings(prober, probe, max(allowed, _MIN_PROBES_PER_FACTOR))
    if prober.scene.scene_traits.is_invertible:
        return found
    audit.closed.extend(probe.factor.name for probe in probes.values() if probe.ends_look_alike())
    return found | dict(_joint_findings(prober, probes, list(found)))


def _object_findings(prober: Prober, varying: set[str]) -> _Findings:
    """Yield findings about objects that are hidden or cut off.

    Splits are weighted by their size, but a small split is still reported if it alone is affected.
    """
    samples, count = prober.samples, len(prober.first_observations[prober.outputs[0]])
    kinds = samples.kind[:count]
    sizes = np.array([size for _, size in samples.splits], float)
    weights = sizes[kinds] / np.bincount(kinds)[kinds]
    for seen in prober.hints.object_masks(samples.values[:count], prober.first_observations):
        edges = seen.masks[:, [0, -1]].any(axis=(1, 2)) | seen.masks[:, :, [0, -1]].any(axis=(1, 2))
        own = tuple(name for name in seen.factors if name in varying)
        conditions: tuple[tuple[Kind, NDArray[np.bool_], str], ...] = (
            ("hidden", ~seen.masks.any(axis=(1, 2)), "has no pixel, being out of frame or covered,"),
            ("cut_off", edges, "is cut off by the frame's edge"),
        )
        for kind, affected, state in conditions:
            fractions = {
                name: affected[kinds == n].mean() for n, (name, _) in enumerate(samples.splits) if n in kinds
            }
            worst, fraction = (
                max(fractions, key=fractions.__getitem__),
                float(np.average(affected, weights=weights)),
            )
            # One split has fewer probes, and one of many may be unlucky, so its threshold is higher.
            if fraction < _MIN_FRACTION[kind] and fractions[worst] < 3 * _MIN_FRACTION[kind]:
                continue
            shown = _rows_to_confirm(prober, np.flatnonzero(affected))
            values = samples.values[shown]
            observed = prober.high_resolution.observe(values, samples.view[shown])
            [again] = (
                o for o in prober.high_resolution.hints.object_masks(values, observed) if o.name == seen.name
            )
            if kind == "hidden" and again.masks.any(axis=(1, 2)).all():
                continue
            where = (
                f" ({_format_percent(fractions[worst])} in {worst})"
                if fractions[worst] > 1.5 * fraction
                else ""
            )
            message = f"{seen.name} {state} in {_format_percent(fraction)} of rows{where}. {seen.fix}"
            finding = Finding(kind, seen.name, fraction, message, own if kind == "hidden" else ())
            yield finding, _evidence(prober, values, observed, own)


def _factor_findings(prober: Prober, probe: FactorProbe, allowed: int) -> _Findings:
    """Yield findings about one factor that is invisible or aliased, using about `allowed` probes."""
    factor, began = probe.factor, prober.count
    unseen = probe.invisible(int(np.clip(allowed // 5, 4, 32)))
    if unseen.fraction == 1 and probe.shows_between(*unseen.pairs[0]):
        results: dict[Kind, AffectedRows] = {"aliased": unseen}
    else:
        results = {"invisible": unseen}
        if unseen.fraction < _MOSTLY_INVISIBLE:
            results["aliased"] = probe.aliased(allowed - prober.count + began)
    for kind, affected_rows in results.items():
        if confirmed := _confirm(prober, kind, affected_rows, [factor.name]):
            fraction, evidence = confirmed
            low, high = (
                _format_value(factor, x) for x in sorted(each[factor] for each in evidence.factors[:2])
            )
            state, fix = _DESCRIPTION_AND_FIX[kind]
            message = f"{_array_prefix(prober)}{factor.name} {state} in {_format_percent(fraction)} of rows, "
            message += f"as at {low} and {high}. "
            message += (
                _SIMULATED_FIX
                if factor.name in prober.simulated
                else prober.hints.hint(factor.name, kind) or fix
            )
            yield Finding(kind, factor.name, fraction, message, (factor.name,), prober.array), evidence


def _confirm(
    prober: Prober, kind: Kind, affected_rows: AffectedRows, names: list[str]
) -> tuple[float, Evidence] | None:
    """Render some pairs at a higher resolution, and return the corrected fraction with its evidence.

    Return None if too few pairs still look alike.
    """
    if affected_rows.fraction < _MIN_FRACTION[kind]:
        return None
    chosen = [
        affected_rows.pairs[index] for index in _rows_to_confirm(prober, np.arange(len(affected_rows.pairs)))
    ]
    values, high_resolution = np.vstack([sets for sets, _ in chosen]), prober.high_resolution
    counts = [len(sets) for sets, _ in chosen]
    observed = high_resolution.observe(values, np.repeat([view for _, view in chosen], counts))
    features, firsts = high_resolution.features(observed), np.cumsum([0, *counts[:-1]])
    distances = high_resolution.distance(features - features[np.repeat(firsts, counts)])
    # Larger images show more of a mesh's facets, and more of the error that the search for a twin left.
    # All of a row's moves count: the largest in a small image may be a half turn, which shows least here.
    alike = np.maximum.reduceat(distances, firsts) <= _CONFIRMATION_TOLERANCE
    fraction, kept = float(affected_rows.fraction * alike.mean()), (firsts[alike, None] + [0, 1]).ravel()
    if fraction < _MIN_FRACTION[kind] or alike.mean() < 0.5:
        return None
    return fraction, _evidence(prober, values[kept], {n: array[kept] for n, array in observed.items()}, names)


def _rows_to_confirm(prober: Prober, rows: NDArray[np.intp]) -> NDArray[np.intp]:
    count = min(int(np.clip(prober.budget // _PROBES_PER_CONFIRMATION, 2, 4)), len(rows))
    return rows[np.arange(count) * len(rows) // count]


def _evidence(prober: Prober, values: Values, observed: Observations, names: Collection[str]) -> Evidence:
    rows = (zip(prober.scene.factors, row, strict=True) for row in values.tolist())
    return Evidence([{f: x for f, x in row if f.name in names} for row in rows], observed[prober.outputs[0]])


def _joint_findings(prober: Prober, probes: Mapping[int, FactorProbe], known: list[Finding]) -> _Findings:
    """Yield findings about factors that are aliased only together, unless `known` findings explain them."""
    values = prober.samples.values[: len(prober.first_observations[prober.outputs[0]])]
    explained = {
        finding.name
        for finding in known
        if finding.kind == "invisible" and finding.share >= _MOSTLY_INVISIBLE
    }
    faulty = {finding.name for finding in known}

    def healthy_columns() -> list[int]:
        return [n for n, probe in probes.items() if probe.supports and probe.factor.name not in faulty]

    def differing(twins: Values, rows: NDArray[np.intp]) -> list[str]:
        changed = ~np.isclose(twins[rows], values[rows]).all(axis=0)
        return [prober.scene.factors[column].name for column in np.flatnonzero(changed)]

    def proposals() -> Iterator[tuple[Lookalike, int]]:
        yield from zip(prober.hints.lookalikes(values), itertools.repeat(len(values)))
        swapped = itertools.islice(
            propose_swaps(prober, values, healthy_columns()), prober.budget // _PROBES_PER_SWAP
        )
        yield from zip(swapped, itertools.repeat(len(values)))
        continuous = [
            n for n in healthy_columns() if not any(s.is_discrete for s in probes[n].supports.values())
        ]
        yield from search_twins(prober, values, continuous)

    # Proposals that have one cause, such as the symmetries of a cube, each cover some of the rows.
    for (_, _, tried), alike in itertools.groupby(
        proposals(), lambda one: (one[0].name, one[0].cause, one[1])
    ):
        twins = values.copy()
        for proposal, _ in alike:
            rows = _possible_rows(prober, probes, values, proposal.values)
            rows = rows[(twins[rows] == values[rows]).all(axis=1)]
            if not explained.issuperset(differing(proposal.values, rows)) and _some_alike(
                prober, proposal.values, rows
            ):
                twins[rows] = proposal.values[rows]
        rows = np.flatnonzero((twins != values).any(axis=1))
        names = differing(twins, rows)
        if len(names) == 1 and names[0] in faulty:
            continue
        pairs = [(np.array([values[row], twins[row]]), int(prober.samples.view[row])) for row in rows]
        if confirmed := _confirm(prober, "aliased", AffectedRows(len(rows) / tried, pairs), names):
            fraction, evidence = confirmed
            fix = _SIMULATED_FIX if prober.simulated.issuperset(names) else proposal.fix
            message = (
                f"{_array_prefix(prober)}{', '.join(names)} have other values that look the same in "
                f"{_format_percent(fraction)} of rows: {proposal.cause}. {fix}"
            )
            name = proposal.name if proposal.name in names else names[-1]
            yield Finding("aliased", name, fraction, message, tuple(names), prober.array), evidence
            explained.update(names)
            faulty.update(names)


def _some_alike(prober: Prober, twins: Values, rows: NDArray[np.intp]) -> bool:
    """Return whether any of a few of the given rows looks like its twin, at the probes' low resolution."""
    some = _rows_to_confirm(prober, rows)
    before = prober.features({name: array[some] for name, array in prober.first_observations.items()})
    after = prober.observe_features(twins[some], prober.samples.view[some])
    return bool((prober.distance(after - before) <= _CONFIRMATION_TOLERANCE).any())


def _possible_rows(
    prober: Prober, probes: Mapping[int, FactorProbe], values: Values, proposed: Values
) -> NDArray[np.intp]:
    """Return the rows whose proposed twin is far from them and has values that the config can produce."""
    samples, changed = prober.samples, ~np.isclose(proposed, values)
    possible = (changed & (np.abs(proposed - values) >= MIN_SEPARATION * np.ptp(samples.values, axis=0))).any(
        axis=1
    )
    for column in np.flatnonzero(changed.any(axis=0)).tolist():
        allowed_value = ~changed[:, column]
        for view, support in probes[column].supports.items() if column in probes else ():
            allowed_value |= (samples.view[: len(values)] == view) & support.contains(proposed[:, column])
        possible &= allowed_value
    rows = np.flatnonzero(possible)
    columns = changed[rows].any(axis=0)
    return rows[is_typical(samples, columns, proposed[rows])] if len(rows) else rows


def _linear_r2(prober: Prober) -> Iterator[tuple[str, float]]:
    """Yield each vector output with the R² of a linear regression from it to the factors.

    It uses the samples that are observed like the first view: three quarters to fit, and the rest to score.
    """
    names = [
        name
        for name, array in prober.first_observations.items()
        if name in prober.outputs
        and array.dtype.kind == "f"
        and not is_image(prober.scene.outputs[name])
        and array[0].size <= _MAX_FITTED_LENGTH
    ]
    values = prober.samples.values[prober.samples.view == 0][: prober.budget]
    cut = 3 * len(values) // 4
    names = [name for name in names if cut > max(20, 1.2 * prober.first_observations[name][0].size)]
    observed = prober.observe(values, 0) if names else {}
    for name in names:
        if not (truth := values[:, [n for n in prober.inputs_of(name) if np.ptp(values[cut:, n])]]).size:
            continue
        inputs = observed[name].reshape(len(values), -1).astype(float)
        inputs = np.column_stack([inputs - inputs.mean(axis=0), np.ones(len(values))])
        errors = inputs[cut:] @ np.linalg.lstsq(inputs[:cut], truth[:cut], rcond=1e-6)[0] - truth[cut:]
        yield name, float(np.mean(np.maximum(1 - np.mean(errors**2, axis=0) / truth[cut:].var(axis=0), 0)))


def _array_prefix(prober: Prober) -> str:
    return f"In '{prober.array}' alone, " if prober.array else ""


def _format_percent(fraction: float) -> str:
    return f"{fraction:.0%}" if fraction >= 0.01 else "under 1%"


def _format_value(factor: Factor, value: float) -> str:
    return factor.categories[int(value)] if factor.categories else f"{value:z.3g}"
