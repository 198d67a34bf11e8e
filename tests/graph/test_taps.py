"""Which tensor holds a convolution's feature maps."""

import numpy as np
import onnx
import pytest

import dfonnx
from tests import graphs, reference

PER_CHANNEL = np.arange(1.0, 5).reshape(4, 1, 1)
FOLLOWED = {
    "nothing": lambda n, x: x,
    "batch norm": lambda n, x: n.op("Relu", n.op("BatchNormalization", x, *[np.arange(1.0, 5)] * 4)),
    "scale and bias": lambda n, x: n.op("Relu", n.op("Add", n.op("Mul", x, PER_CHANNEL), PER_CHANNEL)),
    "silu": lambda n, x: n.op("Mul", x, n.op("Sigmoid", x)),
    "mish": lambda n, x: n.op("Mul", x, n.op("Tanh", n.op("Softplus", x))),
    "gelu": lambda n, x: n.op("Mul", n.op("Mul", x, n.op("Add", n.op("Erf", n.op("Div", x, 1.414)), 1.0)), 0.5),
    "hard swish": lambda n, x: n.op("Div", n.op("Mul", x, n.op("Clip", n.op("Add", x, 3.0), 0.0, 6.0)), 6.0),
    "prelu": lambda n, x: n.op("PRelu", x, PER_CHANNEL),
}
ENDING = {
    "residual": lambda n, x: n.op("Relu", n.op("Add", x, "x")),
    "pooling": lambda n, x: n.op("Relu", n.op("MaxPool", x, kernel_shape=[2, 2])),
    "squeeze-excite": lambda n, x: n.op("Mul", x, n.op("Sigmoid", n.op("GlobalAveragePool", x))),
    "instance norm": lambda n, x: n.op("InstanceNormalization", x, np.ones(4), np.ones(4)),
    "spatial constant": lambda n, x: n.op("Add", x, np.ones((8, 8))),
    "two branches": lambda n, x: n.op("Max", n.op("Add", n.op("Relu", x), "x"), n.op("Add", n.op("Tanh", x), "x")),
}


@pytest.mark.parametrize("name", [*FOLLOWED, *ENDING])
def test_the_tap_is_the_last_tensor_of_the_layers_own(name):
    net = graphs.Net()
    raw = net.conv("x", 1, 4)
    last = (FOLLOWED | ENDING)[name](net, raw)
    model = net.model(net.head(last, 4))
    assert [layer.tap for layer in dfonnx.inspect(model).layers] == [last if name in FOLLOWED else raw]
    assert [layer.tap for layer in dfonnx.inspect(model, tap="conv").layers] == [raw]


def test_the_channel_axis_is_tracked_through_a_transpose():
    net, pixels = graphs.Net(), graphs.images()
    tap = net.op("Relu", net.op("Add", net.op("Transpose", net.conv("x", 1, 4), perm=[0, 2, 3, 1]), np.arange(4.0)))
    model = net.model(net.op("ReduceMean", tap, axes=[1, 2], keepdims=0))
    (layer,) = dfonnx.expose(model, to="exposed.onnx").layers
    (maps,) = reference.run(model, pixels, [tap])
    (exposed,) = reference.run("exposed.onnx", pixels, [layer.output])
    np.testing.assert_allclose(exposed, maps.transpose(0, 3, 1, 2), atol=1e-5)


def test_the_exposed_model_gives_the_originals_outputs(model, data):
    layers = dfonnx.expose(model, to="exposed.onnx").layers
    onnx.checker.check_model("exposed.onnx")
    assert [each.name for each in onnx.load("exposed.onnx").graph.output] == [
        "logits",
        *(each.output for each in layers),
    ]
    np.testing.assert_allclose(reference.run("exposed.onnx", data[0]), reference.run(model, data[0]), atol=1e-5)


def test_layers_are_numbered_by_depth_and_shape_whatever_the_files_order():
    net = graphs.Net()
    wide = net.conv("x", 1, 5)
    deep = net.conv(wide, 5, 2)
    narrow = net.conv("x", 1, 3)
    model = net.model(net.head(net.op("Concat", deep, narrow, axis=1), 5))
    assert [layer.name for layer in dfonnx.inspect(model).layers] == [narrow, wide, deep]


@pytest.mark.parametrize(
    ("picked", "indices"), [("1", [1]), ("1-2", [1, 2]), ("conv3,0", [0, 2]), ("*conv[12]*", [0, 1])]
)
def test_picking_layers_keeps_their_numbers(model, data, picked, indices):
    assert sorted({each.layer_index for each in dfonnx.scan(model, data, layers=picked, limit=4).maps}) == indices


def test_any_other_tensor_can_be_tapped():
    net = graphs.Net()
    hidden = net.op("Relu", net.op("Gemm", net.op("Flatten", "x"), net.random(64, 7)))
    model = net.model(net.op("Gemm", hidden, net.random(7, 5)))
    with pytest.raises(dfonnx.ModelError, match=r"no convolution.*--tap-tensor"):
        dfonnx.scan(model, graphs.images())
    assert len(dfonnx.scan(model, graphs.images(), tap_tensor=hidden).maps) == 7
    assert len(dfonnx.select(model, graphs.images(), budget=3).selected) == 3
    assert dfonnx.fuzz(model, graphs.images()).seeds == 12
    with pytest.raises(dfonnx.SettingsError, match=f"Did you mean '{hidden}'"):
        dfonnx.inspect(model, tap_tensor=hidden + "x")
