"""Everything that a worker needs to run one form of a model."""

from __future__ import annotations

import math
from dataclasses import dataclass

from dfonnx.runtime.feeding import Feed


@dataclass(frozen=True)
class Bound:
    """An output, and its shape for one input."""

    name: str
    shape: tuple[int, ...]
    block: int = 1  # how many channels ONNX Runtime interleaves in it

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return (-(-self.shape[0] // self.block) * self.block, *self.shape[1:]) if self.shape else ()

    @property
    def size(self) -> int:
        return math.prod(self.stored_shape)


@dataclass(frozen=True)
class Program:
    name: str
    model: bytes
    folder: str | None
    feed: Feed
    answers: tuple[Bound, ...]
    taps: tuple[Bound, ...]
    step: int | None  # the only batch size at which it runs right, if there is one
    batch: int  # the size that suits a CPU, or that the user asked for
    gpu_batch: int
    weight: int  # the bytes of feature maps that one image makes: a measure of its cost
    device: str
    blocked: bool = False  # worth a slower start, to read maps in the CPU's own layout
    ragged: bool = False
