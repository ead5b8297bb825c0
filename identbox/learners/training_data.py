"""The dataset that a learner is given: observations without their ground truth."""

import copy
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from identbox.common import limits
from identbox.common.errors import check_whole_number
from identbox.common.progress import Progress
from identbox.config.loader import Config
from identbox.dataset.base import Dataset, Transform
from identbox.dataset.batches import Batch, RowNumbers
from identbox.dataset.metadata import Metadata, observed_names
from identbox.dataset.samples import latents_frame
from identbox.learners.sources import Source, attach, find_source, masked
from identbox.learners.supervision import WITHHELD_LABELS, shown_labels

if TYPE_CHECKING:
    import pandas as pd

# A config, a seed, graphs or weights would reveal the answer, so a learner sees only these.
_VISIBLE_METADATA = (
    *("factor_names", "view_names", "split_names", "environment_names"),
    *("scene", "circular_factors", "categorical_factors", "blocks"),
)
_ROWS_PER_BATCH = 128
_MAX_BYTES_IN_MEMORY = 400_000_000


class TrainingData(Dataset):
    """The `train` that a learner receives: a dataset without its ground truth.

    Its arrays are the observations, with the main one first. Then come `environment` and `perturbation` where
    the data has them, and the labels that the learner has declared with `identbox.supervision`. Its
    `metadata` has names, kinds and blocks, and `offsets` with NaN in place of each amount. Declared `actions`
    come with their names and ranges, and `hidden` with its names. It can go into a PyTorch `DataLoader` as it
    is.

    Parameters
    ----------
    data
        The whole dataset.
    rows
        How many of its first rows the learner may see.
    labels
        The labels that the learner has declared.
    load_config
        A function that returns the data's config, if the one in its file is not enough to draw more rows.
    """

    _is_watched = False

    def __init__(
        self,
        data: Dataset,
        rows: int,
        labels: Sequence[str] = (),
        load_config: Callable[[], Config] | None = None,
    ) -> None:
        super().__init__(_visible_metadata(data.metadata, labels), data.split, rows, None)
        self._names = [*observed_names(data.array_names, data.metadata), *shown_labels(labels, data)]
        attach(self, Source(data, list(self._names), rows, load_config=load_config))

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_source": masked(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        attach(self, state.pop("_source"))
        vars(self).update(state)

    def __copy__(self) -> "TrainingData":
        return self._with_source(find_source(self), self.transform)

    def _with_source(self, source: Source, transform: Transform | None) -> "TrainingData":
        other = object.__new__(type(self))
        vars(other).update(vars(self), _size=source.size, transform=transform)
        attach(other, source)
        return other

    @property
    def array_names(self) -> list[str]:
        """The names of the arrays that the learner may read, with the main observations first."""
        return list(self._names)

    @property
    def latents(self) -> "pd.DataFrame":
        """The latents as a DataFrame, if the learner has declared them. If not, `AttributeError`."""
        if "latents" not in self._names:
            raise AttributeError("a learner is not shown the latents")
        return latents_frame(self.array("latents"), self.views, self.factors)

    def stream(self, n: int, transform: Transform | None = None, *, start: int = 0) -> "TrainingData":
        """Return more rows of the same model, mixing and split, which are made as they are read.

        They have the same arrays as `train`. None of them is in `train` or is scored. The same arguments
        give the same rows.

        Parameters
        ----------
        n
            The number of rows. They take no memory, so it may be up to 10**12.
        transform
            A function that takes a row's dict and returns what indexing should give.
        start
            How many fresh rows to skip. With `start=epoch * n`, each epoch has rows of its own.

        Returns
        -------
        TrainingData
            The rows. They can go straight into a PyTorch `DataLoader`.

        Raises
        ------
        InputError
            If the data has no model to draw from, as for a converted file, or was rendered with Blender.

        Examples
        --------
        >>> def my_learner(train, seed):
        ...     for batch in torch.utils.data.DataLoader(train.stream(1_000_000), batch_size=256):
        ...         ...
        """
        n = check_whole_number("train.stream: n", n, 1, limits.ROWS)
        start = check_whole_number("train.stream: start", start, 0, limits.ROWS)
        return self._with_source(find_source(self).following(n, start), transform)

    def adjacency(self, lagged: bool = False, possible: bool = False) -> NoReturn:
        """Raise `AttributeError`, since a learner may not see the graph."""
        raise AttributeError("a learner is not shown the graph")

    def array(self, name: str) -> NDArray:
        """Return one array for all rows.

        Parameters
        ----------
        name
            One of `array_names`. Any other name raises `LookupError`.

        Returns
        -------
        numpy.ndarray
            The array, with the rows on its first axis.
        """
        source = find_source(self)
        if name not in source.names:  # no InputError: the learner is at fault, and not its user
            hint = f'. Declare it with @identbox.supervision("{name}")' if name in WITHHELD_LABELS else ""
            raise LookupError(f"a learner is shown {', '.join(source.names)}, and no '{name}'{hint}")
        return source.array(name)

    def target_counts(self) -> dict[int, int]:
        """Return how many factors each environment intervenes on, but not which.

        Returns
        -------
        dict
            The number of targets by the environment's index, for each environment that has rows.
        """
        environment, targets = self.array("environment"), find_source(self).array("targets")[:, 0]
        present = np.unique(environment).tolist()
        always = np.array([targets[environment == index].all(axis=0) for index in present])
        # An intervention that every environment shares is part of the model, and does not count.
        return dict(zip(present, (always & ~always.all(axis=0)).sum(axis=1).tolist(), strict=True))

    def _rows(self, rows: RowNumbers) -> Batch:
        return find_source(self).rows(rows)

    def _array(self, name: str) -> NDArray:
        return self.array(name)


