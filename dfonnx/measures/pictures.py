"""Measures of images and depth maps. An output that is not finite gets a value that no working model has."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from dfonnx.measures.metric import Mean, Metric
from dfonnx.tasks.dense.depth import Depth
from dfonnx.tasks.dense.planes import Dense
from dfonnx.tasks.predictions import Predictions

MOST_DB = 100.0  # stands for equal images
CAST = 0.1  # the error of a channel's mean, as a share of the range, that leaves no agreement
WINDOW = 7


def psnr(task: Dense) -> Metric:
    return Mean(partial(_each, task, _psnr, 0.0), (0.0, MOST_DB))


def abs_rel(task: Dense) -> Metric:
    return Mean(partial(_each, task, _abs_rel, 10.0), (0.0, np.inf))


def same_depth(task: Dense) -> Metric:
    """The share of the baseline's relief that the candidate explains."""
    return Mean(partial(_each, task, _explained, 0.0))


def ssim(task: Dense) -> Metric:
    return Mean(partial(_similarities, task, False))


def same_image(task: Dense) -> Metric:
    """SSIM hardly sees a colour cast, so the worst error of a channel's mean is taken off it."""
    return Mean(partial(_similarities, task, True))


def _each(
    task: Dense, measure: Callable[..., float], worst: float, predictions: Predictions, expected: np.ndarray
) -> Iterator[tuple[float, float]]:
    for pair, finite in zip(task.pixels(predictions, expected), predictions.finite, strict=True):
        yield (measure(task, *pair), 1) if pair else (0, 0) if finite else (worst, 1)


def _psnr(task: Dense, found: np.ndarray, wanted: np.ndarray) -> float:
    return float(min(-20 * np.log10(max(task.error(found, wanted), 1e-30)), MOST_DB))


def _abs_rel(task: Depth, found: np.ndarray, wanted: np.ndarray) -> float:
    return float(np.mean(np.abs(task.as_depth(found, wanted) - wanted) / wanted))


def _explained(task: Dense, found: np.ndarray, wanted: np.ndarray) -> float:
    return max(1 - task.error(found, wanted), 0)


def _similarities(
    task: Dense, with_cast: bool, predictions: Predictions, expected: np.ndarray
) -> Iterator[tuple[float, float]]:
    from skimage.metrics import structural_similarity

    for found, wanted, finite in zip(predictions.rows, expected, predictions.finite, strict=True):
        if wanted is None or not finite:
            yield 0, wanted is not None
            continue
        values = task.facing(found, wanted)
        known = np.isfinite(values).all(axis=2)
        box = np.ix_(known.any(axis=1), known.any(axis=0))
        own = found.values[box].clip(0, 1)
        theirs = np.where(known[box][..., None], values[box], own).clip(0, 1)
        if min(own.shape[:2]) < WINDOW:
            yield 0, 0
            continue
        value = structural_similarity(own, theirs, win_size=WINDOW, data_range=1, channel_axis=2)
        cast = np.abs((own - theirs).mean(axis=(0, 1), dtype=float)).max() * with_cast
        yield float(np.clip(value - cast / CAST, 0, 1)), 1
