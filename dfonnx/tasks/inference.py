"""Working out the task, and which outputs hold the answer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dfonnx.errors import ModelError, SettingsError, some, suggest
from dfonnx.settings.shared import ModelSettings
from dfonnx.tasks.classes import Classification, Thresholds
from dfonnx.tasks.distances import Distances
from dfonnx.tasks.task import Task

TENSOR_TOLERANCE = 0.1
_CHANGE = "Change that with --task"


@dataclass(frozen=True)
class Output:
    name: str
    tensor: str
    shape: tuple[int, ...]  # for one input
    floating: bool
    operator: str  # the last one that gives it meaning
    samples: np.ndarray  # [probe image, value]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_vector(self) -> bool:
        return sum(side > 1 for side in self.shape) <= 1 and self.operator != "ragged"


def choose_outputs(outputs: Sequence[Output], settings: ModelSettings) -> tuple[list[Output], list[str]]:
    if settings.output:
        named = [output for output in outputs if output.name == settings.output]
        if not named:
            remedy = suggest(settings.output, [output.name for output in outputs])
            raise SettingsError(f"--output: the model has no numeric output '{settings.output}'. {remedy}")
        return named, []
    # A lone integer beside scores is their argmax, and an output that is [1, batch] is no answer of one input.
    useful = [output for output in outputs if output.floating or output.size > 1] or list(outputs)
    if not useful:
        raise ModelError("The model has no numeric output. Export it with its scores as an output.")
    vectors = [output for output in useful if output.is_vector and output.floating]
    wants_classes = settings.task in ("classification", "binary", "multilabel")
    guess = settings.task is None and len(vectors) == len(useful) and min(output.size for output in useful) > 1
    if len(useful) > 1 and vectors and (wants_classes or guess):
        first = min(vectors, key=lambda output: (output.operator != "Softmax", output.size))
        names = some(output.name for output in useful)
        return [first], [f"Of the outputs {names}, '{first.name}' is taken as the answer. Change that with --output."]
    return useful, []


def infer_task(outputs: Sequence[Output], settings: ModelSettings, yes_no_labels: bool) -> tuple[Task, list[str]]:
    kind, notes = (settings.task, []) if settings.task else _guess(outputs, settings, yes_no_labels)
    first, size = outputs[0], sum(output.size for output in outputs)
    if kind in ("regression", "tensor"):
        if settings.threshold:
            raise SettingsError(f"--threshold does not apply to a {kind} task. Use --tolerance, or set --task.")
        tolerance = tuple(settings.tolerance or [TENSOR_TOLERANCE])
        if len(tolerance) not in (1, size if kind == "regression" else 1):
            raise SettingsError(
                f"--tolerance has {len(tolerance)} values. Give one, or one for each regression output."
            )
        return Distances(kind, tolerance, tuple(output.shape for output in outputs)), notes
    if len(outputs) > 1 or not first.is_vector:
        shapes = some(f"'{output.name}' {list(output.shape)}" for output in outputs)
        raise SettingsError(f"A {kind} task needs one row of scores, not {shapes}. Set --output, or --task tensor.")
    if kind == "classification":
        if size < 2:
            raise SettingsError("One column has no highest class. Use --task binary or --task regression.")
        if settings.threshold:
            raise SettingsError("--threshold does not apply to classification. Add --task binary or multilabel.")
        return Classification(size, _scores(first)), notes
    if kind == "binary" and size > 2:
        raise SettingsError(
            f"A binary task has one or two scores, not {size}. Use --task multilabel or classification."
        )
    count, thresholds = 1 if kind == "binary" else size, tuple(settings.threshold or [0.5])
    if len(thresholds) not in (1, count):
        raise SettingsError(f"--threshold has {len(thresholds)} values, but the model needs one, or {count}.")
    return Thresholds(kind, thresholds * (count // len(thresholds)), _scores(first)), notes


def _guess(outputs: Sequence[Output], settings: ModelSettings, yes_no_labels: bool) -> tuple[str, list[str]]:
    first, size = outputs[0], sum(output.size for output in outputs)
    if not all(output.is_vector for output in outputs):
        return "tensor", []
    if size == 1 and not first.floating:
        return "regression", [f"The only output is an integer, so it is taken as a regression. {_CHANGE}."]
    if size == 1 and (first.operator == "Sigmoid" or settings.threshold or (yes_no_labels and not settings.tolerance)):
        form = "probability" if _scores(first) == "probabilities" else "logit"
        return "binary", [f"The single output is taken as the {form} of a binary task. {_CHANGE} regression."]
    if size == 1:
        return "regression", ["The single output is taken as a regression. If it is a logit, use --task binary."]
    if len(outputs) > 1 or (first.operator in ("Concat", "Tanh") and size <= 16):
        return "regression", [f"The {size} outputs look like separate values, so this is a regression. {_CHANGE}."]
    if first.operator == "Sigmoid":
        return "multilabel", [f"The outputs are sigmoids, so the task is taken as multilabel. {_CHANGE}."]
    if size <= 4 and first.operator not in ("Softmax", "LogSoftmax") and _scores(first) == "logits":
        return "classification", [f"The {size} outputs are taken as class scores. {_CHANGE} regression or multilabel."]
    return "classification", []


def _scores(output: Output) -> str:
    values = output.samples
    in_range = values.min() >= 0 and values.max() <= 1
    sums_to_one = output.size > 1 and in_range and np.allclose(values.sum(axis=1), 1, atol=0.02)
    squashed = output.operator in ("Softmax", "Sigmoid", "HardSigmoid")
    # A sigmoid that was scaled, clipped or averaged afterwards still gives probabilities.
    derived = in_range and output.operator in ("Clip", "Div", "Mean", "ReduceMean", "Mul", "Gather", "Slice", "Concat")
    return "probabilities" if squashed or sums_to_one or derived else "logits"
