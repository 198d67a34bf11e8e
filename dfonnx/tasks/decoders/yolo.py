"""YOLO heads that are decoded in the graph to a centre, a size and scores, in either axis order."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from dfonnx.graph.ultralytics import class_names
from dfonnx.tasks.clues import Clues
from dfonnx.tasks.decoders.candidates import best_classes, best_objects, corners
from dfonnx.tasks.decoders.checking import are_normalised
from dfonnx.tasks.decoders.decoder import Arrays, Found, Head
from dfonnx.tasks.decoders.tables import Table, has_objectness, tables
from dfonnx.tasks.decoders.ultralytics import Extra


@dataclass(frozen=True, kw_only=True)
class Yolo(Head):
    """YOLOv8 and later, with a score for each class."""

    transposed: bool
    extra: Extra

    name: ClassVar[str] = "yolo"
    objectness: ClassVar[bool] = False  # a column before the classes

    @classmethod
    def read(cls, clues: Clues, named: bool) -> Yolo | None:
        readings, names = tables(clues, least_scores=1 + cls.objectness), class_names(clues.metadata)
        if not readings:
            return None
        table = readings[0]
        count = table.scores.shape[1] - cls.objectness
        if not named and not (table.is_decoded and cls._is_plain(table, names, count)):
            return None
        return cls(
            outputs=(table.output, *table.extra.prototypes),
            size=clues.size,
            class_count=count,
            names=names if len(names) == count else (),
            normalised=are_normalised(table.boxes),
            transposed=table.transposed,
            extra=table.extra,
            part=table.extra.part,
            keypoint_count=table.extra.keypoint_count,
        )

    @staticmethod
    def _is_plain(table: Table, names: tuple[str, ...], count: int) -> bool:
        return (len(names) == count or not (names or table.may_end_in_angle)) and not has_objectness(table, names)

    def candidates(self, outputs: Arrays, floor: float) -> Found:
        table = outputs[self.outputs[0].name]
        table = table.T if self.transposed else table
        if self.objectness:
            rows, scores, classes = best_objects(self.name, table[:, 4], table[:, 5 : 5 + self.class_count], floor)
        else:
            rows, scores, classes = best_classes(self.name, table[:, 4 : 4 + self.class_count], floor)
        boxes = corners(self.in_pixels(table[rows, :4]))
        return self.extra.joined(boxes, table[rows]) if self.part else boxes, scores, classes


class Yolov5(Yolo):
    """YOLOv5 and v7, and any other head with an objectness."""

    name = "yolov5"
    objectness = True

    @staticmethod
    def _is_plain(table: Table, names: tuple[str, ...], count: int) -> bool:
        is_plain = len(names) in (0, count) and (table.anchored or not table.may_end_in_angle)
        return is_plain and has_objectness(table, names) is not False
