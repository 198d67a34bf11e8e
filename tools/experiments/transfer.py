"""Does `fia` carry over to other models more often than PGD, at equal radius? A subject's `images=N` sets the cost."""

import tempfile
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

import dfonnx
from dfonnx.commands.attack import pgd
from dfonnx.commands.attack.ball import control, moved
from dfonnx.commands.attack.options import AttackSettings
from dfonnx.research import fia
from dfonnx.study.gradients import differentiable
from dfonnx.study.opening import open_study
from dfonnx.tasks.classes.classifier import as_classifier
from experiments.common import Data, Subject, part, spread, table
from experiments.requantizing import int8_copy

IMAGES, SCANNED = 60, 200
RADII = (4, 8)  # grey levels


def run(subjects: list[Subject], args: Namespace) -> None:
    for given in subjects:
        options = dict(given.options)
        other, count = options.pop("other"), int(options.pop("images", IMAGES))
        subject, rates = replace(given, options=options), defaultdict(list)
        with tempfile.TemporaryDirectory() as folder:
            models = [subject.model, int8_copy(subject, folder), other]
            for seed in range(args.seeds):
                data = part(subject.data, np.random.default_rng(seed).permutation(len(subject.data[0]))[:SCANNED])
                right = np.all([_answers(subject, model, data[0]) == data[1] for model in models], axis=0)
                chosen = part(data, np.flatnonzero(right)[:count])
                for radius, name, pixels in _attacks(subject, data, chosen, seed):
                    rates[radius, name].append([np.mean(_answers(subject, m, pixels) != chosen[1]) for m in models])
                    print(
                        f"{subject.name}, seed {seed}, radius {radius}, {name}: {np.round(rates[radius, name][-1], 2)}",
                        flush=True,
                    )
        rows = [[*key, *(spread(each, 100, 0) for each in np.transpose(seen))] for key, seen in rates.items()]
        header = ["Radius, grey levels", "Attack", "The model itself, %", "Its int8 copy, %", "The other model, %"]
        table(f"Answers changed by attacks crafted on {subject.name}", header, rows, name=subject.name)


def _answers(subject: Subject, model: str, pixels: np.ndarray) -> np.ndarray:
    picks = dfonnx.select(model, pixels, method="random", budget=len(pixels), **subject.options).selected
    return np.array([each.predicted for each in sorted(picks, key=lambda each: each.index)])


def _attacks(subject: Subject, scanned: Data, chosen: Data, seed: int) -> Iterator[tuple[int, str, np.ndarray]]:
    (pixels, labels), keys = chosen, (seed, np.arange(len(chosen[0])), 0)
    top = dfonnx.scan(subject.model, scanned, seed=seed, **subject.options).maps[0]
    with open_study("attack", subject.model, chosen, AttackSettings(**subject.options)) as study:
        source = study.subject
    network = differentiable(source)
    crafter = fia.Crafter(network, as_classifier(source.task, "fia"), fia.middle_tap(source, network)[1])
    weights, target = crafter.weights(pixels, labels, keys), (source.layers[top.layer_index], [top.channel])
    for radius in RADII:
        epsilon = radius / 255
        yield radius, "`fia`", crafter.suppressed(pixels, weights, radius, fia.STEPS)
        yield radius, "PGD on the cross-entropy", _on_the_loss(crafter, chosen, radius)
        on_map = pgd.climb(network, pixels, target, epsilon, epsilon / 3, pgd.STEPS, keys)
        yield radius, "`pgd` on the most vulnerable map", on_map
        yield radius, "random noise", control(pixels, epsilon, seed, keys[1])


def _on_the_loss(crafter: fia.Crafter, data: Data, radius: int) -> np.ndarray:
    """The field's usual PGD, with as many steps as `fia`, each a quarter of the radius."""
    source = torch.from_numpy(data[0].astype(np.float32))
    change = torch.zeros_like(source)
    for _ in range(fia.STEPS):
        images = (source + change).clamp(0, 255).requires_grad_()
        loss = crafter.task.contest(crafter.network(images)[-1], data[1]).cross_entropy.sum()
        change = (change + radius / 4 * torch.autograd.grad(loss, images)[0].sign()).clamp(-radius, radius)
    return moved(data[0], change.numpy())
