"""RobOT's choice of the failures to train on (Wang et al. 2021), by their L2 first-order loss.

Each choice takes every failure's loss, a count that is at most their number, and a random seed. It returns rows.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from dfonnx.analyses.common.first_order import first_order_loss
from dfonnx.mutations import keyed

if TYPE_CHECKING:
    from dfonnx.analyses.repairing.training import Examples, Trainer

RANGES = 4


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
