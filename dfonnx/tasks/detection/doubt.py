"""How many of an image's boxes are likely to be false or missing, without a label."""

from collections.abc import Sequence

import numpy as np

from dfonnx.tasks.detection.boxes import Boxes, areas, facing, overlaps
from dfonnx.tasks.detection.changes import MATCH

# A faint box shows a missed object more often than its score says, and the more so the smaller it is. These were fitted
# on YOLOv8n and YOLOX-Nano; docs/results.md has other models.
MISS_WEIGHT, USUAL_AREA, SMALLNESS = 0.25, 0.01, 0.4


def likely_mistakes(boxes: Boxes, mutated: Sequence[Boxes], threshold: float) -> tuple[float, float]:
    """An estimate of the number of mistakes, and their share of all the boxes and objects, which is 1 - F1.

    A box's chance of being real is its mean score over the image and its weak mutants, where a mutant that lacks it
    gives 0 (after CALD, Yu and others). One that counts is a mistake if it is not real, and a faint one if it is.
    """
    assert boxes.frame is not None
    chance = np.mean([boxes.scores, *(_scores_in(each, boxes) for each in mutated)], axis=0)
    counts = boxes.scores >= threshold
    area = np.maximum(areas(boxes.boxes) / areas(boxes.frame.region()[None])[0], USUAL_AREA / 100)
    missed = MISS_WEIGHT * (np.sqrt(chance) * (USUAL_AREA / area) ** SMALLNESS)[~counts].sum()
    right, wrong = chance[counts].sum(), (1 - chance[counts]).sum() + missed
    return float(wrong), float(wrong / max(2 * right + wrong, 1e-9))


def _scores_in(mutant: Boxes, boxes: Boxes) -> np.ndarray:
    """Each box's best score among the mutant's. One that left the view keeps its own."""
    found, moved = facing(mutant, boxes)
    matches = (overlaps(found, moved) >= MATCH) & (found.classes[:, None] == moved.classes)
    return np.where(moved.ignored, moved.scores, (matches * found.scores[:, None]).max(axis=0, initial=0))
