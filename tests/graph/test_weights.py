"""Reading and replacing stored weights."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper, numpy_helper

from dfonnx import ModelError
from dfonnx.graph.edits.weights import read_weight, with_weights

ONES = np.ones(3, np.float32)


def summing():
    """The sum of an initializer and three forms of Constant."""
    nodes = [
        helper.make_node("Constant", [], ["tensor"], value=numpy_helper.from_array(ONES, "another name")),
        helper.make_node("Constant", [], ["list"], value_floats=[1.0, 1.0, 1.0]),
        helper.make_node("Constant", [], ["number"], value_float=1.0),
        helper.make_node("Sum", ["weight", "tensor", "list", "number"], ["y"]),
    ]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, [3])
    graph = helper.make_graph(nodes, "sum", [], [output], [numpy_helper.from_array(ONES, "weight")])
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def storing(data_type):
    tensor = numpy_helper.from_array(ONES.astype(helper.tensor_dtype_to_np_dtype(data_type)), "weight")
    return helper.make_model(helper.make_graph([], "store", [], [], [tensor]))


def run(proto):
    return ort.InferenceSession(proto.SerializeToString()).run(None, {})[0].tolist()


@pytest.mark.parametrize("name", ["weight", "tensor", "list", "number"])
def test_only_the_copy_computes_with_the_new_values(name):
    proto = summing()
    values = read_weight(proto, name)
    values += 2
    assert run(with_weights(proto, {name: values.astype(np.float64)})) == [6, 6, 6]
    assert proto == summing()


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("FLOAT16", [-2, 0.75, 7]), ("BFLOAT16", [-2, 0.75, 7]), ("INT8", [-2, 1, 7]), ("INT4", [-2, 1, 7])],
)
def test_a_weight_keeps_its_type(kind, expected):
    data_type = getattr(TensorProto, kind)
    changed = with_weights(storing(data_type), {"weight": np.array([-2, 0.75, 7])})
    assert changed.graph.initializer[0].data_type == data_type
    assert read_weight(changed, "weight").astype(float).tolist() == expected


@pytest.mark.parametrize(("kind", "value"), [("INT8", 128), ("UINT8", -1), ("INT4", 8.0), ("INT8", np.nan)])
def test_integers_do_not_wrap_around(kind, value):
    with pytest.raises(ModelError, match="do not fit"):
        with_weights(storing(getattr(TensorProto, kind)), {"weight": np.full(3, value)})


def test_a_wrong_name_or_shape_is_explained():
    with pytest.raises(ModelError, match="Did you mean 'weight'"):
        with_weights(summing(), {"wieght": ONES})
    with pytest.raises(ModelError, match="no weight 'y'"):
        read_weight(summing(), "y")
    with pytest.raises(ModelError, match=r"shape \[3\].*\[1, 3\]"):
        with_weights(summing(), {"weight": ONES[None]})


def test_an_external_weight_is_read_from_its_folder_and_replaced_inside(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(summing(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    proto = onnx.load(path, load_external_data=False)
    assert read_weight(proto, "weight", tmp_path).tolist() == [1, 1, 1]
    with pytest.raises(ModelError, match="external file"):
        read_weight(proto, "weight", None)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(ModelError, match="cannot be read"):
        read_weight(proto, "weight", tmp_path)
    assert run(with_weights(proto, {"weight": 3 * ONES})) == [6, 6, 6]
