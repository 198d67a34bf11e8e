"""The fuzzing strategies and the attack that follow a classifier's gradients."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from scipy.optimize import linprog
from scipy.special import softmax

import dfonnx
from dfonnx.commands.attack.options import AttackSettings
from dfonnx.commands.fuzz.crafting import Walking
from dfonnx.research import concolic, dlfuzz, fia
from dfonnx.study.gradients import differentiable
from dfonnx.study.opening import open_study
from dfonnx.tasks.predictions import Scores
from tests import graphs, reference
from tests.commands.fuzz.test_fuzz import pictures, stop_after

torch = pytest.importorskip("torch")
PIXELS = graphs.images(24)


def balanced(outputs=5, last=None, batch="N"):
    """Its scores are centred, so that every answer occurs and can be changed."""
    net = graphs.Net()
    end = net.head(net.body(), 6, outputs)
    end = net.op("Sub", end, np.median(reference.run(net.model(end), PIXELS), axis=0))
    net.inputs = [graphs.value("x", shape=(batch, 1, 8, 8))]
    return net.model(net.op(last, end) if last else end)


def damaged(model, factor):
    return graphs.with_weight(model, "Conv", 1, lambda weights: weights[:2].__imul__(factor))


def options_for(strategy, model):
    return {"strategy": strategy} | ({"baseline": damaged(model, 0.9)} if strategy == "deepxplore" else {})


def weights_of(model):
    return [numpy_helper.to_array(each) for each in model.graph.initializer]


@pytest.fixture
def proposals(monkeypatch):
    """Each round's seeds and images."""
    log, propose = [], Walking.propose
    monkeypatch.setattr(Walking, "propose", lambda *given: log.append(propose(*given)) or log[-1])
    return log


