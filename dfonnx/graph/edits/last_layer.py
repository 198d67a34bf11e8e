"""A classifier's last layer: the product that makes its logits, read and written as one matrix and one bias."""

from dataclasses import dataclass

import numpy as np
import onnx

from dfonnx.errors import ModelError
from dfonnx.graph.edits.weights import read_weight, weight_tensors, with_weights
from dfonnx.graph.model import Model
from dfonnx.graph.taps import Tap

# What may stand between the product and the output, and leaves the logits linear in the means of what it reads.
_PASSED = {"Softmax", "LogSoftmax", "Sigmoid", "Identity", "Dropout", "Cast", "Flatten", "Reshape", "Squeeze"}
_PASSED |= {"GlobalAveragePool", "ReduceMean", "Unsqueeze"}


@dataclass(frozen=True, eq=False)
class LastLayer:
    model: Model
    entry: str  # the tensor that it reads
    weight: str
    bias: str | None
    is_transposed: bool  # its weight is stored as [input, output]

    def tap(self, shape: tuple[int, ...], dtype: str) -> Tap:
        """From the shape of its entry."""
        return Tap(self.entry, tuple(range(len(shape))), shape=shape[1:], dtype=dtype)

    def read(self) -> np.ndarray:
        """[input, output], with a last row for the bias."""
        weight = self._stored(self.weight)
        matrix = weight if self.is_transposed else weight.reshape(len(weight), -1).T
        return np.vstack([matrix, self._stored(self.bias).ravel() if self.bias else np.zeros(matrix.shape[1])])

    def written(self, values: np.ndarray) -> onnx.ModelProto:
        """The file's own graph with these values. Without a bias of its own, it takes none."""
        arrays = {self.weight: values[:-1] if self.is_transposed else values[:-1].T}
        arrays |= {self.bias: values[-1]} if self.bias else {}
        return with_weights(self.model.proto, {n: each.reshape(self._stored(n).shape) for n, each in arrays.items()})

    def _stored(self, name: str) -> np.ndarray:
        return read_weight(self.model.proto, name, self.model.folder).astype(np.float64)


def find_last_layer(model: Model, output: str) -> LastLayer:
    weights = weight_tensors(model.proto)
    makers = {name: node for node in model.proto.graph.node for name in node.output}
    node, bias = makers.get(output), None
    while node and (node.op_type in _PASSED or (node.op_type == "Add" and bias is None)):
        if node.op_type == "Add" and not (bias := next((name for name in node.input if name in weights), None)):
            break
        node = makers.get(next(name for name in node.input if name != bias))
    if node and node.op_type in ("Gemm", "MatMul", "Conv") and node.input[1] in weights:
        settings = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        biases = [name for name in (*node.input[2:], bias) if name]
        is_plain = all(settings.get(name, 1) == 1 for name in ("alpha", "beta", "group")) and not settings.get("transA")
        if (
            is_plain
            and set(weights[node.input[1]].dims[2:]) <= {1}
            and len(biases) <= 1
            and set(biases) <= set(weights)
        ):
            is_transposed = node.op_type != "Conv" and not settings.get("transB")
            return LastLayer(model, node.input[0], node.input[1], next(iter(biases), None), is_transposed)
    raise ModelError(
        f"'{output}' does not come from one linear layer with float weights, so there is none to refit. Give the float "
        "model, or train it in its own framework with more images like those of its slices."
    )
