"""The guided fuzzer's surrogate: which mutation is likeliest to break each seed.

A seed's margin is modelled as a shared prediction, plus a linear function of the mutation's features that it has in
common with its neighbours, plus one of its own. All three are Gaussian, so the posterior is exact given the others.
"""

from __future__ import annotations

import math

import numpy as np

from dfonnx_kernels.jit import kernel

MOST_OWN, MOST_BORROWED = 48, 8  # the latest queries that count, of the seed and of each neighbour


@kernel
def best_candidates(
    seeds: np.ndarray,
    features: np.ndarray,
    prior: tuple[np.ndarray, np.ndarray, np.ndarray, float, float],
    log: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    neighbours: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """For each seed its best untried candidate, or -1, and how many deviations that one's margin lies below zero.

    `features` is [candidate, feature], scaled so that each of a seed's own weights has a variance of one.
    `prior` holds the seeds' clean margins and scales, the shared prediction [intercept | slope, candidate], the noise's
    variance, and the ridge that a neighbour's query is weighed against.
    `log` holds each seed's latest query, and each query's predecessor, candidate and margin.
    """
    margins, scales, shared, noise, ridge = prior
    latest, earlier, tried, seen = log
    count, size = features.shape
    by_feature = np.ascontiguousarray(features.T)
    spread = (features * features).sum(axis=1)
    choices, urgency = np.full(len(seeds), -1), np.full(len(seeds), -np.inf)
    gram, weights, gain = np.empty((size, size)), np.empty(size), np.empty(size)
    mean, variance, shift = np.empty(count), np.empty(count), np.empty(count)
    for position, seed in enumerate(seeds):
        _set_diagonal(gram, ridge)
        weights[:] = 0
        for other in neighbours[seed]:
            query, taken = latest[other], 0
            while query >= 0 and taken < MOST_BORROWED:
                row = features[tried[query]]
                surprise = (seen[query] - shared[0, tried[query]] - shared[1, tried[query]] * margins[other]) / scales[
                    other
                ]
                for i in range(size):
                    weights[i] += row[i] * surprise
                    for j in range(size):
                        gram[i, j] += row[i] * row[j]
                query, taken = earlier[query], taken + 1
        _solve(gram, weights)
        _project(by_feature, weights, mean)
        for candidate in range(count):
            mean[candidate] += (shared[0, candidate] + shared[1, candidate] * margins[seed]) / scales[seed]
        variance[:] = spread
        _set_diagonal(gram, 1.0)  # from here on, the covariance of the seed's own weights
        query, taken = latest[seed], 0
        while query >= 0 and taken < MOST_OWN:  # one Kalman update for each of its queries
            row = features[tried[query]]
            deviation = math.sqrt(max(variance[tried[query]], 0.0) + noise)
            _project(gram, row, gain)
            gain /= deviation
            _project(by_feature, gain, shift)
            surprise = (seen[query] / scales[seed] - mean[tried[query]]) / deviation
            for candidate in range(count):
                mean[candidate] += shift[candidate] * surprise
                variance[candidate] -= shift[candidate] * shift[candidate]
            for i in range(size):
                for j in range(size):
                    gram[i, j] -= gain[i] * gain[j]
            query, taken = earlier[query], taken + 1
        for candidate in range(count):
            shift[candidate] = -mean[candidate] / math.sqrt(abs(variance[candidate]) + noise)
        query = latest[seed]
        while query >= 0:
            shift[tried[query]], query = -np.inf, earlier[query]
        for candidate in range(count):
            if shift[candidate] > urgency[position]:
                choices[position], urgency[position] = candidate, shift[candidate]
    return choices, urgency


@kernel
def _set_diagonal(matrix: np.ndarray, value: float) -> None:
    matrix[:] = 0
    for i in range(len(matrix)):
        matrix[i, i] = value


@kernel
def _project(rows: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """`out = weights @ rows`"""
    out[:] = 0
    for i in range(len(weights)):
        for j in range(len(out)):
            out[j] += weights[i] * rows[i, j]


@kernel
def _solve(matrix: np.ndarray, vector: np.ndarray) -> None:
    """Gaussian elimination in place, which needs no pivoting because the matrix is positive definite."""
    size = len(vector)
    for i in range(size):
        for below in range(i + 1, size):
            factor = matrix[i, below] / matrix[i, i]
            vector[below] -= factor * vector[i]
            for j in range(below, size):
                matrix[below, j] -= factor * matrix[i, j]
    for i in range(size - 1, -1, -1):
        for j in range(i + 1, size):
            vector[i] -= matrix[i, j] * vector[j]
        vector[i] /= matrix[i, i]
