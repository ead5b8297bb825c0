"""Steps after an episode's end repeat its last state, and must not raise a score."""

import numpy as np
import pytest
from pytest import approx
from support import config, world

import identbox

# Episodes end after a few of their 20 steps.
SEQUENCE = {"steps": 20, "transition": {"z0": "normal(0, 1)"}, "terminated": "bernoulli(0.3)"}
SCM = config({"z0": "normal(0, 1)"}, scene={"type": "linear", "dim": 1}, sequence=SEQUENCE)
SCM["splits"] = {"train": 150, "test": 150}


def right_only_when_held(data):
    """Return codes that are exact after the end, and noise before."""
    held = np.pad(data.terminated, ((0, 0), (1, 0)))[:, :-1, None]
    return np.where(held, data.values, np.random.default_rng(len(held)).normal(size=held.shape))


@pytest.mark.parametrize("window", [None, 3])
def test_codes_that_are_right_only_after_the_end_score_as_noise(window):
    data, sample = identbox.stream(SCM, window=window), identbox.sample(SCM)
    steps = np.arange(21 - window)[:, None] + np.arange(window) if window else np.arange(20)
    codes, exact = (
        each[:, steps].reshape(len(data), -1, 1) for each in (right_only_when_held(sample), sample.values)
    )
    assert np.corrcoef(codes.ravel(), exact.ravel())[0, 1] > 0.7
    result = identbox.evaluate(codes, data, "all", "mcc", intervals=False)
    assert result["mcc"].value < 0.15 and "after their episode's end" in " ".join(result.notes)
    result = identbox.evaluate(exact, data, "all", "mcc", intervals=False, raw=not window)
    assert result["mcc"].value == approx(1) and (window or result["mcc"].raw == approx(1))


def test_frozen_probes_are_fitted_without_held_steps():
    train, test = (identbox.sample(SCM, split) for split in SCM["splits"])
    flipped = np.where(right_only_when_held(train) == train.values, -train.values, train.values)
    options = {"fit_split": train, "fit_codes": flipped, "intervals": False}
    assert identbox.evaluate(test.values, test, "all", "r2", **options)["r2"].value == approx(1, abs=1e-3)


def test_one_late_step_scores_each_last_state_once():
    sample = identbox.sample(SCM)
    result = identbox.evaluate(sample.values, sample, 19, "mcc", intervals=False)
    assert np.array_equal(result.truth.values, sample.values[:, 19]) and "end before 't19'" in result.notes[0]


def test_a_prediction_is_scored_up_to_its_twins_end():
    do = {"z0": {"value": "z0 + 1", "when": "step >= 1"}}
    twins = identbox.stream(SCM, "test", n=8, do=do)[:]
    held = np.pad(twins["terminated"], ((0, 0), (1, 0)))[:, :-1, None]
    score = identbox.evaluate_counterfactuals(twins["vectors"] + ~held, SCM, do, n=8, inverse_rows=0)
    assert score.error == approx(1)
    score = identbox.evaluate_counterfactuals(twins["vectors"] + held, SCM, do, n=8, inverse_rows=100)
    assert score.error == 0 and score.targets.value == approx(score.targets.ceiling)


def test_a_note_names_the_factors_that_a_simulation_only_jitters():
    sample = identbox.sample(world(steps=4))
    notes = identbox.evaluate(sample.values, sample, "all", "mcc", intervals=False).notes
    [note] = [note for note in notes if "The dynamics moves these" in note]
    assert "rot_y" in note and "pos_x" not in note
