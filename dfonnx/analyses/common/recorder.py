"""What an analysis notes on its way, for its result."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dfonnx.data.dataset import Dataset
from dfonnx.feeding.feed import Feed
from dfonnx.tasks.tally import Tally


@dataclass(frozen=True)
class Tried:
    """A recipe that was raced."""

    name: str
    feed: Feed
    score: float  # the task's leading metric, on the images that it ran on


@dataclass
class Recorder:
    started: float = field(default_factory=time.perf_counter)
    warnings: list[str] = field(default_factory=list)
    resolved: dict[str, Any] = field(default_factory=dict)  # what the analysis chose for options that were left open
    attachments: dict[str, bytes] = field(default_factory=dict)
    tally: Tally = field(default_factory=Tally)  # of the largest clean pass so far
    inputs: list[Path] = field(default_factory=list)  # the files that are read, which no output may replace
    data_path: Path | None = None  # unless the images are in memory
    tried: list[Tried] = field(default_factory=list)  # the winner first
    search_passes: int = 0  # spent on settling the preprocessing
    other_data: list[Dataset] = field(default_factory=list)

    def attach(self, name: str, content: bytes) -> str:
        self.attachments[name] = content
        return name

    def count(self, tally: Tally) -> None:
        self.tally = max(self.tally, tally, key=lambda each: each.inputs)
