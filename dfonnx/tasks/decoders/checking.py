"""What values say about a head: on made-up images, which may be empty, and then on every real output."""

import numpy as np

from dfonnx.errors import ModelError
from dfonnx.tasks.clues import Clues, Output

FAR = 10  # times the input's longer side

SLACK = 1e-3
CONFIDENT = 0.25
NORMALISED_REACH = 2.0  # boxes from 0 to 1 overhang the image, but not as far as this


def misread(name: str, problem: str) -> ModelError:
    return ModelError(
        f"The decoder '{name}' does not fit this model: {problem}. "
        "Choose another with --decoder NAME, write one with --decoder FILE.py:FUNCTION, "
        "or compare the raw outputs with --task tensor."
    )


def check_scores(name: str, scores: np.ndarray) -> None:
    if not are_scores(scores):
        raise misread(name, f"its scores run from {scores.min():.3g} to {scores.max():.3g}, not from 0 to 1")


def check_whole(name: str, classes: np.ndarray) -> None:
    if not are_whole(classes):
        raise misread(name, "its classes are not whole numbers")


def check_corners(name: str, boxes: np.ndarray, scores: np.ndarray) -> None:
    """A head may turn one of its worst guesses inside out, but not a confident one, and not most of them."""
    inverted = (boxes[:, 2] < boxes[:, 0] - 1) | (boxes[:, 3] < boxes[:, 1] - 1)
    if not inverted.any():
        return
    if scores[inverted].max() > CONFIDENT or inverted.sum() > max(len(boxes) / 2, 3):
        raise misread(name, "its boxes end before they start, so they are not left, top, right, bottom")


def check_pixels(name: str, boxes: np.ndarray, size: tuple[int, int]) -> None:
    has_area = (boxes[:, 2:] > boxes[:, :2]).all(axis=1).any()
    if has_area and are_normalised(boxes):
        raise misread(name, "its boxes run from 0 to 1, where pixels were expected")
    if has_area and np.median(np.abs(boxes).max(axis=1)) > FAR * max(size):
        raise misread(name, "its boxes lie far outside the image")


def rows_of(clues: Clues, output: Output, width: int) -> np.ndarray:
    """The rows of all the made-up images together."""
    return np.concatenate([np.reshape(each, (-1, width)) for each in clues.samples[output.name]]).astype(np.float32)


def are_scores(values: np.ndarray) -> bool:
    if not values.size:
        return True
    top = values.max()
    if not values.min() >= -SLACK:
        return False
    if top <= 1 + SLACK:
        return True
    # A quantizer that scores share with boxes has coarse steps, and rounds a score up by as much as half of one.
    step = values[values > 0].min()
    return bool(top <= 1 + step / 2 + SLACK)


def are_whole(values: np.ndarray) -> bool:
    return bool(np.all(values == np.rint(values)))


def are_normalised(boxes: np.ndarray) -> bool:
    """Boxes that are all zero say nothing."""
    return bool(boxes.any() and np.abs(boxes).max() <= NORMALISED_REACH)


def are_corners(boxes: np.ndarray) -> bool:
    """Whether nearly all boxes end after they start. A head may turn a few of its worst guesses inside out."""
    inverted = (boxes[:, 2:] < boxes[:, :2]).any(axis=1)
    return bool(np.isfinite(boxes).all() and inverted.sum() <= 0.05 * len(boxes))
