"""A new measure is one file and one line, and any measure can be a gate's limit."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import dfonnx
from dfonnx.measures.table import MEASURES, Measure
from tests import reference


@pytest.fixture
def top2(monkeypatch, model, data):
    line = Measure("top2:TopTwo", package="tests.toys", meaning="Top-2 accuracy.", tasks=("classification",))
    monkeypatch.setitem(MEASURES, "top2", line)
    best = np.argsort(reference.run(onnx.load(model), data[0]))[:, -2:]
    return (best == data[1][:, None]).any(axis=1).mean()


def test_a_toy_measure_is_reported_and_can_be_a_limit(top2, run, model, npz):
    assert dfonnx.scan(model, npz).metrics["top2"] == pytest.approx(top2)
    for limit, code in ((0.85, 0), (0.999, 1)):
        done = run("gate", model, npz, "--min", f"top2={limit}", "--json")
        (check,) = json.loads(done.stdout)["checks"]
        assert (done.returncode, check["name"], check["value"]) == (code, "min_top2", pytest.approx(top2))
    Path("dfonnx.toml").write_text("[gate.max_drop]\ntop2 = 0.01\n")
    assert "top2 fell 0 points" in Path(
        dfonnx.gate(model, npz, baseline=model, config="dfonnx.toml", out="run").folder, "report.html"
    ).read_text(encoding="utf-8")


def test_a_short_form_is_the_same_limit(model, data):
    short = dfonnx.gate(model, data, min_accuracy=0.99, max_flip_rate={"blur": 0.2}, min_recall={"1": 0.5})
    general = dfonnx.gate(model, data, min={"accuracy": 0.99, "recall[1]": 0.5}, max={"flip_rate[blur]": 0.2})
    assert len(short.checks) == 3 and general.checks == short.checks


@pytest.mark.parametrize(
    ("limits", "words"),
    [
        ({"min": {"acuracy": 0.9}}, "Did you mean 'accuracy'"),
        ({"max": {"accuracy": 0.9}}, "Give it with --min"),
        ({"max_drop": {"flip_rate": 0.1}}, "Give it with --max"),
        ({"min": {"accuracy": 90}}, "from 0 to 1"),
        ({"min": {"coverage": 0.5}}, r"coverage\[CRITERION\]=X"),
        ({"min": {"accuracy[cat]": 0.5}}, "give it as accuracy=X"),
        ({"min": {"miou": 0.5}}, "does not apply to the classification task"),
        ({"max": {"noise_ratio": 1}}, "Add --baseline"),
    ],
)
def test_a_limit_that_does_not_fit_names_the_remedy(model, data, limits, words):
    with pytest.raises(dfonnx.SettingsError, match=words):
        dfonnx.gate(model, data, **limits)
