"""An export's manifest, identbox.json: the dataset's metadata, where each array is, and checksums."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from identbox.common.errors import InputError
from identbox.dataset.hdf5.arrays import holds_frames
from identbox.dataset.metadata import Metadata, metadata_as_json, metadata_from_json
from identbox.exchange.formats.publication import Publication
from identbox.exchange.names import file_names
from identbox.exchange.published import COLUMNS, SCALE
from identbox.version import __version__

MANIFEST_NAME = "identbox.json"
CARD_NAME = "README.md"
CONFIG_NAME = "config.yaml"
CSV_NAME = "latents.csv"
STEPS_CSV_NAME = "steps.csv"
# The folder for the files that the config needs.
FILES_FOLDER = "files"
DEFAULT_FORMAT = "folder"
_VERSION = 1
_RESERVED_SPLIT_NAMES = (MANIFEST_NAME, CARD_NAME, CONFIG_NAME, FILES_FOLDER)
_RESERVED_ARRAY_NAMES = ("samples", "factors", "arrays", "checksums", CSV_NAME)
_FILE_NAME = re.compile(r"[^./\\\0][^/\\\0]*")

# split -> array -> (shape, dtype)
Layout = dict[str, dict[str, tuple[tuple[int, ...], str]]]


@dataclass(frozen=True)
class Manifest:
    """Everything about an export that its files alone do not say."""

    metadata: Metadata
    layout: Layout
    # The columns of raw_latents.npy. A column that is not a factor holds 0, as it was rendered.
    columns: tuple[str, ...]
    # The names that splits and arrays have on disk, where those differ from their own.
    split_folders: dict[str, str]
    array_stems: dict[str, str]
    # The SHA-256 of each file by path, except frames, card and config. The first release wrote none.
    checksums: dict[str, str] = field(default_factory=dict)
    format: str = DEFAULT_FORMAT
    revision: int = 1
    # What the raw values -1 and 1 of each column are in latents.npy. If empty, as in 3DIdentBox.
    ranges: tuple[tuple[float, float], ...] = ()
    # The next two fields record options that the user gave.
    shard_bytes: int | None = None
    publication: Publication = field(default_factory=Publication)

    @property
    def entries(self) -> list[str]:
        """The files and folders at the top of the export.

        The manifest comes last, because its presence shows that the rest is complete.
        """
        data = dict.fromkeys([*map(self.folder, self.layout), *(p.partition("/")[0] for p in self.checksums)])
        config = [CONFIG_NAME] if self.metadata.config else []
        return [*data, CARD_NAME, *config, MANIFEST_NAME]

    @property
    def arrays(self) -> dict[str, tuple[tuple[int, ...], str]]:
        """The shape and dtype of each array that any split has."""
        return {name: kind for arrays in self.layout.values() for name, kind in arrays.items()}

    @property
    def files(self) -> dict[str, str]:
        """The path of each file that the config needs, by its name."""
        return {
            path.partition("/")[2]: path for path in self.checksums if path.startswith(f"{FILES_FOLDER}/")
        }

    @property
    def scale(self) -> tuple[float, ...]:
        """The factor by which latents.npy multiplies each raw column."""
        if self.ranges:
            return tuple((high - low) / 2 for low, high in self.ranges)
        return SCALE if self.columns == COLUMNS else (1.0,) * len(self.columns)

    @property
    def offset(self) -> tuple[float, ...]:
        """The amount that latents.npy adds to each column after scaling it."""
        return tuple((low + high) / 2 for low, high in self.ranges) or (0.0,) * len(self.columns)

    def scaled(self, raw: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the content of latents.npy for that of raw_latents.npy."""
        return raw * self.scale + self.offset

    @property
    def other_factors(self) -> tuple[str, ...]:
        """The factors that are not among `columns`. They are stored in other_latents.npy."""
        return tuple(name for name in self.metadata.factor_names if name not in self.columns)

    def has_frames(self, array: str, shape: tuple[int, ...]) -> bool:
        """Return whether an array is written frame by frame. Ground truth, such as contacts, is a table."""
        return holds_frames(shape) and array not in self.metadata.ground_truth

    def folder(self, split: str) -> str:
        """Return a split's name on disk."""
        return self.split_folders.get(split, split)

    def stem(self, array: str) -> str:
        """Return an array's name on disk."""
        return self.array_stems.get(array, array)

    def to_json(self) -> str:
        """Return the text of identbox.json."""
        content = {
            "manifest_version": _VERSION,
            "exported_by": __version__,
            "format": self.format,
            "revision": self.revision,
            "shard_bytes": self.shard_bytes,
            "publication": asdict(self.publication),
            "view_folders": {view_folder(view): name for view, name in enumerate(self.metadata.view_names)},
            "columns": self.columns,
            "ranges": self.ranges,
            "other_columns": self.other_factors,
            "splits": {
                split: {name: {"shape": shape, "dtype": dtype} for name, (shape, dtype) in arrays.items()}
                for split, arrays in self.layout.items()
            },
            "split_folders": self.split_folders,
            "array_stems": self.array_stems,
            "metadata": metadata_as_json(self.metadata),
            "checksums": self.checksums,
        }
        return (
            json.dumps(content | {"own_checksum": _own_checksum(content)}, indent=1, allow_nan=False) + "\n"
        )


