"""Adding feature maps to a model's outputs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from dfonnx.graph.editor import Editor
from dfonnx.graph.taps import Tap


def expose(
    proto: onnx.ModelProto, taps: Sequence[Tap], *, keep_tokens: bool = False, alone: bool = False
) -> tuple[onnx.ModelProto, list[str]]:
    """The model with one more output for each tap, after its own, and their names.

    `keep_tokens` leaves maps that are stored as [input, token, channel] that way, and so saves a Transpose. With
    `alone`, the model's own outputs are dropped, and so is every node that the taps do not need.
    """
    editor = Editor(proto)
    taps = [_as_stored(tap) if keep_tokens and tap.is_token_major else tap for tap in taps]
    names = [editor.publish(read_tap(editor, tap, editor.tensors[tap.tensor])) for tap in taps]
    if alone:
        editor.graph.outputs = editor.graph.outputs[len(proto.graph.output) :]
        editor.graph.cleanup()
    exposed = editor.finish()
    for value, tap in zip(exposed.graph.output[len(exposed.graph.output) - len(taps) :], taps, strict=True):
        shape = [None, tap.shape[0], *[None] * (len(tap.shape) - 1)]
        value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, onnx.TensorProto.FLOAT, shape))
    return exposed, names


def _as_stored(tap: Tap) -> Tap:
    return replace(tap, axes=(0, 1, 2), shape=tap.shape[::-1])


def read_tap(editor: Editor, tap: Tap, tensor: gs.Tensor) -> gs.Tensor:
    """Add the nodes that turn `tensor`, stored as `tap` says, into float32 [input, channel, ...] in real units."""
    if tap.dtype != "float32":  # first, because Transpose does not take every narrow type
        tensor = editor.add("Cast", tensor, to=onnx.TensorProto.FLOAT)
    if tap.view:
        tensor = editor.add("Reshape", tensor, np.array(tap.view))
    if tap.axes != tuple(range(len(tap.axes))):
        tensor = editor.add("Transpose", tensor, perm=list(tap.axes))
    # Plain arithmetic, because ONNX Runtime would fuse or move a DequantizeLinear.
    for op, name in reversed(list(zip(("Mul", "Sub"), tap.codes, strict=False))):
        number = editor.add("Cast", editor.tensors[name], to=onnx.TensorProto.FLOAT)
        tensor = editor.add(op, tensor, editor.add("Reshape", number, np.array([-1] + [1] * (len(tap.axes) - 2))))
    return tensor
