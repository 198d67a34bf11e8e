"""DeepMutation's operators on a model (Ma et al.), adapted so that each damages one feature map or one layer."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import onnx

from dfonnx.graph.edits.branching import Patch
from dfonnx.graph.edits.filters import Filters, Numbers, Wiring
from dfonnx.graph.finders.finder import Layer
from dfonnx.graph.quantizers import quantized_operators

FUZZ = 0.5  # the standard deviation of the factor by which GF multiplies a weight
LAYER_OPERATORS = ("LD", "LA", "AFR")  # the others damage one map
_ACTIVATIONS = {"Relu", "LeakyRelu", "PRelu", "Elu", "Selu", "Celu", "Gelu", "Mish", "Clip", "HardSwish", "Tanh"}

# Writes one mutant into the patch, given the channel and the mutant's own random numbers.
Edit = Callable[[Patch, int, np.random.Generator], None]
_Change = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def possible_edits(wiring: Wiring, layers: Sequence[Layer]) -> dict[int, dict[str, Edit]]:
    """For each layer's index, the operators that its part of the graph allows."""
    # In a quantized model the quantizer's range does an activation's work, with or without its node.
    has_activations = not quantized_operators(wiring.proto)
    edits: dict[int, dict[str, Edit]] = {}
    removed = set[str]()
    for layer in layers:
        convolution = wiring.convolution(layer)
        if convolution is None:
            edits[layer.index] = _on_maps(layer)
            continue
        filters = wiring.filters(convolution, layer)
        edits[layer.index] = own = _on_filters(wiring, filters, layer.channels) if filters else {}
        own |= _on_layer(wiring, convolution, layer)
        ends = _activation(wiring, convolution, layer) if has_activations else None
        if ends and ends[1] not in removed:  # the two sides of a residual sum share one
            removed.add(ends[1])
            own["AFR"] = partial(_bypass, *ends)
    return edits


def partner(channel: int, channels: int, chance: np.random.Generator) -> int:
    """The map with which NS swaps this one."""
    return (channel + int(chance.integers(1, channels))) % channels


def _on_filters(wiring: Wiring, filters: Filters, channels: int) -> dict[str, Edit]:
    edits: dict[str, Edit] = {
        "GF": partial(_change, wiring, filters, (), lambda old, chance: old * chance.normal(1, FUZZ, old.shape)),
        "NEB": partial(_change, wiring, filters, filters.offsets, lambda old, _: 0 * old),
        "NAI": partial(_change, wiring, filters, filters.offsets, lambda old, _: -old),
    }
    if filters.weight.size > channels:
        edits["WS"] = partial(_change, wiring, filters, (), lambda old, chance: chance.permutation(old))
    if channels > 1:
        edits["NS"] = partial(_swap, wiring, filters, channels)
    return edits


def _change(
    wiring: Wiring,
    filters: Filters,
    offsets: Sequence[Numbers],
    change: _Change,
    patch: Patch,
    channel: int,
    chance: np.random.Generator,
) -> None:
    changes = {}
    for numbers in (filters.weight, *offsets):
        values = changes[numbers] = wiring.read(numbers.name)
        places = filters.places(channel) if numbers is filters.weight else np.array([channel])
        old = values.flat[places].astype(np.float64)
        if values.dtype.kind == "f":
            values.flat[places] = change(old, chance)
        else:
            zeros = wiring.read(numbers.zero).ravel() if numbers.zero else np.zeros(1)
            zero, limits = float(zeros[channel % len(zeros)]), np.iinfo(values.dtype)
            values.flat[places] = np.clip(np.rint(change(old - zero, chance) + zero), limits.min, limits.max)
    wiring.write(patch, changes)


def _swap(
    wiring: Wiring, filters: Filters, channels: int, patch: Patch, channel: int, chance: np.random.Generator
) -> None:
    pair, changes = [channel, partner(channel, channels, chance)], {}
    own = (filters.weight, *filters.offsets, *filters.gains)
    for numbers in (*own, *(part for each in own for part in each.grid)):
        values = changes[numbers] = wiring.read(numbers.name)
        places = np.array([filters.places(each) for each in pair] if numbers is filters.weight else pair)
        values.flat[places.ravel()] = values.flat[places[::-1].ravel()]
    wiring.write(patch, changes)


def _on_maps(layer: Layer) -> dict[str, Edit]:
    """A block, a head or a named tensor has no filters, so its maps themselves are zeroed, negated or swapped."""
    if layer.tap.codes or not layer.tap.dtype.startswith("float"):
        return {}
    edits: dict[str, Edit] = {"NEB": partial(_edit_maps, layer, 0), "NAI": partial(_edit_maps, layer, -1)}
    return edits | ({"NS": partial(_edit_maps, layer, None)} if layer.channels > 1 else {})


def _edit_maps(layer: Layer, factor: int | None, patch: Patch, channel: int, chance: np.random.Generator) -> None:
    """Multiply the map by the factor or, without one, swap it with another."""
    tap = layer.tap
    maps = patch.add("Reshape", tap.tensor, patch.constant(np.array(tap.view))) if tap.view else tap.tensor
    if factor is None:
        order, pair = np.arange(layer.channels), [channel, partner(channel, layer.channels, chance)]
        order[pair] = pair[::-1]
        maps = patch.add("Gather", maps, patch.constant(order), axis=tap.channel_axis)
    else:
        factors = np.ones((layer.channels, *[1] * (len(tap.axes) - 1 - tap.channel_axis)), tap.dtype)
        factors[channel] = factor
        maps = patch.add("Mul", maps, patch.constant(factors))
    patch.tensors[tap.tensor] = patch.add("Reshape", maps, patch.add("Shape", tap.tensor)) if tap.view else maps


def _on_layer(wiring: Wiring, convolution: onnx.NodeProto, layer: Layer) -> dict[str, Edit]:
    """Only a layer whose maps could stand in for its input can be removed or repeated."""
    entry, tap = layer.entry, layer.tap
    if not entry or entry.codes or tap.codes:
        return {}
    if (entry.axes, entry.shape, entry.dtype) != (tap.axes, tap.shape, tap.dtype):
        return {}
    nodes = wiring.between(convolution, tap.tensor)
    return {"LD": partial(_bypass, entry.tensor, tap.tensor), "LA": partial(_repeat, nodes, entry.tensor, tap.tensor)}


def _bypass(source: str, result: str, patch: Patch, *_: object) -> None:
    patch.tensors[result] = source


def _repeat(nodes: Sequence[onnx.NodeProto], source: str, result: str, patch: Patch, *_: object) -> None:
    renamed = {source: result}
    for node in nodes:
        patch.copy(node, renamed)
    patch.tensors[result] = renamed[result]


def _activation(wiring: Wiring, convolution: onnx.NodeProto, layer: Layer) -> tuple[str, str] | None:
    """The tensors before and after the layer's activation, which may come after a residual sum."""
    linear = [convolution, *wiring.linear_steps(convolution, layer.channels)]
    before, nodes = linear[-1].output[0], wiring.between(convolution, layer.tap.tensor)[len(linear) :]
    while nodes and wiring.is_linear(nodes[-1], layer.channels):  # such as a batch norm after the activation
        nodes.pop()
    if nodes:
        keeps_layout = all(node.op_type not in ("Transpose", "Cast") for node in nodes)
        return (before, nodes[-1].output[0]) if keeps_layout else None
    node = wiring.only_reader(before)
    if node and node.op_type in ("Add", "Sum"):
        node = wiring.only_reader(node.output[0])
    return (node.input[0], node.output[0]) if node and node.op_type in _ACTIVATIONS else None
