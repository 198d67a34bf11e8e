"""Adequacy beside mutants that are made with NumPy and run whole in plain ONNX Runtime."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from scipy import sparse

import dfonnx
from dfonnx.commands.adequacy.killing import fewest_tests, find_tests, measure_kills
from dfonnx.commands.adequacy.mutants import ModelMutant, Mutator
from dfonnx.commands.adequacy.options import AdequacySettings
from dfonnx.options.techniques import MODEL_OPERATORS
from dfonnx.study.opening import open_study
from tests import graphs, reference, scenes, tiny_transformers

IMAGES = graphs.images(60)
MAPS, CLASSES = 4, 3


def damaged(weight, bias, mutant):
    weight, bias, own = weight.copy(), bias.copy(), mutant.channel
    if mutant.operator == "GF":
        weight[own] *= mutant.chance().normal(1, 0.5, weight[own].shape)
    elif mutant.operator == "WS":
        weight[own].flat = mutant.chance().permutation(weight[own].ravel())
    elif mutant.operator == "NS":
        for values in (weight, bias):
            values[[own, mutant.partner]] = values[[mutant.partner, own]]
    elif own is not None:
        for values in (weight, bias):
            values[own] *= {"NEB": 0, "NAI": -1}[mutant.operator]
    return weight, bias


def residual(mutant=None, form="folded", batch="N"):
    """A stem and a residual block, whose two convolutions share their weights. Every form computes the same."""
    net, chance = graphs.Net((batch, 1, 8, 8)), np.random.default_rng(1)
    stem, shared = ((chance.normal(0, 0.4, (MAPS, each, 3, 3)), chance.normal(0, 0.1, MAPS)) for each in (1, MAPS))
    gain, mean, stored = np.array([0.5, 2, -1, 3]), np.array([0.3, -0.2, 0.1, 0.4]), {}

    def const(values):
        return stored.get(key := (values.shape, values.tobytes())) or stored.setdefault(key, net.const(values))

    def convolve(x, weight, bias):
        if form == "folded":
            return net.op("Conv", x, const(weight), const(bias), pads=[1] * 4)
        if form == "add":
            return net.op("Add", const(bias.reshape(-1, 1, 1)), net.op("Conv", x, const(weight), pads=[1] * 4))
        x = net.op("Conv", x, net.op("Identity", const(weight / gain.reshape(-1, 1, 1, 1))), pads=[1] * 4)
        numbers = (gain, bias + gain * mean, mean, np.ones(MAPS))
        return net.op("BatchNormalization", x, *map(const, numbers), epsilon=0.0)

    def layer(index, x, numbers, skip=None):
        operator = mutant.operator if mutant and mutant.layer.index == index else None
        numbers, activated = damaged(*numbers, mutant) if operator else numbers, operator != "AFR"
        for _ in range({"LD": 0, "LA": 2}.get(operator, 1)):
            x = convolve(x, *numbers)
            x = net.op("Relu", x) if activated and not skip else x
        x = net.op("Add", x, skip) if skip else x
        return net.op("Relu", x) if activated and skip else x

    first = layer(0, net.op("Sub", "x", np.array(0.3)), stem)
    last = layer(2, layer(1, first, shared), shared, first)
    pooled = net.op("Reshape", net.op("GlobalMaxPool", last), np.array([-1 if batch == "N" else batch, MAPS]))
    return net.model(net.op("Gemm", pooled, np.eye(MAPS, CLASSES), -CENTRE))


CENTRE = np.zeros(CLASSES)
CENTRE = np.median(reference.run(residual(), IMAGES), axis=0)  # so that every class is predicted
ANSWERS = reference.run(residual(), IMAGES).argmax(axis=1)
LABELS = np.where(np.arange(len(IMAGES)) % 10, ANSWERS, (ANSWERS + 1) % CLASSES)


def mutator_of(model, **options):
    with open_study("adequacy", model, None, AdequacySettings(**options)) as study:
        return Mutator(study.subject)


def outputs_of(mutator, mutants, pixels=IMAGES):
    proto, names = mutator.graph(mutants)
    del proto.graph.output[:]
    return reference.run(proto, pixels, [own[0] for own in names])


@pytest.fixture(scope="module")
def whole():
    """Every mutant, and its logits as a model of its own."""
    mutants = mutator_of(residual()).draw(list(MODEL_OPERATORS), 1000, 0)
    return mutants, np.array([reference.run(residual(each), IMAGES) for each in mutants])


@pytest.mark.parametrize("form", ["folded", "add", "batch norm"])
def test_a_mutant_is_the_same_however_the_model_was_exported(whole, form):
    mutator = mutator_of(residual(form=form))
    mutants = mutator.draw(list(MODEL_OPERATORS), 1000, 0)
    assert len(mutants) == mutator.count(list(MODEL_OPERATORS)) == 5 * 3 * MAPS + 2 + 2 + 3
    np.testing.assert_allclose(outputs_of(mutator, mutants), whole[1], atol=2e-4)


def test_what_comes_before_an_edit_runs_once(whole):
    late = [each for each in whole[0] if each.layer.index == 2 and each.channel is not None]
    proto, _ = mutator_of(residual()).graph(late)
    assert sum(node.op_type == "Conv" for node in proto.graph.node) == 2 + len(late)


@pytest.mark.parametrize("options", [{}, {"batch": 7}], ids=["any batch", "fixed batch"])
@pytest.mark.slow
def test_the_score_and_survivors_match_a_brute_force_count(whole, options):
    mutants, logits = whole
    kills = (logits.argmax(axis=2) != LABELS) & (ANSWERS == LABELS)
    killed = np.stack([kills[:, label == LABELS].any(axis=1) for label in range(CLASSES)], axis=1)
    result = dfonnx.adequacy(residual(**options), (IMAGES, LABELS), threads=2)
    assert 0.2 < result.score == killed.mean() < 1
    assert (result.mutants, result.tests) == (len(mutants), 54)
    assert [(each.operator, each.layer_index, each.channel) for each in result.survivors] == [
        (each.operator, each.layer.index, each.channel) for each in itertools.compress(mutants, ~killed.any(axis=1))
    ]
    assert [each.survivors for each in result.classes] == (~killed).sum(axis=0).tolist()
    in_last = [each.layer.index == 2 for each in mutants]
    assert result.layers[2].survivors_by_class == (~killed[in_last]).sum(axis=0).tolist()
    rows = [each.index for each in result.subset]
    assert result.subset_is_smallest
    assert dfonnx.adequacy(residual(), (IMAGES[rows], LABELS[rows])).score == result.score


def test_adding_tests_never_lowers_the_score():
    order = np.argsort(LABELS, kind="stable")  # so that the first sets lack classes
    scores = [dfonnx.adequacy(residual(), (IMAGES[order], LABELS[order]), mutants=16, limit=n) for n in (5, 25, 60)]
    assert scores[0].score < scores[1].score < scores[2].score
    assert list(scores[0].operators) == list(MODEL_OPERATORS)


def test_the_reference_alone_decides_which_mutants_are_discarded(whole):
    errors = (whole[1].argmax(axis=2) != LABELS)[:, 30:][:, (ANSWERS == LABELS)[30:]].mean(axis=1)
    result = dfonnx.adequacy(residual(), (IMAGES[:30], LABELS[:30]), reference=(IMAGES[30:], LABELS[30:]))
    assert [each.reference_error for each in result.discarded] == pytest.approx(errors[errors > 0.2])
    assert 0 < result.mutants == (errors <= 0.2).sum() < len(errors)


def test_the_subset_is_the_smallest_where_a_greedy_one_is_not():
    traps = np.array([[1, 1, 0, 1, 1, 0], [1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1]], bool)
    for kills in (traps, *(np.random.default_rng(0).random((5, 9, 12)) < 0.25)):
        subsets = (rows for size in range(10) for rows in itertools.combinations(range(len(kills)), size))
        fewest = next(rows for rows in subsets if (kills[list(rows)].any(axis=0) == kills.any(axis=0)).all())
        rows, proved = fewest_tests(sparse.csr_array(kills))
        assert (len(rows), proved, kills[rows].any(axis=0).tolist()) == (len(fewest), True, kills.any(axis=0).tolist())


def maps_under(mutator, operator, layer, channel, pixels=IMAGES):
    """The layer's own maps, before and after one mutant."""
    mutant = ModelMutant(operator, layer, channel, 0)
    mutator.outputs = [layer.tap.tensor]
    (after,) = outputs_of(mutator, [mutant], pixels)
    return reference.run(mutator.wiring.proto, pixels, [layer.tap.tensor])[0].astype(float), after.astype(float), mutant


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_quantized_weights_are_edited_about_their_zero_point(tmp_path, form):
    path = graphs.quantized(graphs.classifier(), tmp_path / "int8.onnx", IMAGES, form)
    mutator = mutator_of(path)
    before, after, _ = maps_under(mutator, "NEB", mutator.layers[1], 2)
    before[:, 2] = 0
    np.testing.assert_allclose(after, before, atol=1e-6)
    before, after, mutant = maps_under(mutator, "NS", mutator.layers[1], 2)
    np.testing.assert_allclose(after[:, [2, mutant.partner]], before[:, [mutant.partner, 2]], atol=1e-6)
    with open_study("adequacy", path, IMAGES, AdequacySettings()) as study:
        mutator, tests = Mutator(study.subject), find_tests(study, study.data, None)
        mutants = mutator.draw(list(MODEL_OPERATORS), 5, 0)
        kills = measure_kills(study, mutator, mutants, [tests])[0].toarray()
    parts = np.split(IMAGES[:6], 6) if form == "dynamic" else [IMAGES]  # there, batch mates change an answer
    for mutant, column in zip(mutants, kills.T, strict=True):
        answers = np.concatenate([reference.run(mutator.graph([mutant])[0], each) for each in parts]).argmax(axis=1)
        assert column[: len(answers)].tolist() == (answers != tests.expected[: len(answers)]).tolist()
    assert sorted(each.operator for each in mutants) == ["GF", "NAI", "NEB", "NS", "WS"]


