"""What the untouched model, and perhaps a baseline, answer on each input and on its mutants."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from dfonnx.analyses.common.study import Study
from dfonnx.analyses.common.tallies import tally
from dfonnx.mutations.space import Space
from dfonnx.runtime.pipeline import Lane
from dfonnx.runtime.subject import Subject
from dfonnx.runtime.units import Record, Total, Unit
from dfonnx.settings.shared import Settings
from dfonnx.tasks.classes import Classification, Thresholds
from dfonnx.tasks.distances import Distances
from dfonnx.tasks.task import Task, changed, finite


def measure(
    study: Study[Settings], baseline: Subject | None, spaces: Mapping[str, Space], indices: np.ndarray | None = None
) -> Record:
    """Rows for each input, with a column for the clean image and then one for its mutant in each space.

    `finite`, `flipped` and `right` are the model's, and `answer` and `tied` describe its clean answer. A baseline adds
    its own with the prefix `base_`, `agree`, and the totals `signal` and `noise` of each clean output.
    """
    lanes, tasks = [study.lane()], [study.task]
    if baseline:
        lanes.append(Lane(baseline.station(), study.data))
        tasks.append(baseline.task)
    job = partial(_outcomes, tasks, list(spaces.values()))
    return study.run(job, lanes, indices, step="Running the model", passes=1 + len(spaces))


def members(study: Study[Settings], record: Record) -> dict[int, np.ndarray]:
    """Which rows belong to each class that has any: by their labels, or without labels by the baseline's answers."""
    if not study.task.classes:
        return {}
    answers, known = record.get("base_answer"), True
    if study.labels:
        answers, known = study.labels.values[record["index"]], study.labels.known[record["index"]]
    assert answers is not None
    rows = {n: (answers[:, n] == 1 if answers.ndim > 1 else answers == n) & known for n in range(study.task.classes)}
    return {number: chosen for number, chosen in rows.items() if chosen.any()}


def _outcomes(tasks: Sequence[Task], spaces: Sequence[Space], unit: Unit) -> Record:
    views = [None, *(space.random(unit.indices) for space in spaces)]
    outputs = [engine.observe(pixels, views).outputs for engine, pixels in zip(unit.engines, unit.images, strict=True)]
    task, own = tasks[0], outputs[0]
    record: Record = {
        "tally": tally(task, own[0], unit),
        "digest": _digests(unit.pixels),
        "flipped": np.stack([changed(task, view, own[0]) for view in own], axis=1),
    }
    for prefix, each, seen in zip(("", "base_"), tasks, outputs, strict=False):
        record[f"{prefix}finite"] = np.stack([finite(view) for view in seen], axis=1)
        if each.kind == "classification":
            record[f"{prefix}tied"] = each.margin(seen[0], each.answers(seen[0])) == 0
        if each.kind != "tensor":
            record[f"{prefix}answer"] = each.answers(seen[0])
        if "label" in unit.given:
            record[f"{prefix}right"] = np.stack([each.correct(view, unit.given["label"]) for view in seen], axis=1)
    if len(tasks) > 1:
        pairs = zip(own, outputs[1], strict=True)
        record["agree"] = np.stack([_agree(tasks, view, base) for view, base in pairs], axis=1)
        mine, theirs = (_comparable(each, seen[0], tasks) for each, seen in zip(tasks, outputs, strict=True))
        usable = finite(theirs)
        # A sum for each output, because a large one would hide a small one.
        starts = np.cumsum([0, *map(math.prod, task.shapes[:-1])]) if isinstance(task, Distances) else [0]
        record["signal"] = Total(np.add.reduceat(np.square(theirs[usable]).sum(axis=0), starts))
        record["noise"] = Total(np.add.reduceat(np.square(mine[usable] - theirs[usable]).sum(axis=0), starts))
    return record


def _digests(pixels: np.ndarray) -> np.ndarray:
    """A number for each image, which only its copies share."""
    return np.array([zlib.crc32(image) << 32 | zlib.adler32(image) for image in map(bytes, pixels)], np.uint64)


def _agree(tasks: Sequence[Task], outputs: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    return tasks[0].correct(outputs, tasks[1].answers(baseline)) & finite(baseline)


def _comparable(task: Task, outputs: np.ndarray, tasks: Sequence[Task]) -> np.ndarray:
    """Outputs in a form that both models share, though one may give logits and the other probabilities."""
    values = outputs.astype(np.float64)
    all_logits = all(getattr(each, "scores", "logits") == "logits" for each in tasks)
    if isinstance(task, Classification):
        values = values - values.mean(axis=1, keepdims=True) if all_logits else task.probabilities(outputs)
    elif isinstance(task, Thresholds):
        values = task.distances(outputs) if all_logits else np.tanh(task.distances(outputs) / 2)
    return np.where(finite(outputs)[:, None], values, np.nan)
