"""The ONNX operators that have a PyTorch twin. Each is `f(attributes, *inputs)`, and `opset` is an attribute."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn import functional

from dfonnx.autograd import windows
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
            return x
        return function(x, dim=chosen or list(range(x.ndim)), keepdim=bool(attributes.get("keepdims", 1)))

    return reduce


def _softmax(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def apply(attributes: Attributes, x: Tensor) -> Tensor:
        if attributes["opset"] >= 13:
            return function(x, attributes.get("axis", -1))
        return function(x.flatten(attributes.get("axis", 1)), -1).reshape(x.shape)

    return apply


def _batch_norm(
    attributes: Attributes, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
) -> Tensor:
    return functional.batch_norm(x, mean.detach(), variance.detach(), scale, bias, eps=attributes.get("epsilon", 1e-5))


def _gemm(attributes: Attributes, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    a, b = a.T if attributes.get("transA") else a.flatten(1), b.T if attributes.get("transB") else b
    return attributes.get("alpha", 1) * (a @ b) + (0 if c is None else attributes.get("beta", 1) * c)


def _clip(attributes: Attributes, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    limits = [attributes.get(name) if given is None else given.item() for name, given in (("min", low), ("max", high))]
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


def _layer_norm(attributes: Attributes, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor:
    normal = functional.layer_norm(x, x.shape[attributes.get("axis", -1) :], eps=attributes.get("epsilon", 1e-5))
    return normal * scale + (0 if bias is None else bias)


_SAME_NAME = (
    "Abs Neg Exp Log Sqrt Erf Tanh Sigmoid Relu Floor Ceil Round Reciprocal Sign Sin Cos Add Sub Mul Pow MatMul Where"
)

OPERATORS: dict[str, Callable[..., Any]] = {
    name: _plain(getattr(torch, name.lower())) for name in _SAME_NAME.split()
} | {
    "And": _plain(torch.logical_and),
    "ArgMax": lambda a, x: x.argmax(a.get("axis", 0), bool(a.get("keepdims", 1))),
    "AveragePool": windows.average_pool,
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "CastLike": lambda a, x, like: x.to(like.dtype),
    "Clip": _clip,
    "Concat": lambda a, *parts: torch.cat(parts, a["axis"]),
    "ConstantOfShape": lambda a, shape: as_tensor(a.get("value", 0.0)).reshape(()).expand(shape.tolist()),
    "Conv": windows.conv,
    "ConvTranspose": windows.conv_transpose,
    "Div": lambda a, x, y: torch.div(x, y, rounding_mode=None if x.is_floating_point() else "trunc"),
    "Dropout": lambda a, x, *_: x,
    "Elu": lambda a, x: functional.elu(x, a.get("alpha", 1.0)),
    "Equal": _plain(torch.eq),
    "Expand": lambda a, x, shape: x.expand(torch.broadcast_shapes(x.shape, shape.tolist())),
    "Flatten": lambda a, x: x.reshape(math.prod(x.shape[: a.get("axis", 1)]), -1),
    "FusedGemm": lambda a, *inputs: OPERATORS[a["activation"]](
        {"alpha": a.get("activation_alpha", 0.01)}, _gemm(a, *inputs)
    ),
    "Gather": lambda a, x, at: x[(slice(None),) * (a.get("axis", 0) % x.ndim) + (at.long(),)],
    "Gelu": lambda a, x: functional.gelu(x, approximate=a.get("approximate", "none")),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda a, x: x.mean(list(range(2, x.ndim)), keepdim=True),
    "GlobalMaxPool": lambda a, x: x.amax(list(range(2, x.ndim)), keepdim=True),
    "Greater": _plain(torch.gt),
    "GreaterOrEqual": _plain(torch.ge),
    "HardSigmoid": lambda a, x: (a.get("alpha", 0.2) * x + a.get("beta", 0.5)).clamp(0, 1),
    "HardSwish": _plain(functional.hardswish),
    "Identity": lambda a, x: x,
    "ImageScaler": lambda a, x: x * a.get("scale", 1.0) + as_tensor(a.get("bias", [0.0])).reshape(-1, 1, 1),
    "InstanceNormalization": lambda a, x, *w: functional.instance_norm(x, None, None, *w, eps=a.get("epsilon", 1e-5)),
    "LRN": lambda a, x: functional.local_response_norm(
        x, a["size"], a.get("alpha", 1e-4), a.get("beta", 0.75), a.get("bias", 1)
    ),
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda a, x: functional.leaky_relu(x, a.get("alpha", 0.01)),
    "Less": _plain(torch.lt),
    "LessOrEqual": _plain(torch.le),
    "LogSoftmax": _softmax(torch.log_softmax),
    "Max": _folded(torch.maximum),
    "MaxPool": windows.max_pool,
    "Min": _folded(torch.minimum),
    "Mish": _plain(functional.mish),
    "Not": _plain(torch.logical_not),
    "Or": _plain(torch.logical_or),
    "PRelu": lambda a, x, slope: torch.where(x < 0, x * slope, x),
    "Pad": windows.pad,
    "QuickGelu": lambda a, x: x * torch.sigmoid(a.get("alpha", 1.702) * x),
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceProd": _reduction(
        lambda x, dim, keepdim: functools.reduce(lambda y, d: y.prod(d, keepdim), sorted(dim)[::-1], x)
    ),
    "ReduceSum": _reduction(torch.sum),
    "Reshape": lambda a, x, shape: x.reshape([side or x.shape[axis] for axis, side in enumerate(shape.tolist())]),
    "Resize": windows.resize,
    "Selu": _plain(functional.selu),
    "Shape": lambda a, x: torch.tensor(x.shape[a.get("start", 0) : a.get("end")], dtype=torch.long),
    "Slice": _slice,
    "Softmax": _softmax(torch.softmax),
    "Softplus": _plain(functional.softplus),
    "Split": _split,
    "Squeeze": lambda a, x, axes=None: x.squeeze(_axes(a, axes)) if _axes(a, axes) else x.squeeze(),
    "Sum": _folded(torch.add),
    "Swish": lambda a, x: x * torch.sigmoid(a.get("alpha", 1.0) * x),
    "Transpose": lambda a, x: x.permute(a.get("perm", list(range(x.ndim))[::-1])),
    "Unsqueeze": _unsqueeze,
}
