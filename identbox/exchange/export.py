"""`identbox export`: writes a dataset file as a folder, which appears complete or not at all."""

import contextlib
import math
import os
import re
import shutil
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from identbox.common.atomic import atomic_file, remove_abandoned, temporary_name
from identbox.common.errors import IdentboxWarning, InputError
from identbox.common.paths import check_free_space, file_digest, output_path, user_path
from identbox.common.progress import Progress, no_progress, notify
from identbox.config.yaml_files import parse_yaml
from identbox.dataset.hdf5.reader import DatasetFile
from identbox.dataset.metadata import Metadata
from identbox.dataset.portable_config import config_beside, portable_metadata
from identbox.exchange.formats import FORMATS
from identbox.exchange.formats.base import Draft, Format, ShardedFormat, parse_shard_size
from identbox.exchange.formats.card import dataset_card
from identbox.exchange.formats.manifest import (
    CARD_NAME,
    CONFIG_NAME,
    DEFAULT_FORMAT,
    FILES_FOLDER,
    MANIFEST_NAME,
    Manifest,
    is_file_name,
    parse_manifest,
    plan_manifest,
)
from identbox.exchange.formats.publication import one_line, parse_publication
from identbox.exchange.published import COLUMNS, IDENT_SCALE, IDENT_VIEW, POSITIONS, SCALE
from identbox.rendering.scene import scene_class_or_base

_DRAFT_NAME = "export"
# The fingerprint does not cover the blocks and the names of classes, so they are compared too.
_COMPARED_FIELDS = ("identity", "blocks", "categorical_factors")
# This file lists the entries of the old and the new export while they are being swapped.
_MOVING_NAME = ".identbox-moving"
# A factor of one object among several, such as pos_x_0.
_PER_OBJECT_FACTOR = re.compile(r"\w+_[0-9]+")


def export(
    path: str | os.PathLike[str],
    out: str | os.PathLike[str],
    workers: int | None = None,
    overwrite: bool = False,
    progress: Progress = no_progress,
    format: str = DEFAULT_FORMAT,
    licence: str | None = None,
    shard_size: str | None = None,
    **publication_options: Any,
) -> Path:
    """Write a dataset file to the folder `out` in one of `FORMATS`, and return the folder.

    The parameters are the options of `identbox export`. `publication_options` go to `parse_publication`.
    """
    format_class, publication = FORMATS[format], parse_publication(**publication_options)
    if shard_size is not None and not issubclass(format_class, ShardedFormat):
        raise InputError(
            f"--shard-size: the format {format} has no shards.\n  huggingface and webdataset do."
        )
    shard_bytes = None if shard_size is None else parse_shard_size(shard_size)
    with DatasetFile(path) as file:
        file.check_complete()
        metadata, files = portable_metadata(file)
        metadata = _with_licence(metadata, licence)
        manifest = plan_manifest(
            metadata,
            file.layout,
            _columns(metadata),
            format,
            format_class.spell_split,
            format_class.spell_array,
        )
        manifest = replace(
            manifest,
            revision=format_class.revision,
            ranges=_ranges(metadata),
            shard_bytes=shard_bytes,
            publication=publication,
        )
        output_path(os.path.join(out, ""), MANIFEST_NAME)  # noqa: PTH118 (the slash marks a folder)
        folder = user_path(out)
        earlier = _earlier_export(folder)
        if earlier and not overwrite:
            _check_same(earlier, manifest, folder, licence is not None)
            if _interrupted_entries(folder):  # the earlier export was killed just before it finished
                (folder / _MOVING_NAME).unlink()
                remove_abandoned(folder, _DRAFT_NAME)
            notify(f"{folder} is already an export of this dataset; --overwrite writes it again.")
            return folder
        replaced = list(dict.fromkeys([*_interrupted_entries(folder), *(earlier.entries if earlier else [])]))
        writer = format_class(manifest)
        writer.prepare(file)
        entries = [*manifest.entries, *format_class.extra_files]
        if files:
            entries.append(FILES_FOLDER)
        _check_destination(file, folder, entries, replaced)
        for name, on_disk in writer.renamed().items():
            notify(
                f"'{name}' is written as '{on_disk}': its own name is taken, or does not suit this format."
            )
        with _draft_in(folder) as draft:
            _write(writer, Draft(file, draft, workers, progress), files)
            _move_in(draft, folder, writer.manifest.entries, replaced)
    return folder


def _with_licence(metadata: Metadata, licence: str | None) -> Metadata:
    if licence is None:
        return metadata
    licence = one_line("--licence", licence, "a name such as cc-by-4.0, or a URL")
    if metadata.licence and metadata.licence.casefold() != licence.casefold():
        message = f"the dataset states the licence {metadata.licence}, and the export will state {licence}."
        warnings.warn(message, IdentboxWarning, stacklevel=2)
    return replace(metadata, licence=licence)


def _check_same(earlier: Manifest, manifest: Manifest, folder: Path, with_licence: bool) -> None:
    """Raise `InputError` unless the earlier export is what this one would write."""
    if any(getattr(earlier.metadata, name) != getattr(manifest.metadata, name) for name in _COMPARED_FIELDS):
        other = "of another dataset"
    elif earlier.format != manifest.format:
        other = f"in the format {earlier.format}"
    elif with_licence and earlier.metadata.licence != manifest.metadata.licence:
        other = "that does not state this licence"
    elif (
        earlier.revision < manifest.revision
        or earlier.metadata.scene_files != manifest.metadata.scene_files
        or earlier.scale + earlier.offset != manifest.scale + manifest.offset
    ):
        other = "from an earlier identbox, whose files have since been corrected"
    elif manifest.shard_bytes not in (None, earlier.shard_bytes):
        other = "with another shard size"
    elif changed := [
        k for k, v in vars(manifest.publication).items() if v and v != vars(earlier.publication)[k]
    ]:
        other = f"that does not state this {changed[0].removesuffix('s')}"
    else:
        return
    raise InputError(
        f"{folder} holds an export {other}.\n"
        "  Choose another with -o, or add --overwrite to replace it once the new one is complete."
    )


