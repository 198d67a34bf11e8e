"""What a user would write: the AP of some YOLOv8 files, one image at a time. detector.py INSTANCES.json MODEL..."""

import ast
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image
from pycocotools import mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def suppressed(boxes: np.ndarray, classes: np.ndarray) -> list[int]:
    apart = boxes + 1000.0 * classes[:, None] * [1, 1, 0, 0]
    overlaps, kept = mask.iou(apart, apart, [0] * len(apart)), list[int]()
    for row in range(len(boxes)):
        if len(kept) < 100 and not (overlaps[row, kept] > 0.65).any():
            kept.append(row)
    return kept


def main(labels: Path, models: list[str]) -> None:
    truth = COCO(labels)
    sessions = [onnxruntime.InferenceSession(each, providers=["CPUExecutionProvider"]) for each in models]
    names = ast.literal_eval(sessions[0].get_modelmeta().custom_metadata_map["names"])
    ids, side = {each["name"]: each["id"] for each in truth.cats.values()}, sessions[0].get_inputs()[0].shape[2]
    found: list[list[dict[str, object]]] = [[] for _ in sessions]
    for entry in truth.imgs.values():
        photo = Image.open(labels.parent / "images" / entry["file_name"]).convert("RGB")
        factor, canvas = side / max(photo.size), Image.new("RGB", (side, side), (114,) * 3)
        size = [round(each * factor) for each in photo.size]
        corner = [(side - each) // 2 for each in size]
        canvas.paste(photo.resize(size, Image.Resampling.BILINEAR), tuple(corner))
        pixels = np.asarray(canvas, np.float32).transpose(2, 0, 1)[None] / 255
        for session, own in zip(sessions, found, strict=True):
            rows = session.run(None, {session.get_inputs()[0].name: pixels})[0][0].T
            scores = rows[:, 4:].max(axis=1)
            order = np.argsort(-scores)[: min((scores > 0.001).sum(), 300)]
            rows, scores, classes = rows[order], scores[order], rows[order, 4:].argmax(axis=1)
            boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2 - corner, rows[:, 2:4]]) / factor
            for at in suppressed(boxes, classes):
                about = {"bbox": boxes[at].tolist(), "score": float(scores[at])}
                own.append({"image_id": entry["id"], "category_id": ids[names[classes[at]]]} | about)
    for own in found:
        truth.dataset.setdefault("info", {})
        evaluation = COCOeval(truth, truth.loadRes(own), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()


main(Path(sys.argv[1]), sys.argv[2:])
