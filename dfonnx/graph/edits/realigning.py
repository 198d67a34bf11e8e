"""Folding a linear change of a layer's maps into its convolution, or into the batch norm that follows it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dfonnx.graph.edits.weights import read_weight, weight_tensors, with_weights
from dfonnx.graph.finders.finder import Layer
from dfonnx.graph.model import all_nodes
from dfonnx.graph.operators import PLAIN_CONVOLUTIONS
from dfonnx.graph.taps import Tap

_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)


@dataclass(frozen=True)
class Site:
    """A layer whose maps can be scaled and moved by changing stored numbers alone."""

    layer: Layer
    depth: int  # the longest chain of convolutions up to it, itself included
    tap: Tap  # the maps before any activation
    weight: str
    bias: str  # empty if the convolution has none yet
    can_mix: bool  # each map reads every input, so its filter can become any blend of the layer's filters
    transposed_groups: int = 0  # ConvTranspose has its maps on the weight's second axis, within each group


@dataclass(frozen=True)
class Correction:
    """Each map becomes `gain * map + offset`. A square `gain` is a matrix, which blends the maps."""

    gain: np.ndarray
    offset: np.ndarray


def find_sites(own: onnx.ModelProto, flat: onnx.ModelProto, layers: Sequence[Layer]) -> list[Site]:
    """In the layers' order. A layer is left out if its numbers are computed, quantized or shared with another."""
    in_both = weight_tensors(own).keys() & weight_tensors(flat).keys()
    stored = {name: each for name, each in weight_tensors(own).items() if name in in_both and each.data_type in _FLOATS}
    uses = Counter(name for node in all_nodes(flat.graph) for name in node.input)
    by_weight = {node.input[1]: node for node in flat.graph.node if node.op_type in PLAIN_CONVOLUTIONS}
    norms = {node.input[0]: node for node in flat.graph.node if node.op_type == "BatchNormalization"}
    in_own = {node.output[0] for node in own.graph.node if node.op_type in PLAIN_CONVOLUTIONS}
    depths: dict[int, int] = {}
    sites = []
    for layer in layers:
        depths[layer.index] = 1 + max((depths.get(parent, 0) for parent in layer.parents), default=0)
        if (convolution := by_weight.get(layer.weight)) is None:
            continue
        raw = convolution.output[0]
        has_norm = raw in norms and uses[raw] == 1
        for node in (norms[raw], convolution) if has_norm else (convolution,):
            weight, bias = [*node.input[1:3], ""][:2]
            if all(name in stored and uses[name] == 1 for name in (weight, bias) if name) and (bias or raw in in_own):
                dtype = helper.tensor_dtype_to_np_dtype(stored[weight].data_type).name
                axes = tuple(range(len(layer.tap.axes)))
                tap = Tap(node.output[0], axes, (), layer.tap.shape, dtype)
                groups, is_transposed = _attributes(node).get("group", 1), node.op_type == "ConvTranspose"
                form = (node is convolution and groups == 1 and not is_transposed, groups * is_transposed)
                sites.append(Site(layer, depths[layer.index], tap, weight, bias, *form))
                break
    return sites


def realigned(proto: onnx.ModelProto, corrections: Mapping[Site, Correction], folder: str | None) -> onnx.ModelProto:
    """A copy with the same nodes. A convolution that had no bias gets one."""
    weights = {}
    for site, correction in corrections.items():
        weights[site.weight] = _scaled(read_weight(proto, site.weight, folder), correction.gain, site.transposed_groups)
        if site.bias:
            weights[site.bias] = _scaled(read_weight(proto, site.bias, folder), correction.gain) + correction.offset
    copy = with_weights(proto, weights)
    nodes = {node.output[0]: node for node in copy.graph.node}
    for site, correction in corrections.items():
        if not site.bias:
            _add_bias(copy, nodes[site.tap.tensor], correction.offset.astype(site.tap.dtype))
    return copy


def _attributes(node: onnx.NodeProto) -> dict[str, int]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _scaled(weight: np.ndarray, gain: np.ndarray, groups: int = 0) -> np.ndarray:
    """`groups` is given for a transposed convolution."""
    if gain.ndim == 2:
        return np.tensordot(gain, weight, 1)
    if groups:
        grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
        return np.asarray(grouped * gain.reshape(groups, 1, -1, 1)).reshape(weight.shape)
    return np.asarray(weight * gain.reshape(-1, *[1] * (weight.ndim - 1)))


def _add_bias(proto: onnx.ModelProto, node: onnx.NodeProto, values: np.ndarray) -> None:
    name = f"dfonnx/bias/{node.output[0]}"
    proto.graph.initializer.append(numpy_helper.from_array(values, name))
    if proto.ir_version < 4:  # there, every weight is an input too
        kind = helper.np_dtype_to_tensor_dtype(values.dtype)
        proto.graph.input.append(helper.make_tensor_value_info(name, kind, values.shape))
    del node.input[2:]
    node.input.append(name)
