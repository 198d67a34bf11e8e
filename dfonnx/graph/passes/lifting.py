"""Rewriting a QOperator graph as the QDQ graph that ONNX Runtime fuses back into it."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
import onnx_graphsurgeon as gs

from dfonnx.errors import ModelError
from dfonnx.graph.editor import SHAPE_READERS, Editor, node_name, producer, stored_values
from dfonnx.graph.model import all_nodes, subgraphs
from dfonnx.graph.operators import OPERANDS
from dfonnx.graph.tracing import name_of

PER_CHANNEL_OPSET = 13


@dataclass(frozen=True)
class _Form:
    """Where a fused operator lists its operands. Each is followed by its scale and its zero point."""

    op: str
    operands: slice
    output_scale: int
    bias: int | None = None


_ONE, _TWO = slice(0, 1), slice(0, 4, 3)
_FUSED = {
    **{
        op: _Form(op.removeprefix("Q").removeprefix("Linear"), _TWO, each.output_scale, each.bias)
        for op, each in OPERANDS.items()
        if each.output_scale
    },
    "QLinearConcat": _Form("Concat", slice(2, None, 3), 0),
    **{f"QLinear{op}": _Form(op, _TWO, 6) for op in ("Add", "Mul")},
    **{
        f"QLinear{op}": _Form(op, _ONE, 3)
        for op in ("Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool", "Softmax")
    },
}
_PAIR = {"QuantizeLinear", "DequantizeLinear"}
# The starts of the names of all other operators that compute on codes.
_UNLIFTABLE = ("QLinear", "QOrdered", "QAttention", "QEmbed", "QMoE", "DynamicQuantize", "GatherBlockQuantized")
_UNLIFTABLE_PRODUCTS = ("ConvInteger", "MatMulInteger", "MatMulNBits", "MatMulBnb4")
# These only move or choose the codes of their first input, so their results keep its scale.
_MOVING = {"Identity", "Flatten", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Split", "Slice", "Pad", "Resize"}
_MOVING |= {"MaxPool", "Gather", "Expand", "Tile", "DepthToSpace", "SpaceToDepth", "ReduceMax", "ReduceMin"}
_JOINING = {"Concat", "Max", "Min", "Clip"}  # all of their inputs are codes
_INDEXING = {"ArgMax", "ArgMin", *SHAPE_READERS}  # they give the same result for codes as for values


@dataclass(frozen=True)
class _Grid:
    scale: gs.Tensor
    zero: gs.Tensor | None

    @property
    def inputs(self) -> list[gs.Tensor]:
        return [self.scale] if self.zero is None else [self.scale, self.zero]


def to_qdq(proto: onnx.ModelProto) -> onnx.ModelProto:
    """The equivalent model in which only DequantizeLinear nodes read a QuantizeLinear. `proto` is not changed.

    Each float operator keeps the name of the node that it stands for, and its quantizer is `<name>_QuantizeLinear`.
    A model that has this form already, as a float model does, is returned itself.
    """
    in_functions = any(_is_quantized(node.op_type) for function in proto.functions for node in all_nodes(function))
    flat = onnx.inliner.inline_local_functions(proto) if in_functions else proto
    _check_form(flat)
    if _is_qdq(flat):
        return flat
    lifter = _Lifter(Editor(_with_per_channel_opset(flat)))
    for node in list(lifter.editor.graph.nodes):
        if node.op in _FUSED:
            lifter.lift_fused(node)
        elif node.op != "DequantizeLinear" and any(map(_quantizer_of, node.inputs)):
            lifter.lift_reader(node)
    lifted = lifter.editor.finish()
    lifted.functions.extend([] if lifted.functions else lifter.editor.original.functions)
    return lifted


def _is_quantized(op: str) -> bool:
    return op in _PAIR or op in _FUSED or op.startswith(_UNLIFTABLE + _UNLIFTABLE_PRODUCTS)


def _refusal(op: str, name: str, reason: str) -> ModelError:
    return ModelError(
        f"The model's quantizers cannot be edited, because its {op} node '{name}' {reason}. Quantize the float model "
        "statically instead, with onnxruntime.quantization.quantize_static and quant_format=QuantFormat.QDQ."
    )


def _check_form(proto: onnx.ModelProto) -> None:
    nodes = proto.graph.node
    for node in nodes:
        if _is_quantized(node.op_type) and node.op_type not in _PAIR and node.op_type not in _FUSED:
            raise _refusal(node.op_type, name_of(node), "has no form with QuantizeLinear and DequantizeLinear")
    codes = {node.output[0] for node in nodes if _is_quantized(node.op_type) and node.op_type != "DequantizeLinear"}
    for node in nodes:
        for inner in (inner for body in subgraphs(node) for inner in all_nodes(body)):
            if _is_quantized(inner.op_type) or not codes.isdisjoint(inner.input):
                raise _refusal(inner.op_type, name_of(inner), f"is quantized inside a subgraph of {node.op_type}")


def _is_qdq(proto: onnx.ModelProto) -> bool:
    codes = {node.output[0] for node in proto.graph.node if node.op_type == "QuantizeLinear"}
    others = (node for node in proto.graph.node if node.op_type != "DequantizeLinear")
    return not any(node.op_type in _FUSED or not codes.isdisjoint(node.input) for node in others)


def _with_per_channel_opset(proto: onnx.ModelProto) -> onnx.ModelProto:
    opset = next((entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")), PER_CHANNEL_OPSET)
    if opset >= PER_CHANNEL_OPSET:
        return proto
    flat = onnx.inliner.inline_local_functions(proto) if proto.functions else proto  # the converter drops functions
    try:
        raised = onnx.version_converter.convert_version(flat, PER_CHANNEL_OPSET)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as cause:
        raise ModelError(
            f"The model cannot be converted from opset {opset} to {PER_CHANNEL_OPSET}: {cause}. "
            f"Export the float model with opset {PER_CHANNEL_OPSET} or later, and quantize it statically again."
        ) from cause
    for value, declared in zip(raised.graph.output, proto.graph.output, strict=True):
        value.CopyFrom(declared)  # the converter writes the shapes that it inferred
    return raised


def _quantizer_of(tensor: gs.Tensor) -> gs.Node | None:
    node = producer(tensor)
    return node if node is not None and node.op == "QuantizeLinear" else None


def _optional(node: gs.Node, position: int | None) -> gs.Tensor | None:
    is_given = position is not None and position < len(node.inputs) and node.inputs[position].name
    return node.inputs[position] if is_given else None


def _grid_at(node: gs.Node, position: int) -> _Grid:
    return _Grid(node.inputs[position], _optional(node, position + 1))


def _size(tensor: gs.Tensor) -> int:
    """The number of values in a scale or a zero point. One that is computed counts as a scalar."""
    values = stored_values(tensor)
    if values is not None:
        return values.size
    return int(np.prod(tensor.shape)) if isinstance(tensor, gs.Constant) else 1


def _weight_axis(node: gs.Node) -> int:
    """The axis of the second operand that runs over the output's channels."""
    if node.op == "QLinearConv":
        return 0
    if node.op == "QGemm":
        return 0 if node.attrs.get("transB") else 1
    shape = node.inputs[3].shape
    return len(shape) - 1 if shape else -1


