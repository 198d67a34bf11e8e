"""A graph's nodes with their settings, in a form that does not depend on how an exporter wrote them."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import helper

from dfonnx.graph.edits.weights import read_weight, weight_tensors
from dfonnx.graph.external import read_tensor
from dfonnx.graph.operators import is_convolution

_PRODUCTS = {"MatMul", "Gemm", "Einsum", "FusedGemm", "FusedMatMul", "LSTM", "GRU", "RNN"}
_COMMUTATIVE = {"Add", "Mul", "Sum", "Mean", "Min", "Max", "And", "Or", "Equal"}
# The schemas give these defaults only in words, because their length depends on the input's rank.
_NEUTRAL = {"strides": 1, "dilations": 1, "pads": 0, "output_padding": 0}


@dataclass(eq=False)
class Step:
    """One node. A setting has the schema's name for it, since many attributes became inputs in later opsets."""

    position: int
    node: onnx.NodeProto
    schema: onnx.defs.OpSchema | None
    slots: list[str]  # the name of each input that it has or could have, by position
    operands: dict[str, str] = field(default_factory=dict)  # the tensors that are not settings, by slot
    settings: dict[str, np.ndarray] = field(default_factory=dict)  # attributes, and constants that are not learned
    constants: dict[str, str] = field(default_factory=dict)  # the tensor that holds each setting that is an input
    weights: str = ""  # a digest of its learned weights, if it has any
    sources: list[Step | None] = field(default_factory=list, repr=False)  # what makes each operand
    readers: list[Step] = field(default_factory=list, repr=False)

    @property
    def op(self) -> str:
        return str(self.node.op_type)

    @property
    def name(self) -> str:
        return str(self.node.name or self.node.output[0])

    def takes(self, setting: str) -> bool:
        if self.schema is None:
            return True
        return setting not in self.operands and (setting in self.schema.attributes or setting in self.slots)


@dataclass(frozen=True)
class Outline:
    proto: onnx.ModelProto
    steps: list[Step]
    ends: dict[str, Step]  # what makes each of the outputs that were asked for, in their order

    @property
    def weights(self) -> set[str]:
        return {step.weights for step in self.steps if step.weights}

    def outputs_after(self, step: Step) -> list[str]:
        """The outputs that depend on this step."""
        reached, waiting = {step}, [step]
        while waiting:
            fresh = set(waiting.pop().readers) - reached
            reached |= fresh
            waiting += fresh
        return [name for name, end in self.ends.items() if end in reached]


def outline(proto: onnx.ModelProto, outputs: Sequence[str], folder: str | None = None) -> Outline:
    """Of the main graph, which is not changed. External weights are read from `folder`."""
    stored = _Stored(proto, folder)
    steps = [
        blank_step(proto, position, node)
        for position, node in enumerate(proto.graph.node)
        if node.output and node.output[0] not in stored.origins
    ]
    makers = {name: step for step in steps for name in step.node.output if name}
    learned = _learned(steps, makers, stored)
    for step in steps:
        _read_attributes(step)
        _read_inputs(step, stored, learned[step])
        step.sources = [makers.get(name) for name in step.operands.values()]
        for source in filter(None, step.sources):
            source.readers.append(step)
    return Outline(proto, steps, {name: makers[name] for name in outputs if name in makers})


def blank_step(proto: onnx.ModelProto, position: int, node: onnx.NodeProto) -> Step:
    """A step that knows only its schema, in this model's opset."""
    domain = "" if node.domain == "ai.onnx" else node.domain
    versions = {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in proto.opset_import}
    try:
        schema = onnx.defs.get_schema(node.op_type, versions.get(domain, 1), domain)
    except onnx.defs.SchemaError:
        schema = None
    slots = [formal.name for formal in schema.inputs] if schema else []
    slots += [f"input {number}" for number in range(len(slots), len(node.input))]
    return Step(position, node, schema, slots)


