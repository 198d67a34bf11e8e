"""A model that is only a function, such as a TensorRT engine, a PyTorch module or a server's client."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dfonnx.errors import ModelError, users_code
from dfonnx.protocols import ModelFunction
from dfonnx.runtime.backends import Array, Host
from dfonnx.runtime.buffers import MapBuffers
from dfonnx.runtime.feeding import as_array
from dfonnx.runtime.program import Program

INPUT = "image"


class FunctionRunner:
    def __init__(self, function: ModelFunction, any_thread: bool) -> None:
        self.function, self.any_thread = function, any_thread
        # A cluster's worker has threads of its own.
        self._lock = contextlib.nullcontext() if any_thread else threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[ModelFunction, bool]]:
        return FunctionRunner, (self.function, self.any_thread)

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        with self._lock, users_code("the function given as a model"):
            result = _call(self.function, inputs[INPUT])
        if isinstance(result, Mapping):
            named = {str(name): value for name, value in result.items() if value is not None}
        elif isinstance(result, tuple | list) and all(hasattr(value, "shape") for value in result):
            named = {f"output{number}": value for number, value in enumerate(result)}
        else:
            named = {"output": result}
        outputs = {name: array for name, value in named.items() if (array := as_array(value)) is not None}
        if not outputs:
            raise ModelError(
                f"The function given as a model returned a {type(result).__name__} without numbers. "
                "Return an array with a row for each image, or a tuple or a dictionary of such arrays."
            )
        return outputs

    def bind(self, program: Program) -> _FunctionBinding:
        return _FunctionBinding(self, program)


class _FunctionBinding:
    device = "function"

    def __init__(self, runner: FunctionRunner, program: Program) -> None:
        self.runner, self.program = runner, program
        self.maps = MapBuffers(Host(), (), program.batch)

    def run(self, pixels: Array, size: int, slot: int, feeds: Mapping[str, np.ndarray]) -> Sequence[np.ndarray]:
        outputs = self.runner.run(self.program.feed.inputs(pixels))
        return [outputs[output.tensor] for output in self.program.task.outputs]


def function_name(function: Any) -> str:
    return str(getattr(function, "__qualname__", None) or type(function).__qualname__)


def _call(function: ModelFunction, values: np.ndarray) -> Any:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(function, torch.nn.Module):
        return function(values)
    weight = next(function.parameters(), None)
    with torch.no_grad():
        return function(torch.from_numpy(values).to("cpu" if weight is None else weight.device))
