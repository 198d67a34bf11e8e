"""NanoDet: for each stride, the classes' scores, and a distribution over the distance to each side of the box."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dfonnx.tasks.clues import Clues, Output
from dfonnx.tasks.decoders import checking, grids
from dfonnx.tasks.decoders.candidates import best_classes, softmax
from dfonnx.tasks.decoders.decoder import Arrays, Found, Head

STRIDES = (4, 8, 16, 32, 64, 128)
LEAST_BINS = 4


@dataclass(frozen=True, kw_only=True)
class Nanodet(Head):
    """Its `outputs` are each stride's scores, and then each stride's distances."""

    strides: tuple[int, ...]

    name: ClassVar[str] = "nanodet"

    @classmethod
    def read(cls, clues: Clues, named: bool) -> Nanodet | None:
        left = list(clues.useful)
        if any(len(output.shape) != 2 or output.ragged for output in left):
            return None
        levels = {}
        for stride in STRIDES:
            pair = [output for output in left if output.shape[0] == grids.cell_count(clues.size, stride)]
            if len(pair) == 2:
                levels[stride] = sorted(pair, key=lambda output: _likeness_to_distances(clues, output))
                left = [output for output in left if output not in pair]
        if left or len(levels) < 2:
            return None
        scores, distances = zip(*levels.values(), strict=True)
        widths = {(first.shape[1], second.shape[1]) for first, second in levels.values()}
        if len(widths) > 1 or not _has_bins(distances[0]):
            return None
        if not named and not all(checking.are_scores(clues.values(output)) for output in scores):
            return None
        if not named and all(checking.are_scores(clues.values(output)) for output in distances):
            return None
        count = scores[0].shape[1]
        return cls(outputs=(*scores, *distances), size=clues.size, class_count=count, strides=tuple(levels))

    def candidates(self, outputs: Arrays, floor: float) -> Found:
        arrays, levels = [outputs[output.name] for output in self.outputs], len(self.strides)
        rows, scores, classes = best_classes(self.name, np.concatenate(arrays[:levels]), floor)
        logits = np.concatenate(arrays[levels:])[rows]
        bins = logits.shape[1] // 4
        distances = softmax(logits.reshape(-1, 4, bins)) @ np.arange(bins, dtype=np.float32)
        cells = grids.cells(self.size, self.strides)[rows]
        centres = cells[:, :2] + 0.5
        boxes = np.hstack([centres - distances[:, :2], centres + distances[:, 2:]])
        return boxes * cells[:, 2:], scores, classes


def _has_bins(output: Output) -> bool:
    return output.shape[1] % 4 == 0 and output.shape[1] >= 4 * LEAST_BINS


def _likeness_to_distances(clues: Clues, output: Output) -> tuple[bool, bool, bool]:
    """The width alone cannot tell: 80 classes would also be four times 20 bins."""
    return _has_bins(output), not checking.are_scores(clues.values(output)), "cls" not in output.name
