import dataclasses
import json
import math
import re
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import numpy as np
import onnx
import pandas as pd
import pytest

import dfonnx
from dfonnx.api.saving import with_page
from dfonnx.commands.repair.result import Checkpoint, RepairResult, TargetedMap
from dfonnx.commands.scan.result import Accuracy
from dfonnx.report.html import page as draw
from dfonnx.report.view import view
from dfonnx.runs.result import Finding, ModelFile, Result
from dfonnx.runs.reviving import revive
from generating.schema import RESULTS, schema_text
from tests import graphs, planted

pytestmark = pytest.mark.slow

HOSTILE = "<img src=x onerror=1>[red]|*\x1b[2J"
COMMANDS = [name for name in RESULTS if name != "repair"]


@pytest.fixture(scope="module")
def results(tmp_path_factory, model, data, fashion):
    """A saved run of every command that needs no PyTorch, with hostile class, node and file names."""
    home, proto = tmp_path_factory.mktemp("runs"), onnx.load(model)
    for node in proto.graph.node:
        node.name += HOSTILE
    onnx.save(proto, model := home / f"{HOSTILE}.onnx")
    worse = graphs.with_weight(model, "Conv", 1, lambda weights: weights[:6].fill(0))
    miscalibrated = graphs.quantized(model, home / "int8.onnx", data[0], factor=255)
    calls = {name: ((model, data), {}) for name in ("init", "scan", "select", "coverage", "fuzz")} | {
        "slices": ((model, (planted.banded(fashion[0], np.arange(1000) % 8 == 0), fashion[1])), {}),
        "inspect": ((model,), {}),
        "expose": ((model,), {"to": home / "exposed.onnx"}),
        "dump": ((model, data), {"to": home / "dumped", "limit": 4}),
        "replay": ((model, home / "fuzz"), {}),
        "adequacy": ((model, data), {"mutants": 12}),
        "attack": ((model, data), {"steps": 5, "seeds": 30}),
        "compare": ((model, worse, data), {}),
        "requantize": ((model, miscalibrated, data), {"to": home / "mended.onnx"}),
        "drift": ((model, data[0] // 3), {"reference": data}),
        "adapt": ((model, data[0] // 3), {"reference": data, "to": home / "adapted.onnx"}),
        "gate": ((worse, data), {"baseline": model, "min_class_accuracy": 0.99, "max_flip_rate": 0.5}),
    }
    names = [f"{number}{HOSTILE}" for number in range(10)]
    done = {
        name: getattr(dfonnx, name)(*sources, out=home / name, classes=names, **options)
        for name, (sources, options) in calls.items()
    }
    return done | {"demo": dfonnx.demo(out=home / "demo")}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_run_fits_the_schema_keeps_names_as_text_and_renders_again(run, root, results, command):
    folder = results[command].folder
    document, page = json.loads((folder / "result.json").read_text()), (folder / "report.html").read_text()
    jsonschema.validate(document, json.loads((root / "docs/result.schema.json").read_text()))
    assert all((folder / name).is_file() for name in document["files"])
    assert "<img src=x" not in page
    assert not re.search(r'(src|href)="(?!data:|#|\w+/report.html)|url\(|\x1b', page)
    assert (page.count("<script"), page.count("</script>"), "What to do next" in page) == (2, 2, True)
    (folder / "report.html").unlink()
    done = run("report", folder)
    assert (folder / "report.html").read_text() == page
    assert (done.returncode, "\x1b" in done.stdout) == (0, False)


def test_names_stay_text_for_ci_and_the_terminal(run, results):
    folder, shown = results["gate"].folder, HOSTILE.replace("\x1b", "\\x1b")
    assert shown in ElementTree.parse(folder / "junit.xml").find(".//failure").get("message")
    assert r"&lt;img src=x onerror=1&gt;\[red\]\|\*" in (folder / "summary.md").read_text()
    assert shown in run("report", folder).stdout


def test_the_published_schema_is_current(root):
    assert (root / "docs/result.schema.json").read_text().strip() == schema_text()


def test_a_damaged_run_is_a_clear_error(run, results):
    Path("run").mkdir()
    Path("run/result.json").write_text(json.dumps(results["scan"].to_dict() | {"maps": [{"layer": 3}]}))
    done = run("report", "run")
    assert (done.returncode, "damaged: 'layer'" in done.stderr) == (2, True)


def test_a_report_of_very_many_maps_stays_small():
    net, x, before = graphs.Net(("N", 1, 4, 4)), "x", 1
    for after in [2048, 2] * 13:
        x, before = net.op("Tanh", net.conv(x, before, after)), after
    result = dfonnx.scan(net.model(net.head(x, 2)), graphs.images(4, (4, 4, 1)), out="run")
    assert len(result.maps) > 26_560
    assert (len(repr(result)) < 500, len(result._repr_html_()) < 5_000) == (True, True)
    assert Path("run/report.html").stat().st_size < 4_000_000
    assert len(view(result)["tables"][0]["rows"]) == len(result.maps)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_page_needs_only_the_json_view(results, command):
    sent = json.dumps(view(results[command]), allow_nan=False)
    assert draw(json.loads(sent)) == (results[command].folder / "report.html").read_text()


def test_the_view_holds_numbers_with_their_formats(results):
    result = results["compare"]
    shown = view(result)
    table, layer = shown["tables"][0], result.layers[1]
    assert table["rows"][1] == [1, layer.name, layer.worst_db, layer.median_db]
    assert (table["columns"][2]["format"], table["columns"][2]["unit"]) == (".1f", "dB")
    assert shown["figures"][1]["lines"][0]["points"][1] == [1, layer.worst_db]
    assert f">{layer.worst_db:.1f}</td>" in draw(shown)


def test_an_unsaved_result_has_its_pictures_in_the_view(results):
    shown = view(dataclasses.replace(results["scan"], folder=None))
    assert shown["images"][results["scan"].examples[0].pictures[0]].startswith("data:image/")


@pytest.mark.parametrize(
    ("command", "table", "field"),
    [("scan", "maps", "relative"), ("compare", "layers", "worst_db"), ("gate", "checks", "value")],
)
def test_a_number_that_was_not_finite_is_drawn_as_missing(results, command, table, field):
    first, *others = getattr(results[command], table)
    damaged = dataclasses.replace(
        results[command], **{table: [dataclasses.replace(first, **{field: math.inf}), *others]}
    )
    for result in (damaged, with_page(revive(damaged.to_dict(), type(damaged)))):
        text = re.sub(r"base64,[^\"]*|(?s:<script>.*)", "", draw(view(result)))
        assert not re.search(r"\b(nan|inf|None)\b", text)


@pytest.mark.parametrize("command", COMMANDS)
def test_in_a_notebook(results, command):
    finding = {"findings": [Finding("batch", "node", HOSTILE)]} if command == "inspect" else {}
    result = dataclasses.replace(results[command], warnings=[f"Mind {HOSTILE}"] * 1000, **finding)
    headline, text, markup = view(result)["headline"], repr(result), result._repr_html_()
    assert headline[:20] in text and headline[:20] in markup
    assert len(text) < 500 and text.count("\n") <= 1 and "\x1b" not in text
    assert "Mind &lt;img" in markup and len(markup) < 12_000
    assert ("Finding (batch): &lt;img" in markup) == bool(finding)
    assert not re.search(r"<(img|script|style|link)|\x1b", markup)


@pytest.mark.parametrize("command", [name for name in COMMANDS if name != "demo"])
def test_rows_are_flat(results, command):
    result = results[command]
    rows = result.rows()
    assert len(pd.DataFrame(rows)) == len(getattr(result, result.main_table)) > 0
    assert {type(cell) for row in rows for cell in row.values()} <= {str, int, float, bool, type(None)}


def test_functions_and_providers_are_named(results):
    gate, unsaved = results["gate"], ModelFile(None, "")
    theirs = gate.settings["baseline_preprocessing"] | {"provider": "CoreML"}
    settings = gate.settings | {"model_function": "engine", "baseline_function": "eager", "preprocess": "whiten"}
    settings |= {"provider": "OpenVINO", "interpolation": "bicubic", "baseline_preprocessing": theirs}
    files = gate.page.files(dataclasses.replace(gate, model=unsaved, baseline=unsaved, settings=settings), gate.folder)
    assert b"dfonnx gate the function engine" in files["junit.xml"]
    for text in (files["report.html"].decode(), files["summary.md"].decode()):
        assert "Tested the function engine, against the baseline function eager" in text
        assert "28x28, bicubic interpolation, then the function whiten; run with the provider OpenVINO." in text
        assert re.search(r"For the baseline: .*scale 1/255.*; run with the provider CoreML", text)
        assert "in memory" not in text


def test_inspect_shows_each_layers_kind(results):
    table = view(results["inspect"])["tables"][0]
    position = [column["title"] for column in table["columns"]].index("Kind")
    assert [row[position] for row in table["rows"]] == ["conv"] * 3


def test_a_repair_is_drawn_without_pytorch(results):
    shared = {entry.name: getattr(results["scan"], entry.name) for entry in dataclasses.fields(Result)}
    result = RepairResult(
        **shared | {"command": "repair"},
        helped=True,
        before=Accuracy(0.9, 0.7),
        after=Accuracy(0.9, 0.8),
        held_out=50,
        written="repaired.onnx",
        maps=[TargetedMap("conv", 1, 2, 0.123456, 0.05)],
        checkpoints=[Checkpoint(1, 0.5, 0.9, 0.8, True)],
    )
    drawn = re.sub("<td [^>]*>", "<td>", draw(view(with_page(result))))
    assert "<td>0.1235</td><td>0.05</td>" in drawn
    assert "<td>50%</td><td>90.0%</td><td>80.0%</td><td>kept</td>" in drawn
