"""Scenes of a red and a green patch, their labels, and a tiny segmenter and detector that find them."""

import json

import numpy as np
from PIL import Image

from tests import graphs

SIDE = 32
NAMES = ["background", "red", "green"]
COLOURS = np.array([[40, 40, 40], [200, 40, 40], [40, 200, 40]])
# A patch's logit is 0 where its colour stands this far above the other two, from 0 to 1.
CONTRAST = 0.3


def logits(net, stride=1, contrast=CONTRAST, kept=slice(None)):
    weights = 20 * np.array([[0, 0, 0], [1, -0.5, -0.5], [-0.5, 1, -0.5]])
    bias = -20 * contrast * np.array([0.0, 1, 1])
    pooled = net.op("AveragePool", "x", kernel_shape=[stride] * 2, strides=[stride] * 2)
    return net.op("Conv", pooled, weights[kept, :, None, None], bias[kept])


def box_head(net, maps, shift=0.0):
    """For each colour, the box around its pixels and its best probability. `shift` moves the boxes to the right."""
    chances = net.op("Sigmoid", net.op("Slice", maps, [1], [3], [1]))
    half = net.op("Mul", net.op("ReduceMax", chances, axes=[2, 3]), np.float32(0.5))
    inside, steps = net.op("Cast", net.op("GreaterOrEqual", chances, half), to=1), np.arange(1.0, SIDE + 1)
    ramps = (steps[::-1], steps[::-1, None], steps, steps[:, None])
    reaches = [net.op("ReduceMax", net.op("Mul", inside, ramp.copy()), axes=[2, 3]) for ramp in ramps]
    corners = net.op("Reshape", net.op("Concat", *reaches, axis=2), [-1, 2, 4])
    corners = net.op("Add", net.op("Mul", corners, np.float32([-1, -1, 1, 1])), np.float32([SIDE, SIDE, 0, 0]))
    # ReduceMax may pass over a NaN, and a sum does not.
    tainted = net.op("Mul", net.op("ReduceMean", chances, axes=[2, 3]), np.float32(0))
    best = net.op("Reshape", net.op("Add", net.op("ReduceMax", chances, axes=[2, 3]), tainted), [-1, 2, 1])
    boxes = net.op("Add", corners, np.float32([shift, 0, shift, 0]), into="boxes")
    return boxes, net.op("Mul", best, 0.9 * np.eye(2), into="scores")


def detector(contrast=CONTRAST, shift=0.0):
    net = graphs.Net(("N", 3, SIDE, SIDE))
    return net.model(*box_head(net, logits(net, contrast=contrast), shift))


def segmenter(form="softmax", *, side=SIDE, stride=1, channels_last=False, auxiliary=False, contrast=CONTRAST):
    """`form` is softmax, logits, classes, or for red alone sigmoid or logit. A higher `contrast` finds less."""
    net = graphs.Net(("N", 3, side, side))
    scores = logits(net, stride, contrast, slice(1, 2) if form in ("sigmoid", "logit") else slice(None))
    extra = [net.op("Neg", scores, into="aux")] if auxiliary else []
    if channels_last:
        scores = net.op("Transpose", scores, perm=[0, 2, 3, 1])
    axis = 3 if channels_last else 1
    if form == "classes":
        return net.model(graphs.value(net.op("ArgMax", scores, axis=axis, keepdims=0), "int64"))
    if form == "softmax":
        scores = net.op("Softmax", scores, axis=axis)
    return net.model(*extra, net.op("Sigmoid", scores) if form == "sigmoid" else scores)


def scenes(count=12, height=SIDE, width=SIDE, seed=0):
    """Grainy images with a red patch above a green one, and their masks."""
    chance = np.random.default_rng(seed)
    masks = np.zeros((count, height, width), np.uint8)
    for mask in masks:
        for number, band in ((1, 0), (2, height // 2)):
            top, left = band + chance.integers(1, height // 8), chance.integers(1, width // 2)
            mask[top : top + height // 3, left : left + width // 3] = number
    return (COLOURS[masks] + chance.integers(0, 20, (*masks.shape, 3))).astype(np.uint8), masks


def write(folder, pixels, masks):
    """The folder of photos, and that of masks."""
    for name, arrays in (("images", pixels), ("masks", masks)):
        (folder / name).mkdir()
        for number, array in enumerate(arrays):
            Image.fromarray(array).save(folder / name / f"{number:03d}.png")
    return folder / "images", folder / "masks"


def box_of(region):
    """Left, top, right, bottom."""
    rows, columns = np.nonzero(region)
    return [int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1]


def coco(folder, masks):
    """A COCO file of the patches' boxes, beside the images that `write` saved."""
    height, width = masks.shape[1:]
    images = [{"id": n, "file_name": f"{n:03d}.png", "width": width, "height": height} for n in range(len(masks))]
    annotations = []
    for number, mask in enumerate(masks):
        for colour in (1, 2):
            left, top, right, bottom = box_of(mask == colour)
            box = [left, top, right - left, bottom - top]
            annotations.append({"id": len(annotations) + 1, "image_id": number, "category_id": colour, "bbox": box})
    categories = [{"id": colour, "name": NAMES[colour]} for colour in (1, 2)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "instances.json").write_text(json.dumps(content))
    return folder / "instances.json"
