"""Making float16 overflow on a CPU, where ONNX Runtime computes most float16 operators in float32."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from dfonnx.graph.editor import Editor, node_name
from dfonnx.graph.edits.weights import weight_tensors
from dfonnx.graph.model import all_tensors
from dfonnx.graph.taps import Tap

LARGEST = 65504.0
_INFINITE = 65520.0  # from here on, a value rounds to infinity
_NORM = ("Pow", "ReduceMean", "Add", "Sqrt", "Div")
_NOT_FLOAT = {"Shape", "Size", "ArgMax", "ArgMin", "NonZero", "NonMaxSuppression", "QuantizeLinear", "IsNaN", "IsInf"}
_NOT_FLOAT |= {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "DynamicQuantizeLinear"}


@dataclass(frozen=True)
class Strict:
    """A model in which each float16 tensor that depends on the image becomes infinite where it would on a GPU."""

    proto: onnx.ModelProto
    nodes: list[tuple[str, str]]  # the name and the operator of each such tensor's node
    peaks: Tap  # a map for each of them: its largest magnitude in the whole batch, before any overflow


@dataclass(frozen=True)
class Measured:
    """A model that also computes the largest magnitude of each float16 tensor that depends on the image."""

    proto: onnx.ModelProto
    tensors: list[str]
    peaks: Tap  # a map for each of them


def uses_half(proto: onnx.ModelProto) -> bool:
    stored = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in all_tensors(proto))
    return stored or any(value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16 for value in proto.graph.input)


def with_true_overflow(proto: onnx.ModelProto, image: str, batch: int) -> Strict | None:
    """None if nothing is computed in float16. The result runs only at this batch size."""
    editor = Editor(proto)
    varying, half, nodes, peaks = editor.varying(image), set[str](), [], []
    fused = _inside_norms(editor)
    for node in list(editor.graph.nodes):
        result = node.outputs[0]
        if not _writes_half(node, half):
            continue
        half.update(tensor.name for tensor in (node.outputs if node.op == "Split" else [result]))
        if result.name not in varying:
            continue
        nodes.append((node_name(node), node.op))
        if result.name in fused:
            peaks.append(_peak(editor, editor.add("Cast", result, to=onnx.TensorProto.FLOAT), batch))
            continue
        node.outputs[0] = editor.variable("unbounded")
        wide = editor.add("Cast", node.outputs[0], to=onnx.TensorProto.FLOAT)
        # A division by 1 or 0. ONNX Runtime would fold any constant factor into the layers around it.
        fits = editor.add("Less", editor.add("Abs", wide), np.array(_INFINITE, np.float32))
        bounded = editor.add("Div", wide, editor.add("Cast", fits, to=onnx.TensorProto.FLOAT))
        editor.add("Cast", bounded, to=onnx.TensorProto.FLOAT16, into=result)
        peaks.append(_peak(editor, wide, batch))
    if not peaks:
        return None
    tap = _tap_of(editor, peaks)
    return Strict(editor.finish(), nodes, tap)


def _inside_norms(editor: Editor) -> set[str]:
    """The squares and their mean in a layer norm or an RMS norm, which ONNX Runtime fuses and sums in float32."""
    inside = set[str]()
    for node in editor.graph.nodes:
        chain = [node]
        while (
            len(chain) < len(_NORM) and chain[-1].op == _NORM[len(chain) - 1] and len(chain[-1].outputs[0].outputs) == 1
        ):
            chain += chain[-1].outputs[0].outputs
        if tuple(each.op for each in chain) == _NORM:
            inside.update(each.outputs[0].name for each in chain[:-1])
    return inside


def with_peaks(proto: onnx.ModelProto, image: str, batch: int) -> Measured | None:
    """None if nothing is computed in float16. The result runs only at this batch size."""
    editor = Editor(proto)
    watched = half_tensors(editor) & editor.varying(image)
    tensors = [tensor for node in editor.graph.nodes for tensor in node.outputs if tensor.name in watched]
    if not tensors:
        return None
    peaks = [_peak(editor, editor.add("Cast", tensor, to=onnx.TensorProto.FLOAT), batch) for tensor in tensors]
    tap = _tap_of(editor, peaks)
    return Measured(editor.finish(), [tensor.name for tensor in tensors], tap)


def half_tensors(editor: Editor) -> set[str]:
    """The names of the main graph's float16 tensors."""
    half = {name for name, tensor in editor.tensors.items() if not tensor.inputs and tensor.dtype == np.float16}
    for node in editor.graph.nodes:
        if _writes_half(node, half):
            results = node.outputs if node.op in ("Split", "LSTM", "GRU", "RNN") else node.outputs[:1]
            half.update(tensor.name for tensor in results if tensor.name)
        elif node.op in ("If", "Loop", "Scan"):  # only the file can tell what their subgraphs give
            half.update(tensor.name for tensor in node.outputs if tensor.dtype == np.float16)
    return half


def _peak(editor: Editor, wide: gs.Tensor, batch: int) -> gs.Tensor:
    peak = editor.add("ReduceMax", editor.add("Abs", wide), keepdims=0)
    return editor.add("Mul", peak, np.ones((batch, 1, 1), np.float32))


def _tap_of(editor: Editor, peaks: list[gs.Tensor]) -> Tap:
    return Tap(editor.add("Concat", *peaks, axis=1).name, (0, 1, 2), shape=(len(peaks), 1))


def _writes_half(node: gs.Node, half: set[str]) -> bool:
    def is_half(tensor: gs.Tensor) -> bool:
        return tensor.name in half or (not tensor.inputs and tensor.dtype == np.float16)

    if node.op == "Cast":
        return bool(node.attrs["to"] == onnx.TensorProto.FLOAT16)
    if node.op in ("Constant", "ConstantOfShape"):
        return bool(getattr(node.attrs.get("value"), "dtype", None) == np.float16)
    if node.op in _NOT_FLOAT or node.op in ("If", "Loop", "Scan") or "Sequence" in node.op or not node.inputs:
        return False
    # Which input gives the result its type.
    return is_half(node.inputs[1 if node.op in ("Where", "CastLike", "DequantizeLinear") else 0])


def computes_in_half(proto: onnx.ModelProto) -> bool:
    """Whether every convolution and matrix product with weights has them in float16."""
    weights = weight_tensors(proto)
    products = (node for node in proto.graph.node if node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul"))
    types = {weights[name].data_type for node in products for name in node.input[:2] if name in weights}
    return types == {onnx.TensorProto.FLOAT16}
