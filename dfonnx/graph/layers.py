"""Finding a flattened model's layers, and choosing among them."""

import fnmatch
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import onnx

from dfonnx.errors import SettingsError, suggest
from dfonnx.graph.editor import Editor, used_names
from dfonnx.graph.finders import blocks, convolutions, heads, named
from dfonnx.graph.finders.finder import Finder, Layer, Request
from dfonnx.graph.finders.measuring import measure
from dfonnx.graph.flow import Flow
from dfonnx.graph.passes.flatten import Probe

__all__ = ["Layer", "feature_layers", "find_layers", "pick_layers", "spans"]

# Layers are numbered in this order. A new kind goes last, because users' settings and saved runs hold the numbers.
FINDERS = {
    finder.kind: finder
    for finder in (
        Finder(convolutions.KIND, convolutions.tensors, convolutions.find, feature_rank=10),
        # The user knows the model, so a tensor that they name outranks whatever we find.
        Finder(named.KIND, named.tensors, named.find, feature_rank=100),
        Finder(blocks.KIND, blocks.tensors, blocks.find, feature_rank=10),
        Finder(heads.KIND, heads.tensors, heads.find, feature_rank=None),
    )
}


def find_layers(
    proto: onnx.ModelProto, image: str, batch: int, probe: Probe, *, raw: bool = False, extra: Sequence[str] = ()
) -> tuple[list[Layer], list[str]]:
    """The layers of every kind, among them the `extra` tensors, and warnings. The probe feeds `batch` images."""
    editor = Editor(proto)
    varying = editor.varying(image)
    nodes = [node for node in editor.graph.nodes if not varying.isdisjoint(used_names(node))]
    request = Request(editor, varying, nodes, batch, raw, extra, Flow(editor, image))
    wanted = {name for finder in FINDERS.values() for name in finder.tensors(request)}
    measured = measure(proto, wanted, probe)
    layers: list[Layer] = []
    warnings: list[str] = []
    for finder in FINDERS.values():
        found = finder.find(request, measured, tuple(layers))
        layers += found.layers
        warnings += found.warnings
    return _linked(request.flow, layers), warnings


def _linked(flow: Flow, layers: Sequence[Layer]) -> list[Layer]:
    """The layers with their parents and depths, which run across the kinds."""
    tapping: dict[str, list[int]] = {}
    for layer in layers:
        tapping.setdefault(layer.tap.tensor, []).append(layer.index)
    linked, nearest = list(layers), {flow.image: frozenset(tapping.get(flow.image, ()))}
    for node in flow.nodes:
        before = frozenset[int]().union(*(nearest.get(name, ()) for name in used_names(node)))
        for name in (tensor.name for tensor in node.outputs if tensor.name):
            for index in tapping.get(name, ()):
                depth = 1 + max((linked[parent].depth for parent in before), default=0)
                linked[index] = replace(linked[index], parents=tuple(sorted(before)), depth=depth)
            nearest[name] = frozenset(tapping.get(name, before))
    return linked


def feature_layers(layers: Sequence[Layer]) -> list[Layer]:
    """The one of these whose maps describe an input best, which is what enters the model's head. Empty if none does.

    It is the last layer of the kind whose finder has the highest `feature_rank`. Of the last convolution and the last
    block, which rank alike, it is the deeper.
    """
    lasts = {layer.kind: layer for layer in layers}.values()
    ranked = {(rank, layer.depth): layer for layer in lasts if (rank := FINDERS[layer.kind].feature_rank) is not None}
    return [ranked[max(ranked)]] if ranked else []


def spans(layers: Sequence[Layer]) -> list[slice]:
    """Each layer's columns, in an array with one for each of their maps."""
    ends = accumulate(layer.channels for layer in layers)
    return [slice(end - layer.channels, end) for layer, end in zip(layers, ends, strict=True)]


def pick_layers(layers: Sequence[Layer], patterns: Sequence[str] | None, *, keep_named: bool = False) -> list[Layer]:
    """Those that match a number, range, name or glob. `keep_named` also keeps those that --tap-tensor added."""
    picked = {layer.index for layer in layers if keep_named and layer.kind == named.KIND}
    for pattern in patterns or ["*"]:
        if span := re.fullmatch(r"(\d+)(?:-(\d+))?", pattern):
            found = {layer.index for layer in layers if int(span[1]) <= layer.index <= int(span[2] or span[1])}
            remedy = f"The layers are numbered 0 to {len(layers) - 1}."
        else:
            found = {layer.index for layer in layers if pattern == layer.name}
            for glob in (pattern, f"*{pattern}*"):
                found = found or {layer.index for layer in layers if fnmatch.fnmatchcase(layer.name, glob)}
            remedy = suggest(pattern, [layer.name for layer in layers]) if not found else ""
        if patterns and not found:
            raise SettingsError(f"'{pattern}' matches no layer. {remedy} The inspect command lists them.")
        picked |= found
    return [layer for layer in layers if layer.index in picked]
