"""What does this tool do? Scan, select, fuzz and gate, on a bundled model and images."""

from __future__ import annotations

from importlib import resources
from pathlib import Path
from typing import Any

from dfonnx.analyses.fuzzing.command import fuzz
from dfonnx.analyses.gating.command import gate
from dfonnx.analyses.scanning.command import scan
from dfonnx.analyses.selection.command import select
from dfonnx.results.base import Result
from dfonnx.results.preparation import DemoResult
from dfonnx.settings.commands import FuzzSettings, GateSettings, ScanSettings, SelectSettings
from dfonnx.settings.options import pick
from dfonnx.settings.shared import RunSettings

PARTS = ("scan", "select", "fuzz", "gate")
CLASSES = ("T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot")


def demo(settings: RunSettings) -> DemoResult:
    def options(command: str) -> dict[str, Any]:
        return pick(settings, RunSettings) | {"classes": CLASSES, "out": settings.out and Path(settings.out, command)}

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
    shared: dict[str, Any] = vars(parts[0]) | {"command": "demo", "warnings": [], "attachments": {}}
    shared |= {name: sum(getattr(part, name) for part in parts) for name in ("seconds", "forward_passes")}
    return DemoResult(**{name: shared[name] for name in Result.__dataclass_fields__}, parts=parts)
