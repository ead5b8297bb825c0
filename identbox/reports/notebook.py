"""The HTML that a notebook shows for a dataset, a sample, an evaluation or a score."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from identbox.common.factors import factors_from_fields
from identbox.common.formatting import format_list
from identbox.dataset.base import Dataset, Sliceable, Windows
from identbox.dataset.metadata import main_arrays, observed_names
from identbox.dataset.samples import Sample
from identbox.reports.distributions import distribution_svg
from identbox.reports.observations import observation_tag
from identbox.reports.pages import render
from identbox.reports.sheets import step_labels
from identbox.reports.tables import Table

_MAX_ROWS, _MAX_VIEWS, _MAX_FACTORS = 3, 4, 12
_MAX_CHART_ROWS = 10_000
_PICTURE_WIDTH = 96
_CHART_SIZE = (180, 72)


def to_html(value: object) -> str:
    """Return the HTML for a dataset, a sample, an evaluation or a single score."""
    if isinstance(value, Dataset):
        return _dataset_html(value)
    if isinstance(value, Sample):
        return _sample_html(value)
    return _scores_html(value)


def _dataset_html(data: Dataset) -> str:
    """Show the first rows as they are stored, before any transform."""
    names = main_arrays(observed_names(data.array_names, data.metadata), data.metadata)
    names = names or [name for name in data.array_names if name == "latents"]
    views = data.views[:_MAX_VIEWS]
    columns = [(index, name) for index in range(len(views)) for name in names]
    stored, stride = copy.copy(data), 1
    stored.transform = None
    if isinstance(stored, Sliceable) and data.metadata.transition_graph is not None:
        # A sequence may be long, so read only its first window.
        stored, stride = Windows(stored, len(views)), len(data.views) - len(views) + 1
    rows = []
    for number in range(min(len(data), _MAX_ROWS)):
        row = stored[number * stride]
        pictures = (observation_tag(row[name][view], name, _PICTURE_WIDTH) for view, name in columns)
        rows.append([number, *pictures])
        labels = [step_labels(row, view, data.metadata) for view, _ in columns]
        rows += ([name, *(each[name] for each in labels)] for name in (labels[0] if labels else ()))
    table = Table(["row", *(f"{views[view]}: {name}" for view, name in columns)], rows)
    return _render(f"{len(data):,} rows of '{data.split}'", _describe(data), tables=[table])


def _sample_html(sample: Sample) -> str:
    """Show the distribution of each factor in the first view."""
    factors = factors_from_fields(sample.factors[:_MAX_FACTORS], sample)
    columns = np.transpose(sample.values[:_MAX_CHART_ROWS, 0])
    charts = [
        (factor.name, distribution_svg({factor.name: [column]}, factor, _CHART_SIZE))
        for factor, column in zip(factors, columns, strict=False)
    ]
    title = f"A sample of {len(sample):,} rows, drawn as in {sample.views[0]}"
    return _render(title, _describe(sample), charts=charts)


def _scores_html(result: Any) -> str:
    # These import scikit-learn, which is slow, and which a dataset's display does not need.
    from identbox.reports.score_tables import counterfactual_tables, report_tables, single_score_tables
    from identbox.scoring.counterfactuals.scores import CounterfactualScore
    from identbox.scoring.evaluate import Evaluation

    if isinstance(result, Evaluation):
        tables, notes = list(report_tables(result).values()), result.notes
    elif isinstance(result, CounterfactualScore):
        tables, notes = list(counterfactual_tables(result).values()), result.notes
    else:
        tables, notes = single_score_tables(result), []
    return _render(tables=[table for table in tables if table.rows], notes=notes)


def _describe(data: Dataset | Sample) -> str:
    actions = data.metadata.action_names if isinstance(data, Dataset) else data.action_names
    names = {"Views": data.views, "Factors": data.factors, "Actions": actions}
    return " ".join(f"{kind}: {format_list(listed, limit=24)}." for kind, listed in names.items() if listed)


def _render(
    title: str = "",
    description: str = "",
    tables: Iterable[Table] = (),
    charts: Sequence[tuple[str, bytes]] = (),
    notes: Iterable[str] = (),
) -> str:
    html = render(
        "notebook.html", title=title, description=description, tables=tables, charts=charts, notes=notes
    )
    return str(html)
