"""A cell runs what its script means, whatever ran before it, and is redone when that changes."""

import importlib
import os
import pickle
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import identbox
from identbox.benchmarking import gpus
from identbox.benchmarking.plan import plan_suite
from identbox.benchmarking.suite import read_suite
from identbox.benchmarking.tasks import Store

SCM = {
    "scene": {"type": "linear", "dim": 1},
    "model": {"z0": "normal(0, 1)"},
    "splits": {"train": 9, "test": 9},
}
FILES = {
    "lab_settings.py": """
import functools, sys, threading
DIM, CONFIG, CALLS = 1, {"dim": 1}, []
PARSED = sys.argv[1] if sys.argv[1:] else 0
class Net:
    width, lock = 1, threading.Lock()
@functools.cache
def singleton():
    return {"dim": 1}
def configured():
    return CONFIG["dim"]
""",
    "lab_space/sub/deep.py": "VALUE = 7\n",
    "elsewhere/lab_helper.py": "VALUE = 8\n",
    "lab_plugin.py": "VALUE = 9\n",
    "number.txt": "10",
}


@pytest.fixture
def project(monkeypatch):
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "argv", ["script.py", "4"])
    monkeypatch.setenv("LAB_VALUE", "11")
    yield importlib.import_module("lab_settings")
    for name in [name for name in sys.modules if name.startswith("lab_")]:
        del sys.modules[name]


def run(sources, seeds=1, **options):
    """Run a suite in which each learner's codes are the number from its source, and a metric reads it."""

    def learner(train, seed, source):
        number = source()
        return lambda batch: np.full((len(batch), 1), float(number))

    def first(codes, factors):
        return codes[0, 0]

    learners = {label: {"name": learner, "source": source} for label, source in sources.items()}
    suite = {"seeds": seeds, "runs": [{"scm": SCM, "metrics": [first]}]}
    return identbox.bench(suite, "out", learners=learners, workers=1, **options)


@pytest.mark.slow
def test_a_cell_sees_the_scripts_values_and_is_redone_when_what_it_loaded_changes(project, monkeypatch):
    config = project.CONFIG

    def through_an_alias():
        config["dim"] += 1
        return project.configured()

    def counted():
        project.CALLS.append(1)
        return len(project.CALLS)

    def from_a_namespace():
        import lab_space.sub.deep

        return lab_space.sub.deep.VALUE

    def after_appending():
        sys.path.append("elsewhere")
        import lab_helper

        return lab_helper.VALUE

    sources = {
        "set": lambda: project.DIM,
        "class": lambda: project.Net.width * project.singleton()["dim"],
        "parsed": lambda: project.PARSED,
        "alias": through_an_alias,
        "count": counted,
        "count again": lambda: counted(),
        "namespace": from_a_namespace,
        "appended": after_appending,
        "by name": lambda: importlib.import_module("lab_plugin").VALUE,
        "file": lambda: np.loadtxt("number.txt"),
        "variable": lambda: os.getenv("LAB_VALUE"),
        "argument": lambda: sys.argv[1],
    }

    def not_run():
        return run(sources, dry_run=True).query("status == 'not run'").learner.tolist()

    project.DIM, project.Net.width, project.singleton()["dim"], config["dim"] = 2, 1.5, 2, 5
    assert run(sources).value.tolist() == [2, 3, 4, 6, 1, 1, 7, 8, 9, 10, 11, 4]
    assert not_run() == []
    for name in ("elsewhere/lab_helper.py", "lab_plugin.py", "number.txt"):
        Path(name).write_text(FILES[name].strip() + "0")
    monkeypatch.setenv("LAB_VALUE", "110")
    sys.argv[1] = "40"
    assert not_run() == list(sources)[7:]
    project.DIM = 20
    assert run(sources).value.tolist() == [20, 3, 4, 6, 1, 1, 7, 80, 90, 100, 110, 40]


