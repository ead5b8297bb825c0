"""The bundled worlds, and `rigid_body` as a config uses it."""

import warnings

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_array_equal

import identbox
from identbox.analysis.audit import Audit, Finding
from identbox.common.errors import ConfigError, IdentboxWarning
from identbox.config.loader import load_config
from identbox.generation import auditing
from identbox.rendering.renderer import quickest_renderer


def variables(sample):
    columns = np.concatenate([sample.values, sample.hidden], axis=2).transpose(2, 0, 1)
    return dict(zip([*sample.factors, *sample.hidden_names], columns, strict=True))


@pytest.mark.slow
def test_a_heavier_cube_changes_no_frame_before_the_ball_hits_it():
    short = {"sequence.steps": 9, "scene.resolution": 32}
    factual, twin = (
        identbox.stream("collision", n=2, overrides=short, do=do) for do in (None, {"mass_1": 6})
    )
    for row in range(2):
        hit = factual[row]["contacts"][:, 1, 2].argmax()
        assert hit > 1
        for name in ("images", "latents"):
            assert_array_equal(twin[row][name][:hit], factual[row][name][:hit])
        assert (twin[row]["latents"][hit] != factual[row]["latents"][hit]).any()
        assert (twin[row]["images"][-1] != factual[row]["images"][-1]).any()


@pytest.mark.parametrize("name", ["collision", "drop", "stack", "pushing"])
def test_a_bundled_world_is_an_environment_without_warnings(name):
    with warnings.catch_warnings(action="error"):
        check_env(identbox.make_env(name, resolution=32), skip_render_check=True)


def test_a_run_warns_of_no_turn_that_a_dynamics_makes(monkeypatch):
    found = [
        ("invisible", "rot_x_0"),
        ("aliased", "rot_z_1"),
        ("invisible", "pos_x_0"),
        ("aliased", "spot_hue"),
    ]
    findings = {Finding(kind, name, 1, name, (name,)): None for kind, name in found}
    monkeypatch.setattr(auditing, "try_audit", lambda *_, **__: Audit(findings, 0, [], {}))
    config = load_config("collision")
    with (
        pytest.warns(IdentboxWarning) as caught,
        auditing.run_audit(config, quickest_renderer(config.scene), False),
    ):
        pass
    assert [str(warning.message) for warning in caught] == ["pos_x_0", "spot_hue"]


def test_a_range_that_holds_a_body_in_the_air_is_warned_of():
    def load(scene=None, **sections):
        sequence = {"steps": 2, "dynamics": "rigid_body"}
        load_config({"scene": scene or {}, "splits": {"train": 1}, "sequence": sequence, **sections})

    with pytest.warns(IdentboxWarning, match=r"write 'scene: {ranges: {pos_z: \[-6.7, 2\]}}'"):
        load()
    small = {"shapes": ["cube"], "object_scale": 0.5, "ranges": {"pos_z": [-6, 0]}}
    with pytest.warns(IdentboxWarning, match="in the air"):
        load(small, model={"object_size": "uniform(-1, 1)"})
    with warnings.catch_warnings(action="error"):
        load(small)
        load({"ranges": {"pos_z": [-6.7, 2]}})
        load(hidden={"gravity": 0})


def test_a_cause_without_its_objects_number_is_warned_of_even_if_something_reads_it():
    config = {"extends": "drop", "model": {"object_hue_0": "mass - 1"}, "hidden": {"mass": "uniform(1, 2)"}}
    with pytest.warns(IdentboxWarning, match="does not read 'mass'.\n  Did you mean 'mass_0'"):
        load_config(config)
    with warnings.catch_warnings(action="error"):
        load_config(config | {"hidden": config["hidden"] | {"mass_1": "mass"}})


def test_the_stack_topples_only_under_a_heavy_cube():
    light, heavy = (variables(identbox.sample("stack", n=2, do={"mass_2": mass})) for mass in (0.2, 4))
    assert np.ptp(light["pos_z_2"], axis=1).max() == 0
    assert (heavy["pos_z_2"][:, -1] < heavy["pos_z_1"][:, 0]).all()


def test_the_dropped_ball_bounces_by_its_labels():
    sample = identbox.sample("drop", n=3, overrides={"sequence.steps": 16})
    value, after = variables(sample), (np.arange(3), sample.contacts[:, :, 0, 1].argmax(axis=1))
    # From the ball's lowest position, in scene units.
    height = -3.25 + 3.25 * value["pos_z_0"] + 4.442117 * (1.5 - 0.25)
    energy = value["gravity"] * height + value["velocity_z_0"] ** 2 / 2
    assert_allclose(np.sqrt(energy[after] / energy[:, 0]), value["restitution_0"][:, 0], atol=0.01)


def test_an_action_is_the_force_on_the_way_to_its_step():
    config = {"extends": "pushing", "hidden": {"friction_0": 0, "mass_0": 0.25}, "sequence": {"steps": 3}}
    sample = identbox.sample(config, n=4, do={"pos_z_1": 1, "force_y_0": 0})
    force = sample.actions[:, 1:, sample.action_names.index("force_x_0")]
    free = abs(variables(sample)["pos_x_0"][:, 0]) < 0.9
    assert free.any()
    assert_allclose(np.diff(variables(sample)["velocity_x_0"])[free], force[free] / 0.25 / 12, atol=1e-6)


def test_an_intervention_reaches_the_next_step():
    kick = {"velocity_z_1": {"value": 5, "when": "step == 1"}}
    value = variables(identbox.sample("collision", n=1, overrides={"sequence.steps": 3}, do=kick))
    assert_allclose(value["velocity_z_1"][0], [0, 5, 5 - 9.81 / 12], atol=1e-9)


@pytest.mark.parametrize(
    ("do", "message"),
    [
        ({"pos_y_0": {"value": 0.1, "when": "step == 1"}}, "objects 0 and 1 start inside each other in"),
        ({"pos_y_0": {"value": 0.1, "when": "step == 2"}}, "objects 0 and 1 start inside each other in"),
        ({"object_size_1": {"value": 0.2, "when": "step == 1"}}, "object 1 starts inside the floor in"),
        ({"mass_1": "normal(0, 1)"}, "'mass_1' is not positive in"),
        ({"velocity_y_0": 1e9}, "the simulation diverges, because object 0 moves too fast"),
    ],
)
def test_impossible_rows_are_errors(do, message):
    with pytest.raises(ConfigError, match=message) as error:
        identbox.sample("collision", n=6, overrides={"sequence.steps": 3}, do=do)
    assert len(error.value.problems) == 1
