"""`identbox generate`, on scenes that need no Blender."""

import json
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image
from support import config, peak_memory, run_cli

import identbox
from identbox.config.loader import load_config
from identbox.config.lookup import bundled_configs
from identbox.generation.estimate import typical_estimate
from identbox.rendering.renderer import choose_renderer

pytestmark = pytest.mark.filterwarnings("ignore::identbox.IdentboxWarning")

BALLS = ("generate", "--scm", "sparse_balls", "-n", 12, "--workers", 1)


def files():
    return sorted(str(path) for path in Path().iterdir())


def test_the_command_writes_a_dataset_and_a_sheet_and_then_has_nothing_to_do():
    result = run_cli(*BALLS)
    assert (result.exit_code, result.stdout) == (0, "sparse_balls.h5\n")
    assert "24/24" in result.stderr
    assert files() == ["sparse_balls.h5", "sparse_balls.preview.png"]
    assert Image.open("sparse_balls.preview.png").width > 1000
    truth = identbox.sample("sparse_balls", n=12)
    with h5py.File("sparse_balls.h5") as file:
        assert (file["train/latents"][()] == truth.values).all()
        images = file["train/images"]
        assert (images.chunks, images.compression) == ((1, 1, 64, 64, 3), "gzip")
        assert all(array.fletcher32 for array in file["train"].values())
        assert (images[()].reshape(24, 64, 64, 3) == identbox.render(truth.to_frame(), "balls")).all()
    written = Path("sparse_balls.h5").stat().st_mtime_ns
    assert "nothing to do" in run_cli(*BALLS, "--overwrite").stderr
    assert Path("sparse_balls.h5").stat().st_mtime_ns == written


@pytest.mark.slow
def test_pixels_do_not_depend_on_the_workers():
    one, two = (identbox.load(identbox.generate("sparse_balls", f"{w}.h5", n=300, workers=w)) for w in (1, 2))
    assert (one.array("images") == two.array("images")).all()
    assert one.metadata.fingerprint == two.metadata.fingerprint


def test_another_dataset_is_replaced_only_on_request_and_only_by_a_complete_one():
    command = (*BALLS, "--latents-only")
    run_cli(*command)
    before = Path("sparse_balls.h5").read_bytes()
    refused = run_cli(*command, "--seed", 1)
    assert refused.exit_code == 2
    assert "its seed is 0, not 1" in refused.stderr and "--overwrite" in refused.stderr
    assert run_cli(*command, "--overwrite", "--do", "x0=2").exit_code == 2
    assert Path("sparse_balls.h5").read_bytes() == before
    assert run_cli(*command, "--seed", 1, "--overwrite").exit_code == 0
    assert identbox.load("sparse_balls.h5").metadata.seed == 1
    assert files() == ["sparse_balls.h5"]


@pytest.mark.slow
def test_names_that_differ_in_their_last_part_get_a_sheet_each():
    for name in ("run.v1", "run.v2"):
        run_cli(*BALLS, "-o", name)
    assert files() == ["run.v1", "run.v1.preview.png", "run.v2", "run.v2.preview.png"]


def test_a_file_that_is_no_dataset_is_kept():
    Path("sparse_balls.h5").write_text("my notes")
    assert run_cli(*BALLS).exit_code == 2
    assert Path("sparse_balls.h5").read_text() == "my notes"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--scm", "hues_contnet"], "Did you mean 'hues_content'?"),
        (["-n", "0"], "-n: expected a whole number"),
        (["-n", "1e12"], "free"),
        (["--seed", "abc"], "--seed"),
        (["--resolution", "8"], "--resolution: scene.resolution: expected a value from 32"),
        (["--hue-map", "published"], "--hue-map: unknown key 'hue_map'"),
        (["--do", "x0"], "expected factor=expression"),
        (["--do", "xx0=0.5"], "Did you mean 'x0'?"),
        (["--do", "x0=0.1", "--do", "x0=0.2"], "given twice"),
        (["--do", "x0=normal(0, 1)"], "x0 leaves [0, 1]"),
        (["--workers", "0"], "--workers"),
        (["--renderer", "blender"], "does not render the balls scene"),
        (["--quality", "published"], "has no such recipe"),
        (["--device", "cuda"], "runs on cpu only"),
        (["-o", "mine.yaml"], "ends in .h5"),
        (["-o", "/dev/null/a.h5"], "not a folder"),
        (["-o", "a" * 300], "shorter"),
        (["--seeed", "1"], "--seed"),
    ],
)
def test_a_wrong_option_gets_one_message_and_leaves_nothing(options, cause):
    result = run_cli(*BALLS, *options)
    assert (result.exit_code, result.stdout, files()) == (2, "", [])
    assert cause in result.stderr


