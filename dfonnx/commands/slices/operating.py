"""Operating points of a binary or a rare class: its curves, and the threshold that meets a wanted recall."""

from collections.abc import Sequence

import numpy as np

from dfonnx.commands.slices.result import Curves, OperatingPoint
from dfonnx.commands.slices.survey import evenly
from dfonnx.measures.intervals import exact
from dfonnx.options.shared import Settings
from dfonnx.study.outcomes import Outcomes, members
from dfonnx.study.study import Study
from dfonnx.tasks.classes.classifier import Classifier

RECALLS = (0.8, 0.9, 0.95, 0.99)
FEWEST, MOST_CLASSES = 5, 4
RARE = 0.25  # of an even share
POINTS, BINS = 120, 10


def operating_points(
    study: Study[Settings], seen: Outcomes, wanted: Sequence[float] = (), baseline: bool = False
) -> list[Curves]:
    task, chances = study.task, seen.of(baseline).chances
    if not (study.labels and isinstance(task, Classifier)) or chances is None:
        return []
    known = study.labels.counted[seen.index] & seen.of(baseline).finite
    classes = {number: rows[known] for number, rows in members(study, seen).items()}
    shares = {number: rows.mean() for number, rows in classes.items() if FEWEST <= rows.sum() <= len(rows) - FEWEST}
    chosen = sorted(
        (each for each in shares if task.several or shares[each] < RARE / len(classes)), key=shares.__getitem__
    )
    if task.class_count == 2 and not task.several:
        chosen = chosen or [each for each in task.positives(study.names) if each in shares]
    recalls = sorted({*RECALLS, *wanted} - {0})
    return [_curves(number, chances[known, number], classes[number], recalls) for number in chosen[:MOST_CLASSES]]


def ranks_well(study: Study[Settings], seen: Outcomes, baseline: bool = False) -> bool:
    """Whether a rare class's images come first, far beyond chance. Its threshold may still find none of them."""
    curves = operating_points(study, seen, baseline=baseline)
    return any(each.auroc - 0.5 > max(0.15, 3 / np.sqrt(12 * each.positives)) for each in curves)


def _curves(number: int, chances: np.ndarray, truth: np.ndarray, recalls: Sequence[float]) -> Curves:
    order = np.argsort(-chances, kind="stable")
    ends = np.flatnonzero(np.diff(chances[order], append=-1))  # equal scores are one step of the curve
    thresholds, hits, positives = chances[order][ends], truth[order].cumsum()[ends], int(truth.sum())
    recall, precision, false = hits / positives, hits / (ends + 1), (ends + 1 - hits) / (len(truth) - positives)
    points = []
    for wanted in recalls:
        at = int(np.searchsorted(recall, wanted - 1e-12))
        # Between this score and the next, so that rounding it loses no image.
        below = thresholds[at + 1] if at + 1 < len(thresholds) else 0
        threshold = _shortest(float(below), float(thresholds[at]))
        found = float(recall[at])
        points.append(
            OperatingPoint(
                wanted, threshold, found, [*exact(found, positives)], float(precision[at]), float(1 - false[at])
            )
        )
    bins = np.minimum(chances * BINS, BINS - 1).astype(int)
    counts, sums, true = (np.bincount(bins, each, BINS) for each in (None, chances, truth))
    rises = np.flatnonzero(np.diff(recall, prepend=0))
    shown = np.union1d(evenly(len(recall), POINTS // 2), rises[evenly(len(rises), POINTS // 2)])
    return Curves(
        number,
        positives,
        float(np.trapezoid([0, *recall], [0, *false])),
        float(np.diff(recall, prepend=0) @ precision),
        float(np.abs(sums - true).sum() / len(truth)),
        [[0, 0], *np.column_stack([false, recall])[shown].tolist()],
        np.column_stack([recall, precision])[shown].tolist(),
        [[sums[at] / counts[at], true[at] / counts[at], float(counts[at])] for at in np.flatnonzero(counts)],
        points,
    )


def _shortest(low: float, high: float) -> float:
    """The number with the fewest digits between the two."""
    rounded = (round((low + high) / 2, digits) for digits in range(1, 46))
    return next((each for each in rounded if low < each < high), high)
