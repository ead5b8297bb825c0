"""The cost of a step of `make_env`, beside that of rendering its frames."""

import time
from collections.abc import Iterator

import numpy as np

import identbox
from benchmarks.measuring import Benchmark, Row, duration
from identbox.config.loader import load_config
from identbox.dataset.identity import make_observer
from identbox.dataset.streams import in_process_settings
from identbox.rendering.renderer import Renderer

PUSH = {
    "scene": {"resolution": 64},
    "splits": {"train": 200},
    "model": dict.fromkeys(("pos_x", "pos_y", "rot_z", "object_hue"), "uniform(-1, 1)"),
    "sequence": {
        "steps": 20,
        "actions": {
            "push_x": {"range": [-1, 1], "policy": "truncnormal(-0.5 * prev.pos_x, 0.5)"},
            "push_y": {"range": [-1, 1], "policy": "uniform(-1, 1)"},
        },
        "transition": {
            "pos_x": "clip(prev.pos_x + 0.1 * push_x + normal(0, 0.01))",
            "pos_y": "clip(prev.pos_y + 0.1 * push_y + normal(0, 0.01))",
            "rot_z": "wrap(prev.rot_z + 0.1 * push_x * prev.pos_y)",
        },
        "reward": "-norm([pos_x, pos_y])",
        "terminated": "norm([pos_x, pos_y]) < 0.05",
    },
}


def steps(benchmark: Benchmark) -> Iterator[Row]:
    """A step of a single and of a vector environment, beside rendering the same frames in one batch."""
    yield "CPU time, at 64 pixels", "step", "rendering", "ratio", "target"
    config = load_config(PUSH)
    renderer = Renderer(config.scene, in_process_settings(config.scene, "direct"))
    observer = make_observer(config)
    for title, num_envs, count, target in (("single", None, 200, 3), ("vector of 64", 64, 20, 1.5)):
        env, rounds = identbox.make_env(PUSH, num_envs=num_envs), []
        env.reset(seed=0)
        env.action_space.seed(0)
        for _ in range(benchmark.options.rounds + 1):  # the first round warms up
            actions, latents = [env.action_space.sample() for _ in range(count)], []
            began = time.process_time()
            for action in actions:  # the restarts count too
                _, _, terminated, truncated, info = env.step(action)
                latents.append(info["latents"])
                if num_envs is None and (terminated or truncated):
                    latents.append(env.reset()[1]["latents"])
            stepped = time.process_time()
            observer.observe(np.vstack(latents)[:, None], renderer)
            rounds.append(np.array([stepped - began, time.process_time() - stepped]) / len(latents))
        step, rendering = np.transpose(rounds[1:])
        times = (duration(np.median(seconds)) for seconds in (step, rendering))
        yield title, *times, f"{np.median(step / rendering):.2f}", target
