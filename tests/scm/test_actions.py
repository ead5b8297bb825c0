"""Actions, rewards, ends, `step` and `when`."""

import numpy as np
import pytest
import yaml
from support import column, config, refusal, run_cli

import identbox
from identbox.config.loader import load_config
from identbox.scm.episodes import Episodes

SEQUENCE = {
    "steps": 8,
    "actions": {
        "push": {"range": [-1, 1], "policy": "truncnormal(-prev.z0, 0.5)"},
        "gear": {"choices": 3},
    },
    "transition": {"z0": "prev.z0 + 0.2 * gear * push + normal(0, 0.01)"},
    "reward": "-abs(z0) + normal(0, 0.1)",
    "terminated": "abs(z0) < 0.1",
}
MODEL = {"z0": "uniform(-1, 1)", "z1": "uniform(1, 2)"}


def world(rows=60, model=MODEL, **changes):
    return config(model, rows, sequence=SEQUENCE | changes)


def test_entry_t_is_what_led_to_step_t_and_the_end_holds():
    sample = identbox.sample(world())
    assert sample.action_names == ["push", "gear"] and set(sample.actions[..., 1].ravel()) == {0, 1, 2}
    assert not (sample.actions[:, 0].any() or sample.reward[:, 0].any() or sample.terminated[:, 0].any())
    z0 = sample.values[..., 0]
    np.testing.assert_allclose(np.diff(z0), 0.2 * sample.actions[:, 1:].prod(axis=2), atol=0.05)
    assert (sample.terminated[:, 1:] == (np.abs(z0[:, 1:]) < 0.1)).all()
    after = sample.terminated[:, :-1]
    assert 0 < after[:, -1].mean() < 1
    assert not (np.diff(z0)[after].any() or sample.reward[:, 1:][after].any())
    assert not sample.actions[:, 1:][after].any() and sample.reward[:, 1:][~after].all()


def test_an_action_is_a_node_whose_policy_do_replaces():
    metadata = identbox.stream(world()).metadata
    assert metadata.transition_graph["push"] == ["prev.z0"] and "push" not in metadata.graph
    assert metadata.transition_graph["z0"] == ["gear", "prev.z0", "push"]
    assert metadata.actions["gear"]["choices"] == 3 and metadata.actions["push"]["range"] == [-1, 1]
    sample = identbox.sample(world(terminated=None), do={"push": "prev.z1 - 1"})
    assert (sample.actions[:, 1:, 0] == sample.values[:, :-1, 1] - 1).all() and not sample.targets.any()
    scm = world() | {"environments": {"idle": {"do": {"push": 0}}}}
    scm["splits"] = {"train": {"size": 3, "environments": "all"}}
    assert identbox.stream(scm).metadata.environment_transition_graphs["idle"]["push"] == []


def complicated():
    """A world with a burn-in, a selection, and environments that need different causal orders."""
    scm = world(model=MODEL | {"z2": 0}, burn_in=2, intervene={"targets": ["z1"], "probability": 0.2})
    scm["environments"] = {
        "a": {"do": {"z1": "z2 + normal(0, 1)"}},
        "b": {"do": {"z2": {"value": "z1 + normal(0, 1)", "when": "bernoulli(0.5)"}}},
        "c": {"do": {"z1": "z2 + normal(0, 2)", "gear": 2}},
    }
    return scm | {"splits": {"train": {"size": 30, "environments": "all", "where": "step > 0 or z0 > 0"}}}


@pytest.mark.parametrize("scm", [world(30), complicated()])
def test_stored_actions_replay_rows_that_restart_at_different_steps(scm):
    stored, model = identbox.stream(scm)[:], load_config(scm).model
    episodes, random = Episodes(model, model.splits["train"]), np.random.default_rng(0)
    state = episodes.start([3, 3, 5, 6, 20, 1])
    for _ in range(20):
        restart = (episodes.steps(state) == 7) | (random.random(6) < 0.15)
        if restart.any():
            state = state.put(restart, episodes.start(random.integers(30, size=restart.sum())))
        rows, steps = state.rows.index, episodes.steps(state) + 1
        state = episodes.advance(state, stored["actions"][rows, steps])
        arrays = episodes.arrays(state)
        assert arrays.keys() == stored.keys() - {"vectors"}
        for name, array in arrays.items():
            assert (
                array == (stored[name][rows] if name == "environment" else stored[name][rows, steps])
            ).all()


