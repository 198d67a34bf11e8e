"""ONNX's convolutions, pooling and padding, in PyTorch."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

Attributes = dict[str, Any]


def _pads(attributes: Attributes, x: Tensor, kernel: Sequence[int]) -> tuple[list[int], list[int]]:
    """The padding before and after each spatial axis."""
    rank, mode = len(kernel), attributes.get("auto_pad", "NOTSET")
    if not mode.startswith("SAME"):
        pads = attributes.get("pads", [0] * 2 * rank)
        return list(pads[:rank]), list(pads[rank:])
    axes = zip(
        x.shape[2:], kernel, attributes.get("strides", [1] * rank), attributes.get("dilations", [1] * rank), strict=True
    )
    totals = [max(0, (-(-side // step) - 1) * step + (size - 1) * gap + 1 - side) for side, size, step, gap in axes]
    small, large = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (small, large) if mode == "SAME_UPPER" else (large, small)


def _padded(x: Tensor, before: Sequence[int], after: Sequence[int], value: float = 0) -> Tensor:
    amounts = [amount for pair in reversed(list(zip(before, after, strict=True))) for amount in pair]
    return functional.pad(x, amounts, value=value) if any(amounts) else x


def conv(attributes: Attributes, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    before, after = _pads(attributes, x, weight.shape[2:])
    if before != after:
        x, before = _padded(x, before, after), [0] * len(before)
    strides, dilations = attributes.get("strides", 1), attributes.get("dilations", 1)
    return getattr(functional, f"conv{len(before)}d")(
        x, weight, bias, strides, before, dilations, attributes.get("group", 1)
    )


def conv_transpose(attributes: Attributes, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    rank, mode = x.ndim - 2, attributes.get("auto_pad", "NOTSET")
    strides, extras = attributes.get("strides", [1] * rank), attributes.get("output_padding", [0] * rank)
    full = getattr(functional, f"conv_transpose{rank}d")(
        x, weight, None, strides, 0, 0, attributes.get("group", 1), attributes.get("dilations", 1)
    )
    sides = np.add(full.shape[2:], extras)
    if "output_shape" in attributes:
        sizes = np.array(attributes["output_shape"][-rank:])
    elif mode.startswith("SAME"):
        sizes = np.minimum(sides, np.multiply(x.shape[2:], strides))
    else:
        before, after = _pads(attributes, x, weight.shape[2:])
        sizes = sides - before - after
    if "output_shape" in attributes or mode.startswith("SAME"):
        before = ((np.maximum(sides - sizes, 0) + (mode != "SAME_UPPER")) // 2).tolist()
    result = _padded(full, [-amount for amount in before], (sizes + before - full.shape[2:]).tolist())
    return result if bias is None else result + bias.reshape(-1, *[1] * rank)


def _overhang(attributes: Attributes, x: Tensor, before: Sequence[int], after: Sequence[int]) -> list[int]:
    """How far the last window of a pooling ends beyond the padding. It is negative where that ends sooner."""
    kernel, amounts = attributes["kernel_shape"], []
    strides, dilations = (attributes.get(name, [1] * len(kernel)) for name in ("strides", "dilations"))
    for side, first, last, size, step, gap in zip(x.shape[2:], before, after, kernel, strides, dilations, strict=True):
        room = first + side + last - ((size - 1) * gap + 1)
        start = step * (math.ceil(room / step) if attributes.get("ceil_mode") else room // step)
        if attributes.get("ceil_mode") and start >= first + side:  # a window may not start in the padding
            start -= step
        amounts.append(start - room)
    return amounts


def max_pool(attributes: Attributes, x: Tensor) -> Tensor:
    kernel = attributes["kernel_shape"]
    before, after = _pads(attributes, x, kernel)
    x = _padded(x, before, np.add(after, _overhang(attributes, x, before, after)).tolist(), -math.inf)
    options = (attributes.get("strides", 1), 0, attributes.get("dilations", 1))
    return getattr(functional, f"max_pool{len(kernel)}d")(x, kernel, *options)


def average_pool(attributes: Attributes, x: Tensor) -> Tensor:
    kernel = attributes["kernel_shape"]
    before, after = _pads(attributes, x, kernel)
    overhang = _overhang(attributes, x, before, after)

    def sums(values: Tensor, padding: float) -> Tensor:
        # PyTorch's average pooling has no dilation, and a convolution has.
        values = _padded(_padded(values, before, after, padding), [0] * len(kernel), overhang)
        window = {name: attributes[name] for name in ("strides", "dilations") if name in attributes}
        return conv(window | {"group": values.shape[1]}, values, values.new_ones(values.shape[1], 1, *kernel))

    counts = sums(torch.ones_like(x[:1, :1]), attributes.get("count_include_pad", 0))
    return sums(x, 0) / counts.clamp_min(1)


def pad(attributes: Attributes, x: Tensor, pads: Any = None, value: Any = None, axes: Any = None) -> Tensor:
    amounts = attributes["pads"] if pads is None else pads.tolist()
    before, after, chosen = [0] * x.ndim, [0] * x.ndim, range(x.ndim) if axes is None else axes.tolist()
    for number, axis in enumerate(chosen):
        before[axis], after[axis] = amounts[number], amounts[number + len(chosen)]
    if (mode := attributes.get("mode", "constant")) == "constant":
        return _padded(x, before, after, attributes.get("value", 0) if value is None else float(value))
    # By index, because PyTorch pads only the last axes in these modes, and those of an NHWC image are not last.
    for axis, (first, last) in enumerate(zip(before, after, strict=True)):
        if first or last:
            kept = np.arange(max(0, -first), x.shape[axis] - max(0, -last))
            x = x.index_select(axis, torch.from_numpy(np.pad(kept, (max(0, first), max(0, last)), mode)))
    return x
