"""Write the same graph, realigned to the data without labels."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dfonnx.analyses.common.concluding import conclude
from dfonnx.analyses.common.opening import open_study
from dfonnx.analyses.common.profile import Profile
from dfonnx.analyses.common.study import Study
from dfonnx.analyses.drifting.assessment import Assessment
from dfonnx.analyses.drifting.opinions import gather_opinions
from dfonnx.analyses.drifting.reference import KnownImages, sites_of
from dfonnx.errors import ModelError, SettingsError
from dfonnx.graph.model import ModelSource
from dfonnx.graph.saving import check_target, save_model
from dfonnx.results.drift import AdaptResult, Performance, RealignedLayer, ReferenceCost
from dfonnx.settings.commands import AdaptSettings

FEWEST_LABELS = 20  # to overrule the choice that was made without them


def adapt(model: ModelSource, data: Any, settings: AdaptSettings) -> AdaptResult:
    if not settings.to:
        raise SettingsError("Name the model to write with -o OUT.onnx.")
    target = Path(settings.to)
    with open_study("adapt", model, data, settings) as study:
        source = study.subject.require_graph("adapt").model
        _require_adaptable(study)
        found = Assessment(Profile(study))
        check_target(target, source, found.inputs)
        found.warn_if_too_few()
        verdicts = gather_opinions(study, found.judge).verdicts
        assert verdicts
        if study.data.audit is not None and not study.data.audit.any():  # ranked picks are the old model's mistakes
            verdicts = replace(verdicts, right=verdicts.right[:0], second_right=verdicts.right[:0])
        estimates = found.lacks_estimate is None
        before = Performance(float(verdicts.chance.mean()) if estimates else None, _accuracy(verdicts.right))
        after = Performance(
            float(verdicts.second_chance.mean()) if estimates else None, _accuracy(verdicts.second_right)
        )
        helped = found.adapt_helps
        if helped and _labels_object(verdicts.right, verdicts.second_right):
            helped = False
            study.warn(f"By the data's own labels, realigning would take the accuracy to {after.accuracy:.1%}.")
        cost = _reference_cost(found) if helped else None
        if helped:
            _warn_of_limits(found)
            save_model(found.realigned, source, target)
        return conclude(
            study,
            AdaptResult,
            reference=found.known,
            drifted=found.drifted,
            p_value=found.difference.p_value,
            helped=helped,
            layers=_layers(found) if helped else [],
            before=before,
            after=after if helped else before,
            reference_cost=cost,
            written=str(target) if helped else None,
        )


def _require_adaptable(study: Study[AdaptSettings]) -> None:
    subject = study.subject
    if subject.require_graph("adapt").quantized:
        raise ModelError(
            f"{subject.name} is quantized, so new weights would not fit its ranges. Adapt the float model, and "
            "quantize the result with the new images."
        )
    if not study.task.exclusive:
        raise SettingsError(
            f"adapt serves classifiers that give one class an image. For the {study.task.kind} task, only labels "
            "could show that it helps. See what changed with dfonnx drift, and fine-tune in your own framework."
        )
    if not sites_of(subject):
        raise ModelError(
            f"{subject.name} has no convolution with stored weights of its own, so there is nothing to realign. "
            "Export it with constants folded and without If branches, and choose no --layers that leave them out."
        )


def _accuracy(right: np.ndarray) -> float | None:
    return float(right[right >= 0].mean()) if (right >= 0).any() else None


def _labels_object(before: np.ndarray, after: np.ndarray) -> bool:
    """adapt needs no labels, but does not write a model that those it has show to be worse."""
    return (before >= 0).sum() >= FEWEST_LABELS and bool(after.sum() < before.sum())


def _reference_cost(found: Assessment) -> ReferenceCost | None:
    reference = found.reference
    if not isinstance(reference, KnownImages):
        return None
    verdicts = gather_opinions(found.study, found.judge, other=(reference.data, reference.labels)).verdicts
    assert verdicts
    accuracies = _accuracy(verdicts.right), _accuracy(verdicts.second_right)
    return ReferenceCost(len(verdicts.agrees), float(verdicts.agrees.mean()), *accuracies)


def _warn_of_limits(found: Assessment) -> None:
    if found.class_mix_changed:
        found.study.warn("The data's class mix differs from the reference's. Check the new model on the other classes.")
    if doubt := found.doubt_of_estimate:
        found.study.warn(f"The estimates are rough, and the new model may still be poor, because {doubt}.")


def _layers(found: Assessment) -> list[RealignedLayer]:
    assert found.realignment
    gains = {site: each.gain for site, each in found.realignment.best.corrections.items()}
    medians = {site: np.median(gain.diagonal() if gain.ndim == 2 else gain) for site, gain in gains.items()}
    layers = [RealignedLayer(site.layer.name, site.layer.index, float(gain)) for site, gain in medians.items()]
    return sorted(layers, key=lambda each: each.index)
