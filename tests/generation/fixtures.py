"""Runs in each state, for the tests of generating, workers and verifying."""

import importlib.util
import os
import shutil
from pathlib import Path

import pytest
from generation.harness import CONFIG, OUT, PARTS, ROWS_PER_SHARD, Command
from generation.slurm_cluster import Cluster, missing_programs

import identbox
from identbox.generation import planning, run


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """An undisturbed run's file, and its parts as they were before the merge."""
    folder = tmp_path_factory.mktemp("undisturbed")
    (folder / "balls.yaml").write_text(CONFIG)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planning, "rows_per_shard", lambda *_: ROWS_PER_SHARD)
        identbox.generate(folder / "balls.yaml", folder / OUT, workers=1, shard="0/1")
    shutil.copytree(folder / PARTS, folder / "rendered")
    identbox.generate(folder / "balls.yaml", folder / OUT, workers=1)
    return folder


@pytest.fixture
def undisturbed(made_once, in_a_folder_of_its_own, monkeypatch):
    monkeypatch.setattr(planning, "rows_per_shard", lambda *_: ROWS_PER_SHARD)
    monkeypatch.setattr(run, "_TINY_RUN_SECONDS", 0)  # so that it has a worker
    Path("balls.yaml").write_text(CONFIG)
    return made_once / OUT


@pytest.fixture
def rendered(made_once, undisturbed):
    """All shards are there, and not merged."""
    shutil.copytree(made_once / "rendered", PARTS)


@pytest.fixture
def finished(undisturbed):
    shutil.copy(undisturbed, OUT)


@pytest.fixture
def start(tmp_path_factory):
    started = []

    def start(*arguments, trap=None):
        started.append(Command(*arguments, logs=logs, trap=trap))
        return started[-1]

    logs = tmp_path_factory.mktemp("logs")
    yield start
    for command in started:
        command.kill()


@pytest.fixture
def cluster(tmp_path, tmp_path_factory, monkeypatch):
    missing = missing_programs() + [
        name for name in ("bpy", "submitit") if not importlib.util.find_spec(name)
    ]
    if missing:
        reason = f"no {', '.join(missing)} here (SLURM is Debian's slurmctld, slurmd and slurm-client)"
        (pytest.fail if os.environ.get("IDENTBOX_REQUIRE_SLURM") == "1" else pytest.skip)(reason)
    with Cluster(tmp_path_factory.mktemp("slurm")) as running:
        for name in os.environ.keys() - running.environment.keys():
            monkeypatch.delenv(name)
        monkeypatch.setenv("SLURM_CONF", str(running.configuration))
        yield running
        # pytest shows this only if the test has failed.
        print(running.logs())
        for log in sorted(tmp_path.rglob("*_log.out")):
            print(f"{log}:\n{log.read_text(errors='replace')}")
