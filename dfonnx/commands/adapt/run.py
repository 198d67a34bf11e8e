"""Write the same graph, realigned to the data without labels."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dfonnx.commands.adapt.options import AdaptSettings
from dfonnx.commands.adapt.result import AdaptResult, Performance, RealignedLayer, ReferenceCost
from dfonnx.commands.advice import Advice, draw_an_audit
from dfonnx.commands.drift.assessment import Assessment
from dfonnx.commands.drift.opinions import Verdicts, gather_opinions
from dfonnx.commands.drift.reference import KnownImages, sites_of
from dfonnx.errors import ModelError, SettingsError
from dfonnx.graph.model import ModelSource
from dfonnx.graph.saving import save_model
from dfonnx.measures.intervals import drop_of, paired_bootstrap
from dfonnx.measures.sufficiency import ALLOWED_LOSS, FEWEST, require_evidence
from dfonnx.options.shared import ModelSettings
from dfonnx.runs.result import NextStep
from dfonnx.study.concluding import conclude
from dfonnx.study.opening import open_study
from dfonnx.study.profile import Profile
from dfonnx.study.protecting import model_to_write
from dfonnx.study.study import Study


def adapt(model: ModelSource, data: Any, settings: AdaptSettings) -> AdaptResult:
    target = model_to_write(settings.to)
    with open_study("adapt", model, data, settings) as study:
        source = study.subject.require_graph("adapt").model
        _require_adaptable(study)
        found = Assessment(Profile(study))
        found.warn_if_too_few()
        opinions = gather_opinions(study, found.judge)
        verdicts = opinions.verdicts
        assert verdicts
        if study.data.audit is not None and not study.data.audit.any():  # ranked picks are the old model's mistakes
            verdicts = replace(
                verdicts, right=np.full_like(verdicts.right, -1), second_right=np.full_like(verdicts.right, -1)
            )
        estimates = not (found.lacks_estimate or found.doubt_of_estimate)
        before = Performance(float(verdicts.chance.mean()) if estimates else None, _accuracy(verdicts.right))
        after = Performance(
            float(verdicts.second_chance.mean()) if estimates else None, _accuracy(verdicts.second_right)
        )
        helped = found.adapt_helps and _is_a_gain(study, verdicts, opinions.digests)
        cost = _reference_cost(found) if helped else None
        if helped:
            save_model(found.realigned, source, target, "adapt")
        return conclude(
            study,
            AdaptResult,
            _next_steps,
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
            "could show that it helps. See what changed with the command drift, and fine-tune in your own framework."
        )
    if not sites_of(subject):
        raise ModelError(
            f"{subject.name} has no convolution with stored weights of its own, so there is nothing to realign. "
            "Export it with constants folded and without If branches, and choose no --layers that leave them out."
        )


def _accuracy(right: np.ndarray) -> float | None:
    return float(right[right >= 0].mean()) if (right >= 0).any() else None


def _is_a_gain(study: Study[AdaptSettings], verdicts: Verdicts, digests: np.ndarray) -> bool:
    """By the data's labels if it has enough, and otherwise by each answer's estimated chance of being right."""
    labelled = verdicts.right >= 0
    if labelled.sum() >= FEWEST:
        drop = drop_of(verdicts.right[labelled] > 0, verdicts.second_right[labelled] > 0, digests[labelled])
        remedy = "Label more of the images."
    else:
        estimate = paired_bootstrap(partial(_mean, verdicts.chance), partial(_mean, verdicts.second_chance), digests)
        assert estimate
        drop, remedy = estimate, "Add more images."
    if drop.rate.value > 0:
        study.warn(f"On these images, realigning would lose {100 * drop.rate.value:.1f} points of accuracy.")
        return False
    require_evidence(drop, ALLOWED_LOSS, 1, remedy)
    return True


def _mean(values: np.ndarray, weights: np.ndarray) -> float:
    return float(np.average(values, weights=weights))


def _reference_cost(found: Assessment) -> ReferenceCost | None:
    reference = found.reference
    if not isinstance(reference, KnownImages):
        return None
    verdicts = gather_opinions(found.study, found.judge, other=(reference.data, reference.labels)).verdicts
    assert verdicts
    accuracies = _accuracy(verdicts.right), _accuracy(verdicts.second_right)
    return ReferenceCost(len(verdicts.agrees), float(verdicts.agrees.mean()), *accuracies)


def _layers(found: Assessment) -> list[RealignedLayer]:
    assert found.realignment
    gains = {site: each.gain for site, each in found.realignment.best.corrections.items()}
    medians = {site: np.median(gain.diagonal() if gain.ndim == 2 else gain) for site, gain in gains.items()}
    layers = [RealignedLayer(site.layer.name, site.layer.index, float(gain)) for site, gain in medians.items()]
    return sorted(layers, key=lambda each: each.index)


def _next_steps(study: Study[ModelSettings], result: AdaptResult) -> list[NextStep]:
    advice = Advice(study)
    if result.written:
        return [
            NextStep("Use it only on images like these."),
            draw_an_audit(advice, "To draw a few to confirm the gain on"),
        ]
    if result.drifted:
        return [advice.with_reference("To see what changed", "drift")]
    return [NextStep("Keep the model as it is.")]
