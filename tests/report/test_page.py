"""report.html in real browsers. Each is started once, and what it shows is held against the result itself."""

import dataclasses
import io
import json
import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dfonnx
from dfonnx.report import pictures
from dfonnx.report.formats import formatted
from dfonnx.report.html import page as draw
from dfonnx.report.page import Page
from dfonnx.report.summary import Summary, Table
from dfonnx.report.view import view
from tests import browsers, graphs

pytestmark = pytest.mark.slow

ODD = "</script><img src=x onerror=1><!--&#"
NAMES = [f"{number}{ODD}" for number in range(10)]
CARDS, MAPS = "section:has([name=cause])", "#scan-table-0"
OFF_SCREEN = """[...document.querySelectorAll("td, th, img, select, input, button, p")]
  .filter(each => each.getBoundingClientRect().right > innerWidth).map(each => each.outerHTML.slice(0, 80))"""
BROKEN = (
    "[...document.images].filter(image => !image.naturalWidth).length + document.querySelectorAll('.absent').length"
)


@pytest.fixture(scope="module")
def runs(tmp_path_factory, root, model, data):
    home, few = tmp_path_factory.mktemp("a #1 run"), (data[0][:80], data[1][:80])
    worse = graphs.with_weight(model, "Conv", 1, lambda weights: weights[:6].fill(0))
    options = {"classes": NAMES, "device": "cpu"}
    limits = {"min_accuracy": 0.99, "max_accuracy_drop": 0.001, "min_agreement": 0.999}
    return {
        "scan": dfonnx.scan(model, few, out=home / "scan", **options),
        "fuzz": dfonnx.fuzz(model, few, out=home / "fuzz", **options),
        "compare": dfonnx.compare(model, worse, few, out=home / "compare", **options),
        "gate": dfonnx.gate(worse, few, baseline=model, out=home / "gate", **limits, **options),
        "demo": dfonnx.render(shutil.copytree(root / "tests/saved/0.1.0/runs/demo", home / "demo")),
    }


def page_of(result):
    return result.folder / "report.html"


def listed_inputs(browser):
    """The inputs on every page of the cards, from the present one on."""
    found = []
    while True:
        found += [note.removeprefix("input ") for note in browser.each(f"{CARDS} figcaption small")]
        if browser.each(f"{CARDS} [aria-label='Next page']", "each.ariaDisabled") == ["true"]:
            return found
        browser.click(f"{CARDS} [aria-label='Next page']")


def facts(browser):
    return dict(zip(browser.each("dialog dt"), browser.each("dialog dd"), strict=True))


def test_failures_are_paged_filtered_and_sorted(browser, runs):
    result = runs["fuzz"]
    failures, blamed = result.failures, result.triage.by_operator[0]
    browser.open(page_of(result))
    assert browser.each(f"{CARDS} .status") == [f"1–12 of {len(failures)}"]
    assert browser.each(f"{CARDS} figure:first-child .titles") == ["before", "after"]
    assert sorted(listed_inputs(browser)) == sorted(each.id for each in failures)

    browser.click("#fuzz-table-0 tbody a")
    caused = [failures[position] for position in blamed.failures]
    assert browser.each(f"{CARDS} .status")[0].endswith(f"with cause {blamed.name}, out of {len(failures)}")
    assert sorted(listed_inputs(browser)) == sorted(each.id for each in caused)

    number, count = Counter(each.expected for each in caused).most_common(1)[0]
    assert f"{NAMES[number]} ({count})" in browser.each(f"{CARDS} [name=class] option", "each.text")
    browser.choose(f"{CARDS} [name=class]", NAMES[number])
    browser.choose("[name=order]", "query highest")
    latest_first = sorted((each for each in caused if each.expected == number), key=lambda each: -each.query)
    assert listed_inputs(browser) == [each.id for each in latest_first]
    assert browser.each(f"{CARDS} figure:first-child .good") == [NAMES[number]]

    browser.choose(f"{CARDS} [name=search]", "no such words")
    assert (listed_inputs(browser), browser.each(f"{CARDS} .status")[0][:6], browser.errors) == ([], "0 of 0", [])


