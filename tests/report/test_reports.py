import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import numpy as np
import onnx
import pytest
from PIL import Image

import dfonnx
from dfonnx.results.schema import RESULTS, schema_text
from tests import graphs

HOSTILE = "<img src=x onerror=1>[red]|*\x1b[2J"
PROBE = """<meta charset="utf-8"><iframe src="report.html" style="width:360px;border:0" onload="
const page = this.contentDocument, images = [...page.images];
document.body.textContent = JSON.stringify({
  overflow: page.documentElement.scrollWidth > 360, broken: images.filter(image => !image.naturalWidth).length,
  images: images.length, finding: page.querySelector('h1').textContent})
"></iframe>"""


@pytest.fixture(scope="module")
def results(tmp_path_factory, model, data):
    """A saved run of every command that needs no PyTorch, with hostile class, node and file names."""
    home, proto = tmp_path_factory.mktemp("runs"), onnx.load(model)
    for node in proto.graph.node:
        node.name += HOSTILE
    onnx.save(proto, model := home / f"{HOSTILE}.onnx")
    worse = graphs.with_weight(model, "Conv", 1, lambda weights: weights[:6].fill(0))
    calls = {name: ((model, data), {}) for name in ("init", "scan", "select", "coverage", "fuzz")} | {
        "inspect": ((model,), {}),
        "expose": ((model,), {"to": home / "exposed.onnx"}),
        "replay": ((model, home / "fuzz"), {}),
        "attack": ((model, data), {"steps": 5, "seeds": 30}),
        "compare": ((model, worse, data), {}),
        "gate": ((worse, data), {"baseline": model, "min_class_accuracy": 0.99, "max_flip_rate": 0.5}),
    }
    names = [f"{number}{HOSTILE}" for number in range(10)]
    done = {
        name: getattr(dfonnx, name)(*sources, out=home / name, classes=names, **options)
        for name, (sources, options) in calls.items()
    }
    return done | {"demo": dfonnx.demo(out=home / "demo")}


def chromium(*words):
    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags = [*quiet.split(), "--disable-component-update", f"--user-data-dir={Path('profile').absolute()}"]
    return subprocess.run(
        [program, *flags, *["--no-sandbox"] * (os.getuid() == 0), *words],
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    ).stdout


@pytest.mark.parametrize("command", [name for name in RESULTS if name != "repair"])
def test_a_run_fits_the_schema_keeps_names_as_text_and_renders_again(run, root, results, command):
    folder = results[command].folder
    document, page = json.loads((folder / "result.json").read_text()), (folder / "report.html").read_text()
    jsonschema.validate(document, json.loads((root / "docs/result.schema.json").read_text()))
    assert all((folder / name).is_file() for name in document["files"])
    assert "<img src=x" not in page
    assert not re.search(r'(src|href)="(?!data:|#)|<script|url\(|\x1b', page)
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
    assert len(dfonnx.scan(net.model(net.head(x, 2)), graphs.images(4, (4, 4, 1)), out="run").maps) > 26_560
    assert Path("run/report.html").stat().st_size < 1_000_000


@pytest.mark.parametrize(("command", "images"), [("demo", 60), ("compare", 5), ("gate", 0)])
def test_in_a_browser_on_a_phone(results, command, images):
    shutil.copy(results[command].folder / "report.html", ".")
    Path("probe.html").write_text(PROBE)
    dom = chromium("--allow-file-access-from-files", "--dump-dom", Path("probe.html").absolute().as_uri())
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert (seen["overflow"], seen["broken"], seen["images"] >= images) == (False, 0, True)
    assert len(seen["finding"]) > 20


def test_in_light_in_dark_and_in_print(results):
    address = (results["scan"].folder / "report.html").as_uri()
    for scheme, is_light in ((1, True), (0, False)):
        chromium(f"--blink-settings=preferredColorScheme={scheme}", "--screenshot=shot.png", address)
        assert (np.mean(Image.open("shot.png").convert("L")) > 128) == is_light
    chromium("--print-to-pdf=page.pdf", address)
    assert b"/Image" in Path("page.pdf").read_bytes()
