"""Mean errors of texts, keypoints and numbers."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from dfonnx.measures.metric import Mean, Metric
from dfonnx.tasks.keypoints import Keypoints
from dfonnx.tasks.predictions import Predictions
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
