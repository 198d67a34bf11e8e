"""Who carries out batches of work."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Protocol

from dfonnx.runtime.batches import R, Reply, Request, carry_out
from dfonnx.runtime.gpu.feeder import find_gpu
from dfonnx.runtime.gpu.sizes import Gpu
from dfonnx.runtime.variants import Variant


class Workers(Protocol):
    @property
    def count(self) -> int: ...

    def gpus(self, number: int) -> Sequence[Gpu | None]:
        """Each process's GPU of this number, or None for one that has none."""

    def submit(self, request: Request[R], variants: Mapping[str, Variant]) -> Callable[[], Reply[R]]:
        """Start the work, and return a function that waits for it."""

    def close(self) -> None: ...


class Threads:
    """Inference, decoding and the kernels all release the interpreter's lock."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(count, "dfonnx")

    def gpus(self, number: int) -> Sequence[Gpu | None]:
        return [find_gpu(number)]

    def submit(self, request: Request[R], variants: Mapping[str, Variant]) -> Callable[[], Reply[R]]:
        return self._pool.submit(carry_out, request, variants).result

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


class CallingThread:
    """For a user's function, which may hold a GPU context or a connection that belongs to the thread that made it."""

    count = 1

    def gpus(self, number: int) -> Sequence[Gpu | None]:
        return [find_gpu(number)]

    def submit(self, request: Request[R], variants: Mapping[str, Variant]) -> Callable[[], Reply[R]]:
        return partial(carry_out, request, variants)

    def close(self) -> None:
        pass
