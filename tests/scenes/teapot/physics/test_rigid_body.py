"""The labels of `rigid_body`, tested against the laws of mechanics."""

import pickle

import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose, assert_array_equal

from identbox.common.errors import InputError
from identbox.scenes.balls import BallsScene
from identbox.scenes.teapot.direct.camera import rotation
from identbox.scenes.teapot.physics import rigid_body
from identbox.scenes.teapot.physics.rigid_body import RigidBody
from identbox.scenes.teapot.scene import TeapotScene
from identbox.scenes.teapot.stage import stage

G = 9.81
SHAPES = SPHERE, CUBE, HAMMER, CYLINDER = range(4)
# The sphere's radius, and half the cube's edge.
R = stage().object_size / 4
FLOOR = stage().ground.height


class World:
    """Runs the dynamics. Positions are in scene units from the middle of the floor, and not factors."""

    def __init__(
        self, objects=1, reach=100, shapes=("sphere", "cube", "hammer", "cylinder"), fps=12, **ranges
    ):
        floor = FLOOR - stage().placement.rest_height
        box = {"pos_x": (-reach, reach), "pos_y": (-reach, reach), "pos_z": (floor - reach, floor + reach)}
        self.scene = TeapotScene(shapes=shapes, objects=objects, object_scale=0.5, ranges=box | ranges)
        self.dynamics, self.reach = RigidBody(fps=fps), reach
        vars(self.dynamics)["scene"] = self.scene

    def unit(self, name):
        return self.reach if name.startswith("pos_") else 1

    def start(self, **given):
        defaults = self.dynamics.state | self.dynamics.causes
        assert set(given) <= set(defaults)
        columns = np.broadcast_arrays(*(np.atleast_1d(x) for x in (defaults | given).values()))
        return {name: column / self.unit(name) for name, column in zip(defaults, columns, strict=True)}

    def faults(self, placed=True, **given):
        values = self.start(**given)
        masks = {name: np.full(len(values["gravity"]), placed) for name in self.dynamics.state}
        return {cause: mask.tolist() for mask, cause, _ in self.dynamics.check(values, masks)}

    def run(self, steps, **given):
        """Return each variable [rows, steps + 1], and the contacts [rows, steps, ...]."""
        assert not self.faults(**given)
        history = [self.start(**given)]
        for _ in range(steps):
            history.append(history[-1] | self.dynamics.step(history[-1]))
        run = {name: np.stack([step[name] for step in history], 1) * self.unit(name) for name in history[0]}
        return run | {"contacts": np.stack([step["contacts"] for step in history[1:]], 1)}

    def placed_vertices(self, run, row, step, index=0):
        """Return an object's vertices where the renderers draw them."""
        raw = [run[f.name][row, step] / self.unit(f.name) if f.name in run else 0 for f in self.scene.factors]
        state = self.scene.state(raw).objects[index]
        vertices = self.scene.meshes[state.mesh].vertices * state.size
        return vertices @ np.transpose(rotation(state.euler)) + state.location


@pytest.fixture(scope="module")
def one():
    return World()


@pytest.fixture(scope="module")
def two():
    return World(2)


def vector(run, name, suffix=""):
    return np.stack([run[f"{name}_{axis}{suffix}"] for axis in "xyz"], axis=-1)


@pytest.mark.parametrize("fps", [2, 12, 240])
def test_free_fall(fps):
    gravity, time = np.array([[1.6], [G], [25]]), np.arange(1, 4) / fps
    run = World(fps=fps, shapes=("cube",)).run(3, pos_z=50, gravity=gravity[:, 0], mass=[0.01, 1, 70])
    assert_allclose(50 - run["pos_z"][:, 1:], gravity * time**2 / 2, rtol=0.02)
    assert_allclose(run["velocity_z"][:, 1:], -gravity * time, rtol=1e-9)
    assert not run["contacts"].any()


