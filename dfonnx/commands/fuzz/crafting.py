"""What the strategies that follow gradients share. They change pixels, within --epsilon of the seed image."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dfonnx.commands.attack.ball import levels, noise, parts
from dfonnx.commands.fuzz.strategy import Feedback, SearchState, Strategy
from dfonnx.errors import SettingsError
from dfonnx.graph.finders.finder import Layer
from dfonnx.runtime.subject import Subject
from dfonnx.study.gradients import differentiable, explaining_failures, read_logits
from dfonnx.tasks.classes.classifier import as_classifier

if TYPE_CHECKING:
    from torch import Tensor


class Crafting(Strategy):
    makes_pixels = True

    def __init__(self, state: SearchState) -> None:
        super().__init__(state)
        self.purpose = f"--strategy {state.settings.strategy}"
        self.subject = self.source_of_gradients()
        self.network = differentiable(self.subject)

    def source_of_gradients(self) -> Subject:
        if self.state.seeds.baseline:
            raise SettingsError(f"{self.purpose} cannot take a --baseline. Use guided or deepxplore.")
        return self.state.seeds.study.subject

    def feature_layer(self) -> Layer:
        if not self.subject.feature_layers:
            raise SettingsError(f"{self.purpose} needs a convolution or a transformer block. Add one to --layers.")
        return self.subject.feature_layers[0]

    def origin(self, seed: int) -> tuple[str, str]:
        """The cause and the description of this seed's failure."""
        return "gradient", f"gradient steps within {self.state.settings.epsilon:g}"


@dataclass(frozen=True)
class Walkers:
    """Some seeds, where their walks have brought them, and how far each pixel may go."""

    seeds: np.ndarray
    images: Tensor  # in grey levels, and they require a gradient
    low: Tensor
    high: Tensor

    def slopes(self, objective: Tensor) -> Tensor:
        """The gradient of each image's objective. Zero where it is not finite."""
        import torch

        return torch.autograd.grad(objective.sum(), self.images)[0].nan_to_num(0, 0, 0)

    def unblocked(self, slopes: Tensor) -> Tensor:
        """Zero for the pixels that have reached their limit in that direction."""
        return slopes * ((slopes > 0) & (self.images < self.high) | (slopes < 0) & (self.images > self.low))


class Walking(Crafting):
    """Each proposal is one step of a seed's walk, so the untouched model judges every step, as uint8 pixels."""

    cost = 2  # the gradient, and the query
    length: int  # of a walk, in steps

    def __init__(self, state: SearchState) -> None:
        super().__init__(state)
        count = len(state.seeds)
        self.radius = levels(state.settings.epsilon)
        self.images = np.zeros((count, *self.subject.feed.frame.shape), np.uint8)
        self.away = np.zeros(count, bool)  # it stands at its row of `images`, and not at its seed image

    @classmethod
    def allowance(cls) -> int:
        return cls.cost * cls.length

    def step(self, walkers: Walkers) -> Tensor:
        """How each image should change, in grey levels."""
        raise NotImplementedError

    def choose(self, count: int) -> np.ndarray:
        return self.state.fewest_tries(count)

    def propose(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        seeds = self.choose(count)
        return seeds, np.concatenate([self._stepped(seeds[part]) for part in parts(len(seeds), self.images.shape[1:])])

    def learn(self, seeds: np.ndarray, points: np.ndarray, reply: Feedback) -> None:
        self.images[seeds], self.away[seeds] = points, True

    def at_end(self, seeds: np.ndarray) -> np.ndarray:
        """Those of the seeds that have just finished a walk."""
        return seeds[self.state.tries[seeds] % self.length == 0]

    def walkers(self, seeds: np.ndarray) -> Walkers:
        import torch

        sources = self.state.seeds.pixels(seeds).astype(np.float32)
        images = np.where(self.away[seeds, None, None, None], self.images[seeds], sources)
        low, high = (torch.from_numpy(np.clip(sources + reach, 0, 255)) for reach in (-self.radius, self.radius))
        return Walkers(seeds, torch.from_numpy(images).requires_grad_(), low, high)

    def _stepped(self, seeds: np.ndarray) -> np.ndarray:
        state, walkers = self.state, self.walkers(seeds)
        with explaining_failures(self.subject, self.purpose):
            change = self.step(walkers).detach().nan_to_num(0, 0, 0).numpy()
        # Rounding at random keeps the mean of a step, which plain rounding would lose under half a level.
        keys = (state.space.seed, state.seeds.index[seeds], state.tries[seeds])
        whole = np.rint(change + 0.499 * noise(change.shape, "rounding", keys))
        return np.asarray(
            np.clip(walkers.images.detach().numpy() + whole, walkers.low.numpy(), walkers.high.numpy()), np.uint8
        )


class Contesting(Walking):
    """Its steps follow a classifier's logits."""

    def __init__(self, state: SearchState) -> None:
        as_classifier(state.seeds.study.task, f"--strategy {state.settings.strategy}")  # before PyTorch is loaded
        super().__init__(state)
        self.task = read_logits(self.subject, self.network, self.purpose)


def each_image(values: Tensor) -> Tensor:
    """One number for each image, in a shape that multiplies its pixels."""
    return values.reshape(-1, 1, 1, 1)


def unit_rms(slopes: Tensor) -> Tensor:
    """Each image's slopes over their root mean square."""
    return slopes / each_image(slopes.flatten(1).square().mean(1).sqrt().clamp_min(1e-30))
