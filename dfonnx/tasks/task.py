"""What every task offers. `outputs` is always float32 [input, value]: the model's answer outputs, flattened."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

Answer = int | list[int] | list[float] | None


class Task(Protocol):
    @property
    def kind(self) -> str: ...

    @property
    def classes(self) -> int:
        """How many classes there are, or 0."""

    def answers(self, outputs: np.ndarray) -> np.ndarray:
        """What the model says, in the form that labels take."""

    def margin(self, outputs: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """How safely each output gives the expected answer: below 0 it does not, and NaN gives minus infinity."""

    def correct(self, outputs: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """Whether the answer is the expected one. Unlike `margin`, it breaks a tie as argmax does."""

    def is_flat(self, outputs: np.ndarray) -> bool:
        """Whether these finite outputs are nearly one and the same."""

    def plain(self, answer: Any) -> Answer:
        """One answer, for JSON."""


def finite(outputs: np.ndarray) -> np.ndarray:
    return np.asarray(np.isfinite(outputs).all(axis=1))


def changed(task: Task, outputs: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Whether the answer differs from that of the outputs `before`."""
    return ~task.correct(outputs, task.answers(before)) | ~finite(before)
