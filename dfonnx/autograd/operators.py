"""The ONNX operators that have a PyTorch twin. Each is `f(attributes, *inputs)`, and `opset` is an attribute.

`limits.py` lists the attributes that each honours.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn import functional

from dfonnx.autograd import attention, norms, resizing, windows
from dfonnx.autograd.windows import Attributes


def as_tensor(values: Any) -> Tensor:
    """Every float is float32, so that a float16 model can be trained."""
    array = np.array(values)
    return torch.from_numpy(array.astype(np.float32) if array.dtype.kind == "f" else array)


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, *inputs: function(*inputs)


def _folded(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, *inputs: functools.reduce(function, inputs)


def _axes(attributes: Attributes, axes: Tensor | None) -> list[int]:
    return list(attributes.get("axes", []) if axes is None else axes.reshape(-1).tolist())


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce(attributes: Attributes, x: Tensor, axes: Tensor | None = None) -> Tensor:
        if not (chosen := _axes(attributes, axes)) and attributes.get("noop_with_empty_axes"):
            return function(x[None], dim=[0], keepdim=False)
        return function(x, dim=chosen or list(range(x.ndim)), keepdim=bool(attributes.get("keepdims", 1)))

    return reduce


def _softmax(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def apply(attributes: Attributes, x: Tensor) -> Tensor:
        if attributes["opset"] >= 13:
            return function(x, attributes.get("axis", -1))
        return function(x.flatten(attributes.get("axis", 1)), -1).reshape(x.shape)

    return apply


def _gemm(attributes: Attributes, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    a, b = a.T if attributes.get("transA") else a.flatten(1), b.T if attributes.get("transB") else b
    return attributes.get("alpha", 1) * (a @ b) + (0 if c is None else attributes.get("beta", 1) * c)


def _clip(attributes: Attributes, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    limits = [attributes.get(name) if given is None else given.item() for name, given in (("min", low), ("max", high))]
    least, most = limits
    if least is not None and most is not None and least < most and x.is_floating_point():
        return functional.hardtanh(x, least, most)  # its gradient costs far less than clamp's
    return x if limits == [None, None] else x.clamp(*limits)


def _slice(attributes: Attributes, x: Tensor, *operands: Tensor | None) -> Tensor:
    names = ("starts", "ends", "axes", "steps")
    given = attributes | {
        name: value.tolist() for name, value in zip(names, operands, strict=False) if value is not None
    }
    count = len(given["starts"])
    parts = zip(
        given.get("axes", range(count)), given["starts"], given["ends"], given.get("steps", [1] * count), strict=True
    )
    for axis, *span in parts:
        x = x.index_select(axis, torch.tensor(range(x.shape[axis])[slice(*span)], dtype=torch.long))
    return x


def _split(attributes: Attributes, x: Tensor, sizes: Tensor | None = None) -> tuple[Tensor, ...]:
    axis = attributes.get("axis", 0)
    return x.split(
        attributes.get("split", -(-x.shape[axis] // attributes["outputs"])) if sizes is None else sizes.tolist(), axis
    )


def _unsqueeze(attributes: Attributes, x: Tensor, axes: Tensor | None = None) -> Tensor:
    chosen = _axes(attributes, axes)
    return functools.reduce(torch.unsqueeze, sorted(axis % (x.ndim + len(chosen)) for axis in chosen), x)


def _cast(attributes: Attributes, x: Tensor) -> Tensor:
    return x.to(as_tensor(np.zeros(0, onnx.helper.tensor_dtype_to_np_dtype(attributes["to"]))).dtype)


def _reshape(attributes: Attributes, x: Tensor, shape: Tensor) -> Tensor:
    sides = shape.tolist()
    return x.reshape(sides if attributes.get("allowzero") else [side or x.shape[at] for at, side in enumerate(sides)])


def _dropout(_: Attributes, x: Tensor, _ratio: Tensor | None = None, training: Tensor | None = None) -> Tensor:
    if training:
        raise NotImplementedError("a Dropout is in training mode")
    return x


def _selu(attributes: Attributes, x: Tensor) -> Tensor:
    return attributes.get("gamma", 1.0507010) * functional.elu(x, attributes.get("alpha", 1.6732632))


def _range(_: Attributes, start: Tensor, limit: Tensor, step: Tensor) -> Tensor:
    return start + step * torch.arange(max(0, math.ceil((limit - start).item() / step.item())), dtype=start.dtype)


def _cumulative_sum(attributes: Attributes, x: Tensor, axis: Tensor) -> Tensor:
    at = int(axis)
    sums = x.flip(at).cumsum(at).flip(at) if attributes.get("reverse") else x.cumsum(at)
    return (sums - x if attributes.get("exclusive") else sums).to(x.dtype)


def _gather_elements(attributes: Attributes, x: Tensor, at: Tensor) -> Tensor:
    axis = attributes.get("axis", 0)
    return x.gather(axis, torch.where(at < 0, at + x.shape[axis], at).long())


def _depth_to_space(attributes: Attributes, x: Tensor) -> Tensor:
    block = attributes["blocksize"]
    if attributes.get("mode", "DCR") == "DCR":
        x = x.unflatten(1, (block * block, -1)).transpose(1, 2).flatten(1, 2)
    return functional.pixel_shuffle(x, block)


def _space_to_depth(attributes: Attributes, x: Tensor) -> Tensor:
    blocks = functional.pixel_unshuffle(x, attributes["blocksize"])
    return blocks.unflatten(1, (x.shape[1], -1)).transpose(1, 2).flatten(1, 2)


def _fused_gemm(attributes: Attributes, *inputs: Tensor) -> Tensor:
    own = {name.partition("_")[2]: value for name, value in attributes.items() if name.startswith("activation_")}
    return OPERATORS[attributes["activation"]](own, _gemm(attributes, *inputs))


def _fused_matmul(attributes: Attributes, a: Tensor, b: Tensor) -> Tensor:
    a, b = (
        each.mT if attributes.get(name) and each.ndim > 1 else each for each, name in ((a, "transA"), (b, "transB"))
    )
    return attributes.get("alpha", 1) * (a @ b)


def _fast_gelu(_: Attributes, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return functional.gelu(x if bias is None else x + bias, approximate="tanh")


_SAME_NAME = (
    "Abs Neg Exp Log Sqrt Erf Tanh Sigmoid Relu Floor Ceil Round Reciprocal Sign Sin Cos Add Sub Mul MatMul Where "
    "IsNaN IsInf"
)

OPERATORS: dict[str, Callable[..., Any]] = {
    name: _plain(getattr(torch, name.lower())) for name in _SAME_NAME.split()
} | {
    "And": _plain(torch.logical_and),
    "ArgMax": lambda a, x: x.argmax(a.get("axis", 0), bool(a.get("keepdims", 1))),
    "Attention": attention.attention,
    "AveragePool": windows.average_pool,
    "BatchNormalization": norms.batch_norm,
    "Cast": _cast,
    "CastLike": lambda a, x, like: x.to(like.dtype),
    "Clip": _clip,
    "Concat": lambda a, *parts: torch.cat(parts, a["axis"]),
    "ConstantOfShape": lambda a, shape: as_tensor(a.get("value", 0.0)).reshape(()).expand(shape.tolist()),
    "Conv": windows.conv,
    "ConvTranspose": windows.conv_transpose,
    "CumSum": _cumulative_sum,
    "DepthToSpace": _depth_to_space,
    "Div": lambda a, x, y: torch.div(x, y, rounding_mode=None if x.is_floating_point() else "trunc"),
    "Dropout": _dropout,
    "Einsum": lambda a, *inputs: torch.einsum(a["equation"], *inputs),
    "Elu": lambda a, x: functional.elu(x, a.get("alpha", 1.0)),
    "Equal": _plain(torch.eq),
    "Expand": lambda a, x, shape: x.expand(torch.broadcast_shapes(x.shape, shape.tolist())),
    "Flatten": lambda a, x: x.reshape(math.prod(x.shape[: a.get("axis", 1)]), -1),
    "Gather": lambda a, x, at: x[(slice(None),) * (a.get("axis", 0) % x.ndim) + (at.long(),)],
    "GatherElements": _gather_elements,
    "GatherND": lambda a, x, at: x[at.unbind(-1)],
    "Gelu": lambda a, x: functional.gelu(x, approximate=a.get("approximate", "none")),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda a, x: x.mean(list(range(2, x.ndim)), keepdim=True),
    "GlobalMaxPool": lambda a, x: x.amax(list(range(2, x.ndim)), keepdim=True),
    "Greater": _plain(torch.gt),
    "GreaterOrEqual": _plain(torch.ge),
    "GroupNormalization": norms.group_norm,
    "HardSigmoid": lambda a, x: (a.get("alpha", 0.2) * x + a.get("beta", 0.5)).clamp(0, 1),
    "HardSwish": _plain(functional.hardswish),
    "Identity": lambda a, x: x,
    "ImageScaler": lambda a, x: x * a.get("scale", 1.0) + as_tensor(a.get("bias", [0.0])).reshape(-1, 1, 1),
    "InstanceNormalization": lambda a, x, *w: functional.instance_norm(x, None, None, *w, eps=a.get("epsilon", 1e-5)),
    "LRN": lambda a, x: functional.local_response_norm(
        x, a["size"], a.get("alpha", 1e-4), a.get("beta", 0.75), a.get("bias", 1)
    ),
    "LayerNormalization": norms.layer_norm,
    "LeakyRelu": lambda a, x: functional.leaky_relu(x, a.get("alpha", 0.01)),
    "Less": _plain(torch.lt),
    "LessOrEqual": _plain(torch.le),
    "LogSoftmax": _softmax(torch.log_softmax),
    "LpNormalization": norms.lp_norm,
    "Max": _folded(torch.maximum),
    "MaxPool": windows.max_pool,
    "Min": _folded(torch.minimum),
    "Mish": _plain(functional.mish),
    "Mod": lambda a, x, y: torch.fmod(x, y) if a.get("fmod") else torch.remainder(x, y),
    "Not": _plain(torch.logical_not),
    "Or": _plain(torch.logical_or),
    "PRelu": lambda a, x, slope: torch.where(x < 0, x * slope, x),
    "Pad": windows.pad,
    "Pow": lambda a, x, power: x.pow(power).to(x.dtype),
    "RMSNormalization": norms.rms_norm,
    "Range": _range,
    "ReduceL1": _reduction(functools.partial(torch.linalg.vector_norm, ord=1)),
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceProd": _reduction(
        lambda x, dim, keepdim: functools.reduce(lambda y, d: y.prod(d, keepdim), sorted(dim)[::-1], x)
    ),
    "ReduceSum": _reduction(torch.sum),
    "ReduceSumSquare": _reduction(lambda x, **where: x.square().sum(**where)),
    "Reshape": _reshape,
    "Resize": resizing.resize,
    "RotaryEmbedding": attention.rotary_embedding,
    "ScatterND": lambda a, x, at, updates: x.index_put(at.unbind(-1), updates),
    "Selu": _selu,
    "Shape": lambda a, x: torch.tensor(x.shape[a.get("start", 0) : a.get("end")], dtype=torch.long),
    "SimplifiedLayerNormalization": norms.rms_norm,
    "Size": lambda a, x: torch.tensor(x.numel()),
    "Slice": _slice,
    "Softmax": _softmax(torch.softmax),
    "Softplus": _plain(functional.softplus),
    "Softsign": _plain(functional.softsign),
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": lambda a, x, axes=None: x.squeeze(_axes(a, axes)) if _axes(a, axes) else x.squeeze(),
    "Sum": _folded(torch.add),
    "Swish": lambda a, x: x * torch.sigmoid(a.get("alpha", 1.0) * x),
    "Tile": lambda a, x, repeats: x.repeat(repeats.tolist()),
    "Transpose": lambda a, x: x.permute(a.get("perm", list(range(x.ndim))[::-1])),
    "Trilu": lambda a, x, offset=0: x.triu(int(offset)) if a.get("upper", 1) else x.tril(int(offset)),
    "Unsqueeze": _unsqueeze,
    "Upsample": resizing.resize,
    "Xor": _plain(torch.logical_xor),
    "com.microsoft.Attention": attention.projected_attention,
    "com.microsoft.BiasGelu": lambda a, x, bias: functional.gelu(x + bias),
    "com.microsoft.FastGelu": _fast_gelu,
    "com.microsoft.FusedGemm": _fused_gemm,
    "com.microsoft.FusedMatMul": _fused_matmul,
    "com.microsoft.Gelu": _plain(functional.gelu),
    "com.microsoft.MultiHeadAttention": attention.multi_head_attention,
    "com.microsoft.QuickGelu": lambda a, x: x * torch.sigmoid(a.get("alpha", 1.702) * x),
    "com.microsoft.SkipLayerNormalization": norms.skip_layer_norm,
    "com.microsoft.SkipSimplifiedLayerNormalization": norms.skip_rms_norm,
}
