"""A model that declares a batch, and does not give in one what it gives for each image alone."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from dfonnx.analyses.health.exam import Exam, relative_gap
from dfonnx.graph.editor import Editor, node_name, with_outputs
from dfonnx.graph.passes.rebatch import BATCH_WIDE
from dfonnx.graph.quantizers import quantized_operators
from dfonnx.graph.tracing import name_of
from dfonnx.results.base import Finding
from dfonnx.runtime.sessions import Session, open_session
from dfonnx.tasks.task import changed

ROUNDING = 2e-3
# From this share of the largest output on, some image's answer is sure to change, whether or not the sample shows it.
LARGE = 0.05


def check(exam: Exam) -> Iterator[Finding]:
    subject = exam.subject
    if "N" not in subject.image.layout or subject.image.batch == 1 or exam.found("random", "training_mode"):
        return
    if dynamic := [name_of(node) for node in exam.nodes if node.op_type in BATCH_WIDE]:
        yield Finding(
            "batch",
            dynamic[0],
            f"The node '{dynamic[0]}' quantizes dynamically, with one scale for the whole batch. So in deployment a "
            "few answers depend on the other images in their batch. dfonnx tests each image alone. To avoid this, "
            "serve one image at a time, or quantize statically.",
        )
        return
    if any(output.operator == "ragged" for output in subject.outputs):
        return
    size, names = subject.image.batch or len(exam.images), [output.tensor for output in subject.outputs]
    batch = np.resize(exam.images, (max(size, 2), *exam.images.shape[1:]))
    try:
        together = exam.session.run(names, subject.feed.inputs(batch))
    except Exception as cause:  # ONNX Runtime's errors share no base class
        named = re.search(r"Name:'([^']+)'", str(cause))
        node = named[1] if named else subject.image.name
        yield Finding(
            "batch",
            node,
            f"The input '{subject.image.name}' declares a free batch size, but a batch of {len(batch)} stops with an "
            f"error at '{node}'. Serve one image at a time, or export the model again with a dynamic batch axis.",
        )
        return
    alone = np.stack([_flat(_alone(exam, exam.session, names, image), 1)[0] for image in batch[: len(exam.images)]])
    effect = _effect(exam, alone, together, len(batch))
    if effect:
        node = _first_mixer(exam, batch)
        yield Finding(
            "batch",
            node,
            f"From the node '{node}' on, an image's values depend on the other images in its batch: {effect}. No error "
            "is raised, so in deployment the answers go wrong in silence. Look there for a reshape or a reduction "
            "over the batch axis, and export the model again. If you always serve one image, use --allow batch.",
            fails=True,
        )


def _effect(exam: Exam, alone: np.ndarray, together: list[np.ndarray], size: int) -> str:
    """What goes wrong in the batch, or nothing."""
    if any(value.size != size * output.size for value, output in zip(together, exam.subject.outputs, strict=True)):
        return f"a batch of {size} does not give {size} answers"
    batched = _flat(together, size)[: len(alone)]
    gap = relative_gap(alone, batched)
    count = int(changed(exam.task, batched, alone).sum()) if gap > ROUNDING else 0
    # In a coarse type, rounding alone can break a tie the other way.
    coarse = quantized_operators(exam.subject.model.proto) or exam.subject.image.dtype == "float16"
    if count and (gap > LARGE or not coarse):
        return f"{count} of {len(alone)} answers change in a batch"
    return f"the outputs move by {gap:.0%} in a batch" if gap > LARGE else ""


def _alone(exam: Exam, session: Session, names: list[str], image: np.ndarray) -> list[np.ndarray]:
    """One image's values. A fixed batch is filled with copies of it."""
    copies = exam.subject.image.batch or 1
    values = session.run(names, exam.subject.feed.inputs(np.repeat(image[None], copies, axis=0)))
    return [value[:1] if np.shape(value)[:1] == (copies,) else value for value in values]


def _flat(values: list[np.ndarray], count: int) -> np.ndarray:
    return np.concatenate([value.reshape(count, -1) for value in values], axis=1).astype(np.float32)


def _first_mixer(exam: Exam, batch: np.ndarray) -> str:
    """The first node whose result has a row for each image, and another one for the first image than it has alone."""
    subject = exam.subject
    editor = Editor(subject.flat)
    varying = editor.varying(subject.image.name)
    nodes = {node.outputs[0].name: node_name(node) for node in editor.graph.nodes if node.outputs[0].name in varying}
    session = open_session(with_outputs(subject.flat, nodes).SerializeToString(), subject.model.folder, optimise=False)
    batch = batch[: subject.image.batch or 3]
    together, alone = session.run(list(nodes), subject.feed.inputs(batch)), _alone(exam, session, list(nodes), batch[0])
    for name, rows, own in zip(nodes.values(), together, alone, strict=True):
        comparable = isinstance(rows, np.ndarray) and rows.dtype.kind in "fiu" and rows.shape[1:] == own.shape[1:]
        if comparable and rows.shape[:1] == (len(batch),) and relative_gap(own[:1], rows[:1]) > ROUNDING:
            return name
    return subject.outputs[0].name
