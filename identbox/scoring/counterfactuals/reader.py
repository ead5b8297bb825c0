"""Fits inverses of a scene on fresh rows, finds the factors that they can read, and measures errors."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from identbox.common.errors import IdentboxError
from identbox.common.factors import Factor
from identbox.dataset.identity import make_observer, observer_inputs
from identbox.rendering.observer import split_into_batches
from identbox.rendering.renderer import Renderer
from identbox.rendering.scene import raw_bytes
from identbox.scm.sampling import sample_rows, values_per_row
from identbox.scoring.counterfactuals.inverse import Inverse, factor_errors
from identbox.scoring.counterfactuals.twins import Twins
from identbox.scoring.metrics.arrays import Matrix

MIN_FRESH_ROWS = 50
# A factor is readable if the inverse's error is below this fraction of a blind guess's.
MAX_OWN_ERROR = 0.5
_MAX_TEST_ROWS = 200
_MAX_VALUES = 10_000_000
_GUESSES = 33


def fresh_rows(twins: Twins, wanted: int) -> range:
    """Return the rows that follow those that are scored: `wanted`, or fewer for long rows and tables."""
    split = twins.config.split(twins.split)
    count = min(wanted, max(_MAX_VALUES // values_per_row(twins.config.model), MIN_FRESH_ROWS))
    if twins.config.model.engine:  # its rows are slow, and each of their steps is an observation
        count = min(count, max(wanted // len(twins.factual.views), MIN_FRESH_ROWS))
    stop = len(twins) + count
    return range(len(twins), min(stop, split.size) if split.table else stop)


class FactorReader:
    """An inverse for each kind of view, with what it can read.

    Attributes
    ----------
    factors
        The model's factors.
    scale
        Each factor's mean error under the best constant guess. It is 0 for a factor that never varies.
    moves
        Whether the intervention changes each factor in any of the fresh rows.
    readable
        Whether each factor can be read from each view, as [views, factors].
    """

    def __init__(self, twins: Twins, rows: range, count: int) -> None:
        self._twins, self._random, config = twins, np.random.default_rng(0), twins.config
        self._observer = make_observer(config, twins.split).from_row(rows.start)
        self._renderer = Renderer(config.scene, twins.settings)
        self.factors = list(config.model.factors.values())
        # [before or after, rows, views, variables]. With modalities, hidden variables follow the factors.
        before, after = (
            sample_rows(each.model, each.split(twins.split), rows.start, rows.stop)
            for each in (config, twins.intervened)
        )
        if "hidden" in before:  # an intervention on a default of the dynamics adds a hidden variable
            columns = list(map(twins.intervened.model.hidden.index, config.model.hidden))
            after["hidden"] = after["hidden"][..., columns]
        pairs = np.array([observer_inputs(config, arrays) for arrays in (before, after)])
        latents = pairs[..., : len(self.factors)]
        self.moves = factor_errors(self.factors, *latents).max(axis=(0, 1)) > 1e-9
        self.scale = _blind_errors(self.factors, latents.reshape(-1, len(self.factors)), self._random)
        self.readable = np.zeros(latents.shape[2:], bool)
        alike: dict[str, list[int]] = {}
        for view, options in enumerate(config.view_options):
            alike.setdefault(repr(options), []).append(view)
        self._inverses = [(views, self._fit(pairs, views, count)) for views in alike.values()]

    def errors(self, observations: NDArray, true: Matrix, scored: NDArray[np.bool_]) -> Matrix:
        """Return each factor's error in a row, over the `scored` views that show it, in units of `scale`."""
        found = np.empty_like(true)
        for views, inverse in self._inverses:
            found[views] = inverse(observations[views])
        counted = self.readable & scored[:, None]
        total = (factor_errors(self.factors, found, true) * counted).sum(axis=0)
        divisor = counted.sum(axis=0) * self.scale
        return np.divide(total, divisor, out=np.full(len(total), np.nan), where=divisor > 0)

    def _fit(self, pairs: Matrix, views: list[int], count: int) -> Inverse:
        """Fit the inverse of some alike views, and mark what it reads on rows that it was not fitted on.

        A wrong prediction shows a combination of factors that the model never draws. So the inverse also
        sees mixtures of a row and its twin, and shuffled factors. Otherwise it would infer a child from its
        parent.
        """
        random, width, held_out = self._random, len(self.factors), min(pairs.shape[1] // 5, _MAX_TEST_ROWS)

        def draw(rows: NDArray[np.intp]) -> tuple[Matrix, Matrix, Matrix]:
            before, after = pairs[:, rows, random.choice(views, len(rows))]
            real = np.where(random.random((len(rows), 1)) < 0.5, before, after)
            return real, _mix(self.factors, before, after, random), random.permuted(real, axis=0)

        real, mixed, shuffled = draw(held_out + np.arange(count) % (pairs.shape[1] - held_out))
        kind = np.arange(count)[:, None] % 3
        values = np.choose(kind, [real, mixed, shuffled])
        inverse = Inverse(self._observe(values, real, views[0], 0), values[:, :width], self.factors)
        tests = _MAX_TEST_ROWS if self._twins.config.model.engine else held_out
        real, _, shuffled = draw(np.arange(tests) % held_out)
        own_errors = []
        for values in (real, shuffled):
            found = np.vstack([inverse(batch) for batch in self._observe(values, real, views[0], count)])
            own_errors.append(factor_errors(self.factors, found, values[:, :width]).mean(axis=0))
        self.readable[views] = np.max(own_errors, axis=0) < MAX_OWN_ERROR * self.scale
        return inverse

    def _observe(self, values: Matrix, real: Matrix, view: int, first_row: int) -> Iterator[NDArray]:
        """Yield the observations of `values`. Rows that the scene refuses are replaced by `real` ones."""
        for rows, _ in split_into_batches((len(values), 1), raw_bytes(self._twins.config.scene)):
            observe = self._observer.from_row(first_row + rows.start).observe
            try:
                observed = observe(values[rows, None], self._renderer, view)
            except IdentboxError:  # a modality may accept only the combinations that the model draws
                values[rows] = real[rows]
                observed = observe(values[rows, None], self._renderer, view)
            yield observed[self._twins.name][:, 0]


def _mix(factors: Sequence[Factor], before: Matrix, after: Matrix, random: Generator) -> Matrix:
    """Return rows in which each variable has its old value, its new one or, if it can, one in between."""
    mixed = np.where(random.random(before.shape) < 0.5, before, after)
    for column, factor in enumerate(factors):
        old, new = before[:, column], after[:, column]
        if not factor.circular and (old % 1).any():
            mixed[:, column] = old + random.uniform(-1, 2, len(old)).clip(0, 1) * (new - old)
            mixed[:, column] = mixed[:, column].clip(factor.low, factor.high)
    return mixed


def _blind_errors(factors: Sequence[Factor], values: Matrix, random: Generator) -> Matrix:
    """Return each factor's mean error under the best of some constant guesses."""
    values = values[random.permutation(len(values))[:20_000]]
    guesses = np.quantile(values, np.linspace(0, 1, _GUESSES), axis=0, method="nearest")
    return np.min([factor_errors(factors, guess, values).mean(axis=0) for guess in guesses], axis=0)
