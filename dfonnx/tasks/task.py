"""What every task offers. A new one needs the five abstract methods. abilities.py has what only some offer.

An *answer* is what the model says about one image, in the form that its label takes. Arrays of them have a row for
each image.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from dfonnx.data.labels.matching import Labels
from dfonnx.errors import DataError
from dfonnx.geometry import Geometry
from dfonnx.runs.result import Answer
from dfonnx.tasks.clues import Clues, Output
from dfonnx.tasks.predictions import Predictions


@dataclass(frozen=True)
class Task(ABC):
    kind: ClassVar[str]  # its name in options/techniques.py
    # The default mutations. Moving an image changes its right answer, unless the task moves the answer too.
    operators: ClassVar[str] = "photometric"
    options: ClassVar[tuple[str, ...]] = ()  # those of TASK_OPTIONS that it reads
    bulky: ClassVar[bool] = False  # its answers are too large to keep for every image, so they are computed again
    exclusive: ClassVar[bool] = False  # each image has one class, which is the largest of its `probabilities`
    draws: ClassVar[bool] = False  # it is `Drawn`
    by_position: ClassVar[bool] = True  # two models' outputs are compared one by one, in their order
    relative: ClassVar[bool] = True  # a saved failure's right answer is whatever the model says on its source
    # Its measures and `errors` judge each image by the others, so they need all of the data, and each image once.
    collective: ClassVar[bool] = False
    looks: ClassVar[str] = "fits it"  # why an output is taken for this task
    may_crop: ClassVar[bool] = True  # the middle of an image says what all of it does
    leading: ClassVar[str] = "accuracy"  # its main measure against labels, by its name in measures/table.py
    agrees_by: ClassVar[str] = "same_answers"  # the measure that takes a baseline's answers in the place of labels
    binding: ClassVar[tuple[str, ...]] = ()  # its fields that a baseline's task must share
    # Its fields that are read off the outputs. A candidate gets the baseline's, or its fault would excuse itself.
    guessed: ClassVar[tuple[str, ...]] = ()
    sound_agreement: ClassVar[float] = 0.96  # what a healthy quantized copy reaches
    # A gate's default limits against a baseline's answers. Each measure has its least value, and a healthy copy's.
    usual_limits: ClassVar[Mapping[str, tuple[float, float]]] = {"agreement": (0.9, 0.96)}

    outputs: tuple[Output, ...]  # those that it reads
    labelled_part: str = field(default="", kw_only=True)  # of its objects, such as masks, where the labels have it too
    usual_fit: str = field(default="stretch", kw_only=True)  # how such models are trained, which wins a tie on labels

    @classmethod
    def guess(cls, clues: Clues) -> str | None:
        """None if the model does not look like this task. Otherwise any doubt of that, with its remedy."""
        return None

    @classmethod
    @abstractmethod
    def build(cls, clues: Clues) -> Self: ...

    def settings(self) -> dict[str, Any]:
        """The values of its options, as a run records them."""
        return {}

    def compares_with(self, other: Task) -> bool:
        return [each.size for each in self.outputs] == [each.size for each in other.outputs]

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

    def gaps(self, mine: Predictions, other: Task, theirs: Predictions) -> np.ndarray:
        """[2, output]: the summed squares of the other's values, and of the difference from them."""
        own, wanted = (each.rows[theirs.finite].astype(np.float64) for each in (mine, theirs))
        squares = np.stack([np.square(wanted).sum(axis=0), np.square(own - wanted).sum(axis=0)])
        sizes = [output.size for output in self.outputs]
        starts = np.cumsum([0, *sizes[:-1]]) if sum(sizes) == squares[0].size else [0]
        return np.add.reduceat(squares.reshape(2, -1), starts, axis=1)

    @property
    def class_count(self) -> int:
        """How many class names it takes."""
        return 0

    def is_flat(self, predictions: Predictions) -> bool:
        """Whether these finite predictions are nearly one and the same."""
        rows = predictions.rows
        return bool(np.abs(rows - rows[0]).max() <= 1e-5 * np.abs(rows).max())

    @classmethod
    def name(cls, answer: Answer, names: list[str]) -> str:
        return "NaN" if answer is None else str(answer)


def changed(task: Task, after: Predictions, before: Predictions, labels: Labels | None = None) -> np.ndarray:
    return ~task.correct(after, task.expected(before, labels)) | ~before.finite


def for_baseline(task: Task) -> dict[str, Any]:
    """The options under which another model is judged as this one is."""
    return {"task": task.kind} | {name: task.settings()[name] for name in task.binding if name in task.options}


def require_same(task: Task, kind: str, run: Path) -> None:
    if kind != task.kind:
        raise DataError(f"{run} fuzzed the {kind} task, not {task.kind}. Set --task to match.")
