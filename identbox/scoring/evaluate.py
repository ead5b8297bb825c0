"""Scores a representation against a dataset's true factors, with several metrics at once."""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from identbox.common.errors import IdentboxWarning, InputError
from identbox.common.notebooks import notebook_html, printed_report
from identbox.common.plugins import wrap_plugin_errors
from identbox.dataset.base import Dataset
from identbox.dataset.hdf5.reader import DatasetFile
from identbox.dataset.samples import Sample
from identbox.scoring.alignment import ORDER_NOTE as ORDER_NOTE
from identbox.scoring.alignment import AlignedCodes, align, fitting_splits, order_notes
from identbox.scoring.codes import Codes, read_codes
from identbox.scoring.encoders import encode, raw_codes
from identbox.scoring.fitting import (
    find_possible_shift,
    find_shift,
    has_codes_for,
    open_fit_split,
    read_fit,
    read_raw_fit,
)
from identbox.scoring.inputs import check_inputs, read_inputs
from identbox.scoring.metrics.arrays import Floats, StandardisedMatrix
from identbox.scoring.metrics.comparison import MIN_GROUPS_TO_HOLD_OUT, MIN_ROWS_TO_HOLD_OUT
from identbox.scoring.metrics.declaration import INPUTS, Context, Declaration, get_declaration
from identbox.scoring.metrics.scores import Score, is_near
from identbox.scoring.mixing import shape_notes
from identbox.scoring.runner import (
    Metric,
    apply_metric,
    can_freeze,
    default_metrics,
    find_metrics,
    score_with_uncertainty,
)
from identbox.scoring.truth import Data, FitRows, Truth, open_data, read_truth, view_indices

RAW_NOTE = (
    "Where a metric matches codes to factors, raw is the score of the best single pixels or numbers, chosen "
    "with the labels. A learner has no such help."
)
_RESTING_SPAN = 0.01


