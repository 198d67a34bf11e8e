"""A line of text, from class scores at each step along the image: by CTC, or with one character a step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import log_softmax

from dfonnx import notes
from dfonnx.data.dataset import Dataset
from dfonnx.data.labels.matching import Labels
from dfonnx.errors import DataError, SettingsError, some
from dfonnx.files import read_text
from dfonnx.geometry import Geometry
from dfonnx.notes import Note
from dfonnx.runs.result import Answer
from dfonnx.tasks import misfit
from dfonnx.tasks.abilities import Figures, Fuzzable, Labelled, Selectable, Settling
from dfonnx.tasks.clues import Clues, Output
from dfonnx.tasks.predictions import TINY, Predictions, Scores, as_rows
from dfonnx.tasks.task import Task

FEWEST_CLASSES = 10
UNNAMED = 0xF0000  # without an alphabet, a class is the private character this far up
SAMPLE = 16


@dataclass(frozen=True)
class Text(Labelled, Settling, Fuzzable, Selectable):
    """An answer is a string, or None for NaN."""

    kind: ClassVar[str] = "text"
    looks: ClassVar[str] = "has class scores for each step along a line"
    options: ClassVar[tuple[str, ...]] = ("classes",)
    guessed: ClassVar[tuple[str, ...]] = ("blank",)
    leading: ClassVar[str] = "exact_match"
    relative: ClassVar[bool] = False
    may_crop: ClassVar[bool] = False
    sound_agreement: ClassVar[float] = 0.88
    usual_limits: ClassVar = {"agreement": (0.8, sound_agreement)}

    steps: int
    transposed: bool  # the classes come before the steps
    squashed: bool
    is_ctc: bool  # repeats are merged
    blank: int | None  # the class that stands for no character
    alphabet: tuple[str, ...]  # as it was given, with or without the blank

    @classmethod
    def guess(cls, clues: Clues) -> str | None:
        if len(clues.useful) > 1 or not (sides := _sides(output := clues.useful[0])):
            return None
        steps, classes = sides
        is_line = clues.size[1] >= 1.5 * clues.size[0] and steps <= clues.size[1] / 2 and clues.size[0] <= 128
        return "" if is_line and classes >= FEWEST_CLASSES and output.floating else None

    @classmethod
    def build(cls, clues: Clues) -> Self:
        output, alphabet = clues.useful[0], _alphabet(clues)
        if len(clues.useful) > 1 or not (sides := _sides(output)):
            raise SettingsError(f"A text task needs scores by step and class, not {some(clues.useful)}. Set --output.")
        (steps, classes), values = sides, np.nan_to_num(clues.values(output)).reshape(-1, *sides)
        sums = [
            np.allclose(each.sum(axis=axis), 1, atol=0.05)
            for axis in (1, 2)
            for each in (values, np.exp(values.clip(max=1)))
        ]
        fits = [0 <= side - len(alphabet) <= 2 for side in (steps, classes)]
        transposed = (any(sums[:2]) and not any(sums[2:])) or fits == [True, False]
        values, (steps, classes) = (
            (values.swapaxes(1, 2), (classes, steps)) if transposed else (values, (steps, classes))
        )
        if alphabet and not 0 <= classes - len(alphabet) <= 2:
            raise DataError(
                f"--classes has {len(alphabet)} characters, but the model has {classes} classes. Give one a line, with "
                "or without a line for the blank. A line may be a space."
            )
        is_ctc = clues.size[1] / steps <= clues.size[0] / 2  # a step is narrower than any character
        blank = _blank(values.argmax(axis=2), classes) if is_ctc or 0 < len(alphabet) < classes else None
        return cls(
            (output,),
            steps,
            transposed,
            bool(values.min() >= 0 and values.max() <= 1.05),
            is_ctc,
            blank,
            alphabet,
            usual_fit="letterbox-corner",
        )

    def settled(self, sample: Callable[[int], Predictions], data: Dataset) -> Self:
        if self.blank is None:
            return self
        scores = self._scores(sample(SAMPLE))
        return replace(self, blank=_blank(scores.argmax(axis=2), scores.shape[2]))

    def compares_with(self, other: Task) -> bool:
        return isinstance(other, Text) and self._classes == other._classes

    def decode(self, outputs: Mapping[str, np.ndarray], geometry: Geometry) -> Scores:
        return Scores.flat(outputs.values())

    def answers(self, predictions: Predictions) -> np.ndarray:
        characters, texts = self._characters, []
        for path, finite in zip(self._scores(predictions).argmax(axis=2), predictions.finite, strict=True):
            kept = path[np.diff(path, prepend=-1) != 0] if self.is_ctc else path
            texts.append("".join(characters[number] for number in kept).strip() if finite else None)
        return as_rows(texts)

    def margin(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        """For the right text, the smallest lead of any step's class. For another, minus its edits."""
        best = np.partition(self._logits(predictions), -2, axis=2)[..., -2:]
        rows = zip(self.answers(predictions), expected, np.diff(best).min(axis=(1, 2)), strict=True)
        return np.array(
            [-np.inf if None in (own, wanted) else -edits(own, wanted) or lead for own, wanted, lead in rows]
        )

    def gaps(self, mine: Predictions, other: Task, theirs: Predictions) -> np.ndarray:
        assert isinstance(other, Text)
        if self.steps != other.steps:
            return np.array(
                [[theirs.finite.sum()], [(~self.correct(mine, other.answers(theirs)) & theirs.finite).sum()]], float
            )
        own, wanted = np.exp(self._logits(mine))[theirs.finite], np.exp(other._logits(theirs))[theirs.finite]
        return np.array(
            [[np.square(wanted).sum()], [np.square(own - wanted).sum() if mine.finite[theirs.finite].all() else np.nan]]
        )

    def plain(self, answer: Any) -> Answer:
        return None if answer is None else {"text": answer}

    def revive(self, answers: Sequence[Answer]) -> np.ndarray:
        return as_rows([each.get("text") if isinstance(each, dict) else None for each in answers])

    @classmethod
    def name(cls, answer: Answer, names: list[str]) -> str:
        if not isinstance(answer, dict):
            return "NaN"
        return (
            '"' + "".join(f"[{ord(each) - UNNAMED}]" if ord(each) >= UNNAMED else each for each in answer["text"]) + '"'
        )

    def read_labels(self, data: Dataset, names: list[str], offset: int) -> tuple[Labels | None, list[str]]:
        if not isinstance(data.labels, list) or data.folders:
            return None, names
        known = np.array([text is not None and bool(self.alphabet) for text in data.labels])
        words = (
            f"The model's alphabet is unknown, so the labels of {data.name} are not read. Give it with --classes FILE."
        )
        return Labels(as_rows([text or "" for text in data.labels]), known, warning=words * (not self.alphabet)), names

    def seeds(self, predictions: Predictions, labels: Labels | None) -> np.ndarray:
        return predictions.finite & (
            True if labels is None else self.correct(predictions, labels.values) | ~labels.known
        )

    def merits(self, predictions: Predictions, truth: np.ndarray) -> np.ndarray:
        pairs = zip(self.answers(predictions), truth, strict=True)
        return np.array([max(1 - edits(own or "", wanted) / max(len(wanted), 1), 0) for own, wanted in pairs])

    def misfit(self, truth: np.ndarray, answers: np.ndarray, names: list[str], figures: Figures) -> Note | None:
        if (wrong := figures.values.get("cer", 0)) < 1 - misfit.CHANCE or len(truth) < misfit.FEWEST:
            return None
        words = f"{wrong:.0%} of the characters are wrong"
        return notes.fault(
            "chance_accuracy", wrong, 1 - misfit.CHANCE, words, "Check --classes, and the preprocessing."
        )

    def label_cells(self, answer: Answer) -> list[object]:
        return [answer["text"]] if isinstance(answer, dict) and self.alphabet else []

    def distinct(self, answers: np.ndarray) -> np.ndarray:
        return np.array(list(Counter(each for each in answers if each is not None).values()), int)

    def fault_type(self, expected: Answer, predicted: Answer, names: list[str]) -> str:
        if not (isinstance(expected, dict) and isinstance(predicted, dict)):
            return "NaN"
        more = len(predicted["text"]) - len(expected["text"])
        return "characters added" if more > 0 else "characters lost" if more else "characters changed"

    def doubt(self, clean: Predictions, mutated: Sequence[Predictions]) -> np.ndarray:
        flips = np.mean([~self.correct(each, self.answers(clean)) for each in mutated], axis=0)
        return np.asarray(flips + 1 - np.exp(self._logits(clean).max(axis=2).min(axis=1)))

    def explain_doubt(self, doubt: float) -> str:
        return f"a character is unsure, or changes under weak mutations (doubt {doubt:.2g})"

    def objections(self, predictions: Predictions, truth: np.ndarray, names: list[str]) -> tuple[np.ndarray, list[str]]:
        sureness = np.exp(self._logits(predictions).max(axis=2).min(axis=1))
        return sureness, [f"the model is at least {each:.0%} sure of each character" for each in sureness]

    @property
    def _classes(self) -> int:
        return self.outputs[0].size // self.steps

    @cached_property
    def _characters(self) -> list[str]:
        """PaddleOCR adds a space to its lists, so two classes may be missing."""
        characters = list(self.alphabet) or [chr(UNNAMED + number) for number in range(self._classes)]
        characters += [" "] * (self._classes - len(characters) - 1)
        if self.blank is not None:
            characters[self.blank : self.blank + (len(characters) == self._classes)] = [""]
        return characters

    def _scores(self, predictions: Predictions) -> np.ndarray:
        """[image, step, class]"""
        rows = np.nan_to_num(predictions.rows)
        return (
            rows.reshape(-1, self._classes, self.steps).swapaxes(1, 2)
            if self.transposed
            else rows.reshape(-1, self.steps, self._classes)
        )

    def _logits(self, predictions: Predictions) -> np.ndarray:
        scores = self._scores(predictions)
        return np.asarray(np.log(np.maximum(scores, TINY)) if self.squashed else log_softmax(scores, axis=2))


def edits(first: str, second: str) -> int:
    from rapidfuzz.distance import Levenshtein

    return Levenshtein.distance(first, second)


def _sides(output: Output) -> tuple[int, ...]:
    sides = tuple(side for side in output.shape if side > 1)
    return sides if len(sides) == 2 and not output.ragged else ()


def _blank(paths: np.ndarray, classes: int) -> int:
    """It is the first class or the last, and far commoner than any character."""
    return classes - 1 if (paths == classes - 1).sum() > (paths == 0).sum() else 0


def _alphabet(clues: Clues) -> tuple[str, ...]:
    """A line is not trimmed, because it may be a space. A lone line holds all the characters."""
    given = clues.settings.classes
    if given is not None and not isinstance(given, PathLike):
        return tuple(map(str, given))
    text = read_text(Path(given)) if given else clues.metadata.get("character", "")
    lines = [line.strip() or line[:1] for line in text.rstrip("\n").split("\n")]
    return tuple(lines if len(lines) > 1 else text.rstrip("\n"))
