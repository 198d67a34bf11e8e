"""What is known of a model before its task is: its outputs, their values on a few made-up images, and the options."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dfonnx.data.labels.matching import LabelKind
from dfonnx.errors import ModelError, SettingsError, some, suggest
from dfonnx.options.shared import ModelSettings

HUGE = 1 << 22  # values
UNKNOWN_OPERATOR = "function"  # there is no graph to look at


@dataclass(frozen=True)
class Output:
    name: str
    tensor: str
    shape: tuple[int, ...]  # for one image; if it is ragged, of one of its rows
    floating: bool
    operator: str  # the last one that gives it meaning
    ragged: bool = False  # its number of rows depends on the image

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_huge(self) -> bool:
        """A few copies of it would fill the memory."""
        return self.size > HUGE

    @property
    def is_vector(self) -> bool:
        return sum(side > 1 for side in self.shape) <= 1 and not self.ragged

    def __str__(self) -> str:
        return f"'{self.name}' {['?', *self.shape] if self.ragged else list(self.shape)}"


Samples = Mapping[str, Sequence[np.ndarray]]  # each output's value for each made-up image


@dataclass(frozen=True)
class Clues:
    outputs: Sequence[Output]  # all that hold numbers
    samples: Samples
    settings: ModelSettings
    size: tuple[int, int]  # the input's height and width
    metadata: Mapping[str, str] = field(default_factory=dict)
    labels: LabelKind = LabelKind()
    config: Mapping[str, Any] = field(default_factory=dict)  # Hugging Face's config.json
    pixels: np.ndarray | None = None  # the made-up images

    @property
    def useful(self) -> list[Output]:
        """The outputs that may hold the answer."""
        if name := self.settings.output:
            named = [output for output in self.outputs if output.name == name]
            if not named:
                remedy = suggest(name, [output.name for output in self.outputs])
                raise SettingsError(f"--output: the model has no numeric output '{name}'. {remedy}")
            return named
        if not self.outputs:
            raise ModelError("The model has no numeric output. Export it with its scores as an output.")
        # A lone integer beside scores is their argmax.
        return [each for each in self.outputs if each.floating or each.size > 1 or each.ragged] or list(self.outputs)

    @property
    def scores(self) -> Output | None:
        """The one row that a task with classes would read."""
        useful = self.useful
        vectors = [output for output in useful if output.is_vector and (output.floating or len(useful) == 1)]
        return min(vectors, key=lambda output: (output.operator != "Softmax", output.size), default=None)

    @property
    def likely_scores(self) -> Output | None:
        """The same, if nothing speaks against it. Beside several rows, a tolerance says that they are plain values."""
        useful = self.useful
        rows = all(output.is_vector and output.floating and output.size > 1 for output in useful)
        return self.scores if len(useful) == 1 or (rows and not self.settings.tolerance) else None

    def require_scores(self, kind: str) -> Output:
        if self.scores is None:
            raise SettingsError(
                f"A {kind} task needs one row of scores, not {some(self.useful)}. Set --output, or --task tensor."
            )
        return self.scores

    def values(self, output: Output) -> np.ndarray:
        """[made-up image, value], for an output that is not ragged."""
        rows = [sample.ravel() for sample in self.samples[output.name]]
        return np.asarray(rows[0][None] if output.is_huge and len(rows) == 1 else rows, np.float32)

    def are_probabilities(self, output: Output) -> bool:
        values = self.values(output)
        in_range = values.min() >= 0 and values.max() <= 1
        sums_to_one = output.size > 1 and np.allclose(values.sum(axis=1), 1, atol=0.02)
        # A sigmoid that was scaled, clipped or averaged afterwards still gives probabilities.
        derived = ("Clip", "Div", "Mean", "ReduceMean", "Mul", "Gather", "Slice", "Concat", UNKNOWN_OPERATOR)
        squashed = output.operator in ("Softmax", "Sigmoid", "HardSigmoid")
        return bool(squashed or (in_range and (sums_to_one or output.operator in derived)))

    def are_sigmoids(self, output: Output) -> bool:
        if output.operator != UNKNOWN_OPERATOR:
            return output.operator == "Sigmoid"
        sums_to_one = output.size > 1 and np.allclose(self.values(output).sum(axis=1), 1, atol=0.02)
        return output.floating and self.are_probabilities(output) and not sums_to_one
