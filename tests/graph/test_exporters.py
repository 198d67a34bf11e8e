"""One network, written as different exporters write it, gives one set of scores."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from scipy.stats import spearmanr

import dfonnx
from tests import graphs, reference
from tests.graphs import Net, value

FORMS = {}


def form(function):
    FORMS[function.__name__] = function
    return function


def finish(net, x="x"):
    return net.model(net.head(net.body(x), 6))


@form
def nhwc():
    net = Net(("N", 8, 8, 1))
    return finish(net, net.op("Transpose", "x", perm=[0, 3, 1, 2]))


@form
def uint8_input():
    net = Net(dtype="uint8")
    return finish(net, net.op("Div", net.op("Cast", "x", to=1), 255.0))


@form
def open_size():
    return finish(Net(("N", 1, "H", "W")))


@form
def batch_baked_into_a_reshape():
    net = Net((1, 1, 8, 8))
    return net.model(net.op("Reshape", net.head(net.body(), 6), [1, 5]))


@form
def batch_baked_into_a_concat():
    net = Net((5, 1, 8, 8))
    return net.model(net.op("Softmax", net.op("Concat", net.head(net.body(), 6), np.full((5, 1), -99.0), axis=1)))


@form
def weights_as_inputs():
    model = finish(Net(opset=9))
    model.ir_version = 3
    model.graph.input.extend(value(weight.name, shape=weight.dims) for weight in model.graph.initializer)
    return model


@form
def constant_unnamed_unsorted_nodes():
    net = Net()
    scores = net.head(net.body(), 6)
    net.nodes = [*net.nodes[::-1], *(helper.make_node("Constant", [], [w.name], value=w) for w in net.weights)]
    net.weights = []
    for node in net.nodes:
        node.name = ""
    return net.model(scores)


@form
def external_weights():
    onnx.save(finish(Net()), "external.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    return "external.onnx"


@form
def fused_convolutions():
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "fused.onnx"
    onnxruntime.InferenceSession(finish(Net()).SerializeToString(), options, providers=["CPUExecutionProvider"])
    assert "FusedConv" in {node.op_type for node in onnx.load("fused.onnx").graph.node}
    return "fused.onnx"


@form
def one_function_for_both_layers():
    nodes = [helper.make_node("Conv", ["a", "w", "b"], ["c"], pads=[1] * 4), helper.make_node("Relu", ["c"], ["d"])]
    block = helper.make_function("local", "Block", ["a", "w", "b"], ["d"], nodes, [helper.make_opsetid("", 17)])
    net, x = Net(), "x"
    for before, after in ((1, 4), (4, 6)):
        x = net.op("Block", x, net.random(after, before, 3, 3), net.random(after, spread=0.1), domain="local")
    return net.model(net.head(x, 6), functions=[block])


@form
def if_branch():
    net, branches = Net(), {}
    for side in ("else_branch", "then_branch"):
        end = net.head(net.body(), 6)
        branches[side], net.nodes = helper.make_graph(net.nodes, side, [], [value(end)]), []
    return net.model(net.op("If", net.op("Greater", net.op("ReduceMax", "x", keepdims=0), 2.0), **branches))


@form
def label_then_probabilities():
    net = Net()
    scores = net.head(net.body(), 6)
    return net.model(value(net.op("ArgMax", scores, axis=1, keepdims=0), "int64"), net.op("Softmax", scores))


@form
def scores_with_spatial_axes():
    net = Net()
    return net.model(net.op("Unsqueeze", net.head(net.body(), 6), [2, 3]))


@form
def zipmap():
    net = Net()
    end = net.op("ZipMap", net.op("Softmax", net.head(net.body(), 6)), domain="ai.onnx.ml", classlabels_int64s=range(5))
    kind = helper.make_sequence_type_proto(helper.make_map_type_proto(7, helper.make_tensor_type_proto(1, [])))
    return net.model(helper.make_value_info(end, kind))


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.slow
def test_every_form_gives_the_same_scores_and_answers(name):
    model, plain, pixels = FORMS[name](), finish(Net()), graphs.images(13)
    data = pixels, reference.run(plain, pixels).argmax(axis=1)
    result = dfonnx.scan(model, data)
    assert result.clean_accuracy == 1
    np.testing.assert_allclose(reference.scores(result), reference.scores(dfonnx.scan(plain, data)), rtol=1e-4)
    assert dfonnx.expose(model, to="exposed.onnx").feature_maps == 10
    outputs = onnxruntime.InferenceSession("exposed.onnx", providers=["CPUExecutionProvider"]).get_outputs()
    assert [output.shape[1] for output in outputs[-2:]] == [4, 6]


def test_a_fixed_batch_is_freed_only_where_that_is_right():
    assert dfonnx.inspect(batch_baked_into_a_reshape()).input.batch is None
    assert dfonnx.inspect(batch_baked_into_a_concat()).input.batch == 5
    net = Net((2, 1, 8, 8))
    mixing = net.model(net.op("Softmax", net.head(net.body(), 6), axis=0))
    assert dfonnx.inspect(mixing).input.batch == 2


def test_float16_sums_do_not_overflow():
    from onnxruntime.transformers.float16 import convert_float_to_float16

    plain = graphs.with_weight(finish(Net()), "Conv", 0, lambda weights: weights.__imul__(1500))
    half = convert_float_to_float16(onnx.load_from_string(plain.SerializeToString()), keep_io_types=False)
    wanted, got = (reference.scores(dfonnx.scan(each, graphs.images())) for each in (plain, half))
    assert wanted.max() > np.finfo("f2").max
    np.testing.assert_allclose(got, wanted, rtol=0.02)


@pytest.mark.parametrize(("kind", "op"), [("QDQ", "Conv"), ("QOperator", "QLinearConv"), ("dynamic", "ConvInteger")])
def test_quantized_maps_are_in_real_units(model, data, kind, op):
    small = graphs.quantized(model, "small.onnx", data[0], kind)
    wanted, got = (dfonnx.scan(each, data, batch_size=16) for each in (model, small))
    assert {layer.op for layer in dfonnx.inspect(small).layers} == {op}
    assert spearmanr(reference.scores(got), reference.scores(wanted))[0] > 0.98
    assert reference.scores(got).sum() == pytest.approx(reference.scores(wanted).sum(), rel=0.05)
    assert got.settings["batch_size"] == (1 if kind == "dynamic" else 16)


def test_a_transposed_convolution_is_a_layer():
    net = Net()
    model = net.model(net.conv(net.conv("x", 1, 4), 4, 3, "ConvTranspose", strides=[2, 2]))
    assert [(each.op, each.channels, each.shape) for each in dfonnx.inspect(model).layers][1] == (
        "ConvTranspose",
        3,
        [15, 15],
    )


def test_a_convolution_that_cannot_be_exposed_is_named():
    net = Net()
    inner = [
        helper.make_node("Identity", ["go"], ["on"]),
        helper.make_node("Conv", ["a", net.random(4, 4, 1, 1)], ["b"], "looped"),
    ]
    ports = [value("i", "int64", []), value("go", bool, []), value("a")], [value("on", bool, []), value("b")]
    looped = net.op("Loop", 2, True, net.conv("x", 1, 4), body=helper.make_graph(inner, "body", *ports))
    result = dfonnx.inspect(net.model(net.head(looped, 4)))
    assert result.feature_maps == 4
    assert "inside a Loop: looped" in " ".join(result.warnings)


def test_an_extra_input_needs_a_value():
    net, pixels = Net(), graphs.images()
    net.inputs.append(value("gain", shape=["N", 1]))
    model = net.model(net.op("Mul", net.head(net.body(), 6), "gain"))
    with pytest.raises(dfonnx.ModelError, match="--input gain=VALUE"):
        dfonnx.scan(model, pixels)
    lowest = reference.run(finish(Net()), pixels).argmin(axis=1)
    assert dfonnx.scan(model, (pixels, lowest), input={"gain": -1}).clean_accuracy == 1
