"""A transformer's layers are the same in every form, and hold what NumPy computes."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

import dfonnx
from dfonnx.graph.model import load_model
from dfonnx.graph.passes.expose import expose
from dfonnx.options.shared import ModelSettings
from dfonnx.runtime.describing import describe
from tests import graphs
from tests import tiny_transformers as tiny
from tests.tiny_transformers import Form

PIXELS = tiny.images(3)
FORMS = {
    "whole": Form(),
    "pieces": Form("pieces", opset=14),
    "registers": Form(learned=4),
    "einsum": Form(attention="einsum"),
    "Microsoft's attention": Form("fused", "Attention"),
    "multi-head attention": Form("fused", "MultiHeadAttention", post_norm=True),
    "opset 23": Form(attention="Attention", opset=23),
    "opset 23, three axes": Form(attention="Attention", post_norm=True, opset=23),
    "post-norm": Form(attention="folded", post_norm=True, learned=0),
    "sequence first": Form("pieces", "folded", post_norm=True, sequence_first=True, learned=0, opset=14),
    "windows": Form(learned=0, windows=2),
    "windows, sequence first": Form(attention="folded", sequence_first=True, learned=0, windows=2),
}
KINDS = ["conv", *["block"] * 4, *["head"] * 2]


def described(model, **options):
    return describe(load_model(model), ModelSettings(**options))


def errors(model, form):
    """Each block's and head's largest error, as a share of its largest value."""
    subject = described(model)
    assert [layer.kind for layer in subject.layers] == KINDS
    assert [layer.parents for layer in subject.layers] == [(), (0, 5), (1,), (2, 6), (3,), (0,), (2,)]
    proto, names = expose(subject.graph.flat, [layer.tap for layer in subject.layers[1:]])
    found = ort.InferenceSession(proto.SerializeToString()).run(names, subject.feed.inputs(PIXELS))
    assert [maps.shape[1:] for maps in found] == [layer.tap.shape for layer in subject.layers[1:]]
    streams, heads = tiny.states(form, PIXELS)
    assert [maps.shape[1] for maps in found] == [tiny.WIDTH] * 4 + [tiny.HEADS] * 2
    pairs = zip(found, streams + heads, strict=True)
    return [np.abs(maps.reshape(wanted.shape) - wanted).max() / np.abs(wanted).max() for maps, wanted in pairs]


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_numpys_maps(name):
    assert max(errors(tiny.classifier(FORMS[name]), FORMS[name])) < 1e-4


@pytest.mark.parametrize("name", ["whole", "sequence first"])
def test_float16_gives_them_too(name):
    half = convert_float_to_float16(tiny.classifier(FORMS[name]), keep_io_types=True)
    assert max(errors(half, FORMS[name])) < 0.02


@pytest.mark.parametrize("name", ["whole", "post-norm"])
@pytest.mark.parametrize("kind", ["QDQ", "QOperator", "dynamic"])
def test_int8_gives_them_in_real_units(name, kind):
    path = graphs.quantized(tiny.classifier(FORMS[name]), "int8.onnx", PIXELS, kind)
    assert max(errors(path, FORMS[name])) < 0.2


@pytest.mark.parametrize("name", ["whole", "registers", "sequence first", "Microsoft's attention"])
def test_pictures_lie_on_the_patch_grid(name):
    form = FORMS[name]
    layers = described(tiny.classifier(form)).layers
    places = np.arange(-form.learned, 12.0)
    assert np.array_equal(layers[4].picture(places), np.arange(12).reshape(tiny.GRID))
    assert np.array_equal(layers[6].picture(np.outer(places, [1, -1] * 4)), np.arange(12).reshape(tiny.GRID))
    assert layers[0].picture(np.ones(tiny.GRID)).shape == tiny.GRID


def test_learned_queries_have_layers_and_no_place_in_the_image():
    net = tiny.Transformer(Form(learned=0))
    memory, queries = net.encode(net.embed()), net.const(tiny.LEARNED_TOKENS[None, :12])  # as many as there are patches
    keys = net.op("Transpose", net.op("MatMul", memory, net.random(24, 24)), perm=[0, 2, 1])
    mixed = net.op("MatMul", net.shares(net.op("MatMul", queries, keys)), net.op("MatMul", memory, net.random(24, 24)))
    decoded = net.norm(
        net.op("Add", queries, net.op("Add", net.op("MatMul", mixed, net.random(24, 24)), [1.0] * 24)), "last"
    )
    layers = described(net.model(net.op("Gemm", net.op("Flatten", decoded), net.random(288, 5)))).layers
    assert [(layer.tap.tensor, layer.patches) for layer in (layers[5], layers[8])] == [(decoded, None), (mixed, None)]
    assert len(layers) == 9


def residual_network(is_convnext):
    net = graphs.Net()
    x = net.conv("x", 1, 6)
    for _ in range(2):
        y = net.op("Relu", net.conv(x, 6, 6))
        if is_convnext:
            y = net.op("LayerNormalization", net.op("Transpose", y, perm=[0, 2, 3, 1]), net.random(6))
            y = net.op("MatMul", net.op("Relu", net.op("MatMul", y, net.random(6, 12))), net.random(12, 6))
        x = net.op("Add", x, net.op("Transpose", y, perm=[0, 3, 1, 2]) if is_convnext else net.conv(y, 6, 6))
    return net.model(net.head(x, 6))


@pytest.mark.parametrize("is_convnext", [False, True])
def test_residual_convolutions_are_no_blocks(is_convnext):
    assert {layer.kind for layer in described(residual_network(is_convnext)).layers} == {"conv"}


@pytest.mark.parametrize("ends_in_convolution", [False, True])
def test_attention_made_of_convolutions_is_found_and_the_deepest_layer_gives_the_features(ends_in_convolution):
    net = graphs.Net()
    x = net.conv("x", 1, 6)
    q, k, v = (net.op("Reshape", net.conv(x, 6, 6), [0, 2, 3, 64]) for _ in range(3))
    shares = net.op("Softmax", net.op("MatMul", net.op("Transpose", q, perm=[0, 1, 3, 2]), k))
    mixed = net.op("MatMul", v, net.op("Transpose", shares, perm=[0, 1, 3, 2]))
    attended = net.op("Add", x, net.conv(net.op("Reshape", mixed, [0, 6, 8, 8]), 6, 6))
    fed = net.op("Add", attended, net.conv(net.op("Relu", net.conv(attended, 6, 4)), 4, 6))
    last = net.conv(fed, 6, 6) if ends_in_convolution else fed
    subject = described(net.model(net.head(last, 6)))
    found = [(layer.tap.tensor, layer.tap.shape) for layer in subject.layers if layer.kind != "conv"]
    assert found == [(attended, (6, 8, 8)), (fed, (6, 8, 8)), (mixed, (2, 64, 3))]
    assert subject.layers[-1].picture(np.ones((64, 3))).shape == (8, 8)
    assert [layer.tap.tensor for layer in subject.feature_layers] == [last]


@pytest.mark.parametrize("name", ["pieces", "sequence first"])
def test_named_tensors_keep_their_numbers_take_patterns_and_have_a_map_for_each_channel(name):
    layers = described(tiny.classifier(FORMS[name]), tap_tensor=["embedded", "up?"]).layers
    named = [(layer.index, layer.name, layer.channels) for layer in layers if layer.kind == "tensor"]
    assert named == [(1, "embedded", 24), (2, "up0", 48), (3, "up1", 48)]
    assert layers[2].picture(np.ones(FORMS[name].tokens)).shape == tiny.GRID
    with pytest.raises(dfonnx.SettingsError, match=r"no tensor 'sideways\*'"):
        described(tiny.classifier(), tap_tensor="sideways*")


def test_layers_that_cover_little_of_the_weights_say_so():
    net = graphs.Net()
    hidden = net.op("Relu", net.op("Gemm", net.op("Flatten", net.conv("x", 1, 2)), net.random(128, 9), into="dense"))
    model = net.model(net.op("Gemm", hidden, net.random(9, 500)))
    (warning,) = (each for each in dfonnx.inspect(model).warnings if "cover" in each)
    assert "only 2% of the model's weights" in warning and "dense" in warning
    for covered in (dfonnx.inspect(model, tap_tensor=hidden), dfonnx.inspect(tiny.classifier())):
        assert not any("cover" in each for each in covered.warnings)
    options = {"scale": 1 / 255, "task": "classification"}
    assert any("cover" in each for each in dfonnx.scan(model, graphs.images(), **options).warnings)
    assert not any("cover" in each for each in dfonnx.fuzz(model, graphs.images(), **options).warnings)


def test_exposing_blocks_and_heads_leaves_the_optimised_graph_as_it_is():
    subject, graphs_run = described(tiny.classifier(FORMS["pieces"])), []
    for variant in (subject.untouched, subject.exposing(subject.layers[1:])):
        options = ort.SessionOptions()
        options.optimized_model_filepath, options.log_severity_level = "optimised.onnx", 4
        ort.InferenceSession(variant.runner.model, options, providers=["CPUExecutionProvider"])
        graphs_run.append(sorted(node.op_type for node in onnx.load("optimised.onnx").graph.node))
    assert graphs_run[0] == graphs_run[1]
