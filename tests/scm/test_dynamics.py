"""`identbox.Dynamics` in a model."""

from dataclasses import dataclass

import numpy as np
import pytest
from support import config, refusal

import identbox


@dataclass(frozen=True)
class Cart(identbox.Dynamics):
    gain: float = 1

    @property
    def state(self):
        return {"z0": 0, "speed": 0}

    @property
    def causes(self):
        return {"mass": 2, "push": 0}

    @property
    def parents(self):
        return {"z0": ["z0", "speed"]}

    @property
    def outputs(self):
        return {"sides": identbox.Output((2, 2), "bool")}

    def check(self, values, placed):
        yield placed["z0"] & (values["z0"] > 5), "the cart is in the wall", "Move it."

    def step(self, values):
        speed = values["speed"] + self.gain * values["push"] / values["mass"]
        sides = np.broadcast_to((speed > 0)[:, None, None], (len(speed), 2, 2))
        return {"z0": values["z0"] + values["speed"], "speed": speed, "sides": sides}


def cart(dynamics=Cart, z0="uniform(0, 1)", **changes):
    sequence = {"steps": 5, "dynamics": dynamics, "actions": {"push": {"range": [0, 4], "policy": 4}}}
    return config({"z0": z0, "z1": 0}, 10, sequence=sequence | {"transition": {"z1": "z0"}} | changes)


def test_it_runs_after_the_actions_with_defaults_for_the_rest():
    sample = identbox.sample(cart(z0=0))
    assert sample.hidden_names == ["speed"] and sample.hidden[0, :, 0].tolist() == [0, 2, 4, 6, 8]
    assert sample.values[0].T.tolist() == [[0, 0, 2, 6, 12]] * 2
    assert sample.sides[0, :, 0, 0].tolist() == [False, True, True, True, True]
    assert identbox.sample(cart({"type": Cart, "gain": 2})).hidden[0, 1, 0] == 4
    assert (identbox.stream(cart(Cart()), window=2).array("sides")[1] == sample.sides[0, 1:3]).all()


def test_an_intervention_reaches_the_next_step_even_on_a_cause_that_was_left_out():
    heavier = identbox.sample(cart(), do={"mass": {"value": "2 * mass", "when": "step >= 2"}})
    assert heavier.hidden[0].T.tolist() == [[2, 2, 4, 4, 4], [0, 2, 4, 5, 6]]
    stopped = identbox.sample(cart(), do={"speed": {"value": 0, "when": "step == 2"}})
    assert stopped.hidden[0, :, 0].tolist() == [0, 2, 0, 2, 4]


@pytest.mark.slow
def test_declared_parents_are_no_ground_truth():
    data = identbox.stream(cart())
    assert data.metadata.possible_edges == {
        "z0": ["prev.speed", "prev.z0"],
        "speed": ["prev.speed", "prev.z0", "push"],
    }
    assert data.adjacency()[0, 1] and data.adjacency(lagged=True, possible=True).tolist() == [
        [True, False],
        [False, False],
    ]
    with pytest.raises(identbox.InputError, match="true graph is not known"):
        data.adjacency(lagged=True)
    sample = identbox.sample(cart())
    with pytest.raises(identbox.InputError, match="true graph is not known"):
        identbox.evaluate(sample.values, sample, lagged_graph=np.eye(2), metrics=["lagged_shd"])


def test_the_version_and_the_settings_are_in_the_fingerprint(monkeypatch):
    fingerprints = {identbox.stream(cart(Cart(gain))).metadata.fingerprint for gain in (1, 2)}
    monkeypatch.setattr(Cart, "version", 2)
    assert len(fingerprints | {identbox.stream(cart()).metadata.fingerprint}) == 3


@pytest.mark.parametrize(
    ("scm", "message"),
    [
        (cart(z0="10 * balanced(2)"), "the cart is in the wall in 50% of the rows"),
        (cart() | {"do": {"z0": {"value": 6, "when": "step == 2"}}}, "view 't2'"),
        (cart() | {"hidden": {"mass": 0}}, "the simulation diverges in 100% of the rows"),
        (cart(transition={"speed": 0}), "advances speed"),
        (cart(transition={"z1": "mass"}), "declare it: 'mass: 2'"),
        (cart() | {"parameters": {"mass": 3}}, "Move it to 'hidden'"),
        (cart(actions={"push": {"range": [0, 1], "policy": "z0"}}), "cycle"),
        (cart({"type": Cart, "gian": 2}), "Did you mean 'gain'?"),
        (cart("nothing"), "unknown dynamics 'nothing'"),
        (cart({"gain": 2}), "its 'type'"),
    ],
)
def test_mistakes_are_named(scm, message):
    assert message in refusal(scm)


def test_a_misspelt_cause_gets_a_warning():
    with pytest.warns(identbox.IdentboxWarning, match="Did you mean 'mass'"):
        identbox.sample(cart() | {"hidden": {"mas": 3}})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda found: {"z0": found["z0"]}, "must return a dict of z0, speed, sides"),
        (lambda found: found | {"speed": 0}, r"of shape \(10,\)"),
        (lambda found: found | {"z0": found["z0"] - found["z0"].mean()}, "another value of 'z0'"),
        (lambda found: 1 / 0, "failed at .*test_dynamics.py"),
    ],
)
def test_a_faulty_plugin_is_named(change, message):
    class Faulty(Cart):
        def step(self, values):
            return change(super().step(values))

    with pytest.raises(identbox.IdentboxError, match=message):
        identbox.sample(cart(Faulty))
