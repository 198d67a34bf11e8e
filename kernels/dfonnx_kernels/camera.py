"""What the camera operators share.

Each is `f(image, severity, key)`: it changes a float32 HWC image of levels 0 to 255 in place. Severity runs from 0
(no change) to 5. Its randomness is a function of `key` alone, so a mutant can be rendered again.
"""

from __future__ import annotations

import math

import numpy as np
from numba import uint64

from dfonnx_kernels import pixel
from dfonnx_kernels.jit import inline, kernel


@inline
def level(severity: float, levels: tuple[float, ...]) -> float:
    """Interpolate `levels`, which holds the strength at severities 0 to 5."""
    step = min(int(abs(severity)), 4)
    return levels[step] + (levels[step + 1] - levels[step]) * (abs(severity) - step)


@inline
def uniform(key: int, counter: int) -> float:
    """The `counter`-th number of the SplitMix64 sequence that starts at `key`, in (0, 1)."""
    state = uint64(key) + uint64(counter + 1) * uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> uint64(27))) * uint64(0x94D049BB133111EB)
    return (((state ^ (state >> uint64(31))) >> uint64(12)) + 0.5) / 2.0**52


@inline
def normal(key: int, counter: int) -> float:
    return math.sqrt(-2 * math.log(uniform(key, 2 * counter))) * math.cos(2 * math.pi * uniform(key, 2 * counter + 1))


@kernel
def sample(image: np.ndarray, y: float, x: float, channel: int) -> float:
    """The bilinear value at (y, x), with edge pixels repeated."""
    y, x = min(max(y, 0.0), image.shape[0] - 1.0), min(max(x, 0.0), image.shape[1] - 1.0)
    top, left = int(y), int(x)
    low, right = min(top + 1, image.shape[0] - 1), min(left + 1, image.shape[1] - 1)
    return pixel.bilinear(
        image[top, left, channel],
        image[top, right, channel],
        image[low, left, channel],
        image[low, right, channel],
        x - left,
        y - top,
    )


@kernel
def smooth_field(height: int, width: int, knots: int, key: int) -> np.ndarray:
    """[height, width, 2] values in (0, 1), interpolated from a random grid of `knots` by `knots`."""
    grid = np.empty((knots, knots, 2), np.float32)
    for i in range(grid.size):
        grid.flat[i] = uniform(key, i)
    field = np.empty((height, width, 2), np.float32)
    for y in range(height):
        for x in range(width):
            for part in range(2):
                field[y, x, part] = sample(
                    grid, (y + 0.5) / height * (knots - 1), (x + 0.5) / width * (knots - 1), part
                )
    return field
