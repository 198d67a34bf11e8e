"""95% intervals for metrics that are no mean over images, by drawing the images again."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from dfonnx.results.base import Rate
from dfonnx.tasks.metrics.metric import Estimate

DRAWS = 400
# A metric in which each image counts as often as its weight says, or None where that leaves nothing to measure.
Weighted = Callable[[np.ndarray], float | None]


def bootstrap(metric: Weighted, digests: np.ndarray, lowest: float = 0.0) -> Estimate | None:
    """Copies of an image are drawn together, so they do not narrow the interval."""
    value = metric(np.ones(len(digests)))
    if value is None:
        return None
    distinct, groups = np.unique(digests, return_inverse=True)
    count, chance = len(distinct), np.random.default_rng(0)
    drawn = (metric(np.bincount(chance.integers(0, count, count), minlength=count)[groups] * 1.0) for _ in range(DRAWS))
    values = np.array([each for each in drawn if each is not None] or [value])
    # A draw misses a third of the images, and with them rare classes, which shifts AP. Only its spread is used.
    under, over = np.quantile(values, [0.025, 0.975]) - np.median(values)
    under, over = (-1.0, 1.0) if count < 2 else (under, over)

    def interval_at(size: float) -> tuple[float, float]:
        factor = math.sqrt(count / size)
        return max(float(value + under * factor), lowest), min(float(value + over * factor), 1.0)

    def cautious(size: float) -> tuple[float, float]:
        """Draws cannot show a mistake that no image has, so one image's worth is always allowed for."""
        low, high = interval_at(size)
        return max(min(low, value - 1 / size), lowest), min(max(high, value + 1 / size), 1.0)

    return Estimate(Rate(value, *interval_at(count), count), cautious)


def paired_bootstrap(before: Weighted, after: Weighted, digests: np.ndarray) -> Estimate | None:
    """How much a metric fell. Both results get the same draws, so what they share cancels."""

    def drop(weights: np.ndarray) -> float | None:
        old, new = before(weights), after(weights)
        return None if old is None or new is None else old - new

    return bootstrap(drop, digests, lowest=-1.0)
