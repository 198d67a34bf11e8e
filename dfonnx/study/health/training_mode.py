"""A batch norm or a dropout that was exported in training mode."""

from collections.abc import Iterator

import numpy as np
import onnx

from dfonnx.graph.editor import with_outputs
from dfonnx.graph.tracing import name_of
from dfonnx.notes import Note, finding
from dfonnx.study.health.exam import Exam

_EFFECTS = {
    "BatchNormalization": "it normalises by the statistics of each batch, and not by the learned ones, so an answer "
    "depends on the other images in its batch",
    "Dropout": "it drops values at random, so the same image gets different answers",
}


def check(exam: Exam) -> Iterator[Note]:
    for operator, effect in _EFFECTS.items():
        names = [name_of(node) for node in exam.nodes if node.op_type == operator and _is_training(exam, node)]
        if names:
            others = f", and so are {len(names) - 1} more" if len(names) > 1 else ""
            yield finding(
                "training_mode",
                names[0],
                f"the {operator} node '{names[0]}' is in training mode{others}",
                f"In deployment {effect}. "
                "Export the model again in inference mode: in PyTorch, call model.eval() first.",
                fails=True,
            )


def _is_training(exam: Exam, node: onnx.NodeProto) -> bool:
    if node.op_type == "BatchNormalization":
        switched_on = any(attribute.name == "training_mode" and attribute.i for attribute in node.attribute)
        # Before opset 14, asking for the running statistics is what turns training on.
        return switched_on or any(node.output[1:])
    if len(node.input) < 3 or not node.input[2]:
        return False
    # The switch and the ratio are tensors, which may be stored, computed or given with --input.
    names = [name for name in node.input[1:3] if name]
    with_them = with_outputs(exam.subject.require_graph("a health check").flat, names)
    return all(np.any(value) for value in exam.subject.probe(with_them, names))
