"""What the float model knows of its quantized copy: the weights before rounding, and the activations folded away."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from dfonnx.graph.editor import Editor, node_name, producer
from dfonnx.graph.edits.weights import read_weight
from dfonnx.graph.operators import PRODUCTS
from dfonnx.graph.quantization.grids import along

Bounds = tuple[float, float]
UNBOUNDED = (-np.inf, np.inf)
NEAR, NEAR_IF_NAMED = 0.3, 0.9  # the relative distance within which two tensors are taken for the same


@dataclass(frozen=True)
class Twin:
    name: str
    weight: np.ndarray
    bias: np.ndarray | None
    bounds: Bounds  # of the activation that follows


class Stored:
    """A graph with access to its constants, also those in external files."""

    def __init__(self, proto: onnx.ModelProto, folder: str | None) -> None:
        self.proto, self.folder, self.editor = proto, folder, Editor(proto)

    def values(self, tensor: gs.Tensor) -> np.ndarray | None:
        node = producer(tensor)
        if node is not None and node.op == "Identity":
            return self.values(node.inputs[0])
        is_stored = isinstance(tensor, gs.Constant) or (node is not None and node.op == "Constant")
        return read_weight(self.proto, tensor.name, self.folder) if is_stored else None

    def operand(self, node: gs.Node, position: int) -> np.ndarray | None:
        return self.values(node.inputs[position]) if position < len(node.inputs) else None


class FloatModel(Stored):
    def __init__(self, proto: onnx.ModelProto, folder: str | None) -> None:
        super().__init__(proto, folder)
        self.twins = [twin for node in self.editor.graph.nodes for twin in self._twins(node)]

    def twin_of(self, name: str, weight: np.ndarray) -> Twin | None:
        """By its weights, so that names need not have survived."""
        scale, ranked = np.linalg.norm(weight), []
        for twin in (twin for twin in self.twins if twin.weight.shape == weight.shape):
            distance = np.linalg.norm(twin.weight - weight) / np.max([scale, np.linalg.norm(twin.weight), 1e-30])
            is_named = twin.name in (name, name.removesuffix("_quant"))
            if distance < (NEAR_IF_NAMED if is_named else NEAR):
                ranked.append((not is_named, distance, twin))
        return min(ranked, key=lambda each: each[:2])[2] if ranked else None

    def bounds_of(self, tensor: str) -> Bounds | None:
        """Those of the activation that makes this tensor. None if the float model has no such tensor."""
        found = self.editor.tensors.get(tensor)
        return None if found is None else self._bounds(producer(found))

    def _bounds(self, node: gs.Node | None) -> Bounds:
        if node is None or node.op not in ("Relu", "Clip"):
            return UNBOUNDED
        if node.op == "Relu":
            return 0.0, np.inf
        ends = zip((self.operand(node, 1), self.operand(node, 2)), ("min", "max"), UNBOUNDED, strict=True)
        low, high = (node.attrs.get(key, default) if end is None else end.item() for end, key, default in ends)
        return low, high

    def _twins(self, node: gs.Node) -> Iterator[Twin]:
        if node.op not in PRODUCTS:
            floats = (each for each in map(self.values, node.inputs) if each is not None and each.dtype.kind == "f")
            yield from (Twin(node_name(node), each.astype(np.float32), None, UNBOUNDED) for each in floats)
            return
        weight, bias, after = self.operand(node, 1), self.operand(node, 2), _sole_reader(node)
        if weight is None:
            return
        yield Twin(node_name(node), weight.astype(np.float32), bias, self._bounds(after))
        # A quantizer's preprocessing folds a batch norm into the convolution before it.
        if node.op == "Conv" and after is not None and after.op == "BatchNormalization":
            gain, offset, mean, variance = (self.operand(after, position) for position in range(1, 5))
            if gain is not None and offset is not None and mean is not None and variance is not None:
                factor = gain / np.sqrt(variance + after.attrs.get("epsilon", 1e-5))
                folded = (weight * along(factor, 0, weight.ndim)).astype(np.float32)
                shifted = ((0 if bias is None else bias) - mean) * factor + offset
                yield Twin(node_name(node), folded, shifted, self._bounds(_sole_reader(after)))


def _sole_reader(node: gs.Node) -> gs.Node | None:
    readers = node.outputs[0].outputs
    return readers[0] if len(readers) == 1 else None
