"""The decorator with which a learner asks for labels, and the check that the data has them."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from identbox.common.errors import InputError, suggest
from identbox.dataset.base import Dataset

Function = TypeVar("Function", bound=Callable[..., Any])

# Every learner gets these where the data has them.
OPEN_LABELS = ("environment", "perturbation")
# A learner gets these only if it declares them.
WITHHELD_LABELS = ("targets", "actions", "reward", "terminated", "contacts", "hidden", "latents")
LABELS = (*OPEN_LABELS, *WITHHELD_LABELS)
_ATTRIBUTE = "_identbox_supervision"


def supervision(*labels: str) -> Callable[[Function], Function]:
    """Declare the labels that a learner trains on, beside the observations.

    They become arrays of its `train`, and of `train.stream(n)`. Its encoder gets none of them, except
    that an encoder of sequences may ask for the `actions`. Data that lacks one of them is refused, and a
    suite lists them in the column `supervision`.

    Parameters
    ----------
    *labels
        Any of "targets", "actions", "reward", "terminated", "contacts", "hidden" (the hidden variables, such
        as masses and velocities) and "latents". Every learner gets "environment" and "perturbation" where the
        data has them, so naming those only makes them required.

    Returns
    -------
    callable
        A decorator that returns the same function.

    Examples
    --------
    >>> @identbox.supervision("targets")
    ... def my_learner(train, seed):
    ...     targets = train.array("targets")  # [rows, views, factors]
    ...     return lambda observations: observations
    """
    for label in labels:
        if not isinstance(label, str):
            raise InputError(
                f"supervision takes names, not a {type(label).__name__}.\n"
                '  Write @identbox.supervision("targets", "latents"), say.'
            )
        if label not in LABELS:
            raise InputError(f"unknown supervision '{label}'. {suggest(label, LABELS)}")

    def declare(function: Function) -> Function:
        setattr(function, _ATTRIBUTE, (*declared_labels(function), *labels))
        return function

    return declare


def declared_labels(learner: Callable[..., Any]) -> list[str]:
    """Return the labels that a learner has declared.

    A `functools.partial` inherits its function's, and a callable object those of its `__call__`.
    """
    found = {*getattr(learner, _ATTRIBUTE, ()), *getattr(type(learner).__call__, _ATTRIBUTE, ())}
    if inner := getattr(learner, "func", None):
        found.update(declared_labels(inner))
    return [label for label in LABELS if label in found]


def _present_labels(data: Dataset) -> list[str]:
    """Return the labels that a dataset has. An observation may have the name of one, such as "reward"."""
    return [label for label in LABELS if label in data.array_names and label in data.metadata.ground_truth]


def shown_labels(declared: Sequence[str], data: Dataset) -> list[str]:
    """Return the labels among a dataset's arrays that a learner is shown."""
    return [label for label in _present_labels(data) if label in (*OPEN_LABELS, *declared)]


def check_has_labels(learner: str, declared: Sequence[str], data: Dataset) -> None:
    """Raise `InputError` if the data lacks a label that the learner has declared."""
    present = _present_labels(data)
    # Without a config, targets that are false everywhere mean that nobody has recorded them.
    if "targets" in present and not data.metadata.config and not data.array("targets").any():
        present.remove("targets")
    if missing := [label for label in declared if label not in present]:
        raise InputError(
            f"the learner '{learner}' trains on {' and '.join(map(repr, missing))}, which this data does not "
            f"have. Its labels are: {', '.join(present)}.\n  Choose other data, or another learner."
        )
