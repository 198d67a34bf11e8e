"""The seven basic operators on the CPU: one warp, one tone curve and one blur.

Each step is a loop over one flat array, so that LLVM vectorises it. Only `_gather` is scalar, and it is cheap
because a pixel's channels travel together in one 32-bit word.
"""

from __future__ import annotations

import functools

import numpy as np
from numba import float32, int32, uint32, uint64

from dfonnx_kernels import pixel
from dfonnx_kernels.jit import inline, lean_kernel, step

STRIP = 1024  # pixels warped at a time: their scratch arrays stay in the first-level cache


def mutate(sources: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Render `sources[i]` (uint8 NHWC, 1 or 3 channels) under `rows[i]` into `out[i]`, which is contiguous.

    What the warp uncovers repeats the edge pixels.
    """
    count, height, width, channels = sources.shape
    area = height * width
    scratch = (
        np.zeros((height + 3) * (width + 3), np.uint32),
        np.empty((5, _grid(width).shape[1]), np.uint32),
        np.empty((2, _grid(width).shape[1]), np.float32),
        np.empty((channels, area), np.float32),
        np.empty(area + 2 * width, np.float32),
        np.empty((channels, area), np.uint8),
    )
    size = area * channels
    _mutate(sources.reshape(count, size), rows, _grid(width), scratch, width, out.reshape(count, size))


@functools.lru_cache(maxsize=8)
def _grid(width: int) -> np.ndarray:
    """The line and the column of each pixel of a strip."""
    return np.indices((max(1, STRIP // width), width), np.float32).reshape(2, -1)


@lean_kernel
def _mutate(
    sources: np.ndarray,
    rows: np.ndarray,
    grid: np.ndarray,
    scratch: tuple[np.ndarray, ...],
    width: int,
    out: np.ndarray,
) -> None:
    packed, corners, weights, planes, across, levels = scratch
    channels, area = planes.shape
    height, strip, cells = area // width, grid.shape[1], corners[4]
    for i in range(len(sources)):
        source, row = sources[i], rows[i]
        gain, offset = pixel.tone_curve(row, _total(source) / source.size)
        a, b, c, d, e, f = pixel.inverse_warp(row, height, width)
        stays = a == 1 and b == 0 and c == 0 and d == 0 and e == 1 and f == 0
        if stays:
            _tone(source, gain, offset, planes)
        else:
            _pack(source, height, width, packed)
        for start in range(0, 0 if stays else area, strip):
            top, size = float32(start // width), min(strip, area - start)
            warp = (a, b, c + b * top, d, e, f + e * top)
            _locate(warp, grid[1], grid[0], height, width, cells[:size], weights[0], weights[1])
            _gather(packed, width + 3, cells[:size], corners)
            for channel in range(channels):
                _blend(corners, weights, 8 * channel, gain, offset, planes[channel, start : start + size])
        for channel in range(channels):
            _blur(planes[channel], width, float32(row[pixel.BLUR]), across, levels[channel])
        _interleave(levels, out[i])


@step
def _total(source: np.ndarray) -> int:
    total = 0
    for i in range(source.size):
        total += source[i]
    return total


@step
def _tone(source: np.ndarray, gain: float, offset: float, planes: np.ndarray) -> None:
    """In the place of the warp, where no pixel moves."""
    if len(planes) == 3:
        for channel in range(3):
            plane, levels = planes[channel], source[channel:]
            for i in range(plane.size):
                plane[i] = pixel.tone(float32(levels[3 * i]), gain, offset)
    else:
        for i in range(source.size):
            planes[0, i] = pixel.tone(float32(source[i]), gain, offset)


@step
def _pack(source: np.ndarray, height: int, width: int, packed: np.ndarray) -> None:
    """Copy the image into words, inside a border of one pixel before it and two after."""
    stride, channels = width + 3, source.size // (height * width)
    for y in range(height):
        line, words = source[y * width * channels :], packed[(y + 1) * stride + 1 :]
        if channels == 3:
            for x in range(width):
                words[x] = line[3 * x] | line[3 * x + 1] << 8 | line[3 * x + 2] << 16
        else:
            for x in range(width):
                words[x] = line[x]
    for y in range(1, height + 1):
        packed[y * stride], packed[y * stride + width + 1] = packed[y * stride + 1], packed[y * stride + width]
    for x in range(stride):
        packed[x], packed[(height + 1) * stride + x] = packed[stride + x], packed[height * stride + x]


@step
def _locate(
    warp: tuple[float, float, float, float, float, float],
    columns: np.ndarray,
    depths: np.ndarray,
    height: int,
    width: int,
    cells: np.ndarray,
    across: np.ndarray,
    down: np.ndarray,
) -> None:
    a, b, c, d, e, f = warp
    for i in range(cells.size):
        x, rightward = pixel.locate(a * columns[i] + b * depths[i] + c, width)
        y, downward = pixel.locate(d * columns[i] + e * depths[i] + f, height)
        cells[i], across[i], down[i] = y * int32(width + 3) + x, rightward, downward


@step
def _gather(packed: np.ndarray, stride: int, cells: np.ndarray, corners: np.ndarray) -> None:
    # Unsigned indices spare the test for a negative one.
    one, below = uint64(1), uint64(stride)
    for i in range(cells.size):
        cell = uint64(cells[i])
        corners[0, i], corners[1, i] = packed[cell], packed[cell + one]
        corners[2, i], corners[3, i] = packed[cell + below], packed[cell + below + one]


@inline
def _channel(word: int, shift: int) -> float:
    return float32(int32((word >> shift) & uint32(255)))


@step
def _blend(corners: np.ndarray, weights: np.ndarray, bits: int, gain: float, offset: float, out: np.ndarray) -> None:
    shift = uint32(bits & 31)
    for i in range(out.size):
        value = pixel.bilinear(
            _channel(corners[0, i], shift),
            _channel(corners[1, i], shift),
            _channel(corners[2, i], shift),
            _channel(corners[3, i], shift),
            weights[0, i],
            weights[1, i],
        )
        out[i] = pixel.tone(value, gain, offset)


@step
def _blur(plane: np.ndarray, width: int, blur: float, across: np.ndarray, out: np.ndarray) -> None:
    area = plane.size
    if blur == 0:
        for i in range(area):
            out[i] = pixel.finish(plane[i], plane[i], blur)
        return
    # Smooth the plane as one long line, then mend each line's two ends.
    middle, inner, below = across[width:], across[width + 1 :], across[2 * width :]
    for i in range(area - 2):
        inner[i] = pixel.smooth(plane[i], plane[i + 1], plane[i + 2])
    hop = min(1, width - 1)
    for first in range(0, area, width):
        last = first + width - 1
        middle[first] = pixel.smooth(plane[first], plane[first], plane[first + hop])
        middle[last] = pixel.smooth(plane[last - hop], plane[last], plane[last])
    for x in range(width):
        across[x], middle[area + x] = middle[x], middle[area - width + x]
    for i in range(area):
        out[i] = pixel.finish(plane[i], pixel.smooth(across[i], middle[i], below[i]), blur)


@step
def _interleave(levels: np.ndarray, out: np.ndarray) -> None:
    if len(levels) == 3:
        for i in range(levels.shape[1]):
            out[3 * i], out[3 * i + 1], out[3 * i + 2] = levels[0, i], levels[1, i], levels[2, i]
    else:
        for i in range(out.size):
            out[i] = levels[0, i]
