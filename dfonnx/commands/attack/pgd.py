"""The paper's feature map attack: signed gradient steps from a random start."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from dfonnx.commands.attack.ball import Attack, Keys, levels, moved, noise, parts
from dfonnx.commands.attack.each_map import attack_each_map
from dfonnx.commands.attack.options import AttackSettings
from dfonnx.commands.attack.result import AttackedMap
from dfonnx.graph.finders.finder import Layer
from dfonnx.study.gradients import differentiable
from dfonnx.study.seeds import Seeds

if TYPE_CHECKING:
    from dfonnx.autograd.network import Network

STEPS = 20


def attack(seeds: Seeds, chosen: np.ndarray, settings: AttackSettings) -> list[AttackedMap]:
    return attack_each_map(_prepare, seeds, chosen, settings)


def _prepare(seeds: Seeds, settings: AttackSettings) -> Attack:
    network = differentiable(seeds.study.subject)
    steps = seeds.study.recorder.resolved["steps"] = settings.steps or STEPS

    def on_map(chosen: np.ndarray, layer: Layer, channel: int) -> np.ndarray:
        seeds.study.executor.passes += (1 + steps) * len(chosen)
        keys = (settings.seed, seeds.index[chosen], 0)
        return climb(
            network, seeds.pixels(chosen), (layer, [channel]), settings.epsilon, settings.epsilon / 3, steps, keys
        )

    return on_map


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
    for part in parts(len(pixels), pixels.shape[1:]):
        source, change = torch.from_numpy(pixels[part]).float(), torch.from_numpy(changes[part])
        clean = network(source, taps, answers=False)[0][:, channels]
        for _ in range(steps):
            image = (source + change).clamp(0, 255).requires_grad_()
            distance = (network(image, taps, answers=False)[0][:, channels] - clean).square().sum()
            direction = torch.autograd.grad(distance, image)[0].sign().nan_to_num()
            change = (image.detach() + 255 * stride * direction - source).clamp(-radius, radius)
        changes[part] = change.numpy()
    return moved(pixels, changes)
