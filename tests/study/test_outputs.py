"""Every output is compared with the baseline's, whichever limits are given."""

import numpy as np
import onnx
import pytest

import dfonnx
from dfonnx.graph.copies import is_copy
from dfonnx.graph.model import load_model
from dfonnx.mutations import keyed
from tests import graphs, reference, scenes
from tests.variations import halved, then


def failing(result):
    return [(each.kind, each.node) for each in result.findings if each.fails]


def kinds(result):
    return [kind for kind, _ in failing(result)]


def test_the_noise_ratio_is_that_of_its_definition(model, data):
    candidate = graphs.with_weight(model, "Conv", 1, lambda weights: weights[0].fill(0))
    rows = keyed.sample(0, "outputs", np.arange(200), 50)
    noise = np.stack([np.random.default_rng(row).normal(0, 2, (28, 28, 1)) for row in rows])
    pixels = data[0][rows]
    old, new = reference.run(model, pixels), reference.run(candidate, pixels)
    shaken = reference.run(model, np.clip(np.rint(pixels + noise), 0, 255))
    ratios = np.sqrt(np.square(new - old).mean(axis=0) / np.square(shaken - old).mean(axis=0))
    result = dfonnx.compare(model, candidate, data)
    assert [(each.field, each.noise_ratio) for each in result.outputs] == [
        (f"field {ratios.argmax()}", pytest.approx(ratios.max(), rel=0.01))
    ]
    assert result.metrics["noise_ratio"] == result.outputs[0].noise_ratio


@pytest.mark.parametrize("limit", [{"min_agreement": 0.9}, {"max_accuracy_drop": 0.05}, {"min_accuracy": 0.8}])
@pytest.mark.parametrize(
    ("old", "new", "kind", "words"),
    [
        ([], ["Add", -6.0], "output_scale", "minus 6"),
        ([], ["Mul", 0.5], "output_scale", "times 0.5"),
        ([], ["Softmax"], "output_kind", "has a softmax"),
        (["Softmax"], [], "output_kind", "lacks a softmax"),
        ([], ["LogSoftmax"], "output_kind", "has a log softmax"),
        ([], ["Sigmoid"], "output_kind", "has a sigmoid"),
        ([], ["Exp"], "output_kind", "has an exponential"),
        ([], ["Relu"], "output_kind", "has a ReLU"),
    ],
)
@pytest.mark.slow
def test_a_change_that_keeps_the_winning_class_fails(model, data, limit, old, new, kind, words):
    baseline, candidate = (then(model, *each) if each else model for each in (old, new))
    result = dfonnx.gate(candidate, data, baseline=baseline, **limit)
    assert (result.passed, kinds(result), words in result.reason) == (False, [kind], True)
    assert [check.name for check in result.checks] == [*limit, kind]
    assert dfonnx.gate(candidate, data, baseline=baseline, allow=kind, **limit).passed


def test_a_second_softmax_fails(model, data):
    once = then(model, "Softmax")
    assert kinds(dfonnx.gate(then(once, "Softmax"), data, baseline=once, min_agreement=0.9)) == ["output_kind"]


def heads(model, *, second="Identity", order=("first", "second"), crossed=False):
    net = graphs.Net.extending(model)
    other = net.op(second, net.op("MatMul", net.end, np.random.default_rng(0).normal(size=(10, 10))))
    for name, tensor in zip(("first", "second"), (other, net.end) if crossed else (net.end, other), strict=True):
        net.op("Identity", tensor, into=name)
    return net.model(*order)


@pytest.mark.parametrize(
    ("change", "found"),
    [
        ({"second": "Neg"}, ("output_scale", "second")),
        ({"second": "Abs"}, ("output_differs", "second")),
        ({"order": ("second", "first")}, ("output_order", "second")),
        ({"order": ("first",)}, ("output_differs", "second")),
        ({"crossed": True}, ("output_differs", "second")),
    ],
)
def test_an_output_that_is_not_the_answer_is_compared_too(model, data, change, found):
    result = dfonnx.gate(heads(model, **change), data[0], baseline=heads(model), min_agreement=0.9)
    assert (result.passed, found in failing(result), "'second'" in result.reason) == (False, True, True)


def angles(model):
    return then(model, "MatMul", np.random.default_rng(1).normal(size=(10, 3)))


@pytest.mark.parametrize("change", [("Add", 10.0), ("Mul", np.pi / 180)])
def test_angles_that_could_pass_for_classes_are_compared_by_value(model, data, change):
    result = dfonnx.gate(then(angles(model), *change), data[0], baseline=angles(model), min_agreement=0.9)
    assert (result.passed, kinds(result)) == (False, ["output_scale"])


def test_a_doubtful_task_decides_no_verdict(model, data):
    """The largest of the three numbers stays, and the others move."""
    net = graphs.Net.extending(angles(model))
    sound = net.model(net.op("Add", net.end, np.float32([100, 0, 0])))
    grid = np.float32(12), np.int8(0)
    coarse = then(then(sound, "QuantizeLinear", *grid), "DequantizeLinear", *grid)
    with pytest.raises(dfonnx.SettingsError, match="Set --task classification, or --task regression"):
        dfonnx.gate(coarse, data[0], baseline=sound, min_agreement=0.9, allow="constant")
    with pytest.raises(dfonnx.SettingsError, match="--max-flip-rate depends on what the outputs mean"):
        dfonnx.gate(sound, data[0], max_flip_rate=0.5)


