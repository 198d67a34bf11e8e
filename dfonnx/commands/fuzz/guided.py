"""The default strategy: a surrogate of each seed's margin, which seeds and their feature-map neighbours share.

Each round goes to the seeds that are likeliest to break, each at its most promising untried corner.
"""

from collections.abc import Mapping

import numpy as np

from dfonnx.commands.fuzz.strategy import Feedback, SearchState, Strategy
from dfonnx.commands.fuzz.surrogate import MOST_BORROWED, MOST_OWN, Belief, Queries, Surrogate
from dfonnx.mutations import keyed
from dfonnx.study.neighbours import directions, nearest

MOST_CORNERS = 256
NEIGHBOURS = 20
SHARED_RIDGE = 4.0
FIRST_TRUST, FIRST_TRUST_WEIGHT = 0.5, 5.0  # in the neighbours, before their forecasts have been put to the test
# A seed that has been tried often and still looks weak is found in fewer further queries than a fresh one.
PERSISTENCE = 0.15
AT_ONCE = 1024  # seeds


class Guided(Strategy):
    uses_features = True

    def __init__(self, state: SearchState) -> None:
        super().__init__(state)
        seeds = state.seeds
        self.corners = state.space.corners(MOST_CORNERS)
        self.surrogate = Surrogate(state.space, self.corners)
        self.neighbours = np.zeros((len(seeds), 0), np.int32)
        if seeds.features.size:
            self.neighbours = nearest(directions(seeds.features), NEIGHBOURS)
        self.unit = seeds.typical_margin
        self.margins = seeds.margin / self.unit
        # The log of queries: each seed's latest, and each query's predecessor, corner and margin.
        self.latest, self.earlier, self.tried = np.full(len(seeds), -1), np.zeros(0, int), np.zeros(0, int)
        self.seen = np.zeros(0)
        # Sums for the shared regression of the margin's change on the features, and on those times the clean margin.
        self.products = np.zeros((2 * self.surrogate.features.shape[1] + 1,) * 2)
        self.evidence = np.zeros((len(seeds), 2, 2))  # see `Belief`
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
        self.products += self._products(logged, corners, seen)
        # The seeds just tried get a new choice and urgency, and so do as many of the others, in turn.
        count = len(self.margins)
        waiting = (self.cursor + np.arange(count if first else len(seeds))) % count
        self.cursor = np.array((waiting[-1] + 1) % count)
        self._assess(np.union1d(seeds, waiting[~self.state.broken[waiting]]))

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        super().restore({"evidence": self.evidence, "products": self.products, **saved})
        if "products" not in saved:  # the history of the queries gives them
            numbers = self._history(np.arange(len(self.margins)), len(self.corners))
            seeds, made = np.nonzero(numbers >= 0)[0], numbers[numbers >= 0]
            self.products = self._products(seeds, self.tried[made], self.seen[made])
            if len(made):
                self._assess(np.arange(len(self.margins)))

    def _products(self, seeds: np.ndarray, corners: np.ndarray, seen: np.ndarray) -> np.ndarray:
        rows, margins = self.surrogate.features[corners], self.margins[seeds, None]
        terms = np.hstack([rows, rows * margins, seen[:, None] - margins])
        return np.asarray(terms.T @ terms)

    def _assess(self, seeds: np.ndarray) -> None:
        trust, deviation = self._calibration()
        for start in range(0, len(seeds), AT_ONCE):
            self._choose(seeds[start : start + AT_ONCE], trust, deviation)

    def _choose(self, seeds: np.ndarray, trust: float, deviation: float) -> None:
        """Choose each seed's corner. Its urgency is how many deviations that corner's margin lies below zero."""
        margins, belief, tried = self._expect(seeds, trust)
        danger = -margins / (deviation * np.sqrt(belief.variance))
        rows, columns = np.nonzero(tried >= 0)
        danger[rows, tried[rows, columns]] = -np.inf
        worst, tries = danger.max(axis=1), self.state.tries[seeds]
        self.choices[seeds] = np.where(worst > -np.inf, danger.argmax(axis=1), -1)
        self.urgency[seeds] = np.maximum(worst + PERSISTENCE * np.log1p(tries), -1e6 - tries)
        self.evidence[seeds] = belief.evidence

    def _expect(self, seeds: np.ndarray, trust: float) -> tuple[np.ndarray, Belief, np.ndarray]:
        """The expected margins as [seed, corner], what is known of them, and each seed's tried corners."""
        gram, moment = self.products[:-1, :-1], self.products[:-1, -1]
        weights = np.linalg.solve(gram + SHARED_RIDGE * np.eye(len(gram)), moment)
        intercepts, slopes = weights.reshape(2, -1) @ self.surrogate.features.T + [[0], [1]]

        def queries(owners: np.ndarray, most: int) -> Queries:
            numbers = self._history(owners, most)
            corners = np.append(self.tried, -1)[numbers]
            shared = intercepts[corners] + slopes[corners] * self.margins[owners, None]
            return Queries(corners, np.append(self.seen, 0)[numbers] - shared)

        own = queries(seeds, len(self.corners))
        others, places = np.unique(self.neighbours[seeds], return_inverse=True)
        theirs, places = queries(others, MOST_BORROWED), places.reshape(len(seeds), -1)
        borrowed = Queries(*(each[places].reshape(len(seeds), -1) for each in (theirs.corners, theirs.surprises)))
        recent = Queries(own.corners[:, :MOST_OWN], own.surprises[:, :MOST_OWN])
        belief = self.surrogate.believe(recent, self.surrogate.forecast(borrowed), trust)
        shared = intercepts.astype("f4") + np.outer(self.margins[seeds].astype("f4"), slopes.astype("f4"))
        return shared + belief.mean, belief, own.corners

    def _history(self, seeds: np.ndarray, most: int) -> np.ndarray:
        """[seed, query]: the numbers of each one's latest queries, and then -1."""
        columns, earlier = [self.latest[seeds]], np.append(self.earlier, -1)
        while len(columns) < most and (before := earlier[columns[-1]]).max(initial=-1) >= 0:
            columns.append(before)
        return np.column_stack(columns)

    def _calibration(self) -> tuple[float, float]:
        """How far the neighbours' forecasts have come true, and the deviation of what they leave.

        In one model, images with like features break alike. In another, their forecasts are only noise.
        """
        sums = self.evidence.sum(axis=0)
        count = np.minimum(self.state.tries[self.evidence[:, 0, 0] > 0], MOST_OWN).sum()
        if not count:
            return FIRST_TRUST, 1.0
        doubt = FIRST_TRUST_WEIGHT * sums[0, 0] / count
        trust = float(np.clip((sums[0, 1] + doubt * FIRST_TRUST) / (sums[1, 1] + doubt), 0, 1.5))
        left = np.array([1, -trust])
        return trust, float(np.sqrt(max(left @ sums @ left / count, 1e-12)))
