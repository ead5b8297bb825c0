"""The tasks that a suite consists of, and the store that keeps the result of each.

A task's name is a digest of everything that decides its result, so work that a suite asks for twice is done
once.
"""

import contextlib
import hashlib
import json
import math
import pickle
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from identbox.analysis.check import check_config
from identbox.benchmarking.data_files import change_stamp
from identbox.benchmarking.digests import Code, edited_during_run_error
from identbox.benchmarking.session import Session, seed_generators
from identbox.common.atomic import atomic_file
from identbox.common.errors import IdentboxError, InputError
from identbox.common.paths import file_digest
from identbox.common.storage import exists, read_bytes
from identbox.config.loader import Config
from identbox.dataset.base import Dataset
from identbox.dataset.file_dataset import load
from identbox.dataset.hdf5.reader import DatasetFile
from identbox.dataset.identity import read_scene_files, stored_config
from identbox.dataset.latents_digest import latents_digest
from identbox.execution.slurm.task import ProgressLog
from identbox.generation.run import prepare_run
from identbox.learners.baseline import learn
from identbox.rendering.renderer import RenderSettings, choose_renderer
from identbox.scoring.counterfactuals.evaluate import collect_predictions, score_counterfactuals
from identbox.scoring.counterfactuals.scores import GROUPS
from identbox.scoring.counterfactuals.twins import Twins
from identbox.scoring.encoders import raw_codes
from identbox.scoring.evaluate import ORDER_NOTE, evaluate, outlier_notes
from identbox.scoring.fitting import read_raw_fit
from identbox.scoring.metrics.declaration import GRAPH_INPUTS, get_declaration
from identbox.scoring.metrics.scores import Score
from identbox.scoring.runner import Metric, apply_metric, chance_score, mixed_score
from identbox.scoring.truth import read_truth, view_indices

# What a task stores. Its "status" is "ok", or else "refused", "failed", "crashed", "killed" or "timed out"
# with a "message". Besides the task's own results, it has "cpu_seconds", what was "loaded", and the stamp of
# its "data".
Record = dict[str, Any]
TIMED_OUT = "timed out"
_TWIN_ROWS = 100


@dataclass(frozen=True)
class Store:
    """The results folder, with a record and a log for each task."""

    out: Path
    # The names of tasks whose records are treated as missing.
    hidden: frozenset[str] = frozenset()

    @property
    def cells(self) -> Path:
        """The folder of the tasks' records, logs and codes."""
        return self.out / "cells"

    @property
    def slurm(self) -> Path:
        """The folder of the SLURM jobs' logs."""
        return self.out / "slurm"

    @property
    def submissions(self) -> Path:
        """The folder that records the submitted SLURM jobs."""
        return self.slurm / "submissions"

    def file(self, task: "Task", suffix: str) -> Path:
        """Return the path of one of a task's files."""
        return self.cells / f"{task.name}{suffix}"

    def read(self, task: "Task") -> Record | None:
        """Return a task's record, or None if it is missing or invalid."""
        if task.name in self.hidden:
            return None
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError):
            record = json.loads(read_bytes(self.file(task, ".json")))
            return record if isinstance(record, dict) and "status" in record else None
        return None

    def write(self, task: "Task", record: Record) -> None:
        """Write a task's record atomically."""
        with atomic_file(self.file(task, ".json")) as temporary:
            temporary.write_text(json.dumps(record, indent=1))

    def forget(self, tasks: Iterable["Task"]) -> None:
        """Remove the records of tasks that are about to be tried again."""
        for task in tasks:
            self.file(task, ".json").unlink(missing_ok=True)

    def discard(self, tasks: Iterable["Task"]) -> None:
        """Remove the records and the output files of tasks that are out of date."""
        for task in tasks:
            for path in (self.file(task, ".json"), *task.products(self)):
                path.unlink(missing_ok=True)

    def data_stamp(self, task: "Task") -> str | None:
        """Return a digest of what the user's code loaded to make a task's data, or None if it is unknown."""
        loaded = (self.read(task.needs[0]) or {}).get("loaded") if task.needs else None
        if not loaded:
            return None
        values = sorted(module["values"] for module in loaded["modules"].values())
        return digest_of_values(
            sorted(loaded["files"].values()), values, loaded["environment"], loaded["argv"]
        )

    def is_done(self, task: "Task") -> bool:
        """Return whether a task has succeeded."""
        return (self.read(task) or {}).get("status") == "ok"

    def pending(self, tasks: Iterable["Task"]) -> list["Task"]:
        """Return the given tasks that are not done, each after the tasks that it needs.

        If a needed task's output was deleted, that task is included again.
        """
        found: dict[str, Task] = {}

        def add(task: Task) -> None:
            for needed in task.needs:
                is_there = self.is_done(needed) and all(map(exists, needed.products(self)))
                if needed.name not in found and not is_there:
                    add(needed)
            found.setdefault(task.name, task)

        tasks = list(tasks)
        for task in tasks:
            if task.name not in found and not self.is_done(task):
                add(task)
        for task in tasks:  # new codes make the scores of the old ones invalid
            if any(isinstance(needed, Train) and needed.name in found for needed in task.needs):
                add(task)
        return list(found.values())


