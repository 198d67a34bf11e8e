"""One image's boxes, and how those of a label or another model are brought into the same pixels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dfonnx.data.labels.annotations import Details, Objects, Outline
from dfonnx.errors import DataError
from dfonnx.geometry import Transform
from dfonnx.tasks.detection.shapes import Shape, polygon_overlaps, polygons
from dfonnx.tasks.predictions import Predictions, as_rows

KEYPOINTS, MASKS, CORNERS = "keypoints", "masks", "corners"  # the parts that an object may carry
_COLUMNS = ("boxes", "scores", "classes", "ignored", "crowd", CORNERS, KEYPOINTS, "areas", MASKS)
PERSON_SHARE = 0.53  # of its box that a subject covers, where a label gives no area. Ultralytics takes the same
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
    corners: np.ndarray | None = None  # [box, 4, x or y], of rotated ones. `boxes` are then upright around those
    keypoints: np.ndarray | None = None  # [box, point, x or y or confidence]. A label's confidences are 1 or 0
    areas: np.ndarray | None = None  # by which a label's keypoints are judged
    masks: np.ndarray | None = None  # a `Shape` for each, or None where a label has none

    @classmethod
    def found(cls, boxes: np.ndarray, scores: np.ndarray, classes: np.ndarray, frame: Transform | None) -> Boxes:
        plain = np.zeros(len(boxes), bool)
        return cls(boxes, np.minimum(scores, np.nextafter(1.0, 0)), classes, plain, plain, frame)

    @classmethod
    def labelled(cls, objects: Objects, width: int, height: int, part: str = "") -> Boxes:
        """With this part too, where the label has it."""
        boxes, ignored = objects.in_pixels(width, height), objects.crowd | objects.difficult
        plain = cls(boxes, np.ones(len(boxes)), objects.classes, ignored, objects.crowd, None)
        factors, details = np.divide((width, height), objects.size or (width, height)), objects.details
        if part == MASKS and details:
            masks = [each.outline and Shape.of_outline(each.outline, factors, (width, height)) for each in details]
            return replace(plain, masks=as_rows(masks))
        if part == CORNERS and details and all(map(is_rotated, details)):
            corners = [each.outline.polygons[0] for each in details if each.outline]
            return replace(plain, corners=np.reshape(corners, (-1, 4, 2)) * factors)
        if part == KEYPOINTS and (count := max((len(each.keypoints) for each in details), default=0)):
            points = np.array([each.keypoints if len(each.keypoints) == count else (0.0,) * count for each in details])
            points = points.reshape(len(boxes), -1, 3) * (*factors, 1)
            points[..., 2] = points[..., 2] > 0
            given = np.array([each.area or 0 for each in details]) * factors.prod()
            return replace(plain, keypoints=points, areas=np.where(given > 0, given, PERSON_SHARE * areas(boxes)))
        return plain

    @classmethod
    def joined(cls, first: Boxes, second: Boxes) -> Boxes:
        """They must be in the same pixels. Where the second lacks the first's part, it gets blanks."""
        columns: dict[str, Any] = {}
        for name in _COLUMNS:
            if (own := getattr(first, name)) is not None:
                other = getattr(second, name)
                if other is None or other.shape[1:] != own.shape[1:]:
                    other = (
                        upright(second.boxes) if name == CORNERS else np.zeros((len(second), *own.shape[1:]), own.dtype)
                    )
                columns[name] = np.concatenate([own, other])
        return replace(first, **columns)

    @property
    def part(self) -> str:
        return next((name for name in (KEYPOINTS, MASKS, CORNERS) if getattr(self, name) is not None), "")

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: Any) -> Boxes:
        columns: dict[str, Any] = {name: each[rows] for name in _COLUMNS if (each := getattr(self, name)) is not None}
        return Boxes(**columns, frame=self.frame, region=self.region)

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
        if kept.keypoints is not None:  # one that has left the view is expected nowhere
            points, region = kept.keypoints.copy(), frame.region()
            points[..., 2] *= ((points[..., :2] >= region[:2]) & (points[..., :2] <= region[2:])).all(axis=2)
            kept = replace(kept, keypoints=points)
        return replace(kept, ignored=kept.ignored | (visible < IN_VIEW))

    def _moved(self, move: Transform, frame: Transform | None) -> Boxes:
        region = None if self.region is None else move.boxes(self.region[None])[0]
        parts: dict[str, Any] = {"boxes": move.boxes(self.boxes)}
        if self.corners is not None:
            parts |= {CORNERS: (corners := move.points(self.corners)), "boxes": around(corners)}
        if self.keypoints is not None:
            parts[KEYPOINTS] = np.concatenate([move.points(self.keypoints[..., :2]), self.keypoints[..., 2:]], axis=2)
        if self.areas is not None:
            parts["areas"] = self.areas * abs(np.linalg.det(move.matrix))
        if self.masks is not None:
            parts[MASKS] = as_rows([each and each.moved(move.matrix) for each in self.masks])
        return replace(self, frame=frame, region=region, **parts)