class _Lifter:
    """Changes nodes in place. They must come in topological order, so that all codes come from a QuantizeLinear."""

    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self.names = {node.name for node in editor.graph.nodes}
        self.dequantized: dict[tuple[object, ...], gs.Tensor] = {}

    def lift_fused(self, node: gs.Node) -> None:
        form = _FUSED[node.op]
        node.name = node_name(node)
        if node.attrs.pop("channels_last", 0):
            raise _refusal(node.op, node.name, "was rearranged for one CPU by ONNX Runtime's optimiser")
        operands = [
            self._dequantize(node.inputs[at], _grid_at(node, at + 1), _weight_axis(node) if at == 3 else 1)
            for at in range(len(node.inputs))[form.operands]
        ]
        if (bias := _optional(node, form.bias)) is not None:
            operands.append(self._dequantize(bias, self._bias_grid(node), 0 if len(bias.shape or [0]) == 1 else -1))
        if _optional(node, form.output_scale) is not None:  # without one, a QGemm gives floats
            self._quantize(node, 0, self._output_grid(node, form))
        node.op, node.domain, node.inputs = form.op, None, operands
        if form.op == "Softmax" and node.attrs.pop("opset", 13) < 13 and node.attrs.get("axis", -1) != -1:
            self._flatten_around(node)

    def lift_reader(self, node: gs.Node) -> None:
        """Make a standard operator that reads codes read their values."""
        node.name = node_name(node)
        quantizer = next(filter(None, map(_quantizer_of, node.inputs)))
        grid = _grid_at(quantizer, 1)
        reads_as_data = node.op in _JOINING or (node.op in _MOVING | _INDEXING and _quantizer_of(node.inputs[0]))
        if not reads_as_data or _size(grid.scale) > 1:
            raise _refusal(node.op, node.name, "computes on a quantizer's integer codes")
        positions = list(range(len(node.inputs))) if node.op in _JOINING else [0]
        if node.op == "Pad" and node.attrs.get("mode", "constant") == "constant":
            self._lift_padding(node, grid)
        for position in positions:
            if node.inputs[position].name:
                node.inputs[position] = self._dequantize(node.inputs[position], grid)
        if node.op not in _INDEXING:
            for position in range(len(node.outputs) if node.op == "Split" else 1):
                self._quantize(node, position, grid)

    def _lift_padding(self, node: gs.Node, grid: _Grid) -> None:
        """Turn the code that a Pad fills with into its value. The default, code 0, is seldom the value 0."""
        fill = _optional(node, 2)
        parts = [np.array(0) if part is None else stored_values(part) for part in (fill, grid.zero, grid.scale)]
        code, zero, scale = parts
        if code is None or zero is None or scale is None:
            raise _refusal(node.op, node.name, "fills with a code that is not a constant")
        value = np.array((code.item() - zero.item()) * scale.item(), scale.dtype)
        node.inputs = [*node.inputs[:2], self.editor.constant(value), *node.inputs[3:]]

    def _flatten_around(self, softmax: gs.Node) -> None:
        """Before opset 13, a Softmax ran over its axis and all later ones together."""
        source, result = softmax.inputs[0], softmax.outputs[0]
        softmax.inputs = [self.editor.add("Flatten", source, axis=softmax.attrs["axis"])]
        softmax.outputs = [rows := self.editor.variable("Softmax")]
        softmax.attrs["axis"] = -1
        self.editor.add("Reshape", rows, self.editor.add("Shape", source), into=result)

    def _bias_grid(self, node: gs.Node) -> _Grid:
        alpha = np.float32(node.attrs.get("alpha", 1))  # a QGemm multiplies its bias by alpha too
        input_scale, weight_scale = stored_values(node.inputs[1]), stored_values(node.inputs[4])
        if input_scale is None or weight_scale is None:  # in an external file; ONNX Runtime folds these nodes
            scaled = self.editor.add("Mul", node.inputs[1], np.array(alpha))
            zeros = np.zeros(node.inputs[4].shape or (), np.int32)
            return _Grid(self.editor.add("Mul", scaled, node.inputs[4]), self.editor.constant(zeros))
        scale = np.asarray(alpha * input_scale * weight_scale).squeeze()
        return _Grid(self.editor.constant(scale), self.editor.constant(np.zeros(scale.shape, np.int32)))

    def _output_grid(self, node: gs.Node, form: _Form) -> _Grid:
        """Without a zero point, a fused operator keeps its input's type, but a QuantizeLinear would write uint8."""
        grid = _grid_at(node, form.output_scale)
        if grid.zero is not None:
            return grid
        codes = node.inputs[form.operands.start]
        quantizer = _quantizer_of(codes)
        typed = codes if quantizer is None else _optional(quantizer, 2)
        dtype = np.uint8 if typed is None or typed.dtype is None else typed.dtype
        return _Grid(grid.scale, self.editor.constant(np.zeros((), dtype)))

    def _dequantize(self, codes: gs.Tensor, grid: _Grid, axis: int = 1) -> gs.Tensor:
        channels = _size(grid.scale)
        key = (codes.name, *(part.name for part in grid.inputs), axis if channels > 1 else None)
        if key in self.dequantized:
            return self.dequantized[key]
        zero = None if grid.zero is None else stored_values(grid.zero)
        if zero is not None and zero.size < channels:  # a fused operator allows one zero point for many scales
            grid = _Grid(grid.scale, self.editor.constant(np.full(channels, zero.item(), zero.dtype)))
        values = self.dequantized[key] = self.editor.variable("DequantizeLinear")
        attrs = {"axis": axis} if channels > 1 else {}
        name = self._free(f"{codes.name}_DequantizeLinear")
        self.editor.graph.nodes.append(gs.Node("DequantizeLinear", name, attrs, [codes, *grid.inputs], [values]))
        return values

    def _quantize(self, node: gs.Node, position: int, grid: _Grid) -> None:
        """The tensor of codes keeps its name, and a new QuantizeLinear writes it."""
        codes = node.outputs[position]
        node.outputs[position] = values = self.editor.variable(node.op.removeprefix("QLinear"))
        name = self._free(f"{node.name}_QuantizeLinear")
        self.editor.graph.nodes.append(gs.Node("QuantizeLinear", name, {}, [values, *grid.inputs], [codes]))

    def _free(self, wanted: str) -> str:
        name, number = wanted, 0
        while name in self.names:
            number += 1
            name = f"{wanted}_{number}"
        self.names.add(name)
        return name
