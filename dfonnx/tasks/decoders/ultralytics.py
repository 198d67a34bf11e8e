"""The columns of an Ultralytics head that follow the classes: keypoints, mask coefficients or an angle."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dfonnx.graph.ultralytics import keypoint_shape
from dfonnx.tasks.clues import Clues, Output
from dfonnx.tasks.detection.boxes import CORNERS, KEYPOINTS, MASKS, around

MASK_COEFFICIENTS = 32
PERSON = (17, 3)  # COCO's keypoints


@dataclass(frozen=True)
class Extra:
    part: str = ""
    columns: int = 0
    each: int = 0  # numbers of a keypoint
    prototypes: tuple[Output, ...] = ()

    @classmethod
    def of(cls, clues: Clues, width: int = 0) -> Extra:
        """By the metadata. Without any, by a segmenter's prototypes, or by the `width` of a person's pose."""
        task, maps = clues.metadata.get("task"), [each for each in clues.outputs if len(each.shape) == 3]
        if found := [each for each in maps if MASK_COEFFICIENTS in each.shape[::2] and min(each.shape) > 3]:
            return cls(MASKS, MASK_COEFFICIENTS, prototypes=(found[0],))
        if task == "segment":
            return cls("", MASK_COEFFICIENTS)
        if task == "obb":
            return cls(CORNERS, 1)
        if task == "pose" or (not task and width == 5 + PERSON[0] * PERSON[1]):
            count, each = keypoint_shape(clues.metadata) or PERSON
            return cls(KEYPOINTS, count * each, each)
        return cls()

    @property
    def keypoint_count(self) -> int:
        return self.columns // self.each if self.each else 0

    def joined(self, boxes: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The boxes, as left, top, right and bottom, with the part from the last columns of their `rows`."""
        if not self.part:
            return boxes
        values = rows[:, -self.columns :].astype(np.float64)
        if self.part == CORNERS:
            centres, halves = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 2
            along, across = np.hstack([np.cos(values), np.sin(values)]), np.hstack([-np.sin(values), np.cos(values)])
            steps = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * halves[:, None]
            corners = centres[:, None] + steps[..., :1] * along[:, None] + steps[..., 1:] * across[:, None]
            boxes, values = around(corners), corners.reshape(-1, 8)
        elif self.each == 2:
            values = np.insert(values, np.arange(2, self.columns + 1, 2), 1, axis=1)
        return np.hstack([boxes, values])
