"""Summaries of select, fuzz and replay."""

from __future__ import annotations

import statistics

from dfonnx.report.formats import figure, percent
from dfonnx.report.summaries.parts import Column, Summary, Table, name
from dfonnx.results.base import Result
from dfonnx.results.inputs import Failure, FailureMap, FuzzResult, Group, ReplayResult, SelectResult
from dfonnx.settings.techniques import STRATEGIES


def select(result: SelectResult) -> Summary:
    headline, details = (
        f"Label these {len(result.selected):,} of {result.data.count:,} inputs first.",
        [f"The inputs were ranked by the {result.method} method."],
    )
    judged = result.evaluation
    picks = "the ranked ones" if any(each.audit for each in result.selected) else "them"
    others = "the audit's random picks" if result.ranked_accuracy and result.pool_accuracy else "all labelled inputs"
    if judged and judged.mistakes is not None and judged.pool_mistakes != judged.pool_error_rate:
        headline += (
            f" The model makes {judged.mistakes:.1f} mistakes an image on {picks}, "
            f"against {judged.pool_mistakes:.1f} on {others}."
        )
        details.append("The labels played no part in the ranking.")
    elif judged:
        headline += (
            f" The model gets {percent(judged.fault_detection_rate)} of {picks} wrong, "
            f"against {percent(judged.pool_error_rate)} of {others}."
        )
        kinds = f" of {judged.fault_types} fault types" if judged.fault_types else ""
        details.append(f"The picks hold {judged.faults:,} errors{kinds}. The labels played no part in the ranking.")
    if pool := result.pool_accuracy:
        details.append(
            f"{pool.count:,} random inputs put the pool's accuracy at {percent(pool.value)} "
            f"(95% interval {percent(pool.low)} to {percent(pool.high)})."
        )
    if ranked := result.ranked_accuracy:
        details.append(f"On the {ranked.count:,} ranked picks that have labels, accuracy is {percent(ranked.value)}.")
    rows = [(rank, each.id, each.predicted_name, each.reason) for rank, each in enumerate(result.selected, 1)]
    return Summary(
        headline,
        details,
        [Table("Selected", ("Rank", "Input", "Predicted", "Why"), rows, 5, charted=True), *_suspects(result)],
    )


def _suspects(result: SelectResult) -> list[Table]:
    rows = [(each.id, each.label_name, each.predicted_name, each.reason) for each in result.suspects]
    return [Table("Labels to check", ("Input", "Label", "Predicted", "Why"), rows, 5)] if rows else []


def fuzz(result: FuzzResult) -> Summary:
    broken, seeds = len(result.failures), f"{result.seeds:,} seed images"
    bounds = result.settings.get("bounds")
    is_crafted = result.strategy in STRATEGIES and STRATEGIES[result.strategy].needs_gradients
    within = f" within the {bounds} bounds" if bounds else ""
    if is_crafted:
        within = f", and moved no pixel by more than {figure(result.settings.get('epsilon'))} of its range"
    changes = "Changes" if not is_crafted and bounds == "paper" else "Small changes"
    details = [f"The {result.strategy} search spent {result.queries:,} queries{within}."]
    details += [
        f"With the seed images as the reference, its mutants reach a coverage of {percent(share)} ({criterion})."
        for criterion, share in result.coverage.items()
    ]
    details += [_mapped(result.failure_map)] if result.failure_map else []
    if not broken:
        return Summary(
            f"None of the {seeds} {'broke' if knows_the_truth(result) else 'changed its answer'}.",
            details,
            (),
        )
    verb = "make the two models disagree on" if result.baseline else "break"
    verb = verb if result.baseline or knows_the_truth(result) else "leave a changed answer on"
    word = "failure" if knows_the_truth(result) else "change"
    if margins := [each.baseline_margin for each in result.failures if each.baseline_margin is not None]:
        details.append(
            f"On the {word}s, the baseline's margin has a median of {statistics.median(margins):.2g}, and is at most "
            f"{max(margins):.2g}. Any two models differ where it is near 0."
        )
    if result.shrink_passes:
        median = statistics.median(len(each.operators) for each in result.failures)
        details.append(
            f"Shrinking the {word}s took {result.shrink_passes:,} more runs of the model. "
            f"After it, the median {word} needs {median:g} operator{'s' * (median != 1)}."
        )
    cause = result.triage.by_operator[0].name
    blame = f" The commonest cause is {cause}." if cause not in ("several", "gradient") else ""

    many = "s" * (result.fault_types != 1)
    kinds = (
        f"with {result.fault_types} fault type{many}"
        if knows_the_truth(result)
        else f"in {result.fault_types} way{many}"
    )
    glances = {"cause": 7, "fault_type": 5, "class": 0}
    rows = [
        (each.id, each.description, name(result, each.expected), name(result, each.predicted))
        for each in result.failures
    ]
    return Summary(
        f"{changes} {verb} {broken:,} of {seeds} ({percent(broken / result.seeds)}), {kinds}.{blame}",
        details,
        [
            *(_groups(result, fact, groups, glances.get(fact, 10)) for fact, groups in groupings(result).items()),
            Table(cases(result), ("Input", "Mutation", "Expected", "Predicted"), rows, 0, charted=True),
        ],
    )


def knows_the_truth(result: Result) -> bool:
    """Without labels, the answer that changed may have been the wrong one."""
    return result.data.labelled > 0


def cases(result: FuzzResult) -> str:
    return "Failures" if knows_the_truth(result) else "Changed answers"


def _mapped(found: FailureMap) -> str:
    occupants = [cell.worst for cell in found.cells if cell.worst]
    return (
        f"On a grid of {' against '.join(each.name for each in found.conditions)}, it filled {len(occupants):,} cells, "
        f"and found a failure in {sum(each.failing for each in occupants):,} of them."
    )


def groupings(result: FuzzResult) -> dict[str, list[Group]]:
    """The ways in which the failures are grouped, by the name of the fact that each gives a failure's card."""
    triage = result.triage
    return {
        "cause": triage.by_operator,
        "fault_type": triage.by_fault_type,
        "kind": triage.by_kind,
        "class": triage.by_class,
        "size": triage.by_size,
    }


def _groups(result: FuzzResult, fact: str, groups: list[Group], glance: int) -> Table:
    words = fact.replace("_", " ")
    columns = (Column(words.capitalize(), shows=fact), cases(result), "For example", "Maps moved most (layer:channel)")
    rows = [
        (
            each.name,
            each.count,
            simplest(result, each)[0].description,
            ", ".join(f"{m.layer_index}:{m.channel}" for m in each.maps) or "-",
        )
        for each in groups
    ]
    return Table(f"By {words}", columns, rows, glance)


def simplest(result: FuzzResult, group: Group) -> list[Failure]:
    """The group's failures, those with the fewest operators first."""
    return sorted((result.failures[position] for position in group.failures), key=lambda each: len(each.operators))


def replay(result: ReplayResult) -> Summary:
    rows = [
        (each.id, each.description, name(result, each.expected), name(result, each.predicted))
        for each in result.replayed
        if each.failing
    ]
    return Summary(
        f"{result.still_failing:,} of {result.total:,} saved failures still fail.",
        tables=[Table("Still failing", ("Input", "Mutation", "Expected", "Predicted"), rows, 5, charted=True)],
    )
