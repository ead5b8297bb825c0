"""A suite's tables of scores and of verdicts and times, with its failures and notes."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from identbox.benchmarking.methods import PREDICTIONS, Metric
from identbox.benchmarking.results import BLANK, Result, RowResults, summarise_verdicts
from identbox.benchmarking.variants import ConfigVariant
from identbox.common.formatting import format_count, format_list, plural, shorten
from identbox.reports.comparison import FLOORS, NO_VALUE, RANGE_CLASS, TIE_RULE, Column, best_with_ties
from identbox.reports.latex_tables import latex_tables
from identbox.reports.tables import Cell, Table, as_cell, escape_markdown
from identbox.scoring.metrics.scores import mean_ignoring_nan

_MAX_ROWS_NAMED = 4
_AT_FLOOR = "†"

_Rows = list[list[object]]


@dataclass(frozen=True)
class Summary:
    """One table of scores, and the suite's rows that it shows. These all have the same metrics."""

    rows: list[RowResults]
    table: Table


def group_rows(rows: Iterable[RowResults], key: Callable[[RowResults], Hashable]) -> list[list[RowResults]]:
    """Return the rows that have the same key, in the order in which the keys first occur."""
    groups: dict[Hashable, list[RowResults]] = {}
    for entry in rows:
        groups.setdefault(key(entry), []).append(entry)
    return list(groups.values())


def group_by_variant(rows: Iterable[RowResults]) -> list[list[RowResults]]:
    """Return the rows of each config variant."""
    return group_rows(rows, lambda entry: entry.row.variant.label)


def metric_column(metric: Metric) -> Column:
    """Return how the tables and charts show a metric."""
    name = metric.title if metric.part is None else f"{metric.title} ({metric.part})"
    return Column(name, metric.higher_is_better, metric.decimals)


def learner_role(entry: RowResults) -> str:
    """Return "ceiling" or "floor", or an empty string for a learner that competes."""
    if {"latents", "hidden"} & set(entry.supervision.split(", ")):
        return "ceiling"
    return "floor" if entry.row.learner.is_floor else ""


def summarise(rows: list[RowResults]) -> list[Summary]:
    """Return a table of scores for each list of metrics."""
    groups = group_rows(rows, lambda entry: tuple(entry.results))
    return [Summary(group, _score_table(group)) for group in groups]


def _score_table(rows: list[RowResults]) -> Table:
    seed_counts = {len(entry.row.cells) for entry in rows}
    keys = ["Learner", "Supervision", "Codes", *(["Seeds"] if len(seed_counts) > 1 else [])]
    columns = {metric.label: metric_column(metric) for metric in rows[0].row.metrics}
    body: _Rows = []
    rules, headings, floors = [], {}, set[str]()
    for group in group_by_variant(rows):
        headings[len(body)] = _heading(group[0].row.variant)
        by_role: dict[str, _Rows] = {"": [], "floor": [], "ceiling": []}
        scores = zip(*(_score_cells(group, *item) for item in columns.items()), strict=True)
        for entry, cells in zip(group, scores, strict=True):
            by_role[learner_role(entry)].append([*_key_cells(entry)[: len(keys)], *cells])
        floor_cells = _floor_cells(group, columns)
        floors.update(floor_cells)
        references = [
            *(_spanning_row(FLOORS[floor].label, len(keys), cells) for floor, cells in floor_cells.items()),
            *by_role["floor"],
            *by_role["ceiling"],
            *_published_rows(group, len(keys)),
        ]
        body += by_role[""]
        rules.append(len(body))
        body += references
    header: list[object] = [*keys]
    for index, column in enumerate(columns.values(), len(keys)):
        has_details = any(as_cell(row[index]).details for row in body)
        header.append(Cell(column.title, details=("median", "worst") if has_details else ()))
    all_cells = [as_cell(cell) for row in body for cell in row]
    return Table(
        header,
        body,
        "ll" + "c" * (len(keys) - 2) + "l" * len(columns),
        rules,
        headings,
        key_columns=len(keys),
        title=f"{_list_names(column.name for column in columns.values())} on {_list_data(rows)}.",
        legend=_legend(rows, all_cells),
        footnote=_footnote(rows, all_cells, floors),
    )


