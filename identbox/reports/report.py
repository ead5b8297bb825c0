"""The HTML report on a config or a dataset. Its layout is in `templates/report.html`."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from identbox.common.errors import IdentboxError
from identbox.common.factors import factors_from_fields
from identbox.common.formatting import format_list
from identbox.dataset.metadata import Metadata, as_text, possible_edges_note, selection_note
from identbox.reports.charts import correlation_chart
from identbox.reports.distributions import COLOURS, distribution_svg
from identbox.reports.equations import Rule, list_rules
from identbox.reports.graphs import graph_svg
from identbox.reports.pages import note, render
from identbox.reports.sheets import Row, views_sheet
from identbox.reports.subject import Subject
from identbox.reports.verdicts import ReviewHtml, review_config

_MAX_FACTORS = 24
_MAX_GRAPH_NODES = 80
_MAX_GRAPHS = 12
_MAX_EQUATION_LINES = 40
_MAX_VIEWS = 3
_TILES_PER_LINE = 4
_CHART_SIZE = (190, 130)
_HEADINGS = {
    "model": "Model",
    "environment": "Environments",
    "offset": "Offsets",
    "do": "Intervention on every row",
    "policy": "Policies of the actions",
}


class _Section(NamedTuple):
    """The content of one section of the page: notes, then entries that each have a title."""

    notes: list[str]
    entries: list[tuple[str, Any]]


def html_report(subject: Subject, split: str) -> str:
    """Return the report as one self-contained page. Its pictures show the first rows of `split`."""
    metadata = subject.metadata
    # Half as wide as a sheet that stands alone, so that a browser need not shrink its labels.
    shown = {name: rows[: max(2, len(rows) // 2)] for name, rows in subject.sheet_rows(split).items()}
    views_sheet(subject.name, split, metadata, shown, _TILES_PER_LINE).save(sheet := io.BytesIO(), "PNG")
    sizes = ", ".join(f"{name} {rows:,}" for name, rows in subject.sizes.items())
    seed = "" if metadata.seed is None else f" Seed: {metadata.seed}."
    return render(
        "report.html",
        title=subject.name,
        description=metadata.description,
        summary=f"Rows: {sizes}. Views: {format_list(metadata.view_names, limit=24)}.{seed}",
        review=_review(subject),
        graphs=_graphs(metadata),
        equations=_equations(metadata),
        sheet=sheet.getvalue(),
        captions={name: _captions(rows, metadata.view_names) for name, rows in shown.items()},
        distributions=_distributions(subject),
        legend=[
            (colour, f"{label} ({len(rows):,} rows)")
            for colour, (label, rows) in zip(COLOURS, subject.groups.items(), strict=False)
        ],
        correlations=_correlations(subject),
        config=metadata.config,
    )


def _review(subject: Subject) -> ReviewHtml:
    try:
        return review_config(subject.config) if subject.config else ReviewHtml()
    except IdentboxError as error:
        if subject.file is None:
            raise
        return ReviewHtml(note(f"The stored config cannot be checked here: {error}"))


def _graphs(metadata: Metadata) -> _Section:
    """Draw the model's graph, that of each environment that changes it, and that of a time step."""
    model, hidden = metadata.graph, metadata.hidden_names
    if not model:
        return _Section([], [])
    if len(model) > _MAX_GRAPH_NODES:
        too_large = f"The graph has {len(model)} variables, too many to draw. 'identbox check' lists it."
        return _Section([too_large], [])
    changed = [(name, graph) for name, graph in metadata.environment_graphs.items() if graph != model]
    notes = []
    if len(changed) > _MAX_GRAPHS:
        notes.append(f"{len(changed)} environments change the graph. The first {_MAX_GRAPHS} are drawn.")
    if metadata.split_conditions:
        notes.append(selection_note(metadata.split_conditions))
    if hidden:
        notes.append("Dashed variables are hidden: stored, but not rendered by the scene.")
    if metadata.actions:
        notes.append("Green nodes are actions.")
    if metadata.dynamics:
        notes.append(f"Dashed edges are only possible. {possible_edges_note(metadata.dynamics)}")
    if changed:
        notes.append("Dotted edges are cut.")
    drawings = [("Model", graph_svg(model, metadata))]
    drawings += [(f"Environment {name}", graph_svg(g, metadata, model)) for name, g in changed[:_MAX_GRAPHS]]
    if metadata.transition_graph:
        drawings.append(("A time step", graph_svg(metadata.transition_graph, metadata, is_step=True)))
    return _Section(notes, list(drawings))


