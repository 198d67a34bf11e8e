import importlib.util
import inspect
import os
import pkgutil
import pydoc
import re
import subprocess
import sys
import typing
from pathlib import Path

import onnx
import pytest

import dfonnx
from dfonnx.commands.table import COMMANDS


def test_the_public_surface_is_pinned():
    errors = {"DataError", "DfonnxError", "Interrupted", "ModelError", "PlatformError", "SettingsError"}
    analyses = {"attack", "compare", "coverage", "fuzz", "gate", "repair", "replay", "requantize", "scan", "select"}
    analyses |= {"adapt", "adequacy", "drift", "dump", "slices"}
    others = {"__version__", "demo", "doctor", "expose", "init", "inspect", "render"}
    results = {f"{name.title()}Result" for name in analyses | {"demo", "init", "inspect"}}
    parts = {"Check", "Diagnosis", "Failure", "Finding", "Result"}
    protocols = {"Answers", "Dataset", "GateCheck", "Operator", "Pool", "Selector"}
    assert set(dfonnx.__all__) == errors | analyses | others | results | parts | protocols
    for name in set(dfonnx.__all__) - {"__version__"}:
        assert getattr(dfonnx, name).__name__ == name


def test_no_module_shares_a_functions_name():
    assert {module.name for module in pkgutil.iter_modules(dfonnx.__path__)}.isdisjoint(dfonnx.__all__)


def test_a_function_prints_and_writes_nothing(model, data, capfd):
    results = [dfonnx.scan(model=source, data=data) for source in (model, model.read_bytes(), onnx.load(model))]
    assert results[0].maps == results[1].maps == results[2].maps
    assert (tuple(capfd.readouterr()), list(Path().iterdir())) == (("", ""), [])


def test_options_are_in_the_signature_and_checked(model, data):
    assert inspect.signature(dfonnx.scan).parameters["mutants"].default == 1
    with pytest.raises(dfonnx.SettingsError, match="Did you mean 'mutants'"):
        dfonnx.scan(model, data, mutant=2)
    with pytest.raises(dfonnx.SettingsError, match="whole number"):
        dfonnx.scan(model, data, mutants=0)


@pytest.mark.parametrize("name", [*COMMANDS, "render"])
def test_help_documents_every_argument(name):
    function = getattr(dfonnx, name)
    page = pydoc.plain(pydoc.render_doc(function))
    documented = re.findall(r"^ {8}(\w+): \S", page[page.index("Args:") : page.index("Returns:")], re.MULTILINE)
    assert documented == list(inspect.signature(function).parameters)
    assert "Raises:" in page
    assert re.findall(r"--\w+", page) == []


@pytest.mark.parametrize("name", COMMANDS)
def test_no_argument_is_untyped(name):
    for argument, hint in typing.get_type_hints(getattr(dfonnx, name)).items():
        assert typing.Any not in (hint, *typing.get_args(hint)), argument


USERS_SCRIPT = """
from pathlib import Path
import numpy as np
import dfonnx

class Photos:
    def __len__(self) -> int: return 1
    def __getitem__(self, index: int) -> np.ndarray: return np.zeros(1)

def network(batch: np.ndarray) -> np.ndarray: return batch

verdict: dfonnx.GateResult = dfonnx.gate(network, Photos(), baseline=Path("m.onnx"), size=(8, 8), threshold=0.4)
checks: list[dfonnx.Check] = verdict.checks
failures: list[dfonnx.Failure] = dfonnx.fuzz(b"", [Path("a.png")], labels=[1]).failures
dfonnx.scan("m.onnx", (np.zeros(1), [1]), layers=[0], mean=0.5)
data: dfonnx.Dataset = Photos()
dfonnx.gate("m.onnx", "test/", min_acuracy=0.9)  # call-arg
dfonnx.gate("m.onnx", "test/", min_accuracy="high")  # arg-type
dfonnx.gate("m.onnx", 3)  # arg-type
dfonnx.gate("m.onnx", "test/", baseline=3)  # arg-type
dfonnx.repair(network, "test/")  # arg-type
dfonnx.expose(network)  # arg-type
verdict.pased  # attr-defined
dfonnx.gait  # attr-defined
"""


@pytest.mark.skipif(not importlib.util.find_spec("mypy"), reason="mypy is not installed")
@pytest.mark.slow
def test_mypy_finds_the_mistakes_in_a_users_script_and_nothing_else(root):
    Path("script.py").write_text(USERS_SCRIPT)
    # The project's own settings keep mypy out of PyTorch and Numba, which would take it minutes.
    options = ["--config-file", root / "pyproject.toml", "--follow-imports", "silent"]
    environment = os.environ | {"MYPYPATH": os.pathsep.join([str(root), str(root / "kernels")])}
    command = [sys.executable, "-m", "mypy", *options, "script.py"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    found = re.findall(r"^script.py:(\d+): error: .*\[([\w-]+)\]$", done.stdout, re.MULTILINE)
    lines = enumerate(USERS_SCRIPT.splitlines(), 1)
    expected = [(str(number), line.partition("# ")[2]) for number, line in lines if "# " in line]
    assert found == expected, done.stdout + done.stderr
