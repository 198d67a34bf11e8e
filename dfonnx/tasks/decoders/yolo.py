"""YOLOv8 and later: centre, size and a score for each class, in either axis order."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from dfonnx.graph.ultralytics import class_names
from dfonnx.tasks.clues import Clues
from dfonnx.tasks.decoders.candidates import best_classes, corners
from dfonnx.tasks.decoders.decoder import Arrays, Found, Head
from dfonnx.tasks.decoders.evidence import are_normalised
from dfonnx.tasks.decoders.tables import has_objectness, tables


@dataclass(frozen=True, kw_only=True)
class Yolo(Head):
    transposed: bool

    name: ClassVar[str] = "yolo"

    @classmethod
    def read(cls, clues: Clues, named: bool) -> Yolo | None:
        readings, names = tables(clues, least_scores=1), class_names(clues.metadata)
        if not readings:
            return None
        table = readings[0]
        count = table.scores.shape[1]
        is_named = len(names) == count
        is_plain = is_named or not (names or table.may_end_in_angle)
        if not named and not (table.is_decoded and is_plain and not has_objectness(table, names)):
            return None
        return cls(
            outputs=(table.output,),
            size=clues.size,
            class_count=count,
            names=names if is_named else (),
            normalised=are_normalised(table.boxes),
            transposed=table.transposed,
        )

    def candidates(self, outputs: Arrays, floor: float) -> Found:
        table = outputs[self.outputs[0].name]
        table = table.T if self.transposed else table
        rows, scores, classes = best_classes(self.name, table[:, 4 : 4 + self.class_count], floor)
        boxes = table.T[:4].take(rows, axis=1).T
        return corners(self.in_pixels(boxes)), scores, classes
