"""A model opened in graphsurgeon, and written back without the harm that a plain round trip does."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx_graphsurgeon.ir.tensor import LazyValues

from dfonnx.graph.external import read_tensor

gs.logger.G_LOGGER.severity = gs.logger.G_LOGGER.CRITICAL

SHAPE_READERS = {"Shape", "Size"}


class Editor:
    def __init__(self, proto: onnx.ModelProto, *, sorts: bool = True) -> None:
        """Sorting the nodes is half the cost. ONNX Runtime needs none, so a graph that is only run can do without."""
        self.original, self.sorts = proto, sorts
        self.graph = gs.import_onnx(proto)
        self.file_order = {id(node): position for position, node in enumerate(self.graph.nodes)}
        if self.sorts:
            self.graph.toposort()
        self.tensors = dict(self.graph.tensors())
        self.opset = next((entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")), 13)

    def variable(self, hint: str) -> gs.Variable:
        name = self._free(hint)
        self.tensors[name] = gs.Variable(name)
        return self.tensors[name]

    def constant(self, values: np.ndarray) -> gs.Constant:
        name = self._free("constant")
        self.tensors[name] = gs.Constant(name, values)
        return self.tensors[name]

    def add(self, op: str, *inputs: gs.Tensor | np.ndarray, into: gs.Tensor | None = None, **attrs: Any) -> gs.Tensor:
        """Append a node, and return its output."""
        output = self.variable(op) if into is None else into
        operands = [self.constant(entry) if isinstance(entry, np.ndarray) else entry for entry in inputs]
        self.graph.nodes.append(gs.Node(op, attrs=attrs, inputs=operands, outputs=[output]))
        return output

    def publish(self, tensor: gs.Tensor) -> str:
        """Make the tensor an output, under an alias if its own name is taken, and return the output's name."""
        if any(tensor is end for end in (*self.graph.outputs, *self.graph.inputs)) or not tensor.inputs:
            tensor = self.add("Identity", tensor)
        tensor.dtype = tensor.shape = None  # declared shapes are often stale, and ONNX Runtime needs only a name
        self.graph.outputs.append(tensor)
        return str(tensor.name)

    def varying(self, image: str) -> set[str]:
        """The tensors whose values depend on the image's pixels."""
        names = {image}
        for node in self.graph.nodes:
            if node.op not in SHAPE_READERS and not names.isdisjoint(used_names(node)):
                names.update(output.name for output in node.outputs if output.name)
        return names

    def finish(self) -> onnx.ModelProto:
        if self.sorts:
            self.graph.toposort()
        proto = gs.export_onnx(self.graph, do_type_check=False)
        proto.ir_version = max(self.original.ir_version, 4)  # before 4, every weight had to be an input too
        _replace(proto.opset_import, self.original.opset_import)
        _replace(proto.metadata_props, self.original.metadata_props)
        del proto.graph.value_info[:]
        declared = {value.name: value for value in (*self.original.graph.input, *self.original.graph.output)}
        for value in (*proto.graph.input, *proto.graph.output):
            if value.name in declared:
                value.CopyFrom(declared[value.name])  # graphsurgeon corrupts a ZipMap's type
        return proto

    def _free(self, hint: str) -> str:
        number = len(self.tensors)
        while f"dfonnx/{hint}_{number}" in self.tensors:
            number += 1
        return f"dfonnx/{hint}_{number}"


def used_names(node: gs.Node) -> set[str]:
    """The node's inputs, and those of the nodes in its subgraphs."""
    names = {tensor.name for tensor in node.inputs}
    for inner in node.attrs.values():
        if isinstance(inner, gs.Graph):
            names.update(*map(used_names, inner.nodes))
    return names


def node_name(node: gs.Node) -> str:
    return str(node.name or node.outputs[0].name)


def producer(tensor: gs.Tensor) -> gs.Node | None:
    return tensor.inputs[0] if tensor.inputs else None


def stored_values(tensor: gs.Tensor, folder: str | None = None) -> np.ndarray | None:
    """The values of an initializer or a Constant node. None for many that lie outside, without their `folder`."""
    node = producer(tensor)
    if node is not None and node.op == "Constant":
        tensor = next(iter(node.attrs.values()))
        if isinstance(tensor, list | float | int):
            return np.array(tensor)
    if not isinstance(tensor, gs.Constant):
        return None
    # Reading `values` would replace the stored tensor with an array, which is written back wrongly for narrow types.
    stored = tensor._values
    if not isinstance(stored, LazyValues):
        return np.asarray(stored)
    is_external = getattr(stored.tensor, "data_location", None) == onnx.TensorProto.EXTERNAL
    if is_external:
        return read_tensor(stored.tensor, folder) if folder else None
    return np.asarray(stored.load())


def with_outputs(proto: onnx.ModelProto, names: Iterable[str]) -> onnx.ModelProto:
    """A copy whose outputs are these tensors, and nothing else changed."""
    declared = {value.name: value for value in proto.graph.output}
    copy = onnx.ModelProto()
    copy.CopyFrom(proto)
    _replace(copy.graph.output, [declared.get(name) or onnx.ValueInfoProto(name=name) for name in names])
    return copy


def _replace(field: Any, entries: Iterable[Any]) -> None:
    del field[:]
    field.extend(entries)
