"""Reads a dataset file, from any process."""

import contextlib
import itertools
import math
import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np
from numpy.typing import NDArray

from identbox.common.errors import DamagedFileError, IdentboxError, InputError
from identbox.common.paths import is_hdf5, user_path
from identbox.common.storage import (
    FileStamp,
    WatchedFile,
    file_stamp,
    is_system_error,
    is_transient,
    with_retries,
)
from identbox.dataset.batches import Steps
from identbox.dataset.hdf5.arrays import RowReader, holds_frames, missing_chunks, unwritten_chunk_rows
from identbox.dataset.hdf5.attributes import HeapCheckingStream, check_text_checksums, read_metadata
from identbox.dataset.metadata import Metadata, scene_inputs

# What h5py raises, depending on which part of a file is damaged.
_HDF5_ERRORS = (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError, AttributeError)
_BYTES_PER_READ = 8_000_000
_MAX_TRIES = 3
_MAX_CACHED_BYTES = 256_000_000


class DatasetFile:
    """A dataset file, open for reading.

    It can be pickled, forked and shared by threads: each process opens its own handle when it first reads.
    Damage raises `DamagedFileError`.

    Attributes
    ----------
    path : Path
        The absolute path.
    metadata : Metadata
        The root attributes.
    layout : dict
        The (shape, dtype) of each array, by split and name.
    sizes : dict
        The number of rows in each split.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._label = str(path)
        self.path = user_path(path).absolute()
        self._handle: _Handle | None = None
        with_retries(self.path, self._read_description)

    def _read_description(self) -> None:
        handle = _Handle(self.path, self._label, HeapCheckingStream)
        self._stamp, file = handle.stamp, handle.file
        with translate_hdf5_errors(handle.stream, partial(_damage_error, self._label, "its description")):
            list(file.attrs)  # damaged ones would otherwise seem absent
            self.metadata: Metadata = read_metadata(file, self._label)
            check_text_checksums(file)
            self.layout: dict[str, dict[str, tuple[tuple[int, ...], str]]] = {
                split: {name: _shape_and_type(file[split][name]) for name in file[split]}
                for split in self.metadata.split_names
            }
            self.sizes = {split: arrays["latents"][0][0] for split, arrays in self.layout.items()}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_handle": None}

    def close(self) -> None:
        """Release the handle. A later read opens the file again."""
        self._handle = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def check_complete(self, split: str | None = None) -> None:
        """Raise `DamagedFileError` if a chunk of the split (by default, of any) was never written."""
        for group in self.layout if split is None else [split]:
            for name in self.layout[group]:
                self._with_array(group, name, _check_chunks)

    def chunk_map(self, split: str, name: str) -> tuple[int, NDArray[np.bool_]]:
        """Return the rows per chunk, and for each such run of rows whether a chunk is missing."""
        return self._with_array(split, name, _chunk_map)

    def read(self, split: str, name: str, index: Any = ()) -> NDArray:
        """Return `array[index]`, by default the whole array."""
        row = index[0] if isinstance(index, tuple) and index else index
        detail = f", row {row}," if isinstance(row, int) else ""
        return self._with_array(split, name, lambda array: array[index], detail)

    def take(self, split: str, rows: NDArray[np.int64], steps: Mapping[str, Steps]) -> dict[str, NDArray]:
        """Return the given rows, in any order, of each array that `steps` names.

        `steps` also gives the steps to read of each array, or None for all.
        """

        def take_all(handle: _Handle) -> dict[str, NDArray]:
            return {
                name: handle.reader(split, name).take(rows, array_steps)
                for name, array_steps in steps.items()
            }

        is_one = len(steps) == len(rows) == 1
        part = f"/{split}/{next(iter(steps))}, row {rows[0]}," if is_one else f"/{split}"
        try:
            return self._use(take_all, part)
        except DamagedFileError:
            if not is_one:  # read each row of each array alone, so that the error names the place
                for (name, array_steps), position in itertools.product(steps.items(), range(len(rows))):
                    one = slice(position, position + 1)
                    self.take(split, rows[one], {name: None if array_steps is None else array_steps[one]})
            raise

    def ground_truth(self, split: str, rows: NDArray[np.int64]) -> dict[str, NDArray]:
        """Return the ground truth of some rows, which must ascend and should lie close together."""
        names = [name for name in self.layout[split] if name in self.metadata.ground_truth]
        span = slice(rows[0], rows[-1] + 1)
        return {name: self.read(split, name, span)[rows - rows[0]] for name in names}

    def inputs(self, split: str, index: Any) -> NDArray[np.float64]:
        """Return an observer's input for the rows and views that `index` selects."""
        with_hidden = bool(self.metadata.modalities and self.metadata.hidden_names)
        return scene_inputs(lambda name: self.read(split, name, index), with_hidden)

    def first_view(self) -> tuple[NDArray, dict[str, NDArray]]:
        """Return an observer's input and the observations for the first view of the first row."""
        split, first = self.metadata.split_names[0], np.s_[:1, :1]
        rendered = (name for name in self.layout[split] if name not in self.metadata.ground_truth)
        observed = {name: self.read(split, name, first) for name in rendered}
        return self.inputs(split, first), observed

    def _with_array(
        self, split: str, name: str, action: Callable[[h5py.Dataset], Any], detail: str = ""
    ) -> Any:
        return self._use(lambda handle: action(handle.array(split, name)), f"/{split}/{name}{detail}")

    def _use(self, action: Callable[["_Handle"], Any], part: str) -> Any:
        """Return `action(handle)`, retrying if the storage fails. `part` names the place in errors."""

        def attempt() -> Any:
            try:
                return self._use_unchanged(action, part)
            except OSError:
                self.close()  # a stale handle stays stale
                raise

        return with_retries(self.path, attempt)

    def _use_unchanged(self, action: Callable[["_Handle"], Any], part: str) -> Any:
        """Return `action(handle)`, repeating it if the file was written to in the meantime."""
        for _ in range(_MAX_TRIES):
            handle = self._current_handle()
            try:
                with translate_hdf5_errors(handle.stream, partial(_damage_error, self._label, part)):
                    result = action(handle)
            except DamagedFileError:
                if handle.is_unchanged():
                    raise
            else:
                if handle.is_unchanged():
                    return result
            self.close()
        raise self._replaced_error()

    def _current_handle(self) -> "_Handle":
        """Return the handle of this process, opening the file if it is still the same dataset."""
        handle = self._handle
        if handle is not None and handle.process == os.getpid():
            return handle
        try:
            handle = _Handle(self.path, self._label)
            if handle.stamp != self._stamp:
                checking = _Handle(self.path, self._label, HeapCheckingStream)
                with translate_hdf5_errors(
                    checking.stream, partial(_damage_error, self._label, "its description")
                ):
                    found = checking.file.attrs
                    if found["fingerprint"] + found.get("simulation_digest", "") != self.metadata.identity:
                        raise self._replaced_error()
        except (DamagedFileError, InputError):
            if file_stamp(self.path) not in (None, self._stamp):
                raise self._replaced_error() from None  # another file is still being copied over it
            raise
        self._handle, self._stamp = handle, handle.stamp
        return handle

    def _replaced_error(self) -> IdentboxError:
        return IdentboxError(f"{self._label} was replaced by another dataset while in use. Load it again.")


