"""The L-infinity ball around an image, in whole pixel levels, so that a PNG holds an attack exactly."""

import math
from collections.abc import Callable

import numpy as np

from dfonnx.errors import ModelError
from dfonnx.graph.finders.finder import Layer
from dfonnx.mutations import keyed
from dfonnx.runtime.subject import Subject

# Given seeds' positions, a layer and a channel, it returns the attacked uint8 images.
Attack = Callable[[np.ndarray, Layer, int], np.ndarray]
Keys = tuple[int, np.ndarray, np.ndarray | int]  # the seed, the inputs' indices and the draws
BATCH_PIXELS = 1 << 18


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


def control(pixels: np.ndarray, epsilon: float, seed: int, inputs: np.ndarray) -> np.ndarray:
    """With random noise as large as an attack."""
    return moved(pixels, levels(epsilon) * np.sign(noise(pixels.shape, "control", (seed, inputs, 0))))


def parts(count: int, shape: tuple[int, ...]) -> list[slice]:
    """Batches of images of this shape for PyTorch. No option sets their size, so none changes their rounding."""
    size = max(1, BATCH_PIXELS // (shape[0] * shape[1]))
    return [slice(start, start + size) for start in range(0, count, size)]


def require_same_size(model: Subject, baseline: Subject, purpose: str) -> None:
    if model.feed.frame.shape != baseline.feed.frame.shape:
        mine, theirs = ("x".join(map(str, each.feed.frame.shape)) for each in (model, baseline))
        raise ModelError(
            f"{purpose} gives both models the same pixels, but {model.name} takes {mine} and {baseline.name} "
            f"{theirs}. Use a baseline of the same size."
        )
