"""An adaptation of TensorFuzz (Odena and others) to bounded parameters: keep a mutant whose activations are new."""

import numpy as np
from scipy.spatial.distance import cdist

from dfonnx.commands.fuzz.strategy import Feedback, SearchState, Strategy
from dfonnx.research.ranges import seed_means

MOST_KEPT = 4096


class TensorFuzz(Strategy):
    def __init__(self, state: SearchState) -> None:
        super().__init__(state)
        self.layers = state.seeds.study.subject.feature_layers
        self.corpus = seed_means(state.seeds, self.layers)
        apart = np.sort(cdist(self.corpus, self.corpus), axis=1)
        self.threshold = float(np.median(apart[:, min(1, len(apart) - 1)]))  # as far as seeds lie from each other
        self.kept = np.zeros((len(state.seeds), state.space.size))
        self.age = np.full(len(state.seeds), np.inf)  # rounds since each seed's mutant was last kept

    def propose(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        seeds = self.state.weighted(1 + 4 * 0.5**self.age, count)
        return seeds, self.state.step_from(self.kept, seeds)

    def learn(self, seeds: np.ndarray, points: np.ndarray, reply: Feedback) -> None:
        vectors = np.nan_to_num(reply.maps, posinf=0, neginf=0)
        new = cdist(vectors, self.corpus).min(axis=1) > self.threshold
        self.corpus = np.concatenate([self.corpus, vectors[new]])[-MOST_KEPT:]
        self.age += 1
        self.kept[seeds[new]], self.age[seeds[new]] = points[new], 0
