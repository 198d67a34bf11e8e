"""A new command is one folder and one line."""

from pathlib import Path

import numpy as np
import onnx

import dfonnx
from dfonnx.commands.table import COMMANDS, FIND, Command
from tests import reference


def test_a_toy_command_has_flags_help_settings_a_function_and_a_page(monkeypatch, run, model, data, npz):
    monkeypatch.setitem(COMMANDS, "census", Command(FIND, "Which answers are commonest?", package="tests.toys"))
    counts = np.bincount(reference.run(onnx.load(model), data[0]).argmax(axis=1))
    commonest = np.argsort(-counts, kind="stable").tolist()
    assert "Which answers are commonest?" in run("--help").stdout and "--top K" in run("census", "--help").stdout
    assert dfonnx.census(model, data, top=2).commonest == commonest[:2]
    Path("dfonnx.toml").write_text("[census]\ntop = 3\n")
    headline = f"The commonest answers are {commonest[:3]}."
    assert headline in run("census", model, npz).stdout
    assert headline in Path("runs/census-1/report.html").read_text(encoding="utf-8")
    assert headline in repr(dfonnx.render("runs/census-1"))
