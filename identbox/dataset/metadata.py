"""A dataset's metadata, and the roles of its arrays. Streams use this module, so it must not import h5py."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from identbox.common.cameras import find_cameras
from identbox.common.factors import GROUND_TRUTH
from identbox.common.formatting import format_list
from identbox.version import __version__

FORMAT_VERSION = 1

Graph = dict[str, list[str]]


class _FloatArraySchema:
    """An annotation that tells pydantic how to read an array, without importing pydantic."""

    @staticmethod
    def __get_pydantic_core_schema__(*_: object) -> Any:
        return {
            "type": "function-plain",
            "function": {"type": "no-info", "function": partial(np.asarray, dtype=float)},
        }


Matrices = Annotated[NDArray[np.float64], _FloatArraySchema]


@dataclass(frozen=True, eq=False)
class Metadata:
    """Everything that a dataset records besides its arrays. A file stores it as root attributes.

    A field that does not apply to a dataset is empty or None.

    Attributes
    ----------
    factor_names, view_names, split_names, hidden_names, environment_names : tuple of str
        The names, in the order of the arrays' axes and indices.
    fingerprint : str
        A hash of everything that decides the data. Compare it only within one release.
    origin : str
        `"generated"`, or where a converted dataset came from.
    description : str
        The description from the config or of the published dataset.
    licence, citation : str or None
        The licence that a published dataset's record states, and the paper to cite.
    config : str
        The resolved config as YAML. A published dataset has none.
    scene : str
        The type of the scene.
    seed : int or None
        The seed of the latents.
    renderer, renderer_version, quality, device : str
        How the observations were rendered. `renderer` is `"none"` for a file of latents only.
    identbox_version : str
        The version that wrote the dataset.
    view_materials : tuple of str
        The object's material in each view.
    circular_factors : tuple of str
        The factors that wrap around, such as angles and hues.
    categorical_factors : dict
        The names of the classes of each categorical factor.
    blocks : dict
        The factors in each named block.
    graph : dict
        The parents of each variable, after the config's top-level `do`.
    environment_graphs : dict
        The graph in each environment.
    transition_graph, environment_transition_graphs : dict or None
        The same two for a step of a sequence, with parents such as `prev.x`.
    offsets : numpy.ndarray or None
        The perturbations, as [offsets, factors]. An entry is 0 where the factor is not perturbed, and NaN
        where the amount differs by row.
    offset_expressions : list of dict or None
        For each offset, the expression of each factor that it perturbs.
    weights : numpy.ndarray or None
        The layers of a square `mlp` scene, as [networks, layers, dim, dim].
    scene_arrays : dict or None
        The scene's other arrays by name, such as the layers of a mixing or the camera's intrinsics.
    scene_version : str or None
        The version of the scene.
    scene_digests : tuple of str or None
        Digests of the parts of the scene's files that decide an observation. None means unknown.
    scene_files : dict or None
        The SHA-256 of each mesh, texture or other file that the dataset stores for its config, by name.
    parameters : dict or None
        The config's parameters, as numbers and nested lists.
    equations : dict or None
        The expression of each variable, with numbers in place of `random_model` and `once()`.
    environment_equations, transition_equations : dict or None
        The same for each environment, and for a step of a sequence.
    edge_weights : numpy.ndarray or None
        The weights of a linear random model, as [factors, factors], with [i, j] for the edge i -> j.
    shared_noise : dict or None
        The groups of variables that share noise, for each section of the config, such as `"model"`.
    split_conditions : dict or None
        The `where` of each split that has one. The graphs describe the mechanisms. In such a split, variables
        can also be dependent because of the selection.
    burn_in : int or None
        The number of steps that a sequence ran before its first stored step.
    latents_digest : str or None
        A digest of all ground truth, if that came from a table or from Python code.
    modalities : dict or None
        For each modality, its `"type"`, the variables that are its `"inputs"`, and its `"arrays"`.
    action_names : tuple of str or None
        The names along the last axis of `actions`.
    actions : dict or None
        For each action, its `"range"` or its number of `"choices"`, and its `"policy"`.
    reward, terminated : str or None
        The expressions of a sequence's reward and of its end.
    step_arrays : tuple of str or None
        The ground-truth arrays that say what led to each step, such as `actions`, `reward` and `contacts`.
    dynamics, dynamics_version : str or None
        The type and the version of the sequence's dynamics.
    fps : float or None
        The steps in one second, if the dynamics has a setting of this name.
    possible_edges : dict or None
        The parents that the dynamics declares for each variable that it advances. Where a transition graph
        has one of these edges, it may act in some rows and steps, or never.
    simulation_digest : str or None
        A digest of the ground truth that a dynamics gave. The same config may give other trajectories on
        another processor, so two files hold the same data only if this is equal too. A stream has none.
    """

    factor_names: tuple[str, ...]
    view_names: tuple[str, ...]
    split_names: tuple[str, ...]
    fingerprint: str
    origin: str = "generated"
    description: str = ""
    licence: str | None = None
    citation: str | None = None
    config: str = ""
    scene: str = "teapot"
    seed: int | None = None
    renderer: str = "none"
    renderer_version: str = ""
    quality: str = ""
    device: str = ""
    identbox_version: str = __version__
    hidden_names: tuple[str, ...] = ()
    environment_names: tuple[str, ...] = ()
    view_materials: tuple[str, ...] = ()
    circular_factors: tuple[str, ...] = ()
    categorical_factors: dict[str, list[str]] = field(default_factory=dict)
    blocks: dict[str, list[str]] = field(default_factory=dict)
    graph: Graph = field(default_factory=dict)
    environment_graphs: dict[str, Graph] = field(default_factory=dict)
    transition_graph: Graph | None = None
    environment_transition_graphs: dict[str, Graph] | None = None
    offsets: Matrices | None = None
    offset_expressions: list[dict[str, str]] | None = None
    weights: Matrices | None = None
    scene_arrays: dict[str, Matrices] | None = None
    scene_version: str | None = None
    scene_digests: tuple[str, ...] | None = None
    scene_files: dict[str, str] | None = None
    parameters: dict[str, Any] | None = None
    equations: dict[str, str] | None = None
    environment_equations: dict[str, dict[str, str]] | None = None
    transition_equations: dict[str, str] | None = None
    edge_weights: Matrices | None = None
    shared_noise: dict[str, list[list[str]]] | None = None
    burn_in: int | None = None
    latents_digest: str | None = None
    modalities: dict[str, dict[str, Any]] | None = None
    split_conditions: dict[str, str] | None = None
    action_names: tuple[str, ...] | None = None
    actions: dict[str, dict[str, Any]] | None = None
    reward: str | None = None
    terminated: str | None = None
    step_arrays: tuple[str, ...] | None = None
    dynamics: str | None = None
    dynamics_version: str | None = None
    possible_edges: Graph | None = None
    simulation_digest: str | None = None
    fps: float | None = None

    @property
    def identity(self) -> str:
        """A text that two files of one release share only if they hold the same data."""
        return self.fingerprint + (self.simulation_digest or "")

    @property
    def ground_truth(self) -> tuple[str, ...]:
        """The names of the arrays that come from sampling, whether the dataset has them or not."""
        return (*GROUND_TRUTH, *(self.step_arrays or ()))


def possible_edges_note(dynamics: str | None) -> str:
    """Return the caveat that goes with the edges that a dynamics declares."""
    return (
        f"The dynamics {dynamics} declares the possible edges. Each may act in some rows and steps, or never."
    )


def describe_actions(actions: Mapping[str, Mapping[str, Any]] | None) -> dict[str, str]:
    """Return the values that each action can take, in words."""
    return {
        name: f"a choice from 0 to {action['choices'] - 1}"
        if "choices" in action
        else "from {:g} to {:g}".format(*action["range"])
        for name, action in (actions or {}).items()
    }


def selection_note(conditions: Mapping[str, str] | None) -> str:
    """Return the caveat that goes with a causal graph if splits have conditions, or else ""."""
    if not conditions:
        return ""
    return (
        f"'where' selects the rows of {format_list(conditions)}. The graph shows only the mechanisms: "
        "selection can make variables dependent without an edge."
    )


def metadata_as_json(metadata: Metadata) -> dict[str, Any]:
    """Return the metadata as JSON values. NaN, which JSON lacks, becomes None."""
    return {name: _as_json(value) for name, value in vars(metadata).items()}


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    return np.where(np.isnan(value), None, value).tolist() if isinstance(value, np.ndarray) else value  # type: ignore[call-overload]


def metadata_from_json(content: Mapping[str, Any]) -> Metadata:
    """Return the metadata for JSON values, or raise `ValueError` if they are not valid.

    Unknown keys are ignored, since a later release may add some.
    """
    from pydantic import ValidationError

    try:
        return _adapter().validate_python(content)
    except ValidationError as error:
        raise ValueError(f"its {'.'.join(map(str, error.errors()[0]['loc']))} is wrong or missing") from None
    except TypeError as error:
        raise ValueError(str(error)) from None


@cache
def _adapter() -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(Metadata)


def observed_names(arrays: Collection[str], metadata: Metadata) -> list[str]:
    """Return the arrays that are observations, with images or vectors first and modalities last.

    A camera's pose is a label and not an observation, because it reveals the camera's factors.
    """
    labels = {*metadata.ground_truth, *(camera.pose for camera in find_cameras(arrays))}
    last = _arrays_of_modalities(metadata)

    def rank(name: str) -> int:
        if name in last:
            return last.index(name)
        return -2 if name in ("images", "vectors") else -1

    return sorted((name for name in arrays if name not in labels), key=rank)


def stored_outputs(outputs: Collection[str], metadata: Metadata) -> list[str]:
    """Return the outputs of a scene that its dataset must hold. Version 0.1 stored no cameras."""
    stored = metadata.scene_arrays or {}
    absent = {camera.pose for camera in find_cameras(outputs) if camera.intrinsics not in stored}
    return [name for name in outputs if name not in absent]


def main_arrays(observed: Collection[str], metadata: Metadata) -> list[str]:
    """Return the scene's first array among `observed`, followed by the first array of each modality."""
    last = _arrays_of_modalities(metadata)
    own = [name for name in observed if name not in last]
    return [*own[:1], *(name for name in metadata.modalities or () if name in observed)]


def _arrays_of_modalities(metadata: Metadata) -> list[str]:
    return [name for modality in (metadata.modalities or {}).values() for name in modality.get("arrays", ())]


def scene_inputs(read: Callable[[str], NDArray], with_hidden: bool) -> NDArray[np.float64]:
    """Return the input of an observer: the latents, followed by the hidden values if `with_hidden`."""
    return np.concatenate([read("latents"), read("hidden")], axis=-1) if with_hidden else read("latents")


def as_text(array: NDArray) -> NDArray:
    """Decode an array of UTF-8 bytes to str, and return any other array unchanged."""
    if array.dtype.kind != "S":
        return array
    return np.char.decode(array, "utf-8") if array.size else array.astype(str)
