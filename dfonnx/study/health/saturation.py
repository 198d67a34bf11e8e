"""An int8 model whose sums would be cut off on x86 without VNNI, whatever this CPU does."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import onnx

from dfonnx.graph.saturation import RISKY, saturation_risk
from dfonnx.graph.tracing import name_of
from dfonnx.notes import Note, finding
from dfonnx.runtime.runners.sessions import open_session, running
from dfonnx.runtime.subject import Subject
from dfonnx.study.health.exam import Exam


def check(exam: Exam) -> Iterator[Note]:
    subject, graph = exam.subject, exam.subject.graph
    if not graph or not graph.quantized:
        return
    pixels = exam.images.pixels
    if exam.outcomes is None:
        # Made-up images have no highlights, as photos do, and those are where a first layer saturates.
        pixels = np.concatenate([pixels, 255 - pixels[:2] // 2])
    risks = risky_nodes(subject, graph.flat, pixels)
    live = {name_of(node) for node in exam.nodes}
    risky = {name: risk for name, risk in risks.items() if name in live}
    if not risky:
        return
    node = max(risky, key=risky.__getitem__)
    layer = next((f" (layer {layer.index})" for layer in subject.all_layers if node in layer.nodes), "")
    count = f"It is the worst of {len(risky)} nodes at risk" if len(risky) > 1 else "It is the only node at risk"
    images = "made-up" if exam.outcomes is None else "your"
    yield finding(
        "saturation",
        node,
        f"the node '{node}'{layer} saturates on x86 CPUs without VNNI, which add pairs of 8-bit products in 16 bits",
        f"On {images} images, the error is {risky[node]:.0%} of its sums' standard deviation. {count}. So this file "
        "can give other answers on those CPUs, and lose accuracy there. Mend it with requantize, quantize it "
        "again with 7-bit weights (reduce_range=True), or test and deploy it with "
        "--session-option session.x64quantprecision=1.",
    )


def risky_nodes(subject: Subject, proto: onnx.ModelProto, pixels: np.ndarray) -> dict[str, float]:
    """The nodes of the model, or of a rewrite of it, that would saturate on these images, each with its error."""
    risks = saturation_risk(proto, subject.require_graph("a health check").model.folder, partial(_run, subject, pixels))
    return {name: risk for name, risk in risks.items() if risk >= RISKY}


def _run(subject: Subject, pixels: np.ndarray, proto: onnx.ModelProto, names: list[str]) -> list[np.ndarray]:
    """Each image alone, and unoptimised, so that no node is fused into a kernel that saturates."""
    feeds = [subject.feed.inputs(subject.feed.alone(image)) for image in pixels]
    with running(subject.name):
        folder = subject.require_graph("a health check").model.folder
        session = open_session(proto.SerializeToString(), folder, optimise=False)
        runs = [session.run(names, feed) for feed in feeds]
    return [_joined(values) for values in zip(*runs, strict=True)]


def _joined(values: tuple[np.ndarray, ...]) -> np.ndarray:
    """After a detector's selection of boxes, a tensor's shape can depend on the image. Those like the largest count."""
    shape = max(values, key=np.size).shape[1:]
    return np.concatenate([value for value in values if value.shape[1:] == shape])
