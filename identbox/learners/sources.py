"""The full data behind a learner's `train`, which is kept where `train` does not lead to it.

A `TrainingData` refers to its `Source` only by being a key in this module's table, and its pickle holds the
source in masked form. So attributes, copies, pickles and checkpoints show no path, config or ground truth.
This stops accidents and curiosity. It is no sandbox: a learner that sets out to cheat can read the file.
"""

import hashlib
import os
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from identbox.common.errors import InputError
from identbox.config.loader import Config
from identbox.dataset.base import Dataset
from identbox.dataset.batches import Batch, RowNumbers
from identbox.dataset.file_dataset import StoredDataset
from identbox.dataset.identity import observer_inputs, stored_config
from identbox.dataset.metadata import observed_names
from identbox.dataset.rerender import observations_match
from identbox.dataset.single_steps import wrong_steps
from identbox.dataset.streams import StreamedDataset
from identbox.execution.resources import check_memory
from identbox.rendering.renderer import choose_renderer, find_backend
from identbox.scm.episodes import Episodes
from identbox.scm.sampling import empty_arrays, sample_rows

_KEY_BYTES = 16
_BYTES_PER_READ = 50_000_000
_MAX_ROWS = 2**62


@dataclass
class Source:
    """A run of consecutive rows of a dataset, with the names of the arrays that a learner may read."""

    data: Dataset
    names: list[str]
    size: int
    first: int = 0
    # Gives the config of a file. By default it is the one that the file stores.
    load_config: Callable[[], Config] | None = None
    # The numbers of the rows that have been offered as streams. All streams of one learner share the list.
    streamed: list[range] = field(default_factory=list)
    _stream: StreamedDataset | None = None

    def __post_init__(self) -> None:
        self.data._is_watched = False

    def rows(self, rows: RowNumbers) -> Batch:
        """Return the visible arrays of some rows."""
        arrays = self.data._batch(rows + self.first)
        return {name: arrays[name] for name in self.names}

    def array(self, name: str) -> NDArray:
        """Return one array for all rows, whether it is visible or not."""
        data, rows = self.data, range(self.first, self.first + self.size)
        if not isinstance(data, StreamedDataset):
            if self.size == len(data):
                return data.array(name)
            if name in data.metadata.ground_truth:
                return data.array(name)[: self.size].copy()  # a view would keep the other rows
        first = data._batch(np.array(rows[:1]))[name]
        check_memory(self.size * first.nbytes, f"the {name} of {self.size:,} rows", "Read row by row.")
        if (
            isinstance(data, StreamedDataset) and name in data.metadata.ground_truth
        ):  # nothing needs rendering
            return sample_rows(data._config.model, data._split, rows.start, rows.stop)[name]
        step = max(_BYTES_PER_READ // data._row_bytes, 1)
        blocks = (np.arange(start, min(start + step, rows.stop)) for start in rows[::step])
        return np.concatenate([data._batch(block)[name] for block in blocks])

    def following(self, size: int, start: int) -> "Source":
        """Return rows that the same model draws after these, or after the whole split of a file."""
        if isinstance(self.data, StreamedDataset):
            stream, first = self.data, self.first + self.size + start
        else:
            stream = self._stream = self._stream or self._open_stream()
            first = len(self.data) + start
        self.streamed.append(range(first, first + size))
        return replace(self, data=stream, size=size, first=first, load_config=None, _stream=None)

    def _open_stream(self) -> StreamedDataset:
        """Return the endless stream whose first rows are the file's, or raise `InputError`."""
        stored, metadata = self.data, self.data.metadata
        if not (isinstance(stored, StoredDataset) and metadata.config):
            raise _no_stream_error("this data has no config, so its model is not known")
        config = self.load_config() if self.load_config else stored_config(stored._file)
        if config.split(stored.split).table:
            raise _no_stream_error(f"the latents of '{stored.split}' are given, and have no stored model")
        if find_backend(config.scene, metadata.renderer).own_process:
            raise _no_stream_error(
                f"the data was rendered with {metadata.renderer}, which does not run inside a learner",
                "Give the run 'renderer: direct', or generate the file with --renderer direct.",
            )
        settings = choose_renderer(config.scene, metadata.renderer, metadata.quality, metadata.device)
        stream = StreamedDataset(config, settings, stored.split, _MAX_ROWS, None)
        stream._is_watched = False
        first = np.zeros(1, np.int64)
        old, new = (data._rows(first) for data in (stored, stream))
        if config.model.engine and _steps_follow(config, stored.split, old):
            # Another processor gives other trajectories of the same model.
            new = old | stream._observe(observer_inputs(config, old), first, None)
        for name in ("latents", *observed_names(old, metadata)):
            if name not in new or not observations_match(name, old[name], new[name]):
                raise _no_stream_error(
                    f"the file's config no longer gives its {name}", "Generate the file again."
                )
        return stream


def _steps_follow(config: Config, split: str, row: Batch) -> bool:
    """Return whether each step of a file's first row is what the config gives after the step before."""
    model = config.model
    truth = {name: row[name] for name in empty_arrays(model, 0) if name in row}
    has_burn_in = bool(model.timeline and model.timeline.burn_in)
    wrong = wrong_steps(Episodes(model, config.split(split)), range(1), truth, has_burn_in)
    return not any(rows.any() for rows in wrong.values())


def _no_stream_error(cause: str, fix: str = "Let the learner train on the rows of 'train'.") -> InputError:
    return InputError(f"train.stream has no more rows to give: {cause}.\n  {fix}")


# A masked source is unpickled at its first use, so that a checkpoint loads even where its data is missing.
_sources: WeakKeyDictionary[object, Source | bytes] = WeakKeyDictionary()


def attach(owner: object, source: Source | bytes) -> None:
    """Keep a source, or the result of `masked`, for as long as its owner lives."""
    _sources[owner] = source


def find_source(owner: object) -> Source:
    """Return the source that is attached to an object."""
    source = _sources[owner]
    if isinstance(source, bytes):
        source = _sources[owner] = pickle.loads(_mask(source[_KEY_BYTES:], source[:_KEY_BYTES]))
    return source


def masked(owner: object) -> bytes:
    """Return an object's source as bytes in which nothing can be read, for its pickle."""
    if isinstance(source := _sources[owner], bytes):
        return source
    key = os.urandom(_KEY_BYTES)
    return key + _mask(pickle.dumps(source), key)


def _mask(content: bytes, key: bytes) -> bytes:
    pad = hashlib.shake_128(key).digest(len(content))
    return (np.frombuffer(content, np.uint8) ^ np.frombuffer(pad, np.uint8)).tobytes()
