"""How much of the model does a test set exercise?"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dfonnx.commands.coverage.options import CoverageSettings, ReferenceSettings
from dfonnx.commands.coverage.result import CoverageResult
from dfonnx.commands.coverage.units import Items, Scorer, UnitProfile, observe_means
from dfonnx.errors import SettingsError
from dfonnx.options.shared import ModelSettings
from dfonnx.options.techniques import CRITERIA, Technique
from dfonnx.runs.result import NextStep, Result
from dfonnx.runtime.batches import EVERY, Batch
from dfonnx.runtime.merging import add_each, total
from dfonnx.study.concluding import conclude
from dfonnx.study.models import AnyModel
from dfonnx.study.opening import open_study
from dfonnx.study.study import Study, Tallied, report_weights_outside_layers, tally
from dfonnx.tasks.classes.classifier import lacks_scores


@dataclass(frozen=True)
class _Covered(Tallied):
    items: dict[str, np.ndarray] = total(add_each)  # by criterion. The sum of two truth values is their union
    halves: dict[str, np.ndarray] = total(add_each)  # the same for every other image


def coverage(model: AnyModel, data: Any, settings: CoverageSettings) -> CoverageResult:
    with open_study("coverage", model, data, settings) as study:
        report_weights_outside_layers(study)
        usual = [name for name, criterion in CRITERIA.items() if not criterion.only_when_named]
        names = settings.criteria or [name for name in usual if not _lacks(study, CRITERIA[name])]
        if left_out := [name for name in usual if name not in names and not settings.criteria]:
            study.warn(f"Not measured: {', '.join(left_out)}. They need {_lacks(study, CRITERIA[left_out[0]])}.")
        study.recorder.resolved["criteria"] = list(names)
        criteria, details = measure_coverage(study, names)
        units = sum(layer.channels for layer in study.subject.layers)
        return conclude(study, CoverageResult, _next_steps, criteria=criteria, units=units, **details)


def require(study: Study[ReferenceSettings], name: str, technique: Technique) -> None:
    if technique.needs_maps:
        study.subject.require_layers(name)
    if lack := _lacks(study, technique):
        raise SettingsError(f"{name} needs {lack}.")


def measure_coverage(study: Study[ReferenceSettings], names: Sequence[str]) -> tuple[dict[str, float], dict[str, Any]]:
    """Each criterion's value, and what further fields of the result they give."""
    for name in names:
        require(study, name, CRITERIA[name])
    profile = UnitProfile(study)
    built: dict[str, Items | Scorer] = {name: CRITERIA[name].load()(profile) for name in names}
    by_unit = {name: items for name, items in built.items() if isinstance(items, Items)}
    if by_unit:
        covered = study.run(partial(_cover, by_unit), study.sources(profile.layers), step="Measuring coverage")
    values: dict[str, float] = {}
    details: dict[str, Any] = {}
    for name, criterion in built.items():
        if isinstance(criterion, Scorer):
            values |= criterion.values(EVERY)
            details |= criterion.details
        else:
            values[name] = float(covered.items[name].mean())
            details["halves"] = details.get("halves", {}) | {name: float(covered.halves[name].mean())}
    return values, details


def _lacks(study: Study[ReferenceSettings], technique: Technique) -> str | None:
    if technique.needs_reference and study.settings.reference is None:
        return "known data to compare with, such as part of the training set: add --reference DATA"
    if technique.needs_one_class and not study.task.exclusive:
        return (
            f"one predicted class for each image, which the {study.task.kind} task lacks: choose another, or set --task"
        )
    return lacks_scores(study.task) if technique.needs_classes else None


def _cover(criteria: dict[str, Items], batch: Batch) -> _Covered:
    clean, means = observe_means(batch)
    whole, half = (
        {name: items.covered(items.of(rows)) for name, items in criteria.items()}
        for rows in (means, means[batch.indices % 2 == 0])
    )
    return _Covered(whole, half, tally=tally(batch, clean))


def _next_steps(study: Study[ModelSettings], result: Result) -> list[NextStep]:
    return [NextStep("To hold a test set to a level, give a gate the limit --min-coverage.")]
