"""The `identbox preview` command."""

from typing import Any

import click

from identbox.cli.options import config_options, preview_renderer_option
from identbox.config.overrides import Overrides
from identbox.reports.preview import write_preview
from identbox.reports.subject import open_subject


@click.command("preview")
@click.argument("source")
@click.option(
    "-o",
    "--out",
    metavar="PATH",
    help="The file to write: a sheet (.png, .pdf), an animation (.gif) or a report (.html). Default: "
    "NAME.sheet.png, or NAME.traversal.png.",
)
@click.option(
    "--traverse", is_flag=True, help="Sweep one factor at a time over its range, and keep the others fixed."
)
@click.option("--split", help="The split whose rows are shown. Default: train, or else the first split.")
@preview_renderer_option
@config_options
def command(
    source: str, out: str | None, traverse: bool, split: str | None, renderer: str, **overrides: Any
) -> None:
    """Draw sample rows of a config or a dataset, or write a report on it.

    SOURCE is a dataset file, a YAML file or a name from 'identbox list'. With --do, an animation shows
    each row beside its counterfactual.
    """
    click.echo(write_preview(open_subject(source, Overrides(**overrides), renderer), out, split, traverse))
