"""The data of a suite's runs: each config or file, with its tasks and the splits that are scored."""

import itertools
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from identbox.benchmarking.data_files import FileDigests, find_data_files
from identbox.benchmarking.digests import pack_code
from identbox.benchmarking.session import Session
from identbox.benchmarking.suite import Run, Suite, collect_problems, errors_at
from identbox.benchmarking.tasks import (
    Check,
    Data,
    Generate,
    GivenFile,
    Protocol,
    data_key,
    digest_of_values,
)
from identbox.common.errors import IdentboxWarning, InputError, Problem, config_error, suggest
from identbox.common.paths import is_dataset
from identbox.config.loader import Config, load_config
from identbox.config.lookup import find_config
from identbox.config.nodes import Node, setting_fields
from identbox.config.overrides import Overrides
from identbox.dataset.base import Dataset
from identbox.dataset.file_dataset import StoredDataset
from identbox.dataset.hdf5.reader import DatasetFile
from identbox.dataset.metadata import observed_names
from identbox.dataset.probe import pickle_config, probe_config
from identbox.dataset.streams import StreamedDataset
from identbox.generation.estimate import Estimate, typical_estimate
from identbox.learners.options import plain_value
from identbox.rendering.composite import plugin_scene_names, scene_types
from identbox.rendering.renderer import LATENTS_ONLY, choose_renderer
from identbox.rendering.scene import scene_class
from identbox.scoring.fitting import find_shift
from identbox.scoring.splits import held_out_split, training_split
from identbox.scoring.truth import view_indices

# The size of the split that is added to a config which has only one.
_HELD_OUT_ROWS = 2000


@dataclass(frozen=True)
class Context:
    """What all tasks of a plan share."""

    suite: Suite
    device: str
    session: Session
    # For each kind of task, the digest of identbox's code for it.
    made_by: dict[str, str]
    file_digests: FileDigests

    @property
    def shows_splits(self) -> bool:
        """Whether rows differ in the split that they score, so that their labels must name it."""
        listed = {tuple(str(node.value) for node in run.splits) for run in self.suite.runs}
        return len(listed) > 1 or any(len(splits) > 1 for splits in listed)


@dataclass(frozen=True)
class ConfigVariant:
    """A file, or a config with one combination of its swept values, and one split of it to score."""

    scm: str
    swept: dict[str, Any]
    # A digest of its data and of how it is scored, which does not depend on the seed.
    key: str
    blocks: dict[str, list[str]]
    # The names that are scored: the factors, or the run's `variables`.
    factors: list[str]
    # The tasks for each seed. Seeds share one check if they change only the rows and the mixing.
    data: Mapping[int, Data]
    checks: dict[int, Check]
    # The cost of generating the data. A file has none.
    cost: Estimate | None
    train_split: str
    protocol: Protocol
    shows_split: bool
    # A sentence on the splits, for the results.
    note: str

    @property
    def split(self) -> str:
        """The split that is scored."""
        return self.protocol.split

    @property
    def fit_split(self) -> str:
        """The split on which probes are fitted."""
        return self.protocol.fit_split

    @property
    def view(self) -> str:
        """The name of the view that is scored, or "all"."""
        return self.protocol.view

    @property
    def name(self) -> str:
        """The name of the config or file, with the split if the suite scores several."""
        return f"{self.scm} ({self.split})" if self.shows_split else self.scm

    @property
    def data_label(self) -> str:
        """The name of the config or file, followed by the swept keys and values."""
        return _label(self.scm, self.swept)

    @property
    def label(self) -> str:
        """The `name`, followed by the swept keys and values."""
        return _label(self.name, self.swept)


@dataclass(frozen=True)
class _Dataset:
    """What a config and a file both tell about their data. `ConfigVariant` describes the shared fields."""

    name: str
    swept: dict[str, Any]
    key: str
    blocks: Mapping[str, Sequence[str]]
    factors: Sequence[str]
    hidden: Sequence[str]
    views: Sequence[str]
    splits: list[str]
    # Opens a split by its name. Only its ground truth is read.
    open_split: Callable[[str], Dataset]
    data: Mapping[int, Data]
    checks: dict[int, Check]
    cost: Estimate | None = None
    is_split_added: bool = False


