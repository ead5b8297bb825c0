"""`evaluate_counterfactuals`, and `identbox counterfactuals`."""

import json
import math
from functools import partial

import numpy as np
import pytest
from pytest import approx
from support import run_cli

import identbox
from identbox import IdentboxWarning, InputError
from identbox.config.overrides import Overrides
from identbox.scoring.counterfactuals.twins import Twins

CHAIN = {
    "scene": {"type": "linear", "dim": 3},
    "splits": {"test": 100},
    "model": {"z0": "normal(0, 1)", "z1": "z0 + normal(0, 1)", "z2": "z1 + normal(0, 1)"},
    "views": {"a": {}, "b": {"set": {"z2": "normal(0, 1)"}}},
}
BALLS = {
    "scene": {"type": "balls", "resolution": 32},
    "splits": {"test": 12},
    "model": {"x0": "uniform(0.2, 0.8)", "y0": "x0 + uniform(-0.05, 0.05)"},
}
evaluate = partial(identbox.evaluate_counterfactuals, inverse_rows=60)


def twins(config, do, n, name="vectors"):
    return identbox.stream(config, "test", n, do=do).array(name)


def test_errors_follow_their_definition():
    do = {"z1": 2}
    before, after = (twins(CHAIN, each, 10, "latents") for each in ({}, do))
    for fraction in (0, 0.25, 1):
        rest = iter(twins(CHAIN, do, 10))

        def predict(row, asked, fraction=fraction, rest=rest):
            assert asked == do
            row["vectors"] += fraction * (next(rest) - row["vectors"])
            return row

        score = evaluate(predict, CHAIN, do, 10)
        assert (float(score), *score.interval) == approx([1 - fraction] * 3, abs=1e-5)
        assert score.error == approx(score.per_row.mean())
        assert [score.targets.factors, score.descendants.factors, score.rest.factors] == [
            ["z1"],
            ["z2"],
            ["z0"],
        ]
        for group in (score.targets, score.descendants, score.rest, score.overall):
            assert (group.value, group.ceiling) == approx(((1 - fraction) * group.floor, 0), abs=0.01)
            assert group.interval[0] <= group.value <= group.interval[1]
    # The unit is the mean distance from the median, which is about 1 here.
    assert score.targets.floor == approx(abs(after - before)[..., 1].mean(), rel=0.35)
    assert "descendants" in score._repr_html_() and json.dumps(score.to_dict())


def test_constant_permuted_and_entangled_predictions_are_bad():
    true = twins(CHAIN, {"z1": 2}, 30)
    for predictions in (0 * true, true[::-1], true[..., ::-1]):
        score = evaluate(predictions, CHAIN, {"z1": 2}, 30)
        assert score.rest.interval[0] > 0.3 and score.overall.value > 0.5


@pytest.mark.slow
def test_a_bright_perfect_model_beats_one_that_ignores_the_child():
    do, score = {"x0": 0.5}, partial(evaluate, inverse_rows=600)
    latents = twins(BALLS, {}, 12, "latents")[:, 0]
    table = {"x0": np.full(12, 0.5), "y0": latents[:, 1]}
    childless = twins({"scene": BALLS["scene"], "splits": {"test": {"table": table}}}, {}, 12, "images")
    bright, wrong = (score(each, BALLS, do, 12) for each in (twins(BALLS, do, 12, "images") + 4.0, childless))
    assert bright.overall.interval[1] < wrong.overall.interval[0]
    assert wrong.descendants.value == approx(wrong.descendants.floor, rel=0.15)
    assert bright.descendants.value < wrong.descendants.value / 4


def test_a_factor_that_does_not_show_is_not_scored():
    config = {
        "scene": "none",
        "splits": {"test": 10},
        "model": {"a": "normal(0, 1)", "b": "a + normal(0, 0.01)", "c": "normal(0, 1)"},
        "modalities": {"seen": {"type": "linear", "dim": 2, "inputs": ["a", "c"]}},
    }
    score = evaluate(twins(config, {"a": 1}, 10, "seen"), config, {"a": 1}, 10, inverse_rows=300)
    assert math.isnan(score.per_factor["b"]) and math.isnan(score.descendants.value)
    assert math.isnan(score.overall.value) and "cannot read them from 'seen': b" in score.notes[0]


def test_an_empty_do_scores_reconstructions():
    score = evaluate(lambda row, do: row, CHAIN, {}, 5)
    assert (score.error, score.targets.factors, score.rest.factors) == (0, [], ["z0", "z1", "z2"])
    assert score.overall.value == approx(0, abs=0.01) and math.isnan(score.relative)


