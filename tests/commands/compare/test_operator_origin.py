import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import dfonnx
from dfonnx.graph.structure.differences import Differences
from dfonnx.graph.structure.outline import outline
from tests import graphs


def chain(*steps, seed=0, opset=17):
    """Two convolutions with these steps between them. A step is a type, its constants and its attributes."""
    net = graphs.Net(seed=seed, opset=opset)
    x = net.conv("x", 1, 4)
    for number, (kind, constants, attributes) in enumerate(steps):
        x = net.op(kind, x, *constants, into=f"step{number}", **attributes)
    return net.model(net.op("Identity", net.head(net.conv(x, 4, 6), 6), into="y"))


def step(kind, *constants, **attributes):
    return kind, constants, attributes


def resize(mode):
    return step("Resize", "", [1.0, 1.0, 2.0, 2.0], mode="linear", coordinate_transformation_mode=mode)


def pool(**attributes):
    return step("AveragePool", kernel_shape=[3, 3], pads=[1] * 4, **attributes)


def exported_again(model):
    """With other names, Constant nodes for its initializers, and the operands of Mul in the other order."""
    graph = model.graph
    nodes = [helper.make_node("Constant", [], [each.name], value=each) for each in graph.initializer] + [*graph.node]
    for node in nodes:
        node.name = f"new/{node.name}"
        for names in (node.input, node.output):
            names[:] = [name if name in ("", "x", "y") else f"new/{name}" for name in names]
        if node.op_type == "Mul":
            node.input.reverse()
    graph = helper.make_graph(nodes, "again", graph.input, graph.output)
    return helper.make_model(graph, ir_version=9, opset_imports=model.opset_import)


def origin(baseline, candidate, **options):
    return dfonnx.compare(baseline, candidate, graphs.images(), **options).origin


@pytest.mark.parametrize("again", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (resize("align_corners"), resize("asymmetric"), "mode is 'asymmetric' in the candidate, and 'align_corners'"),
        (pool(), pool(count_include_pad=1), "count_include_pad is 1 in the candidate, and 0 in"),
        (step("Mul", 0.5), step("Mul", 2.0), "is 2.0 in the candidate, and 0.5 in"),
        (step("Clip", 0.0), step("Clip", 0.0, 0.1), "is 0.1 in the candidate, and not set in"),
        (step("LeakyRelu", alpha=0.3), step("Relu"), "is Relu in the candidate, and LeakyRelu in"),
        (step("Clip", 0.0, 0.1), step("Relu"), "is Relu in the candidate, and Clip in"),
        (step("Mul", np.ones((4, 8, 8))), step("Mul", np.full((4, 8, 8), 3.0)), "256 of 256 values"),
    ],
)
def test_the_node_and_both_values_are_named(old, new, words, again):
    found = origin(chain(old), exported_again(chain(new)) if again else chain(new))
    assert (found.kind, found.node) == ("operator", "new/step0" if again else "step0")
    assert words in found.explanation
    assert "100% of the difference in the output 'y'" in found.explanation


def test_defaults_and_the_exporters_habits_are_no_difference():
    old = chain(pool(), step("LeakyRelu"), step("Mul", 2.0))
    new = chain(pool(ceil_mode=0, strides=[1, 1]), step("LeakyRelu", alpha=0.01), step("Mul", 2.0))
    assert Differences(outline(old, ["y"]), outline(exported_again(new), ["y"])).find() == []


def test_an_attribute_is_compared_with_the_input_that_it_became():
    old, new = chain(step("Clip", min=0.0, max=6.0), opset=10), chain(step("Clip", 0.0, 0.1))
    assert "is 0.1 in the candidate, and 6.0 in" in origin(old, new).explanation
    assert "is 6.0 in the candidate, and 0.1 in" in origin(new, old).explanation


def test_harmless_differences_are_not_blamed():
    old = chain(step("Mul", 2.0), step("Clip", -90.0), pool(), step("Mul", 0.5))
    new = chain(step("Mul", 4.0), step("Clip", -99.0), pool(count_include_pad=1), step("Mul", 0.25))
    found = origin(old, new)
    assert (found.node, found.explanation.count("At node"), "Undoing this" in found.explanation) == ("step2", 1, True)


def test_a_difference_that_cannot_be_undone_hides_no_other():
    back = step("Reshape", [0, 4, 8, 8])
    old = chain(step("Reshape", [0, 4, 64]), step("Mul", np.ones(64)), step("Identity"), back, pool())
    new = chain(back, step("Identity"), step("Identity"), step("Mul", np.ones(8)), back, pool(count_include_pad=1))
    assert origin(old, new).node == "step5"


def test_an_undoing_that_changes_the_outputs_shape_is_passed_over():
    def widened(mode, first, second):
        net = graphs.Net()
        maps = net.op("AveragePool", net.body(), kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=mode)
        maps = net.op("Tile", maps, [1, 1, 1, first])
        return net.model(net.op("Concat", *[maps] * second, axis=3, into="y"))

    assert origin(widened(0, 2, 1), widened(1, 1, 2), task="tensor").node == "AveragePool4"


def test_two_faults_are_both_named():
    found = origin(chain(pool(), step("Mul", 1.0)), chain(pool(count_include_pad=1), step("Mul", 0.5)))
    assert all(words in found.explanation for words in ("'step0'", "'step1'", "100%"))


