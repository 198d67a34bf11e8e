"""From one image's outputs to its final boxes, by the protocol that COCO's figures are measured with."""

from __future__ import annotations

import numpy as np

from dfonnx.tasks.decoders.checking import check_corners, misread
from dfonnx.tasks.decoders.decoder import Arrays, Decoder, Found

CANDIDATES_A_BOX = 10  # that go into NMS, for each box that may come out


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

    from dfonnx_kernels.boxes import suppress  # Numba is slow to import, and choosing a decoder does not need it

    kept = np.empty(most, np.int64)
    kept = kept[: suppress(boxes, classes, float(nms_iou), kept)]
    return boxes[kept], scores[kept], classes[kept]


def _best_first(scores: np.ndarray) -> np.ndarray:
    """The order of positive scores. The earlier wins a tie, which a quantized model has many of."""
    if scores.dtype != np.float32:
        return np.argsort(-scores, kind="stable")
    # Positive floats sort as their bits do. With the position in the low half, the fast, unstable sort will serve.
    keys = (-scores.view(np.int32).astype(np.int64) << 32) + np.arange(len(scores))
    return np.sort(keys) & 0xFFFFFFFF
