"""How strong training's mutants are. A strength goes from 0, no change, to 1, the limit of the bounds."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from dfonnx.commands.repair.training import Lesson

if TYPE_CHECKING:
    from dfonnx.commands.repair.training import Trainer


class Strengths:
    """As they are drawn, uniformly within the bounds."""

    rival: ClassVar[str | None] = None  # the strengths that these must beat on the validation inputs to be kept

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer

    def choose(self, lesson: Lesson) -> np.ndarray:
        return lesson.drawn_strengths


class Ramp(Strengths):
    """The same for all images, rising evenly over the training."""

    def choose(self, lesson: Lesson) -> np.ndarray:
        return np.full(len(lesson.images.index), lesson.progress)
