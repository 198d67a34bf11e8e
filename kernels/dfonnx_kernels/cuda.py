"""CUDA twins of `mutate`, `normalise` and `reduce_maps`. Importing this needs numba-cuda.

The three launchers take the CPU kernels' arguments as device arrays, and do not wait for the device.
"""

from __future__ import annotations

import warnings
from typing import Any

from numba import config, cuda, float32, float64

from dfonnx_kernels import pixel
from dfonnx_kernels import statistics as stats

THREADS = 8 if config.ENABLE_CUDASIM else 128  # the simulator starts a real thread for each
Array = Any

warnings.filterwarnings("ignore", ".*Grid size .* GPU under-utilization")  # the last batch is often small


def mutate(sources: Array, rows: Array, edge: bool, out: Array, planes: Array, means: Array) -> None:
    """`planes` (float32, shaped as `out`) and `means` (float64, one an image) are scratch space."""
    count, height, width, _ = sources.shape
    grid = -(-count * height * width // THREADS)
    average[count, THREADS](sources, means)
    warp[grid, THREADS](sources, rows, edge, means, planes)
    blur[grid, THREADS](planes, rows, out)


def normalise(pixels: Array, table: Array, planar: bool, bgr: bool, out: Array) -> None:
    count, height, width, _ = pixels.shape
    look_up[-(-count * height * width // THREADS), THREADS](pixels, table, planar, bgr, out)


def reduce_maps(maps: Array, twins: Array, layout: Array, out: Array) -> None:
    """Only for NCHW layers: no CUDA convolution writes the blocked layout."""
    reduce_map[out.shape[0] * out.shape[2], THREADS](maps, twins, layout, out)


@cuda.jit(device=True, inline="always")
def _block_sum(shared: Array, value: float) -> float:
    thread = cuda.threadIdx.x
    shared[thread] = value
    cuda.syncthreads()
    step = THREADS // 2
    while step:
        if thread < step:
            shared[thread] += shared[thread + step]
        cuda.syncthreads()
        step //= 2
    total = shared[0]
    cuda.syncthreads()
    return total


@cuda.jit(device=True, inline="always")
def _my_pixel(height: int, width: int) -> tuple[int, int, int]:
    at = cuda.grid(1)
    return at // (height * width), at // width % height, at % width


@cuda.jit(device=True, inline="always")
def _fetch(sources: Array, i: int, y: int, x: int, channel: int, edge: bool) -> float:
    row, column = min(max(y, 0), sources.shape[1] - 1), min(max(x, 0), sources.shape[2] - 1)
    if edge or (row == y and column == x):
        return float32(sources[i, row, column, channel])
    return float32(0)


@cuda.jit(device=True, inline="always")
def _smooth_line(planes: Array, i: int, y: int, x: int, channel: int) -> float:
    left, right = max(x - 1, 0), min(x + 1, planes.shape[2] - 1)
    return pixel.smooth(planes[i, y, left, channel], planes[i, y, x, channel], planes[i, y, right, channel])


@cuda.jit
def average(sources: Array, means: Array) -> None:
    """One block for each image."""
    shared = cuda.shared.array(THREADS, float64)
    i = cuda.blockIdx.x
    _, height, width, channels = sources.shape
    total = 0.0
    for at in range(cuda.threadIdx.x, height * width, THREADS):
        for channel in range(channels):
            total += float64(sources[i, at // width, at % width, channel])
    total = _block_sum(shared, total)
    if cuda.threadIdx.x == 0:
        means[i] = total / (height * width * channels)


@cuda.jit
def warp(sources: Array, rows: Array, edge: bool, means: Array, planes: Array) -> None:
    count, height, width, channels = sources.shape
    i, y, x = _my_pixel(height, width)
    if i >= count:
        return
    row = (rows[i, 0], rows[i, 1], rows[i, 2], rows[i, 3], rows[i, 4], rows[i, 5], rows[i, 6], rows[i, 7], rows[i, 8])
    a, b, c, d, e, f = pixel.inverse_warp(row, height, width)
    gain, offset = pixel.tone_curve(row, means[i])
    column, across = pixel.locate(a * float32(x) + b * float32(y) + c, width)
    line, down = pixel.locate(d * float32(x) + e * float32(y) + f, height)
    for channel in range(channels):
        value = pixel.bilinear(
            _fetch(sources, i, line - 1, column - 1, channel, edge),
            _fetch(sources, i, line - 1, column, channel, edge),
            _fetch(sources, i, line, column - 1, channel, edge),
            _fetch(sources, i, line, column, channel, edge),
            across,
            down,
        )
        planes[i, y, x, channel] = pixel.tone(value, gain, offset)


@cuda.jit
def blur(planes: Array, rows: Array, out: Array) -> None:
    count, height, width, channels = out.shape
    i, y, x = _my_pixel(height, width)
    if i >= count:
        return
    for channel in range(channels):
        blurred = pixel.smooth(
            _smooth_line(planes, i, max(y - 1, 0), x, channel),
            _smooth_line(planes, i, y, x, channel),
            _smooth_line(planes, i, min(y + 1, height - 1), x, channel),
        )
        out[i, y, x, channel] = pixel.finish(planes[i, y, x, channel], blurred, float32(rows[i, pixel.BLUR]))


@cuda.jit
def look_up(pixels: Array, table: Array, planar: bool, bgr: bool, out: Array) -> None:
    count, height, width, channels = pixels.shape
    i, y, x = _my_pixel(height, width)
    if i >= count:
        return
    area, at = height * width, y * width + x
    for channel in range(channels):
        level = pixels[i, y, x, channels - 1 - channel if bgr else channel]
        out[i * area * channels + (channel * area + at if planar else at * channels + channel)] = table[channel, level]


@cuda.jit
def reduce_map(maps: Array, twins: Array, layout: Array, out: Array) -> None:
    """One block for each map of each input."""
    shared = cuda.shared.array(THREADS, float64)
    i, column = cuda.blockIdx.x // out.shape[2], cuda.blockIdx.x % out.shape[2]
    layer = 0
    while layer + 1 < layout.shape[0] and layout[layer + 1, stats.FIRST_MAP] <= column:
        layer += 1
    positions = layout[layer, stats.POSITIONS]
    plane = i * layout[layer, stats.CHANNELS] + column - layout[layer, stats.FIRST_MAP]
    block = layout[layer, stats.BLOCK]  # 1, or all the channels: only the CPU pads them to blocks
    start = layout[layer, stats.OFFSET] + plane // block * block * positions + plane % block
    origin = maps[start]
    total, squares, apart = float32(0), float32(0), float32(0)
    for at in range(start + cuda.threadIdx.x * block, start + positions * block, THREADS * block):
        value, gap = maps[at] - origin, maps[at] - twins[at]
        total += value
        squares += value * value
        apart += gap * gap
    all_total = _block_sum(shared, float64(total))
    all_squares = _block_sum(shared, float64(squares))
    all_apart = _block_sum(shared, float64(apart))
    if cuda.threadIdx.x == 0:
        mean, variance, distance = stats.conclude(origin, all_total, all_squares, all_apart, positions)
        out[i, stats.MEAN, column] = mean
        out[i, stats.VARIANCE, column] = variance
        out[i, stats.DISTANCE, column] = distance
