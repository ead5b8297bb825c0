"""The stored episodes of a dataset file, which an environment follows for as long as it takes their actions.

Another processor rounds differently, and collisions amplify that. So a replayed step is simulated, compared
with the stored step, and then replaced by it.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from identbox.common.errors import InputError
from identbox.config.loader import Config
from identbox.dataset.base import has_steps
from identbox.dataset.file_dataset import StoredDataset
from identbox.dataset.hdf5.reader import DatasetFile
from identbox.dataset.identity import scene_files_match, stored_config
from identbox.rendering.renderer import LATENTS_ONLY, RenderSettings, choose_renderer
from identbox.rendering.scene import Scene
from identbox.scm.engine import step_differs
from identbox.scm.episodes import Episodes
from identbox.scm.operations import Mask
from identbox.scm.steps import State

_OTHER_FRAMES = "To accept other frames than the stored ones, name a renderer, as in renderer='direct'."


@dataclass(frozen=True)
class Recording:
    """One split of a dataset file."""

    file: DatasetFile
    split: str

    def render_settings(self, scene: Scene) -> RenderSettings | None:
        """Return the settings that give the stored frames, or None if the file has no frames."""
        stored, name = self.file.metadata, self.file.path.name
        if stored.renderer == LATENTS_ONLY.renderer:
            return None
        try:
            settings = choose_renderer(scene, stored.renderer, stored.quality, stored.device)
        except InputError as error:
            raise InputError(
                f"{name} was rendered by {stored.renderer}: {error}\n  {_OTHER_FRAMES}"
            ) from None
        if (
            settings.version != stored.renderer_version
            or stored.scene_version not in (None, str(scene.version))
            or scene_files_match(stored, scene) is False
        ):
            raise InputError(
                f"the scene or the renderer has changed since {name} was made.\n  {_OTHER_FRAMES}"
            )
        return settings

    def follow(self, episodes: Episodes, state: State, was_stored: Mask) -> tuple[State, Mask]:
        """Return the state with the stored values on the rows that are still as stored, and their mask."""
        is_stored = was_stored & (state.rows.index < self.file.sizes[self.split])
        if not is_stored.any():
            return state, is_stored
        part = state.take(is_stored)
        steps, found = episodes.steps(part), episodes.arrays(part)
        wanted = {name: steps[:, None] for name in found if has_steps(name)}
        stored = {name: a[:, 0] for name, a in self.file.take(self.split, part.rows.index, wanted).items()}
        same = np.ones(len(steps), bool)
        if "actions" in part.records:
            same = (stored["actions"] == found["actions"]).all(axis=1)
        # The steps of a burn-in are not stored, so rounding has had time to grow.
        compared = same & (steps > 0) if self.file.metadata.burn_in else same
        for name, array in stored.items():
            if (wrong := compared & step_differs(array, found[name])).any():
                first = wrong.argmax()
                raise InputError(
                    f"the config of {self.file.path.name} no longer gives its {name} in row "
                    f"{part.rows.index[first]}, step {steps[first]}.\n  Generate the file again."
                )
        part = replace(
            episodes.with_arrays(part, stored), records={name: stored[name] for name in part.records}
        )
        is_stored[is_stored.copy()] = same
        return state.put(is_stored, part.take(same)), is_stored


def open_recording(path: Path, split: str) -> tuple[Config, Recording]:
    """Return the config and the episodes of a file, or raise `InputError` if it cannot be stepped."""
    file = DatasetFile(path)
    StoredDataset(file, split)  # raises if the split is missing or incomplete
    if not file.metadata.config or file.metadata.latents_digest:
        raise InputError(
            f"{path.name} does not store the model that made its latents, so it cannot be stepped.\n"
            "  Give make_env the config itself."
        )
    return stored_config(file), Recording(file, split)
