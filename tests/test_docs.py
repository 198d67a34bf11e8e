"""The docs' examples run as they are written."""

import csv
import importlib.util
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from tests import graphs, planted

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def text(page):
    return (ROOT / "docs" / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text(page), re.DOTALL)


@pytest.fixture
def project(model, fashion):
    """The files that the docs speak of."""
    shutil.copy(model, "model.onnx")
    graphs.quantized(model, "candidate.onnx", fashion[0])
    for index, (image, label) in enumerate(zip(*fashion, strict=True)):
        folder = Path(f"test/{label}" if index < 200 else "pool" if index < 320 else f"train/{label}")
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(folder / f"{index}.png")
    Path("dark").mkdir()
    for index, image in enumerate(fashion[0][200:320]):
        Image.fromarray(image[..., 0] // 4).save(f"dark/{index}.png")


# The commands of quantization.md and detectors.md run beside their models, in tests/commands.
@pytest.mark.parametrize("pages", [("export.md", "failures.md"), ("drift.md",)], ids="+".join)
@pytest.mark.slow
def test_a_guides_commands(project, run, fashion, pages):
    script = "".join(block for page in pages for block in blocks(page, "sh"))
    lines = [line for line in script.splitlines() if not line.startswith("#")]
    assert len(lines) > 5
    for line in lines:
        if "repair" in line and not importlib.util.find_spec("torch"):
            continue
        if "--labels" in line:
            table = Path(re.search(r"--labels (\S+)", line)[1])
            header, *rows = csv.reader(table.read_text().splitlines())
            with table.open("w", newline="") as file:
                csv.writer(file).writerows([header, *([*row[:-1], fashion[1][int(row[1][:-4])]] for row in rows)])
        done = run(*shlex.split(line, comments=True)[1:])
        # On a few hundred images, it is chance whether the training helps.
        assert done.returncode in ((0, 1) if "repair" in line else ("exits 1" in line,)), (
            line,
            done.stdout,
            done.stderr,
        )


@pytest.mark.parametrize("page", ["python.md", "gate.md"])
@pytest.mark.slow
def test_the_python(project, page):
    code, names = "\n".join(blocks(page, "python")), {}
    assert "dfonnx.gate(" in code
    exec(code, names)
    tests = [function for name, function in names.items() if name.startswith("test_")]
    assert len(tests) == (page == "gate.md")
    for test in tests:
        test()


@pytest.mark.parametrize(("page", "command"), [("commands.md", "fuzz"), ("gate.md", "gate")])
@pytest.mark.slow
def test_the_settings(project, run, page, command):
    (settings,) = blocks(page, "toml")
    Path("dfonnx.toml").write_text(settings)
    done = run(command, "model.onnx", "test/", "--json")
    used, own = json.loads(done.stdout)["settings"], tomllib.loads(settings)[command]
    assert (done.returncode, {name: used[name] for name in own if name != "operators"}) == (
        0,
        {name: own[name] for name in own if name != "operators"},
    )


def commands(page):
    return [shlex.split(line)[1:] for block in blocks(page, "sh") for line in block.splitlines() if line.strip()]


@pytest.mark.slow
def test_the_guide_to_the_training_and_a_history(project, run, fashion):
    is_new = np.arange(1000) % 5 == 0
    Path("cameras").mkdir()
    with open("cameras.csv", "w") as table:
        print("file,label,camera", file=table)
        for index, image in enumerate(planted.banded(fashion[0], is_new)):
            Image.fromarray(image[..., 0]).save(f"cameras/{index}.png")
            print(f"cameras/{index}.png,{fashion[1][index]},{'new' if is_new[index] else 'old'}", file=table)
    assert [run(*words).returncode for words in commands("training.md")] == [0, 1, 0, 0]
    assert run("scan", "model.onnx", "test").returncode == 0
    assert [run(*words).returncode for words in commands("reports.md")] == [0, 0]


@pytest.mark.slow
def test_the_readmes_commands(run, shared, bare_model, fashion):
    """Each prints the start of every line that the README quotes, but for figures that depend on the processor."""
    shutil.copy(bare_model, "model.onnx")
    (int8,) = (each for each in bare_model.parent.glob("*.onnx") if each != bare_model)
    shutil.copy(int8, "int8.onnx")
    for index, (image, label) in enumerate(zip(*fashion, strict=True)):
        (folder := Path(f"test/{label}" if index < 700 else "tonight")).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0] // (1 if index < 700 else 4)).save(folder / f"{index}.png")
    shutil.copy(shared / "models/detection/yolov8n_320.onnx", "yolo.onnx")
    shutil.copy(shared / "models/detection/yolov8n_320_int8_concat_fault.onnx", "yolo-int8.onnx")
    Path("photos").mkdir()
    for photo in sorted((shared / "data/coco/images").iterdir())[:36]:
        shutil.copy(photo, "photos")
    examples = re.findall(r"```sh\ndfonnx (.*)\n```\n\n((?:>.*\n)+)", text(PAGES[0]))
    assert len(examples) == text(PAGES[0]).count("```sh\ndfonnx") > 5
    for command, quoted in examples:
        said = run(*shlex.split(command)).stdout
        print(said)
        for line in re.findall(r"> (.+)", quoted):
            assert re.sub(r"[\d.,]+", "", line)[:48] in re.sub(r"[\d.,]+", "", said), (command, said)


