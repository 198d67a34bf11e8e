"""One object's mask, as a model or a label gives it, and the overlaps of masks and of polygons."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dfonnx.data.labels.annotations import Outline
from dfonnx.errors import DataError
from dfonnx.tasks.warping import shifted, warp

Raster = tuple[int, int, np.ndarray]  # its left and top on a grid of pixels, and whether each pixel is inside


@dataclass(frozen=True, eq=False)
class Shape:
    """A small patch of a model's logits, or a label's outline. Neither is drawn in full until it is needed."""

    content: np.ndarray | Outline
    window: np.ndarray  # the box, in the content's own pixels, outside which there is nothing
    matrix: np.ndarray  # from those pixels to the ones that its object is in now

    @classmethod
    def of_logits(cls, logits: np.ndarray, box: np.ndarray, size: tuple[int, int]) -> Shape:
        """`logits` cover an input of this width and height, in whose pixels `box` is."""
        cell = np.divide(size, logits.shape[::-1])
        window = box / np.tile(cell, 2)
        left, top = np.clip(np.floor(window[:2] - 1), 0, np.subtract(logits.shape[::-1], 1)).astype(int)
        right, bottom = np.maximum(np.ceil(window[2:] + 1), (left + 1, top + 1)).astype(int)
        patch = np.clip(logits[top:bottom, left:right], -1e4, 1e4).astype(np.float16)
        return cls(patch, window - (left, top, left, top), np.diag([*cell, 1]) @ shifted(left, top))

    @classmethod
    def of_outline(cls, outline: Outline, factors: np.ndarray, size: tuple[int, int]) -> Shape:
        """In an image of this width and height. `factors` lead there from the pixels of its polygons."""
        if outline.runs:
            sides = outline.size[::-1]
            return cls(outline, np.array([0, 0, *sides]), np.diag([*np.divide(size, sides), 1]))
        polygons = tuple(tuple((np.reshape(each, (-1, 2)) * factors).ravel()) for each in outline.polygons)
        return cls(Outline(polygons, size=size[::-1]), np.array([0, 0, *size]), np.eye(3))

    def moved(self, matrix: np.ndarray) -> Shape:
        return replace(self, matrix=matrix @ self.matrix)

    def raster(self, width: int, height: int) -> Raster:
        plane, window = (self.content, self.window) if isinstance(self.content, np.ndarray) else _drawn(self.content)
        corners = np.column_stack([window[[0, 2, 2, 0]], window[[1, 1, 3, 3]], np.ones(4)]) @ self.matrix[:2].T
        # A pixel counts if its centre lies in the window.
        ends = np.ceil(np.array([corners.min(axis=0), corners.max(axis=0)]) - 0.5)
        (left, top), (right, bottom) = np.clip(ends, 0, (width, height)).astype(int).tolist()
        if right <= left or bottom <= top:
            return 0, 0, np.zeros((0, 0), bool)
        return left, top, warp(plane, shifted(-left, -top) @ self.matrix, right - left, bottom - top) > 0

    def saved(self, width: int, height: int) -> dict[str, Any]:
        """As COCO's run lengths."""
        from pycocotools import mask

        whole = np.zeros((height, width), np.uint8, order="F")
        left, top, inside = self.raster(width, height)
        whole[top : top + inside.shape[0], left : left + inside.shape[1]] = inside
        return {"size": [height, width], "counts": mask.encode(whole)["counts"].decode()}


def _drawn(outline: Outline) -> tuple[np.ndarray, np.ndarray]:
    """Positive inside, with the box around that."""
    from pycocotools import mask

    runs: Any = {"size": list(outline.size), "counts": outline.runs}
    if not outline.runs:
        if not outline.polygons:
            return np.zeros((1, 1)), np.zeros(4)
        runs = mask.merge(mask.frPyObjects([list(each) for each in outline.polygons], *outline.size))
    elif not isinstance(outline.runs, str):
        runs = mask.frPyObjects(runs | {"counts": list(outline.runs)}, *outline.size)
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # its own, under NumPy 2
            inside = mask.decode(runs)
    except ValueError:
        raise DataError("A mask's run lengths do not fill its size. Export the labels again.") from None
    left, top, width, height = mask.toBbox(runs)
    return inside - np.float32(0.5), np.array([left, top, left + width, top + height])


def mask_overlap(first: Raster, second: Raster, *, is_crowd: bool = False) -> float:
    """Intersection over union or, with a crowd, over the first's own area. Two empty masks are alike."""
    left, top = max(first[0], second[0]), max(first[1], second[1])
    right, bottom = (min(each[axis] + each[2].shape[1 - axis] for each in (first, second)) for axis in (0, 1))
    one, other = (
        inside[top - y : max(bottom, top) - y, left - x : max(right, left) - x] for x, y, inside in (first, second)
    )
    shared, own = np.count_nonzero(one & other) if one.size and other.size else 0, np.count_nonzero(first[2])
    whole = own if is_crowd else own + np.count_nonzero(second[2]) - shared
    return shared / whole if whole else float(not is_crowd)


def polygons(corners: np.ndarray) -> np.ndarray:
    """From [object, corner, x or y]. The hull mends corners that are listed crosswise."""
    import shapely

    return np.asarray(shapely.convex_hull(shapely.multipoints(corners)))


def polygon_overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The exact intersection over union of `polygons`, pair by pair."""
    import shapely

    shared = shapely.area(shapely.intersection(first, second))
    return np.asarray(shared / np.maximum(shapely.area(first) + shapely.area(second) - shared, 1e-12))
