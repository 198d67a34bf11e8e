"""Camera operators for what comes between the subject and the lens. `camera` describes their common form."""

from __future__ import annotations

import math

import numpy as np

from dfonnx_kernels.camera import level, smooth_field, uniform
from dfonnx_kernels.jit import kernel

FOG_DENSITY = (0.0, 0.15, 0.3, 0.45, 0.6, 0.75)
WET_SHARE = (0.0, 0.02, 0.05, 0.09, 0.14, 0.2)
HIDDEN_SHARE = (0.0, 0.01, 0.03, 0.06, 0.1, 0.16)
HAZE, PATCH = 230.0, 128.0


@kernel
def fog(image: np.ndarray, severity: float, key: int) -> None:
    """A pale veil whose thickness varies smoothly."""
    height, width, channels = image.shape
    density, field = level(severity, FOG_DENSITY), smooth_field(height, width, 4, key)
    for y in range(height):
        for x in range(width):
            veil = density * (0.6 + 0.7 * field[y, x, 0])
            for channel in range(channels):
                image[y, x, channel] += (HAZE - image[y, x, channel]) * veil


@kernel
def rain(image: np.ndarray, severity: float, key: int) -> None:
    """Pale parallel streaks. A higher severity adds streaks to those of a lower one."""
    height, width, channels = image.shape
    length, slant = max(3, height // 10), uniform(key, 0) - 0.5
    for streak in range(math.ceil(level(severity, WET_SHARE) * height * width / length)):
        top = int(uniform(key, 2 * streak + 1) * (height + length)) - length
        left = uniform(key, 2 * streak + 2) * width
        for y in range(max(top, 0), min(top + length, height)):
            x = math.floor(left + slant * (y - top)) % width
            for channel in range(channels):
                image[y, x, channel] += (HAZE - image[y, x, channel]) * 0.5


@kernel
def occlusion(image: np.ndarray, severity: float, key: int) -> None:
    """A grey rectangle in a random place."""
    height, width, _ = image.shape
    side = math.sqrt(level(severity, HIDDEN_SHARE))
    tall, wide = round(side * height), round(side * width)
    top, left = int(uniform(key, 0) * (height - tall + 1)), int(uniform(key, 1) * (width - wide + 1))
    image[top : top + tall, left : left + wide] = PATCH
