"""A picture made from the input, as by enhancement, upscaling or matting. An answer runs from 0 to 1, in RGB."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from dfonnx.tasks.clues import Clues
from dfonnx.tasks.dense.planes import Dense, read_picture
from dfonnx.tasks.segmentation.layouts import Layout, mask_layouts
from dfonnx.tasks.warping import warp

FOLLOWS = 0.5  # the correlation with the input from which an output is a picture of it
GREY = np.array([[0.299], [0.587], [0.114]], np.float32)
GRID = 14  # cells along a side, on which that is measured


@dataclass(frozen=True)
class Picture(Dense):
    kind: ClassVar[str] = "image"
    looks: ClassVar[str] = "is a picture that follows the input"
    guessed: ClassVar[tuple[str, ...]] = ("black", "white", "is_reversed")
    leading: ClassVar[str] = "psnr"
    agrees_by: ClassVar[str] = "same_image"
    sound_agreement: ClassVar[float] = 0.92
    usual_limits: ClassVar = {"agreement": (0.9, sound_agreement)}
    usual_tolerance: ClassVar[float] = 0.1  # of the range, as a root mean square. That is 20 dB

    black: float
    white: float
    is_reversed: bool  # its channels are blue, green and red

    @classmethod
    def guess(cls, clues: Clues) -> str | None:
        layouts = mask_layouts(clues)
        if len(clues.useful) > 1 or not layouts or layouts[0].channels not in (1, 3) or clues.settings.classes:
            return None
        is_whole = layouts[0].height >= clues.size[0] and not re.search("depth|disp|seg|mask", layouts[0].output.name)
        return (
            ""
            if is_whole and max(_likeness(layouts[0], clues, flipped=each) for each in (False, True)) > FOLLOWS
            else None
        )

    @classmethod
    def build(cls, clues: Clues) -> Self:
        outputs, layout, tolerance = cls.parts(clues, (1, 3))
        low, middle, high = np.quantile(np.nan_to_num(clues.values(layout.output)), (0.02, 0.5, 0.98))
        black, white = (0, 255) if high > 8 else (-1, 1) if low < -0.3 and middle < 0.2 else (0, 1)
        is_reversed = _likeness(layout, clues, flipped=True) > max(_likeness(layout, clues) + 0.1, FOLLOWS)
        return cls(outputs, layout, tolerance, black, white, is_reversed)

    def in_units(self, values: np.ndarray) -> np.ndarray:
        return (values[..., :: -1 if self.is_reversed else 1] - self.black) / (self.white - self.black)

    def read(self, path: Path) -> np.ndarray:
        values = read_picture(path)
        white = np.iinfo(values.dtype).max if values.dtype.kind == "u" else 255 if values.max() > 8 else 1
        values = values.astype(np.float32) / white
        if values.shape[2] == self.layout.channels:
            return values
        return values.repeat(3, axis=2) if values.shape[2] == 1 else values[..., :3] @ GREY

    def error(self, found: np.ndarray, wanted: np.ndarray) -> float:
        return float(np.sqrt(np.square(found.clip(0, 1) - wanted.clip(0, 1), dtype=float).mean()))

    def picture(self, values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(np.rint(255 * values.clip(0, 1)).astype(np.uint8), (*values.shape[:2], 3))


def _likeness(layout: Layout, clues: Clues, *, flipped: bool = False) -> float:
    """How well the output follows the made-up images, whose channels are unlike each other."""
    if clues.pixels is None:
        return 0.0
    given, made = clues.pixels[0].astype(np.float32), np.nan_to_num(layout.planes(clues.values(layout.output))[0])
    if given.shape[2] != made.shape[2]:
        given, made = (each.mean(axis=2, keepdims=True) for each in (given, made))
    first, second = (_coarse(each) for each in (given[..., :: -1 if flipped else 1], made))
    return float(first @ second / max(np.linalg.norm(first) * np.linalg.norm(second), 1e-30))


def _coarse(values: np.ndarray) -> np.ndarray:
    shrink = np.diag([GRID / values.shape[1], GRID / values.shape[0], 1])
    planes = np.nan_to_num([warp(each, shrink, GRID, GRID) for each in np.moveaxis(values, 2, 0)]).astype(float)
    return np.ravel(planes - planes.mean(axis=(1, 2), keepdims=True))
