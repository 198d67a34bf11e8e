"""Figures of scan and attack."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dfonnx.report.figures.heat import Scored, heat
from dfonnx.report.figures.kinds import Card, Cards, Figure, Grid, GridCell, GridRow, Heat, Picture, Words
from dfonnx.report.formats import PERCENT, formatted, percent
from dfonnx.report.summaries.maps import SCORE_FORMATS, ranking_score, score_of, score_title
from dfonnx.results.maps import AttackResult, ScanResult, Slice


def scan(result: ScanResult, brief: bool) -> list[Figure]:
    if brief:
        return [_heat(result)]
    # With labels for only some inputs, a cell's accuracy rests on fewer mutants than the count that it would show.
    is_scored = any(score_of(result, each) is not None for each in result.operators.values())
    is_labelled = is_scored and result.data.labelled in (0, result.data.count)
    return [_heat(result), _examples(result), _flips(result), *([_accuracy(result)] if is_labelled else [])]


def attack(result: AttackResult, brief: bool) -> list[Figure]:
    if layer := result.layer:
        card = Card(titled(layer.pictures, ("before", "after")), [Words(f"Layer {layer.layer_index}", "strong")])
        return [Cards(title="What the attack looks like", layout="pairs", cards=[card] if layer.pictures else [])]
    cards = [
        Card(
            titled(each.pictures, ("before", "after")),
            [Words(f"Layer {each.layer_index}, channel {each.channel}", "strong")],
            f"changes {percent(each.success_rate)} of the answers",
            {"layer_index": each.layer_index, "channel": each.channel},
        )
        for each in result.maps
        if each.pictures
    ]
    note = f"{len(cards)} of the {len(result.maps)} maps have an example of an attack that changed the answer."
    return [Cards(title="What the attacks look like", note=note, layout="pairs", cards=cards)]


def titled(files: Sequence[str], titles: Sequence[str]) -> list[Picture]:
    return [Picture(file, title, titles=[title]) for file, title in zip(files, titles, strict=False)]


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
        pictures = titled(each.pictures, ("image", "mutant", "map before", "map after", "difference"))
        cards.append(Card(pictures, caption, f"input {each.id}, {each.mutation}", facts))
    note = (
        f"{len(cards):,} of {len(result.maps):,} maps have pictures, each on the input that moves it most. "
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
        return GridCell(value, 0 if value is None else 1 - value, part.mutants)

    return _by_severity(result, score_title(result), "The lower it is, the stronger the colour.", cell, folded=True)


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
