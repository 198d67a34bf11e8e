"""The Square Attack (Andriushchenko and others), with one map's distance from its clean values as the objective."""

import bisect
from functools import partial

import numpy as np

from dfonnx.commands.attack.ball import Attack, levels, moved, noise
from dfonnx.commands.attack.each_map import attack_each_map
from dfonnx.commands.attack.options import AttackSettings
from dfonnx.commands.attack.result import AttackedMap
from dfonnx.graph.finders.finder import Layer
from dfonnx.mutations import keyed
from dfonnx.runtime.batches import Batch
from dfonnx.study.seeds import Seeds

STEPS = 200
HALVINGS = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)  # the shares of the budget at which the square halves


def attack(seeds: Seeds, chosen: np.ndarray, settings: AttackSettings) -> list[AttackedMap]:
    return attack_each_map(_prepare, seeds, chosen, settings)


def _prepare(seeds: Seeds, settings: AttackSettings) -> Attack:
    steps = seeds.study.recorder.resolved["steps"] = settings.steps or STEPS

    def on_map(chosen: np.ndarray, layer: Layer, channel: int) -> np.ndarray:
        job = partial(_search, channel, levels(settings.epsilon), steps, settings.seed)
        return seeds.run(job, chosen, [layer], passes=steps, keeps_maps=True)

    return on_map


def _search(channel: int, radius: int, steps: int, seed: int, batch: Batch) -> np.ndarray:
    pixels, inputs = batch.model.pixels, batch.given["input"]
    count, height, width, channels = pixels.shape

    def feature_map(change: np.ndarray) -> np.ndarray:
        return batch.watched.observe([moved(pixels, change)], keep_maps=True).maps[0][0, :, channel].reshape(count, -1)

    clean = feature_map(np.zeros(()))
    best = np.broadcast_to(
        radius * np.sign(noise((count, 1, width, channels), "stripes", (seed, inputs, 0))), pixels.shape
    ).copy()
    reached = np.square(feature_map(best) - clean).mean(axis=1)
    for step in range(1, steps):
        share = 0.8 / 2 ** bisect.bisect_left(HALVINGS, step / steps)
        side = min(max(1, round((share * height * width) ** 0.5)), height, width)
        chance, trial = keyed.uniform(seed, "square", inputs, step, 2 + channels), best.copy()
        for change, (down, across, *signs) in zip(trial, chance, strict=True):
            top, left = int(down * (height - side + 1)), int(across * (width - side + 1))
            change[top : top + side, left : left + side] = [radius if sign > 0.5 else -radius for sign in signs]
        distance = np.square(feature_map(trial) - clean).mean(axis=1)
        better = distance > reached
        best[better], reached[better] = trial[better], distance[better]
    return moved(pixels, best)
