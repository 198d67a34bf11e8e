"""How well a model's boxes agree with a baseline's, which needs no labels."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from dfonnx.tasks.boxes import Boxes, areas, facing
from dfonnx.tasks.metrics.bootstrap import bootstrap, paired_bootstrap
from dfonnx.tasks.metrics.matching import match
from dfonnx.tasks.metrics.metric import Estimate
from dfonnx.tasks.predictions import Predictions

# At 0.5 alone, boxes that are all off by a few pixels would still agree.
OVERLAPS = (0.5, 0.75)
LEAST_AREA = 1e-6


@dataclass(frozen=True)
class BoxAgreement:
    """The F1 of the boxes that score `threshold` or more, averaged over `OVERLAPS`.

    For each overlap, a row counts the right, false and missed boxes.
    """

    threshold: float
    title: str = "F1"

    def update(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        rows = np.zeros((len(predictions), len(OVERLAPS), 3), np.int32)
        for row, answer, wanted in zip(rows, predictions.rows, expected, strict=True):
            found, truth = facing(answer, wanted)
            matches = match(self._counted(found), self._counted(truth), OVERLAPS)
            row[:] = [matches.counts(step) for step in range(len(OVERLAPS))]
        return rows

    def merge(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(rows.sum(axis=0, keepdims=True))

    def compute(self, rows: np.ndarray) -> float | None:
        return _f1(rows, np.ones(len(rows)))

    def by_class(self, rows: np.ndarray) -> dict[int, float]:
        return {}

    def estimate(self, rows: np.ndarray, digests: np.ndarray) -> Estimate | None:
        return bootstrap(partial(_f1, rows), digests)

    def drop(self, before: np.ndarray, after: np.ndarray, digests: np.ndarray) -> Estimate | None:
        return paired_bootstrap(partial(_f1, before), partial(_f1, after), digests)

    def _counted(self, boxes: Boxes) -> Boxes:
        # A box without area overlaps nothing, not even its own copy, so it would make a model disagree with itself.
        return boxes[(boxes.scores >= self.threshold) & (areas(boxes.boxes) > LEAST_AREA)]


def _f1(rows: np.ndarray, weights: np.ndarray) -> float | None:
    right, false, missed = np.einsum("i,ijk->kj", weights, rows)
    boxes = 2 * right + false + missed
    measured = boxes > 0
    return float(np.mean(2 * right[measured] / boxes[measured])) if measured.any() else None
