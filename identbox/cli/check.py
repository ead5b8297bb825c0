"""The `identbox check` command."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from identbox.analysis.audit import audit_lines, try_audit
from identbox.analysis.check import CheckReport, SplitSummary, check_config
from identbox.analysis.wording import set_lines, sharing_lines, verdict_lines
from identbox.cli.options import audit_option, config_options
from identbox.cli.printing import json_option, print_heading, print_json, print_lines, print_table
from identbox.common.formatting import format_list
from identbox.config.loader import load_config
from identbox.config.overrides import Overrides
from identbox.dataset.metadata import possible_edges_note, selection_note
from identbox.scm.graphs import separate_possible_edges
from identbox.scm.mechanisms import Graph

_MAX_VIEWS_IN_TABLE = 4


@click.command("check")
@click.argument("config")
@config_options
@audit_option
@json_option
def command(config: str, as_json: bool, audit: bool, **overrides: Any) -> None:
    """Validate a config, and show its graph, its factors and what is identifiable.

    CONFIG is a YAML file or a name from 'identbox list'.
    """
    report = check_config(load_config(config, Overrides(**overrides)), try_audit if audit else None)
    for warning in report.warnings:
        click.echo(f"Warning: {warning}", err=True)
    if as_json:
        content = asdict(report)
        for name, split in report.splits.items():
            content["splits"][name]["factors"] = {
                f: _by_view(c, report.views) for f, c in split.factors.items()
            }
        print_json(content)
        return
    click.echo(f"{report.name} is valid: scene {report.scene}, views {format_list(report.views, limit=24)}.")
    _print_graphs(report)
    for name, split in report.splits.items():
        checked = f", the first {split.rows_checked:,} checked" if split.rows_checked < split.rows else ""
        environments = f" ({', '.join(split.environments)})" if split.environments else ""
        condition = f", where {split.where}" if split.where else ""
        print_heading(f"Split {name}: {split.rows:,} rows{checked}{environments}{condition}")
        print_table(
            [("factor", "view", "min", "max", "mean", "std"), *_statistics(split, report.views)],
            alignment="llrrrr",
        )
    if report.findings is not None:
        print_heading("Audit of the observations")
        print_lines(audit_lines(report.findings, report.linear_r2))
    if report.pairs:
        print_heading("Factors that views share")
        print_lines(sharing_lines(report))
    if lines := set_lines(report):
        print_heading("What sets of views and modalities share")
        print_lines(lines)
    print_heading("What is identifiable")
    print_lines(verdict_lines(report.verdicts))


def _print_graphs(report: CheckReport) -> None:
    labels = {name: f"{name} (hidden)" for name in report.hidden}
    labels |= {name: f"{name} (action)" for name in report.actions}

    def show(title: str, graph: Graph) -> None:
        print_heading(title)
        print_table(
            (labels.get(name, name), f"<- {', '.join(parents)}" if parents else "no parents")
            for name, parents in graph.items()
        )

    show("Graph", report.graph)
    if not report.graph:
        click.echo(
            "  The graph is not known. For latents from a table, state it as 'graph: {child: [parents]}'."
        )
    for environment, graph in report.environment_graphs.items():
        if changed := {name: parents for name, parents in graph.items() if parents != report.graph[name]}:
            show(f"What environment {environment} changes in the graph", changed)
    if report.transition_graph:
        known, possible = separate_possible_edges(report.transition_graph, report.possible_edges)
        advanced = {name for children in possible.values() for name in children}
        if certain := {name: parents for name, parents in known.items() if parents or name not in advanced}:
            show("Graph of a time step", certain)
        if possible:
            print_heading("Possible edges of a time step")
            print_lines([possible_edges_note(report.dynamics)])
            print_lines(
                f"{', '.join(children)} <- {', '.join(parents)}" for parents, children in possible.items()
            )
    if note := selection_note({name: split.where for name, split in report.splits.items() if split.where}):
        print_lines([note])


def _by_view(columns: dict[str, NDArray], views: list[str]) -> dict[str, dict[str, float]]:
    rows = np.column_stack(list(columns.values())).tolist()
    return {view: dict(zip(columns, row, strict=True)) for view, row in zip(views, rows, strict=True)}


def _statistics(split: SplitSummary, views: list[str]) -> Iterator[tuple[str, ...]]:
    """Yield a row for each factor and view, or one for all views if they are many or all alike."""
    for factor, columns in split.factors.items():
        is_pooled = len(views) > _MAX_VIEWS_IN_TABLE or not any(map(np.ptp, columns.values()))
        for view, summary in ({"all": _pooled(columns)} if is_pooled else _by_view(columns, views)).items():
            yield factor, view, *(f"{value:z.3f}" for value in summary.values())


def _pooled(columns: dict[str, NDArray]) -> dict[str, float]:
    """Combine the statistics of the views into those of all their values together."""
    variance = np.mean(columns["std"] ** 2) + columns["mean"].var()
    low, high = columns["min"].min(), columns["max"].max()
    return {"min": low, "max": high, "mean": columns["mean"].mean(), "std": variance**0.5}
