"""Tiny ONNX graphs, built in code."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Net:
    def __init__(self, shape=("N", 1, 8, 8), dtype="float32", opset=17, seed=0):
        self.inputs, self.opset, self.chance = [value("x", dtype, shape)], opset, np.random.default_rng(seed)
        self.nodes, self.weights = [], []

    @classmethod
    def extending(cls, model):
        """A net that starts as this model, whose first output is `end`."""
        proto, net = model if isinstance(model, onnx.ModelProto) else onnx.load(model), cls()
        net.inputs, net.nodes, net.weights = (
            list(proto.graph.input),
            list(proto.graph.node),
            list(proto.graph.initializer),
        )
        net.opset, net.end = proto.opset_import[0].version, proto.graph.output[0].name
        return net

    def const(self, values, dtype=None):
        array = np.asarray(values, dtype)
        array = array.astype("f4") if array.dtype == "f8" else array
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def random(self, *shape, spread=0.5):
        return self.const(self.chance.normal(0, spread, shape))

    def op(self, kind, *inputs, into=None, **attributes):
        name = into or f"{kind}{len(self.nodes)}"
        inputs = [each if isinstance(each, str) else self.const(each) for each in inputs]
        self.nodes.append(helper.make_node(kind, inputs, [name], name=name, **attributes))
        return name

    def conv(self, x, before, after, kind="Conv", **attributes):
        shape = (before, after, 3, 3) if kind == "ConvTranspose" else (after, before, 3, 3)
        return self.op(kind, x, self.random(*shape), self.random(after, spread=0.1), **{"pads": [1] * 4} | attributes)

    def head(self, x, channels, outputs=5):
        pooled = self.op("Flatten", self.op("GlobalMaxPool", x))
        return self.op("Gemm", pooled, self.random(channels, outputs), self.random(outputs))

    def body(self, x="x", channels=1):
        """Two layers, of 4 and 6 maps."""
        return self.op("Relu", self.conv(self.op("Relu", self.conv(x, channels, 4)), 4, 6))

    def model(self, *outputs, declares=True, **options):
        """Unless `declares` is off, its metadata says that it takes RGB from 0 to 1."""
        ends = [value(each) if isinstance(each, str) else each for each in outputs]
        graph = helper.make_graph(self.nodes, "net", self.inputs, ends, self.weights)
        domains = {node.domain for node in self.nodes} - {""}
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
        proto = helper.make_model(graph, ir_version=9, opset_imports=opsets, **options)
        return declaring(proto) if declares else proto


def declaring(proto):
    helper.set_model_props(proto, {"Image.NominalPixelRange": "Normalized_0_1", "Image.BitmapPixelFormat": "Rgb8"})
    return proto


def value(name, dtype="float32", shape=None):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def classifier(shape=("N", 1, 8, 8), outputs=5, last=None):
    net = Net(shape)
    scores = net.head(net.body(channels=shape[1]), 6, outputs)
    return net.model(net.op(last, scores) if last else scores)


def images(count=12, shape=(8, 8, 1), seed=0):
    chance = np.random.default_rng(seed)
    return (chance.random((count, *shape)) * chance.uniform(60, 255, (count, 1, 1, 1))).astype(np.uint8)


def first_weight(model):
    proto = onnx.load(model)
    name = next(node.input[1] for node in proto.graph.node if node.op_type == "Conv")
    return name, next(numpy_helper.to_array(each) for each in proto.graph.initializer if each.name == name)


def with_weight(model, kind, number, change, position=1):
    """A copy in which `change` has edited an operand of the `number`-th node of that kind, in place."""
    copy = (
        onnx.load(model) if not isinstance(model, onnx.ModelProto) else onnx.load_from_string(model.SerializeToString())
    )
    name = [node for node in copy.graph.node if node.op_type == kind][number].input[position]
    stored = next(weight for weight in copy.graph.initializer if weight.name == name)
    values = numpy_helper.to_array(stored).copy()
    change(values)
    stored.CopyFrom(numpy_helper.from_array(values, name))
    return copy


def quantized(model, path, pixels, form="QDQ", factor=1.0):
    """`factor` scales the calibration images."""
    from onnxruntime import quantization

    proto = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    onnx.save(proto, source := f"{path}.float")
    if form == "dynamic":
        quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QUInt8)
        return path
    batches = iter([{proto.graph.input[0].name: pixels.transpose(0, 3, 1, 2).astype("f4") * (factor / 255)}])
    reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda _: next(batches, None)})()
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        source, path, reader, quantization.QuantFormat[form], activation_type=unsigned, weight_type=unsigned
    )
    return path
