import numpy as np
import pytest

import dfonnx
from tests import graphs, reference


def noise_in(channel):
    def damage(weights):
        weights[channel] = np.random.default_rng(0).normal(0, weights.std(), weights[channel].shape)

    return damage


def origin(*sources, **options):
    found = dfonnx.compare(*sources, **options).origin
    return found and (found.kind, found.layer_index, found.channel)


def residual(share=None, order=None, swapped=False):
    net = graphs.Net()
    first = net.op("Relu", net.conv("x", 1, 4))
    twins = [net.op("Relu", net.conv(first, 4, 4)) for _ in range(2)]
    if swapped:  # the twins trade places and names
        net.nodes[2:] = net.nodes[4:] + net.nodes[2:4]
        net.nodes[2].name, net.nodes[4].name = net.nodes[4].name, net.nodes[2].name
    # `share` and `order` add a node. One that both models had, with other values, would be an `operator` origin.
    branch = net.op("Add", twins[1], first)
    last = net.op("Relu", net.conv(net.op("Add", twins[0], net.op("Mul", branch, share) if share else branch), 4, 4))
    return net.model(net.head(net.op("Gather", last, list(order), axis=1) if order else last, 4))


def test_figures_equal_numpys(model, data):
    damaged = graphs.with_weight(model, "Conv", 1, noise_in(8))
    result = dfonnx.compare(model, damaged, data)
    old, new = (reference.run(each, data[0]).argmax(axis=1) for each in (model, damaged))
    assert (result.agreement, result.accuracy.candidate) == (np.mean(old == new), np.mean(new == data[1]))
    assert [each.index for each in result.changed] == np.flatnonzero(old != new).tolist()
    assert [each.agreement for each in result.classes] == [np.mean((old == new)[data[1] == n]) for n in range(10)]
    before, after = (reference.run(each, data[0], reference.relus(model))[2] for each in (model, damaged))
    wanted = 10 * np.log10(np.square(before).mean() / np.square(before - after).mean(axis=(0, 2, 3)))
    np.testing.assert_allclose(reference.scores(result, "sqnr_db")[48:], wanted, atol=0.01)


def test_origin_channel_also_after_quantizing(model, data):
    damaged = graphs.with_weight(model, "Conv", 1, noise_in(8))
    assert origin(model, damaged, data) == ("channel", 1, 8)
    assert origin(model, graphs.quantized(damaged, "q.onnx", data[0]), data) == ("channel", 1, 8)


def test_origin_layer(model, data):
    assert origin(model, graphs.with_weight(model, "Conv", 1, lambda weights: weights.__imul__(1.5)), data) == (
        "layer",
        1,
        None,
    )


def test_origin_input(model, data):
    result = dfonnx.compare(model, graphs.quantized(model, "q.onnx", data[0], factor=0.4), data)
    assert (result.origin.kind, result.origin.node) == ("input", result.quantizers[0].node)
    assert result.quantizers[0].clipped == pytest.approx(np.mean(data[0] > 102), abs=1e-3)
    assert origin(model, model, data, baseline_options={"std": 0.5}) == ("input", 0, None)


def test_origin_between_and_head(monkeypatch):
    """The maps say this much where no node can be undone."""
    monkeypatch.setattr("dfonnx.commands.compare.origin.find_operator", lambda *_: None)
    assert origin(residual(), residual(share=2.0), graphs.images()) == ("between", 3, None)
    assert origin(residual(), residual(order=(1, 0, 3, 2)), graphs.images()) == ("head", None, None)


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_healthy_quantization_has_no_origin(model, data, form):
    assert origin(model, graphs.quantized(model, "q.onnx", data[0], form), data) is None


def test_maps_that_differ_while_outputs_agree_are_no_damage(model, data):
    equalised = model
    for layer, position, change in (
        (0, 1, lambda w: w[2].__imul__(4)),
        (0, 2, lambda b: b[2:3].__imul__(4)),
        (1, 1, lambda w: w[:, 2].__imul__(0.25)),
    ):
        equalised = graphs.with_weight(equalised, "Conv", layer, change, position)
    assert min(each.sqnr_db for each in dfonnx.compare(model, equalised, data).maps) < 10
    assert origin(model, equalised, data) is None
    assert origin(model, graphs.with_weight(equalised, "Conv", 2, noise_in(5)), data) == ("channel", 2, 5)


def test_twin_layers_align_whatever_their_order_and_names():
    result = dfonnx.compare(residual(), residual(swapped=True), graphs.images())
    assert (len(result.maps), min(each.sqnr_db for each in result.maps) > 100) == (16, True)


def test_models_that_do_not_align_are_compared_by_their_outputs(model, data):
    result = dfonnx.compare(model, graphs.classifier(("N", 1, 14, 14), outputs=10), data)
    assert (result.maps, result.origin, result.agreement < 0.5) == ([], None, True)
    with pytest.raises(dfonnx.ModelError, match="cannot be compared"):
        dfonnx.compare(model, graphs.classifier(), data[0])
