"""Where does a quantized or converted model diverge?"""

from typing import Any

import numpy as np

from dfonnx.commands.advice import Advice
from dfonnx.commands.compare.breakdown import break_down
from dfonnx.commands.compare.examples import draw_differences
from dfonnx.commands.compare.options import CompareSettings
from dfonnx.commands.compare.origin import Divergence, least_agreement
from dfonnx.commands.compare.result import (
    Changed,
    ClassComparison,
    Clipping,
    CompareResult,
    LayerNoise,
    MapNoise,
    Pair,
    blamed,
)
from dfonnx.errors import ModelError
from dfonnx.measures.sufficiency import FEWEST
from dfonnx.measures.table import LIKENESS, names_for, title_of
from dfonnx.measures.tally import agreement_of, is_graded, metric_of, metrics_of
from dfonnx.options.shared import ModelSettings
from dfonnx.runs.result import Finding, NextStep
from dfonnx.study import outcomes
from dfonnx.study.concluding import conclude
from dfonnx.study.health.checking import examine
from dfonnx.study.models import AnyModel
from dfonnx.study.opening import open_study
from dfonnx.study.outcomes import Outcomes
from dfonnx.study.outputs.findings import OutputJudge
from dfonnx.study.outputs.invariance import FEW, SAMPLE, SCENES, under_any_recipe
from dfonnx.study.outputs.measuring import compare_outputs
from dfonnx.study.speed import measure_speed, ratios, slowness
from dfonnx.study.study import Study
from dfonnx.tasks.abilities import finds_nothing

CLEAN, MUTATED = range(2)


def compare(baseline: AnyModel, candidate: AnyModel, data: Any, settings: CompareSettings) -> CompareResult:
    with open_study("compare", candidate, data, settings, baseline=baseline, may_stay_open=True) as opened:
        invariance = under_any_recipe(opened, _is_sound_on_sample)
        study, old = invariance.study, invariance.study.baseline
        mutates = not study.subject.is_recorded
        seen = outcomes.measure(study, old, [study.space] * mutates)
        assert old and seen.baseline and seen.comparison
        findings = [finding for subject in study.subjects for finding in examine(study, subject, seen)]
        outputs = compare_outputs(study, seen.raw)
        differences = OutputJudge(study, outputs).findings() if seen.candidate.finite.all() else []
        speed = measure_speed(study)
        findings += [*differences, *slowness(study, speed)]
        if broken := int((~seen.baseline.finite).sum()):
            study.warn(f"The baseline gives NaN or infinity on {broken:,} inputs, which count as changed.")
        for subject, responses in ((old, seen.baseline), (study.subject, seen.candidate)):
            if fault := finds_nothing(subject.task, responses.counts):
                study.warn(f"Agreement with {subject.name} means little, because {fault.words}. {fault.remedy}")
        divergence = Divergence(study, old, seen)
        invariance.require(not divergence.is_lost and not any(each.fails for each in differences))
        maps, layers = [], []
        for index, (layer, partner) in sorted(divergence.pairs.items()):
            sqnr = divergence.noise[index].sqnr
            maps += [MapNoise(layer.name, index, channel, ratio) for channel, ratio in enumerate(sqnr.tolist())]
            worst, median = float(sqnr.min()), float(np.median(sqnr))
            layers.append(LayerNoise(layer.name, index, partner.name, worst, median, layer.kind))
        everyone = np.ones(len(seen.index), bool)
        classes = [
            ClassComparison(
                number,
                int(rows.sum()),
                _agreement(study, seen, rows, CLEAN),
                _agreement(study, seen, rows, MUTATED) if mutates else None,
                _accuracy(study, seen, rows, CLEAN),
                _accuracy(study, seen, rows, MUTATED),
            )
            for number, rows in outcomes.members(study, seen).items()
        ]
        agreement = agreement_of(study.task).estimate(seen.comparison.agreement[CLEAN], seen.digests)
        alike = {name: outcomes.likeness(study, seen, name) for name in names_for(study.task, LIKENESS)}
        origin = divergence.origin(findings)
        quantizers = [
            Clipping(each.node, share, each.low, each.high, divergence.returned.get(each.node))
            for each, share in divergence.clipping
        ]
        return conclude(
            study,
            CompareResult,
            _next_steps,
            breakdown=break_down(study, seen),
            agreement_measure=title_of(study.task.agrees_by),
            agreement_interval=[agreement.rate.low, agreement.rate.high] if agreement else None,
            likeness={name: estimate.rate.value for name, estimate in alike.items() if estimate} or None,
            origin=origin,
            min_agreement=divergence.min_agreement,
            findings=list(map(Finding.of, findings)),
            quantizers=sorted(quantizers, key=lambda each: -(each.returned or 0)),
            changed=_changed(study, seen),
            baseline=old.file,
            agreement=_agreement(study, seen, everyone, CLEAN),
            mutated_agreement=_agreement(study, seen, everyone, MUTATED) if mutates else None,
            accuracy=_accuracy(study, seen, everyone, CLEAN),
            mutated_accuracy=_accuracy(study, seen, everyone, MUTATED),
            classes=classes,
            output_sqnr_db=divergence.output_sqnr,
            maps=maps,
            layers=layers,
            examples=(examples := draw_differences(divergence, seen.comparison.agrees)),
            maps_named=blamed(origin) + [(each.layer_index, each.channel) for each in examples],
            outputs=outputs.table(),
            speed=speed,
            measures={"agreement": agreement.rate.value if agreement else None, "noise_ratio": outputs.ratio}
            | ratios(speed)
            | {name: estimate.rate.value for name, estimate in alike.items() if estimate},
        )


