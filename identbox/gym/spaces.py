"""The Gymnasium spaces of a config's observations and actions, and the reading of an agent's actions."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from identbox.common.errors import InputError
from identbox.common.formatting import format_list, shorten
from identbox.rendering.scene import Output
from identbox.scm.model import Action

# `check_env` warns of infinite bounds, and `sample` needs a finite distance between them.
_LARGEST_BOUND = 1e300
_EXAMPLE = "action_space.sample() gives an example."


def observation_space(name: str, output: Output) -> spaces.Box:
    """Return the box of all values that an output's type can hold."""
    dtype: Any = np.dtype(output.dtype)
    if dtype.kind == "S":
        raise InputError(
            f"the first output, '{name}', is text, and an observation must be numbers.\n"
            "  Give the config a scene, or list another modality first."
        )
    if dtype.kind == "f":
        bound = min(float(np.finfo(dtype).max), _LARGEST_BOUND)
        return spaces.Box(-bound, bound, output.shape, dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return spaces.Box(low, high, output.shape, dtype)


def action_space(actions: Mapping[str, Action]) -> spaces.Space:
    """Return the space of a config's actions. Real numbers are float64, since only those replay a row."""
    if not actions:  # Gymnasium has no empty space
        return spaces.Discrete(1)
    if not any(action.choices for action in actions.values()):
        low, high = np.array([(action.low, action.high) for action in actions.values()], float).T
        return spaces.Box(low, high, dtype=np.float64)
    parts = OrderedDict[str, spaces.Space]()
    for name, action in actions.items():
        if action.choices:
            parts[name] = spaces.Discrete(action.choices)
        else:
            parts[name] = spaces.Box(action.low, action.high, (1,), np.float64)
    return spaces.Dict(parts) if len(parts) > 1 else parts.popitem()[1]


def read_actions(given: Any, names: list[str], leading: tuple[int, ...]) -> NDArray[np.float64]:
    """Return actions as [*leading, actions], or raise `InputError`. Their ranges are not checked.

    They may be an element of the action space, an array as a dataset stores it, or a dict by name.
    """
    if not names:
        if given is not None and _as_numbers(given, "the action").any():
            raise InputError("this config has no actions.\n  Give 0 or None, or add 'sequence.actions'.")
        return np.zeros((*leading, 0))
    if not isinstance(given, Mapping):
        return _as_columns(given, f"the action ({format_list(names)})", leading, len(names))
    if given.keys() != set(names):
        found = format_list(list(map(str, given))) or "none"
        raise InputError(f"the action must have the keys {format_list(names)}, and it has {found}.")
    return np.concatenate([_as_columns(given[name], f"the action {name}", leading, 1) for name in names], -1)


def _as_columns(given: Any, what: str, leading: tuple[int, ...], count: int) -> NDArray[np.float64]:
    array, shape = _as_numbers(given, what), (*leading, count)
    if array.shape != shape and not (count == 1 and array.shape == leading):
        raise InputError(f"{what} must have the shape {shape}, not {array.shape}.\n  {_EXAMPLE}")
    return array.reshape(shape)


def _as_numbers(given: Any, what: str) -> NDArray[np.float64]:
    try:
        array = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:  # a ragged list, or a tensor on a GPU
        raise InputError(f"{what} must be an array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what} must be numbers, not {shorten(repr(given))}.\n  {_EXAMPLE}")
    return array.astype(np.float64)
