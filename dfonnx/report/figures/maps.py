"""Figures of scan and attack."""

from __future__ import annotations

import itertools
import math

from dfonnx.report.figures.kinds import (
    Card,
    Cards,
    Figure,
    Grid,
    GridCell,
    GridRow,
    Heat,
    HeatCell,
    HeatRow,
    Picture,
    Words,
)
from dfonnx.report.formats import FIGURE, PERCENT
from dfonnx.report.summaries.maps import score_of, score_title
from dfonnx.results.maps import AttackResult, MapExample, MapScore, ScanResult, Slice

MOST_CELLS, ROW_CELLS = 10_000, 128


def scan(result: ScanResult, brief: bool) -> list[Figure]:
    figures: list[Figure] = [_heat(result)]
    if cards := [_example(each) for each in result.examples]:
        title = "The most vulnerable maps, each on the input that moves it most"
        figures.append(Cards(title=title, layout="strips", cards=cards))
    return [*figures, _severities(result)]


def attack(result: AttackResult, brief: bool) -> list[Figure]:
    cards = [
        Card(
            _labelled(each.pictures, ("source", "attacked")),
            [Words(f"Layer {each.layer_index}, channel {each.channel}")],
            facts={"layer_index": each.layer_index, "channel": each.channel},
        )
        for each in result.maps
        if each.pictures
    ]
    return [Cards(layout="pairs", cards=cards)]


def _heat(result: ScanResult) -> Heat:
    ordered = sorted(result.maps, key=lambda each: (each.layer_index, each.channel))
    layers = [list(maps) for _, maps in itertools.groupby(ordered, lambda each: each.layer_index)]
    width = max(1, min(ROW_CELLS, MOST_CELLS // len(layers)))
    low, high = _heat_range(result.maps)
    return Heat(
        title="Where the model is fragile",
        note="A row for each layer and a cell for each channel, or for the worst of its neighbours.",
        measure="relative",
        meaning="how far mutations move the map, over its own variance",
        format=FIGURE,
        low=low,
        high=high,
        rows=[_heat_row(maps, width) for maps in layers],
    )


def _heat_row(maps: list[MapScore], width: int) -> HeatRow:
    """In a wide layer, a cell stands for the worst of some neighbouring channels."""
    step = math.ceil(len(maps) / width)
    worst = [max(maps[at : at + step], key=lambda each: each.relative) for at in range(0, len(maps), step)]
    cells = [HeatCell(each.channel, each.relative, each.dead) for each in worst]
    return HeatRow(maps[0].layer, maps[0].layer_index, cells)


def _heat_range(maps: list[MapScore]) -> tuple[float, float]:
    """The scores that get no colour and the full one. A few outliers must not wash out the rest."""
    scores = sorted(each.relative for each in maps if math.isfinite(each.relative)) or [0.0]
    low, high = (scores[round(share * (len(scores) - 1))] for share in (0.02, 0.99))
    return (low, high) if low < high else (0, high or 1)


def _example(example: MapExample) -> Card:
    return Card(
        _labelled(example.pictures, ("source", "mutant", "its map", "mutant's", "difference")),
        [
            Words(f"Layer {example.layer_index}, channel {example.channel}", "strong"),
            Words(f"· input {example.id}, {example.mutation}"),
        ],
        facts={"id": example.id, "layer_index": example.layer_index, "channel": example.channel},
    )


def _labelled(files: list[str], labels: tuple[str, ...]) -> list[Picture]:
    return [Picture(file, label, Words(label)) for file, label in zip(files, itertools.cycle(labels))]


def _severities(result: ScanResult) -> Grid:
    labelled = bool(result.accuracy or result.metrics)

    def cell(severity: Slice) -> GridCell:
        value = score_of(result, severity) if labelled else severity.flip_rate
        return GridCell(value, severity.flip_rate or 0, severity.mutants)

    return Grid(
        title=f"{score_title(result) if labelled else 'Flip rate'} by operator and severity",
        note="Severities are the fifths of each operator's range, weakest first. The colour is the flip rate.",
        columns=[1, 2, 3, 4, 5],
        rows=[GridRow(name, [cell(each) for each in score.severities]) for name, score in result.operators.items()],
        format=PERCENT,
        counted="mutants",
    )
