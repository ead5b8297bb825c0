"""The explorer's API: it answers each of the page's requests with JSON."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from identbox.common.errors import ConfigError, IdentboxError, InputError
from identbox.common.formatting import format_list
from identbox.dataset.metadata import Metadata, possible_edges_note, selection_note
from identbox.explorer.config_source import SHEET_ROWS, SampledSource
from identbox.explorer.review import Review
from identbox.explorer.snippets import command_snippets, config_snippet
from identbox.explorer.sources import CancelCheck, Query, Source, StoredSource, Truth
from identbox.explorer.watcher import LoadedSource, SourceWatcher
from identbox.rendering.renderer import describe_settings, find_backend, typical_seconds
from identbox.reports.distributions import COLOURS, distribution_svg
from identbox.reports.equations import Rule, list_rules
from identbox.reports.graphs import count_drawn_edges, graph_svg
from identbox.reports.observations import observation_json
from identbox.reports.pages import data_url
from identbox.reports.sheets import step_labels, thumbnail

Json = dict[str, Any]

_SLOW_SECONDS, _SLOW_SHEET_ROWS = 0.1, 8
_MAX_GRAPH_NODES, _MAX_GRAPH_EDGES = 300, 1500
_MAX_CHARTS = 30
_MAX_REVIEWS = 2
_MAX_CAUSES = 3
_MAX_OUTPUT_VALUES = 4
_CHART_SIZE = (176, 66)
_BEFORE_COLOUR, _AFTER_COLOUR = "#7b8290", "#ea580c"


class StaleRequestError(Exception):
    """The page has stopped waiting for the answer, or the model has changed since the request."""


class ExplorerApi:
    """The handlers of the page's requests. Only one thread at a time may use it."""

    def __init__(self, watcher: SourceWatcher) -> None:
        self.watcher = watcher
        # Both are keyed by the model's version, which includes the seed.
        self._reviews: dict[str, Review] = {}
        self._graphs: dict[tuple[str, str | None], list[Json]] = {}

    def answer(self, topic: str, query: Query, check_cancelled: CancelCheck) -> Json:
        """Answer one request. Raise `StaleRequestError` if it is for an outdated version of the model."""
        if topic in ("state", "yaml"):  # the YAML is read from the files, so they must match the page
            self._reload()
        if topic == "state":
            return self._state(query)
        if query.version != self.watcher.version_at(query.seed):
            raise StaleRequestError
        loaded = self.watcher.load_at(query.seed)
        loaded.source.check(query)
        topics: dict[str, Callable[[LoadedSource, Query, CancelCheck], Json]] = {
            "pair": self._pair,
            "sheet": _sheet,
            "population": _population,
            "review": self._review,
            "yaml": self._yaml,
        }
        return topics[topic](loaded, query, check_cancelled)

    def close(self) -> None:
        """Stop the reviews and the renderer."""
        self._stop_reviews(keep=0)
        self.watcher.renderers.close()

    def _reload(self) -> None:
        version = self.watcher.version
        self.watcher.reload_if_changed()
        if self.watcher.version != version:
            self._stop_reviews(keep=0)
            self._graphs.clear()

    def _state(self, query: Query) -> Json:
        """Return the errors in the files, and the model if the page's is outdated. Drop a seed that fails."""
        watcher, seed = self.watcher, query.seed
        answer: Json = {"mistakes": watcher.mistakes, "model": None}
        try:
            loaded = watcher.load_at(seed)
        except (IdentboxError, OSError) as error:
            answer["notice"] = f"The seed {seed} cannot be used. {error}"
            loaded, seed = watcher.load_at(None), None
        if query.version != watcher.version_at(seed):
            answer["model"] = _describe_model(watcher, loaded) | {"version": watcher.version_at(seed)}
        return answer | {"seed": seed}

    def _stop_reviews(self, keep: int) -> None:
        while len(self._reviews) > keep:
            self._reviews.pop(next(iter(self._reviews))).stop()

    def _review(self, loaded: LoadedSource, query: Query, check_cancelled: CancelCheck) -> Json:
        if query.version not in self._reviews:
            self._stop_reviews(keep=_MAX_REVIEWS - 1)
            self._reviews[query.version] = Review(loaded.source.subject)
        outcome = self._reviews[query.version].outcome
        if isinstance(outcome, ConfigError):
            raise outcome.with_traceback(None)
        return outcome or {"html": None}

    def _yaml(self, loaded: LoadedSource, query: Query, check_cancelled: CancelCheck) -> Json:
        if not isinstance(loaded.source, SampledSource) or loaded.source.has_tables:
            raise InputError("these rows come from a file, so no config makes them.")
        return {"yaml": config_snippet(loaded, query, self.watcher.path)}

    def _pair(self, loaded: LoadedSource, query: Query, check_cancelled: CancelCheck) -> Json:
        """Return a row and its counterfactual, for the group of views that contains the chosen view."""
        source, row = loaded.source, query.row
        if query.seek:
            found = source.find(query, query.seek, 1, check_cancelled) or source.find(
                query, -query.seek, 1, check_cancelled
            )
            if not found:
                return {"row": None}
            row = found[0]
        if row >= source.subject.sizes[query.split]:
            raise InputError(f"the split '{query.split}' has no row {row:,}.")
        first = query.view - query.view % source.views_at_once
        views = range(first, len(source.metadata.view_names))[: source.views_at_once]
        answer: Json = {"row": row, "first": first}
        if not (query.has_factual and row == query.row):
            truth = source.truth(query, row, False)
            answer["factual"] = self._describe_row(source, query, row, views, truth, check_cancelled)
            answer["factual"]["graphs"] = self._graphs_for(source, query, answer["factual"]["environment"])
        if isinstance(source, StoredSource):
            return answer | {"passes": source.passes(query, row)}
        answer["counterfactual"] = None
        if query.intervenes:
            try:
                side = self._describe_row(
                    source, query, row, views, source.truth(query, row, True), check_cancelled
                )
            except InputError as error:
                mistakes = _explain_failure(
                    source, query, error, lambda reduced: source.truth(reduced, row, True)
                )
                return answer | {"mistakes": mistakes}
            graphs = self._graphs_for(source, query, query.environment) if query.environment else None
            answer["counterfactual"] = side | {"graphs": graphs}
        return answer | {"commands": command_snippets(loaded, query, self.watcher.reference)}

    def _describe_row(
        self, source: Source, query: Query, row: int, views: range, truth: Truth, check_cancelled: CancelCheck
    ) -> Json:
        selected = slice(views.start, views.stop)
        return {
            "values": truth.values[selected].tolist(),
            "targets": truth.targets[selected].tolist(),
            "offsets": truth.offsets[selected].tolist(),
            "labels": [_step_labels(truth, view, source.metadata) for view in views],
            "environment": source.metadata.environment_names[truth.environment]
            if truth.environment >= 0
            else None,
            "shown": [
                {
                    name: observation_json(array)
                    for name, array in _observed(source, query, row, view, truth, check_cancelled)
                }
                for view in views
            ],
        }

    def _graphs_for(self, source: Source, query: Query, environment: str | None) -> list[Json]:
        if (key := (query.version, environment)) not in self._graphs:
            self._graphs[key] = list(_graphs(source.metadata, environment))
        return self._graphs[key]


