"""The way from stored latents to observations: resting factors, views, batches and observation noise."""

import copy
import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy
from numpy.typing import NDArray

from identbox.rendering.composite import output_noise
from identbox.rendering.pool import RenderPool, worker_count
from identbox.rendering.renderer import Observations, Renderer, RenderSettings, find_backend
from identbox.rendering.scene import Output, Scene, ViewOptions, raw_bytes
from identbox.scm.noise import uniform_runs

Latents = NDArray[np.float64]  # [rows, views, factors]. With modalities, the hidden variables follow
Batch = tuple[slice, slice]  # a range of rows, and a range of views

_BYTES_PER_BATCH = 2_000_000
_NOISE_VALUES_AT_ONCE = 250_000


@dataclass(frozen=True)
class NoiseAddress:
    """The place of some rows in their dataset, which decides their observation noise."""

    seed: int
    split: str
    view_names: Sequence[str]
    first_row: int = 0


def add_noise(
    clean: NDArray,
    std: float,
    address: NoiseAddress,
    view: int,
    output: str,
    rows: Sequence[int] | None = None,
) -> NDArray:
    """Return `clean` [rows, ...] with Gaussian noise that depends on the address, view, output and row.

    The rows are consecutive, unless `rows` numbers them. For integers, `std` is a fraction of full scale.
    """
    key = (address.seed, "observation noise", address.split, address.view_names[view], output)
    is_integer = clean.dtype.kind == "u"
    bounds = np.iinfo(clean.dtype) if is_integer else np.finfo(clean.dtype)
    starts = [(int(address.first_row) + row) * clean[0].size for row in ([0] if rows is None else rows)]
    runs = clean.flatten().reshape(len(starts), -1)
    height = max(1, _NOISE_VALUES_AT_ONCE // runs.shape[1])
    for top, left in itertools.product(
        range(0, len(runs), height), range(0, runs.shape[1], _NOISE_VALUES_AT_ONCE)
    ):
        block = runs[top : top + height, left : left + _NOISE_VALUES_AT_ONCE]
        drawn = uniform_runs(key, [start + left for start in starts[top : top + height]], block.shape[1])
        noisy = block + scipy.special.ndtri(drawn) * std * (bounds.max if is_integer else 1)
        block[:] = np.clip(np.rint(noisy) if is_integer else noisy, bounds.min, bounds.max)
    return runs.reshape(clean.shape)


def split_into_batches(shape: tuple[int, ...], view_bytes: int) -> Iterator[Batch]:
    """Yield batches of a few megabytes, in row order: several whole rows, or some views of one row."""
    rows, views = shape[:2]
    count = max(1, _BYTES_PER_BATCH // view_bytes)
    height = max(1, count // views)
    for row in range(0, rows, height):
        for view in range(0, views, count):
            yield slice(row, min(row + height, rows)), slice(view, min(view + count, views))


class Observer:
    """Turns latents into observations, given a started renderer.

    It does not hold the scene, so it is cheap to send with each task. It adds observation noise only if it
    has an `address`.
    """

    def __init__(
        self,
        scene: Scene,
        factor_names: Sequence[str],
        options: Sequence[ViewOptions],
        address: NoiseAddress | None = None,
    ) -> None:
        position = {factor.name: index for index, factor in enumerate(scene.factors)}
        self._columns = np.array([position[name] for name in factor_names], np.intp)
        self._resting = np.array([factor.resting_value for factor in scene.factors], float)
        self._options, self._view_bytes = options, raw_bytes(scene)
        self._address, self._noise = address, output_noise(scene)

    def from_row(self, row: int) -> "Observer":
        """Return an observer for latents that begin `row` rows further on, which changes only the noise."""
        moved = copy.copy(self)
        moved._address = self._address and replace(self._address, first_row=self._address.first_row + row)
        return moved

    def observe(
        self, latents: Latents, renderer: Renderer, first_view: int = 0, rows: Sequence[int] | None = None
    ) -> Observations:
        """Return each output as [rows, views, ...]. `rows` numbers the rows if they are not consecutive."""
        arrays = self._render(latents, renderer, first_view)
        if self._address and len(latents):
            for name, std in self._noise.items():
                for view, clean in enumerate(arrays[name].swapaxes(0, 1), first_view):
                    clean[...] = add_noise(clean, std, self._address, view, name, rows)
        return arrays

    def observe_at(
        self, latents: Latents, renderer: Renderer, views: NDArray[np.int64], rows: NDArray[np.int64]
    ) -> Observations:
        """Return each output as [rows, 1, ...], for rows that are each at a view of their own.

        Rows whose views have equal options are rendered together.
        """
        listed = views.tolist()
        options = [self._options[view] for view in listed]
        if options.count(options[0]) == len(options):
            arrays = self._render(latents, renderer, listed[0])
        else:
            arrays = empty_observations(renderer.outputs, latents)
            for view in set(listed):
                for name, part in self._render(latents[views == view], renderer, view).items():
                    arrays[name][views == view] = part
        if self._address:
            for (name, std), view in itertools.product(self._noise.items(), set(listed)):
                at = views == view
                arrays[name][at] = add_noise(
                    arrays[name][at], std, self._address, view, name, rows[at].tolist()
                )
        return arrays

    def _render(self, latents: Latents, renderer: Renderer, first_view: int) -> Observations:
        arrays = empty_observations(renderer.outputs, latents)
        # Small batches are still in the processor's cache when they are copied.
        for batch, _ in split_into_batches((len(latents), 1), self._view_bytes):
            factors = np.empty((batch.stop - batch.start, len(self._resting)))
            factors[:] = self._resting
            for view in range(latents.shape[1]):
                factors[:, self._columns] = latents[batch, view]
                out = {name: array[batch, view] for name, array in arrays.items()}
                renderer.render(factors, self._options[first_view + view], out)
        return arrays

    def batches(self, latents: Latents, renderer: Renderer) -> Iterator[Observations]:
        """Yield the observations of `latents`, one small batch at a time."""
        for rows, views in split_into_batches(latents.shape, self._view_bytes):
            yield self.from_row(rows.start).observe(latents[rows, views], renderer, views.start)

    def write(
        self, latents: Latents, writer: Callable[[Iterator[Observations]], None], renderer: Renderer
    ) -> None:
        """Pass the batches of `latents` to `writer`. As a task, this needs few imports in a worker."""
        writer(self.batches(latents, renderer))

    def task(self, latents: Latents, views: slice) -> partial[Observations]:
        """Return a task for a worker that observes `latents`, which holds the given views."""
        return partial(self.observe, latents, first_view=views.start)


def render_rows(
    scene: Scene, observer: Observer, latents: Latents, settings: RenderSettings, workers: int | None = None
) -> Observations:
    """Observe all of `latents` into memory. Workers are started if the renderer needs them."""
    if not len(latents):
        return empty_observations(scene.outputs, latents)
    backend = find_backend(scene, settings.renderer)
    if not backend.own_process:
        return observer.observe(latents, Renderer(scene, settings))
    arrays = empty_observations(scene.outputs, latents)
    single_views = list(split_into_batches(latents.shape, _BYTES_PER_BATCH))
    with RenderPool(
        scene, settings, min(worker_count(backend, settings.device, workers), len(single_views))
    ) as pool:
        tasks = (
            (batch, observer.from_row(batch[0].start).task(latents[batch], batch[1]))
            for batch in single_views
        )
        for batch, observed in pool.run(tasks):
            for name, array in observed.items():
                arrays[name][batch] = array
    return arrays


def empty_observations(outputs: Mapping[str, Output], latents: Latents) -> Observations:
    """Return an uninitialised array [rows, views, ...] for each output."""
    return {name: np.empty((*latents.shape[:2], *o.shape), o.dtype) for name, o in outputs.items()}


@dataclass(frozen=True)
class Timing:
    """The cost of one observation, in one worker."""

    seconds: float
    cpu_seconds: float
    last_batch: Observations


def time_observing(observer: Observer, latents: Latents, renderer: Renderer) -> Timing:
    """Measure the time of one observation, after a warm-up."""
    observer.observe(latents[:1, :2], renderer)  # warms up
    wall, cpu = time.perf_counter(), time.process_time()
    for batch in observer.batches(latents, renderer):  # noqa: B007
        pass
    count = latents.shape[0] * latents.shape[1]
    return Timing((time.perf_counter() - wall) / count, (time.process_time() - cpu) / count, batch)
