"""One yes or no, from one score or from a softmax over two."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from dfonnx.errors import SettingsError
from dfonnx.tasks.clues import Clues
from dfonnx.tasks.predictions import Predictions
from dfonnx.tasks.thresholds import Thresholded, thresholds_for


@dataclass(frozen=True)
class Binary(Thresholded):
    kind: ClassVar[str] = "binary"
    exclusive: ClassVar[bool] = True

    @classmethod
    def guess(cls, clues: Clues) -> str | None:
        output, settings = clues.likely_scores, clues.settings
        if output is None or output.size > 1 or not output.floating:
            return None
        if not (clues.are_sigmoids(output) or settings.threshold or (clues.yes_no_labels and not settings.tolerance)):
            return None
        form = "probability" if clues.are_probabilities(output) else "logit"
        return f"The single output is taken as the {form} of a binary task. Change that with --task regression."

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

    @property
    def positives(self) -> range:
        return range(1, 2)

    def answers(self, predictions: Predictions) -> np.ndarray:
        return self.decisions(predictions)[:, 0].astype(int)
