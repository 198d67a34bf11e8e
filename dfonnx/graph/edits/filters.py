"""The stored numbers that make each map of a convolution, wherever the exporter put them.

A bias may be an input, an Add or part of a batch norm, and any of them may be quantized. Finding them all lets an edit
mean the same whether or not the batch norm was folded.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx

from dfonnx.graph.editor import SHAPE_READERS, Editor
from dfonnx.graph.edits.branching import Patch, Port
from dfonnx.graph.edits.weights import read_weight, weight_tensors
from dfonnx.graph.finders.finder import Layer
from dfonnx.graph.flow import Flow
from dfonnx.graph.operators import CONVOLUTIONS, OPERANDS
from dfonnx.graph.tracing import PASSING, makers, name_of

_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear")
_MOVERS = ("Identity", "Cast", "Dropout", "Transpose")


@dataclass(frozen=True)
class Numbers:
    """A stored tensor, as one node reads it."""

    name: str
    size: int
    route: tuple[Port, ...]  # from that node back to the tensor, past whatever casts, reshapes or dequantizes it
    zero: str = ""  # the tensor that holds its zero point, if it is quantized
    grid: tuple[Numbers, ...] = ()  # its scale and zero point, where each map has its own


@dataclass(frozen=True)
class Filters:
    """Before its activation, each map is its weights' product with the input, times its gains, plus its offsets."""

    weight: Numbers
    offsets: tuple[Numbers, ...]
    gains: tuple[Numbers, ...]
    shape: tuple[int, int, int, int]  # of the weight as [group, input, map, rest], which covers ConvTranspose too

    def places(self, channel: int) -> np.ndarray:
        """Where one map's weights lie in the flattened tensor."""
        _, inputs, maps, rest = self.shape
        group, own = divmod(channel, maps)
        starts = ((group * inputs + np.arange(inputs)) * maps + own) * rest
        return np.ravel(starts[:, None] + np.arange(rest))