def _visible_metadata(metadata: Metadata, labels: Sequence[str]) -> Metadata:
    visible = {name: copy.deepcopy(getattr(metadata, name)) for name in _VISIBLE_METADATA}
    if metadata.offsets is not None:
        visible["offsets"] = np.where(metadata.offsets != 0, np.nan, 0)
    if metadata.modalities:
        visible["modalities"] = {
            name: {"arrays": list(one["arrays"])} for name, one in metadata.modalities.items()
        }
    visible["step_arrays"] = tuple(name for name in metadata.step_arrays or () if name in labels) or None
    if "actions" in labels:  # a policy is an equation of the model
        visible["action_names"] = metadata.action_names
        visible["actions"] = metadata.actions and {
            name: {key: copy.copy(value) for key, value in action.items() if key != "policy"}
            for name, action in metadata.actions.items()
        }
    if "hidden" in labels:
        visible["hidden_names"] = metadata.hidden_names
    if "targets" not in labels:  # a name such as "do_z0_z3" gives an environment's targets away
        variables = (*metadata.factor_names, *metadata.hidden_names)
        visible["environment_names"] = tuple(
            f"environment {index}" if any(_mentions(name, one) for one in variables) else name
            for index, name in enumerate(metadata.environment_names)
        )
    return Metadata(fingerprint="", **visible)


def _mentions(name: str, variable: str) -> bool:
    """Return whether a name holds a variable's, in any case and with any separators, as in "doPosX"."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    letters = re.sub(r"[\W_]", "", variable).casefold()
    return letters in (words if len(letters) < 2 else "".join(words))  # one letter is part of too many words


def choose_advice(train: Dataset, generated: str, converted: str) -> str:
    """Return the advice that fits the data's origin, since converted data has no config to change."""
    data = find_source(train).data if isinstance(train, TrainingData) else train
    return generated if data.metadata.config else converted


def count_fresh_rows(train: TrainingData) -> int:
    """Return the number of different rows that a learner's calls of `train.stream` have asked for."""
    count = end = 0
    for rows in sorted(find_source(train).streamed, key=lambda rows: rows.start):
        count += len(range(max(rows.start, end), rows.stop))
        end = max(end, rows.stop)
    return count


def observation_batches(data: Dataset, name: str, progress: Progress, stage: str) -> Iterator[NDArray]:
    """Yield one array of a `TrainingData` in batches of [rows, views, ...], reporting progress."""
    whole = data.array(name) if _fits_in_memory(data, name) else None
    for rows in _batch_slices(data):
        yield data[rows][name] if whole is None else whole[rows]
        progress(f"{stage} {data.split}", rows.stop, len(data))


def _batch_slices(data: Dataset) -> Iterator[slice]:
    step = min(max(_MAX_BYTES_IN_MEMORY // data._row_bytes, 1), _ROWS_PER_BATCH)
    return (slice(start, min(start + step, len(data))) for start in range(0, len(data), step))


def _fits_in_memory(data: Dataset, name: str) -> bool:
    return len(data) * np.asarray(data[0][name]).nbytes <= _MAX_BYTES_IN_MEMORY
