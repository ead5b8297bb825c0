"""Learners on sequences with actions, ends and a hidden mass."""

import numpy as np
import pytest
from pytest import approx
from support import config

import identbox

MASS = "uniform(1, 3)"


def cart(**changes):
    """Return a cart that a force moves by force / mass. The observation shows only where it is."""
    sequence = {
        "steps": 5,
        "actions": {"force": {"range": [1, 4], "policy": "uniform(1.234, 4)"}},
        "transition": {"z0": "prev.z0 + force / mass"},
        "reward": "-z0",
        "terminated": "z0 > 4",
    }
    scm = config({"z0": "normal(0, 1)"}, scene={"type": "linear", "dim": 1}, hidden={"mass": MASS})
    return scm | {"sequence": sequence | changes, "splits": {"train": 40, "test": 140}}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return identbox.generate(cart(), tmp_path_factory.mktemp("data") / "cart.h5", workers=1, audit=False)


def weigh(vectors, actions):
    return actions[:, 1] / (vectors[:, 1] - vectors[:, 0])


weigh.takes_sequences = True


@identbox.supervision("actions")
def scales(train, seed):
    return weigh


def given_to(file, *labels):
    seen = []
    learner = identbox.supervision(*labels)(lambda train, seed: seen.append(train) or (lambda batch: batch))
    identbox.baseline(learner, file)
    return seen[0]


def test_a_learner_sees_only_what_it_declares_also_in_its_stream(file):
    train = given_to(file)
    assert train.array_names == list(train.stream(1)[0]) == ["vectors"]
    assert (train.metadata.actions, train.metadata.hidden_names) == (None, ())
    labels = ["actions", "reward", "terminated", "hidden"]
    train, expected = given_to(file, *labels), identbox.stream(cart(), n=45)[40:]
    assert train.array_names == ["vectors", *labels] and train.metadata.hidden_names == ("mass",)
    assert train.metadata.actions == {"force": {"range": [1, 4]}} and "1.234" not in repr(train.metadata)
    for name in train.array_names:
        assert np.array_equal(train.stream(5).array(name), expected[name])
        assert np.array_equal(train.stream(5)[:][name], expected[name])


def test_an_encoder_of_sequences_and_actions_finds_the_mass(file):
    codes = identbox.baseline(scales, file)
    assert codes.shape == (140, 5, 1)
    for given in (codes, weigh):
        score = identbox.evaluate(given, file, metrics="mcc", variables="mass", intervals=False)["mcc"]
        assert score.value == approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("labels", "takes_sequences", "message"),
    [((), True, "which it has not declared"), (("actions",), False, "takes_sequences")],
)
def test_an_encoder_gets_actions_only_if_they_are_declared(file, labels, takes_sequences, message):
    def encode(vectors, actions):
        return vectors

    encode.takes_sequences = takes_sequences
    with pytest.raises(identbox.IdentboxError, match=message):
        identbox.baseline(identbox.supervision(*labels)(lambda train, seed: encode), file)


@pytest.mark.slow
def test_a_module_of_sequences_gets_tensors():
    torch = pytest.importorskip("torch")

    class Brightness(torch.nn.Module):
        takes_sequences = True

        def forward(self, frames, actions):
            return torch.cat([frames.mean(dim=(3, 4)), actions], dim=2)

    sequence = {"steps": 2, "actions": {"turn": {"choices": 2, "policy": "bernoulli(0.5)"}}}
    scm = config({"object_hue": "uniform(-1, 1)"}, scene={"resolution": 32}, sequence=sequence)
    scm["splits"] = {"train": 2, "test": 4}
    file = identbox.generate(scm, "hues.h5", renderer="direct", workers=1, audit=False)
    rows = identbox.load(file, "test")[:]
    expected = np.concatenate([rows["images"].mean(axis=(2, 3)) / 255, rows["actions"]], axis=2)
    learner = identbox.supervision("actions")(lambda train, seed: Brightness())
    assert identbox.baseline(learner, file) == approx(expected, abs=1e-5)
    found = identbox.evaluate(Brightness(), file, 1, "mcc", intervals=False).codes
    assert found == approx(expected[:, 1], abs=1e-5)


@pytest.mark.slow
def test_a_suite_scores_the_mass_and_predictions_from_declared_actions(tmp_path):
    def learner(train, seed, keys=("vectors",)):
        def encode(batch):
            return batch

        def predict(row, do):
            assert tuple(row) == keys and do == {"mass": {"value": 9, "when": "step >= 2"}}
            return row["vectors"]

        encode.predict = predict
        return encode

    @identbox.supervision("actions", "reward")
    def informed(train, seed):
        return learner(train, seed, ("vectors", "actions"))

    run = {"scm": cart(), "learners": [scales, learner, informed], "metrics": ["mcc"], "variables": ["mass"]}
    run["counterfactual"] = {"mass": {"value": 9, "when": "step >= 2"}}
    frame = identbox.bench({"seeds": [1], "runs": [run]}, tmp_path, workers=1).set_index(
        ["metric", "learner"]
    )
    masses, twins = frame.loc["mcc"], frame.loc["counterfactual"]
    assert masses.value["scales"] > 0.99 and masses.value["learner"] < 0.3
    assert masses.supervision.tolist() == ["actions", "none", "actions, reward"]
    assert twins.value["learner"] == twins.value["informed"] == approx(twins.raw["informed"])


@pytest.mark.slow
def test_contacts_and_velocities_are_withheld_and_a_stream_allows_for_rounding(monkeypatch):
    from support import world

    from identbox.scenes.teapot.physics.rigid_body import RigidBody

    scm = world(steps=3) | {"splits": {"train": 2, "test": 1}}
    file, step, seen = (
        identbox.generate(scm, "a.h5", renderer="direct", workers=1, audit=False),
        RigidBody.step,
        [],
    )
    for labels in ((), ("contacts",)):
        learner = lambda train, seed: seen.append(train) or (lambda batch: batch[:, 0, 0])  # noqa: E731
        identbox.baseline(identbox.supervision(*labels)(learner), file)
    assert [list(train.stream(1)[0]) for train in seen[1:]] == [["images", "contacts"]]

    def shifted(self, values):
        return (found := step(self, values)) | {"pos_x": found["pos_x"] + error}

    monkeypatch.setattr(RigidBody, "step", shifted)
    error = 0.01
    with pytest.raises(identbox.InputError, match="no longer gives its latents"):
        seen[0].stream(1)
    error = 1e-7
    assert list(seen[0].stream(1)[0]) == ["images"]
