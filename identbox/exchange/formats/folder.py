"""The default format: 3DIdentBox's layout, extended to hold all of a dataset's arrays."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from identbox.common.errors import InputError
from identbox.common.npy import parse_npy
from identbox.common.progress import notify
from identbox.dataset.hdf5.reader import DatasetFile
from identbox.exchange.contents import (
    DAMAGED_COPY_HINT,
    Contents,
    FrameSlot,
    check_rows,
    check_scale,
    check_values,
    frame_stem,
    read_latents,
)
from identbox.exchange.formats.base import Draft, Format, Frame, read_blocks
from identbox.exchange.formats.manifest import (
    CSV_NAME,
    MANIFEST_NAME,
    STEPS_CSV_NAME,
    Manifest,
    checksum_error,
    view_folder,
)
from identbox.exchange.frames import frame_suffix
from identbox.exchange.published import COLUMNS
from identbox.exchange.sources.inventory import Inventory, join

_CHECKSUMS_AT_ONCE = 4096


class FolderFormat(Format):
    """A format with a file for each frame and .npy files for the tables. It can be converted back.

    The formats of the 3DIdent family subclass it, and change only the tables of latents and the frames'
    paths.
    """

    name = "folder"

    def prepare(self, file: DatasetFile) -> None:
        if self.manifest.columns != COLUMNS:
            notify(
                "The ten published columns do not describe this scene: "
                "the .npy files have one for each factor."
            )

    def write(self, draft: Draft) -> None:
        for split, arrays in self.manifest.layout.items():
            tables = [
                name for name, (shape, _) in arrays.items() if not self.manifest.has_frames(name, shape)
            ]
            for rows, block in read_blocks(draft.file, split, tables):
                self.write_latents(draft, split, block)
                self._write_csv(draft, split, rows, block.pop("latents"))
                self._write_steps_csv(draft, split, rows, block)
                for name, values in block.items():
                    draft.append(self.path(split, self.table_file(name)), values, arrays[name][0])
        self._write_frames(draft)

    def write_latents(self, draft: Draft, split: str, block: dict[str, NDArray]) -> None:
        """Write the latents of the next rows. `block` holds all the tables of those rows."""
        manifest = self.manifest
        raw = self.select(block["latents"], manifest.columns)
        tables = {"raw_latents.npy": raw, "latents.npy": manifest.scaled(raw)}
        if manifest.other_factors:
            tables["other_latents.npy"] = self.select(block["latents"], manifest.other_factors)
        for (name, table), view in itertools.product(tables.items(), range(raw.shape[1])):
            shape = (draft.file.sizes[split], table.shape[2])
            draft.append(self.path(split, "factors", view_folder(view), name), table[:, view], shape)

    def read_latents(self, inventory: Inventory, root: str, split: str) -> NDArray:
        """Read a split's latents back, as [rows, views, factors]."""
        rows, views, _ = self.manifest.layout[split]["latents"][0]
        folders = (join(root, self.path(split, "factors", view_folder(view))) for view in range(views))
        return np.stack([_read_view(inventory, self.manifest, folder, rows) for folder in folders], axis=1)

    def select(self, latents: NDArray, names: Sequence[str]) -> NDArray:
        """Return the named columns of the latents.

        A name that is not a factor gives 0, as it was rendered.
        """
        by_name = dict(zip(self.manifest.metadata.factor_names, np.moveaxis(latents, -1, 0), strict=True))
        return np.stack([by_name.get(name, np.zeros(latents.shape[:-1])) for name in names], axis=-1)

    def frames_folder(self, array: str, view: int) -> str:
        """Return the folder for one view of an array of frames, relative to the split's folder."""
        return join("samples" if array == "images" else self.manifest.stem(array), view_folder(view))

    def frame_name(self, split: str, array: str, row: int, view: int) -> str:
        """Return a frame's path without suffix, relative to the split's folder."""
        rows = self.manifest.layout[split][array][0][0]
        return join(self.frames_folder(array, view), frame_stem(row, rows))

    def table_file(self, array: str, of_frames: bool = False) -> str:
        """Return a table's path relative to the split's folder.

        For frames, that is their table of checksums.
        """
        return join("checksums" if of_frames else "arrays", f"{self.manifest.stem(array)}.npy")

    def slots(self, slot: FrameSlot, latents: NDArray) -> dict[str, FrameSlot]:
        """Return the folders that hold one view of an array, each with the rows that it fills."""
        return {self.frames_folder(slot.array, slot.view): slot}

    def path(self, split: str, *parts: str) -> str:
        """Return a path inside a split's folder, relative to the export."""
        return join(self.manifest.folder(split), *parts)

    def _frame_file(self, split: str, array: str, row: int, view: int) -> str:
        shape, dtype = self.manifest.layout[split][array]
        return self.frame_name(split, array, row, view) + frame_suffix(shape[2:], dtype)

    def _write_csv(self, draft: Draft, split: str, rows: range, latents: NDArray) -> None:
        metadata = self.manifest.metadata
        arrays = self.manifest.layout[split]
        images = (
            ["images"]
            if "images" in arrays and self.manifest.has_frames("images", arrays["images"][0])
            else []
        )
        lines = (
            [row, name, *(self._frame_file(split, array, row, view) for array in images), *values]
            for row, by_view in zip(rows, latents, strict=True)
            for view, (name, values) in enumerate(zip(metadata.view_names, by_view.tolist(), strict=True))
        )
        header = ["row", "view", *(["image"] if images else []), *metadata.factor_names]
        draft.append_csv(self.path(split, CSV_NAME), header, lines)

    def _step_columns(self) -> dict[str, Sequence[str]]:
        """Return the arrays in steps.csv, each with the names of its columns."""
        metadata, arrays = self.manifest.metadata, self.manifest.arrays
        actions = {"actions": metadata.action_names} if metadata.action_names else {}
        return {
            **actions,
            **{name: [name] for name in metadata.step_arrays or () if len(arrays[name][0]) == 2},
        }

    def _write_steps_csv(self, draft: Draft, split: str, rows: range, block: dict[str, NDArray]) -> None:
        if not (names := self._step_columns()):
            return
        steps = len(self.manifest.metadata.view_names)
        columns = [column for name in names for column in block[name].reshape(len(rows) * steps, -1).T]
        values = zip(*((c.astype(int) if c.dtype == bool else c).tolist() for c in columns), strict=True)
        places = itertools.product(rows, range(steps))
        lines = ([*place, *line] for place, line in zip(places, values, strict=True))
        header = ["row", "step", *itertools.chain.from_iterable(names.values())]
        draft.append_csv(self.path(split, STEPS_CSV_NAME), header, lines)

    def _write_frames(self, draft: Draft) -> None:
        shapes = {
            (split, array): shape[:2]
            for split, arrays in self.manifest.layout.items()
            for array, (shape, _) in arrays.items()
            if self.manifest.has_frames(array, shape)
        }

        def frames() -> Iterator[Frame]:
            made = set()
            for (split, array), (rows, views) in shapes.items():
                for row, view in (divmod(at, views) for at in range(rows * views)):
                    path = draft.root / self.path(split, self._frame_file(split, array, row, view))
                    if path.parent not in made:
                        path.parent.mkdir(parents=True, exist_ok=True)
                        made.add(path.parent)
                    yield Frame(split, array, row, view, path)

        with draft.encode_frames(frames(), sum(rows * views for rows, views in shapes.values())) as checksums:
            for (split, array), shape in shapes.items():
                own = itertools.islice(checksums, shape[0] * shape[1])
                while some := list(itertools.islice(own, _CHECKSUMS_AT_ONCE)):
                    draft.append(
                        self.path(split, self.table_file(array, of_frames=True)),
                        np.array(some, "uint32"),
                        shape,
                    )

    def read(self, inventory: Inventory, root: str) -> Contents:
        manifest = self.manifest
        if not manifest.checksums:
            notify(f"{join(root, MANIFEST_NAME)} has no checksums, so a changed value would go unnoticed.")
        inventory.fetch([join(root, path) for path in manifest.checksums])
        tables: dict[str, dict[str, NDArray]] = {}
        frames: dict[str, FrameSlot] = {}
        checksums = {}
        for split, arrays in manifest.layout.items():
            rows, views, _ = arrays["latents"][0]
            tables[split] = {"latents": (latents := self.read_latents(inventory, root, split))}
            for name, (shape, dtype) in arrays.items():
                has_frames = manifest.has_frames(name, shape)
                path = join(root, self.path(split, self.table_file(name, has_frames)))
                if has_frames:
                    for view in range(views):
                        slots = self.slots(FrameSlot(split, name, view, 0, rows, (shape[2:], dtype)), latents)
                        frames |= {join(root, self.path(split, f)): slot for f, slot in slots.items()}
                    if manifest.checksums:
                        checksums[split, name] = read_table_file(inventory, path, (rows, views), "uint32")
                elif name != "latents":
                    tables[split][name] = read_table_file(inventory, path, shape, dtype)
        _check_files(inventory, manifest, root)
        files = {name: inventory.read(join(root, path)) for name, path in manifest.files.items()}
        return Contents(manifest.metadata, tables, frames, checksums, files)

    def factor_columns(self) -> dict[str, Sequence[str]]:
        return {"raw_latents.npy": self.manifest.columns, "other_latents.npy": self.manifest.other_factors}

    def latents_files(self) -> dict[str, str]:
        """Return a description of each file that holds latents, for the card."""
        published = self.manifest.columns == COLUMNS
        scaled = "the same in scene units (positions) and radians (the rest)" if published else "the same"
        return {
            "factors/m1/raw_latents.npy": "the factors of one view, one row per image",
            "factors/m1/latents.npy": scaled,
        }

    def describe_files(self) -> list[tuple[str, str]]:
        files = self.latents_files() | {CSV_NAME: "all factors of all views, by name"}
        if columns := self._step_columns():
            files[STEPS_CSV_NAME] = f"{', '.join(columns)} of all steps, by name"
        for name, (shape, dtype) in self.manifest.arrays.items():
            if self.manifest.has_frames(name, shape):
                files[self.frames_folder(name, 0) + "/"] = f"{name}, one file per row: {dtype} {shape[2:]}"
                files[self.table_file(name, of_frames=True)] = (
                    "the CRC-32 of the values in each of those files"
                )
            elif name != "latents":
                files[self.table_file(name)] = f"{name}: {dtype}, a row of shape {shape[1:]}"
        return [(f"SPLIT/{path}", content) for path, content in files.items()]


