"""Runs the joint step of a `Dynamics` plug-in, and checks what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from identbox.common.errors import Place
from identbox.common.plugins import PluginError, wrap_plugin_errors
from identbox.scm.evaluator import Rows, Values
from identbox.scm.expression import Expression, Number
from identbox.scm.operations import Column, Mask

# The shape and the type of an array, for one step of one row.
Layout = tuple[tuple[int, ...], str]

# How much a single step may differ between processors, or between batches of rows.
_STEP_ROUNDING = 1e-6
# A plug-in from another package repeats one row of this many steps, to show that the row decides its result.
_STEPS_REPEATED = 2


@dataclass(frozen=True)
class Engine:
    """A `Dynamics` plug-in, connected to the variables and actions of one model."""

    name: str
    version: str
    plugin: Any
    place: Place
    # For each input: what it reads, which is prev.x or an action. Without that, it has its default.
    inputs: Mapping[str, str]
    defaults: Mapping[str, float]
    # For each variable that it advances: its declared parents, named as in a graph.
    parents: Mapping[str, tuple[str, ...]]
    outputs: Mapping[str, Layout]
    is_built_in: bool

    @property
    def fps(self) -> float | None:
        """The steps in one second, if the plug-in states them."""
        fps = getattr(self.plugin, "fps", None)
        return float(fps) if isinstance(fps, int | float) and 0 < fps < np.inf else None

    def read(self, values: Values, count: int) -> dict[str, Column]:
        """Return the plug-in's inputs. They are copies, since it may overwrite them."""
        return {
            name: values[source].copy() if source in values else np.full(count, self.defaults[name])
            for name, source in self.inputs.items()
        }

    def check(self, values: Values, placed: Mapping[str, Mask], rows: Rows) -> Mask:
        """Report the rows that the plug-in refuses, and return the mask of those that it can advance."""
        inputs = self.read(values, len(rows))
        valid = np.isfinite(list(inputs.values())).all(axis=0)  # the others have been reported
        at = valid.nonzero()[0]
        if len(at) < len(rows):
            inputs, placed = _take(inputs, at), _take(placed, at)
        with wrap_plugin_errors("dynamics", self.name):
            for mask, cause, fix in self.plugin.check(inputs, placed) if len(at) else ():
                failed = np.zeros(len(rows), bool)
                failed[at] = mask
                self._report(rows, failed, cause.removesuffix("."), fix)
                valid = valid & ~failed
        return valid

    def advance(self, values: Values, valid: Mask, rows: Rows) -> dict[str, NDArray]:
        """Return the new state and the outputs. The state is NaN on rows that are not `valid`, or diverge."""
        count, at = len(rows), valid.nonzero()[0]
        result: dict[str, NDArray] = {name: np.full(count, np.nan) for name in self.parents}
        result |= {name: np.zeros((count, *shape), dtype) for name, (shape, dtype) in self.outputs.items()}
        if not len(at):
            return result
        inputs = self.read(values, count)
        found = self._step(_take(inputs, at) if len(at) < count else inputs, len(at))
        if not self.is_built_in and np.min(rows.step) <= _STEPS_REPEATED:
            self._compare(self._step(_take(self.read(values, count), at[-1:]), 1), found)
        for name, array in found.items():
            result[name][at] = array
        diverged = valid & ~np.isfinite([result[name] for name in self.parents]).all(axis=0)
        if diverged.any():
            fix = "Use smaller forces and speeds, or shorter steps."
            self._report(rows, diverged, "the simulation diverges", fix)
            for name in self.parents:
                result[name][diverged] = np.nan
        return result

    def _step(self, inputs: Values, count: int) -> dict[str, NDArray]:
        shapes = dict.fromkeys(self.parents, ()) | {name: shape for name, (shape, _) in self.outputs.items()}
        with wrap_plugin_errors("dynamics", self.name), np.errstate(all="ignore"):
            found = self.plugin.step(inputs)
            if not isinstance(found, Mapping) or found.keys() != shapes.keys():
                given = ", ".join(map(str, found)) if isinstance(found, Mapping) else type(found).__name__
                cause = f"must return a dict of {', '.join(shapes)} from 'step', not: {given}."
                raise PluginError("dynamics", self.name, cause)
            arrays = {name: np.array(found[name]) for name in shapes}
        for name, array in arrays.items():
            if array.shape != (count, *shapes[name]) or array.dtype.kind not in "biuf":
                cause = f"must return '{name}' as numbers of shape {(count, *shapes[name])}"
                raise PluginError("dynamics", self.name, f"{cause}, not {array.dtype} of {array.shape}.")
        return arrays

    def _compare(self, alone: Mapping[str, NDArray], batch: Mapping[str, NDArray]) -> None:
        for name, array in alone.items():
            if step_differs(array, batch[name][-1:]).any():
                raise PluginError(
                    "dynamics",
                    self.name,
                    f"gave a row another value of '{name}' the second time.\n  A row's result must depend on "
                    "its own inputs alone. For noise, take a cause that the config draws.",
                )

    def _report(self, rows: Rows, failed: Mask, cause: str, fix: str) -> None:
        rows.report([Expression("", Number(0), self.place)], (f"in {self.name}: ", cause, fix), failed, [])


def step_differs(one: NDArray, other: NDArray) -> Mask:
    """Return the rows in which two results of a step differ by more than rounding."""
    same = np.isclose(one, other, _STEP_ROUNDING, _STEP_ROUNDING, equal_nan=True)
    return ~same.reshape(len(same), -1).all(axis=1)


def _take(columns: Mapping[str, NDArray], at: NDArray[np.intp]) -> dict[str, NDArray]:
    return {name: column[at] for name, column in columns.items()}
