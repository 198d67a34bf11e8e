"""The inputs that a search starts from, and what counts as breaking one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dfonnx.data.dataset import Dataset
from dfonnx.geometry import Fitted
from dfonnx.graph.finders.finder import Layer
from dfonnx.options.shared import Settings
from dfonnx.runtime.batches import BASELINE, EVERY, MAPS, MODEL, Batch, Job, R, Rows, label_rows
from dfonnx.runtime.engine import View
from dfonnx.runtime.executor import Source
from dfonnx.runtime.subject import Subject
from dfonnx.study.cropping import excuse_cropped
from dfonnx.study.neighbours import observe_features
from dfonnx.study.study import Study, Tallied, tally
from dfonnx.tasks.abilities import Fuzzable, able
from dfonnx.tasks.predictions import Predictions

CLEAR = 1e-3  # a failure's margin is under minus this, so that it holds at any batch size and on any CPU
FEATURES = 64


@dataclass(frozen=True)
class Verdicts:
    margin: np.ndarray
    predictions: Predictions
    expected: np.ndarray  # the right answers
    baseline_margin: np.ndarray | None = None  # by which a baseline gives them


class Judge:
    """Measures mutants of a batch of seeds on the untouched model, against their clean answers or a baseline's."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.model, self.task = batch, batch.model, batch.model.task
        # Bulky answers are computed again, and not kept for every seed. Beside a baseline they are not needed.
        self.clean = batch.given.get("expected")
        if self.clean is None and not batch.baseline:
            self.clean = self.task.expected(self.model.predict(), batch.labels)

    def __call__(self, view: View, rows: Rows = EVERY, predictions: Predictions | None = None) -> Verdicts:
        """`view` holds the mutants of these rows. Their `predictions` may be known already."""
        predictions = self.model.predict(view, rows) if predictions is None else predictions
        baseline = self.batch.baseline
        if baseline is None:
            assert self.clean is not None
            predictions = excuse_cropped(self.model, view, predictions, self.clean[rows], rows)
            return Verdicts(self.task.margin(predictions, self.clean[rows]), predictions, self.clean[rows])
        # The baseline sees the same mutant, so nothing that is cropped out of it excuses a disagreement.
        theirs = baseline.predict(view, rows)
        expected = baseline.task.expected(theirs, None)
        # Where the baseline is tied, or gives NaN, it has no answer to disagree with.
        sure = np.where(theirs.finite, baseline.task.margin(theirs, expected), -1)
        return Verdicts(np.maximum(self.task.margin(predictions, expected), -sure), predictions, expected, sure)


@dataclass(frozen=True)
class _Examined(Tallied):
    index: np.ndarray
    is_seed: np.ndarray
    margin: np.ndarray
    expected: np.ndarray | None
    features: np.ndarray
    images: dict[str, Fitted]  # for each model whose images had to be decoded


class Seeds:
    """The inputs that the model gets right, or all that have no label, as pixels at the model's input size."""

    def __init__(
        self,
        study: Study[Settings],
        baseline: Subject | None = None,
        *,
        features: bool = False,
        indices: np.ndarray | None = None,
    ) -> None:
        self.study, self.baseline, self.task = study, baseline, able(study.task, Fuzzable, study.command)
        self._subjects = {MODEL: study.subject} | ({BASELINE: baseline} if baseline else {})
        sources = study.watching(study.subject.feature_layers if features else ())
        sources |= {BASELINE: Source(baseline.untouched, study.data)} if baseline else {}
        # An array at the input's size serves as it is.
        frames = [subject.feed.frame for subject in self._subjects.values()]
        in_place = all(study.data.shape == frame.shape and not frame.resize for frame in frames)
        job = partial(_examine, [] if in_place else list(self._subjects))
        found = study.run(job, sources, indices, step="Finding seeds")
        rows = np.flatnonzero(found.is_seed)
        self.index, self.margin, self.features = found.index[rows], found.margin[rows], found.features[rows]
        self._expected = {} if found.expected is None else {"expected": found.expected[rows]}
        self._rows = self.index if in_place else rows
        self._data = {
            name: study.data if in_place else Dataset("the seeds", found.images[name]) for name in self._subjects
        }

    def __len__(self) -> int:
        return len(self.index)

    @property
    def typical_margin(self) -> float:
        """A scale for margins, whatever the task measures them in."""
        return float(np.abs(self.margin).mean()) or 1.0

    def pixels(self, seeds: np.ndarray) -> np.ndarray:
        part = self._data[MODEL].take(self._rows[seeds])
        return part.pixels if isinstance(part, Fitted) else np.asarray(part)

    def expected(self, seeds: np.ndarray) -> np.ndarray:
        """Their clean answers, for a task whose answers are not bulky."""
        return np.asarray(self._expected["expected"][seeds])

    def run(
        self,
        job: Job[R],
        seeds: np.ndarray,
        layers: Sequence[Layer] = (),
        given: Mapping[str, np.ndarray] | None = None,
        **options: Any,
    ) -> R:
        """Run a job on some seeds. It is given each one's `input` index, and watches `layers`."""
        sources = {name: Source(subject.untouched, self._data[name]) for name, subject in self._subjects.items()}
        if layers:
            sources[MAPS] = Source(self.study.subject.exposing(layers), self._data[MODEL])
        own = {name: rows[seeds] for name, rows in self._expected.items()} | {"input": self.index[seeds]}
        labels = label_rows(self.study.labels, self.index[seeds])
        return self.study.executor.run(
            job, sources, self._rows[seeds], labels=labels, given=own | dict(given or {}), **options
        )


def _examine(kept: Sequence[str], batch: Batch) -> _Examined:
    task = able(batch.model.task, Fuzzable, "A search")
    clean, features = observe_features(batch, FEATURES)
    expected, is_seed = task.expected(clean, batch.labels), task.seeds(clean, batch.labels)
    theirs = batch.baseline.predict() if batch.baseline else None
    if batch.baseline and theirs is not None:
        is_seed = is_seed & task.correct(clean, batch.baseline.task.expected(theirs, None))
    return _Examined(
        batch.indices,
        is_seed,
        task.margin(clean, expected),
        None if task.bulky else expected,
        features,
        {name: batch.models[name].images for name in kept},
        tally=tally(batch, clean, theirs),
    )
