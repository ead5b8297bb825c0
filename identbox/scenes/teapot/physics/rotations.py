"""Conversions between the scene's Euler angles and MuJoCo's quaternions.

The scene rotates about X, then Y, then Z, all fixed in the world. A quaternion is (w, x, y, z).
"""

import math
from collections.abc import Sequence

from identbox.scenes.teapot.state import Vector

Quaternion = tuple[float, float, float, float]

# This near to a quarter turn about Y, the other two angles turn about one axis.
_GIMBAL_LOCK = 1e-9


def to_quaternion(euler: Sequence[float]) -> Quaternion:
    """Return the quaternion of Euler angles in radians."""
    x, y, z = euler[0] / 2, euler[1] / 2, euler[2] / 2
    cx, cy, cz, sx, sy, sz = math.cos(x), math.cos(y), math.cos(z), math.sin(x), math.sin(y), math.sin(z)
    return (
        cx * cy * cz + sx * sy * sz,
        sx * cy * cz - cx * sy * sz,
        cx * sy * cz + sx * cy * sz,
        cx * cy * sz - sx * sy * cz,
    )


def euler_change(start: Sequence[float], quaternion: Sequence[float]) -> Vector:
    """Return the smallest change of the Euler angles `start` that leads to a quaternion's rotation.

    Each rotation has two sets of angles. Taking the nearer one lets a body that rolls about Y change only
    that angle, all the way round.
    """
    w, x, y, z = quaternion
    plus, minus = math.hypot(w - y, z + x), math.hypot(w + y, z - x)
    total = 2 * math.atan2(z + x, w - y) if plus > _GIMBAL_LOCK else start[2] + start[0]
    difference = 2 * math.atan2(z - x, w + y) if minus > _GIMBAL_LOCK else start[2] - start[0]
    about_y = 2 * math.atan2(minus, plus) - math.pi / 2
    about_x, about_z = (total - difference) / 2 - start[0], (total + difference) / 2 - start[2]
    # The other set has half a turn more about X and Z. Inside the lock, both have the same angle about Y.
    first = _wrap(about_x), _wrap(about_y - start[1]), _wrap(about_z)
    second = _wrap(about_x + math.pi), _wrap(math.pi - about_y - start[1]), _wrap(about_z + math.pi)
    return first if math.hypot(*first) <= math.hypot(*second) else second


def rotate(quaternion: Sequence[float], vector: Sequence[float], back: bool = False) -> Vector:
    """Return a vector turned by a unit quaternion or, with `back`, by its inverse."""
    (w, x, y, z), (a, b, c) = quaternion, vector
    w = -w if back else w
    p, q, r = 2 * (y * c - z * b), 2 * (z * a - x * c), 2 * (x * b - y * a)
    return a + w * p + y * r - z * q, b + w * q + z * p - x * r, c + w * r + x * q - y * p


def _wrap(angle: float) -> float:
    return math.remainder(angle, math.tau)
