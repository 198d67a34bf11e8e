"""A copy of the candidate that follows the baseline in some of their differences. It may not be a valid model."""

from collections.abc import Iterable, Mapping
from itertools import count

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dfonnx.graph.editor import Editor
from dfonnx.graph.structure.differences import (
    ALONG_AXIS,
    Difference,
    Differences,
    Operator,
    Path,
    Setting,
    Weights,
    is_flattening,
)
from dfonnx.graph.structure.outline import END, Step, blank_step


def undo(pair: Differences, differences: Iterable[Difference]) -> onnx.ModelProto:
    edit, chosen = _Edit(pair), list(differences)
    for each in chosen:
        if isinstance(each, Setting):
            edit.set(edit.nodes[each.new.position], each.new, each.name, each.old.settings.get(each.name))
        elif isinstance(each, Weights):
            for slot in each.slots:
                edit.swap(each.new, each.new.operands[slot], edit.constant(each.old.learned[slot]))
        elif isinstance(each, Path):
            edit.graft(each)
    for each in chosen:
        if isinstance(each, Operator):
            edit.replace(each.old, each.new)
    return edit.finish()


class _Edit:
    def __init__(self, pair: Differences) -> None:
        self.pair, self.proto, self.numbers = pair, onnx.ModelProto(), count()
        self.proto.CopyFrom(pair.candidate.proto)
        self.proto.ir_version = max(self.proto.ir_version, 4)  # before 4, every initializer had to be an input too
        del self.proto.graph.value_info[:]
        self.nodes, self.is_sorted = self.proto.graph.node, True
        self.swapped: dict[tuple[Step, str], str] = {}  # what a step reads in the place of a tensor

    def name(self) -> str:
        return f"dfonnx/undone_{next(self.numbers)}"

    def constant(self, values: np.ndarray) -> str:
        """A tensor of its own, because other nodes may share the present one."""
        self.proto.graph.initializer.append(numpy_helper.from_array(values, name := self.name()))
        return name

    def add(self, op: str, *inputs: str, **attributes: object) -> str:
        self.is_sorted = False
        self.nodes.append(helper.make_node(op, inputs, [name := self.name()], name, None, None, None, **attributes))
        return name

    def swap(self, step: Step, tensor: str, other: str) -> None:
        self.swapped[step, tensor] = other
        if step.op != END:
            inputs = self.nodes[step.position].input
            inputs[:] = [other if each == tensor else each for each in inputs]

    def graft(self, path: Path) -> None:
        """With the baseline's steps, and then the candidate's own quantizer."""
        candidate = self.pair.candidate
        for reader, read in path.readers:
            passed, tensor = [], read
            while tensor in candidate.passing:
                passed.append(candidate.passing[tensor])
                tensor = passed[-1].input[0]
            made = self._rebuilt(
                path.wanted, {theirs: read for theirs, own in self.pair.twins.items() if own == tensor}
            )
            for node in reversed(passed):
                made = self.add(node.op_type, made, *node.input[1:])
                self.nodes[-1].attribute.extend(node.attribute)
            self.swap(reader, read, made)

    def _rebuilt(self, tensor: str, made: dict[str, str]) -> str:
        baseline = self.pair.baseline
        if known := made.get(tensor := baseline.origin(tensor)) or self.pair.twins.get(tensor):
            return known
        if tensor in baseline.stored.origins:
            return self.constant(baseline.stored.read(tensor))
        if step := baseline.makers.get(tensor):
            operands = {slot: self._rebuilt(name, made) for slot, name in step.operands.items()}
            made |= {name: self.name() for name in step.node.output}
            self.nodes.append(self._node(step, operands, [made[name] for name in step.node.output]))
            self.is_sorted = False
        return made.get(tensor, tensor)

    def replace(self, old: Step, new: Step) -> None:
        own = (self.swapped.get((new, name), name) for name in new.operands.values())
        node = self._node(old, dict(zip(old.operands, own, strict=False)), list(new.node.output))
        self.nodes[new.position].CopyFrom(node)

    def _node(self, old: Step, operands: Mapping[str, str], outputs: list[str]) -> onnx.NodeProto:
        """The baseline's step, as the candidate's opset writes it."""
        inputs = [operands.get(slot, "") for slot in old.slots[: len(old.node.input)]]
        while inputs and not inputs[-1]:
            inputs.pop()
        node = helper.make_node(old.op, inputs, outputs, self.name(), domain=old.node.domain)
        step = blank_step(self.proto, 0, node)
        if old.op in ALONG_AXIS and is_flattening(old) != is_flattening(step):
            return helper.make_node("Identity", [self._softmax(old, inputs[0])], outputs)
        step.slots += old.slots[len(step.slots) :]
        for name, values in old.settings.items():
            if step.takes(name):
                self.set(node, step, name, values)
        return node

    def _softmax(self, old: Step, tensor: str) -> str:
        axis = int(old.settings["axis"])
        if is_flattening(old):
            return self.add(
                "Reshape", self.add(old.op, self.add("Flatten", tensor, axis=axis)), self.add("Shape", tensor)
            )
        powers = self.add("Exp", self.add("Sub", tensor, self.add("ReduceMax", tensor, axes=[axis])))
        shares = self.add("Div", powers, self.add("ReduceSum", powers, axes=[axis]))
        return shares if old.op == "Softmax" else self.add("Log", shares)

    def set(self, node: onnx.NodeProto, step: Step, name: str, values: np.ndarray | None) -> None:
        """Change `node`, which is the copy of `step`. None omits the setting."""
        if name not in step.slots:
            _set_attribute(node, step, name, values)
            return
        position = step.slots.index(name)
        if name in step.constants and step.node.input[position] != step.constants[name]:  # the operands commute
            position = list(step.node.input).index(step.constants[name])
        node.input.extend([""] * (position + 1 - len(node.input)))
        node.input[position] = (
            "" if values is None else self.constant(values.astype(step.settings.get(name, values).dtype))
        )

    def finish(self) -> onnx.ModelProto:
        for (step, output), other in self.swapped.items():
            if step.op == END:  # the output keeps its name
                moved = self.name()
                for names in (each for node in self.nodes for each in (node.input, node.output)):
                    names[:] = [moved if each == output else each for each in names]
                self.add("Identity", moved if other == output else other)
                self.nodes[-1].output[0] = output
        return self.proto if self.is_sorted else Editor(self.proto).finish()


def _set_attribute(node: onnx.NodeProto, step: Step, name: str, values: np.ndarray | None) -> None:
    kept = [attribute for attribute in node.attribute if attribute.name != name]
    if values is not None:
        kinds = onnx.defs.OpSchema.AttrType
        kind = step.schema.attributes[name].type if step.schema and name in step.schema.attributes else None
        if kind == kinds.TENSOR:
            kept.append(helper.make_attribute(name, numpy_helper.from_array(values)))
        elif values.size:
            is_single = kind in (kinds.FLOAT, kinds.INT) and values.size == 1
            kept.append(helper.make_attribute(name, values.item() if is_single else values.tolist()))
    del node.attribute[:]
    node.attribute.extend(kept)
