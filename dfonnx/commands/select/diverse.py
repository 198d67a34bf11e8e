"""Spending a budget on different kinds of fault."""

import heapq

import numpy as np

from dfonnx.commands.select.pool import Ranking
from dfonnx.study.neighbours import directions, nearest

SHORTLIST = 10  # times the budget
ALTERNATIVES = 9
SOFTENING = 1.5  # a wrong model's probabilities for the other classes are too sharp
NOVELTY = 1000.0  # what a new fault type is worth, in faults
KEPT = 0.7  # the share of the budget that follows the ranking, so that the hunt for new types cannot cost more
CAUTION = 0.6  # the chances are rough, so a type counts as seen more slowly than they say
DUPLICATE = 0.995  # the cosine from which two inputs are the same picture


def diversify(ranking: Ranking, order: np.ndarray, budget: int) -> np.ndarray:
    """The best rows less their near-duplicates, then those likeliest to show a new (true, predicted) pair."""
    rows, traces = order[: SHORTLIST * budget], ranking.traces
    # Scores of different methods share no scale, so without a fitted probability the rank stands in for one.
    risk = 0.8 / (1 + (np.arange(len(rows)) / budget) ** 2)
    risk = risk if ranking.error_probability is None else ranking.error_probability[rows]
    kinds: np.ndarray = np.zeros((len(rows), 1), int)
    chances = np.zeros((len(rows), 1))
    if traces.probabilities.values.size:
        values, classes = traces.probabilities.values[rows], traces.probabilities.classes[rows]
        weights = (values + 1e-30) ** (1 / SOFTENING)
        weights[np.arange(len(rows)), values.argmax(axis=1)] = 0
        others = np.argsort(-weights, axis=1)[:, :ALTERNATIVES]
        chances = risk[:, None] * np.take_along_axis(weights, others, axis=1) / weights.sum(axis=1, keepdims=True)
        pairs = traces.groups[rows, None] * (int(classes.max()) + 1) + np.take_along_axis(classes, others, axis=1)
        kinds = np.unique(pairs, return_inverse=True)[1].reshape(others.shape)
    points = directions(traces.features)[rows] if traces.features.size else np.zeros((len(rows), 1), np.float32)
    near = nearest(points, 10)
    twins = [close[points[close] @ point > DUPLICATE] for point, close in zip(points, near, strict=True)]
    unseen, taken, shadowed = np.ones(kinds.max() + 1), np.zeros(len(rows), bool), np.zeros(len(rows), bool)

    picks: list[int] = []

    def repeats(at: int) -> bool:
        return bool(shadowed[at] or taken[twins[at]].any())

    def value(at: int) -> float:
        return float(risk[at] + NOVELTY * chances[at] @ unseen[kinds[at]]) * (0.05 if repeats(at) else 1)

    def take(at: int) -> None:
        picks.append(at)
        taken[at] = shadowed[twins[at]] = True
        unseen[kinds[at]] *= 1 - CAUTION * chances[at]

    for at in range(len(rows)):
        if len(picks) < KEPT * budget and not repeats(at):
            take(at)
    heap = sorted((-value(at), at) for at in np.flatnonzero(~taken).tolist())
    while len(picks) < budget:
        _, at = heapq.heappop(heap)
        if heap and (entry := (-value(at), at)) > heap[0]:
            heapq.heappush(heap, entry)
        else:
            take(at)
    return rows[picks]
