import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from scipy.stats import binomtest

import dfonnx
from dfonnx.measures.intervals import paired_drop
from dfonnx.mutations.space import Space
from tests import graphs, reference
from tests.broken import LIMITS


@pytest.fixture(scope="module")
def worse(model):
    return graphs.with_weight(model, "Conv", 1, lambda weights: weights[:6].fill(0))


def broken_share(model, data, seeds):
    """Of the seeds, those for which plain ONNX Runtime changes its answer on any mutant that the search tried."""
    tried, draw = [], Space.mutants

    def spy(space, points, indices, draws=0):
        tried.append((indices, mutants := draw(space, points, indices, draws)))
        return mutants

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Space, "mutants", spy)
        queries = dfonnx.fuzz(model, data, shrink=False).queries
    assert sum(len(indices) for indices, _ in tried) >= queries
    flipped = np.zeros(len(seeds), bool)
    for indices, mutants in tried:
        flipped[indices] |= reference.run(model, mutants.render(data[0][indices])).argmax(axis=1) != data[1][indices]
    return flipped[seeds].mean()


@pytest.fixture(scope="module")
def truth(model, worse, data):
    """What each check should measure on the worse model. Only the choice of mutants comes from dfonnx."""
    pixels, labels = data
    mutants = Space("mild", ["basic"]).random(np.arange(len(pixels))).render(pixels)
    old, new, moved = (
        reference.run(*pair).argmax(axis=1) for pair in ((model, pixels), (worse, pixels), (worse, mutants))
    )
    maps, twins = (reference.run(worse, each, reference.relus(worse)) for each in (pixels, mutants))
    relative = [
        np.square(own - twin).mean(axis=(0, 2, 3))
        / np.where((spread := own.var(axis=(0, 2, 3))) > 1e-12, spread, np.inf)
        for own, twin in zip(maps, twins, strict=True)
    ]
    means = [own.mean(axis=(2, 3)) for own in maps]
    active = [((own - own.min(axis=1)[:, None]) / np.ptp(own, axis=1)[:, None] > 0.75).any(axis=0) for own in means]
    recalls = np.array([[np.mean(each[labels == n] == n) for n in range(10)] for each in (old, new)])
    return {
        "min_accuracy": np.mean(new == labels),
        "min_class_accuracy": recalls[1].min(),
        "min_worst_group_accuracy": min(np.mean((new == labels)[half::2]) for half in range(2)),
        "min_recall": recalls[1].min(),
        "min_specificity": min(np.mean(new[labels != n] != n) for n in range(10)),
        "min_mutated_accuracy": np.mean(moved == labels),
        "max_flip_rate": np.mean(moved != new),
        "max_accuracy_drop": np.mean(old == labels) - np.mean(new == labels),
        "max_class_accuracy_drop": (recalls[0] - recalls[1]).max(),
        "min_agreement": np.mean(old == new),
        "max_fuzz_rate": broken_share(worse, data, new == labels),
        "max_relative_fvs": np.concatenate(relative).max(),
        "min_coverage": np.concatenate(active).mean(),
    }


@pytest.mark.parametrize(
    "name",
    [name for name, rule in LIMITS.items() if not (rule.measure.tasks or rule.measure.needs_reference)],
)
@pytest.mark.slow
def test_each_check_measures_rightly_and_can_fail(model, worse, data, truth, name, monkeypatch):
    monkeypatch.setattr("dfonnx.commands.gate.verdict.shortfall", lambda *_: None)  # test_evidence.py has that
    np.savez("data.npz", images=data[0], labels=data[1], half=np.arange(len(data[1])) % 2)
    for margin, passes in ((-1e-4, True), (1e-3, False)):
        margin *= 1 if LIMITS[name].at_least else -1
        limit = {"nac": truth[name] + margin} if name == "min_coverage" else max(truth[name] + margin, 0)
        options = {name: limit, "group_by": "half" if "group" in name else None}
        result = dfonnx.gate(worse, "data.npz", baseline=model if LIMITS[name].needs_baseline else None, **options)
        assert (result.checks[0].value, result.checks[0].passed) == (pytest.approx(truth[name], rel=1e-5), passes)


def test_it_runs_only_what_its_checks_need(model, data):
    assert dfonnx.gate(model, data, min_accuracy=0.5, min_recall=0.1).forward_passes == 200
    result = dfonnx.gate(
        model, data, min_accuracy=0.5, min_mutated_accuracy=0.5, max_flip_rate={"all": 0.9, "blur": 0.9}
    )
    assert 600 <= result.forward_passes <= 600 + 2 * 200 * result.checks[-2].value  # a flip may take a control
    assert result.checks[-1].value == dfonnx.scan(model, data, bounds="mild", operators="blur").flip_rate


