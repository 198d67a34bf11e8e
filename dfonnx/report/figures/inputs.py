"""Figures of select, fuzz and replay."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from dfonnx.report.figures.kinds import (
    Axis,
    Card,
    Cards,
    Figure,
    Grid,
    GridCell,
    GridRow,
    Line,
    Picture,
    Plot,
    Words,
    ticks,
)
from dfonnx.report.formats import percent
from dfonnx.report.summaries.inputs import simplest
from dfonnx.report.summaries.parts import name
from dfonnx.results.inputs import Failure, FuzzResult, ReplayResult, Selected, SelectResult
from dfonnx.settings.operators import OPERATORS

CURVE_POINTS = 200
BINS = 7


def select(result: SelectResult, brief: bool) -> list[Figure]:
    cards = [_selected(result, each, each.picture) for each in result.selected if each.picture]
    layout = "pairs" if any(isinstance(each.predicted, dict) for each in result.selected) else "singles"
    return [Cards(title="The first to label", layout=layout, cards=cards[: 12 if brief else 96])]


def fuzz(result: FuzzResult, brief: bool) -> list[Figure]:
    if not result.failures:
        return []
    figures: list[Figure] = [_discovery(result)]
    if grid := _failure_grid(result):
        figures.append(grid)
    for group in result.triage.by_kind:
        cards = [_drawn(each) for each in simplest(result, group)[:12] if each.pictures]
        figures.append(
            Cards(title=f"{group.name.capitalize()}: {len(cards)} of {group.count}", layout="strips", cards=cards)
        )
    for group in () if result.triage.by_kind else result.triage.by_operator:
        shown = simplest(result, group)[: 4 if brief else 8]
        cards = [_failure(result, each) for each in shown]
        figures.append(Cards(title=f"Caused by {group.name}: {group.count}", layout="pairs", cards=cards))
    return figures


def replay(result: ReplayResult, brief: bool) -> list[Figure]:
    cards = [
        Card(
            [Picture(each.picture, each.id)],
            [Words(name(result, each.predicted), "strong"), Words(f"but is {name(result, each.expected)}", "bad")],
            f"input {each.id}: {each.description}",
            {"id": each.id},
        )
        for each in result.replayed
        if each.picture
    ]
    return [Cards(cards=cards)]


def _selected(result: SelectResult, entry: Selected, file: str) -> Card:
    caption = [Words(entry.predicted_name, "strong")]
    if isinstance(entry.label, dict) or (entry.label is not None and entry.predicted is None):
        caption.append(Words(f"· labelled {name(result, entry.label)}"))
    elif entry.label is not None:
        is_right = entry.label == entry.predicted
        caption.append(Words("is right", "good") if is_right else Words(f"but is {name(result, entry.label)}", "bad"))
    note = f"input {entry.id}: {entry.reason}"
    if entry.error_probability is not None:
        note += f"; {percent(entry.error_probability)} likely to be wrong"
    facts = {"id": entry.id, "score": entry.score, "error_probability": entry.error_probability}
    return Card([Picture(file, entry.id)], caption, note, facts)


def _failure(result: FuzzResult, failure: Failure) -> Card:
    # Against a baseline, a failure is a disagreement, in which this model may be the one that is right.
    is_right = failure.predicted is not None and failure.predicted == failure.right_answer
    answer = Words(name(result, failure.predicted), "good" if is_right else "bad")
    theirs = f"baseline: {name(result, failure.expected)}" if result.baseline else ""
    pictures = [
        Picture(failure.source, "source", Words(name(result, failure.right_answer), "good")),
        Picture(failure.image, "failure", answer, theirs),
    ]
    facts: dict[str, str | float] = {"id": failure.id, "query": failure.query}
    return Card(pictures, [Words(failure.description)], f"input {failure.id}", facts)


def _drawn(failure: Failure) -> Card:
    pictures = [
        Picture(file, words, Words(words)) for file, words in zip(failure.pictures, ("before", "after"), strict=True)
    ]
    facts: dict[str, str | float] = {"id": failure.id, "query": failure.query, "size": failure.size or ""}
    return Card(pictures, [Words(failure.description)], f"input {failure.id}, {failure.size}", facts)


def _discovery(result: FuzzResult) -> Plot:
    queries = sorted(failure.query for failure in result.failures)
    found = [(query, count) for count, query in enumerate(queries, 1)]
    step = max(1, len(found) // CURVE_POINTS)
    points = [(0, 0), *found[::step], (result.queries, len(found))]
    return Plot(
        title="Discovery",
        half=True,
        x=Axis("queries", ticks([query for query, _ in points])),
        y=Axis("Seeds broken", ticks([len(found)])),
        lines=[Line("seeds broken", points)],
    )


def _failure_grid(result: FuzzResult) -> Grid | None:
    """Where the failures lie over the two operators that most of them need."""
    ranges = result.settings.get("ranges") or {}
    mutations = [each.mutation for each in result.failures if each.mutation]
    varied = [operator for operator, (low, high) in ranges.items() if operator in OPERATORS and low < high]
    if len(varied) < 2 or not mutations:
        return None
    needed = Counter(operator for each in result.failures for operator in each.operators)
    across, down = sorted(varied, key=lambda operator: -needed[operator])[:2]
    counts = Counter((_bin(each, across, ranges[across]), _bin(each, down, ranges[down])) for each in mutations)
    most = max(counts.values())
    rows = [
        GridRow(centre, [GridCell(counts[x, y], math.sqrt(counts[x, y] / most)) for x in range(BINS)])
        for y, centre in enumerate(_centres(down, ranges[down]))
    ]
    return Grid(
        title="Where the failures lie",
        note=f"Failures by {across} (across) and {down} (up).",
        half=True,
        columns=_centres(across, ranges[across]),
        rows=rows[::-1],
        is_histogram=True,
    )


def _bin(mutation: Mapping[str, float], operator: str, bounds: Sequence[float]) -> int:
    """An operator with several parameters is placed by the one that changes the image most."""
    low, high = bounds
    identity = OPERATORS[operator].identity
    values = [mutation.get(parameter, identity) for parameter in OPERATORS[operator].parameters]
    strongest = max(values, key=lambda value: abs(value - identity))
    return int(min(max((strongest - low) / (high - low) * BINS, 0), BINS - 1))


def _centres(operator: str, bounds: Sequence[float]) -> list[float]:
    low, high = bounds
    centres = [low + (high - low) * (index + 0.5) / BINS for index in range(BINS)]
    return [round(centre, OPERATORS[operator].decimals) + 0.0 for centre in centres]  # adding 0.0 turns -0 into 0
