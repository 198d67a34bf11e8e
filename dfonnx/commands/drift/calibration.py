"""From a classifier's probabilities to the chance that an answer is right."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy
from scipy.special import log_softmax, softmax

MOST_CLASSES = 20  # with more, a few hundred images say too little about the share of each
BALANCED = 2.5  # the most by which one class may outnumber another
COLDEST, HOTTEST = 0.1, 20.0
ROUNDS = 50


@dataclass(frozen=True)
class Calibration:
    temperature: float
    shares: np.ndarray  # of the classes in the reference
    prior: np.ndarray  # the class mix for which the model's own probabilities hold
    mix: np.ndarray  # the classes' shares in the data
    trust: np.ndarray  # 1, but less for a class that the model gives wrongly far more often than its confidence says

    @classmethod
    def fit(cls, probabilities: np.ndarray, truth: np.ndarray) -> Calibration:
        """At the temperature at which mean confidence equals accuracy. `truth` is -1 where there is no label."""
        logs, labels, count = _logs(probabilities[truth >= 0]), truth[truth >= 0], probabilities.shape[1]
        right, temperature = logs.argmax(axis=1) == labels, _temperature(logs, labels, np.zeros(count))
        shares = prior = np.maximum(softmax(_logs(probabilities) / temperature, axis=1).mean(axis=0), 1e-6)
        counts = np.bincount(labels, minlength=count) + 0.5
        if count <= MOST_CLASSES and len(labels) and counts.max() > BALANCED * counts.min():
            # The model may have been trained on another mix than the reference has.
            shares = counts / counts.sum()
            prior = _prior(logs / temperature, labels, shares)
            temperature = _temperature(logs, labels, np.log(shares / prior))
        fitted = cls(temperature, shares, prior, shares, np.ones(count))
        return replace(fitted, trust=_trust(fitted.chances(probabilities[truth >= 0]), logs.argmax(axis=1), right))

    def chances(self, probabilities: np.ndarray) -> np.ndarray:
        """[image, class]."""
        return np.asarray(softmax(_logs(probabilities) / self.temperature + np.log(self.mix / self.prior), axis=1))

    def for_pool(self, probabilities: np.ndarray) -> Calibration:
        """With the class mix that makes these outputs likeliest (Saerens and others, 2002)."""
        if len(self.shares) > MOST_CLASSES:
            return self
        fitted = replace(self, mix=self.prior)
        for _ in range(ROUNDS):
            fitted = replace(self, mix=fitted.chances(probabilities).mean(axis=0) + 1e-9)
        return fitted


def apart(first: np.ndarray, second: np.ndarray) -> float:
    """The share of the images that would have to change class to turn one mix into the other."""
    return float(np.abs(first - second).sum() / 2)


def _temperature(logs: np.ndarray, labels: np.ndarray, biases: np.ndarray) -> float:
    if not len(logs):
        return 1.0
    rows, answers = np.arange(len(logs)), logs.argmax(axis=1)
    accuracy = ((answers == labels).sum() + 0.5) / (len(logs) + 1)

    def excess(temperature: float) -> float:
        return float(softmax(logs / temperature + biases, axis=1)[rows, answers].mean() - accuracy)

    if excess(COLDEST) * excess(HOTTEST) < 0:
        return float(scipy.optimize.brentq(excess, COLDEST, HOTTEST))
    return min((1.0, COLDEST, HOTTEST), key=lambda each: round(abs(excess(each)), 2))


def _prior(logits: np.ndarray, labels: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The mix that, once exchanged for the reference's `shares`, makes its labels likeliest. Even, if in doubt."""
    wanted = np.eye(len(shares))[labels]

    def loss(log_prior: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(logits + np.log(shares) - log_prior, axis=1)
        return log_prior @ log_prior - (logs * wanted).sum(), 2 * log_prior + (wanted - np.exp(logs)).sum(axis=0)

    return np.asarray(softmax(scipy.optimize.minimize(loss, np.zeros(len(shares)), jac=True, method="L-BFGS-B").x))


def _trust(chances: np.ndarray, answers: np.ndarray, right: np.ndarray) -> np.ndarray:
    """One temperature cannot say that two classes have changed places, or that one is always wrong."""
    trust = np.ones(chances.shape[1])
    for number in np.unique(answers):
        hits, promised = right[answers == number], chances[answers == number, number].mean()
        if scipy.stats.binom.cdf(hits.sum(), len(hits), promised) < 1e-4:
            trust[number] = hits.mean() / promised
    return trust


def _logs(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities.astype(np.float64), 1e-37))
