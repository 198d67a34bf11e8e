"""Each health check names the node of a broken export, and leaves a healthy one alone."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import dfonnx
from dfonnx.options.techniques import HEALTH_CHECKS
from tests import broken, graphs

CLASSIFIER = broken.SUBJECTS["classification"]


def between_layers(insert, shape=("N", 1, 8, 8), opset=17):
    net = graphs.Net(shape, opset=opset)
    return net.model(net.head(net.op("Relu", net.conv(insert(net, net.conv("x", 1, 4)), 4, 6)), 6))


def batch_norm(training):
    def insert(net, maps):
        name = net.op("BatchNormalization", maps, *[np.ones(4)] * 4, into="norm", training_mode=int(training))
        net.nodes[-1].output.extend(["mean", "variance"] * training)
        return name

    return between_layers(insert)


def dropout(training, ratio=0.5):
    return between_layers(lambda net, maps: net.op("Dropout", maps, np.float32(ratio), np.bool_(training), into="drop"))


def summed_over_the_batch(shape=("N", 1, 8, 8)):
    return between_layers(
        lambda net, maps: net.op("Add", maps, net.op("ReduceMean", maps, axes=[0]), into="mix"), shape
    )


def squashed(*operators):
    net = graphs.Net()
    scores = net.head(net.body(), 6)
    for number, operator in enumerate(operators):
        scores = net.op(operator, scores, into=f"squash{number}")
    return net.model(scores)


def half(gain):
    net = graphs.Net()
    weights = (net.chance.normal(0, 1, shape) * factor for shape, factor in (((4, 1, 3, 3), 1), ((6, 4, 3, 3), gain)))
    maps = net.op("Cast", "x", to=onnx.TensorProto.FLOAT16)
    for name, weight in zip(("first", "second"), weights, strict=True):
        maps = net.op("Relu", net.op("Conv", maps, weight.astype("f2"), into=name))
    return net.model(net.head(net.op("Cast", maps, to=onnx.TensorProto.FLOAT), 6))


def large_int8_weights():
    net = graphs.Net()
    grid = (np.float32(1 / 255), np.uint8(0))
    weights = (net.chance.integers(100, 128, (4, 1, 3, 3)).astype("i1"), np.float32(1e-3), np.int8(0))
    codes = net.op("QLinearConv", net.op("QuantizeLinear", "x", *grid), *grid, *weights, *grid, into="stem")
    return net.model(net.head(net.op("DequantizeLinear", codes, *grid), 4))


def stops_on_black(net, maps):
    """It takes the brightest of the pixels over a tenth, of which a black frame has none."""
    pixels = net.op("Reshape", "x", [-1])
    lit = net.op("Compress", pixels, net.op("Greater", pixels, np.float32(0.1)))
    return net.op("Mul", maps, net.op("Gather", lit, net.op("ArgMax", lit, into="brightest")))


def found(result):
    return [(finding.kind, finding.node, finding.fails) for finding in result.findings]


CASES = {
    "a random mask": (CLASSIFIER.build("random"), ("random", "draw", True)),
    "a training batch norm": (batch_norm(True), ("training_mode", "norm", True)),
    "a training dropout": (dropout(True), ("training_mode", "drop", True)),
    "a reshape across the batch": (CLASSIFIER.build("batch-mixing"), ("batch", "mix", True)),
    "a mean over the batch": (summed_over_the_batch(), ("batch", "mix", True)),
    "a mean over a fixed batch": (summed_over_the_batch((4, 1, 8, 8)), ("batch", "mix", True)),
    "a batch only in name": (
        between_layers(lambda net, maps: net.op("Reshape", maps, [1, 4, 8, 8], into="one")),
        ("batch", "one", False),
    ),
    "softmax twice": (squashed("Softmax", "Identity", "Softmax"), ("double_softmax", "squash2", False)),
    "a constant": (CLASSIFIER.build("constant"), ("constant", CLASSIFIER.build("constant").graph.output[0].name, True)),
    "large float16 maps": (half(1.5e4), ("float16_overflow", "second", True)),
    "nothing to choose from": (between_layers(stops_on_black, (1, 1, 8, 8)), ("empty_input", "brightest", True)),
    "a grid of one size": (
        between_layers(lambda net, maps: net.op("Add", maps, np.ones((8, 8)), into="grid"), ("N", 1, "H", "W")),
        ("size_baked", "grid", True),
    ),
    "large int8 weights": (large_int8_weights(), ("saturation", "stem", False)),
}


def test_every_kind_has_a_case():
    assert {wanted[0] for _, wanted in CASES.values()} == set(HEALTH_CHECKS)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_a_broken_export_is_named_and_can_be_allowed(case):
    (model, wanted), pixels = CASES[case], graphs.images(40)
    kind, node, fails = wanted
    assert found(dfonnx.inspect(model, size=8)) == [wanted] * (not HEALTH_CHECKS[kind].needs_data)
    options = {"max_relative_fvs": 1e6}
    result = dfonnx.gate(model, pixels, **options)
    assert (found(result), result.passed, f"'{node}'" in result.findings[0].message) == ([wanted], not fails, True)
    assert dfonnx.gate(model, pixels, allow=kind, **options).passed
    # A baseline need not be fit to deploy, and shows which sizes a model of its kind can take.
    roles = {"empty_input": ["candidate"], "size_baked": []}.get(kind, ["candidate", "baseline"])
    assert [each.model for each in dfonnx.compare(model, model, pixels).findings if each.kind == kind] == roles


@pytest.mark.parametrize(
    "model",
    [batch_norm(False), dropout(False), dropout(True, 0), squashed("LogSoftmax", "Softmax"), half(1)],
    ids=["batch norm", "dropout", "dropout of nothing", "softmax of logs", "float16"],
)
def test_a_healthy_export_has_no_finding(model):
    assert dfonnx.gate(model, graphs.images(40), max_relative_fvs=1e6).findings == []


def test_dynamic_quantization_only_warns(model, data):
    result = dfonnx.gate(graphs.quantized(model, "q.onnx", data[0], "dynamic"), data, min_accuracy=0.5)
    assert ([(each.kind, each.fails) for each in result.findings], result.passed) == ([("batch", False)], True)


def test_the_images_that_overflow_are_those_of_true_float16():
    model, pixels = half(6e3), graphs.images(40)
    with np.errstate(all="ignore"):
        (maps,) = ReferenceEvaluator(model).run(["second"], {"x": (pixels / 255).transpose(0, 3, 1, 2).astype("f4")})
    count = (~np.isfinite(maps)).any(axis=(1, 2, 3)).sum()
    finding = dfonnx.compare(half(1), model, pixels).findings[0]
    assert (0 < count < 40, f"(layer 1) pass 65,504, the largest float16, so {count} of 40" in finding.message) == (
        True,
        True,
    )


def test_a_model_fed_a_255th_of_its_range_is_constant(model, data):
    result = dfonnx.gate(model, data[0], scale=1 / 255 / 255, max_flip_rate=0.01)
    assert ([finding.kind for finding in result.findings], result.passed) == (["constant"], False)


def test_compare_blames_the_training_node_and_not_its_convolution():
    origin = dfonnx.compare(batch_norm(False), batch_norm(True), graphs.images()).origin
    assert (origin.kind, origin.node) == ("operator", "norm")


def test_a_random_model_is_not_fuzzed():
    with pytest.raises(dfonnx.ModelError, match=r"could be chance.*'draw' draws random numbers"):
        dfonnx.fuzz(CLASSIFIER.build("random"), broken.PIXELS, task="classification", scale=1 / 255)


def heads(order=(0, 1), names=("scores", "boxes"), last="Identity"):
    net = graphs.Net()
    maps = net.op("Relu", net.conv("x", 1, 4))
    ends = [net.op("Mul", net.conv(maps, 4, 4), np.float32(1e4), into=names[0])]
    ends.append(net.op(last, net.op("Reshape", net.conv(maps, 4, 4), [0, 4, 8, 8]), into=names[1]))
    return net.model(*(ends[position] for position in order))


@pytest.mark.parametrize("names", [("scores", "boxes"), ("a", "b")])
def test_outputs_are_paired_whatever_their_order(names):
    result = dfonnx.compare(heads(), heads((1, 0), names), graphs.images())
    assert (result.agreement, result.origin, [each.kind for each in result.findings]) == (1, None, ["output_order"])


def test_the_output_that_differs_is_named_though_it_is_the_small_one():
    assert dfonnx.compare(heads(), heads(last="Exp"), graphs.images()).origin.node == "boxes"


def test_dynamic_quantization_does_not_hide_a_mixed_batch():
    small = graphs.quantized(CLASSIFIER.build("batch-mixing"), "q.onnx", None, "dynamic")
    assert found(dfonnx.gate(small, broken.PIXELS, max_flip_rate=0.9, task="classification")) == [
        ("batch", "mix", True)
    ]


def test_a_shift_of_all_the_logits_in_a_batch_is_no_fault():
    net = graphs.Net.extending(CLASSIFIER.build())
    shifted = net.model(net.op("Sub", net.end, net.op("ReduceMax", net.end)))
    assert dfonnx.gate(shifted, broken.PIXELS, max_flip_rate=0.9, task="classification").findings == []
