"""Counting the multiplications that ONNX Runtime does in integers."""

import numpy as np
import onnx
import pytest

from dfonnx import ModelError
from dfonnx.graph.integer_share import integer_multiplications
from tests import graphs

INPUTS = {"x": np.ones((2, 4, 8, 8), np.float32)}
CONVOLUTION = 2 * 4 * 8 * 8 * 4  # the output's size times the channels that each value sums


def two_convolutions(quantize_second):
    net = graphs.Net(("N", 4, 8, 8))

    def rounded(tensor):
        grid = np.float32(0.1), np.uint8(3)
        return net.op("DequantizeLinear", net.op("QuantizeLinear", tensor, *grid), *grid)

    def convolved(tensor):
        weight = net.op("DequantizeLinear", np.ones((4, 4, 1, 1), np.int8), np.float32(0.1), np.int8(0))
        return net.op("Conv", tensor, weight)

    second = convolved(rounded(convolved(rounded("x"))))
    return net.model(rounded(second) if quantize_second else second)


@pytest.mark.parametrize(("quantize_second", "fused"), [(True, 2), (False, 1)])
def test_only_the_convolutions_that_fuse_count_as_integer(quantize_second, fused):
    counts = integer_multiplications(two_convolutions(quantize_second), None, INPUTS)
    assert counts == (fused * CONVOLUTION, 2 * CONVOLUTION)


FLOAT = {
    "grouped": (lambda net: net.op("Conv", "x", np.ones((6, 2, 3, 3), "f4"), group=2), 2 * 6 * 36 * 18),
    "transposed": (lambda net: net.op("ConvTranspose", "x", np.ones((4, 3, 2, 2), "f4"), strides=[2, 2]), 512 * 12),
    "matmul": (lambda net: net.op("MatMul", "x", np.ones((8, 5), "f4")), 512 * 5),
    "gemm": (lambda net: net.op("Gemm", net.op("Flatten", "x"), np.ones((2, 5), "f4"), transA=1), 512 * 5),
}


@pytest.mark.parametrize(("build", "count"), FLOAT.values(), ids=FLOAT)
def test_float_operators_are_counted_with_external_weights(build, count, tmp_path):
    net = graphs.Net(("N", 4, 8, 8))
    onnx.save(net.model(build(net)), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    proto = onnx.load(tmp_path / "m.onnx", load_external_data=False)
    assert integer_multiplications(proto, tmp_path, INPUTS) == (0, count)


def test_a_run_that_fails_is_a_model_error():
    with pytest.raises(ModelError, match="cannot run the model"):
        integer_multiplications(two_convolutions(True), None, {})
