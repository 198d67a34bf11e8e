"""How strong training's mutants are. A strength goes from 0, no change, to 1, the limit of the bounds."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from dfonnx.mutations.mutants import Mutants
from dfonnx.mutations.space import Space

if TYPE_CHECKING:
    from dfonnx.analyses.repairing.training import Examples, Trainer


@dataclass(frozen=True)
class Lesson:
    """The images of one step of training, each with a random mutation whose strength is still open."""

    images: Examples
    space: Space
    draw: int
    progress: float  # the share of all steps that is done with this one

    @property
    def drawn_strengths(self) -> np.ndarray:
        return np.asarray(np.abs(self._points).max(axis=1))

    def mutants(self, strengths: np.ndarray) -> Mutants:
        points = self._points * (strengths / self.drawn_strengths)[:, None]
        return self.space.mutants(points, self.images.index, self.draw)

    @cached_property
    def _points(self) -> np.ndarray:
        return self.space.draw(self.images.index, self.draw)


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
