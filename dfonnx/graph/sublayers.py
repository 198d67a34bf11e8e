"""A transformer's attentions and residual sublayers, found by structure (docs/methods.md, "Transformers")."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx_graphsurgeon as gs

from dfonnx.graph.editor import producer
from dfonnx.graph.flow import FUSED_ATTENTIONS, LAYER_NORMS, RECODING, RESHAPING, Flow
from dfonnx.graph.operators import MATRIX_PRODUCTS
from dfonnx.graph.taps import Tap, Walker

MOST_PRODUCTS = 3  # in a row in one sublayer: an MLP's two, and a depthwise convolution between them
_SOFTMAXES = {"Softmax", "QLinearSoftmax"}
_SUMS = {"Add": (0, 1), "Sum": (0, 1), "QLinearAdd": (0, 3)}  # where the terms stand
_NORMALISING = LAYER_NORMS | {"Sqrt"}  # a norm in pieces has one root
_NORM_PIECES = {"ReduceMean", "Sub", "Pow", "Mul", "Add", "Sqrt", "Div", "Reciprocal", "QLinearAdd", "QLinearMul"}


@dataclass(frozen=True, eq=False)
class Attention:
    node: gs.Node  # the product of the probabilities and the values, or a fused operator
    result: gs.Tensor  # its output, after any quantizer
    sources: list[gs.Tensor]  # those of the queries, keys and values that depend on the image
    nodes: list[gs.Node]  # from the projections of those on
    scores: gs.Node | None = None  # the product of the queries and the keys, unless it is fused
    side: int = 0  # which of the node's operands holds the probabilities


@dataclass(frozen=True, eq=False)
class Sublayer:
    """A branch that reads the residual stream, and is added to it."""

    node: gs.Node  # the sum
    skip: gs.Tensor  # its term that is the stream
    branch: gs.Tensor
    entry: gs.Tensor  # the stream as the branch reads it
    result: gs.Tensor  # the stream afterwards
    nodes: list[gs.Node]
    attention: Attention | None  # None for an MLP
    earlier: frozenset[str]  # the tensors that hold the stream before it


class Structure:
    """In running order. Only shapes tell a bias from a stream that starts as a constant, so finders check them."""

    def __init__(self, flow: Flow) -> None:
        self.flow, self._walker = flow, Walker(flow.editor, flow.data, {})
        self.attentions = [found for node in flow.nodes if (found := self._attention(node))]
        self._by_node = {id(each.node): each for each in self.attentions}
        self.sublayers: list[Sublayer] = []
        for node in flow.nodes:
            if node.op in _SUMS and len(node.inputs) > 1:
                first, second = (node.inputs[at] for at in _SUMS[node.op])
                if sublayer := self._sublayer(node, first, second) or self._sublayer(node, second, first):
                    self.sublayers.append(sublayer)

    def _attention(self, node: gs.Node) -> Attention | None:
        operands = self.flow.operands(node)
        if node.op in FUSED_ATTENTIONS:
            return Attention(node, self._settled(node), operands, [node, *self._projections(operands)])
        if node.op not in MATRIX_PRODUCTS or len(operands) != 2:
            return None
        for side in range(2):
            after = self.flow.trace([operands[side]])
            if len(after.ends) != 1 or after.ends[0].op not in _SOFTMAXES:
                continue
            before = self.flow.trace(self.flow.operands(after.ends[0]))
            products = [each for each in before.ends if each.op in MATRIX_PRODUCTS]
            if products:  # there are several where relative positions are scored too
                scores = max(products, key=lambda each: len(self.flow.operands(each)))
                sources = [*self.flow.operands(scores), operands[1 - side]]
                nodes = [node, *after.passed, *after.ends, *before.passed, *products, *self._projections(sources)]
                return Attention(node, self._settled(node), sources, nodes, scores, side)
        return None

    def _projections(self, sources: Sequence[gs.Tensor]) -> list[gs.Node]:
        # A trail with several ends has run up a residual stream, through other sublayers.
        trails = [trail for source in sources if len((trail := self.flow.trace([source])).ends) == 1]
        return [node for trail in trails for node in (*trail.passed, *trail.ends)]

    def _sublayer(self, node: gs.Node, skip: gs.Tensor, branch: gs.Tensor) -> Sublayer | None:
        if branch.name not in self.flow.data:
            return None
        stream = self._stream(skip)
        last = self.flow.trace([branch], stream)
        if last.reached or len(last.ends) != 1:
            return None
        nodes, ends = [*last.passed, *last.ends], last.ends
        if self.flow.has_weights(ends[0]):
            inner = self.flow.trace(self.flow.operands(ends[0]), stream)
            nodes, ends = nodes + inner.passed, inner.ends
        attention = next((self._by_node[id(end)] for end in ends if id(end) in self._by_node), None)
        # In cross-attention only the queries come from the stream.
        ways = [self._way_back(each, stream) for each in (attention.sources if attention else [branch])]
        found = [way for way in ways if way]
        nodes += [each for way, _ in found for each in way]
        if attention is None and not (found and self._is_mlp(nodes, stream)):
            return None
        if not found and skip.name in self.flow.data:
            return None
        is_post_norm = not any(each.op in _NORMALISING for each in nodes)
        result = (self._normalised(node) if is_post_norm else None) or self._settled(node)
        entry = found[0][1] if found else skip
        return Sublayer(node, skip, branch, entry, result, nodes, attention, stream)

    def _is_mlp(self, nodes: Sequence[gs.Node], stream: frozenset[str]) -> bool:
        products = {id(node): node.op for node in nodes if self.flow.has_weights(node)}
        if all(op in MATRIX_PRODUCTS for op in products.values()):
            return len(products) > 1
        # With a convolution in it, it is a ResNet's or a ConvNeXt's block, unless it completes an attention.
        return any(each.attention and each.result.name in stream for each in self.sublayers)

    def _stream(self, tensor: gs.Tensor) -> frozenset[str]:
        """The tensor, and those from which it differs only by its form or by a bias."""
        names = {tensor.name}
        while (node := producer(tensor)) is not None and node.op in (*RECODING, *RESHAPING, "Transpose", "Add"):
            operands = self.flow.operands(node)
            if len(operands) != 1:
                break
            tensor = operands[0]
            names.add(tensor.name)
        return frozenset(names)

    def _way_back(self, tensor: gs.Tensor, stream: frozenset[str]) -> tuple[list[gs.Node], gs.Tensor] | None:
        """The nodes that make a tensor from the stream alone, and where they read it."""
        nodes, reached, tensors = list[gs.Node](), list[gs.Tensor](), [tensor]
        for _ in range(MOST_PRODUCTS + 1):
            trail = self.flow.trace(tensors, stream)
            nodes, reached = nodes + trail.passed + trail.ends, reached + trail.reached
            if not all(map(self.flow.has_weights, trail.ends)) or any(each.name not in stream for each in reached):
                return None
            if not trail.ends:
                return nodes, reached[0]
            tensors = [operand for end in trail.ends for operand in self.flow.operands(end)]
        return None

    def _settled(self, node: gs.Node) -> gs.Tensor:
        """Its output as the next nodes get it: quantized, and scaled if it is a sum of integers."""
        allowed = RECODING | ({"Mul"} if node.op == "MatMulInteger" else set())

        def follow(reader: gs.Node, followed: Mapping[str, Tap]) -> Tap | None:
            return self._step(reader, followed) if reader.op in allowed else None

        return self.flow.editor.tensors[self._walker.walk(Tap(node.outputs[0].name, ()), follow).tensor]

    def _normalised(self, node: gs.Node) -> gs.Tensor | None:
        """The output of the one norm through which all of a sum passes, if there is one."""
        normalised: set[str] = set()

        def follow(reader: gs.Node, followed: Mapping[str, Tap]) -> Tap | None:
            starts_another = normalised and (reader.op in _NORMALISING or reader.op == "ReduceMean")
            if starts_another or reader.op not in _NORM_PIECES | LAYER_NORMS | RECODING:
                return None
            if normalised or reader.op in _NORMALISING:
                normalised.add(reader.outputs[0].name)
            return self._step(reader, followed)

        end = self._walker.walk(Tap(node.outputs[0].name, ()), follow).tensor
        return self.flow.editor.tensors[end] if end in normalised else None

    def _step(self, node: gs.Node, followed: Mapping[str, Tap]) -> Tap | None:
        is_closed = all(operand.name in followed for operand in self.flow.operands(node))
        return Tap(node.outputs[0].name, ()) if is_closed else None