def _write(writer: Format, draft: Draft, files: Mapping[str, Path]) -> None:
    for name, source in files.items():
        shutil.copyfile(source, draft.path(f"{FILES_FOLDER}/{name}"))
    writer.write(draft)
    checksums = {name: file_digest(draft.root / name) for name in sorted(draft.names)}
    writer.manifest = manifest = replace(writer.manifest, checksums=checksums)
    texts = {
        CARD_NAME: dataset_card(writer),
        CONFIG_NAME: config_beside(manifest.metadata, FILES_FOLDER),
        MANIFEST_NAME: manifest.to_json(),
    }
    for name, text in texts.items():
        (draft.root / name).write_text(text, encoding="utf-8", newline="")


def _check_destination(file: DatasetFile, folder: Path, entries: list[str], replaced: list[str]) -> None:
    """Raise `InputError` if the export would replace other files, or would not fit on the disk.

    This also removes the temporary files of an export that was killed.
    """
    for name in entries:
        if name not in replaced and os.path.lexists(folder / name):
            raise InputError(
                f"{folder / name} is in the way, and is not part of an export.\n  Move it, or change -o."
            )
    for name in replaced:
        if file.path.resolve().is_relative_to(folder.resolve() / name):
            raise InputError(
                f"{file.path} lies in the export that it would replace.\n  Move it, or change -o."
            )
    remove_abandoned(folder, _DRAFT_NAME)
    remove_abandoned(folder, _MOVING_NAME)
    check_free_space(folder / MANIFEST_NAME, file.path.stat().st_size)


def _columns(metadata: Metadata) -> tuple[str, ...]:
    """Return the columns of raw_latents.npy: the ten published ones if they describe the scene.

    For another scene, or one with several objects, they would be wrong labels, so the factors are used.
    """
    names = metadata.factor_names
    if scene_class_or_base(metadata.scene).scene_traits.published_settings is not None:
        return names if any(map(_PER_OBJECT_FACTOR.fullmatch, names)) else COLUMNS
    return COLUMNS if set(COLUMNS) - {"rot_y"} <= set(names) else names


def _ranges(metadata: Metadata) -> tuple[tuple[float, float], ...]:
    """Return what -1 and 1 become in each of the ten published columns, in scene units and radians.

    The result is empty for a dataset that has other columns.
    """
    if _columns(metadata) != COLUMNS:
        return ()
    # A converted dataset of the 3DIdent family has no config, and its one view has this name.
    scale = IDENT_SCALE if not metadata.config and metadata.view_names == (IDENT_VIEW,) else SCALE
    ranges = {name: (-half, half) for name, half in zip(COLUMNS, scale, strict=True)}
    if metadata.config and scene_class_or_base(metadata.scene).scene_traits.published_settings is not None:
        configured = parse_yaml(metadata.config, "the stored config", []).at("scene").child("ranges")
        for name, ends in configured.plain().items() if configured else ():
            low, high = map(float, ends)
            ranges[name] = (low, high) if name in POSITIONS else (math.radians(low), math.radians(high))
    return tuple(ranges[name] for name in COLUMNS)


def _earlier_export(folder: Path) -> Manifest | None:
    path = folder / MANIFEST_NAME
    if not path.is_file():
        return None
    try:
        return parse_manifest(str(path), path.read_bytes())
    except InputError as error:
        error.add_note("Use another folder with -o, or empty this one first.")
        raise


def _interrupted_entries(folder: Path) -> list[str]:
    """Return the entries that a killed export was moving into or out of the folder."""
    path = folder / _MOVING_NAME
    names = path.read_text(encoding="utf-8", errors="replace").split("\n") if path.is_file() else []
    return list(filter(is_file_name, names))


@contextlib.contextmanager
def _draft_in(folder: Path) -> Iterator[Path]:
    """Yield an empty temporary folder.

    It is made inside `folder`, because that may be a mount point or hold other files.
    """
    is_new = not folder.exists()
    draft = temporary_name(folder / _DRAFT_NAME)
    draft.mkdir(parents=True)
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        if is_new:
            with contextlib.suppress(OSError):  # it is empty only after a failure
                folder.rmdir()


def _move_in(draft: Path, folder: Path, entries: list[str], replaced: list[str]) -> None:
    """Move the draft's entries into the folder, in place of the `replaced` ones.

    An error or Ctrl-C puts everything back. In case of a kill, a list tells the next run which entries belong
    to the export.
    """
    discarded = temporary_name(draft / "earlier")
    discarded.mkdir()
    leaving = sorted(replaced, key=lambda name: name != MANIFEST_NAME)
    moves = [(folder / name, discarded / name) for name in leaving if os.path.lexists(folder / name)]
    moves += [(draft / name, folder / name) for name in entries]
    move_list = folder / _MOVING_NAME
    was_whole = not move_list.exists()
    try:
        with atomic_file(move_list) as temporary:
            temporary.write_text("\n".join([*replaced, *entries]), encoding="utf-8")
        for source, target in moves:
            source.rename(target)
    except BaseException:
        for source, target in reversed(moves):
            if not os.path.lexists(source):
                target.rename(source)
        if was_whole:
            move_list.unlink(missing_ok=True)
        raise
    move_list.unlink()
