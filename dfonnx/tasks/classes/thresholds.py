"""What the binary and multi-label tasks share: a yes or a no for each score."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy.special import expit, logit

from dfonnx.errors import SettingsError
from dfonnx.tasks.classes.classifier import Classifier
from dfonnx.tasks.clues import Clues
from dfonnx.tasks.predictions import Predictions

if TYPE_CHECKING:
    from torch import Tensor

    from dfonnx.tasks.losses import Contest, Losses


@dataclass(frozen=True)
class Thresholded(Classifier):
    options: ClassVar[tuple[str, ...]] = ("classes", "label_offset", "threshold")

    thresholds: tuple[float, ...]

    @property
    def _two_columns(self) -> bool:
        """One decision, given as a softmax over no and yes."""
        return self.outputs[0].size > len(self.thresholds)

    def settings(self) -> dict[str, Any]:
        return {"threshold": self.thresholds}

    def levels(self, predictions: Predictions) -> np.ndarray:
        """Each score's log-odds above its threshold."""
        logits, limits = self.logits(predictions.rows), np.array(self.thresholds)
        if self._two_columns:
            logits = logits[:, 1:] - logits[:, :1]
        elif self.squashed:
            logits -= self.logits(1 - predictions.rows.astype(np.float64))
        return np.asarray(logits - (np.log(limits) - np.log(1 - limits)))

    def decisions(self, predictions: Predictions) -> np.ndarray:
        return np.where(predictions.finite[:, None], self.levels(predictions) >= 0, -1).astype(np.int8)

    def margin(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        wanted = expected.reshape(len(predictions), len(self.thresholds))
        worst = (self.levels(predictions) * (2.0 * wanted - 1)).min(axis=1)
        return np.where(predictions.finite & (wanted[:, 0] >= 0), worst, -np.inf)

    def probabilities(self, predictions: Predictions) -> np.ndarray:
        """No and yes for the score that is nearest its threshold, shifted so that the threshold lies at one half."""
        levels = self.levels(predictions)
        nearest = levels[np.arange(len(predictions)), np.abs(levels).argmin(axis=1)]
        return np.stack([expit(-nearest), expit(nearest)], axis=1)

    def chances(self, predictions: Predictions) -> np.ndarray:
        odds = self.levels(predictions) + logit(self.thresholds)
        return np.asarray(expit(odds if self.several else odds * [-1, 1]))

    def confidence(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        return np.asarray(expit(self.margin(predictions, expected)))

    def shares(self, predictions: Predictions) -> np.ndarray:
        return np.asarray(np.tanh(self.levels(predictions) / 2))

    def is_flat(self, predictions: Predictions) -> bool:
        # A lone logit near its threshold has no size to compare with.
        return super().is_flat(predictions) or bool(np.ptp(self.levels(predictions), axis=0).max() < 0.1)

    def contest(self, outputs: Tensor, expected: np.ndarray) -> Contest:
        from dfonnx.tasks.losses import yes_or_no

        return yes_or_no(outputs, expected, self.squashed, self.thresholds)

    def losses(self) -> Losses:
        from dfonnx.tasks.losses import ClassLosses

        return ClassLosses(self.squashed, exclusive=self._two_columns)


def thresholds_for(clues: Clues, count: int) -> tuple[float, ...]:
    given = tuple(clues.settings.threshold or [0.5])
    if len(given) not in (1, count):
        raise SettingsError(f"--threshold has {len(given)} values, but the model needs one, or {count}.")
    return given * (count // len(given))
