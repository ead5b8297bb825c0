"""The cost of the dynamics `rigid_body`, against the stepping of MuJoCo alone."""

import copy
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.measuring import Benchmark, Row, duration
from identbox.config.loader import load_config
from identbox.dataset.samples import Sample, sample_split
from identbox.scenes.teapot.physics.rigid_body import RigidBody
from identbox.scenes.teapot.physics.variables import split_rows


def three_bodies(shape: str, height: str, restitution: float) -> dict[str, Any]:
    """Return a config of three bodies side by side, of which the outer two are thrown at the middle one."""
    model, hidden = {}, {}
    for n in range(3):
        model |= {f"pos_y_{n}": 0.6 * (n - 1), f"pos_z_{n}": height, f"rot_z_{n}": "uniform(-0.1, 0.1)"}
        hidden |= {f"velocity_y_{n}": f"normal({4 * (1 - n)}, 1)", f"mass_{n}": "uniform(1, 3)"}
        hidden |= {f"restitution_{n}": restitution, f"friction_{n}": 0.2}
    ranges = {"pos_x": [-6, 6], "pos_y": [-6, 6], "pos_z": [-6, 0]}
    return {
        "scene": {"objects": 3, "shapes": [shape], "object_scale": 0.5, "ranges": ranges},
        "splits": {"train": 1},
        "model": model,
        "hidden": hidden,
        "sequence": {"steps": 25, "dynamics": "rigid_body"},
    }


def mujoco_seconds(dynamics: RigidBody, sample: Sample) -> tuple[float, float]:
    """Time `mj_step` from each stored state: with the engine's model, and with MuJoCo's usual contacts."""
    import mujoco

    stored = np.concatenate([sample.values, sample.hidden], axis=2)[:, :-1]
    columns = stored.reshape(-1, stored.shape[2]).T
    values = {name: np.full(columns.shape[1], default) for name, default in dynamics.causes.items()}
    values |= zip([*sample.factors, *sample.hidden_names], columns, strict=True)
    simulation, seconds = dynamics._simulation, [0.0, 0.0]
    for row in split_rows(values, dynamics._teapot.suffixes):
        bodies = simulation.bodies(row)
        engine = simulation.load(row, bodies)
        usual = copy.copy(engine.model)
        usual.opt.noslip_iterations, usual.opt.impratio, usual.opt.tolerance = 0, 1, 1e-8
        usual.opt.jacobian, usual.opt.integrator = (
            mujoco.mjtJacobian.mjJAC_AUTO,
            mujoco.mjtIntegrator.mjINT_EULER,
        )
        usual.pair_solref, usual.pair_solreffriction, usual.pair_solimp[:, :2] = (0.02, 1), 0, (0.9, 0.95)
        for index, model in enumerate((engine.model, usual)):
            simulation.load(row, bodies)
            start = time.process_time()
            mujoco.mj_step(model, engine.data, simulation.substeps)
            seconds[index] += time.process_time() - start
    return seconds[0], seconds[1]


def physics(benchmark: Benchmark) -> Iterator[Row]:
    """Time the sampling of three rigid bodies, against MuJoCo's stepping from the same states."""
    yield "for one simulated second", "sampling", "`mj_step`", "ratio", "with soft contacts", "ratio"
    rows = benchmark.options.rows or 64
    for title, source in (
        ("three balls that bounce", three_bodies("sphere", "uniform(0, 1)", 0.8)),
        ("three cubes that slide", three_bodies("cube", "-0.85088", 0.3)),
        ("`stack`", "stack"),
    ):
        config, dynamics, rounds = load_config(source), RigidBody(), []
        vars(dynamics)["scene"] = config.scene
        sample_split(config, "train", 1)  # builds the engine
        for _ in range(benchmark.options.rounds):
            start = time.process_time()
            sample = sample_split(config, "train", rows)
            rounds.append((time.process_time() - start, *mujoco_seconds(dynamics, sample)))
        ours, same, soft = np.median(rounds, axis=0) / (rows * (len(sample.views) - 1) / dynamics.fps)
        yield (
            title,
            duration(ours),
            duration(same),
            f"{ours / same:.2f}",
            duration(soft),
            f"{ours / soft:.2f}",
        )
