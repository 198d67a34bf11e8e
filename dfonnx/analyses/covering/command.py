"""How much of the model does a test set exercise?"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dfonnx.analyses.common.concluding import conclude
from dfonnx.analyses.common.opening import AnyModel, open_study
from dfonnx.analyses.common.profile import Profile
from dfonnx.analyses.common.study import Study, Tallied, tally
from dfonnx.analyses.covering.units import Items, observe_means
from dfonnx.errors import SettingsError
from dfonnx.results.maps import CoverageResult
from dfonnx.runtime.batches import Batch
from dfonnx.runtime.merging import add_each, total
from dfonnx.settings.commands import CoverageSettings, ReferenceSettings
from dfonnx.settings.techniques import CRITERIA, Technique


@dataclass(frozen=True)
class _Covered(Tallied):
    items: dict[str, np.ndarray] = total(add_each)  # by criterion. The sum of two truth values is their union


def coverage(model: AnyModel, data: Any, settings: CoverageSettings) -> CoverageResult:
    with open_study("coverage", model, data, settings) as study:
        names = settings.criteria or [name for name, criterion in CRITERIA.items() if not _lacks(study, criterion)]
        if left_out := [name for name in CRITERIA if name not in names and not settings.criteria]:
            study.warn(f"Not measured: {', '.join(left_out)}. They need {_lacks(study, CRITERIA[left_out[0]])}.")
        study.recorder.resolved["criteria"] = list(names)
        criteria = measure_coverage(study, names)
        return conclude(
            study, CoverageResult, criteria=criteria, units=sum(layer.channels for layer in study.subject.layers)
        )


def require(study: Study[ReferenceSettings], name: str, technique: Technique) -> None:
    if technique.needs_maps:
        study.subject.require_layers(name)
    if lack := _lacks(study, technique):
        raise SettingsError(f"{name} needs {lack}.")


def measure_coverage(study: Study[ReferenceSettings], names: Sequence[str]) -> dict[str, float]:
    for name in names:
        require(study, name, CRITERIA[name])
    profile = Profile(study)
    built = {name: CRITERIA[name].load()(profile) for name in names}
    by_unit = {name: items for name, items in built.items() if isinstance(items, Items)}
    if by_unit:
        covered = study.run(partial(_cover, by_unit), study.sources(profile.layers), step="Measuring coverage")
        built |= {name: items.mean() for name, items in covered.items.items()}
    return {name: float(value) for name, value in built.items()}


def _lacks(study: Study[ReferenceSettings], technique: Technique) -> str | None:
    if technique.needs_reference and study.settings.reference is None:
        return "known data to compare with, such as part of the training set: add --reference DATA"
    return study.task.lacks_scores() if technique.needs_classes else None


def _cover(criteria: dict[str, Items], batch: Batch) -> _Covered:
    clean, means = observe_means(batch)
    return _Covered(
        {name: items.covered(items.of(means)) for name, items in criteria.items()}, tally=tally(batch, clean)
    )
