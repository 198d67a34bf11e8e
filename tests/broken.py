"""A small healthy model for each task, and each way to break one."""

from dataclasses import dataclass

import numpy as np

from tests import graphs, reference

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

    def labels(self):
        values, task = reference.run(self.build(), PIXELS), self.options["task"]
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


SUBJECTS = {
    "classification": Subject(4, {"task": "classification"}),
    "binary": Subject(1, {"task": "binary"}),
    "multilabel": Subject(3, {"task": "multilabel"}),
    "regression": Subject(2, {"task": "regression", "tolerance": 2}),
    "tensor": Subject(40, {"task": "tensor", "tolerance": 1}),
}


def _random(net, maps):
    keep = net.op("Greater", net.op("RandomUniformLike", maps, into="draw"), np.float32(0.3))
    return net.op("Mul", maps, net.op("Cast", keep, to=1))


def _nan_on_mutants(net, values, _):
    corner = net.op("Slice", "x", [0, 6], [1, 8], [2, 3])
    gap = net.op("Abs", net.op("Sub", net.op("Flatten", corner), np.float32([0, 200 / 255])))
    root = net.op("Sqrt", net.op("Sub", np.float32(1e-3), net.op("ReduceMax", gap, axes=[1])))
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
FAULTS = [*VALUE_FAULTS, *MAP_FAULTS]
