"""Each attention's result before its projection. A map is one head's, over its tokens and its width."""

import math
from collections.abc import Sequence

from dfonnx.graph.editor import node_name
from dfonnx.graph.finders import axes, blocks
from dfonnx.graph.finders.attentions import Heads, measure_heads, tensors_for_heads
from dfonnx.graph.finders.finder import Found, Layer, Request
from dfonnx.graph.finders.measuring import Measured, quantizer_codes
from dfonnx.graph.taps import Tap

KIND = "head"


def tensors(request: Request) -> set[str]:
    names = {name for attention in request.structure.attentions for name in tensors_for_heads(attention)}
    return names | axes.tensors_for_patches(request) if names else names


def find(request: Request, measured: Measured, earlier: Sequence[Layer]) -> Found:
    by_tensor = {layer.tap.tensor: layer for layer in earlier if layer.kind == blocks.KIND}
    sublayers = [each for each in request.structure.sublayers if each.result.name in by_tensor]
    owners = {each.attention: by_tensor[each.result.name] for each in sublayers}
    layers: list[Layer] = []
    for attention in request.structure.attentions:
        heads, block = measure_heads(request, measured, attention), owners.get(attention)
        if heads is None:
            continue
        codes = tuple(tensor.name for tensor in quantizer_codes(attention.result))
        view, order = _layout(heads, request.batch, block)
        is_as_stored = view[1:] == measured.shapes[attention.result.name][1:]
        tap = measured.sized(Tap(attention.result.name, order, codes, view=() if is_as_stored else view))
        patches = None
        if block and block.tap.shape[1:] == tap.shape[1:-1]:
            patches = block.patches
        elif len(tap.shape) == 3:
            patches = axes.find_patches(request, measured, earlier, heads.tokens)
        layer = Layer(
            len(earlier) + len(layers),
            node_name(attention.node),
            "attention",
            tap,
            entry=block.entry if block else None,
            kind=KIND,
            nodes=frozenset(map(node_name, attention.nodes)),
            patches=patches,
            has_width=True,
        )
        layers.append(layer)
    return Found(layers)


def _layout(heads: Heads, batch: int, block: Layer | None) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The view in which the inputs and the heads have axes of their own, and the order of its axes in a tap."""
    rows = heads.shape[0] // batch
    if len(heads.groups) > 1:
        parts = [rows] * (rows > 1)
    else:  # the first axis counts the heads too, and only the stream tells them from windows
        windows = math.prod(block.tap.shape[1:]) // heads.tokens if block else 1
        parts = [windows, rows // windows] if windows > 1 and rows % windows == 0 else [rows]
    groups = [*range(1, 1 + len(parts)), *(axis + len(parts) for axis in heads.groups[1:])]
    order = (0, groups[-1], *groups[:-1], heads.token_axis + len(parts), heads.width_axis + len(parts))
    return (-1, *parts, *heads.shape[1:]), order
