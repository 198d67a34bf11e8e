"""The paper's fuzzer: a few signed gradient steps on the vulnerable maps together, each time from a random start."""

import numpy as np

from dfonnx.commands.attack.pgd import climb
from dfonnx.commands.fuzz.crafting import Crafting
from dfonnx.commands.fuzz.fvs import top_channels
from dfonnx.commands.fuzz.strategy import SearchState

STEPS = 3


class Gradient(Crafting):
    cost = STEPS + 1

    def __init__(self, state: SearchState) -> None:
        super().__init__(state)
        self.layer, self.channels = self.feature_layer(), top_channels(state)

    def propose(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        state, seeds = self.state, self.state.fewest_tries(count)
        keys = (state.space.seed, state.seeds.index[seeds], state.tries[seeds])
        radius, maps = state.settings.epsilon, (self.layer, self.channels.tolist())
        return seeds, climb(self.network, state.seeds.pixels(seeds), maps, radius, radius / 2, STEPS, keys)
