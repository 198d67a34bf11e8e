"""Several edits of one model in one graph. They share all that comes before each edit, so that is computed once.

The edited weights stay constants, so ONNX Runtime fuses and lays out each branch as it would the whole edited model.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dfonnx.graph.model import all_nodes, subgraphs
from dfonnx.graph.tracing import live_nodes

Port = tuple[str, int]  # an input of a node: the node's first output, and the input's position


@dataclass
class Patch:
    """One edit. It only adds to the graph and redirects readers, so a weight that layers share changes for one."""

    prefix: str  # of every name that it adds
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    weights: list[onnx.TensorProto] = field(default_factory=list)
    ports: dict[Port, str] = field(default_factory=dict)  # what these inputs read instead
    tensors: dict[str, str] = field(default_factory=dict)  # what every reader of these tensors reads instead

    def constant(self, values: np.ndarray) -> str:
        self.weights.append(numpy_helper.from_array(values, f"{self.prefix}/constant{len(self.weights)}"))
        return str(self.weights[-1].name)

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [f"{self.prefix}/{op}{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def copy(self, node: onnx.NodeProto, renamed: dict[str, str]) -> onnx.NodeProto:
        """Add a twin of the node that reads the `renamed` tensors. Its own outputs then join those."""
        self.nodes.append(_twin(node, renamed, f"{self.prefix}/copy{len(self.nodes)}"))
        return self.nodes[-1]


def branched(
    proto: onnx.ModelProto, patches: Sequence[Patch], outputs: Sequence[str]
) -> tuple[onnx.ModelProto, list[list[str]]]:
    """A model that gives these outputs under each patch, and their names for each. The nodes must be sorted."""
    model = onnx.ModelProto()
    model.CopyFrom(proto)
    nodes = [(node, set(_reads(node))) for node in proto.graph.node]
    ends = []
    for patch in patches:
        model.graph.node.extend(patch.nodes)
        model.graph.initializer.extend(patch.weights)
        renamed, rewired = dict(patch.tensors), {name for name, _ in patch.ports}
        for node, reads in nodes:
            if node.output[0] in rewired or not reads.isdisjoint(renamed):
                twin = _twin(node, renamed, patch.prefix)
                for position, name in enumerate(twin.input):
                    twin.input[position] = patch.ports.get((node.output[0], position), name)
                model.graph.node.append(twin)
        ends.append([renamed.get(name, name) for name in outputs])
    wanted = dict.fromkeys(name for names in ends for name in names)
    needed = live_nodes(model, wanted)
    del model.graph.node[:], model.graph.output[:]
    model.graph.node.extend(needed)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted)
    return model, ends


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for body in subgraphs(node):
        yield from (name for inner in all_nodes(body) for name in inner.input)


def _twin(node: onnx.NodeProto, renamed: dict[str, str], prefix: str) -> onnx.NodeProto:
    twin = onnx.NodeProto()
    twin.CopyFrom(node)
    _redirect(twin, renamed)
    twin.name = f"{prefix}/{node.output[0]}"
    for position, name in enumerate(node.output):
        if name:
            twin.output[position] = renamed[name] = f"{prefix}/{name}"
    return twin


def _redirect(node: onnx.NodeProto, renamed: Mapping[str, str]) -> None:
    node.input[:] = [renamed.get(name, name) for name in node.input]
    for body in subgraphs(node):
        for inner in body.node:
            _redirect(inner, renamed)
