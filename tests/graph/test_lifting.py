"""Rewriting QOperator graphs as QDQ graphs."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper, numpy_helper

from dfonnx import ModelError
from dfonnx.graph.passes.lifting import to_qdq

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.uniform(-1, 1, (2, 4, 4, 4)).astype(np.float32)
STEP = 0.01
STORED = {
    "scale": np.float32(STEP),
    "zero": np.uint8(120),
    "fill": np.uint8(130),
    "kernel": RANDOM.integers(-60, 60, (4, 4, 1, 1), np.int8),
    "matrix": RANDOM.integers(-60, 60, (4, 4), np.int8),
    "scales": np.array([0.002, 0.004, 0.006, 0.008], np.float32),
    "zeros": np.zeros(4, np.int8),
    "one_zero": np.int8(0),
    "bias": np.array([900, -2000, 4000, 0], np.int32),
    "pads": np.array([0, 0, 1, 1, 0, 0, 1, 1]),
}
GRID = ["scale", "zero"]
CODES, ROWS, MATRIX = ["codes", *GRID], ["rows", *GRID], ["matrix", "scales", "zeros"]


def node(op, inputs, output="result", **attrs):
    is_standard = onnx.defs.has(op)
    return helper.make_node(op, inputs, [output], output, domain="" if is_standard else "com.microsoft", **attrs)


def around(*nodes, opset=17):
    nodes = [node("QuantizeLinear", ["x", *GRID], "codes"), *nodes, node("DequantizeLinear", ["result", *GRID], "y")]
    image = helper.make_tensor_value_info("x", TensorProto.FLOAT, IMAGES.shape)
    stored = [numpy_helper.from_array(np.asarray(values), name) for name, values in STORED.items()]
    graph = helper.make_graph(
        nodes, "g", [image], [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)], stored
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=8, opset_imports=opsets)


def run(proto, save_to=""):
    """Unoptimised unless it is saved, because fusing would hide a wrong axis or a wrong scale of a bias."""
    options, levels = ort.SessionOptions(), ort.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED if save_to else levels.ORT_DISABLE_ALL
    options.optimized_model_filepath, options.log_severity_level = str(save_to), 4
    session = ort.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return session.run(None, {"x": IMAGES})[0]


CONV = node("QLinearConv", [*CODES, "kernel", "scales", "zeros", *GRID, "bias"])
FLATTEN = node("Flatten", ["codes"], "rows", axis=3)
GRAPHS = {
    "conv": around(CONV),
    "conv at opset 11": around(CONV, opset=11),
    "one zero point": around(node("QLinearConv", [*CODES, "kernel", "scales", "one_zero", *GRID])),
    "matmul": around(node("QLinearMatMul", [*CODES, *MATRIX, *GRID])),
    "gemm": around(FLATTEN, node("QGemm", [*ROWS, *MATRIX, "bias", *GRID], alpha=0.5)),
    "transposed gemm": around(FLATTEN, node("QGemm", [*ROWS, *MATRIX, "", *GRID], transB=1)),
    "gemm to floats": around(
        FLATTEN, node("QGemm", [*ROWS, *MATRIX, "bias"], "real"), node("QuantizeLinear", ["real", *GRID])
    ),
    "add": around(node("QLinearAdd", [*CODES, *CODES, *GRID])),
    "mul": around(node("QLinearMul", [*CODES, *CODES, "scale"])),
    "concat": around(node("QLinearConcat", [*GRID, *CODES, "codes", "scale", "fill"], axis=1)),
    "sigmoid": around(node("QLinearSigmoid", [*CODES, *GRID])),
    "leaky relu": around(node("QLinearLeakyRelu", [*CODES, *GRID], alpha=0.3)),
    "average": around(node("QLinearAveragePool", [*CODES, *GRID], kernel_shape=[2, 2])),
    "global average": around(node("QLinearGlobalAveragePool", [*CODES, *GRID], channels_last=0)),
    "softmax": around(node("QLinearSoftmax", [*CODES, *GRID], axis=1, opset=13)),
    "old softmax": around(node("QLinearSoftmax", [*CODES, *GRID], axis=2, opset=11), opset=11),
    "max pool": around(node("MaxPool", ["codes"], kernel_shape=[2, 2])),
    "pad": around(node("Pad", ["codes", "pads", "fill"])),
    "pad with code 0": around(node("Pad", ["codes", "pads"])),
    "shape": around(node("Shape", ["codes"], "shape"), node("Reshape", ["codes", "shape"])),
    "split": around(helper.make_node("Split", ["codes"], ["a", "b"], axis=1), node("Concat", ["b", "a"], axis=1)),
}


@pytest.mark.parametrize("proto", GRAPHS.values(), ids=GRAPHS)
def test_a_lifted_graph_is_qdq_and_computes_the_same(proto):
    before = proto.SerializeToString()
    lifted = to_qdq(proto)
    assert proto.SerializeToString() == before
    np.testing.assert_allclose(run(lifted), run(proto), atol=1.01 * STEP)
    codes = {each.output[0] for each in lifted.graph.node if each.op_type == "QuantizeLinear"}
    assert {each.op_type for each in lifted.graph.node if codes & set(each.input)} == {"DequantizeLinear"}
    assert not any(each.domain for each in lifted.graph.node)
    assert (lifted.graph.input, lifted.graph.output) == (proto.graph.input, proto.graph.output)
    assert to_qdq(lifted) is lifted


def test_a_convolution_keeps_its_name_and_fuses_again(tmp_path):
    lifted = to_qdq(around(CONV))
    operators = {each.name: each.op_type for each in lifted.graph.node}
    assert (operators["result"], operators["result_QuantizeLinear"]) == ("Conv", "QuantizeLinear")
    run(lifted, tmp_path / "fused.onnx")
    assert "QLinearConv" in {each.op_type for each in onnx.load(tmp_path / "fused.onnx").graph.node}


BRANCH = helper.make_graph([CONV], "branch", [], [onnx.ValueInfoProto(name="result")])
REFUSED = {
    **{op: node(op, ["codes"]) for op in ("ConvInteger", "MatMulInteger", "DynamicQuantizeLinear", "MatMulNBits")},
    "QLinearWhere": node("QLinearWhere", CODES),
    "BitwiseNot": node("BitwiseNot", ["codes"]),
    "QLinearConv": node("If", ["x"], then_branch=BRANCH, else_branch=BRANCH),
}


@pytest.mark.parametrize("op", REFUSED)
def test_other_forms_are_refused_by_name(op):
    with pytest.raises(ModelError, match=f"its {op} node .* statically"):
        to_qdq(around(REFUSED[op]))