def test_a_force_accelerates_by_newtons_and_coulombs_laws(one):
    force, mass, friction = np.array([6, 30, 9]), np.array([0.5, 3, 2]), np.array([0, 0.4, 0.5])
    run = one.run(6, shape=CUBE, pos_z=R, force_x=force, mass=mass, friction=friction)
    acceleration = np.maximum(force / mass - friction * G, 0)
    assert_allclose(run["pos_x"][:, -1], acceleration * 0.5**2 / 2, rtol=0.02)


@pytest.mark.parametrize("restitution", [0, 0.9])
def test_sliding_distance(one, restitution):
    friction = np.array([0.2, 0.5, 0.9])
    start = {"velocity_x": 1.2, "velocity_y": -1.6, "mass": [5, 0.1, 1], "restitution": restitution}
    run = one.run(14, shape=CUBE, pos_z=R, friction=friction, **start)
    distance = 2**2 / (2 * friction * G)
    assert_allclose(vector(run, "pos")[:, -1, :2], np.outer(distance, [0.6, -0.8]), rtol=0.02)


def test_a_sliding_ball_ends_up_rolling_at_five_sevenths_of_its_speed(one):
    run = one.run(6, pos_z=R, velocity_y=7)
    assert_allclose([run["velocity_y"][0, -1], -R * run["spin_x"][0, -1]], 5, rtol=0.01)


@pytest.mark.parametrize("shape", [SPHERE, CUBE, CYLINDER])
@pytest.mark.parametrize("sideways", [0, 9])
def test_restitution_from_any_height(one, shape, sideways):
    height, restitution = (x.ravel() for x in np.meshgrid([0.1, 0.77, 6], [0, 0.5, 0.8, 1]))
    run = one.run(14, shape=shape, pos_z=R + height, restitution=restitution, velocity_y=sideways)
    after = np.arange(len(height)), run["contacts"][:, :, 0, 1].argmax(axis=1) + 1
    next_height = np.maximum(run["pos_z"][after] - R, 0) + run["velocity_z"][after] ** 2 / (2 * G)
    assert_allclose(np.sqrt(next_height / height), restitution, atol=0.03)


@pytest.mark.parametrize("shapes", [(SPHERE, SPHERE), (SPHERE, CUBE), (CUBE, CUBE)])
def test_a_collision_keeps_momentum_and_has_the_larger_restitution(two, shapes):
    mass, first, second = np.array([1e-4, 0.3, 2, 7, 1e4]), [0.6, 0, 0.2, 1, 0], [0, 0.4, 0.9, 0.1, 0]
    start = {"shape_0": shapes[0], "shape_1": shapes[1], "pos_z_0": 9, "pos_z_1": 9, "pos_y_1": 3}
    run = two.run(
        2, velocity_y_0=8, mass_0=2, mass_1=mass, restitution_0=first, restitution_1=second, **start
    )
    ball, other = run["velocity_y_0"][:, -1], run["velocity_y_1"][:, -1]
    assert_allclose(2 * ball + mass * other, 2 * 8, rtol=1e-6)
    assert_allclose((other - ball) / 8, np.maximum(first, second), atol=0.03)
    assert_array_equal(run["contacts"][0, :, 1:, 1:], [np.zeros((2, 2)), [[0, 1], [1, 0]]])
    assert not run["contacts"][:, :, 0].any()


def test_two_bodies_have_the_smaller_friction(two):
    cubes = {"shape_0": CUBE, "shape_1": CUBE, "pos_z_0": R, "pos_z_1": 3 * R, "mass_0": 1000}
    run = two.run(7, velocity_x_1=1, friction_0=[0.2, 0.9], friction_1=[0.8, 0.3], **cubes)
    assert_allclose(run["pos_x_1"][:, -1], 1 / (2 * G * np.array([0.2, 0.3])), rtol=0.02)


