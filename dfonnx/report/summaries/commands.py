"""Which summary each command has."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dfonnx.report.summaries import adequacy, drift, inputs, maps, mending, preparation, shipping
from dfonnx.report.summaries.parts import Summary
from dfonnx.results.base import Result

_SUMMARIES: dict[str, Callable[[Any], Summary]] = {
    "demo": preparation.demo,
    "init": preparation.init,
    "inspect": preparation.inspect,
    "expose": preparation.inspect,
    "scan": maps.scan,
    "coverage": maps.coverage,
    "adequacy": adequacy.adequacy,
    "attack": maps.attack,
    "select": inputs.select,
    "fuzz": inputs.fuzz,
    "replay": inputs.replay,
    "compare": shipping.compare,
    "gate": shipping.gate,
    "requantize": mending.requantize,
    "drift": drift.drift,
    "adapt": drift.adapt,
    "repair": shipping.repair,
}


def summarise(result: Result) -> Summary:
    if result.command not in _SUMMARIES:
        return Summary(f"{result.command} ran on {result.data.count:,} inputs.")
    return _SUMMARIES[result.command](result)
