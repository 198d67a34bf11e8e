"""Each task's training losses, on the model's own outputs."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from dfonnx.tasks.classes import Classification, Thresholds
from dfonnx.tasks.distances import Distances
from dfonnx.tasks.task import Task


def log_probabilities(task: Classification | Thresholds, outputs: Tensor) -> Tensor:
    """[input, choice, option]: one choice among the classes, or a no and a yes for each column."""
    squashed = task.scores == "probabilities"
    logits = outputs.clamp_min(1e-12).log() if squashed else outputs
    if isinstance(task, Classification) or (task.kind == "binary" and outputs.shape[1] == 2):
        return logits[:, None].log_softmax(2)
    against = (1 - outputs).clamp_min(1e-7).log() if squashed else torch.zeros_like(logits)
    return torch.stack([against, logits], 2).log_softmax(2)


def supervised(task: Task, outputs: Tensor, labels: Tensor) -> Tensor:
    if isinstance(task, Classification | Thresholds):
        return -log_probabilities(task, outputs).gather(2, labels.long().reshape(len(labels), -1, 1)).mean()
    return _apart(task, outputs, labels.float())


def consistency(task: Task, clean: Tensor, mutated: Tensor) -> Tensor:
    """As in TRADES: the divergence of the mutant's answer from the clean one's."""
    if isinstance(task, Classification | Thresholds):
        before, after = log_probabilities(task, clean), log_probabilities(task, mutated)
        return (before.exp() * (before - after)).sum(2).mean()
    return _apart(task, mutated, clean)


def instability(clean: Tensor, mutated: Tensor) -> Tensor:
    """The `relative` score of each map on this batch. Shrinking a map's values does not lower it."""
    axes = [0, *range(2, clean.ndim)]
    return (clean - mutated).square().mean(axes) / (clean.var(axes) + 1e-6)


def _apart(task: Task, outputs: Tensor, targets: Tensor) -> Tensor:
    assert isinstance(task, Distances)
    tolerance = torch.tensor(task.tolerance)
    return functional.smooth_l1_loss(outputs / tolerance, targets / tolerance)