def test_halved_scores_fail_though_ap_stays(tmp_path):
    pixels, masks = scenes.scenes(24)
    images, _ = scenes.write(tmp_path, pixels, masks)
    net = graphs.Net(("N", 3, scenes.SIDE, scenes.SIDE))
    boxes, scores = scenes.box_head(net, scenes.logits(net))
    halves = net.model(boxes, net.op("Mul", scores, np.float32(0.5), into="halves"))
    options = {"labels": scenes.coco(tmp_path, masks), "classes": scenes.NAMES[1:], "decoder": "boxes-scores"}
    result = dfonnx.gate(halves, images, baseline=scenes.detector(), max_ap_drop=0.02, **options)
    assert (result.checks[0].value, failing(result)) == (0, [("output_scale", "halves")])


def test_a_copy_must_give_the_baselines_values_unless_labels_judge_them(model, fashion):
    nudged = graphs.with_weight(model, "Conv", 1, lambda weights: np.multiply(weights[0], 0.8, out=weights[0]))
    unjudged = dfonnx.gate(nudged, fashion, baseline=model, min_agreement=0.9)
    judged = dfonnx.gate(nudged, fashion, baseline=model, max_accuracy_drop=0.02)
    assert (unjudged.checks[0].passed, kinds(unjudged)) == (True, ["output_differs"])
    assert (judged.passed, [each.kind for each in judged.findings]) == (True, ["output_differs"])


def test_labels_do_not_judge_a_class_of_which_they_have_no_image(model, fashion):
    rows = fashion[1] != 8
    net = graphs.Net.extending(model)
    no_bags = net.model(net.op("Min", net.end, np.float32([99] * 8 + [-2, 99])))
    result = dfonnx.gate(no_bags, (fashion[0][rows], fashion[1][rows]), baseline=model, max_accuracy_drop=0.02)
    assert (result.checks[0].passed, result.passed, "field 8" in result.reason) == (True, False, True)


def retrained(model):
    proto, chance = onnx.load(model), np.random.default_rng(0)
    for stored in proto.graph.initializer:
        values = onnx.numpy_helper.to_array(stored)
        if values.dtype == np.float32:
            moved = values * chance.normal(1, 0.03, values.shape).astype("f4")
            stored.CopyFrom(onnx.numpy_helper.from_array(moved, stored.name))
    return proto


def test_a_model_that_is_no_copy_is_not_failed_for_differing(model, fashion):
    dark = fashion[0][300:600] // 4
    dfonnx.adapt(model, dark, reference=(fashion[0][:300], fashion[1][:300]), to="adapted.onnx")
    for candidate in (retrained(model), graphs.quantized(model, "int8.onnx", fashion[0]), "adapted.onnx"):
        result = dfonnx.gate(candidate, fashion[0][:300], baseline=model, min_agreement=0.15)
        assert (result.passed, result.findings, result.warnings) == (True, [], [])
    assert result.outputs[0].noise_ratio > 1


def test_a_copy_is_known_after_rounding_and_folding(model):
    def fold(weights):
        weights *= np.linspace(-2, 3, len(weights), dtype="f4")[:, None, None, None]

    folded = model
    for number in range(3):
        folded = graphs.with_weight(folded, "Conv", number, fold)
    others = (halved(model), folded, retrained(model))
    assert [is_copy(load_model(each), load_model(model)) for each in others] == [True, True, False]


def test_a_quantizer_that_ruins_an_output_which_no_check_reads_fails(model, data):
    net = graphs.Net.extending(heads(model))
    grid = np.float32(0.01), np.int8(0)
    clipped = net.model("first", net.op("DequantizeLinear", net.op("QuantizeLinear", "second", *grid), *grid, into="q"))
    result = dfonnx.gate(clipped, data, baseline=heads(model), max_accuracy_drop=0.05)
    assert (result.checks[0].passed, [node for _, node in failing(result)]) == (True, ["q"])


@pytest.mark.slow
def test_a_fault_on_a_few_of_many_images_is_seen(model, fashion):
    scores = reference.run(model, fashion[0])
    ceiling = np.float32([99] * 3 + [np.quantile(scores[:, 3], 0.97)] + [99] * 6)
    net = graphs.Net.extending(model)
    spike = net.op("Cast", net.op("Greater", net.end, ceiling), to=onnx.TensorProto.FLOAT)
    spiking = net.model(net.op("Add", net.end, net.op("Mul", spike, np.float32(40))))
    for seed in range(5):
        result = dfonnx.gate(spiking, fashion[0], baseline=model, min_agreement=0.9, seed=seed)
        assert (result.checks[0].passed, result.passed) == (True, False)


def test_a_pruned_model_is_no_copy(model):
    def prune(weights):
        weights[np.abs(weights) < np.quantile(np.abs(weights), 0.2)] = 0

    assert not is_copy(load_model(graphs.with_weight(model, "Conv", 1, prune)), load_model(model))
