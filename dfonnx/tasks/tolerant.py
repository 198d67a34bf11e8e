"""What the tasks share whose answers are numbers that may move by a tolerance. The margin is 1 where nothing moved."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from dfonnx.errors import SettingsError, some
from dfonnx.tasks.abilities import Fuzzable, Selectable
from dfonnx.tasks.clues import Clues
from dfonnx.tasks.predictions import Predictions
from dfonnx.tasks.task import Task

DEFAULT = 0.1


@dataclass(frozen=True)
class Tolerant(Fuzzable, Selectable):
    options: ClassVar[tuple[str, ...]] = ("tolerance",)
    binding: ClassVar[tuple[str, ...]] = ("tolerance",)
    scale: ClassVar[str]  # of the tolerance

    tolerance: tuple[float, ...]
    given: bool  # by the user

    def settings(self) -> dict[str, Any]:
        return {"tolerance": self.tolerance}

    def answers(self, predictions: Predictions) -> np.ndarray:
        return predictions.rows

    def is_flat(self, predictions: Predictions) -> bool:
        moved = 1 - self.margin(predictions, predictions.rows[np.zeros(len(predictions), int)]).min()
        signal, noise = self.gaps(predictions, self, predictions[np.zeros(len(predictions), int)])
        share = np.sqrt(np.max(noise / np.maximum(signal, 1e-60)))
        # The tolerance may have been taken from this very model's spread, and then says nothing.
        return bool(share < 1e-5 or (moved < 0.2 and share < 0.03))


def tolerance_for(clues: Clues, kind: str, most: int) -> tuple[tuple[float, ...], bool]:
    settings = clues.settings
    if settings.threshold:
        raise SettingsError(f"--threshold does not apply to a {kind} task. Use --tolerance, or set --task.")
    tolerance = tuple(settings.tolerance or [DEFAULT])
    if len(tolerance) not in (1, most):
        raise SettingsError(f"--tolerance has {len(tolerance)} values. Give one, or one for each regression output.")
    return tolerance, bool(settings.tolerance)


def unset_tolerance(task: Task) -> str:
    """What says whether an answer has changed, if that is a default which the user should choose."""
    if not isinstance(task, Tolerant) or task.given:
        return ""
    return (
        f"A change counts from {some(task.tolerance)} ({task.scale}). Say how far an output may move with --tolerance."
    )