def test_walls_and_ceiling_bounce_and_keep_the_factors_in_range():
    direction = np.array([[1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0], [0, 0, 1]])
    velocity = dict(zip(["velocity_x", "velocity_y", "velocity_z"], 30 * direction.T, strict=True))
    start = {"pos_x": 0, "pos_y": 0, "pos_z": 1.5, "shape": [0, 1, 0, 1, 1], "mass": [1, 9, 0.1, 1, 1]}
    run = World(reach=4).run(2, gravity=0, restitution=0.6, **start, **velocity)
    assert_allclose(vector(run, "velocity")[:, -1], -0.6 * 30 * direction, atol=0.03 * 30)
    assert run["contacts"][:, :, 0, 1].any(axis=1).all()
    pressed = World(reach=4).run(12, shape=CUBE, pos_z=R, force_x=50, velocity_y=-30)
    assert abs(vector(pressed, "pos")).max() == 4


def test_a_range_that_ends_above_the_floor_carries_the_body():
    run = World(reach=4, shapes=("cube",), pos_z=(-2, 2)).run(12, pos_z=-4, velocity_x=3, friction=0.5)
    assert_array_equal(run["pos_z"], -4)
    assert_allclose(run["pos_x"][0, -1], 3**2 / G, rtol=0.02)


def test_resting_bodies_stay_exactly(two):
    cubes = {"shape_0": CUBE, "shape_1": [SPHERE, CUBE, CYLINDER], "pos_x_1": 0.5, "rot_z_0": 0.1}
    cubes |= {"force_y_0": [0, 6, 2]}  # less than friction holds
    run = two.run(6, pos_z_0=R, pos_z_1=3 * R, mass_1=[1000, 1, 0.001], restitution_0=[0, 1, 0.5], **cubes)
    for name in two.dynamics.state:
        assert_array_equal(run[name], run[name][:, :1].repeat(7, axis=1), name)
    assert (run["contacts"] == [[0, 1, 0], [1, 0, 1], [0, 1, 0]]).all()


def test_every_shape_and_size_lands_on_the_floor_that_is_drawn(one):
    run = one.run(30, shape=SHAPES, pos_z=2.3, rot_x=0.3, rot_y=0.2, object_size=[-1, 0.2, 0.5, -0.4])
    lowest = [one.placed_vertices(run, row, -1)[:, 2].min() for row in SHAPES]
    assert_allclose(lowest, FLOOR, atol=0.005)


def test_meshes_of_any_size_bounce_where_they_touch():
    world, size = World(2, shapes=("teapot", "boot")), np.array([-1, 0.3, 1])
    depths = [-mesh.vertices[:, 2].min() for mesh in world.scene.meshes]
    start = {"pos_z_0": 0.5 + depths[0] * (1 + size / 2), "pos_z_1": 0.5 + depths[1] * (1 - size / 2)}
    start |= {"object_size_0": size, "object_size_1": -size, "shape_1": 1, "pos_y_1": 9}
    run = world.run(4, restitution_0=0.6, restitution_1=0.6, **start)
    fall = np.sqrt(2 * 0.5 / G)
    for name in ("velocity_z_0", "velocity_z_1"):
        assert_allclose((run[name][:, 4] + G * (4 / 12 - fall)) / (G * fall), 0.6, atol=0.03)


def test_a_row_at_rest_is_simulated_once(monkeypatch):
    world, simulated = World(), []
    simulate = world.dynamics._simulation._simulate
    monkeypatch.setattr(
        world.dynamics._simulation, "_simulate", lambda rows: simulated.extend(rows) or simulate(rows)
    )
    run = world.run(5, shape=CUBE, pos_z=R, force_x=[0, 9])
    assert len(simulated) == 1 + 5 and run["contacts"][:, :, 0, 1].all()
    assert (run["pos_x"][:, -1] > 0).tolist() == [False, True]


