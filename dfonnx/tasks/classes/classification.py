"""One class of several."""

from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from dfonnx.data.dataset import Dataset
from dfonnx.data.labels.matching import text_order
from dfonnx.errors import SettingsError
from dfonnx.graph.ultralytics import class_names
from dfonnx.tasks.classes.classifier import Classifier
from dfonnx.tasks.clues import Clues
from dfonnx.tasks.predictions import Predictions

FEW_CLASSES = 100
FEW_VALUES, SHORT_EMBEDDING = 4, 16
IMAGENET_CLASSES = (1000, 1001)


@dataclass(frozen=True)
class Classification(Classifier):
    kind: ClassVar[str] = "classification"
    looks: ClassVar[str] = "is one row of scores"
    exclusive: ClassVar[bool] = True
    options: ClassVar[tuple[str, ...]] = ("classes", "label_offset")

    @classmethod
    def guess(cls, clues: Clues) -> str | None:
        if (output := clues.likely_scores) is None:
            return None
        named = clues.config.get("id2label") or class_names(clues.metadata)
        is_named = clues.settings.classes or (isinstance(named, Sized) and len(named) == output.size)
        if output.operator == "LogSoftmax" or clues.are_probabilities(output) or is_named:
            return ""
        if FEW_VALUES < output.size < SHORT_EMBEDDING or output.size in IMAGENET_CLASSES:
            return ""
        other = "regression" if output.size <= FEW_VALUES else "embedding"
        return (
            f"The {output.size} numbers of '{output.name}' are taken as class scores, but nothing says so. "
            f"Set --task classification, or --task {other}."
        )

    @classmethod
    def build(cls, clues: Clues) -> Self:
        output = clues.require_scores(cls.kind)
        if output.size < 2:
            raise SettingsError("One column has no highest class. Use --task binary or --task regression.")
        if clues.settings.threshold:
            raise SettingsError(
                "--threshold does not apply to classification. Add --task binary, multilabel or embedding."
            )
        fit = "crop" if output.size in IMAGENET_CLASSES else "stretch"
        return cls((output,), clues.are_probabilities(output), usual_fit=fit)

    @property
    def class_count(self) -> int:
        return self.outputs[0].size

    def label_readings(self, data: Dataset, names: list[str]) -> Iterator[tuple[int, list[str]]]:
        yield from ((-1, []), (1, []))
        if not names and (classes := text_order(data, self.class_count)):
            yield 0, classes

    def answers(self, predictions: Predictions) -> np.ndarray:
        return np.where(predictions.finite, predictions.rows.argmax(axis=1), -1)

    def margin(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        logits, rows = self.logits(predictions.rows), np.arange(len(predictions))
        own = logits[rows, expected]
        logits[rows, expected] = -np.inf
        return np.where(predictions.finite & (expected >= 0), own - logits.max(axis=1), -np.inf)

    def levels(self, predictions: Predictions) -> np.ndarray:
        logits = self.logits(predictions.rows)
        return np.asarray(logits - logits.mean(axis=1, keepdims=True))

    def probabilities(self, predictions: Predictions) -> np.ndarray:
        logits = self.logits(predictions.rows)
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    def confidence(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        return np.asarray(self.probabilities(predictions)[np.arange(len(predictions)), expected] * predictions.finite)

    def mean_logs(self, mutated: Sequence[Predictions]) -> np.ndarray:
        if self.class_count > FEW_CLASSES:
            return super().mean_logs(mutated)
        return np.asarray(np.mean([np.log(self.probabilities(each) + 1e-12) for each in mutated], axis=0, dtype="f4"))

    def tied(self, predictions: Predictions) -> np.ndarray:
        return np.asarray(self.margin(predictions, self.answers(predictions)) == 0)
