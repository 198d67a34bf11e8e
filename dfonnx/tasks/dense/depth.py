"""A depth or a disparity for every pixel. A file does not say its unit, so a scale and a shift are fitted first."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from dfonnx.data.dataset import Dataset
from dfonnx.data.images.pictures import false_colour
from dfonnx.errors import DataError
from dfonnx.tasks.abilities import Settling
from dfonnx.tasks.clues import Clues
from dfonnx.tasks.dense.planes import Dense, read_picture
from dfonnx.tasks.predictions import Predictions
from dfonnx.tasks.segmentation.layouts import mask_layouts

SAMPLE = 16


@dataclass(frozen=True)
class Depth(Dense, Settling):
    kind: ClassVar[str] = "depth"
    looks: ClassVar[str] = "is one plane that is named for depth, or is never negative and no probability"
    leading: ClassVar[str] = "abs_rel"
    agrees_by: ClassVar[str] = "same_depth"
    sound_agreement: ClassVar[float] = 0.9
    usual_limits: ClassVar = {"agreement": (0.87, sound_agreement)}
    usual_tolerance: ClassVar[float] = 0.5  # of the map's own mean deviation
    is_sparse: ClassVar[bool] = True
    guessed: ClassVar[tuple[str, ...]] = ("is_disparity",)

    is_disparity: bool | None = None  # it falls as its labels rise. Until labels have shown that, each image decides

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

    def settled(self, sample: Callable[[int], Predictions], data: Dataset) -> Self:
        labels = self.read_labels(data, [], 0)[0]
        if labels is None:
            return self
        seen = sample(SAMPLE)
        votes = [_falls(*pair) for pair in self.pixels(seen, labels.values[: len(seen)]) if pair]
        return replace(self, is_disparity=bool(np.mean(votes) > 0.5)) if votes else self

    def as_depth(self, found: np.ndarray, depth: np.ndarray) -> np.ndarray:
        """In a label's unit."""
        if not (_falls(found, depth) if self.is_disparity is None else self.is_disparity):
            return fitted(found, depth)
        return np.asarray(1 / np.maximum(fitted(found, 1 / depth), 1 / depth.max()))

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
            1
            - np.array([self.error(self.as_depth(*pair), pair[1]) if pair else np.inf for pair in pairs])
            / self.tolerance
        )

    def picture(self, values: np.ndarray) -> np.ndarray:
        return false_colour((values[..., 0] - values.min()) / max(np.ptp(values), 1e-30))


def fitted(found: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """With the shift, and the scale from 0 up, that bring it nearest."""
    own, theirs = (each.astype(float) - each.mean(dtype=float) for each in (found, wanted))
    return np.asarray(own * max((own * theirs).sum() / max(np.square(own).sum(), 1e-60), 0) + wanted.mean(dtype=float))


def _falls(found: np.ndarray, depth: np.ndarray) -> bool:
    return bool(((found - found.mean()) * (depth - depth.mean())).sum(dtype=float) < 0)
