"""The demo's model with other inputs or outputs, and its images as files."""

from pathlib import Path

import numpy as np
import onnx
from PIL import Image

from tests import graphs


def taking(model, scale=1 / 255, mean=0.0, std=1.0, colour=None):
    """A copy that works on (pixel * scale - mean) / std, and does not say so. With `colour`, on that channel of 3."""
    net = graphs.Net.extending(model)
    name, nodes = net.inputs[0].name, net.nodes
    net.inputs, net.nodes = [graphs.value("x", shape=("N", 1 if colour is None else 3, 28, 28))], []
    plane = "x" if colour is None else net.op("Gather", "x", [colour], axis=1)
    pixels = net.op("Add", net.op("Mul", plane, np.float32(std)), np.float32(mean))
    net.op("Div", pixels, np.float32(255 * scale), into=name)
    net.nodes += nodes
    return net.model(net.end, declares=False)


def then(model, kind, *operands, declares=True, **attributes):
    """With one more node after the output."""
    net = graphs.Net.extending(model)
    operands = (np.float32(each) if isinstance(each, float) else each for each in operands)
    return net.model(net.op(kind, net.end, *operands, **attributes), declares=declares)


def halved(model):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    return convert_float_to_float16(onnx.load(model), keep_io_types=True)


def saved(proto, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(proto, path)
    return str(path)


def in_folders(pixels, labels, root="test", names=None):
    for number, (image, label) in enumerate(zip(pixels, labels, strict=True)):
        folder = Path(root, str(names[label] if names else label))
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.squeeze()).save(folder / f"{number}.png")
    return root
