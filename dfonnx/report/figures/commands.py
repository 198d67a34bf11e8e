"""Which figures each command has."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dfonnx.report.figures import adequacy, drift, inputs, maps, shipping
from dfonnx.report.figures.kinds import Figure
from dfonnx.results.base import Result

_FIGURES: dict[str, Callable[[Any, bool], list[Figure]]] = {
    "scan": maps.scan,
    "adequacy": adequacy.adequacy,
    "attack": maps.attack,
    "select": inputs.select,
    "fuzz": inputs.fuzz,
    "replay": inputs.replay,
    "drift": drift.drift,
    "compare": shipping.compare,
    "gate": shipping.gate,
}


def figures(result: Result, brief: bool) -> list[Figure]:
    """`brief` asks for the leading figure alone, as a preview on the page of a run with parts."""
    return _FIGURES[result.command](result, brief) if result.command in _FIGURES else []
