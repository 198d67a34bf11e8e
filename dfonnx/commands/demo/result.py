"""What demo returns."""

from dataclasses import dataclass

from dfonnx.runs.result import Result, inner


@dataclass(kw_only=True)
class DemoResult(Result):
    parts: list[Result] = inner("scan", "select", "fuzz", "gate")
    mends: list[Result] = inner("requantize", "adapt")
