"""The paper's objective without gradients: climb the vulnerable maps' distance from the seed's."""

from __future__ import annotations

import numpy as np

from dfonnx.analyses.fuzzing.strategy import Arena, Strategy
from dfonnx.analyses.scanning.vulnerability import measure_vulnerability
from dfonnx.runtime.units import Record

SCAN_SAMPLE = 500


def top_channels(arena: Arena) -> np.ndarray:
    """The last layer's most vulnerable maps. The passes that find them are no queries."""
    study = arena.seeds.study
    found = measure_vulnerability(study, study.subject.layers[-1:], arena.seeds.index[:SCAN_SAMPLE], by_operator=False)
    return np.argsort(-found.fvs, kind="stable")[: arena.settings.top]


class Climb(Strategy):
    contrast = True

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        self.layers, self.channels = arena.seeds.study.subject.layers[-1:], top_channels(arena)
        self.kept, self.height = np.zeros((len(arena.seeds), arena.space.size)), np.zeros(len(arena.seeds))

    def propose(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        seeds = self.arena.fewest_tries(count)
        # The paper's steps are signed, so they end at the limits too.
        return seeds, self.arena.space.to_corners(self.arena.step_from(self.kept, seeds, 2.0))

    def learn(self, seeds: np.ndarray, points: np.ndarray, reply: Record) -> None:
        height = reply["maps"][:, self.channels].mean(axis=1)
        higher = height > self.height[seeds]
        self.kept[seeds[higher]], self.height[seeds[higher]] = points[higher], height[higher]
