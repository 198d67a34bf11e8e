"""How one form of a model is fed, batched and read."""

from __future__ import annotations

import math
from dataclasses import dataclass

from dfonnx.feeding.feed import Feed
from dfonnx.graph.taps import Tap
from dfonnx.tasks.task import Task


@dataclass(frozen=True)
class MapOutput:
    """An output that holds a layer's maps, and its shape for one image."""

    name: str
    shape: tuple[int, ...]
    block: int = 1  # how many channels ONNX Runtime interleaves in it
    token_major: bool = False  # it is [token, channel], which is one block of all the channels

    @classmethod
    def of(cls, name: str, tap: Tap) -> MapOutput:
        return cls(name, tap.shape, tap.shape[0], True) if tap.is_token_major else cls(name, tap.shape)

    @property
    def stored_shape(self) -> tuple[int, ...]:
        if self.token_major:
            return self.shape[::-1]
        return (-(-self.shape[0] // self.block) * self.block, *self.shape[1:]) if self.shape else ()

    @property
    def size(self) -> int:
        return math.prod(self.stored_shape)


@dataclass(frozen=True)
class Program:
    subject: str | None  # the key of the model whose own answers it gives, or None after an edit
    feed: Feed
    task: Task
    taps: tuple[MapOutput, ...]
    step: int | None  # the only batch size at which it runs right, if there is one
    batch: int  # the size that suits a CPU, or that the user asked for
    gpu_batch: int  # the largest for a GPU, if its memory allows
    weight: int  # the bytes of feature maps that one image makes: a measure of its cost
