"""The embedding task, against plain ONNX Runtime, NumPy and SciPy."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import cdist
from scipy.stats import quantile_test

import dfonnx
from dfonnx.measures import neighbours
from tests import broken, graphs, reference

PIXELS = broken.PIXELS[:60]
RAW = broken.Subject(24, {"task": "embedding"}).build()


def ending(change, model=RAW):
    net = graphs.Net.extending(model)
    ends = change(net, net.end)
    return net.model(*([ends] if isinstance(ends, str) else ends))


UNIT = ending(lambda net, end: net.op("LpNormalization", end))
WORSE = graphs.with_weight(UNIT, "Conv", 1, lambda weights: np.multiply(weights, 0.9, out=weights))


def cosines(first, second):
    return 1 - np.diag(cdist(first, second, "cosine"))


def nearest(model, count):
    vectors = reference.run(model, PIXELS)
    return np.argsort(cdist(vectors, vectors, "cosine"), axis=1)[:, 1 : 1 + count]


LABELS = 7000 + 1000 * reference.run(UNIT, PIXELS)[:, :4].argmax(axis=1)


def hugging_face(net, end):
    tokens = net.op("Reshape", net.op("Concat", end, net.op("Neg", end), axis=1), [0, 2, -1], into="last_hidden_state")
    return tokens, net.op("Identity", end, into="pooler_output")


def test_it_is_inferred_only_where_that_is_safe():
    positive = ending(lambda net, end: net.op("Div", top := net.op("Relu", end), net.op("ReduceL2", top, axes=[1])))
    sure = ending(lambda net, end: net.op("Softmax", net.op("Mul", end, np.float32(1e4))))
    with_logits = ending(lambda net, end: [*hugging_face(net, end), net.op("Neg", end, into="logits")])
    models = (UNIT, positive, ending(hugging_face), sure, with_logits)
    assert [dfonnx.inspect(each).task == "embedding" for each in models] == [True, True, True, False, False]
    assert dfonnx.inspect(ending(hugging_face)).outputs == ["pooler_output"]
    assert dfonnx.inspect(ending(hugging_face), tolerance=0.1).task == "tensor"


def test_a_long_row_is_not_taken_for_classes_in_silence():
    with pytest.raises(dfonnx.SettingsError, match="--task embedding"):
        dfonnx.gate(RAW, PIXELS, max_flip_rate=0.9)
    with pytest.raises(dfonnx.SettingsError, match="--task embedding"):
        dfonnx.gate(RAW, PIXELS, baseline=RAW, min_cosine=0.9)


def test_the_checks_against_a_baseline_measure_rightly():
    cosine = np.percentile(cosines(*(reference.run(each, PIXELS) for each in (UNIT, WORSE))), 1)
    overlap = np.mean([len({*a} & {*b}) / 10 for a, b in zip(nearest(UNIT, 10), nearest(WORSE, 10), strict=True)])
    for slack in (-1e-3, 1e-3):
        limits = {"min_cosine": cosine + slack, "min_neighbour_overlap": overlap + slack}
        checks = dfonnx.gate(WORSE, PIXELS, baseline=RAW, out="gate", **limits).checks[:2]
        assert [each.value for each in checks] == pytest.approx([cosine, overlap], abs=1e-5)
        assert [each.passed for each in checks] == [slack < 0] * 2
    likeness = dfonnx.compare(UNIT, WORSE, (PIXELS, LABELS), threshold=0.99, out="compare").likeness
    assert likeness == pytest.approx({"cosine": cosine, "neighbour_overlap": overlap}, abs=1e-5)
    with pytest.raises(dfonnx.DataError, match="at least 20 distinct"):
        dfonnx.gate(WORSE, PIXELS[:11].repeat(3, axis=0), baseline=UNIT, min_neighbour_overlap=0.5)


@pytest.mark.parametrize("count", [40, 367, 368, 2000])
def test_the_cosines_interval_is_that_of_order_statistics(count):
    angles = np.random.default_rng(0).uniform(0, 1, count)
    mine, theirs = np.stack([np.cos(angles), np.sin(angles)], axis=1), np.tile([1.0, 0], (count, 1))
    rate = neighbours.low_cosine(None, mine, theirs, np.arange(count)).rate
    low, high = quantile_test(np.cos(angles), p=0.01).confidence_interval()
    assert [rate.low, rate.high] == pytest.approx([np.nan_to_num(low, nan=-1), high])


def test_accuracy_is_leave_one_out_in_every_command(monkeypatch):
    monkeypatch.setattr("dfonnx.tasks.embedding.vectors.BLOCK", 500)
    labels = np.concatenate([[5], LABELS[1:]])  # the first has no partner
    hits = (labels[nearest(UNIT, 1)[:, 0]] == labels)[1:]
    data, options = (PIXELS, labels), {"batch_size": 7, "out": "run"}
    assert 0.3 < hits.mean() < 1
    gated = dfonnx.gate(UNIT, data, min_accuracy=0.3, **options)
    assert (gated.checks[0].value, gated.passed) == (hits.mean(), True)
    assert any("1 of the 60 labelled images" in each for each in gated.warnings)
    scanned = dfonnx.scan(UNIT, data, impact=2, **options)
    assert (scanned.accuracy.clean, scanned.operators["blur"].accuracy) == (hits.mean(), None)
    assert dfonnx.coverage(UNIT, data, **options).clean_accuracy == hits.mean()
    assert dfonnx.init(UNIT, data, scale=1 / 255, mean=0, std=1).accuracy == hits.mean()
    selection = dfonnx.select(UNIT, data, budget=20, diverse=True, **options)
    wrong = 1 + np.flatnonzero(~hits)
    assert selection.evaluation.faults == sum(each.index in wrong for each in selection.selected)
    assert [selection.class_names[each.label] for each in selection.selected] == [
        str(labels[each.index]) for each in selection.selected
    ]


def test_labels_that_the_neighbours_do_not_follow_fail_a_gate():
    result = dfonnx.gate(UNIT, (PIXELS, np.arange(60) // 3), min_accuracy=1e-3)
    assert "chance_accuracy" in [each.name for each in result.checks if not each.passed]


@pytest.mark.parametrize("baseline", [None, WORSE])
def test_failures_lie_under_the_threshold_and_replay(baseline, run):
    pairs = cosines(*(reference.run(each, PIXELS) for each in (UNIT, WORSE)))
    threshold = float(np.median(pairs)) if baseline else 0.8
    failures = dfonnx.fuzz(UNIT, PIXELS, baseline=baseline, threshold=threshold, out="run").failures
    mutants = np.stack([np.atleast_3d(Image.open(Path("run", each.image))) for each in failures])
    sources = PIXELS[[each.index for each in failures]]
    wanted = reference.run(baseline, mutants) if baseline else reference.run(UNIT, sources)
    assert (cosines(reference.run(UNIT, mutants), wanted) < threshold).all()
    assert dfonnx.replay(UNIT, "run", out="replay").still_failing == len(failures) > 0
    assert dfonnx.replay(baseline or UNIT, "run", threshold=None if baseline else 0.01).still_failing < len(failures)
    assert run("report", "run").returncode == 0


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda net, end: net.op("Mul", end, np.float32(0)), "zero_embeddings"),
        (lambda net, end: net.op("Relu", net.op("Sub", end, np.float32(5))), "zero_embeddings"),
        (lambda net, end: net.op("Add", end, np.float32(1e4)), "collapsed_embeddings"),
    ],
)
def test_an_embedding_without_a_direction_of_its_own_passes_no_gate(change, fault):
    bad = ending(change)
    result = dfonnx.gate(bad, PIXELS, task="embedding", max_flip_rate=0.99)
    assert fault in [each.name for each in result.checks if not each.passed]
    with pytest.raises(dfonnx.ModelError, match="is broken"):
        dfonnx.gate(bad, PIXELS, task="embedding", baseline=bad, min_cosine=0.9)


def test_requantize_mends_an_embedder():
    clipped = graphs.quantized(RAW, "int8.onnx", PIXELS, factor=255)
    result = dfonnx.requantize(RAW, clipped, (PIXELS, LABELS), task="embedding", to="mended.onnx")
    before, after = (
        cosines(*(reference.run(each, PIXELS) for each in (RAW, file))) for file in (clipped, "mended.onnx")
    )
    assert (result.helped, np.median(before) < 0.9 < np.median(after)) == (True, True)


def test_what_needs_classes_or_training_refuses():
    with pytest.raises(dfonnx.SettingsError, match="class scores"):
        dfonnx.select(UNIT, PIXELS, method="gini")
    with pytest.raises(dfonnx.SettingsError, match="class scores"):
        dfonnx.gate(UNIT, (PIXELS, LABELS), min_recall=0.5)


def test_an_image_alone_with_its_label_is_in_no_rate_of_a_selection():
    labels = np.minimum(np.arange(60), 40 + np.arange(60) % 2)
    right = (labels[nearest(UNIT, 1)[:, 0]] == labels)[40:]
    result = dfonnx.select(UNIT, (PIXELS, labels), budget=60, audit=60)
    assert (result.pool_accuracy.value, result.pool_accuracy.count) == (pytest.approx(right.mean()), 20)
