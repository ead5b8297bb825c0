"""Decides which split probes are fitted on, and reads that split's codes and factors."""

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from identbox.common.errors import IdentboxError, InputError, suggest
from identbox.common.formatting import format_list
from identbox.common.npy import list_arrays
from identbox.common.paths import user_path
from identbox.config.yaml_files import stored_section
from identbox.dataset.base import Dataset
from identbox.dataset.samples import Sample
from identbox.scoring.alignment import AlignedCodes, align
from identbox.scoring.codes import Codes, read_numbers
from identbox.scoring.encoders import encode, raw_codes
from identbox.scoring.metrics.arrays import Floats, Rows
from identbox.scoring.metrics.resampling import sample_groups
from identbox.scoring.row_labels import find_splits
from identbox.scoring.splits import training_split
from identbox.scoring.truth import FitRows, Truth, latent_values, read_truth
from identbox.scoring.two_samples import latents_differ

MAX_FIT_ROWS = 20_000
_SHIFTED_NAME = re.compile(r"(?<![a-z])(ood|shift(ed)?)(?![a-z])", re.IGNORECASE)


def find_shift(data: Dataset | Sample, training: str | None = None) -> tuple[str, str] | None:
    """Return the training split and how the distribution of `data` differs from it, or None if it does not.

    Sampled splits are compared by their config, and others by their latents and names. The observational rows
    of a training split with interventions are no shift: they are the usual test of that setting.
    """
    split, names, environments, observational, specs = _describe_splits(data)
    try:
        training = training_split(names, "--fit-split", training)
    except InputError:
        return None
    if split in (None, training):
        return None
    own, trained = specs.get(str(split)), specs.get(training)
    if own is None or trained is None or "table" in own or "table" in trained:
        difference = _compare_rows(data, training) if isinstance(data, Dataset) else None
        return None if difference is None else (training, difference)
    if own.get("where") != trained.get("where"):
        return training, "another condition on its rows"
    scored, seen = (_environments(spec, environments) for spec in (own, trained))
    # Several environments without an intervention differ through equations that read `environment`.
    if len(plain := observational & (scored | seen)) == 1:
        scored, seen = scored or plain, seen or plain
        if scored == plain and plain <= seen:
            return None
    return None if scored == seen else (training, "other environments")


def find_possible_shift(data: Dataset | Sample) -> tuple[str, str] | None:
    """Return what `find_shift` does, for data in which no split is named for training.

    The first split whose name does not speak of a shift stands for the training split. That is a guess,
    which is good enough for a warning but not for freezing probes.
    """
    names = _describe_splits(data)[1]
    try:
        training_split(names, "--fit-split")
    except InputError:
        first = next((name for name in names if not _SHIFTED_NAME.search(name)), None)
        return None if first is None else find_shift(data, first)
    return None


def _describe_splits(
    data: Dataset | Sample,
) -> tuple[str | None, Sequence[str], Sequence[str], set[str], dict[str, dict[str, Any]]]:
    """Return the split, all splits, all environments, those without a `do`, and each split's settings."""
    if isinstance(data, Sample):
        specs = stored_section(data._config_text, "splits")
        observational = {name for name in data.environment_names if not data._environment_targets.get(name)}
        return data._split, list(specs), data.environment_names, observational, specs
    metadata = data.metadata
    equations: Any = metadata.environment_equations
    if equations is None:  # the first release did not store them
        equations = {
            name: each.get("do") for name, each in stored_section(metadata.config, "environments").items()
        }
    observational = {name for name, do in equations.items() if not do}
    specs = stored_section(metadata.config, "splits")
    return data.split, metadata.split_names, metadata.environment_names, observational, specs


def _compare_rows(data: Dataset, training: str) -> str | None:
    """Return how the stored rows differ from those of the training split, or None."""
    try:
        other = data._other_split(training)
        has_environments = "environment" in data.array_names and "environment" in other.array_names
        if has_environments and not np.isin(data.array("environment"), other.array("environment")).all():
            return "other environments"
        if latents_differ(latent_values(other), latent_values(data)):
            return "other values of the factors"
    except IdentboxError:  # the training split is incomplete, or too large to read
        return None
    # Few rows can hide a shift from the test.
    return "(by its name) another distribution" if _SHIFTED_NAME.search(data.split) else None


def _environments(spec: dict[str, Any], names: Sequence[str]) -> set[str]:
    listed = spec.get("environments", [])
    return set(names if "all" in listed else listed)


