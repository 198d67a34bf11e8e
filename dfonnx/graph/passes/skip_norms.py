"""Writing ONNX Runtime's fused residual sum and norm as two nodes, so that the sum can be read and overridden."""

from __future__ import annotations

import onnx
import onnx_graphsurgeon as gs

from dfonnx.graph.editor import Editor, node_name

# Each operator's norm, and the position of the bias that it adds to the sum.
_FUSED = {
    "SkipLayerNormalization": ("LayerNormalization", 4),
    "SkipSimplifiedLayerNormalization": ("SimplifiedLayerNormalization", 3),
}
_EPSILON = 1e-12  # their default, which is not the norms' own
_SUM = 3  # its position among the outputs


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
