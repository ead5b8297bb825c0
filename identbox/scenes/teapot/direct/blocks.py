"""Adaptive sampling of objects: first one point in each pixel, then all samples of some pixels.

A pixel is shaded again if one point may not represent it well: where the brightness is not linear across
pixels, and where its samples do not lie on one smooth surface. A block is four by two pixels.
"""

from typing import NamedTuple

import numpy as np

from identbox.scenes.teapot.direct.compiler import subroutine
from identbox.scenes.teapot.direct.formulas import formula
from identbox.scenes.teapot.direct.lanes import (
    ALL_LANES,
    WIDTH,
    Lanes,
    bits,
    constant,
    get_lane,
    lanes,
    lowest_bit,
    maximum,
    minimum,
    select,
    sqrt,
    to_int,
    to_mask,
)
from identbox.scenes.teapot.direct.lights import LIGHTS
from identbox.scenes.teapot.direct.memory import (
    FloatTable,
    IntTable,
    at,
    load,
    load_block,
    load_columns,
    put,
    store,
    store_block,
)
from identbox.scenes.teapot.direct.packets import CROSSED, EVERY_LIGHT, LIT, SHADOWED, SOURCE, TRACED, X, Y
from identbox.scenes.teapot.direct.patterns import pixel_samples
from identbox.scenes.teapot.direct.raster import (
    BLOCK_HEIGHT,
    BLOCK_WIDTH,
    INVERSE_DEPTH,
    TRIANGLE_ID,
    Samples,
    Window,
    buffer_row,
)
from identbox.scenes.teapot.direct.vectors import load_vector

# Columns of `centres`. The first two are INVERSE_DEPTH and TRIANGLE_ID, as in the sample buffer. OFFSET is
# the point's x and y from the block's first pixel. COVERED has a bit for each sample that the point
# represents, and _COVERED_FRACTION is their fraction of the pixel. _UNEVEN is how far the samples' depths are
# from a plane, in pixel widths.
OFFSET, COVERED, _COVERED_FRACTION, _UNEVEN, CENTRE_COLUMNS = (field * WIDTH for field in (2, 4, 5, 6, 7))

# The maps have this many pixels around the frame.
MAP_BORDER = 2 * BLOCK_WIDTH

# Up to this unevenness, a pixel's point lies at its centre rather than on a sample.
_EVEN = 0.35
# Unevenness is capped at this. Pixels on the outline, for which no plane is fitted, get this value too.
_MAX_UNEVEN = 0.5
# The weights in the error estimate: of curvature and contrast, and of unevenness alone and times contrast.
_CURVATURE_WEIGHT, _CONTRAST_WEIGHT, _UNEVEN_WEIGHT, _UNEVEN_CONTRAST_WEIGHT = 3.5, 1.0, 0.6, 16.0


class Blocks(NamedTuple):
    """The blocks that an object touches, with a row for each, and two maps of the whole frame."""

    packets: IntTable
    centres: FloatTable
    radiance: FloatTable
    tones: FloatTable  # brightness: roughly the sum of a pixel's sRGB values, each up to 1; -1 off the object
    shadows: FloatTable  # two hexadecimal digits for each light: is a ray stopped, and does one arrive?


@formula
def _start_packet(
    packets: IntTable, row: int, x: int, y: int, source: int, lit_lanes: int, traced: int
) -> None:
    for column, value in {
        X: x,
        Y: y,
        SOURCE: source,
        LIT: lit_lanes,
        TRACED: traced,
        SHADOWED: 0,
        CROSSED: 0,
    }.items():
        put(packets, row, column, value)


