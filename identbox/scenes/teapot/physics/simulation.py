"""One step of one row: from the scene's factors to the engine's bodies, and back.

Each row is converted by itself, with Python's own arithmetic, so that its batch cannot change a bit of it.
"""

import itertools
import math
import pickle
import threading
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from identbox.scenes.teapot.physics.engine import Body, Engine, Motion, Outcome, Pair, Room
from identbox.scenes.teapot.physics.rotations import euler_change, rotate, to_quaternion
from identbox.scenes.teapot.physics.solids import solid_lookup
from identbox.scenes.teapot.physics.variables import POSE, STATE, Fault, ObjectValues, Row, cause_faults
from identbox.scenes.teapot.scene import TeapotScene
from identbox.scenes.teapot.stage import stage

# Bodies may start this far inside each other, in scene units. It is a quarter of a pixel at the default size.
_MAX_OVERLAP = 0.02
# In one substep, a body may move by this fraction of its radius, and turn by this many radians.
_MAX_MOTION = 0.25
# A part of a body's motion that is below this fraction of its speed is an error of the solver, or of rounding
# in free flight. It is dropped, so that a variable that symmetry holds constant is stored as a constant.
_SOLVER_ERROR = 1e-4
_ROUNDING_ERROR = 1e-10
# A body rests if it moves less than it would fall in this many substeps.
_RESTING_SUBSTEPS = 2.5
# The engine lets a body that friction holds creep, at up to the speed that its force gives in this many.
_CREEP_SUBSTEPS = 5
_CACHED_ENGINES = 256
_CACHED_STILL_ROWS = 1024

_Step = tuple[list[float], set[Pair]]


class _Scale(NamedTuple):
    """The map from a factor to scene units or radians: `middle + factor * half_range`."""

    middle: float
    half_range: float


