"""How much two masks overlap, class by class, and the classes' mean intersection over union."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dfonnx.tasks.masks import Mask, in_source
from dfonnx.tasks.metrics.bootstrap import Weighted, bootstrap, paired_bootstrap
from dfonnx.tasks.metrics.metric import Estimate
from dfonnx.tasks.predictions import Predictions
from dfonnx_kernels import masks as kernels

LEAST_PERCENT = 1  # of the image, which a class must cover in either mask to count as changed
LEAST_IOU = 0.5


@dataclass(frozen=True, eq=False)
class Overlap:
    """Each class's judged pixels in one image."""

    shared: np.ndarray
    found: np.ndarray
    wanted: np.ndarray
    area: int

    @classmethod
    def of(cls, found: Mask, wanted: Mask, classes: int) -> Overlap:
        assert found.classes.shape == wanted.classes.shape  # the kernel checks no bounds
        counts = np.zeros((3, classes), np.int64)
        kernels.count(found.classes, wanted.classes, counts)
        return cls(counts[0], counts[1], counts[2], wanted.area)

    @property
    def union(self) -> np.ndarray:
        return np.asarray(self.found + self.wanted - self.shared)

    @property
    def iou(self) -> np.ndarray:
        """1 for a class that neither has."""
        return np.where(self.union > 0, self.shared / np.maximum(self.union, 1), 1.0)

    @property
    def extent(self) -> np.ndarray:
        """Above 1 where a class is large enough to count."""
        fewest = -(-self.area * LEAST_PERCENT // 100)
        return np.asarray(np.maximum(self.found, self.wanted) / (fewest - 0.5))

    @property
    def margins(self) -> np.ndarray:
        """Under 0 where a class has changed. A class is safe while it either overlaps enough or stays small."""
        return np.asarray(np.maximum(self.iou / LEAST_IOU - 1, 1 - self.extent))


@dataclass(frozen=True)
class MeanIoU:
    """A row holds each class's intersection, and its union, in the source image's pixels.

    Pixels are summed over the images before they are divided, and a class that is neither labelled nor found is left
    out of the mean.
    """

    classes: int
    title: str = "mIoU"

    def update(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        rows = np.zeros((len(predictions), 2, self.classes), np.int64)
        for row, found, wanted in zip(rows, predictions.rows, expected, strict=True):
            if wanted is not None:
                overlap = Overlap.of(*in_source(found, wanted), self.classes)
                row[:] = overlap.shared, overlap.union
        return rows

    def merge(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(rows.sum(axis=0, keepdims=True))

    def compute(self, rows: np.ndarray) -> float | None:
        values = list(self.by_class(rows).values())
        return sum(values) / len(values) if values else None

    def by_class(self, rows: np.ndarray) -> dict[int, float]:
        shared, union = rows.sum(axis=0)
        return {int(number): float(shared[number] / union[number]) for number in np.flatnonzero(union)}

    def estimate(self, rows: np.ndarray, digests: np.ndarray) -> Estimate | None:
        return bootstrap(self._weighted(rows), digests)

    def drop(self, before: np.ndarray, after: np.ndarray, digests: np.ndarray) -> Estimate | None:
        return paired_bootstrap(self._weighted(before), self._weighted(after), digests)

    def _weighted(self, rows: np.ndarray) -> Weighted:
        counts = rows.astype(np.float64)
        return lambda weights: self.compute(np.tensordot(weights, counts, 1)[None])
