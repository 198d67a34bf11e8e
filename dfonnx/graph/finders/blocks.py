"""The residual stream after each attention or MLP sublayer. A map is one channel over the tokens."""

import math
from collections.abc import Sequence
from dataclasses import replace

import onnx_graphsurgeon as gs

from dfonnx.graph.editor import node_name
from dfonnx.graph.finders import axes
from dfonnx.graph.finders.attentions import measure_heads, tensors_for_heads
from dfonnx.graph.finders.finder import Found, Layer, Request
from dfonnx.graph.finders.measuring import Measured, quantizer_codes
from dfonnx.graph.sublayers import Sublayer
from dfonnx.graph.taps import Tap

KIND = "block"


def tensors(request: Request) -> set[str]:
    names = set()
    for each in request.structure.sublayers:
        names |= {each.skip.name, each.entry.name, each.result.name, *axes.tensors_for_axis(request.flow, each.branch)}
        names |= tensors_for_heads(each.attention) if each.attention else set()
    return names | axes.tensors_for_patches(request) if names else names


def find(request: Request, measured: Measured, earlier: Sequence[Layer]) -> Found:
    layers: list[Layer] = []
    for sublayer in request.structure.sublayers:
        before = next((layer for layer in reversed(layers) if layer.tap.tensor in sublayer.earlier), None)
        tap = _tap(request, measured, sublayer, before)
        if tap is None:
            continue
        entry, patches = None, None
        if sublayer.skip.name in request.flow.data:  # a detector's learned queries are constant, and lie nowhere
            source = sublayer.entry
            if measured.shapes[source.name] != measured.shapes[tap.tensor]:
                source = sublayer.skip
            entry = _moved(tap, measured, source)
            if before and before.tap.shape[1:] == tap.shape[1:]:
                patches = before.patches
            elif len(tap.shape) == 2:
                patches = axes.find_patches(request, measured, earlier, tap.shape[1])
        # What comes before the heads belongs to them.
        of_heads = sublayer.attention.nodes if sublayer.attention else []
        nodes = {*map(node_name, (sublayer.node, *sublayer.nodes))} - {*map(node_name, of_heads)}
        layer = Layer(
            len(earlier) + len(layers),
            node_name(sublayer.node),
            "attention" if sublayer.attention else "mlp",
            tap,
            entry=entry,
            kind=KIND,
            nodes=frozenset(nodes),
            patches=patches,
        )
        layers.append(layer)
    return Found(layers)


def _tap(request: Request, measured: Measured, sublayer: Sublayer, before: Layer | None) -> Tap | None:
    """None if the shapes show that it is no sublayer, or not which values belong to which input."""
    shape, skip = measured.shapes[sublayer.result.name], measured.shapes[sublayer.skip.name]
    channel = axes.channel_axis(request.flow, measured, sublayer.branch)
    if len(shape) < 3 or channel is None or measured.shapes[sublayer.branch.name] != shape:
        return None
    is_bias = sublayer.skip.name not in request.flow.data and math.prod(skip) <= shape[channel]
    if is_bias or (sublayer.skip.name in request.flow.data and skip != shape):
        return None
    heads = measure_heads(request, measured, sublayer.attention) if sublayer.attention else None
    if sublayer.attention and heads is None:
        return None
    # One stream keeps its layout, also past an MLP that mixes tokens and so has them where the channels would be.
    if before and measured.shapes[before.tap.tensor] == shape:
        return _moved(before.tap, measured, sublayer.result)
    if heads is None and len(shape) == 3 and not any(node.op.endswith("Conv") for node in sublayer.nodes):
        channel = 2
    is_sequence_first = len(shape) == 3 and channel == 2 and shape[0] != request.batch
    is_sequence_first &= shape[0] == heads.tokens != shape[1] if heads else shape[1] == request.batch
    inputs = int(is_sequence_first)
    if shape[inputs] % request.batch or (shape[inputs] != request.batch and heads is None):
        return None
    codes = quantizer_codes(sublayer.result)
    return measured.tap(sublayer.result.name, codes, channel, inputs, shape[inputs] // request.batch)


def _moved(tap: Tap, measured: Measured, tensor: gs.Tensor) -> Tap:
    """The tap on another tensor of the same layout."""
    codes = tuple(each.name for each in quantizer_codes(tensor))
    return replace(tap, tensor=tensor.name, codes=codes, dtype=measured.dtypes[tensor.name])
