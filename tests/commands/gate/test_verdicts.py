"""No broken model passes a gate: every check, against every fault, in either role, for each task."""

import functools
import json
from pathlib import Path
from unittest.mock import Mock
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from scipy.stats import binomtest

import dfonnx
from dfonnx.options.declaring import pick
from dfonnx.options.shared import ModelSettings
from dfonnx.options.techniques import TASKS
from dfonnx.runtime.describing import describe
from tests import broken, graphs, reference

pytestmark = pytest.mark.slow
UNLABELLED = ("tensor", "image", "depth", "keypoints", "text")


@functools.cache
def built(task, fault=None):
    return broken.SUBJECTS[task].build(fault)


@functools.cache
def data_of(task):
    return broken.SUBJECTS[task].data(None)["data"]


def lenient(name):
    """The weakest limit that can still fail, so that what stops a broken model is not the threshold."""
    rule = broken.LIMITS[name]
    limit = 1e-6 if rule.at_least else (rule.measure.most or 1e9) - 1e-6
    limit = 0.5 if name.endswith("_drop") else limit  # the baseline must have that much to lose
    return {name: {"nac": limit} if name == "min_coverage" else limit}


DESCRIBED = {}


@pytest.fixture
def verdicts_only(monkeypatch, name):
    """The table has over a thousand gates. Each model is probed once, and only one check's failures are explained."""

    def describe_once(model, settings, hints):
        key = (
            model.sha256,
            type(settings),
            repr(pick(settings, ModelSettings)),
            repr(hints.shape),
            hints.labels,
            repr(hints.recipe),
        )
        DESCRIBED[key] = DESCRIBED.get(key) or describe(model, settings, hints)
        return DESCRIBED[key]

    monkeypatch.setattr("dfonnx.study.models.describe", describe_once)
    if name != "min_agreement":
        monkeypatch.setattr("dfonnx.commands.gate.run.break_down", lambda *_: None)
        monkeypatch.setattr("dfonnx.commands.gate.run.Divergence", lambda *_: Mock(origin=lambda *_: None))


@pytest.mark.parametrize("name", broken.LIMITS)
@pytest.mark.parametrize("task", TASKS)
def test_no_broken_model_passes(task, name, tmp_path, verdicts_only, monkeypatch):
    rule, healthy, subject = broken.LIMITS[name], built(task), broken.SUBJECTS[task]
    options = subject.options | subject.data(tmp_path) | lenient(name)
    if rule.of == "worst_group_accuracy":
        monkeypatch.setattr("dfonnx.commands.slices.groups.groupings", lambda data: {"site": ["one"] * len(data)})
        options |= {"group_by": "site"}
    if rule.measure.needs_reference:
        options |= {"reference": options["data"], "reference_labels": options.get("labels")}

    def exit_code(fault, baseline):
        try:
            return int(dfonnx.gate(built(task, fault), baseline=baseline, **options).failed)
        except dfonnx.DfonnxError as error:
            return error.exit_code

    metrics = {"detection": ("ap", "ap50"), "segmentation": ("miou",)}.get(task, ("accuracy",))
    has_classes, has_labels = task in ("classification", "binary", "multilabel"), task not in UNLABELLED
    lacks = (rule.measure.needs_classes and not has_classes) or (rule.measure.needs_labels and not has_labels)
    lacks |= rule.measure.needs_reference and task not in ("classification", "binary")
    if (
        lacks
        or (rule.measure.tasks and task not in rule.measure.tasks)
        or (rule.of in ("accuracy", "mutated_accuracy", "worst_group_accuracy") and "accuracy" not in metrics)
    ):
        assert exit_code(None, healthy) == 2
        return
    assert exit_code(None, healthy) == 0
    # Outputs in another order show only against labels, or to a check that compares the two models.
    order_shows = task != "regression" or rule.measure.needs_labels or rule.needs_baseline
    order_shows = order_shows and task != "embedding"  # its neighbours stay the same, so no label can tell
    faults = [fault for fault in broken.FAULTS if fault != "permuted" or (has_labels and order_shows)]
    assert {fault: exit_code(fault, healthy) for fault in faults} == dict.fromkeys(faults, 1)
    assert {fault: exit_code(None, built(task, fault)) for fault in faults} == dict.fromkeys(faults, 2)


