"""Boxes for the tests of the detection metrics, made by hand or at random."""

import numpy as np

from dfonnx.data.labels.annotations import Objects
from dfonnx.geometry import Transform
from dfonnx.tasks.detection.boxes import Boxes, Detections
from dfonnx.tasks.predictions import as_rows

SIZE = (100, 100)
PLAIN = Transform.identity(*SIZE)


def found(boxes, classes=0, scores=0.9, frame=PLAIN):
    boxes = np.array(boxes, float).reshape(-1, 4)
    return Boxes.found(boxes, np.full(len(boxes), scores, float), np.full(len(boxes), classes, int), frame)


def objects(boxes, classes=0, crowd=False, difficult=False):
    boxes = np.array(boxes, float).reshape(-1, 4)
    count = len(boxes)
    flags = np.full(count, crowd, bool), np.full(count, difficult, bool)
    return Objects(boxes, np.full(count, classes, int), *flags, None)


def shifted(across, covered=None):
    return Transform(np.array([[1.0, 0, across], [0, 1, 0], [0, 0, 1]]), SIZE, SIZE, True, covered)


def rows_of(metric, answers, expected):
    return metric.update(Detections(as_rows(answers), np.ones(len(answers), bool)), as_rows(expected))


def random_boxes(chance, count):
    """On whole pixels, so that IoUs tie and land exactly on thresholds."""
    corners = chance.integers(0, 30, (count, 2))
    return np.hstack([corners, corners + chance.integers(2, 7, (count, 2)) * 4])


def random_objects(chance, classes=4, crowd=0.0, difficult=0.0):
    count = chance.integers(0, 8)
    flags = chance.random(count) < crowd, chance.random(count) < difficult
    return objects(random_boxes(chance, count), chance.integers(0, classes, count), *flags)


def random_answer(chance, truth, classes=5, tied=False):
    """Up to two nearby boxes for each object, and some stray ones."""
    seen = np.repeat(np.arange(len(truth.boxes)), chance.integers(0, 3, len(truth.boxes)))
    strays = chance.integers(0, 4)
    boxes = np.vstack([truth.boxes[seen] + chance.integers(-2, 3, (len(seen), 4)), random_boxes(chance, strays)])
    labels = np.append(truth.classes[seen], chance.integers(0, classes, strays))
    scores = chance.random(len(boxes), np.float32)
    answer = found(boxes, labels, scores.round(1) if tied else scores)
    return answer[np.argsort(-answer.scores, kind="stable")]
