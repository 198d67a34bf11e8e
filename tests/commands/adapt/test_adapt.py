"""adapt, checked with plain ONNX Runtime on the file that it writes."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import dfonnx
from dfonnx.graph.edits.realigning import Correction, find_sites, realigned
from dfonnx.graph.model import load_model
from dfonnx.options.shared import ModelSettings
from dfonnx.runtime.describing import describe
from tests import graphs


def run_plainly(model, images, names=None):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])
    return session.run(names, {session.get_inputs()[0].name: images.transpose(0, 3, 1, 2) / np.float32(255)})[0]


def accuracy(model, images, labels):
    return (run_plainly(model, images).argmax(axis=1) == labels).mean()


@pytest.fixture(scope="module")
def known(fashion):
    return fashion[0][:500], fashion[1][:500]


@pytest.mark.parametrize("classes", [range(10), (2, 7, 8)])
@pytest.mark.slow
def test_it_wins_back_what_darkness_cost_whatever_the_classes(model, fashion, known, classes):
    rows = 500 + np.flatnonzero(np.isin(fashion[1][500:], classes))
    clean, dark, labels = fashion[0][rows], fashion[0][rows] // 4, fashion[1][rows]
    result = dfonnx.adapt(model, dark, reference=known, to="adapted.onnx")
    before, after = accuracy(model, dark, labels), accuracy("adapted.onnx", dark, labels)
    assert after - before > 0.8 * (accuracy(model, clean, labels) - before) > 0.03
    assert result.after.estimated_accuracy == pytest.approx(after, abs=0.05)
    assert result.reference_cost.accuracy_after == accuracy("adapted.onnx", *known)
    assert onnx.load("adapted.onnx").graph.node == onnx.load(model).graph.node


def test_a_class_mix_alone_writes_nothing_and_exits_with_1(run, model, fashion, known):
    np.savez("known.npz", images=known[0], labels=known[1])
    np.save("shoes.npy", fashion[0][500:][np.isin(fashion[1][500:], (5, 7))])
    ended = run("adapt", model, "shoes.npy", "--reference", "known.npz", "-o", "adapted.onnx")
    assert (ended.returncode, Path("adapted.onnx").exists()) == (1, False)
    assert "have not drifted" in ended.stdout


def test_what_it_cannot_serve_is_refused(model, data):
    with pytest.raises(dfonnx.ModelError, match="Adapt the float model"):
        dfonnx.adapt(graphs.quantized(model, "int8.onnx", data[0]), data, reference=data, to="out.onnx")
    with pytest.raises(dfonnx.SettingsError, match="regression task"):
        dfonnx.adapt(model, data[0], reference=data[0], to="out.onnx", task="regression")
    with pytest.raises(dfonnx.SettingsError, match="--reference"):
        dfonnx.adapt(model, data, to="out.onnx")
    with pytest.raises(dfonnx.SettingsError, match="would be overwritten"):
        dfonnx.adapt(model, data, reference=data, to=model)


def _norm(net, x):
    variances = net.const(np.full(4, 0.7))
    return net.op("BatchNormalization", net.conv(x, 4, 4), net.random(4), net.random(4), net.random(4), variances)


FORMS = {
    "plain": lambda net, x: net.conv(x, 4, 4),
    "without a bias": lambda net, x: net.op("Conv", x, net.random(4, 4, 1, 1)),
    "depthwise": lambda net, x: net.op("Conv", x, net.random(4, 1, 3, 3), net.random(4), group=4),
    "transposed": lambda net, x: net.op("ConvTranspose", x, net.random(4, 2, 2, 2), net.random(4), group=2),
    "fused": lambda net, x: net.conv(x, 4, 4, "FusedConv", activation="Relu", domain="com.microsoft"),
    "batch norm": _norm,
}


@pytest.mark.parametrize("form", FORMS)
def test_a_correction_changes_the_maps_exactly_as_it_says(form):
    net, chance = graphs.Net(), np.random.default_rng(1)
    proto = net.model(net.head(FORMS[form](net, net.op("Relu", net.conv("x", 1, 4))), 4))
    subject = describe(load_model(proto), ModelSettings())
    site = find_sites(proto, subject.graph.flat, subject.all_layers)[1]
    gain, offset = chance.normal(size=(4, 4) if site.can_mix else 4), chance.normal(size=4)
    edited, maps = realigned(proto, {site: Correction(gain, offset)}, None), []
    for each in (proto, edited):
        tapped = onnx.load_from_string(describe(load_model(each), ModelSettings()).graph.flat.SerializeToString())
        tapped.graph.output.append(onnx.ValueInfoProto(name=site.tap.tensor))
        maps.append(run_plainly(tapped, graphs.images(), [site.tap.tensor]))
    expected = np.einsum("oc,nchw->nohw", gain if site.can_mix else np.diag(gain), maps[0]) + offset[:, None, None]
    np.testing.assert_allclose(maps[1], expected, atol=1e-4)
    assert [node.op_type for node in edited.graph.node] == [node.op_type for node in proto.graph.node]
    assert (form == "batch norm") == (site.tap.tensor.startswith("BatchNorm"))


def test_a_weight_that_two_layers_share_is_left_alone():
    net = graphs.Net()
    shared = net.random(4, 4, 1, 1)
    proto = net.model(net.head(net.op("Conv", net.op("Conv", net.conv("x", 1, 4), shared), shared), 4))
    subject = describe(load_model(proto), ModelSettings())
    assert [site.layer.index for site in find_sites(proto, subject.graph.flat, subject.all_layers)] == [0]
