"""Which output of a model holds a mask, in which layout, and what speaks for that."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from dfonnx.graph.operators import PRODUCTS
from dfonnx.tasks.clues import Clues, Output

MOST_CLASSES = 256  # in a class map, whose shape does not say how many it has
BY_SHAPE = "of its shape alone"
STRIDES = (1, 2, 4, 8)  # coarser grids are usually a detector's


@dataclass(frozen=True)
class Layout:
    """How one output holds a mask."""

    output: Output
    height: int
    width: int
    channels: int
    channels_last: bool
    form: str  # logits, probabilities or classes

    @classmethod
    def of(cls, output: Output, clues: Clues) -> Layout | None:
        """None unless exactly one pair of its axes has the input's proportions."""
        shape = (1, *output.shape)
        if output.ragged or len(shape) < 3 or any(side > 1 for side in shape[:-3]):
            return None
        first, middle, last = shape[-3:]
        readings = [(middle, last, first, False), (first, middle, last, True)]
        skews = [_skew(height, width, clues.size) for height, width, _, _ in readings]
        if min(skews) > 1 or skews[0] == skews[1]:
            return None
        height, width, channels, channels_last = readings[int(np.argmin(skews))]
        return cls(output, height, width, channels, channels_last, _form(output, channels, clues))

    def planes(self, values: np.ndarray) -> np.ndarray:
        """[image, y, x, channel]."""
        if self.channels_last:
            return values.reshape(-1, self.height, self.width, self.channels)
        return values.reshape(-1, self.channels, self.height, self.width).transpose(0, 2, 3, 1)

    def sums_to_one(self, clues: Clues) -> bool:
        return bool(np.allclose(self.planes(clues.values(self.output)).sum(axis=3), 1, atol=0.05))


def _skew(height: int, width: int, size: tuple[int, int]) -> float:
    """How far these sides are from the input's proportions, in cells. Rounding a side explains up to 1."""
    return abs(height * size[1] - width * size[0]) / max(size) if min(height, width) > 1 else np.inf


def _form(output: Output, channels: int, clues: Clues) -> str:
    values = clues.values(output)
    values = values[np.isfinite(values)]
    low, high = values.min(initial=0), values.max(initial=0)
    is_whole = not output.floating or (high > 1 and low >= 0 and np.array_equal(values, np.rint(values)))
    if channels == 1 and (is_whole or output.operator == "ArgMax"):
        return "classes"
    # A resize after the sigmoid hides it, so the values decide, unless the last operator is one that makes logits.
    is_linear = output.operator in (*PRODUCTS, "Add", "Sub")
    return "probabilities" if not is_linear and low >= -0.05 and high <= 1.05 else "logits"


def mask_layouts(clues: Clues) -> list[Layout]:
    """The likeliest answer first: not an auxiliary head, and scores before the classes that were made from them."""
    layouts = filter(None, (Layout.of(output, clues) for output in clues.useful))
    return sorted(layouts, key=lambda each: ("aux" in each.output.name.lower(), each.form == "classes", -each.height))


def mask_evidence(layout: Layout, clues: Clues) -> str | None:
    """Why the output is taken for a mask, or None if a picture, a depth map or a heat map could look the same."""
    name, settings, values = layout.output.name.lower(), clues.settings, clues.values(layout.output)
    stride = next((each for each in STRIDES if abs(clues.size[0] / each - layout.height) < 1), None)
    if stride is None or layout.channels > MOST_CLASSES or re.search("depth|disp|flow|heat", name):
        return None
    if layout.form == "classes":
        is_decided = layout.output.operator == "ArgMax" or clues.samples[layout.output.name][0].dtype == bool
        return "it holds a class for each pixel" if is_decided else None
    if layout.form == "probabilities" and layout.channels > 1:
        return "each pixel's values sum to 1" if layout.sums_to_one(clues) else None
    if not layout.output.floating:
        return None
    if settings.classes is not None or (settings.threshold and layout.channels == 1):
        return "of its shape and the options"
    if layout.form == "probabilities":
        # A sigmoid also ends some depth models and denoisers, but those use the middle of its range.
        is_decisive = np.mean(np.abs(values - 0.5) > 0.49) > 0.75
        is_squashed = layout.output.operator == "Sigmoid" or re.search("seg|mask", name)
        return "it holds a probability for each pixel" if is_decisive and is_squashed else None
    # Up to four channels may be a picture, depth or flow. Small grids and values near 0 may be features or keypoints.
    is_named = re.search("seg|mask|logit", name)
    is_spread = values.min() < 0 and np.ptp(values) > 4
    is_shaped = layout.channels > 1 if is_named else layout.channels > 4 and stride == 1
    return BY_SHAPE if is_shaped and is_spread else None
