"""The tables of a suite, on made-up results. Nothing is trained here."""

import math
import re
import subprocess
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from bs4 import BeautifulSoup

from identbox.benchmarking.overview import draw_overview
from identbox.benchmarking.plan import plan_suite
from identbox.benchmarking.report import results_page
from identbox.benchmarking.results import Result, RowResults
from identbox.benchmarking.suite import read_suite
from identbox.benchmarking.tables import results_latex, results_markdown, summarise, verdict_table
from identbox.benchmarking.tasks import Store

SCM = {
    "scene": {"type": "linear", "dim": 2},
    "model": {"z0": "uniform(-1, 1)", "z1": "uniform(-1, 1)"},
    "splits": {"train": 300, "test": 200},
}
METRICS = ["mcc", "r2", "shd", "nonlinear_r2.z0", "dci.informativeness", "auroc", "mig", "spearman_mcc"]
CHECK = {"status": "ok"}


@pytest.fixture(scope="module")
def plan():
    run = {"scm": SCM, "name": "toy", "learners": ["fastica"], "metrics": METRICS}
    return plan_suite(read_suite({"seeds": 3, "runs": [run]}), "cpu")


def made_up(plan, label, scores, *, data="toy", supervision=(), is_floor=False, mixed=0.6, codes=5):
    """Return a row of results. `scores` has, for each metric, each seed's score or its status."""
    [row] = plan.rows
    count = len(next(iter(scores.values())))
    row = replace(
        row,
        variant=replace(row.variant, scm=data),
        learner=replace(row.learner, label=label, is_floor=is_floor),
        metrics=[metric for metric in row.metrics if metric.label in scores],
        cells=[replace(row.cells[0], seed=seed) for seed in range(count)],
    )

    def result(metric, seed, score):
        chance, raw = (6.0, 4.0) if metric.name == "shd" else (0.05, 0.7)
        if isinstance(score, str):
            return Result(seed, score, math.nan, math.nan, raw, "" if score == "blank" else "lost", "a.log")
        rotated = math.nan if metric.needs else score if metric.name.endswith("r2") else mixed
        return Result(seed, "ok", score, chance, raw, "", "a.log", mixed=rotated)

    results = {m.label: [result(m, *item) for item in enumerate(scores[m.label])] for m in row.metrics}
    trainings = [{"supervision": supervision, "codes": codes}] * count
    return RowResults(row, results, [CHECK] * count, [(1.0, 20.0, 0.5)] * count, [], trainings)


@pytest.fixture(scope="module")
def rows(plan):
    def row(label, mcc, shd=("blank",) * 3, **options):
        return made_up(plan, label, {"mcc": mcc, "r2": mcc, "shd": shd}, **options)

    return [
        row("oracle", [1.0, 1.0, 1.0], supervision=["latents"]),
        row("untrained", [0.99, 0.99, 0.99], is_floor=True),
        row("ours", [0.96, 0.97, 0.92], [1.0, 0.0, 2.0], supervision=["environment", "targets"]),
        row("close", [0.97, 0.93, 0.92], [5.0, 3.0, 4.0]),
        row("wide", [0.80, 0.81, 0.82], mixed=0.85, codes=512),
        row("fragile", [0.99, "crashed", 0.98]),
        row("<b>a|b</b> & 5%", ["failed"] * 3),
    ]


def markdown_rows(table):
    lines = (re.split(r"(?<!\\)\|", line)[1:-1] for line in table.to_markdown().splitlines())
    return {cells[0].strip(): [cell.strip() for cell in cells[1:]] for cells in lines if cells}


@pytest.mark.parametrize("name", ["mcc.largest_factor_correlation", "auroc.skeleton"])
def test_a_figure_of_the_data_is_not_ranked(name):
    run = {"scm": SCM, "learners": ["fastica"], "metrics": [name]}
    plan = plan_suite(read_suite({"seeds": 2, "runs": [run]}), "cpu")
    [summary] = summarise([made_up(plan, label, {name: [0.4, 0.4]}) for label in ("one", "two")])
    found = markdown_rows(summary.table)
    assert found["Learner"][-1].endswith(")") and "↑" not in found["Learner"][-1]
    assert found["one"][-1] == found["two"][-1] == "0.400 ± 0.000"


def test_a_table_has_the_best_its_ties_the_floors_and_the_ceiling(rows):
    [summary] = summarise(rows)
    found = markdown_rows(summary.table)
    assert found["Learner"][:3] == ["Supervision", "Codes", "MCC ↑ (median / worst)"]
    assert found["Learner"][-1].startswith("SHD ↓")
    best = "**0.950** ± 0.026 (0.960 / 0.920)"
    assert found["ours"] == ["environment, targets", "5", best, best, "**1.0** ± 1.0 (1.0 / 2.0)"]
    assert [cell.startswith("**") for cell in found["close"][2:]] == [True, True, False]
    # Mixing the codes is no floor for R², which allows any rotation.
    assert [cell.split()[0] for cell in found["wide"][1:]] == ["512", "0.810†", "0.810", "-"]
    assert found["Mixed codes"][2:] == ["0.60\u20130.85", "", ""]
    assert found["Pixels or inputs chosen with the labels"][2:] == ["0.700", "0.700", ""]
    assert found["Empty graph"][2:] == ["", "", "4.0"]
    assert list(found)[-2:] == ["untrained (floor)", "oracle (ceiling)"]
    assert not any("**" in cell for name in list(found)[-2:] for cell in found[name])
    assert "over 3 seeds" in summary.table.caption and "t-test" in summary.table.caption


