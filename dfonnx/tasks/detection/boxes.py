"""One image's boxes, and how those of a label or another model are brought into the same pixels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dfonnx.data.labels.annotations import Objects
from dfonnx.errors import DataError
from dfonnx.geometry import Transform
from dfonnx.tasks.predictions import Predictions

IN_VIEW = 0.7  # the share of an object that must stay in view, uncovered, for it to be expected


@dataclass(frozen=True, eq=False)
class Boxes:
    """Each array has a row for each box. A model's come best first. A label's all score 1, and no other box does."""

    boxes: np.ndarray  # left, top, right, bottom
    scores: np.ndarray
    classes: np.ndarray
    ignored: np.ndarray  # it need not be found, and finding it is no mistake
    crowd: np.ndarray
    frame: Transform | None  # from the source image to the pixels that the boxes are in. None: the source's own
    region: np.ndarray | None = None  # of a saved failure: the box that shows the photo

    @classmethod
    def found(cls, boxes: np.ndarray, scores: np.ndarray, classes: np.ndarray, frame: Transform | None) -> Boxes:
        plain = np.zeros(len(boxes), bool)
        return cls(boxes, np.minimum(scores, np.nextafter(1.0, 0)), classes, plain, plain, frame)

    @classmethod
    def labelled(cls, objects: Objects, width: int, height: int) -> Boxes:
        boxes, ignored = objects.in_pixels(width, height), objects.crowd | objects.difficult
        return cls(boxes, np.ones(len(boxes)), objects.classes, ignored, objects.crowd, None)

    @classmethod
    def joined(cls, parts: Sequence[Boxes]) -> Boxes:
        """They must be in the same pixels."""
        columns = zip(
            *((each.boxes, each.scores, each.classes, each.ignored, each.crowd) for each in parts), strict=True
        )
        boxes, scores, classes, ignored, crowd = map(np.concatenate, columns)
        return cls(boxes, scores, classes, ignored, crowd, parts[0].frame, parts[0].region)

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: Any) -> Boxes:
        columns = (self.boxes, self.scores, self.classes, self.ignored, self.crowd)
        boxes, scores, classes, ignored, crowd = (each[rows] for each in columns)
        return Boxes(boxes, scores, classes, ignored, crowd, self.frame, self.region)

    def above(self, score: float) -> Boxes:
        return self[self.scores >= score]

    def without_labels(self) -> Boxes:
        return self[self.scores < 1]

    def clipped(self, region: np.ndarray) -> Boxes:
        return replace(self, boxes=np.clip(self.boxes, np.tile(region[:2], 2), np.tile(region[2:], 2)))

    def in_source(self) -> Boxes:
        if self.frame is None:
            return self
        return self._moved(self.frame.inverse(), None)

    def seen_through(self, frame: Transform) -> Boxes:
        """In the pixels that `frame` leads to. What a mutant does not show, or covers, becomes ignored.

        Boxes that were found on a mutant are only moved: they are taken to be another answer for the same mutant.
        """
        move = frame if self.frame is None else self.frame.inverse().then(frame)
        moved = self._moved(move, frame)
        found_on_mutant = self.frame is not None and self.frame.mutated
        if found_on_mutant or not frame.mutated:
            return moved
        # A turned window does not fill its upright region, so the boxes are cut to it before they move.
        inside = self.in_source().clipped(frame.window())._moved(frame, frame) if frame.fit else moved
        kept = inside.clipped(frame.region())
        visible = areas(kept.boxes) / np.maximum(areas(moved.boxes), 1e-9) * (1 - _covered(kept.boxes, frame.covered))
        return replace(kept, ignored=kept.ignored | (visible < IN_VIEW))

    def _moved(self, move: Transform, frame: Transform | None) -> Boxes:
        region = None if self.region is None else move.boxes(self.region[None])[0]
        return replace(self, boxes=move.boxes(self.boxes), frame=frame, region=region)


class Detections(Predictions):
    """Each row is a `Boxes`, in the pixels that the model saw."""


def facing(found: Boxes, expected: Boxes | Objects | None) -> tuple[Boxes, Boxes]:
    """A model's boxes, and in the same pixels a label's or another answer's. None stands for no object."""
    assert found.frame is not None
    if isinstance(expected, Objects):
        expected = Boxes.labelled(expected, *found.frame.source)
    truth = found[:0] if expected is None else expected.seen_through(found.frame)
    return found if truth.region is None else found.clipped(truth.region), truth


def areas(boxes: np.ndarray) -> np.ndarray:
    return np.asarray(np.maximum(boxes[:, 2:] - boxes[:, :2], 0).prod(axis=1))


def overlaps(found: Boxes, truth: Boxes) -> np.ndarray:
    """[found, truth]: intersection over union or, with a crowd, over the found box's own area."""
    first, second = found.boxes[:, None], truth.boxes[None]
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2])
    shared, own = np.maximum(sides, 0).prod(axis=2), areas(found.boxes)[:, None]
    return np.asarray(shared / np.maximum(np.where(truth.crowd, own, own + areas(truth.boxes) - shared), 1e-12))


def _covered(boxes: np.ndarray, covered: np.ndarray | None) -> np.ndarray:
    if covered is None:
        return np.zeros(len(boxes))
    cells = np.column_stack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])]).astype(int)
    parts = (covered[top:bottom, left:right] for left, top, right, bottom in cells)
    return np.array([part.mean() if part.size else 0.0 for part in parts])


def to_plain(boxes: Boxes) -> dict[str, Any]:
    """In whatever pixels they are in. `ignored` and `crowd` list positions."""
    plain = {
        "boxes": np.round(boxes.boxes, 3).tolist(),
        "scores": np.round(boxes.scores, 6).tolist(),
        "classes": boxes.classes.tolist(),
    }
    marks = {"ignored": boxes.ignored, "crowd": boxes.crowd}
    plain |= {name: np.flatnonzero(marked).tolist() for name, marked in marks.items() if marked.any()}
    return plain | ({} if boxes.region is None else {"region": np.round(boxes.region, 3).tolist()})


def from_plain(plain: Any) -> Boxes:
    try:
        boxes, positions = np.array(plain["boxes"], float).reshape(-1, 4), np.arange(len(plain["boxes"]))
        scores, classes = (
            np.array(plain[key], kind).reshape(len(boxes)) for key, kind in (("scores", float), ("classes", int))
        )
        ignored, crowd = (np.isin(positions, plain.get(name, [])) for name in ("ignored", "crowd"))
        region = np.array(plain["region"], float).reshape(4) if "region" in plain else None
    except (KeyError, TypeError, ValueError):
        raise DataError("The run's saved boxes are damaged. Fuzz again.") from None
    return Boxes(boxes, scores, classes, ignored, crowd, None, region)
