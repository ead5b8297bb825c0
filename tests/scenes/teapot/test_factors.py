"""The camera, size, roughness and light factors, as a user meets them."""

import math
from pathlib import Path

import numpy as np
import pytest
from support import config, psnr, refusal

import identbox
from identbox.config.loader import load_config, load_scene
from identbox.dataset.identity import make_observer
from identbox.rendering.observer import render_rows
from identbox.rendering.renderer import RenderSettings
from identbox.scenes.teapot.factors import EXTRA_FACTORS
from identbox.scenes.teapot.stage import stage, stage_edit_tag

SIZE = stage().object_size


def frame(model, **scene):
    scene = {"resolution": 64, "passes": ["masks", "depth"], **scene}
    row = identbox.stream(config(model, 1, scene))[0]
    return {name: row[name][0] for name in ("images", "masks", "depth")}


def names(scene):
    return [factor.name for factor in load_scene(scene).factors]


def test_the_extra_factors_follow_the_others():
    assert names({"shapes": ["mug"]})[9:] == ["background_hue", "shape", *EXTRA_FACTORS]
    assert names({"objects": 2})[14:] == [
        *(
            "spot_angle",
            "spot_hue",
            "background_hue",
            "camera_azimuth",
            "camera_elevation",
            "camera_distance",
        ),
        *("object_size_0", "roughness_0", "object_size_1", "roughness_1", "spot_power"),
    ]


def test_the_stage_file_must_have_the_ranges_of_the_table(monkeypatch):
    monkeypatch.setattr(stage().ranges, "fog", [0, 1], raising=False)
    with pytest.raises(identbox.InputError, match="unknown factor 'fog'"):
        load_scene("teapot")
    monkeypatch.undo()
    monkeypatch.delattr(stage().ranges, "roughness")
    with pytest.raises(identbox.InputError, match="no range for 'roughness'"):
        load_scene("teapot")


def test_at_rest_the_stage_is_the_published_one():
    state = load_scene("teapot").state([0] * 16)
    assert (state.viewpoint.location, state.viewpoint.euler) == ((8, 0, 8), (math.pi / 4, 0, math.pi / 2))
    assert (state.spot_power, state.objects[0].size, state.objects[0].roughness) == (1, 1, 1)
    assert stage_edit_tag() == ""


def test_only_the_azimuth_is_circular():
    factors = load_scene({"ranges": {"spot_power": [1, 361]}}).factors
    assert [factor.name for factor in factors[10:] if factor.circular] == ["camera_azimuth"]


@pytest.mark.parametrize(
    ("azimuth", "elevation", "distance", "size"), [(0.5, -1, 1, -1), (-0.8, 1, -0.5, 0.4)]
)
def test_depth_matches_geometry(azimuth, elevation, distance, size):
    camera = {"camera_azimuth": azimuth, "camera_elevation": elevation, "camera_distance": distance}
    seen = frame({"shape": 0, "pos_y": 0.5, "object_size": size, **camera}, shapes=["sphere"])
    around, up = math.pi * azimuth, math.radians(45 + 30 * elevation)
    back = np.array([math.cos(up) * math.cos(around), math.cos(up) * math.sin(around), math.sin(up)])
    centre = 128**0.5 * (1 + distance / 4) - back @ [0, 1, SIZE / 2]
    nearest = seen["depth"][seen["masks"] == 1].min()
    assert nearest == pytest.approx(centre - SIZE / 2 * (1 + size / 2), abs=0.02)


def test_the_sky_is_black_and_has_no_depth():
    seen = frame({"camera_elevation": -1, "pos_z": 1})
    sky = seen["depth"] == 0
    assert sky[:18, :8].all() and not sky[24:].any() and np.isfinite(seen["depth"]).all()
    assert seen["masks"][:18].any() and not seen["masks"][sky].any()
    assert not seen["images"][:18, :8].any()


@pytest.mark.parametrize("material", ["rubber", "metal"])
def test_a_size_is_the_same_as_a_scaled_mesh(material):
    model = {"rot_x_0": 0.2, "pos_z_0": 0.6, "pos_z_1": -0.6, "pos_y_1": 0.3}
    sized = frame({**model, "object_size_0": -0.6, "object_size_1": -0.6}, objects=2, material=material)
    scaled = frame(model, objects=2, material=material, object_scale=0.7)
    assert psnr(sized["images"], scaled["images"]) > 48
    assert (sized["masks"] != scaled["masks"]).sum() <= 1


