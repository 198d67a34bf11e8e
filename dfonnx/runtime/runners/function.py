"""A model that is only a function, such as a TensorRT engine, a PyTorch module or a server's client."""

import contextlib
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dfonnx.errors import ModelError, users_code
from dfonnx.feeding.feed import as_array
from dfonnx.protocols import ModelFunction
from dfonnx.runtime.buffers import MapBuffers
from dfonnx.runtime.engine import HostEngine
from dfonnx.runtime.program import Program
from dfonnx.runtime.runners.providers import Place

INPUT = "image"


class FunctionRunner:
    gpu = None  # it is given host arrays, wherever it computes

    def __init__(self, function: ModelFunction, any_thread: bool, lists_rows: bool | None = None) -> None:
        self.function, self.any_thread = function, any_thread
        self.lists_rows = lists_rows  # a list holds each image's row, not each output; the first call settles it
        # A cluster's worker has threads of its own.
        self._lock = contextlib.nullcontext() if any_thread else threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[ModelFunction, bool, bool | None]]:
        return FunctionRunner, (self.function, self.any_thread, self.lists_rows)

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        with self._lock:
            with users_code("the function given as a model"):
                result = _call(self.function, inputs[INPUT])
            named = self._named(result, len(inputs[INPUT]))
            # Copies, because an engine often returns a view of a buffer that its next call overwrites.
            outputs = {name: array.copy() for name, value in named.items() if (array := as_array(value)) is not None}
        if not outputs:
            raise ModelError(
                f"The function given as a model returned a {type(result).__name__} without numbers. "
                "Return an array with a row for each image, or a tuple or a dictionary of such arrays."
            )
        return outputs

    def _named(self, result: Any, count: int) -> dict[str, Any]:
        """Beside arrays, whatever is none is left out, such as a time or a tuple of hidden states."""
        if self.lists_rows is None:
            listed = isinstance(result, list) and len(result) == count
            self.lists_rows = listed and tuple(getattr(result[0], "shape", ()))[:1] != (count,)
        if self.lists_rows:
            return {"output": [as_array(row) for row in result]}
        if isinstance(result, Mapping):
            named = {str(name): value for name, value in result.items()}
        elif isinstance(result, tuple | list):
            named = {f"output{number}": value for number, value in enumerate(result)}
        else:
            return {"output": result}
        return {name: value for name, value in named.items() if len(getattr(value, "shape", ()))} or named

    def engine(self, program: Program) -> HostEngine:
        return HostEngine(program, Place(("function",)), _FunctionBinding(self, program))


class _FunctionBinding:
    def __init__(self, runner: FunctionRunner, program: Program) -> None:
        self.runner, self.program = runner, program
        self.maps = MapBuffers((), program.batch)

    def run(self, pixels: np.ndarray, size: int, slot: int, feeds: Mapping[str, np.ndarray]) -> Sequence[np.ndarray]:
        outputs = self.runner.run(self.program.feed.inputs(pixels))
        return [outputs[output.tensor] for output in self.program.task.outputs]


def function_name(function: Any) -> str:
    return str(getattr(function, "__qualname__", None) or type(function).__qualname__)


def _call(function: ModelFunction, values: np.ndarray) -> Any:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(function, torch.nn.Module):
        return function(values)
    batch, weight = torch.from_numpy(values), next(function.parameters(), None)
    if weight is not None:
        both_floats = batch.is_floating_point() and weight.is_floating_point()
        batch = batch.to(weight.device, weight.dtype if both_floats else None)
    with torch.no_grad():
        return function(batch)


def require_inference_mode(function: ModelFunction) -> None:
    """In training mode, every call would change a module's BatchNorm statistics."""
    torch = sys.modules.get("torch")
    if torch and isinstance(function, torch.nn.Module) and any(part.training for part in function.modules()):
        raise ModelError(f"The module {function_name(function)} is in training mode. Call its eval() first.")
