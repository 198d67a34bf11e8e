"""Summaries of scan, coverage and attack."""

from __future__ import annotations

from dfonnx.report.formats import FIGURE, PERCENT, percent
from dfonnx.report.summaries.parts import Column, Summary, Table
from dfonnx.report.summaries.setup import metric_title, metrics_text
from dfonnx.results.maps import AttackResult, CoverageResult, MapScore, ScanResult, Slice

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
    if result.metrics and result.mutated_metrics:
        details.append(f"On the mutants: {metrics_text(result.mutated_metrics)}.")
    by_operator = [(name, each.mutants, each.flip_rate, score_of(result, each)) for name, each in operators]
    columns = ("Operator", "Mutants", Column("Flip rate", PERCENT), Column(score_title(result), PERCENT))
    return Summary(
        f"{percent(result.flip_rate)} of the mutants change the answer{worst}. "
        f"The most vulnerable map is layer {top.layer_index}, channel {top.channel}.",
        details,
        [_vulnerable_maps(result.maps), Table("Operators", columns, by_operator, None)],
        "dfonnx fuzz finds the inputs that small changes break."
        + " dfonnx repair steadies these maps." * bool(result.accuracy),
    )


def score_title(result: ScanResult) -> str:
    return metric_title(next(iter(result.metrics))) if result.metrics else "Accuracy"


def score_of(result: ScanResult, part: Slice) -> float | None:
    """The leading metric on some of the mutants."""
    return (part.metrics or {}).get(next(iter(result.metrics))) if result.metrics else part.accuracy


def _vulnerable_maps(maps: list[MapScore]) -> Table:
    scores = (Column("fvs", FIGURE), Column("relative", FIGURE))
    columns = ("Layer", "Name", "Channel", *scores, "Hurt most by", Column("impact", PERCENT))
    has_impact = any(each.impact is not None for each in maps)
    width = len(columns) if has_impact else len(columns) - 1
    rows = [
        (each.layer_index, each.layer, each.channel, each.fvs, each.relative, each.worst_operator, each.impact)
        for each in maps[:MOST_ROWS]
    ]
    return Table("Most vulnerable maps", columns[:width], [row[:width] for row in rows], 5)


def coverage(result: CoverageResult) -> Summary:
    shares = ", ".join(f"{name} {percent(value)}" for name, value in result.criteria.items())
    return Summary(
        f"{result.data.count:,} inputs cover {shares}.",
        [f"A unit is one map's spatial mean, and there are {result.units:,}."],
        [Table("Coverage", ("Criterion", Column("Covered", PERCENT)), list(result.criteria.items()), 0)],
        "Hold a test set to a level with dfonnx gate --min-coverage CRITERION=VALUE.",
    )


def attack(result: AttackResult) -> Summary:
    top = max(result.maps, key=lambda each: each.success_rate)
    rows = [
        (m.layer_index, m.layer, m.channel, m.success_rate, m.noise_success_rate, m.distance, m.noise_distance)
        for m in result.maps
    ]
    rates = (Column("Success", PERCENT), Column("Noise's", PERCENT))
    distances = (Column("Distance", FIGURE), Column("Noise's", FIGURE))
    return Summary(
        f"Driving layer {top.layer_index}, channel {top.channel} changes {percent(top.success_rate)} of the answers. "
        f"Random noise of the same size changes {percent(top.noise_success_rate)}.",
        [
            f"The {result.method} attack ran on {result.seeds:,} inputs, "
            f"within {result.settings.get('epsilon')} of the pixel range."
        ],
        [Table("Maps", ("Layer", "Name", "Channel", *rates, *distances), rows)],
        "dfonnx scan --impact K shows which maps carry ordinary failures.",
    )
