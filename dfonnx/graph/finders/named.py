"""The tensors that --tap-tensor names, as layers."""

import fnmatch
from collections.abc import Sequence

from dfonnx.errors import SettingsError, suggest
from dfonnx.graph.editor import node_name
from dfonnx.graph.finders import axes
from dfonnx.graph.finders.finder import Found, Layer, Request
from dfonnx.graph.finders.measuring import Measured, quantizer_codes
from dfonnx.graph.taps import Tap

KIND = "tensor"
_SEQUENCES = {"SplitToSequence", "SequenceConstruct", "SequenceInsert", "SequenceErase", "SequenceMap", "ZipMap"}


class NoSuchTensorError(SettingsError):
    """A second model may have other names, and can be compared without these layers."""


def tensors(request: Request) -> set[str]:
    matches = [request.editor.tensors[name] for pattern in request.named for name in _matches(request, pattern)]
    names = {name for tensor in matches for name in axes.tensors_for_axis(request.flow, tensor)}
    return names | axes.tensors_for_patches(request) if names else names


def find(request: Request, measured: Measured, earlier: Sequence[Layer]) -> Found:
    taps: dict[str, Tap] = {}
    for pattern in request.named:
        names = _matches(request, pattern)
        usable = {name: tap for name in names if (tap := _tap(request, measured, name))}
        if not usable:
            shape = list(measured.shapes[names[0]])
            raise NoSuchTensorError(f"--tap-tensor: '{names[0]}' has the shape {shape}, not [batch, maps, ...].")
        taps |= usable
    layers = []
    for index, (name, tap) in enumerate(taps.items(), len(earlier)):
        nodes = frozenset(map(node_name, request.flow.trace([request.editor.tensors[name]]).ends))
        has_tokens = len(tap.shape) == 2 and tap.channel_axis == 2
        patches = axes.find_patches(request, measured, earlier, tap.shape[1]) if has_tokens else None
        layers.append(Layer(index, name, "tensor", tap, kind=KIND, nodes=nodes, patches=patches))
    return Found(layers)


def _matches(request: Request, pattern: str) -> list[str]:
    """In running order."""
    if pattern in request.varying:
        return [pattern]
    written = [tensor.name for node in request.flow.nodes if node.op not in _SEQUENCES for tensor in node.outputs]
    names = [name for name in written if name in request.flow.data and fnmatch.fnmatchcase(name, pattern)]
    if not names:
        remedy = suggest(pattern, request.varying)
        raise NoSuchTensorError(f"--tap-tensor: no tensor '{pattern}' depends on the image. {remedy}")
    return names


def _tap(request: Request, measured: Measured, name: str) -> Tap | None:
    shape, tensor = measured.shapes[name], request.editor.tensors[name]
    if len(shape) < 2:
        return None
    channel = axes.channel_axis(request.flow, measured, tensor) or 1
    inputs = int(len(shape) == 3 and channel == 2 and shape[0] != request.batch)  # the tokens may come first
    return measured.tap(name, quantizer_codes(tensor), channel, inputs) if shape[inputs] == request.batch else None
