"""The input of every setting: the config, the split that is judged, and samples of its factors."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from identbox.analysis.verdicts.simulation import PROBE_ROWS, Simulation
from identbox.analysis.verdicts.verdict import Checklist, NotAnalysed
from identbox.common.formatting import format_list
from identbox.config.loader import Config
from identbox.rendering.composite import scene_parts
from identbox.scm.model import Model, Split, View
from identbox.scm.operations import Column
from identbox.scm.sampling import probe_latents

_MAX_VARIABLES = 300
_MAX_ARC = 1.9  # 95% of a full circle, which has length 2


@dataclass(frozen=True)
class Study:
    """A config under analysis, with cached samples that the settings share."""

    config: Config
    spans: Mapping[str, float]  # the width of each factor's range, over all views
    closed: Collection[str] = ()  # factors whose two ends look alike, according to the audit

    @property
    def model(self) -> Model:
        """The config's causal model."""
        return self.config.model

    @cached_property
    def split(self) -> Split:
        """The split that a learner trains on: "train", or else the first."""
        return self.model.splits.get("train", next(iter(self.model.splits.values())))

    @cached_property
    def views(self) -> list[View]:
        """The model's views, with one entry for each stored view."""
        return [stored for view in self.model.views for stored in _stored_views(view)]

    @cached_property
    def plain_view(self) -> int:
        """The index of the first view that does not change the model."""
        for index, view in enumerate(self.views):
            if not (view.do or view.intervene or view.set or view.perturb):
                return index
        raise NotAnalysed("Every view changes the model, and none shows it as it is.")

    @cached_property
    def values(self) -> dict[str, Column]:
        """Samples of the factors in the plain view."""
        self.require_equations()
        model = replace(self.model, views=(self.views[self.plain_view],))
        latents = probe_latents(model, self.split, PROBE_ROWS)[:, 0]
        if len(latents) < PROBE_ROWS / 2 or not np.ptp(latents, axis=0).any():
            raise NotAnalysed("Too few different rows can be sampled.")
        return dict(zip(model.factors, latents.T, strict=True))

    @cached_property
    def varying(self) -> list[str]:
        """The names of the factors that are not constant in the plain view."""
        return [name for name, column in self.values.items() if np.ptp(column)]

    @cached_property
    def shown(self) -> dict[str, set[str]]:
        """The variables that the scene and each modality show. Captions are left out."""
        if not (parts := scene_parts(self.config.scene)):
            return {"": set(self.model.factors)}
        return {part.name: part.sees for part in parts if not part.is_text}

    def test_not_circular(self, checklist: Checklist) -> None:
        """Record the premise that no factor goes round a full circle. A factor on an arc is a real number."""
        full_circles = (
            name
            for name, factor in self.model.factors.items()
            if name in self.closed or (factor.circular and self.spans[name] > _MAX_ARC)
        )
        checklist.record(
            "the variables are real numbers",
            format_list(full_circles, "{} can go round a full circle; keep each to an arc"),
        )

    def require_equations(self) -> None:
        """Raise `NotAnalysed` if the rows come from a table, or if the model is too large."""
        if self.split.table:
            raise NotAnalysed("The rows come from a table, which cannot show how they were drawn.")
        if len(self.model.equations) > _MAX_VARIABLES:
            raise NotAnalysed(f"The model has more than {_MAX_VARIABLES} variables.")

    def require_unselected_rows(self) -> None:
        """Raise `NotAnalysed` if the split has a condition, since premises are tested on equations."""
        if self.split.where:
            raise NotAnalysed(
                f"'where' selects the rows of '{self.split.name}', which changes their support and can make "
                "independent variables dependent."
            )

    def require_fixed_mechanisms(self) -> None:
        """Raise `NotAnalysed` unless each variable has one known equation, which holds at every step."""
        timeline = self.model.timeline
        if self.model.engine:
            raise NotAnalysed("A dynamics makes the steps, and its mechanisms are not known.")
        if timeline and (timeline.actions or timeline.terminated):
            raise NotAnalysed("The sequence has actions or an end, which none of these theorems covers.")
        if self.model.has_changing_mechanisms:
            raise NotAnalysed("A mechanism depends on 'when' or 'step', which none of these theorems covers.")

    def require_views(self) -> None:
        """Raise `NotAnalysed` if the model is a sequence."""
        if self.model.timeline:
            raise NotAnalysed("The steps of a sequence are judged under 'temporal' alone.")

    def simulation(self, views: Iterable[int]) -> Simulation:
        """Return a simulation of the model with only the given stored views."""
        model = replace(self.model, views=tuple(self.views[index] for index in views))
        return Simulation(model, replace(self.split, balanced=False))

    def same_mixing(self, first: int, second: int) -> bool:
        """Return whether two stored views have the same scene options, and so the same mixing."""
        one, other = self.config.view_options[first], self.config.view_options[second]
        return all(np.array_equal(one[key], other[key]) for key in one)


def _stored_views(view: View) -> Iterator[View]:
    """Yield the view itself, or one view for each offset if it applies all of its offsets."""
    if not (view.perturb and view.perturb.apply_all):
        yield view
        return
    for name, offset in zip(view.stored_names, view.perturb.offsets, strict=True):
        # A view's name keys its noise. Stored views share the noise of `do`, `intervene` and `set`, so a view
        # that has any of these keeps the common name.
        own = view.name if view.do or view.intervene or view.set else name
        yield replace(view, name=own, perturb=replace(view.perturb, offsets=(offset,), apply_all=False))
