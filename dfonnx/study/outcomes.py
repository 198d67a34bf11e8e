"""What the untouched model, and perhaps a baseline, answer on each input and on its mutants."""

import operator
from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dfonnx.data.labels.matching import Labels
from dfonnx.measures.intervals import Estimate
from dfonnx.measures.table import MEASURES
from dfonnx.measures.tally import agreement_of, metrics_of, worth_of
from dfonnx.mutations.space import Space
from dfonnx.options.shared import Settings
from dfonnx.runtime.batches import BASELINE, Batch, BatchModel
from dfonnx.runtime.engine import View
from dfonnx.runtime.executor import Source
from dfonnx.runtime.merging import total
from dfonnx.runtime.subject import Subject
from dfonnx.study.cropping import excuse_cropped
from dfonnx.study.outputs.measuring import raw_task, shared_sample
from dfonnx.study.study import Study, Tallied, tally
from dfonnx.tasks.abilities import Drawn, counts_of
from dfonnx.tasks.classes.classifier import Classifier
from dfonnx.tasks.predictions import Predictions
from dfonnx.tasks.task import Task, changed

FEW_CLASSES = 100  # for more, the probabilities of every image would take too much memory


@dataclass(frozen=True)
class Responses:
    """One model's. A list has an entry for the clean images, and then one for their mutants in each space."""

    answers: np.ndarray | None  # on the clean images, unless they are bulky
    finite: np.ndarray
    tied: np.ndarray
    flipped: list[np.ndarray]
    measured: dict[str, list[np.ndarray]]  # each metric's rows, where there are labels
    worth: np.ndarray | None  # how well each clean image meets its label, from 0 to 1
    chances: np.ndarray | None  # [image, class], of a classifier with labels and few classes
    counts: np.ndarray = total()
    errors: Counter[tuple[int, str]] = total()  # on the clean images that have a label, by class and type


@dataclass(frozen=True)
class Comparison:
    agrees: np.ndarray  # on the clean images
    worth: np.ndarray  # how well each meets the baseline's answer, from 0 to 1
    agreement: list[np.ndarray]  # the rows of the task's agreement metric
    errors: Counter[tuple[int, str]] = total()  # the candidate's, against the baseline's answers
    gaps: np.ndarray = total()  # for each clean output: the baseline's summed squares, and those of the difference


@dataclass(frozen=True)
class Outcomes(Tallied):
    index: np.ndarray
    digests: np.ndarray  # a number for each image, which only its copies share
    candidate: Responses
    baseline: Responses | None
    comparison: Comparison | None
    raw: dict[int, tuple[Any, Any]] = total(operator.or_)  # by input: both models' outputs, for a few

    def of(self, baseline: bool) -> Responses:
        responses = self.baseline if baseline else self.candidate
        assert responses
        return responses


def measure(
    study: Study[Settings],
    baseline: Subject | None,
    spaces: Sequence[Space],
    indices: np.ndarray | None = None,
    named: Sequence[str] = (),
) -> Outcomes:
    """`named` are measures beyond those that the task always gets."""
    sources = study.sources() | ({BASELINE: Source(baseline.untouched, study.data)} if baseline else {})
    job = partial(_outcomes, spaces, named, shared_sample(study) if baseline and indices is None else np.zeros(0, int))
    return study.run(job, sources, indices, step="Running the model", passes=1 + len(spaces))


def members(study: Study[Settings], outcomes: Outcomes) -> dict[int, np.ndarray]:
    """Which rows belong to each class that has any: by their labels, or without labels by the baseline's answers."""
    if not isinstance(study.task, Classifier):
        return {}
    if study.labels:
        answers, known = study.labels.values[outcomes.index], study.labels.counted[outcomes.index]
    elif outcomes.baseline and outcomes.baseline.answers is not None:
        answers, known = outcomes.baseline.answers, outcomes.baseline.finite
    else:
        return {}
    rows = {number: chosen & known for number, chosen in study.task.members(answers).items()}
    return {number: chosen for number, chosen in rows.items() if chosen.any()}


