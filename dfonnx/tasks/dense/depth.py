"""A depth or a disparity for every pixel. A file does not say its unit, so a scale and a shift are fitted first."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from dfonnx.data.images.pictures import false_colour
from dfonnx.errors import DataError
from dfonnx.tasks.clues import Clues
from dfonnx.tasks.dense.planes import Dense, read_picture
from dfonnx.tasks.predictions import Predictions
from dfonnx.tasks.segmentation.layouts import mask_layouts


@dataclass(frozen=True)
class Depth(Dense):
    kind: ClassVar[str] = "depth"
    looks: ClassVar[str] = "is one plane that is named for depth, or is never negative and no probability"
    leading: ClassVar[str] = "abs_rel"
    agrees_by: ClassVar[str] = "same_depth"
    sound_agreement: ClassVar[float] = 0.9
    usual_limits: ClassVar = {"agreement": (0.87, sound_agreement)}
    usual_tolerance: ClassVar[float] = 0.5  # of the map's own mean deviation
    is_sparse: ClassVar[bool] = True

    @classmethod
    def guess(cls, clues: Clues) -> str | None:
        layouts = mask_layouts(clues)
        if len(clues.useful) > 1 or not layouts or layouts[0].channels > 1 or layouts[0].form == "classes":
            return None
        output = layouts[0].output
        if re.search("depth|disp", output.name.lower()):
            return ""
        values = clues.values(output)
        is_open = values.min() >= 0 and (output.operator == "Relu" or values.max() > 1.05)
        return "" if is_open and 4 * layouts[0].height >= clues.size[0] else None

    @classmethod
    def build(cls, clues: Clues) -> Self:
        return cls(*cls.parts(clues, (1,)))

    def read(self, path: Path) -> np.ndarray:
        values = read_picture(path).astype(np.float32)
        if np.ptp(np.nan_to_num(values), axis=2).any():
            raise DataError(
                f"The label {path} is in colour, so it is no depth map. Save it as 16-bit grey, or as .npy."
            )
        return np.where(values[..., :1] > 0, values[..., :1], np.nan)

    def error(self, found: np.ndarray, wanted: np.ndarray) -> float:
        """What a scale and a shift leave unexplained. A map that is upside down explains nothing."""
        deviation = np.abs(wanted - wanted.mean()).mean(dtype=float)
        return float(np.abs(fitted(found, wanted) - wanted).mean() / max(deviation, 1e-6 * np.abs(wanted).max(), 1e-30))

    def margin(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        if not any(isinstance(each, Path) for each in expected):
            return super().margin(predictions, expected)
        pairs = self.pixels(predictions, expected)
        return (
            1 - np.array([self.error(as_depth(*pair), pair[1]) if pair else np.inf for pair in pairs]) / self.tolerance
        )

    def picture(self, values: np.ndarray) -> np.ndarray:
        return false_colour((values[..., 0] - values.min()) / max(np.ptp(values), 1e-30))


def fitted(found: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """With the shift, and the scale from 0 up, that bring it nearest."""
    own, theirs = (each.astype(float) - each.mean(dtype=float) for each in (found, wanted))
    return np.asarray(own * max((own * theirs).sum() / max(np.square(own).sum(), 1e-60), 0) + wanted.mean(dtype=float))


def as_depth(found: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """In a label's unit. An output that falls with the depth is a disparity, and is fitted to one."""
    if ((found - found.mean()) * (depth - depth.mean())).sum(dtype=float) >= 0:
        return fitted(found, depth)
    return np.asarray(1 / np.maximum(fitted(found, 1 / depth), 1 / depth.max()))
