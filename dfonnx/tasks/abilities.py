"""What only some commands need. A task inherits the abilities that it has, and is refused where it lacks one."""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, cast

import numpy as np

from dfonnx.data.dataset import Dataset
from dfonnx.data.formats import label_studio_tasks
from dfonnx.data.formats.picks import Pick
from dfonnx.data.labels.classes import read_classes
from dfonnx.data.labels.matching import Labels
from dfonnx.errors import SettingsError
from dfonnx.notes import Note
from dfonnx.runs.result import Answer
from dfonnx.tasks.clues import Output
from dfonnx.tasks.predictions import Predictions
from dfonnx.tasks.sketching import Sketch
from dfonnx.tasks.task import Task

if TYPE_CHECKING:
    from dfonnx.tasks.losses import Losses

A = TypeVar("A", bound=Task)
NO_CLASS, UNREAD = -1, -2  # what a field of an output may be, other than a class's score


@dataclass(frozen=True)
class Mutated:
    source: np.ndarray  # the pixels at the model's input size
    mutant: np.ndarray
    predictions: Predictions  # on the mutant alone
    expected: Any  # the answer that it should have given: the clean one, or a baseline's on the mutant
    clean: Any  # the same for the source


@dataclass(frozen=True)
class Breakage:
    """Answers with a place in the image are in the mutant's pixels, so that a replay needs nothing else."""

    expected: Answer
    predicted: Answer
    clean: Answer
    fault_type: str
    kind: str | None = None  # lost, spurious, class or region
    class_index: int | None = None  # of the object or region
    size: str | None = None  # small, medium or large
    pictures: tuple[np.ndarray, ...] = ()  # the source and the mutant, with the answers drawn on them


def size_of(share: float) -> str:
    """From the share of the image that something covers. These are COCO's 32 and 96 pixels, in a 640x480 photo."""
    return "small" if share < 1 / 300 else "medium" if share < 0.03 else "large"


class Settling(Task):
    @abstractmethod
    def settled(self, sample: Callable[[int], Predictions], data: Dataset) -> Self:
        """With what depends on the data filled in. `sample` gives the predictions on so many of its images."""


@dataclass(frozen=True, eq=False)
class Figures:
    """What a model did on some clean images."""

    images: int
    labelled: int
    counts: np.ndarray  # of `Counting.count`
    values: Mapping[str, float]  # of the measures against labels
    by_class: Mapping[int, float]  # of the leading one


class Labelled(Task):
    """It can be measured against labels."""

    @abstractmethod
    def read_labels(self, data: Dataset, names: list[str], offset: int) -> tuple[Labels | None, list[str]]:
        """The labels as answers, or None if they do not fit, and the class names."""

    def errors(self, predictions: Predictions, truth: np.ndarray) -> np.ndarray:
        """How many mistakes each image has."""
        return (~self.correct(predictions, truth)).astype(np.int32)

    def merits(self, predictions: Predictions, truth: np.ndarray) -> np.ndarray:
        """How well each meets its label, from 0 to 1. The finer, the fewer images tell two recipes apart."""
        return np.asarray(self.errors(predictions, truth) == 0, float)

    def label_cells(self, answer: Answer) -> list[object]:
        """The answer as the cells of a label table, if it can be one."""
        if answer is None or self.draws or self.collective:
            return []
        return list(answer) if isinstance(answer, list) else [answer]

    def distinct(self, answers: np.ndarray) -> np.ndarray:
        """How often each different answer occurs. Empty where answers are not of a few kinds."""
        return np.zeros(0, int)

    def misfit(self, truth: np.ndarray, answers: np.ndarray, names: list[str], figures: Figures) -> Note | None:
        """A sign that the model does not belong to these labels at all."""
        return None


class HasClasses(Labelled):
    """Its answers speak of classes, which labels may number in another way."""

    @abstractmethod
    def contents(self, predictions: Predictions) -> np.ndarray:
        """[image, class]: how far it sees each class in each image, from 0 to 1."""

    def class_names(self, given: Any) -> list[str] | None:
        """The names that --classes gives, or that the model carries. None leaves them to the data."""
        return read_classes(given, self.class_count) if given is not None and self.class_count else None

    def label_readings(self, data: Dataset, names: list[str]) -> Iterator[tuple[int, list[str]]]:
        """Other ways to read the labels that may fit better: each an offset, and class names or none."""
        return iter(())

    def confusions(self, predictions: Predictions, truth: np.ndarray) -> list[np.ndarray]:
        """For each image, rows of a labelled class and the class that the model gives there."""
        return [np.zeros((0, 2), int)] * len(truth)

    def labelled_classes(self, truth: np.ndarray) -> set[int]:
        return set(range(self.class_count))


class Counting(Task):
    """Counts over all the images show that a model is broken, or wrongly fed, which raises no error."""

    @abstractmethod
    def count(self, predictions: Predictions) -> np.ndarray:
        """Numbers that can be summed over batches."""

    @abstractmethod
    def warnings(self, figures: Figures, names: list[str]) -> Iterator[str]: ...

    def finds_nothing(self, counts: np.ndarray) -> Note | None:
        return None


