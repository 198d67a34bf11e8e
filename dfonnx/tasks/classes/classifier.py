"""What the tasks whose answers are classes share. An output that is not finite answers -1."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy.special import expit

from dfonnx.data.dataset import Dataset
from dfonnx.data.formats import label_studio_tasks
from dfonnx.data.formats.picks import Pick
from dfonnx.data.labels.matching import Labels, class_labels
from dfonnx.errors import DataError, SettingsError
from dfonnx.geometry import Geometry
from dfonnx.notes import Note
from dfonnx.runs.result import Answer
from dfonnx.tasks import misfit
from dfonnx.tasks.abilities import Counting, Exportable, Figures, Fuzzable, HasClasses, Selectable, Trainable
from dfonnx.tasks.predictions import TINY, Predictions, Scores
from dfonnx.tasks.task import Task

if TYPE_CHECKING:
    from torch import Tensor

    from dfonnx.tasks.losses import Contest, Losses

# Healthy classifiers' logits differ between images by one to ten times their own size, and by under a quarter of it
# when they are fed 1/255 of what they expect.
FLAT = 0.35
FEWEST_INPUTS = 20  # for a doubt


@dataclass(frozen=True)
class Classifier(HasClasses, Counting, Fuzzable, Selectable, Exportable, Trainable):
    """As it stands, for one class an image."""

    operators: ClassVar[str] = "basic"
    relative: ClassVar[bool] = False
    several: ClassVar[bool] = False  # an image may have any number of classes

    squashed: bool  # the scores are probabilities, and not logits

    @abstractmethod
    def levels(self, predictions: Predictions) -> np.ndarray:
        """Logits without what makes no difference to the answer, such as a shift of them all."""

    @abstractmethod
    def confidence(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        """The probability given to the expected answer."""

    @abstractmethod
    def probabilities(self, predictions: Predictions) -> np.ndarray:
        """[image, class]"""

    def contents(self, predictions: Predictions) -> np.ndarray:
        return self.probabilities(predictions)

    def chances(self, predictions: Predictions) -> np.ndarray:
        """[image, class]: the probabilities as the model gives them, whatever the threshold."""
        return self.probabilities(predictions)

    def tied(self, predictions: Predictions) -> np.ndarray:
        """Where nothing but the order of the outputs picks the answer."""
        return np.zeros(len(predictions), bool)

    def positives(self, names: list[str]) -> range:
        """The classes that recall and specificity are about, where the user names none."""
        return range(self.class_count)

    def logits(self, scores: np.ndarray) -> np.ndarray:
        values = np.where(np.isfinite(scores), scores, 0).astype(np.float64)
        return np.log(np.maximum(values, TINY)) if self.squashed else values

    def says(self, answers: np.ndarray, number: int, yes: bool = True) -> np.ndarray:
        """Whether each answer gives this class or, without `yes`, denies it. NaN does neither."""
        return np.asarray(((answers == number) == yes) & (answers >= 0))

    def groups(self, truth: np.ndarray) -> list[tuple[int, bool, np.ndarray]]:
        """For accuracy by class: a class, whether the model should give it, and the rows where it should."""
        return [(number, True, rows) for number, rows in self.members(truth).items()]

    def mean_logs(self, mutated: Sequence[Predictions]) -> np.ndarray:
        """[image, class]: the mean log probability, where classes exclude each other and are few. Else no column."""
        return np.zeros((len(mutated[0]), 0), np.float32)

    def backing(self, answers: np.ndarray, pool: np.ndarray, near: np.ndarray, probable: np.ndarray) -> np.ndarray:
        """How far the `near` rows of the `pool`'s answers back each answer. `probable` is their probability of it."""
        return probable

    def compares_with(self, other: Task) -> bool:
        return self.class_count == other.class_count

    def decode(self, outputs: Mapping[str, np.ndarray], geometry: Geometry) -> Scores:
        return Scores.flat(outputs.values())

    def correct(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        """A tie goes to the first class, as it does in a deployed argmax."""
        return self.same(self.answers(predictions), expected) & predictions.finite

    def same(self, answers: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.asarray((answers == others).all(axis=tuple(range(1, answers.ndim))))

    def seeds(self, predictions: Predictions, labels: Labels | None) -> np.ndarray:
        if labels is None:
            return predictions.finite
        return np.asarray(predictions.finite & (self.correct(predictions, labels.values) | ~labels.known))

    def support(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        """How strongly each backs the expected answer, on a scale whose differences can be summed."""
        return np.log(np.maximum(self.confidence(predictions, expected), TINY))

    def plain(self, answer: Any) -> Answer:
        return int(answer) if answer >= 0 else None

    def revive(self, answers: Sequence[Answer]) -> np.ndarray:
        return np.array([indices[0] for indices in self._indices(answers)], int)

    def gaps(self, mine: Predictions, other: Task, theirs: Predictions) -> np.ndarray:
        assert isinstance(other, Classifier)
        # One model may give logits and the other probabilities.
        as_logits = not (self.squashed or other.squashed)
        own, wanted = (
            task.levels(each) if as_logits else task.shares(each) for task, each in ((self, mine), (other, theirs))
        )
        error = np.where(mine.finite[:, None], own - wanted, np.nan)[theirs.finite]
        return np.array([[np.square(wanted[theirs.finite]).sum()], [np.square(error).sum()]])

    def shares(self, predictions: Predictions) -> np.ndarray:
        """The scores on a bounded scale."""
        return self.probabilities(predictions)

    def read_labels(self, data: Dataset, names: list[str], offset: int) -> tuple[Labels | None, list[str]]:
        return class_labels(data, self.class_count, names, offset, several=False)

    def merits(self, predictions: Predictions, truth: np.ndarray) -> np.ndarray:
        """Half for being right, and half for the margin. That is relative, or larger inputs would win by it."""
        margins, right = self.margin(predictions, truth), self.correct(predictions, truth)
        typical = max(np.abs(margins[np.isfinite(margins)]).sum() / len(margins), TINY)
        return np.asarray(right + np.where(margins == 0, right, expit(3 * margins / typical))) / 2

    def confusions(self, predictions: Predictions, truth: np.ndarray) -> list[np.ndarray]:
        pairs = np.column_stack([truth, self.answers(predictions)])
        return [pair[None][: int(finite)] for pair, finite in zip(pairs, predictions.finite, strict=True)]

    def export(self, form: str, picks: Sequence[Pick], answers: Iterable[Any], names: list[str]) -> dict[str, bytes]:
        self.require_label_studio(form)
        plain = map(self.plain, answers)
        given: Iterable[list[int]] = ([] if each is None else np.array(each, int, ndmin=1).tolist() for each in plain)
        titles = label_studio_tasks.titles(names, self.class_count)
        return label_studio_tasks.classes(picks, given, titles, several=self.several)

    def objections(self, predictions: Predictions, truth: np.ndarray, names: list[str]) -> tuple[np.ndarray, list[str]]:
        """Minus the log of the probability that the model gives the label."""
        shares = self.confidence(predictions, truth)
        return -self.support(predictions, truth), [f"the model gives it a probability of {each:.2g}" for each in shares]

    def members(self, answers: np.ndarray) -> dict[int, np.ndarray]:
        """For each class that some of the answers hold, which those are."""
        rows = {number: self.says(answers, number) for number in range(self.class_count)}
        return {number: chosen for number, chosen in rows.items() if chosen.any()}

    def labelled_classes(self, truth: np.ndarray) -> set[int]:
        return set(self.members(truth))

    def distinct(self, answers: np.ndarray) -> np.ndarray:
        usable = answers[answers.reshape(len(answers), -1)[:, 0] >= 0] if len(answers) else answers
        return np.unique(usable, axis=0, return_counts=True)[1]

    def is_flat(self, predictions: Predictions) -> bool:
        levels = self.levels(predictions)
        middle = np.median(levels, axis=0)
        return bool(np.linalg.norm(levels - middle, axis=1).max() <= FLAT * np.linalg.norm(middle))

    def count(self, predictions: Predictions) -> np.ndarray:
        return np.bincount(self.answers(predictions)[predictions.finite], minlength=self.class_count)

    def warnings(self, figures: Figures, names: list[str]) -> Iterator[str]:
        if not figures.counts.size or figures.images < FEWEST_INPUTS:
            return
        accuracy, most = figures.values.get("accuracy"), int(figures.counts.max())
        # A model that flags many images to find a rare class has a low accuracy, and high recalls.
        recall = np.mean([*figures.by_class.values()]) if len(figures.by_class) > 1 else 0
        chance = 1 / self.class_count + 0.1
        if accuracy is not None and figures.labelled >= FEWEST_INPUTS and max(accuracy, recall) < chance:
            yield f"Clean accuracy is {accuracy:.1%}, which is near chance. {misfit.REMEDY}"
        elif not figures.labelled and most >= 0.9 * figures.images:
            name = self.name(int(figures.counts.argmax()), names)
            yield f"One class ({name}) takes {most / figures.images:.0%} of the predictions. Check the preprocessing."

    def misfit(self, truth: np.ndarray, answers: np.ndarray, names: list[str], figures: Figures) -> Note | None:
        if len(self.distinct(answers)) < 2:  # one answer for all is a finding of its own
            return None
        return misfit.guessing(truth, answers, self.class_count) or misfit.moved_classes(truth, answers, names)

    def contest(self, outputs: Tensor, expected: np.ndarray) -> Contest:
        """The outputs of the PyTorch view as the expected answer's logit and its rivals'."""
        from dfonnx.tasks.losses import among_classes

        return among_classes(outputs, expected, self.squashed)

    def losses(self) -> Losses:
        from dfonnx.tasks.losses import ClassLosses

        return ClassLosses(self.squashed, exclusive=True)

    @classmethod
    def name(cls, answer: Answer, names: list[str]) -> str:
        if answer is None:
            return "NaN"
        indices = np.array(answer, int, ndmin=1).tolist()
        return ";".join(names[index] if names else str(index) for index in indices) or "none"

    def fault_type(self, expected: Answer, predicted: Answer, names: list[str]) -> str:
        return f"{self.name(expected, names)} → {self.name(predicted, names)}"

    def _indices(self, answers: Sequence[Answer]) -> list[np.ndarray]:
        indices = [np.array(0 if answer is None else answer, int, ndmin=1) for answer in answers]
        if max((int(each.max(initial=0)) for each in indices), default=0) >= self.class_count:
            raise DataError(
                f"The run expects classes that this model, with {self.class_count}, lacks. Check the model."
            )
        return indices


def lacks_scores(task: Task) -> str | None:
    """Why a technique that reads class scores cannot serve the task, if that is so."""
    words = f"class scores, which the {task.kind} task lacks: choose another, or set --task"
    return None if isinstance(task, Classifier) else words


def as_classifier(task: Task, purpose: str) -> Classifier:
    if not isinstance(task, Classifier):
        raise SettingsError(f"{purpose} needs {lacks_scores(task)}.")
    return task


def probabilities(task: Task, predictions: Predictions) -> np.ndarray:
    """[image, class], or no column for a task without class scores."""
    return task.probabilities(predictions) if isinstance(task, Classifier) else np.zeros((len(predictions), 0), "f4")
