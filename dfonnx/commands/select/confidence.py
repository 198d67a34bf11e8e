"""Selectors that read the model's class probabilities, and the random one that they must beat."""

from collections.abc import Callable

import numpy as np

from dfonnx.commands.select.pool import Pool, Ranking
from dfonnx.mutations import keyed
from dfonnx.study.neighbours import directions, nearest
from dfonnx.study.probabilities import Probabilities
from dfonnx.study.profile import Traces

NEIGHBOURS = 10


def gini(profile: Pool) -> Ranking:
    return _by(profile, lambda probabilities: probabilities.impurity)


def margin(profile: Pool) -> Ranking:
    return _by(profile, lambda probabilities: 1 - np.diff(np.sort(probabilities.values, axis=1)[:, -2:])[:, 0])


def entropy(profile: Pool) -> Ranking:
    return _by(profile, lambda probabilities: probabilities.entropy)


def nns(profile: Pool) -> Ranking:
    """Nearest-neighbour smoothing (Bao and others): DeepGini of the mean of p and its neighbours' mean p."""
    traces = profile.tested
    near = nearest(directions(traces.features), NEIGHBOURS)
    return Ranking(traces, traces.probabilities.smoothed_impurity(near), _confidence(traces))


def _by(profile: Pool, score: Callable[[Probabilities], np.ndarray]) -> Ranking:
    traces = profile.trace(profile.study.data, features=profile.settings.diverse)
    return Ranking(traces, score(traces.probabilities), _confidence(traces))


def _confidence(traces: Traces) -> Callable[[int], str]:
    return lambda row: f"confidence {traces.probabilities.values[row].max():.0%}"


def at_random(profile: Pool) -> Ranking:
    traces = profile.trace(profile.study.data, features=profile.settings.diverse)
    return Ranking(traces, keyed.uniform(profile.settings.seed, "select", traces.index)[:, 0], lambda _: "random")
