"""The tensors that --tap-tensor names, as layers."""

from __future__ import annotations

from collections.abc import Sequence

from dfonnx.errors import SettingsError, suggest
from dfonnx.graph.finders.finder import Found, Layer, Request
from dfonnx.graph.finders.measuring import Measured, quantizer_codes

KIND = "tensor"


def tensors(request: Request) -> set[str]:
    for name in request.named:
        if name not in request.varying:
            remedy = suggest(name, request.varying)
            raise SettingsError(f"--tap-tensor: no tensor '{name}' depends on the image. {remedy}")
    return set(request.named)


def find(request: Request, measured: Measured, earlier: Sequence[Layer]) -> Found:
    layers = []
    for index, name in enumerate(request.named, len(earlier)):
        shape = measured.shapes[name]
        if len(shape) < 2 or shape[0] != request.batch:
            raise SettingsError(f"--tap-tensor: '{name}' has the shape {list(shape)}, not [batch, maps, ...].")
        tap = measured.tap(name, quantizer_codes(request.editor.tensors[name]))
        layers.append(Layer(index, name, "tensor", tap, kind=KIND))
    return Found(layers)
