"""A detector's or a segmenter's loss against its baseline, by metric, by type of error and by class."""

from collections import Counter

import numpy as np

from dfonnx.commands.compare.result import Breakdown, ClassLoss, ErrorCount, MetricChange, Pair
from dfonnx.measures.tally import metrics_of
from dfonnx.options.shared import Settings
from dfonnx.study.outcomes import Outcomes
from dfonnx.study.study import Study
from dfonnx.tasks.abilities import HasClasses
from dfonnx.tasks.misfit import class_title

Errors = Counter[tuple[int, str]]


def break_down(study: Study[Settings], seen: Outcomes) -> Breakdown | None:
    """None for a task whose images are simply right or wrong."""
    if not (seen.baseline and seen.comparison):
        return None
    if not (study.task.draws and isinstance(study.task, HasClasses)):
        has_more = study.labels and study.task.leading != "accuracy"
        return (
            Breakdown(_metrics(study, seen, study.labels.counted[seen.index])[0], [], [], "")
            if study.labels and has_more
            else None
        )
    old, new = (seen.baseline.errors, seen.candidate.errors) if study.labels else (Errors(), seen.comparison.errors)
    changes, by_class = _metrics(study, seen, study.labels.counted[seen.index]) if study.labels else ([], {})
    numbers = {number for number, _ in (*old, *new)} | by_class.keys()
    classes = [ClassLoss(number, by_class.get(number), _by_type(old, new, number)) for number in sorted(numbers)]
    classes.sort(key=lambda each: -sum(map(_rise, each.errors)))
    errors = _by_type(old, new)
    return Breakdown(changes, errors, classes, _explanation(study, errors, classes))


def _metrics(study: Study[Settings], seen: Outcomes, known: np.ndarray) -> tuple[list[MetricChange], dict[int, Pair]]:
    changes = []
    by_class: list[dict[int, float]] = []
    for name, metric in metrics_of(study.task).items():
        old, new = (seen.of(baseline).measured[name][0][known] for baseline in (True, False))
        if drop := metric.drop(old, new, seen.digests[known]):
            changes.append(MetricChange(name, metric.compute(old) or 0.0, metric.compute(new) or 0.0, drop.rate))
        if not by_class:
            by_class = [metric.by_class(rows) for rows in (old, new)]
    return changes, {number: Pair(value, by_class[1].get(number, 0.0)) for number, value in by_class[0].items()}


def _by_type(old: Errors, new: Errors, only: int | None = None) -> list[ErrorCount]:
    """The one that rose most first."""
    totals = [Counter[str](), Counter[str]()]
    for total, errors in zip(totals, (old, new), strict=True):
        for (number, kind), count in errors.items():
            total[kind] += count * (only in (None, number))
    counts = [ErrorCount(kind, totals[0][kind], totals[1][kind]) for kind in sorted(totals[0] + totals[1])]
    return sorted(counts, key=lambda each: -_rise(each))


def _rise(count: ErrorCount) -> int:
    return count.candidate - count.baseline


def _explanation(study: Study[Settings], errors: list[ErrorCount], classes: list[ClassLoss]) -> str:
    if not errors or _rise(errors[0]) <= 0:
        return ""
    first = errors[0]
    worst = max(classes, key=lambda loss: sum(_rise(each) for each in loss.errors if each.type == first.type))
    where = f"above all in {class_title(worst.index, study.names)}"
    if study.labels:
        return f"The error that rose most is '{first.type}', from {first.baseline:,} to {first.candidate:,}, {where}."
    return f"Against the baseline's answers, the commonest change is '{first.type}' ({first.candidate:,}), {where}."