class ShiftWarning(IdentboxWarning):
    """Probes were fitted inside a split whose distribution is not that of the training split."""


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Mapping[str, Score]):
    """The result of `evaluate`: a mapping from each metric's name to its `Score`. It prints as a report.

    Attributes
    ----------
    scores
        The same mapping, as a dict.
    split
        The split that was scored, or None for a `Sample`.
    view
        The name of the view that was scored, or "all".
    notes
        Sentences on how the codes were read, and on anything that could make a score misleading.
    codes
        The codes as they were scored: [rows, codes], in the data's order but for `truth.held`.
    truth
        The factors that they were scored against, with `names` and `values`.
    declarations
        What each metric declares, such as its `title` and `higher_is_better`.
    fit
        The `codes` and `truth` of the rows that probes were fitted on, or None if those were scored rows.
    leading
        The metrics that answer the question that the data poses. A report prints them first.
    """

    scores: dict[str, Score]
    split: str | None
    view: str
    notes: list[str]
    codes: Floats
    truth: Truth
    declarations: dict[str, Declaration]
    fit: FitRows | None = None
    leading: list[str] = field(default_factory=list)

    @property
    def fit_split(self) -> str | None:
        """The name of the split that probes were fitted on and frozen, or None."""
        return None if self.fit is None else self.fit.split

    def __getitem__(self, metric: str) -> Score:
        return self.scores[metric]

    def __iter__(self) -> Iterator[str]:
        return iter(self.scores)

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        return printed_report(self)

    def _repr_html_(self) -> str:
        return notebook_html(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain lists and dicts, as `identbox evaluate --json` prints it."""
        return {
            "split": self.split,
            "fit_split": self.fit_split,
            "view": self.view,
            "rows": len(self.codes),
            "codes": self.codes.shape[1],
            "circular": [factor.name for factor in self.truth.factors if factor.circular],
            "categorical": [factor.name for factor in self.truth.factors if factor.categories],
            "metrics": {
                metric: {
                    k: np.asarray(v).tolist() if isinstance(v, np.ndarray | tuple) else v
                    for k, v in vars(score).items()
                }
                for metric, score in self.items()
            },
            "notes": self.notes,
        }


def evaluate(
    codes: Any,
    data: Data,
    view: int | str = 0,
    metrics: Sequence[str | Metric] | str | Metric | None = None,
    *,
    split: str | None = None,
    fit_split: str | Dataset | Sample | None = None,
    fit_codes: Any = None,
    variables: Sequence[str] | str | None = None,
    graph: Any = None,
    lagged_graph: Any = None,
    targets: Any = None,
    threshold: float = 0,
    raw: bool = False,
    intervals: bool = True,
) -> Evaluation:
    """Score a representation against the true factors of a dataset.

    Parameters
    ----------
    codes
        An array, a tensor, a DataFrame or the path of a .npy, .npz or CSV file, shaped [rows, codes] or
        [rows, views, codes]. A table is sorted by its columns 'row' and 'view', its file names or its index.
        It may also be an encoder: a function or a PyTorch module from a batch of observations to codes. If
        its attribute `takes_sequences` is true, it gets whole rows, and any `actions` that it asks for.
    data
        A `Dataset`, a `Sample` or the path of a dataset.
    view
        A view's name, its position, or "all" to pool the views.
    metrics
        Names of installed metrics, or functions `f(codes, factors) -> float`. By default, the standard
        metrics that suit the data.
    split
        The split to read, if `data` is a path. By default it is the one with as many rows as the codes, and
        'test' if there are several.
    fit_split
        The split on which every regression, matching and sign is fitted and frozen: its name, or its rows
        as a `Dataset` or a `Sample`. By default it is the training split if `fit_codes` is given, or if
        the scored split has another distribution and the training codes are at hand. Name the scored split
        itself to fit inside it.
    fit_codes
        The codes of `fit_split`, in any form that `codes` takes. They are not needed if `codes` is an
        encoder, or a table or a .npz file that holds both splits.
    variables
        The names of factors and hidden variables to score, in place of the factors.
    graph
        A learnt graph as [codes, codes], with `[i, j]` for the edge i -> j. It adds the metrics of graphs.
    lagged_graph
        For a sequence, a learnt graph as [codes, codes], with `[i, j]` for the edge from i at one step to j
        at the next. It adds `lagged_shd` and `lagged_auroc`.
    targets
        Recovered intervention targets, as [environments, codes] or [rows, views, codes]: booleans, or
        probabilities of which those above 0.5 count. It adds `target_f1`.
    threshold
        An edge of a graph is an absolute weight above this. With 0, a threshold in the graph's file is used.
        If there is none and few weights are 0, the metrics that count edges have no value.
    raw
        Whether to also score the observations themselves, as each score's `raw`.
    intervals
        Whether to compute intervals and the levels `chance`, `mixed` and `on_fit_split`. They take
        about half the time.

    Returns
    -------
    Evaluation
        A mapping from each metric's name to its `Score`, with `notes` and `to_dict()`.

    Examples
    --------
    >>> sample = identbox.sample("mlp6_single", n=200)
    >>> result = identbox.evaluate(-2 * sample.values[:, 0], sample, metrics="mcc")
    >>> round(float(result["mcc"]), 3)
    1.0
    """
    learnt = check_inputs(threshold, graph=graph, lagged_graph=lagged_graph, targets=targets)
    functions = _requested_metrics(metrics, learnt)
    given = None if callable(codes) else read_codes(codes, data.split if isinstance(data, Dataset) else split)

    def find_splits(file: DatasetFile) -> list[str]:
        if given is None:
            return []
        # Codes that fit no split are refused with the sizes of all, whichever is opened.
        found = fitting_splits(given, file.metadata, file.sizes, view == "all")
        return found or ["test" if "test" in file.sizes else list(file.sizes)[-1]]

    rows, sizes, other_splits = open_data(data, split, find_splits)
    split_name = getattr(rows, "split", None)
    notes = []
    if other_splits and sizes[other_splits[0]] == len(rows):
        notes.append(f"'{split_name}' was scored, but '{other_splits[0]}' has as many rows. --split chooses.")
    if given is None:
        views = view_indices(view, rows.views)
        aligned = AlignedCodes(encode(codes, rows, views), views, [], len(views) < len(rows.views), [])
    else:
        aligned = align(given, rows, view, sizes)
    views, truth = aligned.views, read_truth(rows, aligned.views, variables)
    matrix = truth.replace_held(aligned.matrix)
    notes += aligned.notes + _held_notes(truth) + _resting_notes(rows, truth)
    if aligned.has_other_views:
        notes.append(f"Only '{truth.view}' of {len(rows.views)} views was scored. --view all pools them.")
    fit, fit_data = None, _choose_fit_data(rows, fit_split, fit_codes, codes, given, notes)
    if fit_data is not None:
        fit = read_fit(codes if fit_codes is None else fit_codes, fit_data, aligned, truth)
    matched = FitRows(split_name, matrix, truth) if fit is None else fit  # the rows that decide the matching
    inputs, input_notes = read_inputs(
        learnt, threshold, replace(aligned, matrix=matched.codes), matched.truth, rows
    )
    notes += input_notes
    context = Context(matrix, truth.values, truth.factors, inputs, truth.blocks, fit is not None, truth.group)
    if metrics is None:
        functions = _suitable_defaults(functions, context, matched.truth, notes)
    declarations = {name: get_declaration(function) for name, function in functions.items()}
    observations = truth.replace_held(raw_codes(rows, views)) if raw else None
    scores = {}
    for name, function in functions.items():
        options = {key: value for need in declarations[name].needs for key, value in inputs[need].items()}
        if intervals:
            scores[name] = score_with_uncertainty(name, function, matrix, truth, options, fit)
        else:
            scores[name] = apply_metric(name, function, matrix, truth, fit, **options)
    if observations is not None:
        raw_fit = None if fit_data is None else read_raw_fit(fit_data, views, truth)
        for name, declaration in declarations.items():
            is_too_slow = metrics is None and observations.shape[1] > declaration.max_codes
            if not declaration.needs and not is_too_slow:
                floor = apply_metric(name, functions[name], observations, truth, raw_fit)
                scores[name] = replace(scores[name], raw=floor.value)
                notes += outlier_notes(f"The raw observations' {name}", floor)
                notes += [RAW_NOTE] if floor.matching else []
    if given is not None:
        notes += order_notes(scores.values(), matrix, truth, len(views))
    if fit is not None:
        notes += _frozen_notes(
            functions, fit, truth, len(views), is_encoded=given is None and fit_codes is None
        )
    notes += _score_notes(scores, declarations, context)
    notes += shape_notes(matrix, truth) + _mixed_notes(scores, declarations)
    leading = [name for name, declaration in declarations.items() if declaration.needs]
    leading += [name for name, d in declarations.items() if d.leads and d.leads(context) and not d.needs]
    notes = list(dict.fromkeys(notes))
    return Evaluation(scores, split_name, truth.view, notes, matrix, truth, declarations, fit, leading)


def _held_notes(truth: Truth) -> list[str]:
    if truth.held is None:
        return []
    fraction = f"{100 * truth.held.mean():.3g}%"
    if truth.group == 1:
        return [f"{fraction} of the episodes end before '{truth.view}'. Each is scored at its last state."]
    return [
        f"{fraction} of the steps come after their episode's end, and only repeat its last state. Its "
        "earlier steps are scored in their place."
    ]


def _resting_notes(data: Dataset | Sample, truth: Truth) -> list[str]:
    """Return a note on the factors that a dynamics only jitters, as it does those of a body at rest."""
    simulated = data.metadata.possible_edges if isinstance(data, Dataset) else data._graphs.possible
    names = [
        name
        for name, span in zip(truth.names, np.ptp(truth.values, axis=0), strict=True)
        if name in (simulated or ()) and name in data.factors and 0 < span < _RESTING_SPAN
    ]
    if not names:
        return []
    return [
        f"The dynamics moves these by less than {_RESTING_SPAN}, which may not show, but they count in the "
        f"scores: {', '.join(names)}. To leave them out, name the others with --variables."
    ]


def _choose_fit_data(
    data: Dataset | Sample, fit_split: Any, fit_codes: Any, codes: Any, given: Codes | None, notes: list[str]
) -> Dataset | Sample | None:
    """Return the rows that probes are fitted on, or None if they are fitted inside the scored split."""
    split = data.split if isinstance(data, Dataset) else data._split
    splits = data.metadata.split_names if isinstance(data, Dataset) else ()
    if fit_split is None and fit_codes is None:
        known = find_shift(data)
        if (shift := known or find_possible_shift(data)) is None:
            return None
        fit_split, difference = shift
        fact = f"'{split}' is shifted: it has {difference} than '{fit_split}'."
        if not known or isinstance(data, Sample) or not has_codes_for(fit_split, codes, given, splits):
            how = "give" if known else f"give --fit-split {fit_split}, and"
            notes.insert(
                0,
                f"{fact} These are NOT out-of-distribution scores, since the probes were fitted inside "
                f"'{split}'. For those, {how} the codes of '{fit_split}' with --fit-codes. If this is what "
                f"you want, give --fit-split {split}.",
            )
            warnings.warn(notes[0], ShiftWarning, stacklevel=3)
            return None
        notes.insert(0, f"{fact} So the probes were fitted on '{fit_split}', and frozen.")
    fit_data = open_fit_split(data, fit_split)
    name = getattr(fit_data, "split", None)
    if fit_data is data and fit_codes is not None:
        raise InputError(
            "--fit-codes is given, but the split to fit on is the one that is scored.\n"
            "  Name two splits with --split and --fit-split."
        )
    if fit_data is data:
        return None
    if fit_codes is None and given is not None and not (name and has_codes_for(name, codes, given, splits)):
        raise InputError(
            "--fit-split needs the codes of that split too.\n"
            "  Give them with --fit-codes or, in Python, give an encoder as the codes."
        )
    return fit_data


def _frozen_notes(
    functions: Mapping[str, Metric], fit: FitRows, truth: Truth, views: int, is_encoded: bool
) -> list[str]:
    notes = []
    if refitted := [name for name, function in functions.items() if not can_freeze(function)]:
        notes.append(f"Not frozen, but measured inside the scored split: {', '.join(refitted)}.")
    scored, fitted = (StandardisedMatrix(each.values).varies for each in (truth, fit.truth))
    names = np.array(truth.names)
    if unseen := ", ".join(names[scored & ~fitted]):
        notes.append(f"Constant in the fit split, so no probe can learn them: {unseen}.")
    if held := ", ".join(names[fitted & ~scored]):
        notes.append(f"Held constant by the shift, so no score shows whether the codes follow them: {held}.")
    if not is_encoded and order_notes([], fit.codes, fit.truth, views):
        notes.append(
            "The codes to fit on may be in another order than their rows. A column 'row' restores it."
        )
    return notes


def _mixed_notes(scores: Mapping[str, Score], declarations: Mapping[str, Declaration]) -> list[str]:
    """Return a note that names the scores that look good, and that rotated codes would get too."""
    names = [
        name
        for name, score in scores.items()
        if (declared := declarations[name]).rotations
        and declared.higher_is_better
        and declared.bounds[1] == 1
        if score.mixed is not None and score.shows_right_order() and is_near(score.value, score.mixed)
    ]
    if not names:
        return []
    return [
        f"Randomly rotated codes score about as well (mixed) in {', '.join(names)}. That is no evidence that "
        "the codes separate the factors."
    ]


def _requested_metrics(metrics: Any, given_inputs: Collection[str]) -> dict[str, Metric]:
    """Return the named metrics, or else the defaults whose needs are met.

    An input that no named metric needs adds the default metrics that need it.
    """

    def needs(function: Metric) -> set[str]:
        return set(get_declaration(function).needs)

    def available_defaults() -> dict[str, Metric]:
        return {name: f for name, f in default_metrics().items() if needs(f).issubset(given_inputs)}

    if metrics is None:
        return available_defaults()
    functions = find_metrics(metrics)
    if not functions:
        raise InputError(f"no metric is named.\n  Give some of: {', '.join(available_defaults())}.")
    unused = set(given_inputs)
    for name, function in functions.items():
        if missing := sorted(needs(function).difference(given_inputs)):
            option = missing[0].replace("_", "-")
            raise InputError(f"{name} needs {INPUTS[missing[0]]}.\n  Give --{option}.")
        unused -= needs(function)
    if unused:
        functions |= {name: f for name, f in available_defaults().items() if needs(f) & unused}
    return functions


def _suitable_defaults(
    functions: dict[str, Metric], context: Context, fitted: Truth, notes: list[str]
) -> dict[str, Metric]:
    """Return the default metrics that suit these codes and factors, and add notes on the others."""
    rows, group, codes = len(fitted.values), fitted.group, context.codes.shape[1]
    has_few_groups = rows >= MIN_ROWS_TO_HOLD_OUT and rows // group < MIN_GROUPS_TO_HOLD_OUT
    suitable, short_of_groups = {}, []
    for name, function in functions.items():
        declaration = get_declaration(function)
        if not declaration.is_default(context):
            continue
        if declaration.holds_out_rows and has_few_groups:
            short_of_groups.append(name)
        elif codes > declaration.max_codes:
            notes.append(
                f"{name} is slow for more than {declaration.max_codes} codes, and runs only by name."
            )
        else:
            suitable[name] = function
    if short_of_groups:
        notes.append(
            f"{', '.join(short_of_groups)} hold out whole sequences, and need {MIN_GROUPS_TO_HOLD_OUT}."
        )
    return suitable


def outlier_notes(subject: str, score: Score) -> list[str]:
    """Return a note if a few rows decide the score. `subject` opens its sentence."""
    figures = ", ".join(f"{name} {value:.2f}" for name, value in score.without_outliers.items())
    return [f"{subject} is decided by a few rows. Without the worst 1%: {figures}."] if figures else []


def _score_notes(
    scores: dict[str, Score], declarations: dict[str, Declaration], context: Context
) -> list[str]:
    notes = [note for name, score in scores.items() for note in outlier_notes(name, score)]
    if left_out := dict.fromkeys(name for score in scores.values() for name in score.left_out):
        notes.append(f"Left out, being constant in this view: {', '.join(left_out)}.")
    if constant := np.flatnonzero(~StandardisedMatrix(context.codes).varies).tolist():
        notes.append(f"Constant codes: {', '.join(map(str, constant))}.")
    for name, declaration in declarations.items():
        if declaration.notes:
            with wrap_plugin_errors("metric", name):
                notes += declaration.notes(scores[name], context)
    return list(dict.fromkeys(notes))