@dataclass(frozen=True)
class Task(ABC):
    """One piece of a suite's work, which a worker runs."""

    name: str
    # The description in logs and messages.
    title: str
    _: KW_ONLY
    # With a session, the task runs in a process of its own, and what it loads is recorded.
    session: Session | None = field(default=None, repr=False)
    has_user_code: bool = False
    # The seed of the global random generators.
    seed: int = 0
    timeout: float | None = None
    imports_torch: bool = False
    may_use_gpu: bool = False

    @property
    def needs(self) -> tuple["Task", ...]:
        """The tasks that must be done first. The one that generates its data comes first."""
        return ()

    def products(self, store: Store) -> list[Path]:
        """Return the files that the task writes besides its record."""
        return []

    @abstractmethod
    def run(self, store: Store) -> Record:
        """Do the work, and return the results for the task's record."""


def digest_of_values(*parts: object) -> str:
    """Return a short digest of values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:20]


def data_key(config: Config, settings: RenderSettings) -> str:
    """Return a digest of a dataset. Unlike its fingerprint, this includes the blocks, which scores use."""
    model, scene = config.model, config.scene
    return digest_of_values(
        config.recipe,
        {name: list(members) for name, members in model.blocks.items()},
        str(scene.version),
        asdict(settings),
        list(read_scene_files(scene, settings).digests),
        latents_digest(model) if model.has_own_latents else None,
        *([model.engine.version] if model.engine else []),
    )


@dataclass(frozen=True)
class Data(Task):
    """The task that provides one dataset. `key` is a digest of its content."""

    key: str

    @abstractmethod
    def path(self, store: Store) -> Path:
        """Return the path of the dataset file."""

    @contextlib.contextmanager
    def opened(self, store: Store) -> Iterator[Path]:
        """Yield the path of the dataset file, for a task that reads it."""
        yield self.path(store)

    @abstractmethod
    def load_config(self) -> Config:
        """Return the config of the dataset."""


@dataclass(frozen=True)
class GivenFile(Data):
    """The task that checks a user's dataset file. The file is no product, so it is never deleted."""

    file: Path
    # The file's `change_stamp` and the digest of its content, when the suite began.
    stamp: str
    digest: str

    def path(self, store: Store) -> Path:
        return self.file

    @contextlib.contextmanager
    def opened(self, store: Store) -> Iterator[Path]:
        self.check_unchanged()
        yield self.file
        self.check_unchanged()

    def check_unchanged(self) -> None:
        """Raise an error if the file has changed, since its results would be filed under the old content."""
        if change_stamp(self.file) != self.stamp and file_digest(self.file) != self.digest:
            raise edited_during_run_error(self.file)

    def load_config(self) -> Config:
        return stored_config(DatasetFile(self.file))

    def run(self, store: Store) -> Record:
        with self.opened(store) as path:
            DatasetFile(path).check_complete()
        return {}


@dataclass(frozen=True)
class Generate(Data):
    """The task that generates one dataset."""

    config: bytes = field(repr=False)
    renderer: str
    # What `data_key` gave when the suite began, and the code of plug-ins and Python mechanisms.
    content_key: str
    codes: tuple[Code, ...]

    def path(self, store: Store) -> Path:
        return store.out / "data" / f"{self.key}.h5"

    def load_config(self) -> Config:
        return pickle.loads(self.config)

    def products(self, store: Store) -> list[Path]:
        return [self.path(store)]

    def run(self, store: Store) -> Record:
        for code in self.codes:
            code.check_sources()
        config = self.load_config()
        if data_key(config, choose_renderer(config.scene, self.renderer)) != self.content_key:
            raise IdentboxError(
                "the scene's files or its renderer are not those with which the suite began.\n"
                "  Give the command again."
            )
        run = prepare_run(config, self.path(store), self.renderer, "standard", "cpu", 1, False, True)
        run.execute(ProgressLog())
        return {}


