"""Fine-tuning on clean images, fresh mutants and saved failures."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
import torch
from torch import Tensor

from dfonnx.analyses.common.study import Study
from dfonnx.autograd.network import Network, with_weights
from dfonnx.errors import ModelError
from dfonnx.graph.layers import Layer
from dfonnx.mutations import keyed
from dfonnx.settings.commands import RepairSettings

BATCH, BATCH_BYTES = 128, 256 << 20
BLENDS = (0.8, 0.6, 0.4, 0.2)
RATES = (3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5)
TRIAL_STEPS = 20
# Against 1 for the mutants' labels, so that robustness is not bought with clean accuracy: the weight of the clean
# inputs' labels, and of the original model's outputs for them.
CLEAN_WEIGHT, ANCHOR_WEIGHT = 2.0, 2.0
_DRAWS = 1 << 24  # apart from those that a scan or the held-out test makes


@dataclass(frozen=True)
class Examples:
    index: np.ndarray
    pixels: np.ndarray
    labels: np.ndarray


class Trainer:
    def __init__(
        self,
        study: Study[RepairSettings],
        network: Network,
        maps: Sequence[tuple[Layer, int]],
        data: Examples,
        hard: Examples | None,
    ) -> None:
        self.study, self.settings, self.network, self.data, self.hard = study, study.settings, network, data, hard
        self.targets = {layer: [c for other, c in maps if other is layer] for layer, _ in maps}
        self.losses, self.original = study.task.losses(), study.subject.require_graph("repair").model.proto
        self.weights = network.weights(self.original)
        self.masks = self._filter_masks() if self.settings.train == "maps" else {}
        if self.settings.train == "maps":
            self.weights = {name: self.weights[name] for name in self.masks}
        if not self.weights:
            raise ModelError(
                f"{study.subject.name} has no such weights in its main graph. Try --train all, or export it again."
            )
        self.batch = max(2, min(BATCH, len(data.index) // 8, BATCH_BYTES // study.subject.untouched.program.weight))
        with torch.no_grad():
            parts = np.array_split(data.pixels, math.ceil(len(data.pixels) / self.batch))
            self.anchors = torch.cat([network(torch.from_numpy(part).float())[-1] for part in parts])
        self.start = {name: weight.clone() for name, weight in self.weights.items()}
        for weight in self.weights.values():
            weight.requires_grad_()

    def checkpoints(self) -> Iterator[tuple[int, float, onnx.ModelProto]]:
        """The epoch, the share of its change to the weights, and the model.

        After the last epoch come blends with the original weights, which win back clean accuracy (as in WiSE-FT).
        """
        original = self.original
        settings, steps = self.settings, math.ceil(len(self.data.index) / self.batch)
        rate = self.study.recorder.resolved["learning_rate"] = settings.learning_rate or self._find_rate()
        optimiser, total = torch.optim.Adam(self.weights.values(), rate), steps * settings.epochs
        warm_up = min(TRIAL_STEPS, total / 10)
        for epoch in range(settings.epochs):
            for done, rows in enumerate(self._batches(epoch), epoch * steps):
                optimiser.param_groups[0]["lr"] = (
                    rate * min(1, (done + 1) / warm_up) * (1 + math.cos(math.pi * done / total)) / 2
                )
                self._step(optimiser, rows, epoch)
                if settings.progress:
                    settings.progress("Training", done + 1, total)
            yield epoch + 1, 1.0, with_weights(original, self.weights)
        for share in BLENDS:
            blend = {name: self.start[name].lerp(weight, share) for name, weight in self.weights.items()}
            yield settings.epochs, share, with_weights(original, blend)

    def _find_rate(self) -> float:
        """The largest rate at which a few steps lower the loss on other images. Folded batch norms need a small one."""
        batches = list(itertools.islice(self._batches(-1), TRIAL_STEPS + 4))
        probes, steps = batches[: max(1, len(batches) // 6)], batches[max(1, len(batches) // 6) :]

        def loss() -> float:
            with torch.no_grad():
                return sum(float(self._loss(rows, -1)) for rows in probes)

        before = loss()
        for rate in RATES:
            optimiser = torch.optim.Adam(self.weights.values(), rate)
            for rows in steps:
                self._step(optimiser, rows, -1)
            after = loss()
            for name, weight in self.weights.items():
                weight.data.copy_(self.start[name])
            if after < before:
                break
        return rate

    def _batches(self, epoch: int) -> Iterator[np.ndarray]:
        order = keyed.shuffled(self.settings.seed, f"epoch {epoch}", np.arange(len(self.data.index)))
        yield from np.array_split(order, math.ceil(len(order) / self.batch))

    def _step(self, optimiser: torch.optim.Optimizer, rows: np.ndarray, epoch: int) -> None:
        optimiser.zero_grad()
        self._loss(rows, epoch).backward()
        for name, mask in self.masks.items():
            self.weights[name].grad.mul_(mask)
        if torch.nn.utils.clip_grad_norm_(self.weights.values(), 5.0).isfinite():
            optimiser.step()

    def _loss(self, rows: np.ndarray, epoch: int) -> Tensor:
        losses, settings, data, count = self.losses, self.settings, self.data, len(rows)
        pixels, labels = data.pixels[rows], data.labels[rows]
        images, answers = (
            [pixels, self.study.space.random(data.index[rows], _DRAWS + epoch).render(pixels)],
            [labels, labels],
        )
        if self.hard:
            chance = keyed.uniform(settings.seed, "hard", rows[: -(-count // 8)], _DRAWS + epoch)[:, 0]
            picks = (chance * len(self.hard.index)).astype(int)
            images.append(self.hard.pixels[picks])
            answers.append(self.hard.labels[picks])
        batch = torch.from_numpy(np.concatenate(images)).float()
        self.study.executor.passes += len(batch)
        *maps, outputs = self.network(batch, [layer.tap for layer in self.targets])
        clean, mutated = slice(count), slice(count, 2 * count)
        wanted, rest = torch.from_numpy(np.concatenate(answers)), slice(count, None)
        loss = CLEAN_WEIGHT * losses.supervised(outputs[clean], wanted[clean])
        loss = loss + ANCHOR_WEIGHT * losses.consistency(self.anchors[rows], outputs[clean])
        loss = loss + losses.supervised(outputs[rest], wanted[rest])
        loss = loss + settings.consistency * losses.consistency(outputs[clean], outputs[mutated])
        if settings.stability and maps:
            picked = [each[:, channels] for each, channels in zip(maps, self.targets.values(), strict=True)]
            loss = (
                loss
                + settings.stability * torch.cat([_instability(each[clean], each[mutated]) for each in picked]).mean()
            )
        return loss

    def _filter_masks(self) -> dict[str, Tensor]:
        """Which entries of which weights belong to the targeted maps: their kernels and biases."""
        nodes = {node.input[1]: node for node in self.network.interpreter.graph.node if node.op_type == "Conv"}
        masks: dict[str, Tensor] = {}
        for layer, channels in self.targets.items():
            for name in nodes[layer.weight].input[1:] if layer.weight in nodes else ():
                if name in self.weights:
                    masks.setdefault(name, torch.zeros_like(self.weights[name]))[channels] = 1
        return masks


def _instability(clean: Tensor, mutated: Tensor) -> Tensor:
    """The `relative` score of each map on this batch. Shrinking a map's values does not lower it."""
    axes = [0, *range(2, clean.ndim)]
    return (clean - mutated).square().mean(axes) / (clean.var(axes) + 1e-6)
