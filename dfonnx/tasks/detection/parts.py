"""How alike two objects' keypoints or masks are. Each function gives [found, truth], for objects in the same pixels."""

import functools
from typing import Any

import numpy as np

from dfonnx.tasks.detection.boxes import PERSON_SHARE, Boxes, areas, overlaps
from dfonnx.tasks.detection.shapes import mask_overlap

# How far people who label COCO differ on each of its keypoints, as a share of the person's size.
COCO_SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000
WIDEST_SIGMA = 0.08  # between two models' points of another skeleton
NEAR = 0.3  # the overlap of two boxes under which their parts are not worth comparing


def keypoint_similarity(found: Boxes, truth: Boxes, widest: float = 1.0) -> np.ndarray:
    """COCO's OKS, in which each point counts by the truth's confidence. Another skeleton has Ultralytics' sigmas."""
    assert found.keypoints is not None and truth.keypoints is not None
    count, weights = truth.keypoints.shape[1], np.clip(truth.keypoints[..., 2], 0, 1)
    sigmas = COCO_SIGMAS if count == len(COCO_SIGMAS) else min(1 / count, widest)
    points, sizes = found.keypoints[:, None, :, :2], truth.boxes[:, 2:] - truth.boxes[:, :2]
    gaps, is_blank = points - truth.keypoints[..., :2], ~weights.any(axis=1)
    # An object with no labelled point excuses any that lie within its box, widened by its own size.
    low, high = (truth.boxes[:, :2] - sizes)[is_blank, None], (truth.boxes[:, 2:] + sizes)[is_blank, None]
    gaps[:, is_blank], weights[is_blank] = points - np.clip(points, low, high), 1
    scales = PERSON_SHARE * areas(truth.boxes) if truth.areas is None else truth.areas
    errors = np.square(gaps).sum(axis=3) / (8 * np.square(sigmas) * (scales[:, None] + 1e-9))
    return np.asarray((np.exp(-errors) * weights).sum(axis=2) / weights.sum(axis=1))


def mask_overlaps(found: Boxes, truth: Boxes, pairs: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Only of the `pairs`, on a grid of this width and height. An object without a mask counts by its box."""
    assert found.masks is not None
    masks: Any
    masks, ratios = (found.masks, truth.masks), np.where(pairs, overlaps(found, truth), 0.0)
    raster = functools.cache(lambda side, row: masks[side][row].raster(*size))
    for row, column in np.argwhere(pairs).tolist():
        if truth.masks is not None and truth.masks[column]:
            ratios[row, column] = mask_overlap(raster(0, row), raster(1, column), is_crowd=truth.crowd[column])
    return ratios


def likenesses(found: Boxes, truth: Boxes) -> np.ndarray:
    """Of two answers' whole objects: the lower of their boxes' overlap and their parts' likeness."""
    ratios = overlaps(found, truth)
    if found.masks is not None and truth.masks is not None and found.frame:
        pairs = (ratios > NEAR) & (found.classes[:, None] == truth.classes)
        return np.where(pairs, np.minimum(ratios, mask_overlaps(found, truth, pairs, found.frame.target)), ratios)
    if found.keypoints is None or truth.keypoints is None or found.keypoints.shape[1] != truth.keypoints.shape[1]:
        return ratios
    # A model's confidences are not cut at 1, because one that is no probability would mislead its reader.
    doubt = np.abs(found.keypoints[:, None, :, 2] - truth.keypoints[..., 2]).mean(axis=2) * (truth.scores < 1)
    return np.asarray(np.minimum(ratios, keypoint_similarity(found, truth, WIDEST_SIGMA) * np.clip(1 - doubt, 0, 1)))