@pytest.mark.parametrize("strategy", ["dlfuzz", "robot", "concolic", "deepxplore"])
def test_failures_are_real_within_the_radius_and_the_same_after_resuming(strategy):
    model = balanced()
    given = options_for(strategy, model) | {"epsilon": 0.2, "queries": 160, "out": "run"}
    whole = dfonnx.fuzz(model, PIXELS, **given | {"out": "whole"})
    images, sources = pictures(whole), PIXELS[[each.index for each in whole.failures]]
    right = reference.run(given["baseline"], images) if "baseline" in given else reference.run(model, sources)
    assert right.argmax(axis=1).tolist() == [each.expected for each in whole.failures]
    assert (reference.run(model, images).argmax(axis=1) != right.argmax(axis=1)).all()
    assert np.abs(images - sources.astype(int)).max() <= 51
    assert dfonnx.replay(model, "whole").still_failing == len(whole.failures)
    with pytest.raises(dfonnx.Interrupted):
        dfonnx.fuzz(model, PIXELS, progress=stop_after(whole.queries // 3), **given)
    resumed = dfonnx.fuzz(model, PIXELS, resume=True, threads=1, batch_size=5, **given)
    assert [each.query for each in resumed.failures] == [each.query for each in whole.failures]
    assert (np.array_equal(pictures(resumed), images), resumed.coverage) == (True, whole.coverage)


@pytest.mark.parametrize(
    ("outputs", "last", "options"),
    [
        (5, "Softmax", {}),
        (1, "Sigmoid", {"task": "binary", "threshold": 0.4}),
        (2, "Softmax", {"task": "binary", "threshold": 0.7}),
        (3, None, {"task": "multilabel", "threshold": [0.3, 0.5, 0.6]}),
    ],
)
def test_the_margin_that_is_descended_is_the_tasks_own(outputs, last, options):
    model = balanced(outputs, last)
    with open_study("attack", model, PIXELS, AttackSettings(**options)) as study:
        scores = Scores.flat([reference.run(model, PIXELS)])
        expected = np.roll(study.task.answers(scores), 1, axis=0)
        margin = study.task.contest(torch.from_numpy(scores.rows), expected).margin
        np.testing.assert_allclose(margin, study.task.margin(scores, expected), atol=1e-3)
    assert len(dfonnx.fuzz(model, PIXELS[:8], strategy="dlfuzz", epsilon=0.3, **options).failures) > 4


def test_what_cannot_be_done_is_refused():
    model, small = balanced(), graphs.quantized(balanced(), "int8.onnx", PIXELS)
    for command, subject, options, words in [
        (dfonnx.fuzz, model, {"strategy": "robot", "task": "regression"}, "needs class scores"),
        (dfonnx.fuzz, model, {"strategy": "deepxplore"}, "Give the other with --baseline"),
        (dfonnx.fuzz, model, {"strategy": "concolic", "baseline": model}, "cannot take a --baseline"),
        (dfonnx.fuzz, small, {"strategy": "deepxplore", "baseline": small}, "is quantized"),
        (dfonnx.attack, small, {"method": "fia"}, "float model as --baseline"),
        (dfonnx.attack, model, {"method": "fia", "maps": "0:1"}, "--layers"),
        (dfonnx.attack, model, {"method": "square", "baseline": model}, "Use fia"),
        (dfonnx.attack, model, {"method": "fia", "baseline": graphs.classifier(("N", 1, 9, 9))}, "the same size"),
    ]:
        with pytest.raises((dfonnx.SettingsError, dfonnx.ModelError), match=words):
            command(subject, PIXELS, **options)


def unit_means(model, pixels):
    taps = [node.output[0] for node in onnx.load(model).graph.node if node.op_type == "Relu"][:3]
    return np.hstack([each.mean(axis=(2, 3)) for each in reference.run(model, pixels, taps)])


def test_dlfuzzs_unit_term_raises_coverage(monkeypatch, proposals, model, data):
    pixels, covered = data[0][:16], []
    clean = unit_means(model, pixels)
    for weight in (0, dlfuzz.UNIT_WEIGHT):
        monkeypatch.setattr(dlfuzz, "UNIT_WEIGHT", weight)
        proposals.clear()
        result = dfonnx.fuzz(model, pixels, strategy="dlfuzz", epsilon=0.04)
        means = unit_means(model, np.concatenate([images for _, images in proposals]))
        covered.append((means > clean.max(axis=0) + 1e-3 * clean.std(axis=0)).any(axis=0).mean())
        assert result.coverage == {"snac": covered[-1]}
    assert covered[1] > covered[0]


def test_robot_steps_up_the_first_order_loss_and_skips_flat_seeds(proposals):
    net, weights = graphs.Net(), np.random.default_rng(0).normal(0, 1, (64, 2))
    model = net.model(net.op("MatMul", net.op("Sub", net.op("Flatten", "x"), 128 / 255), weights))
    # Ever farther from the boundary.
    pixels = (128 + np.outer(np.arange(2, 50, 2), np.sign(weights @ [1, -1]))).reshape(-1, 8, 8, 1)
    scores = (pixels.reshape(-1, 64) - 128) / 255 @ weights
    # With q the other class's probability and w the difference of the classes' weights, the first-order loss is
    # q|w|, and the gradient of q|w| - (1 - q) is q(1 - q)(|w| + 1)w.
    other = softmax(scores, axis=1).min(axis=1, keepdims=True)
    towards = np.sign(scores[:, :1] - scores[:, 1:]) * (weights[:, 1] - weights[:, 0])
    length = np.linalg.norm(towards[0])
    steps = 255 * 0.1 * other * (1 - other) * (length + 1) * towards
    result = dfonnx.fuzz(model, pixels.astype(np.uint8), strategy="robot", epsilon=1)
    tried = np.unique(np.concatenate([seeds for seeds, _ in proposals]))
    assert tried.tolist() == np.flatnonzero(other * length > 1e-3).tolist()
    assert any(f"skips {len(pixels) - len(tried)} seed" in each for each in result.warnings)
    checked = 0
    for seed, image in zip(*proposals[0], strict=True):
        change, step = (image - pixels[seed]).ravel(), steps[seed]
        inside = (image.ravel() > 0) & (image.ravel() < 255)
        if np.abs(step[inside]).sum() > 100:
            rate = change[inside] @ step[inside] / np.square(step[inside]).sum()
            assert 0.45 < rate < 1.55
            assert np.abs(change - rate * step)[inside].max() < 1.5
            checked += 1
    assert checked


def test_a_concolic_step_is_the_optimum_of_the_linear_programme(proposals):
    net = graphs.Net()
    maps = net.conv("x", 1, 1)
    model, pixels = net.model(maps), (100 + PIXELS // 16).astype(np.uint8)
    probes = np.concatenate([np.zeros((1, 64)), 255 * np.eye(64)]).reshape(-1, 8, 8, 1)
    means = reference.run(model, probes).mean(axis=(1, 2, 3))
    slopes, gap = (means[1:] - means[0]) / 255, 0.05
    # The least t with slopes·change >= gap, and each change from -t to t.
    limits = np.block([[-slopes, 0], [np.eye(64), -np.ones((64, 1))], [-np.eye(64), -np.ones((64, 1))]])
    optimum = linprog(np.eye(65)[64], limits, [-gap, *[0] * 128], bounds=(None, None)).fun
    assert concolic.least_reach(torch.tensor([gap]), torch.tensor(slopes[None])).item() == pytest.approx(optimum, 1e-4)
    # Each end of the unit's range is passed from the image nearest to it, in one step of one level.
    result = dfonnx.fuzz(model, pixels, strategy="concolic", task="tensor", tolerance=100)
    ((seeds, images),), before = proposals, reference.run(model, pixels).mean(axis=(1, 2, 3))
    after = reference.run(model, images).mean(axis=(1, 2, 3))
    assert set(seeds) == {before.argmin(), before.argmax()}
    assert after.min() < before.min() < before.max() < after.max()
    assert (np.abs(images - pixels[seeds].astype(int)).max(), result.coverage, result.partial) == (1, {"nbc": 1}, False)


def test_deepxplore_tells_a_damaged_copy_from_a_healthy_one():
    model, given = balanced(), {"strategy": "deepxplore", "epsilon": 0.3, "queries": 480}
    assert dfonnx.fuzz(model, PIXELS, baseline=model, **given).failures == []
    margins = []
    for copy in (graphs.quantized(model, "int8.onnx", PIXELS), damaged(model, 0.7)):
        result = dfonnx.fuzz(copy, PIXELS, baseline=model, out="run", **given)
        second, first = np.sort(reference.run(model, pictures(result)), axis=1).T[-2:]
        margins.append([each.baseline_margin for each in result.failures])
        assert margins[-1] == pytest.approx(first - second, abs=1e-4)
        assert margins[-1] == sorted(margins[-1], reverse=True)
        assert dfonnx.replay(copy, "run").still_failing == len(result.failures)
        for failure, image in zip(result.failures, pictures(result), strict=True):
            change = (image - PIXELS[failure.index].astype(int))[..., 0]
            assert {
                # Among the pixels that cannot have reached black or white.
                "light": len(set(change[PIXELS[failure.index, ..., 0] // 77 == 1])) <= 1,
                "occlusion": np.ptp(np.argwhere(change), axis=0).max() < 3,
                "blackout": change.max() <= 0,
            }[failure.operators[0]]
    assert np.median(margins[1]) > 3 * np.median(margins[0])


@pytest.mark.parametrize("batch", ["N", 5])
def test_fias_weights_without_dropping_are_the_plain_gradient(monkeypatch, batch):
    monkeypatch.setattr(fia, "COPIES", 3)
    model = balanced(batch=batch)
    _, _, kernel, bias, dense, *_ = map(torch.tensor, weights_of(model))
    maps = torch.tensor(reference.run(balanced(), PIXELS, ["Relu1"])[0], requires_grad=True)
    logits = torch.conv2d(maps, kernel, bias, padding=1).relu().amax((2, 3)) @ dense
    answers = reference.run(balanced(), PIXELS).argmax(axis=1)
    (slopes,) = torch.autograd.grad(logits[range(len(answers)), answers].sum(), maps)
    with open_study("attack", model, PIXELS, AttackSettings()) as study:
        network = differentiable(study.subject)
        network.step = None if batch == "N" else batch
        crafter = fia.Crafter(network, study.task, fia.middle_tap(study.subject, network)[1])
        plain, dropped = (crafter.weights(PIXELS, answers, (0, np.arange(24), 0), keep) for keep in (1, 0.7))
    np.testing.assert_allclose(plain, slopes / slopes.square().sum((1, 2, 3), keepdim=True).sqrt(), atol=1e-5)
    assert 0.1 < (plain * dropped).sum((1, 2, 3)).mean() < 0.95


def test_fia_is_crafted_on_the_baseline_and_judged_on_the_model(run, monkeypatch):
    monkeypatch.setattr(fia, "COPIES", 5)
    model, crafted, suppressed = balanced(), [], fia.Crafter.suppressed
    monkeypatch.setattr(fia.Crafter, "suppressed", lambda *given: crafted.append(suppressed(*given)) or crafted[-1])
    small = graphs.quantized(damaged(model, 0.9), "int8.onnx", PIXELS)
    old, new = (reference.run(each, PIXELS).argmax(axis=1) for each in (model, small))
    pixels, answers = PIXELS[old == new], old[old == new]
    found = dfonnx.attack(small, pixels, method="fia", baseline=model, epsilon=0.06, out="run").layer
    own = dfonnx.attack(model, pixels, method="fia", epsilon=0.06, threads=1, batch_size=5).layer
    assert np.array_equal(*crafted)
    assert np.abs(crafted[0] - pixels.astype(int)).max() == 15
    for each, rate in ((small, found.success_rate), (model, found.baseline_success_rate), (model, own.success_rate)):
        scores = reference.run(each, crafted[0])
        assert rate == np.mean(scores.max(axis=1) > scores[range(len(answers)), answers] + 1e-3)
    assert found.success_rate > 2 * found.noise_success_rate
    page = Path("run/report.html").read_text()
    assert (run("report", "run").returncode, Path("run/report.html").read_text()) == (0, page)


def test_fia_attacks_maps_that_no_shortcut_goes_around(monkeypatch):
    monkeypatch.setattr(fia, "COPIES", 1)
    net = graphs.Net()
    stem = net.op("Relu", net.conv("x", 1, 4))
    branch = net.conv(net.op("Relu", net.conv(stem, 4, 6)), 6, 4)
    model = net.model(net.head(net.op("Add", stem, branch), 4))
    found = dfonnx.attack(model, PIXELS[:2], method="fia", steps=1).layer
    assert (found.layer_index, found.at_input, len(found.maps)) == (1, True, 4)


def test_a_softmax_hides_no_gradient_of_a_sure_model():
    def sure(last):
        net = graphs.Net()
        end = net.head(net.body(), 6, 5)
        end = net.op("Mul", net.op("Sub", end, np.median(reference.run(net.model(end), PIXELS), axis=0)), 3000.0)
        return net.model(net.op(last, end) if last else end)

    plain, squashed = (dfonnx.fuzz(sure(last), PIXELS, strategy="dlfuzz", epsilon=0.2) for last in (None, "Softmax"))
    assert len(squashed.failures) >= 0.9 * len(plain.failures) > 15


@pytest.mark.parametrize(
    ("strategy", "images", "queries", "cause"),
    [("dlfuzz", 24, 1, "takes 2 queries"), ("concolic", 1, None, "nothing to try")],
)
def test_a_search_that_tries_nothing_is_refused(strategy, images, queries, cause):
    with pytest.raises(dfonnx.SettingsError, match=cause):
        dfonnx.fuzz(balanced(), PIXELS[:images], strategy=strategy, queries=queries)
