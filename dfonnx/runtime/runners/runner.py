"""What the engine asks of a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from dfonnx.runtime.backends import Array
from dfonnx.runtime.buffers import MapBuffers
from dfonnx.runtime.program import Program


class Binding(Protocol):
    """One thread's connection to a runner."""

    device: str  # where inference runs
    maps: MapBuffers

    def run(self, pixels: Array, size: int, slot: int, feeds: Mapping[str, np.ndarray]) -> Sequence[np.ndarray]:
        """The outputs that the task reads, for a batch padded to `size`. They may be overwritten by the next call.

        The maps go to `slot`. `feeds` are further inputs, with `size` rows.
        """


class Runner(Protocol):
    """It can be pickled, and opens whatever it needs on first use, once in each process."""

    @property
    def any_thread(self) -> bool:
        """Whether several threads may use it at once. If not, it is used only from the caller's."""

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Every output by its tensor's name, for a batch of any size."""

    def bind(self, program: Program) -> Binding: ...
