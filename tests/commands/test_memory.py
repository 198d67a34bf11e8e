"""Memory stays within --max-memory, and grows little with the pool however many classes there are."""

import tracemalloc

import numpy as np
import onnxruntime
import pytest
from scipy.special import entr, softmax

import dfonnx
from dfonnx.study.probabilities import condense
from tests import broken, graphs, scenes

pytestmark = pytest.mark.slow

MANY = graphs.classifier(outputs=21_000)


def traced(call):
    """The call's result, and the most bytes that Python and NumPy held during it."""
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("threads", [1, 4])
def test_compare_stays_within_max_memory(model, fashion, threads):
    other = graphs.with_weight(model, "Conv", 1, lambda weights: weights[3].fill(0))
    free = dfonnx.compare(model, other, fashion)
    bounded, peak = traced(lambda: dfonnx.compare(model, other, fashion, max_memory="8MB", threads=threads))
    assert peak < 8 << 20
    assert (bounded.origin.node, bounded.agreement) == (free.origin.node, free.agreement)
    assert [each.sqnr_db for each in bounded.maps] == pytest.approx([each.sqnr_db for each in free.maps])


@pytest.mark.parametrize("task", ["image", "depth", "keypoints"])
def test_a_gate_keeps_no_outputs_of_the_images_behind_it(task):
    model, pixels = broken.SUBJECTS[task].build(), scenes.scenes(1500)[0]

    def peak(count):
        return traced(lambda: dfonnx.gate(model, pixels[:count], baseline=model, task=task, threads=1, batch_size=8))[1]

    peak(20)
    assert (peak(1500) - peak(1100)) / 400 < 6000  # one image's outputs from both models take 8,000 or more


@pytest.mark.parametrize("method", ["gini", "ensemble"])
def test_select_keeps_a_small_record_an_input(method):
    def peak(count):
        pool = graphs.images(count)
        return traced(lambda: dfonnx.select(MANY, pool, method=method, threads=1, batch_size=16))[1]

    peak(20)  # loads what is loaded once
    assert (peak(450) - peak(250)) / 200 < 5000


@pytest.mark.parametrize(
    ("method", "score"),
    [
        ("gini", lambda p: 1 - (p**2).sum(axis=1)),
        ("entropy", lambda p: entr(p).sum(axis=1)),
        ("margin", lambda p: 1 - np.diff(np.sort(p)[:, -2:])[:, 0]),
    ],
)
def test_confidence_scores_of_many_classes_are_exact(method, score):
    pixels = graphs.images(30)
    session = onnxruntime.InferenceSession(MANY.SerializeToString())
    logits = session.run(None, {"x": pixels.transpose(0, 3, 1, 2).astype("f4") / 255})[0]
    expected = score(softmax(logits.astype(float), axis=1))
    selected = dfonnx.select(MANY, pixels, method=method, budget=10).selected
    assert [each.score for each in selected] == pytest.approx([expected[each.index] for each in selected], rel=1e-4)


def test_the_likeliest_classes_stand_in_for_all():
    chance = np.random.default_rng(0)
    whole = softmax(8 * chance.normal(size=3000) + 2 * chance.normal(size=(300, 3000)), axis=1)
    kept, near = condense(whole), chance.integers(0, 300, (300, 10))
    predicted = whole.argmax(axis=1)
    smoothed = (whole + whole[near].mean(axis=1)) / 2
    np.testing.assert_array_equal(kept.predicted, predicted)
    np.testing.assert_allclose(kept.given_to(predicted, near), whole[near, predicted[:, None]], atol=1e-5)
    np.testing.assert_allclose(kept.smoothed_impurity(near), 1 - (smoothed**2).sum(axis=1), atol=1e-5)
    assert len(dfonnx.select(MANY, graphs.images(30), method="nns", diverse=True, budget=8).selected) == 8
