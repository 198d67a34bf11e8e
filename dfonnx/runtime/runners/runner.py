"""What the pipeline asks of a model."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from dfonnx.runtime.engine import Engine
from dfonnx.runtime.program import Program


class Runner(Protocol):
    """It can be pickled, and opens whatever it needs on first use, once in each process."""

    @property
    def any_thread(self) -> bool:
        """Whether several threads may use it at once. If not, it is used only from the caller's."""

    @property
    def gpu(self) -> int | None:
        """The number of the CUDA device that it would use, on a machine that has one."""

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Every output by its tensor's name, for a batch of any size."""

    def engine(self, program: Program) -> Engine:
        """A new one, for one thread."""
