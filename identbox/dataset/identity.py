"""A dataset's identity: its metadata and fingerprint from a config, and the config back from a file."""

import atexit
import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from identbox.common.factors import factors_to_fields
from identbox.common.plugins import wrap_plugin_errors
from identbox.config.loader import Config, load_stored_config
from identbox.config.lookup import find_dataset_file
from identbox.config.own_latents import IN_THE_DATASET
from identbox.dataset.metadata import Metadata, scene_inputs
from identbox.dataset.scene_files import copy_digests
from identbox.rendering.composite import scene_parts
from identbox.rendering.observer import NoiseAddress, Observer
from identbox.rendering.renderer import LATENTS_ONLY, RenderSettings
from identbox.rendering.scene import Scene, SceneFiles, ViewOptions
from identbox.scm.expression import PREVIOUS, Expression
from identbox.scm.graphs import (
    causal_graph,
    environment_graphs,
    possible_edges,
    shared_noise_groups,
    transition_graph,
)
from identbox.scm.model import Action, Equations, Model, Perturb, offset_matrix

if TYPE_CHECKING:  # streams do not need h5py
    from identbox.dataset.hdf5.reader import DatasetFile


def make_observer(config: Config, split: str | None = None) -> Observer:
    """Return the observer for a split, starting at its first row. Without a split it adds no noise."""
    address = None if split is None else NoiseAddress(config.model.seed, split, config.model.view_names)
    names = (*config.model.factors, *_hidden_inputs(config))
    return Observer(config.scene, names, config.view_options, address)


def observer_inputs(config: Config, arrays: Mapping[str, NDArray]) -> NDArray[np.float64]:
    """Return the observer's input from sampled arrays: latents, and with modalities hidden values too."""
    return scene_inputs(arrays.__getitem__, bool(_hidden_inputs(config)))


def _hidden_inputs(config: Config) -> tuple[str, ...]:
    return config.model.hidden if scene_parts(config.scene) else ()


def read_scene_files(scene: Scene, settings: RenderSettings) -> SceneFiles:
    """Return the files that a scene reads under these settings. This may start a Blender worker."""
    with wrap_plugin_errors("scene", scene.config_origin.type):
        return scene.scene_files(rendering=settings != LATENTS_ONLY)


def describe_dataset(
    config: Config, settings: RenderSettings, files: SceneFiles | None = None, own_digest: str | None = None
) -> Metadata:
    """Return the metadata, including the fingerprint, of the dataset that a config gives.

    Pass `files` if they have been read already. `own_digest` is the digest of latents that come from the
    user's tables or functions.
    """
    model, scene = config.model, config.scene
    digests, paths = files or read_scene_files(scene, settings)
    timeline = model.timeline
    matrices = [offset_matrix(perturb, list(model.factors)) for perturb in model.perturbs]
    engine, actions = model.engine, timeline.actions if timeline else {}
    own = [own_digest, f"dynamics {engine.version}" if engine else None]
    return Metadata(
        factor_names=tuple(model.factors),
        view_names=model.view_names,
        split_names=tuple(model.splits),
        fingerprint=_hash(
            config.recipe, str(scene.version), *astuple(settings), *digests, *filter(None, own)
        ),
        latents_digest=own_digest,
        description=config.description,
        config=config.text,
        scene=scene.config_origin.type,
        scene_version=str(scene.version),
        scene_digests=tuple(digests),
        scene_files=copy_digests(scene, paths) or None,
        seed=model.seed,
        renderer=settings.renderer,
        renderer_version=settings.version,
        quality=settings.quality,
        device=settings.device,
        hidden_names=model.hidden,
        environment_names=tuple(environment.name for environment in model.environments),
        blocks={name: list(members) for name, members in model.blocks.items()},
        graph=causal_graph(model),
        environment_graphs=environment_graphs(model),
        transition_graph=transition_graph(model),
        environment_transition_graphs=(timeline and environment_graphs(model, step=1)) or None,
        offsets=np.concatenate(matrices) if matrices else None,
        offset_expressions=[
            {name: _offset_text(amount, perturb) for name, amount in offset.items()}
            for perturb in model.perturbs
            for offset in perturb.offsets
        ]
        or None,
        parameters=dict(model.parameters) or None,
        equations=_equation_texts(model.equations) or None,
        environment_equations={e.name: _equation_texts(e.do) for e in model.environments} or None,
        transition_equations=_equation_texts(timeline.transition) if timeline else None,
        edge_weights=_edge_weights(model),
        shared_noise={
            name: groups
            for name, section in _equation_sections(model)
            if (groups := shared_noise_groups(section))
        }
        or None,
        split_conditions=model.conditions or None,
        burn_in=(timeline and timeline.burn_in) or None,
        action_names=tuple(actions) or None,
        actions={name: _describe_action(action) for name, action in actions.items()} or None,
        reward=timeline.reward.text if timeline and timeline.reward else None,
        terminated=timeline.terminated.text if timeline and timeline.terminated else None,
        step_arrays=tuple(model.step_arrays) or None,
        dynamics=engine.name if engine else None,
        dynamics_version=engine.version if engine else None,
        possible_edges=possible_edges(model),
        fps=engine.fps if engine else None,
        **factors_to_fields(model.factors.values()),
        **scene.stored_attributes(config.view_options),
    )


