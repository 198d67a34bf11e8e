"""Letting the caller put other values into chosen feature maps, for the causal score."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from dfonnx.graph.editor import Editor, producer
from dfonnx.graph.passes.expose import read_tap
from dfonnx.graph.taps import Tap


def overridable(proto: onnx.ModelProto, tap: Tap) -> tuple[onnx.ModelProto, Sequence[str]]:
    """The model with two more inputs, and their names: values shaped as the tap's maps, and a mask that picks them."""
    editor = Editor(proto)
    result, own = editor.tensors[tap.tensor], editor.variable("own")
    node = producer(result)
    assert node is not None
    node.outputs = [own if tensor is result else tensor for tensor in node.outputs]
    values, mask = editor.variable("values"), editor.variable("mask")
    values.dtype, mask.dtype = np.dtype(np.float32), np.dtype(bool)
    editor.graph.inputs += [values, mask]
    maps = read_tap(editor, tap, own)
    share = editor.add("Cast", mask, to=onnx.TensorProto.FLOAT)  # Where would need opset 9
    maps = editor.add("Add", maps, editor.add("Mul", share, editor.add("Sub", values, maps)))
    if tap.codes:
        codes: list[gs.Tensor] = [editor.tensors[name] for name in tap.codes]
        # Without a zero point, only this attribute says that the codes are not uint8.
        typed = {"output_dtype": int(node.attrs["output_dtype"])} if node.attrs.get("output_dtype") else {}
        maps = editor.add("QuantizeLinear", maps, *codes, **typed)
    else:
        maps = editor.add("Cast", maps, to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(tap.dtype)))
    maps = editor.add("Transpose", maps, perm=np.argsort(tap.axes).tolist(), into=None if tap.view else result)
    if tap.view:
        editor.add("Reshape", maps, editor.add("Shape", own), into=result)
    return editor.finish(), (values.name, mask.name)