def has_codes_for(split: str, codes: Any, given: Codes | None, splits: Sequence[str]) -> bool:
    """Return whether `codes` is an encoder, or a table or a .npz file that also holds this split's codes."""
    if given is None:
        return True
    if (named := find_splits(given, splits)) is not None:
        return split in named
    if not isinstance(codes, str | os.PathLike):
        return False
    with user_path(codes).open("rb") as file:
        return file.read(2) == b"PK" and split in list_arrays(file, str(codes))


def open_fit_split(data: Dataset | Sample, fit_split: Any) -> Dataset | Sample:
    """Return the rows that `fit_split` means: a split's name, the rows themselves, or None for training."""
    if isinstance(fit_split, Dataset | Sample):
        if (fit_split.factors, fit_split.views) != (data.factors, data.views):
            raise InputError(
                "fit_split has other factors or views than the data.\n  Take both from one config."
            )
        return fit_split
    if isinstance(data, Sample):
        if isinstance(fit_split, str) and fit_split == data._split:
            return data
        raise InputError("a Sample has no other splits.\n  Give fit_split a Sample of the rows to fit on.")
    names = data.metadata.split_names
    if fit_split is None:
        fit_split = training_split(names, "--fit-split")
    if not isinstance(fit_split, str) or fit_split not in names:
        raise InputError(f"--fit-split: the data has no split '{fit_split}'. {suggest(fit_split, names)}")
    return data if fit_split == data.split else data._other_split(fit_split)


def fit_row_numbers(data: Dataset | Sample, truth: Truth, views: int) -> Rows:
    """Return the rows of a split that probes are fitted on: all, or random groups of a large one."""
    return sample_groups(len(data), truth.group // views, MAX_FIT_ROWS / views)


def read_fit(codes: Any, data: Dataset | Sample, scored: AlignedCodes, truth: Truth) -> FitRows:
    """Return the codes and factors of `data`, for the same views, variables and codes as are scored."""
    split, views = data.split if isinstance(data, Dataset) else data._split, scored.views
    own_truth = read_truth(data, views, truth.names)
    if own_truth.group != truth.group:
        raise InputError("fit_split has another number of windows in a sequence than the data.")
    rows = fit_row_numbers(data, truth, len(views))
    lines = np.add.outer(rows * len(views), np.arange(len(views))).ravel()
    if callable(codes):
        matrix = encode(codes, data, views, rows)
    else:
        given = read_numbers(codes, "fit_codes", [split, "codes"] if split else ["codes"])
        aligned = align(given, data, views[0] if len(views) == 1 else "all", {})
        if aligned.views != views:
            raise InputError(f"{given.label} is labelled as the codes of another view than '{truth.view}'.")
        matrix = _in_scored_order(aligned, scored, given.label)[lines]
    if matrix.shape[1] != scored.matrix.shape[1]:
        raise InputError(
            f"--fit-codes has {matrix.shape[1]} codes, and --codes has {scored.matrix.shape[1]}.\n"
            "  Give the codes of one encoder for both splits."
        )
    is_copy = np.array_equal(matrix, scored.matrix) and not np.array_equal(own_truth.values, truth.values)
    if is_copy and not callable(codes) and np.ptp(matrix, axis=0).any():
        raise InputError(
            f"--fit-codes holds the same numbers as --codes.\n  Give the codes of {_describe(split)}."
        )
    fitted = own_truth.take(lines)
    return FitRows(split, fitted.replace_held(matrix), fitted)


def read_raw_fit(data: Dataset | Sample, views: Sequence[int], truth: Truth) -> FitRows:
    """Return the rows of `read_fit`, with the observations themselves as the codes."""
    rows = fit_row_numbers(data, truth, len(views))
    lines = np.add.outer(rows * len(views), np.arange(len(views))).ravel()
    own_truth = read_truth(data, list(views), truth.names).take(lines)
    return FitRows(
        getattr(data, "split", None), own_truth.replace_held(raw_codes(data, views, rows)), own_truth
    )


def _in_scored_order(fit: AlignedCodes, scored: AlignedCodes, label: str) -> Floats:
    """Return the codes to fit on in the columns' order of the scored ones, if both tables name them."""
    if fit.names == scored.names or not all(each.names and all(each.names) for each in (fit, scored)):
        return fit.matrix
    if sorted(fit.names) != sorted(scored.names) or len(set(fit.names)) < len(fit.names):
        raise InputError(
            f"{label} has the columns {format_list(fit.names)}, and the scored codes have "
            f"{format_list(scored.names)}.\n  Give both the same columns."
        )
    return fit.matrix[:, [fit.names.index(name) for name in scored.names]]


def _describe(split: str | None) -> str:
    return "the rows to fit on" if split is None else f"split '{split}'"
