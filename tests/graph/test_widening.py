"""Keeping the nodes of a float16 graph that overflow in float32."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import dfonnx
from dfonnx import ModelError
from dfonnx.graph.edits.widening import keep_in_float32
from dfonnx.options.shared import Settings
from dfonnx.study.health.overflow import overflowing_tensors
from dfonnx.study.opening import open_study
from tests import graphs

INPUTS = {"x": np.full((1, 1, 8, 8), 100, np.float32)}


def overflowing():
    """'large' and 'positive' pass float16's range, and 'small' is back within it."""
    net = graphs.Net()
    narrow = net.op("Cast", "x", to=onnx.TensorProto.FLOAT16, into="narrow")
    large = net.op("Conv", narrow, np.full((4, 1, 1, 1), 4096, "f2"), into="large")
    small = net.op("Div", net.op("Relu", large, into="positive"), np.float16(4096), into="small")
    return net.model(net.head(net.op("Cast", net.op("Abs", small), to=onnx.TensorProto.FLOAT), 4))


def in_true_float16(proto):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(proto).run(["small"], INPUTS)[0]


def test_the_makers_and_readers_run_in_float32_with_casts_at_the_borders():
    proto = overflowing()
    widened, names = keep_in_float32(proto, ["large", "positive"])
    assert (names, proto) == (["large", "positive", "small"], overflowing())
    assert (widened.graph.input, widened.graph.output) == (proto.graph.input, proto.graph.output)
    assert [node.op_type for node in widened.graph.node[:7]] == ["Cast", "Cast", "Conv", "Relu", "Div", "Cast", "Abs"]
    onnx.shape_inference.infer_shapes(widened, check_type=True, strict_mode=True)
    assert np.isinf(in_true_float16(proto)).all()
    assert (in_true_float16(widened) == 100).all()


def test_a_cast_that_overflows_keeps_float32():
    widened, names = keep_in_float32(overflowing(), ["narrow", "large", "positive"])
    assert (names[0], widened.graph.node[1].op_type) == ("narrow", "Conv")
    assert (in_true_float16(widened) == 100).all()


def test_an_unknown_tensor_is_refused():
    with pytest.raises(ModelError, match="Did you mean 'large'"):
        keep_in_float32(overflowing(), ["larg"])


def test_only_the_tensors_that_are_large_themselves_are_found_and_widening_them_mends_the_model():
    proto, pixels, options = overflowing(), graphs.images(), {"scale": 1.0}
    with open_study("scan", proto, pixels, Settings(**options)) as study:
        tensors = overflowing_tensors(study, study.subject)
    assert tensors == ["large", "positive"]
    for model, overflows in ((proto, True), (keep_in_float32(proto, tensors)[0], False)):
        findings = dfonnx.compare(model, model, pixels, **options).findings
        assert ("float16_overflow" in [finding.kind for finding in findings]) == overflows
