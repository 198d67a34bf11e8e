"""ONNX's Resize, one axis after another. PyTorch's `interpolate` has only a few of its forms."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from dfonnx.autograd.windows import Attributes

_TIE = 1e-6  # a place this near to halfway counts as halfway
_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5 - _TIE),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


def resize(attributes: Attributes, x: Tensor, *operands: Tensor | None) -> Tensor:
    """Also Upsample, which is the Resize of opset 10 under an older name."""
    given = [operand for operand in operands if operand is not None and operand.numel()]
    targets = _targets(attributes, x, given[-1] if given else torch.tensor(attributes["scales"]))
    if all(x.shape[axis] == size for axis, size, _ in targets):
        return x
    for axis, size, scale in targets:
        side = x.shape[axis]
        if scale == 1 and size == side:
            continue
        places = _places(attributes, side, size, np.float32(scale))
        if attributes.get("mode", "nearest") == "nearest":
            old = "ceil" if scale < 1 else "floor"
            rounding = old if attributes["opset"] < 11 else attributes.get("nearest_mode", "round_prefer_floor")
            x = x.index_select(axis, torch.from_numpy(_ROUNDINGS[rounding](places).clip(0, side - 1)).long())
        else:
            shares = torch.from_numpy(_shares(attributes, places, side, scale)).to(x.dtype)
            x = (x.movedim(axis, -1) @ shares.T).movedim(-1, axis)
    return x


def _targets(attributes: Attributes, x: Tensor, wanted: Tensor) -> list[tuple[int, int, float]]:
    """Each axis with its new size and its scale. `wanted` holds either of those."""
    axes, values = attributes.get("axes", range(x.ndim)), wanted.tolist()
    sides = [x.shape[axis] for axis in axes]
    if wanted.is_floating_point():
        sizes = [int(np.float32(side) * np.float32(scale)) for side, scale in zip(sides, values, strict=True)]
        return list(zip(axes, sizes, values, strict=True))
    scales = [size / side for side, size in zip(sides, values, strict=True)]
    if (policy := attributes.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
        scales = [min(scales) if policy == "not_larger" else max(scales)] * len(scales)
        values = [math.floor(side * scales[0] + 0.5) for side in sides]
    return list(zip(axes, values, scales, strict=True))


def _places(attributes: Attributes, side: int, size: int, scale: np.float32) -> np.ndarray:
    """Where each new cell lies among the old. In float32, so that ties fall as they do in ONNX Runtime."""
    cells = np.arange(size, dtype=np.float32)
    mode = attributes.get("coordinate_transformation_mode", "half_pixel" if attributes["opset"] > 10 else "asymmetric")
    if mode == "asymmetric":
        return cells / scale
    if mode == "align_corners":
        return cells * (side - 1) / max(1, size - 1)
    if mode == "tf_half_pixel_for_nn":
        return (cells + 0.5) / scale
    if mode == "pytorch_half_pixel" and size == 1:
        return cells
    offset = side / 2 * (1 - size / (scale * side)) if mode == "half_pixel_symmetric" else 0
    return offset + (cells + 0.5) / scale - 0.5


def _shares(attributes: Attributes, places: np.ndarray, side: int, scale: float) -> np.ndarray:
    """[new cell, old cell]"""
    cubic, narrowing = attributes["mode"] == "cubic", min(scale, 1) if attributes.get("antialias") else 1
    reach = math.ceil((1 + cubic) / narrowing)
    cells = np.floor(places).astype(int)[:, None] + np.arange(1 - reach, reach + 1)
    distance = np.abs(cells - places[:, None]) * narrowing
    weights = _cubic(distance, attributes.get("cubic_coeff_a", -0.75)) if cubic else np.maximum(1 - distance, 0)
    if attributes.get("exclude_outside"):
        weights = weights * ((cells >= 0) & (cells < side))
    shares = np.zeros((len(places), side))
    np.add.at(shares, (np.arange(len(places))[:, None], cells.clip(0, side - 1)), weights)
    return shares / shares.sum(1, keepdims=True)


def _cubic(distance: np.ndarray, a: float) -> np.ndarray:
    """Keys' kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.select([distance <= 1, distance < 2], [near, far])
