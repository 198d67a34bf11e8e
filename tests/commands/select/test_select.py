import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax
from scipy.stats import entropy

import dfonnx
from dfonnx.mutations.space import Space
from dfonnx.options.techniques import SELECTORS
from dfonnx.study.neighbours import directions, nearest
from tests import graphs, reference


def indices(result):
    return [each.index for each in result.selected]


@pytest.fixture(scope="module")
def known(fashion):
    return fashion[0][400:], fashion[1][400:]


@pytest.mark.parametrize("method", SELECTORS)
@pytest.mark.slow
def test_every_method_fills_the_budget_and_ignores_the_pools_labels(model, data, known, method):
    options = {"method": method, "reference": known, "budget": "15%"}
    result = dfonnx.select(model, data, **options)
    assert (result.method, len(set(indices(result)))) == (method, 30)
    assert indices(result) == indices(dfonnx.select(model, (data[0], data[1][::-1]), batch_size=9, **options))
    assert all(each.reason for each in result.selected)


@pytest.mark.parametrize(
    ("method", "score"),
    [
        ("gini", lambda p: 1 - (p**2).sum(axis=1)),
        ("entropy", lambda p: entropy(p, axis=1)),
        ("margin", lambda p: np.sort(p)[:, -2] - p.max(axis=1)),
    ],
)
def test_confidence_methods_and_the_evaluation_equal_numpy(model, data, method, score):
    probabilities = softmax(reference.run(model, data[0]).astype(float), axis=1)
    order, predicted = np.argsort(-score(probabilities)), probabilities.argmax(axis=1)
    result, wrong = dfonnx.select(model, data, method=method, budget=20), (predicted != data[1])[order]
    assert indices(result) == order[:20].tolist()
    assert result.evaluation.fault_detection_rate == wrong[:20].mean()
    assert result.evaluation.fault_types == len({(data[1][i], predicted[i]) for i in order[:20][wrong[:20]]})
    assert result.evaluation.apfd == pytest.approx(
        1 - (1 + np.flatnonzero(wrong)).sum() / (wrong.sum() * 200) + 1 / 400
    )


def test_fvs_is_the_papers_score(model, data):
    pool = Space("paper", ["basic"], seed=5).random(np.arange(200)).render(data[0])
    clean, moved = (reference.run(model, each, reference.relus(model))[-1] for each in (data[0], pool))
    distances = np.square(clean - moved).mean(axis=(2, 3))
    scores = distances[:, np.argsort(-distances.mean(axis=0))[:5]].mean(axis=1)
    assert indices(dfonnx.select(model, pool, method="fvs", originals=data[0])) == np.argsort(-scores)[:20].tolist()


def test_the_default_finds_faults_cheaply_and_knows_that_mirroring_is_unsafe(model, fashion):
    result = dfonnx.select(model, fashion)
    assert result.evaluation.fault_detection_rate > 4 * result.evaluation.pool_error_rate
    everything = dfonnx.select(model, fashion, budget="100%")  # which mutates every input
    assert (result.forward_passes <= 6 * 1000, everything.forward_passes >= 13 * 1000) == (True, True)
    assert len(set(indices(result)) & set(indices(everything)[:100])) >= 98
    assert "mirror" not in result.safe_operators  # the shoes all face one way
    symmetric = graphs.with_weight(graphs.classifier(), "Conv", 0, lambda w: w.__iadd__(w[..., ::-1].copy()))
    symmetric = graphs.with_weight(symmetric, "Conv", 1, lambda w: w.__iadd__(w[..., ::-1].copy()))
    assert "mirror" in dfonnx.select(symmetric, graphs.images(200)).safe_operators


def test_a_later_round_mutates_what_the_earlier_one_left(model, data):
    first = dfonnx.select(model, data, budget="60%", out="one")
    second = dfonnx.select(model, data, budget=10, exclude="one")
    scores = {each.index: each.score for each in dfonnx.select(model, data, budget="100%").selected}
    assert set(indices(first)).isdisjoint(indices(second))
    assert [each.score for each in second.selected] == pytest.approx([scores[index] for index in indices(second)])


