"""Where in the image each value of a tensor lies, followed through the graph from the input.

A *place* is x + iy in pixels, with pixel centres on whole numbers, or NaN for a value that lies nowhere, such as a
class token's. A tensor's places have its rank, and the size 1 along each axis on which they do not change.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from dfonnx.graph.editor import Editor, stored_values
from dfonnx.graph.finders.measuring import measure
from dfonnx.graph.flow import FUSED_ATTENTIONS, LAYER_NORMS, RECODING, RESHAPING, Flow
from dfonnx.graph.operators import CONVOLUTIONS, MATRIX_PRODUCTS
from dfonnx.graph.passes.flatten import Probe
from dfonnx.graph.taps import ELEMENTWISE

NOWHERE = complex(math.nan, math.nan)
_SKIP_NORMS = {"SkipLayerNormalization", "SkipSimplifiedLayerNormalization"}
_READ_VALUES = {"Slice", "Pad", "Gather"}  # what they do depends on the values of their further inputs


class _Lost(Exception):
    """This form of an operator cannot be followed."""


@dataclass(frozen=True)
class _Step:
    """One output of one node, and what is known so far."""

    node: gs.Node
    output: str
    flow: Flow
    places: Mapping[str, np.ndarray]
    shapes: Mapping[str, tuple[int, ...]]
    values: Mapping[str, np.ndarray]

    @property
    def source(self) -> np.ndarray:
        return self.places_of(self.node.inputs[0])

    @property
    def before(self) -> tuple[int, ...]:
        return self.shapes[self.node.inputs[0].name]

    @property
    def after(self) -> tuple[int, ...]:
        return self.shapes[self.output]

    @property
    def whole(self) -> np.ndarray:
        """The first input's places, one for each of its values."""
        return np.broadcast_to(self.source, self.before)

    def places_of(self, tensor: gs.Tensor) -> np.ndarray:
        if tensor.name not in self.places:
            raise _Lost
        return self.places[tensor.name]

    def parameter(self, name: str, position: int, default: Sequence[int] | None = None) -> np.ndarray:
        """An attribute in old opsets, and an input in new ones."""
        given = self.node.inputs[position].name if position < len(self.node.inputs) else ""
        value = self.values.get(given) if given else self.node.attrs.get(name, default)
        if value is None:
            raise _Lost
        return np.asarray(value)


def trace_places(
    proto: onnx.ModelProto, image: str, start: np.ndarray, wanted: Collection[str], probe: Probe
) -> dict[str, np.ndarray]:
    """A place for each value of those `wanted` tensors that can be followed. `start` is the same for the image."""
    editor = Editor(proto)
    flow = Flow(editor, image)
    steps = _steps(flow, wanted)
    names = {output for _, output in steps}
    names |= {tensor.name for node, _ in steps for tensor in node.inputs if tensor.name}
    names |= {tensor.name for node, _ in steps if node.op == "Split" for tensor in node.outputs}
    shapes = measure(proto, names | {image}, probe).shapes
    values = _parameters(flow, [node for node, _ in steps if node.op in _READ_VALUES], probe)
    places = {image: _compact(start)}
    for node, output in steps:
        try:
            found = _RULES[node.op](_Step(node, output, flow, places, shapes, values))
        except _Lost:
            continue
        shape = shapes[output]
        found = found.reshape((1,) * (len(shape) - found.ndim) + found.shape)
        if found.ndim == len(shape) and all(own in (1, side) for own, side in zip(found.shape, shape, strict=True)):
            places[output] = _compact(found)
    return {name: np.broadcast_to(places[name], shapes[name]) for name in wanted if name in places}


def mean_place(places: np.ndarray, axes: int | tuple[int, ...]) -> np.ndarray:
    """Of those that lie somewhere. The axes are kept."""
    known = ~np.isnan(places)
    count = known.sum(axes, keepdims=True)
    return np.where(count, np.where(known, places, 0).sum(axes, keepdims=True) / np.maximum(count, 1), NOWHERE)


def _steps(flow: Flow, wanted: Collection[str]) -> list[tuple[gs.Node, str]]:
    """In running order, each node and output on the way to the wanted tensors for which there is a rule."""
    needed, steps = set(wanted), []
    for node in reversed(flow.nodes):
        if node.op in _RULES and (outputs := [each.name for each in node.outputs if each.name in needed]):
            steps += [(node, output) for output in outputs]
            needed |= {tensor.name for tensor in flow.operands(node)}
    return steps[::-1]


def _parameters(flow: Flow, nodes: Sequence[gs.Node], probe: Probe) -> dict[str, np.ndarray]:
    """The values of their further inputs. Exporters often compute those from shapes."""
    tensors = {each.name: each for node in nodes for each in node.inputs[1:] if each.name not in {"", *flow.data}}
    values = {name: value for name, tensor in tensors.items() if (value := stored_values(tensor)) is not None}
    if computed := sorted(tensors.keys() - values.keys()):
        editor = Editor(flow.editor.original)
        outputs = [editor.publish(editor.tensors[name]) for name in computed]
        values |= dict(zip(computed, probe(editor.finish(), outputs), strict=True))
    return values


