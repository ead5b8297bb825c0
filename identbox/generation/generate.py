"""`identbox.generate`: checks the options, and starts the run on this machine or on a cluster."""

import os
import re
from dataclasses import replace
from pathlib import Path

from identbox.common.errors import InputError
from identbox.common.formatting import shorten
from identbox.common.progress import Progress, no_progress, notify
from identbox.config.loader import ConfigSource, load_config
from identbox.config.overrides import Assignments, Overrides
from identbox.execution.slurm.settings import SbatchOptions, refuse_without_slurm, slurm_settings
from identbox.generation.cluster import estimate_on_cluster, run_on_cluster
from identbox.generation.plan import ShardPart
from identbox.generation.run import prepare_run


def generate(
    scm: ConfigSource,
    out: str | os.PathLike[str] | None = None,
    *,
    n: int | None = None,
    seed: int | None = None,
    resolution: int | None = None,
    hue_map: str | None = None,
    do: Assignments | None = None,
    overrides: Assignments | None = None,
    renderer: str = "auto",
    quality: str = "standard",
    device: str = "cpu",
    workers: int | None = None,
    latents_only: bool = False,
    dry_run: bool = False,
    audit: bool = True,
    overwrite: bool = False,
    shard: str | tuple[int, int] | None = None,
    slurm: bool = False,
    wait: bool = False,
    partition: str | None = None,
    time: int | str | None = None,
    account: str | None = None,
    cpus: int | None = None,
    gpus: int | str | None = None,
    mem: int | str | None = None,
    tasks: int | None = None,
    sbatch: SbatchOptions = (),
    progress: Progress | None = None,
) -> Path:
    """Sample a config, render it, and write the dataset to an HDF5 file.

    The file appears only when it is complete, with a preview sheet beside it. To resume an interrupted run,
    make the same call again. If `out` already is this dataset, nothing is done.

    Parameters
    ----------
    scm
        The config: the path of a YAML file, the name of a bundled config, or a dict.
    out
        The dataset file, or a folder for it. The default is the config's name with `.h5`.
    n
        The number of rows of `train`, or of the first split. The other splits scale in proportion.
    seed
        Replaces the config's seed.
    resolution
        The width and height of the images in pixels. Replaces `scene.resolution`.
    hue_map
        "wheel", or "published" to repeat the hue defect of the published datasets. Replaces `scene.hue_map`.
    do
        Interventions on every row, as a dict such as `{"x0": 0.5}` or as texts such as `"x0=0.5"`.
    overrides
        Replaces any keys of the config, by their dotted paths: `{"scene.dim": 20}`. None removes a key.
    renderer
        One of the scene's renderers, such as "blender" or "direct". "auto" takes the one that an unfinished
        run began with, or else the first that is installed.
    quality
        Blender's effort: "draft", "standard", or "published" for the recipe of the 3DIdentBox authors.
    device
        Where Blender renders: "cpu", "cuda", "optix", "hip", "metal" or "oneapi".
    workers
        The number of rendering processes, in each task on a cluster. The default is one for each core as far
        as memory allows, or one for a GPU. They also simulate a dynamics. The data does not depend on it.
    latents_only
        Write the ground truth, and render nothing.
    dry_run
        Print an estimate of the time and the disk space, and write nothing.
    audit
        Check at the start of a run whether every factor shows in the observations. Findings are warnings.
    overwrite
        Replace a different dataset at `out` once the new one is complete, and discard its unfinished run.
    shard
        Render only part I of N, given as `"I/N"` or `(I, N)` with I counted from 0. This divides the work
        under any scheduler. A final call without `shard` merges the parts.
    slurm
        Submit the work to SLURM, and return. The options from `wait` to `sbatch` need this.
    wait
        Return only when the jobs have written the file.
    partition
        SLURM's partition.
    time
        The time limit of each task: minutes, or a text as sbatch takes it ("1:30:00"). The default is 60
        minutes, or less if the cluster allows less. A task that reaches its limit is requeued.
    account
        The account to charge.
    cpus
        The cores of each task. The default is 1.
    gpus
        The GPUs of each task, as a number or as "TYPE:N". The default is 1 if `device` is a GPU.
    mem
        The memory of each task, such as "8G". The default is the cluster's.
    tasks
        The number of tasks. The default is one for every 15 minutes of work, up to 256.
    sbatch
        Any other options of sbatch, by their long names: `{"qos": "low"}` or `["qos=low", "exclusive"]`.
    progress
        A function that is called with the stage's name, the views done and the views in all.

    Returns
    -------
    pathlib.Path
        The path of the dataset. After `dry_run`, `shard`, or `slurm` without `wait`, no file is there yet.

    Raises
    ------
    identbox.InputError
        If the config or an option is wrong, or if a different dataset is at `out`.
    identbox.IdentboxError
        If rendering or writing fails. Finished shards are kept.

    Examples
    --------
    >>> path = identbox.generate("sparse_balls", "balls.h5", n=200)
    >>> train = identbox.load(path)
    """
    resources = (partition, time, account, cpus, gpus, mem, tasks)
    _check_combination(shard is not None, slurm, latents_only, (*resources, sbatch or None, wait or None))
    part = None if shard is None else _parse_part(shard)
    config = load_config(scm, Overrides(n, seed, resolution, hue_map, do, overrides))
    run = prepare_run(config, out, renderer, quality, device, workers, latents_only, overwrite)
    run = replace(run, audits=audit)
    cluster = slurm_settings(run.settings.device, *resources, sbatch or ()) if slurm else None
    if cluster and run.settings.device == "cpu" and "gpus-per-node" in cluster.sbatch:
        notify("The GPUs will stay idle: to render on them, add --device cuda or --device optix.")
    if dry_run:
        print(estimate_on_cluster(run, cluster) if cluster else run.dry_run())
    elif cluster:
        run_on_cluster(run, cluster, workers, wait, progress or no_progress)
    else:
        run.execute(progress or no_progress, part)
    return run.paths.out


def _check_combination(
    shard: bool, slurm: bool, latents_only: bool, slurm_options: tuple[object, ...]
) -> None:
    if shard and slurm:
        raise InputError(
            "--shard is for other schedulers: --slurm divides the work itself.\n  Use one of them."
        )
    if latents_only and (shard or slurm):
        flag = "--shard" if shard else "--slurm"
        raise InputError(
            f"--latents-only renders nothing, so there is no work to divide.\n  Leave out {flag}."
        )
    if not slurm:
        refuse_without_slurm(*slurm_options)


def _parse_part(value: str | tuple[int, int]) -> ShardPart:
    text = "/".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not match or not int(match[2]):
        raise InputError(
            f"--shard cannot be '{shorten(text)}'.\n  Write I/N: 0/4 is the first of 4 commands."
        )
    index, count = int(match[1]), int(match[2])
    if index >= count:
        raise InputError(f"--shard {text}: I counts from 0.\n  Use 0/{count} to {count - 1}/{count}.")
    return ShardPart(index, count)
