"""A yes or a no for each of several classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from dfonnx.data.dataset import Dataset
from dfonnx.data.labels.matching import Labels, class_labels
from dfonnx.notes import Note
from dfonnx.runs.result import Answer
from dfonnx.tasks import misfit
from dfonnx.tasks.abilities import Figures
from dfonnx.tasks.classes.thresholds import Thresholded, thresholds_for
from dfonnx.tasks.clues import Clues
from dfonnx.tasks.predictions import Predictions


@dataclass(frozen=True)
class Multilabel(Thresholded):
    kind: ClassVar[str] = "multilabel"
    looks: ClassVar[str] = "is a row of sigmoids"
    several: ClassVar[bool] = True

    @classmethod
    def guess(cls, clues: Clues) -> str | None:
        output = clues.likely_scores
        if output and clues.config.get("problem_type") == "multi_label_classification":
            return ""
        settings = clues.settings
        # With one label an image, the highest score is the answer, whichever function made it.
        if output is None or not clues.are_sigmoids(output) or (clues.labels.one_each and not settings.threshold):
            return None
        if settings.threshold:
            return ""
        return (
            f"The sigmoids of '{output.name}' are taken as a yes or a no for each class, but nothing says so. "
            "Set --task multilabel, classification or regression."
        )

    @classmethod
    def build(cls, clues: Clues) -> Self:
        output = clues.require_scores(cls.kind)
        return cls((output,), clues.are_probabilities(output), thresholds_for(clues, output.size))

    @property
    def class_count(self) -> int:
        return len(self.thresholds)

    def answers(self, predictions: Predictions) -> np.ndarray:
        return self.decisions(predictions)

    def contents(self, predictions: Predictions) -> np.ndarray:
        return np.asarray((1 + self.shares(predictions)) / 2)

    def says(self, answers: np.ndarray, number: int, yes: bool = True) -> np.ndarray:
        return np.asarray(answers[:, number] == yes)

    def groups(self, truth: np.ndarray) -> list[tuple[int, bool, np.ndarray]]:
        """The images without a class count too, or a model that says yes to everything would be perfect."""
        without = [(number, False, truth[:, number] == 0) for number in range(self.class_count)]
        return super().groups(truth) + [group for group in without if group[2].any()]

    def backing(self, answers: np.ndarray, pool: np.ndarray, near: np.ndarray, probable: np.ndarray) -> np.ndarray:
        alike = np.zeros(near.shape, bool)
        for number, column in enumerate(near.T):  # all at once would copy every answer ten times
            alike[:, number] = self.same(pool[column], answers)
        return alike

    def plain(self, answer: Any) -> Answer:
        return None if np.min(answer) < 0 else np.flatnonzero(answer).tolist()

    def revive(self, answers: Sequence[Answer]) -> np.ndarray:
        return np.array([np.isin(np.arange(self.class_count), each) for each in self._indices(answers)], np.int8)

    def read_labels(self, data: Dataset, names: list[str], offset: int) -> tuple[Labels | None, list[str]]:
        return class_labels(data, self.class_count, names, offset, several=True)

    def confusions(self, predictions: Predictions, truth: np.ndarray) -> list[np.ndarray]:
        rows = zip(truth, self.answers(predictions), strict=True)
        return [np.argwhere(np.outer(labelled == 1, given == 1)) for labelled, given in rows]

    def label_cells(self, answer: Answer) -> list[object]:
        return [] if answer is None else [self.name(answer, [])]

    def count(self, predictions: Predictions) -> np.ndarray:
        return np.zeros(0, int)

    def misfit(self, truth: np.ndarray, answers: np.ndarray, names: list[str], figures: Figures) -> Note | None:
        if len(self.distinct(answers)) < 2:  # one answer for all is a finding of its own
            return None
        rarer = np.minimum(truth.sum(axis=0), (1 - truth).sum(axis=0))
        return misfit.unrelated(truth, answers, np.flatnonzero(rarer >= misfit.FEWEST))
