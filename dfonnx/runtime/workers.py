"""Who carries out units of work."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from dfonnx.runtime.engine import Station
from dfonnx.runtime.units import Delivery, Order, carry_out


class Workers(Protocol):
    @property
    def count(self) -> int: ...

    def submit(self, order: Order, stations: Sequence[Station]) -> Callable[[], Delivery]:
        """Start the work, and return a function that waits for it."""

    def close(self) -> None: ...


class Threads:
    """Inference, decoding and the kernels all release the interpreter's lock."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(count, "dfonnx")

    def submit(self, order: Order, stations: Sequence[Station]) -> Callable[[], Delivery]:
        return self._pool.submit(carry_out, order, stations).result

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
