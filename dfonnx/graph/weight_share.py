"""How much of a model its layers show."""

import math
from collections.abc import Collection

import onnx_graphsurgeon as gs

from dfonnx.errors import some
from dfonnx.graph.editor import node_name, producer, used_names
from dfonnx.graph.flow import FUSED_ATTENTIONS, Flow
from dfonnx.graph.operators import MATRIX_PRODUCTS, is_convolution

LITTLE = 0.25
_WEIGHTED = {*MATRIX_PRODUCTS, *FUSED_ATTENTIONS, "LSTM", "GRU", "RNN", "Loop", "Scan", "If"}


def coverage_warnings(flow: Flow, covered: Collection[str]) -> list[str]:
    """`covered` names the nodes that belong to a layer."""
    weights = {id(node): _weights(flow, node) for node in flow.nodes if node.op in _WEIGHTED or is_convolution(node.op)}
    hidden: set[str] = set()  # the tensors that more weights follow
    seen, missed, holders = dict[str, int](), dict[str, int](), dict[str, int]()
    for node in reversed(flow.nodes):
        own, is_inner = weights.get(id(node), {}), any(tensor.name in hidden for tensor in node.outputs)
        if own or is_inner:
            hidden |= used_names(node) & flow.data
        if node_name(node) in covered:
            seen |= own
        elif own and (is_inner or node.op not in MATRIX_PRODUCTS):  # the outputs themselves show the last product
            missed |= own
            holders[node_name(node)] = sum(own.values())
    total = sum((missed | seen).values())
    if not total or (share := sum(seen.values()) / total) >= LITTLE:
        return []
    largest = some(sorted(holders, key=lambda name: -holders[name]), 3)
    return [
        f"The layers cover only {share:.0%} of the model's weights. The rest is left out, and most of it is in "
        f"{largest}. Add the tensors after those nodes with --tap-tensor."
    ]


def _weights(flow: Flow, node: gs.Node) -> dict[str, int]:
    """The number of values in each stored matrix or kernel that the node reads."""
    sizes = {}
    for tensor in node.inputs:
        if tensor.name in flow.data:
            continue
        while (maker := producer(tensor)) is not None and maker.inputs:  # it may be cast, dequantized or transposed
            tensor = maker.inputs[0]
        stored = maker.attrs.get("value") if maker is not None else tensor
        if isinstance(stored, gs.Constant) and len(stored.shape) > 1:
            sizes[tensor.name] = math.prod(stored.shape)
    for body in node.attrs.values():
        for inner in body.nodes if isinstance(body, gs.Graph) else ():
            sizes |= _weights(flow, inner) if inner.op in _WEIGHTED or is_convolution(inner.op) else {}
    return sizes
