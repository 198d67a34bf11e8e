"""Each operator's PyTorch twin beside ONNX Runtime."""

import numpy as np
import onnx
import pytest

from tests import graphs, reference

torch = pytest.importorskip("torch")

from dfonnx.autograd.interpreter import Interpreter  # noqa: E402

W = np.random.default_rng(0).normal(size=(3, 3, 3, 3))
C = np.array([0.5, 1, 2])
UNARY = "Abs Neg Exp Erf Tanh Sigmoid Relu Floor Sign Sin Elu Selu Softplus LeakyRelu HardSigmoid HardSwish Flatten"
CASES = [(name, [], {}) for name in f"{UNARY} Softmax LogSoftmax GlobalAveragePool GlobalMaxPool Transpose".split()] + [
    *((name, [C.reshape(3, 1, 1)], {}) for name in ("Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "PRelu")),
    *((f"Reduce{name}", [], {"axes": [2, 3], "keepdims": 0}) for name in ("Mean", "Max", "Min", "L2", "Prod")),
    ("Conv", [W, C], {"pads": [0, 1, 2, 1], "strides": [2, 1], "dilations": [1, 2]}),
    ("Conv", [W[:, :1]], {"group": 3, "auto_pad": "SAME_LOWER", "strides": [2, 2]}),
    ("ConvTranspose", [W, C], {"strides": [2, 2], "pads": [1, 0, 1, 1], "output_padding": [1, 1]}),
    ("MaxPool", [], {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}),
    ("AveragePool", [], {"kernel_shape": [3, 3], "pads": [1] * 4}),
    ("AveragePool", [], {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1}),
    ("BatchNormalization", [C, C, -C, C], {"epsilon": 0.1}),
    ("InstanceNormalization", [C, C], {}),
    ("LayerNormalization", [np.arange(8.0)], {}),
    ("LRN", [], {"size": 3, "alpha": 0.5}),
    ("Clip", [0.0, 0.5], {}),
    ("Pad", [[0, 1, 1, 0, 0, 2, 0, 3]], {}),
    ("Pad", [[0, 0, 1, 2, 0, 0, 2, 1]], {"mode": "reflect"}),
    ("Slice", [[1, -1], [7, -9], [2, 3], [2, -1]], {}),
    ("Gather", [[2, 0]], {"axis": 1}),
    ("Reshape", [[0, -1, 4]], {}),
    ("Unsqueeze", [[0, -1]], {}),
    ("Concat", ["x"], {"axis": 1}),
    ("MatMul", [np.ones((8, 2))], {}),
    ("Resize", ["", [1.0, 1, 2, 2]], {"mode": "linear"}),
]


@pytest.mark.parametrize(("kind", "operands", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_an_operator_equals_onnx_runtimes(kind, operands, attributes):
    net, pixels = graphs.Net(("N", 3, 7, 8)), graphs.images(2, (7, 8, 3))
    end = net.op(kind, "x", *operands, **attributes)
    model = net.model(onnx.ValueInfoProto(name=end))
    values = torch.tensor((pixels / 255 - 0.3).transpose(0, 3, 1, 2).astype("f4"))
    (got,) = Interpreter(model.graph, 17, "").run({"x": values}, [end])
    np.testing.assert_allclose(got.numpy(), reference.run(model, pixels, mean=0.3), rtol=1e-4, atol=1e-5)
