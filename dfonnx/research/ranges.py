"""The values that units take on the seed images, beyond which a mutant adds coverage."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dfonnx.graph.finders.finder import Layer
from dfonnx.runtime.batches import Batch
from dfonnx.study.seeds import Seeds
from dfonnx_kernels.statistics import MEAN

SLACK = 1e-3  # in standard deviations: more than the rounding by which two runs of one image differ
PROFILE_SAMPLE = 1000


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


def seed_means(seeds: Seeds, layers: Sequence[Layer]) -> np.ndarray:
    """[seed, map] for the first seeds."""
    return np.nan_to_num(seeds.run(_means, np.arange(min(len(seeds), PROFILE_SAMPLE)), layers), posinf=0, neginf=0)


def _means(batch: Batch) -> np.ndarray:
    return batch.watched.observe().statistics[0, :, MEAN]