def test_roughness_belongs_to_one_object():
    model = {"pos_y_0": -1, "pos_y_1": 1}
    plain, rough = (frame({**model, "roughness_1": x}, objects=2, object_scale=0.6) for x in (0, 1))
    changed = (plain["images"] != rough["images"]).any(axis=2)
    assert changed[plain["masks"] == 2].any() and not changed[:, :32].any()


@pytest.mark.parametrize(
    ("ranges", "cause"),
    [
        ("{object_size: [0, 1]}", "within 0.01 to 10"),
        ("{object_size_1: [1, -1]}", "within 0.01 to 10"),
        ("{roughness: [0, 1]}", "within 0.25 to 1.65"),
        ("{roughness_0: [1, 2]}", "rubber gets no rougher"),
        ("{camera_distance: [0, 1], camera_elevation: [-5, 5]}", "within 0.01 to 10"),
        ("{spot_power: [-1, 1]}", "within 0.001 to 1000"),
        ("{camera_elevation: [0, 91]}", "over the pole"),
        ("{camera_elevation: [-20, 20]}", "at -17 degrees or more"),
        ("{camera_elevation: [-10, 20], camera_distance: [1, 3]}", "into the ground"),
        ("{camera_azimuth_0: [0, 1]}", "Did you mean 'camera_azimuth'?"),
    ],
)
def test_a_range_that_cannot_be_rendered_is_refused_at_its_line(ranges, cause):
    Path("a.yaml").write_text(
        f"scene:\n  objects: 2\n  ranges: {ranges}\nsplits: {{train: 1}}\nmodel: {{pos_x_0: 0}}"
    )
    message = refusal("a.yaml")
    assert cause in message and message.count("a.yaml:") == message.count("a.yaml:3") == 1


def test_a_hidden_variable_keeps_the_name_of_an_added_factor():
    def row(name):
        scm = config({"pos_x": f"{name} / 9"}, 1, {"resolution": 32}, hidden={name: 5})
        return identbox.stream(scm)[0]

    for name in ("roughness", "object_size", "pos_y", "object_hue"):
        np.testing.assert_equal(dict(row(name)), dict(row("other")))
    assert "both a factor of the model and hidden" in refusal(
        config({"roughness": 0}, hidden={"roughness": 0})
    )


def test_the_bundled_cameras_see_one_object():
    row = identbox.stream("two_cameras", resolution=32)[0]
    assert (row["latents"][0, :2] == row["latents"][1, :2]).all()
    assert (row["images"][0] != row["images"][1]).any()


@pytest.mark.blender
def test_both_renderers_agree_up_to_the_ends_of_what_ranges_may_be():
    ranges = {"camera_elevation": [-4, 90], "camera_distance": [0.2, 4], "roughness": [0.25, 1.65]}
    scene = {"objects": 2, "ranges": ranges, "resolution": 96, "passes": ["masks", "depth"]}
    model = {"pos_z_0": 0.8, "pos_z_1": -0.8, "rot_x_0": 0.2, "object_hue_1": 0.5, "spot_power": -0.5}
    model |= {"object_size_0": -0.8, "object_size_1": 0.8, "roughness_0": -1, "roughness_1": 1}
    cameras = [(0.3, -1, -0.5), (0.25, -0.8, 1), (-0.6, 1, -0.4), (1, 0, -0.9), (0.3, -1, -0.5)]
    views = {
        f"v{n}": {
            "material": ("rubber", "metal")[n % 2],
            "set": dict(zip(EXTRA_FACTORS, camera, strict=False)),
        }
        for n, camera in enumerate(cameras)
    }
    scm = config(model | dict.fromkeys(EXTRA_FACTORS[:3], 0), 1, scene, views=views)
    direct, loaded = identbox.stream(scm)[0], load_config(scm)
    # The standard quality's own error is 35 dB in the close-up.
    settings = RenderSettings("blender", "", "nearly converged")
    rendered = render_rows(loaded.scene, make_observer(loaded, "train"), direct["latents"][None], settings, 1)
    blender = {name: array[0] for name, array in rendered.items()}
    agreement = [psnr(a, b) for a, b in zip(blender["images"], direct["images"], strict=True)]
    assert np.mean(agreement) >= 40 and min(agreement) >= 36
    assert (blender["images"][0] == blender["images"][4]).all()
    assert (blender["depth"] == 0).any()
    assert (blender["masks"] == direct["masks"]).mean() > 0.9999
    assert np.isclose(blender["depth"], direct["depth"], rtol=1e-3).mean() > 0.9999
