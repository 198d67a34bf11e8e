"""How often does `compare` name a node that was added, dropped, replaced or changed at random?

Each edit must change the answers by plain ONNX Runtime. Every other one is followed by renaming every node and tensor.
`edits=N` says how many each subject gets.
"""

from argparse import Namespace
from collections import Counter
from contextlib import suppress

import numpy as np
import onnx
from onnx import helper, numpy_helper

import dfonnx
from dfonnx.runtime.runners.sessions import open_session
from experiments.common import Subject, table
from experiments.requantizing import inputs_of

CHANGE = 0.3  # of the outputs' spread between images, from which the answers have changed
UNARY = ("Relu", "Sigmoid", "Tanh", "Abs", "Neg", "Softsign")
SWAPS = {"Add": ("Sub", "Mul", "Max"), "Mul": ("Add",), "Sub": ("Add",), "Div": ("Mul",), "MaxPool": ("AveragePool",)}


def add(graph: onnx.GraphProto, node: onnx.NodeProto, chance: np.random.Generator) -> str:
    result, node.output[0] = node.output[0], "before_added"
    added = helper.make_node(chance.choice(UNARY), ["before_added"], [result], "added")
    graph.node.insert(list(graph.node).index(node) + 1, added)
    return added.name


def drop(graph: onnx.GraphProto, node: onnx.NodeProto, chance: np.random.Generator) -> str:
    if node.op_type == "Conv" and chance.random() < 0.7:  # they are most of the nodes
        raise ValueError
    for reader in graph.node:
        reader.input[:] = [node.input[0] if each == node.output[0] else each for each in reader.input]
    name = node.name
    graph.node.remove(node)
    return name


def replace(graph: onnx.GraphProto, node: onnx.NodeProto, chance: np.random.Generator) -> str:
    if node.op_type in (*UNARY, "Clip"):
        del node.input[1:]
        node.op_type = chance.choice([each for each in UNARY if each != node.op_type])
    else:
        node.op_type = chance.choice(SWAPS[node.op_type])
    return node.name


def attribute(graph: onnx.GraphProto, node: onnx.NodeProto, chance: np.random.Generator) -> str:
    given = {each.name: each for each in node.attribute}
    if "pads" in given and any(pads := list(given["pads"].ints)):
        given["pads"].ints[:] = [pads[0] + pads[2], pads[1] + pads[3], 0, 0]
    elif "mode" in given:
        given["mode"].s = b"linear"
    elif "alpha" in given:
        given["alpha"].f *= 2
    else:
        given["axis"].i += 1
    return node.name


def constant(graph: onnx.GraphProto, node: onnx.NodeProto, chance: np.random.Generator) -> str:
    stored = {each.name: each for each in graph.initializer}
    stored |= {each.output[0]: each.attribute[0].t for each in graph.node if each.op_type == "Constant"}
    position = chance.choice([at for at, name in enumerate(node.input) if name in stored])
    values = numpy_helper.to_array(stored[node.input[position]])
    if values.dtype != np.float32:
        raise ValueError
    node.input[position] = "changed"
    graph.initializer.append(
        numpy_helper.from_array(np.float32(values * chance.choice([0.3, 3]) + (not values.any())), "changed")
    )
    return node.name


def renamed(graph: onnx.GraphProto, chance: np.random.Generator) -> dict[str, str]:
    """The new name of each node. Only the graph's inputs and outputs keep theirs."""
    kept, nodes = {"", *(each.name for each in (*graph.input, *graph.output))}, {}
    tensors: dict[str, str] = {}
    for number, node in zip(chance.permutation(len(graph.node)), graph.node, strict=True):
        nodes[node.name] = f"n{number}"
        node.name = f"n{number}"
        for names in (node.input, node.output):
            names[:] = [each if each in kept else tensors.setdefault(each, f"t{len(tensors)}") for each in names]
    for each in graph.initializer:
        each.name = tensors.get(each.name, each.name)
    return nodes


def _outputs(model: onnx.ModelProto, inputs: list) -> np.ndarray:
    session = open_session(model.SerializeToString())
    return np.stack([session.run(None, each)[0] for each in inputs])


def _outcomes(subject: Subject) -> Counter[str]:
    count, chance, outcomes = int(subject.options.pop("edits", 100)), np.random.default_rng(0), Counter[str]()
    inputs = inputs_of(subject, subject.data)[0][:4]
    original = onnx.load(subject.model)
    del original.graph.value_info[:]
    before = _outputs(original, inputs)
    while outcomes.total() < count:
        model = onnx.ModelProto.FromString(original.SerializeToString())
        edit, after = (add, drop, replace, attribute, constant)[outcomes.total() % 5], None
        nodes = [each for each in model.graph.node if each.op_type not in ("Constant", "Identity")]
        with suppress(Exception):  # most edits do not suit most nodes
            name = edit(model.graph, nodes[chance.integers(len(nodes))], chance)
            after = _outputs(model, inputs)
        if (
            after is None
            or after.shape != before.shape
            or (after - before).std() < CHANGE * (before - before.mean(0)).std()
        ):
            continue
        name = renamed(model.graph, chance).get(name, name) if outcomes.total() % 2 else name
        try:
            origin = dfonnx.compare(subject.model, model, subject.data, **subject.options).origin
        except dfonnx.DfonnxError as refusal:
            origin = print(f"{edit.__name__} {name}: {refusal}")
        outcome = "none" if origin is None else "named" if origin.node == name else "wrong"
        outcomes[outcome] += 1
        if outcome != "named":
            print(f"{subject.name}, {edit.__name__} {name}: {origin}", flush=True)
    return outcomes


def run(subjects: list[Subject], args: Namespace) -> None:
    rows = [[each.name, *map(_outcomes(each).__getitem__, ("named", "wrong", "none"))] for each in subjects]
    table("Edits, by the node that compare names", ["Model", "That node", "Another", "None"], rows)
