"""Edits of a QDQ graph. A plan says them all, so that each trial starts from the same graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from dfonnx.graph.editor import Editor, node_name
from dfonnx.graph.quantization.anatomy import DEQUANTIZE, Anatomy, Site, Weight
from dfonnx.graph.quantization.grids import Grid, along, quantize_weights
from dfonnx.graph.quantization.twins import UNBOUNDED


class Coding(Enum):
    UNSIGNED = "the same weights as uint8, which never saturates"
    SEVEN = "7-bit weights for each channel"
    EIGHT = "8-bit weights for each channel"
    EIGHT_UNSIGNED = "uint8 weights for each channel"
    # ONNX Runtime quantizes float weights between two quantizers on its own, so this needs one of those removed.
    FLOAT = "float weights"


@dataclass(frozen=True)
class Plan:
    removed: frozenset[Site] = frozenset()
    grids: Mapping[Site, Grid] = field(default_factory=dict)
    codings: Mapping[Weight, Coding] = field(default_factory=dict)
    means: Mapping[Weight, np.ndarray] = field(default_factory=dict)  # of each input channel, to correct the bias by

    def without(self, sites: Iterable[Site]) -> Plan:
        return replace(self, removed=self.removed | set(sites))

    def with_grids(self, grids: Mapping[Site, Grid]) -> Plan:
        return replace(self, grids={**self.grids, **grids})

    def coded(self, weights: Iterable[Weight], coding: Coding) -> Plan:
        return replace(self, codings={**self.codings, **dict.fromkeys(weights, coding)})

    def fuses(self, weight: Weight) -> bool:
        """Whether the product still runs in integers. A matrix product may give floats, and a convolution may not."""
        needed = (weight.entry, weight.exit) if weight.op == "Conv" else (weight.entry,)
        return all(site is not None and site not in self.removed for site in needed)


def apply(anatomy: Anatomy, plan: Plan, *, sorts: bool = True) -> onnx.ModelProto:
    editor = Editor(anatomy.proto, sorts=sorts)
    nodes = {node_name(node): node for node in editor.graph.nodes}
    for weight in anatomy.weights:
        if weight in plan.codings or weight in plan.means or weight.entry in plan.grids:
            _recode(editor, nodes[weight.name], weight, plan)
    for site in anatomy.sites:
        if site in plan.removed:
            for name in site.nodes:
                _remove(editor, nodes[name], site.bounds if name == site.name else UNBOUNDED)
        elif site in plan.grids:
            grid = plan.grids[site]
            operands = [editor.constant(np.array(grid.step, "f4")), editor.constant(np.array(grid.zero, grid.dtype))]
            for node in (each for name in site.nodes for each in (nodes[name], *nodes[name].outputs[0].outputs)):
                node.inputs = [node.inputs[0], *operands]
    editor.graph.cleanup()
    return editor.finish()


def _remove(editor: Editor, quantizer: gs.Node, bounds: tuple[float, float]) -> None:
    """The activation that its range stood in for comes back."""
    for reader in list(quantizer.outputs[0].outputs):
        (output,), source = list(reader.outputs), quantizer.inputs[0]
        reader.outputs = []
        if bounds == UNBOUNDED:
            editor.add("Identity", source, into=output)
        elif bounds == (0, np.inf):
            editor.add("Relu", source, into=output)
        else:
            editor.add("Clip", source, *(np.array(end, np.float32) for end in bounds), into=output)


def _recode(editor: Editor, node: gs.Node, weight: Weight, plan: Plan) -> None:
    coding, bias, entry = plan.codings.get(weight), weight.bias, weight.entry
    if coding is Coding.UNSIGNED and not weight.can_saturate:
        coding = None
    entry_step = plan.grids.get(entry, entry.grid).step if entry and entry not in plan.removed else None
    codes, steps, zeros, axis = weight.codes, weight.steps, weight.zeros, weight.stored_axis
    if coding in (Coding.SEVEN, Coding.EIGHT, Coding.EIGHT_UNSIGNED):
        assert weight.axis is not None
        axis, fits = weight.axis, bias is not None and bias.ndim == 1
        # A channel of tiny weights needs a step at which its bias still fits 32 bits.
        least = np.abs(bias) / entry_step / 2**30 if fits and bias is not None and entry_step else 0.0
        codes, steps = quantize_weights(weight.original, axis, 7 if coding is Coding.SEVEN else 8, least)
        zeros = np.zeros(len(steps), np.int8)
    if coding is Coding.FLOAT:
        node.inputs[weight.position], entry_step = editor.constant(weight.original), None
    else:
        if weight in plan.means:
            rounded = (codes.astype("f4") - along(zeros, axis, codes.ndim).astype("f4")) * along(
                steps, axis, codes.ndim
            )
            bias = (0 if bias is None else bias) - _mean_error(weight, rounded - weight.original, plan.means[weight])
        if coding in (Coding.UNSIGNED, Coding.EIGHT_UNSIGNED) and codes.dtype == np.int8:
            codes, zeros = (np.asarray(each.astype(np.int16) + 128, np.uint8) for each in (codes, zeros))
        if coding:
            node.inputs[weight.position] = editor.add(DEQUANTIZE, codes, steps, zeros, axis=axis)
    # Its own bias stays with its own weights, unless the step that the bias must have is new.
    if bias is not None and (coding not in (None, Coding.UNSIGNED) or weight in plan.means or entry in plan.grids):
        node.inputs = [*node.inputs[:2], _bias(editor, bias, entry_step and np.asarray(entry_step * steps, "f4"))]


def _bias(editor: Editor, bias: np.ndarray, steps: np.ndarray | float | None) -> gs.Tensor:
    """An integer kernel adds it to its sums, so it must have their step."""
    if not isinstance(steps, np.ndarray) or steps.size not in (1, bias.size):
        return editor.constant(bias.astype(np.float32))
    codes = np.clip(np.rint(bias.astype(np.float64) / steps), -(2**31) + 1, 2**31 - 1).astype(np.int32)
    return editor.add(DEQUANTIZE, codes, steps, np.zeros(steps.shape, np.int32), axis=bias.ndim - 1)


def _mean_error(weight: Weight, error: np.ndarray, means: np.ndarray) -> np.ndarray:
    """What rounding the weights adds to each output channel on average (Nagel and others, 2019)."""
    if weight.op != "Conv":
        return np.asarray((error if weight.axis == 0 else error.T) @ means)
    summed = error.reshape(weight.groups, -1, error.shape[1], error[0, 0].size).sum(axis=3)
    return np.asarray(np.einsum("goi,gi->go", summed, means.reshape(weight.groups, -1)).ravel())
