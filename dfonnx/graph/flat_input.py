"""The picture behind an input that takes all of an image's values in one row, such as [batch, 784]."""

import math
from collections.abc import Sequence
from dataclasses import replace

import onnx

from dfonnx.errors import ModelError, SettingsError
from dfonnx.graph.editor import Editor, stored_values
from dfonnx.graph.model import Model
from dfonnx.graph.signature import FLAT_INTERLEAVED, FLAT_PLANAR, SMALLEST_SIDE, ImageInput

_CHANNELS = (1, 3)
_SCALING = {"Identity", "Cast", "Add", "Sub", "Mul", "Div", "QuantizeLinear", "DequantizeLinear"}


def unflatten(model: Model, image: ImageInput, size: Sequence[int] | None, data_shape: Sequence[int]) -> ImageInput:
    """The input with its sides and its order filled in."""
    if declared := _as_reshaped(model.proto, image):
        return declared
    height, width, channels = _sides(model, image, size, data_shape)
    # PyTorch keeps an image as planes. Keras and scikit-learn keep each pixel's channels together.
    planar = channels == 1 or "torch" in model.proto.producer_name.lower()
    layout = FLAT_PLANAR if planar else FLAT_INTERLEAVED
    return replace(image, layout=layout, channels=channels, height=height, width=width, assumed=channels > 1)


def _sides(
    model: Model, image: ImageInput, size: Sequence[int] | None, data_shape: Sequence[int]
) -> tuple[int, int, int]:
    length = image.length or 0
    squares = [(math.isqrt(length // channels),) * 2 for channels in _CHANNELS]
    candidates = [size] if size else [data_shape[:2], *squares]
    for height, width in filter(None, candidates):
        channels, rest = divmod(length, max(height * width, 1))
        if channels in _CHANNELS and not rest and (size or min(height, width) >= SMALLEST_SIDE):
            return height, width, channels
    if size:
        raise SettingsError(
            f"--size: {model.name} takes a row of {length:,} values, which is no grey or RGB image of "
            f"{size[0]}x{size[1]}. Give the size that it was trained on."
        )
    raise ModelError(
        f"{model.name} takes no image of a known size: '{image.name}' is a row of {length:,} values, which is no "
        "square grey or RGB image. If it holds an image, give its size with --size HxW."
    )


def _as_reshaped(proto: onnx.ModelProto, image: ImageInput) -> ImageInput | None:
    """The input as the model itself reads it, if its first step after any scaling gives the row a picture's shape."""
    readers = Editor(proto).tensors[image.name].outputs
    while len(readers) == 1 and readers[0].op in _SCALING:
        readers = readers[0].outputs[0].outputs
    reshape = next((node for node in readers if node.op == "Reshape" and len(node.inputs) > 1), None)
    shape = stored_values(reshape.inputs[1]) if reshape else None
    if shape is None or shape.size != 4 or shape[1:].min() < 1 or shape[1:].prod() != image.length:
        return None
    first, second, third = shape[1:].tolist()
    if first in _CHANNELS and min(second, third) >= SMALLEST_SIDE:
        return replace(image, layout=FLAT_PLANAR, channels=first, height=second, width=third)
    if third in _CHANNELS and min(first, second) >= SMALLEST_SIDE:
        return replace(image, layout=FLAT_INTERLEAVED, channels=third, height=first, width=second)
    return None
