"""`identbox.make_env`: single and vector environments."""

import copy
import gc
import pickle
import sys
import tracemalloc
from dataclasses import dataclass
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from support import config, world

import identbox

PUSH = {"range": [-1, 1], "policy": "uniform(-1, 1)"}
GEAR = {"choices": 3, "policy": "categorical([1, 1, 1])"}
MIXED = {"push": PUSH, "gear": GEAR}


def walk(actions=None, scene=None, rows=12, **changes):
    """Return a noisy walk with environments, a burn-in and a hidden drift. Some of its episodes end early."""
    actions = {"push": PUSH, "brake": PUSH} if actions is None else actions
    sequence = {
        "steps": 6,
        "burn_in": 1,
        "actions": actions,
        "transition": {"z0": f"prev.z0 + drift + normal(0, 0.1) + 0.3 * ({' + '.join(actions) or 0})"},
        "reward": "z1 - z0 + normal(0, 1)",
        "terminated": "z0 > 0.8",
    }
    return config(
        {"z0": "normal(0, 0.3)", "z1": "normal(0, 1)"},
        scene=scene or {"type": "linear", "dim": 2, "noise": 0.1},
        hidden={"drift": "uniform(-0.1, 0.1)"},
        sequence={key: value for key, value in (sequence | changes).items() if value},
        environments={"plain": {}, "lifted": {"do": {"z1": {"value": 3, "when": "step == 2"}}}},
        splits={"train": {"size": rows, "environments": "all"}, "test": 3},
    )


def teapot():
    transition = {"pos_x": "clip(prev.pos_x + 0.3 * push)"}
    scene = {"resolution": 32, "noise": 0.05, "passes": ["masks"]}
    sequence = {"steps": 3, "actions": {"push": PUSH}, "transition": transition}
    return config({"pos_x": "uniform(-1, 1)"}, 2, scene, sequence=sequence)


def assert_replays(env, data, rows):
    """Assert that the stored actions give each stored array of these rows. Return the last steps."""
    first, lasts = "images" if "images" in data.array_names else "vectors", []
    for index in rows:
        row, (frame, info) = data[index], env.reset(options={"row": index})
        reward, terminated, truncated = 0, False, False
        for step in range(len(data.views)):
            if step:
                action = row["actions"][step] if "actions" in row else None
                frame, reward, terminated, truncated, info = env.step(action)
            found = {first: frame, "reward": reward, "terminated": terminated, **info}
            for name in row.keys() - {"actions"}:
                assert np.array_equal(found[name], row[name] if name == "environment" else row[name][step])
            assert (info["row"], info["step"], truncated) == (index, step, step == len(data.views) - 1)
            if terminated:
                break
        lasts.append(step)
    return lasts


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("actions", "space"),
    [
        (
            {"push": PUSH, "brake": {"range": [0, 1], "policy": 0}},
            spaces.Box(np.array([-1.0, 0]), np.ones(2), dtype=float),
        ),
        ({"gear": GEAR}, spaces.Discrete(3)),
        (MIXED, spaces.Dict(push=spaces.Box(-1, 1, (1,), float), gear=spaces.Discrete(3))),
        ({}, spaces.Discrete(1)),
    ],
)
def test_each_kind_of_action_passes_check_env_and_replays(actions, space):
    env = identbox.make_env(walk(actions))
    assert env.action_space == space and env.action_names == list(actions)
    check_env(env)
    assert_replays(env, identbox.stream(walk(actions)), range(4))


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_images_pass_check_env_replay_and_render():
    env = identbox.make_env(teapot(), render_mode="rgb_array")
    check_env(env)
    assert_replays(env, identbox.stream(teapot(), n=10**12), [1, 10**12 - 1])
    recording = env.spec.make(render_mode="rgb_array_list")
    assert np.array_equal(recording.reset(options={"row": np.array(1)})[0], *recording.render())
    frame, _ = env.reset()
    kept, frame[:] = frame.copy(), 0
    assert np.array_equal(env.render(), kept) and env.observation_space == spaces.Box(
        0, 255, kept.shape, "u1"
    )


def test_episodes_end_early_or_are_truncated_and_then_refuse_a_step():
    env, data = identbox.make_env(walk()), identbox.stream(walk())
    with pytest.raises(gymnasium.error.ResetNeeded, match="Call reset"):
        env.step([0, 0])
    ends = set()
    for row in range(len(data)):
        assert_replays(env, data, [row])
        ends.add(how := "has terminated" if data[row]["terminated"][-1] else "is truncated")
        with pytest.raises(identbox.InputError, match=f"after the end: the episode of row {row} {how}"):
            env.step([0, 0])
    assert len(ends) == 2


