"""The values that units take on the seed images, beyond which a mutant adds coverage."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

SLACK = 1e-3  # in standard deviations: more than the rounding by which two runs of one image differ


@dataclass(frozen=True)
class Ranges:
    """Each array has an entry for each unit."""

    low: np.ndarray
    high: np.ndarray
    deviation: np.ndarray
    alive: np.ndarray  # a unit that never varies has no gradient to follow, and no scale

    @classmethod
    def of(cls, means: np.ndarray) -> Ranges:
        low, high = means.min(axis=0), means.max(axis=0)
        alive = high - low > 1e-5 * np.abs(means).max(axis=0)
        deviation = np.where(alive, means.std(axis=0), 1)
        return cls(low - SLACK * deviation, high + SLACK * deviation, deviation, alive)
