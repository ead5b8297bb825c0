"""The direct renderer's pixels against converged Cycles renders."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scenes.teapot.direct.stagings import MESHES, STAGINGS, Painter, make_object, make_state, torus
from support import psnr, reference_set

import identbox
from identbox.scenes.teapot.meshes import Mesh

CYCLES = Path(__file__).parent / "cycles"


def render_table(table, resolution):
    return identbox.render(table, {"resolution": resolution}, renderer="direct")


@pytest.fixture(scope="module")
def paint():
    return Painter(96)


@pytest.mark.parametrize(
    ("name", "mean", "worst"), [("cycles", 47, 41), ("cycles_fresh", 47, 41), ("cycles_roaming", 48, 42)]
)
def test_teapots_match_cycles(name, mean, worst):
    table, references, masks = reference_set(name)
    pairs = list(zip(render_table(table, 224), references, masks, strict=True))
    whole = [psnr(image, reference) for image, reference, _ in pairs]
    assert np.mean(whole) >= mean
    assert min(whole) >= worst
    assert np.mean([psnr(image[mask], reference[mask]) for image, reference, mask in pairs]) >= 37


def test_fresh_poses_reach_the_promised_figures():
    table, references, masks = reference_set("cycles_fresh")
    pairs = list(zip(render_table(table, 224), references, masks, strict=True))
    whole = [psnr(image, reference) for image, reference, _ in pairs]
    assert np.mean(whole) >= 50.8 and min(whole) >= 45
    assert np.mean([psnr(image[mask], reference[mask]) for image, reference, mask in pairs]) >= 42


@pytest.mark.slow
@pytest.mark.parametrize("resolution", [32, 56, 448, 896])
def test_other_resolutions_show_the_same_light(resolution):
    """Compared in linear light, in blocks so large that the pixel filters' widths hardly matter."""

    def blocks(image):
        encoded = image / 255
        linear = np.where(encoded < 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)
        return linear.reshape(4, len(image) // 4, 4, -1, 3).mean(axis=(1, 3))

    table, references, _ = reference_set("cycles")
    rubber = np.flatnonzero(table["material"] == "rubber")[:3]  # metal's highlights clip
    for image, reference in zip(
        render_table(table.iloc[rubber], resolution), references[rubber], strict=True
    ):
        assert np.abs(blocks(image) - blocks(reference)).mean() < 0.03 * blocks(reference).mean()


@pytest.mark.parametrize("name", STAGINGS)
def test_other_meshes_and_places_match_cycles(paint, name):
    frame, passes = paint(STAGINGS[name]), np.load(CYCLES / f"{name}.npz")
    assert psnr(frame["images"], np.array(Image.open(CYCLES / f"{name}.png"))) >= 42
    agree = frame["masks"] == passes["masks"]
    assert (~agree).sum() <= 1  # a centre may lie on an outline, to within rounding
    np.testing.assert_allclose(frame["depth"][agree], passes["depth"][agree], rtol=1e-4)


@pytest.mark.slow
def test_a_dense_mesh_materials_like_a_plain_one():
    state = make_state(replace(make_object("torus", (1, 0, 2)), mesh=0))
    plain, dense = (Painter(96, meshes=(mesh,))(state)["images"] for mesh in (torus(96, 48), torus(300, 150)))
    assert psnr(dense, plain) >= 42


@pytest.mark.parametrize("name", ["teapot", "torus"])
def test_the_last_bit_of_a_mesh_does_not_move_its_shadows(name):
    """NumPy's sines and powers differ in that bit between processors."""
    mesh, state = MESHES[name], make_state(replace(make_object(name, (1, 0, 2)), mesh=0))
    nudged = mesh.vertices * (1 + np.random.default_rng(0).integers(-1, 2, mesh.vertices.shape) * 2.0**-52)
    own, other = (Painter(224, meshes=(each,))(state) for each in (mesh, Mesh(nudged, mesh.triangles)))
    np.testing.assert_array_equal(other["images"], own["images"])
