"""Fine-tuning on clean images, fresh mutants and saved failures."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx
import torch
from torch import Tensor

from dfonnx.autograd.network import Network, with_weights
from dfonnx.commands.repair.options import RepairSettings
from dfonnx.commands.repair.stepping import FoundRate, GivenRate
from dfonnx.commands.scan.aligned import Aligner
from dfonnx.errors import ModelError
from dfonnx.graph.finders.finder import Layer
from dfonnx.mutations import keyed
from dfonnx.mutations.mutants import Mutants
from dfonnx.mutations.space import Space
from dfonnx.study.study import Study
from dfonnx.tasks.abilities import Trainable, able

BATCH, BATCH_BYTES = 128, 256 << 20
BLENDS = (0.8, 0.6, 0.4, 0.2)
WARM_UP = 20
FEWEST_WATCHED, MOST_WATCHED = 8, 256
# The harm that training may do, in units of the task's loss: so much, and more for each unit of --max-accuracy-drop.
HARM, HARM_PER_DROP = 0.05, 2.5
# Against 1 for the mutants' labels, so that robustness is not bought with clean accuracy: the weight of the clean
# inputs' labels, and of the original model's outputs for them.
CLEAN_WEIGHT, ANCHOR_WEIGHT = 2.0, 2.0
_DRAWS = 1 << 24  # apart from those that a scan or the held-out test makes


@dataclass(frozen=True)
class Examples:
    index: np.ndarray
    pixels: np.ndarray
    labels: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Examples:
        return Examples(self.index[rows], self.pixels[rows], self.labels[rows])


class Trainer:
    def __init__(
        self,
        study: Study[RepairSettings],
        network: Network,
        maps: Sequence[tuple[Layer, int]],
        data: Examples,
        hard: Examples | None,
        aligner: Aligner | None = None,
    ) -> None:
        """With an `aligner`, the targeted maps are to move with the image, and not to stay where they are."""
        self.aligner = aligner
        self.mean_strengths: list[float] = []  # in each epoch of the latest run
        self.study, self.settings, self.network, self.data, self.hard = study, study.settings, network, data, hard
        self.targets = {layer: [c for other, c in maps if other is layer] for layer, _ in maps}
        self.losses, self.original = (
            able(study.task, Trainable, "repair").losses(),
            study.subject.require_graph("repair").model.proto,
        )
        self.weights = network.weights(self.original)
        self.masks = self._filter_masks() if self.settings.train == "maps" else {}
        if self.settings.train == "maps":
            self.weights = {name: self.weights[name] for name in self.masks}
        if not self.weights:
            raise ModelError(
                f"{study.subject.name} has no such weights in its main graph. Try --train all, or export it again."
            )
        self.batch = max(2, min(BATCH, len(data.index) // 8, BATCH_BYTES // study.subject.untouched.program.weight))
        rows = np.arange(len(data.index))
        self.anchors = self._outputs(rows)
        # Harm shows only on images that are not trained on, and the held-out ones must stay unseen to judge the result.
        count = min(max(FEWEST_WATCHED, len(rows) // 8), MOST_WATCHED, len(rows) // 2)
        order = keyed.shuffled(self.settings.seed, "watched", rows)
        self.watched, self.trained = map(np.sort, np.split(order, [0 if self.settings.learning_rate else count]))
        self.start = {name: weight.clone() for name, weight in self.weights.items()}
        for weight in self.weights.values():
            weight.requires_grad_()

    def checkpoints(self, choose: Callable[[Lesson], np.ndarray]) -> Iterator[tuple[int, float, onnx.ModelProto]]:
        """The epoch, the share of its change to the weights, and the model. Each run starts from the original.

        After the last epoch come blends with the original weights, which win back clean accuracy (as in WiSE-FT).
        """
        settings, weights = self.settings, list(self.weights.values())
        self.mean_strengths = []
        for name, weight in self.weights.items():
            weight.detach().copy_(self.start[name])
        steps = math.ceil(len(self.trained) / self.batch)
        total = steps * settings.epochs
        limit = HARM + HARM_PER_DROP * settings.allowed_drop
        stepper = (
            GivenRate(weights, settings.learning_rate)
            if settings.learning_rate
            else FoundRate(weights, self._harm, limit, total)
        )
        for epoch in range(settings.epochs):
            order = keyed.shuffled(settings.seed, f"epoch {epoch}", self.trained)
            chosen = []
            for done, rows in enumerate(np.array_split(order, steps), epoch * steps + 1):
                share = min(1, done / min(WARM_UP, total / 10)) * (1 + math.cos(math.pi * (done - 1) / total)) / 2
                lesson = Lesson(self.data[rows], self.study.space, _DRAWS + epoch, done / total)
                chosen.append(choose(lesson))
                if self._find_gradients(rows, lesson.mutants(chosen[-1]), epoch):
                    stepper.step(share)
                stepper.review(done, ends_epoch=done % steps == 0)
                if settings.progress:
                    settings.progress("Training", done, total)
            self.mean_strengths.append(float(np.concatenate(chosen).mean()))
            yield epoch + 1, 1.0, with_weights(self.original, self.weights)
        for share in BLENDS:
            blend = {name: self.start[name].lerp(weight, share) for name, weight in self.weights.items()}
            yield settings.epochs, share, with_weights(self.original, blend)

    def each_loss(self, outputs: Tensor, labels: np.ndarray) -> Tensor:
        """The task's loss for each image."""
        return torch.vmap(self.losses.supervised)(outputs[:, None], torch.from_numpy(labels)[:, None])

    def _harm(self) -> float:
        """At most how much worse the answers on the watched images have become.

        Outputs that have hardly moved are harmless, and so are those that fit the labels as well as they did.
        With few images only the first can be shown, so training then stays near the original.
        """
        labels = self.data.labels[self.watched]
        before, after = self.anchors[self.watched], self._outputs(self.watched)
        self.study.executor.passes += len(labels)
        drifts = torch.vmap(self.losses.consistency)(before[:, None], after[:, None])
        rises = self.each_loss(after, labels) - self.each_loss(before, labels)
        return min(_upper_bound(drifts.tolist()), _upper_bound(rises.tolist()))

    @torch.no_grad()
    def _outputs(self, rows: np.ndarray) -> Tensor:
        parts = np.array_split(rows, math.ceil(len(rows) / (2 * self.batch)))
        return torch.cat([self.network(torch.from_numpy(self.data.pixels[part]).float())[-1] for part in parts])

    def _find_gradients(self, rows: np.ndarray, mutants: Mutants, epoch: int) -> bool:
        """Leaves them on the weights, and says whether they are finite."""
        for weight in self.weights.values():
            weight.grad = None
        self._loss(rows, mutants, epoch).backward()
        for name, mask in self.masks.items():
            self.weights[name].grad.mul_(mask)
        return bool(torch.nn.utils.clip_grad_norm_(self.weights.values(), 5.0).isfinite())

    def _loss(self, rows: np.ndarray, mutants: Mutants, epoch: int) -> Tensor:
        losses, settings, data, count = self.losses, self.settings, self.data, len(rows)
        pixels, labels = data.pixels[rows], data.labels[rows]
        images, answers = [pixels, mutants.render(pixels)], [labels, labels]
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
            scores = []
            for each, (layer, channels) in zip(maps, self.targets.items(), strict=True):
                picked, sources = each[:, channels], self.aligner.sources(layer, mutants) if self.aligner else None
                scores.append(_instability(picked[clean], picked[mutated], sources))
            loss = loss + settings.stability * torch.cat(scores).mean()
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