def test_a_tumbling_body_turns_about_its_centre_of_mass_in_any_ranges():
    world = World(rot_x=(360, 0), rot_y=(-400, 400), rot_z=(-90, 270))
    spin = {"spin_x": 3, "spin_y": -5, "spin_z": 2}
    run = world.run(12, shape=HAMMER, pos_z=20, gravity=0, velocity_x=1, rot_x=0.9, object_size=0.6, **spin)
    hulls = [trimesh.convex.convex_hull(world.placed_vertices(run, 0, step)) for step in range(0, 13, 4)]
    centres = np.array([hull.center_mass for hull in hulls])
    assert_allclose(centres - centres[0], np.outer([0, 1 / 3, 2 / 3, 1], [1, 0, 0]), atol=1e-4)
    assert np.ptp(run["pos_z"]) > 0.1
    momenta = [hull.moment_inertia @ w for hull, w in zip(hulls, vector(run, "spin")[0, ::4], strict=True)]
    assert_allclose(momenta, [momenta[0]] * 4, atol=0.03 * np.linalg.norm(momenta[0]))
    assert abs(vector(run, "rot")).max() <= 1


def test_a_flat_mesh_from_a_file_falls_flat(tmp_path):
    (path := tmp_path / "sheet.obj").write_text("v 0 0 0\nv 2 0 0\nv 0 1 0\nf 1 2 3\n")
    world = World(shapes=(path,))
    run = world.run(18, pos_z=1, rot_x=0.1)
    assert_allclose(world.placed_vertices(run, 0, -1)[:, 2], FLOOR, atol=0.01)


@pytest.fixture(scope="module")
def crowd():
    """Three objects of any size and material that are thrown about in a small room."""
    rng, rows, start = np.random.default_rng(1), 8, {}
    for n in range(3):
        start |= {
            f"shape_{n}": rng.choice([SPHERE, CUBE, HAMMER if n else CYLINDER], rows),
            f"pos_y_{n}": np.full(rows, 3.9 * (n - 1)),
            f"pos_z_{n}": rng.uniform(2, 4, rows),
            f"object_size_{n}": rng.uniform(-0.5, 0, rows),
            f"mass_{n}": rng.lognormal(0, 1, rows),
            f"friction_{n}": rng.uniform(0, 1.2, rows),
            f"restitution_{n}": rng.choice([0, 0.5, 0.9, 1], rows),
        }
        for axis in "xyz":
            start |= {f"{name}_{axis}_{n}": rng.normal(0, 3, rows) for name in ("velocity", "spin")}
            start[f"rot_{axis}_{n}"] = rng.uniform(-1, 1, rows)
    world = World(3, reach=5)
    return world, start, world.run(14, **start)


def test_energy_never_grows(crowd):
    world, _, run = crowd
    assert run["contacts"][:, :, 1:, 1:].any()
    solids = [trimesh.convex.convex_hull(mesh.vertices) for mesh in world.scene.meshes]
    energy = np.zeros(run["gravity"].shape)
    for row, step, n in np.ndindex(*energy.shape, 3):
        solid, size = solids[int(run[f"shape_{n}"][row, 0])], 1 + run[f"object_size_{n}"][row, 0] / 2
        euler, velocity, spin = (
            vector(run, name, f"_{n}")[row, step] for name in ("rot", "velocity", "spin")
        )
        turn = np.array(rotation(euler * np.pi))
        height = run[f"pos_z_{n}"][row, step] + size * turn[2] @ solid.center_mass
        inertia = size**2 * turn @ solid.moment_inertia @ turn.T / solid.volume
        energy[row, step] += run[f"mass_{n}"][row, 0] * (
            G * height + (velocity @ velocity + spin @ inertia @ spin) / 2
        )
    assert (np.diff(energy) < 1e-3 * energy[:, :1]).all()


