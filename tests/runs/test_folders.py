"""Run folders lose nothing."""

import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import dfonnx
from dfonnx.runs import folders
from dfonnx.runtime.executor import Executor
from dfonnx.version import FORMAT


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_run_replaces_only_what_an_earlier_one_wrote(model, data):
    dfonnx.fuzz(model, data, limit=30, out="run")
    Path("run/failures/mine.txt").write_text("keep")
    result = dfonnx.select(model, data, out="run")
    assert set(snapshot("run")) == {Path("run", name) for name in (*result.files, "failures/mine.txt")}


def test_a_strangers_file_and_an_input_are_not_replaced(model, data):
    Path("mine").mkdir()
    Path("mine/report.html").write_text("keep")
    with pytest.raises(dfonnx.SettingsError, match="not written by dfonnx"):
        dfonnx.scan(model, data, out="mine")
    dfonnx.fuzz(model, data, limit=30, out="run")
    before = snapshot(".")
    for call in (lambda: dfonnx.replay(model, "run", out="run"), lambda: dfonnx.scan(model, "run/failures", out="run")):
        with pytest.raises(dfonnx.SettingsError, match="an input"):
            call()
    assert snapshot(".") == before


@pytest.mark.parametrize("trouble", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_full_disk_or_ctrl_c_leaves_the_earlier_run_whole(run, model, npz, monkeypatch, trouble):
    dfonnx.scan(model, npz, out="run")
    before, write, calls = snapshot("run"), Path.write_bytes, []

    def failing(path, content):
        calls.append(write(path, content))
        if len(calls) == 5:
            raise trouble

    monkeypatch.setattr(Path, "write_bytes", failing)
    assert run("scan", model, npz, "--seed", 1, "--out", "run").returncode == (
        3 if isinstance(trouble, OSError) else 130
    )
    assert snapshot("run") == before


def test_a_failed_move_is_rolled_back(model, data, monkeypatch):
    dfonnx.scan(model, data, out="run")
    before, replace, calls = snapshot("run"), os.replace, []

    def failing(source, target):
        calls.append(source)
        if len(calls) == len(before) + 3:
            raise OSError(errno.EIO, "Input/output error")
        replace(source, target)

    monkeypatch.setattr(os, "replace", failing)
    with pytest.raises(dfonnx.PlatformError):
        dfonnx.scan(model, data, seed=1, out="run")
    assert snapshot("run") == before


def test_of_runs_that_save_into_one_folder_one_wins_whole():
    def save(name):
        files = {f"{name}/{number}.png": b"" for number in range(20)} | {folders.REPORT: name.encode()}
        result = {"format": FORMAT, "command": name, "settings": {}, "files": [*files, folders.RESULT]}
        for _ in range(10):
            folders.check_folder(Path("run"), [folders.RESULT, folders.REPORT])
            folders.save_run(Path("run"), files | {folders.RESULT: json.dumps(result).encode()})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(save, "abcd"))
    winner = folders.load_run("run")[1]
    assert set(snapshot("run")) == {Path("run", name) for name in winner["files"]}
    assert Path("run", folders.REPORT).read_text() == winner["command"]


@pytest.mark.parametrize("out", ["disk", "disk/new/run"])
def test_a_read_only_folder_is_refused_before_the_work(model, data, monkeypatch, out):
    Path("disk").mkdir()
    mkdir = os.mkdir

    def read_only(path, *more):  # mode bits would not stop root
        if Path(path).resolve().is_relative_to(Path("disk").resolve()):
            raise OSError(errno.EROFS, "Read-only file system")
        mkdir(path, *more)

    monkeypatch.setattr(os, "mkdir", read_only)
    monkeypatch.setattr(Executor, "run", lambda *_, **__: pytest.fail("the work began"))
    with pytest.raises(dfonnx.PlatformError, match="cannot be written: Read-only"):
        dfonnx.scan(model, data, out=out)


def test_a_newer_format_asks_for_an_upgrade(model, data):
    dfonnx.coverage(model, data, out="run")
    path = Path("run/result.json")
    path.write_text(path.read_text().replace('"format": 1', '"format": 99'))
    with pytest.raises(dfonnx.DataError, match="Upgrade"):
        dfonnx.render("run")


def test_a_saved_run_of_format_1_opens_and_replays(root, bare_model):
    shutil.copytree(root / "tests/saved/format-1", "run")
    saved = dfonnx.render("run")
    assert "data:image/png" in Path("run/report.html").read_text(encoding="utf-8")
    replayed = dfonnx.replay(bare_model, "run")
    assert (replayed.still_failing, replayed.settings["std"]) == (len(saved.failures), [0.9])
    assert saved.failures
