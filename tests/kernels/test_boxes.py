import numpy as np
import pytest

from dfonnx_kernels.boxes import best_rows, suppress


def plain_nms(boxes, classes, limit):
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    sides = np.minimum(boxes[:, None, 2:], boxes[:, 2:]) - np.maximum(boxes[:, None, :2], boxes[:, :2])
    shared = np.maximum(sides, 0).prod(axis=2)
    clashes = (shared / (areas[:, None] + areas - shared) > limit) & (classes[:, None] == classes)
    kept = []
    for box in range(len(boxes)):
        if not clashes[box, kept].any():
            kept.append(box)
    return kept


@pytest.mark.parametrize("limit", [0.0, 0.3, 0.65, 1.0])
@pytest.mark.parametrize("most", [7, 300])
def test_nms_matches_the_reference(limit, most):
    chance = np.random.default_rng(0)
    starts = chance.uniform(0, 60, (300, 2))
    boxes, classes = np.hstack([starts, starts + chance.uniform(10, 40, (300, 2))]), chance.integers(0, 3, 300)
    kept = np.empty(most, np.int64)
    count = suppress(boxes, classes, limit, kept)
    assert kept[:count].tolist() == plain_nms(boxes, classes, limit)[:most]


def test_the_best_rows_are_numpys_even_with_ties():
    scores = np.random.default_rng(0).integers(0, 5, (6, 101)).astype("f4")
    best, rows = np.empty(101, "f4"), np.empty(101, "i4")
    best_rows(scores, best, rows)
    np.testing.assert_array_equal(best, scores.max(axis=0))
    np.testing.assert_array_equal(rows, scores.argmax(axis=0))
