"""Finding the nodes that x86 computes as uint8 activations times int8 weights."""

from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from dfonnx.graph.codes import code_types
from dfonnx.graph.editor import Editor, producer, stored_values
from dfonnx.graph.operators import OPERANDS

# ConvInteger multiplies with its operands swapped, and so adds uint8 by int8 products in 32 bits.
_SATURATING = {op for op, each in OPERANDS.items() if each.zero and op != "ConvInteger"}
# ONNX Runtime moves a quantizer across these, to fuse it with a node on their other side.
_MOVING = {"Identity", "MaxPool", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice"}


@dataclass(frozen=True)
class Product:
    """A convolution or a matrix product with stored int8 weights."""

    node: gs.Node
    codes: gs.Tensor  # of the activations
    zero: gs.Tensor | None  # their zero point, which dynamic quantization computes
    weights: np.ndarray
    weight_zero: np.ndarray  # one value, or one for each output


def signed_products(editor: Editor, folder: str | None) -> list[Product]:
    """In the graph's order. Where a node's codes are not a tensor yet, a quantizer that writes them is added."""
    types = code_types(editor)
    for node in editor.graph.nodes:
        if node.op == "DynamicQuantizeLinear":
            types |= {node.outputs[0].name: "uint8", node.outputs[2].name: "uint8"}
    found = [
        _integer_form(node, types, folder) if node.op in _SATURATING else _qdq_form(editor, node, types, folder)
        for node in list(editor.graph.nodes)
        if node.op in (*_SATURATING, "Conv", "Gemm", "MatMul")
    ]
    return [product for product in found if product]


def _integer_form(node: gs.Node, types: dict[str, str], folder: str | None) -> Product | None:
    places = OPERANDS[node.op]
    zero, weights, weight_zero = (_operand(node, at or 0) for at in (places.zero, places.weight, places.weight_zero))
    # These operators keep int8 activations, and the kernels for those add in 32 bits.
    if _code_type(node.inputs[0], zero, types, folder) != "uint8":
        return None
    return _product(node, node.inputs[0], zero, weights, weight_zero, folder)


def _qdq_form(editor: Editor, node: gs.Node, types: dict[str, str], folder: str | None) -> Product | None:
    source, stored = producer(node.inputs[0]), producer(node.inputs[1])
    while source is not None and source.op in _MOVING:
        source = producer(source.inputs[0])
    if source is None or stored is None or not source.op == stored.op == "DequantizeLinear":
        return None
    if node.op == "Conv" and not _is_quantized_again(node):
        return None  # only a matrix product has an integer kernel with a float result
    codes, zero, scale = source.inputs[0], _operand(source, 2), _values(source.inputs[1], folder)
    if _code_type(codes, zero, types, folder) not in ("uint8", "int8") or scale is None or scale.size > 1:
        return None
    if stored.attrs.get("block_size"):
        return None
    if source is not producer(node.inputs[0]):
        codes = editor.add("QuantizeLinear", node.inputs[0], *source.inputs[1:])
    return _product(node, codes, zero, stored.inputs[0], _operand(stored, 2), folder)


def _product(
    node: gs.Node,
    codes: gs.Tensor,
    zero: gs.Tensor | None,
    weights: gs.Tensor | None,
    weight_zero: gs.Tensor | None,
    folder: str | None,
) -> Product | None:
    values = _values(weights, folder)
    offset = np.zeros((), np.int8) if weight_zero is None else _values(weight_zero, folder)
    if values is None or offset is None or values.dtype != np.int8 or not values.size:
        return None
    is_supported = values.ndim > 2 if "Conv" in node.op else values.ndim == 2
    return Product(node, codes, zero, values, offset) if is_supported else None


def _is_quantized_again(node: gs.Node) -> bool:
    readers = node.outputs[0].outputs
    return bool(readers) and all(
        reader.op == "QuantizeLinear" or (reader.op in (*_MOVING, "Relu", "Clip") and _is_quantized_again(reader))
        for reader in readers
    )


def _operand(node: gs.Node, at: int) -> gs.Tensor | None:
    return node.inputs[at] if len(node.inputs) > at and node.inputs[at].name else None


def _code_type(codes: gs.Tensor, zero: gs.Tensor | None, types: dict[str, str], folder: str | None) -> str | None:
    if (values := _values(zero, folder)) is not None:
        return str(values.dtype.name)
    declared = codes.dtype.name if isinstance(codes.dtype, np.dtype) else None
    return types.get(codes.name) or (zero and types.get(zero.name)) or declared


def _values(tensor: gs.Tensor | None, folder: str | None) -> np.ndarray | None:
    """A constant's values, even if they lie in an external file, or are stored as floats behind a quantizer."""
    if tensor is None:
        return None
    if (node := producer(tensor)) is not None and node.op == "QuantizeLinear":
        return _quantized(node, folder)
    return stored_values(tensor, folder)


def _quantized(node: gs.Node, folder: str | None) -> np.ndarray | None:
    """The int8 codes of constant weights, as an export from quantization-aware training computes them."""
    values, scale, zero = (_values(_operand(node, at), folder) for at in range(3))
    if values is None or scale is None or zero is None or zero.dtype != np.int8 or scale.ndim > 1:
        return None
    shape = [1] * values.ndim
    if scale.size > 1:
        shape[node.attrs.get("axis", 1)] = -1
    return np.asarray(np.clip(np.rint(values / scale.reshape(shape)) + zero.reshape(shape), -128, 127), np.int8)
