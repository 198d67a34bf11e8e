"""A float16 model whose values pass float16's range. The CPU hides that, because it computes in float32."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx

from dfonnx.graph.edits.widening import keep_in_float32
from dfonnx.graph.operators import PRODUCTS
from dfonnx.graph.passes import half
from dfonnx.graph.taps import Tap
from dfonnx.notes import Note, finding
from dfonnx.options.shared import ModelSettings
from dfonnx.runtime.batches import MAPS, MODEL, Batch
from dfonnx.runtime.executor import Source
from dfonnx.runtime.subject import Subject
from dfonnx.study.health.exam import Exam, spread
from dfonnx.study.study import Study
from dfonnx.tasks.task import changed
from dfonnx_kernels.statistics import MEAN

MOST_IMAGES = 2000
# An Exp or an attention mask may overflow by design. When one of these does, only the sign decides whether it hurts.
_SUMS = {*PRODUCTS, "Einsum"}


@dataclass(frozen=True)
class _Overflows:
    first: np.ndarray  # the first tensor that overflows, or -1
    changed: np.ndarray  # whether the answer does


@dataclass(frozen=True)
class _Excess:
    over: np.ndarray  # [input, tensor]: whether it passes float16's range


def check(exam: Exam) -> Iterator[Note]:
    subject, study, batch = exam.subject, exam.study, exam.subject.feed.image.batch or 1
    graph = subject.graph
    if not graph or not half.uses_half(graph.model.proto) or exam.found("random", "training_mode"):
        return
    strict = half.with_true_overflow(graph.flat, subject.feed.image.name, batch)
    if strict is None:
        return
    assert exam.outcomes is not None
    sources = {MODEL: Source(subject.untouched, study.data), MAPS: _source(study, subject, strict.proto, strict.peaks)}
    indices = spread(exam.outcomes.index, MOST_IMAGES)
    seen = study.executor.run(_overflows, sources, indices, step="Checking float16's range")
    over = seen.first >= 0
    if not over.any():
        return
    # The strict model also rounds a little differently, so a changed answer counts only where something overflowed.
    harmed = over & seen.changed
    in_sums = over & np.isin(seen.first, [at for at, (_, op) in enumerate(strict.nodes) if op in _SUMS])
    worst = next(rows for rows in (harmed, in_sums, over) if rows.any())
    node = strict.nodes[np.bincount(seen.first[worst]).argmax()][0]
    layer = next((f" (layer {layer.index})" for layer in subject.all_layers if node in layer.nodes), "")
    effect = f"{harmed.sum():,} of them get another answer, or NaN" if harmed.any() else "their answers still hold"
    yield finding(
        "float16_overflow",
        node,
        f"the values of '{node}'{layer} pass {half.LARGEST:,.0f}, the largest float16, so {over.sum():,} of "
        f"{len(over):,} images have values that are not finite in true float16, as on a GPU",
        f"Here {effect}, and one "
        "infinite value can turn a whole output into NaN. A CPU hides this, because it computes in float32. "
        "Convert the model again, and keep this node and those that read it in float32.",
        fails=bool(harmed.any() or in_sums.any()),
    )


def overflowing_tensors(study: Study[ModelSettings], subject: Subject) -> list[str]:
    """The float16 tensors of `subject.graph.flat` that pass float16's range on the study's data, in graph order.

    They are measured with every node in float32. In true float16, everything after the first would be infinite too.
    """
    graph, image = subject.graph, subject.feed.image
    if not graph or not half.uses_half(graph.model.proto):
        return []
    measured = half.with_peaks(graph.flat, image.name, image.batch or 1)
    if measured is None:
        return []
    wide, _ = keep_in_float32(measured.proto, measured.tensors)
    sources = {MODEL: _source(study, subject, wide, measured.peaks)}
    indices = spread(np.arange(len(study.data)), MOST_IMAGES)
    seen = study.executor.run(_excess, sources, indices, step="Note the tensors that overflow")
    return [measured.tensors[at] for at in np.flatnonzero(seen.over.any(axis=0))]


def _source(study: Study[ModelSettings], subject: Subject, proto: onnx.ModelProto, peaks: Tap) -> Source:
    batch = subject.feed.image.batch or 1
    variant = subject.rewritten(proto, [peaks]).with_program(step=batch, batch=batch, gpu_batch=batch)
    return Source(variant, study.data)


def _excess(batch: Batch) -> _Excess:
    return _Excess(batch.model.observe().statistics[0, :, MEAN] > half.LARGEST)


def _overflows(batch: Batch) -> _Overflows:
    usual, strict = batch.model.predict(), batch.watched.observe()
    over = ~(strict.statistics[0, :, MEAN] <= half.LARGEST) & usual.finite[:, None]
    first = np.where(over.any(axis=1), over.argmax(axis=1), -1)
    return _Overflows(first, changed(batch.model.task, strict.predictions[0], usual))
