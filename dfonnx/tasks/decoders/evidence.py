"""What values say about a head. The images may be badly prepared and empty, so nothing here needs a detection."""

from __future__ import annotations

import numpy as np

from dfonnx.tasks.clues import Clues, Output

SLACK = 1e-3
CONFIDENT = 0.25
NORMALISED_REACH = 2.0  # boxes from 0 to 1 overhang the image, but not as far as this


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