def test_other_actions_give_the_rows_counterfactual():
    twin = identbox.stream(walk(), "test", do={"push": {"value": -1, "when": "step >= 2"}})
    assert not np.array_equal(twin[:]["latents"], identbox.stream(walk(), "test")[:]["latents"])
    assert_replays(identbox.make_env(walk(), "test"), twin, range(3))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ([2, 0], "push must be a number from -1 to 1, not 2"),
        ([np.nan, 0], "not nan"),
        ([0, 0.5], "gear must be a whole number from 0 to 2"),
        ([0], r"\(push, gear\) must have the shape \(2,\), not \(1,\)"),
        ({"push": 0, "geer": 1}, "keys push, gear, and it has push, geer"),
        ({"push": [0, 0], "gear": 1}, "push must have the shape"),
        (None, "must be numbers, not None"),
        (["0", "1"], "must be numbers"),
        ([0, [1, 2]], "array of numbers"),
    ],
)
def test_a_wrong_action_is_refused_and_changes_nothing(action, message):
    env = identbox.make_env(walk(MIXED))
    env.reset(options={"row": 0})
    with pytest.raises(identbox.InputError, match=message):
        env.step(action)
    row = identbox.stream(walk(MIXED))[0]
    push, gear = row["actions"][1]
    assert np.array_equal(env.step({"gear": gear, "push": push})[0], row["vectors"][1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: identbox.make_env("mlp6_single"), "Give it a 'sequence'"),
        (lambda: identbox.make_env(walk(), "tset"), "no split 'tset'"),
        (lambda: identbox.make_env(walk(), render_mode="rgb_array"), "'vectors' is no image"),
        (lambda: identbox.make_env(walk(), num_envs=0), "num_envs: expected"),
        (lambda: identbox.make_env(walk(), num_envs=2, autoreset_mode="same_step"), "'SameStep'"),
        (lambda: identbox.make_env(walk(), autoreset_mode="SameStep"), "Give num_envs"),
        (lambda: identbox.make_env(walk()).reset(options={"rows": 1}), "Did you mean 'row'"),
        (lambda: identbox.make_env(walk()).reset(options={"row": -1}), "the row: expected"),
        (lambda: identbox.make_env(walk(), num_envs=2).reset(options={"row": [1, 2, 3]}), "or 2 of them"),
    ],
)
def test_a_wrong_option_is_refused(call, message):
    with pytest.raises(identbox.InputError, match=message):
        call()


def test_without_gymnasium_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    with pytest.raises(identbox.InputError, match="Install the 'gym' extra"):
        identbox.make_env(walk())


def test_a_seed_decides_the_rows_and_n_limits_them():
    def rows(seed, **options):
        env = identbox.make_env(walk(), **options)
        return [env.reset(seed=None if episode else seed)[1]["row"] for episode in range(20)]

    assert rows(0) == rows(0) and len({*rows(0), *rows(1)}) == 40
    assert set(rows(0, n=3)) == {0, 1, 2}


def test_a_copy_or_a_pickle_branches_from_the_same_step():
    env = identbox.make_env(walk(terminated=None))
    env.reset(seed=0)
    env.step([1, 0])
    copies = copy.deepcopy(env), pickle.loads(pickle.dumps(env))
    expected = env.step([0, 1]), env.reset()
    assert all(data_equivalence((one.step([0, 1]), one.reset()), expected, exact=True) for one in copies)


def assert_same(found, expected):
    """Assert that two results of vector environments are equal, in values and types."""
    if isinstance(expected, dict | tuple):
        assert len(found) == len(expected)
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            assert_same(found[key], expected[key])
    else:
        assert data_equivalence(found, expected, exact=True)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_environment_equals_gymnasiums_own_over_single_ones(mode):
    scm = walk(MIXED, {"type": "linear", "dim": 2, "noise": 0.1, "per_view": mode == AutoresetMode.DISABLED})
    batched = identbox.make_env(scm, num_envs=4, autoreset_mode=mode)
    singles = SyncVectorEnv([partial(identbox.make_env, scm)] * 4, autoreset_mode=mode)
    assert isinstance(batched, VectorEnv) and batched.action_space == singles.action_space
    assert batched.observation_space == singles.observation_space
    assert_same(batched.reset(seed=5), singles.reset(seed=5))
    batched.action_space.seed(0)
    steps = set()
    for _ in range(12):
        actions = batched.action_space.sample()
        assert_same(result := batched.step(actions), singles.step(actions))
        steps.add(len(set(result[4]["step"])))
        if mode == AutoresetMode.DISABLED and (ended := result[2] | result[3]).any():
            with pytest.raises(identbox.InputError, match="after the end"):
                batched.step(actions)
            assert_same(*(env.reset(options={"reset_mask": ended})[0] for env in (batched, singles)))
    assert max(steps) > 1