@contextlib.contextmanager
def translate_hdf5_errors(
    stream: WatchedFile, damage: Callable[[Exception], DamagedFileError]
) -> Iterator[None]:
    """Turn an error from HDF5 into `damage(error)`, unless the storage under `stream` has failed."""
    try:
        yield
    except Exception as error:
        stream.raise_failure()
        if isinstance(error, IdentboxError) or is_system_error(error) or not isinstance(error, _HDF5_ERRORS):
            raise
        raise damage(error) from error
    stream.raise_failure()  # HDF5 takes some failed reads for an absent attribute


def _check_chunks(array: h5py.Dataset) -> None:
    if missing := missing_chunks(array):
        raise OSError(f"{missing:,} of its chunks were never written")


def _chunk_map(array: h5py.Dataset) -> tuple[int, NDArray[np.bool_]]:
    if array.chunks is None:
        return 1, np.zeros(len(array), bool)
    return array.chunks[0], unwritten_chunk_rows(array)


def _shape_and_type(array: h5py.Dataset) -> tuple[tuple[int, ...], str]:
    return array.shape, str(array.dtype)


class _Handle:
    """An open HDF5 file that reads through a Python file object.

    A file object takes no lock, which NFS and Lustre may refuse. Unlike `locking=False`, it also lets the
    user open the same file with plain h5py in the same process.
    """

    def __init__(self, path: Path, label: str, kind: type[WatchedFile] = WatchedFile) -> None:
        self.process = os.getpid()
        self._arrays: dict[tuple[str, str], h5py.Dataset] = {}
        self._readers: dict[tuple[str, str], RowReader] = {}
        self._free_cache_bytes = _MAX_CACHED_BYTES
        self.stream = stream = _open_stream(path, label, kind)
        try:
            self.stamp = FileStamp.from_status(os.fstat(stream.fileno()))
            with translate_hdf5_errors(stream, partial(_damage_error, label, "its start")):
                if not is_hdf5(stream.read(8)):
                    raise InputError(
                        f"{label} is not an HDF5 file.\n  Give a dataset that identbox wrote (.h5)."
                    )
                self.file = h5py.File(stream, "r")
        except BaseException:
            stream.close()
            raise
        weakref.finalize(self, _close, self.file, stream)

    def array(self, split: str, name: str) -> h5py.Dataset:
        if (split, name) not in self._arrays:
            self._arrays[split, name] = self.file[split][name]
        return self._arrays[split, name]

    def reader(self, split: str, name: str) -> RowReader:
        if (split, name) not in self._readers:
            self._readers[split, name] = reader = RowReader(self.array(split, name), self._free_cache_bytes)
            self._free_cache_bytes -= reader.cached_bytes
        return self._readers[split, name]

    def is_unchanged(self) -> bool:
        """Return whether the open file still has the content that it had when it was opened.

        A file that another was renamed over has lost its link, but keeps its content.
        """
        status = os.fstat(self.stream.fileno())
        now = FileStamp.from_status(status)
        return now == self.stamp or (not status.st_nlink and now[:3] == self.stamp[:3])


