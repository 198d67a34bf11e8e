"""Reading and replacing the weights of a model's main graph.

This works on the protobuf itself: commands make hundreds of variants, and graphsurgeon would rebuild every node.
"""

import os
from collections.abc import Iterator, Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dfonnx.errors import ModelError, suggest
from dfonnx.graph.external import read_tensor

# A Constant node may hold plain numbers in place of a tensor.
_PLAIN = {"value_float": np.float32, "value_floats": np.float32, "value_int": np.int64, "value_ints": np.int64}

_Slot = onnx.TensorProto | onnx.AttributeProto


def with_weights(proto: onnx.ModelProto, weights: Mapping[str, np.ndarray]) -> onnx.ModelProto:
    """A copy in which these initializers or Constant nodes hold new values, each in its own type.

    Values for an integer tensor are rounded. A replaced tensor that lay in an external file lies in the copy itself.
    """
    copy = onnx.ModelProto()
    copy.CopyFrom(proto)
    slots = _slots(copy)
    for name, values in weights.items():
        slot = _find(slots, name)
        converted = _converted(name, np.asarray(values), _as_tensor(slot))
        if isinstance(slot, onnx.TensorProto):
            slot.CopyFrom(numpy_helper.from_array(converted, slot.name))
        else:
            slot.CopyFrom(helper.make_attribute(slot.name, converted.tolist(), attr_type=slot.type))
    return copy


def read_weight(proto: onnx.ModelProto, name: str, folder: str | os.PathLike[str] | None = None) -> np.ndarray:
    """The values of an initializer or a Constant node, as a new array. External weights are read from `folder`."""
    return read_tensor(_as_tensor(_find(_slots(proto), name)), folder).copy()


def weight_tensors(proto: onnx.ModelProto) -> dict[str, onnx.TensorProto]:
    """The tensors of the initializers and Constant nodes, by the names that nodes read. They are not copies."""
    return {name: slot for name, slot in _slots(proto).items() if isinstance(slot, onnx.TensorProto)}


def _slots(proto: onnx.ModelProto) -> dict[str, _Slot]:
    slots: dict[str, _Slot] = {tensor.name: tensor for tensor in proto.graph.initializer}
    slots.update(_constants(proto))
    return slots


def _constants(proto: onnx.ModelProto) -> Iterator[tuple[str, _Slot]]:
    for node in proto.graph.node:
        if node.op_type != "Constant":
            continue
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield node.output[0], attribute.t
            elif attribute.name in _PLAIN:
                yield node.output[0], attribute


def _find(slots: Mapping[str, _Slot], name: str) -> _Slot:
    if name not in slots:
        remedy = suggest(name, slots) if slots else "Its main graph stores none."
        raise ModelError(f"The model has no weight '{name}'. {remedy}")
    return slots[name]


def _as_tensor(slot: _Slot) -> onnx.TensorProto:
    if isinstance(slot, onnx.TensorProto):
        return slot
    return numpy_helper.from_array(np.array(helper.get_attribute_value(slot), _PLAIN[slot.name]))


def _converted(name: str, values: np.ndarray, old: onnx.TensorProto) -> np.ndarray:
    if values.shape != tuple(old.dims):
        raise ModelError(
            f"The weight '{name}' has the shape {list(old.dims)}, but its new values have {list(values.shape)}. "
            "Give values of its own shape."
        )
    dtype = helper.tensor_dtype_to_np_dtype(old.data_type)
    # By name, because NumPy does not count the 4-bit types as integers.
    if "int" not in dtype.name or values.dtype == dtype:
        return values.astype(dtype, copy=False)
    whole = values if "int" in values.dtype.name else np.rint(values)
    with np.errstate(invalid="ignore"):
        converted = whole.astype(dtype)
    # A cast wraps around, which would turn a slightly larger weight into one of the opposite sign.
    if not np.array_equal(converted.astype(np.float64), whole.astype(np.float64)):
        raise ModelError(
            f"The weight '{name}' is {dtype.name}, and some new values do not fit. Clip them to its range."
        )
    return np.asarray(converted)