def _step_labels(truth: Truth, step: int, metadata: Metadata) -> list[tuple[str, str]]:
    """Return the name and the value of everything that led to a step, including a dynamics' outputs."""
    labels = step_labels(truth.steps, step, metadata)
    for name in [name for name in truth.steps if name not in ("actions", *labels)]:
        output = truth.steps[name][step]
        if output.dtype == bool and output.ndim:  # list where it is true, and a symmetric pair once
            is_symmetric = output.ndim == 2 and np.array_equal(output, output.T)
            places = np.argwhere(np.triu(output) if is_symmetric else output).tolist()
            labels[name] = format_list("-".join(map(str, place)) for place in places) or "none"
        else:
            labels[name] = " ".join(f"{value:z.3g}" for value in output.ravel()[:_MAX_OUTPUT_VALUES].tolist())
            labels[name] += " …" if output.size > _MAX_OUTPUT_VALUES else ""
    return list(labels.items())


def _explain_failure(
    source: Source, query: Query, error: InputError, attempt: Callable[[Query], object]
) -> list[Json]:
    """Describe a failure by the sliders or the environment that cause it, since the config is valid."""
    without = {}
    for name, value in query.do.items():
        categories = source.variables[source.names.index(name)].categories
        shown = categories[int(value)] if value in range(len(categories)) else f"{value:.10g}"
        others = {other: held for other, held in query.do.items() if other != name}
        without[f"the slider {name} = {shown}"] = replace(query, do=others, dragged=None)
    if query.environment:
        without[f"the environment {query.environment}"] = replace(query, environment=None, dragged=None)

    def works(reduced: Query) -> bool:
        try:
            attempt(reduced)
        except InputError:
            return False
        return True

    responsible = [control for control, reduced in without.items() if works(reduced)] or list(without)
    causes = [p.cause.strip() for p in error.problems] if isinstance(error, ConfigError) else [str(error)]
    advice = "Change or release it." if len(responsible) == 1 else "Change or release them."
    return [{"message": f"With {' and '.join(responsible)}: {' '.join(causes[:_MAX_CAUSES])} {advice}"}]


