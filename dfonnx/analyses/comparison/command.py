"""Where does a quantized or converted model diverge?"""

from __future__ import annotations

from typing import Any

import numpy as np

from dfonnx.analyses.common import outcomes
from dfonnx.analyses.common.study import Study, model_file
from dfonnx.analyses.comparison.origin import Divergence
from dfonnx.analyses.health.exam import examine
from dfonnx.graph.model import ModelSource
from dfonnx.results.shipping import Changed, ClassComparison, Clipping, CompareResult, LayerNoise, MapNoise, Pair
from dfonnx.runtime.units import Record
from dfonnx.settings.commands import CompareSettings

PICTURES = 48


def compare(baseline: ModelSource, candidate: ModelSource, data: Any, settings: CompareSettings) -> CompareResult:
    with Study("compare", candidate, data, settings) as study:
        old = study.second_model(baseline, settings.baseline_options)
        record = outcomes.measure(study, old, {"all": study.space})
        findings = [finding for subject in (study.subject, old) for finding in examine(study, subject, record)]
        if broken := int((~record["base_finite"][:, 0]).sum()):
            study.warnings.append(f"The baseline gives NaN or infinity on {broken:,} inputs, which count as changed.")
        divergence = Divergence(study, old, record)
        maps, layers = [], []
        for index, (layer, partner) in divergence.pairs.items():
            ratios = divergence.noise[index].sqnr
            maps += [MapNoise(layer.name, index, channel, ratio) for channel, ratio in enumerate(ratios.tolist())]
            layers.append(LayerNoise(layer.name, index, partner.name, float(ratios.min()), float(np.median(ratios))))
        known = study.labels.known[record["index"]] if study.labels else np.zeros(len(record["index"]), bool)
        return study.result(
            CompareResult,
            origin=divergence.origin(findings),
            findings=findings,
            quantizers=[Clipping(each.node, share, each.low, each.high) for each, share in divergence.clipping],
            changed=_changed(study, record),
            baseline=model_file(old.model),
            agreement=float(record["agree"][:, 0].mean()),
            mutated_agreement=float(record["agree"][:, 1].mean()),
            accuracy=_accuracy(record, known, 0),
            mutated_accuracy=_accuracy(record, known, 1),
            classes=[
                ClassComparison(
                    number,
                    int(rows.sum()),
                    float(record["agree"][rows, 0].mean()),
                    float(record["agree"][rows, 1].mean()),
                    _accuracy(record, rows & known, 0),
                    _accuracy(record, rows & known, 1),
                )
                for number, rows in outcomes.members(study, record).items()
            ],
            output_sqnr_db=divergence.output_sqnr,
            maps=maps,
            layers=layers,
        )


def _accuracy(record: Record, rows: np.ndarray, column: int) -> Pair | None:
    if not rows.any():
        return None
    return Pair(float(record["base_right"][rows, column].mean()), float(record["right"][rows, column].mean()))


def _changed(study: Study[CompareSettings], record: Record) -> list[Changed]:
    rows, labels, plain = np.flatnonzero(~record["agree"][:, 0]), study.labels, study.task.plain
    indices = record["index"][rows].tolist()
    pictures = study.portraits(indices, PICTURES)
    return [
        Changed(
            study.data.id(index),
            index,
            plain(record["base_answer"][row]) if "answer" in record else None,
            plain(record["answer"][row]) if "answer" in record else None,
            plain(labels.values[index]) if labels and labels.known[index] else None,
            pictures.get(index),
        )
        for row, index in zip(rows, indices, strict=True)
    ]