def test_a_model_that_is_sure_of_everything_is_ranked_by_its_mutants(model, data):
    sure = graphs.with_weight(model, "Gemm", 0, lambda weights: weights.__imul__(1e6))
    assert all("changes under" in each.reason for each in dfonnx.select(sure, data, budget=5).selected)


def test_learned_gives_probabilities_or_falls_back(model, fashion, known):
    result = dfonnx.select(model, fashion, limit=400, reference=known, budget="100%")
    assert result.method == "learned"
    assert np.mean([each.error_probability for each in result.selected]) == pytest.approx(
        1 - result.clean_accuracy, abs=0.03
    )
    result = dfonnx.select(model, fashion, limit=50, reference=(known[0][:40], known[1][:40]))
    assert (result.method, "too few to learn from" in result.warnings[0]) == ("ensemble", True)


def test_diverse_skips_duplicates(model, data):
    pool = np.repeat(data[0], 3, axis=0)
    plain, diverse = (
        {index // 3 for index in indices(dfonnx.select(model, pool, budget=30, diverse=d))} for d in (False, True)
    )
    assert len(plain) < 15
    assert len(diverse) == 30


@pytest.mark.parametrize(("outputs", "threshold"), [(1, 0.3), (4, 0.5)])
def test_confidence_is_the_distance_from_the_threshold(outputs, threshold):
    model, pixels = graphs.classifier(outputs=outputs, last="Sigmoid"), graphs.images(50)
    scores = reference.run(model, pixels).astype(float)
    distances = np.abs(np.log(scores / (1 - scores) * (1 - threshold) / threshold)).min(axis=1)
    assert (
        indices(dfonnx.select(model, pixels, method="gini", threshold=threshold)) == np.argsort(distances)[:5].tolist()
    )
    assert len(dfonnx.select(model, pixels, threshold=threshold, diverse=True).selected) == 5


def test_a_regression_is_ranked_by_instability():
    pixels = graphs.images(10)
    pixels[:7] = 0  # no photometric operator changes a black image
    assert sorted(indices(dfonnx.select(graphs.classifier(outputs=1), pixels, budget=3))) == [7, 8, 9]


def test_the_second_round(model, data):
    Path("pool").mkdir()
    for index, image in enumerate(data[0]):
        Image.fromarray(image[..., 0]).save(f"pool/={index}.png")
    names = list("abcdefghij")
    first = dfonnx.select(model, "pool", budget=60, audit=30, classes=names, out="one", copy_to="copies")
    assert sorted(path.name for path in Path("copies").iterdir()) == sorted(each.id for each in first.selected)
    rows = list(csv.DictReader(Path("one/selected.csv").read_text().splitlines()))
    assert {row["label"] for row in rows} == {""}
    for row in rows:
        row["label"] = names[data[1][int(row["file"].removeprefix("'=").removesuffix(".png"))]]
    with Path("one/selected.csv").open("w") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])

    second = dfonnx.select(model, "pool", labels="one/selected.csv", exclude="one", classes=names, audit=15)
    assert set(indices(first)).isdisjoint(indices(second))
    audited = [row["label"] == row["predicted"] for row in rows if row["audit"] == "yes"]
    assert (second.pool_accuracy.value, second.pool_accuracy.count) == (np.mean(audited), 30)
    with pytest.raises(dfonnx.SettingsError, match="has been edited"):
        dfonnx.select(model, "pool", out="one")


def test_neighbours_equal_an_exact_search():
    points = directions(np.random.default_rng(0).normal(size=(300, 8)).astype("f4"))
    assert np.array_equal(nearest(points, 5), np.argsort(-points @ points.T)[:, 1:6])
