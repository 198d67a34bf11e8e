"""Naming the cause of quantization damage, and mending it. Plain ONNX Runtime judges every file."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import dfonnx
from dfonnx.graph.quantization.anatomy import Anatomy
from dfonnx.graph.quantization.plan import Coding, Plan, apply
from dfonnx.graph.quantization.twins import FloatModel
from tests import graphs, reference


def agreement(first, second, pixels):
    return np.mean(reference.run(first, pixels).argmax(axis=1) == reference.run(second, pixels).argmax(axis=1))


@pytest.fixture(scope="module")
def healthy(model, fashion, tmp_path_factory):
    return onnx.load(graphs.quantized(model, tmp_path_factory.mktemp("int8") / "int8.onnx", fashion[0]))


def with_step(proto, position, factor):
    """The model with one quantizer's step changed, and the quantizers that share it."""
    copy = onnx.ModelProto()
    copy.CopyFrom(proto)
    quantizers = [node for node in copy.graph.node if node.op_type == "QuantizeLinear"]
    step = next(each for each in copy.graph.initializer if each.name == quantizers[position].input[1])
    step.CopyFrom(numpy_helper.from_array(np.float32(numpy_helper.to_array(step) * factor), step.name))
    return copy, [node.name for node in quantizers if node.input[1] == step.name]


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.slow
def test_with_every_part_undone_it_is_the_float_model(model, fashion, form):
    """So the Relus that the ranges stood in for are back."""
    proto = onnx.load(graphs.quantized(model, "int8.onnx", fashion[0], form))
    anatomy = Anatomy("int8", proto, None, FloatModel(onnx.load(model), None), proto.graph.input[0].name)
    undone = apply(anatomy, Plan().without(anatomy.sites).coded(anatomy.weights, Coding.FLOAT))
    np.testing.assert_allclose(reference.run(undone, fashion[0]), reference.run(model, fashion[0]), atol=1e-3)


@pytest.mark.parametrize(
    ("position", "factor", "kind", "fault"),
    [(0, 0.05, "input", "clips"), (1, 200, "quantizer", "too coarse"), (-1, 0.02, "quantizer", "clips")],
)
@pytest.mark.slow
def test_a_bad_quantizer_is_named_and_mended(model, healthy, fashion, position, factor, kind, fault):
    (damaged, names), pixels = with_step(healthy, position, factor), fashion[0]
    assert agreement(model, damaged, pixels) < 0.9
    result = dfonnx.compare(model, damaged, pixels)
    assert (result.origin.kind, result.origin.node, fault in result.origin.explanation) == (kind, names[0], True)
    assert (result.quantizers[0].node, result.origin.returned > 0.8) == (names[0], True)
    result = dfonnx.requantize(model, damaged, pixels[:200], to="mended.onnx")
    mended = onnx.load("mended.onnx")
    assert agreement(model, mended, pixels[200:]) >= 0.97
    assert (mended.graph.input, mended.graph.output) == (damaged.graph.input, damaged.graph.output)
    assert (names[0] in [change.node for change in result.changes], result.integer_share >= 0.9) == (True, True)
    assert dfonnx.compare(model, mended, pixels).origin is None


def test_a_healthy_copy_raises_no_alarm_and_is_left_alone(model, healthy, fashion):
    assert dfonnx.compare(model, healthy, fashion[0]).origin is None
    result = dfonnx.requantize(model, healthy, fashion[0], to="mended.onnx", min_agreement=0.9)
    assert (result.failed, Path("mended.onnx").exists()) == (True, False)


def test_a_loss_that_the_images_cannot_prove_is_not_called_healthy(run, model, healthy, fashion):
    damaged, _ = with_step(healthy, 0, 0.05)
    same = reference.run(model, fashion[0]).argmax(axis=1) == reference.run(damaged, fashion[0]).argmax(axis=1)
    np.save("few.npy", np.concatenate([fashion[0][same][:11], fashion[0][~same][:1]]))
    onnx.save(damaged, "damaged.onnx")
    words = run("compare", model, "damaged.onnx", "few.npy").stdout
    assert ("too few images" in words, "No layer is damaged" in words) == (True, False)


def test_a_wrong_bias_is_not_blamed_on_the_processor(model, fashion):
    shifted = onnx.load(model)
    node = [node for node in shifted.graph.node if node.op_type == "Conv"][1]
    bias = next(each for each in shifted.graph.initializer if each.name == node.input[2])
    bias.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(bias) + np.float32(3), bias.name))
    origin = dfonnx.compare(model, graphs.quantized(shifted, "int8.onnx", fashion[0]), fashion[0]).origin
    assert (origin.kind in ("layer", "channel"), origin.node, origin.returned > 0.8) == (True, node.name, True)


def test_a_baseline_that_is_another_model_mends_nothing(model, healthy, fashion):
    net = graphs.Net.extending(model)
    result = dfonnx.requantize(net.model(net.op("Neg", net.end)), healthy, fashion[0], to="mended.onnx")
    assert (result.failed, "Even in float" in result.obstacle) == (True, True)


def test_a_step_that_crushes_one_field_is_told_from_clipping():
    net = graphs.Net()
    rows = net.op("Reshape", net.op("Sigmoid", net.head(net.body(), 6, 40)), [0, 2, 20])
    floats = net.model(net.op("Mul", rows, np.float32([[400], [1]])))
    net = graphs.Net.extending(floats)
    grid = np.float32(1.6), np.uint8(0)
    crushed = net.model(net.op("DequantizeLinear", net.op("QuantizeLinear", net.end, *grid), *grid))
    origin = dfonnx.compare(floats, crushed, graphs.images(60)).origin
    assert (origin.kind, "too coarse for 1 of its 2 fields" in origin.explanation) == ("quantizer", True)
    assert dfonnx.requantize(floats, crushed, graphs.images(60), to="mended.onnx").after.agreement == 1


@pytest.mark.slow
def test_the_manuals_commands_mend_a_qoperator_file(run, model, fashion):
    shutil.copy(model, "model.onnx")
    graphs.quantized(model, "candidate.onnx", fashion[0], "QOperator", factor=255)
    np.save("test.npy", fashion[0])
    page = (Path(__file__).parents[3] / "docs/quantization.md").read_text(encoding="utf-8")
    lines = re.findall(r"^dfonnx (\w+ \w+\.onnx .*)", page, re.MULTILINE)
    assert [run(*shlex.split(line.replace("test/", "test.npy"))).returncode for line in lines] == [0, 0, 0]
    assert agreement(model, "candidate.onnx", fashion[0]) < 0.8 < 0.97 < agreement(model, "mended.onnx", fashion[0])


def test_a_form_that_cannot_be_edited_is_said_to_be_so(model, fashion):
    graphs.quantized(model, "dynamic.onnx", fashion[0], "dynamic")
    result = dfonnx.requantize(model, "dynamic.onnx", fashion[0][:40], to="mended.onnx")
    assert (result.failed, "DynamicQuantizeLinear" in result.obstacle, Path("mended.onnx").exists()) == (
        True,
        True,
        False,
    )


def test_it_overwrites_neither_model(model, healthy, fashion):
    shutil.copy(model, "model.onnx")
    onnx.save(healthy, "int8.onnx")
    for target in ("model.onnx", "int8.onnx"):
        with pytest.raises(dfonnx.DfonnxError, match="input"):
            dfonnx.requantize("model.onnx", "int8.onnx", fashion[0], to=target)
