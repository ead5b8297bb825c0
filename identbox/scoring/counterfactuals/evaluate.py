"""Scores predicted counterfactual observations against the true ones."""

import math
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from identbox.common.errors import IdentboxWarning, InputError, check_whole_number
from identbox.common.formatting import format_list
from identbox.common.npy import read_array
from identbox.common.paths import user_path
from identbox.config.loader import ConfigSource
from identbox.config.overrides import Assignments, Overrides
from identbox.scoring.counterfactuals.inverse import factor_errors
from identbox.scoring.counterfactuals.reader import MAX_OWN_ERROR, MIN_FRESH_ROWS, FactorReader, fresh_rows
from identbox.scoring.counterfactuals.scores import GROUPS, CounterfactualScore, FactorError
from identbox.scoring.counterfactuals.twins import Twins
from identbox.scoring.metrics.arrays import Floats, Matrix, as_numbers
from identbox.scoring.metrics.resampling import Bootstrap
from identbox.scoring.truth import after_the_end

Predict = Callable[[dict[str, Any], Any], Any]

INVERSE_ROWS = 4000
_MAX_INVERSE_ROWS = 200_000


def evaluate_counterfactuals(
    predict: Predict | NDArray | str | os.PathLike[str],
    scm: ConfigSource,
    do: Assignments,
    n: int = 100,
    *,
    split: str | None = None,
    seed: int | None = None,
    overrides: Assignments | None = None,
    inverse_rows: int = INVERSE_ROWS,
) -> CounterfactualScore:
    """Score a model's counterfactual observations against the true ones, factor by factor.

    A row's true counterfactual, its twin, is drawn with the row's own noise under the intervention. An
    inverse of the scene, fitted on fresh rows, reads the factors from each prediction. They are compared with
    the twin's. Steps after a twin's end are left out.

    Parameters
    ----------
    predict
        A function `predict(row, do)` that returns the row's images or vectors had `do` been applied, in the
        same shape. The row also holds its ground truth, which a fair model does not read. It may also be the
        predictions of all `n` rows, as an array or the path of a .npy or .npz file.
    scm
        The config: a bundled name, a path or a dict. Its scene must be one that `stream` can render.
    do
        The intervention, such as `{"z0": 1}`. With `{}`, the prediction is a reconstruction. If an entry
        draws, as `{"z0": "normal(0, 1)"}` does, `predict` gets a dict with the row's drawn value: a float,
        or in a sequence an array with one for each step, which is NaN where the intervention does not act.
    n
        The number of rows.
    split
        The split to draw the rows from. By default it is 'test', or else the only held-out split.
    seed
        Replaces the config's seed.
    overrides
        Changes to the config, as for `generate`.
    inverse_rows
        The number of fresh observations that the inverse is fitted on. With 0, no factors are read.

    Returns
    -------
    CounterfactualScore
        The errors of the targets, their descendants and the rest, and of the observations as they stand.

    Examples
    --------
    >>> score = evaluate_counterfactuals(lambda row, do: row["vectors"], "mlp6_single", {"z0": 1}, n=20)
    >>> score.targets.value == score.targets.floor, score.relative
    (True, 1.0)
    """
    twins = Twins.load(scm, do, split, n, Overrides(seed=seed, overrides=overrides))
    return score_counterfactuals(predict, twins, inverse_rows)


