"""Finding a model's quantizers, and marking the values that each clips."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from dfonnx.graph.codes import RANGES, code_types
from dfonnx.graph.editor import Editor, node_name, stored_values
from dfonnx.graph.model import operator_names
from dfonnx.graph.operators import INTEGER, OPERANDS
from dfonnx.graph.taps import Tap

# Where the scale of the output stands among each operator's inputs.
_SCALES = {"QuantizeLinear": 1, "QLinearAdd": 6, "QLinearMul": 6}
_SCALES |= {op: each.output_scale for op, each in OPERANDS.items() if each.output_scale}
_INTEGER = {*_SCALES, "DequantizeLinear", "DynamicQuantizeLinear", *INTEGER, "MatMulNBits"}


@dataclass(frozen=True)
class Quantizer:
    node: str
    low: float
    high: float
    before_layers: bool  # no convolution comes before it
    share: Tap  # one number for each input: the share of its values that were clipped


def quantized_operators(proto: onnx.ModelProto) -> list[str]:
    return sorted(_INTEGER & operator_names(proto))


def mark_clipping(
    proto: onnx.ModelProto, image: str, has_batch: bool = True
) -> tuple[onnx.ModelProto, list[Quantizer]]:
    """The model with nodes that measure each static per-tensor quantizer of activations."""
    editor = Editor(proto)
    varying, convolved, quantizers = editor.varying(image), set[str](), []
    types = code_types(editor)
    nodes = list(editor.graph.nodes)
    # A tensor's own first axis may count tokens or heads. Rows that then mix the inputs still have the right mean.
    count = editor.add("Gather", editor.add("Shape", editor.tensors[image]), np.array([0]))
    rows = editor.add("Concat", count if has_batch else np.array([1]), np.array([1, -1]), axis=0)
    for node in nodes:
        if "Conv" in node.op or any(tensor.name in convolved for tensor in node.inputs):
            convolved.update(tensor.name for tensor in node.outputs if tensor.name)
        at = _SCALES.get(node.op, len(node.inputs))
        if len(node.inputs) <= at or node.outputs[0].name not in varying:
            continue
        grid = _grid(node, at, types)
        if grid is None:
            continue
        step, zero, (lowest, highest) = grid
        low, high = (lowest - zero) * step, (highest - zero) * step
        if node.op == "QuantizeLinear":
            source, under, over = node.inputs[0], low - step / 2, high + step / 2
        else:  # a fused operator shows only its codes, so those at the limit count
            source, under, over = node.outputs[0], lowest + 0.5, highest - 0.5
        before_layers = node.outputs[0].name not in convolved
        values = editor.add("Cast", source, to=onnx.TensorProto.FLOAT)
        clipped = editor.add("Greater", values, np.array(over, np.float32))
        if low < 0 or before_layers:  # a range that starts at zero stands in for a Relu
            clipped = editor.add("Or", clipped, editor.add("Less", values, np.array(under, np.float32)))
        marks = editor.add("Reshape", editor.add("Cast", clipped, to=onnx.TensorProto.FLOAT), rows)
        share = Tap(editor.add("GlobalAveragePool", marks).name, (0, 1, 2), shape=(1, 1))
        quantizers.append(Quantizer(node_name(node), low, high, before_layers, share))
    return editor.finish(), quantizers


def _grid(node: gs.Node, at: int, types: dict[str, str]) -> tuple[float, float, tuple[float, float]] | None:
    """The output's scale, its zero point and the range of its codes, if they are stored and one for the tensor."""
    scale = stored_values(node.inputs[at])
    has_zero = len(node.inputs) > at + 1 and node.inputs[at + 1].name
    zero = stored_values(node.inputs[at + 1]) if has_zero else np.zeros(())
    if scale is None or zero is None or scale.size > 1:
        return None
    dtype = zero.dtype.name if has_zero else types.get(node.outputs[0].name)
    return (float(scale.item()), float(zero.item()), RANGES[dtype]) if dtype in RANGES else None