def test_a_failed_seed_is_shown_and_is_never_best(rows):
    found = markdown_rows(summarise(rows)[0].table)
    assert found["fragile"][2] == "0.985 ± 0.007 (0.985 / 0.980) (1 of 3 crashed)"
    assert found[r"\<b\>a\|b\</b\> \& 5%"][2] == "failed"
    outcomes = markdown_rows(verdict_table(rows))
    assert outcomes["fragile"] == ["3", "2 ok, 1 crashed", "1.0", "20.0", "0.5"]


def test_each_dataset_has_its_own_best_and_a_lone_learner_is_not_bold(plan):
    rows = [
        made_up(plan, "a", {"mcc": [0.9, 0.91]}, data="easy"),
        made_up(plan, "a", {"mcc": [0.7]}, data="hard"),
        made_up(plan, "b", {"mcc": [0.8, 0.81]}, data="easy"),
        made_up(plan, "b", {"mcc": [0.75]}, data="hard"),
        made_up(plan, "b", {"mcc": [0.99]}, data="alone"),
    ]
    table = summarise(rows)[0].table
    assert table.header[3] == "Seeds"
    assert re.findall(r"\*\*(.*?)\*\*", table.to_markdown()) == ["0.905", "0.750"]


def test_the_picture_has_each_median_and_marks_missing_seeds(rows):
    texts = [text.text for text in ElementTree.fromstring(draw_overview(rows)).iterfind(".//{*}text")]
    headings = [
        "ours",
        "close",
        "wide",
        "fragile",
        "<b>a|b</b> & 5%",
        "untrained (floor)",
        "oracle (ceiling)",
    ]
    assert texts[:8] == [*headings, "observations"]
    figures = [text for text in texts if re.fullmatch(r"[\d.]+\*?", text)]
    assert [float(text.rstrip("*")) for text in figures] == [0.96, 0.93, 0.81, 0.985, 0.99, 1, 0.7]
    assert [text.endswith("*") for text in figures] == [index == 3 for index in range(7)]


def test_all_formats_mark_the_same_cells(plan, rows):
    markdown, latex = results_markdown("mine", "", rows), results_latex("mine", rows)
    page = BeautifulSoup(results_page(plan, rows[:-2], b"", Store(Path())), "html.parser")
    bold = re.findall(r"\*\*(.*?)\*\*", markdown)
    assert len(bold) == 5
    assert bold == re.findall(r"\\textbf\{(.*?)\}", latex) == [cell.text for cell in page("strong")]
    assert re.findall(r"\\label\{(.*?)\}", latex) == ["tab:mine-mcc-r2-shd", "tab:mine-verdicts"]


def large_results(plan):
    """Return rows with many learners, metrics and datasets, long names and extreme scores."""
    rng = np.random.default_rng(0)
    names = [
        "β-VAE (Kügelgen)",
        "W" * 70,
        "my_method(learning_rate=0.001, hidden=[512, 512])",
        "[x] 中文 ~^\\",
    ]
    names += [f"learner {index}" for index in range(26)]
    rows = []
    for data, learners, metrics in [
        ("a very long name " * 12, names, METRICS),
        ("x" * 200, names[:5], METRICS),
        *((f"data_{index}", names[:4], METRICS[:3]) for index in range(6)),
        ("small", ["a", "b"], METRICS[:1]),
    ]:
        for index, label in enumerate(learners):
            scores = {metric: rng.uniform(size=3).tolist() for metric in metrics}
            if index == 2:
                scores |= {"mcc": [0.5, "timed out", "not run"], "r2": [-1e9, -12345.0, -3.0]}
            supervision = ["environment", "perturbation", "targets", "actions"][: index % 5]
            rows.append(
                made_up(plan, label, scores, data=data, supervision=supervision, codes=10 ** (index % 5))
            )
    return rows


@pytest.mark.latex
@pytest.mark.parametrize("options", ["10pt", "12pt,twocolumn"])
def test_the_tables_fit_a_page(plan, rows, options):
    narrow = [made_up(plan, label, {"mcc": [0.9]}) for label in "ab"]
    suites = {"mine": rows, "narrow": narrow, "100% {large}_#1": large_results(plan)}
    Path("results.tex").write_text("".join(results_latex(*suite) for suite in suites.items()), "ascii")
    Path("paper.tex").write_text(
        rf"\documentclass[{options}]{{article}}\usepackage{{booktabs}}"
        r"\begin{document}Text.\input{results}\end{document}"
    )
    command = ["pdflatex", "-draftmode", "-halt-on-error", "-interaction=batchmode", "paper.tex"]
    result = subprocess.run(command, capture_output=True, check=False)
    log = Path("paper.log").read_text(errors="replace")
    assert result.returncode == 0, log[-1500:]
    assert not re.findall("(?:Overfull|Float too large|Missing character).*", log)
    labels = re.findall(r"\\newlabel\{(.*?)\}", Path("paper.aux").read_text())
    assert len(labels) == len(set(labels)) > 10
