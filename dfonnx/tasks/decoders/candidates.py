"""From a head's candidates to an image's final boxes, by the protocol that COCO's figures are measured with."""

import numpy as np

from dfonnx.tasks.decoders.checking import check_corners, check_scores, misread
from dfonnx.tasks.decoders.decoder import Arrays, Decoder, Found
from dfonnx.tasks.detection.boxes import CORNERS
from dfonnx.tasks.detection.shapes import polygon_overlaps, polygons

_TO_CORNERS = np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]])

CANDIDATES_A_BOX = 10  # that go into NMS, for each box that may come out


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


def detect(decoder: Decoder, outputs: Arrays, floor: float, nms_iou: float, most: int = 100) -> Found:
    """Boxes [n, 4] as left, top, right, bottom in input pixels, their scores and their classes, best first."""
    boxes, scores, classes = decoder.candidates(outputs, floor)
    order = _best_first(scores)[: most * (CANDIDATES_A_BOX if decoder.needs_nms else 1)]
    boxes = np.ascontiguousarray(boxes.take(order, axis=0), np.float64)
    scores = np.minimum(scores[order].astype(np.float64), 1)  # a coarse quantizer rounds a score to over 1
    classes = classes[order].astype(np.int64)
    check_corners(decoder.name, boxes, scores)
    if len(classes) and 0 < decoder.class_count <= classes.max():
        raise misread(decoder.name, f"it gives class {classes.max()}, but names only {decoder.class_count} classes")
    for axis in (0, 1):  # a poor guess that is inside out becomes an empty box
        np.maximum(boxes[:, axis + 2], boxes[:, axis], out=boxes[:, axis + 2])
    if not decoder.needs_nms:
        return boxes, scores, classes

    if decoder.part == CORNERS:
        kept = _suppress_rotated(boxes, classes, nms_iou, most)
        return boxes[kept], scores[kept], classes[kept]
    from dfonnx_kernels.boxes import suppress  # Numba is slow to import, and choosing a decoder does not need it

    kept = np.empty(most, np.int64)
    kept = kept[: suppress(np.ascontiguousarray(boxes[:, :4]), classes, float(nms_iou), kept)]
    return boxes[kept], scores[kept], classes[kept]


def _suppress_rotated(boxes: np.ndarray, classes: np.ndarray, limit: float, most: int) -> np.ndarray:
    shapes, left, kept = polygons(boxes[:, 4:].reshape(-1, 4, 2)), np.arange(len(boxes)), list[int]()
    while len(left) and len(kept) < most:
        best, left = left[0], left[1:]
        touches = ((boxes[left, :2] < boxes[best, 2:4]) & (boxes[left, 2:4] > boxes[best, :2])).all(axis=1)
        rivals = np.flatnonzero(touches & (classes[left] == classes[best]))
        left = np.delete(left, rivals[polygon_overlaps(shapes[left[rivals]], shapes[best]) > limit])
        kept.append(best)
    return np.array(kept, int)


def _best_first(scores: np.ndarray) -> np.ndarray:
    """The order of positive scores. The earlier wins a tie, which a quantized model has many of."""
    if scores.dtype != np.float32:
        return np.argsort(-scores, kind="stable")
    # Positive floats sort as their bits do. With the position in the low half, the fast, unstable sort will serve.
    keys = (-scores.view(np.int32).astype(np.int64) << 32) + np.arange(len(scores))
    return np.sort(keys) & 0xFFFFFFFF
