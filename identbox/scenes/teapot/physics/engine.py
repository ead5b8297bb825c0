"""Rigid bodies in MuJoCo, set up so that restitution and friction have their textbook meaning.

MuJoCo's contacts are springs with dampers, and have no restitution. Three choices change that:

- A contact has almost no spring, and a damper that stops an approach in one substep. At an impact, the solver
  is asked to turn the speed v into -e v instead. That holds for any masses, and wherever in the substep the
  bodies met. No energy hides in a spring.
- MuJoCo's main solver lifts a body that slides. So it gets almost no friction (`impratio`), and the NoSlip
  pass adds Coulomb friction to the normal forces that it found.
- MuJoCo solves each island of touching bodies apart. With sparse matrices, a fixed number of NoSlip sweeps,
  and a mass of 1 for a body that touches no other, not even rounding carries a cause to a body that it has
  not reached.
"""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import mujoco
import numpy as np
from numpy.typing import ArrayLike, NDArray

from identbox.scenes.teapot.physics.solids import Solid

# In each substep, the spring undoes this fraction of an overlap. It adds at most as much to a restitution.
_SPRING = 0.004
_NOSLIP_SWEEPS = 4
# Bodies bounce if they meet faster than they would fall after this many substeps.
_BOUNCE_SUBSTEPS = 3
# An impact is solved again, at most this often, until its normal forces and its friction agree this well.
_IMPACT_ROUNDS = 6
_IMPACT_TOLERANCE = 1e-4
# The walls stop a ball of this radius around each object's origin.
_MARKER_RADIUS = 0.01


# Two bodies, numbered as in `contacts`: 0 is the floor with the walls, and the objects count from 1.
Pair = tuple[int, int]


class Motion(NamedTuple):
    """The state of a body, in MuJoCo's order. Lengths are in scene units."""

    position: Sequence[float]  # of the centre of mass
    orientation: Sequence[float]  # a quaternion
    velocity: Sequence[float]
    spin: Sequence[float]  # in the body's own axes


class Body(NamedTuple):
    """One object in one step."""

    solid: Solid
    size: float
    start: Motion
    force: Sequence[float]
    mass: float
    friction: float
    restitution: float


class Outcome(NamedTuple):
    """The result of one step."""

    ends: list[Motion] | None  # None if MuJoCo has failed
    touched: set[Pair]
    groups: list[set[int]]  # the objects that contacts have joined


class Room(NamedTuple):
    """The floor's height, and the two corners [objects, 3] of the box that holds each object's origin."""

    floor: float
    low: NDArray[np.float64]
    high: NDArray[np.float64]