def plan_variants(context: Context, run: Run, problems: list[Problem]) -> list[list[ConfigVariant]]:
    """Return, for each dataset of a run, a variant for each split. Mistakes are added to `problems`."""
    found = []
    for scm, point in itertools.product(run.scms, itertools.product(*run.sweep.values())):
        with collect_problems(problems, scm.place):
            dataset = _plan_config(context, run, scm, dict(zip(run.sweep, point, strict=True)))
            found.append(_plan_splits(context, run, dataset, scm))
    files: list[tuple[Node, Path]] = []
    for node in run.files:
        with collect_problems(problems, node.place):
            files += [(node, path) for path in find_data_files(str(node.value), context.suite.folder)]
    stems = Counter(path.stem for _, path in files)
    for node, path in files:
        with collect_problems(problems, node.place):
            stem = path.stem if stems[path.stem] == 1 else f"{path.absolute().parent.name}/{path.stem}"
            found.append(_plan_splits(context, run, _plan_file(context, run, path, stem), node))
    return found


def _plan_splits(context: Context, run: Run, dataset: _Dataset, source: Node) -> list[ConfigVariant]:
    """Return a variant for each split of a dataset that the run scores."""
    with errors_at(run.view.place, f"{dataset.name}: "):
        views = view_indices(str(run.view.value).strip(), list(dataset.views))
        view = dataset.views[views[0]] if len(views) == 1 else "all"
    stored = [*dataset.factors, *dataset.hidden]
    for node in run.variables:
        if node.value not in stored:
            cause = f"{dataset.name} has no variable '{node.value}'. {suggest(str(node.value), stored)}"
            raise config_error(node.place, cause)
    variables = tuple(str(node.value) for node in run.variables)
    blocks = {block: list(members) for block, members in dataset.blocks.items()}
    splits: list[Node | None] = [*run.splits] or [None]
    variants = []
    for split in splits:
        names = dataset.splits
        trained, scored = (
            names if dataset.is_split_added else _choose_splits(names, run, split, source, dataset.name)
        )
        fit_split, note = _choose_fit_split(run, dataset, trained, scored)
        protocol = Protocol(scored, fit_split, view, variables)
        variants.append(
            ConfigVariant(
                dataset.name,
                dataset.swept,
                digest_of_values(dataset.key, trained, astuple(protocol)),
                blocks,
                list(variables or dataset.factors),
                dataset.data,
                dataset.checks,
                dataset.cost,
                trained,
                protocol,
                context.shows_splits,
                note,
            )
        )
    return variants


def _choose_fit_split(run: Run, dataset: _Dataset, trained: str, scored: str) -> tuple[str, str]:
    """Return the split on which the probes for `scored` are fitted, and a note that says so."""
    if run.fit_on != "auto":
        is_frozen, reason = run.fit_on == "train", f"the run has 'fit_on: {run.fit_on}'"
    elif shift := find_shift(data := dataset.open_split(scored), trained):
        is_frozen, reason = True, f"it has {shift[1]} than '{trained}'"
    elif data.metadata.config:
        is_frozen, reason = False, ""
    else:
        is_frozen, reason = False, "a two-sample test of the latents finds no shift"
    added = ", which was added to the config" if dataset.is_split_added else ""
    note = f"Trained on the split '{trained}', and scored on '{scored}'{added}."
    if reason:
        where = f"on '{trained}' and frozen" if is_frozen else f"inside '{scored}'"
        note += f" Its probes are fitted {where}, since {reason}."
    return trained if is_frozen else scored, note


