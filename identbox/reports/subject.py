"""One interface to a config or a dataset file, for previews, reports and the explorer."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from identbox.common.errors import InputError, suggest
from identbox.common.paths import is_dataset, user_path
from identbox.config.loader import Config, load_config, load_scene
from identbox.config.overrides import Overrides
from identbox.dataset.hdf5.reader import DatasetFile
from identbox.dataset.identity import (
    describe_dataset,
    make_observer,
    observer_inputs,
    stored_config,
    stored_view_options,
)
from identbox.dataset.metadata import Metadata, main_arrays, observed_names
from identbox.rendering.observer import Observer, render_rows
from identbox.rendering.renderer import LATENTS_ONLY, RenderSettings, choose_renderer, quickest_renderer
from identbox.rendering.scene import Scene, scene_class_or_base
from identbox.reports.sheets import Row, RowsByArray, read_rows, sheet_size
from identbox.scm.model import Split
from identbox.scm.sampling import Arrays, probe_latents, sample_at, sample_rows, values_per_row

_MAX_ROWS = 10_000
_MAX_VALUES = 5_000_000
_OBSERVATIONAL = "observational"


@dataclass(frozen=True)
class Subject:
    """A config or a dataset file that is being shown. Exactly one of `given_config` and `file` is set."""

    name: str
    metadata: Metadata
    sizes: dict[str, int]
    renderer: str
    given_config: Config | None = None
    file: DatasetFile | None = None
    # If `--do` was given: its texts, and a function that opens the same config without them.
    interventions: tuple[str, ...] = ()
    open_factual: Callable[[], "Subject"] | None = None

    @cached_property
    def config(self) -> Config | None:
        """The config, or None for a dataset that stores none.

        A stored config is read only when needed, since the meshes that it names may be missing here.
        """
        if self.file is None or not self.metadata.config:
            return self.given_config
        return stored_config(self.file)

    @cached_property
    def scene(self) -> Scene:
        """The config's scene, or the published scene for a converted dataset."""
        if self.config:
            return self.config.scene
        if (settings := scene_class_or_base(self.metadata.scene).scene_traits.published_settings) is not None:
            published = load_scene({"type": self.metadata.scene, **settings})
            if set(self.metadata.factor_names) <= {factor.name for factor in published.factors}:
                return published
        raise InputError(f"{self.name} has no config, so new images of it cannot be rendered.")

    @cached_property
    def settings(self) -> RenderSettings:
        """The render settings. For 'auto', they choose the fastest renderer."""
        if self.renderer == "auto":
            return quickest_renderer(self.scene)
        return choose_renderer(self.scene, self.renderer)

    def split(self, name: str | None) -> str:
        """Check a split's name and return it. For None, return 'train', or else the first split."""
        if name is None:
            return "train" if "train" in self.sizes else next(iter(self.sizes))
        if name not in self.sizes:
            raise InputError(f"{self.name} has no split '{name}'. {suggest(name, self.sizes)}")
        return name

    def truth(self, split: str, count: int) -> tuple[NDArray, Arrays]:
        """Return the observer's inputs, which start with the latents, and the first rows' ground truth."""
        count = min(count, self.sizes[split])
        if self.file:
            return self.file.inputs(split, slice(count)), self.file.ground_truth(split, np.arange(count))
        assert self.config
        arrays = sample_rows(self.config.model, self.config.split(split), 0, count)
        return observer_inputs(self.config, arrays), arrays

    def arrays(self, split: str) -> list[str]:
        """Return the arrays that are shown: the scene's first, each modality's, and converted captions."""
        stored = self._stored_arrays(split)
        main = main_arrays(stored or self.scene.outputs, self.metadata)
        return [*main, "text"] if "text" in stored and "text" not in main else main

    def _stored_arrays(self, split: str) -> list[str]:
        """Return the names of the observed arrays in the file, with colour images first."""
        layout = self.file.layout[split] if self.file else {}
        return sorted(observed_names(layout, self.metadata), key=lambda name: len(layout[name][0]) != 5)

    def rows(self, split: str, count: int, views: int) -> RowsByArray:
        """Return the first rows in their first views. They are rendered unless the file has observations."""
        if self.file and self._stored_arrays(split):
            return {name: read_rows(self.file, split, name, count, views) for name in self.arrays(split)}
        inputs, arrays = self.truth(split, count)
        truths = [{name: array[row] for name, array in arrays.items()} for row in range(len(inputs))]
        return {
            name: list(map(Row, truths, array))
            for name, array in self.render(inputs[:, :views], split).items()
        }

    def sheet_rows(self, split: str) -> RowsByArray:
        """Return as many of a split's first rows and views as fit on a sheet."""
        return self.rows(split, *sheet_size(self.metadata, len(self.arrays(split)) or 1))

    def render(self, latents: NDArray[np.float64], split: str | None = None) -> dict[str, NDArray]:
        """Render the arrays that are shown. `latents` has the form that `truth` returns.

        With `split`, they are taken as that split's first rows, and get those rows' observation noise.
        """
        scene, settings = self.scene, self.settings
        if self.config:
            observer = make_observer(self.config, split)
        else:
            observer = Observer(scene, self.metadata.factor_names, stored_view_options(scene, self.metadata))
        observed = render_rows(scene, observer, latents, settings)
        return {name: observed[name] for name in main_arrays(observed, self.metadata)}

    @cached_property
    def groups(self) -> dict[str, NDArray[np.float64]]:
        """The latents of each split and environment: a file's own rows, or many samples from a config."""
        return self._stored_groups(self.file) if self.file else self._sampled_groups()

    def _stored_groups(self, file: DatasetFile) -> dict[str, NDArray[np.float64]]:
        groups, metadata = {}, self.metadata
        count = max(1, min(_MAX_ROWS, _MAX_VALUES // (len(metadata.view_names) * len(metadata.factor_names))))
        for split in self.sizes:
            arrays = random_rows(file, split, count)
            latents = arrays["latents"]
            environment = arrays.get("environment", np.full(len(latents), -1))
            for index in np.unique(environment):
                label = split if index < 0 else f"{split}: {metadata.environment_names[index]}"
                groups[label] = latents[environment == index]
        return groups

    def _sampled_groups(self) -> dict[str, NDArray[np.float64]]:
        assert self.config
        model = self.config.model
        # Splits that draw from the same environment, under the same condition, form one group.
        alike: dict[Hashable, list[Split]] = {}
        groups = {}
        for split in model.splits.values():
            if split.table:
                indices = random_indices(split.size, _MAX_ROWS)
                groups[split.name] = sample_at(model, split, indices)["latents"]
                continue
            singles: list[tuple[int, ...]] = [(index,) for index in split.environments]
            for environments in singles or [()]:
                single = replace(split, environments=environments)
                alike.setdefault(single.distribution, []).append(single)
        rows = max(2, min(_MAX_ROWS, _MAX_VALUES // (values_per_row(model) * max(len(alike), 1))))
        rows = max(2, model.affordable_rows(rows * len(alike)) // max(len(alike), 1))
        for splits in alike.values():
            environments = splits[0].environments
            name = model.environments[environments[0]].name if environments else _OBSERVATIONAL
            label = ", ".join(split.name for split in splits) + (f": {name}" if model.environments else "")
            groups[label] = probe_latents(model, splits[0], rows)
        return {label: latents for label, latents in groups.items() if len(latents)}


def random_indices(size: int, count: int) -> NDArray[np.int64]:
    """Return up to `count` row numbers. They are random, since a file or a table may be sorted."""
    return np.sort(np.random.default_rng(0).choice(size, min(count, size), replace=False))


def random_rows(file: DatasetFile, split: str, count: int) -> dict[str, NDArray]:
    """Return the ground truth of up to `count` random rows."""
    rows = random_indices(file.sizes[split], count)
    return file.take(
        split, rows, {name: None for name in file.layout[split] if name in file.metadata.ground_truth}
    )


def open_subject(source: str, overrides: Overrides, renderer: str) -> Subject:
    """Open a dataset file, or load a config with its overrides."""
    path = user_path(source)
    if is_dataset(source):
        if overrides:
            raise InputError(
                "-n, --seed, --resolution, --hue-map, --do and --set change a config, not a dataset.\n"
                "  Get the dataset's config with 'identbox info --config', and preview that."
            )
        file = DatasetFile(source)
        return Subject(path.name, file.metadata, file.sizes, renderer, file=file)
    config = load_config(source, overrides)
    sizes = {name: split.size for name, split in config.model.splits.items()}
    subject = Subject(config.name, describe_dataset(config, LATENTS_ONLY), sizes, renderer, config)
    if not overrides.do:
        return subject
    factual = partial(open_subject, source, replace(overrides, do=None), renderer)
    return replace(subject, interventions=tuple(overrides.do), open_factual=factual)