def _heading(variant: ConfigVariant) -> str:
    """Return the config or file, the swept values, the splits and any chosen variables, as one line."""
    subject = ", ".join([variant.scm, *(f"{key} = {value}" for key, value in variant.swept.items())])
    splits = f"split {variant.split}"
    if variant.train_split != "train":
        splits = f"trained on {variant.train_split}, {splits}"
    if variant.fit_split != variant.split:
        splits += f" (probes fitted on {variant.fit_split})"
    variables = format_list(variant.protocol.variables, ", scored on {}")
    return f"{subject}: {splits}{variables}"


def _key_cells(entry: RowResults) -> list[object]:
    """Return a row's learner, supervision, number of codes and number of seeds."""
    role = learner_role(entry)
    counts = sorted({count for count in entry.codes if count is not None})
    codes = "\u2013".join(map(str, counts[:1] + counts[1:][-1:]))
    name = Cell(entry.row.learner.label, "name", suffix=f"({role})" if role else "")
    return [name, Cell(entry.supervision or NO_VALUE, "name"), codes or NO_VALUE, len(entry.row.cells)]


def _spanning_row(label: str, span: int, cells: Sequence[object]) -> list[object]:
    return [Cell(label, "faint name", span=span), *[""] * (span - 1), *cells]


def _score_cells(group: list[RowResults], metric: str, column: Column) -> list[Cell]:
    """Return one metric's cell for each row of a variant. The CSS classes are those of results.html."""
    scores = [{r.seed: r.value for r in entry.results[metric] if r.status == "ok"} for entry in group]
    is_ranked = column.higher_is_better is not None
    rivals = [i for i, entry in enumerate(group) if is_ranked and scores[i] and not learner_role(entry)]
    complete = {i: scores[i] for i in rivals if len(scores[i]) == len(group[i].results[metric])}
    best = best_with_ties(column, complete) if len(rivals) > 1 else set()
    levels = ["chance", "mixed"] if rotation_matters(group, metric) else ["chance"]
    cells = []
    for index, entry in enumerate(group):
        results = entry.results[metric]
        missing = Counter(result.status for result in results if result.status != "ok")
        if not scores[index]:
            statuses = ", ".join(status for status in missing if status != BLANK)
            cells.append(Cell(statuses, "incomplete") if statuses else Cell(NO_VALUE, "faint"))
            continue
        cell = column.mean_cell(list(scores[index].values()))
        if index in rivals and any(_is_at_floor(results, level, column) for level in levels):
            cell = replace(cell, content=f"{cell.content}{_AT_FLOOR}")
        if missing:
            remark = ", ".join(f"{count} of {len(results)} {status}" for status, count in missing.items())
            cell = replace(cell, remark=remark, css_class="incomplete")
        cells.append(replace(cell, is_bold=True, css_class="best") if index in best else cell)
    return cells


def rotation_matters(group: list[RowResults], metric: str) -> bool:
    """Return whether mixing the codes changes a metric. R² allows any rotation, so it has no such floor."""
    results = (result for entry in group for result in entry.results[metric])
    return any(not math.isnan(result.mixed) and result.mixed != result.value for result in results)


def _is_at_floor(results: list[Result], level: str, column: Column) -> bool:
    """Return whether a learner's mean, as printed, is no better than its own 'chance' or 'mixed'."""
    known = [r for r in results if r.status == "ok" and not math.isnan(getattr(r, level))]
    if not known:
        return False
    mean, floor = (statistics.fmean(getattr(result, key) for result in known) for key in ("value", level))
    return column.merit(mean) <= column.merit(floor) or column.format(mean) == column.format(floor)


def _floor_cells(group: list[RowResults], columns: dict[str, Column]) -> dict[str, list[Cell]]:
    """Return a cell for each metric, for each floor that any metric has."""
    floors = {floor: [Cell("")] * len(columns) for floor in FLOORS}
    for index, metric in enumerate(group[0].row.metrics):
        column, results = columns[metric.label], [entry.results[metric.label] for entry in group]
        for level in ("chance", "mixed") if rotation_matters(group, metric.label) else ("chance",):
            means = (mean_ignoring_nan(getattr(result, level) for result in own) for own in results)
            floors[level][index] = column.floor_cell(means)
        # The other floors depend on the data alone, so each seed counts once.
        by_seed: dict[str, dict[int, float]] = {}
        for result in chain(*results):
            for floor, value in (result.floors | {_raw_floor(metric): result.raw}).items():
                if floor not in ("chance", "mixed") and not math.isnan(value):
                    by_seed.setdefault(floor, {})[result.seed] = value
        for floor, values in by_seed.items():
            floors[floor][index] = column.floor_cell([statistics.fmean(values.values())])
    return {floor: cells for floor, cells in floors.items() if any(map(str, cells))}


