"""Figures of compare and gate."""

from __future__ import annotations

import math

from dfonnx.report.figures.kinds import (
    Axis,
    Card,
    Cards,
    Figure,
    Gauge,
    Gauges,
    Picture,
    Plot,
    Words,
    finite_line,
    ticks,
)
from dfonnx.report.formats import FIGURE, figure
from dfonnx.report.summaries.parts import name
from dfonnx.report.summaries.shipping import limit
from dfonnx.results.shipping import Changed, Check, CompareResult, GateResult


def compare(result: CompareResult, brief: bool) -> list[Figure]:
    figures: list[Figure] = [_divergence(result)] if result.layers else []
    if result.changed:
        cards = [_changed(result, each, each.picture) for each in result.changed if each.picture]
        title = f"{len(result.changed)} inputs whose answer changed"
        if result.breakdown:
            figures.append(Cards(title=f"{title}, with the baseline on the left", layout="strips", cards=cards))
        else:
            figures.append(Cards(title=title, cards=cards))
    return figures


def gate(result: GateResult, brief: bool) -> list[Figure]:
    note = "The dot is the measured value, the bar its 95% interval, and the shaded side fails."
    return [Gauges(title="Checks", note=note, gauges=[_gauge(check) for check in result.checks])]


def _divergence(result: CompareResult) -> Plot:
    least = result.settings.get("min_sqnr") or 0
    lines = [
        finite_line("worst map", [(layer.layer_index, layer.worst_db) for layer in result.layers]),
        finite_line("median map", [(layer.layer_index, layer.median_db) for layer in result.layers]),
        finite_line("damaged below", [(layer.layer_index, least) for layer in result.layers]),
    ]
    levels = [level for line in lines for _, level in line.points]
    return Plot(
        title="Divergence along the depth",
        x=Axis("layer", ticks([layer.layer_index for layer in result.layers])),
        y=Axis("Signal to noise in dB, higher is closer", ticks(levels), unit="dB"),
        lines=lines,
    )


def _changed(result: CompareResult, entry: Changed, file: str) -> Card:
    caption = [Words(f"{name(result, entry.baseline)} →"), Words(name(result, entry.candidate), "strong")]
    label = "" if entry.label is None else f", labelled {name(result, entry.label)}"
    return Card([Picture(file, entry.id)], caption, f"input {entry.id}{label}", {"id": entry.id})


def _gauge(check: Check) -> Gauge:
    marks = [check.limit, check.value, *(check.interval or ())]
    finite = [mark for mark in marks if mark is not None and math.isfinite(mark)] or [0.0]
    margin = (max(finite) - min(finite)) / 8 or 1
    return Gauge(
        name=check.name,
        # Older runs saved no sentence.
        sentence=check.sentence or f"{check.name} is {figure(check.value)}, and must be {limit(check)}",
        detail=check.detail,
        passed=check.passed,
        value=check.value,
        limit=check.limit,
        at_least=check.at_least,
        interval=check.interval,
        count=check.count,
        low=min(finite) - margin,
        high=max(finite) + margin,
        format=FIGURE,
    )
