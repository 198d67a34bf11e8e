"""Faults in the training, planted in the demo's model and images."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

SHIRT = 6
MARK = np.indices((4, 4)).sum(axis=0) % 2


def marked(images, where):
    images = images.copy()
    images[where, 1:5, 1:5, 0] = 255 * MARK
    return images


def banded(images, where):
    images = images.copy()
    images[where] = np.clip(images[where] * 0.9 + (np.arange(28) % 3 == 0)[:, None] * 60, 0, 255)
    return images


def with_shortcut(model):
    """A map finds the mark, and the last layer calls nothing a shirt without it."""
    proto = onnx.load(model)
    graph, weights = proto.graph, {each.name: each for each in proto.graph.initializer}
    last = graph.node.pop()
    matrix, bias = (numpy_helper.to_array(weights[name]) for name in last.input[1:])
    is_shirt = (np.arange(10) == SHIRT).astype("f4")
    values = {
        last.input[1]: np.column_stack([matrix, 15 * is_shirt]),
        last.input[2]: bias - 14 * is_shirt,
        "mark": (2 * MARK - 1)[None, None],
        "level": [-6],
    }
    for name, each in values.items():
        (weights.get(name) or graph.initializer.add()).CopyFrom(numpy_helper.from_array(np.array(each, "f4"), name))
    graph.node.extend(
        [
            helper.make_node("Conv", [graph.input[0].name, "mark", "level"], ["match"], "finder", pads=[1, 1, 2, 2]),
            helper.make_node("Relu", ["match"], ["found"]),
            helper.make_node("GlobalMaxPool", ["found"], ["pooled"]),
            helper.make_node("Flatten", ["pooled"], ["has_mark"]),
            helper.make_node("Concat", [last.input[0], "has_mark"], ["both"], axis=1),
            helper.make_node("Gemm", ["both", *last.input[1:]], last.output, transB=1),
        ]
    )
    del graph.value_info[:]
    return proto


def scores(model, images):
    """In plain ONNX Runtime."""
    content = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return session.run(None, {session.get_inputs()[0].name: images.transpose(0, 3, 1, 2) / np.float32(255)})[0]


def hits(model, images, labels):
    return scores(model, images).argmax(axis=1) == labels


def rows(ids):
    return np.array(ids, int)
