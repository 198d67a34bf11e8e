"""The mistakes of a run, against plain ONNX Runtime, and the index of a folder of runs."""

import json
import os
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import dfonnx
from dfonnx.measures import slips
from tests import graphs, planted


@pytest.mark.parametrize("command", ["scan", "select", "coverage", "fuzz", "slices"])
def test_every_labelled_run_lists_the_wrong_images_worst_first(model, data, command):
    result, logits = getattr(dfonnx, command)(model, data, out="run"), planted.scores(model, data[0])
    margins = logits[np.arange(200), data[1]] - logits.max(axis=1)
    assert [each.index for each in result.mistakes] == np.argsort(margins)[: (margins < 0).sum()].tolist()
    assert all(Path("run", each.picture).exists() for each in result.mistakes)
    pairs = Counter(zip(data[1].tolist(), logits.argmax(axis=1).tolist(), strict=True))
    assert {(each.expected, each.answer): each.count for each in result.confusion} == pairs


def test_against_a_baseline_what_was_lost_comes_first(model, data):
    worse = graphs.with_weight(model, "Conv", 1, lambda weights: weights[:6].fill(0))
    result = dfonnx.gate(worse, data, baseline=model, diagnose=False, out="run")
    old, new = (planted.hits(each, *data) for each in (model, worse))
    kinds = ["lost"] * (old & ~new).sum() + ["wrong in both"] * (~old & ~new).sum() + ["won"] * (new & ~old).sum()
    assert [each.kind for each in result.mistakes] == kinds and result.mistake_count == len(kinds)


def test_what_is_left_out_is_said_and_no_batch_size_changes_it(model, data, monkeypatch):
    monkeypatch.setattr(slips, "PICTURE_BYTES", 8000)
    monkeypatch.setattr(slips, "MOST_LISTED", 30)
    labels = np.where(np.arange(200) % 2, data[1], (data[1] + np.arange(200) % 9 + 1) % 10)
    first, second = (dfonnx.coverage(model, (data[0], labels), batch_size=size, out="run") for size in (3, 200))
    pictured = [bool(each.picture) for each in first.mistakes]
    assert first.mistakes == second.mistakes and pictured == sorted(pictured, reverse=True) and 0 < sum(pictured) < 30
    assert (
        f"Only the worst 30 are listed. To keep the run small, only the worst {sum(pictured)}"
        in Path("run/report.html").read_text()
    )


def test_a_table_may_list_rows_of_an_array(model, npz, data):
    Path("some.csv").write_text(f"file,label\n{npz}#7,{data[1][7]}\n{npz}#3,{(data[1][3] + 1) % 10}\n")
    result = dfonnx.coverage(model, "some.csv", out="run")
    assert (result.data.count, [each.id for each in result.mistakes]) == (2, ["3"])
    Path("some.csv").write_text(f"file\n{npz}#200\n")
    with pytest.raises(dfonnx.DataError, match="lists row 200"):
        dfonnx.coverage(model, "some.csv")


def test_a_folder_of_runs_gets_an_index(run, model, data):
    for day, (name, limit) in enumerate((("z <b>", 0.5), ("a", 0.99))):
        result = dfonnx.gate(model, data, min_accuracy=limit, out=f"runs/{name}")
        os.utime(f"runs/{name}/result.json", (day * 86400,) * 2)
    dfonnx.coverage(model, data, out="runs/other/coverage")
    Path("runs/broken").mkdir()
    Path("runs/broken/result.json").write_text("{")
    listed = json.loads(run("report", "runs", "--json").stdout)
    assert [(each["run"], each["verdict"]) for each in listed] == [
        ("z <b>", "PASSED"),
        ("a", "FAILED"),
        ("other/coverage", None),
    ]
    page = Path("runs/index.html").read_text()
    assert (
        "The latest gate: FAILED. 1 of 2 gates passed, in 3 runs." in page and "<b>" not in page and "damaged" in page
    )
    assert f"{result.clean_accuracy:.1%}" in page and "./z%20%3Cb%3E/report.html" in re.findall(r'href="(.*?)"', page)
    Path("runs/index.html").write_text("mine")
    assert (run("report", "runs").returncode, Path("runs/index.html").read_text()) == (2, "mine")
