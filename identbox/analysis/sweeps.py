"""Sweeps of one factor, which find rows where it is invisible or where another value looks the same."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from identbox.analysis.probes import MIN_SEPARATION, Indices, Prober, Values, spread_order

Features = NDArray[np.float32]

# A factor is assumed to take every value between two sampled ones that are within this fraction of its span.
_MAX_GAP = 0.02
_MAX_DISCRETE_VALUES = 64
# A twin's distance is at most this fraction of what a steady change over the same interval would give.
# Without this test, a faint factor would count as aliased too.
_MAX_DISTANCE_RATIO = 0.25
# A twin is sought between two steps of a sweep if their chord passes within this fraction of its length.
_MAX_CHORD_MISS = 0.7
# A refinement ends after this many probes, or after this many that barely improve it.
_MAX_REFINEMENTS, _PATIENCE = 10, 3
_MIN_COSINE = 0.7
# A twin is refined until it is within this many tolerances, so that it also passes at a higher resolution.
_EXACT = 0.4
_MIN_PROBES_PER_SWEEP, _MAX_PROBES_PER_SWEEP = 20, 48
_MOVES = (0.5, 0.21, 0.87, 0.66)


@dataclass(frozen=True)
class AffectedRows:
    """The fraction of rows that a problem affects, with examples."""

    fraction: float
    # For each affected row: its values and one or more that look like them, [sets, factors], and their view.
    pairs: list[tuple[Values, int]]


class Support:
    """The values that a factor takes in a config."""

    def __init__(self, drawn: Values, circular: bool) -> None:
        self.values = np.unique(drawn)
        self.span, self._circular = float(np.ptp(self.values)), circular
        self.is_discrete = len(self.values) <= _MAX_DISCRETE_VALUES

    def separation(self, a: Values | float, b: Values | float) -> Values:
        """Return the distance between values as a fraction of the span, around the circle if it is one."""
        apart = np.abs(np.subtract(a, b))
        return (np.minimum(apart, 2 - apart) if self._circular else apart) / self.span

    def contains(self, values: Values) -> NDArray[np.bool_]:
        """Return whether the factor can take each of the values."""
        above = np.minimum(np.searchsorted(self.values, values), len(self.values) - 1)
        high, low = self.values[above], self.values[np.maximum(above - 1, 0)]
        drawn = np.minimum(np.abs(values - high), np.abs(values - low)) <= 1e-6 * self.span
        between = (low <= values) & (values <= high) & (high - low <= _MAX_GAP * self.span)
        return drawn if self.is_discrete else drawn | between

    def grid(self, steps: int) -> Values:
        """Return up to `steps` of the sampled values, at evenly spaced quantiles."""
        if len(self.values) <= steps:
            return self.values
        return self.values[((np.arange(steps) + 0.5) / steps * len(self.values)).astype(int)]

    def moved(self, value: float, fraction: float) -> float:
        """Return the value that lies a fraction of all values further on, wrapping at the end.

        If there are only a few values, each entry of `_MOVES` gives the next one.
        """
        count = len(self.values)
        step = round(fraction * count) if count > len(_MOVES) + 1 else _MOVES.index(fraction) + 1
        return float(self.values[(np.searchsorted(self.values, value) + step) % count])


class FactorProbe:
    """The tests of one factor, which move it while all other factors stay fixed."""

    def __init__(self, prober: Prober, column: int) -> None:
        self._prober, self._column, self.factor = prober, column, prober.scene.factors[column]
        samples = prober.samples
        supports = (
            (view, Support(samples.values[samples.view == view, column], self.factor.circular))
            for view in np.unique(samples.view).tolist()
        )
        # The support in each view where the factor varies. The two ends of a circular factor count as one
        # value.
        self.supports = {
            view: support
            for view, support in supports
            if support.span and support.separation(support.values[0], support.values).any()
        }
        self._visible_rows: list[int] = []
        self._invisible_fraction = 0.0

    @cached_property
    def _varying_samples(self) -> Indices:
        return np.flatnonzero(np.isin(self._prober.samples.view, list(self.supports)))

    def invisible(self, rows: int) -> AffectedRows:
        """Return the rows, among the first `rows`, in which moving the factor changes nothing.

        Most rows show a change at the first move, and so cost one probe.
        """
        prober, samples = self._prober, self._prober.samples
        unchanged = tried = self._varying_samples[:rows]
        first = prober.first_observations
        if tried[-1] < len(first[prober.outputs[0]]):
            before = prober.features({name: array[tried] for name, array in first.items()})
        else:
            before = prober.observe_features(samples.values[tried], samples.view[tried])
        # For each row, how much each move changed, and its values.
        moves: dict[int, list[tuple[float, Values]]] = {}
        for fraction in _MOVES[: max(len(support.values) for support in self.supports.values()) - 1]:
            moved, views = samples.values[unchanged], samples.view[unchanged]
            for row, view in zip(moved, views.tolist(), strict=True):
                row[self._column] = self.supports[view].moved(row[self._column], fraction)
            distances = prober.distance(prober.observe_features(moved, views) - before)
            for sample, distance, row in zip(unchanged.tolist(), distances.tolist(), moved, strict=True):
                moves.setdefault(sample, []).append((distance, row))
            unchanged, before = unchanged[distances <= 1], before[distances <= 1]
            if not len(unchanged):
                break
        self._visible_rows, self._invisible_fraction = (
            np.setdiff1d(tried, unchanged).tolist(),
            len(unchanged) / len(tried),
        )
        pairs = []
        for sample in unchanged:
            farthest_first = [row for _, row in sorted(moves[sample], key=lambda move: -move[0])]
            pairs.append((np.array([samples.values[sample], *farthest_first]), int(samples.view[sample])))
        return AffectedRows(self._invisible_fraction, pairs)

    def shows_between(self, pair: Values, view: int) -> bool:
        """Return whether a value between two discrete values that look alike looks different."""
        if self.factor.categories or not self.supports[view].is_discrete:
            return False
        start, between = self._prober.observe_features(
            pair[0] + np.outer([0, 0.382], pair[1] - pair[0]), view
        )
        return bool(self._prober.distance((between - start)[None])[0] > 1)

    def ends_look_alike(self) -> bool:
        """Return whether the factor's two ends look alike, as an angle's do. Call `invisible` first."""
        if not self._visible_rows:
            return False
        samples, sample = self._prober.samples, self._visible_rows[0]
        support = self.supports[int(samples.view[sample])]
        if support.is_discrete:
            return False
        rows = np.tile(samples.values[sample], (3, 1))
        rows[:, self._column] = support.values[0] + np.array([0, MIN_SEPARATION, 1]) * support.span
        rows[2, self._column] = support.values[-1]
        low, inside, high = self._prober.observe_features(rows, samples.view[sample])
        return _length(high - low) < _MAX_DISTANCE_RATIO * _length(inside - low)

    def aliased(self, probes: int) -> AffectedRows:
        """Return the rows in which a distant value looks the same. Call `invisible` first.

        Each value of each sweep counts as one row.
        """
        prober, samples = self._prober, self._rows_to_sweep(probes)
        allowed = min(probes // max(len(samples), 1), _MAX_PROBES_PER_SWEEP)
        pairs: list[tuple[Values, int]] = []
        fractions: list[float] = []
        for sample in samples:
            view, limit = int(prober.samples.view[sample]), prober.count + allowed
            support = self.supports[view]
            steps = max(allowed, 12) if support.is_discrete else 24 if allowed >= 36 else 12
            sweep = _Sweep(
                prober, prober.samples.values[sample], view, self._column, support, support.grid(steps)
            )
            found = sweep.twins(limit)
            pairs += [(pair, view) for pair in found if pair is not None]
            fractions.append(float(np.mean([pair is not None for pair in found])))
        return AffectedRows(float(np.mean(fractions or [0])) * (1 - self._invisible_fraction), pairs)

    def _rows_to_sweep(self, probes: int) -> list[int]:
        """Return rows that cover the classes and the views, since only one class may have a symmetry."""
        samples, factors = self._prober.samples, self._prober.scene.factors
        labels = [n for n, factor in enumerate(factors) if factor.categories and n != self._column]
        traits = {
            sample: {*enumerate([samples.view[sample], *samples.values[sample, labels]])}
            for sample in self._visible_rows
        }
        chosen: list[int] = []
        covered: set[tuple[int, float]] = set()
        while traits and len(chosen) < max(1, probes // _MIN_PROBES_PER_SWEEP):
            sample = max(traits, key=lambda sample: len(traits[sample] - covered))
            if traits[sample] <= covered and len(chosen) >= min(2, probes // _MAX_PROBES_PER_SWEEP):
                break
            covered |= traits.pop(sample)
            chosen.append(sample)
        return chosen


class _Sweep:
    """The observations of one row at a grid of one factor's values."""

    def __init__(
        self, prober: Prober, row: Values, view: int, column: int, support: Support, grid: Values
    ) -> None:
        self._prober, self._row, self._view, self._column = prober, row, view, column
        self._support, self._grid = support, grid
        self._features = prober.observe_features(self._with_values(grid), view)
        centred = self._features - self._features[0]
        changing = centred[:, centred.any(axis=0)].astype(float)
        products = changing @ changing.T
        self._squares = np.maximum(np.diag(products)[:, None] + np.diag(products) - 2 * products, 0)

    def _with_values(self, values: Values | list[float]) -> Values:
        rows = np.tile(self._row, (len(values), 1))
        rows[:, self._column] = values
        return rows

    def twins(self, limit: int) -> list[Values | None]:
        """Return a pair that looks alike, or None, for each grid value until `limit` probes are used."""
        found: dict[int, float | None] = {}
        periods: list[float] = []
        for index in spread_order(len(self._grid)).tolist():
            if len(found) >= 3 and self._prober.count >= limit:
                break
            found[index] = self._guess(index, periods[:1])
            if found[index] is None and (twin := self._search(index)) is not None:
                found[index] = twin
                periods.append(abs(twin - self._grid[index]))
                for missed in [n for n in found if found[n] is None and len(periods) == 1]:
                    found[missed] = self._guess(missed, periods)
        return [None if x is None else self._with_values([self._grid[n], x]) for n, x in found.items()]

    def _guess(self, index: int, periods: list[float]) -> float | None:
        """Return a twin that lies one known period away, if any.

        Most twins come from a rotational symmetry.
        """
        guesses = self._grid[index] + np.outer(periods, [1, -1]).ravel()
        guesses = guesses[self._support.contains(guesses) & self._is_far(index, guesses)]
        return next((x for x in guesses.tolist() if self._is_twin(index, x, self._features_at(x))), None)

    def _search(self, index: int) -> float | None:
        """Return a distant value that looks the same as the grid's value at `index`, or None."""
        grid, squares = self._grid, self._squares[index]
        if not (far := self._is_far(index, grid)).any():
            return None
        nearest = int(np.flatnonzero(far)[squares[far].argmin()])
        if self._is_twin(index, grid[nearest], self._features[nearest]):
            is_exact = self._support.is_discrete or squares[nearest] <= _EXACT**2
            return float(grid[nearest]) if is_exact else self._refine(index, nearest, grid[nearest])
        if self._support.is_discrete:
            return None
        # How near the chord of each step passes, from the three sides of a triangle.
        chords = np.diagonal(self._squares, 1) + 1e-12
        along = np.clip((squares[:-1] - squares[1:] + chords) / (2 * chords), 0, 1)
        misses = ((1 - along) * squares[:-1] + along * squares[1:]) / chords - along * (1 - along)
        # Its neighbours are near anyway, so only a dip counts: within a step, or where two steps meet.
        falls, rises = np.r_[False, along[:-1] > 0], np.r_[along[1:] < 1, False]
        is_dip = ((along > 0) | falls) & ((along < 1) | rises) & (far[:-1] | far[1:])
        is_dip[max(index - 1, 0) : index + 1] = False
        step = int(np.where(is_dip, misses, np.inf).argmin())
        if not is_dip[step] or misses[step] > _MAX_CHORD_MISS**2:
            return None
        start = grid[step] + along[step] * (grid[step + 1] - grid[step])
        return self._refine(index, step + round(along[step]), start)

    def _refine(self, index: int, near: int, value: float) -> float | None:
        """Refine a twin by the secant method on observations, starting from the grid's `near` and `value`."""
        target, grid = self._features[index], self._grid
        low, high = grid[max(near - 1, 0)], grid[min(near + 1, len(grid) - 1)]
        points, patience = [(float(grid[near]), self._features[near] - target)], _PATIENCE
        for _ in range(_MAX_REFINEMENTS):
            if value == points[0][0]:
                value += 0.02 * (low + high - 2 * value or high - low)
            off = self._features_at(value) - target
            patience -= _length(off) > 0.85 * _length(points[0][1])
            points = sorted([points[0], (value, off)], key=lambda point: _length(point[1]))
            (best, best_off), (other, other_off) = points
            if not patience or _length(best_off) <= _EXACT:
                break
            # A projection alone would stall, because edges that cross pixels make a short chord noisy.
            chord = other_off - best_off
            along, reach = -float(best_off @ chord), _MIN_COSINE * _length(best_off) * _length(chord)
            step = np.copysign(max(abs(along), reach), along) / (chord @ chord + 1e-12)
            value = float(np.clip(best + step * (other - best), low, high))
        twin = np.array([best])
        is_allowed = self._support.contains(twin) & self._is_far(index, twin)
        return best if is_allowed[0] and self._is_twin(index, best, best_off + target) else None

    def _is_far(self, index: int, values: Values) -> NDArray[np.bool_]:
        return self._support.separation(self._grid[index], values) >= (
            1e-9 if self._is_label else MIN_SEPARATION
        )

    @property
    def _is_label(self) -> bool:
        return bool(self._prober.scene.factors[self._column].categories)

    def _features_at(self, value: float) -> Features:
        return self._prober.observe_features(self._with_values([value]), self._view)[0]

    def _is_twin(self, index: int, value: float, features: Features) -> bool:
        difference = features - self._features[index]
        apart = 1 if self._is_label else self._support.separation(self._grid[index], value)
        steady = apart * np.sqrt(self._squares.max())
        return bool(
            _length(difference) <= _MAX_DISTANCE_RATIO * steady
            and self._prober.distance(difference[None])[0] <= 1
        )


def _length(difference: Features) -> float:
    return float(np.linalg.norm(difference))
