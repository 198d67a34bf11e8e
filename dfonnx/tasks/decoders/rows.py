"""A row for each finished box: six columns (corners, score, class), or seven (image, corners, class, score)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dfonnx.graph.ultralytics import class_names
from dfonnx.tasks.clues import Clues
from dfonnx.tasks.decoders import checking, grids
from dfonnx.tasks.decoders import checking as evidence
from dfonnx.tasks.decoders.candidates import corners
from dfonnx.tasks.decoders.decoder import Arrays, Found, Head
from dfonnx.tasks.decoders.ultralytics import Extra
from dfonnx.tasks.detection.boxes import CORNERS

USUAL_COUNTS = (100, 200, 300)
MOST_ROWS = 1000  # more are candidates that still need NMS


@dataclass(frozen=True, kw_only=True)
class Rows(Head):
    width: int  # without the columns of a part
    extra: Extra

    name: ClassVar[str] = "rows"
    needs_nms: ClassVar[bool] = False

    @classmethod
    def read(cls, clues: Clues, named: bool) -> Rows | None:
        matrices = [each for each in clues.useful if each.floating and len(each.shape) == (1 if each.ragged else 2)]
        if len(matrices) != 1 or clues.metadata.get("task") == "classify":
            return None
        output, names = matrices[0], class_names(clues.metadata)
        extra = Extra.of(clues)
        width = output.shape[-1] - extra.columns
        if width not in (6, 7):
            return None
        table = evidence.rows_of(clues, output, output.shape[-1])[:, :width]
        boxes, scores, classes = _columns(table, extra)
        if not named:
            count = 0 if output.ragged else output.shape[0]
            is_dense = count > MOST_ROWS or any(grids.find_strides(clues.size, count, each) for each in (1, 3))
            # An output that stayed empty shows nothing but its shape.
            is_telling = boxes.any() or output.ragged or (count in USUAL_COUNTS and not scores.any())
            has_boxes = evidence.are_corners(boxes) and not evidence.are_normalised(boxes)
            has_image = width == 6 or evidence.are_whole(table[:, 0])
            has_answers = evidence.are_scores(scores[classes >= 0]) and evidence.are_whole(classes)
            if is_dense or not (is_telling and has_boxes and has_image and has_answers):
                return None
        return cls(
            outputs=(output, *extra.prototypes),
            size=clues.size,
            class_count=len(names),
            names=names,
            normalised=evidence.are_normalised(boxes),
            width=width,
            extra=extra,
            part=extra.part,
            keypoint_count=extra.keypoint_count,
        )

    def candidates(self, outputs: Arrays, floor: float) -> Found:
        boxes, scores, classes = _columns((rows := outputs[self.outputs[0].name])[:, : self.width], self.extra)
        checking.check_whole(self.name, classes)
        is_real = classes >= 0  # some exporters pad with -1
        checking.check_scores(self.name, scores[is_real])
        kept = is_real & (scores > floor)
        boxes = self.in_pixels(boxes[kept])
        checking.check_pixels(self.name, boxes, self.size)
        return self.extra.joined(boxes, rows[kept]), scores[kept], classes[kept]


def _columns(table: np.ndarray, extra: Extra) -> Found:
    if extra.part == CORNERS:  # a rotated box keeps its centre and size
        return corners(table[:, :4]), table[:, 4], table[:, 5]
    if table.shape[1] == 6:
        return table[:, :4], table[:, 4], table[:, 5]
    return table[:, 1:5], table[:, 6], table[:, 5]
