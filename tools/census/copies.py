"""Sound and broken copies of a float model. Each function offers some, and the census keeps the first that fits."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import numpy_helper, version_converter
from onnxruntime.quantization import QuantType
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from census.truth import Inputs
from experiments.requantizing import quantize

LAYERS = ("Conv", "FusedConv", "Gemm", "MatMul")
CALIBRATION = 12  # images
PER_CHANNEL_OPSET = 13


Offers = Iterator[tuple[str, Callable[[onnx.ModelProto], onnx.ModelProto]]]


def float16(inputs: Inputs) -> Offers:
    yield "every node", partial(_halved, only=None)
    yield "the layers alone", partial(_halved, only=LAYERS)


def sound_int8(inputs: Inputs) -> Offers:
    """As a user would: every layer, then without the first and last ones, and at last the weights alone."""
    for words, start, stop in (("every layer", 0, 1), ("the middle layers", 0.2, 0.9), ("a third", 0.45, 0.8)):
        yield words, partial(_quantized, inputs=inputs, start=start, stop=stop)
    yield "the weights alone", partial(_with_int8_weights, start=0)
    yield "later weights alone", partial(_with_int8_weights, start=0.5)


def damaged_layer(inputs: Inputs) -> Offers:
    for place, share in product((0.5, 0.25, 0, 0.99), (0.25, 0.5, 0.9)):
        yield f"{share:.0%} of one layer's weights shuffled", partial(_damaged, place=place, share=share)


def broken_int8(inputs: Inputs) -> Offers:
    """No finding condemns a quantized file, so these go by the limits."""
    for factor in (0.5, 0.25, 0.05):
        dim = [{name: _dimmed(values, factor) for name, values in feed.items()} for feed in inputs[-CALIBRATION:]]
        yield f"calibrated at {factor:.0%} of the contrast", partial(_quantized, inputs=dim)
    for place in (0.5, 0):
        yield (
            "int8 weights, one layer shuffled",
            lambda model, at=place: _with_int8_weights(_damaged(model, at, 0.9), 0.5),
        )


def _halved(model: onnx.ModelProto, only: tuple[str, ...] | None) -> onnx.ModelProto:
    blocked = only and list({node.op_type for node in model.graph.node} - set(only))
    half = OnnxModel(convert_float_to_float16(model, 1e-7, 65504, keep_io_types=True, op_block_list=blocked))
    half.topological_sort()
    return half.model


def _with_int8_weights(model: onnx.ModelProto, start: float) -> onnx.ModelProto:
    weights = _weights(model)
    for tensor in weights[round(start * len(weights)) :]:
        _store_as_int8(model, tensor)
    return model


def _dimmed(values: np.ndarray, factor: float) -> np.ndarray:
    return (factor * values).astype(values.dtype) if values.ndim > 2 else values


def _quantized(model: onnx.ModelProto, inputs: Inputs, start: float = 0, stop: float = 1) -> onnx.ModelProto:
    stored = {each.name for each in model.graph.initializer}
    for value in [each for each in model.graph.input if each.name in stored]:
        model.graph.input.remove(value)
    model.ir_version = max(model.ir_version, 7)
    if next(each.version for each in model.opset_import if not each.domain) < PER_CHANNEL_OPSET:
        model = version_converter.convert_version(model, PER_CHANNEL_OPSET)
    for number, node in enumerate(model.graph.node):
        node.name = node.name or f"node{number}"
    layers = [node.name for node in model.graph.node if node.op_type in LAYERS and _is_weighted(model, node)]
    chosen = layers[round(start * len(layers)) : max(round(stop * len(layers)), 1)]
    # Seven bits of each weight, so that a CPU without VNNI gives the same.
    options = {"per_channel": True, "reduce_range": True, "activation_type": QuantType.QUInt8}
    with TemporaryDirectory() as folder:
        onnx.save(model, path := f"{folder}/model.onnx")
        quantize(path, path, inputs[-CALIBRATION:], nodes_to_quantize=chosen, **options)
        return onnx.load(path)


def _is_weighted(model: onnx.ModelProto, node: onnx.NodeProto) -> bool:
    return any(each.name == node.input[1] for each in _stored(model))


def _stored(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    """Constant nodes become initializers on the way."""
    for node in [each for each in model.graph.node if each.op_type == "Constant" and each.attribute[0].name == "value"]:
        node.attribute[0].t.name = node.output[0]
        model.graph.initializer.append(node.attribute[0].t)
        model.graph.node.remove(node)
    return list(model.graph.initializer)


def _weights(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    stored = {each.name: each for each in _stored(model) if each.data_type == onnx.TensorProto.FLOAT}
    names = dict.fromkeys(node.input[1] for node in model.graph.node if node.op_type in LAYERS)
    return [stored[name] for name in names if name in stored]


def _store_as_int8(model: onnx.ModelProto, tensor: onnx.TensorProto) -> None:
    values, name = numpy_helper.to_array(tensor), tensor.name
    step = np.abs(values).max(axis=tuple(range(1, values.ndim)), keepdims=True) / 127 + np.float32(1e-12)
    tensor.CopyFrom(numpy_helper.from_array(np.rint(values / step).astype(np.int8), f"{name}/codes"))
    model.graph.initializer.append(numpy_helper.from_array(step, f"{name}/step"))
    model.graph.node.insert(0, onnx.helper.make_node("Mul", [f"{name}/float", f"{name}/step"], [name]))
    model.graph.node.insert(0, onnx.helper.make_node("Cast", [tensor.name], [f"{name}/float"], to=1))
    for value in [each for each in model.graph.input if each.name == name]:
        model.graph.input.remove(value)
    model.ir_version = max(model.ir_version, 7)


def _damaged(model: onnx.ModelProto, place: float, share: float) -> onnx.ModelProto:
    weights, chance = _weights(model), np.random.default_rng(0)
    tensor = weights[int(place * len(weights))]
    values = numpy_helper.to_array(tensor).copy()
    chosen = chance.random(values.shape) < share
    values[chosen] = chance.permutation(values[chosen])
    tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    return model
