"""`make_env`, which turns a config or a dataset file into a Gymnasium environment."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from identbox.common import limits
from identbox.common.errors import InputError, check_whole_number, install_hint
from identbox.common.paths import user_path
from identbox.config.loader import ConfigSource, load_config
from identbox.config.overrides import Assignments, Overrides
from identbox.dataset.streams import in_process_settings
from identbox.gym.recording import open_recording
from identbox.gym.world import World
from identbox.rendering.renderer import RenderSettings, choose_renderer
from identbox.rendering.scene import Scene


def make_env(
    scm: ConfigSource,
    split: str = "train",
    *,
    num_envs: int | None = None,
    autoreset_mode: Any = None,
    render_mode: str | None = None,
    n: int | None = None,
    renderer: str | None = None,
    seed: int | None = None,
    resolution: int | None = None,
    hue_map: str | None = None,
    do: Assignments | None = None,
    overrides: Assignments | None = None,
) -> Any:
    """Return a Gymnasium environment whose episodes are the sequences of a config. It needs the extra `gym`.

    The observation is the scene's first output. `info` has the `row`, the `step`, the true `latents`, the
    rest of the step's ground truth and the scene's other outputs. The actions are a `Box` in the config's
    order, a `Discrete` for one choice, or else a `Dict`. Without any, the only action is 0.

    `reset(options={"row": i})` starts row i, and its stored actions then replay it bit for bit. Other actions
    meet the same noise, so they give that row's counterfactual. An episode is truncated at its last step,
    which takes one action fewer than the config has `steps`.

    Parameters
    ----------
    scm : str, path-like or dict
        A config with a `sequence` (a YAML file, a bundled name or a dict), or an `.h5` file made from one.
    split : str
        The name of the split.
    num_envs : int, optional
        Return a vector environment of this many episodes, which are stepped and rendered as one batch.
    autoreset_mode : gymnasium.vector.AutoresetMode, optional
        When a vector environment restarts an episode that has ended. The default is `NEXT_STEP`.
    render_mode : {"rgb_array"}, optional
        Let `render` return the current image.
    n : int, optional
        Let `reset` draw from only the first `n` rows. By default it draws new rows of the split without end.
    renderer : str, optional
        The name of the renderer. The default is `"direct"`, or the one that rendered the file.
    seed : int, optional
        The seed of the data, in place of the config's. The seed of `reset` only chooses the rows.
    resolution : int, optional
        The side of an image in pixels, in place of the config's.
    hue_map : {"wheel", "published"}, optional
        How hue factors map to colours, in place of the config's setting.
    do : dict or list of str, optional
        Interventions on every episode, as for `stream`. The actions of `step` replace any policy.
    overrides : dict or list of str, optional
        Changes to the config by dotted key, such as `{"sequence.steps": 100}`.

    Returns
    -------
    gymnasium.Env or gymnasium.vector.VectorEnv
        The environment. Its `factors`, `hidden_names` and `action_names` name the columns of the arrays.

    Raises
    ------
    InputError
        If Gymnasium is not installed, or the config is not valid or has no sequence.

    Examples
    --------
    >>> env = identbox.make_env("pushing")
    >>> frame, info = env.reset(options={"row": 3})
    >>> frame, reward, terminated, truncated, info = env.step(env.action_space.sample())
    """
    arguments = {name: value for name, value in locals().items() if value is not None}
    if not find_spec("gymnasium"):
        raise InputError(f"make_env needs Gymnasium, which is not installed.\n  {install_hint('gym')}")
    from gymnasium.envs.registration import EnvSpec

    from identbox.gym.envs import WorldEnv, WorldVectorEnv

    rows = limits.ROWS if n is None else check_whole_number("n", n, 1, limits.ROWS)
    if num_envs is None and autoreset_mode is not None:
        raise InputError("autoreset_mode applies only to a vector environment.\n  Give num_envs too.")
    changes = Overrides(seed=seed, resolution=resolution, hue_map=hue_map, do=do, overrides=overrides)
    world = _load_world(scm, split, changes, renderer)
    env: WorldEnv | WorldVectorEnv
    if num_envs is None:
        env = WorldEnv(world, rows, render_mode)
    else:
        env = WorldVectorEnv(world, rows, render_mode, num_envs, autoreset_mode)
    # Gymnasium makes further environments from this, as in `check_env` and `make_vec`.
    entry = "identbox:make_env"
    env.spec = EnvSpec("identbox/World-v0", entry, vector_entry_point=entry, kwargs=arguments)
    return env


# From this, `gymnasium.make` derives the modes "human" and "rgb_array_list".
vars(make_env)["metadata"] = {"render_modes": ["rgb_array"]}


def _load_world(scm: ConfigSource, split: str, changes: Overrides, renderer: str | None) -> World:
    recording, settings = None, None
    if isinstance(scm, str | os.PathLike) and Path(scm).suffix.lower() in (".h5", ".hdf5"):
        config, recording = open_recording(user_path(scm).absolute(), split)
        settings = None if renderer else recording.render_settings(config.scene)
        if changes:
            config = load_config(config.content, changes)
        if changes.seed is not None or changes.do or changes.overrides:
            recording = None
    else:
        config = load_config(scm, changes)
    if settings is None:
        settings = _choose_settings(config.scene, renderer or "direct")
    return World(config, split, settings, recording)


def _choose_settings(scene: Scene, renderer: str) -> RenderSettings:
    """Return the renderer that a stream would use, unless another is named or the scene has no such one."""
    if renderer != "direct":
        return choose_renderer(scene, renderer)
    if not scene.outputs or all(backend.own_process for backend in scene.backends):
        return choose_renderer(scene)
    return in_process_settings(scene, renderer)
