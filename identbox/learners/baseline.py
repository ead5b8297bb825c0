"""Runs a learner: checks the request, trains it on one split and encodes another."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from identbox.common.atomic import atomic_file
from identbox.common.errors import (
    IdentboxError,
    IdentboxWarning,
    InputError,
    check_whole_number,
    install_hint,
    suggest,
)
from identbox.common.paths import output_path
from identbox.common.plugins import PluginError, wrap_plugin_errors
from identbox.common.progress import Progress, no_progress, notify
from identbox.config.loader import Config
from identbox.dataset.base import Dataset
from identbox.dataset.file_dataset import load
from identbox.dataset.hdf5.reader import DatasetFile
from identbox.dataset.metadata import observed_names
from identbox.learners.other_data import OTHER_DATA, OTHER_DATA_NOTE, watch_other_data
from identbox.learners.supervision import check_has_labels, declared_labels, shown_labels
from identbox.learners.training_data import TrainingData, count_fresh_rows, observation_batches
from identbox.scoring.encoders import as_function, for_each_step, takes_sequences
from identbox.scoring.metrics.arrays import Floats, as_numbers
from identbox.scoring.metrics.declaration import GRAPH_INPUTS, INPUTS
from identbox.scoring.plugins import find_function, keyword_parameters
from identbox.scoring.splits import held_out_split, leaked_rows, training_split

# f(train, seed, **options) -> encode
Learner = Callable[..., Callable[..., Any]]
_FLAGS = ("dim", "steps", "batch_size", "learning_rate", "device")


@dataclass(frozen=True, eq=False)
class EncodedSplit:
    """What a trained learner gives for one split."""

    codes: Floats  # [rows, views, codes]
    # What else it has learnt, such as its "graph", by the name of `evaluate`'s argument.
    inputs: dict[str, Floats]


@dataclass(frozen=True, eq=False)
class LearnerResult:
    """A trained learner's results for each split, and what it was trained on."""

    splits: dict[str, EncodedSplit]
    # The weight above which the learner counts an edge.
    threshold: float | None
    # What it had beside the observations of `train`.
    supervision: list[str]
    fresh_rows: int
    # The encoder's `predict(row, do)` of counterfactual observations, if it has one.
    predict: Callable[..., Any] | None

    @property
    def first(self) -> EncodedSplit:
        """The results for the first split that was asked for."""
        return next(iter(self.splits.values()))


def baseline(
    name: str | Learner,
    file: str | os.PathLike[str],
    *,
    split: str | None = None,
    train_split: str | None = None,
    dim: int | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    rows: int | None = None,
    seed: int = 0,
    device: str = "auto",
    progress: Progress | None = None,
    **options: Any,
) -> NDArray[np.floating]:
    """Train a learner on a dataset file, and return its codes for a held-out split.

    Parameters
    ----------
    name
        An installed learner's name, or a function `f(train, seed, **options) -> encode`. It gets labels
        such as the targets only if it declares them with `identbox.supervision`.
    file
        The path of the dataset.
    split
        The split to encode. By default it is 'test', or else the only split that is not for training.
    train_split
        The split to train on. By default it is the one that is named for training.
    dim
        The number of codes. This option and the next four reach the learner only if they are given.
    steps
        The number of training steps.
    batch_size
        The number of examples in a step.
    learning_rate
        The peak learning rate.
    device
        "cpu", "cuda", or "auto" for a GPU if one works.
    rows
        Train on only this many of the first rows.
    seed
        The learner's seed.
    progress
        A function that is called with (stage, done, total).
    **options
        The learner's own options.

    Returns
    -------
    numpy.ndarray
        The codes, as [rows, views, codes].

    Examples
    --------
    >>> file = identbox.generate("mlp6_single", n=200)
    >>> codes = identbox.baseline("sparse", file, steps=200)
    >>> result = identbox.evaluate(codes, file)
    """
    flags = zip(
        _FLAGS, (dim, steps, batch_size, learning_rate, None if device == "auto" else device), strict=True
    )
    options |= {option: value for option, value in flags if value is not None}
    progress = progress or no_progress
    return learn(
        name, file, options, splits=[split], train_split=train_split, rows=rows, seed=seed, progress=progress
    ).first.codes


