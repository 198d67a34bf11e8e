"""CUDA twins of `mutate`, `normalise` and `reduce_maps`. Importing this needs numba-cuda.

The three launchers take device arrays with room for a whole batch, of which `count` images are real. They queue their
kernels on `stream`, and do not wait. In every grid, y counts the images.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import config, cuda, float32, float64, int64, uint32

from dfonnx_kernels import pixel
from dfonnx_kernels import statistics as stats
from dfonnx_kernels.compiling import announced
from dfonnx_kernels.jit import cached

# A block reduces GROUP maps, with LANES threads on each. Those sum RUN values at a time, which keeps float32 accurate.
# The simulator starts a real thread for each of the grid's, so there the grids are tiny and the loops do the work.
GROUP, LANES, RUN, MOST_BLOCKS = (2, 3, 5, 2) if config.ENABLE_CUDASIM else (8, 32, 256, 256)
THREADS = GROUP * LANES
# What `plan` works out for an image: the six numbers of its warp, and then these.
GAIN, OFFSET, BLUR, PLAN_SIZE = range(6, 10)
# The columns of `group_maps`.
START, IMAGE_STEP, MAP_STEP, POSITION_STEP, POSITIONS, FIRST_MAP, MAPS = range(7)
_SUMS = (3, GROUP, LANES + 1)  # the spare lane puts each map's sums in other banks of the shared memory
Array = Any
Stream = Any

# The last batch is often small. A filter for this warning would be lost under pytest, or -W error.
config.CUDA_LOW_OCCUPANCY_WARNINGS = False


def mutate(sources: Array, rows: Array, out: Array, planes: Array, plans: Array, count: int, stream: Stream) -> None:
    """`planes`, shaped as `out`, and `plans`, with PLAN_SIZE columns, are float32 scratch space."""
    grid = _blocks(sources), count
    plan[(1, count), THREADS, stream](sources, rows, plans)
    warp[grid, THREADS, stream](sources, plans, planes)
    blur[grid, THREADS, stream](planes, plans, out)


def normalise(pixels: Array, table: Array, planar: bool, bgr: bool, out: Array, count: int, stream: Stream) -> None:
    """The rest of the batch repeats the real images, so it adds no value that a batch-wide scale could see."""
    look_up[(_blocks(pixels), pixels.shape[0]), THREADS, stream](pixels, count, table, planar, bgr, out)


def reduce_maps(maps: Array, twins: Array, groups: Array, out: Array, count: int, stream: Stream) -> None:
    reduce_group[(groups.shape[0], count), THREADS, stream](maps, twins, groups, out)


def group_maps(layout: np.ndarray) -> np.ndarray:
    """A row for each block of `reduce_group`, from the CPU kernel's layout. No CUDA layer has padded channels."""
    groups = []
    for offset, channels, positions, block, first in layout.tolist():
        map_step, position_step = (positions, 1) if block == 1 else (1, channels)
        for channel in range(0, channels, GROUP):
            steps = (channels * positions, map_step, position_step)
            maps = min(GROUP, channels - channel)
            groups.append((offset + channel * map_step, *steps, positions, first + channel, maps))
    return np.array(groups, np.int64)


