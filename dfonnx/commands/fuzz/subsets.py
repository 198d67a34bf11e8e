"""Which subset of a failure's operators to try next.

A Gaussian process over the subsets learns from each trial what every operator, and every pair, takes from the margin.
That finds smaller sets than dropping one operator at a time, in fewer trials.
"""

from __future__ import annotations

import functools

import numpy as np
from scipy.special import ndtr

WHOLLY_SEARCHED = 7  # every subset of so many operators, the most needed, is a candidate
WORTH_A_TRIAL = 0.06  # operators saved, times the chance that the subset still fails
PAIRS = 0.5  # the weight of two operators' joint effects


class Subsets:
    """A subset is a row of booleans. Margins are in units of the seeds' mean margin."""

    def __init__(self, count: int, clean: float, found: float) -> None:
        self.tried = np.array([np.zeros(count, bool), np.ones(count, bool)])
        self.margins = np.array([clean, found])
        self._clean, self._each = clean, (found - clean) / count
        self._deviation = max(-self._each, 0.5 / count)

    def note(self, subset: np.ndarray, margin: float) -> None:
        self.tried, self.margins = np.vstack([self.tried, subset]), np.append(self.margins, margin)

    def known(self, subset: np.ndarray) -> float | None:
        rows = np.flatnonzero((self.tried == subset).all(axis=1))
        return float(self.margins[rows[0]]) if len(rows) else None

    def promising(self, best: np.ndarray, limit: float) -> np.ndarray | None:
        """The untried subset with the most to gain on `best`, if any is worth a trial."""
        candidates = self._candidates(best)
        mean, deviation = self.expect(candidates)
        gains = ndtr((limit - mean) / deviation) * (best.sum() - candidates.sum(axis=1))
        gains[deviation < 0.02 * self._deviation] = 0  # tried already
        return candidates[gains.argmax()] if gains.max() >= WORTH_A_TRIAL else None

    def expect(self, subsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each one's margin, as a mean and a deviation."""
        cross, own = _covariance(self.tried, subsets), _covariance(subsets[:1], subsets[:1])[0, 0]
        weights = np.linalg.solve(_covariance(self.tried, self.tried) + 1e-5 * np.eye(len(self.tried)), cross)
        mean = self._prior(subsets) + (self.margins - self._prior(self.tried)) @ weights
        return mean, self._deviation * np.sqrt(np.maximum(own - (weights * cross).sum(axis=0), 1e-9))

    def _prior(self, subsets: np.ndarray) -> np.ndarray:
        return np.asarray(self._clean + self._each * subsets.sum(axis=1))

    def _candidates(self, best: np.ndarray) -> np.ndarray:
        count = len(best)
        if count <= WHOLLY_SEARCHED:
            return _every_subset(count)
        alone = np.eye(count, dtype=bool)
        needs = self.expect(best & ~alone)[0] - self.expect(best | alone)[0]
        ranks = np.argsort(np.argsort(-needs, kind="stable"))
        leading = np.zeros((2**WHOLLY_SEARCHED - 1, count), bool)
        leading[:, ranks < WHOLLY_SEARCHED] = _every_subset(WHOLLY_SEARCHED)
        return np.vstack([leading, ranks < np.arange(WHOLLY_SEARCHED + 1, count)[:, None]])


def _covariance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared = (first - 0.5) @ (second - 0.5).T
    return np.asarray(1 + shared + PAIRS * shared**2)


@functools.cache
def _every_subset(count: int) -> np.ndarray:
    """But the empty one."""
    return np.asarray(np.arange(1, 2**count)[:, None] >> np.arange(count) & 1, bool)
