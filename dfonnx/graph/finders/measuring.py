"""Tensors' shapes and types, and the taps that finders make from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from dfonnx.graph.codes import NARROW, code_types
from dfonnx.graph.editor import Editor
from dfonnx.graph.passes.flatten import Probe
from dfonnx.graph.taps import Tap


@dataclass(frozen=True)
class Measured:
    shapes: Mapping[str, tuple[int, ...]]
    dtypes: Mapping[str, str]

    def tap(
        self, name: str, codes: Sequence[gs.Tensor] = (), channel_axis: int = 1, input_axis: int = 0, rows: int = 1
    ) -> Tap:
        """A negative `channel_axis` counts from the end. Each input has so many `rows` in turn, as for its windows."""
        shape, view = self.shapes[name], tuple[int, ...]()
        channel_axis %= len(shape)
        if rows > 1:
            shape = view = (*shape[:input_axis], -1, rows, *shape[input_axis + 1 :])
            channel_axis += 1
        spatial = [axis for axis in range(len(shape)) if axis not in (input_axis, channel_axis)]
        spatial.sort(key=lambda axis: axis < input_axis)  # the same order, whether or not the tokens come first
        names = tuple(tensor.name for tensor in codes)
        return self.sized(Tap(name, (input_axis, channel_axis, *spatial), names, view=view))

    def sized(self, tap: Tap) -> Tap:
        """The tap with its tensor's shape and type."""
        shape = tuple((tap.view or self.shapes[tap.tensor])[axis] for axis in tap.axes[1:])
        return replace(tap, shape=shape, dtype=self.dtypes[tap.tensor])


def measure(proto: onnx.ModelProto, names: set[str], probe: Probe) -> Measured:
    """Shapes and types as they are at run time. Shape inference fails on too many real files."""
    editor = Editor(proto, sorts=False)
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
    shapes |= {name: tuple(tensor.shape) for name, tensor in stored.items()}
    return Measured(shapes, dtypes | narrow)


def quantizer_codes(tensor: gs.Tensor) -> Sequence[gs.Tensor]:
    """The scale and zero point of a tensor of codes, from the node that wrote it or one that reads it."""
    for node in tensor.inputs:
        if node.op == "DynamicQuantizeLinear" and node.outputs[0] is tensor:
            return list(node.outputs[1:3])
        if node.op == "QuantizeLinear":
            return list(node.inputs[1:3])
        if node.op in ("QLinearAdd", "QLinearMul", "QLinearMatMul"):
            return list(node.inputs[6:8])
    readers = [node for node in tensor.outputs if node.op == "DequantizeLinear" or node.op.startswith("QLinear")]
    return next((list(node.inputs[1:3]) for node in readers if node.inputs[0] is tensor), [])
