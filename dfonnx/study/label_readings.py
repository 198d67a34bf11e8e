"""Which output each label stands for, and whether the model's answers bear that out (docs/data.md, "Labels")."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dfonnx.data.dataset import Dataset
from dfonnx.data.labels.matching import Labels, with_audit
from dfonnx.errors import DataError, some
from dfonnx.mutations import keyed
from dfonnx.options.shared import ModelSettings
from dfonnx.options.spelling import as_toml
from dfonnx.runtime.batches import MODEL, Batch
from dfonnx.runtime.executor import Source
from dfonnx.runtime.subject import Subject
from dfonnx.study.study import Study
from dfonnx.tasks.abilities import HasClasses, Labelled, able
from dfonnx.tasks.misfit import fitting_order
from dfonnx.tasks.predictions import as_rows

PER_CLASS = 20
FEWEST, MOST = 64, 1000  # images to confirm an order on
GLANCE = 12  # which settle it where the labels are plainly not shifted
SCENES = 48  # the same, where an image holds several objects


@dataclass(frozen=True)
class Reading:
    """One way to turn the labels into outputs."""

    labels: Labels
    names: list[str]
    offset: int
    classes: list[str] | None = None  # where it needs the model's classes listed
    is_plain: bool = True  # it is what the options say


def read_labels(
    study: Study[ModelSettings], data: Dataset, offset: int | None = None, *, on_trial: bool = False
) -> tuple[Labels | None, list[str]]:
    """The data's labels as the task's answers, and the class names. `offset` is by default --label-offset.

    What is wrong with a reading `on_trial` is no news, because it may not be taken.
    """
    if data.labels is None:
        return None, study.names
    task, offset = study.task, 0 if data.final_labels else study.shared.label_offset if offset is None else offset
    labels, names = task.read_labels(data, study.names, offset) if isinstance(task, Labelled) else (None, study.names)
    warning = (
        labels.warning if labels else f"The labels of {data.name} do not fit the {task.kind} task, and are ignored."
    )
    if warning and not on_trial:
        study.warn(warning)
        study.recorder.unmatched += labels.unmatched if labels and data is study.data else ()
    return with_audit(labels, data) if labels and labels.known.any() else None, names


def readings_of(study: Study[ModelSettings], data: Dataset, *, lenient: bool) -> list[Reading]:
    """The plain one first, and then others that the labels allow. Only `lenient` does without the plain one."""
    offset, readings, errors = study.shared.label_offset, [], []
    task, is_open = study.task, data.labels is not None and not data.final_labels
    others = task.label_readings(data, study.names) if is_open and isinstance(task, HasClasses) else ()
    for shift, classes in [(0, []), *(each for each in others if not (offset and each[0]))]:
        own = 0 if classes else offset + shift
        try:
            labels, names = read_labels(replace(study, names=classes or study.names), data, own, on_trial=True)
        except DataError as error:
            errors.append(error)
            if not (lenient or shift or classes):
                raise
            continue
        if labels:
            readings.append(Reading(labels, names, own, classes or None, not (shift or classes)))
    if errors and not readings and lenient:
        raise errors[0]
    return readings


def spread_order(study: Study[ModelSettings], data: Dataset, labels: Labels) -> np.ndarray:
    """The inputs whose labels are of no special kind, in a random order that takes the classes in turn."""
    ordinary = labels.known & (True if data.audit is None else data.audit) & (not data.final_labels)
    rows = keyed.shuffled(study.shared.seed, "labels", np.flatnonzero(ordinary))
    if labels.values.ndim > 1 or labels.values.dtype.kind != "i":
        return rows
    _, first, groups, sizes = np.unique(labels.values[rows], return_index=True, return_inverse=True, return_counts=True)
    rank = np.empty(len(rows), int)
    rank[np.argsort(groups, kind="stable")] = np.arange(len(rows)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    if not study.task.collective:
        return np.asarray(rows[np.lexsort((first[groups], rank))])
    # An image that is judged by the others needs one of its own kind beside it.
    order = np.lexsort((first[groups], rank // 2))
    return np.asarray(rows[order[(rank < sizes[groups] // 2 * 2)[order]]])


def best_reading(study: Study[ModelSettings], judge: Subject, data: Dataset, readings: Sequence[Reading]) -> Reading:
    """The first, unless the `judge`'s answers clearly fit another, or a made-up order of the classes is refuted."""
    first = readings[0]
    if len(readings) == 1 and not first.labels.assumed:
        return first
    if first.is_plain and not first.labels.assumed and not study.task.draws:
        own, *others = (
            int((each[:, 0] == each[:, 1]).sum()) for each in confusions(study, judge, data, readings, GLANCE)
        )
        if own - max(others) >= GLANCE / 2:
            return first
    pairs = confusions(study, judge, data, readings)
    hits = [int((each[:, 0] == each[:, 1]).sum()) for each in pairs]
    best = int(np.argmax(hits))
    best = best if hits[best] - hits[0] > 2 * np.sqrt(hits[best] + hits[0]) or not first.is_plain else 0
    reading = readings[best]
    count = max(len(reading.names), study.task.class_count)
    if not reading.labels.assumed or (order := fitting_order(pairs[best], count)) is None:
        return reading
    names = [*reading.names, *map(str, range(len(reading.names), count))]
    classes = [names[label] or str(label) for label in np.argsort(order).tolist()]
    labels, _ = read_labels(replace(study, names=classes), data, 0, on_trial=True)
    assert labels
    return Reading(labels, classes, 0, classes, is_plain=False)


def confusions(
    study: Study[ModelSettings], judge: Subject, data: Dataset, readings: Sequence[Reading], most: int = MOST
) -> list[np.ndarray]:
    """For each reading, pairs of a label and the class that the model gives there."""
    wanted = PER_CLASS * study.task.class_count if readings[0].labels.assumed or len(readings) == 1 else 0
    count = SCENES if study.task.draws else min(max(wanted, FEWEST), most)
    sample = np.sort(spread_order(study, data, readings[0].labels)[:count])
    if not len(sample):
        return [np.zeros((0, 2), int) for _ in readings]
    given = {str(number): each.labels.values[sample] for number, each in enumerate(readings)}
    found = study.executor.run(_pairs, {MODEL: Source(judge.untouched, data)}, sample, given=given, counted=False)
    return [np.concatenate(list(each)) for each in found]


def _pairs(batch: Batch) -> list[np.ndarray]:
    task, seen = able(batch.model.task, HasClasses, "Reading labels"), batch.model.predict()
    return [as_rows(task.confusions(seen, truth)) for truth in batch.given.values()]


def refusal(reading: Reading, judge: Subject, data: Dataset) -> DataError:
    """For a reading that fits the model better than the plain one."""
    source = data.label_source or data.name
    if not reading.classes:
        return DataError(
            f"The labels of {source} fit the answers of {judge.name} only when they are shifted. If the model numbers "
            "its classes that way, add:",
            [f"--label-offset {reading.offset}"],
        )
    return DataError(
        f"Nothing says which output of {judge.name} each class of {source} is, and its answers fit another order "
        f"than the usual one: {some(reading.classes, 6)}. If that is the model's order, save those names one a line "
        "and give the file as --classes, or put this in dfonnx.toml:",
        as_toml({"classes": reading.classes}),
    )
