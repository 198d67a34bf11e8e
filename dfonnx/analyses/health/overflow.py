"""A float16 model whose values pass float16's range. The CPU hides that, because it computes in float32."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from dfonnx.analyses.health.exam import Exam, spread
from dfonnx.graph.passes import half
from dfonnx.results.base import Finding
from dfonnx.runtime.engine import Station
from dfonnx.runtime.pipeline import Lane
from dfonnx.runtime.units import Record, Unit
from dfonnx.tasks.task import Task, changed, finite
from dfonnx_kernels.statistics import MEAN

MOST_IMAGES = 2000
# An Exp or an attention mask may overflow by design. When one of these does, only the sign decides whether it hurts.
_SUMS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum"}


def check(exam: Exam) -> Iterator[Finding]:
    subject, study, batch = exam.subject, exam.study, exam.subject.image.batch or 1
    if not half.uses_half(subject.model.proto) or exam.found("random", "training_mode"):
        return
    strict = half.with_true_overflow(subject.flat, subject.image.name, batch)
    if strict is None:
        return
    assert exam.outcomes is not None
    program = subject.custom(strict.proto, [strict.peaks]).program
    stations = subject.station(), Station(replace(program, step=batch, batch=batch, gpu_batch=batch))
    lanes, indices = [Lane(station, study.data) for station in stations], spread(exam.outcomes["index"], MOST_IMAGES)
    record = study.pipeline.run(partial(_overflows, exam.task), lanes, indices, step="Checking float16's range")
    over = record["first"] >= 0
    if not over.any():
        return
    # The strict model also rounds a little differently, so a changed answer counts only where something overflowed.
    harmed = over & record["changed"]
    in_sums = over & np.isin(record["first"], [at for at, (_, op) in enumerate(strict.nodes) if op in _SUMS])
    worst = next(rows for rows in (harmed, in_sums, over) if rows.any())
    node = strict.nodes[np.bincount(record["first"][worst]).argmax()][0]
    layer = next((f" (layer {layer.index})" for layer in subject.all_layers if layer.name == node), "")
    effect = f"{harmed.sum():,} of them get another answer, or NaN" if harmed.any() else "their answers still hold"
    yield Finding(
        "float16_overflow",
        node,
        f"The values of '{node}'{layer} pass {half.LARGEST:,.0f}, the largest float16, so {over.sum():,} of "
        f"{len(over):,} images have values that are not finite in true float16, as on a GPU. Here {effect}, and one "
        "infinite value can turn a whole output into NaN. A CPU hides this, because it computes in float32. "
        "Convert the model again, and keep this node and those that read it in float32.",
        fails=bool(harmed.any() or in_sums.any()),
    )


def _overflows(task: Task, unit: Unit) -> Record:
    """For each image, the `first` tensor that overflows or -1, and whether its answer `changed`."""
    usual, strict = (engine.observe(unit.pixels) for engine in unit.engines)
    over = ~(strict.statistics[0, :, MEAN] <= half.LARGEST) & finite(usual.outputs[0])[:, None]
    return {
        "first": np.where(over.any(axis=1), over.argmax(axis=1), -1),
        "changed": changed(task, strict.outputs[0], usual.outputs[0]),
    }
