"""Writes a run's plan, and checks and repairs an existing one."""

import json
import shutil
from pathlib import Path

from identbox.common.atomic import atomic_file, sync_folder, temporary_name
from identbox.common.errors import DamagedFileError, IdentboxError, InputError
from identbox.common.progress import Progress, no_progress, notify
from identbox.config.loader import Config
from identbox.dataset.hdf5.files import check_file_names, read_stored_file, store_file
from identbox.dataset.hdf5.reader import is_intact
from identbox.dataset.hdf5.shards import read_first_view
from identbox.dataset.hdf5.writer import DatasetWriter
from identbox.dataset.latents_digest import LatentsDigest
from identbox.dataset.scene_files import open_copy
from identbox.generation.existing_output import DatasetRequest, check_parts_are_ours, other_run_error
from identbox.generation.plan import (
    LAYOUT_NAME,
    PLAN_NAME,
    Plan,
    RunPaths,
    discard_parts,
    has_plan,
    planned_fingerprint,
    read_plan,
)
from identbox.generation.simulation import remove_blocks
from identbox.rendering.renderer import RenderSettings, typical_seconds
from identbox.rendering.scene import raw_bytes
from identbox.scm.model import Split
from identbox.scm.sampling import Arrays, sample_splits

# The most work that a worker loses to an interruption, unless one row takes longer.
_MAX_SHARD_SECONDS = 60
# A small run is still cut finely enough to keep its workers busy to the end.
_TARGET_SHARDS = 256
_MIN_SHARD_SECONDS = 0.25
# Each file costs several milliseconds, so a run has no more shards than this until each takes a second.
_FEW_SHARDS = 64
_MAX_VALUES_PER_SHARD = 2_000_000
# The merge holds a shard's vectors in memory.
_MAX_BYTES_PER_SHARD = 100_000_000
# These may change between the start of a run and its resumption. The plan is then written again.
_CHANGEABLE_METADATA = ("config", "categorical_factors", "scene_files")


def plan_to_resume(paths: RunPaths, request: DatasetRequest, overwrite: bool) -> Plan | None:
    """Return the plan of this dataset's unfinished run, or None.

    Raise an `InputError` if the unfinished run is of another dataset, unless `overwrite`.
    """
    check_parts_are_ours(paths)
    metadata = request.metadata
    if planned_fingerprint(paths) != metadata.fingerprint:
        if not overwrite and (other := read_plan(paths)):
            request.check_same_run(paths, other.metadata)
        return None
    paths.drafts(metadata.fingerprint).mkdir(exist_ok=True)  # some tools do not copy empty folders
    try:
        plan = read_plan(paths)
    except DamagedFileError:
        return _repair(paths, request)
    if plan is None:
        return None
    plan = repair_if_damaged(plan, request)
    if edited := _find_scene_edit(plan, request):
        if not overwrite:
            raise other_run_error(paths, edited)
        discard_parts(paths)
        return None
    if any(getattr(plan.metadata, name) != getattr(metadata, name) for name in _CHANGEABLE_METADATA):
        _write_plan(paths.parts, plan.drafts, request, plan.rows_per_shard)
        return _read_back(paths)
    return plan


def _find_scene_edit(plan: Plan, request: DatasetRequest) -> str | None:
    """Return a description of the change if the scene no longer reproduces the first finished shard."""
    finished = plan.paths.finished_shards()
    shard = next((shard for shard in plan.shards() if shard.index in finished), None)
    if shard is None:
        return None
    try:
        return request.edited_scene(
            shard.split,
            shard.start,
            plan.latents(shard)[:1, :1],
            read_first_view(plan.paths.shard(shard.index)),
        )
    except DamagedFileError:  # the merge will find it, and have the shard rendered again
        return None


def repair_if_damaged(plan: Plan, request: DatasetRequest) -> Plan:
    """Check the plan's file as it is on disk now. Return the plan, or a repaired one."""
    try:
        for name in plan.metadata.scene_files or ():
            for _ in read_stored_file(plan.file, name):  # reading checks each block
                pass
        if is_intact(plan.file):
            return plan
    except DamagedFileError:
        plan.file.close()
    return _repair(plan.paths, request, plan.rows_per_shard)


