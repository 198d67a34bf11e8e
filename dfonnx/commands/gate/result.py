"""What gate returns."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from dfonnx.commands.compare.result import Breakdown, Origin
from dfonnx.commands.slices.result import Weaknesses
from dfonnx.runs.result import Finding, ModelFile, OutputNoise, Result
from dfonnx.study.speed import Speed


@dataclass(frozen=True)
class Check:
    name: str
    value: float | None
    limit: float
    passed: bool
    at_least: bool
    interval: list[float] | None
    count: int | None
    detail: str
    sentence: str = ""  # the value and the limit in plain words
    remedy: str = ""  # what to do next, if it failed
    is_default: bool = False  # dfonnx chose the limit


@dataclass(kw_only=True)
class GateResult(Result, Weaknesses):
    main_table = "checks"

    passed: bool
    reason: str
    checks: list[Check]
    baseline: ModelFile | None
    origin: Origin | None
    findings: list[Finding] = field(default_factory=list)
    breakdown: Breakdown | None = None
    outputs: list[OutputNoise] = field(default_factory=list)
    speed: Speed | None = None
    no_verdict: bool = False  # a later gate in this folder stopped with an error, which `reason` gives

    @property
    def failed(self) -> bool:
        return not self.passed

    def retracted(self, reason: str) -> GateResult:
        """With nothing left that could be read as a verdict."""
        emptied: dict[str, Any] = {name: [] for name in ("checks", "findings", "outputs", "warnings", "next_steps")}
        emptied |= dict.fromkeys(("origin", "breakdown", "clean_accuracy", "metrics", "speed"))
        emptied |= vars(Weaknesses()) | {"patches": [], "mistakes": [], "mistake_count": 0, "confusion": []}
        return replace(self, passed=False, no_verdict=True, reason=reason, **emptied)