def _check_files(inventory: Inventory, manifest: Manifest, root: str) -> None:
    """Raise `InputError` if a file does not match its checksum in the manifest."""
    # CSV and text files only repeat the .npy files, so they may be absent. Git may change their line ends.
    needed = manifest.files.values()
    copies = {join(root, p) for p in manifest.checksums if p.endswith((".csv", ".txt")) and p not in needed}
    for name, checksum in manifest.checksums.items():
        path = join(root, name)
        if path in copies and path not in inventory.tables:
            continue
        content = inventory.read(path).replace(b"\r\n", b"\n") if path in copies else inventory.read(path)
        if hashlib.sha256(content).hexdigest() != checksum:
            error = checksum_error(path)
            if path in copies:
                error.add_note("Or delete this file, which only repeats the .npy files.")
            raise error


def _read_view(inventory: Inventory, manifest: Manifest, folder: str, rows: int) -> NDArray[np.float64]:
    factors, path = manifest.metadata.factor_names, join(folder, "raw_latents.npy")
    raw = read_latents(inventory, path, manifest.columns)
    check_rows(path, len(raw), MANIFEST_NAME, rows)
    if not manifest.checksums:
        check_scale(inventory, folder, raw, manifest.columns, manifest.scale, manifest.offset)
    accounted_for = np.isin(manifest.columns, factors) | (raw == 0)
    check_values(path, raw, manifest.columns, accounted_for, "0, as it is not a factor of this dataset")
    columns = dict(zip(manifest.columns, raw.T, strict=True))
    if manifest.other_factors:
        path = join(folder, "other_latents.npy")
        other = read_latents(inventory, path, manifest.other_factors)
        check_rows(path, len(other), MANIFEST_NAME, rows)
        columns.update(zip(manifest.other_factors, other.T, strict=True))
    return np.column_stack([columns[name] for name in factors])


def read_table_file(inventory: Inventory, path: str, shape: tuple[int, ...], dtype: str) -> NDArray:
    """Read a .npy file, which must have the shape and dtype that the manifest states."""
    table = parse_npy(path, inventory.read(path))
    if (table.shape, str(table.dtype)) != (shape, dtype):
        raise InputError(
            f"{path} holds {table.dtype} of shape {table.shape}, but {MANIFEST_NAME} says {dtype} of shape "
            f"{shape}.\n  {DAMAGED_COPY_HINT}"
        )
    return table