def likeness(study: Study[Settings], outcomes: Outcomes, name: str) -> Estimate | None:
    """A LIKENESS of the two models on the clean images."""
    mine, theirs = (outcomes.of(baseline).answers for baseline in (False, True))
    assert mine is not None and theirs is not None
    estimate: Estimate | None = MEASURES[name].load()(study.task, mine, theirs, outcomes.digests)
    return estimate


def _outcomes(spaces: Sequence[Space], named: Sequence[str], sample: np.ndarray, batch: Batch) -> Outcomes:
    views, rows = (
        [None, *(space.random(batch.indices) for space in spaces)],
        np.flatnonzero(np.isin(batch.indices, sample)),
    )
    own, *others = (
        each.observe(views, also=raw_task(each.task) if len(rows) else None)
        for each in filter(None, (batch.model, batch.baseline))
    )
    found = outcomes_of(batch, views, own.predictions, others[0].predictions if others else [], named)
    if not (own.second and others[0].second):
        return found
    raw = {int(batch.indices[at]): (own.second.rows[at], others[0].second.rows[at]) for at in rows}
    return replace(found, raw=deepcopy(raw))  # a view would keep its whole batch


def outcomes_of(
    batch: Batch,
    views: Sequence[View],
    own: Sequence[Predictions],
    theirs: Sequence[Predictions],
    named: Sequence[str] = (),
) -> Outcomes:
    """For a job that has run the model and any baseline itself, on the clean images first."""
    task = batch.model.task
    baseline = comparison = clean = None
    if batch.baseline:
        other = batch.baseline.task
        baseline = _responses(batch.baseline, views, theirs, batch.labels, named)
        expected = [other.answers(each) for each in theirs]
        agreement = [agreement_of(task).update(*pair) for pair in zip(own, expected, strict=True)]
        clean, agrees = theirs[0], task.correct(own[0], expected[0]) & theirs[0].finite
        comparison = Comparison(
            agrees,
            agreement_of(task).by_image(agreement[0]),
            agreement,
            _error_counts(task, own[0], expected[0]),
            task.gaps(own[0], other, theirs[0]),
        )
    candidate = _responses(batch.model, views, own, batch.labels, named)
    return Outcomes(
        batch.indices, batch.model.digests, candidate, baseline, comparison, {}, tally=tally(batch, own[0], clean)
    )


def _responses(
    model: BatchModel, shown: Sequence[View], seen: Sequence[Predictions], labels: Labels | None, named: Sequence[str]
) -> Responses:
    task, clean, measured, errors = model.task, seen[0], {}, Counter[tuple[int, str]]()
    answers = None if task.bulky else task.answers(clean)
    views = (
        seen if answers is None else [excuse_cropped(model, *pair, answers) for pair in zip(shown, seen, strict=True)]
    )
    worth = chances = None
    if labels:
        measured = {
            name: [each.update(view, labels.values) for view in views] for name, each in metrics_of(task, named).items()
        }
        errors = _error_counts(task, clean[labels.counted], labels.values[labels.counted])
        if not task.collective:
            worth = worth_of(task, clean, labels.values, measured.get(task.agrees_by, [None])[0])
        if isinstance(task, Classifier) and task.class_count <= FEW_CLASSES:
            chances = task.chances(clean).astype(np.float32)
    flipped = [~clean.finite, *(changed(task, view, clean, labels) for view in views[1:])]
    tied = task.tied(clean) if isinstance(task, Classifier) else np.zeros(len(clean), bool)
    return Responses(answers, clean.finite, tied, flipped, measured, worth, chances, counts_of(task, clean), errors)


def _error_counts(task: Task, predictions: Predictions, expected: np.ndarray) -> Counter[tuple[int, str]]:
    return task.error_counts(predictions, expected) if isinstance(task, Drawn) else Counter()
