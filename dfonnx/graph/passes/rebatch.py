"""Freeing a batch size that the exporter baked in. The caller must verify the result."""

import numpy as np
import onnx

from dfonnx.graph.editor import Editor, stored_values, used_names
from dfonnx.graph.model import operator_names

# Dynamic quantization takes its scale from the whole batch, so batch mates would change the answer.
BATCH_WIDE = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}
# Their results' sizes depend on the values, so rows cannot be told apart by input.
_RAGGED = {"NonMaxSuppression", "NonZero", "Compress", "Unique"}


def rebatch(proto: onnx.ModelProto, image: str, batch: int) -> onnx.ModelProto:
    editor = Editor(proto)
    varying = editor.varying(image)
    for node in editor.graph.nodes:
        shape = stored_values(node.inputs[1]) if node.op == "Reshape" and node.inputs[0].name in varying else None
        if shape is not None and shape.size and shape[0] == batch:
            node.inputs[1] = editor.constant(np.array([0, *shape[1:]]))  # 0 copies the input's own first axis
            node.attrs.pop("allowzero", None)
    freed = editor.finish()
    for value in (*freed.graph.input, *freed.graph.output):
        sides = value.type.tensor_type.shape.dim
        if value.name in varying and sides:
            sides[0].dim_param = "batch"
    return freed


def ragged_outputs(proto: onnx.ModelProto) -> dict[str, int]:
    """The outputs whose number of rows depends on the image, such as detections, and the length of a row."""
    if _RAGGED.isdisjoint(operator_names(proto)):
        return {}
    ragged: set[str] = set()
    for node in Editor(proto).graph.nodes:
        if node.op in _RAGGED | {"If", "Loop"} or not ragged.isdisjoint(used_names(node)):
            ragged.update(tensor.name for tensor in node.outputs if tensor.name)
    declared = {value.name: value.type.tensor_type.shape.dim for value in proto.graph.output if value.name in ragged}
    return {
        name: (sides[-1].dim_value or 1) if sides else 1
        for name, sides in declared.items()
        if not sides
        or not all(side.dim_value for side in sides[len(sides) > 1 :])
        or (len(sides) > 1 and not sides[0].dim_value and sides[-1].dim_value <= 16)
    }


def mixes_batch_mates(proto: onnx.ModelProto, image: str) -> bool:
    """Whether one input's answer can depend on the others in its batch."""
    operators = operator_names(proto)
    if "If" in operators:
        editor = Editor(proto)
        varying = editor.varying(image)
        if any(node.op == "If" and node.inputs[0].name in varying for node in editor.graph.nodes):
            return True
    return not BATCH_WIDE.isdisjoint(operators)