def view_folder(view: int) -> str:
    """Return "m1" for view 0, "m2" for view 1 and so on, as 3DIdentBox names them."""
    return f"m{view + 1}"


def plan_manifest(
    metadata: Metadata,
    layout: Layout,
    columns: tuple[str, ...],
    format: str,
    spell_split: Callable[[str], str],
    spell_array: Callable[[str], str],
) -> Manifest:
    """Return the manifest of a new export, with safe names on disk and no checksums yet."""

    def renamed(names: Iterable[str], reserved: Iterable[str], spell: Callable[[str], str]) -> dict[str, str]:
        return {name: new for name, new in file_names(names, reserved, spell).items() if new != name}

    folders = renamed(layout, _RESERVED_SPLIT_NAMES, spell_split)
    stems = renamed(
        (name for arrays in layout.values() for name in arrays), _RESERVED_ARRAY_NAMES, spell_array
    )
    return Manifest(metadata, layout, columns, folders, stems, format=format)


def is_file_name(name: object) -> bool:
    """Return whether `name` names a visible entry directly inside a folder."""
    return isinstance(name, str) and bool(_FILE_NAME.fullmatch(name))


def checksum_error(path: str) -> InputError:
    """Return the error for a file of an export that does not match its checksum."""
    return InputError(
        f"{path} does not match its checksum: it was damaged, changed or renamed after the export.\n"
        "  Copy it again, or repeat the export with --overwrite."
    )


def _own_checksum(content: dict[str, Any]) -> str:
    """Return the SHA-256 of the manifest's values, which ignores line ends and indentation."""
    values = {key: value for key, value in content.items() if key != "own_checksum"}
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def parse_manifest(path: str, text: bytes) -> Manifest:
    """Parse the text of identbox.json, or raise `InputError` if it is damaged or too new."""
    try:
        content = json.loads(text)
        if content["manifest_version"] > _VERSION:
            raise InputError(
                f"{path} is from a newer identbox ({content['exported_by']}).\n  Upgrade identbox."
            )
        metadata = metadata_from_json(content["metadata"])
        layout = {
            split: {
                name: (tuple(map(int, array["shape"])), str(np.dtype(array["dtype"])))
                for name, array in content["splits"][split].items()
            }
            for split in metadata.split_names
        }
        _check_shapes(layout, metadata)
        has_checksums = "checksums" in content or "own_checksum" in content
        if has_checksums and content["own_checksum"] != _own_checksum(content):
            raise ValueError("it does not match its checksum")
        fields: dict[str, Any] = {
            k: dict(content.get(k, {})) for k in ("split_folders", "array_stems", "checksums")
        }
        fields["format"] = str(content.get("format", DEFAULT_FORMAT))
        fields["revision"] = int(content.get("revision", 1))
        fields["shard_bytes"] = content.get("shard_bytes")
        fields["ranges"] = tuple((float(low), float(high)) for low, high in content.get("ranges", ()))
        fields["publication"] = TypeAdapter(Publication).validate_python(content.get("publication", {}))
        manifest = Manifest(metadata, layout, tuple(map(str, content["columns"])), **fields)
        if len(manifest.ranges) not in (0, len(manifest.columns)):
            raise ValueError("its ranges do not fit its columns")
        if not all(map(is_file_name, manifest.entries)):  # --overwrite deletes these paths
            raise ValueError("a split has a name that no folder can have")
        return manifest
    except InputError:
        raise
    except (
        ValueError,
        KeyError,
        TypeError,
        IndexError,
        AttributeError,
        RecursionError,
        OverflowError,
        SyntaxError,
    ) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged ({cause}).\n  Export the dataset again.") from None


def _check_shapes(layout: Layout, metadata: Metadata) -> None:
    if not (layout and metadata.view_names and metadata.factor_names):
        raise ValueError("it lists no splits, views or factors")
    for split, arrays in layout.items():
        expected = (arrays["latents"][0][0], len(metadata.view_names), len(metadata.factor_names))
        if not arrays["latents"][0] == arrays["targets"][0] == expected or any(
            shape[:2] != expected[: min(2, len(shape))] or not shape for shape, _ in arrays.values()
        ):
            raise ValueError(f"the shapes in the split '{split}' do not fit its rows, views and factors")
