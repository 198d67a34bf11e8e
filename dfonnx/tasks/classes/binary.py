"""One yes or no, from one score or from a softmax over two."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from dfonnx.errors import SettingsError
from dfonnx.tasks.classes.thresholds import Thresholded, thresholds_for
from dfonnx.tasks.clues import Clues
from dfonnx.tasks.predictions import Predictions


@dataclass(frozen=True)
class Binary(Thresholded):
    kind: ClassVar[str] = "binary"
    looks: ClassVar[str] = "is one score for a yes or a no"
    exclusive: ClassVar[bool] = True

    @classmethod
    def guess(cls, clues: Clues) -> str | None:
        output, settings = clues.likely_scores, clues.settings
        if output is None or output.size > 1 or not output.floating:
            return None
        if not (clues.are_sigmoids(output) or settings.threshold or (clues.labels.yes_no and not settings.tolerance)):
            return None
        return ""

    @classmethod
    def build(cls, clues: Clues) -> Self:
        output = clues.require_scores(cls.kind)
        if output.size > 2:
            raise SettingsError(
                f"A binary task has one or two scores, not {output.size}. Use --task multilabel or classification."
            )
        return cls((output,), clues.are_probabilities(output), thresholds_for(clues, 1))

    @property
    def class_count(self) -> int:
        return 2

    def positives(self, names: list[str]) -> range:
        """Class 1 is the one to find, unless both have names, whose order says nothing of that."""
        return range(2) if names and not all(name.isdecimal() for name in names) else range(1, 2)

    def answers(self, predictions: Predictions) -> np.ndarray:
        return self.decisions(predictions)[:, 0].astype(int)