def test_a_constant_that_gives_nan_is_named():
    old, new = (chain(step("Abs"), step("Add", shift), step("Sqrt")) for shift in (1.0, -1.0))
    assert origin(old, new).node == "step1"


def test_the_output_that_differs_is_named_whatever_the_order():
    def heads(last, *order):
        net = graphs.Net()
        maps = net.body()
        net.op("Identity", net.conv(maps, 6, 4), into="scores")
        net.op(last, net.conv(maps, 6, 4), into="boxes")
        return net.model(*order)

    found = origin(heads("Identity", "scores", "boxes"), heads("Tanh", "boxes", "scores"), task="tensor")
    assert (found.kind, found.node) == ("operator", "boxes")
    assert "the output 'boxes'" in found.explanation


@pytest.mark.parametrize(
    ("kind", "number", "position", "wanted"),
    [("Conv", 1, 1, "layer"), ("Conv", 1, 2, "channel"), ("Gemm", 0, 1, "head")],
)
def test_changed_weights_keep_their_origin_beside_a_harmless_difference(kind, number, position, wanted):
    new = graphs.with_weight(chain(step("Clip", -99.0)), kind, number, lambda values: values.__imul__(-9), position)
    assert origin(chain(step("Clip", -90.0)), new).kind == wanted


def test_the_bias_of_a_matrix_product_is_a_weight():
    def dense(shift):
        net = graphs.Net()
        product = net.op("MatMul", net.head(net.body(), 6), net.random(5, 5))
        return net.model(net.op("Add", product, np.arange(5.0) * shift))

    assert origin(dense(0), dense(1)).kind == "head"


def test_differently_trained_models_have_no_operator_origin():
    assert origin(chain(step("Mul", 1.0)), chain(step("Mul", 100.0), seed=1)).kind != "operator"


def test_external_constants_are_read():
    for name, factor in (("old", 1.0), ("new", 3.0)):
        model = chain(step("Mul", np.full((4, 8, 8), factor)))
        onnx.save(model, f"{name}.onnx", save_as_external_data=True, location=f"{name}.bin", size_threshold=0)
    assert origin("old.onnx", "new.onnx").node == "step0"


def test_yolos_shifted_anchors_are_named(shared):
    path = shared / "models/detection/yolov8n_320.onnx"
    model = onnx.load(path)
    anchors = [each for each in model.graph.initializer if each.dims == [1, 2, 2100]]
    for each in anchors:
        each.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(each) - np.float32(0.5), each.name))
    found = dfonnx.compare(path, model, shared / "data/coco/images", limit=4).origin
    assert found.kind == "operator"
    assert all(words in found.explanation for words in (anchors[0].name, "100%"))


@pytest.mark.parametrize("again", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "node", "words"),
    [
        ([step("Relu")], [], "step0", "lacks the baseline's 'step0' (Relu)"),
        ([step("Relu")], [step("Relu"), step("Tanh")], "step1", "(Tanh), which the baseline lacks"),
        ([step("Neg"), step("Relu")], [step("Mul", 3.0)], "step0", "Mul"),
        ([step("Transpose", perm=[0, 1, 3, 2])], [], "step0", "another order"),
    ],
)
def test_a_node_that_was_added_dropped_or_replaced_is_named(old, new, node, words, again):
    found = origin(chain(*old), exported_again(chain(*new)) if again else chain(*new))
    assert (found.kind, found.node.removeprefix("new/"), words in found.explanation) == ("operator", node, True)
    assert found.returned == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("opsets", [(13, 12), (12, 13)])
@pytest.mark.parametrize("kind", ["Softmax", "LogSoftmax"])
def test_a_softmax_that_its_opset_changes_is_named(kind, opsets):
    found = origin(*(chain(step(kind, axis=1), opset=each) for each in opsets))
    assert (found.node, "opset" in found.explanation, found.returned) == ("step0", True, pytest.approx(1, abs=1e-3))


def test_a_node_that_was_dropped_before_the_output_is_named():
    found = origin(graphs.classifier(last="Tanh"), graphs.classifier(), task="tensor")
    assert (found.kind, "(Tanh)" in found.explanation) == ("operator", True)


def test_a_pruned_layer_is_named_before_its_reader():
    whole, pruned = chain(step("Relu")), chain(step("Relu"))
    for tensor, kept in zip(pruned.graph.initializer, (np.s_[:2], np.s_[:2], np.s_[:, :2]), strict=False):
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor)[kept], tensor.name))
    found = origin(whole, pruned)
    assert (found.layer_index, "has 2 of its 4 channels" in found.explanation) == (0, True)


@pytest.mark.parametrize(
    ("options", "step"),
    [
        ({"fit": "letterbox", "interpolation": "bicubic"}, "fit"),
        ({"interpolation": "opencv-linear", "scale": 1 / 256}, "resize"),
    ],
)
def test_the_costliest_step_of_the_preprocessing_is_named(options, step):
    model = chain()
    found = dfonnx.compare(model, model, graphs.images(12, (40, 20, 1)), baseline_options=options).origin
    assert (found.kind, f"most of all the {step}" in found.explanation) == ("input", True)
