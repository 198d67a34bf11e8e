"""The size of a page with a thousand failures, and how long Chromium takes to open it."""

import dataclasses
import runpy
import shutil
import sys
import tempfile
import time
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import dfonnx
from benchmarks.common import medians, photos, timed
from dfonnx.api.saving import save
from dfonnx.commands.fuzz.collecting import picture_paths
from dfonnx.commands.fuzz.result import FuzzResult, Group, Triage
from dfonnx.data.images.decode import encode_png
from experiments.common import table

FAILURES, SIDES, DISTINCT = 1000, (28, 224), 64
BROWSERS = Path(__file__).parents[2] / "tests/browsers.py"


def run(_: list[str], rounds: int) -> None:
    if not (program := shutil.which("chromium")):
        sys.exit("This benchmark needs Chromium. Install it, for example with: apt-get install chromium")
    assets = Path(str(resources.files("dfonnx") / "assets"))
    found = dfonnx.fuzz(assets / "fashion_cnn.onnx", assets / "fashion_1000.npz", limit=200)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        browser = runpy.run_path(str(BROWSERS))["Chromium"](program, Path(folder, "profile"))
        try:
            for side in SIDES:
                result, page = _multiplied(found, side), Path(folder, str(side), "report.html")
                save(result, page.parent)
                wall, cpu = np.median([_opening(browser, page) for _ in range(rounds + 1)][1:], axis=0)
                rows.append([f"{side}x{side}", f"{page.stat().st_size / 1e6:.1f}", f"{wall:.2f}", f"{cpu:.2f}"])
        finally:
            browser.close()
    table(f"{FAILURES:,} failures", ["Images", "Page, MB", "Seconds to open", "The browser's CPU seconds"], rows)


def gallery(_: list[str], rounds: int) -> None:
    """A gate on 50,000 images, with labels that make a tenth of them mistakes."""
    assets = Path(str(resources.files("dfonnx") / "assets"))
    model, chance = str(assets / "fashion_cnn.onnx"), np.random.default_rng(0)
    with np.load(assets / "fashion_1000.npz") as file:
        images = np.tile(file["images"], (50, 1, 1, 1)) ^ chance.integers(0, 8, (50_000, 28, 28, 1), np.uint8)
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    feeds = (
        {session.get_inputs()[0].name: each.transpose(0, 3, 1, 2) / np.float32(255)} for each in np.split(images, 100)
    )
    labels = np.concatenate([session.run(None, each)[0].argmax(axis=1) for each in feeds])
    labels[::10] = (labels[::10] + chance.integers(1, 10, 5000)) % 10
    with tempfile.TemporaryDirectory() as folder:
        result = dfonnx.gate(model, (images, labels), min_accuracy=0.8, scale=1 / 255, out=Path(folder, "run"))
        size = sum(each.stat().st_size for each in Path(folder, "run").rglob("*.*"))
        browser = runpy.run_path(str(BROWSERS))["Chromium"](shutil.which("chromium"), Path(folder, "profile"))
        actions = {
            "open": lambda: browser.open(Path(folder, "run/report.html")),
            "filter": lambda: browser.click(".cell a"),
            "enlarge": lambda: browser.click(".cards .open"),
            "next": lambda: browser.press("ArrowRight"),
        }
        try:
            seconds = medians({name: timed(each) for name, each in actions.items()}, rounds)
        finally:
            browser.close()
    pictured = sum(bool(each.picture) for each in result.mistakes)
    title = f"{result.mistake_count:,} mistakes, {pictured:,} with pictures: {size / 1e6:.1f} MB"
    table(title, ["Action", "Seconds"], [(name, f"{each:.2f}") for name, each in seconds.items()])


def _opening(browser: Any, page: Path) -> tuple[float, float]:
    """From asking for the page until its first cards are painted, with their pictures."""
    cpu, start = browser.cpu_seconds(), time.perf_counter()
    browser.open(page)
    spent = time.perf_counter() - start, browser.cpu_seconds() - cpu
    assert browser.each(".status")[0] == f"1–12 of {FAILURES:,}" and not browser.errors
    return spent


def _multiplied(found: FuzzResult, side: int) -> FuzzResult:
    """A real run's failures, repeated up to a thousand, each with two generated photos of its own."""
    pngs = [encode_png(each) for each in photos(DISTINCT, (side, side, 3))]
    count, failures, attachments = len(found.failures), [], {}
    for index in range(FAILURES):
        image, source, *_ = picture_paths(index)
        attachments |= {image: pngs[index % DISTINCT], source: pngs[(index + 1) % DISTINCT]}
        failure = found.failures[index % count]
        failures.append(dataclasses.replace(failure, id=f"photo-{index}.jpg", image=image, source=source))

    def grown(group: Group) -> Group:
        members = [index for index in range(FAILURES) if index % count in group.failures]
        return dataclasses.replace(group, count=len(members), failures=members)

    triage = Triage([*map(grown, found.triage.by_operator)], [*map(grown, found.triage.by_fault_type)])
    return dataclasses.replace(found, seeds=2 * FAILURES, failures=failures, triage=triage, attachments=attachments)
