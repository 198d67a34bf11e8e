"""The attributes, constants and operator types in which two graphs differ, and a way to undo each."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dfonnx.graph.outline import Outline, Step, blank_step

_Key = Callable[[Step], Hashable]


@dataclass(frozen=True, eq=False)
class Difference:
    """Between a node of the baseline, `old`, and its partner in the candidate, `new`."""

    old: Step
    new: Step
    setting: str | None  # None if the operator's type differs


def find_differences(baseline: Outline, candidate: Outline) -> list[Difference]:
    """In the order of the candidate's nodes. Learned weights are left out, and so are nodes without a partner."""
    found = []
    for new, old in sorted(pair_steps(baseline, candidate).items(), key=lambda pair: pair[0].position):
        if old.op != new.op:
            found.append(Difference(old, new, None))
            continue
        for name in old.settings | new.settings:
            if old.takes(name) and new.takes(name) and not _same(old.settings.get(name), new.settings.get(name)):
                found.append(Difference(old, new, name))
    return found


def undo(candidate: Outline, differences: Iterable[Difference]) -> onnx.ModelProto:
    """A copy of the candidate that follows the baseline in these. It may not be a valid model."""
    proto = onnx.ModelProto()
    proto.CopyFrom(candidate.proto)
    proto.ir_version = max(proto.ir_version, 4)  # before 4, every initializer had to be an input too
    for difference in differences:
        old, new = difference.old, difference.new
        node = proto.graph.node[new.position]
        if difference.setting is None:
            _replace_operator(proto, node, old, new)
        else:
            _set(proto, node, new, difference.setting, old.settings.get(difference.setting))
    return proto


def pair_steps(baseline: Outline, candidate: Outline) -> dict[Step, Step]:
    """The baseline's partner for each of the candidate's steps that has one.

    Steps that their weights or their place in the graph identify are paired first, and then their neighbours.
    Names only settle what the structure leaves open, because exporters number nodes as they go.
    """
    before = _trace_back(baseline) | _trace_back(candidate)
    after = _trace_on(baseline) | _trace_on(candidate)
    pairing = _Pairing()
    keys: list[_Key] = [
        lambda step: (before[step], after[step]),
        lambda step: (step.op, step.weights) if step.weights else None,
        lambda step: (before[step], _settings_key(step)),
        after.__getitem__,
        before.__getitem__,
    ]
    for key in keys:
        pairing.match(baseline.steps, candidate.steps, key)
    ends = list(zip(baseline.ends.values(), candidate.ends.values(), strict=False))
    keys = [_settings_key, lambda step: (step.op, step.name), lambda step: step.op]
    pairing.spread(ends, keys)
    for key in keys[1:]:
        pairing.match(baseline.steps, candidate.steps, key)
    pairing.spread(ends, [*keys, _swappable])
    return pairing.partners


class _Pairing:
    def __init__(self) -> None:
        self.partners: dict[Step, Step] = {}
        self.taken: set[Step] = set()

    def match(self, olds: Iterable[Step | None], news: Iterable[Step | None], key: _Key) -> None:
        """Pair the free steps whose key, unless it is None, belongs to just one step on each side."""
        groups: dict[Hashable, tuple[list[Step], list[Step]]] = defaultdict(lambda: ([], []))
        for side, steps in enumerate((olds, news)):
            for step in dict.fromkeys(steps):
                if step and step not in self.taken:
                    groups[key(step)][side].append(step)
        for value, (old, new) in groups.items():
            if value is not None and len(old) == len(new) == 1:
                self.partners[new[0]] = old[0]
                self.taken.update(old + new)

    def spread(self, ends: Sequence[tuple[Step, Step]], keys: Sequence[_Key]) -> None:
        """Pair the neighbours of pairs. A later key is used only when the earlier ones find no more."""
        level = 0
        while level < len(keys):
            count, key = len(self.partners), keys[level]
            for old, new in ends:
                self.match([old], [new], key)
            for new, old in list(self.partners.items()):
                for old_source, new_source in zip(old.sources, new.sources, strict=False):
                    self.match([old_source], [new_source], key)
                self.match(old.readers, new.readers, key)
            level = 0 if len(self.partners) > count else level + 1


