"""What an earlier version of the renderer wrote, met by this one."""

import shutil

import h5py
import numpy as np
import pytest
from support import ROOT, config, run_cli

import identbox
from identbox.dataset.rerender import _ACROSS_VERSIONS, observations_match
from identbox.rendering.in_process import InProcessPool
from identbox.scenes.teapot import direct


@pytest.mark.slow
def test_verify_names_both_versions_and_still_compares():
    shutil.copy(ROOT / "tests/release/0.1.0/teapots.h5", ".")
    result = run_cli("verify", "teapots.h5", "--rerender", 3)
    said = " ".join((result.stdout + result.stderr).split())
    assert result.exit_code == 0 and "3 of its rows match" in said
    assert f"rendered by direct 1, and is compared with {direct.VERSION}" in said


def test_an_image_of_another_row_is_still_noticed():
    with h5py.File(ROOT / "tests/release/0.1.0/teapots.h5") as file:
        images = file["train/images"][:]
    assert not observations_match("images", images[:1], images[1:], _ACROSS_VERSIONS)


def test_a_highlight_that_another_version_misses_in_a_small_image_is_no_damage():
    stored = np.zeros((1, 1, 32, 32, 3), np.uint8)
    fresh = stored.copy()
    fresh[0, 0, 10, 10:12] = 120
    assert observations_match("images", stored, fresh, _ACROSS_VERSIONS)
    assert not observations_match("images", stored, fresh)


@pytest.mark.slow
def test_a_run_that_an_earlier_version_began_is_not_resumed(monkeypatch):
    scm = config({"pos_x": "uniform(-1, 1)"}, 4, {"resolution": 32})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(direct, "VERSION", "1")
        patch.setattr(InProcessPool, "run", interrupt)
        identbox.generate(scm, "a.h5", renderer="direct", workers=1)
    with pytest.raises(identbox.InputError, match=f"its renderer version is 1, not {direct.VERSION}"):
        identbox.generate(scm, "a.h5", renderer="direct", workers=1)


def interrupt(*_):
    raise KeyboardInterrupt
