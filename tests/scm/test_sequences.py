import numpy as np
import pytest
from scipy import stats
from support import config, refusal

import identbox
from identbox.config.loader import load_config
from identbox.scm.sampling import reusing_first_rows, sample_rows

START = {"z0": "normal(0, 1)", "z1": "z0", "z2": "uniform(0, 1)"}
TRANSITION = {"z1": "z0 + prev.z1", "z0": "normal(0.5 * prev.z0, 1)"}


def sample_sequence(intervene=None, **options):
    sequence = {"steps": 5, "transition": TRANSITION, "intervene": intervene}
    sample = identbox.sample(config(START, 3000, sequence=sequence), **options)
    return *sample.values.transpose(2, 0, 1), sample


def test_steps_follow_the_transition_with_fresh_noise():
    z0, z1, z2, sample = sample_sequence()
    assert sample.views == ["t0", "t1", "t2", "t3", "t4"]
    np.testing.assert_allclose(np.cov((z0[:, 1:] - 0.5 * z0[:, :-1]).T), np.eye(4), atol=0.1)
    np.testing.assert_allclose(z1, np.cumsum(z0, axis=1), atol=1e-12)
    assert (z2 == z2[:, :1]).all()


def test_an_intervention_reaches_children_and_the_next_step():
    z0, z1, _, sample = sample_sequence({"targets": ["z0"], "probability": 0.3, "value": 100})
    hit = sample.targets[:, :, 0]
    assert not hit[:, 0].any()
    assert hit[:, 1:].mean(axis=0) == pytest.approx([0.3] * 4, abs=0.03)
    assert ((z0 == 100) == hit).all()
    assert z0[:, 2][hit[:, 1] & ~hit[:, 2]].mean() == pytest.approx(50, abs=0.2)
    np.testing.assert_allclose(z1, np.cumsum(z0, axis=1), atol=1e-9)


def test_the_default_is_a_redraw_from_the_transition_or_else_the_model():
    plain = sample_sequence()[0]
    z0, _, z2, sample = sample_sequence({"targets": ["z0", "z2"]})
    hit = sample.targets[:, 1, 0]
    assert ((z0[:, 1] != plain[:, 1]) == hit).all()
    assert stats.kstest((z0[:, 1] - 0.5 * z0[:, 0])[hit], "norm").pvalue > 1e-3
    assert ((np.diff(z2) != 0) == sample.targets[:, 1:, 2]).all()


def test_do_holds_at_every_step_and_a_shift_does_not_pile_up():
    z0, _, z2, sample = sample_sequence({"targets": ["z0"], "value": 100}, do=["z0=2", "z2=z2 + 10"])
    assert (z0 == 2).all()
    np.testing.assert_allclose(z2, sample_sequence()[2] + 10)
    assert sample.targets[:, :, [0, 2]].all()


def test_a_same_step_cycle_is_refused():
    message = refusal(config(START, sequence={"steps": 2, "transition": {"z0": "z0 + 1"}}))
    assert "z0 -> z0" in message and "prev.x" in message


def test_views_and_a_sequence_exclude_each_other():
    assert "either 'views' or a 'sequence'" in refusal(config(START, sequence={"steps": 2}, views={"a": {}}))


def test_the_quick_evaluation_gives_the_same_bits_and_the_same_errors(monkeypatch):
    transition = {
        "z0": "wrap(normal(prev.z0, 0.5)) if bernoulli(0.7) else truncnormal(prev.z1, 1)",
        "z1": "log(prev.z0) if 0 < prev.z0 < 1 else [1, -0.0, 2][categorical([1, 1, 1])]",
        "z2": "tanh(norm([prev.z2, z0 - 1]) * sum([z1, -0.0, 0.3 * z0])) + norm([normal(0, 1), z0])",
        "z3": "-norm([z0, 0.1 * prev.z3, 2]) + sum([z1, -0.0])",
    }
    sequence = {"steps": 6, "transition": transition, "intervene": {"targets": ["z0"], "probability": 0.3}}
    scm = config({"z0..z3": "uniform(-1, 1)"}, 50, sequence=sequence)
    broken = {"sequence.transition.z1": "tanh(1 / floor(prev.z0))"}
    quick = identbox.sample(scm).values.tobytes(), refusal(scm, overrides=broken)
    monkeypatch.setattr("identbox.scm.unchecked.MAX_ROWS", 0)
    assert quick == (identbox.sample(scm).values.tobytes(), refusal(scm, overrides=broken))


def test_reused_first_rows_are_the_same_rows():
    sequence = {"steps": 3, "transition": {"z0": "normal(prev.z0, 1)"}}
    model = load_config(config({"z0": "normal(0, 1)"}, sequence=sequence)).model
    expected = sample_rows(model, model.splits["train"], 0, 9)["latents"]
    with reusing_first_rows():
        for count in (5, 3, 9):
            assert (sample_rows(model, model.splits["train"], 0, count)["latents"] == expected[:count]).all()
