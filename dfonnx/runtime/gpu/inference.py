"""Queueing a run of ONNX Runtime on a feeder's stream, with every input and output in the feeder's memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper

from dfonnx.runtime.buffers import MapLayout
from dfonnx.runtime.gpu.feeder import Feeder
from dfonnx.runtime.gpu.regions import Piece, Shapes
from dfonnx.runtime.program import Program
from dfonnx.runtime.runners.sessions import Session, running


class Inference:
    def __init__(self, name: str, session: Session, program: Program, feeder: Feeder) -> None:
        self.name, self.session, self.feeder = name, session, feeder
        self.feed, self.outputs = program.feed, program.task.outputs
        self.ragged = any(output.ragged for output in self.outputs)
        self.memory = feeder.device.memory, feeder.device.number
        self._on_host = host_tensors(session)
        results = [*(output.tensor for output in self.outputs), *(tap.name for tap in program.taps)]
        self._waits = self.ragged or not self._on_host.isdisjoint(results)
        self._bindings: dict[tuple[int, int], tuple[Any, object]] = {}
        self._shapes: dict[int, list[tuple[int, ...]]] = {}  # of the outputs, at each size that has run
        self._without_waiting = ort.RunOptions()
        self._without_waiting.add_run_config_entry("disable_synchronize_execution_providers", "1")

    def output_shapes(self, size: int) -> Shapes:
        """Flat. Ragged outputs have no size to reserve."""
        types = {each.name: each.type for each in self.session.get_outputs()}
        outputs = () if self.ragged else self.outputs
        return {each.tensor: ((size * each.size,), _dtype(types[each.tensor])) for each in outputs}

    def run(
        self, layout: MapLayout, maps: int, inputs: Mapping[str, Piece], targets: Sequence[Piece]
    ) -> list[np.ndarray]:
        """The outputs, which hold their values only when the lane has arrived. The maps go to the address `maps`."""
        size = layout.capacity
        with running(self.name):
            if (size, maps) not in self._bindings:
                self._bindings[size, maps] = self._bind(layout, maps)
            binding = self._bindings[size, maps][0]
            self._bind_inputs(binding, size, inputs)
            # A buffer can be bound only with its exact shape, which the first run at each size shows.
            if self._waits or size not in self._shapes:
                return self._run_and_wait(binding, size)
            for output, target, shape in zip(self.outputs, targets, self._shapes[size], strict=True):
                binding.bind_output(output.tensor, *self.memory, target.host.dtype.type, shape, target.address)
            self.session.run_with_iobinding(binding, self._without_waiting)
            return [target.host for target in targets]

    def _run_and_wait(self, binding: Any, size: int) -> list[np.ndarray]:
        for output in self.outputs:
            binding.bind_output(output.tensor)
        self.session.run_with_iobinding(binding, self._without_waiting)
        self.feeder.compute.synchronize()
        results = binding.get_outputs_as_ortvaluevector()
        values = [results[number].numpy().copy() for number in range(len(self.outputs))]
        # An output of another size would overrun its buffer. The engine reports it.
        if all(value.size == size * output.size for value, output in zip(values, self.outputs, strict=True)):
            self._shapes[size] = [value.shape for value in values]
        return values

    def _bind(self, layout: MapLayout, maps: int) -> tuple[Any, object]:
        """A binding, and the arrays that must live as long as it does."""
        binding, extras = self.session.io_binding(), self.feed.extras(layout.capacity)
        for name, value in extras.items():
            binding.bind_cpu_input(name, value)
        for output in self.outputs:  # first, because they are read back by position
            binding.bind_output(output.tensor)
        for tap, offset in zip(layout.taps, layout.offsets, strict=False):
            shape = (layout.capacity, *tap.stored_shape)
            binding.bind_output(tap.name, *self.memory, np.float32, shape, maps + 4 * offset)
        return binding, extras

    def _bind_inputs(self, binding: Any, size: int, inputs: Mapping[str, Piece]) -> None:
        """Before every run, because an input that a CPU node reads is copied to the host as it is bound."""
        image, copied = self.feed.image, not self._on_host.isdisjoint(inputs)
        if copied:  # ONNX Runtime does not say on which stream it copies, so we wait on both sides of it
            self.feeder.compute.synchronize()
        for name, piece in inputs.items():
            is_image = name == image.name
            shape = self.feed.shape(size) if is_image else piece.host.shape
            dtype = np.dtype(image.dtype) if is_image else piece.host.dtype
            binding.bind_input(name, *self.memory, dtype.type, shape, piece.address)
        if copied:
            self.feeder.compute.synchronize()


def host_tensors(session: Session) -> set[str]:
    """The inputs and outputs that ONNX Runtime keeps on the host, because their nodes have no CUDA kernel."""
    ports = (*session.get_inputs(), *session.get_outputs())
    places = (*session.get_input_memory_infos(), *session.get_output_memory_infos())
    return {port.name for port, place in zip(ports, places, strict=True) if place.name != "Cuda"}


def _dtype(onnx_type: str) -> np.dtype:
    """From ONNX Runtime's spelling, such as tensor(float)."""
    number = TensorProto.DataType.Value(onnx_type.removeprefix("tensor(").removesuffix(")").upper())
    return np.dtype(helper.tensor_dtype_to_np_dtype(number))
