"""What made-up images could not show is checked on every real output, so that a wrong layout never passes."""

from __future__ import annotations

import numpy as np

from dfonnx.errors import ModelError
from dfonnx.tasks.decoders import evidence

FAR = 10  # times the input's longer side


def misread(name: str, problem: str) -> ModelError:
    return ModelError(
        f"The decoder '{name}' does not fit this model: {problem}. "
        "Choose another with --decoder NAME, write one with --decoder FILE.py:FUNCTION, "
        "or compare the raw outputs with --task tensor."
    )


def check_scores(name: str, scores: np.ndarray) -> None:
    if not evidence.are_scores(scores):
        raise misread(name, f"its scores run from {scores.min():.3g} to {scores.max():.3g}, not from 0 to 1")


def check_whole(name: str, classes: np.ndarray) -> None:
    if not evidence.are_whole(classes):
        raise misread(name, "its classes are not whole numbers")


def check_corners(name: str, boxes: np.ndarray, scores: np.ndarray) -> None:
    """A head may turn one of its worst guesses inside out, but not a confident one, and not most of them."""
    inverted = (boxes[:, 2] < boxes[:, 0] - 1) | (boxes[:, 3] < boxes[:, 1] - 1)
    if not inverted.any():
        return
    if scores[inverted].max() > evidence.CONFIDENT or inverted.sum() > max(len(boxes) / 2, 3):
        raise misread(name, "its boxes end before they start, so they are not left, top, right, bottom")


def check_pixels(name: str, boxes: np.ndarray, size: tuple[int, int]) -> None:
    has_area = (boxes[:, 2:] > boxes[:, :2]).all(axis=1).any()
    if has_area and evidence.are_normalised(boxes):
        raise misread(name, "its boxes run from 0 to 1, where pixels were expected")
    if has_area and np.median(np.abs(boxes).max(axis=1)) > FAR * max(size):
        raise misread(name, "its boxes lie far outside the image")
