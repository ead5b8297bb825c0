"""The decision about a file, or an unfinished run, that is already at the output path."""

import difflib
import enum
from dataclasses import dataclass
from pathlib import Path

from identbox.common.errors import IdentboxError, InputError
from identbox.common.formatting import shorten
from identbox.common.paths import file_digest, output_exists_error
from identbox.common.progress import Progress, notify
from identbox.common.storage import exists, file_stamp
from identbox.config.loader import Config, stored_recipe
from identbox.dataset.hdf5.reader import DatasetFile
from identbox.dataset.identity import make_observer, scene_files_match
from identbox.dataset.metadata import Metadata
from identbox.dataset.rerender import observations_match, reworded_captions
from identbox.dataset.verify import verify_file
from identbox.generation.plan import RunPaths, has_plan, planned_fingerprint
from identbox.generation.simulation import Simulation
from identbox.rendering.composite import plugin_scene_names
from identbox.rendering.observer import Latents
from identbox.rendering.renderer import LATENTS_ONLY, Observations, Renderer, RenderSettings, find_backend


@dataclass(frozen=True)
class DatasetRequest:
    """The dataset that a command asks for."""

    config: Config
    settings: RenderSettings
    metadata: Metadata
    # The scene files that the dataset is to hold, by name.
    files: dict[str, Path]
    # For a model with a dynamics: what samples its rows.
    simulation: Simulation | None = None

    def difference(self, found: Metadata) -> str | None:
        """Return why `found` is another dataset, or None. Labels and `rendering_change` do not count.

        The fingerprint's formula may change between releases, so unequal fingerprints prove nothing. The
        stored config is then parsed again, and compared.
        """
        wanted = self.metadata
        if found.fingerprint == wanted.fingerprint:
            return None
        compared = ["origin", "seed", "renderer"]
        if found.renderer == wanted.renderer:
            compared += ["quality", "device"]
        differences = [
            f"its {name} is {getattr(found, name)}, not {getattr(wanted, name)}"
            for name in compared
            if getattr(found, name) != getattr(wanted, name)
        ]
        if found.scene == wanted.scene and (version := found.scene_version or "1") != wanted.scene_version:
            differences.append(f"its scene's version is {version}, not {wanted.scene_version}")
        if found.dynamics == wanted.dynamics and found.dynamics_version != wanted.dynamics_version:
            differences.append(
                f"its dynamics' version is {found.dynamics_version}, not {wanted.dynamics_version}"
            )
        try:
            recipe = stored_recipe(found.config, self.config.scene) if found.config else self.config.recipe
        except IdentboxError:  # its scene may not be installed
            recipe = found.config
        if change := _first_change(recipe, self.config.recipe):
            differences.append(f"its config has '{change[0]}' where this one has '{change[1]}'")
        elif reworded := reworded_captions(found, self.config.scene):
            differences.append(f"another release chose the colour words or articles of {', '.join(reworded)}")
        if not differences and found.latents_digest != wanted.latents_digest:
            differences.append("its latents differ")
        if not differences and self._files_match(found) is False:
            differences.append("a file that its scene reads has changed")
        return "; ".join(differences) or None

    def rendering_change(self, found: Metadata) -> str | None:
        """Return why the same dataset might be rendered differently today, or None."""
        was, now = found.renderer_version, self.settings.version
        if was != now:
            return f"the renderer has changed since: its renderer version is {was}, not {now}"
        if self._files_match(found) is None:
            return "it does not record which files its scene read, and they may have changed"
        return None

    def _files_match(self, found: Metadata) -> bool | None:
        return scene_files_match(found, self.config.scene, self.metadata.scene_digests)

    def unredacted_files(self, found: Metadata) -> list[str]:
        """Return the files that `found` holds unchanged, although they may name the author's folders."""
        now = self.metadata.scene_files or {}
        return [
            name
            for name, digest in (found.scene_files or {}).items()
            if now.get(name, digest) != digest and digest == file_digest(self.files[name])
        ]

    def check_same_run(self, paths: RunPaths, found: Metadata) -> None:
        """Raise `InputError` unless the unfinished run `found` has this fingerprint. Its shards bear it."""
        if found.fingerprint != self.metadata.fingerprint:
            difference = self.difference(found) or self.rendering_change(found)
            raise other_run_error(paths, difference or "another release of identbox began it")

    def edited_scene(self, split: str, row: int, latents: Latents, stored: Observations) -> str | None:
        """Observe a stored row again, and return a message if a plug-in scene now gives another result.

        This catches an edit whose author forgot to increase the scene's `version`.
        """
        scene = self.config.scene
        if not plugin_scene_names(scene) or find_backend(scene, self.settings.renderer).own_process:
            return None
        fresh = (
            make_observer(self.config, split).from_row(row).observe(latents, Renderer(scene, self.settings))
        )
        if fresh.keys() == stored.keys() and all(observations_match(n, stored[n], fresh[n]) for n in fresh):
            return None
        names = " or ".join(plugin_scene_names(scene))
        return f"the scene '{names}' now gives other observations, under the same version"


class _State(enum.Enum):
    FINISHED = enum.auto()
    FOREIGN = enum.auto()  # another dataset, or no dataset at all
    # In the remaining states, the file is the requested dataset, with a flaw.
    INCOMPLETE = enum.auto()
    OTHER_LABELS = enum.auto()
    OTHER_DESCRIPTION = enum.auto()
    OTHER_RENDERING = enum.auto()


