"""Mean errors of texts, keypoints and numbers."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from dfonnx.measures.intervals import Estimate, bootstrap
from dfonnx.measures.metric import Mean, Metric
from dfonnx.tasks.keypoints import Keypoints
from dfonnx.tasks.predictions import Predictions, Values
from dfonnx.tasks.task import Task
from dfonnx.tasks.text import edits

OPEN = (0.0, np.inf)
NEAR = 0.03  # of the subject's size: the standard deviation of two models' points that still count as alike


def cer(task: Task) -> Metric:
    return Mean(partial(_edits, task), OPEN)


def keypoint_error(task: Keypoints) -> Metric:
    return Mean(partial(_distances, task), OPEN)


def same_points(task: Keypoints) -> Metric:
    return Mean(partial(_nearness, task))


def mae(task: Task) -> Metric:
    return Mean(_absolute_errors, OPEN)


@dataclass(frozen=True)
class RelativeErrors(Metric):
    """For each number, a row has its absolute error, 1, the label and its square."""

    task: Task
    span: tuple[float, float] = OPEN

    def update(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        truth = np.nan_to_num(expected.astype(float))
        return np.stack([np.abs(np.nan_to_num(predictions.rows) - truth), np.ones_like(truth), truth, truth**2], axis=1)

    def compute(self, rows: np.ndarray) -> float | None:
        errors, count, first, second = rows.sum(axis=0)
        varies = (spread := np.sqrt(np.maximum(count * second - first**2, 0))) > 1e-6 * np.abs(first)
        return float(np.mean(errors[varies] / spread[varies])) if varies.any() else None


def worst_point(task: Keypoints, mine: np.ndarray, theirs: np.ndarray, digests: np.ndarray) -> Estimate | None:
    pairs = task.distances(Values(mine, np.ones(len(mine), bool)), theirs)
    near, weights = np.stack([(np.exp(-np.square(gaps / NEAR) / 2) * each, each) for gaps, each in pairs], axis=1)
    # A point that the baseline hardly ever sees may lie anywhere.
    seen = weights.sum(axis=0) >= weights.sum(axis=0).mean() / 2
    return bootstrap(lambda drawn: float(np.min((drawn @ near[:, seen]) / (drawn @ weights[:, seen] + 1e-30))), digests)


def _edits(task: Task, predictions: Predictions, expected: np.ndarray) -> Iterator[tuple[float, float]]:
    for own, wanted in zip(task.answers(predictions), expected, strict=True):
        yield edits(own or "", wanted), len(wanted)


def _distances(task: Keypoints, predictions: Predictions, expected: np.ndarray) -> Iterator[tuple[float, float]]:
    return ((gaps @ weights, weights.sum()) for gaps, weights in task.distances(predictions, expected))


def _nearness(task: Keypoints, predictions: Predictions, expected: np.ndarray) -> Iterator[tuple[float, float]]:
    for own, wanted, (gaps, weights) in zip(
        predictions.rows, expected, task.distances(predictions, expected), strict=True
    ):
        doubt = np.abs(own.keypoints[..., 2] - wanted.keypoints[..., 2]).mean()
        yield np.exp(-np.square(gaps / NEAR) / 2) @ weights * max(1 - doubt, 0), weights.sum()


def _absolute_errors(predictions: Predictions, expected: np.ndarray) -> Iterator[tuple[float, float]]:
    errors = np.abs(np.nan_to_num(predictions.rows.astype(float)) - np.nan_to_num(expected))
    return ((each, 1) for each in errors.mean(axis=1))
