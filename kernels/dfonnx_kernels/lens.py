"""Camera operators of the optics. `camera` describes their common form.

Lengths are shares of the shorter side, so that a severity looks alike at every size.
"""

from __future__ import annotations

import math

import numpy as np

from dfonnx_kernels.camera import level, sample, smooth_field, uniform
from dfonnx_kernels.jit import kernel

DISC_RADIUS = (0.0, 0.008, 0.014, 0.021, 0.03, 0.042)
STREAK_LENGTH = (0.0, 0.03, 0.055, 0.08, 0.11, 0.15)
DISPLACEMENT = (0.0, 0.01, 0.02, 0.03, 0.045, 0.06)


@kernel
def defocus_blur(image: np.ndarray, severity: float, key: int) -> None:
    """The mean over a disc whose rim fades over one pixel."""
    height, width, channels = image.shape
    radius = level(severity, DISC_RADIUS) * min(height, width)
    reach, source, total = math.ceil(radius), image.copy(), 0.0
    image[:] = 0
    for dy in range(-reach, reach + 1):
        for dx in range(-reach, reach + 1):
            weight = min(radius + 1 - math.sqrt(dy * dy + dx * dx), 1.0)
            if weight <= 0:
                continue
            total += weight
            for y in range(height):
                line = source[min(max(y + dy, 0), height - 1)]
                for x in range(width):
                    for channel in range(channels):
                        image[y, x, channel] += weight * line[min(max(x + dx, 0), width - 1), channel]
    flat = image.reshape(-1)
    for i in range(flat.size):
        flat[i] /= total


@kernel
def motion_blur(image: np.ndarray, severity: float, key: int) -> None:
    """The mean along a centred line in a random direction."""
    height, width, channels = image.shape
    length, angle = level(severity, STREAK_LENGTH) * min(height, width), math.pi * uniform(key, 0)
    steps, source = math.ceil(length) + 2, image.copy()
    dy, dx = length * math.sin(angle), length * math.cos(angle)
    for y in range(height):
        for x in range(width):
            for channel in range(channels):
                total = 0.0
                for step in range(steps):
                    along = step / (steps - 1) - 0.5
                    total += sample(source, y + along * dy, x + along * dx, channel)
                image[y, x, channel] = total / steps


@kernel
def elastic(image: np.ndarray, severity: float, key: int) -> None:
    height, width, channels = image.shape
    reach = level(severity, DISPLACEMENT) * min(height, width)
    field, source = smooth_field(height, width, 7, key), image.copy()
    for y in range(height):
        for x in range(width):
            dy, dx = reach * (2 * field[y, x, 0] - 1), reach * (2 * field[y, x, 1] - 1)
            for channel in range(channels):
                image[y, x, channel] = sample(source, y + dy, x + dx, channel)
