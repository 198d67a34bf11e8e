"""A whole task in one file: the model counts something, and its answer is the nearest whole number."""

from dataclasses import dataclass

import numpy as np

from dfonnx.data.labels.matching import number_labels
from dfonnx.tasks.abilities import Fuzzable, Labelled, Selectable
from dfonnx.tasks.predictions import Values


@dataclass(frozen=True)
class Counter(Labelled, Fuzzable, Selectable):
    kind = "counting"

    @classmethod
    def build(cls, clues):
        return cls(tuple(clues.useful))

    def decode(self, outputs, geometry):
        return Values.flat(outputs.values())

    def answers(self, predictions):
        return np.rint(predictions.rows)

    def margin(self, predictions, expected):
        return np.where(predictions.finite, 0.5 - np.abs(predictions.rows - expected)[:, 0], -np.inf)

    def plain(self, answer):
        return int(answer[0]) if np.isfinite(answer[0]) else None

    def read_labels(self, data, names, offset):
        return number_labels(data, 1), names
