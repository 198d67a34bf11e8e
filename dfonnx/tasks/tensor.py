"""Outputs whose meaning is unknown, each field of which may move by a relative tolerance."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from dfonnx.geometry import Geometry
from dfonnx.runs.result import Answer
from dfonnx.tasks.clues import Clues, Output
from dfonnx.tasks.decoders import choosing
from dfonnx.tasks.predictions import Predictions, Values, as_rows, finite_rows
from dfonnx.tasks.task import Task
from dfonnx.tasks.tolerant import Tolerant, tolerance_for

MOST_FIELDS, FEWEST_PLACES = 256, 16

MOST_VALUES = 1 << 20  # that are kept of one output for one image


@dataclass(frozen=True)
class Tensor(Tolerant):
    """An answer is a tuple with an array for each output."""

    kind: ClassVar[str] = "tensor"
    looks: ClassVar[str] = "is like that of no known task"
    bulky: ClassVar[bool] = True
    scale: ClassVar[str] = "relative"

    @classmethod
    def guess(cls, clues: Clues) -> str:
        if clues.settings.tolerance:
            return ""
        judged = "so it is judged as plain tensors, which says little about its boxes"
        if names := [decoder.name for decoder in choosing.fitting(clues)]:
            return (
                f"The decoders {' and '.join(names)} both fit the model, {judged}. "
                "Choose one with --decoder, which the command init can find by labels."
            )
        if choosing.looks_like_a_detector(clues):
            return (
                f"The model looks like a detector, but no decoder fits it, {judged}. "
                "Choose one with --decoder NAME, or write your own and give it as --decoder FILE.py:FUNCTION."
            )
        return ""

    @classmethod
    def build(cls, clues: Clues) -> Self:
        return cls(tuple(clues.useful), *tolerance_for(clues, cls.kind, 1))

    def decode(self, outputs: Mapping[str, np.ndarray], geometry: Geometry) -> Values:
        return Values(as_rows(list(zip(*outputs.values(), strict=True))), finite_rows(outputs.values()))

    def margin(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore", over="ignore"):
            moved = np.array([self._change(*pair) for pair in zip(predictions.rows, expected, strict=True)])
        return np.where(predictions.finite & np.isfinite(moved), 1 - moved / self.tolerance[0], -np.inf)

    def gaps(self, mine: Predictions, other: Task, theirs: Predictions) -> np.ndarray:
        sums = np.zeros((2, len(self.outputs)))
        for own, wanted in zip(mine.rows[theirs.finite], theirs.rows[theirs.finite], strict=True):
            for column, (after, before) in enumerate(self._aligned(own, wanted)):
                sums[:, column] += np.square(before).sum(), np.square(after - before).sum()
        return sums

    def plain(self, answer: Any) -> Answer:
        return None

    @classmethod
    def name(cls, answer: Answer, names: list[str]) -> str:
        return "(a tensor)"

    def _aligned(self, answer: Any, expected: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each output of both, in one shape. Rows that only one of them has stand against zeros."""
        for output, *pair in zip(self.outputs, answer, expected, strict=True):
            rows = [values.astype(np.float64).reshape(-1, *output.shape) for values in pair]
            most = max(map(len, rows))
            after, before = (np.concatenate([each, np.zeros((most - len(each), *output.shape))]) for each in rows)
            yield (after, before) if output.ragged else (after[0], before[0])

    def _change(self, answer: Any, expected: Any) -> float:
        """The largest relative L2 change of any field of any output. One norm would let large boxes hide scores."""
        changes = []
        for output, (after, before) in zip(self.outputs, self._aligned(answer, expected), strict=True):
            sides, axes = field_axes(output, len(before) if output.ragged else 0)
            power, error = np.square(before).reshape(sides), np.square(after - before).reshape(sides)
            for axis in axes:
                others = tuple(other for other in range(len(sides)) if other != axis)
                changes.append(np.max(error.sum(others) / np.maximum(power.sum(others), 1e-6)))
        return float(np.sqrt(np.max(changes)))


def field_axes(output: Output, rows: int) -> tuple[list[int], list[int | None]]:
    """The output's sides, and the axes along which its fields may lie. None stands for the whole."""
    if output.ragged:
        return [rows, output.size], [1 if output.size <= MOST_FIELDS else None]
    shape = output.shape
    sides = [side for side in shape if side > 1] or [1]
    if len(sides) == 1 or (len(shape) == 3 and shape[0] == 1 and sides[-1] > 16):  # a vector, or one plane
        return sides, [None]
    axes: list[int | None] = []
    if sides[0] < sides[-1] or (len(sides) == 3 and sides[1] == sides[2]):  # [field, box], or [channel, y, x]
        axes.append(0)
    if sides[-1] <= sides[0] or len(sides) > 3 or (len(sides) == 2 and sides[-1] <= MOST_FIELDS):  # [box, field]
        axes.append(len(sides) - 1)
    return sides, axes or [None]


@dataclass(frozen=True)
class Raw(Tensor):
    """Each output loses its axes of length 1. Of a large one, only every few positions are kept."""

    @classmethod
    def of(cls, outputs: Sequence[Output]) -> Self:
        return cls(tuple(outputs), (1.0,), given=True)

    def decode(self, outputs: Mapping[str, np.ndarray], geometry: Geometry) -> Values:
        return super().decode({each.name: _thinned(outputs[each.name], each) for each in self.outputs}, geometry)


def whole(outputs: Sequence[Output]) -> Tensor:
    """For the outputs as they are."""
    return Tensor(tuple(outputs), (1.0,), given=True)


def by_field(values: np.ndarray, output: Output) -> list[np.ndarray]:
    """Some images' raw values as [image, position, field], for each axis along which the fields may lie."""
    axes = field_axes(output, 0)[1]
    if len(output.shape) == 2 and output.shape[1] == 1 and output.size > FEWEST_PLACES:  # one value for each anchor
        return [values.reshape(len(values), -1, 1)]
    # Each of a row's values is a field, such as a class's score.
    axes = [0] if values.ndim == 2 else axes[:1] if values.ndim > 3 else axes
    moved = (values[..., None] if axis is None else np.moveaxis(values, axis + 1, -1) for axis in axes)
    return [each.reshape(len(values), -1, each.shape[-1]) for each in moved]


def _thinned(values: np.ndarray, output: Output) -> np.ndarray:
    if output.ragged:
        return values
    sides, axes = field_axes(output, 0)
    longest = max([axis for axis in range(len(sides)) if axis not in axes] or [0], key=sides.__getitem__)
    kept = np.arange(0, sides[longest], math.ceil(output.size / MOST_VALUES * (4 if output.is_huge else 1)))
    return values.reshape(len(values), *sides).take(kept, axis=longest + 1)
