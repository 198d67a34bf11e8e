"""The share of images whose answer is the expected one."""

from dataclasses import dataclass

import numpy as np

from dfonnx.measures.intervals import Estimate, drop_of, share_of
from dfonnx.measures.metric import Metric
from dfonnx.measures.neighbours import NeighbourAccuracy
from dfonnx.tasks.predictions import Predictions
from dfonnx.tasks.task import Task


@dataclass(frozen=True)
class Accuracy(Metric):
    """A row counts right answers, and images."""

    task: Task

    def update(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        rows = np.ones((len(predictions), 2), np.int32)
        rows[:, 0] = self.task.correct(predictions, expected)
        return rows

    def compute(self, rows: np.ndarray) -> float | None:
        right, count = rows.sum(axis=0).tolist()
        return right / count if count else None

    def by_image(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, 0].astype(np.float32)

    def estimate(self, rows: np.ndarray, digests: np.ndarray) -> Estimate:
        return share_of(rows[:, 0] > 0, digests)

    def drop(self, before: np.ndarray, after: np.ndarray, digests: np.ndarray) -> Estimate:
        return drop_of(before[:, 0] > 0, after[:, 0] > 0, digests)


def accuracy(task: Task) -> Metric:
    return NeighbourAccuracy() if task.collective else Accuracy(task)