def learn(
    learner: str | Learner,
    file: str | os.PathLike[str],
    options: dict[str, Any],
    *,
    splits: Sequence[str | None],
    train_split: str | None = None,
    rows: int | None,
    seed: int,
    progress: Progress,
    load_config: Callable[[], Config] | None = None,
) -> LearnerResult:
    """Train a learner once, and encode each of `splits`, in which None stands for the held-out split.

    `baseline` and `TrainingData` describe the other parameters.
    """
    names = DatasetFile(file).metadata.split_names
    source = load(file, training_split(names, "--train-split", train_split))
    if not observed_names(source.array_names, source.metadata):
        raise InputError(f"{file} holds no observations.\n  Generate it without --latents-only.")
    encoded = [load(file, held_out_split(names, "--split", split, source.split)) for split in splits]
    rows = (
        len(source) if rows is None else check_whole_number("--rows", rows, min(2, len(source)), len(source))
    )
    seed = check_whole_number("--seed", 0 if seed is None else seed, 0, 2**63 - 1)
    for data in encoded:
        if data.split != source.split:
            _check_held_out(source, rows, data)
    name, function = find_learner(learner)
    options, labels = _check_options(name, function, options, progress), declared_labels(function)
    check_has_labels(name, labels, source)
    listed = ", ".join(f"'{data.split}'" for data in encoded)
    notify(f"Training '{name}' on {rows:,} rows of '{source.split}', to encode {listed}.")
    train = TrainingData(source, rows, labels, load_config)
    unlabelled = [TrainingData(data, len(data)) for data in encoded]
    actions = {data.split: data.array("actions") for data in encoded if "actions" in labels}
    with watch_other_data(name, source.metadata) as other_data:
        with wrap_plugin_errors("learner", name):
            encode = function(train, seed, **options)
        if not callable(encode):
            cause = f"returned {type(encode).__name__}, not a function that encodes."
            raise PluginError("learner", name, cause)
        results: dict[str, EncodedSplit] = {}
        for shown in unlabelled:
            count = next((earlier.codes.shape[2] for earlier in results.values()), None)
            codes = _encode(name, encode, shown, actions.get(shown.split), count, progress)
            results[shown.split] = EncodedSplit(codes, _read_inputs(name, encode, shown, codes, progress))
    had = shown_labels(labels, source)
    if other_data:
        had.append(OTHER_DATA)
        warnings.warn(OTHER_DATA_NOTE, IdentboxWarning, stacklevel=3)
    threshold, predict = _read_threshold(name, encode), _read_predict(name, encode)
    return LearnerResult(results, threshold, had, count_fresh_rows(train), predict)


def _read_predict(name: str, encode: Callable[..., Any]) -> Callable[..., Any] | None:
    with wrap_plugin_errors("learner", name):
        given = getattr(encode, "predict", None)

    def predict(row: dict[str, Any], do: Any) -> Any:
        with wrap_plugin_errors("learner", name):
            return given(row, do)  # type: ignore[misc]

    return None if given is None else predict


def _read_threshold(name: str, encode: Callable[..., Any]) -> float | None:
    with wrap_plugin_errors("learner", name):
        threshold = getattr(encode, "threshold", None)
        has_graph = any(getattr(encode, graph, None) is not None for graph in GRAPH_INPUTS)
    if threshold is None or not has_graph:
        return None
    if not (isinstance(threshold, Real) and 0 <= float(threshold) < np.inf):
        raise PluginError("learner", name, f"gave the threshold {threshold!r}, not a number from 0 on.")
    return float(threshold)