@dataclass(frozen=True)
class Counting(identbox.Scene):
    factors = (identbox.Factor("z0", -99, 99), identbox.Factor("z1", -99, 99))
    outputs = {"vectors": identbox.Output((2,), "float64")}  # noqa: RUF012
    batches = []  # noqa: RUF012

    def observe(self, factors):
        self.batches.append(len(factors))
        return {"vectors": factors}


def test_make_vec_renders_chosen_rows_as_one_batch_at_any_steps():
    scm = walk(scene=Counting())
    envs, rows = gymnasium.make_vec(identbox.make_env(scm).spec, 5), [4, 4, 0, 9, 2]
    frames, _ = envs.reset(options={"row": rows})
    assert np.array_equal(frames, identbox.sample(scm).values[rows, 0])
    Counting.batches.clear()
    steps = [envs.step(np.linspace([0, 0], [1, 1], 5))[4]["step"] for _ in range(8)]
    assert Counting.batches == [5] * 8 and np.ptp(steps, axis=1).any()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_async_workers_run_a_pickled_environment_and_pass_on_its_errors():
    scm = walk(reward="log(push)")
    envs = AsyncVectorEnv([partial(pickle.loads, pickle.dumps(identbox.make_env(scm)))], context="spawn")
    try:
        batched = identbox.make_env(scm, num_envs=1)
        assert_same(envs.reset(seed=1), batched.reset(seed=1))
        assert_same(envs.step(np.ones((1, 2))), batched.step(np.ones((1, 2))))
        envs.reset()
        with pytest.raises(identbox.InputError, match="in reward: log"):
            envs.step(-np.ones((1, 2)))
    finally:
        envs.close(terminate=True)


@pytest.mark.filterwarnings("ignore:.*never acts")  # its episodes are cut short
def test_memory_does_not_grow_with_the_episodes():
    envs, used = identbox.make_env(walk(steps=2), num_envs=50), []
    envs.reset(seed=0)
    tracemalloc.start()
    for _ in range(4):
        for _ in range(10):
            envs.step(np.zeros((50, 2)))
        gc.collect()
        used.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert min(np.diff(used)) < 2000  # 8 bytes for each episode


@pytest.mark.slow
def test_a_file_of_rigid_bodies_replays_also_where_rounding_differs(monkeypatch):
    from identbox.scenes.teapot.physics.rigid_body import RigidBody

    path = identbox.generate(world(steps=5), "world.h5", renderer="direct", workers=1, audit=False)
    data, step = identbox.load(path), RigidBody.step
    assert_replays(identbox.make_env(world(steps=5)), data, [2])
    heavy = {"mass": "2 * mass"}
    assert_replays(identbox.make_env(path, do=heavy), identbox.stream(world(steps=5), do=heavy), [0])

    def drifting(error, self, values):
        return (found := step(self, values)) | {"velocity_x": found["velocity_x"] + error}

    monkeypatch.setattr(RigidBody, "step", lambda *arguments: drifting(1e-9, *arguments))
    assert_replays(pickle.loads(pickle.dumps(identbox.make_env(path))), data, range(3))
    envs, actions = identbox.make_env(path, num_envs=3), data[0]["actions"]
    envs.reset(options={"row": [0, 0, 7]})
    for at in (1, 2):
        hidden = envs.step([actions[at], actions[at] - 1e-7 * (at == 1), [0]])[4]["hidden"]
        assert [np.array_equal(one, data[0]["hidden"][at]) for one in hidden] == [True, False, False]
    monkeypatch.setattr(RigidBody, "step", lambda *arguments: drifting(1e-3, *arguments))
    with pytest.raises(identbox.InputError, match="no longer gives its hidden in row 0, step 1"):
        assert_replays(identbox.make_env(path), data, [0])


@pytest.mark.blender
def test_a_file_from_blender_replays_with_blender():
    scm = teapot() | {"splits": {"train": 1}}
    path = identbox.generate(scm, "cycles.h5", renderer="blender", quality="draft", workers=1, audit=False)
    with identbox.make_env(path) as env:
        assert_replays(env, identbox.load(path), [0])
