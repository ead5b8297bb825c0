"""The teapot scene's mesh, hue maps and ranges."""

import numpy as np
import pytest

import identbox
from identbox.scenes.teapot.meshes import teapot_mesh
from identbox.scenes.teapot.scene import TeapotScene
from identbox.scenes.teapot.stage import hue_to_rgb, stage


def test_the_teapot_has_the_published_size_and_faces_outward():
    mesh = teapot_mesh()
    assert (len(mesh.vertices), len(mesh.triangles)) == (3241, 6320)
    assert np.ptp(mesh.vertices, axis=0).max() == pytest.approx(stage().object_size, abs=1e-6)
    directed = np.stack([mesh.triangles, np.roll(mesh.triangles, 1, axis=1)], axis=-1).reshape(-1, 2)
    assert len(np.unique(directed, axis=0)) == len(directed)
    assert np.linalg.det(mesh.vertices[mesh.triangles]).sum() > 0


def test_the_published_hue_map_has_its_defect_and_the_wheel_has_not():
    hues = [-59, -30, -1]
    assert {hue_to_rgb(hue, 1, "published") for hue in hues} == {(1, 0, 0)}
    assert {hue_to_rgb(hue - 120, 1, "published") for hue in hues} == {(0, 0, 1)}
    assert len({hue_to_rgb(hue, 1, "wheel") for hue in range(-180, 180)}) == 360


def test_both_ends_of_a_circular_factor_give_one_state():
    scene = TeapotScene()
    low, high = ([end if factor.circular else 0 for factor in scene.factors] for end in (-1, 1))
    assert sum(high) == 8
    assert scene.state(low) == scene.state(high)


def test_ranges_rescale_a_factor_and_can_end_its_circularity():
    scene = TeapotScene(ranges={"rot_x": (0, 90), "pos_x": (1, 2), "rot_z": (0, 360)})
    (teapot,) = scene.state([1, 0, 0, 1, 0, -1, *[0] * 10]).objects
    assert (teapot.location[0], teapot.euler) == (2, (np.pi / 2, 0, 0))
    assert [factor.circular for factor in scene.factors[3:6]] == [False, True, True]


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        ({"pos_x": [0, 1.01]}, {}, "pos_x is 1.01 in row 1"),
        ({"pos_x": [np.nan]}, {}, "finite"),
        ({"posx": [0]}, {}, "Did you mean 'pos_x'"),
        ({"pos_x": [0], "pos_y": [0, 0]}, {}, "differ in length"),
        ({"pos_x": ["left"]}, {}, "must hold numbers"),
        ({"pos_x": [0]}, {"material": "wood"}, "material: it cannot be 'wood'"),
        ({"pos_x": [0]}, {"scene": {"resolution": 3}}, "from 32"),
        ({"pos_x": [0]}, {"quality": "best"}, "--quality"),
        ([[0.0]], {}, "DataFrame or a dict"),
    ],
)
def test_render_refuses_a_wrong_table(table, options, cause):
    with pytest.raises(identbox.InputError, match=cause):
        identbox.render(table, **options)
