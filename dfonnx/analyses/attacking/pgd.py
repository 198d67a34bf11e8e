"""The paper's feature map attack: signed gradient steps from a random start."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from dfonnx.analyses.attacking.ball import Attack, Keys, levels, moved, noise
from dfonnx.analyses.common.gradients import differentiable
from dfonnx.analyses.common.seeds import Seeds
from dfonnx.graph.layers import Layer
from dfonnx.settings.commands import AttackSettings

if TYPE_CHECKING:
    from dfonnx.autograd.network import Network

STEPS = 20
BATCH_PIXELS = 1 << 18


def prepare(seeds: Seeds, settings: AttackSettings) -> Attack:
    network = differentiable(seeds.study.subject)
    steps = seeds.study.recorder.resolved["steps"] = settings.steps or STEPS

    def attack(chosen: np.ndarray, layer: Layer, channel: int) -> np.ndarray:
        seeds.study.executor.passes += (1 + steps) * len(chosen)
        keys = (settings.seed, seeds.index[chosen], 0)
        return climb(
            network, seeds.pixels(chosen), (layer, [channel]), settings.epsilon, settings.epsilon / 3, steps, keys
        )

    return attack


def climb(
    network: Network,
    pixels: np.ndarray,
    maps: tuple[Layer, Sequence[int]],
    epsilon: float,
    stride: float,
    steps: int,
    keys: Keys,
) -> np.ndarray:
    """Images within `epsilon` of `pixels` whose maps lie far from theirs."""
    import torch

    radius, taps, channels = levels(epsilon), [maps[0].tap], list(maps[1])
    changes = radius * noise(pixels.shape, "start", keys)
    size = max(1, BATCH_PIXELS // (pixels.shape[1] * pixels.shape[2]))
    for start in range(0, len(pixels), size):
        source, change = (
            torch.from_numpy(pixels[start : start + size]).float(),
            torch.from_numpy(changes[start : start + size]),
        )
        clean = network(source, taps, answers=False)[0][:, channels]
        for _ in range(steps):
            image = (source + change).clamp(0, 255).requires_grad_()
            distance = (network(image, taps, answers=False)[0][:, channels] - clean).square().sum()
            direction = torch.autograd.grad(distance, image)[0].sign().nan_to_num()
            change = (image.detach() + 255 * stride * direction - source).clamp(-radius, radius)
        changes[start : start + size] = change.numpy()
    return moved(pixels, changes)