def test_any_layer_and_map_opens(browser, runs):
    maps = runs["scan"].maps
    browser.open(page_of(runs["scan"]))
    browser.click(".heat a.marked")
    assert browser.each("dialog h2") == [f"Layer {maps[0].layer_index}, channel {maps[0].channel}"]
    assert (facts(browser)["Rank"], len(browser.each("dialog img:not(.under)"))) == ("1", 6)

    browser.click("dialog .nearby a")
    browser.click("dialog [aria-label='Last page']")
    last = [each for each in maps if each.layer_index == maps[0].layer_index][-1]
    browser.click("dialog tbody tr:last-child [data-label=Channel] a")
    assert browser.each("dialog h2") == [f"Layer {last.layer_index}, channel {last.channel}"]
    assert (facts(browser)["fvs"], facts(browser)["Worst operator"]) == (f"{last.fvs:.4g}", last.worst_operator)

    browser.open(page_of(runs["compare"]), f"#layer={runs['compare'].origin.layer_index}")
    assert browser.each("dialog .titles") == ["image", "baseline", "candidate", "difference"]
    assert browser.errors == []


def test_by_keyboard(browser, runs):
    maps = runs["scan"].maps
    browser.open(page_of(runs["scan"]))
    for key in ("Tab", "Tab", "Tab", "Enter"):
        browser.press(key)
    assert browser.each("dialog[open] h2") == ["Layer 1"]
    browser.press("Escape")
    assert (browser.each("dialog[open]"), browser.run("location.hash")) == ([], "")

    browser.run(f"document.querySelector('{MAPS} [name=Layer]').focus()")
    browser.press("ArrowDown")
    browser.run(f"document.querySelectorAll('{MAPS} th button')[4].focus()")
    browser.press("Enter")
    scores = sorted((each.relative for each in maps if each.layer_index == 0), reverse=True)
    assert browser.each(f"{MAPS} [data-label=relative]") == [f"{score:.4g}" for score in scores[:10]]


def test_the_parts_link_to_each_other(browser, runs):
    dfonnx.render(runs["demo"].folder / "select")  # a part that is rendered alone keeps its links
    browser.open(page_of(runs["demo"]))
    route = {"#fuzz .status a": "fuzz", "nav [href*=select]": "select", "nav [href*=gate]": "gate", "nav a": "demo"}
    for link, command in route.items():
        browser.leave(lambda link=link: browser.click(link, settle=False))
        assert (browser.each(".command")[0], browser.each("[aria-current]")) == (f"dfonnx {command}", [command])
    browser.leave(lambda: browser.click(".heat a.marked", settle=False))
    assert browser.each("dialog[open] h2")[0].startswith("Layer ")


@pytest.mark.parametrize("command", ["scan", "fuzz", "compare", "demo"])
def test_alone_on_a_phone(browser, runs, command):
    browser.open(shutil.copy(page_of(runs[command]), "."), width=390)
    assert (browser.run(OFF_SCREEN), browser.run(BROKEN), browser.errors) == ([], 0, [])
    assert browser.run("document.images.length") > 8


def test_a_failed_gate_says_it_all_on_the_first_screen(browser, runs):
    result = runs["gate"]
    browser.open(page_of(result), width=390, height=844)
    visible = " ".join(browser.each("h1, p", "each.getBoundingClientRect().bottom < innerHeight ? each.innerText : ''"))
    failed = [check for check in result.checks if not check.passed]
    assert f"FAILED: a model in memory fails {len(failed)} of 3 checks." in visible and len(failed) > 1
    assert all(check.sentence[1:] in visible and check.remedy in visible for check in failed)
    assert browser.run(OFF_SCREEN) == []


