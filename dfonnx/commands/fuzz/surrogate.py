"""A model of each seed's margin at every corner of the bounds, learnt from the queries so far.

A margin is the sum of three parts: one that all seeds share, one that the seed has in common with its neighbours, and
its own. The first two are ridge regressions on the corner's features, and the last is a Gaussian process.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from dfonnx.mutations.space import Space

MOST_OWN, MOST_BORROWED = 48, 8  # the latest queries that count, of the seed and of each neighbour
DEPTHS = (0, 1, 2, 3, 4, 6, 9, 14, 21, 32, MOST_OWN)  # seeds with about as many queries are solved together
# Prior deviations of the weights: of a parameter, of two or three geometric ones together, and of any other pair.
CONSTANT, GEOMETRIC, PHOTOMETRIC, PAIR, TRIPLE, OTHER_PAIR = 1.0, 0.7, 0.7, 0.25, 0.1, 0.1
NOISE = 0.05  # the share of the variance that no weights explain
RIDGE = 30.0  # of the neighbours' regression


@dataclass(frozen=True)
class Queries:
    """Some seeds' latest queries, as [seed, query], newest first. Where a seed has fewer, its corner is -1."""

    corners: np.ndarray
    surprises: np.ndarray  # the margin, less the shared part


@dataclass(frozen=True)
class Belief:
    """About what the shared part leaves of some seeds' margins."""

    mean: np.ndarray  # [seed, corner]
    variance: np.ndarray  # the same, with the prior's at about 1
    # [seed, 2, 2]: the products of its surprises and of the neighbours' forecasts of them, both made independent.
    evidence: np.ndarray


class Surrogate:
    """It works in float32, which halves its time. With a small model, that time is much of the search's."""

    def __init__(self, space: Space, corners: np.ndarray) -> None:
        main, fine = _features(space, corners)
        self.features, both = _normalised(main), _normalised(main + fine)
        self._outer = np.einsum("ci,cj->cij", self.features, self.features).reshape(len(corners), -1)
        # A last row and column of zeros serve the corner -1, so that a query which was not made teaches nothing.
        self._covariance = np.pad(both @ both.T, (0, 1))

    def forecast(self, borrowed: Queries) -> np.ndarray:
        """[seed, corner], from the queries of each seed's neighbours."""
        (corners, size), count = self.features.shape, len(borrowed.corners)
        cells = (np.arange(count)[:, None] * (corners + 1) + borrowed.corners + 1).ravel()
        tries, sums = (
            np.bincount(cells, weights, count * (corners + 1)).reshape(count, -1)[:, 1:].astype("f4")
            for weights in (None, borrowed.surprises.ravel())
        )
        gram = (tries @ self._outer).reshape(count, size, size) + RIDGE / size * np.eye(size, dtype="f4")
        return np.asarray(np.linalg.solve(gram, (sums @ self.features)[..., None])[..., 0] @ self.features.T)

    def believe(self, own: Queries, forecast: np.ndarray, trust: float) -> Belief:
        """Starting from `trust` times the neighbours' forecast."""
        mean, variance = trust * forecast, np.tile(self._covariance.diagonal()[:-1] + NOISE, (len(forecast), 1))
        evidence, made = np.zeros((len(forecast), 2, 2)), own.corners >= 0
        news = np.stack([own.surprises, np.take_along_axis(forecast, own.corners, 1)], axis=2) * made[..., None]
        depths = np.searchsorted(DEPTHS, made.sum(axis=1))
        for depth in np.unique(depths[depths > 0]):
            rows = np.flatnonzero(depths == depth)
            tried = own.corners[rows, : DEPTHS[depth]]
            covariance = self._covariance[tried[:, :, None], tried[:, None, :]] + NOISE * np.eye(tried.shape[1])
            whitening = np.linalg.inv(np.linalg.cholesky(covariance)).astype("f4")
            gains = whitening @ self._covariance[:, :-1][tried]
            whitened = whitening @ news[rows, : DEPTHS[depth]].astype("f4")
            mean[rows] += ((whitened[..., 0] - trust * whitened[..., 1])[:, None] @ gains)[:, 0]
            variance[rows] -= np.einsum("sqc,sqc->sc", gains, gains)
            evidence[rows] = whitened.transpose(0, 2, 1) @ whitened
        return Belief(mean, variance, evidence)


def _features(space: Space, corners: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The columns that all three parts use, and the finer ones that only a seed's own part does."""
    main = [np.full(len(corners), CONSTANT), *(corners * np.where(space.geometric, GEOMETRIC, PHOTOMETRIC)).T]
    if not space.together:  # one operator at a time, which may hurt in both directions
        return main + list(GEOMETRIC * np.abs(corners).T), []
    geometric, others = corners.T[space.geometric], corners.T[~space.geometric]
    main += [PAIR * a * b for a, b in itertools.combinations(geometric, 2)]
    fine = [TRIPLE * a * b * c for a, b, c in itertools.combinations(geometric, 3)]
    pairs = itertools.chain(itertools.combinations(others, 2), itertools.product(geometric, others))
    return main, fine + [OTHER_PAIR * a * b for a, b in pairs]


def _normalised(columns: list[np.ndarray]) -> np.ndarray:
    """[corner, feature], with a mean squared length of one."""
    features = np.column_stack(columns)
    return np.asarray(features / np.sqrt(np.square(features).sum(axis=1).mean()), "f4")
