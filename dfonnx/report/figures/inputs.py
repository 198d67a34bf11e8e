"""Figures of select, fuzz and replay."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence

from dfonnx.report.figures.conditions import failure_map
from dfonnx.report.figures.kinds import (
    Axis,
    Card,
    Cards,
    Facts,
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
from dfonnx.report.figures.maps import titled
from dfonnx.report.formats import percent
from dfonnx.report.summaries.inputs import cases, groupings
from dfonnx.report.summaries.parts import class_of, name
from dfonnx.results.inputs import Failure, FuzzResult, Replayed, ReplayResult, Selected, SelectResult
from dfonnx.settings.operators import OPERATORS
from dfonnx.tasks.wording import is_drawn

CURVE_POINTS = 200
FIFTHS = ("20%", "40%", "60%", "80%", "100%")


def select(result: SelectResult, brief: bool) -> list[Figure]:
    cards = [_selected(result, rank, each) for rank, each in enumerate(result.selected, 1)]
    layout = "pairs" if is_drawn(result.task) else "singles"
    return [Cards(title="The inputs to label", note="Each has the model's answer.", layout=layout, cards=cards)]


def fuzz(result: FuzzResult, brief: bool) -> list[Figure]:
    mapped = failure_map(result.failure_map) if result.failure_map and not brief else []
    if not result.failures:
        return mapped
    charts = [] if brief else [_discovery(result), _strengths(result)]
    return [*filter(None, charts), *mapped, _failures(result)]


def replay(result: ReplayResult, brief: bool) -> list[Figure]:
    cards = [_replayed(result, each) for each in result.replayed if each.failing]
    layout = "pairs" if is_drawn(result.task) else "singles"
    return [Cards(title="The mutants that still fail", layout=layout, cards=cards)]


def _selected(result: SelectResult, rank: int, entry: Selected) -> Card:
    # Masks are too large to keep, so only the picture has that answer.
    answer = f"Rank {rank}" if entry.predicted is None and is_drawn(result.task) else entry.predicted_name
    caption, outcome = [Words(answer, "strong")], None
    if isinstance(entry.label, dict) or (entry.label is not None and entry.predicted is None):
        caption.append(Words(f"· labelled {name(result, entry.label)}"))
    elif entry.label is not None:
        is_right = entry.label == entry.predicted
        caption.append(Words("is right", "good") if is_right else Words(f"but is {name(result, entry.label)}", "bad"))
        if isinstance(entry.label, int):
            outcome = "right" if is_right else "wrong"
    note = f"input {entry.id}: {entry.reason}"
    if entry.error_probability is not None:
        note += f"; {percent(entry.error_probability)} likely to be wrong"
    facts: Facts = {
        "rank": rank,
        "id": entry.id,
        "answer": class_of(result, entry.predicted),
        "label": class_of(result, entry.label),
        "outcome": outcome,
        "picked": "at random" if entry.audit else "by rank",
        "score": entry.score,
        "error_probability": entry.error_probability,
    }
    return Card([Picture(entry.picture, entry.id)] if entry.picture else [], caption, note, facts)


def _replayed(result: ReplayResult, entry: Replayed) -> Card:
    caption = [Words(name(result, entry.predicted), "strong"), Words(f"but is {name(result, entry.expected)}", "bad")]
    facts = {"id": entry.id, "class": class_of(result, entry.expected), "answer": class_of(result, entry.predicted)}
    pictures = [Picture(entry.picture, entry.id)] if entry.picture else []
    return Card(pictures, caption, f"input {entry.id}: {entry.description}", facts)


def _failures(result: FuzzResult) -> Cards:
    facts: list[Facts] = [
        {"id": each.id, "cause": None, "class": class_of(result, each.right_answer)} for each in result.failures
    ]
    for fact, groups in groupings(result).items():
        for group in groups:
            for position in group.failures:
                facts[position][fact] = group.name
    # The causes take turns, each with its simplest failure first, so that the first page shows them all.
    queues = [
        sorted(group.failures, key=lambda position: len(result.failures[position].operators))
        for group in result.triage.by_operator
    ]
    turns = (position for turn in itertools.zip_longest(*queues) for position in turn if position is not None)
    order = dict.fromkeys([*turns, *range(len(facts))])
    return Cards(
        title=f"The {cases(result).lower()}",
        note="Each seed image, and the mutant of it that fails. Choose one to enlarge it.",
        layout="strips" if is_drawn(result.task) else "pairs",
        cards=[_failure(result, result.failures[position], facts[position]) for position in order],
    )


def _before_and_after(result: FuzzResult, failure: Failure) -> list[Picture]:
    if failure.pictures:
        return titled(failure.pictures, ("before", "after"))
    # Against a baseline, a failure is a disagreement, in which this model may be the one that is right.
    is_right = failure.predicted is not None and failure.predicted == failure.right_answer
    before = Words(name(result, failure.right_answer), "good")
    after = Words(name(result, failure.predicted), "good" if is_right else "bad")
    theirs = f"baseline: {name(result, failure.expected)}" if result.baseline else ""
    return [
        Picture(failure.source, f"{failure.id} before", before, titles=["before"]),
        Picture(failure.image, f"{failure.id} after", after, theirs, titles=["after"]),
    ]


def _failure(result: FuzzResult, failure: Failure, facts: Facts) -> Card:
    pictures = _before_and_after(result, failure)
    caption = [Words(failure.description)]
    if failure.kind or (failure.predicted is None and "fault_type" in facts):  # the answers have no short names
        caption.insert(0, Words(f"{facts.get('fault_type', failure.kind)}:", "strong"))
    note = f"input {failure.id}" + (f", {failure.size}" if failure.size else "")
    if failure.baseline_margin is not None:
        facts = facts | {"baseline_margin": failure.baseline_margin}
        note += f", baseline's margin {failure.baseline_margin:.2g}"
    return Card(pictures, caption, note, facts | {"operators": len(failure.operators), "query": failure.query})


def _discovery(result: FuzzResult) -> Plot:
    queries = sorted(failure.query for failure in result.failures)
    found = [(query, count) for count, query in enumerate(queries, 1)]
    step = max(1, len(found) // CURVE_POINTS)
    points = [(0, 0), *found[::step], found[-1], (result.queries, len(found))]
    return Plot(
        title="How fast they were found",
        note="If the line still rises at its end, a longer search would find more.",
        half=True,
        x=Axis("queries", ticks([query for query, _ in points])),
        y=Axis(cases(result), ticks([len(found)])),
        lines=[Line(cases(result).lower(), points)],
    )


def _strengths(result: FuzzResult) -> Grid | None:
    """Each failure is counted once, under its own cause, so no cell holds failures that its operator had no part in."""
    ranges, counts = result.settings.get("ranges") or {}, {}
    for group in result.triage.by_operator:
        mutations = [mutation for position in group.failures if (mutation := result.failures[position].mutation)]
        if group.name in ranges and mutations:
            counts[group.name] = Counter(_fifth(each, group.name, ranges[group.name]) for each in mutations)
    if not counts:
        return None
    most, total = max(max(each.values()) for each in counts.values()), sum(each.total() for each in counts.values())
    note = f"{cases(result)} by cause, and by its strength: up to this share of the most that the bounds allow."
    if total < len(result.failures):
        note += f" Only {total:,} of {len(result.failures):,} have a single cause."
    rows = [
        GridRow(operator, [GridCell(row[fifth], row[fifth] / most) for fifth in range(len(FIFTHS))])
        for operator, row in counts.items()
    ]
    return Grid(title="How much change it took", note=note, half=True, columns=FIFTHS, rows=rows, is_histogram=True)


def _fifth(mutation: Mapping[str, float], operator: str, bounds: Sequence[float]) -> int:
    """An operator with several parameters is placed by the one that changes the image most."""
    known = OPERATORS.get(operator)  # a user's own has one parameter, which is 0 for no change
    identity, parameters = (known.identity, known.parameters) if known else (0, (operator,))
    amount = max((mutation.get(parameter, identity) - identity for parameter in parameters), key=abs)
    reach = (bounds[1] if amount > 0 else bounds[0]) - identity
    share = amount / reach if reach else 0
    return min(max(math.ceil(share * len(FIFTHS) - 1e-6) - 1, 0), len(FIFTHS) - 1)
