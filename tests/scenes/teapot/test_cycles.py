"""Real pixels from the real bpy."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import psnr, reference_set, run_cli

import identbox
from identbox.rendering import blender


def command(*arguments, **environment):
    return subprocess.run(
        [sys.executable, "-m", "identbox", *map(str, arguments)],
        capture_output=True,
        text=True,
        env={**os.environ, **environment},
    )


@pytest.mark.blender
@pytest.mark.parametrize("references", ["cycles", "cycles_fresh"])
def test_standard_quality_matches_converged_renders(references):
    table, expected, masks = reference_set(references)
    images = identbox.render(table, renderer="blender")
    whole = [psnr(a, b) for a, b in zip(images, expected, strict=True)]
    on_object = [psnr(a[mask], b[mask]) for a, b, mask in zip(images, expected, masks, strict=True)]
    assert np.mean(whole) >= 42.5
    assert min(whole) >= 39
    assert np.mean(on_object) >= 34


@pytest.mark.blender
def test_the_main_job_is_quiet_and_its_images_depend_on_their_factors_alone():
    Path("random.py").write_text("raise SystemExit('a worker imported this')")
    script = Path(sys.executable).with_name("identbox")
    options = ["--scm", "hues_content.yaml", "-n", "3", "--resolution", "64", "--workers", "2"]
    result = subprocess.run([script, "generate", *options], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "hues_content.h5\n")
    assert all(
        line.startswith(("10 views, with Blender", "Rendering [", "Merging ["))
        for line in result.stderr.splitlines()
    )
    data = identbox.load("hues_content.h5")
    assert (data.metadata.renderer, data.metadata.view_materials) == ("blender", ("metal", "rubber"))
    # Another order, another history and another number of threads.
    table = data.latents.assign(material=["metal", "rubber"] * 3)[::-1]
    again = identbox.render(table, {"resolution": 64}, renderer="blender", workers=1)
    assert (again[::-1] == data.array("images").reshape(6, 64, 64, 3)).all()


@pytest.mark.blender
def test_the_qualities_rank_and_the_direct_renderer_agrees_under_the_published_hue_map():
    table, scene = (
        {"object_hue": -0.2, "spot_hue": -0.5, "rot_x": 0.2},
        {"resolution": 32, "hue_map": "published"},
    )
    best, draft = (
        identbox.render(table, scene, renderer="blender", quality=q) for q in ("published", "draft")
    )
    direct = identbox.render(table, scene, renderer="direct")
    assert 28 < psnr(draft, best) < psnr(direct, best)
    assert psnr(direct, best) > 38
    red, _, blue = best[0, 11, 16]
    assert red > 150 and blue < 40  # the wheel would give pink


@pytest.mark.blender
def test_doctor_lists_devices_and_an_absent_one_is_refused():
    report = json.loads(run_cli("doctor", "--json").stdout)
    assert report["devices"]["cpu"] and not report["errors"] and not report["missing_libraries"]
    assert set(report["cpu_seconds"]) == {"blender", "direct"}
    absent = next(kind for kind in ("cuda", "metal") if kind not in report["devices"])
    result = run_cli("generate", "--scm", "hues_content", "--device", absent)
    assert result.exit_code == 2
    assert f"--device {absent}: Blender finds no such device" in result.stderr
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_a_blender_that_does_not_load_is_an_error_and_no_fallback(tmp_path):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "bpy.py").write_text(
        "raise ImportError('libXi.so.6: cannot open shared object file')"
    )
    result = command("generate", "--scm", "hues_content", "--workers", 1, PYTHONPATH=str(tmp_path / "broken"))
    assert result.returncode == 1
    assert "Blender is installed but does not load: libXi.so.6" in result.stderr
    assert "Traceback" not in result.stderr
    assert not list(Path().glob("hues*"))


@pytest.mark.skipif(sys.platform != "linux", reason="the list is of Linux libraries")
def test_every_missing_library_is_named_with_its_package(monkeypatch):
    monkeypatch.setattr(
        blender, "_SYSTEM_LIBRARIES", {"libabsent.so.1": "one", "libc.so.6": "libc6", "libgone.so.2": "two"}
    )
    assert blender.install_line(blender.missing_libraries()) == "sudo apt-get install one two"


@pytest.mark.slow
def test_without_blender_auto_is_direct_and_says_so(monkeypatch):
    monkeypatch.setattr(blender, "blender_version", lambda: None)
    job = ("generate", "--scm", "hues_content", "-n", 1, "--resolution", 32, "--workers", 1)
    assert "needs Blender, which is not installed" in run_cli(*job, "--device", "cuda").stderr
    assert "Blender is not installed, so the direct renderer is used." in run_cli(*job).stderr
    assert identbox.load("hues_content.h5").metadata.renderer == "direct"


@pytest.mark.blender
def test_a_long_blender_run_mentions_the_direct_renderer():
    options = ("--scm", "hues_positions_rotations", "--resolution", 32, "--workers", 1, "--dry-run")
    assert "--renderer direct would take about" in run_cli("generate", *options).stdout


@pytest.mark.blender
def test_images_with_and_without_a_detail_box_do_not_depend_on_those_before():
    # The first two have a box, which is partly and wholly out of frame. The others have none.
    table = pd.DataFrame({"pos_y": [0.3, 1, 0, 0], "pos_z": [0, 0, 0, -1], "camera_azimuth": [0, 0, 0.2, 0]})
    scene = {"ranges": {"pos_y": [-20, 20], "pos_z": [-5, 5]}}
    forwards, backwards = (
        identbox.render(rows, scene, renderer="blender", quality="draft", workers=1)
        for rows in (table, table[::-1])
    )
    assert (forwards == backwards[::-1]).all()
    direct = identbox.render(table, scene, renderer="direct")
    assert min(map(psnr, forwards, direct)) > 37