def _open_stream(path: Path, label: str, kind: type[WatchedFile]) -> WatchedFile:
    try:
        return kind(path)
    except OSError as error:
        if is_transient(error):
            raise
        fix = "Check the path."
        if os.path.isdir(f"{path}.parts"):  # noqa: PTH112 (never raises)
            fix = "Its run is unfinished: give the same 'identbox generate' command again."
        raise InputError(f"cannot open {label}: {error.strerror}.\n  {fix}") from error


def _close(file: h5py.File, stream: WatchedFile) -> None:
    file.close()
    stream.close()


def _damage_error(label: str, part: str, error: Exception) -> DamagedFileError:
    return DamagedFileError(
        f"{label} is damaged: {part} cannot be read ({error}).\n"
        "  Copy the file again, or repeat the command that made it with --overwrite."
    )


def read_in_blocks(file: DatasetFile, split: str, name: str) -> Iterator[tuple[range, bool]]:
    """Read a whole array, and yield its ranges of rows in order, each with whether it is intact."""
    shape, dtype = file.layout[split][name]
    try:
        chunk_rows, unwritten = file.chunk_map(split, name)
    except DamagedFileError:
        yield range(shape[0]), False
        return
    chunk_bytes = chunk_rows * math.prod(shape[1:]) * np.dtype(dtype).itemsize
    views_at_once = max(1, _BYTES_PER_READ // max(math.prod(shape[2:]) * np.dtype(dtype).itemsize, 1))
    block_rows = chunk_rows * max(1, _BYTES_PER_READ // max(chunk_bytes, 1))

    def read(rows: range) -> bool:
        if unwritten[rows.start // chunk_rows : -(-rows.stop // chunk_rows)].any():
            return False
        try:
            for views in _split_range(range(shape[1]), views_at_once) if holds_frames(shape) else [None]:
                some = () if views is None else (slice(views.start, views.stop),)
                file.read(split, name, (slice(rows.start, rows.stop), *some))
        except DamagedFileError:
            return False
        return True

    for block in _split_range(range(shape[0]), block_rows):
        if read(block):
            yield block, True
        else:
            yield from ((rows, read(rows)) for rows in _split_range(block, chunk_rows))


def is_intact(file: DatasetFile) -> bool:
    """Return whether every array of the file can be read and passes its checksums."""
    with file:
        arrays = [(split, name) for split, names in file.layout.items() for name in names]
        return all(intact for array in arrays for _, intact in read_in_blocks(file, *array))


def _split_range(rows: range, length: int) -> Iterator[range]:
    return (rows[start : start + length] for start in range(0, len(rows), length))
