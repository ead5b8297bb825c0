"""The files of results that `bench` writes: CSV, Markdown, LaTeX, a picture and a self-contained page."""

from collections import Counter
from itertools import islice

from identbox.analysis.verdicts.verdict import Verdict
from identbox.benchmarking.charts import draw_charts
from identbox.benchmarking.overview import draw_overview
from identbox.benchmarking.plan import Plan
from identbox.benchmarking.results import RowResults, read_results, results_csv, strip_folders
from identbox.benchmarking.tables import (
    Summary,
    failures,
    group_by_variant,
    group_rows,
    notes,
    results_latex,
    results_markdown,
    seed_statuses,
    summarise,
    verdict_table,
)
from identbox.benchmarking.tasks import Store
from identbox.common.atomic import atomic_file
from identbox.execution.worker import log_tail
from identbox.reports.pages import render
from identbox.reports.tables import Table
from identbox.reports.verdicts import verdicts_html

FILES = ("results.csv", "results.md", "results.tex", "results.svg", "results.html")
_MAX_CHARTS_PER_TABLE = 48
_MAX_METRICS_WITH_DETAIL_COLUMNS = 3
_COLOUR_COUNT = 10


def write_results(plan: Plan, store: Store) -> list[RowResults]:
    """Read the results that have finished, write the files, and return the results."""
    rows = read_results(plan, store)
    overview = draw_overview(rows)
    texts = (
        results_csv(rows),
        results_markdown(plan.name, plan.description, rows),
        results_latex(plan.name, rows),
        overview.decode(),
        results_page(plan, rows, overview, store),
    )
    for name, text in zip(FILES, texts, strict=True):
        with atomic_file(store.out / name) as temporary:
            temporary.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
    return rows


def results_page(plan: Plan, rows: list[RowResults], overview: bytes, store: Store) -> str:
    """Return the content of `results.html`."""
    learners = dict.fromkeys(entry.row.learner.label for entry in rows)
    colours = {label: f"C{index % _COLOUR_COUNT}" for index, label in enumerate(learners)}
    parts = [
        {
            "title": summary.table.title,
            "table": _page_table(summary.table),
            "charts": _charts(summary, colours),
        }
        for summary in summarise(rows)
    ]
    # A learner that refuses a config has said why, so its log adds nothing.
    failed = [
        (failure, None if failure.status == "refused" else strip_folders(log_tail(store.out / failure.log)))
        for failure in failures(rows)
    ]
    return render(
        "results.html",
        title=plan.name,
        description=plan.description,
        counts=_count_cells(rows),
        verdict_table=verdict_table(rows),
        overview=overview if len(group_by_variant(rows)) > 1 else None,
        parts=parts,
        max_charts=_MAX_CHARTS_PER_TABLE,
        failures=failed,
        notes=notes(rows),
        verdicts={label: verdicts_html(verdicts) for label, verdicts in _verdicts(rows).items()},
    )


def _count_cells(rows: list[RowResults]) -> Counter[str]:
    """Return the number of cells with each status. One in several tables must be ok in all."""
    statuses: dict[tuple[str, int], str] = {}
    for entry in rows:
        for cell, status in zip(entry.row.cells, seed_statuses(entry), strict=True):
            if statuses.get(key := (entry.row.label, cell.seed), "ok") == "ok":
                statuses[key] = status
    return Counter(statuses.values())


def _page_table(table: Table) -> Table:
    """Return a table of scores with the median and the worst beside the mean, if a screen has room."""
    has_room = len(table.header) - table.key_columns <= _MAX_METRICS_WITH_DETAIL_COLUMNS
    return table.with_detail_columns() if has_room else table


def _charts(summary: Summary, colours: dict[str, str]) -> list[tuple[str, bytes]]:
    """Return each chart with its config's name. One beyond the limit shows that there are more."""
    groups = group_rows(summary.rows, lambda entry: entry.row.variant.name)
    charts = ((rows[0].row.variant.name, chart) for rows in groups for chart in draw_charts(rows, colours))
    return list(islice(charts, _MAX_CHARTS_PER_TABLE + 1))


def _verdicts(rows: list[RowResults]) -> dict[str, list[Verdict]]:
    """Return the verdicts of each config variant, for the first seed that was checked."""
    verdicts: dict[str, list[Verdict]] = {}
    for entry in rows:
        for check in entry.checks:
            if "verdicts" in check and entry.row.variant.label not in verdicts:
                verdicts[entry.row.variant.label] = [Verdict(**fields) for fields in check["verdicts"]]
    return verdicts
