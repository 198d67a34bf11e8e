import os
import subprocess
import sys
from pathlib import Path

from tests import browsers

# The tests run on every core already, so the spinning threads of NumPy's BLAS would only slow them down.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, settings

import dfonnx.runtime  # before any test loads ONNX Runtime, to turn off its telemetry
from dfonnx import cli
from tests import graphs

ROOT = Path(__file__).parent.parent
ASSETS = Path(dfonnx.__file__).parent / "assets"

settings.register_profile(
    "quick", derandomize=True, max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="Run the slow tests too.")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if {"shared", "browser"} & set(item.fixturenames):
            item.add_marker("slow")
    if not (config.getoption("slow") or config.getoption("markexpr")):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _forbid_skip((yield), item.get_closest_marker("gpu"))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield), False)


def _forbid_skip(report, needs_gpu):
    """CI has everything but a GPU, so there a missing tool or folder is a failure."""
    if report.skipped and os.environ.get("DFONNX_NO_SKIPS") and not needs_gpu:
        report.outcome, report.longrepr = "failed", f"Skipped under DFONNX_NO_SKIPS: {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def shared():
    if not (ROOT.parent / "shared/models/manifest.json").exists():
        pytest.skip("the real models and data are not in ../shared")
    return ROOT.parent / "shared"


@pytest.fixture(scope="session")
def bare_model():
    """The demo's trained model: 3 layers and 80 maps. Nothing says that it takes pixels from 0 to 1."""
    return ASSETS / "fashion_cnn.onnx"


@pytest.fixture(scope="session")
def model(bare_model, tmp_path_factory):
    """The same, with metadata that says so."""
    path = tmp_path_factory.mktemp("declared") / bare_model.name
    onnx.save(graphs.declaring(onnx.load(bare_model)), path)
    return path


@pytest.fixture(scope="session")
def fashion():
    with np.load(ASSETS / "fashion_1000.npz") as file:
        return file["images"], file["labels"]


@pytest.fixture(scope="session")
def data(fashion):
    return fashion[0][:200], fashion[1][:200]


@pytest.fixture
def npz(data):
    np.savez("data.npz", images=data[0], labels=data[1])
    return "data.npz"


@pytest.fixture
def run(monkeypatch, capsys):
    """The command line, in this process."""

    def call(*words):
        monkeypatch.setattr(sys, "argv", ["dfonnx", *map(str, words)])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return subprocess.CompletedProcess(words, ending.value.code, *capsys.readouterr())

    return call


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    chromium = browsers.started(browsers.Chromium, "chromium", tmp_path_factory)
    yield chromium
    chromium.close()
