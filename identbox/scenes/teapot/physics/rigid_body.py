"""The dynamics `rigid_body`: its settings, and what it declares to the model. It loads without MuJoCo."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from annotated_types import Interval
from numpy.typing import NDArray

from identbox.common.errors import InputError, install_hint
from identbox.rendering.dynamics import Dynamics
from identbox.rendering.scene import Output
from identbox.scenes.teapot.physics.solids import solid_lookup
from identbox.scenes.teapot.physics.variables import CAUSES, GRAVITY, POSE, STATE, Fault, split_rows
from identbox.scenes.teapot.scene import TeapotScene
from identbox.scenes.teapot.stage import stage

if TYPE_CHECKING:
    from identbox.scenes.teapot.physics.simulation import Simulation

# The first step of a fall is too long by 1 / substeps.
_MIN_SUBSTEPS = 64
_ROWS_AT_ONCE = 32
# A gap below a resting object that no image shows, in scene units.
_MAX_GAP = 0.02


@dataclass(frozen=True)
class RigidBody(Dynamics):
    """The teapot scene's objects as rigid bodies, simulated by MuJoCo."""

    fps: Annotated[float, Interval(ge=0.1, le=1000)] = field(
        default=12, metadata={"help": "The steps of the sequence in one second."}
    )
    timestep: Annotated[float, Interval(ge=1e-5, le=1e-3)] = field(
        default=1e-3, metadata={"help": "The engine's longest substep, in seconds. Lower it for fast bodies."}
    )

    version = 1

    @cached_property
    def state(self) -> dict[str, float]:
        scene = self._teapot
        for suffix, name in itertools.product(scene.suffixes, POSE[3:]):
            if abs(scene.factor_table[name + suffix].half_range) < 180:
                raise ValueError(
                    f"the range of '{name + suffix}' is less than a full turn, but a body turns freely.\n"
                    "  Remove it from the scene's 'ranges'."
                )
        return {name + suffix: 0.0 for suffix in scene.suffixes for name in STATE}

    @cached_property
    def causes(self) -> dict[str, float]:
        scene = self._teapot
        names = [name for name in CAUSES if name != "shape" or scene.shapes]
        return {**{name + end: CAUSES[name] for end in scene.suffixes for name in names}, "gravity": GRAVITY}

    @property
    def outputs(self) -> dict[str, Output]:
        return {"contacts": Output((self._teapot.objects + 1,) * 2, "bool")}

    def step(self, values: Mapping[str, NDArray[np.float64]]) -> dict[str, NDArray]:
        simulation, suffixes, count = self._simulation, self._teapot.suffixes, len(values["gravity"])
        states = np.full((len(self.state), count), np.nan)
        contacts = np.zeros((count, *self.outputs["contacts"].shape), np.bool_)
        accepted = ((n, row) for n, row in enumerate(split_rows(values, suffixes)) if simulation.accepts(row))
        while rows := dict(itertools.islice(accepted, _ROWS_AT_ONCE)):
            for index, (state, touched) in zip(rows, simulation.advance(list(rows.values())), strict=True):
                states[:, index] = state
                for one, other in touched:
                    contacts[index, one, other] = contacts[index, other, one] = True
        return {**dict(zip(self.state, states, strict=True)), "contacts": contacts}

    def check(
        self, values: Mapping[str, NDArray[np.float64]], placed: Mapping[str, NDArray[np.bool_]]
    ) -> Iterator[tuple[NDArray[np.bool_], str, str]]:
        simulation, suffixes, count = self._simulation, self._teapot.suffixes, len(values["gravity"])
        # The engine lets a fast body sink in a little, so only a body that the config placed can overlap.
        names, nowhere = (*POSE, "object_size", "shape"), np.zeros(count, np.bool_)
        moved = np.array([[placed.get(name + end, nowhere) for name in names] for end in suffixes]).any(
            axis=1
        )
        masks: dict[Fault, NDArray[np.bool_]] = defaultdict(nowhere.copy)
        for index, row in enumerate(split_rows(values, suffixes)):
            for fault in simulation.faults(row, moved[:, index].tolist()):
                masks[fault][index] = True
        for (cause, fix), mask in masks.items():
            yield mask, cause, fix

    def warnings(self, constants: Mapping[str, float]) -> Iterator[tuple[str, str]]:
        if constants.get("gravity") == 0:
            return
        scene, floor = self._teapot, stage().ground.height - stage().placement.rest_height
        solid, ranges = solid_lookup(scene), {}
        for suffix in scene.suffixes:
            heights, sizes = (scene.factor_table[name + suffix] for name in ("pos_z", "object_size"))
            low, high = (heights.middle + sign * abs(heights.half_range) for sign in (-1, 1))
            given = constants.get("object_size" + suffix)
            size = sizes.middle + (-abs(sizes.half_range) if given is None else given * sizes.half_range)
            shapes = (n for n in range(len(scene.shapes) or 1) if constants.get("shape" + suffix, n) == n)
            if low > floor and any(low > floor + size * solid(n).clearance + _MAX_GAP for n in shapes):
                ranges["pos_z" + suffix] = f"pos_z{suffix}: [{floor - 0.05:.1f}, {high:g}]"
        if ranges:
            yield (
                f"the range of {', '.join(ranges)} ends above the floor. That end is a wall, so an object "
                "can come to rest on it in the air, and 'contacts' counts it as the floor.",
                f"To reach the floor, write 'scene: {{ranges: {{{', '.join(ranges.values())}}}}}'.",
            )

    @property
    def _teapot(self) -> TeapotScene:
        if not isinstance(self.scene, TeapotScene):
            raise ValueError("it moves the objects of the scene 'teapot' only.\n  Use that scene.")
        return self.scene

    @cached_property
    def _simulation(self) -> "Simulation":
        if not find_spec("mujoco"):
            raise InputError(f"the dynamics 'rigid_body' needs MuJoCo.\n  {install_hint('physics')}")
        from identbox.scenes.teapot.physics.simulation import Simulation

        substeps = max(math.ceil(1 / self.fps / self.timestep - 1e-9), _MIN_SUBSTEPS)
        return Simulation(self._teapot, substeps, 1 / self.fps / substeps)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_simulation"}