def test_a_swap_takes_each_maps_own_scale_along():
    net = graphs.Net()
    codes = net.const(net.chance.integers(0, 255, (3, 1, 3, 3)), "u1")
    weight = net.op("DequantizeLinear", codes, np.array([0.01, 0.02, 0.04]), net.const([100, 130, 160], "u1"), axis=0)
    mutator = mutator_of(net.model(net.head(net.op("Conv", "x", weight), 3)))
    before, after, mutant = maps_under(mutator, "NS", mutator.layers[0], 0)
    np.testing.assert_allclose(after[:, [0, mutant.partner]], before[:, [mutant.partner, 0]], atol=1e-5)
    assert not maps_under(mutator, "NEB", mutator.layers[0], 2)[1][:, 2].any()


def test_a_grouped_transposed_convolution_has_its_maps_on_another_axis():
    net = graphs.Net()
    x = net.op("ConvTranspose", net.conv("x", 1, 4), net.random(4, 3, 3, 3), net.random(6), group=2)
    mutator = mutator_of(net.model(net.head(x, 6)))
    before, after, _ = maps_under(mutator, "NAI", mutator.layers[1], 4)
    before[:, 4] *= -1
    np.testing.assert_allclose(after, before, atol=1e-5)


def test_an_activation_in_pieces_is_removed_and_the_norm_after_it_stays():
    def build(activated):
        net = graphs.Net()
        x = net.conv("x", 1, 4)
        x = net.op("Mul", x, net.op("Sigmoid", x)) if activated else x
        x = net.op("BatchNormalization", x, *(np.linspace(0.5, 2, 4) + each for each in range(4)))
        return net.model(net.head(x, 4))

    mutator = mutator_of(build(True))
    (after,) = outputs_of(mutator, mutator.draw(["AFR"], 5, 0))
    np.testing.assert_allclose(after, reference.run(build(False), IMAGES), atol=1e-5)