def test_without_scripts_in_the_dark_and_in_print(browser, runs):
    result = runs["scan"]
    scores = [f"{each.fvs:.4g}" for each in result.maps]
    browser.open(page_of(result), scripts=False, width=390, dark=True)
    assert (browser.each(f"{MAPS} [data-label=fvs]"), browser.each(".listing")) == (scores, [])
    assert browser.run(OFF_SCREEN) == []
    assert np.mean(Image.open(io.BytesIO(browser.screenshot())).convert("L")) < 100

    browser.open(page_of(result), dark=True)
    browser.run(f"addEventListener('beforeprint', () => printed = document.querySelectorAll('{MAPS} tbody tr').length)")
    browser.send("Page.printToPDF", pageRanges="1")
    assert (browser.run("printed"), len(browser.each(f"{MAPS} tbody tr"))) == (len(scores), 10)
    browser.send("Emulation.setEmulatedMedia", media="print")
    assert browser.each("body", "getComputedStyle(each).backgroundColor") == ["rgb(255, 255, 255)"]


def test_pictures_over_the_budget_come_from_the_run_folder(browser, runs, monkeypatch):
    monkeypatch.setattr(pictures, "BUDGET", 3000)
    page = page_of(dfonnx.render(shutil.copytree(runs["fuzz"].folder, "run")))
    browser.open(page)
    assert set(browser.each("img", "each.src.slice(0, 5)")) == {"data:", "file:"}
    assert (browser.run(BROKEN), browser.errors) == (0, [])
    browser.open(shutil.copy(page, "."))
    assert re.match(r"Open this page in its run folder to see \w+/\d+.png", browser.each(".absent")[0])


def test_any_table_gets_the_controls_and_says_what_is_cut(browser, runs):
    table = Table("Shifts", ("Part", "Count"), [("ab"[number % 2], number) for number in range(40)])
    page = Page(lambda result: Summary("The SQNR fell.", tables=[table]))
    shown = view(dataclasses.replace(runs["gate"], command="survey", page=page, mistakes=[], patches=[]))
    shown["tables"][0]["total"] = 50
    Path("page.html").write_text(draw(shown), encoding="utf-8")
    browser.open("page.html")
    browser.choose("[name=Part]", "b")
    browser.click("th:last-child button")
    assert browser.each("[data-label=Count]")[:2] == ["39", "37"]
    assert browser.each(".status") == [
        "1–10 of 20 with part b, out of 40. This page holds 40 of 50: result.json has the rest"
    ]
    assert browser.each("dt")[0] == "SQNR"


def test_the_script_writes_numbers_as_python_does_and_no_other_script_runs(browser, runs):
    numbers = [0, 1, -3, 1234567, 0.0625, 0.125, 0.15, 2.5, -0.04, 1e-4, 9.9995e-5, 1.5e-12, 9999.5, 1e22, 0.1 + 0.2]
    numbers += (10 ** np.random.default_rng(0).uniform(-8, 8, 50)).tolist()
    cases = [(number, each) for number in numbers for each in (".1%", ".0%", ".4g", "g", ".1f", "+.2f", ",.0f")]
    cases += [(1234567, ","), (7, ""), (None, ".1f"), ([0.5, None], ".0%"), ("text", ".1f")]
    browser.open(page_of(runs["gate"]))
    written = browser.run(f"{json.dumps(cases)}.map(([value, format]) => formatted(value, format))")
    assert written == [formatted(*case) for case in cases]
    browser.run("document.body.append(Object.assign(document.createElement('script'), {text: 'ran = true'}))")
    assert browser.run("typeof ran") == "undefined"


def test_in_firefox(runs, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(pictures, "BUDGET", 3000)
    light = dfonnx.render(shutil.copytree(runs["fuzz"].folder, "run"))
    firefox = browsers.started(browsers.Firefox, "firefox-esr", tmp_path_factory)
    try:
        for result in (runs["demo"], runs["compare"], light, runs["scan"]):
            firefox.open(page_of(result))
            assert firefox.run("document.documentElement.className") == "scripted"
            assert (firefox.run(BROKEN), firefox.run("document.images.length") > 8) == (0, True)
        top = firefox.run("document.querySelector('[data-label=fvs]').textContent")
        assert (top, firefox.errors()) == (f"{runs['scan'].maps[0].fvs:.4g}", [])
        Path("faulty.html").write_text("<!doctype html><meta charset=utf-8><script>missing()</script>")
        firefox.open("faulty.html")
        assert "missing is not defined" in firefox.errors()[0]
    finally:
        firefox.close()
