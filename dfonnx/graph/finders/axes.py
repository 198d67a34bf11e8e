"""Which axis of a tensor holds its channels, and where its tokens lie in the image."""

import math
from collections import deque
from collections.abc import Sequence

import onnx_graphsurgeon as gs

from dfonnx.graph.editor import producer
from dfonnx.graph.finders.finder import Layer, Patches, Request
from dfonnx.graph.finders.measuring import Measured
from dfonnx.graph.flow import CUTTING, FUSED_ATTENTIONS, LAYER_NORMS, RESHAPING, Flow
from dfonnx.graph.operators import CONVOLUTIONS, MATRIX_PRODUCTS
from dfonnx.graph.taps import ELEMENTWISE

_KEEPING = ELEMENTWISE | RESHAPING | CUTTING | {"Softmax", "Resize"}
_PLANAR = {"MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool", "InstanceNormalization"}
Way = list[tuple[gs.Node, gs.Tensor]]


def tensors_for_axis(flow: Flow, tensor: gs.Tensor) -> set[str]:
    """Those whose shapes `channel_axis` needs."""
    return {tensor.name} | {written.name for _, written in _way_from_channels(flow, tensor)}


def channel_axis(flow: Flow, measured: Measured, tensor: gs.Tensor) -> int | None:
    """Followed from the nearest node before it whose channels are known. None where that does not tell."""
    way = _way_from_channels(flow, tensor)
    if not way:
        return None
    first, before = way[0][0], measured.shapes[way[0][1].name]
    if first.op in CONVOLUTIONS or first.op in _PLANAR:
        is_last = bool(first.attrs.get("channels_last"))
    else:  # an attention's result with four axes has its heads in the second
        is_last = first.op in LAYER_NORMS or flow.has_weights(first) or len(before) != 4
    axis = len(before) - 1 if is_last else 1
    for node, written in way[1:]:
        shape = measured.shapes[written.name]
        if node.op == "Transpose":
            axis = list(node.attrs.get("perm", reversed(range(len(shape))))).index(axis)
        elif node.op in RESHAPING:
            outer = math.prod(before[:axis])
            starts = [at for at in range(len(shape)) if math.prod(shape[:at]) == outer]
            if not starts:
                return None
            axis = next((at for at in starts if shape[at] > 1), starts[-1])
        else:
            axis += len(shape) - len(before)
        before = shape
    return axis if 0 < axis < len(before) else None


def _way_from_channels(flow: Flow, tensor: gs.Tensor) -> Way:
    """The shortest way to the tensor from such a node: each node on it, with what it writes."""
    waiting, seen = deque[tuple[gs.Tensor, Way]]([(tensor, [])]), {tensor.name}
    while waiting:
        tensor, later = waiting.popleft()
        if (node := producer(tensor)) is None:
            continue
        way = [(node, tensor), *later]
        if node.op in (*CONVOLUTIONS, *_PLANAR, *MATRIX_PRODUCTS, *FUSED_ATTENTIONS, *LAYER_NORMS):
            return way
        for operand in flow.operands(node) if node.op in _KEEPING else ():
            if operand.name not in seen:
                seen.add(operand.name)
                waiting.append((operand, way))
    return []


def tensors_for_patches(request: Request) -> set[str]:
    """Those whose shapes `find_patches` needs."""
    joins = [node for node in request.flow.nodes if node.op == "Concat"]
    return {request.flow.image} | {tensor.name for node in joins for tensor in node.inputs}


def find_patches(request: Request, measured: Measured, earlier: Sequence[Layer], tokens: int) -> Patches | None:
    """The grid of a convolution's maps, or of even patches of the image, that so many tokens fill."""
    grids = [layer.tap.shape[1:] for layer in earlier if layer.kind == "conv" and len(layer.tap.shape) == 3]
    sides = list(measured.shapes[request.flow.image][-3:])
    if len(sides) == 3:
        height, width = sides[:2] if sides[2] < sides[0] else sides[1:]
        grids += [
            (height // side, width // side) for side in range(1, height + 1) if height % side == width % side == 0
        ]
    for first, count in (*_joined_patches(request, measured, tokens), (0, tokens)):
        for rows, columns in grids:
            if rows * columns == count:
                return Patches(rows, columns, first)
    return None


def _joined_patches(request: Request, measured: Measured, tokens: int) -> list[tuple[int, int]]:
    """Where the image's own tokens start, and their number, in each Concat that adds learned ones to make `tokens`."""
    found = []
    for node in request.flow.nodes:
        own = request.flow.operands(node)
        if node.op == "Concat" and len(own) < len(node.inputs) and len(measured.shapes[own[0].name]) == 3:
            counts = [measured.shapes[tensor.name][node.attrs["axis"]] for tensor in node.inputs]
            places = [at for at, tensor in enumerate(node.inputs) if tensor.name in request.flow.data]
            place = max(places, key=counts.__getitem__)
            if sum(counts) == tokens:
                found.append((sum(counts[:place]), counts[place]))
    return found
