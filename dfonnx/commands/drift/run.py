"""Has my data changed, and how well does the model do on it?"""

from pathlib import Path
from typing import Any

import numpy as np
import scipy

from dfonnx.commands.advice import Advice, draw_an_audit
from dfonnx.commands.drift.assessment import Assessment
from dfonnx.commands.drift.auditing import best_estimate
from dfonnx.commands.drift.opinions import Opinions, gather_opinions
from dfonnx.commands.drift.options import DriftSettings
from dfonnx.commands.drift.profile_file import save_profile
from dfonnx.commands.drift.result import ClassShare, DriftResult, MovedInput, NewGroup, ShiftedLayer, ShiftedMap
from dfonnx.commands.drift.sample import FEWEST_IMAGES, MOST_IMAGES, take_sample
from dfonnx.commands.drift.testing import LEVEL
from dfonnx.commands.slices import describing
from dfonnx.options.shared import ModelSettings
from dfonnx.runs.result import NextStep
from dfonnx.study.concluding import conclude
from dfonnx.study.models import AnyModel
from dfonnx.study.opening import open_study
from dfonnx.study.pictures import contact_sheet, portraits
from dfonnx.study.profile import Profile
from dfonnx.study.study import Study

MOVED_INPUTS = 48


def drift(model: AnyModel, data: Any, settings: DriftSettings) -> DriftResult:
    with open_study("drift", model, data, settings) as study:
        found = Assessment(Profile(study))
        found.warn_if_too_few()
        opinions = gather_opinions(study, found.judge, whitening=found.whitening)
        layers, maps = _shifts(found)
        groups, minority = _groups(found), found.minority
        if settings.save_profile:
            save_profile(Path(settings.save_profile), found.reference, study.subject)
        return conclude(
            study,
            DriftResult,
            _next_steps,
            reference=found.known,
            maps_named=[(each.layer_index, each.channel) for each in maps[: 10 * found.drifted]],
            drifted=found.drifted or bool(groups),
            groups=groups,
            outliers=[study.data.id(at) for at in minority.new.index[minority.outliers()].tolist()] if minority else [],
            p_value=found.difference.p_value,
            class_mix_changed=found.class_mix_changed,
            class_mix=_class_mix(found),
            layers=layers,
            maps=maps,
            resembles=groups[0].resembles if groups else found.resembles,
            moved_inputs=_moved_inputs(found, opinions),
            estimated_accuracy=best_estimate(found, opinions),
            adapt_helps=found.adapt_helps,
            profile=str(settings.save_profile) if settings.save_profile else None,
        )


def _shifts(found: Assessment) -> tuple[list[ShiftedLayer], list[ShiftedMap]]:
    known, sample, watched = found.reference.sample, found.sample, found.study.subject.layers
    moves = sample.means - known.means
    errors = np.sqrt(sum(each.deviations**2 / np.maximum(each.sums[0], 1) for each in (known, sample)))
    beyond_chance = np.abs(moves) > scipy.stats.norm.isf(LEVEL / 2 / len(moves)) * errors + 1e-6 * np.abs(known.means)
    layers, maps, start = [], [], 0
    for layer in watched:
        own = slice(start, start := start + layer.channels)
        # A map that is nearly silent on the reference would otherwise lead the list with any movement at all.
        shifts = moves[own] / (np.maximum(known.deviations[own], 0.25 * known.deviations[own].mean()) + 1e-12)
        size = float(np.sqrt(np.square(shifts).mean()))
        layers.append(ShiftedLayer(layer.name, layer.index, size, int(beyond_chance[own].sum()), layer.channels))
        maps += [ShiftedMap(layer.name, layer.index, channel, shift) for channel, shift in enumerate(shifts.tolist())]
    return layers, sorted(maps, key=lambda each: -abs(each.shift))


def _groups(found: Assessment) -> list[NewGroup]:
    study, groups = found.study, []
    for own in found.groups:
        assert found.minority
        others = np.setdiff1d(found.minority.new.index, np.concatenate(found.groups))
        is_large = len(own) >= FEWEST_IMAGES
        groups.append(
            NewGroup(
                [study.data.id(index) for index in own.tolist()],
                len(own) / len(found.minority.new.index),
                " ".join(describing.contrasts(study, own, others)),
                found.resembling(take_sample(study, study.data, own[:MOST_IMAGES])) if is_large else [],
                contact_sheet(study, own, f"group-{own[0]}"),
            )
        )
    return groups


def _class_mix(found: Assessment) -> list[ClassShare]:
    before, after = found.mixes
    names = found.study.names
    return [
        ClassShare(names[number] if number < len(names) else str(number), float(before[number]), float(after[number]))
        for number in np.argsort(-np.abs(after - before), kind="stable").tolist()
    ]


def _moved_inputs(found: Assessment, opinions: Opinions) -> list[MovedInput]:
    assert opinions.distances is not None
    study, usual = found.study, np.median(found.whitening.distances(found.reference.sample.looks)) + 1e-12
    rows = np.argsort(-opinions.distances, kind="stable")[:MOVED_INPUTS]
    indices = opinions.index[rows].tolist()
    pictures = portraits(study, indices, MOVED_INPUTS)
    return [
        MovedInput(study.data.id(index), index, float(distance / usual), pictures.get(index))
        for index, distance in zip(indices, opinions.distances[rows], strict=True)
    ]


def _next_steps(study: Study[ModelSettings], result: DriftResult) -> list[NextStep]:
    advice = Advice(study)
    if result.adapt_helps:
        return [
            advice.with_reference("Realigning should help. To write that model", "adapt", to=advice.new_file("adapted"))
        ]
    if result.drifted:
        return [draw_an_audit(advice, "To measure what it costs, label a few images. To draw them")]
    if result.profile or result.reference.is_profile:
        return [NextStep("Run this on each new batch of images.")]
    return [NextStep("To watch new images without the reference's own, save it once with --save-profile.")]
