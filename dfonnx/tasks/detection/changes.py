"""When a detector's answer has changed (docs/methods.md, "Detection").

Every score wobbles about some threshold, so only an object that was found with room to spare can be lost, and only a
box that is sure can be spurious.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from dfonnx.tasks.detection.boxes import Boxes, overlaps
from dfonnx.tasks.detection.parts import likenesses

MATCH = 0.5  # the IoU from which two boxes show the same object
# A margin is in log-odds of the score. An IoU counts by this factor, so that a search can follow a box that drifts.
IOU_WEIGHT = 8.0
WIDEST = IOU_WEIGHT * (1 - MATCH)


@dataclass(frozen=True)
class Cuts:
    """The scores that matter, all of which follow --threshold."""

    counts: float

    @property
    def sure(self) -> float:
        return min(2 * self.counts, (1 + self.counts) / 2)

    @property
    def faint(self) -> float:
        return 0.4 * self.counts


@dataclass(frozen=True)
class Change:
    """The box that is nearest to breaking the answer, or furthest past it."""

    margin: float
    kind: str  # lost, class, spurious, or the part that changed
    box: Boxes  # the expected object, or the spurious box. Empty if the image has neither
    other_class: int | None = None  # what the object is taken for


def worst_change(found: Boxes, truth: Boxes, cuts: Cuts) -> Change:
    """Both are in the same pixels. Any box of `truth` excuses one on it, and those that are sure must be found."""
    required = np.flatnonzero(~truth.ignored & (truth.scores >= cuts.sure))
    odds, closeness = _odds(found.scores), IOU_WEIGHT * (overlaps(found, truth) - MATCH)
    whole = IOU_WEIGHT * (likenesses(found, truth[required]) - MATCH) if found.part else closeness[:, required]
    backing = np.minimum(whole, (odds - _odds(cuts.counts))[:, None])
    same_class = found.classes[:, None] == truth.classes[required]
    kept = np.where(same_class, backing, -WIDEST).max(axis=0, initial=-WIDEST)
    excused = np.maximum(_odds(cuts.sure) - odds, closeness.max(axis=1, initial=-WIDEST))
    if kept.min(initial=WIDEST) <= excused.min(initial=WIDEST) and len(required):
        worst = int(kept.argmin())
        others = np.where(same_class[:, worst], -WIDEST, backing[:, worst])
        if others.max(initial=-WIDEST) >= 0:
            return Change(float(kept[worst]), "class", truth[required[[worst]]], int(found.classes[others.argmax()]))
        is_there = np.minimum(closeness[:, required[worst]], odds - _odds(cuts.counts))[same_class[:, worst]] >= 0
        kind = found.part if kept[worst] < 0 and is_there.any() else "lost"
        return Change(float(kept[worst]), kind, truth[required[[worst]]])
    return Change(float(excused.min(initial=WIDEST)), "spurious", found[np.argsort(excused)[:1]])


def _odds(scores: np.ndarray | float) -> np.ndarray:
    return np.asarray(logit(np.clip(scores, 1e-6, 1 - 1e-6)))
