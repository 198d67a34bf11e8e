"""The criteria that run only when named, each beside a slow and obvious computation."""

import itertools
import math
import sys

import numpy as np
import pytest

import dfonnx
from dfonnx.commands.coverage.options import CoverageSettings
from dfonnx.commands.coverage.units import UnitProfile
from dfonnx.graph.layers import spans
from dfonnx.research import importance, mcdc, paths
from dfonnx.study.opening import open_study
from tests import graphs, reference

IMAGES = graphs.images(160)
TESTED, KNOWN = IMAGES[:40], IMAGES[40:]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def chain(last=None, outputs=3, batch="N"):
    """Two ReLU layers and a head, with no bias."""
    net = graphs.Net((batch, 1, 8, 8), seed=3)
    x = net.op("Sub", "x", np.array(0.3))
    for before, after in ((1, 5), (5, 8)):
        x = net.op("Relu", net.op("Conv", x, net.random(after, before, 3, 3)))
    scores = net.op("MatMul", net.op("Flatten", x), net.random(128, outputs, spread=0.2))
    return net.model(net.op(last, scores) if last else scores)


def units_of(model, pixels):
    return [maps.mean(axis=(2, 3), dtype=float) for maps in reference.run(model, pixels, reference.relus(model))]


def relevance_of(model, pixels, **options):
    with open_study("coverage", model, pixels, CoverageSettings(**options)) as study:
        profile = UnitProfile(study)
        return profile.tested_relevance, spans(profile.layers)


@pytest.mark.parametrize(("last", "outputs", "batch"), [(None, 3, "N"), ("Softmax", 3, 7), ("Sigmoid", 1, "N")])
def test_each_layers_relevances_sum_to_the_predicted_logit(torch, last, outputs, batch):
    logits = reference.run(chain(outputs=outputs), TESTED)
    wanted = logits.max(axis=1) if outputs > 1 else np.abs(logits[:, 0])
    relevance, layers = relevance_of(chain(last, outputs, batch), TESTED)
    np.testing.assert_allclose([relevance[:, layer].sum(axis=1) for layer in layers], [wanted] * 2, atol=1e-4)


def test_idc_counts_the_combinations_of_the_most_relevant_maps(torch):
    result = dfonnx.coverage(chain(), TESTED, reference=KNOWN, criteria="idc")
    maps, sizes = result.important_maps, [len(each.levels) for each in result.important_maps]
    # The head is linear, so a map's relevance is its own part of the logit.
    head = graphs.numpy_helper.to_array(chain().graph.initializer[-1]).reshape(8, 16, 3)
    last = reference.run(chain(), KNOWN, reference.relus(chain()))[-1].reshape(-1, 8, 16)
    parts = np.einsum("ncp,cpn->c", last, head[:, :, reference.run(chain(), KNOWN).argmax(axis=1)])
    assert [each.channel for each in maps] == np.argsort(-parts)[:6].tolist()
    tested, known = (
        {tuple(np.abs(row[each.channel] - np.array(each.levels)).argmin() for each in maps) for row in means}
        for means in (units_of(chain(), pixels)[-1] for pixels in (TESTED, KNOWN))
    )
    assert result.criteria["idc"] == len(tested) / math.prod(sizes)
    assert {tuple(each.levels) for each in result.missing_combinations} == known - tested != set()
    copies = dfonnx.coverage(chain(), TESTED[[0, 0, 0]], reference=KNOWN, criteria="idc", out="run")
    assert copies.criteria["idc"] == 1 / math.prod(sizes)


def test_idc_refuses_a_reference_that_any_image_would_cover(torch):
    with pytest.raises(dfonnx.DataError, match="larger --reference"):
        dfonnx.coverage(chain(), TESTED, reference=KNOWN[:5], criteria="idc")


def test_levels_are_the_clusters_that_are_there():
    noise = np.random.default_rng(0).normal(0, 0.01, 60)
    assert importance.levels(np.r_[np.tile([1, 2, 5], 20) + noise, np.zeros(30)]) == pytest.approx([1, 2, 5], abs=0.01)
    assert [importance.levels(values) for values in (np.zeros(50), np.ones(50), np.arange(5.0))] == [[0], [1], [2]]


def plain_path(relevance):
    path, positive = set(), relevance[relevance > 0].sum()
    while relevance[list(path)].sum() < 0.8 * positive:
        path.add(max(set(range(len(relevance))) - path, key=relevance.__getitem__))
    return path


def test_path_coverage_matches_a_count_with_sets(torch):
    (tested, layers), (known, _) = (relevance_of(chain(), pixels) for pixels in (TESTED, KNOWN))
    answers, known_answers = (reference.run(chain(), pixels).argmax(axis=1) for pixels in (TESTED, KNOWN))
    units, known_units = units_of(chain(), TESTED), units_of(chain(), KNOWN)
    groups, usual = {}, [[], []]

    def nearest(point, depth, members, path):
        return min(np.linalg.norm((point - known_units[depth][each])[list(path)]) for each in members)

    for label in set(known_answers):
        for group in paths.groups_of(paths.paths_of(known, layers), np.flatnonzero(known_answers == label)):
            own, abstract = set(group.members), []
            for depth, layer in enumerate(layers):
                each = [plain_path(known[member, layer]) for member in own]
                abstract.append({m for m in range(8) if np.mean([m in path for path in each]) >= 0.8})
                usual[depth] += [
                    nearest(known_units[depth][m], depth, own - {m}, abstract[-1]) for m in own if own - {m}
                ]
            groups.setdefault(label, []).append((own, abstract))
    by_structure, by_activation, bounds = set(), set(), 2 * np.quantile(usual, 0.99, axis=1)
    for row, label in enumerate(answers):
        own, likeness = [plain_path(tested[row, layer]) for layer in layers], []
        for number, (_, abstract) in enumerate(groups[label]):
            shares = [len(a & b) / len(a | b) if a | b else 1 for a, b in zip(own, abstract, strict=True)]
            by_structure |= {(label, number, n, min(int(100 * each + 1e-9), 99)) for n, each in enumerate(shares)}
            likeness.append(np.mean(shares))
        members, abstract = groups[label][best := np.argmax(likeness)]
        for depth in range(2):
            distance = nearest(units[depth][row], depth, members, abstract[depth])
            by_activation.add((label, best, depth, min(int(200 * distance / bounds[depth]), 199)))
    found = dfonnx.coverage(chain(), TESTED, reference=KNOWN, criteria="snpc,anpc").criteria
    assert found == {"snpc": len(by_structure) / (3 * 4 * 2 * 100), "anpc": len(by_activation) / (3 * 4 * 2 * 200)}


