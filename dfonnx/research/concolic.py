"""An approximation of DeepConcolic (Sun and others): take each unit past the ends of its range, by the least change.

A requirement is one end of one unit's range. Gradient steps stand in for the linear programme, so a requirement that
is missed is not proved unreachable.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from dfonnx.commands.fuzz.crafting import Walkers, Walking, each_image
from dfonnx.commands.fuzz.strategy import Feedback, SearchState
from dfonnx.research.ranges import Ranges, seed_means
from dfonnx.study.gradients import unit_means

if TYPE_CHECKING:
    from torch import Tensor

OVERSHOOT = 1.02
CANDIDATES = 32  # the seed images nearest to a requirement, from which it is tried in turn
AT_ONCE = 64  # walks
IDLE = -1


class Concolic(Walking):
    length = 20

    def __init__(self, state: SearchState) -> None:
        super().__init__(state)
        self.layers = self.subject.layers
        means = seed_means(state.seeds, self.layers)
        ranges = Ranges.of(means)
        # The upper ends come first. Negated, a lower end is an upper one too.
        self.limits = np.concatenate([ranges.high, -ranges.low])
        gaps = (self.limits - _both_ways(means)) / np.tile(ranges.deviation, 2)
        # [candidate, requirement]: a seed and how far it is from meeting it, or infinity once that pair is spent.
        self.candidates = np.argsort(gaps, axis=0, kind="stable")[:CANDIDATES]
        self.gaps = np.take_along_axis(gaps, self.candidates, axis=0)
        # A unit whose lowest value is exactly 0 lies behind a ReLU, which nothing takes lower.
        self.gaps[:, ~np.concatenate([ranges.alive, ranges.alive & (means.min(axis=0) != 0)])] = np.inf
        self.met = np.zeros(len(self.limits), bool)
        self.aims, self.steps = np.full(len(state.seeds), IDLE), np.zeros(len(state.seeds), int)
        self._start_walks()

    @property
    def exhausted(self) -> bool:
        return bool((self.aims == IDLE).all())

    def choose(self, count: int) -> np.ndarray:
        return self.state.best(self.steps, count, among=self.aims != IDLE)

    def step(self, walkers: Walkers) -> Tensor:
        import torch

        means = unit_means(self.network(walkers.images, [layer.tap for layer in self.layers], answers=False))
        aims = self.aims[walkers.seeds]
        values = torch.cat([means, -means], 1)[torch.arange(len(aims)), torch.from_numpy(aims)]
        slopes = walkers.unblocked(walkers.slopes(values))
        reach = least_reach(torch.from_numpy(self.limits[aims]).float() - values, slopes)
        return slopes.sign() * each_image((OVERSHOOT * reach).ceil().clamp(1, 2 * self.radius))

    def learn(self, seeds: np.ndarray, points: np.ndarray, reply: Feedback) -> None:
        stuck = self.away[seeds] & (points == self.images[seeds]).all(axis=(1, 2, 3))
        super().learn(seeds, points, reply)
        self.met |= (_both_ways(reply.maps) > self.limits).any(axis=0)
        self.steps[seeds] += 1
        over = self.state.broken | (self.steps >= self.length) | self.met[self.aims]
        over[seeds[stuck]] = True
        self.aims[over], self.steps[over], self.away[over] = IDLE, 0, False
        self._start_walks()

    def coverage(self) -> dict[str, float]:
        return {"nbc": float(self.met.mean())}

    def _start_walks(self) -> None:
        """For the nearest pairs of an idle seed and an unmet requirement that no walk aims at."""
        walking = self.aims != IDLE
        gaps = np.where((walking | self.state.broken)[self.candidates] | self.met, np.inf, self.gaps)
        gaps[:, self.aims[walking]] = np.inf
        for _ in range(AT_ONCE - int(walking.sum())):
            rank, requirement = np.unravel_index(gaps.argmin(), gaps.shape)
            if np.isinf(gaps[rank, requirement]):
                break
            seed = self.candidates[rank, requirement]
            self.aims[seed], self.gaps[rank, requirement] = requirement, np.inf
            gaps[:, requirement] = gaps[self.candidates == seed] = np.inf


def least_reach(gaps: Tensor, slopes: Tensor) -> Tensor:
    """The smallest L-infinity change that raises a linear function by its gap. Every pixel moves by that much."""
    return gaps / slopes.flatten(1).abs().sum(1).clamp_min(1e-30)


def _both_ways(means: np.ndarray) -> np.ndarray:
    return np.hstack([means, -means])
