"""The explorer's source for a config. Its rows are exactly those that `generate` would write.

The sliders' values act as the config's `do`.
"""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from identbox.common.errors import ConfigError, InputError, Place
from identbox.common.factors import Factor
from identbox.config.loader import Config
from identbox.dataset.identity import make_observer
from identbox.dataset.metadata import observed_names
from identbox.explorer.sources import CancelCheck, Population, Query, Source, Truth
from identbox.rendering.composite import scene_parts
from identbox.rendering.pool import RenderPool
from identbox.rendering.renderer import Observations, Renderer, RenderSettings, find_backend
from identbox.rendering.scene import Scene
from identbox.rendering.worker import RenderTask
from identbox.reports.distributions import COLOURS
from identbox.reports.subject import Subject, random_indices
from identbox.scm.evaluator import Rows, SamplingFailures
from identbox.scm.expression import Call, Conditional, Expression, Number, Term, Variable
from identbox.scm.model import Model, Split
from identbox.scm.parser import ParseContext, Translator
from identbox.scm.sampling import (
    Arrays,
    collect_rows,
    sample_at,
    sample_block,
    sample_rows,
    sample_splits,
    values_per_row,
)

_POPULATION_ROWS = (50, 4000)
_POPULATION_VALUES = 300_000
# Sampling one row costs as much as rendering it, but sampling hundreds costs little more. So a whole sheet,
# or all stops of a slider, are sampled at once, unless a row has more values than this.
_MAX_VALUES_TO_BATCH = 10_000
SHEET_ROWS = 24
# A dynamics is slow. So its charts have few rows, and a slider can interrupt them after each batch.
_SIMULATED_ROWS, _SIMULATED_BATCH = 48, 4


class RendererCache:
    """A running renderer that is kept while the model is edited, since Blender takes seconds to start."""

    def __init__(self) -> None:
        self._started: tuple[Scene, RenderSettings] | None = None
        self._renderer: Renderer | None = None
        self._pool: RenderPool | None = None

    def render(self, scene: Scene, settings: RenderSettings, task: RenderTask) -> Observations:
        """Run a render task, first starting a renderer if none runs for this scene and these settings."""
        try:
            if not self._can_reuse(scene, settings):
                self.close()
                if find_backend(scene, settings.renderer).own_process:
                    self._pool = RenderPool(scene, settings, workers=1).__enter__()
                else:
                    self._renderer = Renderer(scene, settings)
            self._started = scene, settings
            if self._pool:
                return self._pool.ask(task)
            assert self._renderer
            return task(self._renderer)
        except Exception:
            self.close()
            raise

    def close(self) -> None:
        """Stop the renderer, if one is running."""
        if self._pool:
            self._pool.__exit__()
        self._started = self._renderer = self._pool = None

    def _can_reuse(self, scene: Scene, settings: RenderSettings) -> bool:
        if self._started and self._started[0] is scene:
            return True
        return bool(self._pool) and self._started == (scene, settings)


class _SamplingKey(NamedTuple):
    """Everything that decides the sampled values, apart from the row. It is the key of the caches."""

    split: str
    environment: str | None
    # A sequence is sampled only as far as it is shown, since every step costs time. None for all views.
    steps: int | None
    do: tuple[tuple[str, float], ...] = ()
    condition: str | None = None