@pytest.mark.slow
def test_a_value_that_cannot_reach_the_worker_is_refused_by_name(project):
    plugin = importlib.import_module("lab_plugin")
    project.DIM = project.Net.lock
    plugin.VALUE = 5
    sources = {"lock": lambda: project.DIM, "edited": lambda: plugin.VALUE}
    run(sources, dry_run=True)
    Path("lab_plugin.py").write_text("VALUE = 90\n")
    with pytest.warns(identbox.IdentboxWarning):
        frame = run(sources)
    assert frame.status.tolist() == ["refused"] * 2
    assert "lab_settings.DIM" in frame.message[0] and "lab_plugin.py was edited" in frame.message[1]


@pytest.mark.slow
def test_a_scripts_subclass_of_a_scene_runs_and_its_data_follows_what_it_reads(project):
    @dataclass(frozen=True)
    class Line(identbox.Scene):
        factors = property(lambda self: (identbox.Factor("a", -1, 1),))
        outputs = property(lambda self: {"signal": identbox.Output((1,), "float32")})

        def observe(self, factors):
            return {"signal": np.full(factors.shape, np.loadtxt("number.txt"), "float32")}

    @dataclass(frozen=True)
    class SameLine(Line):
        pass

    scm = {"scene": SameLine(), "model": {"a": "uniform(-1, 1)"}, "splits": {"train": 9}}
    learners, metrics = [lambda train, seed: lambda batch: batch], [lambda codes, factors: codes[0, 0]]
    suite = {"seeds": 1, "runs": [{"scm": scm, "learners": learners, "metrics": metrics}]}
    assert identbox.bench(suite, "out", workers=1).value.tolist() == [10]
    Path("number.txt").write_text("20")
    assert identbox.bench(suite, "out", report=True).status.tolist() == ["not run"]


def test_the_data_of_a_suite_follows_the_code_of_its_dynamics():
    def planned_data(speed):
        @dataclass(frozen=True)
        class Drift(identbox.Dynamics):
            state = property(lambda self: {"z0": 0})

            def step(self, values):
                return {"z0": values["z0"] + speed}

        scm = {
            "scene": {"type": "linear", "dim": 1},
            "model": {"z0": "normal(0, 1)"},
            "sequence": {"steps": 2, "dynamics": Drift()},
            "splits": {"train": 9, "test": 9},
        }
        suite = read_suite({"seeds": 1, "runs": [{"scm": scm, "learners": ["raw"]}]})
        return plan_suite(suite, "cpu").cells[0].train.data.key

    assert planned_data(1) == planned_data(1) != planned_data(2)


@pytest.mark.slow
def test_a_cluster_is_sent_only_the_values_that_the_script_has_set(project):
    importlib.import_module("lab_plugin").TOKEN = "a secret"
    project.DIM = 2
    suite = read_suite({"seeds": 1, "runs": [{"scm": SCM}]}, learners=lambda train, seed: project.DIM)
    plan = plan_suite(suite, "cpu", is_stored=True)
    assert list(plan.session.modules["lab_settings"].identities) == [("DIM",)]
    assert b"a secret" not in pickle.dumps(plan)


@pytest.mark.slow
def test_each_gpu_trains_one_cell_at_a_time(monkeypatch):
    """The GPUs are only names here: the test is of the scheduling."""
    from identbox.benchmarking import workers

    class Recorded:
        def __init__(self, *_):
            pass

        def send(self, order):
            self.order = order

    def learner(train, seed, device="auto"):
        pass

    monkeypatch.setattr(gpus, "usable_gpus", lambda: ["3", "5"])
    monkeypatch.setattr(workers, "_SuiteWorker", Recorded)
    monkeypatch.setattr(workers, "max_workers", lambda _: 16)

    def assigned(device, size):
        plan = plan_suite(read_suite({"seeds": 5, "runs": [{"scm": SCM}]}, learners=learner), device)
        pool = workers._Scheduler([cell.train for cell in plan.cells], Store(Path.cwd()), size, print)
        while pool._start_next_task():
            pass
        return [worker.order.gpu for worker in pool.workers]

    assert assigned("auto", None) == assigned("cuda", None) == ["3", "5"]
    assert assigned("cuda", 4) == ["3", "5", "3", "5"]
    assert assigned("cpu", 3) == [None] * 3
