"""How the image's values flow through a graph, read from its nodes alone."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import onnx_graphsurgeon as gs

from dfonnx.graph.editor import SHAPE_READERS, Editor, producer, used_names
from dfonnx.graph.operators import CONVOLUTIONS, MATRIX_PRODUCTS
from dfonnx.graph.taps import ELEMENTWISE

FUSED_ATTENTIONS = {"Attention", "QAttention", "MultiHeadAttention", "GroupQueryAttention"}
LAYER_NORMS = {"LayerNormalization", "SimplifiedLayerNormalization", "RMSNormalization"}
RECODING = {"Identity", "Dropout", "Cast", "CastLike", "QuantizeLinear", "DequantizeLinear"}
RESHAPING = {"Reshape", "Flatten", "Squeeze", "Unsqueeze"}
# They pick or join values, and every axis keeps its meaning.
CUTTING = {"Concat", "Slice", "Split", "Pad"}
# All that may stand between two products of one sublayer. The reductions are pieces of a norm.
_LIGHT = ELEMENTWISE | RESHAPING | CUTTING | LAYER_NORMS
_LIGHT |= {"Gather", "Expand", "Tile", "DynamicQuantizeLinear", "ReduceMean", "ReduceL2", "RotaryEmbedding"}
_LIGHT |= {"InstanceNormalization", "GroupNormalization", "LpNormalization"}


@dataclass
class Trail:
    """The way back from some tensors to the nearest nodes that do real work."""

    passed: list[gs.Node] = field(default_factory=list)
    ends: list[gs.Node] = field(default_factory=list)
    reached: list[gs.Tensor] = field(default_factory=list)  # the tensors at which it was told to stop, and the image


class Flow:
    def __init__(self, editor: Editor, image: str) -> None:
        self.editor, self.image = editor, image
        # Unlike `Editor.varying`, this leaves out the scales that dynamic quantization computes.
        self.data = {image}
        self.nodes: list[gs.Node] = []
        for node in editor.graph.nodes:
            if node.op not in SHAPE_READERS and not self.data.isdisjoint(used_names(node)):
                outputs = node.outputs[:1] if node.op == "DynamicQuantizeLinear" else node.outputs
                self.data.update(tensor.name for tensor in outputs if tensor.name)
                self.nodes.append(node)

    def operands(self, node: gs.Node) -> list[gs.Tensor]:
        """Its inputs that are not parameters."""
        inputs = node.inputs[:1] if node.op == "CastLike" else node.inputs
        return [tensor for tensor in inputs if tensor.name in self.data]

    def has_weights(self, node: gs.Node) -> bool:
        """Whether it is a convolution or a matrix product of one operand with weights."""
        return (node.op in MATRIX_PRODUCTS or node.op in CONVOLUTIONS) and len(self.operands(node)) == 1

    def trace(self, tensors: Iterable[gs.Tensor], stops: Collection[str] = ()) -> Trail:
        trail, waiting, seen = Trail(), list(tensors), set[int]()
        while waiting:
            tensor = waiting.pop()
            node = producer(tensor)
            if tensor.name in stops or node is None:
                trail.reached.append(tensor)
            elif id(node) not in seen:
                seen.add(id(node))
                if node.op in _LIGHT:
                    trail.passed.append(node)
                    waiting += self.operands(node)
                else:
                    trail.ends.append(node)
        return trail
