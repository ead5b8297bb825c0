"""The `identbox counterfactuals` command."""

from typing import Any

import click

from identbox.cli.printing import json_option, print_heading, print_json, print_table
from identbox.common.errors import InputError


@click.command("counterfactuals")
@click.argument("config")
@click.option(
    "--do",
    multiple=True,
    metavar="'FACTOR=EXPR'",
    help="The intervention. Can be repeated. Without it, the predictions are reconstructions.",
)
@click.option(
    "--inputs",
    metavar="PATH",
    help="Write what a model needs to a .npz file: the rows' observations and actions, and each row's "
    "value of the intervention as 'do.FACTOR'.",
)
@click.option(
    "--predictions",
    metavar="PATH",
    help="Score a .npy or .npz file of the observations under the intervention, shaped as in --inputs.",
)
@click.option("-n", default=100, metavar="ROWS", help="The number of rows. Default: 100.")
@click.option("--split", help="The split to draw the rows from. Default: 'test', or the only held-out split.")
@click.option("--seed", metavar="INTEGER", help="Use this seed instead of the config's.")
@click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change a key of the config, such as scene.resolution=64. Can be repeated.",
)
@click.option(
    "--inverse-rows",
    type=int,
    metavar="ROWS",
    help="The number of fresh observations on which the inverse, which reads the factors, is fitted. "
    "Default: 4000.",
)
@click.option("--overwrite", is_flag=True, help="Replace the file of --inputs if it exists.")
@json_option
def command(
    config: str,
    do: tuple[str, ...],
    inputs: str | None,
    predictions: str | None,
    n: int,
    split: str | None,
    seed: str | None,
    overrides: tuple[str, ...],
    inverse_rows: int | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Score predicted counterfactual observations, factor by factor.

    CONFIG is a YAML file or a name from 'identbox list'. Run the command with --inputs, let your model
    predict, and run it again with --predictions and otherwise the same options.
    """
    # scikit-learn is slow to import, and the help does not need it.
    import numpy as np

    from identbox.common.atomic import atomic_file
    from identbox.common.paths import user_path
    from identbox.config.overrides import Overrides
    from identbox.reports.score_tables import counterfactual_tables
    from identbox.scoring.counterfactuals.evaluate import INVERSE_ROWS, score_counterfactuals
    from identbox.scoring.counterfactuals.twins import Twins

    if (inputs is None) == (predictions is None):
        raise InputError("give either --inputs, to write the rows, or --predictions, to score a model.")
    twins = Twins.load(config, do, split, n, Overrides(seed=seed, overrides=overrides))
    if inputs is not None:
        if (path := user_path(inputs)).suffix != ".npz":
            raise InputError(
                f"--inputs {inputs}: this holds several arrays.\n  Give a name that ends in .npz."
            )
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists.\n  Give another path, or --overwrite.")
        arrays: dict[str, Any] = twins.inputs()
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(path) as temporary, temporary.open("wb") as file:
            np.savez(file, **arrays)
        if as_json:
            print_json({"path": str(path), "arrays": {name: array.shape for name, array in arrays.items()}})
        else:
            click.echo(f"Wrote {path}. Predict its {twins.name} under the intervention.")
            print_table((name, list(array.shape)) for name, array in arrays.items())
        return
    score = score_counterfactuals(predictions, twins, INVERSE_ROWS if inverse_rows is None else inverse_rows)
    if as_json:
        print_json(score.to_dict())
        return
    click.echo(f"Errors on {len(twins):,} rows of split '{twins.split}'. Lower is better.")
    for heading, table in counterfactual_tables(score).items():
        print_heading(heading)
        print_table([table.header, *table.rows], alignment=table.alignment)
    if score.notes:
        click.echo("\n" + "\n".join(score.notes))
