"""A run's files, and its plan: the ground truth, sampled once, and its division into shards."""

import contextlib
import json
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from identbox.common.atomic import remove_abandoned, temporary_name
from identbox.common.errors import DamagedFileError, IdentboxError
from identbox.common.storage import exists, files_in, is_system_error, read_bytes
from identbox.dataset.hdf5.reader import DatasetFile
from identbox.dataset.hdf5.shards import Shard
from identbox.dataset.metadata import Metadata

# How long a draft may be unchanged before it counts as abandoned. A merge writes without a pause and its
# draft is large, whereas a slow shard may not be written to for hours.
_IDLE_MERGE_SECONDS = 600
_IDLE_SHARD_SECONDS = 86400
PLAN_NAME = "plan.h5"
LAYOUT_NAME = "layout.json"
_SHARDS_PER_FOLDER = 1000
_PLAN_ERRORS = (OSError, ValueError, KeyError, TypeError, IdentboxError)


@dataclass(frozen=True)
class RunPaths:
    """The paths that belong to the dataset at `out`."""

    out: Path

    @property
    def parts(self) -> Path:
        """The folder that holds the unfinished run."""
        return self.out.with_name(self.out.name + ".parts")

    @property
    def preview(self) -> Path:
        """The preview sheet."""
        has_hdf5_suffix = self.out.suffix.lower() in (".h5", ".hdf5")
        return self.out.with_name((self.out.stem if has_hdf5_suffix else self.out.name) + ".preview.png")

    @property
    def slurm(self) -> Path:
        """The folder of SLURM's logs. It is outside `parts`, which a job removes while it is logging."""
        return self.out.with_name(self.out.name + ".slurm")

    @property
    def simulated(self) -> Path:
        """The folder of the rows that a dynamics has given, until the plan holds them all."""
        return self.out.with_name(self.out.name + ".simulated")

    @property
    def plan(self) -> Path:
        """The dataset file that holds the ground truth and no observations."""
        return self.parts / PLAN_NAME

    @property
    def layout(self) -> Path:
        """The JSON file with the fingerprint and the number of rows in a shard."""
        return self.parts / LAYOUT_NAME

    @property
    def shards(self) -> Path:
        """The folder of finished shards."""
        return self.parts / "shards"

    @property
    def failures(self) -> Path:
        """The folder with a log for each shard that has failed."""
        return self.parts / "failed"

    @property
    def submissions(self) -> Path:
        """The folder of the records of SLURM submissions."""
        return self.parts / "submissions"

    @property
    def merge_gave_up(self) -> Path:
        """The empty file that tells a waiting command that the merge job has failed."""
        return self.slurm / "the-merge-gave-up"

    def drafts(self, fingerprint: str) -> Path:
        """Return the folder where a run writes its files before it renames them.

        The name holds the fingerprint, so a run that has been replaced cannot write into the new one.
        """
        return self.parts / f"writing-{fingerprint[:16]}"

    def shard(self, index: int) -> Path:
        """Return the path of a finished shard."""
        return self.shards / f"{index // _SHARDS_PER_FOLDER:04}" / f"{index:07}.h5"

    def failure(self, index: int) -> Path:
        """Return the path of a failed shard's log."""
        return self.failures / f"{index:07}.log"

    def finished_shards(self) -> set[int]:
        """Return the indices of the finished shards."""
        files = (path for folder in files_in(self.shards) for path in files_in(folder, ".h5"))
        return {int(path.stem) for path in files if path.stem.isdecimal()}

    def failed_shards(self) -> set[int]:
        """Return the indices of the shards that have a failure log."""
        return {int(path.stem) for path in files_in(self.failures, ".log") if path.stem.isdecimal()}