@pytest.mark.filterwarnings("ignore:.*selects its rows before")
def test_a_stochastic_do_arrives_as_its_drawn_value():
    # The only view moves the target, and the condition depends on that.
    config = CHAIN | {"views": {"a": {"perturb": {"offsets": [{"z1": 1}]}}}}
    config["splits"] = {"test": {"size": 10, "where": "z1 > 1"}}
    do, asked = {"z1": "normal(0, 1)", "z0": 3}, []
    evaluate(lambda row, do: asked.append(do) or row, config, do, 8, inverse_rows=0)
    assert asked == [{"z1": approx(z1 - 1), "z0": 3} for z1 in twins(config, do, 8, "latents")[:, 0, 1]]


def test_hidden_targets_and_sequences():
    config = {
        "scene": {"type": "linear", "dim": 3},
        "splits": {"test": 10},
        "hidden": {"push": "normal(0, 1)"},
        "model": {"z0": "normal(0, 1)", "z1": "normal(0, 1)", "z2": "normal(0, 1)"},
        "sequence": {"steps": 3, "transition": {"z0": "prev.z0 + push", "z1": "prev.z0"}},
    }
    do, asked = {"push": "normal(2, 1)"}, []
    score = evaluate(lambda row, do: asked.append(do["push"]) or row, config, do, 6)
    assert np.array_equal(asked, twins(config, do, 6, "hidden")[..., 0])
    assert [score.targets.factors, score.descendants.factors, score.rest.factors] == [
        [],
        ["z0", "z1"],
        ["z2"],
    ]
    assert score.overall.value == score.overall.floor > 0.1 and "push" in score.notes[-1]


def test_mistakes_are_named():
    quick = partial(evaluate, scm=BALLS, do={"x0": 0.5}, n=2, inverse_rows=0)
    with pytest.warns(IdentboxWarning, match="Multiply them by 255"):
        quick(lambda row, do: row["images"][0] / 255)
    for predict, options, message in (
        (lambda row, do: row["latents"], {}, r"Return \[1, 32, 32, 3\]"),
        (np.zeros((3, 32, 32, 3)), {}, r"Give \[2, 1, 32, 32, 3\]"),
        (np.full((2, 32, 32, 3), np.nan), {}, "row 0 has a value that is NaN"),
        ("missing.npy", {}, "is not a file"),
        (lambda row, do: row, {"do": {"x0": "x0"}}, "changes none"),
        (lambda row, do: row, {"split": "tset"}, "no split 'tset'"),
        (lambda row, do: row, {"inverse_rows": 3}, "--inverse-rows"),
    ):
        with pytest.raises(InputError, match=message):
            quick(predict, **options)


def test_the_command_writes_inputs_and_scores_a_file(tmp_path):
    (config := tmp_path / "chain.yaml").write_text(json.dumps(CHAIN))
    command = ("counterfactuals", config, "--do", "z1=normal(0, 2)", "-n", 9, "--inverse-rows", 60)
    assert run_cli(*command, "--inputs", tmp_path / "rows.npz").exit_code == 0
    assert "exists" in run_cli(*command, "--inputs", tmp_path / "rows.npz").output
    with np.load(tmp_path / "rows.npz") as rows:
        assert sorted(rows) == ["do.z1", "vectors"]
        assert np.array_equal(rows["do.z1"], twins(CHAIN, "z1=normal(0, 2)", 9, "latents")[:, 0, 1])
    np.save(tmp_path / "predicted.npy", twins(CHAIN, "z1=normal(0, 2)", 9))
    assert "descendants" in run_cli(*command, "--predictions", tmp_path / "predicted.npy").output
    score = json.loads(run_cli(*command, "--predictions", tmp_path / "predicted.npy", "--json").output)
    assert score["overall"]["value"] == score["overall"]["ceiling"] < 0.01


def test_a_model_gets_the_actions_and_only_the_steps_of_an_intervention():
    config = {
        "scene": {"type": "linear", "dim": 3},
        "splits": {"test": 10},
        "model": {"z0": "normal(0, 1)", "z1": "normal(0, 1)"},
        "sequence": {
            "steps": 4,
            "actions": {"push": {"range": [-1, 1], "policy": "uniform(-1, 1)"}},
            "transition": {"z0": "prev.z0 + push", "z1": "prev.z1 + normal(0, 1)"},
        },
    }
    do = {"z1": {"value": "normal(0, 1)", "when": "step == 2"}, "push": "uniform(0, 1)"}
    inputs = Twins.load(config, do, None, 6, Overrides()).inputs()
    assert np.array_equal(inputs["actions"], twins(config, {}, 6, "actions"))
    assert np.array_equal(inputs["do.push"][:, 1:], twins(config, do, 6, "actions")[:, 1:, 0])
    assert np.array_equal(inputs["do.z1"][:, 2], twins(config, do, 6, "latents")[:, 2, 1])
    assert np.isnan(inputs["do.z1"][:, [0, 1, 3]]).all()
    score = evaluate(twins(config, {"push": 1}, 6), config, {"push": 1}, 6)
    assert score.descendants.factors == ["z0"] and score.relative == 0 and "push" in score.notes[-1]
