"""index.html: a folder's runs, with each gate's verdict and its measures over time."""

import math
import urllib.parse
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from dfonnx.measures.table import format_of, title_of
from dfonnx.report.html import fill, stylesheet
from dfonnx.report.setup import model_name
from dfonnx.report.summary import summarise
from dfonnx.runs import folders
from dfonnx.runs.result import Result

MOST_MEASURES = 8


@dataclass(frozen=True)
class Entry:
    folder: str  # from the index
    written: datetime
    result: Result

    @property
    def address(self) -> str:
        return "./" + urllib.parse.quote(f"{self.folder}/{folders.REPORT}", errors="replace")

    @cached_property
    def verdict(self) -> str:
        """Empty for a command that gives none."""
        summary = summarise(self.result)
        return summary.headline.partition(":")[0] if summary.is_verdict else ""

    @cached_property
    def measures(self) -> dict[str, float]:
        values = {"accuracy": self.result.clean_accuracy, **(self.result.metrics or {})}
        return {name: value for name, value in values.items() if value is not None and math.isfinite(value)}


def history(entries: Sequence[Entry], unread: Sequence[str]) -> str:
    """`entries` go from the oldest to the newest, and `unread` says which folders could not be opened."""
    gates = [each for each in entries if each.verdict]
    names = list(dict.fromkeys(name for each in reversed(gates) for name in each.measures))[:MOST_MEASURES]
    return fill(
        "history.html",
        style=stylesheet(),
        headline=headline(entries),
        gates=gates,
        others=[(each, summarise(each.result).headline) for each in entries if not each.verdict],
        measures=[(name, title_of(name), format_of(name), _span(gates, name)) for name in names],
        model_name=model_name,
        unread=unread,
    )


def headline(entries: Sequence[Entry]) -> str:
    verdicts = [each.verdict for each in entries if each.verdict]
    runs = f"{len(entries):,} run{'s' * (len(entries) != 1)}"
    if not verdicts:
        return f"{runs}, and no gate among them."
    return (
        f"The latest gate: {verdicts[-1]}. {verdicts.count('PASSED'):,} of {len(verdicts):,} gates passed, in {runs}."
    )


def _span(gates: Sequence[Entry], name: str) -> tuple[float, float]:
    values = [each.measures[name] for each in gates if name in each.measures]
    margin = 0 if max(values) > min(values) else abs(values[0]) / 100 or 1
    return min(values) - margin, max(values) + margin