def _is_sound_on_sample(study: Study[CompareSettings]) -> bool | None:
    """None where the baseline does not work."""
    few = study.sampled(FEW)
    outputs = compare_outputs(few)
    if outputs.is_same or any(each.fails for each in OutputJudge(few, outputs).findings()):
        return outputs.is_same
    sample = study.sampled(SCENES if study.task.draws else SAMPLE)
    try:
        seen = outcomes.measure(sample, study.baseline, [])
    except ModelError:  # fed so wrongly, the outputs may make no sense to the task
        return None
    assert seen.baseline and seen.comparison
    if not seen.baseline.finite.all() or finds_nothing(study.task, seen.baseline.counts):
        return None
    return (agreement_of(study.task).compute(seen.comparison.agreement[CLEAN]) or 0) >= least_agreement(study)


def _agreement(study: Study[CompareSettings], seen: Outcomes, rows: np.ndarray, view: int) -> float:
    assert seen.comparison
    return agreement_of(study.task).compute(seen.comparison.agreement[view][rows]) or 0.0


def _accuracy(study: Study[CompareSettings], seen: Outcomes, rows: np.ndarray, view: int) -> Pair | None:
    name = "accuracy"
    if not study.labels or name not in metrics_of(study.task) or view >= len(seen.candidate.flipped):
        return None
    rows, metric = rows & study.labels.counted[seen.index], metric_of(study.task, name)
    old, new = (metric.compute(seen.of(baseline).measured[name][view][rows]) for baseline in (True, False))
    return None if old is None or new is None else Pair(old, new)


def _changed(study: Study[CompareSettings], seen: Outcomes) -> list[Changed]:
    assert seen.baseline and seen.comparison
    is_changed = ~seen.comparison.agrees
    if is_graded(study.task):  # a picture may be within the tolerance, and still look different
        is_changed |= seen.comparison.worth < least_agreement(study)
    rows, labels, plain = np.flatnonzero(is_changed), study.labels, study.task.plain
    indices, old, new = seen.index[rows].tolist(), seen.baseline.answers, seen.candidate.answers
    pictures = {each.mistake.index: each.mistake.picture for each in study.recorder.tally.slips.trimmed().kept}
    return [
        Changed(
            study.data.id(index),
            index,
            None if old is None else plain(old[row]),
            None if new is None else plain(new[row]),
            plain(labels.values[index]) if labels and labels.known[index] else None,
            pictures.get(index),
        )
        for row, index in zip(rows, indices, strict=True)
    ]


def _next_steps(study: Study[ModelSettings], result: CompareResult) -> list[NextStep]:
    advice = Advice(study)
    is_quantized = study.subject.graph and study.subject.graph.quantized
    if result.origin and is_quantized and advice.baseline and len(study.data) >= 2 * FEWEST and not study.doubt:
        return [advice.on_pair("To mend the file", "requantize", to=advice.new_file("mended"))]
    if result.origin or any(each.fails for each in result.findings):
        return [NextStep("Mend the export where the difference starts, and compare the two again.")]
    if advice.baseline is None:
        return []
    return [advice.on_data("To search for images on which they differ", "fuzz", baseline=advice.baseline)]