class Drawn(Task):
    """Its answers have a place in the image, and one image can hold several mistakes."""

    draws: ClassVar[bool] = True
    by_position: ClassVar[bool] = False
    may_crop: ClassVar[bool] = False

    @abstractmethod
    def draw(self, pixels: np.ndarray, prediction: Any, names: list[str]) -> np.ndarray:
        """The image that the model saw, in colour, with one row of its predictions on it."""

    @abstractmethod
    def sketch(self, prediction: Any, answer: Any, names: list[str]) -> Sketch:
        """A label or any model's answer, for the image of this row of predictions."""

    @abstractmethod
    def error_counts(self, predictions: Predictions, expected: np.ndarray) -> Counter[tuple[int, str]]:
        """The mistakes against labels or a baseline's answers, by class and type."""


@dataclass(frozen=True, eq=False)
class Matched:
    """What two models both find, where their outputs do not line up position by position."""

    values: np.ndarray  # [theirs or mine, find, field]
    titles: Sequence[str]  # of the fields
    unmatched: int


class Matching(Task):
    """Its outputs are a list of finds, in an order of the model's own."""

    @abstractmethod
    def lines_up(self, other: Task) -> bool:
        """Whether a position of its outputs means the same in the other's."""

    @abstractmethod
    def matched(self, mine: Predictions, theirs: Predictions) -> Matched: ...

    @abstractmethod
    def field_classes(self, count: int) -> np.ndarray:
        """For an output of `count` fields: the class whose score each is, or NO_CLASS, or UNREAD."""

    @abstractmethod
    def field_title(self, output: Output, count: int, number: int) -> str:
        """What one of the output's `count` fields is, if that has a name."""


class Fuzzable(Task):
    """A search can break its answers, and save what broke."""

    def seeds(self, predictions: Predictions, labels: Labels | None) -> np.ndarray:
        """The images that have an answer worth breaking."""
        return predictions.finite

    def breakage(self, failure: Mutated, names: list[str]) -> Breakage:
        """What a run saves and shows of one failure."""
        expected, predicted = self.plain(failure.expected), self.plain(self.answers(failure.predictions)[0])
        return Breakage(expected, predicted, self.plain(failure.clean), self.fault_type(expected, predicted, names))

    def fault_type(self, expected: Answer, predicted: Answer, names: list[str]) -> str:
        return "beyond the tolerance"


class Selectable(Task):
    """`select` can rank its images."""

    # For `doubt`: how many mutants, at which share of a full mutation, and whether every other one is mirrored.
    weak_mutants: ClassVar[tuple[int, float, bool]] = (12, 0.2, False)

    def doubt(self, clean: Predictions, mutated: Sequence[Predictions]) -> np.ndarray:
        """How likely each answer is to be wrong, higher being likelier, from those on weak mutants."""
        answers = self.answers(clean)
        return np.asarray(1 - np.mean([self.margin(each, answers) for each in mutated], axis=0))

    def explain_doubt(self, doubt: float) -> str:
        return f"weak mutations move its output by {doubt:.2g} times the tolerance"

    def objections(self, predictions: Predictions, truth: np.ndarray, names: list[str]) -> tuple[np.ndarray, list[str]]:
        """How firmly the model contradicts each label, and why. From 0 down, that is no reason to doubt the label."""
        return -self.margin(predictions, truth), ["the model's answer is far from it"] * len(truth)


class Exportable(Task):
    @abstractmethod
    def export(self, form: str, picks: Sequence[Pick], answers: Iterable[Any], names: list[str]) -> dict[str, bytes]:
        """These images' answers as labels to correct: files by their paths in the run folder."""

    def require_label_studio(self, form: str) -> None:
        """For answers that no other format can hold."""
        if form != label_studio_tasks.FORM:
            raise SettingsError(f"--export {form} needs boxes, and this is the {self.kind} task. Use label-studio.")


class Trainable(Task):
    @abstractmethod
    def losses(self) -> Losses:
        """Importing them needs PyTorch."""


def able(task: Task, ability: Callable[..., A], purpose: str) -> A:
    """The task, as one with this ability."""
    if not isinstance(task, cast(type, ability)):
        raise SettingsError(f"{purpose} cannot serve the {task.kind} task. If the model has another, set --task.")
    return cast(A, task)


def counts_of(task: Task, predictions: Predictions) -> np.ndarray:
    return task.count(predictions) if isinstance(task, Counting) else np.zeros(0, int)


def finds_nothing(task: Task, counts: np.ndarray) -> Note | None:
    return task.finds_nothing(counts) if isinstance(task, Counting) else None


def distinct(task: Task, answers: np.ndarray) -> np.ndarray:
    return task.distinct(answers) if isinstance(task, Labelled) else np.zeros(0, int)
