"""Can one map be driven to break a prediction?"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from dfonnx.analyses.attacking.ball import Attack, levels, moved, noise
from dfonnx.analyses.common.seeds import CLEAR, Judge, Seeds
from dfonnx.analyses.common.study import Study
from dfonnx.analyses.scanning.vulnerability import measure_vulnerability
from dfonnx.data.pictures import thumbnail
from dfonnx.errors import DataError, SettingsError
from dfonnx.graph.layers import Layer, pick_layers
from dfonnx.graph.model import ModelSource
from dfonnx.results.maps import AttackedMap, AttackResult
from dfonnx.runtime.units import Record, Unit
from dfonnx.settings.commands import AttackSettings
from dfonnx.settings.techniques import ATTACKS
from dfonnx_kernels.statistics import DISTANCE

SCAN_SAMPLE = 2000
PICTURES = 24


def attack(model: ModelSource, data: Any, settings: AttackSettings) -> AttackResult:
    with Study("attack", model, data, settings) as study:
        layers = study.subject.require_layers("an attack")
        targets = [_named(study, name) for name in settings.maps or ()]
        seeds = Seeds(study, indices=np.arange(min(len(study.data), 4 * settings.seeds)))
        if not len(seeds):
            raise DataError(
                f"The model answers none of the first images of {study.data.name} rightly. Try dfonnx init."
            )
        method: Attack = ATTACKS[settings.method].load()(seeds, settings)
        if not targets:
            found = measure_vulnerability(
                study, layers, np.arange(min(len(study.data), SCAN_SAMPLE)), by_operator=False
            )
            targets = [found.maps[column] for column in np.argsort(-found.fvs, kind="stable")[: settings.top]]
        chosen, maps = np.arange(min(len(seeds), settings.seeds)), list[AttackedMap]()
        for layer, channel in targets:
            pixels = method(chosen, layer, channel)
            job = partial(_confirm, seeds.judge, channel, settings.epsilon, settings.seed)
            record = seeds.run(job, chosen, [layer], {"attacked": pixels}, passes=5)
            pictures = []
            for row in np.flatnonzero(record["broken"][:, 0])[: int(bool(settings.out) and len(maps) < PICTURES)]:
                for number, image in enumerate((seeds.pixels(chosen[[row]])[0], pixels[row])):
                    pictures.append(
                        study.attach(f"pictures/map-{layer.index}-{channel}-{number}.png", thumbnail(image))
                    )
            figures = [*record["broken"].mean(axis=0).tolist(), *record["distance"].mean(axis=0).tolist()]
            maps.append(
                AttackedMap(layer.name, layer.index, channel, figures[0], figures[1], figures[2], figures[3], pictures)
            )
            if settings.progress:
                settings.progress("Attacking maps", len(maps), len(targets))
        return study.result(AttackResult, method=settings.method, seeds=len(chosen), maps=maps)


def _named(study: Study[AttackSettings], name: str) -> tuple[Layer, int]:
    pattern, _, channel = name.rpartition(":")
    layers = pick_layers(study.subject.all_layers, [pattern])
    if len(layers) > 1:
        raise SettingsError(f"--maps: '{pattern}' matches {len(layers)} layers. Give one layer's index.")
    if int(channel) >= layers[0].channels:
        raise SettingsError(
            f"--maps: layer {layers[0].index} has the channels 0 to {layers[0].channels - 1}, not {channel}."
        )
    return layers[0], int(channel)


def _confirm(judge: Judge, channel: int, epsilon: float, seed: int, unit: Unit) -> Record:
    """The attack, and random noise of its size, on the untouched model."""
    signs = np.sign(noise(unit.pixels.shape, "control", (seed, unit.given["input"], 0)))
    views, expected = [unit.given["attacked"], moved(unit.pixels, levels(epsilon) * signs)], judge.expected(unit)
    distances = unit.engines[-1].observe(unit.pixels, [None, *views]).statistics[:, :, DISTANCE, channel]
    broken = [judge(unit, view, expected)[0] < -CLEAR for view in views]
    return {"broken": np.stack(broken, axis=1), "distance": np.nan_to_num(distances.T, posinf=0)}
