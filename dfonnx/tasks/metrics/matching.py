"""Which of a model's boxes are right: the one matcher behind AP, agreement and the error types."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dfonnx.tasks.boxes import Boxes
from dfonnx_kernels.matching import match_boxes

MOST_OVERLAPS = 16  # a box's outcomes are the bits of a uint16


@dataclass(frozen=True, eq=False)
class Matches:
    """The outcome at each of some IoU thresholds. A `step` is a threshold's position among them."""

    right: np.ndarray  # for each box, a bit for each step: it found an object
    excused: np.ndarray  # likewise: it lies on a crowd or an ignored object
    missed: np.ndarray  # [step, object]: it should have been found, and was not

    def false(self, step: int) -> np.ndarray:
        """For each box, whether it is neither right nor excused."""
        return np.asarray((self.right | self.excused) & (1 << step) == 0)

    def counts(self, step: int) -> tuple[int, int, int]:
        """The right, false and missed boxes."""
        right = np.count_nonzero(self.right & (1 << step))
        return int(right), int(self.false(step).sum()), int(self.missed[step].sum())


def match(found: Boxes, truth: Boxes, overlaps: tuple[float, ...]) -> Matches:
    """Match class by class, best box first. Both must be in the same pixels.

    As in COCO, a crowd excuses any number of boxes, and another ignored object excuses one.
    """
    if not 0 < len(overlaps) <= MOST_OVERLAPS or min(overlaps) <= 0:
        raise ValueError(f"Expected 1 to {MOST_OVERLAPS} IoU thresholds above 0, but got {overlaps}.")
    # Fixed types and layouts, so that the kernel is compiled only once.
    right, excused, taken = match_boxes(
        np.ascontiguousarray(found.boxes, np.float64),
        np.ascontiguousarray(found.classes, np.int64),
        np.ascontiguousarray(truth.boxes, np.float64),
        np.ascontiguousarray(truth.classes, np.int64),
        np.ascontiguousarray(truth.ignored, bool),
        np.ascontiguousarray(truth.crowd, bool),
        np.array(overlaps, np.float64),
    )
    return Matches(right, excused, ~(taken | truth.ignored))