class Engine:
    """A MuJoCo model of some solids in a room. It serves one row after the other."""

    def __init__(self, solids: Sequence[Solid], room: Room, timestep: float) -> None:
        self.model = model = mujoco.MjModel.from_xml_string(_model_xml(solids, room, timestep))
        self.data = mujoco.MjData(model)
        self._timestep, self._warnings = timestep, self.data.warning.number
        self._geom_bodies = tuple(model.geom_bodyid.tolist())
        self._pair_bodies = model.geom_bodyid[np.column_stack([model.pair_geom1, model.pair_geom2])]
        self._has_friction = model.pair_dim == 3
        self._unit_inertia, self._unit_diagonal = model.body_inertia[1:].copy(), model.dof_M0.copy()
        # What the model holds now. Most rows share these, and writing them is slow.
        self._masses: list[float] = []
        self._sizes: list[float] = []
        self._frictions: list[float] = []
        # For each body, the parts of the model that grow with its size, and their values at size 1.
        self._lengths = [[(view, view.copy()) for view in self._length_views(n)] for n in range(len(solids))]

    def _length_views(self, index: int) -> list[NDArray]:
        model = self.model
        views = [model.body_ipos[index + 1], model.geom(f"origin{index}").pos]
        for number in np.flatnonzero((model.geom_bodyid == index + 1) & (model.geom_group == 0)):
            geom = model.geom(number)
            views += [geom.size, geom.pos, geom.rbound, model.geom_aabb[number]]
            if (mesh := geom.dataid[0]) >= 0:
                views += _vertex_views(model, mesh)
        return views

    def load(self, bodies: Sequence[Body], gravity: float) -> None:
        """Replace the state and all parameters by those of one row."""
        model, data = self.model, self.data
        data.qpos = [x for body in bodies for x in (*body.start.position, *body.start.orientation)]
        data.qvel = [x for body in bodies for x in (*body.start.velocity, *body.start.spin)]
        model.opt.gravity[2] = -gravity
        if (sizes := [body.size for body in bodies]) != self._sizes:
            self._sizes, self._masses = sizes, []
            for size, lengths in zip(sizes, self._lengths, strict=True):
                for view, original in lengths:
                    view[:] = original * size
        self._set_masses(bodies, [1.0] * len(bodies))
        self._bounce_speed = _BOUNCE_SUBSTEPS * gravity * self._timestep
        # The floor and the walls have the values that lose against any body's.
        self._restitutions = [0.0, *(min(body.restitution, 1 - _SPRING) for body in bodies)]
        if (frictions := [math.inf, *(body.friction for body in bodies)]) != self._frictions:
            self._frictions, friction = frictions, np.array(frictions)[self._pair_bodies].min(axis=1)
            model.pair_dim = np.where(self._has_friction & (friction > 0), 3, 1)
            model.pair_friction[:, :2] = friction[:, None]

    def _set_masses(self, bodies: Sequence[Body], masses: list[float]) -> None:
        """Give the bodies these masses in the model, and the forces that keep their true accelerations."""
        self.data.xfrc_applied[1:, :3] = [
            [part / body.mass * mass for part in body.force]
            for body, mass in zip(bodies, masses, strict=True)
        ]
        if masses == self._masses:
            return
        self._masses, model = masses, self.model
        linear = np.array(masses)
        angular = linear * np.square(self._sizes)
        model.body_mass[1:] = model.body_subtreemass[1:] = linear
        model.body_inertia[1:] = self._unit_inertia * angular[:, None]
        model.dof_M0 = self._unit_diagonal * np.column_stack([linear, angular]).repeat(3)

    def advance(self, bodies: Sequence[Body], substeps: int) -> Outcome:
        """Step the loaded row."""
        model, data, find_contacts, solve = self.model, self.data, mujoco.mj_step1, mujoco.mj_step2
        touched: set[Pair] = set()
        groups = [{index + 1} for index in range(len(bodies))]
        last_key = b""
        for _ in range(substeps):
            find_contacts(model, data)
            # This runs a thousand times a simulated second, so it only notices that something has changed.
            key = data.contact.geom.tobytes() if data.ncon else b""
            if key != last_key:
                pairs, gained = _compare_contacts(self._geom_bodies, last_key, key)
                if not touched.issuperset(pairs):
                    touched.update(pairs)
                    if (joined := _join(groups, pairs)) != groups:
                        groups = joined
                        self._set_masses(bodies, _relative_masses(bodies, groups))
                        find_contacts(model, data)
                if gained:
                    self._find_impacts(pairs, gained)
                last_key = key
            solve(model, data)
        return Outcome(self._motions(), touched, groups)

    def _find_impacts(self, pairs: Sequence[Pair], gained: Sequence[int]) -> None:
        """Prepare a bounce in each island where one of the contacts `gained` closes at some speed.

        A lasting contact never bounces, or a sliding body would rattle.
        """
        speeds, rows = self.data.efc_vel, self.data.contact.efc_address.tolist()
        hits = [rows[n] for n in gained if rows[n] >= 0 and speeds[rows[n]] < -self._bounce_speed]
        if not hits:
            return
        islands = self.data.efc_island.tolist()
        for island in {islands[row] for row in hits}:
            restitutions = {
                row: max(self._restitutions[one], self._restitutions[other])
                for row, (one, other) in zip(rows, pairs, strict=True)
                if row >= 0 and islands[row] == island
            }
            tangent = [row for row, own in enumerate(islands) if own == island and row not in restitutions]
            self._bounce(list(restitutions), tangent, np.array(list(restitutions.values())))

    def _bounce(self, normal: list[int], tangent: list[int], restitution: NDArray[np.float64]) -> None:
        """Set the accelerations that the solver aims at in one island's normal rows of constraints."""
        model, data, rows = self.model, self.data, normal + tangent
        speed = data.efc_vel[normal]
        # Points that move apart take the largest restitution. With a smaller one, they could add energy.
        restitution = np.where(speed > 0, restitution.max(), restitution)
        data.efc_aref[normal] = wanted = data.efc_aref[normal] - restitution * speed / self._timestep
        if not tangent:
            return
        # The normal forces must allow for the torque of friction, or a cube that lands sliding would trip.
        mujoco.mj_fwdAcceleration(model, data)
        mujoco.mj_fwdConstraint(model, data)
        friction, response = np.zeros(data.nefc), np.empty(data.nefc)
        force, acceleration = np.empty((2, 1, model.nv))
        for _ in range(_IMPACT_ROUNDS):
            friction[tangent] = data.efc_force[tangent]
            mujoco.mj_mulJacTVec(model, data, force[0], friction)
            mujoco.mj_solveM(model, data, acceleration, force)
            mujoco.mj_mulJacVec(model, data, response, acceleration[0])
            corrected = wanted - response[normal]
            if abs(corrected - data.efc_aref[normal]).max() <= _IMPACT_TOLERANCE * abs(wanted).max():
                break
            data.efc_aref[normal] = corrected
            mujoco.mj_fwdConstraint(model, data)
        # With friction, an exact restitution can create energy (Kane's paradox). The first aim cannot.
        mujoco.mj_mulJacVec(model, data, response, data.qacc)
        mean_speed = data.efc_vel[rows] + response[rows] * self._timestep / 2
        if (data.efc_force[rows] * mean_speed).sum() > 0:
            data.efc_aref[normal] = wanted

    def _motions(self) -> list[Motion] | None:
        """Return the state of each loaded body, or None if MuJoCo has failed."""
        if any(self._warnings.tolist()):
            mujoco.mj_resetData(self.model, self.data)
            return None
        poses, speeds = self.data.qpos.reshape(-1, 7).tolist(), self.data.qvel.reshape(-1, 6).tolist()
        return [Motion(q[:3], q[3:], v[:3], v[3:]) for q, v in zip(poses, speeds, strict=True)]

    def overlaps(self, deeper_than: float) -> set[Pair]:
        """Return the pairs of loaded bodies that are inside each other, the lower number first."""
        mujoco.mj_kinematics(self.model, self.data)
        mujoco.mj_collision(self.model, self.data)
        geoms = self.data.contact.geom[self.data.contact.dist < -deeper_than]
        # An origin beyond a wall is a factor out of its range, which the model reports.
        pairs = (self.model.geom_bodyid[pair] for pair in geoms if not self.model.geom_group[pair].any())
        return {(int(pair.min()), int(pair.max())) for pair in pairs}


