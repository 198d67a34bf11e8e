"""Measures of embeddings."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrik

from dfonnx.measures.intervals import Estimate, bootstrap, drop_of, share_of
from dfonnx.measures.metric import Metric
from dfonnx.runs.result import Rate
from dfonnx.tasks.embedding.vectors import cosines, matches, nearest
from dfonnx.tasks.predictions import Predictions, as_rows
from dfonnx.tasks.task import Task

NEIGHBOURS = 10
FEWEST_FOR_OVERLAP = 2 * NEIGHBOURS  # among fewer images, any two models share many neighbours
PERCENTILE = 0.01


@dataclass(frozen=True)
class NeighbourAccuracy(Metric):
    """Leave-one-out. The only image of an identity can mislead the others, but is not scored itself.

    A row is an object that holds a vector and its identity, so that joining rows copies no vector.
    """

    def update(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        return as_rows(list(zip(predictions.rows, expected.tolist(), strict=True)))

    def compute(self, rows: np.ndarray) -> float | None:
        hits, scored = _matches(rows)
        return float(hits[scored].mean()) if scored.any() else None

    def estimate(self, rows: np.ndarray, digests: np.ndarray) -> Estimate | None:
        hits, scored = _matches(rows)
        return share_of(hits[scored], digests[scored]) if scored.any() else None

    def drop(self, before: np.ndarray, after: np.ndarray, digests: np.ndarray) -> Estimate | None:
        (old, scored), (new, _) = _matches(before), _matches(after)
        return drop_of(old[scored], new[scored], digests[scored]) if scored.any() else None


def low_cosine(task: Task, mine: np.ndarray, theirs: np.ndarray, digests: np.ndarray) -> Estimate:
    """The first percentile of each image's cosine between two models. Order statistics give its interval."""
    values = cosines(mine, theirs)
    value = float(np.quantile(values, PERCENTILE))
    distinct = np.sort(values[np.unique(digests, return_index=True)[1]])

    def interval_at(size: float) -> tuple[float, float]:
        count = round(size)
        low, high = (_binomial_quantile(chance, count) for chance in (0.025, 0.975))
        # Under 368 images, even the lowest of them may well lie above the true percentile.
        lower = distinct[(low - 1) * len(distinct) // count] if low else -1.0
        upper = distinct[high * len(distinct) // count] if high < count else 1.0
        return min(float(lower), value), max(float(upper), value)

    return Estimate(Rate(value, *interval_at(len(distinct)), len(distinct)), interval_at)


def neighbour_overlap(task: Task, mine: np.ndarray, theirs: np.ndarray, digests: np.ndarray) -> Estimate | None:
    """The mean share of an image's nearest neighbours that two models have in common."""
    # Copies are each other's neighbours under any model.
    rows = np.sort(np.unique(digests, return_index=True)[1])
    if len(rows) < FEWEST_FOR_OVERLAP:
        return None
    own, other = nearest(mine[rows], NEIGHBOURS), nearest(theirs[rows], NEIGHBOURS)
    shares = ((own[:, :, None] == other[:, None]).any(axis=2) & (own >= 0)).mean(axis=1)
    return bootstrap(lambda weights: float(np.average(shares, weights=weights)), digests[rows])


def _matches(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not len(rows):
        return np.zeros(0, bool), np.zeros(0, bool)
    vectors, identities = zip(*rows, strict=True)
    return matches(np.stack(vectors), np.array(identities))


def _binomial_quantile(chance: float, count: int) -> int:
    """Of how many among `count` images lie under the true percentile."""
    return 0 if (1 - PERCENTILE) ** count >= chance else math.ceil(bdtrik(chance, count, PERCENTILE))
