"""Small detector heads with planted boxes. Each builder gives one image's outputs, without the batch axis."""

import numpy as np

from dfonnx.options.shared import ModelSettings
from dfonnx.tasks.clues import Clues, Output

SIZE = HEIGHT, WIDTH = 64, 96  # not square, so that swapped axes show
SIDES = np.array([WIDTH, HEIGHT, WIDTH, HEIGHT])
CLASS_COUNT = 3
BOXES = np.array([[4.0, 12, 36, 44], [56, 8, 88, 56]])
SCORES = np.array([0.9, 0.6])
CLASSES = np.array([2, 0])
STRIDES = (8, 16, 32)
CELLS = np.array([(x, y, s) for s in STRIDES for y in range(HEIGHT // s) for x in range(WIDTH // s)], float)
CENTRES = (CELLS[:, :2] + 0.5) * CELLS[:, 2:]
PLANTED = [38, 106]  # a cell of stride 8 inside the first box, and one of stride 16 inside the second
PROTOTYPES = np.zeros((32, HEIGHT // 4, WIDTH // 4), "f4")


def clues(outputs, ragged=False, metadata=None, **options):
    described = [
        Output(name, name, (each.shape[1:] or (1,)) if ragged else each.shape, each.dtype.kind == "f", "", ragged)
        for name, each in outputs.items()
    ]
    samples = {name: [each, each] for name, each in outputs.items()}
    return Clues(described, samples, ModelSettings(**options), SIZE, metadata or {})


def centred(boxes):
    return np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])


def _dense(found, per_cell=1):
    """Corners and class scores for every cell. With `found` false, the image is empty."""
    boxes = np.tile(np.hstack([CENTRES - 4, CENTRES + 4]), (per_cell, 1))
    scores = np.full((len(boxes), CLASS_COUNT), 1e-4)
    if found:
        boxes[PLANTED], scores[PLANTED, CLASSES] = BOXES, SCORES
    return boxes, scores


def _with_objectness(scores):
    best = scores.max(axis=1, keepdims=True)
    return np.hstack([best / 0.95, scores / best * 0.95])


def _coefficients(count, masks):
    return np.random.default_rng(0).normal(size=(count, 32 if masks else 0))


def yolo(found=True, transposed=True, masks=False):
    boxes, scores = _dense(found)
    table = np.hstack([centred(boxes), scores, _coefficients(len(boxes), masks)]).astype("f4")
    return {"output0": table.T.copy() if transposed else table} | ({"output1": PROTOTYPES} if masks else {})


def yolov5(found=True, masks=False, per_cell=3):
    boxes, scores = _dense(found, per_cell)
    table = np.hstack([centred(boxes), _with_objectness(scores), _coefficients(len(boxes), masks)]).astype("f4")
    return {"output0": table} | ({"output1": PROTOTYPES} if masks else {})


def yolox(found=True):
    boxes, scores = _dense(found)
    in_cells = centred(boxes) / CELLS[:, 2:]
    raw = np.hstack([in_cells[:, :2] - CELLS[:, :2], np.log(in_cells[:, 2:])])
    return {"output": np.hstack([raw, _with_objectness(scores)]).astype("f4")}


def nanodet(found=True):
    boxes, scores = _dense(found)
    distances = np.hstack([CENTRES - boxes[:, :2], boxes[:, 2:] - CENTRES]) / CELLS[:, 2:]
    shares = np.maximum(1 - np.abs(distances[..., None] - np.arange(8)), 1e-9)
    logits = np.log(shares).reshape(-1, 32)
    parts = {"a": logits, "b": scores}
    return {f"{name}{s}": part[CELLS[:, 2] == s].astype("f4") for s in STRIDES for name, part in parts.items()}


def _with_background(scores):
    return np.hstack([1 - scores.sum(axis=1, keepdims=True), scores])


def detr(found=True):
    boxes, scores = _dense(found)
    logits = np.log(np.roll(_with_background(scores), -1, axis=1)) + 5
    return {"logits": logits.astype("f4"), "pred_boxes": centred(boxes / SIDES).astype("f4")}


def boxes_scores(found=True, softmax=True):
    boxes, scores = _dense(found)
    if softmax:
        boxes, scores = boxes / SIDES, _with_background(scores)
    return {"scores": scores.astype("f4"), "boxes": boxes.astype("f4")}


def _final(found, rows=None):
    """Corners, score and class, padded with zeros to so many rows."""
    table = np.column_stack([BOXES, SCORES, CLASSES])[: len(BOXES) * found].astype("f4")
    return table if rows is None else np.pad(table, ((0, rows - len(table)), (0, 0)))


def rows6(found=True):
    return {"output0": _final(found, 300)}


def rows7(found=True):
    return {"detections": np.pad(_final(found)[:, [0, 1, 2, 3, 5, 4]], ((0, 0), (1, 0)))}


def nms(found=True):
    table, count = _final(found, 10), np.array([len(BOXES) * found], "i4")
    table[count[0]] = 0, 0, 50, 50, 0.99, 1  # what lies beyond the count is stale
    return {"num_dets": count, "boxes": table[:, :4], "scores": table[:, 4], "labels": table[:, 5].astype("i4")}


def ssd(found=True):
    table, count = _final(found, 10), np.array(len(BOXES) * found, "f4")
    boxes = (table[:, :4] / SIDES)[:, [1, 0, 3, 2]].astype("f4")
    return {"out": boxes, "out:1": table[:, 5], "out:2": table[:, 4], "out:3": count}


def torchvision(found=True):
    table = _final(found)
    return {"boxes": table[:, :4], "labels": table[:, 5].astype("i8") + 1, "scores": table[:, 4]}
