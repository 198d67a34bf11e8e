"""Attacking the vulnerable maps one by one, each beside random noise of the same size."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from dfonnx.commands.attack.ball import Attack, control
from dfonnx.commands.attack.options import AttackSettings
from dfonnx.commands.attack.result import AttackedMap
from dfonnx.commands.scan.vulnerability import measure_vulnerability
from dfonnx.data.images.pictures import thumbnail
from dfonnx.errors import SettingsError
from dfonnx.graph.finders.finder import Layer
from dfonnx.graph.layers import pick_layers
from dfonnx.options.shared import Settings
from dfonnx.runtime.batches import Batch
from dfonnx.study.seeds import CLEAR, Judge, Seeds
from dfonnx.study.study import Study
from dfonnx_kernels.statistics import DISTANCE

SCAN_SAMPLE = 2000
PICTURES = 24


@dataclass(frozen=True)
class _Effects:
    """On the untouched model. A column for the attack, and one for random noise of its size."""

    broken: np.ndarray
    distance: np.ndarray


def attack_each_map(
    prepare: Callable[[Seeds, AttackSettings], Attack], seeds: Seeds, chosen: np.ndarray, settings: AttackSettings
) -> list[AttackedMap]:
    if seeds.baseline:
        raise SettingsError(f"--method {settings.method} cannot take a --baseline. Use fia.")
    study = seeds.study
    targets = [_named(study, name) for name in settings.maps or ()]
    method = prepare(seeds, settings)
    if not targets:
        found = measure_vulnerability(
            study, study.subject.layers, np.arange(min(len(study.data), SCAN_SAMPLE)), by_operator=False
        )
        targets = [found.maps[column] for column in np.argsort(-found.fvs, kind="stable")[: settings.top]]
    maps: list[AttackedMap] = []
    for layer, channel in targets:
        pixels = method(chosen, layer, channel)
        job = partial(_confirm, channel, settings.epsilon, settings.seed)
        effects = seeds.run(job, chosen, [layer], {"attacked": pixels}, passes=5)
        pictures = []
        for row in np.flatnonzero(effects.broken[:, 0])[: int(bool(settings.out) and len(maps) < PICTURES)]:
            for number, image in enumerate((seeds.pixels(chosen[[row]])[0], pixels[row])):
                pictures.append(
                    study.recorder.attach(f"pictures/map-{layer.index}-{channel}-{number}.png", thumbnail(image))
                )
        figures = [*effects.broken.mean(axis=0).tolist(), *effects.distance.mean(axis=0).tolist()]
        maps.append(
            AttackedMap(layer.name, layer.index, channel, figures[0], figures[1], figures[2], figures[3], pictures)
        )
        if settings.progress:
            settings.progress("Attacking maps", len(maps), len(targets))
    return maps


def _named(study: Study[Settings], name: str) -> tuple[Layer, int]:
    pattern, _, channel = name.rpartition(":")
    layers = pick_layers(study.subject.all_layers, [pattern])
    if len(layers) > 1:
        raise SettingsError(f"--maps: '{pattern}' matches {len(layers)} layers. Give one layer's index.")
    if int(channel) >= layers[0].channels:
        raise SettingsError(
            f"--maps: layer {layers[0].index} has the channels 0 to {layers[0].channels - 1}, not {channel}."
        )
    return layers[0], int(channel)


def _confirm(channel: int, epsilon: float, seed: int, batch: Batch) -> _Effects:
    judge = Judge(batch)
    views = [batch.given["attacked"], control(batch.model.pixels, epsilon, seed, batch.given["input"])]
    distances = batch.watched.observe([None, *views]).statistics[:, :, DISTANCE, channel]
    broken = [judge(view).margin < -CLEAR for view in views]
    return _Effects(np.stack(broken, axis=1), np.nan_to_num(distances.T, posinf=0))
