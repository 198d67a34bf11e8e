"""A new task is one file and one line, because nothing outside tasks/ asks which task it has."""

import abc
import ast
from pathlib import Path
from types import FunctionType

import numpy as np
import pytest
from PIL import Image

import dfonnx
from dfonnx.options.techniques import TASKS, Technique
from dfonnx.tasks.task import Task
from tests import graphs, reference
from tests.toys.counting import Counter

PACKAGE = Path(dfonnx.__file__).parent


def test_a_toy_task_runs_through_the_commands(monkeypatch, run):
    monkeypatch.setitem(TASKS, "counting", Technique("counting:Counter", package="tests.toys"))
    model, pixels, options = graphs.classifier(outputs=1), graphs.images(60), {"task": "counting"}
    counts = np.rint(reference.run(model, pixels)[:, 0])
    data = pixels, counts + (np.arange(60) < 15)

    assert dfonnx.scan(model, data, out="scan", **options).clean_accuracy == 0.75
    selected = dfonnx.select(model, data, budget=10, out="select", **options).selected
    assert [each.predicted for each in selected] == [counts[each.index] for each in selected]

    failures = dfonnx.fuzz(model, data, out="fuzz", **options).failures
    saved = np.stack([np.atleast_3d(Image.open(Path("fuzz", each.image))) for each in failures])
    assert (np.rint(reference.run(model, saved)[:, 0]) != counts[[each.index for each in failures]]).all()
    assert dfonnx.replay(model, "fuzz").still_failing == len(failures) > 0

    gates = [dfonnx.gate(model, data, min_accuracy=floor, out="gate", **options) for floor in (0.7, 0.8)]
    assert [each.passed for each in gates] == [True, False]
    assert run("report", "fuzz").returncode == 0


def questions(source):
    """The lines that compare something with a task's name, or import a particular task."""
    modules = {f"dfonnx.{entry.target.partition(':')[0]}" for entry in TASKS.values()}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module in modules:
            yield node.lineno
        if isinstance(node, ast.Compare | ast.Match) and "task" in ast.unparse(node).lower():
            names = {each.value for each in ast.walk(node) if isinstance(each, ast.Constant)}
            if not names.isdisjoint(TASKS) or ".kind" in ast.unparse(node):
                yield node.lineno


@pytest.mark.parametrize(
    "line", ["task.kind == kind", "result.task in ('binary',)", "from dfonnx.tasks.tensor import T"]
)
def test_such_questions_are_noticed(line):
    assert list(questions(line)) == [1]


def test_nothing_outside_tasks_asks_for_a_tasks_kind():
    files = [
        path for path in PACKAGE.rglob("*.py") if {PACKAGE / "tasks", PACKAGE / "measures"}.isdisjoint(path.parents)
    ]
    assert [(path.name, line) for path in files for line in questions(path.read_text(encoding="utf-8"))] == []


def test_a_task_without_an_ability_is_refused_by_the_commands_that_need_it(monkeypatch):
    own = {name: vars(Counter)[name] for name in Task.__abstractmethods__}
    monkeypatch.setattr(
        Technique, "load", lambda self, load=Technique.load: bare if self.target == "bare" else load(self)
    )
    bare = type("Bare", (Task,), own | {"kind": "bare"})
    monkeypatch.setitem(TASKS, "bare", Technique("bare"))
    model, pixels = graphs.classifier(outputs=1), graphs.images(24)
    assert len(dfonnx.scan(model, pixels, task="bare").maps) > 0
    for command in (dfonnx.select, dfonnx.fuzz):
        with pytest.raises(dfonnx.SettingsError, match="cannot serve the bare task"):
            command(model, pixels, task="bare")


def test_task_has_at_most_15_methods():
    kinds = (FunctionType, property, classmethod, staticmethod)
    methods = [name for name, each in vars(Task).items() if isinstance(each, kinds) and not name.startswith("__")]
    assert Task.__bases__ == (abc.ABC,) and 5 < len(methods) <= 15
