"""Depth, unprojected with the stored camera, must land on the scene's known geometry."""

import re
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import run_cli

import identbox
from identbox.dataset.metadata import observed_names

pytestmark = pytest.mark.filterwarnings("error:the audit could not run")
RADIUS, GROUND = 4.442117 / 2, -4.442117
SCENE = {"shapes": ["sphere"], "passes": ["masks", "depth"], "resolution": 32}
CAMERA = dict.fromkeys(["camera_azimuth", "camera_elevation", "camera_distance"], "uniform(-1, 1)")
MODEL = {"pos_x": "uniform(-1, 1)", "pos_y": "uniform(-1, 1)", **CAMERA}


def assert_on_the_geometry(depth, mask, pose, intrinsics, x, y):
    v, u = np.indices(depth.shape)
    seen = depth[..., None] * (np.dstack([u, v, np.ones_like(u)]) @ np.linalg.inv(intrinsics).T)
    points = seen @ pose[:3, :3].T + pose[:3, 3]
    np.testing.assert_allclose(points[(mask == 0) & (depth > 0), 2], GROUND, atol=1e-3)
    distances = np.linalg.norm(points[mask == 1] - [2 * x, 2 * y, RADIUS], axis=1)
    assert len(distances) > 10
    np.testing.assert_allclose(distances, RADIUS, atol=0.02)  # the sphere is a mesh


@pytest.mark.slow
@pytest.mark.parametrize("renderer", ["direct", pytest.param("blender", marks=pytest.mark.blender)])
def test_a_camera_that_moves_with_factors_and_views(renderer):
    views = {"a": {}, "b": {"set": CAMERA}}
    scm = {"scene": SCENE, "model": MODEL, "views": views, "splits": {"train": 2}}
    quality = {"quality": "draft"} if renderer == "blender" else {}
    identbox.generate(scm, "x.h5", renderer=renderer, workers=1, **quality)
    with h5py.File("x.h5") as file:
        intrinsics, train = file.attrs["scene_arrays.camera_intrinsics"], file["train"]
        for at in np.ndindex(2, 2):
            arrays = (train[name][at] for name in ("depth", "masks", "camera_pose"))
            assert_on_the_geometry(*arrays, intrinsics, *train["latents"][at][:2])
        assert observed_names(train, identbox.load("x.h5").metadata) == ["images", "depth", "masks"]
    run_cli("export", "x.h5", "-o", "out", "--workers", 1)
    card = re.sub(r"\\", "", Path("out/README.md").read_text(encoding="utf-8"))
    assert f"| depth | camera_pose | {intrinsics.tolist()} |" in card


def test_a_modality_has_a_camera_of_its_own():
    side = {**SCENE, "type": "teapot", "resolution": 40, "ranges": {"camera_elevation": [60, 90]}}
    data = identbox.stream(
        {"scene": SCENE, "model": MODEL, "modalities": {"side": side}, "splits": {"train": 1}}
    )
    row = {name: array[0] for name, array in data[0].items()}
    for prefix, key in (("", "camera_intrinsics"), ("side_", "side.camera_intrinsics")):
        arrays = (row[prefix + name] for name in ("depth", "masks", "camera_pose"))
        assert_on_the_geometry(*arrays, data.metadata.scene_arrays[key], *row["latents"][:2])
    assert not [name for name in observed_names(row, data.metadata) if "pose" in name]
