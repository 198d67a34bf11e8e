"""From a classifier's probabilities to the chance that an answer is right."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax
from scipy.stats import binom

MOST_CLASSES = 20  # with more, a few hundred images say too little about the share of each
TEMPERATURES = (0.1, 20.0)
ROUNDS = 50


@dataclass(frozen=True)
class Calibration:
    temperature: float
    shares: np.ndarray  # of the classes in the reference, as the model sees them
    weights: np.ndarray  # how much commoner each class is in the data
    trust: np.ndarray  # 1, but less for a class that the model gives wrongly far more often than its confidence says

    @classmethod
    def fit(cls, probabilities: np.ndarray, right: np.ndarray) -> Calibration:
        """At the temperature at which mean confidence equals accuracy. `right` is -1 where there is no label."""
        logs, temperature = _logs(probabilities[right >= 0]), 1.0
        if len(logs):
            accuracy = ((right > 0).sum() + 0.5) / (len(logs) + 1)

            def excess(temperature: float) -> float:
                return float(softmax(logs / temperature, axis=1).max(axis=1).mean() - accuracy)

            low, high = TEMPERATURES
            temperature = low if excess(low) <= 0 else high if excess(high) >= 0 else brentq(excess, low, high)
        chances = softmax(_logs(probabilities) / temperature, axis=1)
        shares, trust = np.maximum(chances.mean(axis=0), 1e-6), _trust(chances[right >= 0], right[right >= 0])
        return cls(float(temperature), shares, np.ones(len(shares)), trust)

    @property
    def mix(self) -> np.ndarray:
        """The classes' shares in the data."""
        return np.asarray(self.shares * self.weights)

    def chances(self, probabilities: np.ndarray) -> np.ndarray:
        """[image, class]."""
        weighted = softmax(_logs(probabilities) / self.temperature, axis=1) * self.weights
        return np.asarray(weighted / weighted.sum(axis=1, keepdims=True))

    def for_pool(self, probabilities: np.ndarray) -> Calibration:
        """With the class mix that makes these outputs likeliest (Saerens and others, 2002)."""
        fitted = replace(self, weights=np.ones(len(self.shares)))
        for _ in range(ROUNDS if len(self.shares) <= MOST_CLASSES else 0):
            fitted = replace(self, weights=(fitted.chances(probabilities).mean(axis=0) + 1e-9) / self.shares)
        return fitted


def apart(first: np.ndarray, second: np.ndarray) -> float:
    """The share of the images that would have to change class to turn one mix into the other."""
    return float(np.abs(first - second).sum() / 2)


def _trust(chances: np.ndarray, right: np.ndarray) -> np.ndarray:
    """One temperature cannot say that two classes have changed places, or that one is always wrong."""
    answers, trust = chances.argmax(axis=1), np.ones(chances.shape[1])
    for number in np.unique(answers):
        hits, promised = right[answers == number], chances[answers == number, number].mean()
        if binom.cdf(hits.sum(), len(hits), promised) < 1e-4:
            trust[number] = hits.mean() / promised
    return trust


def _logs(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities.astype(np.float64), 1e-37))
