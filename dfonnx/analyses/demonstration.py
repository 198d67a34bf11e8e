"""What does this tool do? Scan, select, fuzz, gate, requantize and adapt, on a bundled model and images."""

from __future__ import annotations

import tempfile
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from dfonnx.analyses.drifting.adapting import adapt
from dfonnx.analyses.fuzzing.command import fuzz
from dfonnx.analyses.gating.command import gate
from dfonnx.analyses.requantizing.command import requantize
from dfonnx.analyses.scanning.command import scan
from dfonnx.analyses.selection.command import select
from dfonnx.results.base import NextStep, Result
from dfonnx.results.drift import AdaptResult
from dfonnx.results.mending import RequantizeResult
from dfonnx.results.preparation import DemoResult
from dfonnx.settings.commands import (
    AdaptSettings,
    FuzzSettings,
    GateSettings,
    RequantizeSettings,
    ScanSettings,
    SelectSettings,
)
from dfonnx.settings.options import pick
from dfonnx.settings.shared import RunSettings

PARTS = ("scan", "select", "fuzz", "gate")
MENDS = ("requantize", "adapt")
MENDED_IMAGES = 300
DARKNESS = 4  # what the pixels are divided by
CLASSES = ("T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot")
DECLARED = {"classes": CLASSES, "scale": 1 / 255}


def demo(settings: RunSettings) -> DemoResult:
    def options(command: str) -> dict[str, Any]:
        return pick(settings, RunSettings) | DECLARED | {"out": settings.out and Path(settings.out, command)}

    with resources.as_file(resources.files("dfonnx") / "assets") as assets:
        model, data = assets / "fashion_cnn.onnx", assets / "fashion_1000.npz"
        parts: list[Result] = [
            scan(model, data, ScanSettings(**options("scan"), mutants=3)),
            select(model, data, SelectSettings(**options("select"))),
            fuzz(model, data, FuzzSettings(**options("fuzz"))),
            gate(
                model,
                data,
                GateSettings(**options("gate"), min_accuracy=0.85, min_mutated_accuracy=0.8, max_flip_rate=0.15),
            ),
        ]
        with np.load(data) as file:
            images, labels = file["images"], file["labels"]
        known, others = slice(MENDED_IMAGES), slice(-MENDED_IMAGES, None)
        reference, dark = (images[known], labels[known]), (images[others] // DARKNESS, labels[others])
        mends: list[Result] = []
        with tempfile.TemporaryDirectory() as folder:
            mended, adapted = Path(folder, "mended.onnx"), Path(folder, "adapted.onnx")
            damaged, mending = assets / "fashion_cnn_int8.onnx", RequantizeSettings(**options("requantize"), to=mended)
            mends.append(_with_model(requantize(model, damaged, reference, mending), mended))
            adapting = AdaptSettings(**options("adapt"), reference=reference, to=adapted)
            mends.append(_with_model(adapt(model, dark, adapting), adapted))
    shared: dict[str, Any] = vars(parts[0]) | {"command": "demo", "warnings": [], "attachments": {}}
    shared["next_steps"] = [
        NextStep("Try your own model: give it and some labelled images to the command scan or gate.")
    ]
    for part in (*parts, *mends):  # their commands would name files inside the package
        part.next_steps = []
    shared |= {name: sum(getattr(part, name) for part in (*parts, *mends)) for name in ("seconds", "forward_passes")}
    return DemoResult(**{name: shared[name] for name in Result.__dataclass_fields__}, parts=parts, mends=mends)


def _with_model(result: RequantizeResult | AdaptResult, written: Path) -> Result:
    """The model becomes a file of the run, so that it is saved with the rest or not at all."""
    result.settings["to"] = written.name
    if result.written:
        result.attachments[written.name], result.written = written.read_bytes(), written.name
    return result
