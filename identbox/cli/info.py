"""The `identbox info` command."""

import click

from identbox.cli.printing import json_option, print_heading, print_json, print_table
from identbox.common.formatting import format_list, format_size
from identbox.dataset.hdf5.reader import DatasetFile
from identbox.dataset.metadata import describe_actions


@click.command("info")
@click.argument("file")
@click.option("--config", "config_only", is_flag=True, help="Print only the config that made the file.")
@json_option
def command(file: str, config_only: bool, as_json: bool) -> None:
    """Show what a dataset file holds."""
    dataset = DatasetFile(file)
    metadata, file_bytes = dataset.metadata, dataset.path.stat().st_size
    if config_only:
        click.echo(metadata.config, nl=False)
        if metadata.scene_files:
            click.echo(
                "To copy the config with the files that it needs: identbox new NAME --from FILE", err=True
            )
        return
    if as_json:
        arrays = {
            split: {name: {"shape": shape, "dtype": dtype} for name, (shape, dtype) in layout.items()}
            for split, layout in dataset.layout.items()
        }
        attributes = {name: value for name, value in vars(metadata).items() if name != "weights"}
        if metadata.scene_arrays:
            attributes["scene_arrays"] = {
                name: {"shape": a.shape} for name, a in metadata.scene_arrays.items()
            }
        print_json(
            {"path": file, "bytes": file_bytes, "splits": dataset.sizes, "arrays": arrays, **attributes}
        )
        return
    renderer = [metadata.renderer, metadata.renderer_version, metadata.quality, metadata.device]
    facts = {
        "file": f"{file} ({format_size(file_bytes)})",
        "description": " ".join(metadata.description.split()),
        "origin": f"{metadata.origin}, by identbox {metadata.identbox_version}",
        "licence": metadata.licence,
        "citation": metadata.citation,
        "scene": metadata.scene,
        **{
            f"modality {name}": f"{modality['type']} of {', '.join(modality['inputs']) or 'nothing'}"
            for name, modality in (metadata.modalities or {}).items()
        },
        "scene's files": ", ".join(metadata.scene_files or ()),
        "renderer": ", ".join(filter(None, renderer)),
        "seed": metadata.seed,
        "latents": metadata.latents_digest
        and "from a table or from Python; the config cannot make them again",
        "views": format_list(metadata.view_names, limit=24),
        "factors": ", ".join(metadata.factor_names),
        "circular": ", ".join(metadata.circular_factors),
        "categorical": ", ".join(metadata.categorical_factors),
        "hidden": ", ".join(metadata.hidden_names),
        **{f"action {name}": values for name, values in describe_actions(metadata.actions).items()},
        "reward": metadata.reward,
        "terminated": metadata.terminated,
        "dynamics": metadata.dynamics and f"{metadata.dynamics}, version {metadata.dynamics_version}",
        "steps a second": metadata.fps and f"{metadata.fps:g}",
        "environments": ", ".join(metadata.environment_names),
        "offsets": len(metadata.offset_expressions or ()) or None,
        **{f"block {name}": ", ".join(members) for name, members in metadata.blocks.items()},
        "fingerprint": metadata.fingerprint,
        "simulation digest": metadata.simulation_digest,
    }
    print_table(((name, value) for name, value in facts.items() if value not in ("", None)), indent=0)
    for split, layout in dataset.layout.items():
        print_heading(f"{split}: {dataset.sizes[split]:,} rows")
        print_table((name, dtype, list(shape)) for name, (shape, dtype) in layout.items())