def _observed(
    source: Source, query: Query, row: int, view: int, truth: Truth, check_cancelled: CancelCheck
) -> list[tuple[str, NDArray]]:
    """Return a view's observations, or its latents if there are none."""
    check_cancelled()
    observed = source.observe(query, row, view, truth)
    return list(observed.items()) or [("latents", truth.values[view, : len(source.metadata.factor_names)])]


def _sheet(loaded: LoadedSource, query: Query, check_cancelled: CancelCheck) -> Json:
    """Return the thumbnails from a row on, and the rows at which the sheets before and after it start."""
    source, count = loaded.source, _sheet_rows(loaded.source)
    rows = source.find(query, 1, count + 1, check_cancelled) or sorted(
        source.find(query, -1, count, check_cancelled)
    )
    earlier = (
        source.find(replace(query, row=rows[0] - 1), -1, count, check_cancelled) if rows and rows[0] else []
    )
    tiles = []
    for row in rows[:count]:
        try:
            truth = source.truth(replace(query, dragged=None), row, True)
            (_, observation), *_ = _observed(source, query, row, query.view, truth, check_cancelled)
            tiles.append({"row": row, **observation_json(thumbnail(observation))})
        except InputError:
            tiles.append({"row": row, "text": "fails"})
    return {
        "tiles": tiles,
        "earlier": earlier[-1] if earlier else None,
        "later": rows[count] if len(rows) > count else None,
    }


def _sheet_rows(source: Source) -> int:
    if isinstance(source, SampledSource) and source.settings:
        is_slow = typical_seconds(source.config.scene, source.settings) > _SLOW_SECONDS
        return _SLOW_SHEET_ROWS if is_slow else SHEET_ROWS
    return SHEET_ROWS


def _population(loaded: LoadedSource, query: Query, check_cancelled: CancelCheck) -> Json:
    """Return the charts of the distributions, with those that have changed first."""
    source, view, mistakes = loaded.source, query.view, []
    is_config = isinstance(source, SampledSource)
    try:
        before, after, passing = source.population(query, check_cancelled)
    except ConfigError as error:
        before, after, passing = source.population(replace(query, do={}, environment=None), check_cancelled)
        mistakes = _explain_failure(
            source, query, error, lambda reduced: source.population(reduced, check_cancelled)
        )
    chosen = [n for n, name in enumerate(source.names) if query.search.lower() in name.lower()]
    moved = {
        n for n in chosen if after is not None and not np.array_equal(before[:, view, n], after[:, view, n])
    }
    chosen.sort(key=lambda n: (source.names[n] not in {*query.do, *query.filters}, n not in moved))
    groups = {"factual" if is_config else "all": before}
    groups |= {} if after is None else {"counterfactual" if is_config else "filtered": after}
    splits = source.splits(view)
    columns: list[tuple[dict[str, NDArray], tuple[str, ...]]] = [(groups, (_BEFORE_COLOUR, _AFTER_COLOUR))]
    if len(splits) > 1:
        columns.append((splits, COLOURS))

    def chart(index: int, rows: dict[str, NDArray], colours: tuple[str, ...]) -> str:
        variable = source.variables[index]
        lines = [values[:, view, index] for values in rows.values()]
        panels = {variable.name: lines[:1] if rows is groups and index not in moved else lines}
        return data_url(distribution_svg(panels, variable, _CHART_SIZE, colours), "svg+xml")

    return {
        "legends": [list(zip(rows, colours, strict=False)) for rows, colours in columns],
        "charts": [
            {"name": source.names[n], "images": [chart(n, *column) for column in columns]}
            for n in chosen[:_MAX_CHARTS]
        ],
        "more": max(0, len(chosen) - _MAX_CHARTS),
        "rows": len(before),
        "passing": passing,
        "mistakes": mistakes,
    }


