"""Checks that a worker makes the same data from a config as its parent process does.

A worker imports the user's modules afresh, so it lacks any value that a script has set on them. The parent
therefore samples and observes a few rows (a probe), and the worker repeats them. Built-in scenes and
expressions have no such state, and are not probed.
"""

import contextlib
import pickle
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from identbox.common.errors import ConfigError, InputError
from identbox.config.loader import Config
from identbox.dataset.identity import observer_inputs
from identbox.rendering.composite import plugin_scene_names, scene_parts
from identbox.rendering.observer import Latents
from identbox.rendering.pickling import pickle_with_scene
from identbox.rendering.renderer import Observations, Renderer, RenderSettings
from identbox.rendering.scene import Backend, Scene, ViewOptions, raw_bytes
from identbox.rendering.validation import CheckedObserve
from identbox.scm.sampling import Arrays, sample_rows

_ROWS_PER_SPLIT = 128
_SIMULATED_ROWS_PER_SPLIT = 2
_MAX_SPLITS = 8
_MAX_VIEWS = 8
# The budget for each scene. One row of each kind of view is observed whatever it costs.
_MAX_SECONDS = 0.25
_MAX_BYTES = 2_000_000


class _ObservedBatch(NamedTuple):
    factors: NDArray[np.float64]
    options: ViewOptions
    arrays: Observations


@dataclass(frozen=True)
class SceneProbe:
    """The observations that a config's plug-in scenes gave for some rows.

    A render worker calls the probe with its renderer to check itself.
    """

    settings: RenderSettings
    # By the scene's position among the modalities.
    observed: dict[int, list[_ObservedBatch]]

    def __call__(self, renderer: Renderer) -> None:
        self.verify(renderer.scene, None if scene_parts(renderer.scene) else renderer.observe)

    def verify(self, whole: Scene, started: CheckedObserve | None = None) -> None:
        """Raise `InputError` if the scene gives other observations in this process."""
        for position, scene, backend in _probed_scenes(whole, self.settings):
            observe = started or _start(scene, backend, self.settings)
            for factors, options, expected in self.observed.get(position, ()):
                found = observe(factors, **options)
                for name in expected:
                    if name not in found or not _nearly_equal(expected[name], found[name]):
                        raise _lost_state_error(f"the scene '{scene.config_origin.type}'", name, _SCENE_FIX)


_SCENE_FIX = "Make the value a field of the scene's dataclass. For randomness, use the setting 'noise'."
_FUNCTION_FIX = "Give the value under 'parameters', or bind it with functools.partial."


