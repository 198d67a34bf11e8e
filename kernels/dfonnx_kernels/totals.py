"""From each input's statistics to sums over the inputs. A value that is not finite counts nowhere."""

from __future__ import annotations

import numpy as np

from dfonnx_kernels.jit import lean_kernel
from dfonnx_kernels.statistics import DISTANCE, MEAN, VARIANCE


def sum_moments(statistics: np.ndarray) -> np.ndarray:
    """For each map of [input, statistic, map]: the count, and the sums of the mean, its square and the variance."""
    sums = np.zeros((4, statistics.shape[2]))
    _add_moments(statistics, sums)
    return sums


@lean_kernel
def _add_moments(statistics: np.ndarray, sums: np.ndarray) -> None:
    for i in range(len(statistics)):
        for column in range(statistics.shape[2]):
            mean, variance = np.float64(statistics[i, MEAN, column]), statistics[i, VARIANCE, column]
            usable = abs(mean) < np.inf and variance < np.inf
            sums[0, column] += usable
            sums[1, column] += mean if usable else 0.0
            sums[2, column] += mean * mean if usable else 0.0
            sums[3, column] += variance if usable else 0.0


@lean_kernel
def sum_distances(statistics: np.ndarray, groups: np.ndarray, sums: np.ndarray, counts: np.ndarray) -> None:
    """Add each input's distances to its group's row of `sums`, and count them there in `counts`."""
    for i in range(len(statistics)):
        distances, summed, counted = statistics[i, DISTANCE], sums[groups[i]], counts[groups[i]]
        for column in range(len(distances)):
            usable = distances[column] < np.inf
            summed[column] += distances[column] if usable else 0.0
            counted[column] += usable


def farthest(statistics: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """For each map, the largest distance's bits above its input's index.

    The bits of a float that is not negative sort as it does, so a plain maximum merges two such results.
    """
    best = np.zeros(statistics.shape[2], np.int64)
    _keep_farthest(statistics.view(np.uint32), indices, best)
    return best


@lean_kernel
def _keep_farthest(statistics: np.ndarray, indices: np.ndarray, best: np.ndarray) -> None:
    for i in range(len(statistics)):
        bits = statistics[i, DISTANCE]
        for column in range(len(best)):
            finite = np.int64(bits[column]) if bits[column] < 0x7F800000 else 0
            best[column] = max(best[column], finite << 32 | indices[i])
