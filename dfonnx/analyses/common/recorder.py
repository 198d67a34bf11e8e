"""What an analysis notes on its way, for its result."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Any

from dfonnx.data.dataset import Dataset
from dfonnx.runtime.subject import Subject
from dfonnx.tasks.tally import Tally


@dataclass
class Recorder:
    started: float = field(default_factory=time.perf_counter)
    warnings: list[str] = field(default_factory=list)
    resolved: dict[str, Any] = field(default_factory=dict)  # what the analysis chose for options that were left open
    attachments: dict[str, bytes] = field(default_factory=dict)
    tally: Tally = field(default_factory=Tally)  # of the largest clean pass so far
    baselines: list[Subject] = field(default_factory=list)
    other_data: list[Dataset] = field(default_factory=list)

    def attach(self, name: str, content: bytes) -> str:
        self.attachments[name] = content
        return name

    def count(self, tally: Tally) -> None:
        self.tally = max(self.tally, tally, key=lambda each: each.inputs)
