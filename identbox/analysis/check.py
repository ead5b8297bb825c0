"""The report of `identbox check`: a config's graphs, statistics, audit and verdicts."""

import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from identbox.analysis.audit import Audit, Finding, try_audit
from identbox.analysis.statistics import Moments, ObservationSet, SetSharing, Sharing, is_simulated
from identbox.analysis.verdicts.settings import judge_config
from identbox.analysis.verdicts.verdict import Verdict
from identbox.common.errors import IdentboxWarning
from identbox.common.plugins import PluginError
from identbox.config.loader import Config
from identbox.dataset.identity import make_observer, observer_inputs
from identbox.dataset.rerender import observations_match
from identbox.rendering.composite import plugin_scene_names
from identbox.rendering.observer import render_rows
from identbox.rendering.renderer import quickest_renderer
from identbox.scm.graphs import causal_graph, environment_graphs, possible_edges, transition_graph
from identbox.scm.mechanisms import Graph
from identbox.scm.model import Model, Split
from identbox.scm.sampling import (
    Arrays,
    probe_rows,
    reusing_first_rows,
    sample_rows,
    sample_splits,
    values_per_row,
)
from identbox.scm.views import block_length

_MAX_VALUES_CHECKED = 50_000_000
_MAX_ROWS_CHECKED = 1_000_000
# In a small split, two views could agree on a factor by chance. So this many more rows are drawn from its
# distribution.
_PROBE_ROWS = 4000
_ROWS_OBSERVED = 4


@dataclass(frozen=True)
class SplitSummary:
    """The size of a split, and the statistics of its factors over the rows that were checked."""

    rows: int
    rows_checked: int
    environments: list[str]
    # factor -> min, max, mean, std -> a value for each view
    factors: dict[str, dict[str, NDArray[np.float64]]]
    where: str | None = None


@dataclass(frozen=True)
class ViewPair:
    """Two views, and the factors that they share."""

    views: tuple[str, str]
    shared: list[str]  # equal on every row, and not constant


@dataclass(frozen=True)
class CheckReport:
    """Everything that `check` reports about a config. Its fields are the keys of `check --json`."""

    name: str
    description: str
    scene: str
    views: list[str]
    hidden: list[str]
    graph: Graph
    environment_graphs: dict[str, Graph]
    transition_graph: Graph | None
    splits: dict[str, SplitSummary]
    pairs: list[ViewPair]
    # The variables that each observation sees, by the name of the scene's or the modality's first array.
    sees: dict[str, list[str]]
    sets: list[ObservationSet]
    verdicts: list[Verdict]
    warnings: list[str]
    findings: list[Finding] | None = None  # None if the audit did not run
    linear_r2: dict[str, float] = field(default_factory=dict)  # for each output that is a vector
    actions: list[str] = field(default_factory=list)
    dynamics: str | None = None
    # The edges of `transition_graph` that the dynamics only declares.
    possible_edges: Graph | None = None


