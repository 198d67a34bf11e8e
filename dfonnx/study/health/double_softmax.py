"""Probabilities that are squashed a second time."""

from collections.abc import Iterator

from dfonnx.graph.tracing import makers, name_of, source_of
from dfonnx.notes import Note, finding
from dfonnx.study.health.exam import Exam

_SQUASHING = ("Softmax", "Sigmoid")


def check(exam: Exam) -> Iterator[Note]:
    made_by = makers(exam.subject.graph.flat) if exam.subject.graph else {}
    for output in exam.subject.task.outputs:
        last = source_of(made_by, output.tensor)
        if last is None or last.op_type.removeprefix("QLinear") not in (*_SQUASHING, "LogSoftmax"):
            continue
        earlier = source_of(made_by, last.input[0])
        if earlier is not None and earlier.op_type.removeprefix("QLinear") in _SQUASHING:
            yield finding(
                "double_softmax",
                name_of(last),
                f"the {last.op_type} node '{name_of(last)}' is applied to the probabilities that the {earlier.op_type} "
                f"node '{name_of(earlier)}' has made already",
                "The order of the classes stays, but every confidence is "
                "flattened, so thresholds on it misfire in deployment. Export the model with only one of the two.",
            )