@dataclass(frozen=True)
class Check(Task):
    """The task that runs `check` on one config, for its verdicts and findings."""

    # None for a file without a config, whose verdicts are unknown.
    data: Data | None = field(repr=False)

    def run(self, store: Store) -> Record:
        if self.data is None:
            return {}
        with self.data.opened(store):
            report = check_config(self.data.load_config())
        return {
            "verdicts": [asdict(verdict) for verdict in report.verdicts],
            "findings": [finding.message for finding in report.findings or ()],
        }


@dataclass(frozen=True)
class Train(Task):
    """The task that trains one learner, and stores its codes for the splits that the scores need."""

    data: Data
    code: Code
    train_split: str
    # The splits that are scored.
    splits: tuple[str, ...]
    # Whether the training split is encoded too, for probes that are fitted on it.
    encodes_train_split: bool
    # Options that do not affect the result, such as the device.
    placement: dict[str, str]
    # The intervention under which the learner predicts observations, or None.
    counterfactual: dict[str, Any] | None = None

    def twins(self, split: str) -> Twins:
        """Return the rows whose counterfactuals are predicted, or raise `InputError` if there are none."""
        return Twins.from_config(self.data.load_config(), self.counterfactual or {}, split, _TWIN_ROWS)

    @property
    def needs(self) -> tuple[Task, ...]:
        return (self.data,)

    def products(self, store: Store) -> list[Path]:
        return [store.file(self, ".npz")]

    def run(self, store: Store) -> Record:
        for outdated in store.file(self, "").parent.glob("*.json"):
            outdated.unlink(missing_ok=True)
        function, options = self.code.load()
        seed_generators(self.seed)  # again, since importing the learner may have drawn from them
        with self.data.opened(store) as path:
            learnt = learn(
                function,
                path,
                self.placement | options,
                splits=[*self.splits, self.train_split] if self.encodes_train_split else self.splits,
                train_split=self.train_split,
                rows=None,
                seed=self.seed,
                progress=ProgressLog(),
                load_config=self.data.load_config,
            )
        arrays: dict[str, Any] = {
            f"{split}/{name}": array
            for split, encoded in learnt.splits.items()
            for name, array in {"codes": encoded.codes, **encoded.inputs}.items()
        }
        if self.counterfactual is not None and learnt.predict:
            for split in self.splits:
                arrays[f"{split}/predictions"] = collect_predictions(
                    learnt.predict, self.twins(split), "actions" in learnt.supervision
                )
        with atomic_file(store.file(self, ".npz")) as temporary, temporary.open("wb") as file:
            np.savez(file, threshold=learnt.threshold or 0, **arrays)
        return {
            "supervision": learnt.supervision,
            "codes": learnt.first.codes.shape[2],
            "fresh_rows": learnt.fresh_rows,
        }


@dataclass(frozen=True)
class Protocol:
    """What of a dataset is scored, and how."""

    split: str
    # The split on which probes are fitted. It is `split` itself or the training split.
    fit_split: str
    view: str
    # The variables that take the place of the factors, if any.
    variables: tuple[str, ...]


