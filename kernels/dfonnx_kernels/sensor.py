"""Camera operators of the sensor and its processing. `camera` describes their common form."""

from __future__ import annotations

import math

import numpy as np

from dfonnx_kernels.camera import level, normal, uniform
from dfonnx_kernels.jit import kernel

NOISE_STD = (0.0, 5.0, 10.0, 16.0, 24.0, 36.0)
LEVELS_PER_PHOTON = (0.0, 0.25, 1.0, 2.5, 5.0, 10.0)
DEAD_SHARE = (0.0, 0.003, 0.01, 0.025, 0.05, 0.1)
SATURATION_CHANGE = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
LOG_GAMMA = (0.0, 0.15, 0.3, 0.5, 0.7, 0.9)
BLOCK_SIDE = (1.0, 1.25, 1.5, 2.0, 3.0, 4.0)


@kernel
def gaussian_noise(image: np.ndarray, severity: float, key: int) -> None:
    flat, std = image.reshape(-1), level(severity, NOISE_STD)
    for i in range(flat.size):
        flat[i] += std * normal(key, i)


@kernel
def shot_noise(image: np.ndarray, severity: float, key: int) -> None:
    """Poisson counts of photons: exact below 30, and normal from there."""
    flat, worth = image.reshape(-1), level(severity, LEVELS_PER_PHOTON)
    for i in range(flat.size):
        expected = flat[i] / worth
        if expected >= 30:
            flat[i] += worth * math.sqrt(expected) * normal(key, i)
            continue
        photons, chance, rest = 0, math.exp(-expected), uniform(key, 2 * i)
        while rest > chance and photons < 200:
            rest -= chance
            photons += 1
            chance *= expected / photons
        flat[i] = photons * worth


@kernel
def impulse_noise(image: np.ndarray, severity: float, key: int) -> None:
    flat, share = image.reshape(-1), level(severity, DEAD_SHARE)
    for i in range(flat.size):
        if uniform(key, 2 * i) < share:
            flat[i] = 255 if uniform(key, 2 * i + 1) < 0.5 else 0


@kernel
def saturation(image: np.ndarray, severity: float, key: int) -> None:
    """Towards grey for a negative severity, and away from it for a positive one."""
    if image.shape[2] != 3:
        return
    factor = 1 + math.copysign(level(severity, SATURATION_CHANGE), severity)
    for colour in image.reshape(-1, 3):
        grey = 0.299 * colour[0] + 0.587 * colour[1] + 0.114 * colour[2]
        for channel in range(3):
            colour[channel] = grey + (colour[channel] - grey) * factor


@kernel
def gamma(image: np.ndarray, severity: float, key: int) -> None:
    """Lighter mid-tones for a negative severity, and darker for a positive one."""
    flat, power = image.reshape(-1), math.exp(math.copysign(level(severity, LOG_GAMMA), severity))
    for i in range(flat.size):
        flat[i] = 255 * (flat[i] / 255) ** power


@kernel
def pixelate(image: np.ndarray, severity: float, key: int) -> None:
    height, width, channels = image.shape
    side = level(severity, BLOCK_SIDE)
    down, across = max(1, round(height / side)), max(1, round(width / side))
    for row in range(down):
        for column in range(across):
            top, low = row * height // down, (row + 1) * height // down
            left, right = column * width // across, (column + 1) * width // across
            for channel in range(channels):
                block = image[top:low, left:right, channel]
                block[:] = block.sum() / block.size
