"""Writes a dataset file, and survives a full disk."""

import contextlib
import itertools
import os
import signal
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import h5py
from numpy.typing import DTypeLike, NDArray

from identbox.common.errors import DamagedFileError
from identbox.common.storage import WatchedFile
from identbox.dataset.hdf5.arrays import (
    Frames,
    create_array,
    encode_frame,
    holds_frames,
    missing_chunks,
    write_table,
)
from identbox.dataset.hdf5.attributes import write_metadata, write_text_checksums
from identbox.dataset.metadata import Metadata

_CHUNKS_AT_ONCE = 64
_MAX_JOINED_BYTES = 1 << 16


# The 1.10 format checksums its own structures, and has no 64 kB limit on attributes.
_HDF5_FORMAT = ("v110", "v110")
# Ctrl-C, and what schedulers send.
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR2") if hasattr(signal, name)]


class DatasetWriter:
    """A context manager that writes the rows of a dataset file, in any order.

    Leaving the `with` block raises `DamagedFileError` if a chunk was never written.
    """

    def __init__(self, path: Path, sizes: Mapping[str, int], metadata: Metadata | None = None) -> None:
        """Create the file if `metadata` is given. Otherwise open an existing file to add arrays."""
        self._path, self._sizes = path, sizes
        self._output = OutputFile(path, new=metadata is not None)
        self._arrays: dict[tuple[str, str], h5py.Dataset] = {}
        if metadata:
            try:
                with self._output.writing():
                    write_metadata(self._output.file, metadata)
                    write_text_checksums(self._output.file)
            except BaseException:
                self._output.close()
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        with self._output, self._output.writing():
            if error is None:
                self._output.file.flush()
                for array in self._arrays.values():
                    if missing := missing_chunks(array):
                        raise DamagedFileError(
                            f"{self._path}: {missing:,} chunks of {array.name} are unwritten."
                        )

    def declare(
        self, split: str, name: str, row_shape: tuple[int, ...], dtype: DTypeLike, rows: int | None = None
    ) -> h5py.Dataset:
        """Return an array, creating it if needed. `rows` defaults to the size of the split."""
        if (split, name) not in self._arrays:
            shape = (rows or self._sizes[split], *row_shape)
            with self._output.writing():
                group = self._output.file.require_group(split)
                self._arrays[split, name] = create_array(group, name, shape, dtype)
        return self._arrays[split, name]

    def write_rows(self, split: str, start: int, arrays: Mapping[str, NDArray]) -> None:
        """Write consecutive rows of some arrays, beginning at row `start`."""
        for name, rows in arrays.items():
            array = self.declare(split, name, rows.shape[1:], rows.dtype)
            if not holds_frames(rows.shape):
                with self._output.writing():
                    write_table(array, slice(start, start + len(rows)), rows)
                continue
            frames = itertools.product(*map(range, rows.shape[:2]))
            self.write_chunks(
                split, name, ((start + row, view, encode_frame(rows[row, view])) for row, view in frames)
            )

    def set_text(self, name: str, text: str) -> None:
        """Store a field of the metadata that is known only after the arrays are written."""
        with self._output.writing():
            self._output.file.attrs[name] = text
            write_text_checksums(self._output.file)

    def write_chunks(self, split: str, name: str, chunks: Iterable[tuple[int, int, bytes]]) -> None:
        """Store (row, view, chunk) triples in a declared array. The chunks come from `encode_frame`."""
        frames, waiting = Frames(self._arrays[split, name]), iter(chunks)
        # Holding back signals costs as much as writing many small chunks. A list is in memory anyway.
        step = len(chunks) if isinstance(chunks, list) else _CHUNKS_AT_ONCE
        while batch := list(itertools.islice(waiting, step)):
            with self._output.writing():
                for row, view, chunk in batch:
                    frames.write(row, view, chunk)


def set_fingerprint(path: Path, fingerprint: str) -> None:
    """Store the fingerprint in a file for which it is known only after the arrays are written."""
    with OutputFile(path, new=False) as output, output.writing():
        output.file.attrs["fingerprint"] = fingerprint
        write_text_checksums(output.file)


