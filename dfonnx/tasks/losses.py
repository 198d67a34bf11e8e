"""A model's flattened outputs in PyTorch: training losses, and the logits that a search follows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dfonnx.tasks.predictions import TINY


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


@dataclass(frozen=True)
class Contest:
    """The decision of each image that is nearest to changing."""

    own: Tensor  # the expected answer's logit
    rivals: Tensor  # [image, rival]: the other answers' logits, highest first

    @property
    def margin(self) -> Tensor:
        return self.own - self.rivals[:, 0]

    @property
    def cross_entropy(self) -> Tensor:
        """In a form that keeps its gradient where the expected answer's probability rounds to 1."""
        return functional.softplus(self.rivals.logsumexp(1) - self.own)


def among_classes(outputs: Tensor, expected: np.ndarray, squashed: bool) -> Contest:
    logits = outputs
    if squashed:  # a softmax has lost the logits' common shift
        logs = _log(outputs)
        logits = logs - logs.mean(1, keepdim=True)
    chosen = torch.from_numpy(expected).long()[:, None]
    rivals = logits.scatter(1, chosen, -torch.inf).sort(dim=1, descending=True, stable=True).values[:, :-1]
    return Contest(logits.gather(1, chosen)[:, 0], rivals)


def yes_or_no(outputs: Tensor, expected: np.ndarray, squashed: bool, thresholds: Sequence[float]) -> Contest:
    logits = _log(outputs) if squashed else outputs
    if outputs.shape[1] > len(thresholds):  # a softmax over no and yes
        logits = logits[:, 1:] - logits[:, :1]
    elif squashed:
        logits = logits - _log(1 - outputs)
    signs = torch.from_numpy(2.0 * expected.reshape(len(outputs), -1) - 1).float()
    margin = ((logits - torch.tensor(thresholds).logit()) * signs).min(1).values
    return Contest(margin / 2, -margin[:, None] / 2)


def _log(shares: Tensor) -> Tensor:
    return shares.clamp_min(TINY).log()
