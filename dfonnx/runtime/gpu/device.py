"""The few things that the feeder asks of numba-cuda. None of them waits for the whole device."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from dfonnx.errors import PlatformError

Array = Any  # on the device
Stream = Any
Event = Any


class Device:
    """It binds the calling thread to the GPU, and only that thread may use it."""

    memory = "cuda"  # ONNX Runtime's name for where the arrays lie

    def __init__(self, number: int) -> None:
        from dfonnx_kernels import cuda as kernels

        self.number, self.kernels, self.cuda = number, kernels, kernels.cuda
        if not 0 <= number < (count := len(self.cuda.gpus)):
            raise PlatformError(
                f"There is no GPU {number}: this process sees {count}, numbered from 0. Change device_id, or "
                "CUDA_VISIBLE_DEVICES."
            )
        self.cuda.select_device(number)

    def stream(self) -> Stream:
        return self.cuda.stream()

    def handle(self, stream: Stream) -> int:
        return int(stream)

    def event(self) -> Event:
        return self.cuda.event(timing=False)

    def free_bytes(self) -> int:
        return int(self.cuda.current_context().get_memory_info().free)

    def allocate(self, size: int) -> Array:
        return self.cuda.device_array(size, np.uint8)

    def pin(self, size: int) -> np.ndarray:
        """Host memory that the GPU can copy to and from while the host goes on."""
        pinned: np.ndarray = self.cuda.pinned_array(size, np.uint8)
        return pinned

    def free_dropped(self) -> None:
        """Numba would keep up to a fifth of the card in arrays that nothing refers to any more."""
        with suppress(AttributeError):  # the user's own memory manager has no such list
            self.cuda.current_context().memory_manager.deallocations.clear()

    def address(self, array: Array) -> int:
        return int(array.__cuda_array_interface__["data"][0])

    def copy_in(self, source: Array | np.ndarray, target: Array, stream: Stream) -> None:
        target.copy_to_device(source, stream=stream)

    def copy_out(self, source: Array, target: np.ndarray, stream: Stream) -> None:
        source.copy_to_host(target, stream=stream)


def view(block: Array | np.ndarray, start: int, shape: tuple[int, ...], dtype: np.dtype) -> Any:
    """Some bytes of a block, on the device or on the host, as an array."""
    return block[start : start + math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape)
