"""The audit's probes: sampled factor values, their observations, and the test of whether two look alike."""

import contextlib
import copy
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from identbox.common.cameras import POSE
from identbox.common.factors import Factor
from identbox.config.loader import Config
from identbox.dataset.identity import observer_inputs
from identbox.rendering.composite import ScenePart, scene_parts
from identbox.rendering.observer import Observer
from identbox.rendering.pool import RenderPool
from identbox.rendering.renderer import (
    Observations,
    Renderer,
    find_backend,
    quickest_renderer,
    typical_seconds,
)
from identbox.rendering.scene import Output, Scene
from identbox.rendering.worker import RenderTask
from identbox.scm.sampling import probe_rows, values_per_row

Values = NDArray[np.float64]
Indices = NDArray[np.intp]
# Starts a renderer for a scene, and returns a function that runs tasks on it.
StartRenderer = Callable[[Scene], Callable[[RenderTask], Observations]]

# Two values count as far apart if they differ by at least this fraction of the factor's span.
MIN_SEPARATION = 0.1
# Findings are searched for at the first size, and confirmed at the second.
_PIXELS, _CONFIRMING_PIXELS = 64, 224
_BUDGET_SECONDS = 1.4
_BUDGET_RANGE = (120, 20_000)
_MAX_ROWS = 2000
_MAX_VALUES = 2_000_000
# The rounding of a dynamics' state, and the span that counts as rest, as fractions of a factor's range.
_JITTER, _RESTING_SPAN = 0.001, 0.02
# The budget comes from the scene's own estimate of its cost, so that the audit is repeatable. The smallest
# budget is used if a probe takes both this many seconds and this many times the estimate.
_SLOW_SECONDS, _SLOW_RATIO = 0.05, 20

# Two images look alike if they differ by less than these fractions of their range, both in the values that
# differ most and in the root mean square. A turning faceted sphere stays within both limits.
_PEAK_TOLERANCE, _PEAK_VALUES, _RMS_TOLERANCE = 0.07, 12, 0.005
_NUMBER_TOLERANCE = 1e-4
_FLOAT32_ROUNDING = 1e-6
# These arrays come with the observations, but a learner does not see them.
_LABELS = ("masks", "depth", POSE)


@dataclass(frozen=True)
class Samples:
    """Shuffled factor values from all views and splits of a config.

    Splits with different distributions alternate, and classes and views appear in proportion.
    """

    values: Values  # [samples, the scene's factors]
    row: Indices  # the views of one row are not independent
    # The index of the first view that has the same scene options.
    view: Indices
    # An index into `splits`, which has the names and the total size of each group of identically drawn
    # splits.
    kind: Indices
    splits: list[tuple[str, int]]


def spread_order(count: int) -> Indices:
    """Return a permutation of `range(count)` of which every prefix is spread evenly."""
    return np.argsort(np.arange(count) * 0.6180339887 % 1)


