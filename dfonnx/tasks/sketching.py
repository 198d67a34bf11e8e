"""An answer as lines over its photo, which a page can switch on and off."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from dfonnx.runs.mistakes import Stroke

GRID = 96  # cells along a mask's longer side, on which its outline is traced
MOST_OUTLINES = 6  # of one mask


@dataclass(frozen=True, eq=False)
class Sketch:
    words: str
    strokes: list[Stroke] = field(default_factory=list)
    picture: np.ndarray | None = None


def stroke(points: np.ndarray, size: tuple[int, int], caption: str = "") -> Stroke:
    """Through rows of x and y, in an image of this width and height."""
    places = np.rint(1000 * np.nan_to_num(np.divide(points, size)).clip(-1, 2)).astype(int).tolist()
    return Stroke(" ".join(f"{x},{y}" for x, y in places), caption)


def grid_for(size: tuple[int, int]) -> tuple[int, int]:
    width, height = (max(round(GRID * side / max(size)), 1) for side in size)
    return width, height


def outlines(inside: np.ndarray, caption: str = "") -> Iterator[Stroke]:
    """Of a mask that covers the photo. The longest has the caption."""
    from skimage.measure import approximate_polygon, find_contours

    for rank, line in enumerate(sorted(find_contours(np.pad(inside, 1), 0.5), key=len, reverse=True)[:MOST_OUTLINES]):
        yield stroke(
            approximate_polygon(line, 0.6)[:, ::-1] - 0.5, (inside.shape[1], len(inside)), caption * (not rank)
        )
