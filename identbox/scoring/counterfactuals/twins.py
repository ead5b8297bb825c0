"""Rows beside their twins: the same rows, with the same noise, under an intervention."""

import copy
import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from identbox.common.errors import IdentboxWarning, InputError
from identbox.config.inheritance import row_count
from identbox.config.loader import Config, ConfigSource, load_config
from identbox.config.overrides import Assignments, Overrides
from identbox.dataset.metadata import observed_names
from identbox.dataset.streams import StreamedDataset, in_process_settings
from identbox.scm.evaluator import Rows
from identbox.scm.graphs import sampling_groups
from identbox.scm.model import Model, Split
from identbox.scm.sampling import choose_rows, sample_before_views, sample_rows
from identbox.scm.steps import sample_group
from identbox.scoring.metrics.arrays import Matrix
from identbox.scoring.truth import default_split


class Twins:
    """The first `n` rows of a split, as `factual` and as `counterfactual` under `do`.

    `intervened` is `config` with `do` applied. `name` is the observation that is predicted.
    """

    def __init__(
        self, config: Config, intervened: Config, do: Assignments, split: str | None, n: int
    ) -> None:
        self.config, self.intervened, self.do = config, intervened, do
        self.split = default_split(list(config.model.splits), "--split") if split is None else split
        self.settings, count = in_process_settings(config.scene, "direct"), row_count(n)
        if config.split(self.split).table:  # raise now if the table has fewer rows
            sample_rows(config.model, config.split(self.split), count - 1, count)
        self.factual, self.counterfactual = (
            StreamedDataset(each, self.settings, self.split, count, None) for each in (config, intervened)
        )
        self.observed = observed_names(self.factual.array_names, self.factual.metadata)
        numeric = [name for name in self.observed if np.dtype(config.scene.outputs[name].dtype).kind != "S"]
        if not numeric:
            raise InputError(f"{config.name} has no images or vectors, and text cannot be scored.")
        self.name = numeric[0]
        # What a model may see of a factual row.
        self.given = [*self.observed, *(["actions"] if self.factual.metadata.actions else [])]
        self.shape = (len(self.factual.views), *config.scene.outputs[self.name].shape)
        own = {name: expression.text for name, expression in config.model.do.items()}
        self.targets = {
            name: each for name, each in intervened.model.do.items() if each.text != own.get(name)
        }

    @classmethod
    def load(
        cls, scm: ConfigSource, do: Assignments, split: str | None, n: int, options: Overrides
    ) -> "Twins":
        """Return the twins of a config, to which `options` apply with and without `do`."""
        return cls(load_config(scm, options), load_config(scm, replace(options, do=do)), do, split, n)

    @classmethod
    def from_config(cls, config: Config, do: Assignments, split: str, n: int) -> "Twins":
        """Return the twins of a config that is loaded already."""
        if config.model.has_own_latents:
            raise InputError("its latents come from a table or from Python code, so it has no twins here.")
        with warnings.catch_warnings(action="ignore", category=IdentboxWarning):  # they have been shown
            return cls(config, load_config(config.content, Overrides(do=do)), do, split, n)

    def __len__(self) -> int:
        return len(self.factual)

    @cached_property
    def drawn(self) -> dict[str, Matrix]:
        """The values that the stochastic entries of `do` drew, as [rows], or [rows, steps] in a sequence.

        They are NaN at a step where the intervention does not act.
        """
        names = [name for name, expression in self.targets.items() if expression.contents.draws]
        if not names:
            return {}
        model = self.intervened.model
        split = model.splits[self.split]
        if model.timeline:
            return _intervened_values(model, split, len(self), names)
        arrays = sample_before_views(model, split, len(self))  # a view may move a target
        values = np.concatenate([arrays[key] for key in ("latents", "hidden") if key in arrays], axis=2)
        variables = [*model.factors, *model.hidden]
        return {name: values[:, 0, variables.index(name)] for name in names}

    def intervention(self, row: int) -> Any:
        """Return `do` as a model gets it for one row: as it was given, but with drawn values for draws."""
        if not self.drawn:
            return copy.copy(self.do)
        given = self.do if isinstance(self.do, Mapping) else {}
        fixed = {
            name: given.get(name, each.text if each.constant is None else each.constant)
            for name, each in self.targets.items()
        }
        return fixed | {
            name: values[row].copy() if values.ndim > 1 else float(values[row])
            for name, values in self.drawn.items()
        }

    def questions(self, with_actions: bool) -> Iterator[tuple[dict[str, Any], Any]]:
        """Yield each row's observations, and if wanted its actions, with its intervention."""
        names = self.given if with_actions else self.observed
        for index, row in enumerate(self.factual):
            yield {name: row[name] for name in names}, self.intervention(index)

    def inputs(self) -> dict[str, NDArray]:
        """Return all that a model needs as arrays: observations, actions, and `do.NAME` for known values."""
        rows = self.factual[:]
        constants = {
            name: np.full(len(self), each.constant)
            for name, each in self.targets.items()
            if each.constant is not None and math.isfinite(each.constant)
        }
        values = {f"do.{name}": column for name, column in (constants | self.drawn).items()}
        return {name: rows[name] for name in self.given} | values


def _intervened_values(model: Model, split: Split, count: int, names: list[str]) -> dict[str, Matrix]:
    """Return variables or actions of a sequence where an intervention acts on them, and NaN elsewhere.

    The other steps would give away the twin.
    """
    rows = choose_rows(model, split, Rows.create(model.seed, split.name, np.arange(count)))
    values = {name: np.full((count, len(model.view_names)), np.nan) for name in names}
    for group in sampling_groups(model, split.environments):
        members = np.isin(rows.environment, group.indices or -1)
        for step, view in enumerate(sample_group(model, group, rows.where(members)) if members.any() else ()):
            for name in names:
                values[name][members, step] = np.where(view.targets[name], view.values[name], np.nan)
    return values
