"""The face detectors YuNet, SCRFD and RetinaFace, which measure a box and five landmarks from a pyramid's cells."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import softmax

from dfonnx.tasks.clues import Clues
from dfonnx.tasks.decoders import checking, grids
from dfonnx.tasks.decoders.candidates import corners
from dfonnx.tasks.decoders.decoder import Arrays, Found, Head
from dfonnx.tasks.detection.boxes import KEYPOINTS

STRIDES = (8, 16, 32)
PRIORS = (2, 4)  # RetinaFace's sides at the stride 8, in strides. They double in strides from level to level
CENTRE_STEP, SIZE_STEP = 0.1, 0.2  # its "variances"


@dataclass(frozen=True, kw_only=True)
class Faces(Head):
    class_count: int = 1
    names: tuple[str, ...] = ("face",)
    keypoint_count: int = 5

    def _levels(self, outputs: Arrays, kinds: int) -> list[np.ndarray]:
        """Each kind of output, with its levels joined. `self.outputs` lists them kind by kind."""
        arrays = [outputs[each.name].reshape(-1, each.shape[-1]) for each in self.outputs]
        levels = len(arrays) // kinds
        return [np.concatenate(arrays[start : start + levels]) for start in range(0, len(arrays), levels)]

    def _found(self, boxes: np.ndarray, points: np.ndarray | None, scores: np.ndarray) -> Found:
        if points is not None:
            boxes = np.hstack([boxes, np.insert(points.reshape(-1, 10), np.arange(2, 11, 2), 1, axis=1)])
        return boxes, scores, np.zeros(len(scores), int)


@dataclass(frozen=True, kw_only=True)
class Yunet(Faces):
    """For each stride: a class's score, an objectness, a centre with the log of a size, and landmarks."""

    name: ClassVar[str] = "yunet"

    @classmethod
    def read(cls, clues: Clues, named: bool) -> Yunet | None:
        by_name = {each.name: each for each in clues.useful}
        outputs = [by_name.get(f"{kind}_{stride}") for kind in ("cls", "obj", "bbox", "kps") for stride in STRIDES]
        sizes = [grids.cell_count(clues.size, stride) * width for width in (1, 1, 4, 10) for stride in STRIDES]
        if [each and each.size for each in outputs] != sizes:
            return None
        return cls(outputs=tuple(filter(None, outputs)), size=clues.size, part=KEYPOINTS)

    def candidates(self, outputs: Arrays, floor: float) -> Found:
        face, there, boxes, points = self._levels(outputs, 4)
        checking.check_scores(self.name, np.hstack([face, there]))
        scores = np.sqrt(np.clip(face * there, 0, 1))[:, 0]
        rows = np.flatnonzero(scores > floor)
        cells, strides = np.hsplit(grids.cells(self.size, STRIDES)[rows], [2])
        boxes = np.hstack([cells + boxes[rows, :2], np.exp(np.minimum(boxes[rows, 2:], 10))]) * strides
        return self._found(corners(boxes), (np.tile(cells, 5) + points[rows]) * strides, scores[rows])


@dataclass(frozen=True, kw_only=True)
class Scrfd(Faces):
    """For each stride: a score, the distances to a box's sides in strides, and perhaps landmarks."""

    strides: tuple[int, ...]
    per_cell: int

    name: ClassVar[str] = "scrfd"

    @classmethod
    def read(cls, clues: Clues, named: bool) -> Scrfd | None:
        tables = sorted(clues.useful, key=lambda each: (each.shape[-1:], -each.size))
        for strides, per_cell in ((STRIDES, 2), ((*STRIDES, 64, 128), 1)):
            shapes = [
                (per_cell * grids.cell_count(clues.size, each), width) for width in (1, 4, 10) for each in strides
            ]
            if [each.shape for each in tables] in (shapes, shapes[: -len(strides)]):
                part = KEYPOINTS if len(tables) == len(shapes) else ""
                return cls(outputs=tuple(tables), size=clues.size, part=part, strides=strides, per_cell=per_cell)
        return None

    def candidates(self, outputs: Arrays, floor: float) -> Found:
        scores, sides, *points = self._levels(outputs, 2 + bool(self.part))
        checking.check_scores(self.name, scores)
        rows = np.flatnonzero(scores > floor)
        cells, strides = np.hsplit(grids.cells(self.size, self.strides)[rows // self.per_cell], [2])
        boxes = (np.tile(cells, 2) + sides[rows] * (-1, -1, 1, 1)) * strides
        return self._found(boxes, (np.tile(cells, 5) + points[0][rows]) * strides if points else None, scores[rows, 0])


@dataclass(frozen=True, kw_only=True)
class Retinaface(Faces):
    """Scores for background and face, and offsets of a box and of landmarks from two square priors a cell."""

    squashed: bool

    name: ClassVar[str] = "retinaface"

    @classmethod
    def read(cls, clues: Clues, named: bool) -> Retinaface | None:
        tables = sorted(clues.useful, key=lambda each: each.shape[-1:])
        count = len(PRIORS) * len(grids.cells(clues.size, STRIDES))
        if [each.shape for each in tables] != [(count, 2), (count, 4), (count, 10)]:
            return None
        squashed = bool(np.allclose(checking.rows_of(clues, tables[0], 2).sum(axis=1), 1, atol=0.02))
        return cls(outputs=tuple(tables), size=clues.size, part=KEYPOINTS, squashed=squashed)

    def candidates(self, outputs: Arrays, floor: float) -> Found:
        chances, boxes, points = self._levels(outputs, 3)
        scores = (chances if self.squashed else softmax(chances, axis=1))[:, 1]
        rows = np.flatnonzero(scores > floor)
        cells, strides = np.hsplit(grids.cells(self.size, STRIDES)[rows // len(PRIORS)], [2])
        centres, sides = (cells + 0.5) * strides, np.take(PRIORS, rows % len(PRIORS))[:, None] * strides**2 / STRIDES[0]
        sizes = sides * np.exp(np.minimum(SIZE_STEP * boxes[rows, 2:], 10))
        found = corners(np.hstack([centres + CENTRE_STEP * sides * boxes[rows, :2], sizes]))
        return self._found(found, np.tile(centres, 5) + CENTRE_STEP * sides * points[rows], scores[rows])
