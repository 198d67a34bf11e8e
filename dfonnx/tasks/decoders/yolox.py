"""YOLOX as it is exported: an offset from each cell, the logarithm of a size, objectness and the classes' scores."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dfonnx.graph.ultralytics import class_names
from dfonnx.tasks.clues import Clues
from dfonnx.tasks.decoders import checking, grids
from dfonnx.tasks.decoders.candidates import best_objects, corners
from dfonnx.tasks.decoders.checking import misread
from dfonnx.tasks.decoders.decoder import Arrays, Found, Head
from dfonnx.tasks.decoders.tables import Table, tables

RAW_REACH = 16  # neither an offset in cells nor a logarithm gets this large


@dataclass(frozen=True, kw_only=True)
class Yolox(Head):
    strides: tuple[int, ...]

    name: ClassVar[str] = "yolox"

    @classmethod
    def read(cls, clues: Clues, named: bool) -> Yolox | None:
        for table in tables(clues, least_scores=2):
            strides = grids.find_strides(clues.size, table.count)
            if table.transposed or not strides or not (named or _is_raw(table, strides)):
                continue
            count, names = table.scores.shape[1] - 1, class_names(clues.metadata)
            names = names if len(names) == count else ()
            return cls(outputs=(table.output,), size=clues.size, class_count=count, names=names, strides=strides)
        return None

    def candidates(self, outputs: Arrays, floor: float) -> Found:
        table = outputs[self.outputs[0].name]
        rows, scores, classes = best_objects(self.name, table[:, 4], table[:, 5 : 5 + self.class_count], floor)
        raw = table[rows, :4].astype(np.float64)
        if len(raw) and np.median(np.abs(raw).max(axis=1)) > RAW_REACH:
            raise misread(self.name, "its boxes are in pixels already, as those of 'yolov5' are")
        cells = grids.cells(self.size, self.strides)[rows]
        centres = raw[:, :2] + cells[:, :2]
        sizes = np.exp(np.minimum(raw[:, 2:], RAW_REACH))
        return corners(np.hstack([centres, sizes]) * cells[:, 2:]), scores, classes


def _is_raw(table: Table, strides: tuple[int, ...]) -> bool:
    boxes = table.boxes
    if not np.abs(boxes).max() < RAW_REACH or checking.are_scores(boxes) or not checking.are_scores(table.scores):
        return False
    # Decoded boxes that run from 0 to 1 are small numbers too, but they grow from the left of the image to its right.
    cells = grids.cells(table.size, strides)
    on_right = (cells[:, 0] + 0.5) * cells[:, 2] > table.size[1] / 2
    across = boxes[: table.count, 0]
    follows_cells = on_right.any() and across[on_right].mean() - across[~on_right].mean() > 0.25
    return not (follows_cells and checking.are_normalised(boxes))
