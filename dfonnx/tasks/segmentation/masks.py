"""One image's mask: bringing it into the pixels of another view of the image, saving it, and drawing it.

A *grid* is a transform from the source image to the pixels in which two masks are compared.
"""

from __future__ import annotations

import base64
import colorsys
import math
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from PIL import Image, ImageDraw

from dfonnx.errors import DataError
from dfonnx.geometry import Transform
from dfonnx.tasks.clues import HUGE
from dfonnx.tasks.predictions import Predictions
from dfonnx_kernels import masks as kernels

IGNORED = -1
NO_CLASS = np.iinfo(np.int16).max  # what NaN outputs give: it is judged, and matches nothing
ASPECT_SLACK = 0.01
SMALLEST_CAPTIONED = 64  # in a smaller picture, words would hide the mask
_NOTHING_COVERED = np.zeros((0, 0), bool)

LEAST_PERCENT = 1  # of the image, which a class must cover in either mask to count as changed
LEAST_IOU = 0.5


class MaskLabel(Protocol):
    def read(self) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Mask:
    """A class for each pixel, or IGNORED."""

    classes: np.ndarray  # int16 [y, x]
    area: int  # the pixels that the photo takes, judged or not. Shares are of this

    def on(self, grid: Transform) -> Mask:
        """This mask of the source image, in the grid's pixels."""
        (width, height), (own_height, own_width) = grid.source, self.classes.shape
        # Scaling rounds each side to whole pixels, which changes the ratio a little.
        slack = max(ASPECT_SLACK, 1 / min(width, height, own_width, own_height))
        is_blank = self.classes.size == 1  # a label on which nothing was painted has no size of its own
        if not is_blank and abs(own_width / own_height * height / width - 1) > slack:
            raise DataError(
                f"A mask is {own_width}x{own_height} and its photo {width}x{height}, so one is no scaled copy of the "
                "other. Check that they belong together, and that neither was turned or cropped."
            )
        classes = _blank(grid, np.int16)
        kernels.nearest(self.classes, _reading(grid, Transform.identity(width, height), self.classes), classes)
        _hide(classes, grid, Transform.identity(width, height))
        return Mask(classes, max(1, round(_photo_area(grid) * self.area / self.classes.size)))

    def shares(self) -> dict[int, float]:
        """Of the classes that it holds, the largest first."""
        counts = np.bincount(self.classes[(self.classes != IGNORED) & (self.classes != NO_CLASS)])
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        return {int(number): float(counts[number] / self.area) for number in order}

    def plain(self) -> dict[str, Any]:
        """`pixels` are little-endian int16 in rows, compressed with zlib, in base 64."""
        height, width = self.classes.shape
        pixels = base64.b64encode(zlib.compress(self.classes.astype("<i2").tobytes())).decode()
        shares = {str(number): round(share, 4) for number, share in self.shares().items()}
        return {"width": width, "height": height, "area": self.area, "shares": shares, "pixels": pixels}

    @classmethod
    def revived(cls, saved: Any) -> Mask:
        try:
            values = np.frombuffer(zlib.decompress(base64.b64decode(saved["pixels"])), "<i2")
            return cls(values.reshape(saved["height"], saved["width"]).astype(np.int16), int(saved["area"]))
        except (KeyError, TypeError, ValueError, zlib.error):
            raise DataError("A saved failure's mask is damaged. Fuzz again.") from None


@dataclass(frozen=True, eq=False)
class Segments:
    """A model's answer on one image. It keeps the scores, so that it can be decided anew at any size."""

    best: np.ndarray  # int16 [y, x], at the output's size
    frame: Transform  # from the source image to the pixels that the model saw
    scores: np.ndarray | None = None  # float32 [y, x, class], unless the model gives only classes
    sureness: np.ndarray | None = None  # [y, x]: from 0 at a tie towards 1
    thinned: np.ndarray | None = None  # the scores at every few places, where they were too many to keep
    whole: Mask | None = None  # and what they gave at the source image's size

    @cached_property
    def seen(self) -> Mask:
        """In the pixels that the model saw."""
        return self.on(self.frame)

    def reduced(self) -> Segments:
        """Without large scores. Those have about the input's own size, so little is left for them to decide."""
        if self.scores is None or self.scores.size <= HUGE or self.best.shape != self.frame.target[::-1]:
            return self
        step = math.ceil(math.sqrt(8 * self.scores.size / HUGE))
        is_small = math.prod(self.frame.source) <= self.scores.size / 2
        whole = self.on(Transform.identity(*self.frame.source)) if is_small else None
        return replace(self, scores=None, thinned=self.scores[::step, ::step].copy(), whole=whole)

    def on(self, grid: Transform) -> Mask:
        """What this view of the image does not show is IGNORED, and so is what is no part of the photo."""
        if self.whole and grid.target == grid.source and np.array_equal(grid.matrix, np.eye(3)) and not grid.mutated:
            return self.whole
        classes, matrix = _blank(grid, np.int16), _reading(grid, self.frame, self.best)
        if self.scores is None:
            kernels.nearest(self.best, matrix, classes)
        else:
            kernels.decide(self.scores, self.best, matrix, classes)
        _hide(classes, grid, self.frame)
        if self.frame.fit:
            _hide(classes, grid, self.frame.fit)
        _hide(classes, grid, Transform.identity(*grid.source))
        return Mask(classes, _photo_area(grid))

    def seen_sureness(self) -> np.ndarray:
        values = _blank(self.frame, np.float32)
        if self.sureness is None:
            values[:] = 1
        else:
            kernels.nearest(self.sureness, _reading(self.frame, self.frame, self.sureness), values)
        return values


