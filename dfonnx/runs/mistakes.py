"""The wrong or changed images of a run, as its result holds them."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Stroke:
    points: str  # "x,y x,y", in thousandths of the photo's width and height. One point is a dot
    caption: str = ""


@dataclass(frozen=True)
class Said:
    """One answer for an image."""

    whose: str  # label, baseline or candidate
    words: str
    strokes: list[Stroke] = field(default_factory=list)
    picture: str | None = None  # of an answer that is one


@dataclass(frozen=True)
class Mistake:
    id: str
    index: int
    kind: str  # wrong or changed. With both labels and a baseline: lost, won or wrong in both
    answers: list[Said]
    classes: list[str] = field(default_factory=list)  # the label's, or those that an error is about
    errors: list[str] = field(default_factory=list)  # their types, for boxes and masks
    group: str | None = None
    slices: list[int] = field(default_factory=list)  # numbered from 1
    picture: str | None = None
    source: str | None = None  # its file, from the run folder. A row of an array is FILE#ROW
    label_cell: str | None = None  # its label as a table's cell, if it fits into one


@dataclass(frozen=True)
class Confusion:
    expected: int  # by the label, or without labels by the baseline
    answer: int
    count: int