class OutputFile:
    """The file at the output path, which other commands may write at any time."""

    def __init__(self, paths: RunPaths, wanted: DatasetRequest, overwrite: bool) -> None:
        self._paths, self._wanted, self._overwrite = paths, wanted, overwrite
        self._first_seen = self._stamp()
        self._reusable: DatasetFile | None = None
        # Whether this command has worked with the parts beside the file.
        self.had_plan = False

    def is_finished(self, progress: Progress) -> bool:
        """Return whether the file is the requested dataset. Raise for any other file, unless `overwrite`."""
        out = self._paths.out
        if not exists(out):
            return False
        state, remark = self._examine()
        # Parts beside the same dataset are a repair under way, or were left by a command killed at its end.
        repairing = (
            state != _State.FOREIGN and planned_fingerprint(self._paths) == self._wanted.metadata.fingerprint
        )
        if not (self._overwrite or repairing):
            if state in (_State.FOREIGN, _State.INCOMPLETE, _State.OTHER_LABELS):
                raise output_exists_error(out, f": {remark}")
            if remark:
                notify(f"{out} is kept as it is, though {remark}. --overwrite brings it up to date.")
            return True
        if state in (_State.FOREIGN, _State.OTHER_RENDERING):
            return False
        if state == _State.FINISHED and not verify_file(out, 0, progress).faults:
            return True
        cause = "damaged" if state in (_State.FINISHED, _State.INCOMPLETE) else remark
        notify(f"{out} is this dataset, but {cause}. What is intact in it is kept.")
        self._reusable = DatasetFile(out)
        return False

    def take_reusable_file(self) -> DatasetFile | None:
        """Hand over, once, the damaged or outdated file whose intact rows can be reused."""
        reusable, self._reusable = self._reusable, None
        return reusable

    def was_finished_meanwhile(self) -> bool:
        """Return whether another command has written the requested dataset since this one began."""
        done = (_State.FINISHED, _State.OTHER_DESCRIPTION)
        return self._stamp() not in (None, self._first_seen) and self._examine()[0] in done

    def check_replaceable(self) -> None:
        """Raise if another dataset has appeared at the path. Hours may have passed since `is_finished`."""
        if exists(self._paths.out) and not self._overwrite:
            state, remark = self._examine()
            if state == _State.FOREIGN:
                raise output_exists_error(self._paths.out, f": {remark}")

    def _examine(self) -> tuple[_State, str | None]:
        """Return the state of the file, and a remark for the user unless it is finished."""
        wanted, state = self._wanted, _State.FOREIGN
        try:
            with DatasetFile(self._paths.out) as file:
                found = file.metadata
                if difference := wanted.difference(found):
                    return state, difference
                change = wanted.rendering_change(found)
                if not change:
                    state = _State.INCOMPLETE  # if the next line raises
                file.check_complete()
                is_comparable = wanted.settings != LATENTS_ONLY and not change
                first = (
                    file.first_view() if is_comparable and plugin_scene_names(wanted.config.scene) else None
                )
        except IdentboxError as error:
            return state, str(error).splitlines()[0].rstrip(".")
        if first and (edited := wanted.edited_scene(found.split_names[0], 0, *first)):
            return _State.FOREIGN, edited
        relabelled = [
            words
            for name, words in (("blocks", "blocks"), ("categorical_factors", "names of categories"))
            if getattr(found, name) != getattr(wanted.metadata, name)
        ]
        if relabelled:
            state = _State.FOREIGN if change else _State.OTHER_LABELS
            return state, f"its {' and '.join(relabelled)} differ"
        if change:
            return _State.OTHER_RENDERING, change
        if names := wanted.unredacted_files(found):
            return _State.OTHER_DESCRIPTION, f"its copy of {names[0]} may name your folders"
        if found.description != wanted.metadata.description:
            return _State.OTHER_DESCRIPTION, "its description differs"
        return _State.FINISHED, None

    def _stamp(self) -> tuple[int, int] | None:
        stamp = file_stamp(self._paths.out)
        return (stamp.inode, stamp.modified_ns) if stamp else None


def other_run_error(paths: RunPaths, difference: str) -> InputError:
    """Return the error for an unfinished run that this command cannot resume."""
    return InputError(
        f"{paths.parts} holds an unfinished run of another dataset: {difference}.\n"
        "  Finish it with the earlier command and release, change -o, or discard it with --overwrite."
    )


def check_parts_are_ours(paths: RunPaths) -> None:
    """Raise `InputError` if something other than an identbox run occupies the `.parts` folder."""
    if (
        paths.parts.exists()
        and not has_plan(paths)
        and (not paths.parts.is_dir() or any(paths.parts.iterdir()))
    ):
        raise InputError(f"{paths.parts} is in the way, and is no identbox run.\n  Move it, or change -o.")


def _first_change(found: str, wanted: str) -> tuple[str, str] | None:
    """Return the first lines in which two configs differ, apart from the seed, or None."""
    old, new = (
        [line for line in text.splitlines() if not line.startswith("seed:")] for text in (found, wanted)
    )
    for kind, old_start, old_stop, new_start, new_stop in difflib.SequenceMatcher(
        None, old, new
    ).get_opcodes():
        if kind != "equal":
            return _excerpt(old[old_start:old_stop]), _excerpt(new[new_start:new_stop])
    return None


def _excerpt(lines: list[str]) -> str:
    return shorten(" ".join(lines), 120) or "(nothing)"
