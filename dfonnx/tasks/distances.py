"""Tasks whose answers are numbers, which may move by a tolerance. The margin is 1 where nothing moved."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dfonnx.tasks.task import Answer, finite

MOST_FIELDS = 256


@dataclass(frozen=True)
class Distances:
    kind: str  # regression or tensor
    tolerance: tuple[float, ...]
    shapes: tuple[tuple[int, ...], ...]  # of each output, for one input
    classes: int = 0

    def answers(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def margin(self, outputs: np.ndarray, expected: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore", over="ignore"):
            if self.kind == "regression":
                moved = (np.abs(outputs.astype(np.float64) - expected) / self.tolerance).max(axis=1)
            else:
                moved = np.array([max(self._changes(*pair)) for pair in zip(outputs, expected, strict=True)])
                moved /= self.tolerance[0]
        return np.where(finite(outputs) & finite(expected), 1 - moved, -np.inf)

    def correct(self, outputs: np.ndarray, expected: np.ndarray) -> np.ndarray:
        return self.margin(outputs, expected) >= 0

    def is_flat(self, outputs: np.ndarray) -> bool:
        middle = np.median(outputs, axis=0)
        moved = 1 - self.margin(outputs, np.broadcast_to(middle, outputs.shape)).min()
        # The tolerance may have been taken from this very model's spread, and then says nothing.
        share = np.abs(outputs - middle).max() / max(np.abs(middle).max(), 1e-30)
        return bool(share < 1e-5 or (moved < 0.2 and share < 0.05))

    def plain(self, answer: Any) -> Answer:
        small = self.kind == "regression" and np.isfinite(answer).all()
        return [float(value) for value in answer] if small else None

    def _changes(self, output: np.ndarray, expected: np.ndarray) -> Iterator[float]:
        """The relative L2 change of each field of each output. One norm would let large boxes hide small scores."""
        start = 0
        for shape in self.shapes:
            part = slice(start, start := start + math.prod(shape))
            sides = [side for side in shape if side > 1] or [1]
            before = expected[part].astype(np.float64).reshape(sides)
            power, error = before**2, (output[part].reshape(sides) - before) ** 2
            for axis in _field_axes(shape, sides):
                others = tuple(other for other in range(len(sides)) if other != axis)
                yield float(np.sqrt(np.max(error.sum(others) / np.maximum(power.sum(others), 1e-6))))


def _field_axes(shape: tuple[int, ...], sides: list[int]) -> list[int | None]:
    """The axes along which fields may lie, or None for the whole."""
    if len(sides) == 1 or (len(shape) == 3 and shape[0] == 1 and sides[-1] > 16):  # a vector, or one plane
        return [None]
    axes: list[int | None] = []
    if sides[0] < sides[-1] or (len(sides) == 3 and sides[1] == sides[2]):  # [field, box], or [channel, y, x]
        axes.append(0)
    if sides[-1] <= sides[0] or len(sides) > 3 or (len(sides) == 2 and sides[-1] <= MOST_FIELDS):  # [box, field]
        axes.append(len(sides) - 1)
    return axes or [None]
