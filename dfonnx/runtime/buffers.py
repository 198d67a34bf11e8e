"""Where one thread's feature maps lie: two slots, for a batch and for its mutants."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dfonnx.runtime.backends import Backend
from dfonnx.runtime.program import MapOutput


class MapBuffers:
    def __init__(self, backend: Backend, taps: Sequence[MapOutput], capacity: int) -> None:
        self.backend, self.taps, self.capacity = backend, taps, capacity
        self.offsets = np.cumsum([0, *(-(-tap.size * capacity // 16) * 16 for tap in taps)]).tolist()
        firsts = np.cumsum([0, *(tap.shape[0] for tap in taps)]).tolist()
        self.map_count = firsts[-1]
        rows = [
            (offset, tap.shape[0], math.prod(tap.shape[1:]), tap.block, first)
            for tap, offset, first in zip(taps, self.offsets, firsts, strict=False)
        ]
        self._layout = backend.upload(np.array(rows)) if taps else None
        self._slots = [backend.zeros(self.offsets[-1], np.dtype(np.float32)) for _ in range(2)]

    def address(self, slot: int, tap: int) -> int:
        return int(self.backend.address(self._slots[slot]) + 4 * self.offsets[tap])

    def reduce(self, slot: int, out: np.ndarray) -> None:
        """The statistics of the first slot, and its distance from this one."""
        self.backend.reduce(self._slots[0], self._slots[slot], self._layout, out)

    def read(self, slot: int, tap: int, count: int) -> np.ndarray:
        stored = self._slots[slot][self.offsets[tap] : self.offsets[tap] + count * self.taps[tap].size]
        return unblock(self.backend.download(stored), self.taps[tap])


def unblock(stored: np.ndarray, tap: MapOutput) -> np.ndarray:
    """[input, channel, ...] from the maps as they are stored."""
    if tap.token_major:
        return stored.reshape(-1, *tap.stored_shape).transpose(0, 2, 1)
    groups = stored.reshape(-1, tap.stored_shape[0] // tap.block, tap.size // tap.stored_shape[0], tap.block)
    return groups.transpose(0, 1, 3, 2).reshape(-1, *tap.stored_shape)[:, : tap.shape[0]]