def _vertex_views(model: mujoco.MjModel, mesh: int) -> list[NDArray]:
    """Return a mesh's vertices, and the copies in which MuJoCo searches for the outermost one."""
    views = [model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]]
    if (first := model.mesh_hullvertadr[mesh]) >= 0:
        end = min((later for later in model.mesh_hullvertadr if later > first), default=None)
        blocks = model.mesh_hullblk[first:end]
        views.append(model.mesh_hulledge_vert[blocks.min() : blocks.max()])
    return views


@lru_cache(1024)
def _compare_contacts(geom_bodies: tuple[int, ...], old: bytes, new: bytes) -> tuple[list[Pair], list[int]]:
    """Return the bodies of each new contact, and the contacts whose geoms now touch in more points."""
    before, now = (np.frombuffer(key, np.int32).reshape(-1, 2).tolist() for key in (old, new))
    gained = [index for index, geoms in enumerate(now) if now.count(geoms) > before.count(geoms)]
    return [(geom_bodies[one], geom_bodies[other]) for one, other in now], gained


def _join(groups: list[set[int]], pairs: Sequence[Pair]) -> list[set[int]]:
    """Return the groups, with those merged that hold the two objects of a pair."""
    for pair in pairs:
        linked = [group for group in groups if not group.isdisjoint(pair)]
        if len(linked) == 2:
            groups = [*(group for group in groups if group not in linked), linked[0] | linked[1]]
    return groups


