"""The causal score: how much of a flipped answer returns when one map gets its clean values back."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from dfonnx.analyses.common.study import Study
from dfonnx.analyses.scanning.vulnerability import Vulnerability
from dfonnx.graph.edits.override import overridable
from dfonnx.mutations.space import Space
from dfonnx.runtime.pipeline import Lane
from dfonnx.runtime.units import Record, Total, Unit
from dfonnx.settings.shared import Settings
from dfonnx.tasks.classes import Classifier
from dfonnx.tasks.task import Task

MOST_FLIPS = 256


def measure_impact(study: Study[Settings], found: Vulnerability, columns: np.ndarray) -> dict[int, float]:
    """For each column, the share of the lost log-probability that returns, over the first flipped mutants."""
    if not len(found.flipped):
        study.warnings.append("No mutant changed an answer, so there is no impact to measure. Use more inputs.")
        return {}
    impact, subject = dict[int, float](), study.subject
    for layer in found.layers:
        own = [column for column in columns.tolist() if found.maps[column][0] is layer]
        if not own:
            continue
        proto, names = overridable(subject.flat, layer.tap)
        lanes = [
            Lane(subject.custom(subject.flat, [layer.tap]), study.data),
            Lane(subject.custom(proto, []), study.data),
        ]
        job = partial(_restore, study.task, study.space, names, [found.maps[column][1] for column in own])
        step = f"Restoring maps of layer {layer.index}"
        record = study.pipeline.run(job, lanes, found.flipped[:MOST_FLIPS], step=step, passes=2 + len(own))
        impact |= dict(zip(own, (record["returned"] / (record["lost"] or 1)).tolist(), strict=True))
    return impact


def _restore(task: Task, space: Space, names: Sequence[str], channels: Sequence[int], unit: Unit) -> Record:
    clean = unit.engine.observe(unit.pixels, keep_maps=True)
    mutants, maps = space.random(unit.indices).render(unit.pixels), clean.maps[0][0]
    expected = task.answers(clean.outputs[0])

    def support(outputs: np.ndarray) -> np.ndarray:
        if isinstance(task, Classifier):
            return np.log(np.maximum(task.confidence(outputs, expected), 1e-30))
        return task.margin(outputs, expected)

    def restored(channel: int | None) -> np.ndarray:
        mask = np.zeros((*maps.shape[:2], *[1] * (maps.ndim - 2)), bool)
        mask[:, [] if channel is None else channel] = True
        return support(unit.engines[1].observe(mutants, feeds={names[0]: maps, names[1]: mask}).outputs[0])

    broken = restored(None)
    with np.errstate(invalid="ignore"):
        gains = np.stack([support(clean.outputs[0]), *map(restored, channels)]) - broken
    sums = gains[:, np.isfinite(gains).all(axis=0)].sum(axis=1)
    return {"lost": Total(sums[0]), "returned": Total(sums[1:])}
