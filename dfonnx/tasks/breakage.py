"""One failure, before and after its task has described it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from dfonnx.results.base import Answer
from dfonnx.tasks.predictions import Predictions


@dataclass(frozen=True)
class Mutated:
    source: np.ndarray  # the pixels at the model's input size
    mutant: np.ndarray
    predictions: Predictions  # on the mutant alone
    expected: Any  # the answer that it should have given: the clean one, or a baseline's on the mutant
    clean: Any  # the same for the source


@dataclass(frozen=True)
class Breakage:
    """Answers with a place in the image are in the mutant's pixels, so that a replay needs nothing else."""

    expected: Answer
    predicted: Answer
    clean: Answer
    fault_type: str
    kind: str | None = None  # lost, spurious, class or region
    class_index: int | None = None  # of the object or region
    size: str | None = None  # small, medium or large
    pictures: tuple[np.ndarray, ...] = ()  # the source and the mutant, with the answers drawn on them


def size_of(share: float) -> str:
    """From the share of the image that something covers. These are COCO's 32 and 96 pixels, in a 640x480 photo."""
    return "small" if share < 1 / 300 else "medium" if share < 0.03 else "large"
