"""DETR's family. Hugging Face's have `logits`, and `pred_boxes` as centre and size from 0 to 1."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dfonnx.graph.ultralytics import class_names, is_rt_detr
from dfonnx.tasks.clues import Clues
from dfonnx.tasks.decoders import checking
from dfonnx.tasks.decoders.candidates import best_classes, corners, softmax
from dfonnx.tasks.decoders.checking import misread
from dfonnx.tasks.decoders.decoder import Arrays, Found, Head

QUERIES = (100, 200, 300)
COCO_IDS = 91  # from 0, which no category has


@dataclass(frozen=True, kw_only=True)
class Detr(Head):
    has_background: bool  # RT-DETR and Deformable DETR have the same outputs, with a sigmoid for each class instead

    name: ClassVar[str] = "detr"
    needs_nms: ClassVar[bool] = False

    @classmethod
    def read(cls, clues: Clues, named: bool) -> Detr | None:
        matrices = [output for output in clues.useful if len(output.shape) == 2 and not output.ragged]
        by_name = {output.name: output for output in matrices}
        if {"logits", "pred_boxes"} <= by_name.keys():
            logits, boxes = by_name["logits"], by_name["pred_boxes"]
        elif named and len(matrices) == 2:
            logits, boxes = sorted(matrices, key=lambda output: output.shape[1] == 4)
        else:
            return None
        queries, columns = logits.shape
        if boxes.shape != (queries, 4):
            return None
        values = checking.rows_of(clues, logits, columns)
        # Most queries find nothing. Then the background wins or, where there is none, every sigmoid is low.
        last_wins = columns > 1 and np.mean(values.argmax(axis=1) == columns - 1) >= 0.5
        all_low = np.median(values.max(axis=1)) < 0
        if not named and not (last_wins != all_low and checking.are_scores(clues.values(boxes))):
            return None
        has_background = bool(columns > 1 and not all_low)
        count, names = columns - has_background, class_names(clues.metadata)
        names = names if len(names) == count else ()
        counts_gaps = count == COCO_IDS and not names and not clues.settings.classes
        return cls(
            outputs=(logits, boxes),
            size=clues.size,
            class_count=count - counts_gaps,
            names=names,
            counts_gaps=counts_gaps,
            normalised=True,
            has_background=has_background,
        )

    def candidates(self, outputs: Arrays, floor: float) -> Found:
        logits, boxes = (outputs[output.name] for output in self.outputs)
        if np.abs(boxes).max() > checking.NORMALISED_REACH:
            raise misread(self.name, "its boxes do not run from 0 to 1")
        chances = (softmax(logits)[:, :-1] if self.has_background else _sigmoid(logits))[:, int(self.counts_gaps) :]
        rows, scores, classes = (
            best_classes(self.name, chances, floor) if self.has_background else _each(chances, floor)
        )
        return corners(self.in_pixels(boxes[rows])), scores, classes


@dataclass(frozen=True, kw_only=True)
class RtDetr(Head):
    """Ultralytics' export: a row for each query, with its centre and size from 0 to 1 and then the classes' scores."""

    name: ClassVar[str] = "rt-detr"
    needs_nms: ClassVar[bool] = False

    @classmethod
    def read(cls, clues: Clues, named: bool) -> RtDetr | None:
        (output, *others), names = clues.useful, class_names(clues.metadata)
        if others or output.ragged or len(output.shape) != 2 or output.shape[1] < 5:
            return None
        rows, count = checking.rows_of(clues, output, output.shape[1]), output.shape[1] - 4
        is_told = is_rt_detr(clues.metadata) or (output.shape[0] in QUERIES and len(names) in (0, count))
        is_quiet = np.median(rows[:, 4:]) < 0.1 < np.median(rows[:, :2])
        if not named and not (is_told and is_quiet and checking.are_scores(rows) and rows[:, 2:4].min() > 0):
            return None
        names = names if len(names) == count else ()
        return cls(outputs=(output,), size=clues.size, class_count=count, names=names, normalised=True)

    def candidates(self, outputs: Arrays, floor: float) -> Found:
        table = outputs[self.outputs[0].name]
        checking.check_scores(self.name, table[:, 4:])
        rows, scores, classes = _each(table[:, 4:], floor)
        return corners(self.in_pixels(table[rows, :4])), scores, classes


def _each(chances: np.ndarray, floor: float) -> Found:
    """Under sigmoids, one query may stand for several classes."""
    rows, classes = np.nonzero(chances > floor)
    return rows, chances[rows, classes], classes


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.asarray(0.5 + 0.5 * np.tanh(logits.astype(np.float64) / 2))  # this form cannot overflow