def test_other_actions_give_the_counterfactual_and_wrong_ones_an_error():
    twin, model = identbox.sample(world(), do={"push": 0.3, "gear": 1}), load_config(world()).model
    episodes = Episodes(model, model.splits["train"])
    state = first = episodes.start(range(60))
    for step in range(1, 8):
        state = episodes.advance(state, np.tile([0.3, 1], (60, 1)))
        assert (episodes.arrays(state)["latents"] == twin.values[:, step]).all()
    for action, message in (
        ([2, 1], "push must be"),
        ([0, 0.5], "gear must be"),
        ([np.nan, 0], "nan"),
        ([0], "shape"),
    ):
        with pytest.raises(identbox.InputError, match=message):
            episodes.advance(first, [action] * 60)


def test_a_twin_is_equal_until_its_step_and_marks_only_that():
    scm = world(terminated=None, burn_in=3)
    factual, twin = identbox.sample(scm), identbox.sample(scm, do={"z0": {"value": 0.5, "when": "step == 4"}})
    assert (twin.values[:, :4] == factual.values[:, :4]).all() and (column(twin, "z0", 4) == 0.5).all()
    assert twin.targets.sum(axis=(0, 2)).tolist() == [0, 0, 0, 0, 60, 0, 0, 0]
    typed = identbox.sample(scm, do="z0={value: 0.5, when: step == 4}")
    assert (typed.values == twin.values).all() and not twin.actions[:, 0].any()


@pytest.mark.parametrize(
    ("value", "when", "expected"),
    [
        ("5", "step == 2", [1, 1, 5, 5, 5, 5]),
        ("2 * z0", "step >= 2", [1, 1, 2, 2, 2, 2]),
        ("2 * z0", "step == 0", [2] * 6),
        ("z0 + 1", "step == 1 or step == 4", [1, 2, 2, 2, 3, 3]),
        ("step", "z0 == 1", [0, 1, 2, 3, 4, 5]),
    ],
)
def test_a_variable_without_a_transition_keeps_what_when_gave_it(value, when, expected):
    scm = config({"z0": 1, "z1": 0}, 1, sequence={"steps": 6, "transition": {"z1": "z0"}})
    values = identbox.sample(scm, do={"z0": {"value": value, "when": when}}).values[0]
    assert values[:, 0].tolist() == expected and values[1:, 1].tolist() == expected[1:]


@pytest.mark.parametrize("value", ["uniform(3, 4)", "z1 + normal(0, 1)", "balanced(3)"])
@pytest.mark.parametrize("in_environment", [False, True])
def test_with_actions_a_do_draws_once_for_a_variable_without_a_transition(value, in_environment):
    def drawn(scm, name="z1"):
        if in_environment:
            scm["environments"] = {"a": {"do": {name: value}}, "b": {"do": {name: value}}}
            scm["splits"] = {"train": {"size": 30, "environments": "all"}}
        sample = identbox.sample(scm, do=None if in_environment else {name: value})
        return sample.values[..., sample.factors.index(name)]

    once = drawn(world(30, terminated=None))
    assert np.ptp(once[:, 0]) > 0 and not np.ptp(once, axis=1).any()
    assert not np.ptp(drawn(world(30, burn_in=2)), axis=1).any()
    assert np.ptp(drawn(world(30, terminated=None), "z0"), axis=1).any()
    plain = drawn(config(MODEL, 30, sequence={"steps": 8, "transition": {"z0": "prev.z0"}}))
    assert np.ptp(plain, axis=1).any() and (plain[:, 0] == once[:, 0]).all()


@pytest.mark.parametrize("value", ["mvnormal([0, 0], 1)", "normal(0, 1)"])
def test_a_conditional_do_draws_each_time_that_its_condition_begins_to_hold(value):
    scm = config({"z0..z1": 0}, 40, sequence={"steps": 9, "burn_in": 1, "transition": {}})
    sample = identbox.sample(scm, do={"z0..z1": {"value": value, "when": "bernoulli(0.5)"}})
    begins = sample.targets[:, 1:] & ~sample.targets[:, :-1]
    assert begins.any() and ((np.diff(sample.values, axis=1) != 0) == begins).all()


