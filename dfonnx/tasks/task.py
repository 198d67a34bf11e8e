"""What every task offers. A new one needs the five abstract methods, and has a default for the rest.

An *answer* is what the model says about one image, in the form that its label takes. Arrays of them have a row for
each image.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from dfonnx.data.classes import read_classes
from dfonnx.data.dataset import Dataset
from dfonnx.data.formats import label_studio_tasks
from dfonnx.data.labels import Labels
from dfonnx.data.picks import Pick
from dfonnx.errors import DataError, SettingsError
from dfonnx.geometry import Geometry
from dfonnx.results.base import Answer
from dfonnx.tasks.breakage import Breakage, Mutated
from dfonnx.tasks.clues import Clues, Output
from dfonnx.tasks.metrics.accuracy import Accuracy
from dfonnx.tasks.metrics.metric import Likeness, Metric
from dfonnx.tasks.predictions import Predictions

if TYPE_CHECKING:
    from dfonnx.tasks.classifier import Classifier
    from dfonnx.tasks.losses import Losses
    from dfonnx.tasks.misfit import Fault
    from dfonnx.tasks.tally import Tally


NO_CLASS, UNREAD = -1, -2  # what a field of an output may be, other than a class's score


@dataclass(frozen=True, eq=False)
class Matched:
    """What two models both find, where their outputs do not line up position by position."""

    values: np.ndarray  # [theirs or mine, find, field]
    titles: Sequence[str]  # of the fields
    unmatched: int


@dataclass(frozen=True)
class Task(ABC):
    kind: ClassVar[str]  # its name in settings/techniques.py
    # The default mutations. Moving an image changes its right answer, unless the task moves the answer too.
    operators: ClassVar[str] = "photometric"
    options: ClassVar[tuple[str, ...]] = ()  # those of TASK_OPTIONS that it reads
    bulky: ClassVar[bool] = False  # its answers are too large to keep for every image, so they are computed again
    # For `doubt`: how many mutants, at which share of a full mutation, and whether every other one is mirrored.
    weak_mutants: ClassVar[tuple[int, float, bool]] = (12, 0.2, False)
    exclusive: ClassVar[bool] = False  # each image has one class, which is the largest of its `probabilities`
    draws: ClassVar[bool] = False  # its answers have a place in the image
    by_position: ClassVar[bool] = True  # two models' outputs are compared one by one, in their order
    relative: ClassVar[bool] = True  # a saved failure's right answer is whatever the model says on its source
    # Its `metrics` and `errors` judge each image by the others, so they need all of the data, and each image once.
    collective: ClassVar[bool] = False
    sound_agreement: ClassVar[float] = 0.96  # what a healthy quantized copy reaches

    outputs: tuple[Output, ...]  # those that it reads

    # Recognising a model

    @classmethod
    def guess(cls, clues: Clues) -> str | None:
        """None if the model does not look like this task. Otherwise any doubt of that, with its remedy."""
        return None

    @classmethod
    @abstractmethod
    def build(cls, clues: Clues) -> Self: ...

    def settled(self, sample: Callable[[int], Predictions], data: Dataset) -> Self:
        """With what depends on the data filled in. `sample` gives the predictions on so many of its images."""
        return self

    def like(self, other: Self) -> Self:
        """A baseline's task, with what the candidate's has settled."""
        return self

    def alternatives(self, clues: Clues) -> list[dict[str, Any]]:
        """Options under which the model might be better understood, for `init` to try."""
        return []

    @property
    def usual_fit(self) -> str:
        """How models of its kind are trained, which wins a tie on the labels."""
        return "stretch"

    def settings(self) -> dict[str, Any]:
        """The values of its options, as a run records them."""
        return {}

    def for_baseline(self) -> dict[str, Any]:
        """The options under which another model is judged as this one is."""
        return {"task": self.kind}

    def compares_with(self, other: Task) -> bool:
        return [each.size for each in self.outputs] == [each.size for each in other.outputs]

    def require_same(self, kind: str, run: str) -> None:
        if kind != self.kind:
            raise DataError(f"{run} fuzzed the {kind} task, not {self.kind}. Set --task to match.")

    def unset(self) -> str:
        """What says whether an answer has changed, if that is a default which the user should choose."""
        return ""

    # Answers

    @abstractmethod
    def decode(self, outputs: Mapping[str, np.ndarray], geometry: Geometry) -> Predictions:
        """`outputs` are by name, each with a first axis for the images of one batch."""

    @abstractmethod
    def answers(self, predictions: Predictions) -> np.ndarray: ...

    @abstractmethod
    def margin(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        """How safely each gives the expected answer: under 0 it does not, and NaN gives minus infinity."""

    @abstractmethod
    def plain(self, answer: Any) -> Answer:
        """One answer, for JSON."""

    def revive(self, answers: Sequence[Answer]) -> np.ndarray | None:
        """The way back from `plain`, or None if there is none."""
        return None if None in answers else np.array(answers, np.float32)

    def correct(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        return self.margin(predictions, expected) >= 0

    def expected(self, predictions: Predictions, labels: Labels | None) -> np.ndarray:
        """What each image's mutants must still give."""
        return self.answers(predictions)

    def changed(self, after: Predictions, before: Predictions, labels: Labels | None = None) -> np.ndarray:
        return ~self.correct(after, self.expected(before, labels)) | ~before.finite

    def seeds(self, predictions: Predictions, labels: Labels | None) -> np.ndarray:
        """The images that have an answer worth breaking."""
        return predictions.finite

    def support(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        """How strongly each backs the expected answer, on a scale whose differences can be summed."""
        return self.margin(predictions, expected)

    # Two models

    @property
    def agreement(self) -> Metric:
        """Takes a baseline's answers in the place of labels."""
        return Accuracy(self)

    @property
    def likenesses(self) -> Mapping[str, Likeness]:
        """What else is measured against a baseline."""
        return {}

    def lines_up(self, other: Task) -> bool:
        """Whether a position of its outputs means the same in the other's."""
        return True

    def matched(self, mine: Predictions, theirs: Predictions) -> Matched | None:
        return None

    def field_classes(self, count: int) -> np.ndarray:
        """For an output of `count` fields: the class whose score each is, or NO_CLASS, or UNREAD."""
        return np.arange(count) if count == self.class_count else np.full(count, NO_CLASS)

    def labelled_classes(self, truth: np.ndarray) -> set[int]:
        return set(range(self.class_count))

    def gaps(self, mine: Predictions, other: Task, theirs: Predictions) -> np.ndarray:
        """[2, output]: the summed squares of the other's values, and of the difference from them."""
        own, wanted = (each.rows[theirs.finite].astype(np.float64) for each in (mine, theirs))
        squares = np.stack([np.square(wanted).sum(axis=0), np.square(own - wanted).sum(axis=0)])
        sizes = [output.size for output in self.outputs]
        starts = np.cumsum([0, *sizes[:-1]]) if sum(sizes) == squares[0].size else [0]
        return np.add.reduceat(squares.reshape(2, -1), starts, axis=1)

    # Labels

    @property
    def class_count(self) -> int:
        """How many class names it takes."""
        return 0

    def class_names(self, given: Any) -> list[str] | None:
        """The names that --classes gives, or that the model carries. None leaves them to the data."""
        return read_classes(given, self.class_count) if given is not None and self.class_count else None

    def read_labels(self, data: Dataset, names: list[str], offset: int) -> tuple[Labels | None, list[str]]:
        """The labels as answers, or None if they do not fit, and the class names."""
        return None, names

    @property
    def metrics(self) -> Mapping[str, Metric]:
        """What is measured against labels. The first leads."""
        return {"accuracy": Accuracy(self)}

    def errors(self, predictions: Predictions, truth: np.ndarray) -> np.ndarray:
        """How many mistakes each image has."""
        return (~self.correct(predictions, truth)).astype(np.int32)

    def error_counts(self, predictions: Predictions, expected: np.ndarray) -> Counter[tuple[int, str]]:
        """The mistakes against labels or a baseline's answers, by class and type, where an image can have several."""
        return Counter()

    def label_readings(self, data: Dataset, names: list[str]) -> Iterator[tuple[int, list[str]]]:
        """Other ways to read the labels that may fit better: each an offset, and class names or none."""
        return iter(())

    def merits(self, predictions: Predictions, truth: np.ndarray) -> np.ndarray:
        """How well each meets its label, from 0 to 1. The finer, the fewer images tell two recipes apart."""
        return np.asarray(self.errors(predictions, truth) == 0, float)

    def confusions(self, predictions: Predictions, truth: np.ndarray) -> list[np.ndarray]:
        """For each image, rows of a labelled class and the class that the model gives there."""
        return [np.zeros((0, 2), int)] * len(truth)

    def label_cells(self, answer: Answer) -> list[object]:
        """The answer as the cells of a label table, if it can be one."""
        return [] if answer is None else list(answer) if isinstance(answer, list) else [answer]

    def export(self, form: str, picks: Sequence[Pick], answers: Iterable[Any], names: list[str]) -> dict[str, bytes]:
        """These images' answers as labels to correct: files by their paths in the run folder."""
        raise SettingsError(
            f"--export {form} cannot hold the answers of the {self.kind} task. Drop it, or set --task or --decoder."
        )

    def require_label_studio(self, form: str) -> None:
        """For an `export` whose answers no other format can hold."""
        if form != label_studio_tasks.FORM:
            raise SettingsError(f"--export {form} needs boxes, and this is the {self.kind} task. Use label-studio.")

    def objections(self, predictions: Predictions, truth: np.ndarray, names: list[str]) -> tuple[np.ndarray, list[str]]:
        """How firmly the model contradicts each label, and why. From 0 down, that is no reason to doubt the label."""
        return -self.margin(predictions, truth), ["the model's answer is far from it"] * len(truth)

    def count_fault_types(self, truth: np.ndarray, answers: np.ndarray) -> int:
        """How many kinds of mistake these wrong answers show."""
        return 0

    def members(self, answers: np.ndarray) -> dict[int, np.ndarray]:
        """For each class that some of the answers hold, which those are."""
        return {}

    def distinct(self, answers: np.ndarray) -> np.ndarray:
        """How often each different answer occurs. Empty where answers are not of a few kinds."""
        return np.zeros(0, int)

    # Uncertainty

    def probabilities(self, predictions: Predictions) -> np.ndarray:
        """[image, class], or no column."""
        return np.zeros((len(predictions), 0), np.float32)

    def contents(self, predictions: Predictions) -> np.ndarray:
        """[image, class]: how far it sees each class in each image, from 0 to 1. No column if it has no classes."""
        return self.probabilities(predictions)

    def doubt(self, clean: Predictions, mutated: Sequence[Predictions]) -> np.ndarray:
        """How likely each answer is to be wrong, higher being likelier, from those on weak mutants."""
        answers = self.answers(clean)
        return np.asarray(1 - np.mean([self.margin(each, answers) for each in mutated], axis=0))

    def explain_doubt(self, doubt: float) -> str:
        return f"weak mutations move its output by {doubt:.2g} times the tolerance"

    def lacks_scores(self) -> str | None:
        """Why a technique that reads class scores cannot serve it, if that is so."""
        return f"class scores, which the {self.kind} task lacks: choose another, or set --task"

    def as_classifier(self, purpose: str) -> Classifier:
        """For a technique that reads class scores."""
        raise SettingsError(f"{purpose} needs {self.lacks_scores()}.")

    def require_trainable(self) -> None:
        if type(self).losses is Task.losses:
            raise SettingsError(f"repair cannot train the {self.kind} task. Train the model in its own framework.")

    def losses(self) -> Losses:
        """Importing them needs PyTorch."""
        raise NotImplementedError

    # Signs of a broken model

    def is_flat(self, predictions: Predictions) -> bool:
        """Whether these finite predictions are nearly one and the same."""
        rows = predictions.rows
        return bool(np.abs(rows - rows[0]).max() <= 1e-5 * np.abs(rows).max())

    def tied(self, predictions: Predictions) -> np.ndarray:
        """Where nothing but the order of the outputs picks the answer."""
        return np.zeros(len(predictions), bool)

    def votes(self, predictions: Predictions) -> np.ndarray:
        """Counts that `doubts` reads, summed over the images."""
        return np.zeros(0, int)

    def doubts(self, tally: Tally, names: list[str]) -> Iterator[str]:
        """Wrong preprocessing raises no error, so look for its signs."""
        return iter(())

    def barren(self, votes: np.ndarray) -> Fault | None:
        """A sign, in the `votes` on all the images, that the model finds nothing at all."""
        return None

    def misfit(self, truth: np.ndarray, answers: np.ndarray, names: list[str]) -> Fault | None:
        """A sign that the model does not belong to these labels at all."""
        return None

    def off_target(self, measured: Mapping[str, np.ndarray]) -> Fault | None:
        """The same from each metric's rows, for a task that `draws`."""
        return None

    # Wording and drawing

    @classmethod
    def name(cls, answer: Answer, names: list[str]) -> str:
        return "NaN" if answer is None else str(answer)

    def draw(self, pixels: np.ndarray, prediction: Any, names: list[str]) -> np.ndarray:
        """For a task that `draws`: the image that the model saw, in colour, with one row of its predictions on it."""
        return pixels

    def breakage(self, failure: Mutated, names: list[str]) -> Breakage:
        """What a run saves and shows of one failure."""
        expected, predicted = self.plain(failure.expected), self.plain(self.answers(failure.predictions)[0])
        return Breakage(expected, predicted, self.plain(failure.clean), self.fault_type(expected, predicted, names))

    def fault_type(self, expected: Answer, predicted: Answer, names: list[str]) -> str:
        return "beyond the tolerance"
