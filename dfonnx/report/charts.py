"""The numbers behind a report's charts. The templates draw them."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dfonnx.results.inputs import FuzzResult
from dfonnx.results.maps import MapScore, ScanResult
from dfonnx.results.shipping import Check, CompareResult
from dfonnx.settings.operators import OPERATORS

MOST_CELLS, ROW_CELLS = 10_000, 128
CURVE_POINTS = 200
BINS = 7


@dataclass(frozen=True)
class Plot:
    """Coordinates are percentages of the plot, from its top left corner."""

    lines: dict[str, str]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


@dataclass(frozen=True)
class Grid:
    across: str
    down: str
    columns: list[str]
    rows: list[tuple[str, list[int]]]
    most: int


def heat_rows(result: ScanResult) -> list[list[MapScore]]:
    """A row for each layer. In a wide layer, a cell stands for the worst of some neighbouring channels."""
    ordered = sorted(result.maps, key=lambda each: (each.layer_index, each.channel))
    layers = [list(maps) for _, maps in itertools.groupby(ordered, lambda each: each.layer_index)]
    cells, rows = max(1, min(ROW_CELLS, MOST_CELLS // len(layers))), []
    for maps in layers:
        step = -(-len(maps) // cells)
        rows.append([max(maps[at : at + step], key=lambda each: each.relative) for at in range(0, len(maps), step)])
    return rows


def heat_range(result: ScanResult) -> tuple[float, float]:
    """The scores that get no colour and the full one. A few outliers must not wash out the rest."""
    scores = sorted(each.relative for each in result.maps)
    low, top = (scores[round(share * (len(scores) - 1))] for share in (0.02, 0.99))
    return (low, top) if low < top else (0, top or 1)


def discovery(result: FuzzResult) -> Plot:
    found = sorted(failure.query for failure in result.failures)
    points = list(zip(found, itertools.count(1)))[:: max(1, len(found) // CURVE_POINTS)]
    return _plot({"seeds broken": [(0, 0), *points, (result.queries, len(found))]})


def divergence(result: CompareResult) -> Plot:
    limit = result.settings.get("min_sqnr") or 0
    return _plot(
        {
            "worst map": [(layer.layer_index, layer.worst_db) for layer in result.layers],
            "median map": [(layer.layer_index, layer.median_db) for layer in result.layers],
            "damaged below": [(layer.layer_index, limit) for layer in result.layers],
        }
    )


def failure_grid(result: FuzzResult) -> Grid | None:
    """Where the failures lie over the two operators that most of them need."""
    ranges, mutations = (
        result.settings.get("ranges") or {},
        [each.mutation for each in result.failures if each.mutation],
    )
    needed = Counter(name for each in result.failures for name in each.operators)
    names = sorted(
        (name for name in ranges if name in OPERATORS and ranges[name][0] < ranges[name][1]),
        key=lambda name: -needed[name],
    )[:2]
    if len(names) < 2 or not mutations:
        return None

    def place(mutation: Mapping[str, float], name: str) -> int:
        (low, high), identity = ranges[name], OPERATORS[name].identity
        value = max(
            (mutation.get(each, identity) for each in OPERATORS[name].parameters), key=lambda v: abs(v - identity)
        )
        return int(min(max((value - low) / (high - low) * BINS, 0), BINS - 1))

    def centres(name: str) -> list[str]:
        low, high = ranges[name]
        return [
            f"{round(low + (high - low) * (n + 0.5) / BINS, OPERATORS[name].decimals) + 0.0:g}" for n in range(BINS)
        ]

    counts = Counter((place(mutation, names[0]), place(mutation, names[1])) for mutation in mutations)
    rows = [(label, [counts[x, y] for x in range(BINS)]) for y, label in enumerate(centres(names[1]))]
    return Grid(names[0], names[1], centres(names[0]), rows[::-1], max(counts.values()))


def gauge(check: Check) -> list[float]:
    """Where the limit, the value and the two ends of its interval lie on a bar, in percent."""
    value = check.limit if check.value is None else check.value
    marks = [check.limit, value, *(check.interval or (value, value))]
    low, span = min(marks), max(marks) - min(marks)
    return [round(10 + 80 * (mark - low) / span, 1) if span else 50 for mark in marks]


def _plot(series: Mapping[str, Sequence[tuple[float, float]]]) -> Plot:
    xs, ys = (_ticks(values) for values in zip(*itertools.chain(*series.values()), strict=True))

    def place(value: float, ticks: list[int]) -> float:
        return round(100 * (value - ticks[0]) / (ticks[-1] - ticks[0]), 2)

    lines = {
        name: " ".join(f"{place(x, xs)},{100 - place(y, ys):.2f}" for x, y in [*points, points[-1]])
        for name, points in series.items()
    }
    return Plot(lines, [(place(x, xs), f"{x:,}") for x in xs], [(100 - place(y, ys), f"{y:,}") for y in ys])


def _ticks(values: Sequence[float]) -> list[int]:
    """Round whole numbers that enclose the values and zero."""
    low, high = min(0, *values), max(1, *values)
    power = 10 ** max(0, math.floor(math.log10((high - low) / 5)))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= (high - low) / 5)
    return list(range(math.floor(low / step) * step, math.ceil(high / step) * step + 1, step))