def test_zeroing_a_path_changes_far_more_answers_than_zeroing_as_many_other_maps(torch, model, data):
    pixels = data[0][:40]
    relevance, layers = relevance_of(model, pixels)
    on_path, chance = paths.paths_of(relevance, layers)[:, layers[-1]], np.random.default_rng(0)
    others = np.zeros_like(on_path)
    for row, path in enumerate(on_path):
        others[row, chance.permutation(np.flatnonzero(~path))[: path.sum()]] = True

    def changed(zeroed):
        net, last = graphs.Net.extending(model), reference.relus(model)[2]
        kept = net.op("Mul", last, (~zeroed).astype("f4")[:, :, None, None])
        for node in net.nodes[:-1]:
            node.input[:] = [kept if name == last else name for name in node.input]
        return np.mean(reference.run(net.model(net.end), pixels).argmax(1) != reference.run(model, pixels).argmax(1))

    assert changed(on_path) > 0.7 > 0.2 > changed(others)


def plain_pairings(standard, signs):
    """[pairing, condition] for [input, unit], whose first unit is the decision. It tries every two inputs."""
    flips = signs[:, None] != signs
    moves = (np.abs(standard[:, None] - standard) >= 1) & ~flips
    flipped = flips[..., 1:].sum(axis=2, keepdims=True)
    conditions, results = (flips[..., 1:] & (flipped == 1), moves[..., 1:] & (flipped == 0)), (flips, moves)
    return np.array(
        [(first & then[..., :1]).any(axis=(0, 1)) for first, then in itertools.product(conditions, results)]
    )


@pytest.mark.parametrize(("inputs", "width"), [(1, 3), (12, 2), (25, 5), (150, 11)])
def test_pairs_found_by_sorting_are_those_of_every_two_inputs(inputs, width):
    values = np.random.default_rng(inputs).integers(-6, 7, (9, inputs, width)) / 4  # so that many lie one step apart
    found = mcdc.covered((values * mcdc.STEP).astype(int), values > 0)
    np.testing.assert_array_equal(found, np.stack([plain_pairings(each, each > 0) for each in values], axis=1))
    assert found.any() == (inputs > 1)


def test_mcdc_reports_four_pairings_and_needs_no_pytorch(monkeypatch):
    monkeypatch.setitem(sys.modules, "dfonnx.autograd.network", None)
    known, tested = (np.hstack(units_of(chain(), pixels)) for pixels in (KNOWN, TESTED))
    standard = (tested - np.median(known, axis=0)) / known.std(axis=0)
    columns = [standard[:, [decision, *range(5)]] for decision in range(5, 13)]
    wanted = np.mean([plain_pairings(each, each > 0) for each in columns], axis=(0, 2))
    found = dfonnx.coverage(chain(), TESTED, reference=KNOWN, criteria="mcdc", out="run").criteria
    assert list(found) == ["mcdc", "mcdc_ss", "mcdc_sv", "mcdc_vs", "mcdc_vv"]
    assert list(found.values()) == pytest.approx([wanted.mean(), *wanted])
    assert 0 < found["mcdc"] < 1
    with pytest.raises(dfonnx.DataError, match="only 2 usable"):
        dfonnx.coverage(chain(), TESTED, reference=KNOWN[:2], criteria="mcdc")
    verdict = dfonnx.gate(chain(), TESTED, reference=KNOWN, min_coverage={"mcdc": 1})
    assert [each.value for each in verdict.checks if "coverage" in each.name] == [found["mcdc"]]


def test_the_default_is_the_released_one_and_needs_no_pytorch(monkeypatch):
    monkeypatch.setitem(sys.modules, "dfonnx.autograd.network", None)
    result = dfonnx.coverage(chain(), TESTED, reference=KNOWN, task="classification")
    assert (list(result.criteria), result.warnings) == (["nac", "kmnc", "nbc", "snac", "tknc", "lsc", "dsc"], [])
    with pytest.raises(dfonnx.SettingsError, match="need PyTorch"):
        dfonnx.coverage(chain(), TESTED, reference=KNOWN, criteria="idc")


def test_refusals_name_their_remedy(tmp_path):
    with pytest.raises(dfonnx.SettingsError, match="one predicted class"):
        dfonnx.coverage(chain(), TESTED, reference=KNOWN, criteria="snpc", task="multilabel")
    with pytest.raises(dfonnx.ModelError, match="--layers"):
        dfonnx.coverage(chain(), TESTED, reference=KNOWN, criteria="mcdc", layers=[1])
    with pytest.raises(dfonnx.ModelError, match=r"quantized.*mcdc"):
        dfonnx.coverage(graphs.quantized(chain(), tmp_path / "q.onnx", KNOWN), TESTED, reference=KNOWN, criteria="anpc")
