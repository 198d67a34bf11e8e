"""How often does `compare` name a kernel that was replaced by noise of its layer's standard deviation?"""

from argparse import Namespace

import numpy as np
import onnx
from onnx import numpy_helper

import dfonnx
from experiments.common import Subject, table

TRIALS, INPUTS = 20, 256


def run(subjects: list[Subject], args: Namespace) -> None:
    rows = [
        [
            subject.name,
            *(
                f"{sum(_trial(subject, seed * TRIALS + n) for n in range(TRIALS))} of {TRIALS}"
                for seed in range(args.seeds)
            ),
        ]
        for subject in subjects
    ]
    table(
        "Trials in which the origin is the damaged channel", ["Model", *(f"Seed {n}" for n in range(args.seeds))], rows
    )


def _trial(subject: Subject, seed: int) -> bool:
    chance, model = np.random.default_rng(seed), onnx.load(subject.model)
    convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
    node = convolutions[chance.integers(len(convolutions))]
    stored = next(weight for weight in model.graph.initializer if weight.name == node.input[1])
    weights = numpy_helper.to_array(stored).copy()
    channel = int(chance.integers(len(weights)))
    weights[channel] = chance.normal(0, weights.std(), weights[channel].shape)
    stored.CopyFrom(numpy_helper.from_array(weights, stored.name))
    origin = dfonnx.compare(subject.model, model, subject.data, limit=INPUTS, **subject.options).origin
    return origin is not None and (origin.node, origin.channel) == (node.name, channel)