@formula
def _by_sample(samples: Samples, x: int, y: int, column: int) -> tuple[Lanes, ...]:
    """Return one column of the sample buffer for a block: for each sample, lanes of the eight pixels."""
    rows = [buffer_row(samples, x + lane % BLOCK_WIDTH, y + lane // BLOCK_WIDTH) for lane in range(WIDTH)]
    return load_columns(samples.buffer, rows, column)


@formula
def _touches(samples: Samples, x: int, y: int, triangle_ids: tuple[int, int]) -> int:
    found = lanes(-1.0)
    for down, across in np.ndindex(BLOCK_HEIGHT, BLOCK_WIDTH):
        triangle_id = load(samples.buffer, buffer_row(samples, x + across, y + down), TRIANGLE_ID)
        found = maximum(select(triangle_id < triangle_ids[1], triangle_id, -1.0), found)
    return bits(found >= triangle_ids[0])


@formula
def _find_centres(
    samples: Samples,
    x: int,
    y: int,
    triangle_ids: tuple[int, int],
    focal: float,
    centres: FloatTable,
    row: int,
) -> None:
    """Choose the point that represents each pixel of a block, and store it in `centres`."""
    triangle_id, inverse_depth = (
        _by_sample(samples, x, y, TRIANGLE_ID),
        _by_sample(samples, x, y, INVERSE_DEPTH),
    )
    offset_x, offset_y = pixel_samples().tolist()
    covered = [(each >= triangle_ids[0]) & (each < triangle_ids[1]) for each in triangle_id]
    weights = [select(each, 1.0, 0.0) for each in covered]

    def covered_sum(values: list[float]) -> Lanes:
        return sum(weight * value for weight, value in zip(weights, values, strict=True))

    count = covered_sum([1.0] * WIDTH)
    middle_x, middle_y = covered_sum(offset_x) / count, covered_sum(offset_y) / count
    # The covered sample that is closest to their middle. None may tie, or rounding would choose.
    closest, chosen = lanes(np.inf), [lanes(0.0), lanes(0.0), lanes(1.0), lanes(-1.0)]
    for i, (a, b) in enumerate(zip(offset_x, offset_y, strict=True)):
        distance = select(covered[i], a * a + b * b + 1e-4 * i - 2 * a * middle_x - 2 * b * middle_y, np.inf)
        chosen = [
            select(distance < closest, *both)
            for both in zip((a, b, inverse_depth[i], triangle_id[i]), chosen, strict=True)
        ]
        closest = minimum(distance, closest)
    # Samples i and 7 - i lie opposite each other, so on a plane their sums are all the same.
    a, b, c, inner = (inverse_depth[i] + inverse_depth[-1 - i] for i in range(WIDTH // 2))
    uneven = maximum(maximum(abs(a - inner), abs(b - inner)), abs(c - inner)) * focal / inner
    uneven = select(count < WIDTH, _MAX_UNEVEN, uneven)
    even = uneven < _EVEN
    store(centres, row, INVERSE_DEPTH, select(even, 0.5 * inner, chosen[2]))
    store(centres, row, TRIANGLE_ID, chosen[3])
    store(
        centres, row, OFFSET, select(even, 0.0, chosen[0]) + constant(i % BLOCK_WIDTH for i in range(WIDTH))
    )
    store(
        centres,
        row,
        OFFSET + WIDTH,
        select(even, 0.0, chosen[1]) + constant(i // BLOCK_WIDTH for i in range(WIDTH)),
    )
    store(centres, row, COVERED, covered_sum([2.0**i for i in range(WIDTH)]))
    store(centres, row, _COVERED_FRACTION, count * (1 / WIDTH))
    store(centres, row, _UNEVEN, uneven)


@subroutine
def list_blocks(
    samples: Samples, window: Window, triangle_ids: tuple[int, int], focal: float, blocks: Blocks
) -> int:
    """Choose a point in each pixel that shows one of `triangle_ids`, and return the number of blocks."""
    left, top, right, bottom = window
    count = 0
    for y in range(top - BLOCK_HEIGHT, bottom + BLOCK_HEIGHT, BLOCK_HEIGHT):
        for x in range(left - BLOCK_WIDTH, right + BLOCK_WIDTH, BLOCK_WIDTH):
            store_block(blocks.tones, y + MAP_BORDER, x + MAP_BORDER, lanes(-1.0))
            store_block(blocks.shadows, y + MAP_BORDER, x + MAP_BORDER, lanes(0.0))
            if (left <= x) & (x < right) & (top <= y) & (y < bottom) and _touches(
                samples, x, y, triangle_ids
            ):
                _find_centres(samples, x, y, triangle_ids, focal, blocks.centres, count)
                _start_packet(blocks.packets, count, x, y, count, EVERY_LIGHT, EVERY_LIGHT)
                count += 1
    return count


@formula
def _light_digits(blocks: Blocks, block: int, column: int) -> Lanes:
    flags = at(blocks.packets, block, column)
    return sum(select(to_mask(flags >> light * WIDTH), 256.0**light, 0.0) for light in range(LIGHTS))


@formula
def _load_shifted(blocks: Blocks, block: int, table: FloatTable, across: int, down: int) -> Lanes:
    x, y = at(blocks.packets, block, X), at(blocks.packets, block, Y)
    return load_block(table, y + (MAP_BORDER + down), x + (MAP_BORDER + across))


@formula
def _map_block(blocks: Blocks, block: int) -> None:
    x, y = (at(blocks.packets, block, column) + MAP_BORDER for column in (X, Y))
    # What is too bright to show still spills into its neighbours.
    tone = sum(sqrt(minimum(channel, 4.0)) for channel in load_vector(blocks.radiance, block, 0))
    store_block(blocks.tones, y, x, select(load(blocks.centres, block, _COVERED_FRACTION) > 0.0, tone, -1.0))
    store_block(
        blocks.shadows,
        y,
        x,
        _light_digits(blocks, block, SHADOWED) + 16.0 * _light_digits(blocks, block, LIT),
    )


@formula
def _error_estimate(blocks: Blocks, block: int) -> Lanes:
    """Return how badly each pixel's point may represent it. Above 1, the pixel is shaded again."""
    tone, curvature, contrast = _load_shifted(blocks, block, blocks.tones, 0, 0), lanes(0.0), lanes(0.0)
    for across, down in ((1, 0), (0, 1)):
        beside = [_load_shifted(blocks, block, blocks.tones, side * across, side * down) for side in (-1, 1)]
        before, after = (select(other >= 0.0, other - tone, 0.0) for other in beside)
        curvature, contrast = (
            curvature + abs(before + after),
            maximum(contrast, maximum(abs(before), abs(after))),
        )
    uneven = minimum(load(blocks.centres, block, _UNEVEN), _MAX_UNEVEN)
    error = _CURVATURE_WEIGHT * curvature + _CONTRAST_WEIGHT * contrast
    error += uneven * (_UNEVEN_WEIGHT + _UNEVEN_CONTRAST_WEIGHT * contrast)
    return error * load(blocks.centres, block, _COVERED_FRACTION)


@formula
def _shadows_around(blocks: Blocks, block: int) -> Lanes:
    return sum(_load_shifted(blocks, block, blocks.shadows, x - 1, y - 1) for y, x in np.ndindex(3, 3))


@formula
def _list_pixel(
    blocks: Blocks,
    block: int,
    lane: int,
    samples: Samples,
    around: Lanes,
    pixels: IntTable,
    row: int,
) -> None:
    """Queue one pixel to be shaded at all of its samples.

    It needs shadow rays only near a shadow's edge, or where its point faces away from the light and so says
    nothing about shadows.
    """
    x, y = at(blocks.packets, block, X) + (lane & BLOCK_WIDTH - 1), at(blocks.packets, block, Y) + (lane >> 2)
    digits, lit_lanes, traced = to_int(get_lane(around, lane)), 0, 0
    for light in range(LIGHTS):
        any_shadowed, any_lit = (digits >> 8 * light + shift & 15 != 0 for shift in (0, 4))
        is_lit = at(blocks.packets, block, LIT) >> light * WIDTH + lane & 1 != 0
        lit_lanes |= select(any_shadowed & ~any_lit, 0, ALL_LANES << light * WIDTH)
        traced |= select(is_lit & ~any_shadowed, 0, ALL_LANES << light * WIDTH)
    _start_packet(pixels, row, x, y, buffer_row(samples, x, y), lit_lanes, traced)
    put(blocks.centres, block, COVERED + lane, 0.0)


@subroutine
def list_pixels(blocks: Blocks, count: int, samples: Samples, pixels: IntTable) -> int:
    """Move the pixels with a large error out of the blocks into packets, and return their number."""
    for block in range(count):
        _map_block(blocks, block)
    found = 0
    for block in range(count):
        pending = bits(_error_estimate(blocks, block) > 1.0)
        around = _shadows_around(blocks, block)
        while pending:
            _list_pixel(blocks, block, lowest_bit(pending), samples, around, pixels, found)
            pending &= pending - 1
            found += 1
    return found
