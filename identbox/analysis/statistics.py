"""Statistics of sampled latents in bounded memory: moments, and what views and modalities share."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from identbox.config.loader import Config
from identbox.rendering.composite import ScenePart, scene_parts
from identbox.rendering.validation import CheckedObserve
from identbox.scm.evaluator import Rows
from identbox.scm.model import Model
from identbox.scm.sampling import Arrays

# Beyond this many views, only neighbours and pairs with the first view are compared.
_MAX_VIEWS_FOR_ALL_PAIRS = 64

# With up to this many observations in a row, every set of them is listed.
_MAX_OBSERVATIONS_FOR_ALL_SETS = 6
_MAX_OBSERVATIONS = 12
_CAPTIONS_COMPARED = 4000


class Moments:
    """The running minimum, maximum, mean and standard deviation of the latents, each [views, factors]."""

    def __init__(self, views: int, factors: int) -> None:
        self.rows = 0
        self.low, self.high = np.full((views, factors), np.inf), np.full((views, factors), -np.inf)
        self.mean, self._squares = np.zeros((views, factors)), np.zeros((views, factors))

    def add(self, latents: NDArray[np.float64]) -> None:
        """Include a block of latents, merging its moments as in Chan, Golub and LeVeque (1979)."""
        total, step = self.rows + len(latents), latents.mean(axis=0) - self.mean
        self._squares += latents.var(axis=0) * len(latents) + step**2 * self.rows * len(latents) / total
        self.mean += step * len(latents) / total
        self.rows = total
        self.low, self.high = (
            np.minimum(self.low, latents.min(axis=0)),
            np.maximum(self.high, latents.max(axis=0)),
        )

    @property
    def std(self) -> NDArray[np.float64]:
        """The standard deviation, which is exactly 0 for a constant."""
        return np.where(self.low == self.high, 0, np.sqrt(self._squares / self.rows))


class Sharing:
    """A running record of which factors are equal in two views on every row."""

    def __init__(self, views: int, factors: int) -> None:
        self._moments = Moments(views, factors)
        self._equal = {
            (a, b): np.ones(factors, bool)
            for a, b in itertools.combinations(range(views), 2)
            if views <= _MAX_VIEWS_FOR_ALL_PAIRS or a == 0 or b == a + 1
        }

    def add(self, latents: NDArray[np.float64]) -> None:
        """Include a block of latents, [rows, views, factors]."""
        if len(latents):
            self._moments.add(latents)
            for (a, b), same in self._equal.items():
                if same.any():
                    same &= (latents[:, a] == latents[:, b]).all(axis=0)

    @property
    def constant(self) -> NDArray[np.bool_]:
        """Whether each factor is constant in each view, [views, factors]."""
        return self._moments.low == self._moments.high

    def equal(self) -> dict[tuple[int, int], NDArray[np.bool_]]:
        """Return, for each compared pair of views, which factors have been equal on every row."""
        return self._equal


def is_simulated(model: Model, names: list[str]) -> NDArray[np.bool_]:
    """Return which variables a dynamics advances.

    They never count as shared: a body may rest in the few rows that are sampled, and move in others.
    """
    return np.array([bool(model.engine and name in model.engine.parents) for name in names])


@dataclass(frozen=True)
class Member:
    """One observation of a row: an array in a view."""

    array: str
    view: str


@dataclass(frozen=True)
class ObservationSet:
    """A set of observations, and the variables that they share."""

    members: list[Member]
    # The variables that every member sees, that are equal in the members' views on every row, and that are
    # not constant.
    shared: list[str]
    # The shared variables that a caption among the members determines only in part.
    partly: list[str]


class SetSharing:
    """A running record of what each set of observations shares.

    If a row has many views, only the first ones are compared.
    """

    def __init__(self, config: Config) -> None:
        model, scene = config.model, config.scene
        self._config, self._names = config, [*model.factors, *model.hidden]
        self._parts: dict[str, ScenePart] = {next(iter(p.arrays.values())): p for p in scene_parts(scene)}
        seen = {array: part.sees for array, part in self._parts.items()}
        seen = seen or {array: set(model.factors) for array in list(scene.outputs)[:1]}
        self.sees = {array: [name for name in self._names if name in own] for array, own in seen.items()}
        self._views = model.view_names[: max(2, _MAX_OBSERVATIONS // max(len(seen), 1))]
        self._sharing = Sharing(len(self._views), len(self._names))
        self._caption_rows = np.empty((0, len(self._views), len(self._names)))

    def add(self, arrays: Arrays) -> None:
        """Include a block of sampled rows."""
        both = [arrays[name][:, : len(self._views)] for name in ("latents", "hidden") if name in arrays]
        self._sharing.add(values := np.concatenate(both, axis=2))
        if self._parts:  # keep the last rows: they are the probe's, so a small split still leaves enough
            self._caption_rows = np.concatenate([self._caption_rows, values[:_CAPTIONS_COMPARED]])[
                -_CAPTIONS_COMPARED:
            ]

    def sets(self) -> list[ObservationSet]:
        """Return the sets of observations, each with the variables that it shares."""
        names, equal, varying = np.array(self._names, object), self._sharing.equal(), ~self._sharing.constant
        varying &= ~is_simulated(self._config.model, self._names)
        seen = {array: np.isin(names, own) for array, own in self.sees.items()}
        sources = [(view, array) for view in range(len(self._views)) for array in self.sees]
        undetermined = {source: self._undetermined_by_caption(*source) for source in sources}
        found = []
        for chosen in _subsets(sources):
            first = chosen[0][0]
            conditions = [varying[first], *(seen[array] for _, array in chosen)]
            conditions += [equal[first, view] for view, _ in chosen if view != first]
            shared = names[np.all(conditions, axis=0)].tolist()
            partly = [name for name in shared if any(name in undetermined[source] for source in chosen)]
            found.append(ObservationSet([Member(a, self._views[v]) for v, a in chosen], shared, partly))
        return found

    def _undetermined_by_caption(self, view: int, array: str) -> set[str]:
        """Return the variables that differ between rows with the same caption."""
        part = self._parts.get(array)
        if not (part and part.is_text and part.light_backend and len(self._caption_rows)):
            return set()
        values = dict(zip(self._names, self._caption_rows[:, view].T, strict=True))
        rows = Rows.create(0, "", np.arange(len(self._caption_rows)))
        # A probe goes beyond the splits, and may hold rows that no caption fits.
        fits = ~np.any([feed.factor.rejects(feed.column(values, rows)) for feed in part.feeds], axis=0)
        values = {name: column[fits] for name, column in values.items()}
        observe = CheckedObserve(part.scene, part.light_backend, "standard", "cpu", 1)
        options = part.own_options(self._config.view_options[view])
        captions = observe(part.factor_values(values, fits.sum()), **options)[next(iter(part.arrays))]
        _, first, kind = np.unique(captions, return_index=True, return_inverse=True)
        return {name for name in self.sees[array] if (values[name] != values[name][first][kind]).any()}


def _subsets(sources: list[tuple[int, str]]) -> Iterator[tuple[tuple[int, str], ...]]:
    """Yield all sets of a few observations. Of many, yield the pairs, each view, each array and the whole."""
    if len(sources) <= _MAX_OBSERVATIONS_FOR_ALL_SETS:
        for size in range(2, len(sources) + 1):
            yield from itertools.combinations(sources, size)
        return
    yield from itertools.combinations(sources, 2)
    groups = (tuple(s for s in sources if s[axis] == own[axis]) for axis in (0, 1) for own in sources)
    yield from (group for group in dict.fromkeys([*groups, tuple(sources)]) if len(group) > 2)