def _raw_floor(metric: Metric) -> str:
    """Return which floor the results hold as a metric's `raw`."""
    if not metric.needs:
        return "raw"
    if PREDICTIONS in metric.needs:
        return "no_change"
    return "all_targets" if "targets" in metric.needs else "empty_graph"


def _published_rows(group: list[RowResults], span: int) -> _Rows:
    return [
        _spanning_row(
            f"{entry.row.learner.label}, as published",
            span,
            [Cell(entry.row.published.get(metric, ""), "faint") for metric in entry.results],
        )
        for entry in group
        if entry.row.published
    ]


def _legend(rows: list[RowResults], cells: list[Cell]) -> str:
    """Return the caption's sentences on the figures and the bold type."""
    counts = {len(entry.row.cells) for entry in rows}
    if counts == {1}:
        figures, ties = "Scores are of one seed", "equal as printed"
    else:
        seeds = format_count(min(counts), "seed") if len(counts) == 1 else "the seeds"
        figures, ties = f"Mean ± standard deviation over {seeds}, with the median and the worst", TIE_RULE
    legend = f"{figures}; arrows point to better scores."
    if any(cell.is_bold for cell in cells):
        legend += f" Bold marks the best learner of each group and its ties: {ties}."
    return legend


def _footnote(rows: list[RowResults], cells: list[Cell], floors: set[str]) -> str:
    """Return the definitions of what a table of scores holds, and of nothing that it lacks."""
    sentences = {
        "Supervision: what a learner had beyond the observations, used or not.": True,
        "Codes: the size of its representation.": True,
        **{floor.definition: name in floors for name, floor in FLOORS.items()},
        "A floor's range is over the learners.": any(cell.css_class == RANGE_CLASS for cell in cells),
        "A ceiling was trained with the true latents.": "ceiling" in map(learner_role, rows),
        "Floors and ceilings are never bold.": any(cell.is_bold for cell in cells),
        "A cell that lacks seeds has figures over the others, and is never bold.": any(
            c.remark for c in cells
        ),
        f"{_AT_FLOOR} No better than the learner's own chance or mixed codes.": any(
            str(cell.content).endswith(_AT_FLOOR) for cell in cells
        ),
        "A dash: the metric does not apply.": Cell(NO_VALUE, "faint") in cells,
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies and sentence)


def _list_names(names: Iterable[str]) -> str:
    """Return the first few distinct names, as 'a, b and c'."""
    *first, last = dict.fromkeys(shorten(name, 40) for name in names)
    if len(first) >= _MAX_ROWS_NAMED:
        return format_list([*first, last], limit=_MAX_ROWS_NAMED - 1)
    return f"{', '.join(first)} and {last}" if first else last


def _list_data(rows: list[RowResults]) -> str:
    return _list_names(entry.row.variant.scm for entry in rows)


def verdict_table(rows: list[RowResults]) -> Table:
    """Return the table of each config's verdicts, with each learner's finished seeds and CPU time."""
    body: _Rows = []
    headings = {}
    for group in group_by_variant(rows):
        headings[len(body)] = f"{_heading(group[0].row.variant)}. Verdict: {_format_verdicts(group)}"
        counts = Counter(entry.row.learner.label for entry in group)
        for entry in group:
            label = entry.row.learner.label
            if counts[label] > 1:  # it is in several tables of scores
                label += f" ({', '.join(entry.results)})"
            seconds = (
                _format_seconds(mean_ignoring_nan(stage)) for stage in zip(*entry.seconds, strict=True)
            )
            body.append([Cell(label, "name"), len(entry.row.cells), _outcome(entry), *seconds])
    return Table(
        ["Learner", "Seeds", "Outcome", "Data (s)", "Training (s)", "Scoring (s)"],
        body,
        "lclrrr",
        headings=headings,
        key_columns=3,
        title=f"Verdicts and times on {_list_data(rows)}.",
        legend="A verdict says whether the premises of a setting's identifiability theorem hold for the "
        "data, whatever the learner. Times are the mean CPU seconds for one seed.",
    )


