"""Samples a model that has a dynamics, on all workers.

Each block of rows is stored as a file until the plan holds it. So an interrupted simulation resumes, commands
that start together share the work, and memory does not grow with the number of rows. A row is always
simulated whole by one process, so processors that round differently cannot mix within a trajectory.
"""

import contextlib
import random
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from identbox.common.atomic import atomic_file
from identbox.common.errors import ConfigError, InputError
from identbox.common.progress import Progress
from identbox.common.storage import exists
from identbox.dataset.verify import differing_rows
from identbox.execution.parallel import map_in_workers
from identbox.scm.evaluator import SamplingFailures
from identbox.scm.model import Model, Split
from identbox.scm.sampling import Arrays, collect_rows, sample_rows
from identbox.scm.views import block_length

_TARGET_BLOCKS = 256
_MIN_ROWS_PER_BLOCK = 8
# After a row has failed, this many are simulated in all, for the fraction that the error states.
_ROWS_FOR_AN_ERROR = 1000


class _Block(NamedTuple):
    split: int  # its position among the model's splits
    start: int
    stop: int


@dataclass(frozen=True)
class Simulation:
    """The simulation of one dataset, whose blocks wait in `folder`."""

    model: Model
    fingerprint: str
    folder: Path
    workers: int

    def run(self, progress: Progress) -> None:
        """Simulate the blocks that are missing. Raise `ConfigError` if a row fails."""
        try:
            self._simulate_missing(progress)
        except InputError:
            remove_blocks(self.folder)
            raise

    def read_splits(self, consume: Callable[[Split, int, Arrays], None]) -> None:
        """Call `consume` with the split, the first row's number and the arrays of each block, in order."""
        for block in self._blocks():
            consume(self._split(block), block.start, self._read(block))

    def _blocks(self) -> Iterator[_Block]:
        sizes = [split.size for split in self.model.splits.values()]
        rows = min(max(sum(sizes) // _TARGET_BLOCKS, _MIN_ROWS_PER_BLOCK), block_length(self.model))
        for split, size in enumerate(sizes):
            yield from (_Block(split, start, min(start + rows, size)) for start in range(0, size, rows))

    def _split(self, block: _Block) -> Split:
        return list(self.model.splits.values())[block.split]

    def _path(self, block: _Block) -> Path:
        return self.folder / f"{self.fingerprint[:16]}-{block.split}-{block.start}-{block.stop}.npz"

    def _simulate_missing(self, progress: Progress) -> None:
        blocks, views = list(self._blocks()), len(self.model.view_names)
        random.SystemRandom().shuffle(blocks)  # so that other commands are unlikely to take the same block
        total, done = sum(block.stop - block.start for block in blocks), 0
        results: list[tuple[_Block, SamplingFailures]] = []
        has_failed = False

        def missing() -> Iterator[_Block]:
            nonlocal done
            for block in blocks:
                if not self.folder.exists() or (has_failed and done >= _ROWS_FOR_AN_ERROR):
                    return  # in the first case, another command has finished
                if exists(self._path(block)):
                    done += block.stop - block.start
                else:
                    yield block

        if all(exists(self._path(block)) for block in blocks):
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        workers = min(self.workers, len(blocks))
        progress("Simulating", 0, total * views)
        check = self._worker_check() if workers > 1 else None
        with contextlib.closing(map_in_workers(self._simulate, missing(), workers, check)) as finished:
            for block, faults in finished:
                results.append((block, faults))
                done, has_failed = done + block.stop - block.start, has_failed or bool(faults)
                if done < total:
                    progress("Simulating", done * views, total * views)
        if has_failed:
            raise self._error(sorted(results, key=lambda result: result[0]))
        progress("Simulating", total * views, total * views)  # another command may have done the last blocks

    def _simulate(self, block: _Block) -> tuple[_Block, SamplingFailures]:
        faults = SamplingFailures()
        arrays = collect_rows(self.model, self._split(block), range(block.start, block.stop), faults)
        if not faults:
            with (
                contextlib.suppress(FileNotFoundError),  # another command has finished
                atomic_file(self._path(block)) as temporary,
                temporary.open("wb") as file,
            ):
                np.savez(file, **arrays)
        return block, faults

    def _read(self, block: _Block) -> Arrays:
        """Return a block's rows. If its file is damaged or gone, they are simulated again."""
        try:
            with self._path(block).open("rb") as file, np.load(file) as stored:
                return dict(stored)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error):
            return sample_rows(self.model, self._split(block), block.start, block.stop)

    def _error(self, results: list[tuple[_Block, SamplingFailures]]) -> ConfigError:
        problems: dict = {}
        for position, name in enumerate(self.model.splits):
            faults, rows = SamplingFailures(), 0
            for block, found in results:
                if block.split == position:
                    faults.update(found)
                    rows += block.stop - block.start
            problems = {**faults.problems(name, rows), **problems}
        return ConfigError(problems.values())

    def _worker_check(self) -> Callable[[], None] | None:
        """Return a test that a worker simulates as this process does. Only a user's code could differ."""
        assert self.model.engine
        if self.model.engine.is_built_in and not self.model.has_own_latents:
            return None
        return partial(_check_first_row, self.model, _first_row(self.model))


def remove_blocks(folder: Path) -> None:
    """Remove the blocks of any simulation, and their folder unless it holds something else."""
    with contextlib.suppress(OSError):
        for path in folder.glob("[0-9a-f]" * 16 + "-*.npz*"):
            path.unlink(missing_ok=True)
        folder.rmdir()


def _first_row(model: Model) -> Arrays:
    return collect_rows(model, next(iter(model.splits.values())), range(1), SamplingFailures())


def _check_first_row(model: Model, expected: Arrays) -> None:
    for name, array in _first_row(model).items():
        if differing_rows(expected[name], array).any():
            raise InputError(
                f"the config gives other values of '{name}' in a worker process than in its parent.\n"
                "  A worker imports modules afresh, so it lacks a value that a script has set on a module "
                "or a class.\n  Make the value a field of the dynamics' dataclass."
            )
