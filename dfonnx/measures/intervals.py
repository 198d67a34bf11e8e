"""95% intervals: by formula for rates, and by drawing the images again for anything else."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import betaincinv

from dfonnx.runs.result import Rate

Z = 1.959964
MOST_NEEDED = 10**7

DRAWS = 400
# A metric in which each image counts as often as its weight says, or None where that leaves nothing to measure.
Weighted = Callable[[np.ndarray], float | None]


def rate(hits: np.ndarray, digests: np.ndarray | None = None) -> Rate:
    """The share of true values, with Wilson's interval. Rows with equal `digests` are copies of one image."""
    share, (distinct, size) = float(np.mean(hits)), _sizes(len(hits), digests)
    return Rate(share, *wilson(share, size), distinct)


def wilson(share: float, size: float) -> tuple[float, float]:
    centre = (share + Z**2 / (2 * size)) / (1 + Z**2 / size)
    half = Z * math.sqrt(share * (1 - share) / size + Z**2 / (4 * size**2)) / (1 + Z**2 / size)
    return centre - half if share > 0 else 0.0, centre + half if share < 1 else 1.0


def exact(share: float, size: float) -> tuple[float, float]:
    """Clopper and Pearson's interval. Wilson's misses the truth too often near 0 and 1 for a verdict to rest on it."""
    hits, misses = share * size, (1 - share) * size
    low = betaincinv(hits, misses + 1, 0.025) if share > 0 else 0
    return float(low), float(betaincinv(hits + 1, misses, 0.975) if share < 1 else 1)


def cautious_drop(lost: float, gained: float, size: float) -> tuple[float, float]:
    """Bonett and Price's interval, widened to the exact one where nearly all changes go one way."""
    low, high = bonett_price(lost, gained, size)
    return min(low, lost - exact(gained, size)[1]), max(high, exact(lost, size)[1] - gained)


def paired_drop(before: np.ndarray, after: np.ndarray, digests: np.ndarray | None = None) -> Rate:
    """How much a share fell between two results for the same inputs, with Bonett and Price's interval."""
    lost, gained, (distinct, size) = (before & ~after).sum(), (after & ~before).sum(), _sizes(len(before), digests)
    ends = bonett_price(lost / len(before), gained / len(before), size)
    return Rate(float((lost - gained) / len(before)), *ends, distinct)


def bonett_price(lost: float, gained: float, size: float) -> tuple[float, float]:
    down, up = (lost * size + 1) / (size + 2), (gained * size + 1) / (size + 2)
    half = Z * math.sqrt((down + up - (down - up) ** 2) / (size + 2))
    return float(max(down - up - half, -1)), float(min(down - up + half, 1))


def needed(interval: Callable[[float], tuple[float, float]], limit: float, count: int) -> int | None:
    """About how many inputs with the same shares give an interval without the limit, if any likely number does."""
    size = float(count)
    while size < MOST_NEEDED:
        size *= 1.03
        low, high = interval(size)
        if not low <= limit <= high:
            step = 10 ** max(0, math.floor(math.log10(size)) - 1)
            return int(math.ceil(size / step) * step)
    return None


def _sizes(count: int, digests: np.ndarray | None) -> tuple[int, float]:
    """How many images are distinct, and how many independent ones they are worth (Kish's effective size)."""
    if digests is None:
        return count, count
    copies = np.unique(digests, return_counts=True)[1].astype(float)
    return len(copies), float(copies.sum() ** 2 / np.square(copies).sum())


def bootstrap(metric: Weighted, digests: np.ndarray, lowest: float = 0.0, highest: float = 1.0) -> Estimate | None:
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
        return max(float(value + under * factor), lowest), min(float(value + over * factor), highest)

    def cautious(size: float) -> tuple[float, float]:
        """Draws cannot show a mistake that no image has, so one image's worth is always allowed for."""
        (low, high), worth = interval_at(size), (1 if highest == 1 else abs(value)) / size
        return max(min(low, value - worth), lowest), min(max(high, value + worth), highest)

    return Estimate(Rate(value, *interval_at(count), count), cautious)


def paired_bootstrap(before: Weighted, after: Weighted, digests: np.ndarray, most: float = 1.0) -> Estimate | None:
    """How much a metric fell. Both results get the same draws, so what they share cancels."""

    def drop(weights: np.ndarray) -> float | None:
        old, new = before(weights), after(weights)
        return None if old is None or new is None else old - new

    return bootstrap(drop, digests, -most, most)


@dataclass(frozen=True)
class Estimate:
    rate: Rate
    interval_at: Callable[[float], tuple[float, float]]  # for any number of such images. A pass rests on this one


def share_of(hits: np.ndarray, digests: np.ndarray) -> Estimate:
    share = rate(hits, digests)
    return Estimate(share, partial(exact, share.value))


def drop_of(before: np.ndarray, after: np.ndarray, digests: np.ndarray) -> Estimate:
    lost, gained = (before & ~after).mean(), (after & ~before).mean()
    return Estimate(paired_drop(before, after, digests), partial(cautious_drop, lost, gained))
