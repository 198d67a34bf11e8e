"""What scan says and shows."""

from collections.abc import Callable
from dataclasses import replace

from dfonnx.commands.scan.result import ScanResult, Slice
from dfonnx.measures.table import format_of, title_of
from dfonnx.report.formats import FEWEST, FIGURE, PERCENT, formatted, percent
from dfonnx.report.heat import Scored, heat
from dfonnx.report.kinds import Card, Cards, Figure, Grid, GridCell, GridRow, Heat, Words, titled
from dfonnx.report.setup import metrics_text
from dfonnx.report.summary import Column, Summary, Table

SCORE_FORMATS = {"fvs": FIGURE, "relative": FIGURE, "aligned": FIGURE, "impact": PERCENT}


def summary(result: ScanResult) -> Summary:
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
    columns = ("Operator", "Mutants", Column("Flip rate", PERCENT), Column(score_title(result), _score_format(result)))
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
    return title_of(next(iter(result.metrics))) if result.metrics else "Accuracy"


def _score_format(result: ScanResult) -> str:
    return format_of(next(iter(result.metrics or ["accuracy"])))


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


def figures(result: ScanResult, brief: bool) -> list[Figure]:
    if brief:
        return [_heat(result)]
    # With labels for only some inputs, a cell's accuracy rests on fewer mutants than the count that it would show.
    is_scored = any(score_of(result, each) is not None for each in result.operators.values())
    is_labelled = is_scored and result.data.labelled in (0, result.data.count)
    return [_heat(result), _examples(result), _flips(result), *([_accuracy(result)] if is_labelled else [])]


def _heat(result: ScanResult) -> Heat:
    score, top = ranking_score(result), result.maps[0]
    maps = (
        Scored(each.layer_index, each.channel, each.layer, None if each.dead and not each.fvs else getattr(each, score))
        for each in result.maps
    )
    return heat(
        maps,
        title="Where the model is fragile",
        measure=score,
        format=SCORE_FORMATS[score],
        marked=(top.layer_index, top.channel),
        blank={"impact": "not measured", "aligned": "dead or not measured"}.get(score, "dead"),
    )


def _examples(result: ScanResult) -> Cards:
    score = ranking_score(result)
    scores = {(each.layer_index, each.channel): getattr(each, score) for each in result.maps}
    cards = []
    for each in result.examples:
        value = scores.get((each.layer_index, each.channel))
        caption = [
            Words(f"Layer {each.layer_index}, channel {each.channel}", "strong"),
            Words(f"· {score} {formatted(value, SCORE_FORMATS[score])}"),
        ]
        facts = {"id": each.id, "layer_index": each.layer_index, "channel": each.channel, score: value}
        pictures = titled(each.pictures, ("image", "mutant", "map before", "map after", "difference"), maps_from=2)
        cards.append(Card(pictures, caption, f"input {each.id}, {each.mutation}", facts))
    note = (
        f"{len(cards):,} of {len(result.maps):,} maps have pictures, each under its worst operator. "
        "The table below has every map's scores."
    )
    return Cards(title="The most vulnerable maps", note=note, layout="strips", cards=cards)


def _flips(result: ScanResult) -> Grid:
    def cell(part: Slice) -> GridCell:
        rate = part.flip_rate or 0
        return GridCell(part.flip_rate, rate, part.mutants, round(rate * part.mutants))

    note = "Each cell gives the share of its mutants that changed the answer, and how many there were."
    return _by_severity(result, "Flip rate", note, cell, folded=False)


def _accuracy(result: ScanResult) -> Grid:
    def cell(part: Slice) -> GridCell:
        value = score_of(result, part)
        return GridCell(value, 0 if value is None or not is_share else 1 - value, part.mutants)

    is_share = _score_format(result) == PERCENT
    grid = _by_severity(
        result, score_title(result), "The lower it is, the stronger the colour." * is_share, cell, folded=True
    )
    return replace(grid, format=_score_format(result))


def _by_severity(result: ScanResult, measure: str, note: str, cell: Callable[[Slice], GridCell], folded: bool) -> Grid:
    return Grid(
        title=f"{measure} by operator and severity",
        note=note,
        folded=folded,
        columns=[1, 2, 3, 4, 5],
        rows=[GridRow(name, [cell(each) for each in score.severities]) for name, score in result.operators.items()],
        format=PERCENT,
        counted="mutants",
    )