class SampledSource(Source):
    """The rows of a config, sampled and rendered on demand."""

    slider_margin = 0.25

    def __init__(self, subject: Subject, config: Config, renderers: RendererCache) -> None:
        """Sample the first rows, and raise `ConfigError` if one of them fails."""
        super().__init__(subject)
        self.config, self._model, self._renderers = config, _with_default_causes(config), renderers
        self.hidden_names = self._model.hidden
        self.settings = subject.settings if config.scene.outputs else None
        self.has_tables = any(split.table for split in self._model.splits.values())
        self._input_count = len(config.model.factors) + len(
            config.model.hidden if scene_parts(config.scene) else ()
        )
        self._observer = lru_cache(4)(lambda split: make_observer(config, split))
        self._block, self._slider_sweep = (
            lru_cache(8)(self._sample_block),
            lru_cache(2)(self._sample_slider_sweep),
        )
        self._population = lru_cache(len(COLOURS) + 4)(self._sample_population)
        self._rows = lru_cache(256)(self._sample_rows)
        if self._model.engine:
            self.splits(0)
        else:
            model, _ = self._model_for(_SamplingKey(subject.split(None), None, self._steps(0)))
            sample_splits(model, max_rows=_population_size(model))

    @cached_property
    def variables(self) -> list[Factor]:
        return [*self._model.factors.values(), *map(Factor, self._model.hidden), *self.actions]

    def splits(self, view: int) -> dict[str, NDArray[np.float64]]:
        """Return a sample of each split. Splits with the same distribution count as one."""
        by_distribution: dict[object, list[str]] = {}
        for split in self._model.splits.values():
            by_distribution.setdefault(split.distribution, []).append(split.name)
        groups = list(by_distribution.values())[: len(COLOURS)]
        return {
            ", ".join(names): self._population(_SamplingKey(names[0], None, self._steps(view)))
            for names in groups
        }

    def check(self, query: Query) -> None:
        super().check(query)
        if self.has_tables and query.intervenes:
            raise InputError("nothing changes the rows of a table.")
        if query.condition and not self._model.timeline:
            raise InputError("only a sequence has steps.")
        if query.environment and self._model.splits[query.split].where:
            raise InputError(
                f"'where' selects other rows of '{query.split}' in each environment, so a row has no "
                "counterfactual in another one.\n  Use the sliders, or a split without 'where'."
            )

    def truth(self, query: Query, row: int, intervened: bool) -> Truth:
        key = self._key(query, intervened)
        if self._model.engine:  # each row costs as much as the first
            return self._rows(key, row, row + 1).at(0)
        is_batched = (key.steps or len(self.metadata.view_names)) * len(self.names) <= _MAX_VALUES_TO_BATCH
        if is_batched and intervened and query.dragged in query.do:
            others = tuple(pair for pair in key.do if pair[0] != query.dragged)
            stops, truth = self._slider_sweep(key._replace(do=others), row, query.dragged)
            if (index := stops.get(query.do[query.dragged])) is not None:
                return truth.at(index)
        elif is_batched and (block := self._block(key, row - row % SHEET_ROWS)):
            return block.at(row % SHEET_ROWS)
        return self._sample_rows(key, row, row + 1).at(0)

    def observe(self, query: Query, row: int, view: int, truth: Truth) -> dict[str, NDArray]:
        if not self.settings:
            return {}
        views = slice(view, view + 1)
        inputs = truth.values[None, views, : self._input_count]
        task = self._observer(query.split).from_row(row).task(inputs, views)
        observed = self._renderers.render(self.config.scene, self.settings, task)
        return {
            name: array[0, 0]
            for name, array in observed.items()
            if name in observed_names(observed, self.metadata)
        }

    def population(self, query: Query, check_cancelled: CancelCheck) -> Population:
        """Return the samples for the charts. Raise `ConfigError` if `generate` would refuse the query."""
        key = self._key(query, True)
        if query.intervenes and self._model.engine:
            for rows in self._simulated_batches(key):
                check_cancelled()
                self._rows(key, *rows)
        elif query.intervenes:
            model, _ = self._model_for(key)
            sample_splits(model, lambda *_: check_cancelled(), _population_size(model))
        before = self._population(self._key(query, False))
        check_cancelled()
        return Population(before, self._population(key) if query.intervenes else None)

    def _key(self, query: Query, intervened: bool) -> _SamplingKey:
        factual = _SamplingKey(query.split, None, self._steps(query.view))
        if not intervened:
            return factual
        condition = query.condition if query.do else None
        return factual._replace(
            environment=query.environment, do=tuple(query.do.items()), condition=condition
        )

    def _steps(self, view: int) -> int | None:
        """Return how many steps to sample in order to show `view`, or None for all of them."""
        steps = self.views_at_once
        while steps <= view:
            steps *= 4
        # A split's condition reads all steps.
        is_longer = self._model.timeline and self._model.timeline.steps > steps
        return steps if is_longer and not (self.has_tables or self._model.conditions) else None

    def _model_for(self, key: _SamplingKey, terms: Mapping[str, Term] | None = None) -> tuple[Model, Split]:
        """Return the model and the split for a key. `terms` are further equations for `do`."""
        original, split = self._model, self._model.splits[key.split]
        if key.environment:
            split = replace(split, environments=(self.metadata.environment_names.index(key.environment),))
        roots = {**{name: Number(value) for name, value in key.do}, **(terms or {})}
        if key.condition:
            when = Translator(key.condition, Place("when"), ParseContext(has_steps=True)).entries()[0].root
            roots = {name: Conditional(when, value, Variable(name)) for name, value in roots.items()}
        model = replace(
            original,
            do={
                **original.do,
                **{name: Expression("", root, Place(f"do({name})")) for name, root in roots.items()},
            },
            splits={**original.splits, split.name: split},
            timeline=original.timeline
            and replace(original.timeline, steps=key.steps or original.timeline.steps),
        )
        # Reuse the cached groups: a slider adds no edge, so their causal orders stay valid.
        vars(model)["groups"] = dict(original.groups) if roots else original.groups
        return model, split

    def _truth(self, arrays: Arrays) -> Truth:
        return Truth.from_arrays(arrays, self.metadata)

    def _sample_rows(self, key: _SamplingKey, start: int, stop: int) -> Truth:
        return self._truth(sample_rows(*self._model_for(key), start, stop))

    def _simulated_batches(self, key: _SamplingKey) -> list[tuple[int, int]]:
        """Return the first and the last row, exclusive, of each batch in the charts of a dynamics."""
        model, split = self._model_for(key)
        count = model.affordable_rows(min(split.size, _SIMULATED_ROWS))
        return [(start, min(start + _SIMULATED_BATCH, count)) for start in range(0, count, _SIMULATED_BATCH)]

    def _sample_block(self, key: _SamplingKey, start: int) -> Truth | None:
        stop = min(start + SHEET_ROWS, self.subject.sizes[key.split])
        with contextlib.suppress(ConfigError):  # the row that fails may not be the one that is shown
            return self._sample_rows(key, start, stop)
        return None

    def _sample_slider_sweep(self, key: _SamplingKey, row: int, name: str) -> tuple[dict[float, int], Truth]:
        """Sample one row at every stop of a slider. Return each stop's index, and the ground truth.

        This is exact because a row's noise depends only on its index. If any stop fails, none is listed.
        """
        stops = self.sliders[name].stops
        model, split = self._model_for(key, {name: Call(lambda: np.array(stops), (), ())})
        rows = Rows.create(model.seed, split.name, np.full(len(stops), row))
        truth = self._truth(sample_block(model, split, rows))
        for view in range(truth.values.shape[1]):  # a modality may refuse what the scene accepts
            values = dict(zip(self.names, truth.values[:, view].T, strict=True))
            for feed in model.feeds:
                feed.column(values, rows.in_view(model.view_names[view]))
        return {} if rows.faults else {value: index for index, value in enumerate(stops)}, truth

    def _sample_population(self, key: _SamplingKey) -> NDArray[np.float64]:
        model, split = self._model_for(key)
        if model.engine:
            return np.concatenate([self._rows(key, *rows).values for rows in self._simulated_batches(key)])
        if split.table:
            return self._truth(
                sample_at(model, split, random_indices(split.size, _population_size(model)))
            ).values
        arrays = collect_rows(model, split, range(_population_size(model)), SamplingFailures())
        return self._truth(arrays).values[np.isfinite(arrays["latents"]).all(axis=(1, 2))]


def _with_default_causes(config: Config) -> Model:
    """Return the model with a hidden variable for each cause that its dynamics takes by default.

    This changes no value, and gives each cause a slider.
    """
    model = config.model
    if not (model.timeline and model.engine):
        return model
    taken = {*model.equations, *model.timeline.actions, *(factor.name for factor in config.scene.factors)}
    added = {
        name: Expression(f"{default:g}", Number(default), model.engine.place)
        for name, default in model.engine.defaults.items()
        if name not in taken
    }
    return replace(model, hidden=(*model.hidden, *added), equations={**model.equations, **added})


def _population_size(model: Model) -> int:
    return int(np.clip(_POPULATION_VALUES // values_per_row(model), *_POPULATION_ROWS))
