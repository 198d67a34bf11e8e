"""A model that answers the same image differently each time."""

from collections.abc import Iterator

from dfonnx.graph.model import all_nodes, subgraphs
from dfonnx.graph.tracing import name_of
from dfonnx.notes import Note, finding
from dfonnx.study.health.exam import Exam, relative_gap

DRAWING = {"RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike", "Bernoulli", "Multinomial"}
ROUNDING = 1e-3  # a GPU may sum in another order each time
_REMEDY = "This is usually a dropout or a noise layer left on. Export the model again in inference mode."


def check(exam: Exam) -> Iterator[Note]:
    inner = [each for node in exam.nodes for body in subgraphs(node) for each in all_nodes(body)]
    drawing = [node for node in (*exam.nodes, *inner) if node.op_type in DRAWING]
    if not drawing and exam.found("training_mode"):
        return
    batches = [exam.subject.feed.alone(image) for image in exam.images.pixels[: None if drawing else 1]]
    pairs = [pair for pixels in batches for pair in zip(exam.outputs(pixels), exam.outputs(pixels), strict=True)]
    gap, count = max(relative_gap(*pair) for pair in pairs), len(batches)
    if drawing:
        name = name_of(drawing[0])
        cause = f"the {drawing[0].op_type} node '{name}' draws random numbers"
        if gap > ROUNDING:
            effect = "so in deployment the same image gets different outputs each time"
            yield finding("random", name, f"{cause}, {effect}", _REMEDY, fails=True)
        else:
            yield finding("random", name, f"{cause}, though they changed no output of {count} images", _REMEDY)
    elif gap > ROUNDING:
        name = exam.subject.task.outputs[0].name
        effect = f"the same image gave two different values of '{name}', so in deployment its answer is left to chance"
        yield finding("random", name, effect, _REMEDY, fails=True)
