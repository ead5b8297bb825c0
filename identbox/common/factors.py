"""The description of a factor, which scenes, models, datasets and metrics all use."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from identbox.common.errors import InputError, suggest
from identbox.common.formatting import shorten
from identbox.common.text import match_name

# The arrays that come from sampling in any dataset. A sequence may have more: see `Metadata.ground_truth`.
GROUND_TRUTH = ("latents", "targets", "hidden", "hidden_targets", "environment", "perturbation")


@dataclass(frozen=True)
class Factor:
    """A true latent variable that a scene shows, with the values that it accepts.

    Parameters
    ----------
    name : str
        The name under which a config's `model` gives its equation.
    low, high : float
        The range, with both ends included. It is unbounded by default. A value outside it is an error.
    circular : bool
        Whether both ends give the same observation, as for an angle. The range is then -1 to 1.
    categories : sequence of str
        The names of the values 0, 1, ... of a categorical factor. They fix its range.

    Raises
    ------
    ValueError
        If `low` is above `high`, or the range does not fit a circular or categorical factor.

    Examples
    --------
    >>> Factor("height", 0.5, 2).resting_value
    0.5
    >>> Factor("shape", categories=("cube", "ball")).high
    1
    """

    name: str
    low: float = -math.inf
    high: float = math.inf
    circular: bool = False
    categories: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        given, required = (self.low, self.high), None
        if self.categories:
            object.__setattr__(self, "categories", tuple(map(str, self.categories)))
            required = (0, len(self.categories) - 1)
        elif self.circular:
            required = (-1, 1)
        if required and given == (-math.inf, math.inf):
            object.__setattr__(self, "low", required[0])
            object.__setattr__(self, "high", required[1])
        elif required and given != required:
            raise ValueError(
                f"the {self.kind} factor '{self.name}' must run from {required[0]} to {required[1]}."
            )
        elif not self.low <= self.high:
            raise ValueError(f"the factor '{self.name}' runs from {self.low} down to {self.high}.")

    @property
    def kind(self) -> str:
        """The kind of factor: "continuous", "circular" or "categorical"."""
        return "categorical" if self.categories else "circular" if self.circular else "continuous"

    @property
    def requirement(self) -> str:
        """The accepted values in words, such as "a finite number in [-1, 1]"."""
        return f"a {'whole' if self.categories else 'finite'} number in [{self.low:g}, {self.high:g}]"

    def rejects(self, values: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Return a mask of the values that the factor does not accept.

        Parameters
        ----------
        values : ndarray of float
            The values to check.

        Returns
        -------
        ndarray of bool
            True where a value is not finite, is out of range, or lies between two categories.
        """
        wrong = ~np.isfinite(values) | (values < self.low) | (values > self.high)
        return wrong | (values != np.floor(values)) if self.categories else wrong

    @property
    def resting_value(self) -> float:
        """The value of a factor that a model leaves out: 0, or the end of its range nearest to 0."""
        return min(max(0, self.low), self.high)


class FactorFields(Protocol):
    """The fields in which a dataset's metadata and a sample list their factors by kind."""

    @property
    def circular_factors(self) -> Sequence[str]: ...

    @property
    def categorical_factors(self) -> Mapping[str, Sequence[str]]: ...


def factors_to_fields(factors: Iterable[Factor], sequence: type = tuple) -> dict[str, Any]:
    """Return the `FactorFields` of some factors as keyword arguments.

    `sequence` is the type that holds the circular factors.
    """
    factor_list = list(factors)
    return {
        "circular_factors": sequence(factor.name for factor in factor_list if factor.circular),
        "categorical_factors": {f.name: list(f.categories) for f in factor_list if f.categories},
    }


def factors_from_fields(names: Iterable[str], fields: FactorFields) -> list[Factor]:
    """Return the factors that `FactorFields` describe.

    Continuous factors come back unbounded, because a file does not store their range.
    """
    return [
        Factor(
            name,
            circular=name in fields.circular_factors,
            categories=tuple(fields.categorical_factors.get(name, ())),
        )
        for name in names
    ]


def category_indices(
    cells: Sequence[Any], names: Sequence[str], what: str, where: Callable[[int], str]
) -> NDArray[np.float64]:
    """Return the index of each cell's category. The caller checks the range of cells that are indices.

    Text is a name first and an index second. Floats, also when written as `1.0`, are indices, since
    identbox stores categories so. Where numerals are names, a column holds either names or indices.

    Parameters
    ----------
    cells : sequence of str, int or float
        The column.
    names : sequence of str
        The names of the categories, in the order of their indices.
    what : str
        The column's name, for errors.
    where : callable
        Gives the place of a cell from its position, for errors.
    """
    keys = [(type(cell), cell) for cell in cells]  # the type tells 1 from 1.0
    first_at = {key: position for position, key in reversed(list(enumerate(keys)))}
    by_name = {key: _as_name(key[1], names) for key in first_at}
    by_number = {key: _as_number(key[1]) for key in first_at}
    in_order = sorted(first_at, key=first_at.__getitem__)
    for key in in_order:
        if by_name[key] is None and by_number[key] is None:
            cause = f"has the unknown {what} '{shorten(key[1])}'" if key[1] else f"has no {what}"
            raise InputError(f"{where(first_at[key])} {cause}. {suggest(key[1], names)}")
    # These cells mean one category as a name, and another as an index.
    ambiguous = [
        key
        for key in in_order
        if None not in (by_name[key], by_number[key]) and by_name[key] != by_number[key]
    ]
    all_names = None not in by_name.values()
    all_indices = all(number in range(len(names)) for number in by_number.values())
    if ambiguous and all_indices and not all_names:
        return np.array([by_number[key] for key in keys], np.float64)
    for key in ambiguous:
        if all_indices and isinstance(key[1], Integral):
            raise InputError(
                f"{where(first_at[key])}: the {what} {key[1]} may be the name '{key[1]}' or an index.\n"
                "  Give names as text, with astype(str), or indices as floats, with astype(float)."
            )
    for key in in_order if ambiguous else ():
        if by_name[key] is None:
            raise InputError(
                f"{where(first_at[key])} has the unknown {what} '{key[1]}', and other rows give names. "
                f"{suggest(key[1], names)}"
            )
    return np.array([by_number[key] if by_name[key] is None else by_name[key] for key in keys], np.float64)


def _as_name(cell: Any, names: Sequence[str]) -> int | None:
    if isinstance(cell, Real) and not isinstance(cell, Integral):
        return None
    name = match_name(cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell), names)
    return None if name is None else names.index(name)


def _as_number(cell: Any) -> float | None:
    if isinstance(cell, str):
        cell = {"true": 1, "false": 0}.get(cell.lower(), cell.replace(",", "."))
    try:
        number = float(cell)
    except (TypeError, ValueError):
        return None
    return number if math.isfinite(number) else None
