"""One score of every feature map, as a heat map."""

import itertools
import math
import statistics
from collections.abc import Callable, Iterable
from typing import NamedTuple

from dfonnx.report.kinds import Heat, HeatCell, HeatRow

MOST_CELLS, ROW_CELLS = 8_000, 128
SKEWED = 20  # times the median. From there on, a linear scale would show the worst map and nothing else
DECADES = 4  # that a log scale spans at most


class Scored(NamedTuple):
    layer_index: int
    channel: int
    layer: str
    value: float | None


def heat(
    maps: Iterable[Scored],
    *,
    title: str,
    measure: str,
    format: str,
    marked: tuple[int, int] | None,
    blank: str,
    harmless: float | None = None,
) -> Heat:
    """The worst map has the full colour. With `harmless`, low is bad, and that score and higher ones have no colour."""
    known = [each if each.value is None or math.isfinite(each.value) else each._replace(value=None) for each in maps]
    layers = [list(row) for _, row in itertools.groupby(sorted(known, key=lambda m: m[:2]), lambda m: m.layer_index)]
    low, high, is_log = _scale([each.value for each in known if each.value is not None] or [0.0], harmless)

    def strength(value: float | None) -> float | None:
        if value is None:
            return None
        share = math.log(max(value, low) / low, high / low) if is_log else (value - low) / (high - low)
        return min(max(share, 0), 1)

    width = max(1, min(ROW_CELLS, MOST_CELLS // len(layers)))
    rows = [_row(row, width, strength, marked) for row in layers]
    cell = "a cell for each channel" if max(map(len, layers)) <= width else "a cell for the worst of a few channels"
    return Heat(
        title=title,
        note=f"A row for each layer, and {cell}. Choose a layer or a cell to open it.",
        measure=measure,
        format=format,
        low=low,
        high=high,
        is_log=is_log,
        rows=rows,
        marked=marked,
        blank=blank if any(cell.value is None for row in rows for cell in row.cells) else "",
    )


def _scale(values: list[float], harmless: float | None) -> tuple[float, float, bool]:
    """The scores that get no colour and the full one, and whether the scale between them is logarithmic."""
    least, most = min(values), max(values)
    if harmless is not None:
        return harmless, min(least, harmless - 20), False  # so that harmless noise stays pale
    if least >= 0 and most > SKEWED * statistics.median(values) > 0:
        return max(least, most / 10**DECADES), most, True
    return (least, most, False) if least < most else (0, most or 1, False)


def _row(
    maps: list[Scored], width: int, strength: Callable[[float | None], float | None], marked: tuple[int, int] | None
) -> HeatRow:
    def precedence(each: Scored) -> tuple[bool, bool, float]:
        return each[:2] == marked, each.value is not None, strength(each.value) or 0

    step, cells = math.ceil(len(maps) / width), []
    for start in range(0, len(maps), step):
        worst = max(maps[start : start + step], key=precedence)
        share = strength(worst.value)
        cells.append(HeatCell(worst.channel, worst.value, None if share is None else round(share, 2)))
    return HeatRow(maps[0].layer, maps[0].layer_index, cells)
