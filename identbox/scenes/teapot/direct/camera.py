"""The camera's projection, as matrices of three rows and four columns."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from identbox.scenes.teapot.direct.memory import FloatTable
from identbox.scenes.teapot.stage import stage
from identbox.scenes.teapot.state import Vector, Viewpoint

# Blender's defaults for a new camera: nothing closer or farther is drawn.
CLIP_START, CLIP_END = 0.1, 1000.0


def rotation(euler: Sequence[float]) -> tuple[Vector, Vector, Vector]:
    """Return the rows of the matrix that rotates about X, Y and Z, in that order."""
    (cx, cy, cz), (sx, sy, sz) = map(math.cos, euler), map(math.sin, euler)
    return (
        (cy * cz, sx * sy * cz - cx * sz, cx * sy * cz + sx * sz),
        (cy * sz, sx * sy * sz + cx * cz, cx * sy * sz - sx * cz),
        (-sy, sx * cy, cx * cy),
    )


class Camera(NamedTuple):
    """A level camera above the ground. Pixel centres have whole coordinates."""

    location: Vector
    resolution: int
    focal_length: float  # in pixels
    pixel_width: float  # at the distance of an object at rest
    # Pixels per unit of length on the ground at the frame's centre. It is lower for a camera below 45
    # degrees, which foreshortens the ground more.
    ground_scale: float
    # From the world to (column × depth, row × depth, depth), with depth along the camera's axis.
    projection: NDArray[np.float64]
    inverse: NDArray[np.float64]
    from_screen: FloatTable  # the same, for kernels
    # 1 / depth of the ground's plane is the dot product of this with (column, row, 1). The sky's is negative.
    ground_inverse_depth: FloatTable
    # The same for the distance in pixels from each of the ground's four edges, positive on the ground.
    ground_edges: FloatTable


def stage_camera(resolution: int, viewpoint: Viewpoint) -> Camera:
    """Return the stage's camera for a resolution and a viewpoint."""
    numbers, location = stage().camera, viewpoint.location
    focal, centre = resolution * numbers.lens_mm / numbers.sensor_mm, (resolution - 1) / 2
    # A Blender camera looks along its -Z, with Y up. These few numbers are quicker without NumPy.
    axes = list(zip(*rotation(viewpoint.euler), strict=True))
    rows = [(focal * r - centre * b, -focal * u - centre * b, -b) for r, u, b in zip(*axes, strict=True)]
    projection = [(*row, -sum(map(operator.mul, row, location))) for row in zip(*rows, strict=True)]
    inverse = [
        (r / focal, -u / focal, (u - r) * centre / focal - b, at)
        for r, u, b, at in zip(*axes, location, strict=True)
    ]
    inverse_depth = [slope / (stage().ground.height - location[2]) for slope in inverse[2][:3]]
    edges = []
    for sign, (*slopes, at) in itertools.product((1, -1), inverse[:2]):
        # X and Y on the ground, over the depth, are linear on the screen too.
        x, y, offset = (
            sign * slope + (stage().ground.half_size + sign * at) * near
            for slope, near in zip(slopes, inverse_depth, strict=True)
        )
        length = math.hypot(x, y) + 1e-12
        edges.append((x / length, y / length, offset / length))
    distance = max(math.dist(location, (0, 0, stage().placement.rest_height)), CLIP_START)
    middle = max((inverse_depth[0] + inverse_depth[1]) * resolution / 2 + inverse_depth[2], 1 / CLIP_END)
    scale = focal * middle * min(max(viewpoint.elevation, 1) / 45, 1)
    tables = (np.array(table, np.float32) for table in (inverse, [inverse_depth], edges))
    return Camera(
        location,
        resolution,
        float(focal),
        distance / focal,
        scale,
        np.array(projection),
        np.array(inverse),
        *tables,
    )
