"""The share of images whose answer is the expected one."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from dfonnx.tasks.metrics import intervals
from dfonnx.tasks.metrics.metric import Estimate
from dfonnx.tasks.predictions import Predictions

if TYPE_CHECKING:
    from dfonnx.tasks.task import Task


@dataclass(frozen=True)
class Accuracy:
    """A row counts right answers, and images."""

    task: Task
    title: str = "accuracy"

    def update(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        rows = np.ones((len(predictions), 2), np.int32)
        rows[:, 0] = self.task.correct(predictions, expected)
        return rows

    def merge(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(rows.sum(axis=0, keepdims=True))

    def compute(self, rows: np.ndarray) -> float | None:
        right, count = rows.sum(axis=0).tolist()
        return right / count if count else None

    def by_class(self, rows: np.ndarray) -> dict[int, float]:
        return {}

    def estimate(self, rows: np.ndarray, digests: np.ndarray) -> Estimate:
        return share_of(rows[:, 0] > 0, digests)

    def drop(self, before: np.ndarray, after: np.ndarray, digests: np.ndarray) -> Estimate:
        return drop_of(before[:, 0] > 0, after[:, 0] > 0, digests)


def share_of(hits: np.ndarray, digests: np.ndarray) -> Estimate:
    rate = intervals.rate(hits, digests)
    return Estimate(rate, partial(intervals.exact, rate.value))


def drop_of(before: np.ndarray, after: np.ndarray, digests: np.ndarray) -> Estimate:
    lost, gained = (before & ~after).mean(), (after & ~before).mean()
    return Estimate(intervals.paired_drop(before, after, digests), partial(intervals.cautious_drop, lost, gained))
