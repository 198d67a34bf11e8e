"""Coverage and surprise beside dnn-tip."""

import numpy as np
import pytest
from dnn_tip import neuron_coverage, prioritizers, surprise

import dfonnx
from dfonnx.research.surprise import lsa
from tests import reference


@pytest.fixture(scope="module")
def units(model, fashion):
    """For the reference and the tested inputs, each layer's spatial means."""
    layers = [maps.mean(axis=(2, 3), dtype=float) for maps in reference.run(model, fashion[0], reference.relus(model))]
    return [each[200:] for each in layers], [each[:200] for each in layers]


def profile(name, known, tested):
    low, high = [each.min(axis=0) for each in known], [each.max(axis=0) for each in known]
    zeros, step = [0 * each for each in low], 1e-9  # dnn-tip counts a value at a bound as beyond it
    if name == "nac":
        tested = [(each - each.min(axis=1, keepdims=True)) / np.ptp(each, axis=1, keepdims=True) for each in tested]
    criterion = {
        "nac": lambda: neuron_coverage.NAC(0.75),
        "kmnc": lambda: neuron_coverage.KMNC(low, [each + step for each in high], 100),
        "nbc": lambda: neuron_coverage.NBC([each - step for each in low], [each + step for each in high], zeros, 0),
        "snac": lambda: neuron_coverage.SNAC([each + step for each in high], zeros, 0),
        "tknc": lambda: neuron_coverage.TKNC(3),
    }[name]()
    scores, covered = criterion(tested)
    return scores, covered.reshape(len(scores), -1)


@pytest.mark.parametrize("name", ["nac", "kmnc", "nbc", "snac", "tknc"])
def test_criteria_and_their_greedy_order(model, fashion, data, units, name):
    scores, covered = profile(name, *units)
    value = dfonnx.coverage(model, data, reference=fashion[0][200:], criteria=name).criteria[name]
    assert 0 < value < 1
    assert value == pytest.approx(covered.any(axis=0).mean(), abs=3e-4)
    selected = dfonnx.select(model, data, reference=fashion[0][200:], method=name, budget=5).selected
    assert [each.index for each in selected] == list(prioritizers.cam(scores, covered))[:5]


@pytest.mark.slow
def test_dsa_and_dsc(model, fashion, data, units):
    classes = reference.run(model, fashion[0]).argmax(axis=1)
    wanted = surprise.DSA(units[0][-1], classes[200:])(units[1][-1], classes[:200])
    selected = dfonnx.select(model, data, reference=fashion[0][200:], method="dsa", budget="100%").selected
    np.testing.assert_allclose([each.score for each in selected], wanted[[each.index for each in selected]], rtol=1e-3)
    criteria = dfonnx.coverage(model, data, reference=fashion[0][200:]).criteria
    assert criteria["dsc"] == pytest.approx(len({int(score * 500) for score in wanted if score < 2}) / 1000, abs=2e-3)
    assert 0.1 < criteria["lsc"] <= 0.2


def test_lsa():
    chance = np.random.default_rng(0)
    known, points = (chance.normal(size=(count, 4)) @ np.triu(np.ones((4, 4))) for count in (300, 20))
    groups = np.arange(300) % 2
    wanted = surprise.MultiModalSA.build_by_class(known, groups, lambda x, _: surprise.LSA(x))(points, groups[:20])
    np.testing.assert_allclose(lsa(known, groups, points, groups[:20]), wanted, rtol=1e-3)
    assert np.isfinite(lsa(known, groups, 1000 * points, groups[:20])).all()


def test_a_profile_needs_a_reference(model, data):
    assert list(dfonnx.coverage(model, data).criteria) == ["nac", "tknc"]
    with pytest.raises(dfonnx.SettingsError, match="--reference"):
        dfonnx.coverage(model, data, criteria="kmnc")
