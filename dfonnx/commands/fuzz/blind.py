"""Strategies that learn nothing."""

from __future__ import annotations

import numpy as np

from dfonnx.commands.fuzz.strategy import Strategy


class Random(Strategy):
    def propose(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        seeds = self.state.fewest_tries(count)
        return seeds, self.state.draw(seeds)


class Corners(Random):
    def propose(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        seeds, points = super().propose(count)
        return seeds, self.state.space.to_corners(points)
