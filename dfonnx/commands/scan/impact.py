"""The causal score: how much of a flipped answer returns when one map gets its clean values back."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dfonnx.commands.scan.vulnerability import Vulnerability
from dfonnx.graph.edits.override import overridable
from dfonnx.mutations.space import Space
from dfonnx.options.shared import Settings
from dfonnx.runtime.batches import MODEL, Batch
from dfonnx.runtime.executor import Source
from dfonnx.runtime.merging import total
from dfonnx.study.study import Study
from dfonnx.tasks.classes.classifier import Classifier

MOST_FLIPS = 256
OVERRIDDEN = "overridden"


@dataclass(frozen=True)
class _Gains:
    lost: float = total()
    returned: np.ndarray = total()  # by each map


def measure_impact(study: Study[Settings], found: Vulnerability, columns: np.ndarray) -> dict[int, float]:
    """For each column, the share of the lost log-probability that returns, over the first flipped mutants."""
    if not len(found.flipped):
        study.warn("No mutant changed an answer, so there is no impact to measure. Use more inputs.")
        return {}
    impact, subject = dict[int, float](), study.subject
    for layer in found.layers:
        own = [column for column in columns.tolist() if found.maps[column][0] is layer]
        if not own:
            continue
        proto, names = overridable(subject.require_graph("the impact score").flat, layer.tap)
        variants = {MODEL: subject.rewritten(taps=[layer.tap]), OVERRIDDEN: subject.rewritten(proto)}
        sources = {name: Source(variant, study.data) for name, variant in variants.items()}
        job = partial(_restore, study.space, names, [found.maps[column][1] for column in own])
        step = f"Restoring maps of layer {layer.index}"
        gains = study.run(job, sources, found.flipped[:MOST_FLIPS], step=step, passes=2 + len(own), keeps_maps=True)
        impact |= dict(zip(own, (gains.returned / (gains.lost or 1)).tolist(), strict=True))
    return impact


def _restore(space: Space, names: Sequence[str], channels: Sequence[int], batch: Batch) -> _Gains:
    task, seen = batch.model.task, batch.model.observe(keep_maps=True)
    clean, maps, mutants = seen.predictions[0], seen.maps[0][0], space.random(batch.indices)
    expected, support = (
        task.expected(clean, batch.labels),
        task.support if isinstance(task, Classifier) else task.margin,
    )

    def restored(channel: int | None) -> np.ndarray:
        mask = np.zeros((*maps.shape[:2], *[1] * (maps.ndim - 2)), bool)
        mask[:, [] if channel is None else channel] = True
        overridden = batch.models[OVERRIDDEN].observe([mutants], feeds={names[0]: maps, names[1]: mask})
        return support(overridden.predictions[0], expected)

    broken = restored(None)
    with np.errstate(invalid="ignore"):
        gains = np.stack([support(clean, expected), *map(restored, channels)]) - broken
    sums = gains[:, np.isfinite(gains).all(axis=0)].sum(axis=1)
    return _Gains(sums[0], sums[1:])
