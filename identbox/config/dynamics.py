"""Builds the dynamics that a sequence names, and connects it to the config's variables and actions."""

import math
import re
from collections.abc import Collection, Iterator
from numbers import Real

from identbox.common.errors import Place, Problem, config_error, nearest_name
from identbox.common.factors import GROUND_TRUTH
from identbox.common.plugins import (
    NotInstalledError,
    PluginError,
    is_built_in,
    registered_name,
    wrap_plugin_errors,
)
from identbox.config.nodes import Node
from identbox.config.parameters import mentioned_names
from identbox.config.scenes import ARRAY_NAME
from identbox.config.settings import build_settings, file_settings
from identbox.config.spec import ConfigSpec, Section
from identbox.rendering.dynamics import Dynamics, dynamics_class
from identbox.rendering.scene import Output, Scene
from identbox.scm.engine import Engine
from identbox.scm.expression import PREVIOUS, variable_name_problem
from identbox.scm.model import Model

_RESERVED_ARRAYS = (*GROUND_TRUTH, "actions", "reward", "terminated")
_NUMBER = re.compile(r"_\d+$")


def find_dynamics_class(tree: Node) -> tuple[type[Dynamics], str] | None:
    """Return the class and the name of a config's dynamics, or None if it has none."""
    sequence = tree.child("sequence")
    section = sequence and sequence.child("dynamics")
    if section is None or section.value is None:
        return None
    node = section.child("type") or section
    if not isinstance(node.value, str):
        raise config_error(node.place, "'dynamics' is a name, or a mapping with a name as its 'type'.")
    if node.given and not (isinstance(node.given, type) and issubclass(node.given, Dynamics)):
        raise config_error(node.place, "this is no subclass of identbox.Dynamics.")
    if node.given:
        return node.given, registered_name("dynamics", node.given)
    try:
        return dynamics_class(node.value), node.value
    except NotInstalledError as error:
        raise config_error(node.place, str(error)) from None


