"""Weights outside the model's file, quantizers' code types, and models that need converting."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

import dfonnx
from dfonnx.graph.quantizers import mark_clipping
from tests import graphs

PIXELS = graphs.images(20)
VALUES = {"x": PIXELS.transpose(0, 3, 1, 2).astype("f4") / 255}


def plain(model):
    return onnxruntime.InferenceSession(model).run(None, VALUES)


def cached(model, name):
    """As Hugging Face stores it: both files are links into a folder of blobs."""
    blobs, snapshot = Path(name, "blobs"), Path(name, "snapshots/main")
    blobs.mkdir(parents=True)
    snapshot.mkdir(parents=True)
    onnx.save(model, blobs / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    for file, blob in (("m.onnx", "aa"), ("w.bin", "bb")):
        (blobs / file).rename(blobs / blob)
        (snapshot / file).symlink_to(f"../../blobs/{blob}")
    return snapshot / "m.onnx"


def test_weights_behind_links_load_and_are_saved_again():
    path = cached(graphs.classifier(), "float")
    expected = plain(path)[0]
    assert dfonnx.scan(path, (PIXELS, expected.argmax(axis=1))).clean_accuracy == 1
    dfonnx.expose(path, to="exposed.onnx")
    np.testing.assert_allclose(plain("exposed.onnx")[0], expected, atol=1e-5)


def test_weights_behind_links_have_gradients():
    pytest.importorskip("torch")
    linked, plain = (
        dfonnx.attack(each, PIXELS, method="pgd")
        for each in (cached(graphs.classifier(), "float"), graphs.classifier())
    )
    assert linked.maps == plain.maps != []


def test_a_link_out_of_the_models_folder_is_refused_as_by_onnx_runtime():
    Path("model").mkdir()
    onnx.save(graphs.classifier(), "model/m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    Path("model/w.bin").rename("elsewhere.bin")
    Path("model/w.bin").symlink_to("../elsewhere.bin")
    with pytest.raises(dfonnx.ModelError, match="Copy the file itself"):
        dfonnx.inspect("model/m.onnx")


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_compare_reads_external_scales(form):
    whole = graphs.quantized(graphs.classifier(), "int8.onnx", PIXELS, form)
    model = onnx.load(whole)
    for weight in model.graph.initializer:  # only raw bytes are moved out
        weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight), weight.name))
    inside, outside = (dfonnx.compare(graphs.classifier(), each, PIXELS) for each in (whole, cached(model, "int8")))
    assert outside.quantizers == inside.quantizers != []
    assert outside.maps == inside.maps


def with_codes(kind, *, zero_point=True, readers=1):
    """One layer, quantized at a scale of 0.05. With two readers, the layer's maps are the codes themselves."""
    net = graphs.Net(opset=21)
    grid = [net.const(np.float32(0.05)), *["zero"] * zero_point]
    if zero_point:
        net.weights.append(helper.make_tensor("zero", kind, [], [0]))
    codes = net.op("QuantizeLinear", net.conv("x", 1, 4), *grid, **({} if zero_point else {"output_dtype": kind}))
    maps = [net.op("DequantizeLinear", codes, *grid) for _ in range(readers)]
    model = net.model(net.op("Sum", *(net.head(each, 4) for each in maps)))
    model.ir_version = 10
    return model, maps[0]


RANGES = {"INT4": (-0.4, 0.35), "UINT4": (0, 0.75), "FLOAT8E4M3FN": (-22.4, 22.4), "INT8": (-6.4, 6.35)}


@pytest.mark.parametrize("readers", [1, 2])
@pytest.mark.parametrize("kind", RANGES)
def test_narrow_activations_give_their_maps_in_real_units(kind, readers):
    model, maps = with_codes(getattr(TensorProto, kind), readers=readers)
    dfonnx.expose(model, to="exposed.onnx")
    assert dfonnx.compare(model, model, PIXELS).agreement == 1
    model.graph.output.append(graphs.value(maps))
    np.testing.assert_allclose(plain("exposed.onnx")[1], plain(model.SerializeToString())[1], atol=1e-5)


@pytest.mark.parametrize("zero_point", [True, False])
@pytest.mark.parametrize("kind", RANGES)
def test_a_quantizers_range_follows_its_type(kind, zero_point):
    model, _ = with_codes(getattr(TensorProto, kind), zero_point=zero_point)
    (quantizer,) = mark_clipping(model, "x")[1]
    assert (quantizer.low, quantizer.high) == pytest.approx(RANGES[kind])


def test_an_old_opset_is_told_a_conversion_that_works():
    net = graphs.Net((1, 1, 8, 8), opset=6)
    maps = net.op("Add", net.conv("x", 1, 4, kernel_shape=[3, 3]), net.random(1, 4, 8, 8))
    model = net.model(graphs.value(maps, shape=(1, 4, 8, 8)))
    with pytest.raises(dfonnx.ModelError, match=r"opset 6.*convert_version"):
        dfonnx.inspect(model)
    assert dfonnx.inspect(onnx.version_converter.convert_version(model, 13)).layers


@pytest.mark.parametrize(("domain", "remedy"), [("qonnx.custom_op.general", "QuantToQCDQ"), ("mine", "standard ONNX")])
def test_a_custom_domain_is_told_how_to_convert(domain, remedy):
    net = graphs.Net()
    with pytest.raises(dfonnx.ModelError, match=f"{domain}:Quant.*{remedy}"):
        dfonnx.inspect(net.model(net.op("Quant", "x", domain=domain)))
