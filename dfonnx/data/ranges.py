"""Arrays that are not uint8: finding which value stands for white, and reducing them by it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from dfonnx.data.depth import WHITE_16, check_depth, check_fills_16_bits, white_of
from dfonnx.errors import DataError


@dataclass(frozen=True)
class ValueRange:
    """What some images hold. The default stands for no image."""

    low: float = math.inf
    high: float = -math.inf
    fractional: bool = False
    is_uint16: bool = False

    @classmethod
    def of(cls, name: str, stack: np.ndarray) -> ValueRange:
        low, high = float(stack.min()), float(stack.max())
        if not math.isfinite(low + high):
            raise DataError(f"{name} holds NaN or infinite pixels. Remove those images.")
        start = stack[:64]
        # Fractions tell something only in a narrow range, and looking for them takes a copy.
        fractional = stack.dtype.kind == "f" and high < 8 and bool((start != np.rint(start)).any())
        return cls(low, high, fractional, stack.dtype.kind == "u" and stack.dtype.itemsize == 2)

    def join(self, other: ValueRange) -> ValueRange:
        low, high = min(self.low, other.low), max(self.high, other.high)
        return ValueRange(low, high, self.fractional or other.fractional, self.is_uint16 or other.is_uint16)

    def white(self, name: str, bit_depth: int | None) -> int:
        if self.low < -1e-3 or (self.fractional and 1.001 < self.high < 8):
            raise DataError(
                f"{name} holds values from {self.low:.3g} to {self.high:.3g}, so it is already normalised. "
                "Give raw pixels (0-255 or 0-1), and the normalisation with --mean and --std "
                "(in Python, mean= and std=, or preprocess=)."
            )
        if bit_depth:
            check_depth(name, self.high, bit_depth)
            return white_of(bit_depth)
        if self.high <= 255.001:
            return 1 if self.high <= 1.001 else 255
        if self.is_uint16:
            check_fills_16_bits(name, self.high)
            return WHITE_16
        raise DataError(
            f"{name} holds values up to {self.high:g}. Say how many bits they use with --bit-depth, "
            "or scale the pixels to 0-255 or 0-1."
        )


def to_eight_bit(values: np.ndarray, white: int) -> np.ndarray:
    scaled = np.rint(values.astype(np.float32) * (255 / white))
    return np.asarray(np.minimum(scaled, 255), np.uint8)