def _upper_bound(values: Sequence[float]) -> float:
    """Of their mean: two standard errors over it."""
    return float(np.mean(values) + 2 * np.std(values) / math.sqrt(max(1, len(values) - 1)))


def _instability(clean: Tensor, mutated: Tensor, sources: tuple[np.ndarray, np.ndarray] | None = None) -> Tensor:
    """Like the `relative` score of each map on this batch, or with `Aligner.sources` like its `aligned` score.

    Shrinking a map's values does not lower it. The variance is that of the clean and the mutated values together,
    which keeps `relative` under 4. Over the clean variance alone, a map that only mutants wake scores millions, and
    training would give up everything else for it.
    """
    axes = [0, *range(2, clean.ndim)]
    distance = _moved_distance(clean, mutated, *sources) if sources else (clean - mutated).square().mean(axes)
    return distance / (torch.cat([clean, mutated]).var(axes) + 1e-6)


def _moved_distance(clean: Tensor, mutated: Tensor, positions: np.ndarray, weights: np.ndarray) -> Tensor:
    """The mean of the kernel `moved_distances` over the inputs, in a form that can be differentiated."""
    clean, mutated = (maps.reshape(*maps.shape[:2], -1) for maps in (clean, mutated))
    corners = torch.from_numpy(positions.astype(np.int64)).flatten(1)[:, None].expand(-1, clean.shape[1], -1)
    shares = torch.from_numpy(weights)[:, None]
    moved = (clean.gather(2, corners).unflatten(2, (-1, 4)) * shares).sum(3)
    in_view = shares.sum(3) > 0
    distances = ((moved - mutated).square() * in_view).sum(2) / in_view.sum(2).clamp_min(1)
    return distances.sum(0) / in_view.any(2).sum().clamp_min(1)


@dataclass(frozen=True)
class Lesson:
    """The images of one step of training, each with a random mutation whose strength is still open."""

    images: Examples
    space: Space
    draw: int
    progress: float  # the share of all steps that is done with this one

    @property
    def drawn_strengths(self) -> np.ndarray:
        return np.asarray(np.abs(self._points).max(axis=1))

    def mutants(self, strengths: np.ndarray) -> Mutants:
        points = self._points * (strengths / self.drawn_strengths)[:, None]
        return self.space.mutants(points, self.images.index, self.draw)

    @cached_property
    def _points(self) -> np.ndarray:
        return self.space.draw(self.images.index, self.draw)
