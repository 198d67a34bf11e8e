"""What fuzz says and shows."""

import itertools
import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence

from dfonnx.commands.fuzz.page_conditions import failure_map
from dfonnx.commands.fuzz.result import Failure, FailureMap, FuzzResult, Group
from dfonnx.options.operators import OPERATORS
from dfonnx.options.techniques import STRATEGIES
from dfonnx.report.formats import figure, percent
from dfonnx.report.kinds import (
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
    titled,
)
from dfonnx.report.summary import Column, Summary, Table, class_of, name
from dfonnx.runs.result import Result
from dfonnx.tasks.inference import is_drawn

CURVE_POINTS = 200
FIFTHS = ("20%", "40%", "60%", "80%", "100%")


def summary(result: FuzzResult) -> Summary:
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


def figures(result: FuzzResult, brief: bool) -> list[Figure]:
    mapped = failure_map(result.failure_map) if result.failure_map and not brief else []
    if not result.failures:
        return mapped
    charts = [] if brief else [_discovery(result), _strengths(result)]
    return [*filter(None, charts), *mapped, _failures(result)]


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