@dataclass(frozen=True)
class Plan:
    """The ground truth of an unfinished run, and its division into shards."""

    paths: RunPaths
    # A dataset file that has no observations yet.
    file: DatasetFile
    rows_per_shard: int

    @property
    def metadata(self) -> Metadata:
        """The metadata that the dataset will have."""
        return self.file.metadata

    @property
    def drafts(self) -> Path:
        """The folder where this run writes its files before it renames them."""
        return self.paths.drafts(self.metadata.fingerprint)

    @property
    def total_views(self) -> int:
        """The number of views in all rows of all splits."""
        return sum(self.file.sizes.values()) * len(self.metadata.view_names)

    def count_views(self, shards: Iterable[Shard]) -> int:
        """Return the number of views in these shards."""
        return sum(shard.rows for shard in shards) * len(self.metadata.view_names)

    def shards(self) -> Iterator[Shard]:
        """Yield all shards, in the order of the splits and their rows."""
        index = 0
        for split, size in self.file.sizes.items():
            for start in range(0, size, self.rows_per_shard):
                yield Shard(index, split, start, min(start + self.rows_per_shard, size))
                index += 1

    def latents(self, shard: Shard) -> NDArray[np.float64]:
        """Return what the scene needs to render a shard, as [rows, views, inputs]."""
        with self.file:  # Windows cannot rename the parts while the plan is open
            return self.file.inputs(shard.split, slice(shard.start, shard.stop))

    def missing_shards(self) -> list[Shard]:
        """Return the shards that are not finished."""
        finished = self.paths.finished_shards()
        return [shard for shard in self.shards() if shard.index not in finished]

    def is_current(self) -> bool:
        """Return False once another command has finished the run or replaced it."""
        return exists(self.drafts)

    def prepare_shard_path(self, shard: Shard) -> Path:
        """Create the folder for a shard's file, and return the file's path."""
        path = self.paths.shard(shard.index)
        # Not `parents=True`: if another command has finished the run, its folder must not come back.
        self.paths.shards.mkdir(exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        return path


@dataclass(frozen=True)
class ShardPart:
    """Part `index` of `count`, as `--shard I/N` gives it.

    It takes every `count`-th shard, so that all parts cost the same even if the splits do not.
    """

    index: int
    count: int

    def __call__(self, shard: Shard) -> bool:
        """Return whether a shard belongs to this part."""
        return shard.index % self.count == self.index


def read_plan(paths: RunPaths) -> Plan | None:
    """Return the plan of the unfinished run, or None. Raise a `DamagedFileError` if it is damaged."""
    if not has_plan(paths):
        return None
    try:
        file = DatasetFile(paths.plan)
        rows = json.loads(read_bytes(paths.layout))["rows_per_shard"]
        if type(rows) is not int or rows < 1:
            raise ValueError(f"a shard cannot have {rows} rows")
    except _PLAN_ERRORS as error:
        if not has_plan(paths):  # the run was finished just now
            return None
        _raise_if_system_error(error)
        raise DamagedFileError(
            f"the plan in {paths.parts} is damaged ({str(error).splitlines()[0].removesuffix('.')}).\n"
            "  The command that began the run repairs it. For another dataset, add --overwrite."
        ) from None
    return Plan(paths, file, rows)


def has_plan(paths: RunPaths) -> bool:
    """Return whether there is an unfinished run, even a damaged one."""
    return exists(paths.plan) or exists(paths.layout)


def planned_fingerprint(paths: RunPaths) -> str | None:
    """Return the fingerprint of the unfinished run, or None if there is none to be read.

    It is stored twice, so that a plan can be repaired after either of its files was damaged.
    """
    for read in (
        lambda: DatasetFile(paths.plan).metadata.fingerprint,
        lambda: json.loads(read_bytes(paths.layout))["fingerprint"],
    ):
        try:
            return read()
        except _PLAN_ERRORS as error:
            if has_plan(paths):  # on NFS, a plan that was removed just now is a stale file
                _raise_if_system_error(error)
    return None


def _raise_if_system_error(error: Exception) -> None:
    """Raise the system's error if that is why a plan cannot be read, so that it is not taken for damaged."""
    for cause in (error, error.__cause__):
        if cause and is_system_error(cause):
            raise cause from None


def discard_parts(paths: RunPaths) -> None:
    """Remove the unfinished run.

    Its folder is renamed first, so that an interruption cannot leave half a run that looks whole.
    """
    renamed = temporary_name(paths.parts)
    try:
        paths.parts.rename(renamed)
    except FileNotFoundError:
        return
    for _ in range(2):  # a worker of another command may have been adding a file
        shutil.rmtree(renamed, ignore_errors=True)


def remove_leftovers(paths: RunPaths) -> None:
    """Remove the temporary files that killed commands have left in and beside the run."""
    for path in (paths.out, paths.parts, paths.preview):
        remove_abandoned(path.parent, path.name)
    with contextlib.suppress(OSError):
        for drafts in paths.parts.glob(paths.drafts("*").name):
            remove_abandoned(drafts, paths.out.name, _IDLE_MERGE_SECONDS)
            remove_abandoned(drafts, idle_seconds=_IDLE_SHARD_SECONDS)
