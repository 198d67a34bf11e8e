"""Pixels to a model's input, on the CPU."""

from __future__ import annotations

import numpy as np
from numba import uint64

from dfonnx_kernels.jit import lean_kernel


@lean_kernel
def normalise(pixels: np.ndarray, table: np.ndarray, planar: bool, bgr: bool, out: np.ndarray) -> None:
    """Write `table[c, level]` for each pixel of the model's channel c, as NCHW if `planar` and otherwise as NHWC.

    `pixels` is uint8 NHWC and `out` is flat. `table` and `out` hold the bits of the input type as unsigned integers,
    which serves float16 too: Numba has no arithmetic for it.
    """
    count, height, width, channels = pixels.shape
    area, flat = height * width, pixels.reshape(-1)
    step, hop = uint64(1 if planar else channels), uint64(channels)
    for i in range(count):
        for channel in range(channels):
            levels = table[channel]
            read = uint64(i * area * channels + (channels - 1 - channel if bgr else channel))
            write = uint64(i * area * channels + channel * (area if planar else 1))
            # Four lookups before any store. The compiler would not overlap them, in case `out` is `table`.
            for _ in range(area // 4):
                first, second = levels[flat[read]], levels[flat[read + hop]]
                third, fourth = levels[flat[read + hop + hop]], levels[flat[read + hop + hop + hop]]
                out[write], out[write + step] = first, second
                out[write + step + step], out[write + step + step + step] = third, fourth
                read, write = read + uint64(4) * hop, write + uint64(4) * step
            for _ in range(area % 4):
                out[write] = levels[flat[read]]
                read, write = read + hop, write + step
