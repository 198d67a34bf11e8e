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
from dfonnx.graph.model import subgraphs
from dfonnx.graph.operators import is_convolution

_PRODUCTS = {"MatMul", "Gemm", "Einsum", "FusedGemm", "FusedMatMul", "LSTM", "GRU", "RNN"}
COMMUTATIVE = {"Add", "Mul", "Sum", "Mean", "Min", "Max", "And", "Or", "Equal"}
# The schemas give these defaults only in words, because their length depends on the input's rank.
_NEUTRAL = {"strides": 1, "dilations": 1, "pads": 0, "output_padding": 0}
# What an operator did before an opset gave it an attribute for that.
_IMPLIED = {
    "Resize": {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
    "RoiAlign": {"coordinate_transformation_mode": "output_half_pixel"},
}
_PASSING = {"Identity", "QuantizeLinear", "DequantizeLinear"}  # they leave a tensor's meaning as it is
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)
END = "End"  # the operator of a step that stands for an output
TINY = 1e-6  # converters to float16 treat smaller values as they like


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
    learned: dict[str, np.ndarray] = field(default_factory=dict, repr=False)  # those of its operands that are stored
    weights: str = ""  # a digest of them, if it has any
    sources: list[Step | None] = field(default_factory=list, repr=False)  # what makes each operand
    readers: list[Step] = field(default_factory=list, repr=False)

    @property
    def op(self) -> str:
        return str(self.node.op_type)

    @property
    def name(self) -> str:
        return str(self.node.name or self.node.output[0])

    def takes(self, setting: str) -> bool:
        if self.schema is None or setting in self.settings:
            return True
        return setting not in self.operands and (setting in self.schema.attributes or setting in self.slots)


@dataclass(frozen=True)
class Outline:
    proto: onnx.ModelProto
    steps: list[Step]
    ends: dict[str, Step]  # for each of the outputs that were asked for, in their order
    makers: dict[str, Step]  # by tensor
    passing: dict[str, onnx.NodeProto]  # the nodes that are no steps, by their outputs
    fixed: set[str]  # the tensors that do not depend on any input
    stored: Stored

    def origin(self, tensor: str) -> str:
        return _origin(self.passing, tensor)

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
    stored = Stored(proto, folder)
    nodes = [
        (at, node) for at, node in enumerate(proto.graph.node) if node.output and node.output[0] not in stored.origins
    ]
    passing = {node.output[0]: node for _, node in nodes if _is_passing(node)}
    steps = [blank_step(proto, position, node) for position, node in nodes if node.output[0] not in passing]
    ends = {
        name: Step(len(proto.graph.node), helper.make_node(END, [name], [""], name), None, ["X"]) for name in outputs
    }
    steps += ends.values()
    makers = {name: step for step in steps for name in step.node.output if name}
    fixed = set(stored.origins) | {""}
    for _, node in nodes:
        if fixed.issuperset(node.input) and not subgraphs(node):
            fixed.update(node.output)
    graph = Outline(proto, steps, ends, makers, passing, fixed, stored)
    learned = _learned(graph)
    for step in steps:
        _read_attributes(step)
        _read_inputs(step, graph, learned[step])
        step.sources = [makers.get(graph.origin(name)) for name in step.operands.values()]
        for source in filter(None, step.sources):
            source.readers.append(step)
    return graph


def _is_passing(node: onnx.NodeProto) -> bool:
    return node.op_type in _PASSING or (node.op_type == "Cast" and helper.get_node_attr_value(node, "to") in _FLOATS)


def _origin(passing: dict[str, onnx.NodeProto], tensor: str) -> str:
    while tensor in passing:
        tensor = passing[tensor].input[0]
    return tensor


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


class Stored:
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


def _learned(graph: Outline) -> dict[Step, set[str]]:
    """The inputs of each step that training sets."""
    learned: dict[Step, set[str]] = defaultdict(set)
    for step in graph.steps:
        sources = filter(None, (graph.makers.get(graph.origin(name)) for name in step.node.input))
        names = [name for name in step.node.input if name and name in graph.fixed]
        if step.op == "Add" and any(map(is_product, sources)):  # a bias, unless it is a single number
            names = [name for name in names if name not in graph.stored.origins or graph.stored.read(name).size > 1]
        elif not (is_product(step) or step.op == "PRelu" or step.op.endswith("Normalization")):
            continue
        for name in names:
            holder = step
            # A weight may be transposed or reshaped on its way.
            while (maker := graph.makers.get(graph.origin(name))) and maker.node.input:
                holder, name = maker, maker.node.input[0]
            learned[holder].add(name)
    return learned


def is_product(step: Step) -> bool:
    return is_convolution(step.op) or step.op in _PRODUCTS


def _read_attributes(step: Step) -> None:
    defaults = {name: each.default_value for name, each in step.schema.attributes.items()} if step.schema else {}
    for name, attribute in (defaults | {each.name: each for each in step.node.attribute}).items():
        values = _attribute_values(attribute)
        if values is None or (name == "kernel_shape" and is_convolution(step.op)):  # the weights say that too
            continue
        if not (name in _NEUTRAL and np.all(values == _NEUTRAL[name])):
            step.settings[name] = values
    for name, value in _IMPLIED.get(step.op, {}).items():
        step.settings.setdefault(name, np.array(value))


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


def _read_inputs(step: Step, graph: Outline, learned: set[str]) -> None:
    names, stored = list(step.node.input), graph.stored
    if step.op in COMMUTATIVE:
        names.sort(key=lambda name: name in graph.fixed)
    for slot, name in zip(step.slots, names, strict=False):
        values = stored.read(graph.origin(name)) if graph.origin(name) in stored.origins else None
        is_coded = name in graph.passing and graph.passing[name].op_type != "Cast"
        if values is not None and name not in learned and not is_coded and step.op != END:
            if values.size or step.op not in ("Resize", "Upsample"):  # for these, empty is a way to say omitted
                step.settings[slot], step.constants[slot] = values, name
        elif name:
            step.operands[slot] = name
            if values is not None and name in learned:
                step.learned[slot], step.weights = values, step.weights + _digest(values)


def _digest(values: np.ndarray) -> str:
    """The same for a float16 copy."""
    with np.errstate(over="ignore"):
        half = values.astype(np.float16)
    return hashlib.sha256(np.where(np.abs(half) < TINY, 0, half).tobytes()).hexdigest()[:16]
