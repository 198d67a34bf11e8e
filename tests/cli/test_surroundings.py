"""Signals, closed pipes, and folders that shadow a package."""

import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import dfonnx
from dfonnx.cli.progress import progress_bar
from dfonnx.commands.fuzz.search import Search

pytestmark = pytest.mark.slow

posix = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX signals and pipes")


@posix
def test_sigterm_during_a_search_keeps_it_beside_the_earlier_run(run, model, npz, monkeypatch):
    dfonnx.fuzz(model, npz, limit=20, out="run")
    earlier = Path("run/result.json").read_bytes()
    monkeypatch.setattr(Search, "run", lambda _: signal.raise_signal(signal.SIGTERM))
    assert run("fuzz", model, npz, "--out", "run").returncode == 130
    assert json.loads(Path("run/partial/result.json").read_text())["partial"]
    assert Path("run/result.json").read_bytes() == earlier
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@posix
def test_sigterm_waits_until_a_run_is_saved(run, model, npz, monkeypatch):
    dfonnx.scan(model, npz, limit=20, out="run")
    replace = os.replace

    def terminated(source, target):
        replace(source, target)
        if Path(source).name == "report.html":
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(os, "replace", terminated)
    assert run("coverage", model, npz, "--out", "run").returncode == 130
    saved = json.loads(Path("run/result.json").read_text())
    assert saved["command"] == "coverage"
    assert {path.relative_to("run").as_posix() for path in Path("run").rglob("*.*")} == set(saved["files"])


@posix
@pytest.mark.parametrize(("limit", "more", "code"), [(0.5, [], 0), (0.5, ["--json"], 0), (0.999, [], 1)])
def test_a_closed_pipe_leaves_the_verdicts_exit_code(model, npz, limit, more, code):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "dfonnx", "gate", model, npz, "--min-accuracy", str(limit), *more]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    assert (done.returncode, "Broken" in done.stderr) == (code, False)


@pytest.mark.parametrize("file", ["coverage/result.json", "coverage.py"])
def test_a_script_runs_beside_something_named_coverage(model, file):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text("{}")
    Path("script.py").write_text(
        f"import dfonnx; dfonnx.inspect({str(model)!r}); import coverage; print(coverage.__spec__)"
    )
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert str(Path("coverage").resolve()) in done.stdout, done.stderr


@posix
def test_a_terminal_is_told_when_kernels_compile(monkeypatch):
    terminal = io.StringIO()
    monkeypatch.setattr(terminal, "isatty", lambda: True)
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "200")
    with progress_bar() as progress:
        progress("Scanning", 0, 1)
        assert "Compiling" not in terminal.getvalue()
        assert numba.njit(lambda: 1)() == 1
    assert "Compiling kernels" in terminal.getvalue()
