"""Beams: the shadow rays from neighbouring points to one light, which find their triangles together.

A beam finds few triangles, and such short loops defeat the processor's branch prediction. So many beams wait,
and then go through each step of the search in one long queue.
"""

import math
from typing import NamedTuple

import numpy as np

from identbox.scenes.teapot.direct.compiler import inline
from identbox.scenes.teapot.direct.formulas import formula
from identbox.scenes.teapot.direct.lanes import (
    ALL_LANES,
    WIDTH,
    Lanes,
    filled_bytes,
    intersection,
    lanes,
    to_int,
    to_mask,
)
from identbox.scenes.teapot.direct.leaves import PAGE
from identbox.scenes.teapot.direct.light_boxes import (
    KEYS,
    LightBoxes,
    leaves_above,
    min_keys,
    set_rows,
    triangles_above,
)
from identbox.scenes.teapot.direct.lights import LIGHTS
from identbox.scenes.teapot.direct.memory import (
    FloatTable,
    IntTable,
    append_bits,
    as_bytes,
    at,
    load,
    put,
    put_row,
    set_bits,
    store,
    zeros,
)
from identbox.scenes.teapot.direct.vectors import Vector, load_vector, numbers_at, store_vector

# Beams are traced once at least this many are waiting. Each lane of a packet can add one for each light.
WAITING = 32
_MAX_BEAMS = WAITING + LIGHTS * WIDTH
# Columns of `starts`: where the rays start, the keys that a triangle must exceed to matter, their rows among
# the sets of leaves, and the beam's horizon.
_START, _KEYS, _SET_ROWS, _HORIZON, _START_COLUMNS = (field * WIDTH for field in (0, 3, 4, 5, 6))
# An entry of `filled` or `leaves` has a beam in its high bits, and one of its bytes or leaves in the others.
_SHIFT = 24


class Beam(NamedTuple):
    """The numbers that describe a beam."""

    packet: int
    light: int
    group: int  # a bit for each of its lanes
    end: int  # of its triangles in `found`, which follow those of the earlier beams; 0 if it has none


class Beams(NamedTuple):
    """The waiting beams. The first three tables have a row for each."""

    numbers: IntTable
    starts: FloatTable
    sets: FloatTable  # of the leaves that a beam may meet
    # Queues: the bytes of `sets` that are not zero, their leaves, and the triangles that were found in those.
    filled: IntTable
    leaves: IntTable
    found: IntTable
    set_bits: IntTable


def new_beams(max_leaves: int) -> Beams:
    """Allocate the tables for a mesh of up to `max_leaves` leaves."""
    filled, leaves, found = (
        zeros(1, _MAX_BEAMS * length + WIDTH, np.int32)
        for length in (math.ceil(max_leaves / 8), max_leaves, max_leaves * WIDTH)
    )
    numbers, starts = zeros(_MAX_BEAMS, len(Beam._fields), np.int32), zeros(_MAX_BEAMS, _START_COLUMNS)
    sets = zeros(_MAX_BEAMS, math.ceil(max_leaves / PAGE) * WIDTH)
    return Beams(numbers, starts, sets, filled, leaves, found, set_bits())


@formula
def add_beam(beams: Beams, row: int, beam: Beam, start: Vector, horizon: Lanes) -> None:
    """Store a beam, with the starts of its rays and the set of leaves that are above their horizon."""
    put_row(beams.numbers, row, 0, beam)
    store_vector(beams.starts, row, _START, start)
    store(beams.starts, row, _HORIZON, horizon)


@formula
def beam_at(beams: Beams, row: int) -> Beam:
    """Return a stored beam."""
    return Beam(*numbers_at(beams.numbers, row, 0, len(Beam._fields)))


@formula
def start_of(beams: Beams, row: int) -> Vector:
    """Return the starts of a beam's rays."""
    return load_vector(beams.starts, row, _START)


@formula
def _find_keys(fitted: LightBoxes, beams: Beams, row: int) -> None:
    beam = beam_at(beams, row)
    keys = min_keys(fitted, beam.light, start_of(beams, row), to_mask(beam.group))
    store(beams.starts, row, _KEYS, keys)
    store(beams.starts, row, _SET_ROWS, set_rows(fitted, beam.light, keys))


@formula
def _queue_bytes(fitted: LightBoxes, beams: Beams, row: int, page: int, end: int) -> int:
    """Find a page of the leaves that a beam may meet, queue its filled bytes, and return the queue's end."""
    rows = list(map(to_int, numbers_at(beams.starts, row, _SET_ROWS, KEYS)))
    leaves = leaves_above(fitted, rows, page)
    leaves = intersection(leaves, load(beams.starts, row, _HORIZON))
    store(beams.sets, row, page * WIDTH, leaves)
    for first in range(0, PAGE // 8, WIDTH):
        chosen, entry = (
            filled_bytes(leaves) >> first & ALL_LANES,
            (row << _SHIFT) + page * (PAGE // 8) + first,
        )
        end = append_bits(beams.filled, end, beams.set_bits, chosen, entry)
    return end


@formula
def _queue_leaves(beams: Beams, index: int, end: int) -> int:
    entry = at(beams.filled, 0, index)
    row, byte = entry >> _SHIFT, entry & 2**_SHIFT - 1
    chosen = at(as_bytes(beams.sets), row, byte)
    return append_bits(beams.leaves, end, beams.set_bits, chosen, (row << _SHIFT) + 8 * byte)


@formula
def _queue_triangles(fitted: LightBoxes, beams: Beams, index: int, end: int) -> int:
    entry = at(beams.leaves, 0, index)
    row, leaf = entry >> _SHIFT, entry & 2**_SHIFT - 1
    beam, keys = beam_at(beams, row), list(map(lanes, numbers_at(beams.starts, row, _KEYS, KEYS)))
    chosen = triangles_above(fitted, beam.light, keys, leaf)
    end = append_bits(beams.found, end, beams.set_bits, chosen, leaf * WIDTH)
    put(beams.numbers, row, Beam._fields.index("end"), end)
    return end


@inline
def find_triangles(fitted: LightBoxes, pages: int, beams: Beams, count: int) -> None:
    """List the triangles that each of `count` beams may meet, in a mesh with `pages` pages of leaves."""
    filled = leaves = found = 0
    for row in range(count):
        _find_keys(fitted, beams, row)
    for row in range(count):
        for page in range(pages):
            filled = _queue_bytes(fitted, beams, row, page, filled)
    for index in range(filled):
        leaves = _queue_leaves(beams, index, leaves)
    for index in range(leaves):
        found = _queue_triangles(fitted, beams, index, found)
