"""Selectors that read the model's class probabilities."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.special import entr

from dfonnx.analyses.covering.profile import Traces
from dfonnx.analyses.neighbours import directions, nearest
from dfonnx.analyses.selection.ranking import Pool, Ranking

NEIGHBOURS = 10


def gini(profile: Pool) -> Ranking:
    return _by(profile, impurity)


def margin(profile: Pool) -> Ranking:
    return _by(profile, lambda probabilities: 1 - np.diff(np.sort(probabilities, axis=1)[:, -2:])[:, 0])


def entropy(profile: Pool) -> Ranking:
    return _by(profile, lambda probabilities: entr(probabilities).sum(axis=1))


def nns(profile: Pool) -> Ranking:
    """Nearest-neighbour smoothing (Bao and others): DeepGini of the mean of p and its neighbours' mean p."""
    traces = profile.tested
    smoothed, near = traces.probabilities / 2, nearest(directions(traces.features), NEIGHBOURS)
    for column in near.T:
        smoothed += traces.probabilities[column] / (2 * near.shape[1])
    return Ranking(traces, impurity(smoothed), _confidence(traces))


def impurity(probabilities: np.ndarray) -> np.ndarray:
    return np.asarray(1 - np.einsum("ij,ij->i", probabilities, probabilities))


def _by(profile: Pool, score: Callable[[np.ndarray], np.ndarray]) -> Ranking:
    traces = profile.trace(profile.study.data, features=profile.settings.diverse)
    return Ranking(traces, score(traces.probabilities), _confidence(traces))


def _confidence(traces: Traces) -> Callable[[int], str]:
    return lambda row: f"confidence {traces.probabilities[row].max():.0%}"