def seed_statuses(entry: RowResults) -> list[str]:
    """Return for each seed of a row why it lacks a score, or "ok" if it has all that apply."""
    return [
        next((result.status for result in results if result.status not in ("ok", BLANK)), "ok")
        for results in zip(*entry.results.values(), strict=True)
    ]


def _outcome(entry: RowResults) -> Cell:
    counts = Counter(seed_statuses(entry))
    if set(counts) == {"ok"}:
        return Cell("all ok")
    return Cell(", ".join(f"{count} {status}" for status, count in counts.items()), "incomplete")


def _format_seconds(seconds: float) -> str:
    return NO_VALUE if math.isnan(seconds) else f"{seconds:,.1f}"


def _format_verdicts(group: list[RowResults]) -> str:
    checks = {
        c.seed: check for entry in group for c, check in zip(entry.row.cells, entry.checks, strict=True)
    }
    counts = Counter(part for check in checks.values() for part in summarise_verdicts(check).split("; "))
    total = len(checks)
    return "; ".join(part if n == total else f"{part} ({n} of {total} seeds)" for part, n in counts.items())


@dataclass(frozen=True)
class Failure:
    """A failure that some seeds of one row have in common. `log` is the path of the first seed's log."""

    subject: str
    status: str
    message: str
    log: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.status}: {self.message}"


def failures(rows: list[RowResults]) -> list[Failure]:
    """Return the failures. The seeds of a row that failed in the same way count as one."""
    found = []
    for entry in rows:
        logs_by_outcome: dict[tuple[str, str], dict[int, str]] = {}
        for result in (
            result for results in entry.results.values() for result in results if result.has_failed
        ):
            logs_by_outcome.setdefault((result.status, result.message), {})[result.seed] = result.log
        for (status, message), logs in logs_by_outcome.items():
            subject = f"{entry.row.label}, {plural('seed', len(logs))} {', '.join(map(str, logs))}"
            found.append(Failure(subject, status, shorten(message, 400), next(iter(logs.values()))))
    return found


def notes(rows: list[RowResults]) -> list[str]:
    """Return each note once, after the labels of the rows that have it.

    If all rows of a config variant have a note, the variant's label stands for them.
    """
    rows_by_note: dict[str, list[RowResults]] = {}
    for entry in rows:
        learner, texts = entry.row.learner, entry.notes
        if learner.options and learner.options not in learner.label:
            texts = [f"Options: {learner.options}.", *texts]
        for text in texts:
            rows_by_note.setdefault(" ".join(text.split()), []).append(entry)
    return [f"{_name_rows(noted, rows)}: {note}" for note, noted in rows_by_note.items()]


def _name_rows(chosen: list[RowResults], rows: list[RowResults]) -> str:
    if len(chosen) == len(rows) > 1:
        return "Every row"
    counts, totals = (Counter(entry.row.variant.label for entry in entries) for entries in (chosen, rows))
    whole_variants = {label for label, count in counts.items() if count == totals[label] > 1}
    labels = (
        entry.row.variant.label if entry.row.variant.label in whole_variants else entry.row.label
        for entry in chosen
    )
    return format_list(labels, limit=_MAX_ROWS_NAMED, separator="; ")


def results_markdown(name: str, description: str, rows: list[RowResults]) -> str:
    """Return the content of `results.md`: the tables, the failures and the notes."""
    parts = [f"# {escape_markdown(name)}\n"]
    if description:
        parts.append(f"{escape_markdown(description)}\n")
    parts += (summary.table.to_markdown() for summary in summarise(rows))
    parts.append(verdict_table(rows).to_markdown())
    lists = {
        "Cells without a score": [f"{escape_markdown(f)} ([log]({f.log}))" for f in failures(rows)],
        "Notes": [escape_markdown(note) for note in notes(rows)],
    }
    for title, lines in lists.items():
        if lines:
            parts += [f"## {title}\n", "".join(f"- {line}\n" for line in lines)]
    return "\n".join(parts)


def results_latex(name: str, rows: list[RowResults]) -> str:
    """Return the content of `results.tex`: the tables, then the failures and notes as comments."""
    # A label names its metrics, so that it keeps its table when the suite changes.
    tables = {f"{name}-{'-'.join(s.rows[0].results)}": s.table for s in summarise(rows)}
    tables[f"{name}-verdicts"] = verdict_table(rows)
    remarks = (*map(str, failures(rows)), *notes(rows))
    return latex_tables(tables) + "\n" + "".join(f"% {shorten(remark, 1000)}\n" for remark in remarks)
