"""Which of a model's boxes are right, and what kinds of mistake the others are, after TIDE (Bolya and others, 2020)."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from dfonnx.data.labels.annotations import Objects
from dfonnx.tasks.detection.boxes import KEYPOINTS, MASKS, Boxes, facing, overlaps
from dfonnx.tasks.detection.parts import likenesses
from dfonnx_kernels.matching import match_boxes

MOST_OVERLAPS = 16  # a box's outcomes are the bits of a uint16

PART_OFF = 0.75  # the likeness under which a well-placed object has other keypoints, or another mask
ON = 0.5  # the IoU from which a box is on an object
NEAR = 0.1  # and from which it is near one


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


def match(found: Boxes, truth: Boxes, steps: tuple[float, ...], ratios: np.ndarray | None = None) -> Matches:
    """Match class by class, best box first. Both must be in the same pixels. `ratios` stand in for their overlaps.

    As in COCO, a crowd excuses any number of boxes, and another ignored object excuses one.
    """
    if not 0 < len(steps) <= MOST_OVERLAPS or min(steps) <= 0:
        raise ValueError(f"Expected 1 to {MOST_OVERLAPS} IoU thresholds above 0, but got {steps}.")
    # Fixed types and layouts, so that the kernel is compiled only once.
    right, excused, taken = match_boxes(
        np.ascontiguousarray(overlaps(found, truth) if ratios is None else ratios, np.float64),
        np.ascontiguousarray(found.classes, np.int64),
        np.ascontiguousarray(truth.classes, np.int64),
        np.ascontiguousarray(truth.ignored, bool),
        np.ascontiguousarray(truth.crowd, bool),
        np.array(steps, np.float64),
    )
    return Matches(right, excused, ~(taken | truth.ignored))


def mistakes(found: Boxes, expected: Boxes | Objects | None, threshold: float) -> tuple[int, int, int]:
    """The right, false and missed boxes at IoU 0.5. On either side, only boxes that score `threshold` or more count."""
    _, _, matches = _matched(found, expected, threshold)
    return matches.counts(0)


def box_errors(found: Boxes, expected: Boxes | Objects | None, threshold: float) -> Counter[tuple[int, str]]:
    """Count errors by class and type. The class is the box's own, or the object's if it is "missed".

    An object that a "misplaced" or "wrong class" box explains is not counted again as missed.
    """
    found, truth, matches = _matched(found, expected, threshold)
    false = found[matches.false(0)]
    # A crowd is no single object that a box could have been meant for.
    all_overlaps = np.where(truth.crowd, 0.0, overlaps(false, truth))
    unexplained = matches.missed[0].copy()
    errors: Counter[tuple[int, str]] = Counter()
    for label, overlap in zip(false.classes.tolist(), all_overlaps, strict=True):
        kind, explained = _error_type(overlap, truth.classes == label)
        errors[label, kind] += 1
        if explained is not None:
            unexplained[explained] = False
    if found.part in (KEYPOINTS, MASKS) and not isinstance(expected, Objects):
        is_off = matches.missed[0] < match(found, truth, (PART_OFF,), likenesses(found, truth)).missed[0]
        is_off &= ~match(found, truth, (PART_OFF,)).missed[0]
        errors.update((label, f"other {found.part}") for label in truth.classes[is_off].tolist())
    errors.update((label, "missed") for label in truth.classes[unexplained].tolist())
    return errors


def surest_false_box(found: Boxes, expected: Objects, threshold: float) -> tuple[float, int, str] | None:
    """Its score, its class and its type of error. A duplicate says nothing against the label, and is passed over."""
    found, truth, matches = _matched(found, expected, threshold)
    false = found[matches.false(0)]
    all_overlaps = np.where(truth.crowd, 0.0, overlaps(false, truth))
    errors = [
        (score, label, _error_type(overlap, truth.classes == label)[0])
        for score, label, overlap in zip(false.scores.tolist(), false.classes.tolist(), all_overlaps, strict=True)
    ]
    return max((error for error in errors if error[2] != "duplicate"), default=None)


def _matched(found: Boxes, expected: Boxes | Objects | None, threshold: float) -> tuple[Boxes, Boxes, Matches]:
    found, truth = facing(found.above(threshold), expected)
    truth = truth.above(threshold)
    return found, truth, match(found, truth, (ON,))


def _error_type(overlap: np.ndarray, alike: np.ndarray) -> tuple[str, int | None]:
    """The type of a false box and the object that it explains, from its IoU with each and whether the classes agree."""
    own, other = np.where(alike, overlap, 0.0), np.where(alike, 0.0, overlap)
    best_own = own.max(initial=0.0)
    if NEAR <= best_own < ON:
        return "misplaced", int(own.argmax())
    if other.max(initial=0.0) >= ON:
        return "wrong class", int(other.argmax())
    if best_own >= ON:
        return "duplicate", None
    # This includes a box that is only near an object of another class, which TIDE calls "both". With neither the place
    # nor the class right, it has not found that object, so it is background and the object is still missed.
    return "background", None