class Wiring:
    """A flat model with sorted nodes, and who writes and reads each tensor."""

    def __init__(self, flat: onnx.ModelProto, image: str, folder: str | None) -> None:
        editor = Editor(flat)
        self.data = Flow(editor, image).data
        self.proto, self.folder = editor.finish(), folder
        self.makers, self.stored = makers(self.proto), weight_tensors(self.proto)
        self.readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in self.proto.graph.node:
            for name in set(node.input) if node.op_type not in SHAPE_READERS else ():
                self.readers[name].append(node)

    def read(self, name: str) -> np.ndarray:
        return read_weight(self.proto, name, self.folder)

    def write(self, patch: Patch, changes: Mapping[Numbers, np.ndarray]) -> None:
        """Give each tensor's one reader new values, through private copies of the nodes on its route."""
        twins: dict[tuple[Port, ...], onnx.NodeProto] = {}
        for numbers, values in changes.items():
            route, name = numbers.route, patch.constant(values)
            for length in range(len(route) - 1, 0, -1):
                output, position = route[length]
                if route[:length] not in twins:
                    twins[route[:length]] = patch.copy(self.makers[output], {})
                twins[route[:length]].input[position] = name
                name = twins[route[:length]].output[0]
            patch.ports[route[0]] = name

    def convolution(self, layer: Layer) -> onnx.NodeProto | None:
        """None for a layer of another kind."""
        readers = self.readers[layer.weight] if layer.weight else []
        return next((node for node in readers if name_of(node) == layer.name), None)

    def only_reader(self, name: str) -> onnx.NodeProto | None:
        return self.readers[name][0] if len(self.readers[name]) == 1 else None

    def between(self, first: onnx.NodeProto, tensor: str) -> list[onnx.NodeProto]:
        """The nodes from this one to that tensor, in running order."""
        names, nodes = {tensor}, []
        for node in reversed(self.proto.graph.node):
            if not names.isdisjoint(node.output):
                nodes.append(node)
                if node.output[0] == first.output[0]:
                    break
                names.update(self.data.intersection(node.input))
        return nodes[::-1]

    def linear_steps(self, convolution: onnx.NodeProto, channels: int) -> Iterator[onnx.NodeProto]:
        """The nodes after a convolution that only scale, shift or move its maps."""
        node: onnx.NodeProto | None = convolution
        while node and (node := self.only_reader(node.output[0])):
            # Dynamic quantization computes the factor that puts the sums in real units.
            is_rescaling = convolution.op_type == "ConvInteger" and node.op_type == "Mul"
            if not (self.is_linear(node, channels) or (is_rescaling and len(self._parameters(node)) == 1)):
                return
            yield node

    def is_linear(self, node: onnx.NodeProto, channels: int) -> bool:
        """Whether it moves maps, or scales or shifts each by a number of its own."""
        if node.op_type in (*_MOVERS, "BatchNormalization"):
            return True
        positions = self._parameters(node)
        if node.op_type not in ("Add", "Sub", "Mul", "Div") or len(positions) != 1:
            return False
        numbers = self._trace(node, positions[0], channels)
        return numbers is not None and numbers.size == channels and (node.op_type, positions[0]) != ("Div", 0)

    def filters(self, convolution: onnx.NodeProto, layer: Layer) -> Filters | None:
        """None where the numbers are computed, or quantized in blocks or to under 8 bits."""
        channels, op = layer.channels, convolution.op_type
        weight = self._trace(convolution, CONVOLUTIONS[op], channels, axis=int(op == "ConvTranspose"))
        at = OPERANDS[op]
        if weight and at.weight_zero:
            weight = self._with_grid(weight, convolution, (at.weight_scale, at.weight_zero), (), channels)
        offsets = [self._trace(convolution, at.bias, channels)] if at.bias and _has(convolution, at.bias) else []
        gains = []
        for node in self.linear_steps(convolution, channels):
            if node.op_type == "BatchNormalization":
                offsets += [self._trace(node, position, channels) for position in (2, 3)]
                gains += [self._trace(node, position, channels) for position in (1, 4)]
            elif node.op_type not in _MOVERS and self.is_linear(node, channels):
                kind = offsets if node.op_type in ("Add", "Sub") else gains
                kind.append(self._trace(node, self._parameters(node)[0], channels))
        if weight is None or None in offsets or None in gains:
            return None
        first, second, *kernel = layer.weight_shape
        shape = (1, 1, channels, weight.size // channels)
        if op == "ConvTranspose":
            groups = channels // second
            shape = (groups, first // groups, second, math.prod(kernel))
        return Filters(weight, tuple(filter(None, offsets)), tuple(filter(None, gains)), shape)

    def _parameters(self, node: onnx.NodeProto) -> list[int]:
        return [position for position, name in enumerate(node.input) if name not in self.data]

    def _trace(
        self, node: onnx.NodeProto, position: int, channels: int, route: tuple[Port, ...] = (), axis: int | None = None
    ) -> Numbers | None:
        """`axis` is the one along which a weight may have a scale for each map."""
        name, route = node.input[position], (*route, (node.output[0], position))
        if name in self.stored:
            tensor = self.stored[name]
            is_plain = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).kind in "fiu"
            return Numbers(name, math.prod(tensor.dims), route) if is_plain else None
        maker = self.makers.get(name)
        if maker is None or maker.op_type not in {*PASSING, "CastLike"}:
            return None
        numbers = self._trace(maker, 0, channels, route, axis)
        if numbers is None or maker.op_type not in _QUANTIZERS:
            return numbers
        numbers = self._with_grid(numbers, maker, (1, 2), route, channels)
        own_axis = next((each.i for each in maker.attribute if each.name == "axis"), 1)
        return None if numbers and numbers.grid and axis not in (None, own_axis) else numbers

    def _with_grid(
        self,
        numbers: Numbers,
        node: onnx.NodeProto,
        positions: tuple[int | None, int],
        route: tuple[Port, ...],
        channels: int,
    ) -> Numbers | None:
        """With the scale and the zero point that this node takes at these positions."""
        for position in (each for each in positions if each and _has(node, each)):
            part = self._trace(node, position, channels, route)
            if part is None or part.size not in (1, channels):
                return None
            grid = (*numbers.grid, part) if part.size > 1 else numbers.grid
            numbers = replace(numbers, grid=grid, zero=part.name if position == positions[1] else numbers.zero)
        return numbers


def _has(node: onnx.NodeProto, position: int | None) -> bool:
    return position is not None and position < len(node.input) and bool(node.input[position])
