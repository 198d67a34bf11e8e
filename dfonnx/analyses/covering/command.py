"""How much of the model does a test set exercise?"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from dfonnx.analyses.common.profile import Profile
from dfonnx.analyses.common.study import Study
from dfonnx.analyses.common.tallies import tally
from dfonnx.analyses.covering.units import Items, observe_means
from dfonnx.errors import SettingsError
from dfonnx.graph.model import ModelSource
from dfonnx.results.maps import CoverageResult
from dfonnx.runtime.units import Record, Total, Unit
from dfonnx.settings.commands import CoverageSettings, ReferenceSettings
from dfonnx.settings.techniques import CRITERIA, Technique
from dfonnx.tasks.task import Task


def coverage(model: ModelSource, data: Any, settings: CoverageSettings) -> CoverageResult:
    with Study("coverage", model, data, settings) as study:
        names = settings.criteria or [name for name, criterion in CRITERIA.items() if not _lacks(study, criterion)]
        if left_out := [name for name in CRITERIA if name not in names and not settings.criteria]:
            study.warnings.append(
                f"Not measured: {', '.join(left_out)}. They need {_lacks(study, CRITERIA[left_out[0]])}."
            )
        study.resolved["criteria"] = list(names)
        criteria = measure_coverage(study, names)
        return study.result(
            CoverageResult, criteria=criteria, units=sum(layer.channels for layer in study.subject.layers)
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
        record = study.run(
            partial(_cover, study.task, by_unit), [study.lane(profile.layers)], step="Measuring coverage"
        )
        built |= {name: record[name].mean() for name in by_unit}
    return {name: float(value) for name, value in built.items()}


def _lacks(study: Study[ReferenceSettings], technique: Technique) -> str | None:
    if technique.needs_reference and study.settings.reference is None:
        return "known data to compare with, such as part of the training set: add --reference DATA"
    if technique.needs_classes and not study.subject.task.classes:
        return f"class scores, which a {study.subject.task.kind} task lacks: choose another method, or set --task"
    return None


def _cover(task: Task, criteria: dict[str, Items], unit: Unit) -> Record:
    outputs, means = observe_means(unit)
    covered = {name: Total(items.covered(items.of(means)), np.logical_or) for name, items in criteria.items()}
    return covered | {"tally": tally(task, outputs, unit)}
