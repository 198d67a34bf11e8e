"""ONNX's convolutions, pooling, padding and resizing, in PyTorch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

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


def _padded(x: Tensor, before: Sequence[int], after: Sequence[int], mode: str = "constant", value: float = 0) -> Tensor:
    amounts = [amount for pair in reversed(list(zip(before, after, strict=True))) for amount in pair]
    return functional.pad(x, amounts, mode, value) if any(amounts) else x


def conv(attributes: Attributes, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    before, after = _pads(attributes, x, weight.shape[2:])
    if before != after:
        x, before = _padded(x, before, after), [0] * len(before)
    strides, dilations = attributes.get("strides", 1), attributes.get("dilations", 1)
    return getattr(functional, f"conv{len(before)}d")(
        x, weight, bias, strides, before, dilations, attributes.get("group", 1)
    )


def conv_transpose(attributes: Attributes, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    before, after = _pads(attributes, x, weight.shape[2:])
    options = (attributes.get("strides", 1), 0, attributes.get("output_padding", 0), attributes.get("group", 1))
    full = getattr(functional, f"conv_transpose{len(before)}d")(
        x, weight, bias, *options, attributes.get("dilations", 1)
    )
    return _padded(full, [-amount for amount in before], [-amount for amount in after])


def max_pool(attributes: Attributes, x: Tensor) -> Tensor:
    kernel = attributes["kernel_shape"]
    x = _padded(x, *_pads(attributes, x, kernel), value=-math.inf)
    options = (attributes.get("strides", 1), 0, attributes.get("dilations", 1), bool(attributes.get("ceil_mode")))
    return getattr(functional, f"max_pool{len(kernel)}d")(x, kernel, *options)


def average_pool(attributes: Attributes, x: Tensor) -> Tensor:
    kernel = attributes["kernel_shape"]
    before, after = _pads(attributes, x, kernel)

    def pool(values: Tensor) -> Tensor:
        options = (attributes.get("strides", 1), 0, bool(attributes.get("ceil_mode")))
        return getattr(functional, f"avg_pool{len(kernel)}d")(_padded(values, before, after), kernel, *options)

    padding_counts = attributes.get("count_include_pad") or not any(before + after)
    return pool(x) if padding_counts else pool(x) / pool(torch.ones_like(x[:1, :1]))


def pad(attributes: Attributes, x: Tensor, pads: Any = None, value: Any = None, axes: Any = None) -> Tensor:
    amounts = attributes["pads"] if pads is None else pads.tolist()
    before, after, chosen = [0] * x.ndim, [0] * x.ndim, range(x.ndim) if axes is None else axes.tolist()
    for number, axis in enumerate(chosen):
        before[axis], after[axis] = amounts[number], amounts[number + len(chosen)]
    mode = {"edge": "replicate", "wrap": "circular", "reflect": "reflect"}.get(attributes.get("mode", ""), "constant")
    first = 0 if mode == "constant" else 2
    return _padded(
        x, before[first:], after[first:], mode, attributes.get("value", 0) if value is None else float(value)
    )


def resize(attributes: Attributes, x: Tensor, *operands: Tensor | None) -> Tensor:
    last = [operand for operand in operands if operand is not None and operand.numel()][-1]
    sizes = (
        [int(side * scale) for side, scale in zip(x.shape, last.tolist(), strict=True)]
        if last.is_floating_point()
        else last.tolist()
    )
    if attributes.get("mode", "nearest") == "nearest":
        return functional.interpolate(x, sizes[2:])
    aligned = attributes.get("coordinate_transformation_mode") == "align_corners"
    return functional.interpolate(x, sizes[2:], mode=f"bi{attributes['mode']}", align_corners=aligned)
