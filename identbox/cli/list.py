"""The `identbox list` command."""

from dataclasses import replace
from typing import Any

import click

from identbox.benchmarking.lookup import bundled_suites
from identbox.cli.printing import json_option, print_heading, print_json, print_table
from identbox.config.catalogue import Entry, catalogue, read_description
from identbox.exchange.published import DATASETS, IDENT_DATASETS

_HEADINGS = {
    "example": "Examples",
    "world": "Videos with rigid-body physics (docs/reference/physics.md)",
    "experiment": "The experiments of docs/reference/results.md",
    "published": "The 3DIdentBox datasets: download them, or render them at the paper's sizes",
    "family": "The rest of the 3DIdent family, as recipes to render and edit (docs/guides/3dident-family.md)",
}


@click.command("list")
@json_option
def command(as_json: bool) -> None:
    """List the bundled configs, and the datasets that can be downloaded."""
    entries = catalogue()
    if as_json:
        print_json(_as_json(entries))
        return
    for group, heading in _HEADINGS.items():
        print_heading(heading)
        print_table(
            (entry.name, f"{entry.rows:,} rows", entry.description)
            for entry in entries
            if entry.group == group
        )
    print_heading("The published originals of three of those recipes: download them")
    print_table((original.name, original.description) for original in IDENT_DATASETS.values())
    print_heading("Suites: run one with 'identbox bench NAME'")
    print_table((name, read_description(path)) for name, path in bundled_suites().items())
    click.echo(
        "\nRender one with 'identbox generate --scm NAME'; copy one with 'identbox new MINE --from NAME';"
        "\nfetch a published one with 'identbox download NAME'."
    )


def _as_json(entries: list[Entry]) -> list[dict[str, Any]]:
    """Return one entry for each name. A recipe whose original can be downloaded is listed as the original."""
    recipes = {entry.name: entry for entry in entries if entry.group == "family"}
    originals = [
        replace(recipes.pop(dataset.name), group="sister", description=dataset.description)
        for dataset in IDENT_DATASETS.values()
    ]
    records = {name: dataset.record for name, dataset in DATASETS.items()}
    listed = (*(entry for entry in entries if entry.group != "family"), *originals, *recipes.values())
    return [{**vars(entry), "zenodo_record": records.get(entry.name)} for entry in listed]
