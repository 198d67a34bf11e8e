"""The default strategy: a surrogate of each seed's margin, which seeds and their feature-map neighbours share.

Each round goes to the seeds that are likeliest to break, each at its most promising untried corner.
"""

from __future__ import annotations

import itertools

import numpy as np

from dfonnx.analyses.common.neighbours import directions, nearest
from dfonnx.analyses.fuzzing.strategy import Feedback, SearchState, Strategy
from dfonnx.mutations import keyed
from dfonnx.mutations.space import Space
from dfonnx_kernels.surrogate import best_candidates

MOST_CORNERS = 256
NEIGHBOURS = 20
# Prior deviations of a seed's own weights: the constant, a geometric parameter, another one, and a geometric pair.
CONSTANT, GEOMETRIC, PHOTOMETRIC, PAIR = 1.0, 0.7, 0.5, 0.25
NOISE = 0.1  # the share of the variance that no weights explain
RIDGE = 3.0


class Guided(Strategy):
    uses_features = True

    def __init__(self, state: SearchState) -> None:
        super().__init__(state)
        seeds = state.seeds
        self.corners = state.space.corners(MOST_CORNERS)
        self.features = _features(state.space, self.corners)
        self.neighbours = np.zeros((len(seeds), 0), np.int32)
        if seeds.features.size:
            self.neighbours = nearest(directions(seeds.features), NEIGHBOURS)
        self.unit = float(np.mean(seeds.margin)) or 1.0
        self.margins = seeds.margin / self.unit
        # The log of queries: each seed's latest, and each query's predecessor, corner and margin.
        self.latest, self.earlier, self.tried = np.full(len(seeds), -1), np.zeros(0, int), np.zeros(0, int)
        self.seen = np.zeros(0)
        # Sums for the shared regression of the margin's change on the features, and on those times the clean margin.
        self.products = np.zeros((2 * self.features.shape[1] + 1,) * 2)
        self.urgency, self.choices = -self.margins, np.zeros(len(seeds), int)
        self.cursor = np.zeros((), int)

    def propose(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        state = self.state
        seeds = state.best(self.urgency, count)
        if not len(self.seen):
            chance = keyed.uniform(state.space.seed, "corner", state.seeds.index[seeds])[:, 0]
            return seeds, self.corners[(chance * len(self.corners)).astype(int)]
        choices = self.choices[seeds]
        points = self.corners[choices]
        if (choices < 0).any():  # every corner held, but the inside may not
            points[choices < 0] = state.draw(seeds[choices < 0])
        return seeds, points

    def learn(self, seeds: np.ndarray, points: np.ndarray, reply: Feedback) -> None:
        matches = np.isclose(points @ self.corners.T, np.square(self.corners).sum(axis=1)) & (
            np.abs(points).sum(axis=1)[:, None] == np.abs(self.corners).sum(axis=1)
        )
        at_corner, first = matches.any(axis=1), not len(self.seen)
        logged, corners = seeds[at_corner], matches.argmax(axis=1)[at_corner]
        seen = np.clip(reply.margin[at_corner] / self.unit, -2, None)
        self.earlier = np.concatenate([self.earlier, self.latest[logged]])
        self.latest[logged] = len(self.seen) + np.arange(len(logged))
        self.tried, self.seen = np.concatenate([self.tried, corners]), np.concatenate([self.seen, seen])
        rows, margins = self.features[corners], self.margins[logged, None]
        terms = np.hstack([rows, rows * margins, seen[:, None] - margins]) / self._scales(margins)
        self.products += terms.T @ terms
        # The seeds just tried get a new choice and urgency, and so do as many of the others, in turn.
        count = len(self.margins)
        waiting = (self.cursor + np.arange(count if first else len(seeds))) % count
        self.cursor = np.array((waiting[-1] + 1) % count)
        stale = np.union1d(seeds, waiting)
        stale = stale[~self.state.broken[stale]]
        self.choices[stale], urgency = self._assess(stale)
        self.urgency[stale] = np.maximum(urgency, -1e6 - self.state.tries[stale])

    def _scales(self, margins: np.ndarray) -> np.ndarray:
        """A wide margin also moves more."""
        return np.asarray(1 + 0.5 * margins)

    def _assess(self, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gram, moment, size = self.products[:-1, :-1], self.products[:-1, -1], self.features.shape[1]
        weights = np.linalg.solve(gram + np.eye(len(gram)), moment)
        variance = max((self.products[-1, -1] - weights @ moment) / len(self.seen), 1e-12)
        shared = weights.reshape(2, size) @ self.features.T + [[0], [1]]
        prior = (self.margins, self._scales(self.margins) * np.sqrt(variance), shared, NOISE, RIDGE / size)
        log = (self.latest, self.earlier, self.tried, self.seen)
        return tuple(best_candidates(seeds, self.features, prior, log, self.neighbours))


def _features(space: Space, corners: np.ndarray) -> np.ndarray:
    """[corner, feature], with a mean squared length of one."""
    columns = [np.full(len(corners), CONSTANT), *(corners * np.where(space.geometric, GEOMETRIC, PHOTOMETRIC)).T]
    if space.together:
        columns += [PAIR * a * b for a, b in itertools.combinations(corners.T[space.geometric], 2)]
    else:  # one operator at a time, which may hurt in both directions
        columns += list(GEOMETRIC * np.abs(corners).T)
    features = np.column_stack(columns)
    return np.asarray(features / np.sqrt(np.square(features).sum(axis=1).mean()))
