"""The walk from a convolution to the tensor that holds its feature maps (docs/methods.md, "Taps")."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import onnx_graphsurgeon as gs

from dfonnx.graph.editor import SHAPE_READERS, Editor, used_names

# Their further inputs are parameters by definition: a scale, a zero point, a batch norm's statistics.
_PARAMETRIC = {"BatchNormalization", "QuantizeLinear", "DequantizeLinear", "CastLike", "BiasGelu", "FastGelu"}
_QUANTIZED = {"QLinearAdd": 6, "QLinearMul": 6, "QLinearSigmoid": 3, "QLinearLeakyRelu": 3}  # where the scale stands
ELEMENTWISE = (
    _PARAMETRIC
    | set(_QUANTIZED)
    | {"Add", "Sub", "Mul", "Div", "Pow", "Sum", "Mean", "Min", "Max", "Neg", "Abs", "Sign", "Reciprocal", "Sqrt"}
    | {"Exp", "Log", "Erf", "Tanh", "Sin", "Cos", "Atan", "Floor", "Ceil", "Round", "Clip", "Where", "Shrink"}
    | {"Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal", "And", "Or", "Not", "IsNaN"}
    | {"Relu", "LeakyRelu", "PRelu", "ThresholdedRelu", "Elu", "Selu", "Celu", "Gelu", "QuickGelu", "Mish", "Swish"}
    | {"Sigmoid", "HardSigmoid", "HardSwish", "Softplus", "Softsign", "ScaledTanh", "ParametricSoftplus", "Affine"}
    | {"Identity", "Dropout", "Cast", "Transpose"}
)


@dataclass(frozen=True)
class Tap:
    """A tensor, and what it takes to read it as float32 [input, channel, ...] in real units."""

    tensor: str
    axes: tuple[int, ...]  # where the input, channel and spatial axes stand in it
    codes: tuple[str, ...] = ()  # its scale and zero point, if it holds quantized codes
    shape: tuple[int, ...] = ()  # for one input, channels first
    dtype: str = "float32"
    # Where one stored axis holds several, as inputs and heads: the shape that `axes` refer to, with -1 for the inputs.
    view: tuple[int, ...] = ()

    @property
    def channel_axis(self) -> int:
        """The axis of the stored tensor that counts its maps."""
        return self.axes[1]

    @property
    def is_token_major(self) -> bool:
        """Stored as [input, token, channel], and not as codes, whose scale may run along the channels."""
        return self.axes == (0, 2, 1) and not self.codes


Follow = Callable[[gs.Node, Mapping[str, Tap]], Tap | None]


class Walker:
    def __init__(self, editor: Editor, varying: set[str], shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.varying, self.shapes = varying, shapes
        self.rank = {id(node): position for position, node in enumerate(editor.graph.nodes)}
        self.ends = {tensor.name for tensor in editor.graph.outputs}
        self.readers: dict[str, list[gs.Node]] = {}
        for node in editor.graph.nodes:
            if node.op not in SHAPE_READERS:
                for name in used_names(node):
                    self.readers.setdefault(name, []).append(node)

    def walk(self, start: Tap, follow: Follow | None = None) -> Tap:
        """The last followed tensor that every path from `start` passes through. By default, a convolution's tap."""
        best, followed = start, {start.tensor: start}
        waiting = {id(node): node for node in self.readers.get(start.tensor, ())}
        while waiting and self.ends.isdisjoint(followed):
            node = waiting.pop(min(waiting, key=self.rank.__getitem__))
            tap = (follow or self._follow)(node, followed)
            if tap is None:
                break  # a path leaves here, so no later tensor lies on all of them
            if not waiting:
                best = tap
            followed[tap.tensor] = tap
            waiting |= {id(reader): reader for reader in self.readers.get(tap.tensor, ())}
        return best

    def _follow(self, node: gs.Node, followed: Mapping[str, Tap]) -> Tap | None:
        names = [tensor.name for tensor in node.inputs]
        inside = [followed[name] for name in names if name in followed]
        if node.op not in ELEMENTWISE or not inside or any(tap.axes != inside[0].axes for tap in inside):
            return None
        source = inside[0]
        if not all(self._is_parameter(node, name, source) for name in names if name and name not in followed):
            return None
        if len(self.shapes[node.outputs[0].name]) != len(source.axes):
            return None
        tap = replace(source, tensor=node.outputs[0].name)
        if node.op == "Transpose":
            order = list(node.attrs.get("perm", reversed(range(len(tap.axes)))))
            return replace(tap, axes=tuple(order.index(axis) for axis in tap.axes))
        if node.op == "QuantizeLinear" or node.op in _QUANTIZED:
            first = _QUANTIZED.get(node.op, 1)
            return replace(tap, codes=tuple(name for name in names[first : first + 2] if name))
        return tap if node.op in ("Identity", "Clip", "Relu") else replace(tap, codes=())

    def _is_parameter(self, node: gs.Node, name: str, source: Tap) -> bool:
        shape = self.shapes[name]
        if name in self.varying:
            return math.prod(shape) == 1 and len(shape) <= 1  # a dynamic quantization scale
        if node.op == "BatchNormalization":
            return source.channel_axis == 1
        padded = (1,) * (len(source.axes) - len(shape)) + shape
        per_channel = all(side == 1 for axis, side in enumerate(padded) if axis != source.channel_axis)
        return node.op in _PARAMETRIC or per_channel
