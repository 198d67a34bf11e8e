"""Each feature map's mean, variance and distance from its twin, in one pass over the memory.

All layers lie in one flat float32 buffer, which `layout` describes with a row for each layer. A layer is stored as
[input, channel group, position, channel within the group]: BLOCK is 1 for NCHW, and 8 or 16 for the blocked layout
that ONNX Runtime's CPU convolutions write.
"""

from __future__ import annotations

import numpy as np
from numba import float32

from dfonnx_kernels.jit import inline, kernel

OFFSET, CHANNELS, POSITIONS, BLOCK, FIRST_MAP = range(5)
MEAN, VARIANCE, DISTANCE = range(3)
LANES = 128  # partial sums kept for a blocked layer; a multiple of every block size
RUN = 8192  # values summed in float32 before they move to float64


@inline
def conclude(origin: float, total: float, squares: float, apart: float, positions: int) -> tuple[float, float, float]:
    """The statistics, from sums about `origin`. Summing about a value of the map keeps a small variance exact."""
    shift = total / positions
    variance = squares / positions - shift * shift
    return origin + shift, 0.0 if variance < 0 else variance, apart / positions


@kernel
def reduce_maps(maps: np.ndarray, twins: np.ndarray, layout: np.ndarray, out: np.ndarray) -> None:
    """Fill `out[input, MEAN | VARIANCE | DISTANCE, map]`. DISTANCE is the mean squared difference from `twins`."""
    lanes, sums = np.empty((4, LANES), np.float32), np.empty((3, LANES))
    for layer in layout:
        channels, positions, block = layer[CHANNELS], layer[POSITIONS], layer[BLOCK]
        start, size = layer[OFFSET], positions * block
        for i in range(len(out)):
            for first in range(0, channels, block):
                one, other = maps[start : start + size], twins[start : start + size]
                start += size
                if block == 1:
                    sums[0, 0], sums[1, 0], sums[2, 0] = _plane_sums(one, other)
                else:
                    _block_sums(one, other, block, lanes, sums)
                for lane in range(min(block, channels - first)):
                    column = layer[FIRST_MAP] + first + lane
                    out[i, MEAN, column], out[i, VARIANCE, column], out[i, DISTANCE, column] = conclude(
                        one[lane], sums[0, lane], sums[1, lane], sums[2, lane], positions
                    )


@kernel
def _plane_sums(one: np.ndarray, other: np.ndarray) -> tuple[float, float, float]:
    origin, total, squares, apart = one[0], 0.0, 0.0, 0.0
    for start in range(0, one.size, RUN):
        a, b = one[start : start + RUN], other[start : start + RUN]
        run_total, run_squares, run_apart = float32(0), float32(0), float32(0)
        for i in range(a.size):
            value, gap = a[i] - origin, a[i] - b[i]
            run_total += value
            run_squares += value * value
            run_apart += gap * gap
        total, squares, apart = total + run_total, squares + run_squares, apart + run_apart
    return total, squares, apart


@kernel
def _block_sums(one: np.ndarray, other: np.ndarray, block: int, lanes: np.ndarray, sums: np.ndarray) -> None:
    for lane in range(LANES):
        lanes[3, lane] = one[lane & (block - 1)]
    sums[:, :block] = 0
    for run in range(0, one.size, 4 * RUN):
        lanes[:3] = 0
        for start in range(run, min(run + 4 * RUN, one.size), LANES):
            a, b = one[start : start + LANES], other[start : start + LANES]
            for i in range(a.size):
                value, gap = a[i] - lanes[3, i], a[i] - b[i]
                lanes[0, i] += value
                lanes[1, i] += value * value
                lanes[2, i] += gap * gap
        for kind in range(3):
            for lane in range(LANES):
                sums[kind, lane & (block - 1)] += lanes[kind, lane]


def reduce_pair(maps: np.ndarray, twins: np.ndarray) -> np.ndarray:
    """`reduce_maps` for two arrays shaped [input, channel, ...]."""
    layout = np.array([[0, maps.shape[1], maps[0, 0].size, 1, 0]])
    out = np.empty((len(maps), 3, maps.shape[1]), np.float32)
    reduce_maps(np.ravel(maps), np.ravel(twins), layout, out)
    return out
