"""`stream`, and the dataset whose rows are sampled and rendered when they are asked for."""

import contextlib
import itertools
import os
import pickle
import threading
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from identbox.common import limits
from identbox.common.errors import ConfigError, InputError
from identbox.config.inheritance import row_count
from identbox.config.loader import Config, ConfigSource, load_config
from identbox.config.overrides import Assignments, Overrides
from identbox.dataset.base import Dataset, Sliceable, Transform, Windows, has_steps
from identbox.dataset.batches import Batch, RowNumbers, Steps
from identbox.dataset.identity import describe_dataset, make_observer, observer_inputs
from identbox.dataset.probe import ConfigProbe, probe_config
from identbox.dataset.samples import sample_split
from identbox.execution.resources import check_memory
from identbox.rendering.observer import Latents, empty_observations, render_rows
from identbox.rendering.pickling import pickle_with_scene
from identbox.rendering.renderer import Renderer, RenderSettings, choose_renderer, find_backend
from identbox.rendering.scene import Scene, raw_bytes
from identbox.scm.model import Model
from identbox.scm.sampling import Arrays, empty_arrays, sample_at, sample_rows, values_per_row

# When up to _FEW_ROWS are read at a time and in order, _ROWS_AHEAD are sampled in advance.
_FEW_ROWS, _ROWS_AHEAD = 8, 128
_MAX_CACHED_VALUES = 10_000_000
# A row that is cached alone takes at least as much memory as this many values.
_MIN_ROW_COST = 200
_OPENING_FRACTION = 1 / 16


