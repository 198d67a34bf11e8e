"""Where an image's contents go when it is fitted to a model's input, and when it is mutated.

Coordinates are (x, y) in pixels from the top left corner, so the first pixel's centre is (0.5, 0.5).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Transform:
    """An affine map from one image to another."""

    matrix: np.ndarray  # 3x3, on columns (x, y, 1)
    source: tuple[int, int]  # the width and height of the image that it maps from
    target: tuple[int, int]
    mutated: bool = False  # it ends in a mutation, so what it moves out of view is not expected to be found
    covered: np.ndarray | None = None  # [y, x] in the target: the pixels that a mutation has painted over
    fit: Transform | None = None  # to the image that was mutated. What that had cut away, no mutation brings back

    @classmethod
    def identity(cls, width: int, height: int) -> Transform:
        return cls(np.eye(3), (width, height), (width, height))

    def then(self, other: Transform) -> Transform:
        fit = self.then(other.fit) if other.fit else self if other.mutated else None
        return Transform(other.matrix @ self.matrix, self.source, other.target, other.mutated, other.covered, fit)

    def inverse(self) -> Transform:
        return Transform(np.linalg.inv(self.matrix), self.target, self.source)

    def boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Upright [left, top, right, bottom] boxes around the moved ones.

        A turned rectangle needs a larger box than a turned ellipse does, and real objects lie between the two.
        """
        centres, halves = self.points((boxes[:, :2] + boxes[:, 2:]) / 2), (boxes[:, 2:] - boxes[:, :2]) / 2
        reach = np.abs(self.matrix[:2, :2]) * halves[:, None]
        halves = (reach.sum(axis=2) + np.sqrt(np.square(reach).sum(axis=2))) / 2
        return np.concatenate([centres - halves, centres + halves], axis=1)

    def window(self) -> np.ndarray:
        """The box of the source that a mutation had to work with. Without a mutation, all of it."""
        if self.fit is None:
            return np.array([0.0, 0.0, *self.source])
        return self.fit.inverse().boxes(self.fit.region()[None])[0]

    def region(self) -> np.ndarray:
        """The box of the target that shows the source."""
        left, top, right, bottom = self.window()
        corners = self.points(np.array([[left, top], [right, top], [left, bottom], [right, bottom]]))
        return np.clip(np.concatenate([corners.min(axis=0), corners.max(axis=0)]), 0, self.target * 2)

    def points(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(points @ self.matrix[:2, :2].T + self.matrix[:2, 2])


@dataclass(frozen=True, eq=False)
class Fitted:
    """Images at a model's input size, and how each was brought to it."""

    pixels: np.ndarray  # uint8 [image, height, width, channel]
    fits: np.ndarray  # for each image: its source's width and height, the scale in x and y, and the offset in x and y

    @classmethod
    def as_they_are(cls, pixels: np.ndarray) -> Fitted:
        row = np.array([pixels.shape[2], pixels.shape[1], 1, 1, 0, 0], np.float64)
        return cls(pixels, np.broadcast_to(row, (len(pixels), len(row))))

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, rows: slice | np.ndarray | Sequence[int]) -> Fitted:
        return Fitted(self.pixels[rows], self.fits[rows])

    def transform(self, row: int) -> Transform:
        """From the source image to the model's input."""
        width, height, across, down, left, top = self.fits[row].tolist()
        matrix = np.array([[across, 0, left], [0, down, top], [0, 0, 1]])
        return Transform(matrix, (int(width), int(height)), (self.pixels.shape[2], self.pixels.shape[1]))


# Gives, for a row of a batch, the transform from the source image to the pixels that the model saw. It is a function
# so that tasks whose answers have no place in the image pay nothing.
Geometry = Callable[[int], Transform]
