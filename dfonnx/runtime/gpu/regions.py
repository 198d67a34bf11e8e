"""Stretches of a feeder's memory, in which each pass lays out the arrays that it needs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dfonnx.runtime.gpu.device import Array, Device, view

ALIGNMENT = 256  # what CUDA's own allocations have, and its libraries may expect
BYTE = np.dtype(np.uint8)
Shapes = Mapping[str, tuple[tuple[int, ...], np.dtype]]  # of some arrays, by name and in order


@dataclass(frozen=True)
class Piece:
    device: Array
    host: np.ndarray  # its twin in pinned memory, if the region has one
    address: int
    end: int  # in bytes from the region's start


class Region:
    def __init__(self, device: Device, block: Array, pinned: np.ndarray | None = None) -> None:
        self.block, self.pinned, self.address = block, pinned, device.address(block)
        # Numba takes longer to slice a device array than to launch a kernel.
        self._pieces: dict[tuple[int, tuple[int, ...], np.dtype], Piece] = {}

    def lay_out(self, shapes: Shapes) -> dict[str, Piece]:
        pieces, start = {}, 0
        for name, (shape, dtype) in shapes.items():
            pieces[name] = self._piece(start, shape, dtype)
            start = pieces[name].end
        return pieces

    def up_to(self, end: int) -> Piece:
        return self._piece(0, (end,), BYTE)

    def _piece(self, start: int, shape: tuple[int, ...], dtype: np.dtype) -> Piece:
        if (key := (start, shape, dtype)) not in self._pieces:
            host = np.empty(0) if self.pinned is None else view(self.pinned, start, shape, dtype)
            end = start + _aligned(shape, dtype)
            self._pieces[key] = Piece(view(self.block, start, shape, dtype), host, self.address + start, end)
        return self._pieces[key]


def bytes_for(shapes: Shapes) -> int:
    return max(sum(_aligned(shape, dtype) for shape, dtype in shapes.values()), ALIGNMENT)


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> int:
    return -(-math.prod(shape) * dtype.itemsize // ALIGNMENT) * ALIGNMENT
