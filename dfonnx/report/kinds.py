"""The kinds of figure. They hold the run's own numbers, and no coordinates or colours."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dfonnx.report.formats import FEWEST
from dfonnx.runs.mistakes import Said

Fact = str | float | list[str] | None
Facts = dict[str, Fact]


@dataclass(frozen=True, kw_only=True)
class Figure:
    kind: str  # templates/KIND.html draws it
    title: str = ""
    note: str = ""
    half: bool = False  # it may stand beside the next figure that is also half as wide
    folded: bool = False  # only its title shows until it is opened


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: list[int]  # the first and the last are its ends
    format: str = ","
    unit: str = ""


@dataclass(frozen=True)
class Line:
    name: str
    points: Sequence[tuple[float, float]]


@dataclass(frozen=True, kw_only=True)
class Plot(Figure):
    kind: str = "plot"
    x: Axis
    y: Axis
    lines: list[Line]


@dataclass(frozen=True)
class HeatCell:
    channel: int
    value: float | None
    strength: float | None  # of its colour, from 0 to 1. None for a map that has no score


@dataclass(frozen=True)
class HeatRow:
    layer: str
    layer_index: int
    cells: list[HeatCell]


@dataclass(frozen=True, kw_only=True)
class Heat(Figure):
    """A row for each layer, and a cell for each feature map."""

    kind: str = "heat"
    measure: str
    format: str
    low: float  # the value that gets no colour
    high: float  # and the full colour
    is_log: bool
    rows: list[HeatRow]
    marked: tuple[int, int] | None  # the layer and channel that the headline names
    blank: str  # what a cell without a score means, if there is one


@dataclass(frozen=True)
class GridCell:
    value: float | None
    strength: float  # of its colour, from 0 to 1
    count: int | None = None  # of what the value was measured on
    hits: int | None = None  # what a rate counts among those, which is shown where they are too few for a rate
    shows: Mapping[str, str] | None = None  # the facts of the cards that a click on it leads to


@dataclass(frozen=True)
class GridRow:
    label: str | float
    cells: list[GridCell]


@dataclass(frozen=True, kw_only=True)
class Grid(Figure):
    kind: str = "grid"
    columns: Sequence[str | float]
    rows: list[GridRow]
    format: str = ""
    label_format: str = "g"
    counted: str = ""  # what a cell's count counts
    fewest: int = FEWEST  # a cell with a smaller count is greyed out
    is_histogram: bool = False  # its columns are labelled below, like an axis, and a zero is left blank


@dataclass(frozen=True)
class Gauge:
    name: str
    sentence: str
    detail: str
    passed: bool
    value: float | None
    limit: float
    at_least: bool
    interval: list[float] | None
    count: int | None
    low: float  # the ends of its bar
    high: float
    format: str


@dataclass(frozen=True, kw_only=True)
class Gauges(Figure):
    kind: str = "gauges"
    gauges: list[Gauge]


@dataclass(frozen=True)
class Words:
    text: str
    tone: str = ""  # strong, good or bad


@dataclass(frozen=True)
class Picture:
    file: str  # in the run folder
    description: str
    label: Words | None = None
    note: str = ""
    titles: Sequence[str] = ()  # above it: one for each of its panels
    is_map: bool = False  # it can be laid over the card's first picture
    whose: str = ""  # the answer that it is, by which it can be switched off


@dataclass(frozen=True)
class Card:
    pictures: list[Picture]
    caption: list[Words]
    note: str = ""
    # What its words are about, for the page's controls: text becomes a filter, and a number an order.
    facts: Mapping[str, Fact] = field(default_factory=dict)
    answers: Sequence[Said] = ()  # each has its colour, in words and as strokes over the first picture
    source: str | None = None  # the original, from the run folder
    label_cell: str | None = None  # for a saved table


@dataclass(frozen=True, kw_only=True)
class Cards(Figure):
    """All that were found, also those without a picture. The page shows them a few at a time."""

    kind: str = "cards"
    layout: str = "singles"  # or pairs, or strips of several pictures
    cards: list[Card]
    is_gallery: bool = False  # of the mistakes: its cards can be ticked and saved


def finite_line(name: str, points: Sequence[tuple[float, float]]) -> Line:
    return Line(name, [(x, y) for x, y in points if math.isfinite(y)])


def ticks(values: Sequence[float]) -> list[int]:
    """Round whole numbers that enclose the values and zero."""
    low, high = min([0, *values]), max([1, *values])
    power = 10 ** max(0, math.floor(math.log10((high - low) / 5)))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= (high - low) / 5)
    return list(range(math.floor(low / step) * step, math.ceil(high / step) * step + 1, step))


def titled(files: Sequence[str], titles: Sequence[str], maps_from: int | None = None) -> list[Picture]:
    pairs = enumerate(zip(files, titles, strict=False))
    return [Picture(file, title, titles=[title], is_map=at >= (maps_from or len(files))) for at, (file, title) in pairs]
