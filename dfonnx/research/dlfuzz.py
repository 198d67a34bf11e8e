"""An adaptation of DLFuzz (Guo and others): lower the answer's logit while driving a few units above their range."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from dfonnx.commands.fuzz.crafting import Contesting, Walkers, unit_rms
from dfonnx.commands.fuzz.fvs import top_channels
from dfonnx.commands.fuzz.strategy import Feedback, SearchState
from dfonnx.graph.layers import spans
from dfonnx.mutations import keyed
from dfonnx.research.ranges import Ranges, seed_means
from dfonnx.study.gradients import unit_means

if TYPE_CHECKING:
    from torch import Tensor

RIVALS, RIVAL_WEIGHT = 4, 0.5
UNITS, UNIT_WEIGHT = 5, 0.5


class DLFuzz(Contesting):
    length = 5

    def __init__(self, state: SearchState) -> None:
        super().__init__(state)
        self.layers = self.subject.layers
        self.ranges = Ranges.of(seed_means(state.seeds, self.layers))
        # Each unit is scaled to vary as much as the margin does. Otherwise either term could drown the other.
        self.scales = (self.ranges.alive * state.seeds.margin.std() / self.ranges.deviation).astype(np.float32)
        self.hits = np.zeros(len(self.ranges.high), int)  # how many mutants drove each unit above its range
        before = spans(self.layers)[self.layers.index(self.feature_layer())].start
        self.vulnerable = before + top_channels(state)
        self.units = self._draw_units(np.arange(len(state.seeds)))
        self.gained = np.zeros(len(state.seeds), bool)  # this walk has added coverage

    def step(self, walkers: Walkers) -> Tensor:
        import torch

        *maps, outputs = self.network(walkers.images, [layer.tap for layer in self.layers])
        contest = self.task.contest(outputs, self.state.seeds.expected(walkers.seeds))
        scaled = unit_means(maps) * torch.from_numpy(self.scales)
        units = scaled.gather(1, torch.from_numpy(self.units[walkers.seeds])).mean(1)
        objective = RIVAL_WEIGHT * contest.rivals[:, :RIVALS].sum(1) - contest.own + UNIT_WEIGHT * units
        return self.radius / self.length * unit_rms(walkers.slopes(objective))

    def learn(self, seeds: np.ndarray, points: np.ndarray, reply: Feedback) -> None:
        super().learn(seeds, points, reply)
        above = reply.maps > self.ranges.high
        self.gained[seeds] |= (above & (self.hits == 0)).any(axis=1)
        self.hits += above.sum(axis=0)
        # The next walk goes on from here only if this one added coverage.
        ended = self.at_end(seeds)
        self.away[ended], self.gained[ended], self.units[ended] = self.gained[ended], False, self._draw_units(ended)

    def coverage(self) -> dict[str, float]:
        return {"snac": float(np.mean(self.hits > 0))}

    def _draw_units(self, seeds: np.ndarray) -> np.ndarray:
        """One of the vulnerable maps, and the others by how rarely they were covered."""
        state, weights = self.state, (self.ranges.alive + 1e-9) / (1 + self.hits)
        chance = keyed.uniform(state.space.seed, "units", state.seeds.index[seeds], state.tries[seeds], UNITS)
        rare = np.searchsorted(np.cumsum(weights)[:-1], chance[:, 1:] * weights.sum())
        return np.column_stack([self.vulnerable[(chance[:, 0] * len(self.vulnerable)).astype(int)], rare])
