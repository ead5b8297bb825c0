"""The WebDataset format: tar files in which a row is a run of members with the same key."""

import io
import itertools
import json
import math
import tarfile
from collections.abc import Iterator

import numpy as np

from identbox.dataset.hdf5.reader import DatasetFile
from identbox.exchange.contents import frame_stem
from identbox.exchange.formats.base import Draft, ShardedFormat, decode_texts, is_text, read_blocks, row_bytes
from identbox.exchange.formats.manifest import view_folder
from identbox.exchange.frames import frame_suffix, npy_file
from identbox.exchange.names import to_word

# Each worker of each rank reads whole shards and fails without one. This many divide evenly among 8 × 8.
_MIN_SHARDS = 64
# A bound on a member's overhead: its tar header, padding, and the header of a .npy or PNG file.
_MEMBER_BYTES = 1200


class WebDatasetFormat(ShardedFormat):
    """The format that the webdataset library reads."""

    name = "webdataset"
    suffix = ".tar"

    @staticmethod
    def spell_array(name: str) -> str:
        """Return the name as a lower-case word. Readers lower its case, and reserve a leading "__"."""
        return to_word(name.lower()).lstrip("_")

    def prepare(self, file: DatasetFile) -> None:
        self.check_texts(file)

    def write(self, draft: Draft) -> None:
        with draft.encode_by_row(self._frame_arrays) as frames:
            for split in draft.file.sizes:
                rows = self._rows(draft.file, split, frames)
                for stream, own in self.shards(draft, split, rows, self._even_ends(draft.file, split)):
                    with tarfile.open(fileobj=stream, mode="w") as tar:
                        for name, content in itertools.chain.from_iterable(own):
                            member = tarfile.TarInfo(name)
                            member.size = len(content)
                            tar.addfile(member, io.BytesIO(content))
                            tar.members.clear()  # type: ignore[attr-defined]

    def _even_ends(self, file: DatasetFile, split: str) -> set[int]:
        """Return the numbers of rows after which shards end, unless the user gave a size."""
        if self.manifest.shard_bytes:
            return set()
        rows, arrays = file.sizes[split], file.layout[split]
        members = sum(len(self._fields(name, *kind)) for name, kind in arrays.items())
        rows_per_shard = max(
            self.shard_bytes // (row_bytes(file, split, arrays) + members * _MEMBER_BYTES), 1
        )
        count = min(_MIN_SHARDS * math.ceil(rows / (_MIN_SHARDS * rows_per_shard)), rows)
        return {(shard + 1) * rows // count for shard in range(count)}

    def _frame_arrays(self, split: str) -> list[str]:
        return [
            n
            for n, (s, dtype) in self.manifest.layout[split].items()
            if self.manifest.has_frames(n, s) and not is_text(dtype)
        ]

    def _fields(self, name: str, shape: tuple[int, ...], dtype: str) -> list[str]:
        """Return the names of the members that hold one row of an array, without the row's key."""
        stem = self.manifest.stem(name)
        if is_text(dtype) and len(shape) != 2:
            return [stem + (".txt" if len(shape) == 1 else ".json")]
        if not (is_text(dtype) or self.manifest.has_frames(name, shape)):
            return [f"{stem}.npy"]
        suffix = ".txt" if is_text(dtype) else frame_suffix(shape[2:], dtype)
        return [f"{stem}.{view_folder(view)}{suffix}" for view in range(shape[1])]

    def _rows(
        self, file: DatasetFile, split: str, frames: Iterator[bytes]
    ) -> Iterator[Iterator[tuple[str, bytes]]]:
        """Yield each row's (name, content) members.

        Frames are encoded only as they are written, so a long row needs no more memory than a short one.
        """
        fields = {name: self._fields(name, *kind) for name, kind in file.layout[split].items()}
        frame_arrays = self._frame_arrays(split)
        tables = [name for name in fields if name not in frame_arrays]
        order = [field for name in (*tables, *frame_arrays) for field in fields[name]]
        for rows, block in read_blocks(file, split, tables):
            for at, row in enumerate(rows):
                key = frame_stem(row, file.sizes[split])
                describe_files = (content for name in tables for content in _files(block[name][at, ...]))
                yield zip(
                    [f"{key}.{field}" for field in order],
                    itertools.chain(describe_files, frames),
                    strict=False,
                )

    def describe_files(self) -> Iterator[tuple[str, str]]:
        yield "SPLIT/000000.tar", "whole rows, in order. KEY is a row's number"
        for name, (shape, dtype) in self.manifest.arrays.items():
            first, *_ = self._fields(name, shape, dtype)
            by_view = first.count(".") > 1
            kind = "text" if is_text(dtype) else f"{dtype} {shape[2:] if by_view else shape[1:]}"
            subject = f"{name}, one file per view" if by_view else name
            yield f"KEY.{first}", f"{subject}: {kind}"


def _files(values: np.ndarray) -> list[bytes]:
    if not is_text(values.dtype.str):
        return [npy_file(values)]
    if values.ndim < 2:
        return values.ravel().tolist()
    return [json.dumps(np.array(decode_texts(values), object).reshape(values.shape).tolist()).encode()]
