"""The values that a quantizer can give."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

SHRINKS = np.geomspace(1, 0.25, 13)  # of the observed range, in the search for the best


@dataclass(frozen=True)
class Grid:
    step: float
    zero: int
    dtype: str

    @property
    def low(self) -> float:
        return (np.iinfo(self.dtype).min - self.zero) * self.step

    @property
    def high(self) -> float:
        return (np.iinfo(self.dtype).max - self.zero) * self.step

    def spanning(self, low: float, high: float) -> Grid:
        """Of the same type. Zero stays exact, as padding needs."""
        codes, low, high = np.iinfo(self.dtype), min(low, 0.0), max(high, 0.0)
        step = float(np.float32(max(high - low, 1e-12) / (codes.max - codes.min)))
        return Grid(step, int(np.clip(round(codes.min - low / step), codes.min, codes.max)), self.dtype)

    def errors(self, values: np.ndarray) -> tuple[float, float]:
        """The mean squared error from clipping, and that from rounding."""
        inside = np.clip(values, self.low, self.high)
        rounded = np.rint(inside / self.step) * self.step
        return float(np.square(values - inside, dtype=float).mean()), float(np.square(inside - rounded).mean())

    def fitted(self, values: np.ndarray, low: float, high: float) -> Grid:
        """The one within the range with the least error. Clipping weighs double, since other images reach further."""
        grids = [self.spanning(low * shrink, high * shrink) for shrink in SHRINKS]
        return min(grids, key=lambda grid: np.dot(grid.errors(values), (2, 1)))


def quantize_weights(
    values: np.ndarray, axis: int, bits: int, least_steps: np.ndarray | float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Symmetric int8 codes, and a step for each channel. Two 7-bit codes times 255 still add up within 16 bits."""
    top = 127 if bits == 8 else 64
    reach = np.abs(np.moveaxis(values, axis, 0)).reshape(values.shape[axis], -1).max(axis=1)
    steps = np.maximum(np.maximum(reach / top, least_steps), 1e-12).astype(np.float32)
    return np.clip(np.rint(values / along(steps, axis, values.ndim)), -top, top).astype(np.int8), steps


def along(values: np.ndarray, axis: int, rank: int) -> np.ndarray:
    """One value, or one for each channel, shaped to broadcast. Those for each element have their shape already."""
    if values.ndim == rank > 1:
        return values
    return values.reshape([-1 if number == axis % max(rank, 1) else 1 for number in range(rank)])
