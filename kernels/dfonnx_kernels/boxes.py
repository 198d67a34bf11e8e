"""From a detector's thousands of candidates to a few boxes."""

from __future__ import annotations

import numpy as np

from dfonnx_kernels.jit import kernel


@kernel
def best_rows(scores: np.ndarray, best: np.ndarray, rows: np.ndarray) -> None:
    """Fill `best` with each column's largest score, and `rows` with its row. The earlier row wins a tie."""
    best[:] = scores[0]
    rows[:] = 0
    for row in range(1, len(scores)):
        for column in range(scores.shape[1]):
            score = scores[row, column]
            if score > best[column]:
                best[column] = score
                rows[column] = row


@kernel
def suppress(boxes: np.ndarray, classes: np.ndarray, limit: float, kept: np.ndarray) -> int:
    """Non-maximum suppression of boxes that come best first. Fills `kept` with the survivors, and counts them.

    A box is dropped if its IoU with a kept box of its class is over `limit`. The search ends when `kept` is full.
    """
    count = 0
    for box in range(len(boxes)):
        if count == len(kept):
            break
        left, top, right, bottom = boxes[box, 0], boxes[box, 1], boxes[box, 2], boxes[box, 3]
        area = (right - left) * (bottom - top)
        survives = True
        for other in kept[:count]:
            if classes[other] != classes[box]:
                continue
            width = min(right, boxes[other, 2]) - max(left, boxes[other, 0])
            height = min(bottom, boxes[other, 3]) - max(top, boxes[other, 1])
            shared = max(width, 0.0) * max(height, 0.0)
            other_area = (boxes[other, 2] - boxes[other, 0]) * (boxes[other, 3] - boxes[other, 1])
            if shared > limit * (area + other_area - shared):
                survives = False
                break
        if survives:
            kept[count] = box
            count += 1
    return count
