"""The classes' mean intersection over union."""

from dataclasses import dataclass

import numpy as np

from dfonnx.measures.metric import Metric
from dfonnx.tasks.predictions import Predictions
from dfonnx.tasks.segmentation.masks import Overlap, in_source
from dfonnx.tasks.segmentation.task import Segmentation


@dataclass(frozen=True)
class MeanIoU(Metric):
    """A row holds each class's intersection, and its union, in the source image's pixels.

    Pixels are summed over the images before they are divided, and a class that is neither labelled nor found is left
    out of the mean.
    """

    classes: int

    def update(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        rows = np.zeros((len(predictions), 2, self.classes), np.int64)
        for row, found, wanted in zip(rows, predictions.rows, expected, strict=True):
            if wanted is not None:
                overlap = Overlap.of(*in_source(found, wanted), self.classes)
                row[:] = overlap.shared, overlap.union
        return rows

    def compute(self, rows: np.ndarray) -> float | None:
        values = list(self.by_class(rows).values())
        return sum(values) / len(values) if values else None

    def by_class(self, rows: np.ndarray) -> dict[int, float]:
        shared, union = rows.sum(axis=0)
        return {int(number): float(shared[number] / union[number]) for number in np.flatnonzero(union)}


def miou(task: Segmentation) -> Metric:
    return MeanIoU(task.columns)
