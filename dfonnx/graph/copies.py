"""Whether one file is a copy of another: an export or a conversion of the same weights."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from onnx import TensorProto

from dfonnx.graph.external import read_tensor
from dfonnx.graph.model import Model, all_tensors
from dfonnx.graph.saving import retraining_of

FILTERS = 16  # that are compared of each weight
APART = 2e-3  # the distance between two unit filters that rounding to float16 stays well under
VANISHING = 1e-7  # float16 rounds a weight that is a little smaller to 0
PRUNED = 0.1  # the share of zeros from which a weight counts as pruned
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)


def is_copy(candidate: Model, baseline: Model) -> bool:
    """Whether most of its weights are the baseline's, after rounding, and after folding a batch norm into them."""
    return _shared(candidate, baseline) > 0.5 and _sparse_weights(candidate) <= _sparse_weights(baseline)


def is_retrained(candidate: Model, baseline: Model) -> bool:
    """Whether none of its weights are the baseline's."""
    return _is_rewritten(candidate, baseline) or (len(_weights(candidate)) > 1 and not _shared(candidate, baseline))


def _is_rewritten(candidate: Model, baseline: Model) -> bool:
    return retraining_of(candidate) not in (None, retraining_of(baseline))


def _shared(candidate: Model, baseline: Model) -> float:
    """The share of its weights that are the baseline's."""
    if _is_rewritten(candidate, baseline):
        return 0.0
    theirs = defaultdict[int, list[np.ndarray]](list)
    for size, views in _weights(baseline):
        theirs[size] += views
    own = _weights(candidate)
    equal = sum(size for size, views in own if any(_are_alike(mine, other) for mine in views for other in theirs[size]))
    return equal / sum(size for size, _ in own) if own else float(not any(theirs.values()))


def _weights(model: Model) -> list[tuple[int, list[np.ndarray]]]:
    """Each kernel's or matrix's size, and some of its filters at length 1. A matrix may be stored either way round."""
    found = []
    for tensor in _tensors(model):
        values = tensor.reshape(len(tensor), -1)
        views = (values, values.T) if tensor.ndim == 2 else (values,)
        found.append((tensor.size, [_unit(each[:: -(-len(each) // FILTERS)]) for each in views]))
    return found


def _sparse_weights(model: Model) -> int:
    """How many are pruned. A filter or a channel that is all zeros may be damage, and does not count."""
    count = 0
    for tensor in _tensors(model):
        zeros = (np.abs(tensor) < VANISHING).reshape(*tensor.shape[:2], -1)
        living = zeros[~zeros.all(axis=(1, 2))][:, ~zeros.all(axis=(0, 2))]
        count += living.sum() > max(PRUNED * living.size, FILTERS)
    return int(count)


def _tensors(model: Model) -> Iterator[np.ndarray]:
    for tensor in all_tensors(model.proto):
        if tensor.data_type in _FLOATS and sum(side > 1 for side in tensor.dims) > 1 and all(tensor.dims):
            yield read_tensor(tensor, model.folder)


def _unit(filters: np.ndarray) -> np.ndarray:
    values = np.nan_to_num(filters.astype(np.float64))
    return np.asarray(values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-300))


def _are_alike(mine: np.ndarray, other: np.ndarray) -> bool:
    """A fold may turn a filter's sign, and a damaged or a vanishing filter leaves the rest a copy."""
    if mine.shape != other.shape:
        return False
    apart = np.minimum(*(np.linalg.norm(mine - sign * other, axis=1) for sign in (1, -1)))
    return bool(np.mean(apart <= APART) >= 0.75)