class Detections(Predictions):
    """Each row is a `Boxes`, in the pixels that the model saw."""


def facing(found: Boxes, expected: Boxes | Objects | None) -> tuple[Boxes, Boxes]:
    """A model's boxes, and in the same pixels a label's or another answer's. None stands for no object."""
    assert found.frame is not None
    if isinstance(expected, Objects):
        expected = Boxes.labelled(expected, *found.frame.source, found.part)
    truth = found[:0] if expected is None else expected.seen_through(found.frame)
    return found if truth.region is None else found.clipped(truth.region), truth


def is_rotated(details: Details) -> bool:
    return bool(details.outline and [len(each) for each in details.outline.polygons] == [8])


def around(corners: np.ndarray) -> np.ndarray:
    return np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)


def upright(boxes: np.ndarray) -> np.ndarray:
    """Their corners."""
    return boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)


def areas(boxes: np.ndarray) -> np.ndarray:
    return np.asarray(np.maximum(boxes[:, 2:] - boxes[:, :2], 0).prod(axis=1))


def overlaps(found: Boxes, truth: Boxes) -> np.ndarray:
    """[found, truth]: intersection over union or, with a crowd, over the found box's own area."""
    first, second = found.boxes[:, None], truth.boxes[None]
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2])
    shared, own = np.maximum(sides, 0).prod(axis=2), areas(found.boxes)[:, None]
    ratios = np.asarray(shared / np.maximum(np.where(truth.crowd, own, own + areas(truth.boxes) - shared), 1e-12))
    if found.corners is not None and truth.corners is not None:
        rows, columns = np.nonzero((shared > 0) & ~truth.crowd)
        ratios[rows, columns] = polygon_overlaps(polygons(found.corners)[rows], polygons(truth.corners)[columns])
    return ratios


def _covered(boxes: np.ndarray, covered: np.ndarray | None) -> np.ndarray:
    if covered is None:
        return np.zeros(len(boxes))
    cells = np.column_stack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])]).astype(int)
    parts = (covered[top:bottom, left:right] for left, top, right, bottom in cells)
    return np.array([part.mean() if part.size else 0.0 for part in parts])


def to_plain(boxes: Boxes, *, with_masks: bool = False) -> dict[str, Any]:
    """In whatever pixels they are in. `ignored` and `crowd` list positions."""
    plain = {
        "boxes": np.round(boxes.boxes, 3).tolist(),
        "scores": np.round(boxes.scores, 6).tolist(),
        "classes": boxes.classes.tolist(),
    }
    parts = {CORNERS: boxes.corners, KEYPOINTS: boxes.keypoints}
    plain |= {name: np.round(each, 3).tolist() for name, each in parts.items() if each is not None}
    if with_masks and boxes.masks is not None and boxes.frame:
        plain[MASKS] = [each.saved(*boxes.frame.target) if each else None for each in boxes.masks]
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
        parts: dict[str, Any] = {
            name: np.array(plain[name], float).reshape(len(boxes), -1, width)
            for name, width in ((CORNERS, 2), (KEYPOINTS, 3))
            if plain.get(name)
        }
        if plain.get(MASKS):
            outlines = [each and Outline(runs=str(each["counts"]), size=tuple(each["size"])) for each in plain[MASKS]]
            parts[MASKS] = as_rows([each and Shape.of_outline(each, np.ones(2), each.size[::-1]) for each in outlines])
    except (KeyError, TypeError, ValueError):
        raise DataError("The run's saved boxes are damaged. Fuzz again.") from None
    return Boxes(boxes, scores, classes, ignored, crowd, None, region, **parts)