def test_a_dry_run_estimates_and_writes_nothing():
    result = run_cli(*BALLS, "-n", 100_000, "--dry-run")
    assert (result.exit_code, files()) == (0, [])
    assert (
        "200,000 views" in result.stdout and "Time: about" in result.stdout and "Disk: about" in result.stdout
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name, path in bundled_configs().items() if path.parent.name == "scm_configs"]
)
def test_every_example_makes_a_file_that_regenerates_from_its_own_config(name):
    first = identbox.generate(name, "out/", n=8, seed=5, latents_only=True)
    Path("again.yaml").write_text(run_cli("info", first, "--config").stdout)
    original, again = identbox.load(first), identbox.load(identbox.generate("again.yaml", latents_only=True))
    assert all((original.array(array) == again.array(array)).all() for array in original.array_names)
    assert original.metadata.fingerprint == again.metadata.fingerprint


def test_the_file_describes_graphs_environments_and_the_do_option():
    path = identbox.generate("shifts", do="pos_z=0.5", latents_only=True)
    about = json.loads(run_cli("info", path, "--json").stdout)
    assert about["splits"] == {
        "train": 64,
        "val": 8,
        "test": 8,
        "test_hard": 8,
        "test_soft": 8,
        "test_shift": 8,
    }
    assert about["environment_names"] == ["observational", "hard", "soft", "shift"]
    assert (about["graph"]["spot_hue"], about["environment_graphs"]["hard"]["spot_hue"]) == (["season"], [])
    assert about["graph"]["pos_z"] == [] and "pos_z: 0.5" in about["config"]
    assert identbox.load(path, "test_hard")[0]["environment"] == 1
    assert "test_shift: 8 rows" in run_cli("info", path).stdout


def test_attributes_may_exceed_64_kb():
    scm = config(
        {"z0..z199": "normal(0, 1)"}, 2, {"type": "mlp", "dim": 200, "layers": 1}, description="x" * 70_000
    )
    scm["views"] = {"a": {"perturb": {"step": 1}}}
    about = identbox.load(identbox.generate(scm, latents_only=True)).metadata
    assert (about.offsets == np.eye(200)).all() and len(about.description) == 70_000


def test_new_copies_a_config_and_never_replaces_a_file():
    assert run_cli("new", "mine").stdout == "mine.yaml\n"
    assert Path("mine.yaml").read_text() == bundled_configs()["hues_content"].read_text()
    assert run_cli("new", "mine", "--from", "sequence").exit_code == 2
    run_cli("new", "whole", "--from", "hues_positions_rotations_causal")
    assert "extends" not in Path("whole.yaml").read_text()
    assert (
        identbox.sample("whole", n=5).values == identbox.sample("hues_positions_rotations_causal", n=5).values
    ).all()


def test_list_names_every_bundled_config():
    listing = run_cli("list").stdout
    assert [name for name in bundled_configs() if name not in listing] == []


@pytest.mark.slow
def test_sampling_and_loading_import_nothing_heavy():
    program = (
        "import sys, identbox; identbox.load(identbox.generate('hues_content', latents_only=True))[0];"
        "print({'bpy', 'numba', 'torch', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_the_memory_of_sampling_does_not_grow_with_the_rows():

    def peak(rows):
        scm = config({"pos_x": "uniform(-1, 1)"}, rows)
        return peak_memory(lambda attempt: identbox.generate(scm, f"{rows}-{attempt}.h5", latents_only=True))

    assert peak(700_000) < 1.2 * peak(70_000)


def test_a_tiny_run_starts_no_worker_and_gives_the_same_pixels(monkeypatch):
    in_workers = identbox.generate("sparse_balls", "a.h5", n=6, workers=2, audit=False)
    monkeypatch.setattr(subprocess, "Popen", None)
    counts = []
    here = identbox.generate("sparse_balls", "b.h5", n=6, workers=1, progress=lambda *c: counts.append(c))
    assert ("Rendering", 12, 12) in counts
    assert (identbox.load(here).array("images") == identbox.load(in_workers).array("images")).all()


@pytest.mark.slow
def test_a_large_run_keeps_the_renderer_out_of_the_main_process_and_still_audits():
    scm = config({"rot_z": "uniform(-1, 1)"}, 100_000, {"shapes": ["sphere"]})
    script = (
        f"import sys, identbox; identbox.generate({scm}, 'a.h5', renderer='direct', workers=1, shard='0/999'"
        ", progress=lambda *_: sys.exit('numba' in sys.modules))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0 and "rot_z changes next to nothing" in result.stderr


@pytest.mark.blender
def test_only_a_slow_estimate_names_a_faster_renderer():
    def text(renderer, rows):
        loaded = load_config(config({"pos_x": "uniform(-1, 1)"}, rows))
        return str(typical_estimate(loaded, choose_renderer(loaded.scene, renderer), workers=500))

    assert "--renderer direct would take about" in text("blender", 10_000)
    assert "would take" not in text("blender", 100) + text("direct", 10_000_000)