@reusing_first_rows()
def check_config(config: Config, audit: Callable[[Config], Audit | None] | None = try_audit) -> CheckReport:
    """Sample a config, audit its scene and judge its identifiability.

    Pass `audit=None` to skip the audit. Raise `ConfigError` if a sampled row is invalid.
    """
    model = config.model
    shape = (len(model.view_names), len(model.factors))
    max_rows = max(1, min(_MAX_ROWS_CHECKED, _MAX_VALUES_CHECKED // values_per_row(model)))
    max_rows = max(1, min(max_rows, model.affordable_rows(len(model.splits) * max_rows) // len(model.splits)))
    moments, sharing = {name: Moments(*shape) for name in model.splits}, Sharing(*shape)
    sets = SetSharing(config)

    def consume(split: Split, start: int, arrays: Arrays) -> None:
        moments[split.name].add(arrays["latents"])
        sharing.add(arrays["latents"])
        sets.add(arrays)

    probed: dict[Hashable, Split] = {}
    for split in model.splits.values():
        probed.setdefault(split.distribution, split)
    probe_size = max_rows if model.engine else max(min(_PROBE_ROWS, max_rows // 10), 1)
    if model.timeline and not model.engine:  # one pass over the steps then serves the split and its probe
        probe_rows(model, next(iter(probed.values())), min(probe_size, block_length(model)))
    sample_splits(model, consume, max_rows)
    _check_first_steps(model, max_rows)
    _check_scene(config)
    audited = audit(config) if audit else None
    overall = Moments(*shape)
    for split in probed.values():
        if model.engine and split.size >= max_rows:
            continue  # no more rows are affordable, and no verdict needs them
        probe = probe_rows(model, split, probe_size)
        if len(probe["latents"]):
            sharing.add(probe["latents"])
            sets.add(probe)
            overall.add(probe["latents"])
        del probe
    views, equal, varying = model.view_names, sharing.equal(), ~sharing.constant
    factors = np.array(list(model.factors), object)
    varying &= ~is_simulated(model, list(model.factors))
    differing = {name for same in equal.values() for name in factors[~same]}
    unshared = [name for name in model.blocks.get("content", ()) if name in differing]
    messages = [f"the block 'content' differs between views, in {', '.join(unshared)}."] if unshared else []
    spans = dict(zip(model.factors, overall.high.max(axis=0) - overall.low.min(axis=0), strict=True))
    findings = audited.findings if audited else None
    verdicts = judge_config(config, spans, audited)
    return CheckReport(
        name=config.name,
        description=config.description,
        scene=config.scene.config_origin.type,
        views=list(views),
        hidden=list(model.hidden),
        graph=causal_graph(model),
        environment_graphs=environment_graphs(model),
        transition_graph=transition_graph(model),
        splits={name: _summarise_split(config, split, moments[name]) for name, split in model.splits.items()},
        pairs=[
            ViewPair((views[a], views[b]), factors[same & varying[a]].tolist())
            for (a, b), same in equal.items()
        ],
        sees=sets.sees,
        sets=sets.sets(),
        verdicts=verdicts,
        warnings=messages,
        findings=findings,
        linear_r2=audited.linear_r2 if audited else {},
        actions=list(model.timeline.actions) if model.timeline else [],
        dynamics=model.engine.name if model.engine else None,
        possible_edges=possible_edges(model),
    )


def _summarise_split(config: Config, split: Split, moments: Moments) -> SplitSummary:
    model = config.model
    columns = {"min": moments.low, "max": moments.high, "mean": moments.mean, "std": moments.std}
    factors = {
        factor: {key: column[:, index] for key, column in columns.items()}
        for index, factor in enumerate(model.factors)
    }
    return SplitSummary(
        split.size,
        moments.rows,
        [model.environments[e].name for e in split.environments],
        factors,
        model.conditions.get(split.name),
    )


def _check_first_steps(model: Model, rows_checked: int) -> None:
    """Simulate one step of more rows than can be simulated whole. Most faults, such as overlaps, show."""
    if not (model.timeline and model.engine):
        return
    # A condition reads all steps.
    splits = {
        name: s for name, s in model.splits.items() if s.size > rows_checked and not (s.where or s.table)
    }
    short = replace(
        model, timeline=replace(model.timeline, steps=min(2, model.timeline.steps)), splits=splits
    )
    if splits:
        sample_splits(short, max_rows=max(1, short.affordable_rows(_MAX_ROWS_CHECKED) // len(splits)))


def _check_scene(config: Config) -> None:
    """Warn about the scene's renderer problems, and raise if a plug-in scene is not deterministic."""
    scene, name = config.scene, " or ".join(plugin_scene_names(config.scene))
    for problem in scene.audit_probe().renderer_problems():
        warnings.warn(str(problem), IdentboxWarning, stacklevel=2)
    if not name:  # the test suite covers the built-in scenes
        return
    split = next(iter(config.model.splits.values()))
    observer, settings = make_observer(config), quickest_renderer(scene)
    first_rows = sample_rows(config.model, split, 0, min(split.size, _ROWS_OBSERVED))
    latents = observer_inputs(config, first_rows)[:, :2]
    together, alone = (render_rows(scene, observer, rows, settings) for rows in (latents, latents[-1:]))
    if not all(observations_match(output, together[output][-1:], array) for output, array in alone.items()):
        raise PluginError(
            "scene",
            name,
            "observes the same row differently twice.\n  A row may depend on its factors alone.",
        )
