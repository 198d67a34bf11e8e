"""Running an ONNX graph node by node on PyTorch tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from torch import Tensor

from dfonnx.autograd.limits import kind_of, refusals
from dfonnx.autograd.operators import OPERATORS, as_tensor
from dfonnx.graph.external import read_tensor
from dfonnx.graph.model import all_nodes, subgraphs


class Interpreter:
    def __init__(self, graph: onnx.GraphProto, opset: int, folder: str) -> None:
        """The nodes must be sorted. `stored` holds the graph's initializers and constants, and may be trained."""
        self.graph, self.opset, self.folder = graph, opset, folder
        self.stored = {weight.name: as_tensor(read_tensor(weight, folder)) for weight in graph.initializer}
        for node in graph.node:
            if node.op_type == "Constant":
                self.stored[node.output[0]] = as_tensor(self._value(node.attribute[0]))
        self._plans: dict[tuple[str, ...], list[tuple[onnx.NodeProto, dict[str, Any]]]] = {}

    def needed(self, wanted: Sequence[str]) -> list[onnx.NodeProto]:
        names, nodes = set(wanted), []
        for node in reversed(self.graph.node):
            if node.op_type != "Constant" and not names.isdisjoint(node.output):
                nodes.append(node)
                names.update(node.input, *(inner.input for body in subgraphs(node) for inner in all_nodes(body)))
        return nodes[::-1]

    def unsupported(self, wanted: Sequence[str]) -> list[str]:
        """The operators, and the forms of operators, that `run` refuses for these tensors."""
        nodes = self.needed(wanted)
        bodies = [body for node in nodes for body in subgraphs(node)]
        nodes += [inner for body in bodies for inner in all_nodes(body)]
        read = {*wanted, *(name for node in nodes for name in node.input)}
        read.update(value.name for body in bodies for value in body.output)
        return sorted({refusal for node in nodes for refusal in refusals(node, read)})

    def run(self, inputs: Mapping[str, Tensor], wanted: Sequence[str]) -> list[Tensor]:
        if tuple(wanted) not in self._plans:
            if missing := self.unsupported(wanted):
                raise NotImplementedError(f"it uses {', '.join(missing)}")
            self._plans[tuple(wanted)] = [(node, self._attributes(node)) for node in self.needed(wanted)]
        values = {**inputs, **self.stored}
        for node, attributes in self._plans[tuple(wanted)]:
            operands = [values[name] if name else None for name in node.input]
            while operands and operands[-1] is None:
                operands.pop()
            if node.op_type == "If":
                branch = attributes["then_branch" if operands[0] else "else_branch"]
                results = branch.run(values, [value.name for value in branch.graph.output])
            else:
                results = OPERATORS[kind_of(node)](attributes, *operands)
            values.update(zip(node.output, results if isinstance(results, list | tuple) else [results], strict=False))
        return [values[name] for name in wanted]

    def _attributes(self, node: onnx.NodeProto) -> dict[str, Any]:
        own = {attribute.name: self._value(attribute) for attribute in node.attribute}
        return own | {"opset": self.opset, "outputs": len(node.output)}

    def _value(self, attribute: onnx.AttributeProto) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.GraphProto):
            return Interpreter(value, self.opset, self.folder)
        if isinstance(value, onnx.TensorProto):
            return read_tensor(value, self.folder)
        return value.decode() if isinstance(value, bytes) else value
