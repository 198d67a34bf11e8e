"""A model's outputs as they are, for comparing them with another's whatever they mean."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dfonnx.geometry import Geometry
from dfonnx.tasks.clues import Output
from dfonnx.tasks.predictions import Values
from dfonnx.tasks.tensor import Tensor, field_axes

MOST_VALUES = 1 << 20  # that are kept of one output for one image


@dataclass(frozen=True)
class Raw(Tensor):
    """Each output loses its axes of length 1. Of a large one, only every few positions are kept."""

    @classmethod
    def of(cls, outputs: Sequence[Output]) -> Self:
        return cls(tuple(outputs), (1.0,), given=True)

    def decode(self, outputs: Mapping[str, np.ndarray], geometry: Geometry) -> Values:
        return super().decode({each.name: _thinned(outputs[each.name], each) for each in self.outputs}, geometry)


def by_field(values: np.ndarray, output: Output) -> list[np.ndarray]:
    """Some images' raw values as [image, position, field], for each axis along which the fields may lie."""
    axes = field_axes(output, 0)[1]
    # Each of a row's values is a field, such as a class's score.
    axes = [0] if values.ndim == 2 else axes[:1] if values.ndim > 3 else axes
    moved = (values[..., None] if axis is None else np.moveaxis(values, axis + 1, -1) for axis in axes)
    return [each.reshape(len(values), -1, each.shape[-1]) for each in moved]


def _thinned(values: np.ndarray, output: Output) -> np.ndarray:
    if output.ragged:
        return values
    sides, axes = field_axes(output, 0)
    longest = max([axis for axis in range(len(sides)) if axis not in axes] or [0], key=sides.__getitem__)
    kept = np.arange(0, sides[longest], math.ceil(output.size / MOST_VALUES))
    return values.reshape(len(values), *sides).take(kept, axis=longest + 1)