def test_intervals_bind_under_confident(model, data):
    right = int((reference.run(model, data[0]).argmax(axis=1) == data[1]).sum())
    result = dfonnx.gate(model, data, min_accuracy=right / 200 - 0.01)
    assert result.checks[0].interval == pytest.approx(list(binomtest(right, 200).proportion_ci(method="wilson")))
    assert result.passed
    assert not dfonnx.gate(model, data, min_accuracy=right / 200 - 0.01, confident=True).passed


@pytest.mark.slow
def test_the_paired_interval_covers_the_truth():
    kinds = np.random.default_rng(0).choice(3, (1000, 300), p=[0.04, 0.01, 0.95])
    drops = [paired_drop(row != 1, row != 0) for row in kinds]
    assert 0.93 < np.mean([drop.low <= 0.03 <= drop.high for drop in drops]) < 0.98


@pytest.mark.parametrize(
    ("words", "config", "cause"),
    [
        ([], "", "no thresholds"),
        ([], "[gate]\nmin_acuracy = 0.5", "Did you mean 'min_accuracy'"),
        ([], "min_accuracy = 0.5", "Put it under [gate]"),
        (["--min-accuracy", "90"], "", "from 0 to 1"),
        (["--min-accuracy", "0.5", "--unlabelled"], "", "needs labels"),
        (["--max-accuracy-drop", "0.1"], "", "--baseline"),
        (["--max-flip-rate", "0.5", "--task", "regression"], "", "--tolerance"),
    ],
)
def test_it_never_passes_by_accident(run, model, npz, words, config, cause):
    Path("dfonnx.toml").write_text(config)
    done = run("gate", model, npz, *words)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def test_unreadable_images_need_allowing(model, data):
    Path("photos").mkdir()
    for number, image in enumerate(data[0][:20]):
        Image.fromarray(image[..., 0]).save(f"photos/{number}.png")
    Path("photos/b.png").touch()
    with pytest.raises(dfonnx.DataError, match="--allow-skipped 1"):
        dfonnx.gate(model, "photos", max_flip_rate=0.99)
    assert dfonnx.gate(model, "photos", max_flip_rate=0.99, allow_skipped=1).passed


@pytest.mark.parametrize(
    "check", [{"min_accuracy": 0}, {"max_flip_rate": 0.99}, {"max_fuzz_rate": 0.99}, {"min_coverage": "nac=0"}]
)
def test_nan_outputs_fail(model, data, check):
    broken = graphs.with_weight(model, "Gemm", 0, lambda bias: bias.__setitem__(0, np.nan), position=2)
    assert "non_finite_outputs" in dfonnx.gate(broken, data, **check).reason


def test_a_sigmoid_that_lost_its_recall_fails():
    net, pixels = graphs.Net(), graphs.images(60)
    score = net.head(net.body(), 6, 1)
    values = reference.run(net.model(score), pixels)[:, 0]
    good, bad = (net.model(net.op("Sigmoid", net.op("Sub", score, np.quantile(values, q)))) for q in (0.5, 0.75))
    data = pixels, values > np.median(values)
    assert dfonnx.gate(good, data, min_recall=1, min_specificity=1).passed
    result = dfonnx.gate(bad, data, baseline=good, min_recall=0.9, min_agreement=0.9)
    assert [(check.value, check.passed) for check in result.checks[:2]] == [(0.5, False), (0.75, False)]


def test_a_detector_that_lost_its_scores_fails():
    net = graphs.Net()
    rows = net.op("Sigmoid", net.op("Transpose", net.op("Reshape", net.body(), [0, 6, 64]), perm=[0, 2, 1]))
    good, bad = (net.model(net.op("Mul", rows, [640.0] * 4 + [gain] * 2)) for gain in (1.0, 0.0))
    assert [
        dfonnx.gate(each, graphs.images(), baseline=good, min_agreement=0.9, tolerance=0.05).passed
        for each in (good, bad)
    ] == [True, False]


def test_the_verdict_reaches_ci(run, model, npz):
    dfonnx.fuzz(model, npz, limit=30, out="found")
    done = run("gate", model, npz, "--min-accuracy", 0.5, "--regressions", "found", "--out", "gate")
    assert done.returncode == 1
    assert re.match(r"FAILED: (\d+) of the \1 failures saved in found still fail", done.stdout.splitlines()[-1])
    cases = ElementTree.parse("gate/junit.xml").iter("testcase")
    assert {case.get("name"): case.find("failure") is None for case in cases} == {
        "min_accuracy": True,
        "regressions": False,
    }
    assert "| min_accuracy | pass |" in Path("gate/summary.md").read_text()
    done = run("gate", model, npz, "--min-accuracy", 0.5)
    assert (done.returncode, done.stdout.splitlines()[-1][:6]) == (0, "PASSED")
