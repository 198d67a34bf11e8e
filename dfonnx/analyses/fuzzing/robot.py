"""An adaptation of RobOT's fuzzer (Wang and others): climb the first-order loss, for as long as it rises."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from dfonnx.analyses.attacking.ball import parts
from dfonnx.analyses.common.first_order import WHITE, first_order_loss
from dfonnx.analyses.common.gradients import explaining_failures
from dfonnx.analyses.fuzzing.crafting import Contesting, Walkers, each_image
from dfonnx.analyses.fuzzing.strategy import Feedback, SearchState
from dfonnx.mutations import keyed

if TYPE_CHECKING:
    from torch import Tensor

FLAT = 1e-3  # a seed image whose first-order loss is no higher is skipped
RATE = 0.1  # for pixels from 0 to 1
WALKS = 3  # that the default budget pays for


class RobOT(Contesting):
    cost = 3  # the gradient, its own gradient, and the query
    length = 2

    def __init__(self, state: SearchState) -> None:
        super().__init__(state)
        self.best = np.zeros(len(state.seeds))  # each seed's highest first-order loss at the end of a walk
        self.queued = self._first_order_losses(np.arange(len(state.seeds))) > FLAT
        if skipped := int((~self.queued).sum()):
            state.seeds.study.warn(
                f"robot skips {skipped:,} seed images, on which the model is so sure that the loss has no slope. "
                "--strategy dlfuzz tries them all."
            )

    @classmethod
    def allowance(cls) -> int:
        return WALKS * super().allowance()

    @property
    def exhausted(self) -> bool:
        return not (self.queued & ~self.state.broken).any()

    def choose(self, count: int) -> np.ndarray:
        return self.state.best(-self.state.tries, count, among=self.queued)

    def step(self, walkers: Walkers) -> Tensor:
        import torch

        state, loss = self.state, self._cross_entropy(walkers)
        objective = first_order_loss(loss, walkers.images, keep_graph=True) - (-loss).exp()
        chance = keyed.uniform(state.space.seed, "rate", state.seeds.index[walkers.seeds], state.tries[walkers.seeds])
        rates = RATE * torch.from_numpy(0.5 + chance).float()
        # Both the slope and the step are for pixels from 0 to 1.
        return WHITE**2 * each_image(rates) * walkers.slopes(objective)

    def learn(self, seeds: np.ndarray, points: np.ndarray, reply: Feedback) -> None:
        super().learn(seeds, points, reply)
        ended = self.at_end(seeds[~self.state.broken[seeds]])
        reached = self._first_order_losses(ended)
        self.queued[ended], self.best[ended] = reached > self.best[ended], np.fmax(reached, self.best[ended])

    def _cross_entropy(self, walkers: Walkers) -> Tensor:
        outputs = self.network(walkers.images)[-1]
        return self.task.contest(outputs, self.state.seeds.expected(walkers.seeds)).cross_entropy

    def _first_order_losses(self, seeds: np.ndarray) -> np.ndarray:
        """Where these seeds stand. The passes are no queries."""
        losses = np.zeros(len(seeds))
        for part in parts(len(seeds), self.images.shape[1:]):
            walkers = self.walkers(seeds[part])
            with explaining_failures(self.subject, self.purpose):
                losses[part] = first_order_loss(self._cross_entropy(walkers), walkers.images).numpy()
        self.state.seeds.study.executor.passes += len(seeds)
        return losses
