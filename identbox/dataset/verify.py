"""`identbox verify`: checks that a dataset file is intact, and that it holds what its config gives."""

import contextlib
import os
from collections import deque
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from identbox.common.errors import ConfigError, DamagedFileError, IdentboxError, InputError
from identbox.common.progress import Progress, no_progress
from identbox.config.loader import Config
from identbox.config.own_latents import NOT_REPRODUCIBLE
from identbox.dataset.hdf5.files import read_stored_file
from identbox.dataset.hdf5.reader import DatasetFile, read_in_blocks
from identbox.dataset.identity import stored_config
from identbox.dataset.latents_digest import LatentsDigest, latents_digest
from identbox.dataset.metadata import stored_outputs
from identbox.dataset.rerender import rerender_rows
from identbox.dataset.single_steps import wrong_steps
from identbox.rendering.renderer import LATENTS_ONLY
from identbox.scm.episodes import Episodes
from identbox.scm.model import Split
from identbox.scm.sampling import Arrays, empty_arrays, sample_splits
from identbox.scm.views import block_length

# CPUs differ in the last bits of functions such as exp, and equations pass that on.
_ROUNDING = 1e-9
_ROWS_AT_ONCE = 256

# For each (split, array), its rows that cannot be read.
_Damage = dict[tuple[str, str], NDArray[np.bool_]]


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong with a dataset file, and where."""

    cause: str
    split: str | None = None
    array: str | None = None
    # Runs of rows, as (first, last). Empty if the fault does not concern particular rows.
    rows: list[tuple[int, int]] = field(default_factory=list)
    # Whether only rendering again found it. `generate --overwrite` does not notice such a fault.
    rerendered: bool = False


@dataclass
class Verification:
    """The result of verifying a dataset file. The file is intact if `faults` is empty."""

    path: str
    rows: int = 0
    latents_compared: bool = False
    rows_rerendered: int = 0
    largest_difference: float | None = None
    faults: list[Fault] = field(default_factory=list)
    # What could not be checked, and why.
    notes: list[str] = field(default_factory=list)

    def add_row_fault(
        self, cause: str, split: str, array: str, wrong: NDArray[np.bool_], rerendered: bool = False
    ) -> None:
        """Record a fault for the rows where `wrong` is true, if there are any."""
        if wrong.any():
            self.faults.append(Fault(cause, split, array, [(a, b - 1) for a, b in _runs(wrong)], rerendered))


def verify_file(
    path: str | os.PathLike[str], rerender: int = 0, progress: Progress = no_progress
) -> Verification:
    """Check a file's checksums and compare its ground truth with its stored config.

    `rerender` rows are also rendered again and compared. Damage is reported in the result, and not raised.
    """
    report = Verification(str(path))
    try:
        file = DatasetFile(path)
    except DamagedFileError as error:
        report.faults.append(Fault(str(error).splitlines()[0].removesuffix(".")))
        return report
    report.rows = sum(file.sizes.values())
    config = _stored_config(file, report)
    if rerender and (config is None or file.metadata.renderer == LATENTS_ONLY.renderer):
        why = report.notes[0] if config is None else "The file holds latents only."
        raise InputError(f"--rerender: {path} cannot be rendered again. {why}\n  Leave out --rerender.")
    _check_shapes(file, config, report)
    well_shaped = not report.faults
    _check_scene_files(file, report)
    damage = _read_everything(file, report, progress)
    if file.metadata.simulation_digest and well_shaped:
        _compare_simulation_digest(file, report)
    if config and well_shaped:
        if file.metadata.latents_digest:
            _compare_digest(file, config, report)
        elif config.model.engine:
            _compare_steps(file, config, damage, report, progress)
        else:
            _compare_ground_truth(file, config, damage, report)
        if rerender:
            _compare_observations(file, config, damage, rerender, report, progress)
    file.close()
    return report


def differing_rows(stored: NDArray, sampled: NDArray) -> NDArray[np.bool_]:
    """Return a mask of the rows in which two arrays differ by more than rounding."""
    if stored.dtype.kind == "f":
        same = np.isclose(stored, sampled, rtol=_ROUNDING, atol=_ROUNDING, equal_nan=True)
    else:
        same = stored == sampled
    return ~same.reshape(len(same), -1).all(axis=1)


def _stored_config(file: DatasetFile, report: Verification) -> Config | None:
    if file.metadata.origin != "generated" or not file.metadata.config:
        report.notes.append("The file was converted, not generated, so it is not compared with a config.")
        return None
    try:
        return stored_config(file)
    except IdentboxError as error:  # for example, its scene is not installed
        report.notes.append(f"Its config does not load here, so the file is not compared with it: {error}")
        return None


def _check_scene_files(file: DatasetFile, report: Verification) -> None:
    for name in file.metadata.scene_files or ():
        try:
            deque(read_stored_file(file, name), maxlen=0)
        except DamagedFileError:
            report.faults.append(Fault(f"its copy of {name} is damaged"))


def _check_shapes(file: DatasetFile, config: Config | None, report: Verification) -> None:
    metadata = file.metadata
    views = len(metadata.view_names)
    row_shapes: dict[str, tuple[int, ...]] = {"latents": (views, len(metadata.factor_names))}
    sizes = file.sizes
    if config:
        row_shapes |= {name: array.shape[1:] for name, array in empty_arrays(config.model, 0).items()}
        if metadata.renderer != LATENTS_ONLY.renderer:
            outputs = config.scene.outputs
            row_shapes |= {name: (views, *outputs[name].shape) for name in stored_outputs(outputs, metadata)}
        sizes = {name: split.size for name, split in config.model.splits.items()}
    for split, size in sizes.items():
        shapes = {name: shape for name, (shape, _) in file.layout.get(split, {}).items()}
        for name in dict.fromkeys([*row_shapes, *shapes]):
            if name not in shapes:
                report.faults.append(Fault("the array is missing", split, name))
            elif shapes[name] != (wanted := (size, *row_shapes.get(name, shapes[name][1:]))):
                report.faults.append(Fault(f"its shape is {shapes[name]}, not {wanted}", split, name))


def _read_everything(file: DatasetFile, report: Verification, progress: Progress) -> _Damage:
    """Read every array, report the rows that cannot be read, and return them."""
    damage = {
        (split, name): np.zeros(shape[0], bool)
        for split, arrays in file.layout.items()
        for name, (shape, _) in arrays.items()
        if shape
    }
    # A split's progress is that of its largest array, which takes nearly all the time.
    largest = {s: max(arrays, key=lambda n: np.prod(arrays[n][0])) for s, arrays in file.layout.items()}
    views, done = len(file.metadata.view_names), 0
    total = views * sum(len(damage[key]) for key in largest.items())
    for (split, name), damaged in damage.items():
        for rows, intact in read_in_blocks(file, split, name):
            damaged[rows.start : rows.stop] = not intact
            if name == largest[split]:
                done += len(rows) * views
                progress("Reading", done, total)
        report.add_row_fault("damaged or never written", split, name, damaged)
    return damage


def _compare_digest(file: DatasetFile, config: Config, report: Verification) -> None:
    report.notes.append(NOT_REPRODUCIBLE)
    with contextlib.suppress(DamagedFileError):  # the damaged rows are already reported
        if latents_digest(config.model) != file.metadata.latents_digest:
            report.faults.append(Fault("its ground truth is not what it was made from"))


def _read_truth(file: DatasetFile, split: str, rows: range) -> Arrays:
    return file.ground_truth(split, np.arange(rows.start, rows.stop))


def _compare_simulation_digest(file: DatasetFile, report: Verification) -> None:
    digest = LatentsDigest()
    with contextlib.suppress(DamagedFileError):  # the damaged rows are already reported
        for split, size in file.sizes.items():
            for start in range(0, size, _ROWS_AT_ONCE):
                digest.add(split, _read_truth(file, split, range(size)[start : start + _ROWS_AT_ONCE]))
        if str(digest) != file.metadata.simulation_digest:
            report.faults.append(Fault("its ground truth is not what was simulated"))


def _compare_steps(
    file: DatasetFile, config: Config, damage: _Damage, report: Verification, progress: Progress
) -> None:
    model, metadata = config.model, file.metadata
    assert model.engine
    if model.engine.version != metadata.dynamics_version:
        report.notes.append(
            f"Version {metadata.dynamics_version} of its dynamics made the file, and this is version "
            f"{model.engine.version}, so its steps are not compared."
        )
        return
    wrong = {key: np.zeros_like(rows) for key, rows in damage.items()}
    length, views, done = min(block_length(model), _ROWS_AT_ONCE), len(model.view_names), 0
    try:
        for name, split in model.splits.items():
            episodes = Episodes(model, split)
            damaged = np.any([damage[name, array] for array in empty_arrays(model, 0)], axis=0)
            for low, high in _runs(~damaged):
                for rows in (range(start, min(start + length, high)) for start in range(low, high, length)):
                    found = wrong_steps(episodes, rows, _read_truth(file, name, rows), bool(metadata.burn_in))
                    for array, mask in found.items():
                        wrong[name, array][rows.start : rows.stop] = mask
                    done += len(rows) * views
                    progress("Simulating", done, report.rows * views)
        report.latents_compared = True
        report.notes.append("A dynamics made the file, so each step is compared from the stored step before.")
    except ConfigError as error:
        report.faults.append(Fault(f"its config cannot take its steps: {error}"))
    except InputError as error:  # for example, its engine is not installed
        report.notes.append(f"Its dynamics does not run here, so its steps are not compared: {error}")
    for (name, array), mask in wrong.items():
        report.add_row_fault("not what the stored config gives from the step before", name, array, mask)


def _compare_ground_truth(file: DatasetFile, config: Config, damage: _Damage, report: Verification) -> None:
    wrong = {key: np.zeros_like(rows) for key, rows in damage.items()}

    def compare(split: Split, start: int, arrays: Arrays) -> None:
        for name, sampled in arrays.items():
            for low, high in _runs(~damage[split.name, name][start : start + len(sampled)]):
                rows = slice(start + low, start + high)
                wrong[split.name, name][rows] = differing_rows(
                    file.read(split.name, name, rows), sampled[low:high]
                )

    try:
        sample_splits(config.model, compare)
        report.latents_compared = True
    except InputError as error:
        report.faults.append(Fault(f"its config cannot be sampled: {error}"))
    for (split, name), rows in wrong.items():
        report.add_row_fault("not what the stored config gives", split, name, rows)


def _compare_observations(
    file: DatasetFile, config: Config, damage: _Damage, count: int, report: Verification, progress: Progress
) -> None:
    outputs = stored_outputs(config.scene.outputs, file.metadata)
    needed = ["latents", *outputs]
    if config.model.hidden:
        needed.append("hidden")
    readable = {split: ~np.any([damage[split, name] for name in needed], axis=0) for split in file.sizes}
    wrong = {key: np.zeros_like(rows) for key, rows in damage.items()}
    compared = set()
    for row in rerender_rows(file, config, readable, count, report.notes, progress):
        compared.add((row.split, row.row))
        wrong[row.split, row.array][row.row] |= not row.matches
        report.largest_difference = max(report.largest_difference or 0, row.largest_difference)
    report.rows_rerendered = len(compared)
    for (split, name), rows in wrong.items():
        report.add_row_fault("not what the stored latents render to", split, name, rows, rerendered=True)


def _runs(mask: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """Return the start and stop of each run of True."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
