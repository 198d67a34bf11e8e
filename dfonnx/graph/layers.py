"""Finding a flattened model's layers, and numbering them the same way whoever exported it."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from dfonnx.errors import SettingsError, some, suggest
from dfonnx.graph.codes import NARROW, code_types
from dfonnx.graph.editor import Editor, node_name, used_names
from dfonnx.graph.passes.flatten import CONVOLUTIONS, Probe, hidden_convolutions, is_convolution
from dfonnx.graph.taps import ELEMENTWISE, Tap, Walker


@dataclass(frozen=True)
class Layer:
    """One convolution, and the tensor that holds its feature maps."""

    index: int
    name: str
    op: str
    tap: Tap
    entry: Tap | None = None  # what the convolution reads
    weight: str = ""
    weight_shape: tuple[int, ...] = ()
    parents: tuple[int, ...] = ()  # the nearest layers that feed it

    @property
    def channels(self) -> int:
        return self.tap.shape[0]


def find_layers(
    proto: onnx.ModelProto, image: str, batch: int, probe: Probe, *, raw: bool = False, extra: Sequence[str] = ()
) -> tuple[list[Layer], list[str]]:
    """The layers, then the `extra` tensors as layers, and warnings. The probe feeds `batch` images."""
    editor = Editor(proto)
    varying = editor.varying(image)
    for name in extra:
        if name not in varying:
            raise SettingsError(f"--tap-tensor: no tensor '{name}' depends on the image. {suggest(name, varying)}")
    nodes = [node for node in editor.graph.nodes if not varying.isdisjoint(used_names(node))]
    candidates = [node for node in nodes if node.op in CONVOLUTIONS and node.domain != "com.microsoft.nchwc"]
    wanted = [node for node in nodes if node.op in ELEMENTWISE or node.op in CONVOLUTIONS]
    names = {tensor.name for node in wanted for tensor in (*node.inputs, node.outputs[0])} | set(extra)
    shapes, dtypes = _measure(Editor(proto), names - {""}, probe)
    walker = Walker(editor, varying, shapes)

    def sized(tap: Tap) -> Tap:
        return replace(tap, shape=tuple(shapes[tap.tensor][axis] for axis in tap.axes[1:]), dtype=dtypes[tap.tensor])

    def plain(name: str, codes: Sequence[gs.Tensor] = (), channels_last: bool = False) -> Tap:
        axes = list(range(len(shapes[name])))
        axes = [0, axes[-1], *axes[1:-1]] if channels_last else axes
        return Tap(name, tuple(axes), tuple(tensor.name for tensor in codes))

    # A convolution over crops or frames has another first axis than the inputs', so its maps belong to no one input.
    convolutions = [node for node in candidates if shapes[node.outputs[0].name][0] == batch]
    depths, parents = _ancestry(editor, convolutions)
    weights = {id(node): node.inputs[CONVOLUTIONS[node.op]].name for node in convolutions}
    convolutions.sort(key=lambda node: (depths[id(node)], shapes[weights[id(node)]], editor.file_order[id(node)]))
    numbers = {id(node): index for index, node in enumerate(convolutions)}
    layers = []
    for index, node in enumerate(convolutions):
        coded, last = node.op == "QLinearConv", bool(node.attrs.get("channels_last"))
        start = plain(node.outputs[0].name, node.inputs[6:8] if coded else (), last)
        if raw and node.op == "ConvInteger":
            start = _rescaled(node, start)
        entry = plain(node.inputs[0].name, node.inputs[1:3] if coded else _quantizer_codes(node.inputs[0]), last)
        tap, weight = sized(start if raw else walker.walk(start)), weights[id(node)]
        feeding = tuple(sorted(numbers[parent] for parent in parents[id(node)]))
        layers.append(Layer(index, node_name(node), node.op, tap, sized(entry), weight, shapes[weight], feeding))
    for name in extra:
        if len(shapes[name]) < 2 or shapes[name][0] != batch:
            raise SettingsError(f"--tap-tensor: '{name}' has the shape {list(shapes[name])}, not [batch, maps, ...].")
        layers.append(Layer(len(layers), name, "tensor", sized(plain(name, _quantizer_codes(editor.tensors[name])))))
    missed = [node_name(node) for node in editor.graph.nodes if is_convolution(node.op) and id(node) not in numbers]
    return layers, _warnings(missed, hidden_convolutions(proto))


def feature_layers(layers: Sequence[Layer]) -> list[Layer]:
    """The one of these whose maps describe an input best, which is what enters the model's head. Empty if none does."""
    return list(layers[-1:])


