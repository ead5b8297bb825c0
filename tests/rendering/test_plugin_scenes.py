"""Scenes from outside: the example package, installed, and scenes that are broken in each way."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import pytest
from generation.harness import assert_same_dataset, identbox_command
from PIL import Image
from support import ROOT, config, refusal, run_cli

import identbox
from identbox import Backend, Factor, Output
from identbox.common import plugins

EXAMPLE = ROOT / "examples" / "pendulum"
GENERATE = ("generate", "--scm", "pendulum.yaml", "-n", 30)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", folder]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, EXAMPLE], check=True)
    return folder


@pytest.fixture
def install(monkeypatch):
    def install(folder):
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        plugins.installed_plugins.cache_clear()

    yield install
    plugins.installed_plugins.cache_clear()


@pytest.fixture
def pendulum(site, install):
    install(site)
    shutil.copy(EXAMPLE / "pendulum.yaml", ".")


def run_successfully(*arguments):
    result = run_cli(*arguments)
    assert result.exit_code == 0, result.stderr
    return result.stdout


@pytest.mark.slow
def test_the_example_works_in_every_command(pendulum):
    assert len((EXAMPLE / "identbox_pendulum.py").read_text(encoding="utf-8").splitlines()) < 100
    run_successfully(*GENERATE, "--workers", 2)
    for share in (("--shard", "1/2"), ("--shard", "0/2"), ()):
        run_successfully(*GENERATE, "-o", "shared.h5", "--workers", 1, *share)
    assert_same_dataset("shared.h5", "pendulum.h5")
    assert "nothing to do" in run_cli(*GENERATE).stderr
    data = identbox.load("pendulum.h5")
    np.testing.assert_equal(identbox.stream("pendulum.yaml")[7], data[7])

    shadow = (data.array("images")[:, :, 57, :, 1] < 120).reshape(-1, 64)
    np.testing.assert_allclose(shadow.sum(axis=1) / 64, data.latents.shadow_length + 0.05, atol=0.03)
    assert json.loads(run_successfully("check", "pendulum.yaml", "--json"))["graph"]["tip"] == [
        "angle",
        "light",
    ]
    assert Image.open(run_successfully("preview", "pendulum.yaml", "--traverse").strip()).height > 4 * 224
    assert "3 of its rows match" in run_successfully("verify", "pendulum.h5", "--rerender", 3)
    run_successfully("export", "pendulum.h5", "-o", "exported")
    back = identbox.load(run_successfully("convert", "exported").strip())
    assert (back.array("images") == data.array("images")).all()
    assert "pendulum.Pendulum" in run_successfully("schema")


def test_the_example_runs_on_slurm(cluster, pendulum):
    options = ("--slurm", "--partition", "main", "--tasks", 2, "--wait")
    run_successfully("generate", "--scm", EXAMPLE / "swing.yaml", "-n", 10, *options)
    assert_same_dataset("swing.h5", identbox.generate(EXAMPLE / "swing.yaml", "local.h5", n=10, workers=1))
    assert "each step is compared" in run_successfully("verify", "swing.h5", "--rerender", 1)


def test_the_example_dynamics_swings_with_the_period_of_its_length(pendulum):
    do = {"torque": 0, "length": 9.81 / np.pi**2}  # a period of two seconds, or 40 steps
    sample = identbox.sample(EXAMPLE / "swing.yaml", n=5, do=do, overrides={"model.angle": 0.1})
    np.testing.assert_allclose(sample.values[:, 20, 0], -0.1, atol=1e-3)
    weightless = identbox.sample(EXAMPLE / "swing.yaml", n=5, do={"torque": 2, "gravity": 0})
    assert not sample.hits.any() and weightless.hits.any(axis=1).tolist() == [[False, True]] * 5
    assert "needs a factor 'angle'" in refusal(config({"z0": 0}, sequence={"steps": 2, "dynamics": "swing"}))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "resolution: 64",
            "resoluton: 64",
            ":2:25: unknown key 'resoluton' in scene. Did you mean 'resolution'?",
        ),
        ("resolution: 64", "resolution: big", ":2:37: scene.resolution: expected a whole number"),
        (
            "resolution: 64",
            "resolution: 3",
            ":2:1: the scene 'pendulum' refuses its settings: resolution must",
        ),
        ("resolution: 64", "sky: dust", "Did you mean 'dusk'?"),
        ("type: pendulum", "type: pendulun", ":2:15: unknown scene 'pendulun'. Did you mean 'pendulum'?"),
        ("before: {}", "before: {sky: night}", ":13:17: views.before.sky: it cannot be 'night'"),
        ("before: {}", "before: {material: metal}", ":13:12: unknown key 'material'"),
    ],
)
def test_a_wrong_setting_is_reported_with_its_line(pendulum, old, new, message):
    Path("a.yaml").write_text(Path("pendulum.yaml").read_text().replace(old, new))
    result = run_cli("check", "a.yaml")
    assert result.exit_code == 2 and message in result.stderr


@pytest.mark.slow
def test_its_dataset_opens_where_it_is_not_installed(site):
    environment = {**os.environ, "PYTHONPATH": str(site)}
    shutil.copy(EXAMPLE / "pendulum.yaml", ".")
    assert identbox_command(*GENERATE, env=environment).returncode == 0
    assert identbox.load("pendulum.h5")[0]["images"].shape == (2, 64, 64, 3)
    assert "unknown scene 'pendulum'" in run_successfully("verify", "pendulum.h5")
    for command in (("info",), ("preview",), ("preview", "-o", "a.html"), ("export", "-o", "exported")):
        run_successfully(command[0], "pendulum.h5", *command[1:])
    assert "install its package" in run_cli("verify", "pendulum.h5", "--rerender", 1).stderr


def test_broken_packages_are_named_and_affect_nothing_else(tmp_path, install):
    entries = {
        "one": "crashes = crashes:Scene\nplain = json:loads\nteapot = crashes:Scene\ntwice = json:dumps",
        "two": "twice = json:load",
    }
    for package, lines in entries.items():
        (folder := tmp_path / f"{package}-1.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        (folder / "entry_points.txt").write_text(f"[identbox.scenes]\n{lines}\n")
    (tmp_path / "crashes.py").write_text("import a_library_that_is_missing")
    install(tmp_path)
    for name, cause in (("crashes", "a_library_that"), ("plain", "no subclass"), ("twice", "package 'two'")):
        with pytest.raises(identbox.IdentboxError, match=f"the scene '{name}' .*{cause}"):
            identbox.sample(config({"x": 0}, scene=name))
    for command in (("list",), ("schema",), ("check", "hues_content")):
        run_successfully(*command)


def scene_with(**members):
    defaults = {
        "factors": (Factor("x", 1, 2), Factor("y", 1, 2)),
        "outputs": {"signal": Output((2,), "float32")},
        "observe": lambda self, factors: {"signal": factors.astype(np.float32)},
    }
    return type("Mine", (identbox.Scene,), defaults | members)()


def config_with_scene(scene, rows=4, **sections):
    return config({"x": "uniform(1, 2)"}, rows, scene, **sections)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"observe": lambda _, z: {"signal": z[:, :1].astype("f4")}}, r"shape \(1, 1\), not float32 of"),
        ({"observe": lambda _, z: {"signal": z}}, "as float64 of shape"),
        ({"observe": lambda _, z: {"signal": z.tolist()}}, "a list as 'signal'"),
        ({"observe": lambda _, z: {"signal": z.astype("f4") * np.nan}}, "not finite, for x = 1"),
        ({"observe": lambda _, z: z}, "returned a ndarray, not a dict"),
        ({"observe": lambda _, z: {"sginal": z}}, "not a dict with the keys"),
        ({"observe": lambda _, z: 1 / 0}, r"failed at .*test_plugin_scenes.py:\d+: ZeroDivisionError"),
        ({"observe": identbox.Scene.observe}, "must define 'observe'"),
        ({"factors": ["x"]}, "tuple of identbox.Factor"),
        ({"factors": [Factor("x"), Factor("x")]}, "two factors of one name"),
        ({"factors": [Factor("x"), Factor("a b")]}, "cannot name a variable"),
        ({"factors": property(lambda _: [Factor("x", 0, 7, circular=True)])}, "must run from -1 to 1"),
        ({"outputs": {"latents": Output((2,), "float32")}}, "cannot call an output 'latents'"),
        ({"outputs": {"signal": (2,)}}, "dict of identbox.Output"),
        ({"view_options": ("colour",)}, "must be a setting"),
    ],
)
def test_a_wrong_scene_is_named(members, cause):
    with pytest.raises(identbox.IdentboxError, match=f"the scene '.*Mine' .*{cause}"):
        identbox.stream(config_with_scene(scene_with(**members)))[0]


def test_a_worker_reports_a_wrong_observation_and_no_file_is_written():
    scene = scene_with(observe=lambda _, z: {"signal": np.where(z > 1.9, np.inf, z).astype("f4")})
    with pytest.raises(
        identbox.IdentboxError, match=r"Mine' returned a value in 'signal' that is not finite"
    ):
        identbox.generate(config_with_scene(scene, 200), "a.h5", workers=1)
    assert not Path("a.h5").exists()


def test_a_scene_may_reuse_its_buffer_and_overwrite_its_input():
    buffer = np.zeros((1, 2), np.float32)

    def observe(_, factors):
        buffer[:], factors[:] = factors, 0
        return {"signal": buffer}

    row = identbox.stream(
        config_with_scene(scene_with(observe=observe), views={"a": {}, "b": {"set": {"x": 2}}})
    )[0]
    # y is left out, and rests at the end of its range that is nearest to 0.
    np.testing.assert_allclose(row["signal"], [[row["latents"][0, 0], 1], [2, 1]], rtol=1e-6)


@pytest.mark.slow
def test_a_scene_from_a_script_reaches_workers_with_settings_of_every_kind():
    @dataclass(frozen=True)
    class Part:
        gain: float = 1

    @dataclass(frozen=True)
    class Mixer(identbox.Scene):
        table: Path
        weights: np.ndarray
        parts: tuple[Part, ...] = ()
        size: Literal[2, 3] = 2
        limit: float | None = 1.0
        extras: dict = field(default_factory=dict)
        factors = (Factor("x", 1, 2),)

        @cached_property
        def outputs(self):
            return {"total": Output((), "float64"), "map": Output((self.size, 5), "int16")}

        def observe(self, factors):
            assert self.limit is None and self.extras == {"on": True, "n": 2, "name": "a"}
            gain = self.weights.sum() * self.parts[0].gain * float(self.table.read_text())
            return {"total": factors[:, 0] * gain, "map": np.ones((len(factors), self.size, 5), np.int16)}

    Path("t.txt").write_text("5")
    scene = Mixer(Path("t.txt"), np.array([[1, 0.5]]), (Part(2),), 3, None, {"on": True, "n": 2, "name": "a"})
    data = identbox.load(identbox.generate(config_with_scene(scene), "a.h5", workers=1))
    np.testing.assert_allclose(data.array("total"), 15 * data.array("latents")[..., 0])
    assert list(data.metadata.scene_files) == ["t.txt"]
    run_successfully("export", "a.h5", "-o", "exported")
    back = identbox.load(run_successfully("convert", "exported").strip())
    np.testing.assert_equal(list(back), list(data))
    Path("t.txt").write_text("6")
    with pytest.raises(identbox.InputError, match="a file that its scene reads has changed"):
        identbox.generate(config_with_scene(scene), "a.h5")


def test_state_that_a_dataset_would_not_store_is_refused():
    assert "Make it a dataclass" in refusal(config_with_scene(scene_with(__init__=lambda self: None)))


@pytest.mark.slow
@pytest.mark.parametrize("shard", [None, "0/1"])
def test_an_edited_scene_is_another_dataset_whether_or_not_its_version_was_raised(shard):
    identbox.generate(config_with_scene(scene_with()), "a.h5", workers=1, shard=shard)
    with pytest.raises(identbox.InputError, match="scene's version is 1, not 2"):
        identbox.generate(config_with_scene(scene_with(version=2)), "a.h5")
    edited = config_with_scene(scene_with(observe=lambda _, z: {"signal": -z.astype("f4")}))
    with pytest.raises(identbox.InputError, match="now gives other observations"):
        identbox.generate(edited, "a.h5")
    assert (
        identbox.load(identbox.generate(edited, "a.h5", workers=1, overwrite=True))[0]["signal"] < 0
    ).all()


def test_check_notices_a_row_that_depends_on_its_neighbours():
    from identbox.analysis.check import check_config
    from identbox.config.loader import load_config

    scene = scene_with(observe=lambda _, z: {"signal": (z - z.mean(axis=0)).astype("f4")})
    with pytest.raises(identbox.IdentboxError, match="observes the same row differently"):
        check_config(load_config(config_with_scene(scene)))


@pytest.mark.slow
def test_a_scene_chooses_among_back_ends_of_its_own(capsys):
    def start(quality, device, threads):
        return lambda z: {"signal": np.full(z.shape, os.getpid(), np.float32)}

    scene = scene_with(
        backends=(
            Backend(name="absent", start=start, missing="Buy it."),
            Backend(name="apart", start=start, version="7", own_process=True),
            Backend(name="here", start=start),
        )
    )
    data = identbox.load(identbox.generate(config_with_scene(scene), "a.h5", workers=1))
    assert "the absent renderer is not installed, so the apart renderer is used" in capsys.readouterr().err
    assert (data.metadata.renderer, data.metadata.renderer_version) == ("apart", "7")
    assert data[0]["signal"][0, 0] != identbox.render({}, scene, renderer="here")[0, 0] == os.getpid()
    assert identbox.stream(config_with_scene(scene), renderer="here")[0]["signal"][0, 0] == os.getpid()
    with pytest.raises(identbox.InputError, match="Buy it"):
        identbox.generate(config_with_scene(scene), "b.h5", renderer="absent")