def _equations(metadata: Metadata) -> _Section:
    """List the equations under headings, each with whether the top-level `do` replaces it."""
    rules = list_rules(metadata)
    replaced = {rule.variable for rule in rules if _is_top_level_do(rule) and rule.replaces}
    by_heading: dict[str, dict[str, bool]] = {}
    for rule in sorted(rules, key=lambda rule: not _is_top_level_do(rule)):
        operator = "+=" if rule.kind == "offset" else "="
        line = f"{rule.span or rule.variable} {operator} {rule.expression}"
        if rule.label and rule.kind not in ("model", "transition", "policy") and not _is_top_level_do(rule):
            line = f"{rule.label}: {line}"
        # A view's changes and offsets apply after the top-level `do`, so it does not replace them.
        applies_before_do = rule.kind not in ("do", "offset") and rule.views is None
        heading = "Views" if rule.views is not None else _HEADINGS.get(rule.kind, "A time step")
        lines = by_heading.setdefault(heading, {})
        # The variables of a vector share a line. It is struck out only if all of them are replaced.
        lines[line] = lines.get(line, True) and applies_before_do and rule.variable in replaced
    outcomes = {"reward": metadata.reward, "terminated": metadata.terminated}
    if lines := {f"{name} = {text}": False for name, text in outcomes.items() if text}:
        by_heading["Outcomes of a step"] = lines
    entries = []
    for heading, lines in by_heading.items():
        shown = list(lines.items())
        if heading in ("Environments", "Offsets") and len(shown) > _MAX_EQUATION_LINES:
            shown[_MAX_EQUATION_LINES:] = [(f"... and {len(shown) - _MAX_EQUATION_LINES:,} more", False)]
        entries.append((heading, shown))
    notes = ["An equation that the intervention replaces is struck out."] if replaced else []
    return _Section(notes, entries)


def _is_top_level_do(rule: Rule) -> bool:
    return rule.kind == "do" and rule.views is None


def _captions(rows: Sequence[Row], views: Sequence[str]) -> list[str]:
    """Return a line for each observation that is text."""
    return [
        f"row {number}, {view}: {as_text(np.asarray(caption)).item()}"
        for number, (_, observations) in enumerate(rows)
        for view, caption in zip(views, observations, strict=False)
        if caption.dtype.kind == "S"
    ]


def _distributions(subject: Subject) -> _Section:
    """Draw each factor's histograms, with a panel for each view and a colour for each group of rows."""
    metadata = subject.metadata
    groups = list(subject.groups.values())[: len(COLOURS)]
    view_count = len(metadata.view_names)
    views = list(range(view_count)) if view_count <= _MAX_VIEWS else [0, 1, view_count - 1]
    if subject.file:
        source = "a random sample of the file's rows"
    else:
        source = "rows drawn from the config, whatever the splits' sizes"
    notes = [f"From {source}. A vertical line is a constant."]
    if len(metadata.factor_names) > _MAX_FACTORS:
        notes.append(f"The charts show the first {_MAX_FACTORS} of {len(metadata.factor_names)} factors.")
    if len(subject.groups) > len(groups):
        total = len(subject.groups)
        notes.append(f"The charts show the first {len(groups)} of {total} splits and environments.")
    factors = factors_from_fields(metadata.factor_names[:_MAX_FACTORS], metadata) if groups else []
    charts = []
    for column, factor in enumerate(factors):
        panels = {
            f"{factor.name} in {metadata.view_names[view]}": [latents[:, view, column] for latents in groups]
            for view in views
        }
        charts.append((factor.name, distribution_svg(panels, factor, _CHART_SIZE)))
    return _Section(notes, charts)


def _correlations(subject: Subject) -> _Section:
    """Draw the factors' correlations in each group of rows, and between the first two views."""
    views, names = subject.metadata.view_names, subject.metadata.factor_names[:_MAX_FACTORS]
    groups = list(subject.groups.items())[: len(COLOURS)]
    comparisons = [(label, latents[:, 0], latents[:, 0]) for label, latents in groups]
    if len(views) > 1 and groups:
        _, latents = groups[0]
        comparisons.append((f"{views[0]} (rows) against {views[1]}", latents[:, 0], latents[:, 1]))
    charts = []
    for title, *sides in comparisons:
        rows, columns = (dict(zip(names, side.T, strict=False)) for side in sides)
        if chart := correlation_chart(title, rows, columns):
            charts.append((title, chart))
    notes = [f"Pearson's r within {views[0]}, and across views. Constant factors are left out."]
    return _Section(notes, charts)
