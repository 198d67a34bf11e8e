"""A model that declares a batch, and does not give in one what it gives for each image alone."""

from collections.abc import Iterator

import numpy as np

from dfonnx.errors import ModelError
from dfonnx.geometry import Fitted
from dfonnx.graph.editor import Editor, node_name, with_outputs
from dfonnx.graph.passes.rebatch import BATCH_WIDE
from dfonnx.graph.tracing import name_of
from dfonnx.notes import Note, finding
from dfonnx.runtime.runners.sessions import open_session, stopped_at
from dfonnx.study.health.exam import Exam, relative_gap
from dfonnx.tasks.predictions import Predictions
from dfonnx.tasks.task import changed

ROUNDING = 2e-3
# From this relative change on, some image's answer is sure to change, whether or not the sample shows it. In a coarse
# type, a smaller one can come from rounding, and a dynamic scale moves the outputs further still.
LARGE, LARGE_IF_DYNAMIC = 0.05, 0.3


def check(exam: Exam) -> Iterator[Note]:
    subject, image = exam.subject, exam.subject.feed.image
    one_at_a_time = (
        "N" not in image.layout or image.batch == 1 or (subject.function and subject.settings.batch_size == 1)
    )
    if one_at_a_time or exam.found("random", "training_mode") or any(each.ragged for each in exam.task.outputs):
        return
    count = min(image.batch or subject.settings.batch_size or len(exam.images), len(exam.images))
    count = min(count, 2) if any(each.is_huge for each in exam.task.outputs) else count
    images = exam.images[np.arange(image.batch or max(count, 2)) % count]
    try:
        together = exam.outputs(images.pixels)
    except ModelError as cause:
        node = stopped_at(cause) or image.name
        yield finding(
            "batch",
            node,
            f"the input '{image.name}' declares a free batch size, but a batch of {len(images)} stops with an error "
            f"at '{node}'",
            "Serve one image at a time, or export the model again with a dynamic batch axis.",
        )
        return
    dynamic = [name_of(node) for node in exam.nodes if node.op_type in BATCH_WIDE]
    if effect := _effect(exam, images, together, count, bool(dynamic)):
        node = _first_mixer(exam, images.pixels, LARGE_IF_DYNAMIC if dynamic else ROUNDING)
        yield finding(
            "batch",
            node,
            f"from the node '{node}' on, an image's values depend on the other images in its batch: {effect}",
            "No error is raised, so in deployment the answers go wrong in silence. Look there for a reshape or a "
            "reduction over the batch axis, and export the model again. If you always serve one image, use "
            "--allow batch.",
            fails=True,
        )
    elif dynamic:
        yield finding(
            "batch",
            dynamic[0],
            f"the node '{dynamic[0]}' quantizes dynamically, with one scale for the whole batch",
            "So in deployment a few answers depend on the other images in their batch. dfonnx tests each image "
            "alone. To avoid this, serve one image at a time, or quantize statically.",
        )


def _effect(exam: Exam, images: Fitted, together: list[np.ndarray], count: int, dynamic: bool) -> str:
    """What goes wrong for the first `count` images of the batch, or nothing."""
    task, subject = exam.task, exam.subject
    if any(value.size != len(images) * output.size for value, output in zip(together, task.outputs, strict=True)):
        return f"a batch of {len(images)} does not give {len(images)} answers"
    batched = _decoded(exam, images, together, len(images))[:count]
    singles = [
        _decoded(exam, images[[row]], exam.outputs(exam.subject.feed.alone(images.pixels[row])), 1)
        for row in range(count)
    ]
    alone = type(batched).join(singles)
    signal, noise = task.gaps(batched, task, alone)
    with np.errstate(invalid="ignore"):
        gap = float(np.sqrt(np.max(np.nan_to_num(noise / np.maximum(signal, 1e-60), nan=np.inf))))
    flips = int((changed(task, batched, alone) & alone.finite).sum())
    coarse = (subject.graph and subject.graph.quantized) or subject.feed.image.dtype == "float16"
    large = LARGE_IF_DYNAMIC if dynamic else LARGE
    if flips and gap > (large if coarse else ROUNDING):
        return f"{flips} of {count} answers change in a batch"
    return f"the outputs move by {gap:.0%} in a batch" if gap > large else ""


def _decoded(exam: Exam, images: Fitted, values: list[np.ndarray], count: int) -> Predictions:
    pairs = zip(exam.task.outputs, values, strict=True)
    return exam.task.decode(
        {each.name: value.reshape(-1, *each.shape)[:count] for each, value in pairs}, images.transform
    )


def _first_mixer(exam: Exam, pixels: np.ndarray, slack: float) -> str:
    """The first node whose result has a row for each image, and another one for the last image than it has alone."""
    graph, feed = exam.subject.graph, exam.subject.feed
    if graph is None:
        return exam.task.outputs[0].name
    editor = Editor(graph.flat)
    varying = editor.varying(feed.image.name)
    # A Cast mixes nothing, and after an integer convolution it holds sums whose scale is the batch's.
    suspects = [node for node in editor.graph.nodes if node.outputs[0].name in varying and node.op != "Cast"]
    nodes = {node.outputs[0].name: node_name(node) for node in suspects}
    session = open_session(with_outputs(graph.flat, nodes).SerializeToString(), graph.model.folder, optimise=False)
    pixels = pixels[: feed.image.batch or 3]
    together, alone = (
        session.run(list(nodes), feed.inputs(each)) for each in (pixels, exam.subject.feed.alone(pixels[-1]))
    )
    for name, rows, own in zip(nodes.values(), together, alone, strict=True):
        comparable = isinstance(rows, np.ndarray) and rows.dtype.kind == "f" and rows.shape[1:] == own.shape[1:]
        if comparable and rows.shape[:1] == (len(pixels),) and relative_gap(own[-1:], rows[-1:]) > slack:
            return name
    return exam.task.outputs[0].name
