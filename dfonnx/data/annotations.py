"""Labels that have a place in the image: boxes and masks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Objects:
    """The labelled objects of one image, which may be none. Each array has a row for each object."""

    boxes: np.ndarray  # float64 left, top, right, bottom
    classes: np.ndarray
    crowd: np.ndarray  # a group in one box: it need not be found, and any box inside it is excused
    difficult: np.ndarray  # it need not be found, and a box on it is excused
    size: tuple[float, float] | None  # the width and height that the boxes refer to, or None for the image's own

    def in_pixels(self, width: int, height: int) -> np.ndarray:
        across, down = (1, 1) if self.size is None else (width / self.size[0], height / self.size[1])
        return self.boxes * (across, down, across, down)
