"""The gallery of mistakes in Chromium. What it shows is held against result.json."""

import csv
import json
import shutil
import time
from pathlib import Path

import onnx
import pytest
from PIL import Image

import dfonnx
from tests import graphs

GALLERY = "section:has(.save)"
NAMES = [f"={number}+<i>" for number in range(10)]


@pytest.fixture(scope="module", params=["classifier", "detector"])
def gated(request, tmp_path_factory, model, data):
    """A run's folder, its result.json, and its model."""
    home = tmp_path_factory.mktemp("my #1 run")
    if request.param == "classifier":
        for at, (image, label) in enumerate(zip(*data, strict=True)):
            (home / f"photos/{label}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(image[..., 0]).resize((56, 56)).save(home / f'photos/{label}/={at} "é,#.png')
        onnx.save(
            graphs.with_weight(model, "Conv", 1, lambda weights: weights[:6].fill(0)), candidate := home / "a.onnx"
        )
        sources, options = (candidate, home / "photos"), {"baseline": model, "classes": NAMES, "fit": "stretch"}
    else:
        shared = request.getfixturevalue("shared")
        sources = shared / "models/detection/yolov8n_320_int8_concat_fault.onnx", shared / "data/coco/instances.json"
        options = {"baseline": shared / "models/detection/yolov8n_320.onnx", "sample": 24}
    dfonnx.gate(*sources, diagnose=False, out=home / "run", **options)
    return home / "run", json.loads((home / "run/result.json").read_text()), options["baseline"]


def shown(browser):
    return browser.each(f"{GALLERY} .open")


def count(browser):
    return int(browser.each(f"{GALLERY} .status")[0].split(" of ")[1].split()[0])


def ids(mistakes):
    return [each["id"] for each in mistakes]


def test_filters_and_the_open_image_are_in_the_address(browser, gated):
    folder, result, _ = gated
    browser.open(folder / "report.html")
    page = len(shown(browser))
    assert (count(browser), shown(browser)) == (result["mistake_count"], ids(result["mistakes"])[:page])

    if result["confusion"]:
        cell = next(each for each in result["confusion"] if each["expected"] != each["answer"] and each["count"] > 1)
        label, answer = NAMES[cell["expected"]], NAMES[cell["answer"]]
        browser.click(f".cells tr:nth-child({cell['expected'] + 2}) > :nth-child({cell['answer'] + 2}) a")
        wanted = [
            each for each in result["mistakes"] if (each["classes"], each["answers"][-1]["words"]) == ([label], answer)
        ]
        assert len(wanted) == cell["count"]
    else:
        name = browser.each("[data-label=Class] a")[0]
        browser.click("[data-label=Class] a")
        wanted = [each for each in result["mistakes"] if name in each["classes"]]
    assert (count(browser), shown(browser)) == (len(wanted), ids(wanted)[:page])

    browser.click(f"{GALLERY} .open")
    browser.press("ArrowRight")
    assert browser.each("dialog[open] h2") == [wanted[1]["id"]]
    assert browser.each("dialog img", "each.src.slice(0, 5)") == ["file:"]  # the original
    address = browser.run("location.hash")
    browser.press("ArrowLeft")
    assert browser.each("dialog[open] h2") == [wanted[0]["id"]]
    for left in (len(wanted), result["mistake_count"]):
        browser.run("new Promise(done => { addEventListener('popstate', () => done(), {once: true}); history.back() })")
        assert (browser.each("dialog[open]"), count(browser)) == ([], left)

    Path("a/b/c").mkdir(parents=True)
    browser.open(shutil.copy(folder / "report.html", "a/b/c"), address, width=390)
    assert (browser.each("dialog[open] h2"), browser.each("dialog .place")) == (
        [wanted[1]["id"]],
        [f"2 of {len(wanted)}"],
    )
    assert browser.each("dialog img", "each.src.slice(0, 5)") == ["data:"]


def test_each_answer_can_be_switched_off(browser, gated):
    folder, result, _ = gated
    browser.open(folder / "report.html", "#list=mistakes&open=0")
    said = {each["whose"]: each for each in result["mistakes"][0]["answers"]}
    assert list(said) == ["label", "baseline", "candidate"]
    for whose, each in said.items():
        assert browser.each(f"dialog .said.{whose}") == [f"{whose} {each['words']}"]
        assert len(browser.each(f"dialog .{whose} polyline", "1")) == len(each["strokes"])
        browser.click(f"dialog [name={whose}]")
        assert not any(browser.each(f".said.{whose}, .strokes.{whose}", "each.checkVisibility()"))
    assert browser.errors == []


def saved(browser):
    folder = Path("downloads").absolute()
    shutil.rmtree(folder, ignore_errors=True)
    browser.send("Page.setDownloadBehavior", behavior="allow", downloadPath=str(folder))
    browser.click(f"{GALLERY} .save")
    for _ in range(600):
        if (folder / "mistakes.csv").exists():
            break
        time.sleep(0.05)
    return folder / "mistakes.csv"


def test_the_saved_table_is_data(browser, gated):
    folder, result, model = gated
    browser.open(folder / "report.html")
    browser.choose(f"{GALLERY} [name=class]", name := result["mistakes"][0]["classes"][0])
    options = {"fit": "stretch"} if result["confusion"] else {}
    assert dfonnx.coverage(model, saved(browser), **options).data.count == count(browser)
    assert count(browser) == sum(name in each["classes"] for each in result["mistakes"])

    browser.choose(f"{GALLERY} [name=class]", "")
    for row in (2, 0):
        browser.click(f"{GALLERY} .tick[value='{row}']")
    _, *rows = csv.reader(saved(browser).read_text(encoding="utf-8-sig").splitlines())
    wanted = [result["mistakes"][row] for row in (0, 2)]
    assert [Path(row[0]).name for row in rows] == [Path(each["id"]).name for each in wanted]
    assert [row[1:] for row in rows] == [[each["label_cell"]] if each["label_cell"] else [] for each in wanted]


def test_a_spreadsheet_takes_no_cell_for_a_formula(browser, gated):
    browser.open(gated[0] / "report.html")
    assert (
        browser.run("""["=1+1", "@a", "007", "7", 'a"b'].map(csvCell).join()""")
        == '''"'=1+1","'@a","'007","7","a""b"'''
    )


def test_a_map_can_be_laid_over_its_image(browser, model, data):
    top = dfonnx.scan(model, data, out="run").maps[0]
    browser.open("run/report.html", f"#map={top.layer_index}:{top.channel}")
    assert browser.each("dialog .under", "each.checkVisibility()") == [False] * 3
    browser.click("dialog [name=laid]")
    assert browser.each("dialog .under", "each.checkVisibility()") == [True] * 3
    assert top.worst_operator in browser.each("dialog small")[0]
