"""Summaries of scan, coverage and attack."""

from __future__ import annotations

from dfonnx.report.formats import FEWEST, FIGURE, PERCENT, figure, percent
from dfonnx.report.summaries.parts import Column, Summary, Table
from dfonnx.report.summaries.setup import metric_title, metrics_text
from dfonnx.results.maps import AttackedLayer, AttackResult, CoverageResult, ScanResult, Slice
from dfonnx.settings.techniques import CRITERIA

SCORE_FORMATS = {"fvs": FIGURE, "relative": FIGURE, "aligned": FIGURE, "impact": PERCENT}
# What the images do, for each criterion of coverage.
_COVERING = {
    "nac": "strongly activate {share} of {maps}",
    "tknc": "put {share} of {maps} among the strongest of their layer",
    "kmnc": "reach {share} of the reference's range in {maps}",
    "nbc": "pass {share} of the reference's extremes in {maps}",
    "snac": "drive {share} of {maps} higher than the reference does",
    "lsc": "reach {share} of the levels of surprise, by likelihood",
    "dsc": "reach {share} of the levels of surprise, by distance",
    "idc": "reach {share} of the combinations of the most relevant maps' levels",
    "snpc": "reach {share} of the degrees of likeness to the reference's paths",
    "anpc": "reach {share} of the distances from the reference, along its paths",
    "mcdc": "show {share} of the ways in which one map can affect another by itself",
}


def scan(result: ScanResult) -> Summary:
    top, operators = result.maps[0], sorted(result.operators.items(), key=lambda item: -(item[1].flip_rate or 0))
    name, leader = operators[0]
    worst = ""
    if leader.flip_rate and leader.mutants >= FEWEST:
        worst = f", most often under {name} ({percent(leader.flip_rate)})"
    details = [
        f"{len(result.maps):,} maps were scored on {result.data.count:,} images and their mutants, "
        f"within the {result.settings.get('bounds')} bounds."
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
        f"The answer changes on {percent(result.flip_rate)} of the mutants{worst}. "
        f"By {ranking_score(result)}, the most vulnerable map is layer {top.layer_index}, channel {top.channel}.",
        details,
        [_vulnerable_maps(result), Table("Operators", columns, by_operator, None)],
    )


def ranking_score(result: ScanResult) -> str:
    """The score that orders the maps. The headline and every chart of maps go by it."""
    score = str(result.settings.get("rank") or "fvs")
    return "relative" if getattr(result.maps[0], score) is None else score


def score_title(result: ScanResult) -> str:
    return metric_title(next(iter(result.metrics))) if result.metrics else "Accuracy"


def score_of(result: ScanResult, part: Slice) -> float | None:
    """The leading metric on some of the mutants."""
    return (part.metrics or {}).get(next(iter(result.metrics))) if result.metrics else part.accuracy


def _vulnerable_maps(result: ScanResult) -> Table:
    leading = ranking_score(result)
    measured = [name for name in SCORE_FORMATS if any(getattr(each, name) is not None for each in result.maps)]
    scores = [leading, *(name for name in measured if name != leading)]
    columns = [Column(name, SCORE_FORMATS[name]) for name in scores]
    rows = [
        (rank, m.layer_index, m.channel, *(getattr(m, name) for name in scores), m.worst_operator, m.layer)
        for rank, m in enumerate(result.maps, 1)
    ]
    note = "A map's worst operator is the one that moves it most."
    return Table(
        f"Maps, by {leading}", ("Rank", "Layer", "Channel", *columns, "Worst operator", "Name"), rows, 5, note=note
    )


def coverage(result: CoverageResult) -> Summary:
    def deed(name: str, maps: str) -> str:
        words = _COVERING.get(name, "cover {share}").format(share=percent(result.criteria[name]), maps=maps)
        return f"{words} ({name})."

    first, *others = (name for name in result.criteria if name in CRITERIA)  # only the table has a criterion's parts
    glance = None if len(result.criteria) > 1 + len(others) else 0
    leading = deed(first, f"the model's {result.units:,} feature maps")
    return Summary(
        f"These {result.data.count:,} images {leading}",
        [*(f"They {deed(name, 'the maps')}" for name in others), "A map's activation is its mean over the image."],
        [
            Table("Coverage", ("Criterion", Column("Covered", PERCENT)), list(result.criteria.items()), glance),
            *_missing_combinations(result),
        ],
    )


def _missing_combinations(result: CoverageResult) -> list[Table]:
    maps = ", ".join(f"{each.layer_index}:{each.channel}" for each in result.important_maps)
    rows = [
        (" ".join(map(str, each.levels)), each.reference_images, each.example) for each in result.missing_combinations
    ]
    note = f"The reference has these, and the images lack them. They are levels of the maps {maps}, where 0 is lowest."
    return (
        [Table("Missing combinations", ("Levels", "Reference images", "Such as"), rows, 3, note=note)] if rows else []
    )


def attack(result: AttackResult) -> Summary:
    if result.layer:
        return _layer_attack(result, result.layer)
    top = max(result.maps, key=lambda each: each.success_rate)
    rows = [
        (m.layer_index, m.layer, m.channel, m.success_rate, m.noise_success_rate, m.distance, m.noise_distance)
        for m in result.maps
    ]
    rates = (Column("Answers changed", PERCENT), Column("Changed by noise", PERCENT))
    distances = (Column("Map moved", FIGURE), Column("Moved by noise", FIGURE))
    note = "How far a map moved is its mean squared difference. The noise is random, and as large as the attack."
    return Summary(
        f"An attack on the map at layer {top.layer_index}, channel {top.channel} "
        f"changes {percent(top.success_rate)} of the answers. "
        f"Random noise of the same size changes {percent(top.noise_success_rate)}.",
        [_extent(result)],
        [Table("Maps", ("Layer", "Name", "Channel", *rates, *distances), rows, note=note)],
    )


def _layer_attack(result: AttackResult, layer: AttackedLayer) -> Summary:
    place = f"{'the input of ' * layer.at_input}layer {layer.layer_index}"
    rows = [(each.channel, each.importance) for each in layer.maps]
    note = "A map's importance is how much it adds to the right answer, on copies of the image with pixels dropped."
    table = Table(f"The maps of {place}", ("Channel", Column("Importance", FIGURE)), rows, 5, note=note)
    whose, details = "", [_extent(result)]
    if layer.baseline_success_rate is not None:
        whose = " of the baseline"
        details.append(f"It changes {percent(layer.baseline_success_rate)} of the baseline's own answers.")
    return Summary(
        f"An attack on {place}{whose} changes {percent(layer.success_rate)} of the model's answers. "
        f"Random noise of the same size changes {percent(layer.noise_success_rate)}.",
        details,
        [table],
    )


def _extent(result: AttackResult) -> str:
    return (
        f"The {result.method} attack ran on {result.seeds:,} images, and moved no pixel by more than "
        f"{figure(result.settings.get('epsilon'))} of its range."
    )