def draw_samples(config: Config) -> Samples:
    """Sample the factor values that the audit probes."""
    model, scene = config.model, config.scene
    alike: dict[object, list[str]] = {}
    for split in model.splits.values():
        alike.setdefault(split.distribution, []).append(split.name)
    rows = max(2, min(_MAX_ROWS, _MAX_VALUES // (values_per_row(model) * len(alike))))
    rows = max(2, model.affordable_rows(rows * len(alike)) // len(alike))
    first_views: dict[str, int] = {}
    views = [first_views.setdefault(repr(options), n) for n, options in enumerate(config.view_options)]
    names = [factor.name for factor in scene.factors]
    random, parts = np.random.default_rng(0), []
    for kind, (name, *_) in enumerate(alike.values()):
        split = model.splits[name]
        # A table may be sorted, so more than its first rows are read.
        count = max(rows, 10 * _MAX_VALUES // values_per_row(model)) if split.table else rows
        latents = observer_inputs(config, probe_rows(model, split, count))
        columns = [names.index(name) for name in (*model.factors, *model.hidden)[: latents.shape[2]]]
        latents = latents.reshape(-1, len(columns))
        chosen = random.permutation(len(latents))[: 2 * _MAX_ROWS]
        labels = [n for n, factor in enumerate(model.factors.values()) if factor.categories]
        strata = list(latents[chosen][:, labels].T)
        if len(views) > 2:  # one of many could be left out of the first cases by chance
            strata.insert(0, chosen % len(views))
        if strata:
            chosen = chosen[np.lexsort(strata)][spread_order(len(chosen))]
        values = np.tile([float(factor.resting_value) for factor in scene.factors], (len(chosen), 1))
        values[:, columns] = latents[chosen]
        valid = ~np.any(
            [factor.rejects(x) for factor, x in zip(scene.factors, values.T, strict=True)], axis=0
        )
        turn, (row, view) = np.arange(valid.sum()), np.divmod(chosen[valid], len(views))
        parts.append((values[valid], row, np.take(views, view), np.full_like(turn, kind), turn))
    values, row, view, kinds, turn = map(np.concatenate, zip(*parts, strict=True))
    for name in model.engine.parents.keys() & model.factors.keys() if model.engine else ():
        values[:, names.index(name)] = _without_jitter(values[:, names.index(name)], model.factors[name])
    order = np.argsort(turn, kind="stable")
    splits = [(", ".join(group), sum(model.splits[name].size for name in group)) for group in alike.values()]
    return Samples(values[order], row[order], view[order], kinds[order], splits)


def _without_jitter(column: Values, factor: Factor) -> Values:
    """Round a factor that a dynamics advances, and make it a constant if it hardly moves.

    A body at rest still settles and trembles. The audit would report those changes as invisible.
    """
    width = factor.high - factor.low
    if factor.categories or not (len(column) and 0 < width < np.inf):
        return column
    if np.ptp(column) < _RESTING_SPAN * width:
        return np.full_like(column, np.median(column))
    grid = _JITTER * width
    return np.clip(np.round(column / grid) * grid, factor.low, factor.high)


class Prober:
    """A renderer of arbitrary factor values, at a low resolution and without observation noise.

    `count` is the number of probes that it has rendered.
    """

    def __init__(self, config: Config, samples: Samples, pixels: int, start: StartRenderer) -> None:
        self.hints = config.scene.audit_probe(pixels)
        self.scene, self.samples, self.count = self.hints.scene, samples, 0
        self._config, self._start, self._render = config, start, start(self.scene)
        names = [factor.name for factor in self.scene.factors]
        self._observer = Observer(self.scene, names, config.view_options)
        main = {next(iter(config.scene.outputs)), *(part.name for part in scene_parts(config.scene))}
        self.outputs = [name for name in config.scene.outputs if name in main or not name.endswith(_LABELS)]
        # The model's factors that vary. Hidden variables, which modalities may read, need not show.
        varies = np.ptp(samples.values, axis=0) > 0
        self.varying = [n for n, name in enumerate(names) if varies[n] and name in config.model.factors]
        # The variables that a dynamics advances. The config cannot choose their values.
        self.simulated = set(config.model.engine.parents if config.model.engine else ())
        # The array to which this prober is restricted, if any.
        self.array: str | None = None

    def restricted_to(self, part: ScenePart) -> "Prober":
        """Return a prober for one modality and the variables that it sees, with a budget of its own."""
        restricted, arrays = copy.copy(self), list(part.arrays.values())
        restricted.array, restricted.outputs, restricted.count = (
            arrays[0],
            [name for name in self.outputs if name in arrays],
            0,
        )
        varies = np.ptp(self.samples.values, axis=0) > 0
        restricted.varying = [
            n for n, factor in enumerate(self.scene.factors) if varies[n] and factor.name in part.sees
        ]
        restricted.budget, restricted.first_observations = self.budget, self.first_observations
        restricted._units = {name: self._units[name] for name in restricted.outputs}
        vars(restricted).pop("high_resolution", None)
        return restricted

    def inputs_of(self, output: str) -> list[int]:
        """Return the columns in `varying` on which an output depends."""
        sees = [part.sees for part in scene_parts(self.scene) if output in part.arrays.values()]
        return [n for n in self.varying if not sees or self.scene.factors[n].name in sees[0]]

    @cached_property
    def high_resolution(self) -> "Prober":
        """A prober at a higher resolution, which confirms findings: a small image may lose a small detail."""
        if self._config.scene.audit_probe(_CONFIRMING_PIXELS).scene.outputs == self.scene.outputs:
            return self
        high_resolution = Prober(self._config, self.samples, _CONFIRMING_PIXELS, self._start)
        high_resolution._units, high_resolution.outputs = self._units, self.outputs
        return high_resolution

    def observe(self, values: Values, views: Indices | int) -> Observations:
        """Return the observations of `values`, each with the scene options of its view."""
        self.count += len(values)
        arrays = {name: np.empty((len(values), *o.shape), o.dtype) for name, o in self.scene.outputs.items()}
        views = np.broadcast_to(views, len(values))
        for view in np.unique(views).tolist():
            task = self._observer.task(values[views == view, None], slice(view, view + 1))
            for name, array in self._render(task).items():
                arrays[name][views == view] = array[:, 0]
        return arrays

    @cached_property
    def budget(self) -> int:
        """The number of probes that the audit may render."""
        seconds = typical_seconds(self.scene, quickest_renderer(self.scene))
        for _ in range(3):  # the first may warm up, and a busy machine may stall in any
            began = time.perf_counter()
            self.observe(self.samples.values[:1], self.samples.view[:1])
            measured = time.perf_counter() - began
            if measured < max(_SLOW_SECONDS, _SLOW_RATIO * seconds):
                return int(np.clip(_BUDGET_SECONDS / seconds, *_BUDGET_RANGE))
        return _BUDGET_RANGE[0]

    @cached_property
    def first_observations(self) -> Observations:
        """The observations of the first samples, which several tests share."""
        rows = slice(min(self.budget // 6, 128))
        return self.observe(self.samples.values[rows], self.samples.view[rows])

    def features(self, observed: Observations) -> NDArray[np.float32]:
        """Return observations as rows of numbers, in units of the tolerance."""
        return np.hstack(
            [
                (_as_rows(observed[name]) / unit).astype(np.float32, copy=False)
                for name, unit in self._units.items()
            ]
        )

    def observe_features(self, values: Values, views: Indices | int) -> NDArray[np.float32]:
        """Render factor values, and return their features."""
        return self.features(self.observe(values, views))

    def distance(self, differences: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the size of each row of feature differences. Up to 1, the two observations look alike."""
        distances, start = [], 0
        for name in self.outputs:
            output = self.scene.outputs[name]
            width = _as_rows(np.empty((1, *output.shape), output.dtype)).shape[1]
            part, start = np.abs(differences[:, start : start + width]), start + width
            if not is_image(output):
                distances.append(part.max(axis=1))
                continue
            distance = np.sqrt(np.einsum("ij,ij->i", part, part) / width) * _PEAK_TOLERANCE / _RMS_TOLERANCE
            for row in np.flatnonzero(distance <= 1):
                distance[row] = max(distance[row], np.sort(part[row])[-_PEAK_VALUES:].mean())
            distances.append(distance)
        return np.max(distances, axis=0)

    @cached_property
    def _units(self) -> dict[str, NDArray]:
        units = {}
        for name in self.outputs:
            array = self.first_observations[name]
            if is_image(self.scene.outputs[name]):
                spread = float(array.max()) - float(array.min())
                units[name] = np.array(_PEAK_TOLERANCE * spread or 1e-12, np.float32)
            elif array.dtype.kind != "f":
                units[name] = np.array(0.5)
            else:
                values = _as_rows(array).astype(float)
                rounding = _FLOAT32_ROUNDING * np.abs(values).max(axis=0)
                units[name] = np.maximum(_NUMBER_TOLERANCE * values.std(axis=0), rounding + 1e-12)
        return units


def is_image(output: Output) -> bool:
    """Return whether an output is an image, rather than a vector or a caption."""
    return len(output.shape) > 1 and sorted(output.shape)[-2] >= 8


def _as_rows(array: NDArray) -> NDArray:
    rows = np.ascontiguousarray(array).reshape(len(array), -1)
    return rows.view(np.uint8) if array.dtype.kind == "S" else rows


@contextlib.contextmanager
def open_prober(config: Config, in_worker: bool) -> Iterator[Prober]:
    """Open a prober for a config, and close its renderers afterwards."""
    with contextlib.ExitStack() as stack:

        def start(scene: Scene) -> Callable[[RenderTask], Observations]:
            settings = quickest_renderer(scene)
            if in_worker or find_backend(scene, settings.renderer).own_process:
                return stack.enter_context(RenderPool(scene, settings, workers=1)).ask
            renderer = Renderer(scene, settings)
            return lambda job: job(renderer)

        yield Prober(config, draw_samples(config), _PIXELS, start)
