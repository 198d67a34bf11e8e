"""Following a graph backwards from its outputs."""

from collections.abc import Collection, Iterable

import onnx

from dfonnx.graph.model import all_nodes, subgraphs

# Operators that change a tensor's shape or type, and not what it means.
PASSING = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast", "QuantizeLinear", "DequantizeLinear"}


def name_of(node: onnx.NodeProto) -> str:
    return node.name or node.output[0]


def makers(proto: onnx.ModelProto) -> dict[str, onnx.NodeProto]:
    """The node of the main graph that writes each tensor."""
    return {name: node for node in proto.graph.node for name in node.output if name}


def live_nodes(proto: onnx.ModelProto, outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """The nodes of the main graph that these outputs depend on, in the file's order."""
    made_by, waiting, seen = makers(proto), list(outputs), set()
    while waiting:
        name = waiting.pop()
        if name in made_by and name not in seen:
            seen.add(name)
            node = made_by[name]
            waiting += node.input
            waiting += [read for body in subgraphs(node) for inner in all_nodes(body) for read in inner.input]
    return [node for node in proto.graph.node if not seen.isdisjoint(node.output)]


def source_of(made_by: dict[str, onnx.NodeProto], tensor: str, past: Collection[str] = ()) -> onnx.NodeProto | None:
    """The node that gives a tensor its meaning, such as a Softmax behind a Reshape."""
    while tensor in made_by and made_by[tensor].op_type in (*PASSING, *past):
        tensor = made_by[tensor].input[0]
    return made_by.get(tensor)
