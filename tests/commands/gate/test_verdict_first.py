"""A verdict is saved before its diagnosis, which cannot change it, and each clean image runs once."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import dfonnx
from dfonnx.commands.gate import run as gate
from tests import graphs, planted


@pytest.fixture
def worse(model):
    return graphs.with_weight(model, "Conv", 1, lambda weights: weights[:6].fill(0))


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt, ZeroDivisionError])
def test_the_verdict_outlives_its_diagnosis(model, worse, data, monkeypatch, error):
    def failing(*_):
        saved.append(json.loads(Path("run/result.json").read_text()))
        raise error

    saved, told = [], []
    monkeypatch.setattr(gate, "Divergence", failing)
    result = dfonnx.gate(worse, data, baseline=model, out="run", on_verdict=told.append)
    assert (saved[0]["passed"], saved[0]["reason"]) == (False, result.reason) == (told[0].passed, told[0].reason)
    assert "could not be looked for" in result.warnings[-1] and not dfonnx.render("run").no_verdict


def test_the_diagnosis_has_a_budget(model, worse, data, monkeypatch):
    assert dfonnx.gate(worse, data, baseline=model).origin.layer_index == 1
    monkeypatch.setattr(gate, "BUDGET", 0)
    monkeypatch.setattr(gate, "LEAST_SECONDS", -1)
    result = dfonnx.gate(worse, data, baseline=model)
    assert (result.passed, result.origin, "was not found within" in result.warnings[-1]) == (False, None, True)


def test_the_terminal_gives_cause_command_and_verdict_a_line_each(run, model, worse, npz):
    Path("worse.onnx").write_bytes(worse.SerializeToString())
    done = run("gate", "worse.onnx", npz, "--baseline", model)
    cause, _, command, verdict = done.stdout.splitlines()[-4:]
    assert cause.startswith("Cause: ") and command.startswith("  dfonnx compare") and verdict.startswith("FAILED: ")
    assert cause.removeprefix("Cause: ") not in verdict and done.stderr.startswith("The gate fails: ")


def test_but_for_the_health_checks_few_each_clean_image_runs_once(model, data):
    def counting(pixels):
        images = np.rint(255 * pixels).astype("u1").transpose(0, 2, 3, 1)
        runs.update(each.tobytes() for each in images)
        return planted.scores(model, images)

    runs = Counter()
    assert dfonnx.gate(counting, data, baseline=model, scale=1 / 255, max_accuracy_drop=0.05, min_agreement=0.9).passed
    assert sum(runs[each.tobytes()] != 1 for each in data[0]) <= 8