def scene_files_match(found: Metadata, scene: Scene, digests: Sequence[str] | None = None) -> bool | None:
    """Return whether the scene's files are those that a dataset was made with, or None if that is unknown.

    It is unknown if the scene reads files and the dataset has no digests. Give the current `digests` if you
    have them, since computing them may start Blender.
    """
    if found.scene_digests is None:
        return None if scene.scene_files(rendering=False).digests else True
    if digests is None:
        settings = RenderSettings(found.renderer, found.renderer_version, found.quality, found.device)
        digests = read_scene_files(scene, settings).digests
    return found.scene_digests == tuple(digests)


def stored_view_options(scene: Scene, metadata: Metadata) -> list[ViewOptions]:
    """Return the options of each view of a dataset that has no config, such as a published one."""
    given = [{"material": name} for name in metadata.view_materials] or [{}] * len(metadata.view_names)
    return [scene.resolve_view_options(index, options) for index, options in enumerate(given)]


def stored_config(file: "DatasetFile") -> Config:
    """Load the config that made a dataset, with the scene files that the dataset holds."""
    find = partial(find_dataset_file, file.path, unpack_to_temporary_folder(file))
    stored = (lambda split: partial(file.ground_truth, split)) if file.metadata.latents_digest else None
    return load_stored_config(file.metadata.config, find, stored)


def unpack_to_temporary_folder(file: "DatasetFile") -> Path | None:
    """Unpack a dataset's scene files, if any, into a folder that is removed when this process ends."""
    from identbox.dataset.hdf5.files import unpack_files

    if not file.metadata.scene_files:
        return None
    folder = Path(tempfile.mkdtemp(prefix="identbox-files-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    unpack_files(file, folder)
    return folder


def _hash(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _equation_texts(equations: Equations) -> dict[str, str]:
    return {name: each.text for name, each in equations.items() if each.text != IN_THE_DATASET}


def _describe_action(action: Action) -> dict[str, object]:
    values = {"choices": action.choices} if action.choices else {"range": [action.low, action.high]}
    return {**values, "policy": action.policy.text}


def _edge_weights(model: Model) -> NDArray[np.float64] | None:
    if model.weights is None:
        return None
    index = {name: position for position, name in enumerate(model.factors)}
    matrix = np.zeros((len(index), len(index)))
    for child, weights in model.weights.items():
        # Like `graph`, this leaves out the edges that the top-level `do` cuts.
        if child not in model.do or child in model.do[child].variables:
            for parent, weight in weights.items():
                matrix[index[parent.removeprefix(PREVIOUS)], index[child]] = weight
    return matrix


def _equation_sections(model: Model) -> Iterator[tuple[str, Equations]]:
    yield from (("model", model.equations), ("do", model.do))
    yield from ((f"environments.{e.name}.do", e.do) for e in model.environments)
    for view in model.views:
        yield from ((f"views.{view.name}.do", view.do), (f"views.{view.name}.set", view.set))
        if view.intervene:
            yield f"views.{view.name}.intervene", view.intervene.values
        for index, offset in enumerate(view.perturb.offsets if view.perturb else ()):
            yield f"views.{view.name}.perturb.offsets.{index}", offset
    if model.timeline:
        yield "sequence.transition", model.timeline.transition
        if model.timeline.intervene:
            yield "sequence.intervene", model.timeline.intervene.values


def _offset_text(amount: Expression, perturb: Perturb) -> str:
    return f"({amount.text}) + ({perturb.noise.text})" if perturb.noise else amount.text
