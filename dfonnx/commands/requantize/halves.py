"""The mend of a float16 file: the few nodes that need it go back to float32, with the baseline's constants."""

import onnx

from dfonnx.graph.editor import Editor
from dfonnx.graph.edits.widening import all_in_float32, keep_in_float32
from dfonnx.graph.model import Model
from dfonnx.graph.passes.half import uses_half
from dfonnx.graph.structure.differences import Differences, Setting, Weights, is_cut_off
from dfonnx.graph.structure.outline import Outline, outline
from dfonnx.graph.structure.undoing import undo
from dfonnx.options.shared import ModelSettings
from dfonnx.runtime.subject import Subject
from dfonnx.study.health.overflow import overflowing_tensors
from dfonnx.study.study import Study


def widen(study: Study[ModelSettings], baseline: Subject) -> tuple[onnx.ModelProto, dict[str, str]]:
    """The model, and what was done to each node. Nothing is done where float16 holds every value."""
    own, theirs = (each.require_graph("requantize").model for each in (study.subject, baseline))
    if not uses_half(own.proto):
        return own.proto, {}
    source, candidate = _outline(all_in_float32(theirs.proto), theirs), _outline(own.proto, own)
    tensors = overflowing_tensors(study, study.subject)
    for each in _lost(Differences(source, candidate)):
        # A small constant, such as an epsilon, would be lost again in the node's result.
        result = [each.new.node.output[0]] if isinstance(each, Setting) else []
        held = (
            [each.new.constants[each.name]] if isinstance(each, Setting) else [each.new.operands[s] for s in each.slots]
        )
        tensors += [*held, *result]
    proto, nodes = keep_in_float32(own.proto, tensors)
    pair = Differences(source, _outline(proto, own))
    restored = [each for each in _lost(pair) if each.new.name in nodes]
    actions = dict.fromkeys(nodes, "kept in float32")
    actions |= {each.new.name: "kept in float32, with the baseline's constants" for each in restored}
    return Editor(undo(pair, restored)).finish() if restored else proto, actions


def _outline(proto: onnx.ModelProto, model: Model) -> Outline:
    return outline(proto, [each.name for each in proto.graph.output], model.folder)


def _lost(pair: Differences) -> list[Setting | Weights]:
    """The constants that float16 cannot hold."""
    lost: list[Setting | Weights] = []
    for each in pair.find():
        if isinstance(each, Setting) and each.name in each.new.constants and each.name in each.old.settings:
            lost += [each] * is_cut_off(each.old.settings[each.name], each.new.settings[each.name])
        elif isinstance(each, Weights):
            lost += [each] * any(is_cut_off(each.old.learned[slot], each.new.learned[slot]) for slot in each.slots)
    return lost