@dataclass(frozen=True)
class ScoreCodes(Task):
    """The task that computes one metric of one cell, with its chance level and its floor under rotations."""

    train: Train
    metric: Code
    protocol: Protocol
    threshold: float

    @property
    def needs(self) -> tuple[Task, ...]:
        return (self.train.data, self.train)

    def run(self, store: Store) -> Record:
        metric, _ = self.metric.load()
        with self.train.data.opened(store) as path, np.load(store.file(self.train, ".npz")) as learnt:
            return self._score(metric, load(path, self.protocol.split), learnt)

    def _score(self, metric: Metric, data: Dataset, learnt: Mapping[str, NDArray]) -> Record:
        protocol, declaration = self.protocol, get_declaration(metric)
        views = view_indices(protocol.view, data.views)

        def read_codes(split: str) -> NDArray:
            return learnt[f"{split}/codes"][:, views[0] if len(views) == 1 else slice(None)]

        inputs: dict[str, Any] = {name: learnt.get(f"{data.split}/{name}") for name in declaration.needs}
        if any(value is None for value in inputs.values()):
            return {}
        if not inputs.keys().isdisjoint(GRAPH_INPUTS):
            inputs["threshold"] = self.threshold or float(learnt["threshold"])
        try:
            result = evaluate(
                read_codes(data.split),
                data,
                protocol.view,
                [metric],
                fit_split=protocol.fit_split,
                fit_codes=None if protocol.fit_split == data.split else read_codes(protocol.fit_split),
                variables=protocol.variables or None,
                # The chance level of a graph or of targets is computed with its interval. Both are cheap.
                intervals=bool(inputs),
                **inputs,
            )
        except InputError as error:
            if not (inputs or callable(declaration.default)):
                raise
            # The metric is for some kinds of data only, such as a sequence or a grid.
            return {"notes": [f"{declaration.title or 'A metric'} is blank: {str(error).splitlines()[0]}"]}
        [(name, score)] = result.items()
        record: Record = {"score": _figures(score), "notes": [n for n in result.notes if n != ORDER_NOTE]}
        if inputs:
            trivial = getattr(score, "empty_graph", getattr(score, "all_targets", None))
            return record | {"chance": {"value": score.chance}, "raw": {"value": trivial}}
        scored = (name, metric, result.codes, result.truth, result.fit)
        levels = {"chance": chance_score(*scored), "mixed": mixed_score(*scored, score)}
        return record | {key: _figures(level) for key, level in levels.items() if level is not None}


@dataclass(frozen=True)
class ScorePredictions(ScoreCodes):
    """The task that scores a cell's counterfactuals, beside those of no change and of the true twins."""

    def run(self, store: Store) -> Record:
        with np.load(store.file(self.train, ".npz")) as learnt:
            predictions = learnt.get(f"{self.protocol.split}/predictions")
        if predictions is None:
            return {}
        with self.train.data.opened(store):
            score = score_counterfactuals(predictions, self.train.twins(self.protocol.split))
        errors = {"value": score.overall, **{group: getattr(score, group) for group in GROUPS}}
        return {"notes": score.notes} | {
            key: {n: getattr(error, level) for n, error in errors.items() if not math.isnan(error.value)}
            for key, level in (("score", "value"), ("raw", "floor"), ("true_twin", "ceiling"))
        }


@dataclass(frozen=True)
class ScoreObservations(Task):
    """The task that computes one metric of the raw observations, as a baseline."""

    data: Data
    metric_name: str
    metric: Code
    protocol: Protocol

    @property
    def needs(self) -> tuple[Task, ...]:
        return (self.data,)

    def run(self, store: Store) -> Record:
        with self.data.opened(store) as path:
            return self._score(path)

    def _score(self, path: Path) -> Record:
        (metric, _), protocol = self.metric.load(), self.protocol
        data = load(path, protocol.split)
        views = view_indices(protocol.view, data.views)
        truth = read_truth(data, views, protocol.variables or None)
        codes = truth.replace_held(raw_codes(data, views))
        if codes.shape[1] > get_declaration(metric).max_codes:
            note = f"{self.metric_name} of the raw observations is left out: it is slow for so many numbers."
            return {"notes": [note]}
        fit = None
        if protocol.fit_split != protocol.split:
            fit = read_raw_fit(load(path, protocol.fit_split), views, truth)
        score = apply_metric(self.metric_name, metric, codes, truth, fit)
        notes = outlier_notes(f"The raw observations' {self.metric_name}", score)
        return {"raw": _figures(score), "notes": notes}


def _figures(score: Score) -> dict[str, Any]:
    """Return the finite numbers of a score, in a form that JSON can hold."""
    figures = {name: float(value) for name, value in vars(score).items() if isinstance(value, int | float)}
    parts = {"per_factor": score.per_factor, "per_block": score.per_block}
    return {
        **{name: value for name, value in figures.items() if math.isfinite(value)},
        **{key: {n: float(v) for n, v in part.items() if math.isfinite(v)} for key, part in parts.items()},
    }
