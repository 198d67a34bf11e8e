"""Other sizes, blank frames and speed."""

import numpy as np
import pytest

import dfonnx
from dfonnx.study.speed import Speed
from tests import graphs

OPEN, PIXELS = ("N", 1, "H", "W"), graphs.images(40)


def pooled(kind, **attributes):
    net = graphs.Net(OPEN)
    features = net.op("Flatten", net.op(kind, net.body(), into="pool", **attributes))
    return net.model(net.op("Gemm", features, net.random(6, 5)))


def scaled_by_width(width=None):
    net = graphs.Net(OPEN)
    width = np.float32([width]) if width else net.op("Cast", net.op("Shape", "x", start=3), to=1)
    return net.model(net.op("Div", net.head(net.body(), 6), width, into="share"))


def failing(result):
    return [(each.kind, each.node) for each in result.findings if each.fails]


@pytest.mark.parametrize(
    ("sound", "baked", "node"),
    [
        (pooled("GlobalAveragePool"), pooled("AveragePool", kernel_shape=[8, 8], strides=[8, 8]), "pool"),
        (scaled_by_width(), scaled_by_width(8), "share"),
    ],
)
def test_a_size_that_is_baked_in_is_named(sound, baked, node):
    assert failing(dfonnx.gate(baked, PIXELS, baseline=sound)) == [("size_baked", node)]
    assert failing(dfonnx.compare(sound, baked, PIXELS)) == [("size_baked", node)]
    assert dfonnx.gate(sound, PIXELS, baseline=sound).passed


def test_every_given_size_is_held_to_the_limits():
    net = graphs.Net(OPEN)
    ink = net.op("Flatten", net.op("ReduceSum", "x", [2, 3]))
    counter = net.model(net.op("Softmax", net.op("Concat", ink, net.op("Sub", np.float32(40), ink), axis=1)))
    data = PIXELS, (PIXELS.sum(axis=(1, 2, 3)) < 20 * 255).astype(int)
    assert dfonnx.gate(counter, data, min_accuracy=0.8, size=8).passed
    result = dfonnx.gate(counter, data, min_accuracy=0.8, size=["8x8", "16x16"])
    assert [(each.name, each.passed) for each in result.checks[:2]] == [
        ("min_accuracy", True),
        ("min_accuracy at 16x16", False),
    ]
    assert (result.passed, result.reason[:8]) == (False, "at 16x16")


def divided_by_ink(epsilon):
    net = graphs.Net()
    ink = net.op("Flatten", net.op("ReduceMean", "x", axes=[2, 3]))
    share = net.op("Div", ink, net.op("Add", ink, np.float32(epsilon)), into="share")
    return net.model(net.op("Mul", net.head(net.body(), 6), share))


def test_nan_on_a_blank_frame_fails_where_the_baseline_has_none():
    assert failing(dfonnx.gate(divided_by_ink(0), PIXELS, baseline=divided_by_ink(1e-9))) == [("empty_input", "share")]


def test_a_model_that_stops_on_made_up_images_is_probed_with_real_ones():
    def chooser(least):
        net = graphs.Net((1, 1, 8, 8))
        corner = net.op("Reshape", net.op("Slice", "x", [0, 0], [1, 1], [2, 3]), [-1])
        lit = net.op("Compress", corner, net.op("Greater", corner, np.float32(least)))
        return net.model(
            net.op("Mul", net.head(net.body(), 6), net.op("Gather", lit, net.op("ArgMax", lit, into="best")))
        )

    pixels = PIXELS.copy()
    pixels[::2, 0, 0] = 255
    result = dfonnx.gate(chooser(0.999), pixels, baseline=chooser(-1))
    assert (result.passed, ("empty_input", "best") in failing(result)) == (False, True)


@pytest.mark.parametrize(
    ("milliseconds", "interval", "is_slower"),
    [([1, 2], [1.8, 2.2], True), ([1, 2], [1.1, 2.5], False), ([0.02, 0.04], [1.8, 2.2], False)],
)
def test_only_a_sure_and_noticeable_delay_counts(milliseconds, interval, is_slower):
    assert Speed(milliseconds, 2, interval, 20, [1, 1], 1).is_slower == is_slower


def test_a_slower_quantized_model_is_named_with_its_operators_and_passes(model, data, monkeypatch):
    slow = Speed([1, 8], 8, [7, 9], 20, [4, 1], 0.25)
    monkeypatch.setattr("dfonnx.commands.gate.evidence.measure_speed", lambda *_: slow)
    result = dfonnx.gate(graphs.quantized(model, "q.onnx", data[0], "dynamic"), data[0], baseline=model)
    (finding,) = (each for each in result.findings if each.kind == "slower")
    assert (result.passed, "8.0 times" in result.to_json(), finding.fails) == (True, True, False)
    assert "ConvInteger" in str(finding)
