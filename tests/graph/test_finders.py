"""The table of layer finders, and the choices among their layers."""

import onnxruntime as ort
import pytest

from dfonnx.graph.editor import with_outputs
from dfonnx.graph.finders.finder import Finder, Found, Layer
from dfonnx.graph.layers import FINDERS, feature_layers, find_layers, pick_layers
from tests import graphs

FEED = {"x": graphs.images(2).transpose(0, 3, 1, 2).astype("f4")}


def probe(proto, names):
    return ort.InferenceSession(with_outputs(proto, names).SerializeToString()).run(names, FEED)


def layers_and_warnings():
    """Two convolutions, the first of which is also named, and then tokens of [input, 64, 5]."""
    net = graphs.Net()
    first = net.conv("x", 1, 3)
    maps = net.op("Transpose", net.conv(first, 3, 4), perm=[0, 2, 3, 1])
    tokens = net.op("MatMul", net.op("Reshape", maps, net.const([2, -1, 4], "int64")), net.random(4, 5))
    return find_layers(net.model(net.op("Flatten", tokens)), "x", 2, probe, extra=[first])


def product_outputs(request):
    return {node.outputs[0].name for node in request.nodes if node.op == "MatMul"}


def find_products(request, measured, earlier):
    (name,) = product_outputs(request)
    layer = Layer(len(earlier), name, "MatMul", measured.tap(name, channel_axis=-1), kind="product")
    return Found([layer], ["a warning"])


def test_layers_know_their_kind_and_channel_axis():
    layers, _ = layers_and_warnings()
    described = [(layer.index, layer.kind, layer.tap.channel_axis, layer.channels) for layer in layers]
    assert described == [(0, "conv", 1, 3), (1, "conv", 3, 4), (2, "tensor", 1, 3)]


def test_named_tensors_are_kept_only_on_request():
    layers, _ = layers_and_warnings()
    assert pick_layers(layers, ["1"]) == [layers[1]]
    assert pick_layers(layers, ["1"], keep_named=True) == layers[1:]


def test_the_features_are_a_named_tensor_or_else_the_last_convolution():
    layers, _ = layers_and_warnings()
    assert feature_layers(layers) == [layers[2]]
    assert feature_layers(layers[:2]) == [layers[1]]
    assert feature_layers([]) == []


@pytest.mark.parametrize(("rank", "feature"), [(None, 1), (5, 1), (20, 3)])
def test_a_new_kind_takes_one_line_in_the_table(monkeypatch, rank, feature):
    before, _ = layers_and_warnings()
    monkeypatch.setitem(FINDERS, "product", Finder("product", product_outputs, find_products, rank))
    layers, warnings = layers_and_warnings()
    assert layers[:3] == before
    assert (layers[3].index, layers[3].channels, layers[3].tap.channel_axis, warnings) == (3, 5, 2, ["a warning"])
    assert feature_layers([layer for layer in layers if layer.kind != "tensor"]) == [layers[feature]]
    assert bool(feature_layers(layers[3:])) == (rank is not None)