def probe_scene(config: Config, settings: RenderSettings, inputs: Latents | None = None) -> SceneProbe | None:
    """Observe `inputs` (by default the first rows) with the config's plug-in scenes.

    Return None if there is nothing to probe.
    """
    scenes = list(_probed_scenes(config.scene, settings))
    if scenes and inputs is None:
        some = [observer_inputs(config, arrays) for arrays in _first_rows(config).values()]
        inputs = np.concatenate(some) if some else None
    if not scenes or inputs is None:
        return None
    observed = {}
    for position, scene, backend in scenes:
        observe, kinds = _start(scene, backend, settings), _factors_by_options(config, position, inputs)
        rows = max(_MAX_BYTES // (raw_bytes(scene) * len(kinds)), 1)
        observed[position] = [
            batch
            for options, factors in kinds
            for batch in _observe_for(_MAX_SECONDS / len(kinds), observe, factors[:rows], options)
        ]
    return SceneProbe(settings, observed)


@dataclass(frozen=True)
class ConfigProbe:
    """The latents and observations that a config's Python functions and plug-in scenes gave for some rows."""

    latents: dict[str, Arrays]
    scene: SceneProbe | None

    def verify(self, config: Config) -> None:
        """Raise `InputError` if the config gives other data in this process."""
        found = _first_rows(config) if self.latents else {}
        subject = "the dynamics or a function" if config.model.engine else "a function in the config"
        for split, arrays in self.latents.items():
            for name, expected in arrays.items():
                if split not in found or not _nearly_equal(expected, found[split][name]):
                    raise _lost_state_error(subject, name, _FUNCTION_FIX)
        if self.scene:
            self.scene.verify(config.scene)


def probe_config(config: Config, settings: RenderSettings, with_latents: bool = True) -> ConfigProbe:
    """Return a probe for a worker that will observe the config and, if `with_latents`, also sample it."""
    model = config.model
    has_own_code = model.has_own_latents or (model.engine and not model.engine.is_built_in)
    latents = _first_rows(config) if with_latents and has_own_code else {}
    return ConfigProbe(latents, probe_scene(config, settings))


def pickle_config(config: Config, probe: ConfigProbe) -> bytes:
    """Pickle the config so that unpickling it runs `probe`, and raises `InputError` if that fails."""
    return pickle.dumps(_ProbedPickle(pickle_with_scene((config, probe), config.scene)))


@dataclass(frozen=True)
class _ProbedPickle:
    content: bytes

    def __reduce__(self) -> tuple[object, ...]:
        return _load_verified, (self.content,)


def _load_verified(content: bytes) -> Config:
    config, probe = pickle.loads(content)
    probe.verify(config)
    return config


def _first_rows(config: Config) -> dict[str, Arrays]:
    rows, count = {}, _SIMULATED_ROWS_PER_SPLIT if config.model.engine else _ROWS_PER_SPLIT
    for split in list(config.model.splits.values())[:_MAX_SPLITS]:
        with contextlib.suppress(ConfigError):  # the error is raised when that row is read
            rows[split.name] = sample_rows(config.model, split, 0, min(split.size, count))
    return rows


def _probed_scenes(whole: Scene, settings: RenderSettings) -> Iterator[tuple[int, Scene, Backend]]:
    """Yield the position, scene and renderer of each plug-in that can run in this process.

    `rendering.module_values` covers the other plug-ins.
    """
    if not plugin_scene_names(whole):
        return
    parts = scene_parts(whole)
    scenes = [part.scene for part in parts] or [whole]
    for position, scene in enumerate(scenes):
        # A modality that does not have the run's renderer uses its light one, on the CPU.
        named = next((backend for backend in scene.backends if backend.name == settings.renderer), None)
        backend = named or parts[position].light_backend
        if not backend or backend.own_process or not plugin_scene_names(scene):
            continue
        if settings.device == "cpu" or settings.device not in backend.devices:
            yield position, scene, backend


def _start(scene: Scene, backend: Backend, settings: RenderSettings) -> CheckedObserve:
    quality = settings.quality if settings.quality in backend.seconds else "standard"
    return CheckedObserve(scene, backend, quality, "cpu", 1)


def _factors_by_options(
    config: Config, position: int, inputs: Latents
) -> list[tuple[ViewOptions, NDArray[np.float64]]]:
    """Return each distinct set of view options, with the factor values of some shuffled rows.

    The factors are those of the scene at `position` among the modalities.
    """
    parts, factors = scene_parts(config.scene), config.scene.factors
    options = [parts[position].own_options(each) if parts else each for each in config.view_options]
    labels = [repr(each) for each in options]
    kinds = []
    for label in list(dict.fromkeys(labels))[:_MAX_VIEWS]:
        views = [view for view, other in enumerate(labels) if other == label]
        rows = np.random.default_rng(0).permutation(len(inputs))[: _ROWS_PER_SPLIT * _MAX_SPLITS]
        chosen = inputs[rows, np.resize(views, len(rows))]
        values = dict(zip((*config.model.factors, *config.model.hidden), chosen.T, strict=False))
        if parts:
            matrix = parts[position].factor_values(values, len(rows))
        else:
            own = {name: values[name] for name in config.model.factors}
            matrix = np.stack([own.get(f.name, np.full(len(rows), f.resting_value)) for f in factors], axis=1)
        kinds.append((options[views[0]], matrix))
    return kinds


def _observe_for(
    seconds: float, observe: CheckedObserve, factors: NDArray[np.float64], options: ViewOptions
) -> Iterator[_ObservedBatch]:
    """Observe batches of growing size and yield them, until the rows or the time run out."""
    start, deadline = 0, time.monotonic() + seconds
    while start < len(factors) and (not start or time.monotonic() < deadline):
        some = factors[start : 2 * start + 1]
        yield _ObservedBatch(some, options, {name: a.copy() for name, a in observe(some, **options).items()})
        start += len(some)


def _nearly_equal(expected: NDArray, found: NDArray) -> bool:
    """Return whether two arrays differ by no more than the rounding of another CPU or thread count."""
    if (expected.shape, expected.dtype) != (found.shape, found.dtype):
        return False
    if expected.dtype.kind == "S" or not expected.size:
        return np.array_equal(expected, found)
    distance = np.abs(expected.astype(float) - found)
    if expected.dtype.kind == "f":
        precision = max(2e-5, 4 * float(np.finfo(expected.dtype).eps))
        return bool(distance.max() <= precision * np.abs(expected.astype(float)).max())
    return bool(np.mean(distance > 0) <= 1e-3 and np.mean(distance > 1) <= 1e-5)


def _lost_state_error(subject: str, array: str, fix: str) -> InputError:
    return InputError(
        f"{subject} gives other values of '{array}' in a worker process than in its parent.\n"
        "  A worker imports modules afresh. It lacks a value that a script has set on a module or a class, "
        f"and draws other random numbers.\n  {fix}"
    )