class DynamicsBuilder:
    """A config's dynamics, constructed, with what it declares read and checked."""

    def __init__(self, settings: Section, tree: Node, scene: Scene) -> None:
        self._tree, self._name = tree, dict(settings)["type"]
        self._factors = {factor.name for factor in scene.factors}
        node = tree.at("sequence", "dynamics")
        self._place = node.name_place
        if any(file_settings(settings, node)):
            raise PluginError(
                "dynamics", self._name, "has a setting that is a Path, and no dataset stores it."
            )
        with wrap_plugin_errors("dynamics", self._name):
            try:
                self._plugin = plugin = build_settings(settings, iter(()).__next__)
                vars(plugin)["scene"] = scene
                self._state, self._causes = dict(plugin.state), dict(plugin.causes)
            except ValueError as error:
                cause = f"the dynamics '{self._name}' refuses this config: {error}"
                raise config_error(self._place, cause) from None
            self._parents = {name: set(parents) for name, parents in plugin.parents.items()}
            self._outputs, self._version = dict(plugin.outputs), str(plugin.version)
        if fault := next(self._declaration_faults(), None):
            raise PluginError("dynamics", self._name, f"{fault}.")

    def _declaration_faults(self) -> Iterator[str]:
        inputs = self._state | self._causes
        if not self._state or len(inputs) < len(self._state) + len(self._causes):
            yield "must have a variable in 'state', and no name in both 'state' and 'causes'"
        for name, default in inputs.items():
            if problem := variable_name_problem(str(name), Place("")):
                yield f"has a wrong input: {problem.cause.removesuffix('.')}"
            if not (isinstance(default, Real) and math.isfinite(default)):
                yield f"must give '{name}' a finite number as its default"
        for name, parents in self._parents.items():
            if name not in self._state or not parents <= inputs.keys():
                yield f"has wrong 'parents' for '{name}': they map names of 'state' to lists of inputs"
        for name, output in self._outputs.items():
            if not isinstance(output, Output) or output.dtype.startswith("|S"):
                yield "must give a dict of identbox.Output, for numbers or booleans, as its 'outputs'"
            if name in (*_RESERVED_ARRAYS, *self._state) or not ARRAY_NAME.fullmatch(str(name)):
                yield f"cannot call an output '{name}': use letters, digits and _, and no name that is taken"

    @property
    def hints(self) -> dict[str, str]:
        """The advice for an expression that reads a cause which the config does not declare."""
        return {
            name: f"The dynamics uses its default. To read it, declare it: '{name}: {default:g}'."
            for name, default in self._causes.items()
        }

    def with_defaults(self, spec: ConfigSpec, drawn: Collection[str]) -> ConfigSpec:
        """Return the spec with the variables that it leaves out: the state, and the causes that it changes.

        `drawn` lists the factors that a random model declares.
        """
        assert spec.sequence
        declared = {*spec.model, *spec.hidden, *drawn, *spec.sequence.actions, *spec.parameters}
        changed = _changed_names(spec)
        wanted = self._state | {name: value for name, value in self._causes.items() if name in changed}
        model, hidden = dict(spec.model), dict(spec.hidden)
        for name in filter(lambda name: name not in declared, wanted):
            (model if name in self._factors else hidden)[name] = repr(float(wanted[name]))
        return spec.model_copy(update={"model": model, "hidden": hidden})

    def engine(self, spec: ConfigSpec, problems: list[Problem]) -> Engine:
        """Return the dynamics as the model uses it, and append the config's mistakes to `problems`."""
        assert spec.sequence
        problems += self._misplaced(spec)
        actions, defaults = spec.sequence.actions, self._state | self._causes
        inputs = {name: name if name in actions else PREVIOUS + name for name in defaults}
        declared = {*spec.model, *spec.hidden, *actions}
        parents = {
            name: tuple(
                read
                for each, read in inputs.items()
                if each in declared and each in self._parents.get(name, inputs)
            )
            for name in self._state
        }
        return Engine(
            self._name,
            self._version,
            self._plugin,
            self._place,
            inputs,
            {name: float(default) for name, default in defaults.items()},
            parents,
            {name: (output.shape, output.dtype) for name, output in self._outputs.items()},
            is_built_in("dynamics", self._name),
        )

    def _misplaced(self, spec: ConfigSpec) -> Iterator[Problem]:
        """Yield a problem for each input that is written where the dynamics or the scene would miss it."""
        assert spec.sequence
        at = self._tree.at
        for section in ("transition", "actions"):
            for name in self._state.keys() & getattr(spec.sequence, section).keys():
                yield Problem(
                    at("sequence", section, name).name_place,
                    f"the dynamics '{self._name}' advances {name}, so it cannot stand under '{section}'.",
                    "Change one of its causes, or intervene on it with 'do'.",
                )
        for name in (self._state | self._causes).keys() & spec.parameters.keys():
            cause = f"the dynamics '{self._name}' reads variables and actions, and '{name}' is a parameter."
            yield Problem(at("parameters", name).name_place, cause, "Move it to 'hidden'.")
        for name in self._causes.keys() & spec.sequence.actions.keys() & self._factors:
            cause = f"the dynamics '{self._name}' reads {name}, and the scene would not show an action."
            fix = "Rename the action, and let 'transition' set the factor from it."
            yield Problem(at("sequence", "actions", name).name_place, cause, fix)
        for name in (self._state | self._causes).keys() & spec.hidden.keys() & self._factors:
            cause = f"the dynamics '{self._name}' uses {name}, and the scene would not show a hidden one."
            yield Problem(at("hidden", name).name_place, cause, "Move it to 'model'.")

    def warnings(self, spec: ConfigSpec, model: Model, read: Collection[str]) -> list[Problem]:
        """Return the warnings about the dynamics. `read` lists the names that expressions read."""
        assert spec.sequence
        varying = {*_changed_names(spec), *spec.sequence.actions}
        values = {
            n: model.equations[n].constant if n in model.equations else x for n, x in self._causes.items()
        }
        constants = {name: x for name, x in values.items() if x is not None and name not in varying}
        with wrap_plugin_errors("dynamics", self._name):
            own = [Problem(self._place, cause, fix) for cause, fix in self._plugin.warnings(constants)]
        return [*self._near_misses(spec, read), *own]

    def _near_misses(self, spec: ConfigSpec, read: Collection[str]) -> Iterator[Problem]:
        """Yield a warning for each name that looks like a misspelt input.

        A name among those `read` counts only if it differs from a cause in the object's number alone.
        """
        assert spec.sequence
        inputs = self._state | self._causes
        declared = {*spec.model, *spec.hidden, *spec.sequence.actions}
        sections = {("hidden",): spec.hidden, ("sequence", "actions"): spec.sequence.actions}
        for path, names in sections.items():
            for name in filter(lambda name: name not in inputs, names):
                place = self._tree.at(*path, name).name_place
                alike = [cause for cause in self._causes if _NUMBER.sub("", cause) == _NUMBER.sub("", name)]
                if name not in read and (likely := nearest_name(name, inputs)):
                    cause = f"nothing reads '{name}', not even the dynamics '{self._name}'."
                    yield Problem(place, cause, f"Did you mean '{likely}'?")
                elif alike and declared.isdisjoint(alike):
                    cause = f"the dynamics '{self._name}' does not read '{name}'."
                    yield Problem(place, cause, f"Did you mean '{alike[0]}'?")


def _changed_names(spec: ConfigSpec) -> set[str]:
    """Return the names that a transition or an intervention changes."""
    assert spec.sequence
    changed = {*spec.do, *spec.sequence.transition, *(n for e in spec.environments.values() for n in e.do)}
    return changed | mentioned_names(spec.sequence.intervene.targets) if spec.sequence.intervene else changed


def array_name_problems(model: Model, scene: Scene, tree: Node) -> Iterator[Problem]:
    """Yield a problem for each array of the sequence that has the name of one of the scene's."""
    for name in model.step_arrays.keys() & scene.outputs.keys():
        cause = f"the sequence and the scene both store an array called '{name}'."
        yield Problem(tree.at("sequence").name_place, cause, "Rename the modality or the output.")