def test_a_branch_that_reads_the_damaged_maps_from_outside_sees_the_damage():
    net = graphs.Net()
    maps = net.op("Relu", net.conv("x", 1, 4))
    arms = {
        name: helper.make_graph([helper.make_node(op, [maps], [name])], name, [], [graphs.value(name)])
        for name, op in (("then_branch", "Neg"), ("else_branch", "Abs"))
    }
    chosen = net.op("If", net.const(True), **arms)
    mutator = mutator_of(net.model(net.op("Flatten", net.op("GlobalAveragePool", chosen))))
    (after,) = outputs_of(mutator, [ModelMutant("NEB", mutator.layers[0], 1, 0)])
    assert after.any(axis=0).tolist() == [True, False, True, True]


def test_a_transformers_heads_and_channels_are_damaged_as_maps():
    pixels, mutator = tiny_transformers.images(), mutator_of(tiny_transformers.classifier())
    for layer in ({each.kind: each for each in mutator.layers}[kind] for kind in ("block", "head")):
        before, after, _ = maps_under(mutator, "NAI", layer, 1, pixels)
        before, after = (
            each.reshape(layer.tap.view or each.shape).transpose(layer.tap.axes) for each in (before, after)
        )
        before[:, 1] *= -1
        np.testing.assert_allclose(after, before, atol=1e-5)


def test_a_regression_kills_a_mutant_that_moves_it_beyond_the_tolerance(whole):
    moved = np.abs(whole[1] - reference.run(residual(), IMAGES)).max(axis=(1, 2)) > 1
    result = dfonnx.adequacy(residual(), IMAGES, task="regression", tolerance=1)
    assert (result.score, result.classes) == (moved.mean(), [])
    assert 0 < result.score < 1


def test_a_segmenter_is_judged_by_its_masks():
    result = dfonnx.adequacy(scenes.segmenter(), scenes.scenes(4)[0], model_operators="NEB,AFR")
    assert (result.task, result.score > 0, result.classes) == ("segmentation", True, [])
    assert any("No layer allows AFR" in each for each in result.warnings)


def test_refusals_name_their_remedy():
    with pytest.raises(dfonnx.DataError, match=r"gets no image .* right"):
        dfonnx.adequacy(residual(), (IMAGES, (ANSWERS + 1) % CLASSES))
    with pytest.raises(dfonnx.ModelError, match="--model-operators"):
        dfonnx.adequacy(graphs.classifier(), IMAGES, model_operators="LD")
    with pytest.raises(dfonnx.ModelError, match="is a function"):
        dfonnx.adequacy(lambda batch: batch.reshape(len(batch), -1)[:, :5], IMAGES, scale=1)


def test_a_random_model_gets_no_score():
    net = graphs.Net()
    scores = net.head(net.body(), 6, CLASSES)
    with pytest.raises(dfonnx.ModelError, match="chance would pass for damage"):
        dfonnx.adequacy(net.model(net.op("Add", scores, net.op("RandomNormalLike", scores))), IMAGES)


def test_the_summary_says_what_missing_classes_cost():
    dfonnx.adequacy(residual(), IMAGES[:1], mutants=4, out="run")
    assert (
        "2 of the 3 classes have no such image, so the score cannot exceed 33.3%" in Path("run/report.html").read_text()
    )
