"""The Hugging Face format: Parquet files with a column for each array, described in Croissant 1.1."""

import datetime
import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from identbox.common.errors import InputError, install_hint
from identbox.common.formatting import format_size
from identbox.dataset.hdf5.reader import DatasetFile
from identbox.exchange.formats.base import Draft, ShardedFormat, decode_texts, is_text, row_bytes
from identbox.exchange.formats.manifest import CARD_NAME, Manifest
from identbox.exchange.formats.publication import licence_url
from identbox.exchange.frames import frame_suffix
from identbox.exchange.names import file_names, to_word

_CROISSANT_NAME = "croissant.json"
# Parquet's writer and its readers hold a row whole.
_MAX_ROW_BYTES = 250_000_000
# The size of a row group before compression. Readers load a whole group at once.
_GROUP_BYTES = 16_000_000
# With several groups in a shard, the last one takes it only a little past its size.
_MIN_GROUPS_PER_SHARD = 8


# name -> the shape of a row, and what its entries are
Columns = Mapping[str, tuple[tuple[int, ...], str]]

_TERMS = (
    "arrayShape citeAs column containedIn equivalentProperty extract field fileObject fileProperty fileSet "
    "format includes isArray isLiveDataset jsonPath key md5 parentField path recordSet references regex "
    "repeated replace samplingRate separator source subField transform"
)
_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    **{term: {"@id": f"cr:{term}", "@type": "@json"} for term in ("data", "examples")},
    **{term: {"@container": "@language"} for term in ("name", "description")},
    **{term: f"cr:{term}" for term in _TERMS.split()},
}
_TYPES = {"Image": "sc:ImageObject", "string": "sc:Text", "bool": "sc:Boolean"}
# Croissant requires a licence and a creator. These say that none was stated; the first is SPDX's term for it.
_NO_LICENCE = "http://spdx.org/rdf/terms#noassertion"
_NO_CREATOR = {"@type": "sc:Organization", "name": "Not stated"}


class HuggingFaceFormat(ShardedFormat):
    """The format that `datasets.load_dataset` and mlcroissant read."""

    name = "huggingface"
    suffix = ".parquet"
    extra_files = (_CROISSANT_NAME,)

    def renamed(self) -> dict[str, str]:
        return self.manifest.split_folders

    def prepare(self, file: DatasetFile) -> None:
        try:
            import pyarrow.parquet  # noqa: F401
        except ImportError as error:
            raise InputError(
                f"--format huggingface needs pyarrow ({error}).\n  {install_hint('parquet')}"
            ) from None
        columns = [
            {name: _column(self.manifest, name, *kind) for name, kind in arrays.items()}
            for arrays in file.layout.values()
        ]
        if any(other != columns[0] for other in columns):
            raise self.unsuitable_error("its splits have different arrays")
        for name, (_, dtype) in self.manifest.arrays.items():
            if not is_text(dtype) and (np.dtype(dtype).kind not in "biuf" or np.dtype(dtype).itemsize > 8):
                raise self.unsuitable_error(f"Parquet has no type for '{name}', which is {dtype}")
        largest = max(row_bytes(file, split, arrays) for split, arrays in file.layout.items())
        if largest > _MAX_ROW_BYTES:
            raise self.unsuitable_error(
                f"a row has {format_size(largest)} before compression, "
                f"and the limit is {format_size(_MAX_ROW_BYTES)}",
                "The formats webdataset and folder hold rows of any length.",
            )
        self.check_texts(file)
        # name -> the shape of a row, and what its entries are
        self._columns = {"row": ((), "int64")} | columns[0]
        self._image_columns = [name for name, (_, kind) in self._columns.items() if kind == "Image"]

    def write(self, draft: Draft) -> None:
        import pyarrow.parquet as pq

        file = draft.file
        options = {"compression": "zstd", "use_dictionary": False, "write_statistics": ["row"]}
        group_bytes = min(_GROUP_BYTES, self.shard_bytes // _MIN_GROUPS_PER_SHARD)
        with draft.encode_by_row(lambda _: self._image_columns) as frames:
            for split, rows in file.sizes.items():
                schema = self._table(file, split, range(0), frames).schema
                step = max(group_bytes // row_bytes(file, split, file.layout[split]), 1)
                groups = (range(start, min(start + step, rows)) for start in range(0, rows, step))
                for stream, own in self.shards(draft, split, groups):
                    with pq.ParquetWriter(stream, schema, **options) as out:
                        for group in own:
                            out.write_table(self._table(file, split, group, frames))
        text = json.dumps(_croissant(self.manifest, self._columns), indent=1) + "\n"
        draft.path(_CROISSANT_NAME).write_text(text, encoding="utf-8", newline="")

    def _table(self, file: DatasetFile, split: str, rows: range, frames: Iterator[bytes]) -> Any:
        """Return some rows as an Arrow table. `frames` yields their PNG files."""
        import pyarrow as pa

        files: dict[str, list[Any]] = {name: [] for name in self._image_columns}
        for _, name in itertools.product(rows, self._image_columns):
            files[name] += ({"bytes": png} for png in itertools.islice(frames, len(file.metadata.view_names)))
        columns = {}
        for name, (shape, kind) in self._columns.items():
            if kind == "Image":
                column = pa.array(files.pop(name), pa.struct({"bytes": pa.binary(), "path": pa.string()}))
            elif name not in file.layout[split]:
                column = pa.array(rows, kind)
            else:
                values = file.read(split, name, slice(rows.start, rows.stop))
                column = pa.array(
                    decode_texts(values) if kind == "string" else np.asarray(values, kind).ravel(), kind
                )
            for length in reversed(shape):
                column = pa.ListArray.from_arrays(np.arange(0, len(column) + 1, length, np.int32), column)
            columns[name] = column
        features = {name: _feature(*column) for name, column in self._columns.items()}
        return pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})

    def describe_files(self) -> Iterator[tuple[str, str]]:
        yield "SPLIT/000000.parquet", "whole rows, in order"
        for name, (shape, kind) in self._columns.items():
            yield f"column {name}", f"{kind} {list(shape) or ''}"
        yield _CROISSANT_NAME, "the same columns as Croissant metadata, with a record set for each split"