def _plan_file(context: Context, run: Run, path: Path, stem: str) -> _Dataset:
    file, name = DatasetFile(path), (run.name or "{scm}").replace("{scm}", stem)
    metadata = file.metadata
    if not observed_names(file.layout[metadata.split_names[0]], metadata):
        raise InputError(f"{path} holds no observations.\n  Generate it without --latents-only.")
    stamp, digest = context.file_digests.read(path)
    key = digest_of_values(context.made_by["data"], digest)
    data = GivenFile(f"{key}/file", f"Data of {name}", key, file.path, stamp, digest)
    check = Check(
        f"{key}/check-{context.made_by['check'][:12]}", f"Check of {name}", data if metadata.config else None
    )
    return _Dataset(
        name,
        {},
        key,
        metadata.blocks,
        metadata.factor_names,
        metadata.hidden_names,
        metadata.view_names,
        list(metadata.split_names),
        lambda split: StoredDataset(file, split),
        dict.fromkeys(run.seeds, data),
        dict.fromkeys(run.seeds, check),
    )


def _plan_config(context: Context, run: Run, scm: Node, point: dict[str, Node]) -> _Dataset:
    source: Node | Path = scm
    if isinstance(scm.value, str):
        if is_dataset(str(context.suite.folder / scm.value)):
            cause = f"scm: {scm.value} is a dataset file, not a config."
            raise config_error(scm.place, cause, f"Write 'data: {scm.value}'.")
        source = find_config(scm.value, context.suite.folder)
    elif not isinstance(scm.value, dict):
        raise config_error(
            scm.place, "scm: expected a name, a path or a config.", "Write 'scm: segments', say."
        )
    changes: dict[str, Any] = run.fixed | point
    codes = [pack_code(function) for node in (scm, *changes.values()) for function in _functions_in(node)]
    config = load_config(source, Overrides(overrides=changes))
    if added := {} if run.splits or run.train_split else _held_out_split_for(config):
        changes |= added
        with warnings.catch_warnings(action="ignore", category=IdentboxWarning):  # they have been shown
            config = load_config(source, Overrides(overrides=changes))
    codes += [pack_code(scene_types(config.scene)[name]) for name in plugin_scene_names(config.scene)]
    if (engine := config.model.engine) and not engine.is_built_in:
        codes.append(pack_code(type(engine.plugin)))
    stem = config.name if isinstance(source, Path) else Path(scm.plain().get("extends") or "config").stem
    name = (run.name or "{scm}").replace("{scm}", stem)
    swept = {key: _display_value(node) for key, node in point.items()}
    with errors_at(run.renderer.place, f"{name}: "):
        wanted = str(run.renderer.value).strip()
        # A scene with one renderer ignores the choice, so one line can serve a suite of images and vectors.
        has_no_choice = wanted in ("direct", "blender") and len(config.scene.backends) == 1
        settings = choose_renderer(config.scene, "auto" if has_no_choice else wanted)
    isolation: dict[str, Any] = {"session": context.session, "has_user_code": True} if codes else {}
    data, checks = dict[int, Generate](), dict[int, Check]()
    model_depends_on_seed = (
        config.model.parameters or "random_model" in config.content or "once" in config.recipe
    )
    for seed in run.seeds:
        with warnings.catch_warnings(action="ignore", category=IdentboxWarning):  # they have been shown
            seeded = load_config(
                source, Overrides(overrides=changes | _seed_overrides(config, seed, changes))
            )
        content_key, pickled = (
            data_key(seeded, settings),
            pickle_config(seeded, probe_config(seeded, settings)),
        )
        key = digest_of_values(context.made_by["data"], content_key, [code.digest for code in codes])
        title = f"{_label(name, swept)}, seed {seed}"
        data[seed] = Generate(
            f"{key}/generate",
            f"Data of {title}",
            key,
            pickled,
            settings.renderer,
            content_key,
            tuple(codes),
            **isolation,
        )
        own = Check(
            f"{key}/check-{context.made_by['check'][:12]}", f"Check of {title}", data[seed], **isolation
        )
        checks[seed] = own if model_depends_on_seed else checks.get(run.seeds[0], own)
    model = config.model
    return _Dataset(
        name,
        swept,
        digest_of_values(data_key(config, settings), [code.digest for code in codes]),
        model.blocks,
        list(model.factors),
        model.hidden,
        model.view_names,
        list(model.splits),
        lambda split: StreamedDataset(config, LATENTS_ONLY, split, model.splits[split].size, None),
        data,
        checks,
        typical_estimate(config, settings, 1),
        bool(added),
    )


