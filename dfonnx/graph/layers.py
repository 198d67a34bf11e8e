"""Finding a flattened model's layers, and choosing among them."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Sequence

import onnx

from dfonnx.errors import SettingsError, suggest
from dfonnx.graph.editor import Editor, used_names
from dfonnx.graph.finders import named
from dfonnx.graph.finders.finder import Layer, Request
from dfonnx.graph.finders.measuring import measure
from dfonnx.graph.finders.table import FINDERS
from dfonnx.graph.passes.flatten import Probe

__all__ = ["Layer", "feature_layers", "find_layers", "pick_layers"]


def find_layers(
    proto: onnx.ModelProto, image: str, batch: int, probe: Probe, *, raw: bool = False, extra: Sequence[str] = ()
) -> tuple[list[Layer], list[str]]:
    """The layers of every kind, among them the `extra` tensors, and warnings. The probe feeds `batch` images."""
    editor = Editor(proto)
    varying = editor.varying(image)
    nodes = [node for node in editor.graph.nodes if not varying.isdisjoint(used_names(node))]
    request = Request(editor, varying, nodes, batch, raw, extra)
    wanted = {name for finder in FINDERS.values() for name in finder.tensors(request)}
    measured = measure(proto, wanted, probe)
    layers: list[Layer] = []
    warnings: list[str] = []
    for finder in FINDERS.values():
        found = finder.find(request, measured, tuple(layers))
        layers += found.layers
        warnings += found.warnings
    return layers, warnings


def feature_layers(layers: Sequence[Layer]) -> list[Layer]:
    """The one of these whose maps describe an input best, which is what enters the model's head. Empty if none does.

    It is the last layer of the kind whose finder has the highest `feature_rank`.
    """
    by_rank = {rank: layer for layer in layers if (rank := FINDERS[layer.kind].feature_rank) is not None}
    return [by_rank[max(by_rank)]] if by_rank else []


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
            raise SettingsError(f"'{pattern}' matches no layer. {remedy} dfonnx inspect lists them.")
        picked |= found
    return [layer for layer in layers if layer.index in picked]