def _read_inputs(
    name: str, encode: Callable[..., Any], data: Dataset, codes: Floats, progress: Progress
) -> dict[str, Floats]:
    """Return the encoder's attributes that metrics take beside the codes, such as its `graph`.

    One that differs by row is a function, from observations [rows, views, ...] to [rows, views, codes].
    """
    found, (_, views, count) = {}, codes.shape
    for key in INPUTS:
        with wrap_plugin_errors("learner", name):
            given = getattr(encode, key, None)
        if given is None:
            continue
        what = key.replace("_", " ")
        if key in GRAPH_INPUTS:
            found[key] = _check_array(name, f"a {what}", given, [count], count)
        elif callable(given):
            parts = []
            for batch in observation_batches(data, _encoded_array(name, encode, data), progress, "Encoding"):
                with wrap_plugin_errors("learner", name):
                    result = given(batch)
                parts.append(_check_array(name, what, result, [len(batch), views], count))
            found[key] = np.concatenate(parts)
        elif not data.metadata.environment_names:
            cause = f"returned {what} by environment, but the data has no environments."
            raise PluginError("learner", name, f"{cause}\n  Give a function of the observations, or None.")
        else:
            found[key] = _check_array(name, what, given, [len(data.metadata.environment_names)], count)
    return found


def _check_held_out(source: Dataset, rows: int, encoded: Dataset) -> None:
    if count := leaked_rows(source.array("latents")[:rows], encoded.array("latents")):
        raise InputError(
            f"{count:,} of the {len(encoded):,} rows of '{encoded.split}' are also in '{source.split}', "
            "so they are not held out.\n  Give each split a table with rows of its own."
        )


def find_learner(learner: str | Learner) -> tuple[str, Learner]:
    """Return a learner's name and function. If it lacks PyTorch, the error says how to install it."""
    try:
        return find_function("learner", learner)
    except PluginError as error:
        if isinstance(error.__cause__, ModuleNotFoundError) and error.__cause__.name == "torch":
            cause = f"the learner '{learner}' needs PyTorch, which is not installed."
            raise IdentboxError(f"{cause}\n  {install_hint('torch')}") from None
        raise


def _check_options(
    name: str, function: Learner, options: dict[str, Any], progress: Progress
) -> dict[str, Any]:
    """Return the learner's keyword arguments, or raise if an option is unknown or missing."""
    known = keyword_parameters(function, after=2)
    offered = {"progress": progress} if "progress" in known else {}
    takes_any = known.pop("**", None)
    for option in options:
        if option not in known and not takes_any:
            flag = f"--{option.replace('_', '-')}" if option in _FLAGS else "it"
            hint = suggest(option, [key for key in known if key != "progress"])
            raise InputError(f"the learner '{name}' has no option '{option}'. {hint}\n  Leave {flag} out.")
    for option, parameter in known.items():
        if parameter.default is parameter.empty and option not in offered | options:
            raise InputError(f"the learner '{name}' needs '{option}'.\n  Give --option {option}=VALUE.")
    return offered | options


def _encoded_array(name: str, encode: Callable[..., Any], data: Dataset) -> str:
    """Return the name of the observations that an encoder takes."""
    array = getattr(encode, "array", data.array_names[0])
    if array not in observed_names(data.array_names, data.metadata):
        raise PluginError("learner", name, f"asks to encode '{array}'. {suggest(array, data.array_names)}")
    return array