def _trace_back(graph: Outline) -> dict[Step, int]:
    """A number for each step, which sums up the operators and weights that lead to it."""
    marks: dict[Step, int] = {}
    for step in graph.steps:
        sources = sorted(marks.get(source, 0) for source in step.sources if source)
        marks[step] = hash((step.op, step.weights, *sources))
    return marks


def _trace_on(graph: Outline) -> dict[Step, int]:
    """The same for all that lies between the step and the outputs."""
    ends = {step: number for number, step in enumerate(graph.ends.values())}
    marks: dict[Step, int] = {}
    for step in reversed(graph.steps):
        readers = sorted((marks.get(reader, 0), reader.sources.index(step)) for reader in step.readers)
        marks[step] = hash((step.op, step.weights, ends.get(step), *readers))
    return marks


def _settings_key(step: Step) -> Hashable:
    return step.op, frozenset((name, values.tobytes()) for name, values in step.settings.items())


def _swappable(step: Step) -> Hashable:
    """Operators of two types can stand in each other's place if they connect alike, and have learned nothing."""
    return None if step.weights or step.op == "Cast" else (len(step.operands), len(step.node.output))


def _same(old: np.ndarray | None, new: np.ndarray | None) -> bool:
    if old is None or new is None:
        return old is new
    if old.shape != new.shape and not old.size == new.size == 1:
        return False
    if not old.dtype.kind == new.dtype.kind == "f":
        return bool(np.array_equal(old.ravel(), new.ravel()))
    coarser = min(old.dtype, new.dtype, key=lambda dtype: dtype.itemsize)
    with np.errstate(over="ignore"):
        return bool(np.array_equal(old.astype(coarser).ravel(), new.astype(coarser).ravel(), equal_nan=True))


def _replace_operator(proto: onnx.ModelProto, node: onnx.NodeProto, old: Step, new: Step) -> None:
    operands = dict(zip(old.operands, new.operands.values(), strict=True))
    inputs = [operands.get(slot, "") for slot in old.slots[: len(old.node.input)]]
    while inputs and not inputs[-1]:
        inputs.pop()
    node.CopyFrom(helper.make_node(old.op, inputs, new.node.output, new.node.name, domain=old.node.domain))
    step = blank_step(proto, new.position, node)
    step.slots += old.slots[len(step.slots) :]
    for name, values in old.settings.items():
        if step.takes(name):
            _set(proto, node, step, name, values)


def _set(proto: onnx.ModelProto, node: onnx.NodeProto, step: Step, name: str, values: np.ndarray | None) -> None:
    """Change `node`, which is the copy of `step` in `proto`. None omits the setting."""
    if name not in step.slots:
        _set_attribute(node, step, name, values)
        return
    position = step.slots.index(name)
    if name in step.constants and step.node.input[position] != step.constants[name]:  # the operands commute
        position = list(step.node.input).index(step.constants[name])
    node.input.extend([""] * (position + 1 - len(node.input)))
    # A tensor of its own, because other nodes may share the present one.
    node.input[position] = "" if values is None else f"dfonnx/undone_{step.position}_{position}"
    if values is not None:
        dtype = step.settings.get(name, values).dtype
        proto.graph.initializer.append(numpy_helper.from_array(values.astype(dtype), node.input[position]))


def _set_attribute(node: onnx.NodeProto, step: Step, name: str, values: np.ndarray | None) -> None:
    kept = [attribute for attribute in node.attribute if attribute.name != name]
    if values is not None:
        kinds = onnx.defs.OpSchema.AttrType
        kind = step.schema.attributes[name].type if step.schema else None
        if kind == kinds.TENSOR:
            kept.append(helper.make_attribute(name, numpy_helper.from_array(values)))
        elif values.size:
            is_single = kind in (kinds.FLOAT, kinds.INT) and values.size == 1
            kept.append(helper.make_attribute(name, values.item() if is_single else values.tolist()))
    del node.attribute[:]
    node.attribute.extend(kept)
