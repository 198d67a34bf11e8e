"""Each feature map's mean, variance and distance from its twin, in one pass over the memory.

All layers lie in one flat float32 buffer, which `layout` describes with a row for each layer. A layer is stored as
[input, channel group, position, channel within the group]: BLOCK is 1 for NCHW, 8 or 16 for the blocked layout
that ONNX Runtime's CPU convolutions write, and the number of channels for a transformer's tokens.
"""

from __future__ import annotations

import numpy as np
from numba import uint64

from dfonnx_kernels.jit import inline, lean_kernel
from dfonnx_kernels.lanes import APART, LANES, ORIGIN, SQUARES, TOTAL, lane_sums, plane_sums

OFFSET, CHANNELS, POSITIONS, BLOCK, FIRST_MAP = range(5)
MEAN, VARIANCE, DISTANCE = range(3)
RUN = 4096  # values summed in float32 before they move to float64


@inline
def conclude(origin: float, total: float, squares: float, apart: float, positions: int) -> tuple[float, float, float]:
    """The statistics, from sums about `origin`. Summing about a value of the map keeps a small variance exact."""
    shift = total / positions
    variance = squares / positions - shift * shift
    return origin + shift, 0.0 if variance < 0 else variance, apart / positions


def reduce_maps(maps: np.ndarray, twins: np.ndarray, layout: np.ndarray, out: np.ndarray) -> None:
    """Fill `out[input, MEAN | VARIANCE | DISTANCE, map]`. DISTANCE is the mean squared difference from `twins`.

    Each way of storing a layer has a kernel of its own, so that a run compiles only those that its model needs.
    """
    for block in set(layout[:, BLOCK].tolist()):
        if block == 1:
            _reduce_planes(maps, twins, layout, out)
        elif block in (8, 16):
            _reduce_blocks(maps, twins, layout, block, np.empty((4, LANES), np.float32), np.empty((3, LANES)), out)
        else:
            _reduce_tokens(maps, twins, layout, block, np.zeros((3, block), np.float32), np.empty((3, block)), out)


@lean_kernel
def _reduce_planes(maps: np.ndarray, twins: np.ndarray, layout: np.ndarray, out: np.ndarray) -> None:
    for layer in range(len(layout)):
        start, size, first = layout[layer, OFFSET], layout[layer, POSITIONS], uint64(layout[layer, FIRST_MAP])
        for i in range(len(out) if layout[layer, BLOCK] == 1 else 0):
            for column in range(first, first + uint64(layout[layer, CHANNELS])):
                origin, end, total, squares, apart = maps[uint64(start)], start + size, 0.0, 0.0, 0.0
                while end - start >= LANES:
                    run = end - start if end - start < 2 * RUN else RUN
                    sums = plane_sums(maps, twins, start, run, origin)
                    total, squares, apart = total + sums[TOTAL], squares + sums[SQUARES], apart + sums[APART]
                    start += run
                while start < end:
                    value, gap = maps[start] - origin, maps[start] - twins[start]
                    total, squares, apart, start = total + value, squares + value * value, apart + gap * gap, start + 1
                out[i, MEAN, column], out[i, VARIANCE, column], out[i, DISTANCE, column] = conclude(
                    origin, total, squares, apart, size
                )


@lean_kernel
def _reduce_blocks(
    maps: np.ndarray,
    twins: np.ndarray,
    layout: np.ndarray,
    block: int,
    lanes: np.ndarray,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    for layer in range(len(layout)):
        start, channels, positions = layout[layer, OFFSET], layout[layer, CHANNELS], layout[layer, POSITIONS]
        for i in range(len(out) if layout[layer, BLOCK] == block else 0):
            for first in range(0, channels, block):
                _block_sums(maps, twins, start, positions * block, block, lanes, sums)
                start += positions * block
                for lane in range(min(block, channels - first)):
                    column = uint64(layout[layer, FIRST_MAP] + first + lane)
                    out[i, MEAN, column], out[i, VARIANCE, column], out[i, DISTANCE, column] = conclude(
                        lanes[ORIGIN, lane], sums[TOTAL, lane], sums[SQUARES, lane], sums[APART, lane], positions
                    )


@lean_kernel
def _reduce_tokens(
    maps: np.ndarray,
    twins: np.ndarray,
    layout: np.ndarray,
    channels: int,
    recent: np.ndarray,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    for layer in range(len(layout)):
        start, tokens = layout[layer, OFFSET], layout[layer, POSITIONS]
        for i in range(len(out) if layout[layer, BLOCK] == channels else 0):
            origins = maps[start : start + channels]
            for channel in range(channels):
                sums[TOTAL, channel] = sums[SQUARES, channel] = sums[APART, channel] = 0
            for token in range(1, tokens + 1):
                _add_token(maps[start : start + channels], twins[start : start + channels], origins, recent)
                start += channels
                if token % (RUN // LANES) == 0 or token == tokens:
                    for kind in range(3):
                        for channel in range(channels):
                            sums[kind, channel] += recent[kind, channel]
                            recent[kind, channel] = 0
            for channel in range(channels):
                column = layout[layer, FIRST_MAP] + channel
                out[i, MEAN, column], out[i, VARIANCE, column], out[i, DISTANCE, column] = conclude(
                    origins[channel], sums[TOTAL, channel], sums[SQUARES, channel], sums[APART, channel], tokens
                )


@inline
def _add_token(own: np.ndarray, twin: np.ndarray, origins: np.ndarray, sums: np.ndarray) -> None:
    total, squares, apart = sums[TOTAL], sums[SQUARES], sums[APART]
    for channel in range(len(own)):
        value, gap = own[channel] - origins[channel], own[channel] - twin[channel]
        total[channel] += value
        squares[channel] += value * value
        apart[channel] += gap * gap


@inline
def _block_sums(
    maps: np.ndarray, twins: np.ndarray, start: int, size: int, block: int, lanes: np.ndarray, sums: np.ndarray
) -> None:
    for lane in range(LANES):
        lanes[ORIGIN, lane] = maps[start + (lane & (block - 1))]
        sums[TOTAL, lane] = sums[SQUARES, lane] = sums[APART, lane] = 0
    end = start + size // LANES * LANES
    for run in range(start, end, RUN):
        lane_sums(maps, twins, run, min(RUN, end - run), lanes)
        for kind in range(3):
            for lane in range(LANES):
                sums[kind, lane] += lanes[kind, lane]
    for lane in range(start + size - end):
        value, gap = maps[end + lane] - lanes[ORIGIN, lane], maps[end + lane] - twins[end + lane]
        sums[TOTAL, lane] += value
        sums[SQUARES, lane] += value * value
        sums[APART, lane] += gap * gap
    for kind in range(3):
        for lane in range(block, LANES):
            sums[kind, lane - block] += sums[kind, lane]


def reduce_pair(maps: np.ndarray, twins: np.ndarray) -> np.ndarray:
    """`reduce_maps` for two arrays shaped [input, channel, ...]."""
    layout = np.array([[0, maps.shape[1], maps[0, 0].size, 1, 0]])
    out = np.empty((len(maps), 3, maps.shape[1]), np.float32)
    reduce_maps(np.ravel(maps), np.ravel(twins), layout, out)
    return out
