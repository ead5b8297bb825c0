"""A dynamics that swings the pendulum scene's bob between two stops. swing.yaml lets an agent push it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import identbox

# The factor `angle` runs from -1 to 1, which is this many radians to each side.
MAX_RADIANS = np.pi / 4
SUBSTEPS = 20

Values = Mapping[str, NDArray]


@dataclass(frozen=True)
class Swing(identbox.Dynamics):
    """An example plug-in dynamics. Its fields are its settings in a config."""

    fps: float = 20

    version = 1

    @property
    def state(self) -> dict[str, float]:
        if "angle" not in (factor.name for factor in self.scene.factors):
            raise ValueError("its scene needs a factor 'angle'.")
        return {"angle": 0, "speed": 0}  # the scene has no `speed`, so it is stored as a hidden variable

    @property
    def causes(self) -> dict[str, float]:
        return {"length": 1, "gravity": 9.81, "torque": 0}

    @property
    def outputs(self) -> dict[str, identbox.Output]:
        return {"hits": identbox.Output((2,), "bool")}  # the left stop and the right one

    def check(self, values: Values, placed: Values) -> Iterator[tuple[NDArray, str, str]]:
        yield values["length"] <= 0, "the length is not positive", "Draw it from a range above 0."

    def step(self, values: Values) -> dict[str, NDArray]:
        angle, speed, seconds = values["angle"], values["speed"], 1 / (self.fps * SUBSTEPS)
        hits = np.zeros((len(angle), 2), bool)
        for _ in range(SUBSTEPS):
            pull = values["gravity"] / values["length"] * np.sin(angle * MAX_RADIANS)
            speed = speed + (values["torque"] - pull) * seconds
            angle = angle + speed * seconds / MAX_RADIANS
            hits |= np.stack([angle < -1, angle > 1], axis=1)
            angle, speed = np.clip(angle, -1, 1), np.where(np.abs(angle) > 1, -speed, speed)
        return {"angle": angle, "speed": speed, "hits": hits}
