"""Matching boxes to objects, and the average precision of the matches, both by COCO's rules."""

from __future__ import annotations

import numpy as np

from dfonnx_kernels.jit import inline, kernel

LEVELS = 101  # precision is read at recalls of 0, 0.01, ..., 1
# COCO's levels are rounded, and some come out just over their hundredth, so that a recall of exactly that falls short.
# Knowing which lets us compare whole numbers, which fast math cannot round another way.
_JUST_OVER = (np.linspace(0, 1, LEVELS) > np.arange(LEVELS) / 100).astype(np.int64)


@kernel
def match_boxes(
    ratios: np.ndarray,
    classes: np.ndarray,
    target_classes: np.ndarray,
    ignored: np.ndarray,
    crowd: np.ndarray,
    thresholds: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Let each box in turn take the free object of its class that it overlaps most, and an ignored one only if it must.

    `ratios` are the overlaps, by [box, object].
    For each box, bit t of the first result says that it is right at threshold t, and of the second that it is excused.
    The third says, by [threshold, object], which objects were taken. A crowd always stays free.
    """
    right, excused = np.zeros(len(classes), np.uint16), np.zeros(len(classes), np.uint16)
    taken = np.zeros((len(thresholds), len(crowd)), np.bool_)
    # Ignored objects come last, so that the search can stop at the first of them once it has another.
    order = np.concatenate((np.flatnonzero(~ignored), np.flatnonzero(ignored)))
    near, overlaps = np.empty(len(crowd), np.int64), np.empty(len(crowd))
    lowest = thresholds.min()
    for i in range(len(classes)):
        count = 0
        for target in order:
            if classes[i] == target_classes[target]:
                near[count], overlaps[count] = target, ratios[i, target]
                count += overlaps[count] >= lowest
        if count == 0:
            continue
        for t in range(len(thresholds)):
            best, least = -1, thresholds[t]
            for k in range(count):
                if best >= 0 and ignored[near[k]] and not ignored[best]:
                    break
                # Of equally good objects, COCO takes the last.
                if overlaps[k] >= least and not taken[t, near[k]]:
                    best, least = near[k], overlaps[k]
            if best >= 0:
                taken[t, best] = not crowd[best]
                outcome = excused if ignored[best] else right
                outcome[i] |= 1 << t
    return right, excused, taken


@inline
def _area(found: np.ndarray, claimed: np.ndarray, objects: int) -> float:
    """The mean over the levels of the best precision at that recall or more. The curve is given by its right boxes."""
    total, best = 0.0, 0.0
    for point in range(len(found) - 1, -1, -1):
        precision = found[point] / claimed[point]
        if precision > best:
            # It raises the precision at all the levels that its recall reaches.
            level = 100 * found[point] // objects
            falls_short = 100 * found[point] < level * objects + _JUST_OVER[level]
            total += (precision - best) * (level if falls_short else level + 1)
            best = precision
    return total / LEVELS


@kernel
def average_precisions(
    images: np.ndarray,
    starts: np.ndarray,
    right: np.ndarray,
    excused: np.ndarray,
    thresholds: int,
    objects: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Each class's AP over that many thresholds, or 0 if it has no `objects`. An image counts `weights` times.

    The boxes are sorted by class and then best first, and those of class c begin at `starts[c]`. `images` says where
    each is from, and `right` and `excused` are from `match_boxes`.
    """
    result = np.zeros(len(objects))
    matched, ranks = np.empty(len(images), np.int64), np.empty(len(images), np.int64)
    found, claimed = np.empty(len(images), np.int64), np.empty(len(images), np.int64)
    for c in range(len(objects)):
        if objects[c] == 0:
            continue
        # Most boxes are false at every threshold. They only push the others down the ranking, so we visit them once.
        count, rank = 0, 0
        for i in range(starts[c], starts[c + 1]):
            rank += weights[images[i]]
            if (right[i] | excused[i]) and weights[images[i]]:
                matched[count], ranks[count] = i, rank
                count += 1
        for t in range(thresholds):
            points, hits, skipped = 0, 0, 0
            for k in range(count):
                i = matched[k]
                if right[i] >> t & 1:
                    hits += weights[images[i]]
                    found[points], claimed[points] = hits, ranks[k] - skipped
                    points += 1
                elif excused[i] >> t & 1:
                    skipped += weights[images[i]]
            if points:
                result[c] += _area(found[:points], claimed[:points], objects[c])
    return result / thresholds
