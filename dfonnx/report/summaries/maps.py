"""Summaries of scan, coverage and attack."""

from __future__ import annotations

from dfonnx.report.summaries.parts import Summary, Table, figure, percent
from dfonnx.results.maps import AttackResult, CoverageResult, ScanResult

MOST_ROWS = 100


def scan(result: ScanResult) -> Summary:
    top, operators = result.maps[0], sorted(result.operators.items(), key=lambda item: -(item[1].flip_rate or 0))
    worst = (
        f", most of all {operators[0][0]} ({percent(operators[0][1].flip_rate)})" if operators[0][1].flip_rate else ""
    )
    details = [
        f"{len(result.maps):,} maps were scored on {result.data.count:,} inputs, "
        f"with {result.settings.get('bounds')} bounds."
    ]
    if dead := sum(each.dead for each in result.maps):
        details.append(f"{dead:,} of them are dead: they never vary.")
    if result.accuracy:
        details.append(
            f"Accuracy goes from {percent(result.accuracy.clean)} to {percent(result.accuracy.mutated)} on the mutants."
        )
    columns = ("Layer", "Name", "Channel", "fvs", "relative", "Hurt most by", "impact")
    width = len(columns) - all(each.impact is None for each in result.maps)
    maps = [
        (
            m.layer_index,
            m.layer,
            m.channel,
            figure(m.fvs),
            figure(m.relative),
            m.worst_operator or "-",
            percent(m.impact),
        )[:width]
        for m in result.maps[:MOST_ROWS]
    ]
    by_operator = [(name, each.mutants, percent(each.flip_rate), percent(each.accuracy)) for name, each in operators]
    return Summary(
        f"{percent(result.flip_rate)} of the mutants change the answer{worst}. "
        f"The most vulnerable map is layer {top.layer_index}, channel {top.channel}.",
        details,
        [
            Table("Most vulnerable maps", columns[:width], maps, 5),
            Table("Operators", ("Operator", "Mutants", "Flip rate", "Accuracy"), by_operator, None),
        ],
        "dfonnx fuzz finds the inputs that small changes break, and dfonnx repair steadies these maps.",
    )


def coverage(result: CoverageResult) -> Summary:
    shares = ", ".join(f"{name} {percent(value)}" for name, value in result.criteria.items())
    return Summary(
        f"{result.data.count:,} inputs cover {shares}.",
        [f"A unit is one map's spatial mean, and there are {result.units:,}."],
        [Table("Coverage", ("Criterion", "Covered"), [(n, percent(v)) for n, v in result.criteria.items()], 0)],
        "Hold a test set to a level with dfonnx gate --min-coverage CRITERION=VALUE.",
    )


def attack(result: AttackResult) -> Summary:
    top = max(result.maps, key=lambda each: each.success_rate)
    rows = [
        (
            m.layer_index,
            m.layer,
            m.channel,
            percent(m.success_rate),
            percent(m.noise_success_rate),
            figure(m.distance),
            figure(m.noise_distance),
        )
        for m in result.maps
    ]
    return Summary(
        f"Driving layer {top.layer_index}, channel {top.channel} changes {percent(top.success_rate)} of the answers. "
        f"Random noise of the same size changes {percent(top.noise_success_rate)}.",
        [
            f"The {result.method} attack ran on {result.seeds:,} inputs, "
            f"within {result.settings.get('epsilon')} of the pixel range."
        ],
        [Table("Maps", ("Layer", "Name", "Channel", "Success", "Noise's", "Distance", "Noise's"), rows)],
        "dfonnx scan --impact K shows which maps carry ordinary failures.",
    )
