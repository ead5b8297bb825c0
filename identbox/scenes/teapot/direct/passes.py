"""The masks and the depth of an image. Both are 0 where the ray through a pixel's centre hits nothing."""

import numpy as np
from numpy.typing import NDArray

from identbox.scenes.teapot.direct.camera import CLIP_END
from identbox.scenes.teapot.direct.compiler import subroutine
from identbox.scenes.teapot.direct.formulas import formula
from identbox.scenes.teapot.direct.ground import edge_distance
from identbox.scenes.teapot.direct.lanes import WIDTH, lanes, maximum, minimum, ramp, select
from identbox.scenes.teapot.direct.memory import FloatTable, at, put, store
from identbox.scenes.teapot.direct.raster import INVERSE_DEPTH, TRIANGLE_ID, Samples, buffer_row


@formula
def _write_depths(inverse_depth: FloatTable, edges: FloatTable, x: int, y: int, depth: FloatTable) -> None:
    near = maximum(lanes(y) * at(inverse_depth, 0, 1) + at(inverse_depth, 0, 2), 1 / CLIP_END)
    store(depth, y, x, select(edge_distance(edges, ramp() + x, y) < 0.0, 0.0, 1.0 / near))


@subroutine
def write_ground(inverse_depth: FloatTable, edges: FloatTable, depth: FloatTable) -> None:
    """Write the depth of the bare ground. `depth` is as wide as a whole number of lanes."""
    for y in range(len(depth)):
        for x in range(0, len(depth), WIDTH):
            _write_depths(inverse_depth, edges, x, y, depth)


@subroutine
def write_object(
    centres: Samples,
    triangle_ids: tuple[int, int],
    number: float,
    masks: NDArray[np.uint8],
    depth: FloatTable,
) -> None:
    """Write an object's number and its depth into the pixels that show one of its triangles."""
    left, top, right, bottom = centres.window
    for y in range(maximum(top, 0), minimum(bottom, len(depth))):
        for x in range(maximum(left, 0), minimum(right, len(depth))):
            row = buffer_row(centres, x, y)
            if triangle_ids[0] <= at(centres.buffer, row, TRIANGLE_ID) < triangle_ids[1]:
                put(masks, y, x, number)
                put(depth, y, x, 1.0 / at(centres.buffer, row, INVERSE_DEPTH))