@pytest.mark.parametrize("value", ["5", "z1 + 1", "uniform(3, 4) * z2"])
@pytest.mark.parametrize("burn_in", [0, 2])
def test_an_environment_does_not_undo_a_conditional_do(value, burn_in):
    scm = world(model=MODEL | {"z2": "uniform(1, 2)"}, terminated=None, burn_in=burn_in)
    scm["environments"] = {"a": {"do": {"z1": value}}, "b": {"do": {"z2": 3}}}
    scm["splits"] = {"train": {"size": 12, "environments": "all"}}
    factual = identbox.sample(scm)
    twin = identbox.sample(scm, do={"z1": {"value": "2 * z1", "when": "step == 2 or step == 5"}})
    assert (twin.values[..., 1] == factual.values[..., 1] * [1, 1, 2, 2, 2, 4, 4, 4]).all()
    assert (np.delete(twin.targets == factual.targets, [2, 5], axis=1)).all()


def test_a_condition_that_no_step_meets_is_warned_of():
    with pytest.warns(identbox.IdentboxWarning, match="z0 never acts(.|\n)*0 to 7"):
        load_config(world() | {"do": {"z0": {"value": 1, "when": "step == 8"}}})


def test_when_has_noise_of_its_own_and_works_on_views_and_vectors():
    model, value = {"z0..z1": "normal(0, 1)"}, "mvnormal(z0..z1 * once(uniform(1, 2)), 1)"
    always = identbox.sample(config(model, views={"a": {"do": {"z0..z1": value}}}))
    scm = config(model, views={"a": {"do": {"z0..z1": {"value": value, "when": "bernoulli(0.3)"}}}})
    sample, plain = identbox.sample(scm), identbox.sample(config(model))
    assert (sample.values == np.where(sample.targets, always.values, plain.values)).all()
    assert abs(sample.targets.mean() - 0.3) < 0.03 and abs(sample.values[sample.targets].mean()) < 0.15
    for expand in (False, True):
        again = identbox.sample(yaml.safe_load(load_config(scm, expand=expand).text))
        assert (again.values == sample.values).all()


def test_step_is_no_node_and_yields_to_a_variable_of_that_name():
    scm = config({"z0": "step"}, 1, sequence={"steps": 3, "transition": {"z0": lambda step: 2 * step}})
    assert identbox.sample(scm).values.ravel().tolist() == [0, 2, 4]
    assert identbox.stream(scm).metadata.transition_graph == {"z0": []}
    assert identbox.sample(scm | {"hidden": {"step": 7}}).values.ravel().tolist() == [7, 14, 14]


@pytest.mark.parametrize(
    ("scm", "message"),
    [
        (
            world(actions={"push": {"range": [-1, 1], "policy": "2"}, "gear": {"choices": 1}}),
            "push is not a number from -1 to 1",
        ),
        (world(actions={"push": {}, "gear": {"choices": 1}}), "either 'range' or 'choices'"),
        (world(actions={"push": {"range": [1, 0]}, "gear": {"choices": 1}}), "low below high"),
        (world(actions=SEQUENCE["actions"] | {"z1": {"choices": 2}}), "both an action and a variable"),
        (world(actions={"push": {"range": [-1, 1], "policy": "z0"}, "gear": {"choices": 1}}), "prev.x"),
        (world(model=MODEL | {"z2": "push"}), "'push' is an action"),
        (world(transition={"push": 0}), "'push' is an action"),
        (world() | {"do": {"z0": {"value": 1}}}, "when"),
        (world() | {"do": {"z0": {"value": 1, "wen": 1}}}, "Did you mean 'when'?"),
        (config(MODEL, do={"z0": {"value": 1, "when": "step == 1"}}), "has a 'sequence' can read it"),
        (world() | {"modalities": {"reward": {"type": "mlp", "inputs": ["z0", "z1"]}}}, "called 'reward'"),
        (world() | {"splits": {"train": {"table": np.zeros((2, 8, 2))}}}, "'actions' cannot change"),
    ],
)
def test_mistakes_are_named(scm, message):
    assert message in refusal(scm)


def test_no_theorem_is_claimed_for_conditions_or_actions(tmp_path):
    intervene = {"targets": ["z0", "z1"], "probability": 0.3}
    plain = config(
        MODEL, 20, sequence={"steps": 3, "transition": {"z0": "normal(step, 1)"}, "intervene": intervene}
    )
    for scm in (plain, world(20, intervene=intervene)):
        (tmp_path / "a.yaml").write_text(yaml.safe_dump(scm))
        verdicts = yaml.safe_load(run_cli("check", "a.yaml", "--json").stdout)["verdicts"]
        assert {verdict["status"] for verdict in verdicts} == {"not_analysed"}
