"""Where a batch's buffers lie, and which kernels work on them."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from dfonnx.mutations.mutants import Mutants
from dfonnx_kernels.normalise import normalise
from dfonnx_kernels.statistics import reduce_maps

Array = Any  # a NumPy array, or a device array


class Backend(Protocol):
    memory: str  # ONNX Runtime's name for where the buffers lie

    def zeros(self, size: int, dtype: np.dtype) -> Array: ...
    def address(self, array: Array) -> int: ...
    def upload(self, array: np.ndarray) -> Array: ...
    def download(self, array: Array) -> np.ndarray: ...
    def mutates(self, mutants: Mutants) -> bool:
        """Whether `mutate` should render these, batch by batch. If not, the host renders them all beforehand."""

    def mutate(self, sources: Array, mutants: Mutants) -> Array: ...
    def normalise(self, pixels: Array, table: Array, planar: bool, bgr: bool, out: Array) -> None: ...
    def reduce(self, maps: Array, twins: Array, layout: Array, out: np.ndarray) -> None: ...


class Host:
    memory = "cpu"
    normalise = staticmethod(normalise)
    reduce = staticmethod(reduce_maps)

    def zeros(self, size: int, dtype: np.dtype) -> np.ndarray:
        raw = np.zeros(size * dtype.itemsize + 64, np.uint8)
        start = -raw.ctypes.data % 64  # vector stores that straddle cache lines are slow
        return raw[start : start + size * dtype.itemsize].view(dtype)

    def address(self, array: np.ndarray) -> int:
        return array.ctypes.data

    def upload(self, array: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(array)

    def download(self, array: np.ndarray) -> np.ndarray:
        return array

    def mutates(self, mutants: Mutants) -> bool:
        return False  # between two forward passes, the kernel would start with cold caches

    def mutate(self, sources: np.ndarray, mutants: Mutants) -> np.ndarray:
        return mutants.render(sources)


class Cuda:
    """A batch goes up once as uint8, and only statistics come back."""

    memory = "cuda"

    def __init__(self) -> None:
        from numba import cuda

        from dfonnx_kernels import cuda as kernels

        self.cuda, self.kernels = cuda, kernels
        self.scratch: dict[str, Array] = {}

    def zeros(self, size: int, dtype: np.dtype) -> Array:
        return self.upload(np.zeros(max(size, 1), dtype))

    def address(self, array: Array) -> int:
        return int(array.__cuda_array_interface__["data"][0])

    def upload(self, array: np.ndarray) -> Array:
        return self.cuda.to_device(np.ascontiguousarray(array))

    def download(self, array: Array) -> np.ndarray:
        return np.asarray(array.copy_to_host())

    def mutates(self, mutants: Mutants) -> bool:
        return not mutants.needs_host

    def mutate(self, sources: Array, mutants: Mutants) -> Array:
        out, planes = self._reused("out", sources.shape, np.uint8), self._reused("planes", sources.shape, np.float32)
        means = self._reused("means", sources.shape[:1], np.float64)
        self.kernels.mutate(sources, self.upload(mutants.rows), mutants.edge, out, planes, means)
        return out

    def normalise(self, pixels: Array, table: Array, planar: bool, bgr: bool, out: Array) -> None:
        self.kernels.normalise(pixels, table, planar, bgr, out)
        self.cuda.synchronize()  # ONNX Runtime runs on its own stream, and does not wait for ours

    def reduce(self, maps: Array, twins: Array, layout: Array, out: np.ndarray) -> None:
        statistics = self._reused("statistics", out.shape, np.float32)
        self.kernels.reduce_maps(maps, twins, layout, statistics)
        statistics.copy_to_host(out)

    def _reused(self, name: str, shape: tuple[int, ...], dtype: type) -> Array:
        if name not in self.scratch or self.scratch[name].shape[0] < shape[0]:
            self.scratch[name] = self.cuda.device_array(shape, dtype)
        return self.scratch[name][: shape[0]]