def score_counterfactuals(
    predict: Any, twins: Twins, inverse_rows: int = INVERSE_ROWS
) -> CounterfactualScore:
    """Score a function or an array of predictions. `evaluate_counterfactuals` describes the parameters."""
    if inverse_rows != 0:
        check_whole_number("--inverse-rows", inverse_rows, MIN_FRESH_ROWS, _MAX_INVERSE_ROWS)
    given = None if callable(predict) else _read_predictions(predict, twins)
    name, fresh, reader = twins.name, fresh_rows(twins, inverse_rows), None
    pixel_errors, errors, is_unscaled = [], [], True
    factors = list(twins.config.model.factors.values())
    moves, has_end = np.zeros(len(factors), bool), bool(twins.counterfactual.metadata.terminated)
    for index, (row, twin) in enumerate(zip(twins.factual, twins.counterfactual, strict=True)):
        # The row is read first, since `predict` may write to it.
        true, unchanged = twin[name].astype(np.float64), row[name].copy()
        moves |= factor_errors(factors, row["latents"], twin["latents"]).max(axis=0) > 1e-9
        result = predict(row, twins.intervention(index)) if given is None else given[index]
        predicted = _check_prediction(result, twins, index)
        # The steps after the twin's end only repeat its last state.
        live = ~after_the_end(twin["terminated"]) if has_end else np.ones(len(true), bool)
        pixel_errors.append([np.abs(each - true)[live].mean() for each in (predicted, unchanged)])
        is_unscaled &= bool(twin[name].dtype == np.uint8 and 0 < predicted.max() <= 1 < true.max())
        if len(fresh) >= MIN_FRESH_ROWS:  # fitted only now, so that a wrong shape is refused at once
            reader = reader or FactorReader(twins, fresh, inverse_rows)
            errors.append(
                [reader.errors(each, twin["latents"], live) for each in (predicted, true, unchanged)]
            )
    error, unchanged_error = np.mean(pixel_errors, axis=0).tolist()
    if unchanged_error == 0 and twins.do:
        raise InputError(
            f"do={twins.do!r} changes none of the {name} of {len(twins):,} rows: it has no effect to score.\n"
            "  Intervene on a factor that shows, or on nothing to score reconstructions."
        )
    if is_unscaled:
        message = (
            f"the predictions have no value above 1, and {name} run from 0 to 255. Multiply them by 255."
        )
        warnings.warn(message, IdentboxWarning, stacklevel=3)
    bootstrap = Bootstrap(np.arange(len(twins)))
    error_draws, unchanged_draws = bootstrap.means(np.array(pixel_errors)).T
    draws = error_draws[unchanged_draws > 0] / unchanged_draws[unchanged_draws > 0]
    relative = error / unchanged_error if unchanged_error else math.nan

    if reader:
        notes, moves, varies, by_row = [], moves | reader.moves, reader.scale > 0, np.array(errors)
    else:
        notes = (
            ["No factors are read: the table has too few other rows to fit an inverse."]
            if inverse_rows
            else []
        )
        varies, by_row = np.zeros(len(factors), bool), np.zeros((len(twins), 3, len(factors)))
    roles = {
        column: "targets" if factor.name in twins.targets else "descendants" if moves[column] else "rest"
        for column, factor in enumerate(factors)
        if varies[column]
    }
    each, groups = _summarise(by_row, roles, [factor.name for factor in factors], bootstrap)
    return CounterfactualScore(
        **groups,
        per_factor={factor: found.value for factor, found in each.items()},
        factor_errors=each,
        error=error,
        unchanged_error=unchanged_error,
        relative=relative,
        interval=bootstrap.interval(relative, draws, 0, np.inf),
        per_row=np.array(pixel_errors)[:, 0],
        notes=notes + _notes(twins, each, groups),
    )


def collect_predictions(predict: Predict, twins: Twins, with_actions: bool) -> Floats:
    """Return the predictions of a function that is shown no latents, as [rows, views, ...]."""
    predictions = np.empty((len(twins), *twins.shape), np.float32)
    for index, (row, do) in enumerate(twins.questions(with_actions)):
        predictions[index] = _check_prediction(predict(row, do), twins, index)
    return predictions


