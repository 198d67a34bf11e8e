"""What a labelling tool records on an image, whichever tool it is, and making that a data set's labels."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from dfonnx.data.formats.draft import Draft
from dfonnx.data.formats.pairing import pair_by_name, set_labels
from dfonnx.data.labels.annotations import Annotations, Box, Objects, as_objects
from dfonnx.data.labels.brush import Painting
from dfonnx.errors import DataError, some

_SAME_OBJECT = 0.7  # the IoU from which two people's boxes agree


@dataclass(frozen=True)
class Shape:
    name: str
    corners: tuple[float, ...]  # left, top, right, bottom
    crowd: bool = False
    difficult: bool = False


@dataclass
class Marks:
    """One person's work on one image. It is empty if they found nothing to mark."""

    tags: list[str] = field(default_factory=list)
    numbers: dict[str, float] = field(default_factory=dict)  # by the name of their field
    shapes: list[Shape] = field(default_factory=list)
    strokes: list[tuple[str, bytes]] = field(default_factory=list)  # as in a `Painting`
    size: tuple[float, float] | None = None  # as in `Objects`
    unread: list[str] = field(default_factory=list)  # the kinds of the marks that dfonnx has no use for


@dataclass(frozen=True)
class Entry:
    """One image of an export."""

    name: str
    versions: list[Marks]  # one for each person who labelled it
    audit: bool | None = None  # None: the export does not say that select picked it


@contextmanager
def understanding(where: str, tool: str) -> Iterator[None]:
    """Turn an entry of the wrong shape into an error that names it."""
    try:
        yield
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as cause:
        detail = f"it lacks {cause}" if isinstance(cause, KeyError) else str(cause)
        raise DataError(f"{where} is not as {tool} writes it ({detail}). Export it again, or mend it.") from None


def number(value: Any) -> float:
    if not math.isfinite(result := float(value)):
        raise ValueError(f"{value} is no finite number")
    return result


def class_name(value: Any) -> str:
    if type(value) not in (str, int) or value == "":
        raise ValueError(f"{value!r} is no class")
    return str(value)


def around(points: Any, degrees: float = 0, pivot: Sequence[float] = (0, 0)) -> tuple[float, ...]:
    """The upright box around these points, once they are turned clockwise about the pivot."""
    places = np.array([[number(x), number(y)] for x, y in points]).reshape(-1, 2)
    if degrees:
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        places = (places - pivot) @ np.array([[cos, sin], [-sin, cos]]) + pivot
    return (*places.min(axis=0).tolist(), *places.max(axis=0).tolist())


def corners_of(left: float, top: float, right: float, bottom: float) -> list[tuple[float, float]]:
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def attach(dataset: Draft, source: Path, entries: Sequence[Entry], classes: Sequence[str] = ()) -> None:
    """`classes` is the project's list of classes, if the export has it."""
    by_name = defaultdict(list)
    for entry in entries:
        by_name[entry.name].append(entry)
    everything = [version for entry in entries for version in entry.versions]
    _require_labels(dataset, source, everything)
    names = list(by_name)
    groups = [[] if at is None else by_name[names[at]] for at in pair_by_name(dataset, source, names)]
    marks = _settle(dataset, source, groups)
    if any(entry.audit is not None for entry in entries):
        dataset.audit = np.array([any(entry.audit for entry in group) for group in groups])
    # An empty text says that no class was given, which a multi-label task takes as an answer.
    tags = [None if each is None else ";".join(sorted(set(each.tags))) for each in marks]
    has_shapes, has_strokes = any(each.shapes for each in everything), any(each.strokes for each in everything)
    if has_shapes or has_strokes:
        objects, own = _objects(marks, everything, classes) if has_shapes else (None, [])
        paintings = [Painting(each.strokes, each.size, str(source)) if each else None for each in marks]
        masks = paintings if has_strokes else None
        annotations = Annotations(objects, own, masks, tags=tags if any(tags) else None, listed=bool(classes))
        set_labels(dataset, source, annotations)
        return
    has_numbers = any(each and each.numbers for each in marks)
    if has_numbers and any(tags):
        raise DataError(
            f"{source} has both classes and numbers, so it is unclear which are the labels. "
            "Export it as CSV, and delete the columns of the others."
        )
    dataset.set_labels(_numbers(source, marks) if has_numbers else tags, source)
    if dataset.audit is None and (bare := [dataset.id(at) for at, each in enumerate(marks) if each is None]):
        dataset.warn(f"{source} has no label for {len(bare):,} images, which are unlabelled: {some(bare)}.")


def _require_labels(dataset: Draft, source: Path, everything: list[Marks]) -> None:
    unread = some(sorted({kind for each in everything for kind in each.unread}))
    if not any(each.tags or each.numbers or each.shapes or each.strokes for each in everything):
        if unread:
            raise DataError(f"{source} holds only {unread}, which dfonnx does not read. Label with classes or boxes.")
        raise DataError(f"{source} holds no labels, and predictions do not count. Label the images, then export them.")
    if unread:
        dataset.warn(f"{source} also holds {unread}, which dfonnx does not read, so they are left out.")


def _settle(dataset: Draft, source: Path, groups: list[list[Entry]]) -> list[Marks | None]:
    """Each image's first version, if the others agree with it."""
    settled: list[Marks | None] = []
    disputed = []
    for index, group in enumerate(groups):
        versions = [version for entry in group for version in entry.versions]
        if not all(_agree(versions[0], other) for other in versions[1:]):
            disputed.append(dataset.id(index))
            versions = []
        settled.append(versions[0] if versions else None)
    if disputed:
        dataset.warn(
            f"{source} has annotations that disagree for {len(disputed):,} images, which are left unlabelled: "
            f"{some(disputed)}. Delete the wrong ones, and export again."
        )
    return settled


def _agree(first: Marks, second: Marks) -> bool:
    plain = [
        (set(each.tags), each.numbers, each.strokes, sorted(shape.name for shape in each.shapes))
        for each in (first, second)
    ]
    return plain[0] == plain[1] and all(
        any(shape.name == other.name and _overlap(shape, other) >= _SAME_OBJECT for other in theirs.shapes)
        for mine, theirs in ((first, second), (second, first))
        for shape in mine.shapes
    )


def _overlap(first: Shape, second: Shape) -> float:
    boxes = np.array([first.corners, second.corners])
    shared = np.maximum(boxes[:, 2:].min(axis=0) - boxes[:, :2].max(axis=0), 0).prod()
    union = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1).sum() - shared
    return float(shared / union) if union else 1.0


def _objects(
    marks: list[Marks | None], everything: list[Marks], classes: Sequence[str]
) -> tuple[list[Objects | None], list[str]]:
    used = {shape.name for each in everything for shape in each.shapes}
    names = [*classes, *sorted(used.difference(classes))]
    indices = {name: index for index, name in enumerate(names)}

    def objects(each: Marks) -> Objects:
        boxes = [Box(shape.corners, indices[shape.name], shape.crowd, shape.difficult) for shape in each.shapes]
        return as_objects(boxes, each.size)

    return [None if each is None else objects(each) for each in marks], names


def _numbers(source: Path, marks: list[Marks | None]) -> np.ndarray:
    fields = sorted({name for each in marks if each for name in each.numbers}, key=lambda name: (len(name), name))
    if len({re.sub(r"\d+$", "", name) for name in fields}) > 1:
        raise DataError(
            f"{source} has the numbers {some(fields)}, whose order among the model's outputs is unknown. "
            "Name them value_1, value_2 and so on."
        )
    return np.array([[each.numbers.get(name, np.nan) if each else np.nan for name in fields] for each in marks])
