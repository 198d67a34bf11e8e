"""ONNX's normalisations, and those that ONNX Runtime's optimiser fuses with a residual sum."""

import torch
from torch import Tensor
from torch.nn import functional

from dfonnx.autograd.windows import Attributes

_FUSED_EPSILON = 1e-12
# The second and third outputs are statistics for ONNX Runtime's own training, and `limits` refuses to read them.
_WithSum = tuple[Tensor, None, None, Tensor]


def batch_norm(
    attributes: Attributes, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
) -> Tensor:
    return functional.batch_norm(x, mean.detach(), variance.detach(), scale, bias, eps=attributes.get("epsilon", 1e-5))


def layer_norm(attributes: Attributes, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor:
    normal = functional.layer_norm(x, x.shape[attributes.get("axis", -1) :], eps=attributes.get("epsilon", 1e-5))
    return normal * scale + (0 if bias is None else bias)


def rms_norm(attributes: Attributes, x: Tensor, scale: Tensor) -> Tensor:
    axes = list(range(x.ndim))[attributes.get("axis", -1) :]
    return x * torch.rsqrt(x.square().mean(axes, keepdim=True) + attributes.get("epsilon", 1e-5)) * scale


def group_norm(attributes: Attributes, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    # Before opset 21 there is a scale and a bias for each group, not for each channel.
    scale, bias = (each.repeat_interleave(x.shape[1] // len(each)) for each in (scale, bias))
    return functional.group_norm(x, attributes["num_groups"], scale, bias, attributes.get("epsilon", 1e-5))


def lp_norm(attributes: Attributes, x: Tensor) -> Tensor:
    return functional.normalize(x, attributes.get("p", 2), attributes.get("axis", -1), eps=1e-30)


def skip_layer_norm(
    attributes: Attributes,
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
) -> _WithSum:
    total = x + skip + (0 if bias is None else bias)
    return layer_norm({"epsilon": _FUSED_EPSILON} | attributes, total, scale, shift), None, None, total


def skip_rms_norm(
    attributes: Attributes, x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None
) -> _WithSum:
    total = x + skip + (0 if bias is None else bias)
    return rms_norm({"epsilon": _FUSED_EPSILON} | attributes, total, scale), None, None, total
