"""Generating and verifying datasets that a dynamics makes."""

import os
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import config, peak_memory

import identbox
from identbox.dataset.verify import verify_file


@dataclass(frozen=True)
class Chaos(identbox.Dynamics):
    """The logistic map, which amplifies the error in $ROUNDING as another processor's would be."""

    steps_log: str = ""

    @property
    def state(self):
        return {"z0": 0}

    @property
    def outputs(self):
        return {"sides": identbox.Output((2, 2), "bool")}

    def check(self, values, placed):
        if self.steps_log and placed["z0"].all():
            with Path(self.steps_log).open("a") as log:
                log.write(f"{os.getpid()} {len(values['z0'])}\n")
        yield values["z0"] > 1, "it starts outside", "Move it."

    def step(self, values):
        z0 = 3.9 * values["z0"] * (1 - values["z0"]) + float(os.environ.get("ROUNDING", 0))
        return {"z0": z0, "sides": np.broadcast_to((z0 > 0.5)[:, None, None], (len(z0), 2, 2))}


def chaos(rows=24, z0="uniform(0.1, 0.9)", steps=60, dynamics=Chaos):
    sequence = {"steps": steps, "dynamics": dynamics, "actions": {"a": {"choices": 2}}, "reward": "a * z0"}
    return config({"z0": z0}, rows, {"type": "linear", "dim": 2}, sequence=sequence)


def simulated_rows():
    lines = np.loadtxt("log", int, ndmin=2)
    return set(lines[:, 0]), lines[:, 1].sum()


@pytest.mark.slow
def test_the_workers_simulate_each_row_once_and_give_the_streams_rows():
    scm = chaos(64, steps=4, dynamics=Chaos(str(Path("log").absolute())))
    identbox.generate(scm, "a.h5", workers=2, audit=False)
    processes, rows = simulated_rows()
    assert len(processes - {os.getpid()}) == 2 and rows == 64 + 3  # each process tries the first row
    assert not Path("a.h5.simulated").exists()
    np.testing.assert_equal(
        identbox.load("a.h5", window=2)[[5, 100]], identbox.stream(scm, window=2)[[5, 100]]
    )


def test_an_interrupted_simulation_resumes_past_a_damaged_block():
    def interrupt(stage, done, total):
        if done >= total / 2:
            raise KeyboardInterrupt

    scm, options = chaos(steps=3, dynamics=Chaos("log")), {"latents_only": True, "workers": 1}
    with pytest.raises(KeyboardInterrupt):
        identbox.generate(scm, "a.h5", progress=interrupt, **options)
    block = next(Path("a.h5.simulated").iterdir())
    block.write_bytes(block.read_bytes()[:200])
    identbox.generate(scm, "a.h5", **options)
    assert simulated_rows()[1] == 24 + 8 and not Path("a.h5.simulated").exists()
    assert (identbox.load("a.h5").array("latents") == identbox.sample(scm).values).all()


def test_a_wrong_start_is_refused_with_its_fraction_and_leaves_nothing():
    with pytest.raises(identbox.InputError, match=r"it starts outside in 25% of the rows \(6 of 24"):
        identbox.generate(
            chaos(z0="2 if balanced(4) == 0 else 0.5", steps=3), "a.h5", latents_only=True, workers=1
        )
    assert not list(Path().iterdir())


def test_verify_checks_single_steps(monkeypatch):
    monkeypatch.setattr("identbox.config.dynamics.dynamics_class", lambda name: Chaos)  # as if installed
    identbox.generate(chaos(8), "a.h5", latents_only=True, workers=1)
    monkeypatch.setenv("ROUNDING", "1e-12")
    assert np.abs(identbox.sample(chaos(8)).values - identbox.load("a.h5").array("latents")).max() > 0.1
    report = verify_file("a.h5")
    assert report.latents_compared and not report.faults
    with h5py.File("a.h5", "r+") as file:
        file["train/latents"][5, 30] -= 0.001
    faults = verify_file("a.h5").faults
    assert "not what was simulated" in faults[0].cause and (faults[1].array, faults[1].rows) == (
        "latents",
        [(5, 5)],
    )
    monkeypatch.setattr(Chaos, "version", 2)
    assert "steps are not compared" in verify_file("a.h5").notes[0]


@pytest.mark.slow
def test_shards_never_mix_with_another_processors_trajectories(monkeypatch):
    options = {"workers": 1, "audit": False}
    identbox.generate(chaos(8), "a.h5", shard="0/1", **options)
    monkeypatch.setenv("ROUNDING", "1e-12")
    Path("a.h5.parts/plan.h5").write_bytes(b"damaged")
    identbox.generate(chaos(8), "a.h5", **options)
    np.testing.assert_equal(identbox.load("a.h5")[:], identbox.stream(chaos(8))[:])


@pytest.mark.slow
def test_memory_does_not_grow_with_the_rows(monkeypatch):
    monkeypatch.setattr("identbox.generation.simulation.block_length", lambda model: 500)
    monkeypatch.setattr("identbox.generation.simulation._TARGET_BLOCKS", 1)

    class Still(identbox.Dynamics):
        @property
        def state(self):
            return {"z0": 0}

        def step(self, values):
            return values

    def peak(rows):
        scm = chaos(rows, steps=4, dynamics=Still)
        return peak_memory(lambda n: identbox.generate(scm, f"{rows}-{n}.h5", latents_only=True, workers=1))

    assert peak(4000) < peak(1000) + 50_000  # the further rows hold 300 kB