def _summarise(
    errors: Matrix, roles: dict[int, str], names: list[str], bootstrap: Bootstrap
) -> tuple[dict[str, FactorError], dict[str, FactorError]]:
    """Return the errors by factor and by group, from [rows, (predicted, true, unchanged), factors]."""

    def summarise(by_row: Matrix, columns: list[int]) -> FactorError:
        value, ceiling, floor = by_row.mean(axis=0).tolist()
        interval = bootstrap.interval(value, bootstrap.means(by_row[:, 0]), 0, np.inf)
        members = [names[column] for column in columns]
        return FactorError(value=value, interval=interval, ceiling=ceiling, floor=floor, factors=members)

    def mean_of_known(parts: list[Matrix]) -> Matrix:
        known = [part for part in parts if not np.isnan(part).any()]
        return np.mean(known, axis=0) if known else np.full(errors.shape[:2], np.nan)

    members = {group: [column for column, role in roles.items() if role == group] for group in GROUPS}
    means = {group: mean_of_known([errors[..., column] for column in members[group]]) for group in GROUPS}
    # Without this, a model that ignores the intervention or its effects could score as well as a perfect one.
    misses_effect = any(members[g] and np.isnan(means[g]).any() for g in ("targets", "descendants"))
    overall = summarise(mean_of_known([] if misses_effect else list(means.values())), list(roles))
    groups = {group: summarise(means[group], members[group]) for group in GROUPS}
    return {names[c]: summarise(errors[..., c], [c]) for c in roles}, {"overall": overall, **groups}


def _notes(twins: Twins, each: dict[str, FactorError], groups: dict[str, FactorError]) -> list[str]:
    notes = (
        [] if twins.do else ["No intervention is given, so the predictions are scored as reconstructions."]
    )
    if unread := [name for name, found in each.items() if math.isnan(found.value)]:
        notes.append(
            f"Not scored, because the inverse cannot read them from '{twins.name}': {format_list(unread)}. "
            "If they do show, an inverse with more rows may read them."
        )
    moved = [*groups["targets"].factors, *groups["descendants"].factors]
    if faint := [name for name in moved if each[name].ceiling >= MAX_OWN_ERROR * each[name].floor]:
        notes.append(
            f"The intervention's effect is too small beside the inverse's own error: {format_list(faint)}. "
            "Their scores hardly tell a perfect prediction from no change."
        )
    if hidden := [name for name in twins.targets if name in twins.intervened.model.hidden]:
        notes.append(f"Hidden targets are scored only through their descendants: {format_list(hidden)}.")
    if actions := [name for name in twins.targets if name in (twins.factual.metadata.actions or ())]:
        notes.append(f"Actions are scored only through their descendants: {format_list(actions)}.")
    return notes


def _read_predictions(given: Any, twins: Twins) -> Any:
    """Return the predictions of all rows as one array, from an array, a tensor or a file."""
    label = "the array of predictions"
    if isinstance(given, str | os.PathLike):
        label = os.fspath(given)
        if not (path := user_path(given)).is_file():
            raise InputError(f"{label} is not a file.\n  Give a .npy or .npz file of predictions.")
        with path.open("rb") as file:
            given = read_array(file, label, ("predictions", twins.name))
    if not hasattr(given, "shape"):
        given = as_numbers(given, "predict, if it is not a function,")
    shape = tuple(given.shape)
    if twins.shape not in (shape[1:], (1, *shape[1:])) or shape[:1] != (len(twins),):
        raise InputError(
            f"{label} has the shape {list(shape)}.\n  Give {[len(twins), *twins.shape]}: the {twins.name} of "
            f"each row and view. The number of rows is set by -n."
        )
    return given


def _check_prediction(result: Any, twins: Twins, row: int) -> Floats:
    """Return one row's prediction as [views, ...], or raise `InputError` if it is no such observation."""
    label, name = f"the prediction for row {row}", twins.name
    if isinstance(result, Mapping) and name not in result:
        raise InputError(f"{label} is a dict without '{name}'.")
    predicted = as_numbers(result[name] if isinstance(result, Mapping) else result, label)
    if twins.shape not in (predicted.shape, (1, *predicted.shape)):
        raise InputError(
            f"{label} has the shape {list(predicted.shape)}.\n"
            f"  Return {list(twins.shape)}, like row['{name}']."
        )
    if not np.isfinite(predicted).all():
        raise InputError(f"{label} has a value that is NaN or infinite.")
    return predicted.reshape(twins.shape)