@pytest.mark.slow
def test_the_guide_to_other_kinds(project, run):
    Path("own.py").write_text(blocks("kinds.md", "python")[0])
    assert [run(*words).returncode for words in commands("kinds.md")] == [0, 0, 0]


@pytest.mark.slow
def test_the_trip_to_openvino_and_back(project, run):
    if not importlib.util.find_spec("openvino"):
        pytest.skip("OpenVINO is not installed")
    dump, *judging = commands("devices.md")
    assert run(*dump).returncode == 0
    # Its telemetry is on unless it finds itself in CI.
    script = textwrap.dedent(blocks("devices.md", "python")[0])
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"CI": "true"})
    assert [run(*words).returncode for words in judging] == [0, 0]
    Path("dfonnx.toml").write_text(blocks("devices.md", "toml")[0])
    assert run("compare", "model.onnx", "model.onnx", "test").returncode == 0


def test_the_github_job(project, run):
    _, gate, publish = re.findall(r"run: (.*)", blocks("gate.md", "yaml")[0])
    assert run(*gate.split()[1:]).returncode == 0
    subprocess.run(f"GITHUB_STEP_SUMMARY=step.md; {publish}", shell=True, check=True)
    assert "PASSED" in Path("step.md").read_text(encoding="utf-8")


@pytest.fixture
def make_docs():
    return runpy.run_path(str(ROOT / "tools/make_docs.py"))


@pytest.mark.parametrize("page", ["options", "api", "glossary"])
def test_a_generated_page_is_current(make_docs, page):
    assert make_docs[f"{page}_page"]() == text(f"{page}.md"), "Run python tools/make_docs.py."


def test_the_type_stub_is_current(make_docs):
    pytest.importorskip("ruff")
    assert make_docs["stub"]() == (ROOT / "dfonnx/__init__.pyi").read_text(encoding="utf-8"), "Run tools/make_docs.py."


def test_an_experiments_tables_are_written_as_csv_only_on_request(monkeypatch, capsys):
    evaluate, table = (
        runpy.run_path(str(ROOT / "tools/evaluate.py")),
        importlib.import_module("experiments.common").table,
    )

    def experiment(subjects, args):
        table("LeNet-5, natural images", ["Method", "Found, %"], iter([["`gini`", "7.5 ± 0.1"]]))
        table("2,007 seed images", ["Broken"], [[3]], name=subjects[0].name)

    monkeypatch.setitem(sys.modules, "experiments.selection", SimpleNamespace(run=experiment))
    for more in (["--write", "tables"], []):
        monkeypatch.setattr(sys, "argv", ["evaluate.py", "selection", "--subject", f"Net {len(more)}", "m", "d", *more])
        evaluate["main"]()
        assert "| `gini` | 7.5 ± 0.1 |" in capsys.readouterr().out
    assert {file.name: file.read_text(encoding="utf-8") for file in Path("tables").iterdir()} == {
        "selection-lenet-5-natural-images.csv": 'Method,"Found, %"\ngini,7.5 ± 0.1\n',
        "selection-net-2.csv": "Broken\n3\n",
    }


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)", text(PAGES[0]).partition("## Docs")[2]))
    assert linked == {page.name for page in PAGES[1:]}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", text(path), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], anchor
