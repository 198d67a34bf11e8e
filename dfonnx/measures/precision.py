"""Measures of boxes: average precision (AP) as COCO defines it, and the F1 by which two models agree."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from dfonnx.measures.intervals import Estimate, Weighted, bootstrap
from dfonnx.measures.metric import Metric
from dfonnx.tasks.detection.boxes import KEYPOINTS, MASKS, Boxes, areas, facing, overlaps
from dfonnx.tasks.detection.matching import match
from dfonnx.tasks.detection.parts import keypoint_similarity, likenesses, mask_overlaps
from dfonnx.tasks.detection.task import Detection
from dfonnx.tasks.predictions import Predictions, as_rows
from dfonnx.tasks.task import Task
from dfonnx_kernels.matching import average_precisions

MOST_PEOPLE = 20  # of an image, whose keypoints COCO scores
_CLASS = np.dtype(np.int16)
_BOX = np.dtype([("score", np.float32), ("class", _CLASS), ("right", np.uint16), ("excused", np.uint16)])

# At 0.5 alone, boxes that are all off by a few pixels would still agree.
SLIP = 0.8  # of the threshold, down to which a box still counts as kept
OVERLAPS = (0.5, 0.75)
LEAST_AREA = 1e-6


@dataclass(frozen=True, slots=True)
class _Row:
    """What AP needs of one image. Bytes are smaller than arrays, and much faster to pickle and to join."""

    boxes: bytes  # a _BOX for each box
    objects: bytes  # a _CLASS for each object that should be found


@dataclass(frozen=True)
class AveragePrecision(Metric):
    """The mean over the IoU thresholds `overlaps`, and over the classes that have objects. A row is an object."""

    overlaps: tuple[float, ...] = tuple(np.linspace(0.5, 0.95, 10).tolist())
    part: str = ""  # keypoints or masks, which are then matched in the place of the boxes

    def update(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        pairs = zip(predictions.rows, expected, strict=True)
        return as_rows([self._row(*facing(found, wanted)) for found, wanted in pairs])

    def compute(self, rows: np.ndarray) -> float | None:
        return self._ranking(rows).mean(np.ones(len(rows)))

    def by_class(self, rows: np.ndarray) -> dict[int, float]:
        classes, values = self._ranking(rows).by_class(np.ones(len(rows)))
        return dict(zip(classes.tolist(), values.tolist(), strict=True))

    def weighted(self, rows: np.ndarray) -> Weighted:
        """AP comes out higher with few objects a class, so an interval is for sets of this size, not larger ones."""
        return self._ranking(rows).mean

    def _ranking(self, rows: np.ndarray) -> Ranking:
        return Ranking(rows, len(self.overlaps))

    def _row(self, found: Boxes, truth: Boxes) -> _Row:
        ratios = None
        if self.part == KEYPOINTS:
            found = found[:MOST_PEOPLE]
            is_labelled = np.zeros(len(truth), bool) if truth.keypoints is None else truth.keypoints[..., 2].any(axis=1)
            truth = replace(truth, ignored=truth.ignored | ~is_labelled)
            ratios = None if truth.keypoints is None else keypoint_similarity(found, truth)
        elif self.part == MASKS and found.frame:
            size, found, truth = found.frame.source, found.in_source(), truth.in_source()
            pairs = (overlaps(found, truth) > 0) & (found.classes[:, None] == truth.classes)
            ratios = mask_overlaps(found, truth, pairs, size)
        matches = match(found, truth, self.overlaps, ratios)
        boxes = np.empty(len(found), _BOX)
        boxes["score"], boxes["class"] = found.scores, found.classes
        boxes["right"], boxes["excused"] = matches.right, matches.excused
        return _Row(boxes.tobytes(), truth.classes[~truth.ignored].astype(_CLASS).tobytes())


class Ranking:
    """All the images' boxes, sorted once, so that AP is cheap to find again for each draw of a bootstrap.

    `weights` are whole numbers that say how often each image counts. The copies of a box are ranked side by side.
    """

    def __init__(self, rows: np.ndarray, thresholds: int) -> None:
        self._thresholds = thresholds
        objects, self._object_images = _joined([row.objects for row in rows], _CLASS)
        self._classes, self._object_classes = np.unique(objects, return_inverse=True)

        boxes, images = _joined([row.boxes for row in rows], _BOX)
        measured = np.flatnonzero(np.isin(boxes["class"], self._classes))
        # The sort is stable, so tied scores stay in the order of the images, as in COCO.
        order = measured[np.lexsort((-boxes["score"][measured], boxes["class"][measured]))]
        self._images, self._right, self._excused = images[order], boxes["right"][order], boxes["excused"][order]
        self._starts = np.append(np.searchsorted(boxes["class"][order], self._classes), len(order))

    def by_class(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The classes that have objects, and the AP of each."""
        copies = weights.astype(np.int64)
        objects = np.bincount(self._object_classes, copies[self._object_images]).astype(np.int64)
        values = average_precisions(
            self._images, self._starts, self._right, self._excused, self._thresholds, objects, copies
        )
        return self._classes[objects > 0], values[objects > 0]

    def mean(self, weights: np.ndarray) -> float | None:
        _, values = self.by_class(weights)
        # Rounding must not take a perfect result past 1.
        return min(float(values.mean()), 1.0) if len(values) else None


