"""The picture of a whole suite: a heat map of the median score of each learner on each config."""

import math
import statistics
from collections.abc import Iterable

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from identbox.benchmarking.results import RowResults
from identbox.benchmarking.tables import group_by_variant, learner_role, metric_column
from identbox.common.formatting import shorten
from identbox.reports.charts import CHART_STYLE, figure_svg

_MAX_CONFIGS, _MAX_LEARNERS = 60, 30
_OBSERVATIONS = "observations"
_ROLES = ("", "floor", "ceiling")
_INCOMPLETE = "*"


def _median(values: Iterable[float]) -> float:
    known = [value for value in values if not math.isnan(value)]
    return statistics.median(known) if known else math.nan


def _medians(rows: list[RowResults]) -> dict[str, tuple[float, str]]:
    """Return each learner's median on one config's first metric, and a mark if it lacks seeds."""
    metric, found, raw = rows[0].row.metrics[0], {}, dict[int, float]()
    for entry in rows:
        if results := entry.results.get(metric.label):
            scores = [result.value for result in results if result.status == "ok"]
            found[_heading(entry)] = _median(scores), _INCOMPLETE if len(scores) < len(results) else ""
            raw |= {result.seed: result.raw for result in results if not math.isnan(result.raw)}
    # For a graph or a prediction, `raw` is another floor.
    return found if metric.needs else found | {_OBSERVATIONS: (_median(raw.values()), "")}


def _heading(entry: RowResults) -> str:
    role = learner_role(entry)
    return f"{entry.row.learner.label} ({role})" if role else entry.row.learner.label


@matplotlib.rc_context({**CHART_STYLE, "svg.fonttype": "none", "svg.hashsalt": "overview"})
def draw_overview(rows: list[RowResults]) -> bytes:
    """Return an SVG with a line for each config and a column for each learner. Darker is better."""
    all_groups = group_by_variant(rows)
    groups = all_groups[:_MAX_CONFIGS]
    by_role = sorted(
        (entry for group in groups for entry in group), key=lambda e: _ROLES.index(learner_role(e))
    )
    learners = list(dict.fromkeys(map(_heading, by_role)))
    headings = [*learners[:_MAX_LEARNERS], _OBSERVATIONS]
    figure = Figure(figsize=(4 + 0.4 * len(headings), 1.7 + 0.25 * len(groups)), layout="constrained")
    axes, shades, labels = figure.subplots(), np.full((len(groups), len(headings)), np.nan), []
    for y, group in enumerate(groups):
        column, medians = metric_column(group[0].row.metrics[0]), _medians(group)
        labels.append(f"{shorten(group[0].row.variant.label, 50)}: {shorten(column.title, 40)}")
        top = max([1, *(value for value, _ in medians.values() if not math.isnan(value))])
        for x, heading in enumerate(headings):
            value, mark = medians.get(heading, (math.nan, ""))
            if math.isnan(value):
                continue
            fraction = max(value / top, 0)
            shade = {True: fraction, False: 1 - fraction, None: 0}[column.higher_is_better]
            shades[y, x] = shade**2  # good scores differ more than poor ones
            text = "< -1" if value < -1 else column.format(value)
            colour = "white" if shades[y, x] > 0.6 else "black"
            axes.text(x, y, text + mark, ha="center", va="center", color=colour, fontsize=7)
    edges = (np.arange(count + 1) - 0.5 for count in shades.shape[::-1])
    axes.pcolormesh(*edges, shades, cmap="Blues", vmin=-0.1, vmax=1, edgecolors="white", linewidth=1)
    axes.set_xticks(range(len(headings)), [shorten(name, 30) for name in headings], rotation=60, ha="left")
    axes.set_yticks(range(len(groups)), labels)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    axes.invert_yaxis()
    notes = {
        "Medians over the seeds. Darker is better.": True,
        f"{_INCOMPLETE} Lacks some seeds.": any(text.get_text().endswith(_INCOMPLETE) for text in axes.texts),
        "Only the first configs and learners fit.": len(all_groups) > len(groups)
        or len(learners) >= len(headings),
    }
    axes.set_xlabel(" ".join(note for note, applies in notes.items() if applies))
    return figure_svg(figure)