def _relative_masses(bodies: Sequence[Body], groups: list[set[int]]) -> list[float]:
    """Return each body's mass, divided by the largest one in its group."""
    masses = [body.mass for body in bodies]
    for group in groups:
        largest = max(bodies[number - 1].mass for number in group)
        for number in group:
            masses[number - 1] /= largest
    return masses


def _model_xml(solids: Sequence[Solid], room: Room, timestep: float) -> str:
    root = Element("mujoco")
    # The Euler integrator would add energy to a body that tumbles.
    option = _add(root, "option", timestep=timestep, integrator="implicitfast", jacobian="sparse")
    option.attrib |= {"cone": "elliptic", "impratio": "1e-10", "tolerance": "1e-12"}
    option.attrib |= {"noslip_iterations": str(_NOSLIP_SWEEPS), "noslip_tolerance": "-1e30"}
    _add(root, "size", memory=f"{len(solids)}M")
    _add(option, "flag", warmstart="disable", autoreset="disable")
    default = _add(root, "default")
    _add(default, "geom", contype=0, conaffinity=0)  # only the listed pairs collide
    springs = {"solref": [-_SPRING / timestep**2, -1 / timestep], "solreffriction": [0, -1 / timestep]}
    _add(default, "pair", solimp=[0.9999, 0.9999, 0.001], **springs)
    assets, world, pairs = _add(root, "asset"), _add(root, "worldbody"), _add(root, "contact")
    _add(world, "geom", name="floor", type="plane", size=[0, 0, 1], pos=[0, 0, room.floor])
    for index, solid in enumerate(solids):
        name, origin = f"solid{index}", f"origin{index}"
        body = _add(world, "body")
        _add(body, "freejoint", align="false")
        if solid.kind == "mesh":
            _add(assets, "mesh", name=name, vertex=solid.dimensions, inertia="convex")
            _add(body, "geom", name=name, type="mesh", mesh=name, mass=1)
        else:
            _add(body, "geom", name=name, type=solid.kind, size=solid.dimensions, mass=1)
        if solid.kind == "cylinder":
            # MuJoCo stands it on three points, over which it would tip too easily. A turned copy adds three.
            copy = f"turned{index}"
            _add(body, "geom", name=copy, type=solid.kind, size=solid.dimensions, quat=[0, 0, 0, 1], mass=0)
            _add(pairs, "pair", geom1="floor", geom2=copy, condim=3)
        _add(body, "geom", name=origin, size=_MARKER_RADIUS, pos=np.negative(solid.centre), mass=0, group=1)
        for other in ("floor", *(f"solid{earlier}" for earlier in range(index))):
            _add(pairs, "pair", geom1=other, geom2=name, condim=3)
        for (corner, inward), axis in itertools.product(((room.low, 1), (room.high, -1)), range(3)):
            wall, normal = f"wall{index}_{axis}_{inward}", inward * np.eye(3)[axis]
            position = corner[index] - _MARKER_RADIUS * normal
            _add(world, "geom", name=wall, type="plane", size=[0, 0, 1], pos=position, zaxis=normal)
            # The lower end of pos_z carries a body that cannot reach the floor, so it has friction too.
            _add(pairs, "pair", geom1=wall, geom2=origin, condim=3 if normal[2] > 0 else 1)
    return tostring(root, encoding="unicode")


def _add(parent: Element, tag: str, **attributes: ArrayLike) -> Element:
    text = {name: " ".join(map(str, np.ravel(value).tolist())) for name, value in attributes.items()}
    return SubElement(parent, tag, text)