class StreamedDataset(Sliceable):
    """One split of a config, sampled and rendered on demand."""

    def __init__(
        self, config: Config, settings: RenderSettings, split: str, size: int, transform: Transform | None
    ) -> None:
        super().__init__(describe_dataset(config, settings), split, size, transform)
        self._config, self._settings, self._split = config, settings, config.split(split)
        self._observer = make_observer(config, split)
        self._sampled: tuple[range, Arrays] = (range(0), {})
        # With a dynamics: the rows that were simulated last, by their numbers.
        self._simulated: dict[int, Arrays] = {}
        self._renderer: Renderer | None = None
        self._unverified: ConfigProbe | None = None
        # A renderer reuses its buffers, so it needs a lock: one per process, as a fork may copy a held lock.
        self._locks: dict[int, threading.Lock] = {}

    @property
    def array_names(self) -> list[str]:
        return sorted([*empty_arrays(self._config.model, 0), *self._config.scene.outputs])

    def _other_split(self, split: str) -> Dataset:
        size = self._config.split(split).size
        return StreamedDataset(self._config, self._settings, split, size, self.transform)

    def __getstate__(self) -> dict[str, Any]:
        probe = self._unverified or probe_config(self._config, self._settings)
        # Plain pickle fails on a scene that is defined in a notebook.
        config = pickle_with_scene((self._config, probe), self._config.scene)
        fresh: dict[str, Any] = {"_renderer": None, "_locks": {}, "_simulated": {}, "_unverified": None}
        return {**super().__getstate__(), "_config": config, **fresh}

    def __setstate__(self, state: dict[str, Any]) -> None:
        config, probe = pickle.loads(state["_config"])
        vars(self).update(state, _config=config, _unverified=probe)

    def _verify(self) -> None:
        """Run the probe of an unpickled stream, once.

        This waits for the first read, because a `DataLoader` passes on errors from there.
        """
        if probe := self._unverified:
            probe.verify(self._config)
            self._unverified = None

    def _rows(self, rows: RowNumbers, steps: Steps = None) -> Batch:
        if not len(rows):
            return self._empty_batch(len(self.views) if steps is None else steps.shape[1])
        self._verify()
        truth, positions = self._ground_truth(rows, steps)
        arrays = {
            name: array[positions[:, None], steps]
            if steps is not None and has_steps(name)
            else array.take(positions, 0)
            for name, array in truth.items()
        }
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            arrays |= self._observe(observer_inputs(self._config, arrays), rows, steps)
        return dict(sorted(arrays.items()))

    def _empty_batch(self, views: int) -> Batch:
        truth, outputs = empty_arrays(self._config.model, 0), self._config.scene.outputs
        arrays = {name: array[:, :views] if has_steps(name) else array for name, array in truth.items()}
        arrays |= {name: np.empty((0, views, *each.shape), each.dtype) for name, each in outputs.items()}
        return dict(sorted(arrays.items()))

    def _observe(self, inputs: Latents, rows: RowNumbers, steps: Steps) -> Batch:
        self._renderer = renderer = self._renderer or Renderer(self._config.scene, self._settings)
        if steps is None:
            return self._observer.observe(inputs, renderer, 0, rows.tolist())
        observed = empty_observations(renderer.outputs, inputs)
        for start in set(steps[:, 0].tolist()):
            same_start = steps[:, 0] == start
            for name, part in self._observer.observe(
                inputs[same_start], renderer, start, rows[same_start].tolist()
            ).items():
                observed[name][same_start] = part
        return observed

    def _ground_truth(self, rows: RowNumbers, steps: Steps) -> tuple[Arrays, RowNumbers]:
        """Return arrays of ground truth that contain `rows`, and the positions of those rows in them.

        Sampling many rows costs little more than one, so rows that are likely to be read next are kept.
        The arrays may end soon after the last of `steps`.
        """
        (cached, arrays), model = self._sampled, self._config.model
        if model.engine:
            return self._simulate(rows.tolist()), np.arange(len(rows))
        first, last = min(listed := rows.tolist()), max(listed)
        length = len(self.views) if steps is None else int(steps.max()) + 1
        if first in cached and last in cached and length <= arrays["latents"].shape[1]:
            return arrays, rows - cached.start
        ahead = range(first, last + 1) if last - first < len(rows) else None
        max_cached_rows = _MAX_CACHED_VALUES // values_per_row(model)
        if cached and cached.start <= first <= cached.stop and last - first < _FEW_ROWS <= max_cached_rows:
            ahead = range(first, len(self))[: min(_ROWS_AHEAD, max_cached_rows)]
        # Shuffled windows come back to each sequence, and a step needs all those before it.
        if steps is not None and len(self) <= max_cached_rows:
            ahead = range(len(self))
        if not cached:
            model = self._opening(length)
        if ahead:
            with contextlib.suppress(ConfigError):  # the error may be in a row that was not asked for
                arrays = sample_rows(model, self._split, ahead.start, ahead.stop)
                self._sampled = ahead, arrays
                return arrays, rows - ahead.start
        distinct, positions = np.unique(rows, return_inverse=True)
        return sample_at(model, self._split, distinct), positions

    def _opening(self, length: int) -> Model:
        """Return the model, cut to its opening steps if those hold the first `length`.

        A first look at a long sequence then does not wait for its end. A condition reads all steps.
        """
        model, opening = self._config.model, int(len(self.views) * _OPENING_FRACTION)
        if not model.timeline or length > opening or self._split.where or self._split.table:
            return model
        return replace(model, timeline=replace(model.timeline, steps=opening))

    def _simulate(self, rows: list[int]) -> Arrays:
        """Return the ground truth of a model with a dynamics. Each row is slow, so none is sampled ahead."""
        model = self._config.model
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            known = self._simulated
            if missing := sorted(set(rows).difference(known)):
                arrays = sample_at(model, self._split, np.array(missing, np.int64))
                for position, row in enumerate(missing):
                    known[row] = {name: array[position].copy() for name, array in arrays.items()}
            batch = {name: np.array([known[row][name] for row in rows]) for name in known[rows[0]]}
            excess = len(known) - max(_MAX_CACHED_VALUES // max(values_per_row(model), _MIN_ROW_COST), 1)
            for row in list(itertools.islice(known, max(excess, 0))):
                del known[row]
        return batch

    def _array(self, name: str) -> NDArray:
        self._verify()
        observed = name in self._config.scene.outputs
        needed = len(self) * len(self.views) * raw_bytes(self._config.scene) if observed else 0
        if needed > limits.BYTES_IN_MEMORY:
            raise InputError(
                f"the {name} of {len(self):,} rows are too many to hold in memory. Read row by row."
            )
        check_memory(needed, f"the {name} of {len(self):,} rows", "Read row by row.")
        truth = sample_split(self._config, self.split, len(self))
        if observed:
            inputs = observer_inputs(self._config, {**vars(truth), "latents": truth.values})
            return render_rows(self._config.scene, self._observer, inputs, self._settings)[name]
        return {**vars(truth), "latents": truth.values, **truth.outputs}[name]


def stream(
    scm: ConfigSource,
    split: str = "train",
    n: int | None = None,
    renderer: str = "direct",
    transform: Transform | None = None,
    *,
    seed: int | None = None,
    resolution: int | None = None,
    hue_map: str | None = None,
    do: Assignments | None = None,
    overrides: Assignments | None = None,
    window: int | None = None,
) -> Dataset:
    """Return a dataset that samples and renders its rows on demand, with no file.

    Row i equals row i of the file that `generate(renderer="direct")` writes. Ranges are checked only as rows
    are read, so run `identbox check` on a new config first.

    Parameters
    ----------
    scm : str, path-like or dict
        The config: a YAML file, the name of a bundled config, or a dict.
    split : str
        The name of the split.
    n : int, optional
        The number of rows, or of sequences if `window` is given. The default is the split's size, which `n`
        may exceed.
    renderer : str
        A renderer that runs in the calling process. `"direct"` picks the scene's own such renderer.
    transform : callable, optional
        A function that takes a row's dict and returns what indexing should give. For `DataLoader` workers
        that are spawned, it must be defined at the top level of a module.
    seed : int, optional
        The seed, in place of the config's.
    resolution : int, optional
        The side of an image in pixels, in place of the config's.
    hue_map : {"wheel", "published"}, optional
        How hue factors map to colours, in place of the config's setting.
    do : dict or list of str, optional
        Interventions on every row, such as `{"pos_x": 0.5}` or `["pos_x=0.5"]`. With a condition,
        write `{"pos_x": {"value": 0.5, "when": "step == 10"}}`.
    overrides : dict or list of str, optional
        Changes to the config by dotted key, such as `{"scene.dim": 20}`. A value of None removes the key.
    window : int, optional
        For a sequence, make each run of this many consecutive steps a row.

    Returns
    -------
    Dataset
        The split. It can go straight into a PyTorch `DataLoader`. To shuffle a long one, use `RowSampler`.

    Raises
    ------
    InputError
        If the config is not valid, or its scene cannot be rendered in the calling process.

    Examples
    --------
    >>> data = identbox.stream("hues_content", n=10**9, resolution=64)
    >>> data[999_999_999]["images"].shape
    (2, 64, 64, 3)
    """
    config = load_config(
        scm, Overrides(seed=seed, resolution=resolution, hue_map=hue_map, do=do, overrides=overrides)
    )
    size = config.split(split).size if n is None else row_count(n)
    if config.split(split).table:  # raise now if the table has fewer rows
        sample_rows(config.model, config.split(split), size - 1, size)
    data = StreamedDataset(config, in_process_settings(config.scene, renderer), split, size, transform)
    data._report_use()  # now, since it may be read only in other processes
    return data if window is None else Windows(data, window)


def in_process_settings(scene: Scene, renderer: str) -> RenderSettings:
    """Return the settings of a renderer that needs no process of its own.

    The names "direct" and "auto" stand for any such renderer of the scene.
    """
    named = [backend for backend in scene.backends if backend.name == renderer]
    candidates = named or (
        scene.backends if renderer in ("direct", "auto") else [find_backend(scene, renderer)]
    )
    usable = sorted((b for b in candidates if not b.own_process), key=lambda backend: bool(backend.missing))
    if not usable:
        raise InputError(
            f"a stream cannot render a {scene.config_origin.type} scene with {candidates[0]}, which does not "
            "run inside a data loader.\n  Generate a file and load it."
        )
    return choose_renderer(scene, usable[0].name)