@pytest.mark.parametrize("task", TASKS)
def test_permuted_outputs_disagree_without_labels(task, tmp_path):
    options = broken.SUBJECTS[task].options | broken.SUBJECTS[task].data(tmp_path) | {"labels": None}
    result = dfonnx.gate(built(task, "permuted"), baseline=built(task), min_agreement=0.5, unlabelled=True, **options)
    assert result.checks[0].value < 0.5


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("task", TASKS)
def test_no_broken_model_passes_without_a_limit(task, labelled, tmp_path):
    options = broken.SUBJECTS[task].options | broken.SUBJECTS[task].data(tmp_path) | {"diagnose": False}
    options |= {} if labelled else {"labels": None, "unlabelled": True}
    passed = {
        fault: dfonnx.gate(built(task, fault), baseline=built(task), **options).passed
        for fault in (None, *broken.FAULTS)
    }
    assert passed == {None: True} | dict.fromkeys(broken.FAULTS, False)


def saturated(model):
    net = graphs.Net.extending(model)
    grid = np.float32(0.04), np.uint8(255)
    return net.model(net.op("DequantizeLinear", net.op("QuantizeLinear", net.end, *grid), *grid))


def test_a_tie_goes_to_the_first_class_as_in_deployment(model, data):
    old, new = (reference.run(each, data[0]).argmax(axis=1) for each in (model, saturated(model)))
    result = dfonnx.gate(saturated(model), data, baseline=model, min_agreement=0.99)
    assert result.checks[0].value == np.mean(old == new) < 0.9
    assert [check.name for check in result.checks if not check.passed] == ["min_agreement", "tied_scores"]
    assert dfonnx.compare(model, saturated(model), data).agreement == np.mean(old == new)


def test_a_model_of_zeros_still_fails_what_expects_another_class(model, data):
    found = dfonnx.fuzz(model, data, out="run", shrink=False)
    net = graphs.Net.extending(model)
    zeros = net.model(net.op("Mul", net.end, np.float32(0)))
    wanted = sum(failure.expected != 0 for failure in found.failures)
    assert dfonnx.replay(zeros, "run").still_failing == wanted > 0
    assert dfonnx.gate(zeros, data, regressions="run").checks[0].value == wanted


def test_a_baseline_with_two_classes_swapped_is_named(model, data):
    net = graphs.Net.extending(model)
    swapped = net.model(net.op("Gather", net.end, [0, 8, 2, 3, 4, 5, 6, 7, 1, 9], axis=1))
    with pytest.raises(dfonnx.ModelError, match="another order: it answers class 1 as class 8, class 8 as class 1"):
        dfonnx.gate(model, data, baseline=swapped, max_accuracy_drop=0.01)


def test_labels_that_no_check_reads_and_no_model_fits_are_refused(model, data):
    with pytest.raises(dfonnx.DataError, match="guessing would give"):
        dfonnx.gate(model, (data[0], np.roll(data[1], 1)), baseline=model, min_agreement=0.9)


