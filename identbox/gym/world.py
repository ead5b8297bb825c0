"""Starts, advances and renders batches of episodes. The single and the vector environment share it."""

import contextlib
import pickle
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from identbox.common.errors import ConfigError, InputError
from identbox.config.loader import Config
from identbox.dataset.identity import make_observer, observer_inputs
from identbox.dataset.metadata import as_text
from identbox.dataset.probe import pickle_config, probe_config
from identbox.gym.recording import Recording
from identbox.rendering.observer import Latents
from identbox.rendering.pool import RenderPool, worker_count
from identbox.rendering.renderer import Observations, Renderer, RenderSettings, find_backend
from identbox.scm.episodes import Episodes
from identbox.scm.operations import Mask
from identbox.scm.steps import State

Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class Batch:
    """Some episodes, each at one of its steps."""

    state: State
    # Which episodes have taken only the stored actions of a file so far.
    is_stored: Mask

    def take(self, at: Mask) -> "Batch":
        """Return the episodes that a mask selects."""
        return Batch(self.state.take(at), self.is_stored[at])

    def put(self, at: Mask, other: "Batch") -> "Batch":
        """Return a copy in which `other` replaces the episodes that a mask selects."""
        if at.all():
            return other
        is_stored = self.is_stored.copy()
        is_stored[at] = other.is_stored
        return Batch(self.state.put(at, other.state), is_stored)


class World:
    """One split of a config, with its renderer. It holds no episode, so a failed step changes nothing."""

    def __init__(self, config: Config, split: str, settings: RenderSettings, recording: Recording | None):
        self.config, self._split, self._settings, self._recording = config, split, settings, recording
        self._episodes = Episodes(config.model, config.split(split))
        assert config.model.timeline
        self.timeline = config.model.timeline
        self.output_name, self.output = next(iter(config.scene.outputs.items()))
        self._observer = make_observer(config, split)
        self._backend = find_backend(config.scene, settings.renderer)
        self._renderer: Renderer | None = None
        self._pool: RenderPool | None = None
        self._workers = contextlib.ExitStack()
        weakref.finalize(self, self._workers.close)
        # A renderer reuses its buffers, and the copies of an environment share it.
        self._lock = threading.RLock()

    def __deepcopy__(self, memo: object) -> "World":
        return self  # so that a planner can branch from a step without starting another renderer

    def __reduce__(self) -> tuple[Any, ...]:
        config = pickle_config(self.config, probe_config(self.config, self._settings))
        return _unpickle_world, (config, self._split, self._settings, self._recording)

    def start(self, rows: Numbers) -> Batch:
        """Return the episodes of these rows at step 0."""
        with _plain_errors():
            return self._follow(self._episodes.start(rows), np.ones(len(rows), bool))

    def advance(self, batch: Batch, actions: NDArray[np.float64]) -> Batch:
        """Return the episodes after the actions, which have the shape [episodes, actions]."""
        with _plain_errors():
            return self._follow(self._episodes.advance(batch.state, actions), batch.is_stored)

    def _follow(self, state: State, was_stored: Mask) -> Batch:
        if self._recording is None:
            return Batch(state, was_stored)
        return Batch(*self._recording.follow(self._episodes, state, was_stored))

    def outcomes(self, batch: Batch) -> tuple[NDArray[np.float64], Mask, Mask]:
        """Return each episode's last reward, whether it has terminated, and whether it is truncated."""
        records, steps = batch.state.records, self._episodes.steps(batch.state)
        reward = records["reward"].copy() if "reward" in records else np.zeros(len(steps))
        terminated = records["terminated"].copy() if "terminated" in records else np.zeros(len(steps), bool)
        return reward, terminated, steps >= self.timeline.steps - 1

    def observe(self, batch: Batch) -> tuple[NDArray, dict[str, NDArray]]:
        """Return the scene's first output, and all that goes into `info`. Each array is new."""
        state = batch.state
        truth, steps = self._episodes.arrays(state), self._episodes.steps(state)
        with self._lock:
            observed = self._render(observer_inputs(self.config, truth)[:, None], steps, state.rows.index)
        info = {name: as_text(array[:, 0]) for name, array in observed.items()}
        for name in ("actions", "reward", "terminated"):
            truth.pop(name, None)
        return info.pop(self.output_name), info | truth | {"row": state.rows.index.copy(), "step": steps}

    def _render(self, inputs: Latents, steps: Numbers, rows: Numbers) -> Observations:
        scene, observe = self.config.scene, self._observer.observe_at
        if not self._backend.own_process:
            self._renderer = self._renderer or Renderer(scene, self._settings)
            return observe(inputs, self._renderer, steps, rows)
        if self._pool is None:
            workers = min(worker_count(self._backend, self._settings.device), len(rows))
            self._pool = self._workers.enter_context(RenderPool(scene, self._settings, workers))
        tasks = (
            (i, partial(observe, inputs[[i]], views=steps[[i]], rows=rows[[i]])) for i in range(len(rows))
        )
        try:
            parts = dict(self._pool.run(tasks))
        except BaseException:  # the frames that are under way must not answer the next call
            self.close()
            raise
        return {name: np.concatenate([parts[i][name] for i in range(len(rows))]) for name in parts[0]}

    def close(self) -> None:
        """Stop the renderer and its workers. They start again if they are needed."""
        with self._lock:
            self._workers.close()
            self._renderer = self._pool = None


def _unpickle_world(config: bytes, *others: Any) -> World:
    return World(pickle.loads(config), *others)


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    """Turn a list of problems into one message that `AsyncVectorEnv` can pass on.

    It rebuilds an error from its text, and logs that text as a format string.
    """
    try:
        yield
    except ConfigError as error:
        message = str(error).replace("%", " percent")
        raise InputError(message) from None
