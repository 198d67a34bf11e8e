"""Where a batch's feature maps lie: in two slots, for the batch and for its mutants."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from dfonnx.runtime.program import MapOutput
from dfonnx_kernels.statistics import reduce_maps


class MapLayout:
    """One slot, for `capacity` images."""

    def __init__(self, taps: Sequence[MapOutput], capacity: int) -> None:
        self.taps, self.capacity = taps, capacity
        self.offsets = [0, *accumulate(-(-tap.size * capacity // 16) * 16 for tap in taps)]
        firsts = [0, *accumulate(tap.shape[0] for tap in taps)]
        self.map_count = firsts[-1]
        rows = [
            (offset, tap.shape[0], math.prod(tap.shape[1:]), tap.block, first)
            for tap, offset, first in zip(taps, self.offsets, firsts, strict=False)
        ]
        self.rows = np.array(rows, np.int64)  # as the statistics kernel reads them


class MapBuffers(MapLayout):
    """One thread's slots, on the host."""

    def __init__(self, taps: Sequence[MapOutput], capacity: int) -> None:
        super().__init__(taps, capacity)
        self._slots = [aligned_zeros(self.offsets[-1], np.dtype(np.float32)) for _ in range(2)]

    def address(self, slot: int, tap: int) -> int:
        return self._slots[slot].ctypes.data + 4 * self.offsets[tap]

    def reduce(self, slot: int, out: np.ndarray) -> None:
        """The statistics of the first slot, and its distance from this one."""
        reduce_maps(self._slots[0], self._slots[slot], self.rows, out)

    def read(self, slot: int, tap: int, count: int) -> np.ndarray:
        stored = self._slots[slot][self.offsets[tap] : self.offsets[tap] + count * self.taps[tap].size]
        return unblock(stored, self.taps[tap])


def aligned_zeros(size: int, dtype: np.dtype) -> np.ndarray:
    raw = np.zeros(size * dtype.itemsize + 64, np.uint8)
    start = -raw.ctypes.data % 64  # vector stores that straddle cache lines are slow
    return raw[start : start + size * dtype.itemsize].view(dtype)


def unblock(stored: np.ndarray, tap: MapOutput) -> np.ndarray:
    """[input, channel, ...] from the maps as they are stored."""
    if tap.token_major:
        return stored.reshape(-1, *tap.stored_shape).transpose(0, 2, 1)
    groups = stored.reshape(-1, tap.stored_shape[0] // tap.block, tap.size // tap.stored_shape[0], tap.block)
    return groups.transpose(0, 1, 3, 2).reshape(-1, *tap.stored_shape)[:, : tap.shape[0]]