def save_folders(pixels, labels):
    for number, (image, label) in enumerate(zip(pixels, labels, strict=True)):
        Path(f"test/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(f"test/{label}/{number}.png")


def test_data_of_one_class_is_refused(model, fashion):
    trousers = fashion[0][fashion[1] == 1], fashion[1][fashion[1] == 1]
    with pytest.raises(dfonnx.DataError, match="have the same label"):
        dfonnx.gate(model, trousers, min_accuracy=0.5)
    with pytest.raises(dfonnx.DataError, match="get the same answer"):
        dfonnx.gate(model, trousers[0][reference.run(model, trousers[0]).argmax(axis=1) == 1], max_flip_rate=0.5)


def test_fewer_queries_than_seeds_is_refused(model, data):
    with pytest.raises(dfonnx.SettingsError, match="--queries 20 is fewer than"):
        dfonnx.gate(model, data, max_fuzz_rate=0.05, queries=20)


@pytest.mark.parametrize("bias", [1e3, -1e3])
def test_one_label_that_is_always_or_never_given_fails(bias):
    net = graphs.Net.extending(built("multilabel"))
    stuck = net.model(net.op("Add", net.end, np.float32([0, bias, 0])))
    result = dfonnx.gate(stuck, data_of("multilabel"), task="multilabel", min_class_accuracy=0.9)
    assert (result.checks[0].value, "class 1" in result.checks[0].detail) == (0, True)


def test_rows_past_the_first_thousand_count():
    def rows(most):
        net = graphs.Net(("N", 1, 64, 64))
        chosen = net.op(
            "And", net.op("Greater", net.op("Reshape", "x", [-1]), np.float32(0.995)), np.arange(4096) < most
        )
        return net.model(net.op("Compress", np.ones((4096, 1), "f4"), chosen, axis=0))

    white = np.full((2, 64, 64, 1), 255, np.uint8)
    assert [reference.run(rows(most), white[:1]).shape[0] for most in (1000, 4096)] == [1000, 4096]
    assert [dfonnx.compare(rows(4096), rows(most), white).agreement for most in (1000, 4096)] == [0, 1]


def test_what_the_verdict_does_not_cover_stands_in_its_sentence(model, data):
    two = data[1] < 2
    assert "8 of the 10 classes" in dfonnx.gate(model, (data[0][two], data[1][two]), min_class_accuracy=0.5).reason
    dfonnx.fuzz(model, data, baseline=model, limit=5, out="none")
    assert "no saved failures" in dfonnx.gate(model, data, regressions="none").reason
    assert dfonnx.gate(model, data, min_accuracy=0.5).reason == "1 of 1 checks hold."


def test_label_rows_without_an_image_need_allowing(model, data):
    save_folders(data[0][:30], ["all"] * 30)
    Path("labels.csv").write_text("file,label\n" + "".join(f"{n}.png,{label}\n" for n, label in enumerate(data[1])))
    with pytest.raises(dfonnx.DataError, match=r"170 rows.*--allow-skipped 170"):
        dfonnx.gate(model, "test", labels="labels.csv", min_accuracy=0.5)
    assert "170 unreadable or missing" in (
        dfonnx.gate(model, "test", labels="labels.csv", min_accuracy=0.5, allow_skipped=170).reason
    )


def test_copies_of_an_image_do_not_narrow_the_interval(model, data):
    right = np.flatnonzero(reference.run(model, data[0]).argmax(axis=1) == data[1])[:5].repeat(100)
    result = dfonnx.gate(model, (data[0][right], data[1][right]), min_accuracy=0.9, confident=True)
    assert result.checks[0].interval == pytest.approx(list(binomtest(5, 5).proportion_ci(method="wilson")))
    assert (result.passed, result.checks[0].count) == (False, 5)


def test_a_failure_says_what_was_tested_both_values_and_what_to_do(run, model, data, npz):
    Path("worse.onnx").write_bytes(graphs.with_weight(model, "Conv", 1, lambda w: w[:6].fill(0)).SerializeToString())
    old, new = (100 * np.mean(reference.run(each, data[0]).argmax(axis=1) == data[1]) for each in (model, "worse.onnx"))
    done = run("gate", "worse.onnx", npz, "--baseline", model, "--max-accuracy-drop", 0.01)
    verdict = done.stdout.splitlines()[-1]
    assert verdict.startswith(
        f"FAILED: accuracy fell {old - new:g} points, from {old:g}% to {new:g}%, and the limit is 1"
    )
    assert f"run:\n  dfonnx compare {model} worse.onnx data.npz\n" in done.stdout
    assert f"Tested worse.onnx, against the baseline {model}" in done.stdout
    assert "Task: classification." in done.stdout and "scale 1/255" in done.stdout


@pytest.mark.parametrize(
    "words", [["--unlabelled"], ["--min-agreement", "2"], ["--min-agrement", "1"], ["--config", "no"]]
)
def test_a_gate_without_a_verdict_takes_back_the_earlier_one(run, model, npz, words):
    assert run("gate", model, npz, "--min-accuracy", 0.5, "--out", "gate").returncode == 0
    assert run("gate", model, npz, "--min-accuracy", 0.5, "--out", "gate", *words).returncode == 2
    assert "PASSED" not in Path("gate/summary.md").read_text()
    assert ElementTree.parse("gate/junit.xml").find(".//error") is not None
    assert run("gate", model, npz, "--min-accuracy", 0.5, "--out", "gate").returncode == 0


def test_an_option_that_does_nothing_warns(model, data):
    assert "--tolerance has no effect on the classification task" in dfonnx.scan(model, data, tolerance=1).warnings[0]
    assert "--queries has no effect" in dfonnx.gate(model, data, min_accuracy=0.5, queries=9).warnings[0]


def test_failures_against_a_baseline_keep_the_true_label(model, data):
    damaged = graphs.with_weight(model, "Conv", 1, lambda weights: weights[:3].fill(0))
    result = dfonnx.fuzz(damaged, data, baseline=model, out="run")
    truth = [int(data[1][failure.index]) for failure in result.failures]
    assert [failure.clean for failure in result.failures] == truth != [each.expected for each in result.failures]
    assert [int(line.split(",")[1]) for line in Path("run/failures/labels.csv").read_text().split()[1:]] == truth


def test_a_run_that_lacks_a_field_with_a_default_opens(model, data):
    saved = dfonnx.gate(model, data, min_accuracy=0.5, out="run").to_dict()
    for name in ("partial", "checksums", "findings"):
        del saved[name]
    Path("run/result.json").write_text(json.dumps(saved))
    assert (dfonnx.render("run").partial, dfonnx.render("run").findings) == (False, [])


def test_a_screener_that_flags_many_to_find_a_rare_class_is_not_guessing():
    scores = reference.run(built("binary"), broken.PIXELS)[:, 0]
    labels = (scores >= np.sort(scores)[-12]).astype(int)  # it flags half of the images, and a tenth are positive
    net = graphs.Net.extending(built("binary"))
    eager = net.model(net.op("Sub", net.end, np.quantile(scores, 0.3)))
    result = dfonnx.gate(eager, (broken.PIXELS, labels), baseline=eager, min_recall=0.8, max_accuracy_drop=0.01)
    assert (result.passed, result.checks[0].value) == (True, 1)


def test_a_baseline_that_gets_nothing_right_is_refused():
    net = graphs.Net.extending(built("regression"))
    off = net.model(net.op("Add", net.end, np.float32(100)))
    with pytest.raises(dfonnx.ModelError, match="baseline's accuracy is only 0%"):
        dfonnx.gate(off, data_of("regression"), baseline=off, max_accuracy_drop=0.01, task="regression", tolerance=2)


def two_heads(second=1.0):
    net = graphs.Net()
    body = net.body()
    return net.model(net.head(body, 6, 5), net.op("Mul", net.head(body, 6, 9), np.float32(second), into="second"))


def test_an_output_that_is_not_the_answer_is_not_passed_over_in_silence():
    pixels = graphs.images(30)
    with pytest.raises(dfonnx.SettingsError, match="Say which it is with --output"):
        dfonnx.gate(two_heads(), pixels, max_flip_rate=0.9)
    assert "'second' holds NaN" in dfonnx.gate(two_heads(np.nan), pixels, max_relative_fvs=1e6).reason
    assert [each.node for each in dfonnx.compare(two_heads(), two_heads(2), pixels).findings] == ["second"]
    result = dfonnx.gate(two_heads(np.nan), pixels, baseline=two_heads(), min_agreement=0.9, tolerance=0.1)
    assert (result.task, result.passed, result.origin.node) == ("regression", False, "second")