def _joined(parts: list[bytes], dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The items of all the images, and the image that each is from."""
    counts = np.array([len(part) // dtype.itemsize for part in parts], np.int64)
    return np.frombuffer(b"".join(parts), dtype), np.repeat(np.arange(len(parts), dtype=np.int32), counts)


def ap(task: Task) -> Metric:
    return AveragePrecision()


def keypoint_ap(task: Task) -> Metric:
    return AveragePrecision(part=KEYPOINTS)


def mask_ap(task: Task) -> Metric:
    return AveragePrecision(part=MASKS)


def ap50(task: Task) -> Metric:
    return AveragePrecision((0.5,))


@dataclass(frozen=True)
class BoxAgreement(Metric):
    """The F1 of the boxes that score `threshold` or more, averaged over `OVERLAPS`.

    For each overlap, a row counts the right, false and missed boxes.
    """

    threshold: float

    def update(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        rows = np.zeros((len(predictions), len(OVERLAPS), 3), np.int32)
        for row, answer, wanted in zip(rows, predictions.rows, expected, strict=True):
            found, truth = facing(answer, wanted)
            found, truth = self._counted(found), self._counted(truth)
            matches = match(found, truth, OVERLAPS, likenesses(found, truth))
            row[:] = [matches.counts(step) for step in range(len(OVERLAPS))]
        return rows

    def compute(self, rows: np.ndarray) -> float | None:
        right, false, missed = rows.sum(axis=0).T
        boxes = 2 * right + false + missed
        return float(np.mean(2 * right[boxes > 0] / boxes[boxes > 0])) if boxes.any() else None

    def _counted(self, boxes: Boxes) -> Boxes:
        # A box without area overlaps nothing, not even its own copy, so it would make a model disagree with itself.
        return boxes[(boxes.scores >= self.threshold) & (areas(boxes.boxes) > LEAST_AREA)]


def boxes_kept(task: Detection, mine: np.ndarray, theirs: np.ndarray, digests: np.ndarray) -> Estimate | None:
    """Unlike the F1, it forgives a score that only slips under the threshold, which any rounding makes many do."""
    rows, counts = np.zeros((len(mine), 2)), task.cuts.counts
    for row, pair in zip(rows, zip(mine, theirs, strict=True), strict=True):
        found, truth = (each[areas(each.boxes) > LEAST_AREA] for each in facing(*pair))
        alike = (likenesses(found, truth) >= OVERLAPS[0]) & (found.classes[:, None] == truth.classes)
        for own, other, partners in ((found, truth, alike), (truth, found, alike.T)):
            is_kept = (partners & (other.scores >= SLIP * counts)).any(axis=1)[own.scores >= counts]
            row += is_kept.sum(), len(is_kept)
    return bootstrap(lambda weights: float(weights @ rows[:, 0]) / max(float(weights @ rows[:, 1]), 1), digests)


def f1(task: Detection) -> Metric:
    return BoxAgreement(task.cuts.counts)
