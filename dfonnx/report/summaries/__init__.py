"""Each command's finding in plain words and tables, which the terminal, the HTML and the Markdown all show."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dfonnx.report.summaries import inputs, maps, preparation, shipping
from dfonnx.report.summaries.parts import Summary, percent, preprocessing
from dfonnx.results.base import Result

_SUMMARIES: dict[str, Callable[[Any], Summary]] = {
    "demo": preparation.demo,
    "init": preparation.init,
    "inspect": preparation.inspect,
    "expose": preparation.inspect,
    "scan": maps.scan,
    "coverage": maps.coverage,
    "attack": maps.attack,
    "select": inputs.select,
    "fuzz": inputs.fuzz,
    "replay": inputs.replay,
    "compare": shipping.compare,
    "gate": shipping.gate,
    "repair": shipping.repair,
}


def summarise(result: Result) -> Summary:
    return _SUMMARIES[result.command](result)


def opening(result: Result) -> str:
    """What shows wrong preprocessing soonest: the clean accuracy or, without labels, the preprocessing itself."""
    if result.clean_accuracy is not None:
        return f"Clean accuracy: {percent(result.clean_accuracy)}."
    if result.command in ("inspect", "expose", "gate"):
        return ""
    return f"Preprocessing: {preprocessing(result.settings)}."
