"""Figures of compare and gate."""

from __future__ import annotations

import math

from dfonnx.report.figures.heat import Scored, heat
from dfonnx.report.figures.kinds import (
    Axis,
    Card,
    Cards,
    Facts,
    Figure,
    Gauge,
    Gauges,
    Heat,
    Picture,
    Plot,
    Words,
    finite_line,
    ticks,
)
from dfonnx.report.figures.maps import titled
from dfonnx.report.formats import FIGURE, formatted
from dfonnx.report.summaries.parts import class_of, name
from dfonnx.report.summaries.shipping import check_sentence, interval_title
from dfonnx.results.shipping import Changed, Check, CompareResult, GateResult
from dfonnx.tasks.wording import is_drawn

PALE_DB = 10  # over the limit for damage, a map has no colour


def compare(result: CompareResult, brief: bool) -> list[Figure]:
    if not result.layers:
        return [_changes(result)]
    if brief:
        return [_heat(result)]
    return [_differences(result), _divergence(result), _heat(result), _changes(result)]


def gate(result: GateResult, brief: bool) -> list[Figure]:
    if result.no_verdict:
        return []
    note = f"The dot is the measured value, the bar its {interval_title(result.checks)}, and the shaded side fails."
    return [
        Gauges(
            title="Checks",
            note=note,
            gauges=[_gauge(check) for check in sorted(result.checks, key=lambda check: check.passed)],
        )
    ]


def _divergence(result: CompareResult) -> Plot:
    least = result.settings.get("min_sqnr") or 0
    # Heads are numbered after all the blocks, but lie among them, so one line through both would seem to recover.
    layers = [layer for layer in result.layers if layer.kind != "head"] or result.layers
    lines = [
        finite_line("worst map", [(layer.layer_index, layer.worst_db) for layer in layers]),
        finite_line("median map", [(layer.layer_index, layer.median_db) for layer in layers]),
    ]
    if result.origin or all(layer.worst_db >= least for layer in layers):  # otherwise agreement decided, not the maps
        lines.append(finite_line("damaged below", [(layer.layer_index, least) for layer in layers]))
    levels = [level for line in lines for _, level in line.points]
    return Plot(
        title="The difference, layer by layer",
        note="Layers of attention heads are left out here, and stand in the tables."
        * (len(layers) < len(result.layers)),
        x=Axis("layer", ticks([layer.layer_index for layer in layers])),
        y=Axis("SQNR in dB, higher is closer", ticks(levels), unit="dB"),
        lines=lines,
    )


def _blamed(result: CompareResult) -> tuple[int, int] | None:
    origin = result.origin
    if origin is None or origin.layer_index is None or origin.channel is None:
        return None
    return origin.layer_index, origin.channel


def _heat(result: CompareResult) -> Heat:
    return heat(
        (Scored(each.layer_index, each.channel, each.layer, each.sqnr_db) for each in result.maps),
        title="Which maps differ",
        measure="SQNR in dB",
        format=".1f",
        marked=_blamed(result),
        blank="not measured",
        harmless=(result.settings.get("min_sqnr") or 0) + PALE_DB,
    )


def _differences(result: CompareResult) -> Cards:
    """The layer in which the damage starts comes first, and then the others by depth."""
    start = result.origin.layer_index if result.origin else None
    ratios = {(each.layer_index, each.channel): each.sqnr_db for each in result.maps}
    cards = []
    for each in sorted(result.examples, key=lambda each: each.layer_index != start):
        ratio = ratios.get((each.layer_index, each.channel))
        caption = [
            Words(f"Layer {each.layer_index}, channel {each.channel}", "strong"),
            Words(f"· {formatted(ratio, '.1f')} dB"),
            *([Words("· the damage starts in this layer", "bad")] if each.layer_index == start else []),
        ]
        facts: Facts = {"id": each.id, "layer_index": each.layer_index, "channel": each.channel, "sqnr_db": ratio}
        pictures = titled(each.pictures, ("image", "baseline", "candidate", "difference"))
        cards.append(Card(pictures, caption, f"input {each.id}", facts))
    note = (
        f"{len(cards):,} of {len(result.maps):,} maps have pictures: the worst of each layer that differs. "
        "The two maps and their difference share one colour scale, from dark to bright."
    )
    return Cards(title="The worst maps, in both models", note=note, layout="strips", cards=cards)


def _changes(result: CompareResult) -> Cards:
    cards = [_changed(result, each) for each in result.changed]
    title = f"The answer changed on {len(cards):,} of {result.data.count:,} inputs"
    note = "Each has the baseline's answer, and then the candidate's."
    return Cards(title=title, note=note, layout="strips" if is_drawn(result.task) else "singles", cards=cards)


def _changed(result: CompareResult, entry: Changed) -> Card:
    caption = [Words(f"{name(result, entry.baseline)} →"), Words(name(result, entry.candidate), "strong")]
    if entry.baseline is None and entry.candidate is None:
        caption = [Words(entry.id, "strong")]  # masks and embeddings are too large to keep
    label = "" if entry.label is None else f", labelled {name(result, entry.label)}"
    answers = {"label": entry.label, "baseline": entry.baseline, "candidate": entry.candidate}
    facts = {"id": entry.id} | {whose: class_of(result, answer) for whose, answer in answers.items()}
    titles = ("baseline", "candidate") if is_drawn(result.task) else ()
    pictures = [Picture(entry.picture, entry.id, titles=titles)] if entry.picture else []
    return Card(pictures, caption, f"input {entry.id}{label}", facts)


def _gauge(check: Check) -> Gauge:
    marks = [check.limit, check.value, *(check.interval or ())]
    finite = [mark for mark in marks if mark is not None and math.isfinite(mark)] or [0.0]
    margin = (max(finite) - min(finite)) / 8 or 1
    return Gauge(
        name=check.name,
        sentence=check_sentence(check),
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
