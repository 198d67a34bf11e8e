"""The types in which quantizers store their codes."""

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from dfonnx.graph.editor import Editor, stored_values
from dfonnx.graph.edits.weights import weight_tensors

# The lowest and the highest code of each type, by its name in NumPy.
RANGES: dict[str, tuple[float, float]] = {
    **{f"int{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (2, 4, 8, 16, 32)},
    **{f"uint{bits}": (0, 2**bits - 1) for bits in (2, 4, 8, 16)},
    "float4_e2m1fn": (-6, 6),
    "float8_e4m3fn": (-448, 448),
    "float8_e4m3fnuz": (-240, 240),
    "float8_e5m2": (-57344, 57344),
    "float8_e5m2fnuz": (-57344, 57344),
}
FEW_BITS = {"int2", "uint2", "int4", "uint4"}
# Few operators take these, and ONNX Runtime cannot hand them to NumPy.
NARROW = {*FEW_BITS, "bfloat16", *(name for name in RANGES if name.startswith("float"))}

# Their result has the type of their first input.
_KEEPING = {"Identity", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Pad", "MaxPool", "Concat"}
_CODERS = ("QuantizeLinear", "DequantizeLinear")


def code_types(editor: Editor) -> dict[str, str]:
    """The type of each tensor that a quantizer or a Cast writes, and of those that keep it, where the graph tells."""
    types: dict[str, str] = {}
    for node in editor.graph.nodes:
        found = None
        if node.op == "QuantizeLinear":
            found = _quantized_type(node, types)
        elif node.op == "Cast":
            found = _type_name(node.attrs.get("to"))
        elif node.op in _KEEPING or node.op.startswith("QLinear"):
            found = types.get(node.inputs[0].name)
        if found:
            types[node.outputs[0].name] = found
    return types


def has_narrow_weights(proto: onnx.ModelProto) -> bool:
    """Whether some are stored in under 8 bits."""
    packed = (node for node in proto.graph.node if node.op_type in ("MatMulNBits", "MatMulBnb4"))
    bits = (next((each.i for each in node.attribute if each.name == "bits"), 4) for node in packed)
    stored = weight_tensors(proto)
    coders = (node for node in proto.graph.node if node.op_type in _CODERS and node.input[0] in stored)
    types = {_type_name(stored[name].data_type) for node in coders for name in node.input if name in stored}
    return min(bits, default=8) < 8 or not FEW_BITS.isdisjoint(types)


def _quantized_type(node: gs.Node, types: dict[str, str]) -> str | None:
    if len(node.inputs) < 3 or not node.inputs[2].name:
        return _type_name(node.attrs.get("output_dtype")) or "uint8"
    zero = node.inputs[2]
    if isinstance(zero, gs.Constant):  # asked without its values, which may lie in an external file
        return _type_name(zero.dtype) if isinstance(zero.dtype, int) else np.dtype(zero.dtype).name
    values = stored_values(zero)
    return types.get(zero.name) if values is None else values.dtype.name


def _type_name(number: object) -> str | None:
    if not isinstance(number, int) or number not in onnx.helper.get_all_tensor_dtypes():
        return None
    return str(onnx.helper.tensor_dtype_to_np_dtype(number).name)