def _repair(paths: RunPaths, request: DatasetRequest, rows: int | None = None) -> Plan:
    """Sample the plan again. The same config gives the same latents, so the finished shards stay valid.

    If a dynamics gives other trajectories on this processor, the shards fail their checksums in the merge.
    """
    _write_plan(paths.parts, paths.drafts(request.metadata.fingerprint), request, rows)
    notify(f"The plan in {paths.parts} was damaged, and has been sampled again.")
    return _read_back(paths)


def publish_plan(paths: RunPaths, request: DatasetRequest, overwrite: bool, progress: Progress) -> Plan:
    """Write the plan, and return it.

    If several commands do so at once, the first to rename its folder wins, and all return that one's plan.
    """
    fingerprint = request.metadata.fingerprint
    if request.simulation and planned_fingerprint(paths) != fingerprint:
        request.simulation.run(progress)  # another command may publish the plan meanwhile
    if planned_fingerprint(paths) != fingerprint:
        draft = temporary_name(paths.parts)
        try:
            (draft / paths.drafts(fingerprint).name).mkdir(parents=True)
            _write_plan(draft, draft, request)
            if overwrite and has_plan(paths) and planned_fingerprint(paths) != fingerprint:
                discard_parts(paths)
            try:
                draft.rename(paths.parts)
            except OSError:
                if not has_plan(paths):
                    raise
            sync_folder(paths.parts.parent)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    plan = _read_back(paths)
    request.check_same_run(paths, plan.metadata)
    remove_blocks(paths.simulated)
    return plan


def _write_plan(folder: Path, drafts: Path, request: DatasetRequest, rows: int | None = None) -> None:
    with atomic_file(folder / PLAN_NAME, drafts) as temporary:
        write_ground_truth(temporary, request)
    rows = rows or rows_per_shard(request.config, request.settings)
    with atomic_file(folder / LAYOUT_NAME, drafts) as temporary:
        temporary.write_text(
            json.dumps({"fingerprint": request.metadata.fingerprint, "rows_per_shard": rows})
        )


def _read_back(paths: RunPaths) -> Plan:
    plan = read_plan(paths)
    if plan is None:
        raise IdentboxError(f"{paths.parts} was removed by another command.\n  Give this command again.")
    return plan


def write_ground_truth(path: Path, request: DatasetRequest, progress: Progress = no_progress) -> None:
    """Sample the latents, and write a dataset file that holds all but the observations."""
    model, digests = request.config.model, request.metadata.scene_files or {}
    check_file_names(digests)
    if request.simulation:
        request.simulation.run(progress)
    with DatasetWriter(
        path, {name: split.size for name, split in model.splits.items()}, request.metadata
    ) as writer:
        for digest, name in {digest: name for name, digest in digests.items()}.items():
            with open_copy(request.config.scene, name, request.files) as stream:
                store_file(writer, stream, request.files[name], digest)
        written_digest, expected = LatentsDigest(), request.metadata.latents_digest

        def write(split: Split, start: int, arrays: Arrays) -> None:
            writer.write_rows(split.name, start, arrays)
            if expected or request.simulation:
                written_digest.add(split.name, arrays)

        if request.simulation:
            request.simulation.read_splits(write)
            writer.set_text("simulation_digest", str(written_digest))
        else:
            sample_splits(model, write)
        if expected not in (None, str(written_digest)):
            raise InputError(
                "a function in the config gave other values the second time.\n"
                "  Take all randomness from its argument 'noise', and put a network into eval mode."
            )


def rows_per_shard(config: Config, settings: RenderSettings) -> int:
    """Return how many rows a shard should have, from the typical time and size of a row."""
    model = config.model
    row_seconds = typical_seconds(config.scene, settings) * len(model.view_names)
    total_seconds = row_seconds * sum(split.size for split in model.splits.values())
    seconds = max(total_seconds / _TARGET_SHARDS, min(total_seconds / _FEW_SHARDS, 1))
    seconds = min(max(seconds, _MIN_SHARD_SECONDS), _MAX_SHARD_SECONDS)
    max_rows = _MAX_VALUES_PER_SHARD // (len(model.view_names) * len(config.scene.factors))
    if any(len(output.shape) < 2 for output in config.scene.outputs.values()):
        max_rows = min(max_rows, _MAX_BYTES_PER_SHARD // (len(model.view_names) * raw_bytes(config.scene)))
    return max(1, min(int(seconds / row_seconds), max_rows))