def _compact(places: np.ndarray) -> np.ndarray:
    for axis in (axis for axis, side in enumerate(places.shape) if side > 1):
        first = places.take([0], axis)
        if ((places == first) | (np.isnan(places) & np.isnan(first))).all():
            places = first
    return places


def _at(places: np.ndarray, axis: int, indices: np.ndarray) -> np.ndarray:
    """The places at these indices of an axis, which may lie between its entries or beyond its ends."""
    if places.shape[axis] == 1 or np.array_equal(indices, np.arange(places.shape[axis])):
        return places
    indices = indices.reshape(-1, *[1] * (places.ndim - axis - 1))
    return np.asarray(places.take([0], axis) + _spacing(places, axis) * indices)


def _spacing(places: np.ndarray, axis: int) -> np.ndarray:
    """From one entry of an axis to the next, which must be the same all along it."""
    steps = np.diff(places, axis=axis)
    if not np.allclose(steps, steps.take([0], axis), equal_nan=True):
        raise _Lost
    return steps.take([0], axis)


def _pointwise(step: _Step) -> np.ndarray:
    """The operands that vary most decide, so a gate or a norm's statistics leave a map where it is."""
    known = [step.places[each.name] for each in step.flow.operands(step.node) if each.name in step.places]
    if not known:
        raise _Lost
    finest = max(known, key=np.size).shape
    return np.asarray(np.mean([places for places in known if places.shape == finest], axis=0))


def _window(step: _Step) -> np.ndarray:
    """A convolution or a pooling: each value lies at the centre of its window."""
    node, places, attrs = step.node, step.source, step.node.attrs
    is_last = bool(attrs.get("channels_last")) or node.op == "NhwcMaxPool"
    if node.op in CONVOLUTIONS:
        kernel = step.shapes[node.inputs[CONVOLUTIONS[node.op]].name][2:]
        places = mean_place(places, -1 if is_last else 1)
    else:
        kernel = attrs["kernel_shape"]
    mode, is_transposed = attrs.get("auto_pad", "NOTSET"), node.op == "ConvTranspose"
    for number, size in enumerate(kernel):
        axis = number + (1 if is_last else 2)
        stride, dilation = (attrs.get(name, [1] * len(kernel))[number] for name in ("strides", "dilations"))
        reach, padding = (size - 1) * dilation, attrs.get("pads", [0] * len(kernel))[number]
        coarse, fine = (step.before, step.after) if is_transposed else (step.after, step.before)
        if mode.startswith("SAME") or "output_shape" in attrs:
            extra = attrs.get("output_padding", [0] * len(kernel))[number]
            total = max(0, (coarse[axis] - 1) * stride + reach + 1 + extra - fine[axis])
            padding = (total + (mode != "SAME_UPPER")) // 2
        if size > 1 and places.shape[axis] > 1:
            _spacing(places, axis)  # a window over values that are not neighbours in the image has no centre
        cells, centre = np.arange(step.after[axis]), reach / 2 - padding
        places = _at(places, axis, (cells - centre) / stride if is_transposed else cells * stride + centre)
    return places


def _resize(step: _Step) -> np.ndarray:
    attrs, places = step.node.attrs, step.source
    mode = attrs.get("coordinate_transformation_mode", "half_pixel" if step.flow.editor.opset > 10 else "asymmetric")
    if mode == "tf_crop_and_resize":
        raise _Lost
    for axis, (old, new) in enumerate(zip(step.before, step.after, strict=True)):
        cells = np.arange(new)
        is_repeated = attrs.get("mode", "nearest") == "nearest" and new > old  # the copies lie around their original
        if mode == "align_corners":
            places = _at(places, axis, cells * (old - 1) / max(1, new - 1))
        elif mode == "asymmetric" and not is_repeated:
            places = _at(places, axis, cells * old / new)
        else:
            places = _at(places, axis, (cells + 0.5) * old / new - 0.5)
    return places


def _pad(step: _Step) -> np.ndarray:
    places, axes = step.source, step.parameter("axes", 3, range(len(step.before)))
    for axis, first in zip(axes.tolist(), step.parameter("pads", 1).tolist(), strict=False):
        places = _at(places, axis % places.ndim, np.arange(step.after[axis]) - first)
    return places


def _slice(step: _Step) -> np.ndarray:
    starts, ends = step.parameter("starts", 1).tolist(), step.parameter("ends", 2).tolist()
    axes = step.parameter("axes", 3, range(len(starts))).tolist()
    strides = step.parameter("steps", 4, [1] * len(starts)).tolist()
    parts = [slice(None)] * len(step.before)
    for axis, *bounds in zip(axes, starts, ends, strides, strict=True):
        parts[axis] = slice(*bounds) if step.source.shape[axis] > 1 else slice(None)
    return step.source[tuple(parts)]