@pytest.mark.parametrize("cause", ["mass_1", "friction_1", "restitution_1"])
def test_a_cause_changes_no_bit_of_a_body_until_contacts_lead_it_there(crowd, cause):
    world, start, run = crowd
    twin = world.run(14, **start | {cause: 0.1 + 0.7 * start[cause]})
    reached, sources = np.zeros((8, 4), bool), slice(1 if cause == "mass_1" else 0, None)
    for step in range(14):
        contacts = (run["contacts"] | twin["contacts"])[:, step]
        reached[:, 2] |= contacts[:, 2, sources].any(axis=1)
        for _ in range(2):
            reached[:, 1:] |= (contacts[:, 1:, 1:] & reached[:, None, 1:]).any(axis=2)
        for name in world.dynamics.state:
            spared = ~reached[:, int(name[-1]) + 1]
            assert_array_equal(twin[name][spared, step + 1], run[name][spared, step + 1], name)
    assert not reached[:, 1:].all()
    assert (twin["pos_y_0"] != run["pos_y_0"]).any()


def test_a_row_depends_on_neither_its_batch_nor_the_engines_past(crowd):
    world, _, run = crowd
    fresh = pickle.loads(pickle.dumps(world.dynamics))
    assert "_simulation" not in vars(fresh)
    values = world.start(**{name: column[:, 9] for name, column in run.items() if name != "contacts"})
    together = world.dynamics.step(values)
    for row in (5, 2):
        for name, alone in fresh.step({name: column[[row]] for name, column in values.items()}).items():
            assert_array_equal(alone[0], together[name][row], name)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"mass_1": [1, 0]}, "'mass_1' is not positive"),
        ({"mass_0": [1, 1e7]}, "another mass is over 1,000,000 times 'mass_1'"),
        ({"friction_0": [0, -0.1]}, "'friction_0' is negative"),
        ({"restitution_1": [1, 1.1]}, "'restitution_1' is outside [0, 1]"),
        ({"gravity": [0, -G]}, "'gravity' is negative"),
        ({"velocity_x_0": [100, 1e300]}, "the simulation diverges, because object 0 moves too fast"),
        ({"force_z_1": [100, 1e6]}, "the simulation diverges, because object 1 moves too fast"),
        ({"spin_y_1": [100, 1000]}, "the simulation diverges, because object 1 moves too fast"),
    ],
)
def test_bad_causes_are_refused(two, given, cause):
    start = {"pos_z_0": R, "pos_z_1": 9, **given}
    assert two.faults(**start) == {cause: [False, True]}
    assert np.isnan(two.dynamics.step(two.start(**start))["pos_x_0"]).tolist() == [False, True]


@pytest.mark.parametrize("shape", SHAPES)
def test_bodies_that_start_inside_each_other_or_the_floor_are_refused(two, shape):
    start = {"shape_0": shape, "shape_1": shape, "pos_z_0": [R, 5, R - 0.1], "pos_z_1": [3 * R, 5, 9]}
    assert two.faults(**start) == {
        "objects 0 and 1 start inside each other": [False, True, False],
        "object 0 starts inside the floor": [False, False, True],
    }
    assert not two.faults(placed=False, **start)


def test_scenes_that_cannot_hold_a_body_are_refused():
    with pytest.raises(ValueError, match="'rot_y_1' is less than a full turn"):
        World(2, rot_y_1=(-45, 45)).start()
    vars(dynamics := RigidBody())["scene"] = BallsScene()
    with pytest.raises(ValueError, match="scene 'teapot' only"):
        _ = dynamics.state


def test_without_mujoco_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setattr(rigid_body, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install \"\.\[physics\]\""):
        World().run(1, pos_z=9)


def test_a_motion_in_one_plane_leaves_the_other_variables_constant(two):
    start = {"shape_1": CUBE, "pos_z_0": 2, "pos_z_1": R, "pos_y_1": 4, "friction_1": 0.3}
    run = two.run(16, velocity_y_0=[7, 8, 9], mass_1=[0.5, 1, 3], restitution_0=0.6, **start)
    assert (run["pos_y_1"][:, -1] > 4.5).all()
    for name in ("pos_x", "rot_y", "rot_z", "velocity_x", "spin_y", "spin_z"):
        assert_array_equal([run[name + "_0"], run[name + "_1"]], 0, name)
