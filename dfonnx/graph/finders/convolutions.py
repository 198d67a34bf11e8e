"""Convolutions, numbered the same way whoever exported the model."""

from collections.abc import Sequence
from dataclasses import replace

import onnx_graphsurgeon as gs

from dfonnx.errors import some
from dfonnx.graph.editor import Editor, node_name, used_names
from dfonnx.graph.finders.finder import Found, Layer, Request
from dfonnx.graph.finders.measuring import Measured, quantizer_codes
from dfonnx.graph.operators import CONVOLUTIONS, is_convolution
from dfonnx.graph.passes.flatten import hidden_convolutions
from dfonnx.graph.taps import ELEMENTWISE, Tap, Walker

KIND = "conv"


def tensors(request: Request) -> set[str]:
    """Those that the walk from a convolution to its tap may pass."""
    nodes = [node for node in request.nodes if node.op in ELEMENTWISE or node.op in CONVOLUTIONS]
    return {tensor.name for node in nodes for tensor in (*node.inputs, node.outputs[0]) if tensor.name}


def find(request: Request, measured: Measured, earlier: Sequence[Layer]) -> Found:
    editor, shapes = request.editor, measured.shapes
    candidates = [node for node in request.nodes if node.op in CONVOLUTIONS and node.domain != "com.microsoft.nchwc"]
    # A convolution over crops or frames has another first axis than the inputs', so its maps belong to no one input.
    convolutions = [node for node in candidates if shapes[node.outputs[0].name][0] == request.batch]
    depths = _depths(editor, convolutions)
    convolutions.sort(key=lambda node: (depths[id(node)], shapes[_weight(node)], editor.file_order[id(node)]))
    numbers = {id(node): index for index, node in enumerate(convolutions, len(earlier))}
    walker = Walker(editor, request.varying, shapes)
    layers = []
    for node in convolutions:
        entry, tap = _ends(node, measured)
        if not request.raw:
            tap = walker.walk(tap)
        elif node.op == "ConvInteger":
            tap = _rescaled(node, tap)
        layer = Layer(
            numbers[id(node)],
            node_name(node),
            node.op,
            measured.sized(tap),
            entry=entry,
            weight=_weight(node),
            weight_shape=shapes[_weight(node)],
            kind=KIND,
            nodes=frozenset([node_name(node)]),
        )
        layers.append(layer)
    missed = [node_name(node) for node in editor.graph.nodes if is_convolution(node.op) and id(node) not in numbers]
    return Found(layers, _warnings(missed, hidden_convolutions(editor.original)))


def _weight(node: gs.Node) -> str:
    return str(node.inputs[CONVOLUTIONS[node.op]].name)


def _ends(node: gs.Node, measured: Measured) -> tuple[Tap, Tap]:
    """Taps on what the convolution reads, and on what it writes."""
    source, result = node.inputs[0], node.outputs[0]
    channel_axis = -1 if node.attrs.get("channels_last") else 1
    if node.op == "QLinearConv":
        source_codes, result_codes = node.inputs[1:3], node.inputs[6:8]
    else:
        source_codes, result_codes = quantizer_codes(source), ()
    return measured.tap(source.name, source_codes, channel_axis), measured.tap(result.name, result_codes, channel_axis)


def _depths(editor: Editor, convolutions: list[gs.Node]) -> dict[int, int]:
    """Each convolution's longest chain of convolutions from the input."""
    known = {id(node) for node in convolutions}
    chains, depths = dict[str, int](), {}
    for node in editor.graph.nodes:
        depth = max((chains.get(name, 0) for name in used_names(node)), default=0)
        if id(node) in known:
            depth = depths[id(node)] = depth + 1
        chains |= {tensor.name: depth for tensor in node.outputs if tensor.name}
    return depths


def _rescaled(node: gs.Node, start: Tap) -> Tap:
    """ConvInteger's sums are in real units only after the Cast and the Mul that follow."""
    for op in ("Cast", "Mul"):
        readers = node.outputs[0].outputs
        if len(readers) != 1 or readers[0].op != op:
            return start
        node = readers[0]
    return replace(start, tensor=node.outputs[0].name)


def _warnings(missed: list[str], hidden: dict[str, list[str]]) -> list[str]:
    reasons = {"of an unknown kind, or without one map for each image": missed}
    for op, names in hidden.items():
        reasons["in an If branch that does not run" if op == "If" else f"inside a {op}"] = names
    return [f"Convolutions not exposed, {reason}: {some(names, 50)}." for reason, names in reasons.items() if names]
