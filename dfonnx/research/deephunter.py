"""An adaptation of DeepHunter (Xie and others) to bounded parameters: keep a mutant that adds KMNC coverage."""

import numpy as np

from dfonnx.commands.fuzz.strategy import Feedback, SearchState, Strategy
from dfonnx.research.neuron_coverage import sections
from dfonnx.research.ranges import seed_means

BINS = 100


class DeepHunter(Strategy):
    def __init__(self, state: SearchState) -> None:
        super().__init__(state)
        self.layers = state.seeds.study.subject.layers
        means = seed_means(state.seeds, self.layers)
        self.criterion = sections(means.min(axis=0), means.max(axis=0), BINS)
        self.covered = np.pad(self.criterion.covered(self.criterion.of(means)), [(0, 0), (0, 1)], constant_values=True)
        self.kept = np.zeros((len(state.seeds), state.space.size))

    def propose(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        seeds = self.state.weighted(np.maximum(1 - self.state.tries / 5, 0.3), count)
        return seeds, self.state.step_from(self.kept, seeds)

    def learn(self, seeds: np.ndarray, points: np.ndarray, reply: Feedback) -> None:
        units = np.arange(len(self.covered))
        for seed, point, items in zip(seeds, points, self.criterion.of(reply.maps), strict=True):
            if not self.covered[units, items].all():
                self.covered[units, items], self.kept[seed] = True, point