class Simulation:
    """The objects of a teapot scene, with an engine for each combination of shapes that occurs."""

    def __init__(self, scene: TeapotScene, substeps: int, timestep: float) -> None:
        self.substeps, self.timestep = substeps, timestep
        self._suffixes, self._shapes = scene.suffixes, range(len(scene.shapes) or 1)
        self._poses = [[_scale(scene, name + suffix) for name in POSE] for suffix in scene.suffixes]
        self._sizes = [_scale(scene, "object_size" + suffix) for suffix in scene.suffixes]
        middle, half_range = np.array(self._poses)[:, :3].transpose(2, 0, 1)
        self._room = Room(stage().ground.height, middle - abs(half_range), middle + abs(half_range))
        self._solid = solid_lookup(scene)
        self._engine = lru_cache(_CACHED_ENGINES)(self._make_engine)
        # A row at rest asks for the same step again and again. Its pickle is an exact key.
        self._advance_still = lru_cache(_CACHED_STILL_ROWS)(
            lambda key: self._simulate([pickle.loads(key)])[0]
        )

    def _make_engine(self, shapes: tuple[int, ...], thread: int) -> Engine:
        """Build an engine. It holds a row while it works, so each thread has its own."""
        return Engine([self._solid(shape) for shape in shapes], self._room, self.timestep)

    def accepts(self, row: Row) -> bool:
        """Return whether a row can be advanced."""
        return self._in_range(row) and not any(self.faults(row, ()))

    def _in_range(self, row: Row) -> bool:
        """Return whether the scene has the row's shapes and sizes. If not, the model reports it."""
        return all(values.shape in self._shapes and abs(values.object_size) <= 1 for values in row.objects)

    def faults(self, row: Row, placed: Sequence[bool]) -> list[Fault]:
        """Return why a row cannot be advanced. Only objects that are marked in `placed` can overlap."""
        faults = list(cause_faults(row, self._suffixes))
        if faults or not self._in_range(row):
            return faults
        return list(self._speed_faults(row)) or (list(self._overlaps(row, placed)) if any(placed) else [])

    def _speed_faults(self, row: Row) -> Iterator[Fault]:
        for values, (middle, half_range), suffix in zip(
            row.objects, self._sizes, self._suffixes, strict=True
        ):
            radius = self._solid(int(values.shape)).radius * (middle + values.object_size * half_range)
            acceleration = math.hypot(*values.force) / values.mass + row.gravity
            speed = math.hypot(*values.velocity) + acceleration * self.substeps * self.timestep
            if max(speed / radius, math.hypot(*values.spin)) * self.timestep > _MAX_MOTION:
                yield (
                    f"the simulation diverges, because {_object_name(suffix)} moves too fast",
                    "Lower its velocity, spin or force, or the 'timestep' of the dynamics.",
                )

    def _overlaps(self, row: Row, placed: Sequence[bool]) -> Iterator[Fault]:
        engine = self.load(row, self.bodies(row))
        for one, other in sorted(engine.overlaps(_MAX_OVERLAP)):
            suffix = self._suffixes[other - 1]
            if one and (placed[one - 1] or placed[other - 1]):
                fix = "Move them apart, or lower 'object_scale'. A mesh counts as its convex hull."
                yield f"objects {one - 1} and {other - 1} start inside each other", fix
            elif placed[other - 1]:
                yield f"{_object_name(suffix)} starts inside the floor", self._floor_fix(other - 1)

    def _floor_fix(self, index: int) -> str:
        name, (middle, half_range) = "pos_z" + self._suffixes[index], self._poses[index][2]
        floor = (self._room.floor - middle) / half_range
        return (
            f"Start it higher: '{name}' places its middle, which is on the floor at {floor:.4g}. "
            f"Each scene unit above that adds {1 / half_range:.4g}."
        )

    def bodies(self, row: Row) -> list[Body]:
        """Return a row's objects as the engine takes them."""
        return [self._body(index, values) for index, values in enumerate(row.objects)]

    def load(self, row: Row, bodies: Sequence[Body]) -> Engine:
        """Return an engine that holds a row's bodies."""
        engine = self._engine(tuple(int(values.shape) for values in row.objects), threading.get_ident())
        engine.load(bodies, row.gravity)
        return engine

    def _body(self, index: int, values: ObjectValues) -> Body:
        x, y, z, *euler = self._pose(index, values)
        size = self._sizes[index].middle + values.object_size * self._sizes[index].half_range
        solid, orientation = self._solid(int(values.shape)), to_quaternion(euler)
        dx, dy, dz = rotate(orientation, solid.centre)
        position = x + size * dx, y + size * dy, z + size * dz
        start = Motion(position, orientation, values.velocity, rotate(orientation, values.spin, back=True))
        return Body(solid, size, start, values.force, values.mass, values.friction, values.restitution)

    def _pose(self, index: int, values: ObjectValues) -> list[float]:
        return [middle + x * half for x, (middle, half) in zip(values.pose, self._poses[index], strict=True)]

    def advance(self, rows: Sequence[Row]) -> list[_Step]:
        """Return for each row the next state of all objects, or NaN if it diverged, and who touched whom."""
        moves = [any(any(each.velocity) or any(each.spin) for each in row.objects) for row in rows]
        simulated = iter(self._simulate(list(itertools.compress(rows, moves))))
        return [
            next(simulated) if is_moving else self._advance_still(pickle.dumps(row))
            for row, is_moving in zip(rows, moves, strict=True)
        ]

    def _simulate(self, rows: Sequence[Row]) -> list[_Step]:
        # Each stage runs for all rows in turn, which keeps its code in the processor's cache.
        starts = list(zip(rows, map(self.bodies, rows), strict=True))
        outcomes = [self.load(row, bodies).advance(bodies, self.substeps) for row, bodies in starts]
        return [(self._states(*start, end), end.touched) for start, end in zip(starts, outcomes, strict=True)]

    def _states(self, row: Row, bodies: Sequence[Body], outcome: Outcome) -> list[float]:
        ends, touched, groups = outcome
        if ends is None:
            return [math.nan] * len(STATE) * len(bodies)
        moving = {
            number
            for group in groups
            if not self._rests([(bodies[n - 1], ends[n - 1]) for n in sorted(group)], row.gravity)
            for number in group
        }
        in_contact = {number for pair in touched for number in pair}
        state: list[float] = []
        for index, values in enumerate(row.objects):
            if index + 1 in moving:
                error = _SOLVER_ERROR if index + 1 in in_contact else _ROUNDING_ERROR
                state += self._state(index, values, bodies[index], ends[index], error)
            else:
                state += [*values.pose, *[0.0] * 6]
        return state

    def _rests(self, group: Sequence[tuple[Body, Motion]], gravity: float) -> bool:
        """Return whether touching bodies only trembled. They then keep their state, whatever their causes."""
        seconds, creep = _RESTING_SUBSTEPS * self.timestep, 0.0
        if any(any(body.force) for body, _ in group):
            pushes = [math.hypot(*body.force[:2]) for body, _ in group]
            weight = sum(body.mass * gravity - body.force[2] for body, _ in group)
            if weight < 0 or sum(pushes) > weight * min(body.friction for body, _ in group):
                return False
            creep = _CREEP_SUBSTEPS * self.timestep * sum(pushes) / sum(body.mass for body, _ in group)
        for body, end in group:
            radius = body.solid.radius * body.size
            if max(math.hypot(*end.velocity), radius * math.hypot(*end.spin)) >= gravity * seconds + creep:
                return False
            turn = 2 * math.dist(body.start.orientation, end.orientation)
            distance = max(math.dist(body.start.position, end.position), radius * turn)
            if distance >= gravity * seconds**2 / 2 + creep * self.substeps * self.timestep:
                return False
        return True

    def _state(self, index: int, values: ObjectValues, body: Body, end: Motion, error: float) -> list[float]:
        """Return the state of a body that has moved. A factor that did not change keeps its bits."""
        start, centre = body.start, body.solid.centre
        old, new = rotate(start.orientation, centre), rotate(end.orientation, centre)
        changes = [end.position[n] - start.position[n] - body.size * (new[n] - old[n]) for n in range(3)]
        changes += euler_change(self._pose(index, values)[3:], end.orientation)
        radius = body.solid.radius * body.size
        speed = max(math.hypot(*each.velocity) + radius * math.hypot(*each.spin) for each in (start, end))
        smallest = [error * speed] * 3 + [error * speed / radius] * 3
        pose = list(values.pose)
        for n, (_, half_range) in enumerate(self._poses[index]):
            if abs(changes[n]) > smallest[n] * self.substeps * self.timestep:
                pose[n] += changes[n] / half_range
            if abs(pose[n]) > 1:
                # An angle goes round. A position has crossed a wall in the last substeps, and is put back.
                back = math.copysign(math.tau / half_range, pose[n]) if n >= 3 else 0
                pose[n] = min(max(pose[n] - back, -1.0), 1.0)
        rates = zip([*end.velocity, *rotate(end.orientation, end.spin)], smallest, strict=True)
        return pose + [rate if abs(rate) > least else 0.0 for rate, least in rates]


def _scale(scene: TeapotScene, name: str) -> _Scale:
    kind, _, middle, half_range = scene.factor_table[name]
    if kind.unit == "angle":
        return _Scale(math.radians(middle), math.radians(half_range))
    return _Scale(middle + (stage().placement.rest_height if kind.name == "pos_z" else 0), half_range)


def _object_name(suffix: str) -> str:
    return f"object {suffix[1:]}" if suffix else "the object"
