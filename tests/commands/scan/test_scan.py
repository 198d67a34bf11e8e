import numpy as np
import onnx
import pytest
from scipy.special import log_softmax

import dfonnx
from dfonnx.mutations.space import Space
from tests import graphs, reference


def mutants(pixels, bounds="paper", draw=0):
    drawn = Space(bounds, ["basic"]).random(np.arange(len(pixels)), draw)
    return np.stack([reference.mutate(image, *row[:8]) for image, row in zip(pixels, drawn.rows, strict=True)])


@pytest.mark.parametrize("bounds", ["paper", "mild"])
def test_scores_equal_plain_onnx_runtime_and_numpy(model, data, bounds):
    result, taps = dfonnx.scan(model, data, mutants=2, bounds=bounds), reference.relus(model)
    both = np.concatenate([mutants(data[0], bounds, draw) for draw in range(2)])
    clean, moved = (reference.run(model, each, taps) for each in (np.concatenate([data[0]] * 2), both))
    fvs = np.concatenate(
        [np.square(a.astype(float) - b).mean(axis=(0, 2, 3)) for a, b in zip(clean, moved, strict=True)]
    )
    variance = np.concatenate([maps.astype(float).var(axis=(0, 2, 3)) for maps in clean])
    np.testing.assert_allclose(reference.scores(result), fvs, rtol=1e-4)
    np.testing.assert_allclose(reference.scores(result, "relative"), fvs / variance, rtol=1e-4)
    assert [each.fvs for each in result.maps] == sorted(reference.scores(result), reverse=True)


def test_rates_and_blame_by_operator(model, data):
    (pixels, labels), result = data, dfonnx.scan(model, data)
    drawn = Space("paper", ["basic"]).random(np.arange(200))
    names = np.array([drawn.operators(row)[0] for row in range(200)])
    before, after = (reference.run(model, each).argmax(axis=1) for each in (pixels, mutants(pixels)))
    assert (result.flip_rate, result.accuracy.clean) == (np.mean(before != after), np.mean(before == labels))
    for name, score in result.operators.items():
        assert (score.flip_rate, score.accuracy) == (
            np.mean((before != after)[names == name]),
            np.mean((after == labels)[names == name]),
        )
        assert sum(each.mutants for each in score.severities) == score.mutants == (names == name).sum()
    clean, moved = (reference.run(model, each, reference.relus(model))[0] for each in (pixels, mutants(pixels)))
    harm = {name: np.square(clean - moved)[names == name].mean(axis=(0, 2, 3)) for name in result.operators}
    assert list(reference.scores(result, "worst_operator")[:16]) == [
        max(harm, key=lambda name: harm[name][c]) for c in range(16)
    ]


def test_a_dead_map_scores_zero_and_is_flagged(model, data):
    silenced = graphs.with_weight(model, "Conv", 1, lambda weights: weights[3].fill(0))
    assert [(m.layer_index, m.channel, m.relative) for m in dfonnx.scan(silenced, data).maps if m.dead] == [(1, 3, 0)]


def test_nan_counts_as_a_failure_and_poisons_nothing():
    net, pixels = graphs.Net(), graphs.images(40)
    root = net.op("Sqrt", net.op("Sub", net.op("GlobalAveragePool", "x"), 0.25))  # NaN for a dark image
    features = net.conv(net.op("Mul", "x", root), 1, 4)
    model = net.model(net.op("Flatten", net.op("GlobalAveragePool", features)))
    result, dark = dfonnx.scan(model, pixels, out="run"), np.mean(pixels.mean(axis=(1, 2, 3)) < 255 / 4)
    assert result.flip_rate >= dark > 0
    assert result.non_finite > 0
    assert (reference.scores(result, "relative") > 0).all()
    assert "NaN" in " ".join(result.warnings)


def test_impact_equals_putting_one_map_back_by_hand(model, data):
    result = dfonnx.scan(model, data, impact=3, rank="impact", layers="1")
    tap, moved = reference.relus(model)[1], mutants(data[0])
    onnx.utils.extract_model(str(model), "tail.onnx", [tap], ["logits"])
    before = reference.run(model, data[0]).argmax(axis=1)
    flipped = before != reference.run(model, moved).argmax(axis=1)

    def support(maps):
        return log_softmax(reference.run("tail.onnx", 255 * maps.transpose(0, 2, 3, 1)), axis=1)[
            flipped, before[flipped]
        ].sum()

    (clean,), (broken,) = (reference.run(model, each, [tap]) for each in (data[0], moved))
    for each in result.maps[:3]:
        mended = np.where(np.arange(32)[:, None, None] == each.channel, clean, broken)
        assert each.impact == pytest.approx(
            (support(mended) - support(broken)) / (support(clean) - support(broken)), abs=1e-3
        )
    assert result.maps[0].impact >= result.maps[1].impact >= result.maps[2].impact
    assert result.maps[3].impact is None
