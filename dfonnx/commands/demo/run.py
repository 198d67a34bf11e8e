"""What does this tool do? Scan, select, fuzz, gate, requantize and adapt, on a bundled model and images."""

import tempfile
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from dfonnx.commands.adapt.options import AdaptSettings
from dfonnx.commands.adapt.result import AdaptResult
from dfonnx.commands.adapt.run import adapt
from dfonnx.commands.demo.result import DemoResult
from dfonnx.commands.fuzz.options import FuzzSettings
from dfonnx.commands.fuzz.run import fuzz
from dfonnx.commands.gate.options import GateSettings
from dfonnx.commands.gate.run import gate
from dfonnx.commands.requantize.options import RequantizeSettings
from dfonnx.commands.requantize.result import RequantizeResult
from dfonnx.commands.requantize.run import requantize
from dfonnx.commands.scan.options import ScanSettings
from dfonnx.commands.scan.run import scan
from dfonnx.commands.select.options import SelectSettings
from dfonnx.commands.select.run import select
from dfonnx.options.declaring import pick
from dfonnx.options.shared import RunSettings
from dfonnx.runs.result import NextStep, Result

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
