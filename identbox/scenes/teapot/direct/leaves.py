"""Leaves: groups of eight neighbouring triangles, which shadow rays find or skip together.

A set of leaves is a row of bits. One set of lanes holds the bits of a *page* of 256 leaves.
"""

import numpy as np
from numpy.typing import NDArray

from identbox.scenes.teapot.direct.compiler import kernel
from identbox.scenes.teapot.direct.formulas import formula
from identbox.scenes.teapot.direct.lanes import WIDTH, bits, maximum, to_int
from identbox.scenes.teapot.direct.memory import FloatTable, add_to_set, zeros
from identbox.scenes.teapot.direct.vectors import Vector, affine, load_vector

PAGE = 32 * WIDTH

# A corner less than this above a triangle's plane counts as in it.
_FLAT = 1e-4
# Finding the horizons takes quadratic time.
_MAX_HORIZON_LEAVES = 4 * PAGE


def group_into_leaves(corners: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the triangles `corners` [n, 3, 3] in the order of their leaves. The last leaf is filled up.

    Leaves with the same place on different pages are neighbours, because they share a bit of a horizon.
    """
    # A box as (-low, high), so that the union of boxes is their maximum.
    bounds = np.hstack([-corners.min(axis=1), corners.max(axis=1)])
    order = np.arange(len(corners), dtype=np.int64)
    groups = [order]  # views, which `_split` sorts in place
    for group in groups:  # the list grows during the loop
        if len(group) > WIDTH:
            border = _split(bounds, group)
            groups += group[:border], group[border:]
    leaves = np.pad(order, (0, -len(order) % WIDTH), mode="edge").reshape(-1, WIDTH)
    rank = np.argsort(np.argsort(np.arange(len(leaves)) % PAGE, kind="stable"))
    return corners[leaves[rank].ravel()]


def _split(bounds: NDArray[np.float64], triangles: NDArray[np.int64]) -> int:
    """Sort triangles in place into two groups by the surface area heuristic, and return the border.

    The border keeps leaves full, and stays off the ends so that a triangle is sorted only a few times.
    """
    boxes, count = bounds[triangles], len(triangles)
    orders = np.argsort(boxes[:, 3:] - boxes[:, :3], axis=0, kind="stable")
    leaves = np.maximum.reduceat(boxes[orders], np.arange(0, count, WIDTH))
    sides = np.stack([np.maximum.accumulate(leaves)[:-1], np.maximum.accumulate(leaves[::-1])[-2::-1]])
    x, y, z = (sides[..., :3] + sides[..., 3:]).transpose(3, 0, 1, 2)
    before, after = x * y + y * z + z * x
    borders, off = np.arange(WIDTH, count, WIDTH)[:, None], len(before) // 8
    costs = (before * borders + after * (count - borders))[off : len(before) - off]
    place, axis = divmod(int(costs.argmin()), 3)
    triangles[:] = triangles[orders[:, axis]]
    return (off + place + 1) * WIDTH


def horizons(leaf_corners: FloatTable, planes: FloatTable) -> FloatTable:
    """Return, for each plane, the set of leaves that may reach above it. All pages share its bits.

    A ray that leaves a triangle can meet only those. On a convex part of a mesh there are none.
    """
    above = zeros(len(planes), WIDTH)
    if len(leaf_corners) <= _MAX_HORIZON_LEAVES:
        _mark_horizons(leaf_corners, planes, above)
    else:
        above.view(np.uint8).fill(255)
    return above


@formula
def corners_of(leaf_corners: FloatTable, leaf: int) -> tuple[Vector, ...]:
    """Return the three corners of a leaf's triangles."""
    return tuple(load_vector(leaf_corners, leaf, 3 * i * WIDTH) for i in range(3))


@formula
def _is_above(leaf_corners: FloatTable, leaf: int, planes: FloatTable, plane: int) -> int:
    a, b, c = (affine(planes, plane, 0, corner) for corner in corners_of(leaf_corners, leaf))
    return to_int(bits(maximum(maximum(a, b), c) > _FLAT) != 0)


@kernel
def _mark_horizons(leaf_corners: FloatTable, planes: FloatTable, above: FloatTable) -> None:
    for leaf in range(len(leaf_corners)):
        for plane in range(len(planes)):
            add_to_set(above, plane, leaf & PAGE - 1, _is_above(leaf_corners, leaf, planes, plane))
