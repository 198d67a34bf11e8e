"""Files from ONNX Runtime's quantizer, and the advice that is given back to it."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantType

import dfonnx
from tests import graphs, reference

pytestmark = pytest.mark.slow

FED = {"scale": 1 / 255, "task": "classification"}
PIXELS = graphs.images(200)


def quantize(floats, pixels, **settings):
    onnx.save(floats, "float.onnx")
    batches = iter([{floats.graph.input[0].name: pixels.transpose(0, 3, 1, 2).astype("f4") / 255}])
    reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda _: next(batches, None)})()
    quantization.quantize_static("float.onnx", "made.onnx", reader, activation_type=QuantType.QUInt8, **settings)
    return onnx.load("made.onnx")


def agreement(first, second, pixels):
    return np.mean(reference.run(first, pixels).argmax(axis=1) == reference.run(second, pixels).argmax(axis=1))


def for_four_bits(model):
    raised = onnx.version_converter.convert_version(model, 21)
    raised.ir_version = 10
    return raised


@pytest.fixture(scope="module")
def floats(model):
    return for_four_bits(onnx.load(model))


def test_a_map_that_four_bits_round_badly_is_no_fault_while_the_answers_hold():
    weights = np.zeros((4, 1, 3, 3))
    weights[0] = 0.4  # under half a step, so it is lost
    weights[:, 0, 1, 1] = 7
    net = graphs.Net()
    floats = for_four_bits(net.model(net.head(net.op("Conv", "x", weights), 4)))
    narrow = quantize(floats, PIXELS, weight_type=QuantType.QInt4, per_channel=True, op_types_to_quantize=["Conv"])
    assert dfonnx.compare(floats, narrow, PIXELS, min_agreement=0.3, **FED).origin is None


@pytest.mark.parametrize("kind", [QuantType.QInt4, QuantType.QUInt4])
@pytest.mark.parametrize("extra", [{}, {"AddQDQPairToWeight": True}])
def test_four_bit_weights_that_cost_answers_are_named_and_mended(floats, fashion, kind, extra):
    pixels = fashion[0][:400]
    narrow = quantize(floats, pixels, weight_type=kind, extra_options=extra)
    origin = dfonnx.compare(floats, narrow, pixels, min_agreement=0.999, **FED).origin
    assert ("in the quantized weights" in origin.explanation, "under 8 bits" in origin.explanation) == (True, True)
    result = dfonnx.requantize(floats, narrow, pixels, to="mended.onnx", **FED)
    assert (result.obstacle, agreement(floats, "mended.onnx", pixels) >= 0.98) == ("", True)
    again = quantize(floats, pixels, **{"weight_type": kind} | result.quantizer_settings)
    assert agreement(floats, again, pixels) >= 0.98


def with_narrow_head(form):
    """A float model, and a copy whose last product has 4-bit weights with a step for each block of 16."""
    net = graphs.Net(opset=21)
    features = net.op("Flatten", net.op("GlobalMaxPool", net.conv(net.body(), 6, 32)))
    features = net.op("Sub", features, reference.run(net.model(features), PIXELS).mean(axis=0))
    # What the classes share changes no answer, but makes the steps coarse.
    weights = (net.chance.normal(0, 1, (2, 16, 5)) + net.chance.normal(0, 8, (2, 16, 1))).astype("f4")
    steps = np.abs(weights).max(axis=1) / 7
    codes, other = np.rint(weights / steps[:, None]), graphs.Net.extending(net.model(features))
    floats = net.model(net.op("MatMul", features, weights.reshape(32, 5), into="head"))
    if form == "blocked":
        four_bits = codes.reshape(32, 5).astype(helper.tensor_dtype_to_np_dtype(TensorProto.INT4))
        other.weights.append(numpy_helper.from_array(four_bits, "codes"))
        other.op("MatMul", features, other.op("DequantizeLinear", "codes", steps, axis=0, block_size=16), into="head")
    else:
        nibbles = (codes.transpose(2, 0, 1) + 8).astype(np.uint8)
        operands = nibbles[..., ::2] | nibbles[..., 1::2] << 4, steps.T.ravel()
        other.op("MatMulNBits", features, *operands, into="head", domain="com.microsoft", K=32, N=5, block_size=16)
    return floats, other.model("head")


@pytest.mark.parametrize("form", ["blocked", "MatMulNBits"])
def test_weights_in_blocks_are_judged_by_the_answers(form):
    floats, narrow = with_narrow_head(form)
    assert dfonnx.compare(floats, narrow, PIXELS, min_agreement=0.3, **FED).origin is None
    origin = dfonnx.compare(floats, narrow, PIXELS, min_agreement=0.999, **FED).origin
    assert (origin.node, "under 8 bits" in origin.explanation) == ("head", True)
    result = dfonnx.requantize(floats, narrow, PIXELS, to="mended.onnx", **FED)
    assert (result.helped, "MatMulNBits" in result.obstacle) == (form == "blocked", form != "blocked")


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_the_advised_exclusions_remove_the_quantizers_that_the_mend_removed(form):
    """As in YOLO's head, a Split reads large and small values. Unless it is excluded, it quantizes them again."""
    net = graphs.Net()
    maps = net.body()
    large, small = (net.op("Sigmoid", net.op("Conv", maps, net.random(2, 6, 1, 1, spread=0.2))) for _ in range(2))
    joined = net.op("Concat", net.op("Mul", large, np.float32(400)), small, axis=1)
    net.nodes.append(helper.make_node("Split", [joined], ["places", "chances"], "split", axis=1))
    floats = net.model(net.op("Flatten", "chances"))
    usual = {"weight_type": QuantType.QUInt8, "quant_format": quantization.QuantFormat[form]}
    options = FED | {"task": "tensor", "tolerance": 0.05}
    result = dfonnx.requantize(floats, quantize(floats, PIXELS, **usual), PIXELS, to="mended.onnx", **options)
    again = quantize(floats, PIXELS, **usual, nodes_to_exclude=result.nodes_to_exclude)
    wanted = reference.run(floats, PIXELS)
    ours, theirs = (np.abs(reference.run(each, PIXELS) - wanted).mean() for each in ("mended.onnx", again))
    assert (result.before.agreement < 0.1, ours < 0.01, theirs < 1.5 * ours) == (True, True, True)
