"""Bringing hidden layers into the main graph: from functions, from If branches and from fused operators."""

from collections.abc import Callable

import numpy as np
import onnx
import onnx.inliner
import onnx_graphsurgeon as gs

from dfonnx.graph.editor import Editor, node_name, with_outputs
from dfonnx.graph.model import all_nodes, subgraphs
from dfonnx.graph.operators import is_convolution

# Runs a model on a sample image, and returns the named outputs.
Probe = Callable[[onnx.ModelProto, list[str]], list[np.ndarray]]

# Each operator's norm, and the position of the bias that it adds to the sum.
_FUSED = {
    "SkipLayerNormalization": ("LayerNormalization", 4),
    "SkipSimplifiedLayerNormalization": ("SimplifiedLayerNormalization", 3),
}
_EPSILON = 1e-12  # their default, which is not the norms' own
_SUM = 3  # its position among the outputs


def flatten(proto: onnx.ModelProto, probe: Probe) -> onnx.ModelProto:
    """An equivalent model. Of each If, the branch that the probe takes now runs in the main graph, for every input."""
    if proto.functions:
        proto = onnx.inliner.inline_local_functions(proto)
    settled: set[str] = set()
    while (position := _next_if(proto, settled)) is not None:
        node = proto.graph.node[position]
        settled.add(node.output[0])
        (condition,) = probe(with_outputs(proto, [node.input[0]]), [node.input[0]])
        proto = _hoist(proto, position, "then_branch" if condition.all() else "else_branch", f"if{len(settled)}/")
    proto = split_skip_norms(proto)
    return _unfuse(proto) if any(node.op_type == "FusedConv" for node in proto.graph.node) else proto


def hidden_convolutions(proto: onnx.ModelProto) -> dict[str, list[str]]:
    """The names of the convolutions inside subgraphs, by the operator that holds them."""
    hidden: dict[str, list[str]] = {}
    for node in proto.graph.node:
        for inner in (inner for body in subgraphs(node) for inner in all_nodes(body)):
            if is_convolution(inner.op_type):
                hidden.setdefault(node.op_type, []).append(inner.name or inner.output[0])
    return hidden


def _next_if(proto: onnx.ModelProto, settled: set[str]) -> int | None:
    for position, node in enumerate(proto.graph.node):
        inside = (inner.op_type for body in subgraphs(node) for inner in all_nodes(body))
        if node.op_type == "If" and node.output[0] not in settled and any(map(is_convolution, inside)):
            return position
    return None


def _hoist(original: onnx.ModelProto, position: int, side: str, prefix: str) -> onnx.ModelProto:
    """The If stays and picks between the branches' results, so the outputs hold for inputs that take the other."""
    proto = onnx.ModelProto()
    proto.CopyFrom(original)
    branch = next(attribute.g for attribute in proto.graph.node[position].attribute if attribute.name == side)
    # Sibling branches may reuse names, which the main graph may not.
    own = {name for node in branch.node for name in node.output if name} | {w.name for w in branch.initializer}
    for node in all_nodes(branch):
        for names in (node.input, node.output):
            names[:] = [prefix + name if name in own else name for name in names]
    for weight in branch.initializer:
        weight.name = prefix + weight.name
    proto.ir_version = max(proto.ir_version, 4)
    proto.graph.initializer.extend(branch.initializer)
    for offset, node in enumerate(branch.node):
        proto.graph.node.insert(position + offset, node)
    for field in (branch.node, branch.initializer, branch.value_info):
        del field[:]
    for number, value in enumerate(branch.output):
        source, value.name = prefix * (value.name in own) + value.name, f"{prefix}result{number}"
        branch.node.append(onnx.helper.make_node("Identity", [source], [value.name]))
    return proto


def _unfuse(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Split each FusedConv into its Conv, its residual Add and its activation, so that one tap rule serves all."""
    editor = Editor(proto)
    for node in [node for node in editor.graph.nodes if node.op == "FusedConv"]:
        activation, numbers = node.attrs.pop("activation", "Identity"), node.attrs.pop("activation_params", [])
        result, residual = node.outputs[0], [tensor for tensor in node.inputs[3:] if tensor.name]
        node.name = node.name or result.name
        node.op, node.domain, node.inputs = "Conv", None, [tensor for tensor in node.inputs[:3] if tensor.name]
        node.outputs = [tensor := editor.variable("Conv")]
        if residual:
            tensor = editor.add("Add", tensor, residual[0])
        if activation == "Clip" and editor.opset >= 11:
            limits = [np.array(number, node.inputs[1].dtype or np.float32) for number in numbers]
            editor.add("Clip", tensor, *limits, into=result)
        else:
            names = ("min", "max") if activation == "Clip" else ("alpha", "beta")
            editor.add(activation, tensor, into=result, **dict(zip(names, numbers, strict=False)))
    return editor.finish()


def split_skip_norms(proto: onnx.ModelProto) -> onnx.ModelProto:
    if not any(node.op_type in _FUSED for node in proto.graph.node):
        return proto
    editor = Editor(proto)
    for node in [node for node in editor.graph.nodes if node.op in _FUSED]:
        name, (norm, at) = node_name(node), _FUSED[node.op]
        inputs, outputs = list(node.inputs), list(node.outputs)
        total = outputs[_SUM] if len(outputs) > _SUM and outputs[_SUM].name else editor.variable("sum")
        term = editor.add("Add", inputs[0], inputs[at]) if len(inputs) > at and inputs[at].name else inputs[0]
        node.op, node.domain, node.name = norm, None, f"{name}/norm"
        node.attrs = {"epsilon": node.attrs.get("epsilon", _EPSILON)}
        node.inputs, node.outputs = [total, *inputs[2:at]], outputs[:1]
        editor.graph.nodes.append(gs.Node("Add", name, inputs=[term, inputs[1]], outputs=[total]))
    return editor.finish()
