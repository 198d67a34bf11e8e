"""Running some nodes of a float16 graph in float32."""

from collections.abc import Collection

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from dfonnx.errors import ModelError, suggest
from dfonnx.graph.editor import Editor, node_name, stored_values, used_names
from dfonnx.graph.passes.half import half_tensors, uses_half

FLOAT, FLOAT16 = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16


def keep_in_float32(proto: onnx.ModelProto, overflowing: Collection[str]) -> tuple[onnx.ModelProto, list[str]]:
    """A model in which the nodes that make or read these float16 tensors run in float32, and those nodes' names.

    `proto` is not changed. The graph's inputs and outputs keep their types, so a float16 output can still overflow.
    So can a tensor that an If, a Loop or a Scan reads, because their subgraphs are left as they are.
    """
    if not overflowing:
        return proto, []
    editor = Editor(proto)
    for name in overflowing:
        if name not in editor.tensors:
            raise ModelError(f"The model's main graph has no tensor '{name}'. {suggest(name, editor.tensors)}")
    wanted = set(overflowing)
    half = half_tensors(editor) | wanted
    nodes = [node for node in editor.graph.nodes if _touches(node, wanted) and not _is_container(node)]
    names = [node_name(node) for node in nodes]
    taken = {node.name for node in editor.graph.nodes}
    twins: dict[str, gs.Tensor] = {}  # the float32 tensor that stands for each float16 one
    made: list[gs.Tensor] = []
    for node, name in zip(nodes, names, strict=True):
        node.name = name if name not in taken else node.name
        for position, tensor in enumerate(node.inputs):
            if tensor.name in half:
                if tensor.name not in twins:
                    twins[tensor.name] = _widened(editor, tensor)
                node.inputs[position] = twins[tensor.name]
        for position, tensor in enumerate(node.outputs):
            if tensor.name in half:
                node.outputs[position] = twins[tensor.name] = editor.variable(node.op)
                made.append(tensor)
        _widen_attributes(node, twins.values())
    still_read = {tensor.name for tensor in editor.graph.outputs}.union(*map(used_names, editor.graph.nodes))
    for tensor in made:
        if tensor.name in still_read:
            editor.add("Cast", twins[tensor.name], to=FLOAT16, into=tensor)
    return editor.finish(), names


def all_in_float32(proto: onnx.ModelProto) -> onnx.ModelProto:
    return keep_in_float32(proto, half_tensors(Editor(proto)))[0] if uses_half(proto) else proto


def _touches(node: gs.Node, names: set[str]) -> bool:
    return any(tensor.name in names for tensor in (*node.inputs, *node.outputs))


def _is_container(node: gs.Node) -> bool:
    """Whether the node's types are tied to a subgraph's or to a sequence's."""
    return "Sequence" in node.op or any(isinstance(attribute, gs.Graph) for attribute in node.attrs.values())


def _widened(editor: Editor, tensor: gs.Tensor) -> gs.Tensor:
    values = stored_values(tensor) if isinstance(tensor, gs.Constant) else None
    return editor.add("Cast", tensor, to=FLOAT) if values is None else editor.constant(values.astype(np.float32))


def _widen_attributes(node: gs.Node, wide: Collection[gs.Tensor]) -> None:
    """Some operators take their result's type from an attribute, and not from an input."""
    for key in ("to", "dtype", "output_dtype"):
        if node.attrs.get(key) == FLOAT16:
            node.attrs[key] = FLOAT
    value = node.attrs.get("value")
    if isinstance(value, gs.Constant) and value.dtype == np.float16:
        node.attrs["value"] = gs.Constant(value.name, value.values.astype(np.float32))
    if node.op == "Cast" and node.attrs["to"] == FLOAT and any(node.inputs[0] is tensor for tensor in wide):
        node.op, node.attrs = "Identity", {}
