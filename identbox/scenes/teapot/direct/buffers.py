"""The tables in which an image is made. They are allocated once, and reused for every image."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from identbox.scenes.teapot.direct import (
    blocks,
    ground_shadows,
    object_shadows,
    outline,
    packets,
    patterns,
    raster,
)
from identbox.scenes.teapot.direct.geometry import Geometry
from identbox.scenes.teapot.direct.ground_shadows import MARGIN
from identbox.scenes.teapot.direct.lanes import WIDTH
from identbox.scenes.teapot.direct.lights import LIGHTS
from identbox.scenes.teapot.direct.memory import FloatTable, IntTable, zeros
from identbox.scenes.teapot.direct.raster import BLOCK_HEIGHT, BLOCK_WIDTH

# Packets go through the stages in batches of this many, whose points stay in the processor's cache.
BATCH = 768


class RasterBuffers(NamedTuple):
    """The tables for rasterising the objects."""

    samples: FloatTable
    offsets: FloatTable  # of a pixel's samples
    no_offsets: FloatTable  # for masks and depth
    space: raster.Workspace


class ShadingBuffers(NamedTuple):
    """The tables for shading the objects."""

    blocks: blocks.Blocks
    pixels: IntTable  # the packets that are shaded at all of their samples
    batch: packets.Batch  # with room for BATCH packets
    moved: FloatTable  # the batch's points in another object's space
    motion: FloatTable  # the matrix into that space
    space: object_shadows.Workspace


class GroundBuffers(NamedTuple):
    """The tables for the ground and its shadows."""

    grid: ground_shadows.Grid
    samples: tuple[FloatTable, ...]  # for each light
    places: tuple[FloatTable, ...]  # the middles of their groups, whose points share an outline
    outline: FloatTable
    space: ground_shadows.Workspace
    maps: tuple[FloatTable, ...]
    line: FloatTable


def new_raster_buffers(size: int) -> RasterBuffers:
    """Allocate the tables for images of `size` by `size` pixels."""
    offsets, samples = patterns.pixel_samples(), zeros(_max_pixels(size), raster.BUFFER_COLUMNS)
    return RasterBuffers(samples, offsets, np.zeros_like(offsets), raster.new_workspace())


def new_shading_buffers(size: int, geometries: Sequence[Geometry]) -> ShadingBuffers:
    """Allocate the tables for images of `size` by `size` pixels, and for any of the meshes."""
    max_blocks, across = _max_pixels(size) // WIDTH, size + 2 * blocks.MAP_BORDER
    pixels = zeros(_max_pixels(size), packets.PACKET_COLUMNS, np.int32)
    return ShadingBuffers(
        blocks.Blocks(
            packets=zeros(max_blocks, packets.PACKET_COLUMNS, np.int32),
            centres=zeros(max_blocks, blocks.CENTRE_COLUMNS),
            radiance=zeros(max_blocks, packets.RADIANCE_COLUMNS),
            tones=zeros(across, across),
            shadows=zeros(across, across),
        ),
        pixels,
        packets.Batch(
            packets=pixels,
            radiance=zeros(BATCH, packets.RADIANCE_COLUMNS),
            are_blocks=False,
            points=zeros(BATCH, packets.POINT_COLUMNS),
            blocked=zeros(BATCH, packets.BLOCKED_COLUMNS, np.int32),
            light_samples=patterns.light_samples(),
        ),
        zeros(BATCH, packets.POINT_COLUMNS),
        zeros(3, 4),
        object_shadows.new_workspace(BATCH, max(len(mesh.caster.leaf_corners) for mesh in geometries)),
    )


def new_ground_buffers(size: int, geometries: Sequence[Geometry]) -> GroundBuffers:
    """Allocate the tables for images of `size` by `size` pixels, and for any of the meshes."""
    samples = tuple(map(patterns.ground_samples, range(LIGHTS)))
    casters = [each for mesh in geometries for each in mesh.ground_casters]
    max_edges = max(len(each.edge_blocks) * WIDTH + 2 * len(each.corners) for each in casters)
    width = math.ceil(size / WIDTH) * WIDTH
    return GroundBuffers(
        ground_shadows.new_grid(size, samples[0]),
        samples,
        tuple(map(patterns.group_middles, samples)),
        zeros(max_edges, outline.OUTLINE_COLUMNS),
        ground_shadows.new_workspace(),
        tuple(zeros(size + 1, width + 4 * MARGIN) for _ in range(LIGHTS)),
        zeros(1, 3 * width),
    )


def _max_pixels(size: int) -> int:
    return (size + 2 * BLOCK_WIDTH + 1) * (size + 2 * BLOCK_HEIGHT + 1)