class Masks(Predictions):
    """Each row is a `Segments`."""


Expected = Segments | Mask | MaskLabel


def as_mask(answer: Expected) -> Mask:
    if isinstance(answer, Segments):
        return answer.seen
    if isinstance(answer, Mask):
        return answer
    classes = np.ascontiguousarray(answer.read(), np.int16)
    return Mask(classes, classes.size)


def in_view(found: Segments, expected: Expected) -> tuple[Mask, Mask]:
    """Both in the pixels that the model saw. A failure is saved in these, so its replay compares the same masks."""
    if expected is found:
        return found.seen, found.seen
    wanted = _moved(expected, found.frame)
    classes = np.where(found.seen.classes == IGNORED, np.int16(IGNORED), wanted.classes)
    return found.seen, Mask(classes, wanted.area)


def in_source(found: Segments, expected: Expected) -> tuple[Mask, Mask]:
    """Both in the source image's pixels, where models with different input sizes and fits are measured alike."""
    grid = Transform.identity(*found.frame.source)
    return found.on(grid), _moved(expected, grid)


def tinted(pixels: np.ndarray, mask: Mask | None, untinted: int | None, caption: str = "") -> np.ndarray:
    """An RGB copy of the pixels, with a colour for each class but `untinted`."""
    picture = np.array(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))
    if mask is not None:
        for number in mask.shares().keys() - {untinted}:
            inside = mask.classes == number
            picture[inside] = (picture[inside] + _colour(number)) // 2
    if not caption or min(picture.shape[:2]) < SMALLEST_CAPTIONED:
        return picture
    image = Image.fromarray(picture)
    pen = ImageDraw.Draw(image)
    _, _, right, bottom = pen.textbbox((2, 1), caption)
    pen.rectangle((0, 0, right + 2, bottom + 2), fill="black")
    pen.text((2, 1), caption, fill="white")
    return np.asarray(image)


def _colour(number: int) -> np.ndarray:
    # Steps of the golden ratio keep the hues of any few classes far apart.
    return np.rint(np.multiply(colorsys.hsv_to_rgb(number * 0.618 % 1, 0.9, 1), 255)).astype(int)


def _moved(expected: Expected, grid: Transform) -> Mask:
    return (expected if isinstance(expected, Segments) else as_mask(expected)).on(grid)


def _blank(grid: Transform, dtype: type) -> np.ndarray:
    return np.empty(grid.target[::-1], dtype)


def _photo_area(grid: Transform) -> int:
    whole = abs(np.linalg.det(grid.matrix)) * grid.source[0] * grid.source[1]
    return max(1, min(round(whole), grid.target[0] * grid.target[1]))


def _between(grid: Transform, frame: Transform) -> np.ndarray:
    # Rounding could tip a tie, and a replay, whose frame is the identity, must decide as the fuzzer did.
    return np.eye(3) if np.array_equal(grid.matrix, frame.matrix) else grid.inverse().then(frame).matrix


def _reading(grid: Transform, frame: Transform, values: np.ndarray) -> np.ndarray:
    """From the grid's pixels to those of `values`, which span the frame's target at any size."""
    scale = np.diag([values.shape[1] / frame.target[0], values.shape[0] / frame.target[1], 1])
    return np.asarray(scale @ _between(grid, frame))


def _hide(classes: np.ndarray, grid: Transform, frame: Transform) -> None:
    covered = _NOTHING_COVERED if frame.covered is None else frame.covered
    kernels.hide(*frame.target, covered, _between(grid, frame), classes)


@dataclass(frozen=True, eq=False)
class Overlap:
    """Each class's judged pixels in one image."""

    shared: np.ndarray
    found: np.ndarray
    wanted: np.ndarray
    area: int

    @classmethod
    def of(cls, found: Mask, wanted: Mask, classes: int) -> Overlap:
        assert found.classes.shape == wanted.classes.shape  # the kernel checks no bounds
        counts = np.zeros((3, classes), np.int64)
        kernels.count(found.classes, wanted.classes, counts)
        return cls(counts[0], counts[1], counts[2], wanted.area)

    @property
    def union(self) -> np.ndarray:
        return np.asarray(self.found + self.wanted - self.shared)

    @property
    def iou(self) -> np.ndarray:
        """1 for a class that neither has."""
        return np.where(self.union > 0, self.shared / np.maximum(self.union, 1), 1.0)

    @property
    def extent(self) -> np.ndarray:
        """Above 1 where a class is large enough to count."""
        fewest = -(-self.area * LEAST_PERCENT // 100)
        return np.asarray(np.maximum(self.found, self.wanted) / (fewest - 0.5))

    @property
    def margins(self) -> np.ndarray:
        """Under 0 where a class has changed. A class is safe while it either overlaps enough or stays small."""
        return np.asarray(np.maximum(self.iou / LEAST_IOU - 1, 1 - self.extent))
