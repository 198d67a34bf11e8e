"""A small healthy model for each task, and each way to break one."""

from dataclasses import dataclass

import numpy as np

from dfonnx.commands.gate.limits import Limit
from dfonnx.commands.gate.options import short_form
from dfonnx.measures.table import MEASURES
from tests import graphs, reference, scenes

COUNT = 120
# The top right pixel of every clean image is white and its neighbours black, which no mutation leaves as it is.
PIXELS = graphs.images(COUNT)
PIXELS[:, :2, -2:], PIXELS[:, 0, -1] = 0, 200


@dataclass(frozen=True)
class Subject:
    """`width` is how many values the head gives."""

    width: int
    options: dict

    def build(self, fault=None):
        net = graphs.Net(seed=3)
        maps = net.body()
        if fault in MAP_FAULTS:
            maps = MAP_FAULTS[fault](net, maps)
        values = net.op("Gemm", net.op("Flatten", maps), net.const(self._weights()))
        values = net.op("Sub", values, net.const(self._centre()))
        if fault in VALUE_FAULTS:
            values = VALUE_FAULTS[fault](net, values, self.width)
        return net.model(net.op("Reshape", values, [0, 2, -1]) if self.options["task"] == "tensor" else values)

    def data(self, folder):
        """As a gate's arguments."""
        labels = self.labels()
        return {"data": PIXELS if labels is None else (PIXELS, labels)}

    def labels(self):
        values, task = reference.run(self.build(), PIXELS), self.options["task"]
        if task == "embedding":
            return (values[:, 0] > 0).astype(int)
        if task == "classification":
            return values.argmax(axis=1)
        return None if task == "tensor" else values if task == "regression" else (values > 0).squeeze().astype(int)

    def _features(self):
        net = graphs.Net(seed=3)
        return reference.run(net.model(net.op("Flatten", net.body())), PIXELS)

    def _weights(self):
        """The directions in which the images differ, but for their brightness, so that every class has some."""
        features = self._features()
        _, sizes, directions = np.linalg.svd(features - features.mean(axis=0), full_matrices=False)
        return (directions[1 : 1 + self.width] * 40 / sizes[1 : 1 + self.width, None]).T

    def _centre(self):
        return np.median(self._features() @ self._weights(), axis=0)


@dataclass(frozen=True)
class SceneSubject:
    """It finds the red and the green patch of each scene."""

    options: dict

    def build(self, fault=None):
        net = graphs.Net(("N", 3, scenes.SIDE, scenes.SIDE))
        logits = scenes.logits(net)
        logits = SCENE_FAULTS[fault](net, logits) if fault else logits
        return net.model(*SCENE_HEADS[self.options["task"]](net, logits))

    def data(self, folder):
        pixels, masks = scenes.scenes(24)
        pixels[:, :2, -2:], pixels[:, 0, -1] = 0, 200
        images, labels = scenes.write(folder, pixels, masks)
        labelled = {"detection": scenes.coco(folder, masks), "segmentation": labels}
        return {"data": images, "labels": labelled.get(self.options["task"])}


def _blurred(net, logits):
    """It peaks in the middle of each patch."""
    chances = net.op("Sigmoid", net.op("Slice", logits, [1], [3], [1]))
    for _ in range(2):
        chances = net.op("AveragePool", chances, kernel_shape=[7, 7], pads=[3] * 4, count_include_pad=1)
    return chances


def _steps(net, logits):
    """Sixteen along the image, each of which says whether it is blank, or holds red or green."""
    pooled = net.op("AveragePool", net.op("Sigmoid", logits), kernel_shape=[scenes.SIDE, 2], strides=[1, 2])
    scores = net.op("Mul", net.op("Reshape", pooled, [0, 3, -1]), np.float32([[5], [60], [30]]))
    return net.op("Transpose", scores, perm=[0, 2, 1])


