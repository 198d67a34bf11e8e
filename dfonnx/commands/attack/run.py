"""Can feature maps be driven to break a prediction?"""

from typing import Any

import numpy as np

from dfonnx.commands.advice import Advice
from dfonnx.commands.attack.options import AttackSettings
from dfonnx.commands.attack.result import AttackedLayer, AttackResult
from dfonnx.errors import DataError
from dfonnx.options.shared import ModelSettings
from dfonnx.options.techniques import ATTACKS
from dfonnx.runs.result import NextStep
from dfonnx.study.concluding import conclude
from dfonnx.study.models import AnyModel
from dfonnx.study.opening import open_study
from dfonnx.study.seeds import Seeds
from dfonnx.study.study import Study


def attack(model: AnyModel, data: Any, settings: AttackSettings) -> AttackResult:
    with open_study("attack", model, data, settings, baseline=settings.baseline) as study:
        baseline = study.baseline
        (baseline or study.subject).require_layers("an attack")
        seeds = Seeds(study, baseline, indices=np.arange(min(len(study.data), 4 * settings.seeds)))
        if not len(seeds):
            raise DataError(
                f"The model answers none of the first images of {study.data.name} rightly"
                f"{', and as the baseline does' * bool(baseline)}. Check the preprocessing and the labels."
            )
        chosen = np.arange(min(len(seeds), settings.seeds))
        found = ATTACKS[settings.method].load()(seeds, chosen, settings)
        maps, layer = ([], found) if isinstance(found, AttackedLayer) else (found, None)
        return conclude(
            study,
            AttackResult,
            _next_steps,
            maps_named=[] if baseline else [(each.layer_index, each.channel) for each in maps],
            method=settings.method,
            seeds=len(chosen),
            maps=maps,
            layer=layer,
            baseline=baseline.file if baseline else None,
        )


def _next_steps(study: Study[ModelSettings], result: AttackResult) -> list[NextStep]:
    advice = Advice(study)
    if study.baseline:
        return [advice.on_pair("To see where the two models differ", "compare")]
    return [advice.on_data("To see which maps carry ordinary failures", "scan", impact=5)]
