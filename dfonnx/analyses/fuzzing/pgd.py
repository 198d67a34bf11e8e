"""The paper's fuzzer: a few signed gradient steps on the vulnerable maps together, each time from a random start."""

from __future__ import annotations

import numpy as np

from dfonnx.analyses.attacking.pgd import climb
from dfonnx.analyses.common.gradients import differentiable
from dfonnx.analyses.fuzzing.fvs import top_channels
from dfonnx.analyses.fuzzing.strategy import Arena, Strategy
from dfonnx.errors import SettingsError

STEPS = 3


class Gradient(Strategy):
    makes_pixels = True
    cost = STEPS + 1

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        if arena.seeds.judge.baseline:
            raise SettingsError("--strategy pgd cannot take a --baseline. Use guided.")
        subject = arena.seeds.study.subject
        self.network, self.layer, self.channels = differentiable(subject), subject.layers[-1], top_channels(arena)

    def propose(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        arena, seeds = self.arena, self.arena.fewest_tries(count)
        keys = (arena.space.seed, arena.seeds.index[seeds], arena.tries[seeds])
        radius, maps = arena.settings.epsilon, (self.layer, self.channels.tolist())
        return seeds, climb(self.network, arena.seeds.pixels(seeds), maps, radius, radius / 2, STEPS, keys)
