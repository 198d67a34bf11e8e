"""Can feature maps be driven to break a prediction?"""

from __future__ import annotations

from typing import Any

import numpy as np

from dfonnx.analyses.common.concluding import conclude
from dfonnx.analyses.common.opening import AnyModel, open_study
from dfonnx.analyses.common.seeds import Seeds
from dfonnx.errors import DataError
from dfonnx.results.maps import AttackedLayer, AttackResult
from dfonnx.settings.commands import AttackSettings
from dfonnx.settings.techniques import ATTACKS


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
            method=settings.method,
            seeds=len(chosen),
            maps=maps,
            layer=layer,
            baseline=baseline.file if baseline else None,
        )
