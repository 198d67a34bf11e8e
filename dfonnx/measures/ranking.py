"""How well a classifier's probabilities rank its images, and whether they mean what they say."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dfonnx.measures.intervals import Weighted
from dfonnx.measures.metric import Metric
from dfonnx.tasks.classes.classifier import Classifier
from dfonnx.tasks.predictions import Predictions

BINS = 15


@dataclass(frozen=True)
class Ranked(Metric):
    """The mean over the classes that have images both with and without them. A row is each class's score and truth."""

    task: Classifier
    by_precision: bool  # average precision, in the place of the area under the ROC curve

    def update(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        task = self.task
        scores = task.levels(predictions) if task.several else task.probabilities(predictions)
        truth = expected if task.several else expected[:, None] == np.arange(task.class_count)
        # Of two exclusive classes, class 1 is the one to find.
        return np.stack([scores, truth], axis=1)[..., int(task.class_count == 2 and not task.several) :]

    def merge(self, rows: np.ndarray) -> np.ndarray:
        return rows

    def compute(self, rows: np.ndarray) -> float | None:
        return self.weighted(rows)(np.ones(len(rows)))

    def weighted(self, rows: np.ndarray) -> Weighted:
        rows = rows[..., (rows[:, 1] > 0).any(axis=0)]
        order = np.argsort(-rows[:, 0], axis=0, kind="stable")
        scores, truth = (np.take_along_axis(rows[:, side], order, axis=0) for side in (0, 1))
        # Equal scores are one step of the curve.
        steps = [np.flatnonzero(np.diff(column, prepend=np.inf)) for column in scores.T]

        def value(weights: np.ndarray) -> float | None:
            areas = []
            for rank, is_true, starts in zip(order.T, truth.T, steps, strict=True):
                hits, false = (np.add.reduceat(weights[rank] * (is_true == side), starts) for side in (1, 0))
                if hits.any() and false.any():
                    found, wrong = hits.cumsum(), false.cumsum()
                    precision = found / np.maximum(found + wrong, 1e-30)
                    heights = precision if self.by_precision else 1 - (wrong - false / 2) / wrong[-1]
                    areas.append(hits @ heights / found[-1])
            return float(np.mean(areas)) if areas else None

        return value


@dataclass(frozen=True)
class Calibration(Metric):
    """The expected calibration error. For each bin, a row has right answers less confidence, and a count."""

    task: Classifier

    def update(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        sureness = self.task.confidence(predictions, self.task.answers(predictions))
        rows, bins = np.zeros((len(sureness), 2, BINS)), np.clip(np.ceil(sureness * BINS) - 1, 0, BINS - 1).astype(int)
        rows[np.arange(len(rows)), :, bins] = np.column_stack(
            [self.task.correct(predictions, expected) - sureness, np.ones(len(rows))]
        )
        return rows

    def compute(self, rows: np.ndarray) -> float | None:
        gaps, counts = rows.sum(axis=0)
        return float(np.abs(gaps).sum() / counts.sum()) if counts.any() else None


auroc, average_precision = (partial(Ranked, by_precision=each) for each in (False, True))
