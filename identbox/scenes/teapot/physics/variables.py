"""The variables that `rigid_body` reads for each object, and the values that it refuses."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# A cause and its fix.
Fault = tuple[str, str]

POSE = ("pos_x", "pos_y", "pos_z", "rot_x", "rot_y", "rot_z")
STATE = (*POSE, "velocity_x", "velocity_y", "velocity_z", "spin_x", "spin_y", "spin_z")
CAUSES = {
    "force_x": 0.0,
    "force_y": 0.0,
    "force_z": 0.0,
    "mass": 1.0,
    "friction": 0.5,
    "restitution": 0.0,
    "object_size": 0.0,
    "shape": 0.0,
}
GRAVITY = 9.81

_MAX_MASS_RATIO = 1e6


class ObjectValues(NamedTuple):
    """One object's variables in one row, as a dataset stores them."""

    pose: Sequence[float]
    velocity: Sequence[float]
    spin: Sequence[float]
    force: Sequence[float]
    mass: float
    friction: float
    restitution: float
    object_size: float
    shape: float


class Row(NamedTuple):
    """All that decides one row's next state."""

    objects: Sequence[ObjectValues]
    gravity: float


def split_rows(values: Mapping[str, NDArray[np.float64]], suffixes: Sequence[str]) -> Iterator[Row]:
    """Yield each row of a batch. A scene without `shapes` has no variable `shape`, so that is 0."""
    gravity = values["gravity"]
    zeros = np.zeros(len(gravity))
    table = np.array(
        [[values.get(name + suffix, zeros) for name in (*STATE, *CAUSES)] for suffix in suffixes]
    )
    for index, pull in enumerate(gravity.tolist()):
        objects = table[:, :, index].tolist()
        yield Row([ObjectValues(x[:6], x[6:9], x[9:12], x[12:15], *x[15:]) for x in objects], pull)


def cause_faults(row: Row, suffixes: Sequence[str]) -> Iterator[Fault]:
    """Yield a fault for each cause whose value has no physical meaning."""
    heaviest = max(values.mass for values in row.objects)
    for values, suffix in zip(row.objects, suffixes, strict=True):
        if values.mass <= 0:
            yield f"'mass{suffix}' is not positive", "Draw it from positive numbers only."
        elif values.mass * _MAX_MASS_RATIO < heaviest:
            cause = f"another mass is over {_MAX_MASS_RATIO:,.0f} times 'mass{suffix}'"
            yield cause, "Bring the masses nearer together."
        if values.friction < 0:
            yield f"'friction{suffix}' is negative", "Use 0 for no friction."
        if not 0 <= values.restitution <= 1:
            fix = "Use 0 for no bounce, and 1 for a bounce that loses no speed."
            yield f"'restitution{suffix}' is outside [0, 1]", fix
    if row.gravity < 0:
        yield "'gravity' is negative", f"It is the downward acceleration, {GRAVITY} by default."
