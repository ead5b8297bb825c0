import math

import numpy as np
from numpy.testing import assert_allclose

from identbox.scenes.teapot.direct.camera import rotation
from identbox.scenes.teapot.physics.rotations import euler_change, rotate, to_quaternion


def angles(count):
    """Random Euler angles, many of them in or beside the gimbal lock."""
    rng = np.random.default_rng(0)
    euler = rng.uniform(-math.pi, math.pi, (count, 3))
    euler[::2, 1] = rng.choice([-1, 1], count // 2) * math.pi / 2 + rng.choice([0, 1e-12, 1e-8], count // 2)
    return euler


def test_a_quaternion_turns_as_the_renderer_does():
    for euler in angles(50):
        quaternion = to_quaternion(euler)
        assert_allclose(
            [rotate(quaternion, axis, back=True) for axis in np.eye(3)], rotation(euler), atol=1e-14
        )
        assert_allclose(rotate(quaternion, [1, 2, 3]), np.dot(rotation(euler), [1, 2, 3]), atol=1e-14)


def test_the_changed_angles_give_the_rotation():
    for start, end in zip(angles(200)[::-1], angles(200), strict=True):
        assert_allclose(rotation(start + euler_change(start, to_quaternion(end))), rotation(end), atol=1e-8)


def test_angles_that_give_the_rotation_already_are_kept():
    for euler in angles(200):
        assert_allclose(euler_change(euler, to_quaternion(euler)), 0, atol=1e-6)


def test_a_roll_about_y_changes_only_that_angle():
    for start in np.radians(np.arange(-180, 180, 15)):
        end = to_quaternion([0, start + math.radians(30), 0])
        assert_allclose(euler_change([0, start, 0], end), [0, math.radians(30), 0], atol=1e-12)