class _Stored:
    """The initializers and Constant nodes, also under the names that Identity nodes give them."""

    def __init__(self, proto: onnx.ModelProto, folder: str | None) -> None:
        self.proto, self.folder, self.tensors = proto, folder, weight_tensors(proto)
        self.origins = {name: name for name in self.tensors}
        ends = {value.name for value in proto.graph.output}
        for node in proto.graph.node:
            if node.op_type == "Constant" and node.attribute[0].name.startswith(("value_float", "value_int")):
                self.origins[node.output[0]] = node.output[0]
            elif node.op_type == "Identity" and node.input[0] in self.origins and node.output[0] not in ends:
                self.origins[node.output[0]] = self.origins[node.input[0]]

    def read(self, name: str) -> np.ndarray:
        tensor = self.tensors.get(self.origins[name])
        return read_weight(self.proto, self.origins[name]) if tensor is None else read_tensor(tensor, self.folder)


def _learned(steps: Sequence[Step], makers: dict[str, Step], stored: _Stored) -> dict[Step, set[str]]:
    """The inputs of each step that training sets."""
    fixed = set(stored.origins) | {""}
    for step in steps:
        if fixed.issuperset(step.node.input):
            fixed.update(step.node.output)
    learned: dict[Step, set[str]] = defaultdict(set)
    for step in steps:
        sources = [makers[name] for name in step.node.input if name in makers]
        names = [name for name in step.node.input if name and name in fixed]
        if step.op == "Add" and any(map(_is_product, sources)):  # a bias, unless it is a single number
            names = [name for name in names if name not in stored.origins or stored.read(name).size > 1]
        elif not (_is_product(step) or step.op == "PRelu" or step.op.endswith("Normalization")):
            continue
        for name in names:
            holder = step
            # A weight may be cast, transposed or reshaped on its way.
            while name in makers and makers[name].node.input:
                holder, name = makers[name], makers[name].node.input[0]
            learned[holder].add(name)
    return learned


def _is_product(step: Step) -> bool:
    return is_convolution(step.op) or step.op in _PRODUCTS


def _read_attributes(step: Step) -> None:
    defaults = {name: each.default_value for name, each in step.schema.attributes.items()} if step.schema else {}
    for name, attribute in (defaults | {each.name: each for each in step.node.attribute}).items():
        values = _attribute_values(attribute)
        if values is None or (name == "kernel_shape" and is_convolution(step.op)):  # the weights say that too
            continue
        if not (name in _NEUTRAL and np.all(values == _NEUTRAL[name])):
            step.settings[name] = values


def _attribute_values(attribute: onnx.AttributeProto) -> np.ndarray | None:
    """None for a subgraph, and for a default that the schema does not give."""
    if attribute.type in (attribute.FLOAT, attribute.FLOATS):
        return np.array(helper.get_attribute_value(attribute), np.float32)
    if attribute.type in (attribute.INT, attribute.INTS):
        return np.array(helper.get_attribute_value(attribute), np.int64)
    if attribute.type == attribute.STRING:
        return np.array(attribute.s.decode(errors="replace"))
    if attribute.type == attribute.TENSOR and attribute.t.data_location != attribute.t.EXTERNAL:
        return read_tensor(attribute.t)
    return None


def _read_inputs(step: Step, stored: _Stored, learned: set[str]) -> None:
    names = list(step.node.input)
    if step.op in _COMMUTATIVE:
        names.sort(key=lambda name: name in stored.origins)
    for slot, name in zip(step.slots, names, strict=False):
        if name in stored.origins and name not in learned:
            values = stored.read(name)
            if values.size or step.op not in ("Resize", "Upsample"):  # for these, empty is a way to say omitted
                step.settings[slot], step.constants[slot] = values, name
        elif name:
            step.operands[slot] = name
            if name in stored.origins:
                step.weights += _digest(stored.read(name))


def _digest(values: np.ndarray) -> str:
    """The same for a float16 copy."""
    with np.errstate(over="ignore"):
        return hashlib.sha256(values.astype(np.float16).tobytes()).hexdigest()[:16]