def _blocks(images: Array) -> int:
    return int(min(-(-images.shape[1] * images.shape[2] // THREADS), MOST_BLOCKS))


def _kernel(function: Callable[..., None]) -> Any:
    dispatcher = cached(cuda.jit, function, on_cuda=True)
    if not config.ENABLE_CUDASIM:
        dispatcher.compile = announced(dispatcher.compile)
    return dispatcher


@cuda.jit(device=True, inline="always")
def _place(at: int, width: int) -> tuple[int, int]:
    y = int64(uint32(at) // uint32(width))  # a GPU divides 64-bit numbers several times slower
    return y, at - y * width


@cuda.jit(device=True, inline="always")
def _fetch(sources: Array, i: int, y: int, x: int, channel: int) -> float:
    row, column = min(max(y, 0), sources.shape[1] - 1), min(max(x, 0), sources.shape[2] - 1)
    return float32(sources[i, row, column, channel])


@cuda.jit(device=True, inline="always")
def _smooth_line(planes: Array, i: int, y: int, x: int, channel: int) -> float:
    left, right = max(x - 1, 0), min(x + 1, planes.shape[2] - 1)
    return pixel.smooth(planes[i, y, left, channel], planes[i, y, x, channel], planes[i, y, right, channel])


@_kernel
def plan(sources: Array, rows: Array, plans: Array) -> None:
    """One block for each image. All of a mutant's float64 work, such as its sines, happens here once."""
    totals = cuda.shared.array(THREADS, int64)
    i, thread = cuda.blockIdx.y, cuda.threadIdx.x
    _, height, width, channels = sources.shape
    total = int64(0)
    for at in range(thread, height * width, THREADS):
        y, x = _place(at, width)
        for channel in range(channels):
            total += int64(sources[i, y, x, channel])
    totals[thread] = total
    cuda.syncthreads()
    if thread != 0:
        return
    for other in range(1, THREADS):
        total += totals[other]
    row = (rows[i, 0], rows[i, 1], rows[i, 2], rows[i, 3], rows[i, 4], rows[i, 5], rows[i, 6], rows[i, 7], rows[i, 8])
    coefficients = pixel.inverse_warp(row, height, width)
    for number in range(6):
        plans[i, number] = coefficients[number]
    plans[i, GAIN], plans[i, OFFSET] = pixel.tone_curve(row, float64(total) / (height * width * channels))
    plans[i, BLUR] = rows[i, pixel.BLUR]


@_kernel
def warp(sources: Array, plans: Array, planes: Array) -> None:
    _, height, width, channels = sources.shape
    i = cuda.blockIdx.y
    a, b, c, d, e, f = plans[i, 0], plans[i, 1], plans[i, 2], plans[i, 3], plans[i, 4], plans[i, 5]
    gain, offset = plans[i, GAIN], plans[i, OFFSET]
    for at in range(cuda.grid(1), height * width, cuda.gridsize(1)):
        y, x = _place(at, width)
        column, across = pixel.locate(a * float32(x) + b * float32(y) + c, width)
        line, down = pixel.locate(d * float32(x) + e * float32(y) + f, height)
        for channel in range(channels):
            value = pixel.bilinear(
                _fetch(sources, i, line - 1, column - 1, channel),
                _fetch(sources, i, line - 1, column, channel),
                _fetch(sources, i, line, column - 1, channel),
                _fetch(sources, i, line, column, channel),
                across,
                down,
            )
            planes[i, y, x, channel] = pixel.tone(value, gain, offset)


@_kernel
def blur(planes: Array, plans: Array, out: Array) -> None:
    _, height, width, channels = out.shape
    i = cuda.blockIdx.y
    for at in range(cuda.grid(1), height * width, cuda.gridsize(1)):
        y, x = _place(at, width)
        for channel in range(channels):
            blurred = pixel.smooth(
                _smooth_line(planes, i, max(y - 1, 0), x, channel),
                _smooth_line(planes, i, y, x, channel),
                _smooth_line(planes, i, min(y + 1, height - 1), x, channel),
            )
            out[i, y, x, channel] = pixel.finish(planes[i, y, x, channel], blurred, plans[i, BLUR])


@_kernel
def look_up(pixels: Array, count: int, table: Array, planar: bool, bgr: bool, out: Array) -> None:
    _, height, width, channels = pixels.shape
    area, i = height * width, cuda.blockIdx.y
    source, first = i % count, i * area * channels
    for at in range(cuda.grid(1), area, cuda.gridsize(1)):
        y, x = _place(at, width)
        for channel in range(channels):
            level = pixels[source, y, x, channels - 1 - channel if bgr else channel]
            out[first + (channel * area + at if planar else at * channels + channel)] = table[channel, level]


@_kernel
def reduce_group(maps: Array, twins: Array, groups: Array, out: Array) -> None:
    """One block, and one barrier, for each group of maps of each input."""
    sums = cuda.shared.array(_SUMS, float32)
    group, i, thread = cuda.blockIdx.x, cuda.blockIdx.y, cuda.threadIdx.x
    first = groups[group, START] + i * groups[group, IMAGE_STEP]
    positions, step = groups[group, POSITIONS], groups[group, POSITION_STEP]
    # Neighbouring threads read neighbouring values: along a plane, or across a token's channels.
    member, lane = (thread // LANES, thread % LANES) if step == 1 else (thread % GROUP, thread // GROUP)
    if member < groups[group, MAPS]:
        start = first + member * groups[group, MAP_STEP]
        total, squares, apart = _lane_sums(maps, twins, start, step, positions, lane)
        sums[0, member, lane], sums[1, member, lane], sums[2, member, lane] = total, squares, apart
    cuda.syncthreads()
    if thread >= groups[group, MAPS]:
        return
    total, squares, apart = float32(0), float32(0), float32(0)
    for other in range(LANES):
        total += sums[0, thread, other]
        squares += sums[1, thread, other]
        apart += sums[2, thread, other]
    origin, column = maps[first + thread * groups[group, MAP_STEP]], groups[group, FIRST_MAP] + thread
    mean, variance, distance = stats.conclude(origin, float64(total), float64(squares), float64(apart), positions)
    out[i, stats.MEAN, column] = mean
    out[i, stats.VARIANCE, column] = variance
    out[i, stats.DISTANCE, column] = distance


@cuda.jit(device=True, inline="always")
def _lane_sums(
    maps: Array, twins: Array, start: int, step: int, positions: int, lane: int
) -> tuple[float, float, float]:
    """Over every LANES-th value of a map, about its first one."""
    origin = maps[start]
    total, squares, apart = float32(0), float32(0), float32(0)
    for run in range(lane, positions, RUN * LANES):
        run_total, run_squares, run_apart = float32(0), float32(0), float32(0)
        for position in range(run, min(run + RUN * LANES, positions), LANES):
            at = start + position * step
            value, gap = maps[at] - origin, maps[at] - twins[at]
            run_total += value
            run_squares += value * value
            run_apart += gap * gap
        total, squares, apart = total + run_total, squares + run_squares, apart + run_apart
    return total, squares, apart
