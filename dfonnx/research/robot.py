"""An adaptation of RobOT (Wang and others, 2021): a fuzzer, and a choice of the failures to train on.

Both go by the first-order loss: how much a mutant's loss could still rise nearby. It is small where a search for
failures has converged. The fuzzer climbs it for as long as it rises.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from dfonnx.commands.attack.ball import parts
from dfonnx.commands.fuzz.crafting import Contesting, Walkers, each_image
from dfonnx.commands.fuzz.strategy import Feedback, SearchState
from dfonnx.mutations import keyed
from dfonnx.study.gradients import explaining_failures

if TYPE_CHECKING:
    from torch import Tensor

    from dfonnx.commands.repair.training import Examples, Trainer

FLAT = 1e-3  # a seed image whose first-order loss is no higher is skipped
RATE = 0.1  # for pixels from 0 to 1
WALKS = 3  # that the default budget pays for

WHITE = 255  # the network takes grey levels, and RobOT's figures are for pixels from 0 to 1

RANGES = 4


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


def first_order_loss(loss: Tensor, images: Tensor, *, keep_graph: bool = False) -> Tensor:
    """The L2 form: the length of each image's gradient. `images` are in grey levels, and require a gradient.

    `loss` holds each image's own loss, or their sum: a mean would divide every value by the batch's size.
    `keep_graph` allows second derivatives.
    """
    import torch

    return WHITE * torch.autograd.grad(loss.sum(), images, create_graph=keep_graph)[0].flatten(1).norm(dim=1)


def first_order_losses(trainer: Trainer, failures: Examples) -> np.ndarray:
    import torch

    found = []
    for start in range(0, len(failures.index), trainer.batch):
        part = slice(start, start + trainer.batch)
        images = torch.from_numpy(failures.pixels[part]).float().requires_grad_()
        losses = trainer.each_loss(trainer.network(images)[-1], failures.labels[part])
        found.append(first_order_loss(losses, images).numpy())
    trainer.study.executor.passes += len(failures.index)
    return np.nan_to_num(np.concatenate(found), posinf=0)


def at_random(losses: np.ndarray, count: int, seed: int) -> np.ndarray:
    """The control."""
    return keyed.shuffled(seed, "failures", np.arange(len(losses)))[:count]


def both_ends(losses: np.ndarray, count: int, seed: int) -> np.ndarray:
    """BE-ST: half from the smallest losses, and half from the largest."""
    order, low = np.argsort(losses, kind="stable"), count // 2
    return np.concatenate([order[:low], order[len(order) - (count - low) :]])


def from_each_range(losses: np.ndarray, count: int, seed: int) -> np.ndarray:
    """KM-ST: as many from each of equal ranges from 0 to the largest loss. Random others make up a shortfall."""
    order = at_random(losses, len(losses), seed)
    ranges = np.minimum(RANGES * (losses[order] / (losses.max() or 1)), RANGES - 1).astype(int)
    picked = np.concatenate([order[ranges == number][: count // RANGES] for number in range(RANGES)])
    return np.concatenate([picked, order[~np.isin(order, picked)][: count - len(picked)]])


def _pick(choose: Callable[..., np.ndarray], trainer: Trainer, failures: Examples, count: int) -> np.ndarray:
    return choose(first_order_losses(trainer, failures), count, trainer.settings.seed)


random, be_st, km_st = (partial(_pick, each) for each in (at_random, both_ends, from_each_range))
