"""How to convert a model that ONNX Runtime cannot run as it is."""

import onnx

from dfonnx.errors import some
from dfonnx.graph.model import all_nodes

OLDEST_OPSET = 7
_STANDARD = ("", "ai.onnx")
_BUILT_IN = ("ai.onnx.ml", "ai.onnx.preview", "com.microsoft", "com.ms.")
_QONNX = ("qonnx.", "finn.", "onnx.brevitas")


def conversion_advice(proto: onnx.ModelProto) -> str | None:
    """The remedy, if the graph shows a reason why it would not run. Some such models do run, so this refuses none."""
    foreign = _foreign_operators(proto)
    if foreign:
        names = some(f"{domain}:{op}" for domain, op in foreign)
        cause = f"It uses custom operators, which ONNX Runtime lacks ({names})."
        if any(domain.startswith(_QONNX) for domain, _ in foreign):
            return (
                f"{cause} This is a QONNX model: convert it to standard operators with qonnx's QuantToQCDQ "
                "transformation, or export it with Brevitas's export_onnx_qcdq."
            )
        return f"{cause} Convert them to standard ONNX operators: export it again without its custom operators."
    opset = next((entry.version for entry in proto.opset_import if entry.domain in _STANDARD), OLDEST_OPSET)
    if opset < OLDEST_OPSET:
        return (
            f"It has opset {opset}, and ONNX Runtime supports {OLDEST_OPSET} and later. Convert it in Python: "
            "onnx.save(onnx.version_converter.convert_version(onnx.load('old.onnx'), 13), 'new.onnx')."
        )
    return None


def _foreign_operators(proto: onnx.ModelProto) -> list[tuple[str, str]]:
    """The domain and name of each operator that neither ONNX Runtime nor the model's own functions define."""
    used = {(node.domain, node.op_type) for body in (proto.graph, *proto.functions) for node in all_nodes(body)}
    used -= {(function.domain, function.name) for function in proto.functions}
    return sorted((domain, op) for domain, op in used if domain not in _STANDARD and not domain.startswith(_BUILT_IN))
