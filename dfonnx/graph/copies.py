"""Whether one file is a copy of another: an export or a conversion of the same weights."""

from __future__ import annotations

import math
from collections import defaultdict

import numpy as np
from onnx import TensorProto, numpy_helper

from dfonnx.graph.model import Model, all_tensors
from dfonnx.graph.saving import retraining_of

FILTERS = 16  # that are compared of each weight
APART = 2e-3  # the distance between two unit filters that rounding to float16 stays well under
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)


def is_copy(candidate: Model, baseline: Model) -> bool:
    """Whether most of its weights are the baseline's, after rounding, and after folding a batch norm into them."""
    if retraining_of(candidate) not in (None, retraining_of(baseline)):
        return False
    theirs = defaultdict[int, list[np.ndarray]](list)
    for size, views in _weights(baseline):
        theirs[size] += views
    own = _weights(candidate)
    equal = sum(size for size, views in own if any(_are_alike(mine, other) for mine in views for other in theirs[size]))
    return 2 * equal > sum(size for size, _ in own) if own else not theirs


def _weights(model: Model) -> list[tuple[int, list[np.ndarray]]]:
    """Each kernel's or matrix's size, and some of its filters at length 1. A matrix may be stored either way round."""
    found = []
    for tensor in all_tensors(model.proto):
        if tensor.data_type in _FLOATS and sum(side > 1 for side in tensor.dims) > 1:
            copy = TensorProto.FromString(tensor.SerializeToString())  # reading external data changes the tensor
            values = numpy_helper.to_array(copy, model.folder or "")
            values = values.reshape(len(values), -1)
            views = (values, values.T) if len(tensor.dims) == 2 else (values,)
            found.append((math.prod(tensor.dims), [_unit(each[:: -(-len(each) // FILTERS)]) for each in views]))
    return found


def _unit(filters: np.ndarray) -> np.ndarray:
    values = np.nan_to_num(filters.astype(np.float64))
    return np.asarray(values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-300))


def _are_alike(mine: np.ndarray, other: np.ndarray) -> bool:
    """A fold may turn a filter's sign, and a damaged or a vanishing filter leaves the rest a copy."""
    if mine.shape != other.shape:
        return False
    apart = np.minimum(*(np.linalg.norm(mine - sign * other, axis=1) for sign in (1, -1)))
    return bool(np.mean(apart <= APART) >= 0.75)
