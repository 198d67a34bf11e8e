"""The L-infinity ball around an image, in whole pixel levels, so that a PNG holds an attack exactly."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from dfonnx.graph.layers import Layer
from dfonnx.mutations import keyed

# Given seeds' positions, a layer and a channel, it returns the attacked uint8 images.
Attack = Callable[[np.ndarray, Layer, int], np.ndarray]
Keys = tuple[int, np.ndarray, np.ndarray | int]  # the seed, the inputs' indices and the draws


def levels(epsilon: float) -> int:
    return math.floor(epsilon * 255 + 1e-6)


def noise(shape: tuple[int, ...], purpose: str, keys: Keys) -> np.ndarray:
    """Uniform from -1 to 1."""
    return (
        (2 * keyed.uniform(keys[0], purpose, keys[1], keys[2], math.prod(shape[1:])) - 1)
        .reshape(shape)
        .astype(np.float32)
    )


def moved(pixels: np.ndarray, change: np.ndarray) -> np.ndarray:
    return np.clip(np.rint(pixels + change.astype(np.float32)), 0, 255).astype(np.uint8)
