"""Strategies that learn nothing."""

from __future__ import annotations

import numpy as np

from dfonnx.analyses.fuzzing.strategy import Strategy


class Random(Strategy):
    def propose(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        seeds = self.arena.fewest_tries(count)
        return seeds, self.arena.draw(seeds)


class Corners(Random):
    def propose(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        seeds, points = super().propose(count)
        return seeds, self.arena.space.to_corners(points)