def _functions_in(node: Node) -> Iterator[Any]:
    """Yield the Python mechanisms of a config."""
    if callable(node.given) and not isinstance(node.given, type):
        yield node.given
    children: Any = node.value.values() if isinstance(node.value, dict) else node.value
    for child in children if isinstance(node.value, dict | list) else ():
        yield from _functions_in(child)


def _held_out_split_for(config: Config) -> dict[str, Any]:
    """Return the change that gives a config with one sampled split a second one like it."""
    only, *others = config.model.splits.values()
    if others or only.table is not None:
        return {}
    names = [config.model.environments[index].name for index in only.environments]
    size = max(min(only.size, _HELD_OUT_ROWS), len(names))
    like: dict[str, Any] = {"environments": names, "balanced": only.balanced} if names else {}
    like |= {"where": only.where.text} if only.where else {}
    return {
        "splits.held_out" if only.name == "test" else "splits.test": {"size": size, **like} if like else size
    }


def _choose_splits(names: list[str], run: Run, split: Node | None, scm: Node, label: str) -> tuple[str, str]:
    """Return the split to train on and the split to score."""
    train_name, name = (str(node.value).strip() if node else None for node in (run.train_split, split))
    with errors_at((run.train_split or scm).place, f"{label}: "):
        trained = training_split(names, "the run's key 'train_split'", train_name)
    with errors_at((split or scm).place, f"{label}: "):
        scored = held_out_split(names, "the run's key 'splits'", name, trained)
    if scored == trained:
        cause = f"{label}: '{scored}' is the split that the learners train on."
        raise config_error((split or scm).place, cause, "Score another one.")
    return trained, scored


def _seed_overrides(config: Config, seed: int, changes: dict[str, Node]) -> dict[str, Any]:
    """Return the overrides that give a config one seed of the suite.

    Its `parameter_seed` and the seeds of its mixings move too, unless the suite sets them.
    """
    content = config.content
    scenes = {
        "scene": content["scene"],
        **{f"modalities.{k}": v for k, v in content.get("modalities", {}).items()},
    }
    own = {}
    for key, scene in scenes.items():
        kind = scene_types(config.scene).get(scene["type"]) or scene_class(scene["type"])
        if (entry := setting_fields(kind).get("seed")) and isinstance(
            value := scene.get("seed", entry.default), int
        ):
            own[f"{key}.seed"] = value
    # The stride keeps different mixings different, and keeps two seeds from getting the same mixing.
    stride = max(own.values(), default=0) - min(own.values(), default=0) + 1
    moved = {key: value + stride * seed for key, value in own.items()}
    if "parameter_seed" in content:
        moved["parameter_seed"] = content["parameter_seed"] + seed
    return {"seed": seed} | {key: value % 2**64 for key, value in moved.items() if key not in changes}


def _display_value(node: Node) -> Any:
    """Return a swept value as it appears in a table."""
    if isinstance(node.value, dict):
        return "{" + ", ".join(f"{key}: {_display_value(child)}" for key, child in node.value.items()) + "}"
    if isinstance(node.value, list):
        return "[" + ", ".join(str(_display_value(child)) for child in node.value) + "]"
    if node.given is not None:
        return getattr(node.given, "__name__", type(node.given).__name__)
    if node.value is None:
        return "null"
    value = plain_value(node)  # in a config, 'none' and 'off' may be names
    return (
        node.value
        if isinstance(value, bool | tuple | None) and node.value.lower() not in ("true", "false")
        else value
    )


def _label(scm: str, swept: dict[str, Any]) -> str:
    return " ".join([scm, *(f"{key}={value}" for key, value in swept.items())])
