"""The model's answer on every input, and the chance that it is right in the opinion of a second model."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dfonnx.commands.drift.calibration import Calibration
from dfonnx.commands.drift.sample import Tested, looks_of
from dfonnx.commands.drift.testing import Whitening
from dfonnx.data.dataset import Dataset
from dfonnx.data.labels.matching import Labels
from dfonnx.options.shared import Settings
from dfonnx.runtime.batches import Batch
from dfonnx.runtime.executor import Source
from dfonnx.runtime.variants import Variant
from dfonnx.study.profile import Traces, traces_of
from dfonnx.study.study import Study, Tallied, tally
from dfonnx.tasks.classes.classifier import probabilities
from dfonnx.tasks.predictions import Predictions

SECOND = "second"


@dataclass(frozen=True)
class Judge:
    calibration: Calibration
    variant: Variant | None = None  # without one, the model judges itself
    belief: float = 1.0  # under 1 where the second model shares the first's mistakes


@dataclass(frozen=True)
class Verdicts:
    """For a classifier. `right` and `second_right` are 1 or 0, or -1 without a label."""

    chance: np.ndarray  # that the model's answer is right
    second_chance: np.ndarray  # that the second model's own is
    second_answers: np.ndarray
    agrees: np.ndarray
    right: np.ndarray
    second_right: np.ndarray


@dataclass(frozen=True)
class Opinions(Tallied):
    index: np.ndarray
    digests: np.ndarray
    finite: np.ndarray
    verdicts: Verdicts | None
    distances: np.ndarray | None  # from the reference's centre
    traces: Traces | None


def gather_opinions(
    study: Study[Settings],
    judge: Judge | None,
    *,
    whitening: Whitening | None = None,
    traced: bool = False,
    other: tuple[Dataset, Labels | None] | None = None,
) -> Opinions:
    """On the study's data, or on some `other`. It takes two passes an input."""
    data = study.data if other is None else other[0]
    tested = Tested.among(study.subject.layers)
    sources = study.watching(tested.layers if whitening else (), data)
    if judge and judge.variant:
        sources[SECOND] = Source(judge.variant, data)
    job = partial(_opinions, judge and replace(judge, variant=None), whitening, tested.columns, traced)
    if other is None:
        return study.run(job, sources, step="Running the model")
    return study.executor.run(job, sources, labels=other[1], step="Running the model on the reference")


def _opinions(
    judge: Judge | None, whitening: Whitening | None, columns: np.ndarray, traced: bool, batch: Batch
) -> Opinions:
    task = batch.model.task
    own, seen = batch.observe_clean()
    verdicts = None
    if judge:
        calibration = judge.calibration
        second = batch.models[SECOND].predict() if SECOND in batch.models else own
        chances, rows = calibration.chances(probabilities(task, second)) * calibration.trust, np.arange(len(own))
        answers, theirs = task.answers(own), task.answers(second)
        verdicts = Verdicts(
            chances[rows, answers] * judge.belief * own.finite,
            chances[rows, theirs] * np.where(answers == theirs, judge.belief, 1) * second.finite,
            theirs,
            answers == theirs,
            *(_rightness(batch, each) for each in (own, second)),
        )
    distances = whitening.distances(looks_of(seen.statistics[0], columns)) if whitening else None
    traces = traces_of(batch, own) if traced else None
    return Opinions(
        batch.indices, batch.model.digests, own.finite, verdicts, distances, traces, tally=tally(batch, own)
    )


def _rightness(batch: Batch, predictions: Predictions) -> np.ndarray:
    """1 or 0, or -1 without a label that counts."""
    if batch.labels is None:
        return np.full(len(batch.indices), -1, np.int8)
    return np.where(batch.labels.counted, batch.model.task.correct(predictions, batch.labels.values), -1).astype(
        np.int8
    )
