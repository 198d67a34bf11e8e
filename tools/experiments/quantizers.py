"""How often does `compare` name a quantizer that was made coarse or clipped enough to cost five points?"""

import tempfile
from argparse import Namespace

import numpy as np
import onnx
from onnx import numpy_helper

import dfonnx
from experiments.common import Subject, part, table
from experiments.requantizing import int8_copy

TRIALS, INPUTS, COST = 40, 300, 0.05
FACTORS = 1.5 ** np.arange(2, 16)


def run(subjects: list[Subject], args: Namespace) -> None:
    table("Trials in which the origin is that quantizer", ["Model", "Healthy copy", "Named"], map(_row, subjects))


def _row(subject: Subject) -> list[str]:
    data = part(subject.data, slice(INPUTS))
    with tempfile.TemporaryDirectory() as folder:
        healthy = onnx.load(int8_copy(subject, folder))
    start = dfonnx.compare(subject.model, healthy, data, **subject.options)
    chance, named = np.random.default_rng(0), []
    while len(named) < TRIALS:
        if damaged := _damaged(subject, healthy, data, start.accuracy.candidate - COST, chance):
            origin = dfonnx.compare(subject.model, damaged[0], data, **subject.options).origin
            named.append(origin is not None and origin.node in damaged[1])
    state = f"{start.agreement:.1%} agreement, {'an' if start.origin else 'no'} alarm"
    return [subject.name, state, f"{sum(named)} of {TRIALS}"]


def _damaged(subject: Subject, healthy: onnx.ModelProto, data, ceiling: float, chance: np.random.Generator):
    """The model, and the quantizers that share the changed step. None if no factor does enough harm."""
    quantizers = [node for node in healthy.graph.node if node.op_type == "QuantizeLinear"]
    step, power = quantizers[chance.integers(len(quantizers))].input[1], chance.choice([-1, 1])
    for factor in FACTORS**power:
        model = onnx.ModelProto()
        model.CopyFrom(healthy)
        stored = next(each for each in model.graph.initializer if each.name == step)
        stored.CopyFrom(numpy_helper.from_array(np.float32(numpy_helper.to_array(stored) * factor), step))
        if dfonnx.select(model, data, method="random", budget=1, **subject.options).clean_accuracy <= ceiling:
            return model, {node.name for node in quantizers if node.input[1] == step}
    return None