def _encode(
    name: str,
    encode: Callable[..., Any],
    data: Dataset,
    actions: NDArray | None,
    count: int | None,
    progress: Progress,
) -> Floats:
    """Return the codes of all rows and views of `data`, as [rows, views, count].

    `actions` holds those of all rows, if the learner has declared them.
    """

    def encode_batch(function: Callable[..., Any], observations: NDArray, **others: Any) -> Floats:
        nonlocal count
        with wrap_plugin_errors("learner", name):
            result = function(observations, **others)
            has_steps = takes_sequences(encode) and len(np.shape(result)) != 2
        codes = _check_array(name, "codes", result, [*observations.shape[: 2 if has_steps else 1]], count)
        count = codes.shape[-1]
        return codes

    parts: list[Floats] = []
    with as_function(encode) as (function, parameters):
        if (wanted := parameters.get("actions")) and wanted.default is wanted.empty:
            _check_gets_actions(name, encode, actions)
        for batch in observation_batches(data, _encoded_array(name, encode, data), progress, "Encoding"):
            rows, views, *shape = batch.shape
            if takes_sequences(encode):
                done = sum(map(len, parts))
                given = (
                    {} if actions is None or not wanted else {"actions": actions[done : done + rows].copy()}
                )
                parts.append(for_each_step(encode_batch(function, batch, **given), views))
            elif "view" in parameters:
                parts.append(
                    np.stack([encode_batch(function, batch[:, n], view=n) for n in range(views)], axis=1)
                )
            else:
                codes = encode_batch(function, batch.reshape(rows * views, *shape))
                parts.append(codes.reshape(rows, views, -1))
    return np.concatenate(parts)


def _check_gets_actions(name: str, encode: Callable[..., Any], actions: NDArray | None) -> None:
    cause = "has an encoder that asks for 'actions'"
    if actions is None:
        fix = 'Declare them with @identbox.supervision("actions").'
        raise PluginError("learner", name, f"{cause}, which it has not declared.\n  {fix}")
    if not takes_sequences(encode):
        fix = "Set its attribute takes_sequences to True."
        raise PluginError("learner", name, f"{cause}, which come only with whole sequences.\n  {fix}")


def _check_array(name: str, what: str, given: Any, leading: list[int], columns: int | None) -> Floats:
    """Return a copy of a learner's array, or raise unless it is finite and shaped [*leading, columns]."""
    try:
        array = as_numbers(given, what).copy()  # the learner may write its next batch into the same memory
    except InputError as error:
        raise PluginError("learner", name, f"returned {type(given).__name__}, and {error}") from None
    if not array.ndim or array.shape != (*leading, columns or array.shape[-1] or 1):
        expected = ", ".join(map(str, [*leading, columns or "codes"]))
        cause = f"returned {what} of the shape {list(array.shape)}, not [{expected}]."
        raise PluginError("learner", name, cause)
    if not np.isfinite(array).all():
        raise PluginError("learner", name, f"returned {what} with a value that is NaN or infinite.")
    return array


def result_paths(out: str | None, default_name: str, overwrite: bool) -> dict[str, Path]:
    """Return the paths for the "codes" and for each input of metrics, or raise if they cannot be used.

    They are checked before training, so that no training is lost to a wrong path.
    """
    if out and not (out.endswith((".npy", "/")) or Path(out).is_dir()):
        raise InputError(f"-o {out}: codes are saved in NumPy's format.\n  Give a name that ends in .npy.")
    codes = output_path(out, default_name)
    paths = {"codes": codes, **{key: codes.with_suffix(f".{key}.npy") for key in INPUTS}}
    for path in paths.values():
        if path.exists() and not overwrite:
            raise InputError(
                f"{path} exists.\n  Replace it with --overwrite, or choose another name with -o."
            )
    return paths


def save_results(learnt: LearnerResult, paths: dict[str, Path]) -> list[Path]:
    """Write the first split's codes and other results to the files of `result_paths`, and return those."""
    arrays = {"codes": learnt.first.codes, **learnt.first.inputs}
    for key, path in paths.items():
        if key in arrays:
            save_arrays(path, arrays[key], learnt.threshold if key in GRAPH_INPUTS else None)
        else:  # it belonged to the codes that are overwritten
            path.unlink(missing_ok=True)
    return [path for key, path in paths.items() if key in arrays]


def save_arrays(path: Path, *arrays: NDArray | float | None) -> None:
    """Write the arrays that are not None to one file, in order. `numpy.load` reads the first."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(path) as temporary, temporary.open("wb") as file:
        for array in arrays:
            if array is not None:
                np.save(file, array)
