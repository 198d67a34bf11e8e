"""Attention as one operator: ONNX's, and the two that ONNX Runtime's optimiser writes."""

import math

import torch
from torch import Tensor

from dfonnx.autograd.windows import Attributes


def attention(attributes: Attributes, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    joined = q.ndim == 3
    if joined:
        q = _heads(q, attributes["q_num_heads"])
        k, v = (_heads(each, attributes["kv_num_heads"]) for each in (k, v))
    k, v = (each.repeat_interleave(q.shape[1] // each.shape[1], 1) for each in (k, v))
    scores = _scores(attributes, q, k)
    if cap := attributes.get("softcap"):
        scores = cap * torch.tanh(scores / cap)
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    scores = _causal(scores) if attributes.get("is_causal") else scores
    # A query that may see no key gives zeros, where a softmax would give NaN.
    blind = scores.isneginf().all(-1, keepdim=True)
    result = scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0) @ v
    return _joined(result) if joined else result


def projected_attention(
    attributes: Attributes,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    _past: None = None,
    added: Tensor | None = None,
) -> Tensor:
    q, k, v = (x @ weights).split(attributes.get("qkv_hidden_sizes", weights.shape[1] // 3), -1)
    return multi_head_attention(attributes, q, k, v, bias, mask, added)


def multi_head_attention(
    attributes: Attributes,
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    added: Tensor | None = None,
) -> Tensor:
    if k is None or v is None or (q.ndim, k.ndim, v.ndim) != (3, 3, 3):
        raise NotImplementedError("MultiHeadAttention has packed inputs, or inputs that are split into heads")
    parts = [q, k, v]
    if bias is not None:
        parts = [part + own for part, own in zip(parts, bias.split([part.shape[2] for part in parts]), strict=True)]
    q, k, v = (_heads(part, attributes["num_heads"]) for part in parts)
    scores = _scores(attributes, q, k) + (0 if added is None else added)
    if mask is not None:
        if mask.ndim not in (2, 3) or mask.shape[-1] != k.shape[2]:
            raise NotImplementedError("an attention's mask does not have an entry for each key")
        hidden = mask.reshape(len(mask), 1, -1, k.shape[2]) <= 0
        scores = scores + hidden * attributes.get("mask_filter_value", -10000.0)
    return _joined((_causal(scores) if attributes.get("unidirectional") else scores).softmax(-1) @ v)


def rotary_embedding(
    attributes: Attributes, x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None = None
) -> Tensor:
    heads = _heads(x, attributes["num_heads"]) if x.ndim == 3 else x
    width = attributes.get("rotary_embedding_dim") or heads.shape[3]
    cos, sin = ((each if positions is None else each[positions])[:, None, :, : width // 2] for each in (cos, sin))
    shape, axis = ((-1, 2), -1) if attributes.get("interleaved") else ((2, -1), -2)
    real, imaginary = heads[..., :width].unflatten(-1, shape).unbind(axis)
    turned = torch.stack([cos * real - sin * imaginary, sin * real + cos * imaginary], axis).flatten(-2)
    result = torch.cat([turned, heads[..., width:]], -1)
    return _joined(result) if x.ndim == 3 else result


def _scores(attributes: Attributes, q: Tensor, k: Tensor) -> Tensor:
    return (q * (attributes.get("scale") or q.shape[3] ** -0.5)) @ k.mT


def _causal(scores: Tensor) -> Tensor:
    return scores.masked_fill(torch.ones(scores.shape[2:], dtype=torch.bool).triu(1), -math.inf)


def _heads(x: Tensor, count: int) -> Tensor:
    """From [image, token, channel] to [image, head, token, channel]."""
    return x.unflatten(2, (count, -1)).transpose(1, 2)


def _joined(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)