def pick_layers(layers: Sequence[Layer], patterns: Sequence[str] | None) -> list[Layer]:
    picked: set[int] = set()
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


def _measure(editor: Editor, names: set[str], probe: Probe) -> tuple[dict[str, tuple[int, ...]], dict[str, str]]:
    """Shapes and types as they are at run time. Shape inference fails on too many real files."""
    stored = {name: tensor for name in names if isinstance(tensor := editor.tensors[name], gs.Constant)}
    computed, outputs = sorted(names - stored.keys()), []
    flat, first = editor.constant(np.array([-1])), editor.constant(np.zeros(0, np.int64))
    narrow = {name: dtype for name, dtype in code_types(editor).items() if dtype in NARROW}
    for name in computed:
        tensor = editor.tensors[name]
        if name in narrow:
            tensor = editor.add("Cast", tensor, to=onnx.TensorProto.FLOAT)
        nothing = editor.add("Gather", editor.add("Reshape", tensor, flat), first)
        outputs += [editor.publish(editor.add("Shape", tensor)), editor.publish(nothing)]
    values = probe(editor.finish(), outputs) if outputs else []
    shapes = {name: tuple(shape.tolist()) for name, shape in zip(computed, values[::2], strict=True)}
    dtypes = {name: value.dtype.name for name, value in zip(computed, values[1::2], strict=True)}
    return shapes | {name: tuple(tensor.shape) for name, tensor in stored.items()}, dtypes | narrow


def _ancestry(editor: Editor, convolutions: list[gs.Node]) -> tuple[dict[int, int], dict[int, frozenset[int]]]:
    """Each convolution's longest chain of convolutions from the input, and the nearest ones before it."""
    known = {id(node) for node in convolutions}
    nearest: dict[str, frozenset[int]] = {}
    depths, parents = dict[int, int](), {}
    for node in editor.graph.nodes:
        before = frozenset().union(*(nearest.get(name, ()) for name in used_names(node)))
        if id(node) in known:
            depths[id(node)], parents[id(node)] = 1 + max((depths[parent] for parent in before), default=0), before
            before = frozenset([id(node)])
        nearest |= {tensor.name: before for tensor in node.outputs if tensor.name}
    return depths, parents


def _quantizer_codes(tensor: gs.Tensor) -> Sequence[gs.Tensor]:
    """The scale and zero point of a tensor of codes, from the node that wrote it or one that reads it."""
    for node in tensor.inputs:
        if node.op == "DynamicQuantizeLinear" and node.outputs[0] is tensor:
            return list(node.outputs[1:3])
        if node.op == "QuantizeLinear":
            return list(node.inputs[1:3])
    readers = [node for node in tensor.outputs if node.op == "DequantizeLinear" or node.op.startswith("QLinear")]
    return next((list(node.inputs[1:3]) for node in readers if node.inputs[0] is tensor), [])


def _rescaled(node: gs.Node, start: Tap) -> Tap:
    """ConvInteger's sums are in real units only after the Cast and the Mul that follow."""
    for op in ("Cast", "Mul"):
        readers = node.outputs[0].outputs
        if len(readers) != 1 or readers[0].op != op:
            return start
        node = readers[0]
    return replace(start, tensor=node.outputs[0].name)


def _warnings(missed: list[str], hidden: dict[str, list[str]]) -> list[str]:
    reasons = {"of an unknown kind, or without one map for each image": missed}
    for op, names in hidden.items():
        reasons["in an If branch that does not run" if op == "If" else f"inside a {op}"] = names
    return [f"Convolutions not exposed, {reason}: {some(names, 50)}." for reason, names in reasons.items() if names]
