"""Corners in one output and scores in another: a softmax with the background first, as UltraFace's, or sigmoids."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dfonnx.graph.ultralytics import class_names
from dfonnx.tasks.clues import Clues
from dfonnx.tasks.decoders import checking
from dfonnx.tasks.decoders.candidates import best_classes
from dfonnx.tasks.decoders.decoder import Arrays, Found, Head


@dataclass(frozen=True, kw_only=True)
class BoxesScores(Head):
    has_background: bool

    name: ClassVar[str] = "boxes-scores"

    @classmethod
    def read(cls, clues: Clues, named: bool) -> BoxesScores | None:
        useful = clues.useful
        if len(useful) != 2 or any(each.ragged or not each.floating or len(each.shape) < 2 for each in useful):
            return None
        readings = []
        for boxes, scores in (useful, useful[::-1]):
            count = scores.shape[0]
            if len(scores.shape) != 2 or boxes.shape not in ((count, 4), (count, 1, 4)):
                continue
            corners, chances = checking.rows_of(clues, boxes, 4), checking.rows_of(clues, scores, scores.shape[1])
            has_background = scores.shape[1] > 1 and np.allclose(chances.sum(axis=1), 1, atol=0.02)
            classes, names = scores.shape[1] - has_background, class_names(clues.metadata)
            decoder = cls(
                outputs=(boxes, scores),
                size=clues.size,
                class_count=classes,
                names=names if len(names) == classes else (),
                normalised=_are_mostly_normalised(corners),
                has_background=has_background,
            )
            fits = _values_fit(corners, chances, has_background) and "pred_boxes" not in (boxes.name, scores.name)
            readings.append((fits, "box" in boxes.name.lower(), decoder))
        if not readings:
            return None
        # With four classes, either output could be the boxes.
        fits, _, decoder = max(readings, key=lambda reading: reading[:2])
        return decoder if fits or named else None

    def candidates(self, outputs: Arrays, floor: float) -> Found:
        boxes, chances = (outputs[output.name] for output in self.outputs)
        rows, scores, classes = best_classes(self.name, chances[:, int(self.has_background) :], floor)
        return self.in_pixels(boxes.reshape(-1, 4)[rows]), scores, classes


def _values_fit(corners: np.ndarray, chances: np.ndarray, has_background: bool) -> bool:
    has_area = (corners[:, 2:] > corners[:, :2]).all(axis=1).any()
    background_is_first = not has_background or chances.mean(axis=0).argmax() == 0
    return bool(has_area and checking.are_corners(corners) and checking.are_scores(chances) and background_is_first)


def _are_mostly_normalised(corners: np.ndarray) -> bool:
    """Among thousands of candidates, a few are far larger than the image."""
    reach = np.abs(corners).max(axis=1)
    return bool(reach.any() and np.median(reach[reach != 0]) <= checking.NORMALISED_REACH)