SCENE_HEADS = {
    "detection": scenes.box_head,
    "segmentation": lambda net, logits: [logits],
    "image": lambda net, logits: [net.op("Sigmoid", net.op("Mul", logits, np.float32(0.3)))],
    "depth": lambda net, logits: [net.op("Conv", _blurred(net, logits), np.float32([1, 3]).reshape(1, 2, 1, 1))],
    "keypoints": lambda net, logits: [_blurred(net, logits)],
    "text": lambda net, logits: [_steps(net, logits)],
}


SUBJECTS = {
    "detection": SceneSubject({"task": "detection", "decoder": "boxes-scores", "classes": scenes.NAMES[1:]}),
    "segmentation": SceneSubject({"task": "segmentation"}),
    **{task: SceneSubject({"task": task}) for task in ("image", "depth", "keypoints", "text")},
    "classification": Subject(4, {"task": "classification"}),
    "binary": Subject(1, {"task": "binary"}),
    "multilabel": Subject(3, {"task": "multilabel"}),
    "regression": Subject(2, {"task": "regression", "tolerance": 2}),
    "embedding": Subject(6, {"task": "embedding", "threshold": 0.5}),
    "tensor": Subject(40, {"task": "tensor", "tolerance": 1}),
}


def _random(net, maps):
    keep = net.op("Greater", net.op("RandomUniformLike", maps, into="draw"), np.float32(0.3))
    return net.op("Mul", maps, net.op("Cast", keep, to=1))


def _nan_on_mutants(net, values, width=None):
    corner = net.op("Slice", "x", [0, 0, -2], [1, 1, 99], [1, 2, 3])
    gap = net.op("Abs", net.op("Sub", net.op("Flatten", corner), np.float32([0, 200 / 255])))
    root = net.op("Sqrt", net.op("Sub", np.float32(1e-3), net.op("ReduceMax", gap, axes=[1])))
    root = root if width else net.op("Reshape", root, [-1, 1, 1, 1])
    return net.op("Add", values, net.op("Mul", root, np.float32(0)))


MAP_FAULTS = {
    "random": _random,
    "batch-mixing": lambda net, maps: net.op(
        "Reshape", net.op("Transpose", maps, perm=[1, 0, 2, 3]), [-1, 6, 8, 8], into="mix"
    ),
}
VALUE_FAULTS = {
    "nan": lambda net, values, _: net.op("Mul", values, np.float32(np.nan)),
    "nan on mutants": _nan_on_mutants,
    "constant": lambda net, values, width: net.op(
        "Add", net.op("Mul", values, np.float32(0)), np.arange(1.0, width + 1)
    ),
    # The top scores saturate. Where there is no top score, every value is the same.
    "tied": lambda net, values, width: net.op("Min", values, np.float32(-3 if width == 4 else -1e3)),
    "permuted": lambda net, values, width: (
        net.op("Gather", values, np.roll(np.arange(width), 1), axis=1) if width > 1 else net.op("Neg", values)
    ),
}
SCENE_FAULTS = {
    "random": _random,
    "batch-mixing": lambda net, maps: net.op(
        "Reshape", net.op("Transpose", maps, perm=[1, 0, 2, 3]), [-1, 3, scenes.SIDE, scenes.SIDE], into="mix"
    ),
    "nan": lambda net, maps: net.op("Mul", maps, np.float32(np.nan)),
    "nan on mutants": _nan_on_mutants,
    "constant": lambda net, maps: net.op(
        "Add", net.op("Mul", maps, np.float32(0)), 20 * np.eye(3)[scenes.scenes(1)[1][0]].transpose(2, 0, 1) - 10
    ),
    "tied": lambda net, maps: net.op("Min", maps, np.float32(-1e3)),
    "permuted": lambda net, maps: net.op("Gather", maps, [0, 2, 1], axis=1),
}
FAULTS = [*VALUE_FAULTS, *MAP_FAULTS]


# Each limit that has an option of its own, by that option.
LIMITS = {
    short_form(bound, name): Limit(short_form(bound, name), name, measure, 0, is_drop=bound == "max_drop")
    for name, measure in MEASURES.items()
    for bound in measure.flags
}
