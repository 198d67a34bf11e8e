"""Which feature maps are vulnerable, and to what?"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dfonnx.commands.advice import Advice
from dfonnx.commands.scan.aligned import Aligner, measure_aligned
from dfonnx.commands.scan.effects import Effects
from dfonnx.commands.scan.examples import draw_examples
from dfonnx.commands.scan.impact import measure_impact
from dfonnx.commands.scan.options import ScanSettings
from dfonnx.commands.scan.result import Accuracy, MapScore, OperatorScore, ScanResult, Slice
from dfonnx.commands.scan.vulnerability import Vulnerability, measure_vulnerability
from dfonnx.mutations.space import SEVERITIES
from dfonnx.options.shared import ModelSettings
from dfonnx.runs.result import NextStep, Result
from dfonnx.study.concluding import conclude, further_metrics
from dfonnx.study.models import AnyModel
from dfonnx.study.opening import open_study
from dfonnx.study.study import Study, report_weights_outside_layers

DEFAULT_IMPACT = 32


def scan(model: AnyModel, data: Any, settings: ScanSettings) -> ScanResult:
    with open_study("scan", model, data, settings) as study:
        found = measure_vulnerability(study, study.subject.require_layers("a scan"), mutants=settings.mutants)
        report_weights_outside_layers(study)
        aligned = _aligned(study, found)
        order, impact = rank_maps(study, found, settings.rank, settings.impact, aligned)
        fvs, relative, dead, worst = (a.tolist() for a in (found.fvs, found.relative, found.dead, found.worst_operator))
        maps = []
        for column in order.tolist():
            layer, channel = found.maps[column]
            operator = study.space.operators[worst[column]] if fvs[column] else None
            score = (fvs[column], relative[column], dead[column], operator, impact.get(column))
            maps.append(MapScore(layer.name, layer.index, channel, *score, aligned.get(column)))
        overall, clean, operators = _slice(found.overall), found.clean.values.get("accuracy"), {}
        for number, name in enumerate(study.space.operators):
            parts = [found.slices.get((number, severity), Effects()) for severity in range(SEVERITIES)]
            operators[name] = OperatorScore(**vars(_slice(sum(parts, Effects()))), severities=[*map(_slice, parts)])
        if found.non_finite:
            study.warn(f"{found.non_finite:,} mutants gave NaN or infinite outputs, which count as flips.")
        if found.unmeasured:
            study.warn(f"{found.unmeasured:,} maps held NaN or infinity for some inputs, which their scores omit.")
        examples = draw_examples(study, found, order) if settings.out else []
        return conclude(
            study,
            ScanResult,
            _next_steps,
            maps_named=[(each.layer_index, each.channel) for each in (*maps[:10], *examples)],  # type: ignore[attr-defined]
            examples=examples,
            maps=maps,
            flip_rate=overall.flip_rate,
            accuracy=None if clean is None or overall.accuracy is None else Accuracy(clean, overall.accuracy),
            operators=operators,
            mutated_metrics=overall.metrics,
            non_finite=found.non_finite + found.clean.non_finite,
        )


def rank_maps(
    study: Study[Any], found: Vulnerability, rank: str, count: int, aligned: Mapping[int, float]
) -> tuple[np.ndarray, dict[int, float]]:
    """The columns of `found`, most vulnerable first, and the impact of the first `count` by their scores."""
    order = np.argsort(-(found.fvs if rank == "fvs" else found.relative), kind="stable")
    if rank == "aligned":
        order = _measured_first(order, aligned)
    count = count or DEFAULT_IMPACT * (rank == "impact")
    impact = measure_impact(study, found, order[:count]) if count else {}
    return _measured_first(order, impact) if rank == "impact" else order, impact


def _measured_first(order: np.ndarray, scores: Mapping[int, float]) -> np.ndarray:
    return np.array(sorted(order.tolist(), key=lambda column: -scores.get(column, -np.inf)))


def _aligned(study: Study[ScanSettings], found: Vulnerability) -> dict[int, float]:
    if not (study.settings.aligned or study.settings.rank == "aligned"):
        return {}
    aligner = Aligner.of(study.subject, found.layers, study.space)
    scores = measure_aligned(study, aligner, found, mutants=study.settings.mutants)
    for gap in aligner.explain(found, scores):
        study.warn(gap)
    return scores


def _slice(effects: Effects) -> Slice:
    return Slice(
        effects.mutants, effects.flip_rate, effects.values.get("accuracy"), metrics=further_metrics(effects.values)
    )


def _next_steps(study: Study[ModelSettings], result: Result) -> list[NextStep]:
    return [Advice(study).on_data("To find the images that small changes affect", "fuzz")]
