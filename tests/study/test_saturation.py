"""The estimate of saturation is that of plain loops, and of the real kernels where this CPU's saturate."""

import numpy as np
import onnx
import pytest

import dfonnx
from dfonnx.graph.saturation import RISKY, saturation_risk
from dfonnx.runtime.runners.sessions import Provider, open_session
from tests import graphs

ONE = np.float32(1)
CODES = np.random.default_rng(0).integers(0, 256, (2, 6, 5, 5)).astype("u1")
ZERO = np.uint8(114)


def weights(*shape, top=127):
    return np.random.default_rng(1).choice([-top, -top // 2, 3, top - 9, top], shape).astype("i1")


def outputs(proto, names, codes, folder=None, **options):
    return open_session(proto.SerializeToString(), folder, **options).run(names, {"x": codes})


def risks(model, codes=CODES, folder=None):
    return saturation_risk(model, folder, lambda proto, names: outputs(proto, names, codes, folder, optimise=False))


def looped(pairs, zero=ZERO):
    """The risk of dot products, each given as its codes and its weights."""
    exact, errors = [], []
    for codes, factors in pairs:
        products = [int(code) * int(factor) for code, factor in zip(codes, factors, strict=True)]
        cut = sum(min(max(sum(products[at : at + 2]), -32768), 32767) for at in range(0, len(products), 2))
        errors.append(cut - sum(products))
        exact.append(sum(products) - int(zero) * int(factors.sum()))
    return np.sqrt(np.mean(np.square(errors))) / np.std(exact)


def windows(kernels, pads=(0, 0, 0, 0), stride=1, dilation=1, group=1):
    padded = np.pad(CODES, [(0, 0), (0, 0), pads[::2], pads[1::2]], constant_values=ZERO)
    channels, reach = kernels.shape[1], (kernels.shape[2] - 1) * dilation + 1
    for image in padded:
        for number, kernel in enumerate(kernels):
            own = image[number * group // len(kernels) * channels :][:channels]
            for top in range(0, own.shape[1] - reach + 1, stride):
                for left in range(0, own.shape[2] - reach + 1, stride):
                    window = own[:, top : top + reach : dilation, left : left + reach : dilation]
                    yield window.transpose(1, 2, 0).ravel(), kernel.transpose(1, 2, 0).ravel()


def layer(op, stored, codes=CODES, zero=ZERO, step=1000, requantized=True, **attributes):
    """A model of one node, `it`, that takes codes."""
    net = graphs.Net(codes.shape, codes.dtype)
    none, grid = np.zeros((), stored.dtype), (np.float32(step), np.asarray(128 * (codes.dtype == "u1"), codes.dtype))
    if op.endswith("Integer"):
        return net.model(graphs.value(net.op(op, "x", stored, zero, into="it"), "int32"))
    if op.startswith("QLinear"):
        end = net.op(op, "x", ONE, zero, stored, ONE, none, *grid, into="it", **attributes)
    else:
        operands = net.op("DequantizeLinear", "x", ONE, zero), net.op("DequantizeLinear", stored, ONE, none)
        end = net.op(op, *operands, into="it", **attributes)
        if not requantized:
            return net.model(end)
        end = net.op("QuantizeLinear", end, *grid)
    return net.model(net.op("DequantizeLinear", end, *grid))


GEOMETRIES = {
    "plain": ((4, 6, 3, 3), {}, {}),
    "padded": ((4, 6, 3, 3), {"pads": [1, 0, 2, 1], "strides": [2, 2]}, {"pads": (1, 0, 2, 1), "stride": 2}),
    "dilated": ((4, 6, 2, 2), {"dilations": [2, 2]}, {"dilation": 2}),
    "odd groups": ((4, 3, 3, 3), {"group": 2}, {"group": 2}),
    "same, upper": ((4, 6, 2, 2), {"auto_pad": "SAME_UPPER"}, {"pads": (0, 0, 1, 1)}),
    "same, lower": ((4, 6, 2, 2), {"auto_pad": "SAME_LOWER"}, {"pads": (1, 1, 0, 0)}),
}


@pytest.mark.parametrize("op", ["Conv", "QLinearConv"])
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_a_convolution_has_the_risk_of_plain_loops_and_of_this_cpu(op, geometry):
    shape, attributes, plain = GEOMETRIES[geometry]
    model, wanted = layer(op, weights(*shape), **attributes), looped(windows(weights(*shape), **plain))
    assert wanted > RISKY
    assert risks(model) == {"it": pytest.approx(wanted)}
    precise = Provider(options={"session.x64quantprecision": "1"})
    (here,), (exact,) = (outputs(model, None, CODES, provider=each) for each in (Provider(), precise))
    measured = np.sqrt(np.mean((here - exact) ** 2)) / exact.std()
    assert measured < 0.002 or measured == pytest.approx(wanted, rel=0.05)  # with VNNI, and without


@pytest.mark.parametrize(
    ("op", "attributes"),
    [("MatMul", {}), ("QLinearMatMul", {}), ("MatMulInteger", {}), ("Gemm", {"transA": 1}), ("Gemm", {"transB": 1})],
)
def test_a_matrix_product_has_the_risk_of_plain_loops(op, attributes):
    rows, matrix = CODES.reshape(-1, 15), weights(15, 4)
    codes, stored = rows.T.copy() if "transA" in attributes else rows, matrix.T if "transB" in attributes else matrix
    wanted = looped((row, column) for row in rows for column in matrix.T)
    assert risks(layer(op, stored, codes, **attributes), codes) == {"it": pytest.approx(wanted)}


def test_int8_activations_count_as_uint8_only_in_the_qdq_form():
    signed, zero, stored = (CODES - 128).view("i1"), np.int8(int(ZERO) - 128), weights(4, 6, 3, 3)
    assert risks(layer("Conv", stored, signed, zero), signed) == risks(layer("Conv", stored))
    assert risks(layer("QLinearConv", stored, signed, zero), signed) == {}


def test_a_dynamic_zero_point_is_the_one_that_was_computed():
    net, rows, matrix = graphs.Net((20, 15)), CODES.reshape(-1, 15).copy(), weights(15, 4)
    rows[0, :2] = 0, 255
    net.op("DynamicQuantizeLinear", "x", into="codes")
    net.nodes[-1].output.extend(["scale", "zero"])
    model = net.model(graphs.value(net.op("MatMulInteger", "codes", matrix, "zero", into="it"), "int32"))
    wanted = looped((row, column) for row in rows for column in matrix.T)
    assert risks(model, rows.astype("f4") - ZERO) == {"it": pytest.approx(wanted)}


def test_a_later_node_is_judged_on_codes_that_did_not_saturate():
    first, second = weights(6, 6, 3, 3), weights(4, 6, 1, 1)
    found = []
    for stored, zero in ((first, np.int8(0)), (first.view("u1") ^ 128, np.uint8(128))):
        net, grid = graphs.Net(CODES.shape, "u1"), (np.float32(1000), ZERO)
        codes = net.op("QLinearConv", "x", ONE, ZERO, stored, ONE, zero, *grid)
        end = net.op("QLinearConv", codes, *grid, second, ONE, np.int8(0), *grid, into="it")
        found.append(risks(net.model(graphs.value(end, "u1")))["it"])
    assert found[0] == found[1] > 0


SAFE = {
    "7-bit weights": layer("Conv", weights(4, 6, 3, 3, top=64)),
    "uint8 weights": layer("Conv", weights(4, 6, 3, 3).view("u1")),
    "depthwise": layer("Conv", weights(6, 1, 3, 3), group=6),
    "computed in float": layer("Conv", weights(4, 6, 3, 3), requantized=False),
}


@pytest.mark.parametrize("case", SAFE)
def test_what_cannot_saturate_is_not_even_run(case):
    assert saturation_risk(SAFE[case], None, run=None) == {}
    here, exact = (outputs(SAFE[case], None, CODES, optimise=each)[0] for each in (True, False))
    np.testing.assert_allclose(here, exact, atol=1000)  # one step of the output


def test_conv_integer_does_not_saturate():
    stored = weights(4, 6, 3, 3)
    model = layer("ConvInteger", stored)
    exact = [(codes.astype(int) - ZERO) @ kernel for codes, kernel in windows(stored)]
    assert (risks(model), outputs(model, None, CODES)[0].ravel().tolist()) == ({}, exact)


def test_external_weights_are_read_and_the_model_is_not_changed(tmp_path):
    model = layer("Conv", weights(4, 6, 3, 3))
    wanted = risks(model)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=100)
    model = onnx.load(tmp_path / "m.onnx", load_external_data=False)
    before = model.SerializeToString()
    assert (risks(model, folder=str(tmp_path)), model.SerializeToString()) == (wanted, before)


@pytest.mark.parametrize(("top", "count"), [(127, 1), (63, 0)])
def test_one_finding_names_the_worst_node_and_the_remedies(top, count):
    net, grid = graphs.Net(("N", 3, 8, 8)), (np.float32(1 / 255), np.uint8(0))
    pixels, ends = net.op("DequantizeLinear", net.op("QuantizeLinear", "x", *grid), *grid), []
    for name, least in (("mild", top * 3 // 4), ("worst", top - 5)):
        stored = net.chance.integers(least, top, (4, 3, 3, 3)).astype("i1")
        floats = net.op("QuantizeLinear", stored * 2e-4, np.float32(2e-4), np.int8(0))  # as training exports them
        maps = net.op("Conv", pixels, net.op("DequantizeLinear", floats, np.float32(2e-4), np.int8(0)), into=name)
        ends.append(net.op("DequantizeLinear", net.op("QuantizeLinear", maps, *grid), *grid))
    findings = dfonnx.inspect(net.model(net.head(net.op("Add", *ends), 4))).findings
    assert [(each.kind, each.node, each.fails) for each in findings] == [("saturation", "worst", False)] * count
    for words in ("worst of 2 nodes", "with requantize", "7-bit", "session.x64quantprecision=1"):
        assert all(words in each.message for each in findings)