class OutputFile:
    """An HDF5 file that is being written, and that can be closed even after the disk has filled.

    Once a write has failed, HDF5 cannot close its file, and the process crashes at exit. So HDF5 writes
    through a stream that never fails, and the disk's error is raised after HDF5 has returned. Use `file` only
    inside `with output.writing()`.
    """

    def __init__(self, path: Path, new: bool = True) -> None:
        self._stream = _ErrorDeferringStream(path, "w+" if new else "r+")
        self._joiner = _WriteJoiner(self._stream)
        self._busy = False
        try:
            with _defer_signals():
                self.file = h5py.File(self._joiner, "w" if new else "r+", libver=_HDF5_FORMAT)
        except Exception:
            self._stream.close()
            self._stream.raise_failure()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the file, and raise any error of the disk."""
        with self._stream, self.writing():
            self.file.close()

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Hold back signals and errors of the disk during the block, and raise them at its end."""
        if self._busy:
            yield
            return
        with _defer_signals():
            self._busy = True
            try:
                yield
            except Exception:
                if not self._stream.error:  # otherwise this is only a consequence of the disk's error
                    raise
            finally:
                self._busy = False
                self._joiner.flush()
        if error := self._stream.error:
            raise OSError(error.errno, error.strerror, str(self._stream.name))


class _WriteJoiner:
    """A file that joins small consecutive writes, whose system calls would cost more than compressing them.

    Python's own buffered files write at every seek, and HDF5 seeks before every write.
    """

    def __init__(self, stream: "_ErrorDeferringStream") -> None:
        self._stream, self._position = stream, 0
        self._pending, self._pending_end = bytearray(), 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset if whence == os.SEEK_SET else self._synced().seek(offset, whence)
        return self._position

    def tell(self) -> int:
        return self._position

    def write(self, content: Any) -> int:
        size = len(content)
        if size + len(self._pending) > _MAX_JOINED_BYTES:
            self._synced().write(content)
        else:
            if self._position != self._pending_end:
                self.flush()
            self._pending += content
            self._pending_end = self._position + size
        self._position += size
        return size

    def readinto(self, buffer: Any) -> int:
        count = self._synced().readinto(buffer)
        self._position += count
        return count

    def read(self, size: int) -> bytes:
        """Return the next bytes. h5py recognises a file object by this method, but calls `readinto`."""
        self.readinto(buffer := bytearray(size))
        return bytes(buffer)

    def truncate(self, size: int | None = None) -> int:
        return self._synced().truncate(size)

    def flush(self) -> None:
        if self._pending:
            self._stream.seek(self._pending_end - len(self._pending))
            self._stream.write(self._pending)
            self._pending = bytearray()

    def _synced(self) -> "_ErrorDeferringStream":
        self.flush()
        self._stream.seek(self._position)
        return self._stream


class _ErrorDeferringStream(WatchedFile):
    """A file that records an error instead of raising it.

    After an error, written bytes stay in memory, where HDF5 can still read them back.
    """

    def __init__(self, path: Path, mode: str) -> None:
        super().__init__(path, mode)
        self.error: OSError | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def write(self, content: Any) -> int:
        whole = rest = memoryview(content).cast("B")
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error.with_traceback(None)
        if rest:
            self._unwritten.append((self.tell(), bytes(rest)))
        return len(whole)

    def readinto(self, buffer: Any) -> int:
        target, start = memoryview(buffer).cast("B"), self.tell()
        try:
            count = super().readinto(target)
        except OSError as error:
            count, self.error = 0, self.error or error.with_traceback(None)
        target[count:] = bytes(len(target) - count)
        for offset, content in self._unwritten:
            low, high = max(offset, start), min(offset + len(content), start + len(target))
            if low < high:
                target[low - start : high - start] = content[low - offset : high - offset]
        return len(target)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error.with_traceback(None)
            return size or 0


@contextlib.contextmanager
def _defer_signals() -> Iterator[None]:
    """Delay stop signals until the block ends. To HDF5, a handler that raises is a failed write."""
    caught: list[int] = []
    handlers = {}
    if threading.current_thread() is threading.main_thread():
        handlers = {
            number: handler for number in _STOP_SIGNALS if callable(handler := signal.getsignal(number))
        }
    try:
        for number in handlers:
            signal.signal(number, lambda number, _: caught.append(number))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for pending in caught:
            signal.raise_signal(pending)