def _split(step: _Step) -> np.ndarray:
    axis, names = step.node.attrs.get("axis", 0), [tensor.name for tensor in step.node.outputs]
    if step.source.shape[axis] == 1:
        return step.source
    start = sum(step.shapes[name][axis] for name in names[: names.index(step.output)])
    return step.source.take(start + np.arange(step.after[axis]), axis)


def _concat(step: _Step) -> np.ndarray:
    axis = step.node.attrs["axis"]
    tensors = step.node.inputs[2::3] if step.node.op == "QLinearConcat" else step.node.inputs
    parts = [step.places_of(each) if each.name in step.flow.data else np.array(NOWHERE) for each in tensors]
    if all(np.array_equal(part, parts[0]) for part in parts) and parts[0].shape[axis] == 1:
        return parts[0]
    # A summary that is spread over the map, such as DeepLab's image pooling, would drag the others to the centre.
    spreads = [(part.size // part.shape[axis] if part.ndim else 0, part.size > 1) for part in parts]
    parts = [part if spread == max(spreads) else np.array(NOWHERE) for part, spread in zip(parts, spreads, strict=True)]
    shapes = [step.shapes[each.name] for each in tensors]
    return np.concatenate([np.broadcast_to(part, shape) for part, shape in zip(parts, shapes, strict=True)], axis)


def _product(step: _Step) -> np.ndarray:
    """Each row stays with the first operand's, which in an attention are the queries."""
    if any(step.node.attrs.get(name) for name in ("transA", "transBatchA")):
        raise _Lost
    return mean_place(step.source, -1)


def _einsum(step: _Step) -> np.ndarray:
    """As for any other product, the first operand decides."""
    operands, arrow, result = step.node.attrs["equation"].replace(" ", "").partition("->")
    letters = operands.split(",")[0]
    if not arrow or "." in operands or len(set(letters)) < len(letters):
        raise _Lost
    summed = tuple(axis for axis, letter in enumerate(letters) if letter not in result)
    places = mean_place(step.source, summed).squeeze(summed)
    kept = [letter for letter in letters if letter in result]
    order = [kept.index(letter) for letter in result if letter in kept]
    return np.expand_dims(places.transpose(order), [axis for axis, letter in enumerate(result) if letter not in kept])


def _reduce(step: _Step) -> np.ndarray:
    if len(step.after) != len(step.before):
        raise _Lost
    return mean_place(step.source, tuple(axis for axis, side in enumerate(step.after) if side == 1))


def _to_depth(step: _Step) -> np.ndarray:
    """A block's values become channels, and lie at its centre."""
    places, size = mean_place(step.source, 1), step.node.attrs["blocksize"]
    for axis in (2, 3):
        places = _at(places, axis, np.arange(step.after[axis]) * size + (size - 1) / 2)
    return places


def _to_space(step: _Step) -> np.ndarray:
    places, size = mean_place(step.source, 1), step.node.attrs["blocksize"]
    for axis in (2, 3):
        places = _at(places, axis, (np.arange(step.after[axis]) + 0.5) / size - 0.5)
    return places


_IN_PLACE = ELEMENTWISE | RECODING | LAYER_NORMS | _SKIP_NORMS | {"DynamicQuantizeLinear", "Expand", "RotaryEmbedding"}
_IN_PLACE |= {"InstanceNormalization", "GroupNormalization", "LpNormalization", "LRN", "Softmax", "QLinearSoftmax"}
_RULES: dict[str, Callable[[_Step], np.ndarray]] = {
    **dict.fromkeys(_IN_PLACE, _pointwise),
    **dict.fromkeys((*CONVOLUTIONS, "MaxPool", "AveragePool", "LpPool", "QLinearAveragePool", "NhwcMaxPool"), _window),
    **dict.fromkeys((*MATRIX_PRODUCTS, *FUSED_ATTENTIONS), _product),
    **dict.fromkeys(("ReduceMean", "ReduceMax", "ReduceSum", "ReduceL2"), _reduce),
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool", "QLinearGlobalAveragePool"), _reduce),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    **dict.fromkeys(("Concat", "QLinearConcat"), _concat),
    **dict.fromkeys(RESHAPING, lambda step: step.whole.reshape(step.after)),
    "Transpose": lambda step: step.source.transpose(step.node.attrs.get("perm")),
    "Gather": lambda step: np.asarray(step.whole.take(step.parameter("indices", 1), step.node.attrs.get("axis", 0))),
    "Einsum": _einsum,
    "Pad": _pad,
    "Slice": _slice,
    "Split": _split,
    "SpaceToDepth": _to_depth,
    "DepthToSpace": _to_space,
}
