"""The arithmetic that the families share."""

from __future__ import annotations

import numpy as np

from dfonnx.tasks.decoders.checking import check_scores
from dfonnx.tasks.decoders.decoder import Found

_TO_CORNERS = np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]])


def best_classes(name: str, scores: np.ndarray, floor: float) -> Found:
    """From scores [candidate, class]: the candidates whose best class is over `floor`, its score, and that class."""
    from dfonnx_kernels.boxes import best_rows  # Numba is slow to import, and choosing a decoder does not need it

    scores = scores.astype(np.float32, copy=False)
    if scores.T.flags.c_contiguous:
        # NumPy would transpose the whole head to find these.
        best, classes = np.empty(len(scores), np.float32), np.empty(len(scores), np.int32)
        best_rows(scores.T, best, classes)
    else:
        classes = scores.argmax(axis=1)
        best = scores[np.arange(len(scores)), classes]
    check_scores(name, best)
    rows = np.flatnonzero(best > floor)
    return rows, best[rows], classes[rows]


def best_objects(name: str, objectness: np.ndarray, scores: np.ndarray, floor: float) -> Found:
    """The same, where a score is the product of the objectness and the class's score."""
    check_scores(name, objectness)
    likely = np.flatnonzero(objectness > floor)
    rows, best, classes = best_classes(name, scores[likely], floor)
    rows = likely[rows]
    products = best * objectness[rows]
    kept = products > floor
    return rows[kept], products[kept], classes[kept]


def corners(boxes: np.ndarray) -> np.ndarray:
    """From centre x, centre y, width and height."""
    return np.asarray(boxes @ _TO_CORNERS)


def softmax(logits: np.ndarray) -> np.ndarray:
    logits = logits.astype(np.float32)
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))
