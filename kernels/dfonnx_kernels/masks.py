"""Deciding, moving and comparing masks.

A `matrix` takes a point (x, y, 1) of `out` to the array that is read. The first pixel's centre is (0.5, 0.5).
"""

import math

import numpy as np

from dfonnx_kernels.jit import inline, kernel


@inline
def _mapped(matrix: np.ndarray, row: int, column: int) -> tuple[float, float]:
    x, y = column + 0.5, row + 0.5
    return matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2], matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2]


@inline
def _clamped(position: float, size: int) -> int:
    return min(max(math.floor(position), 0), size - 1)


@kernel
def rank(scores: np.ndarray, best: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    """Each pixel's best class, and its two highest scores. `scores` are finite, and [y, x, class]."""
    for row in range(scores.shape[0]):
        for column in range(scores.shape[1]):
            winner, top, next_best = 0, scores[row, column, 0], min(scores[row, column, 0], scores[row, column, 1])
            for number in range(1, scores.shape[2]):
                value = scores[row, column, number]
                next_best = max(next_best, min(value, top))
                if value > top:
                    winner, top = number, value
            best[row, column], first[row, column], second[row, column] = winner, top, next_best


@kernel
def decide(scores: np.ndarray, best: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    """The best class of the scores after bilinear resampling. `best` is that of the scores as they are."""
    height, width, classes = scores.shape
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            x, y = _mapped(matrix, row, column)
            left, right = _clamped(x - 0.5, width), _clamped(x + 0.5, width)
            top, bottom = _clamped(y - 0.5, height), _clamped(y + 0.5, height)
            winner = best[top, left]
            # A class that wins at all four corners wins between them, so only borders need the scores.
            if winner != best[top, right] or winner != best[bottom, left] or winner != best[bottom, right]:
                across, down, highest = x - 0.5 - left, y - 0.5 - top, -np.inf
                for number in range(classes):
                    upper = scores[top, left, number] * (1 - across) + scores[top, right, number] * across
                    lower = scores[bottom, left, number] * (1 - across) + scores[bottom, right, number] * across
                    value = upper * (1 - down) + lower * down
                    if value > highest:
                        winner, highest = number, value
            out[row, column] = winner


@kernel
def nearest(values: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    height, width = values.shape
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            x, y = _mapped(matrix, row, column)
            out[row, column] = values[_clamped(y, height), _clamped(x, width)]


@kernel
def hide(width: int, height: int, covered: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    """Write -1 where `out` falls outside an image of this size, or on a pixel in `covered`, which may be empty."""
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            x, y = _mapped(matrix, row, column)
            is_inside = 0 <= x < width and 0 <= y < height
            if not is_inside or (covered.size > 0 and covered[int(y), int(x)]):
                out[row, column] = -1


@kernel
def count(found: np.ndarray, wanted: np.ndarray, out: np.ndarray) -> None:
    """Add each class's pixels in both, in `found` and in `wanted` to the rows of `out`.

    A pixel that is negative in either is left out. A class beyond the columns of `out` matches nothing.
    """
    classes = out.shape[1]
    for row in range(found.shape[0]):
        for column in range(found.shape[1]):
            mine, theirs = found[row, column], wanted[row, column]
            if mine < 0 or theirs < 0:
                continue
            if mine < classes:
                out[1, mine] += 1
                if mine == theirs:
                    out[0, mine] += 1
            if theirs < classes:
                out[2, theirs] += 1
