"""YOLOv5 and v7, and any head decoded in the graph to centre, size, objectness and a score for each class."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from dfonnx.graph.ultralytics import class_names
from dfonnx.tasks.clues import Clues
from dfonnx.tasks.decoders.candidates import best_objects, corners
from dfonnx.tasks.decoders.decoder import Arrays, Found, Head
from dfonnx.tasks.decoders.evidence import are_normalised
from dfonnx.tasks.decoders.tables import has_objectness, tables


@dataclass(frozen=True, kw_only=True)
class Yolov5(Head):
    transposed: bool

    name: ClassVar[str] = "yolov5"

    @classmethod
    def read(cls, clues: Clues, named: bool) -> Yolov5 | None:
        readings, names = tables(clues, least_scores=2), class_names(clues.metadata)
        if not readings:
            return None
        table = readings[0]
        count = table.scores.shape[1] - 1
        is_plain = len(names) in (0, count) and (table.anchored or not table.may_end_in_angle)
        if not named and not (table.is_decoded and is_plain and has_objectness(table, names) is not False):
            return None
        return cls(
            outputs=(table.output,),
            size=clues.size,
            class_count=count,
            names=names if len(names) == count else (),
            normalised=are_normalised(table.boxes),
            transposed=table.transposed,
        )

    def candidates(self, outputs: Arrays, floor: float) -> Found:
        table = outputs[self.outputs[0].name]
        table = table.T if self.transposed else table
        rows, scores, classes = best_objects(self.name, table[:, 4], table[:, 5 : 5 + self.class_count], floor)
        return corners(self.in_pixels(table[rows, :4])), scores, classes
