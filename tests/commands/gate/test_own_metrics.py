"""--metric, against the same sums in plain ONNX Runtime."""

from pathlib import Path

import numpy as np
import pytest

import dfonnx
from tests import graphs, reference

SOURCE = """
import numpy as np

def gap(outputs, baseline):
    return max(np.abs(outputs[name] - baseline[name]).max() for name in baseline)

def clumsy(outputs, label):
    return outputs["nothing"]

def hit(outputs, label):
    (scores,) = outputs.values()
    return scores[0].argmax() == label
"""


@pytest.fixture
def changed(model):
    return graphs.with_weight(model, "Conv", 1, lambda weights: weights[:2].__imul__(0.5))


@pytest.fixture
def own():
    Path("own.py").write_text(SOURCE)
    return "own.py"


def test_a_metric_against_the_baseline_judges_the_outputs_that_it_reads(model, changed, data, own):
    wanted = np.abs(reference.run(changed, data[0]) - reference.run(model, data[0])).max(axis=1).mean()
    for limit, passes in ((2 * wanted, True), (wanted / 2, False)):
        result = dfonnx.gate(changed, data[0], baseline=model, metric=f"{own}:gap", max={"gap": limit}, diagnose=False)
        assert (result.passed, result.checks[0].name) == (passes, "max_gap")
        assert result.checks[0].value == result.metrics["gap"] == pytest.approx(wanted, rel=1e-4)


def test_a_metric_that_reads_nothing_excuses_nothing(model, changed, data):
    def idle(outputs, baseline):
        return 0

    result = dfonnx.gate(changed, data[0], baseline=model, metric=idle, max={"idle": 1}, diagnose=False)
    assert [check.name for check in result.checks if not check.passed] == ["output_differs"]


def test_a_metric_against_labels_has_a_level_and_a_drop(model, changed, data, own):
    old, new = (np.mean(reference.run(each, data[0]).argmax(axis=1) == data[1]) for each in (model, changed))
    options = {"metric": f"{own}:hit", "min": {"hit": 0.3}, "max_drop": {"hit": 0.3}}
    result = dfonnx.gate(changed, data, baseline=model, **options)
    assert [check.value for check in result.checks] == pytest.approx([new, old - new])


def test_nan_fails(model, data):
    def broken(outputs, label):
        return np.nan

    assert dfonnx.gate(model, data, metric=broken, min={"broken": 0.5}).failed


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--metric", "own.py:hit"], "hit has no limit"),
        (["--min", "hit=0.5"], "there is no measure 'hit'"),
        (["--min", "acuracy=0.5"], "accuracy"),
        (["--metric", "own.py:hot", "--min", "hot=0.5"], "has no function 'hot'"),
        (["--metric", "own.py:gap", "--max", "gap=1"], "needs a model to compare with"),
        (["--metric", "own.py:hit", "--min", "hit=0.5", "--unlabelled"], "needs a label for every image"),
        (["--metric", "own.py:clumsy", "--min", "clumsy=0.5"], "raised by the metric clumsy"),
        (["--metric", "hit", "--min", "hit=0.5"], "FILE.py:FUNCTION"),
    ],
)
def test_mistakes_are_named(run, model, npz, own, words, cause):
    done = run("gate", model, npz, *words)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def test_a_settings_file_runs_no_code(run, model, npz):
    Path("own.py").write_text("open('ran', 'w').close()\n" + SOURCE)
    Path("dfonnx.toml").write_text('[gate]\nmetric = "own.py:hit"\nmin = { hit = 0.5 }\n')
    done = run("gate", model, npz)
    assert (done.returncode, "may not run" in done.stderr, Path("ran").exists()) == (2, True, False)
