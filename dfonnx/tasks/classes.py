"""Tasks whose answers are classes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from dfonnx.tasks.task import Answer, finite

_TINY = 1e-30
# Healthy classifiers' logits differ between images by one to ten times their own size, and by under a quarter of it
# when they are fed 1/255 of what they expect.
FLAT = 0.35


def _as_logits(outputs: np.ndarray, scores: str) -> np.ndarray:
    values = np.where(np.isfinite(outputs), outputs, 0).astype(np.float64)
    return np.log(np.maximum(values, _TINY)) if scores == "probabilities" else values


def _hardly_move(logits: np.ndarray) -> bool:
    middle = np.median(logits, axis=0)
    return bool(np.linalg.norm(logits - middle, axis=1).max() <= FLAT * np.linalg.norm(middle))


@dataclass(frozen=True)
class Classification:
    """One class of several. An output that is not finite answers -1."""

    classes: int
    scores: str  # logits or probabilities
    kind: str = "classification"

    def answers(self, outputs: np.ndarray) -> np.ndarray:
        return np.where(finite(outputs), outputs.argmax(axis=1), -1)

    def margin(self, outputs: np.ndarray, expected: np.ndarray) -> np.ndarray:
        logits, rows = _as_logits(outputs, self.scores), np.arange(len(outputs))
        own = logits[rows, expected]
        logits[rows, expected] = -np.inf
        return np.where(finite(outputs) & (expected >= 0), own - logits.max(axis=1), -np.inf)

    def correct(self, outputs: np.ndarray, expected: np.ndarray) -> np.ndarray:
        return (self.answers(outputs) == expected) & finite(outputs)

    def is_flat(self, outputs: np.ndarray) -> bool:
        logits = _as_logits(outputs, self.scores)
        return _hardly_move(logits - logits.mean(axis=1, keepdims=True))

    def plain(self, answer: Any) -> Answer:
        return int(answer) if answer >= 0 else None

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        logits = _as_logits(outputs, self.scores)
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    def confidence(self, outputs: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """The probability given to the expected answer."""
        return self.probabilities(outputs)[np.arange(len(outputs)), expected] * finite(outputs)


@dataclass(frozen=True)
class Thresholds:
    """A yes or a no for each column. A binary model's answer is one 0 or 1, also if it has two softmax columns."""

    kind: str  # binary or multilabel
    thresholds: tuple[float, ...]
    scores: str

    @property
    def classes(self) -> int:
        return 2 if self.kind == "binary" else len(self.thresholds)

    def distances(self, outputs: np.ndarray) -> np.ndarray:
        """Each score's log-odds above its threshold."""
        logits, limits = _as_logits(outputs, self.scores), np.array(self.thresholds)
        if self.kind == "binary" and outputs.shape[1] == 2:
            logits = logits[:, 1:] - logits[:, :1]
        elif self.scores == "probabilities":
            logits -= _as_logits(1 - outputs.astype(np.float64), self.scores)
        return logits - (np.log(limits) - np.log(1 - limits))

    def answers(self, outputs: np.ndarray) -> np.ndarray:
        says = np.where(finite(outputs)[:, None], self.distances(outputs) >= 0, -1).astype(np.int8)
        return says[:, 0].astype(int) if self.kind == "binary" else says

    def margin(self, outputs: np.ndarray, expected: np.ndarray) -> np.ndarray:
        wanted = expected.reshape(len(outputs), -1)
        worst = (self.distances(outputs) * (2.0 * wanted - 1)).min(axis=1)
        return np.where(finite(outputs) & (wanted[:, 0] >= 0), worst, -np.inf)

    def correct(self, outputs: np.ndarray, expected: np.ndarray) -> np.ndarray:
        return (self.answers(outputs) == expected).reshape(len(outputs), -1).all(axis=1) & finite(outputs)

    def is_flat(self, outputs: np.ndarray) -> bool:
        distances = self.distances(outputs)
        # A lone logit near its threshold has no size to compare with.
        return _hardly_move(distances) or bool(np.ptp(distances, axis=0).max() < 0.1)

    def plain(self, answer: Any) -> Answer:
        if np.min(answer) < 0:
            return None
        return int(answer) if self.kind == "binary" else np.flatnonzero(answer).tolist()

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """No and yes for the score that is nearest its threshold, shifted so that the threshold lies at one half."""
        distances = self.distances(outputs)
        nearest = distances[np.arange(len(outputs)), np.abs(distances).argmin(axis=1)]
        return np.stack([_sigmoid(-nearest), _sigmoid(nearest)], axis=1)

    def confidence(self, outputs: np.ndarray, expected: np.ndarray) -> np.ndarray:
        return _sigmoid(self.margin(outputs, expected))


def _sigmoid(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(-np.logaddexp(0, -values)))


Classifier = Classification | Thresholds
