"""Training losses, on a model's flattened outputs. Importing this needs PyTorch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional


class Losses(Protocol):
    def supervised(self, outputs: Tensor, labels: Tensor) -> Tensor: ...

    def consistency(self, clean: Tensor, mutated: Tensor) -> Tensor:
        """As in TRADES: the divergence of the mutant's answer from the clean one's."""


@dataclass(frozen=True)
class ClassLosses:
    squashed: bool  # the outputs are probabilities
    exclusive: bool  # the columns are one choice, and not a yes or no each

    def supervised(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return -self._log_probabilities(outputs).gather(2, labels.long().reshape(len(labels), -1, 1)).mean()

    def consistency(self, clean: Tensor, mutated: Tensor) -> Tensor:
        before, after = self._log_probabilities(clean), self._log_probabilities(mutated)
        return (before.exp() * (before - after)).sum(2).mean()

    def _log_probabilities(self, outputs: Tensor) -> Tensor:
        """[input, choice, option]"""
        logits = outputs.clamp_min(1e-12).log() if self.squashed else outputs
        if self.exclusive:
            return logits[:, None].log_softmax(2)
        against = (1 - outputs).clamp_min(1e-7).log() if self.squashed else torch.zeros_like(logits)
        return torch.stack([against, logits], 2).log_softmax(2)


@dataclass(frozen=True)
class DistanceLosses:
    tolerance: tuple[float, ...]

    def supervised(self, outputs: Tensor, labels: Tensor) -> Tensor:
        tolerance = torch.tensor(self.tolerance)
        return functional.smooth_l1_loss(outputs / tolerance, labels.float() / tolerance)

    def consistency(self, clean: Tensor, mutated: Tensor) -> Tensor:
        return self.supervised(mutated, clean)
