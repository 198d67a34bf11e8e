"""Slow and obvious versions of what dfonnx computes, in plain NumPy and plain ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from PIL import Image, ImageOps

NAMES = ("shift_x", "shift_y", "rotate", "shear", "scale", "contrast", "brightness", "blur")


def mutate(image, shift_x=0, shift_y=0, rotate=0, shear=0, scale=1, contrast=1, brightness=1, blur=0, mirror=0):
    height, width, _ = image.shape
    cos, sin = np.cos(np.radians(rotate)), np.sin(np.radians(rotate))
    turn, slant = np.array([[cos, sin], [-sin, cos]]), np.array([[1, np.tan(np.radians(shear))], [0, 1]])
    forward = turn @ slant @ np.diag([-scale if mirror else scale, scale])
    centre = np.array([width - 1, height - 1]) / 2
    targets = np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1)
    sources = (targets - centre - [shift_x * width, shift_y * height]) @ np.linalg.inv(forward).T + centre
    warped = np.zeros(image.shape)
    for corner in ((0, 0), (0, 1), (1, 0), (1, 1)):
        cells = np.floor(sources).astype(int) + corner
        inside = np.clip(cells, 0, [width - 1, height - 1])
        weights = (1 - np.abs(sources - cells)).prod(axis=-1)
        warped += weights[..., None] * image[inside[..., 1], inside[..., 0]]
    toned = np.clip(((warped - image.mean()) * contrast + image.mean()) * brightness, 0, 255)
    padded, taps = np.pad(toned, [(1, 1), (1, 1), (0, 0)], "edge"), (0.25, 0.5, 0.25)
    smooth = sum(taps[y] * taps[x] * padded[y : y + height, x : x + width] for y in range(3) for x in range(3))
    return np.floor(toned + blur * (smooth - toned) + 0.5).astype(np.uint8)


def statistics(maps, twins):
    one, other = (each.astype(float).reshape(*each.shape[:2], -1) for each in (maps, twins))
    return np.stack([one.mean(axis=2), one.var(axis=2), np.square(one - other).mean(axis=2)], axis=1)


def run(model, pixels, tensors=None, mean=0, std=1):
    """The named tensors, or else the first output, of a float NCHW model."""
    proto = onnx.load_from_string(model.SerializeToString()) if isinstance(model, onnx.ModelProto) else onnx.load(model)
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensors or ())
    session = onnxruntime.InferenceSession(proto.SerializeToString(), providers=["CPUExecutionProvider"])
    values = ((pixels / 255 - mean) / std).transpose(0, 3, 1, 2).astype("f4")
    results = session.run(tensors, {session.get_inputs()[0].name: values})
    return results if tensors else results[0]


def resize_and_crop(path, shorter, side):
    image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    image = image.resize([int(shorter * each / min(image.size)) for each in image.size], Image.Resampling.BILINEAR)
    left, top = (round((each - side) / 2) for each in image.size)
    return np.asarray(image.crop((left, top, left + side, top + side)))


def relus(model):
    proto = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    return [node.output[0] for node in proto.graph.node if node.op_type == "Relu"]


def scores(result, field="fvs"):
    """A field of every map, by layer and channel."""
    return np.array([getattr(each, field) for each in sorted(result.maps, key=lambda m: (m.layer_index, m.channel))])