def _graphs(metadata: Metadata, environment: str | None) -> Iterator[Json]:
    """Yield the causal graphs, with the edges that the environment cuts."""
    graphs = {"": (metadata.graph, metadata.environment_graphs)}
    if metadata.transition_graph is not None:
        first_step = graphs[""]
        graphs = {"A time step": (metadata.transition_graph, metadata.environment_transition_graphs or {})}
        if any(metadata.graph.values()):
            graphs["The first step"] = first_step
    for title, (original, changed) in graphs.items():
        is_step = original is metadata.transition_graph
        if not original:
            yield {"title": "No causal graph is known.", "svg": ""}
        elif (
            len(original) > _MAX_GRAPH_NODES
            or count_drawn_edges(original, metadata, is_step) > _MAX_GRAPH_EDGES
        ):
            yield {"title": "The graph is too large to draw. 'identbox check' lists it.", "svg": ""}
        else:
            svg = graph_svg(changed.get(environment or "", original), metadata, original, is_step)
            caveat = f". {possible_edges_note(metadata.dynamics)}" if is_step and metadata.dynamics else ""
            yield {"title": title + caveat, "svg": svg}
    if metadata.split_conditions:
        yield {"title": selection_note(metadata.split_conditions), "svg": ""}


def _describe_model(watcher: SourceWatcher, loaded: LoadedSource) -> Json:
    """Return what the page needs in order to build its controls."""
    source, metadata = loaded.source, loaded.source.metadata
    rules: dict[str, list[Json]] = {}
    for rule in list_rules(metadata):
        rules.setdefault(rule.variable, []).append(vars(rule))
    if isinstance(source, SampledSource) and (engine := source.config.model.engine):
        for name in source.hidden_names[len(metadata.hidden_names) :]:
            rules[name] = [vars(Rule(name, "model", "default", f"{engine.defaults[name]:g}", "", (), True))]
    kinds = dict.fromkeys(source.hidden_names, "hidden") | dict.fromkeys(
        metadata.action_names or (), "action"
    )
    # A world's actions and hidden causes are listed first, before the many variables that they move.
    causes = set(metadata.hidden_names) - set(metadata.possible_edges or metadata.hidden_names)
    ranks = dict.fromkeys(causes, 1) | dict.fromkeys(metadata.action_names or (), 0)
    model = {
        "name": watcher.path.name,
        "description": metadata.description,
        "warnings": loaded.warnings,
        # As text, since JavaScript's numbers hold only 53 bits.
        "seed": None if metadata.seed is None else str(metadata.seed),
        "splits": list(source.subject.sizes.items()),
        "environments": metadata.environment_names,
        "views": metadata.view_names,
        "views_at_once": source.views_at_once,
        "fps": metadata.fps,
        "has_actions": bool(metadata.actions),
        "has_dynamics": bool(metadata.dynamics),
        "sheet_rows": _sheet_rows(source),
        "is_sequence": metadata.transition_graph is not None,
        "burn_in": metadata.burn_in or 0,
        "is_dataset": not isinstance(source, SampledSource),
        "has_tables": isinstance(source, SampledSource) and source.has_tables,
        "variables": [
            {
                "name": variable.name,
                "kind": kinds.get(variable.name, variable.kind),
                "rank": ranks.get(variable.name, 2),
                "categories": variable.categories,
                "rules": rules.get(variable.name, []),
                **source.sliders[variable.name]._asdict(),
            }
            for variable in source.variables
        ],
    }
    if isinstance(source, SampledSource) and source.settings:
        model["renderer"] = describe_settings(source.config.scene, source.settings)
        model["slow_start"] = find_backend(source.config.scene, source.settings.renderer).slow_start_notice
    return model
