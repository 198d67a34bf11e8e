import inspect
import pkgutil
from pathlib import Path

import onnx
import pytest

import dfonnx
from dfonnx.settings.commands import COMMANDS


def test_the_public_surface_is_pinned():
    errors = {"DataError", "DfonnxError", "Interrupted", "ModelError", "PlatformError", "SettingsError"}
    analyses = {"attack", "compare", "coverage", "fuzz", "gate", "repair", "replay", "scan", "select"}
    others = {"__version__", "demo", "doctor", "expose", "init", "inspect", "render"}
    assert set(dfonnx.__all__) == errors | analyses | others
    assert all(callable(getattr(dfonnx, name)) for name in COMMANDS)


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
