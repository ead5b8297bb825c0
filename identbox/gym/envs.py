"""The single and the vector environment that `make_env` returns."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from identbox.common import limits
from identbox.common.errors import InputError, check_whole_number, suggest
from identbox.execution.resources import check_memory
from identbox.gym.spaces import action_space, observation_space, read_actions
from identbox.gym.world import Batch, World
from identbox.rendering.scene import raw_bytes
from identbox.scm.operations import Mask

Info = dict[str, Any]

_DEFAULT_FPS = 12
_MAX_ENVS = 1_000_000


class EpisodeError(InputError, gymnasium.error.ResetNeeded):
    """An error for a step outside an episode: before the first `reset`, or after the end."""


class _WorldAccess:
    """What the single and the vector environment have in common."""

    metadata: dict[str, Any]
    render_mode: str | None

    def __init__(self, world: World, rows: int, render_mode: str | None) -> None:
        model, output = world.config.model, world.output
        self._world, self._rows = world, rows
        self.factors, self.hidden_names = list(model.factors), list(model.hidden)
        self.action_names = list(world.timeline.actions)
        is_image = output.dtype == "uint8" and output.shape[2:] == (3,)
        modes = ["rgb_array"] if is_image else []
        if render_mode not in (None, *modes):
            fix = (
                "Give 'rgb_array'." if is_image else f"Leave it out, since '{world.output_name}' is no image."
            )
            raise InputError(f"render_mode cannot be {render_mode!r}.\n  {fix}")
        fps = (model.engine and model.engine.fps) or _DEFAULT_FPS
        self.metadata, self.render_mode = {"render_modes": modes, "render_fps": fps}, render_mode
        self._batch: Batch | None = None
        self._frames: NDArray | None = None

    def _current(self) -> Batch:
        if self._batch is None:
            raise EpisodeError("no episode has started.\n  Call reset() first.")
        return self._batch

    def _move_to(self, batch: Batch) -> tuple[NDArray, Info]:
        """Make `batch` the current episodes, and return their observations and infos."""
        frames, info = self._world.observe(batch)
        self._batch, self._frames = batch, frames.copy() if self.render_mode else None
        return frames, info

    def _rendered(self) -> NDArray | None:
        if not self.render_mode:
            gymnasium.logger.warn("render() returns nothing, since make_env was given no render_mode.")
            return None
        self._current()
        assert self._frames is not None
        return self._frames.copy()

    def _refuse_ended(self, ended: Mask, fix: str) -> None:
        if ended.any():
            batch, first = self._current(), int(ended.argmax())
            how = (
                "has terminated" if self._world.outcomes(batch)[1][first] else "is truncated at its last step"
            )
            raise EpisodeError(
                f"step() after the end: the episode of row {batch.state.rows.index[first]} {how}.\n  {fix}"
            )


class WorldEnv(_WorldAccess, gymnasium.Env):
    """A Gymnasium environment whose episodes are the sequences of a config. `make_env` describes it."""

    def __init__(self, world: World, rows: int, render_mode: str | None) -> None:
        super().__init__(world, rows, render_mode)
        self.observation_space = observation_space(world.output_name, world.output)
        self.action_space = action_space(world.timeline.actions)
        self._ended = np.zeros(1, bool)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[NDArray, Info]:
        """Start the episode of `options["row"]`, or else of a random row."""
        row = _check_options(options, ["row"]).get("row")
        row = None if row is None else _check_row(row)
        super().reset(seed=seed)
        rows = np.array([self.np_random.integers(self._rows) if row is None else row], np.int64)
        frames, info = self._move_to(self._world.start(rows))
        self._ended = np.zeros(1, bool)
        return frames[0, ...], _info_at(info, 0)

    def step(self, action: Any) -> tuple[NDArray, float, bool, bool, Info]:
        """Take an action. If it is refused, the episode stays as it was."""
        batch = self._current()
        self._refuse_ended(self._ended, "Call reset().")
        batch = self._world.advance(batch, read_actions(action, self.action_names, ())[None])
        frames, info = self._move_to(batch)
        reward, terminated, truncated = self._world.outcomes(batch)
        self._ended = terminated | truncated
        return frames[0, ...], reward.item(), terminated.item(), truncated.item(), _info_at(info, 0)

    def render(self) -> Any:
        """Return the current image."""
        frames = self._rendered()
        return None if frames is None else frames[0]

    def close(self) -> None:
        """Stop the renderer."""
        self._world.close()


class WorldVectorEnv(_WorldAccess, VectorEnv):
    """Several episodes that are stepped and rendered as one batch.

    It gives the same results as Gymnasium's `SyncVectorEnv` over single environments.
    """

    def __init__(
        self, world: World, rows: int, render_mode: str | None, num_envs: int, autoreset_mode: Any
    ) -> None:
        super().__init__(world, rows, render_mode)
        self.num_envs = check_whole_number("num_envs", num_envs, 1, _MAX_ENVS)
        # The space holds two bounds and two masks in the shape of the observations.
        needed = 6 * self.num_envs * raw_bytes(world.config.scene)
        check_memory(needed, f"the observations of {self.num_envs:,} episodes", "Lower num_envs.")
        try:
            self.autoreset_mode = AutoresetMode(autoreset_mode or AutoresetMode.NEXT_STEP)
        except ValueError:
            hint = suggest(autoreset_mode, [mode.value for mode in AutoresetMode])
            raise InputError(f"autoreset_mode cannot be {autoreset_mode!r}. {hint}") from None
        self.metadata["autoreset_mode"] = self.autoreset_mode
        self.single_observation_space = observation_space(world.output_name, world.output)
        self.single_action_space = action_space(world.timeline.actions)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._generators = [seeding.np_random()[0] for _ in range(self.num_envs)]
        self._ended = np.zeros(self.num_envs, bool)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[NDArray, Info]:
        """Start all episodes, or those that `options["reset_mask"]` marks.

        `seed` and `options["row"]` are one number, or one for each episode. One seed s stands for s, s + 1,
        and so on.
        """
        options = _check_options(options, ["row", "reset_mask"])
        mask = np.asarray(options.get("reset_mask", np.ones(self.num_envs, bool)))
        if mask.shape != (self.num_envs,) or mask.dtype != bool or not mask.any():
            raise InputError(f"reset_mask must be {self.num_envs} booleans, of which at least one is true.")
        rows = [None if row is None else _check_row(row) for row in self._for_each(options.get("row"), "row")]
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
            seed = range(seed, seed + self.num_envs)
        for index, each in enumerate(self._for_each(seed, "seed")):
            if mask[index] and each is not None:
                self._generators[index] = seeding.np_random(each)[0]
        started = self._start(mask, rows)
        frames, info = self._move_to(started if mask.all() else self._current().put(mask, started))
        self._ended = self._ended & ~mask
        return frames, _with_masks(info)

    def step(self, actions: Any) -> tuple[NDArray, NDArray, NDArray, NDArray, Info]:
        """Take an action in each episode. If one is refused, all episodes stay as they were."""
        batch, world, running = self._current(), self._world, ~self._ended
        if self.autoreset_mode == AutoresetMode.DISABLED:
            self._refuse_ended(self._ended, "Call reset(options={'reset_mask': terminated | truncated}).")
        matrix = read_actions(actions, self.action_names, (self.num_envs,))
        if running.any():
            batch = batch.put(running, world.advance(batch.take(running), matrix[running]))
        if self._ended.any():
            batch = batch.put(self._ended, self._start(self._ended))
        reward, terminated, truncated = world.outcomes(batch)
        ended, finals = terminated | truncated, {}
        if self.autoreset_mode == AutoresetMode.SAME_STEP and ended.any():
            finals = self._finals(batch, ended)
            batch, ended = batch.put(ended, self._start(ended)), np.zeros_like(ended)
        frames, info = self._move_to(batch)
        self._ended = ended
        return frames, reward, terminated, truncated, _with_masks(info) | finals

    def _start(self, mask: Mask, rows: Sequence[int | None] | None = None) -> Batch:
        """Return new episodes for the marked places. Each draws its row, unless `rows` has one for it."""
        chosen = [
            self._generators[at].integers(self._rows) if rows is None or rows[at] is None else rows[at]
            for at in np.flatnonzero(mask).tolist()
        ]
        return self._world.start(np.array(chosen, np.int64))

    def _finals(self, batch: Batch, ended: Mask) -> Info:
        """Return the last observations and infos of the ended episodes, in Gymnasium's layout."""
        frames, info = self._world.observe(batch.take(ended))
        finals: Info = {}
        for position, at in enumerate(np.flatnonzero(ended).tolist()):
            one = {"final_obs": frames[position, ...], "final_info": _info_at(info, position)}
            finals = self._add_info(finals, one, at)
        return finals

    def _for_each(self, given: Any, name: str) -> list[Any]:
        values = np.array(given, object)
        if values.shape not in ((), (self.num_envs,)):
            raise InputError(f"{name} must be one number, or {self.num_envs} of them: one for each episode.")
        return np.broadcast_to(values, self.num_envs).tolist()

    def render(self) -> Any:
        """Return the current image of each episode."""
        frames = self._rendered()
        return None if frames is None else tuple(frames)

    def close_extras(self, **_: Any) -> None:
        """Stop the renderer."""
        self._world.close()


def _check_options(options: Any, known: list[str]) -> Info:
    if options is not None and not isinstance(options, Mapping):
        raise InputError("the options of reset must be a dict, such as {'row': 3}.")
    for key in options or ():
        if key not in known:
            raise InputError(f"reset has no option '{key}'. {suggest(key, known)}")
    return dict(options or {})


def _check_row(row: Any) -> int:
    row = row.item() if getattr(row, "shape", None) == () else row  # of NumPy or PyTorch
    return check_whole_number("reset: the row", row, 0, limits.ROWS - 1)


def _info_at(info: Mapping[str, NDArray], position: int) -> Info:
    return {name: array[position] if array.ndim > 1 else array.item(position) for name, array in info.items()}


def _with_masks(info: Mapping[str, NDArray]) -> Info:
    """Add the masks by which Gymnasium marks the episodes that have each key."""
    return {**info, **{f"_{name}": np.ones(len(array), bool) for name, array in info.items()}}