def _column(manifest: Manifest, name: str, shape: tuple[int, ...], dtype: str) -> tuple[tuple[int, ...], str]:
    """Return the shape of a column's cells, and the type of their entries."""
    if manifest.has_frames(name, shape) and frame_suffix(shape[2:], dtype) == ".png":
        return shape[1:2], "Image"
    return shape[1:], "string" if is_text(dtype) else np.dtype(dtype).name


def _feature(shape: tuple[int, ...], kind: str) -> dict[str, Any]:
    """Return a column's type as the `datasets` library describes it."""
    if shape:
        return {"_type": "Sequence", "feature": _feature(shape[1:], kind)}
    return {"_type": kind} if kind == "Image" else {"_type": "Value", "dtype": kind}


def _croissant(manifest: Manifest, columns: Columns) -> dict[str, Any]:
    """Return the Croissant document (JSON-LD), with a record set for each split."""
    ids = file_names(columns, spell=to_word)
    folders = [manifest.folder(split) for split in manifest.layout]
    actions = manifest.metadata.action_names
    notes = {"actions": {"description": f"What led to each step: {', '.join(actions)}."}} if actions else {}
    return {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.1",
        **_croissant_properties(manifest),
        "distribution": [
            {
                "@type": "cr:FileSet",
                "@id": f"{folder}-files",
                "encodingFormat": "application/x-parquet",
                "includes": f"{folder}/*.parquet",
            }
            for folder in folders
        ],
        "recordSet": [
            {
                "@type": "cr:RecordSet",
                "@id": folder,
                "field": [
                    _field(folder, ids[name], name, *column) | notes.get(name, {})
                    for name, column in columns.items()
                ],
            }
            for folder in folders
        ],
    }


def _croissant_properties(manifest: Manifest) -> dict[str, Any]:
    """Return the properties that Croissant requires or recommends. No default names a person or a host."""
    metadata, publication = manifest.metadata, manifest.publication
    name = f"identbox-{to_word(metadata.scene)}-{to_word(metadata.fingerprint[:8])}"
    date = publication.date or datetime.date.today().isoformat()
    creators = [{"@type": "sc:Person", "name": person} for person in publication.creators]
    creators += [{"@type": "sc:Organization", "name": group} for group in publication.organisations]
    note = f"Dataset written by identbox {metadata.identbox_version}"
    own_citation = f"@misc{{{name}, title = {{{name}}}, year = {{{date[:4]}}}, note = {{{note}}}}}"
    return {
        "name": name,
        "description": metadata.description or f"{note}, with ground-truth factors.",
        # A relative address is right wherever the folder is put.
        "url": publication.url or CARD_NAME,
        "creator": creators or [_NO_CREATOR],
        "license": _licence(metadata.licence),
        "datePublished": date,
        "version": publication.version or "1.0.0",
        "citeAs": publication.citation or metadata.citation or own_citation,
    }


def _licence(name: str | None) -> str | dict[str, str]:
    if not name:
        return _NO_LICENCE
    return licence_url(name) or {"@type": "sc:CreativeWork", "name": name}


def _field(folder: str, id: str, column: str, shape: tuple[int, ...], kind: str) -> dict[str, Any]:
    source: dict[str, Any] = {"fileSet": {"@id": f"{folder}-files"}, "extract": {"column": column}}
    more = {"isArray": True, "arrayShape": ",".join(map(str, shape))} if shape else {}
    if kind == "Image":
        source["transform"] = {"jsonPath": "bytes"}
        more["repeated"] = True  # without which mlcroissant takes the list for one image
    return {
        "@type": "cr:Field",
        "@id": f"{folder}/{id}",
        "dataType": _TYPES.get(kind) or f"cr:{kind.title().replace('Uint', 'UInt')}",
        "source": source,
        **more,
    }
