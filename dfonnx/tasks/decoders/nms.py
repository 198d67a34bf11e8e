"""NMS in the graph, with separate outputs for the boxes, their scores, their labels and perhaps their count."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dfonnx.graph.ultralytics import class_names
from dfonnx.tasks.clues import Clues, Output
from dfonnx.tasks.decoders import checking
from dfonnx.tasks.decoders import checking as evidence
from dfonnx.tasks.decoders.decoder import Arrays, Found, Head


@dataclass(frozen=True, kw_only=True)
class Nms(Head):
    """Its `outputs` are the boxes, the scores, the labels and, if there is one, the count."""

    y_first: bool
    first_label: int  # 1 where 0 stands for the background

    name: ClassVar[str] = "nms"
    needs_nms: ClassVar[bool] = False

    @classmethod
    def read(cls, clues: Clues, named: bool) -> Nms | None:
        outputs = None if clues.settings.output else _find_outputs(clues)
        if outputs is None:
            return None
        boxes, scores, labels, *count = outputs
        corners = evidence.rows_of(clues, boxes, 4)
        chances, classes = (evidence.rows_of(clues, each, 1) for each in (scores, labels))
        # TensorFlow gives even its labels and its count as floats. Its boxes are y first, and run from 0 to 1.
        all_floats = bool(count) and labels.floating and count[0].floating
        normalised = evidence.are_normalised(corners) if corners.any() else all_floats
        tensorflow = all_floats and normalised
        values_fit = evidence.are_scores(chances[classes >= 0]) and evidence.are_whole(classes)
        order_is_known = tensorflow or not normalised
        if not named and not (values_fit and evidence.are_corners(corners) and order_is_known):
            return None
        torchvision = boxes.ragged and not count and not labels.floating
        # TensorFlow's own exports count from 1, and those for TensorFlow Lite from 0.
        from_one = torchvision or (tensorflow and labels.name.startswith("detection_classes"))
        first_label = int(from_one and not (classes[chances > 0] == 0).any())
        names = () if first_label else class_names(clues.metadata)
        return cls(
            outputs=outputs,
            size=clues.size,
            class_count=len(names),
            names=names,
            counts_gaps=bool(tensorflow or first_label) and not names,
            normalised=normalised,
            y_first=tensorflow,
            first_label=first_label,
        )

    def candidates(self, outputs: Arrays, floor: float) -> Found:
        boxes: np.ndarray = outputs[self.outputs[0].name].reshape(-1, 4)
        scores, labels, *count = (np.ravel(outputs[output.name]) for output in self.outputs[1:])
        if not len(boxes) == len(scores) == len(labels):
            raise checking.misread(self.name, "its boxes, scores and labels differ in number")
        is_real = labels >= 0  # some exporters pad with -1
        if count:
            stated = float(count[0][0])
            if not (stated.is_integer() and 0 <= stated <= len(boxes)):
                raise checking.misread(self.name, f"it counts {stated:g} boxes in {len(boxes)} rows")
            is_real[int(stated) :] = False
        checking.check_whole(self.name, labels[is_real])
        checking.check_scores(self.name, scores[is_real])
        kept = is_real & (scores > floor)
        classes = labels[kept].astype(np.int64) - self.first_label
        if (classes < 0).any():
            raise checking.misread(self.name, "it gives the label 0, which in this layout is the background")
        boxes = self.in_pixels(boxes[kept][:, [1, 0, 3, 2]] if self.y_first else boxes[kept])
        checking.check_pixels(self.name, boxes, self.size)
        return boxes, scores[kept], classes


def _find_outputs(clues: Clues) -> tuple[Output, ...] | None:
    boxes = [each for each in clues.outputs if each.shape[-1:] == (4,) and len(each.shape) == (1 if each.ragged else 2)]
    if len(boxes) != 1 or not boxes[0].floating:
        return None
    rows = boxes[0].size // 4
    others = [each for each in clues.outputs if each is not boxes[0]]
    columns = [each for each in others if each.size == rows and each.ragged == boxes[0].ragged]
    counts = [each for each in others if each.size == 1 and each not in columns]
    if len(columns) != 2 or len(counts) > 1:
        return None
    # Where nothing tells them apart, the labels come first, as TensorFlow Lite has them.
    labels, scores = sorted(columns, key=lambda output: _likeness_to_scores(clues, output))
    return (boxes[0], scores, labels, *counts) if scores.floating else None


def _likeness_to_scores(clues: Clues, output: Output) -> tuple[bool, ...]:
    values, name = evidence.rows_of(clues, output, 1), output.name.lower()
    is_called_scores = "score" in name or "conf" in name
    is_called_labels = "label" in name or "class" in name
    return output.floating, not evidence.are_whole(values), is_called_scores, not is_called_labels
