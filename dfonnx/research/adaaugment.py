"""An adaptation of AdaAugment (Yang et al. 2024): an actor and a critic learn a strength for each image."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy.special import betaincinv
from torch import Tensor, nn

from dfonnx.commands.repair.strengths import Strengths
from dfonnx.commands.repair.training import Lesson
from dfonnx.mutations import keyed
from dfonnx.study.gradients import unit_means

if TYPE_CHECKING:
    from dfonnx.commands.repair.training import Trainer

ACTOR, CRITIC = (128, 64, 2), (128, 128, 1)  # their layers' widths
RATE, DISCOUNT = 3e-4, 0.99
MARGIN = 1e-4  # a Beta distribution has no finite log-density at 0 or 1


class Policy:
    def __init__(self, features: int, seed: int) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.actor, self.critic = _perceptron(features, *ACTOR), _perceptron(features, *CRITIC)
        self.adam = torch.optim.Adam([*self.actor.parameters(), *self.critic.parameters()], RATE)

    @torch.no_grad()
    def strengths(self, states: Tensor, chance: np.ndarray) -> np.ndarray:
        """The quantiles `chance` of each state's Beta distribution."""
        return np.asarray(betaincinv(*self._shapes(states).double().numpy(), chance).clip(MARGIN, 1 - MARGIN))

    def learn(self, states: Tensor, strengths: np.ndarray, rewards: Tensor, reached: Tensor) -> None:
        advantage = rewards + DISCOUNT * self.critic(reached).detach()[:, 0] - self.critic(states)[:, 0]
        likelihood = torch.distributions.Beta(*self._shapes(states)).log_prob(torch.from_numpy(strengths).float())
        loss = (advantage.square() - likelihood * advantage.detach()).mean()
        if loss.isfinite():
            self.adam.zero_grad()
            loss.backward()
            self.adam.step()

    def _shapes(self, states: Tensor) -> Tensor:
        return nn.functional.softplus(self.actor(states)).T + 1


class AdaAugment(Strengths):
    # Its reward asks for weak mutants first and strong ones last, which a ramp gives without learning.
    rival = "ramp"

    def __init__(self, trainer: Trainer) -> None:
        super().__init__(trainer)
        self.taps = [layer.tap for layer in trainer.study.subject.feature_layers]
        self.policy: Policy | None = None

    def choose(self, lesson: Lesson) -> np.ndarray:
        """It also learns from the choice, so that a reward goes to the strength that earned it."""
        images, seed = lesson.images, self.trainer.settings.seed
        states, at_none = self._observe(images.pixels, images.labels)
        self.policy = self.policy or Policy(states.shape[1], seed)
        strengths = self.policy.strengths(states, keyed.uniform(seed, "strength", images.index, lesson.draw)[:, 0])
        reached, at_chosen = self._observe(lesson.mutants(strengths).render(images.pixels), images.labels)
        _, at_full = self._observe(lesson.mutants(np.ones(len(strengths))).render(images.pixels), images.labels)
        rewards = (1 - lesson.progress) * (at_full - at_chosen) + lesson.progress * (at_chosen - at_none)
        self.policy.learn(states, strengths, rewards, reached)
        return strengths

    @torch.no_grad()
    def _observe(self, pixels: np.ndarray, labels: np.ndarray) -> tuple[Tensor, Tensor]:
        """Each image's state and loss. A model without maps has its outputs for a state."""
        self.trainer.study.executor.passes += len(pixels)
        results = self.trainer.network(torch.from_numpy(pixels).float(), self.taps)
        units = unit_means(results[:1]).float()
        # An exported model's values can be of any size, and the policy's rate suits those near 1.
        states = nn.functional.normalize(units).nan_to_num() * units.shape[1] ** 0.5
        return states, self.trainer.each_loss(results[-1], labels)


def _perceptron(*widths: int) -> nn.Module:
    layers = [part for pair in itertools.pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])
