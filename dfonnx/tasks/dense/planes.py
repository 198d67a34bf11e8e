"""What the tasks share whose answer has numbers for every pixel."""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image, ImageOps

from dfonnx.data.dataset import Dataset
from dfonnx.data.formats.arrays import read_npy
from dfonnx.data.images.codecs import open_image
from dfonnx.data.images.pictures import false_colour
from dfonnx.data.labels.annotations import Annotations
from dfonnx.data.labels.matching import Labels
from dfonnx.errors import DataError, SettingsError, some
from dfonnx.geometry import Geometry, Transform
from dfonnx.runs.result import Answer
from dfonnx.tasks.abilities import Breakage, Drawn, Fuzzable, Labelled, Mutated, Selectable
from dfonnx.tasks.clues import Clues, Output
from dfonnx.tasks.predictions import Predictions, Values, as_rows, finite_rows
from dfonnx.tasks.segmentation.layouts import Layout, mask_layouts
from dfonnx.tasks.sketching import Sketch
from dfonnx.tasks.task import Task
from dfonnx.tasks.warping import warp


@dataclass(frozen=True, eq=False)
class Plane:
    values: np.ndarray  # [y, x, channel], on a grid of its own that covers the model's input
    frame: Transform  # from the source image to that input

    @property
    def matrix(self) -> np.ndarray:
        """From the source image to its grid."""
        return np.asarray(np.diag([*np.divide(self.values.shape[1::-1], self.frame.target), 1]) @ self.frame.matrix)

    def shown(self) -> np.ndarray:
        """[y, x]: where it shows the photo, and no padding or paint."""
        to_grid = np.diag([*np.divide(self.values.shape[1::-1], self.frame.target), 1])
        left, top, right, bottom = np.rint(self.frame.region() * np.tile(to_grid.diagonal()[:2], 2)).astype(int)
        inside = np.zeros(self.values.shape[:2], bool)
        inside[top:bottom, left:right] = True
        if self.frame.covered is not None:
            inside &= warp(self.frame.covered, to_grid, self.values.shape[1], len(inside), nearest=True) == 0
        return inside


@dataclass(frozen=True)
class Dense(Drawn, Labelled, Fuzzable, Selectable):
    """An answer is a `Plane`, and a label the path of a picture. A mutant's answer must move with the image."""

    operators: ClassVar[str] = "geometric"  # such a model may rightly answer a change of light
    options: ClassVar[tuple[str, ...]] = ("tolerance",)
    binding: ClassVar[tuple[str, ...]] = ("tolerance",)
    bulky: ClassVar[bool] = True
    by_position: ClassVar[bool] = True
    usual_tolerance: ClassVar[float]

    is_sparse: ClassVar[bool] = False  # a label has holes, which must not be blended with their neighbours

    layout: Layout
    tolerance: float

    @classmethod
    def parts(cls, clues: Clues, channels: Collection[int]) -> tuple[tuple[Output], Layout, float]:
        layouts = [each for each in mask_layouts(clues) if each.channels in channels]
        if not layouts:
            raise SettingsError(
                f"The {cls.kind} task needs an output with {some(channels)} channels in the input's proportions, not "
                f"{some(clues.useful)}. Set --output, or --task tensor."
            )
        if len(given := clues.settings.tolerance or [cls.usual_tolerance]) > 1:
            raise SettingsError(f"--tolerance: the {cls.kind} task has one. Give one value.")
        return (layouts[0].output,), layouts[0], given[0]

    @abstractmethod
    def read(self, path: Path) -> np.ndarray:
        """A label as [y, x, channel] in the units of an answer, with NaN where it is unknown."""

    @abstractmethod
    def error(self, found: np.ndarray, wanted: np.ndarray) -> float:
        """Between two sets of pixels, as [pixel, channel], in the units of the tolerance."""

    @abstractmethod
    def picture(self, values: np.ndarray) -> np.ndarray: ...

    def in_units(self, values: np.ndarray) -> np.ndarray:
        return values

    def settings(self) -> dict[str, Any]:
        return {"tolerance": (self.tolerance,)}

    def compares_with(self, other: Task) -> bool:
        return isinstance(other, Dense) and self.layout.channels == other.layout.channels

    def decode(self, outputs: Mapping[str, np.ndarray], geometry: Geometry) -> Values:
        planes = self.in_units(self.layout.planes(outputs[self.layout.output.name]).astype(np.float32))
        return Values(as_rows([Plane(each, geometry(row)) for row, each in enumerate(planes)]), finite_rows([planes]))

    def answers(self, predictions: Predictions) -> np.ndarray:
        return predictions.rows

    def facing(self, found: Plane, expected: Plane | Path) -> np.ndarray:
        """What is expected on the grid of `found`, with NaN where nothing is."""
        if isinstance(expected, Path):
            values = self.read(expected)
            move, exact = (
                found.matrix @ np.diag([*np.divide(found.frame.source, values.shape[1::-1]), 1]),
                self.is_sparse,
            )
        else:
            values = np.where(expected.shown()[..., None], expected.values, np.nan)
            move, exact = found.matrix @ np.linalg.inv(expected.matrix), False
        if values.shape != found.values.shape or not np.allclose(move, np.eye(3)):
            size = found.values.shape[1::-1]
            values = np.dstack([warp(each, move, *size, nearest=exact) for each in np.moveaxis(values, 2, 0)])
        return np.where(found.shown()[..., None], values, np.nan)

    def pixels(self, predictions: Predictions, expected: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray] | None]:
        """For each image, the pixels that both have. None where there are none, or the output is not finite."""
        for found, wanted, finite in zip(predictions.rows, expected, predictions.finite, strict=True):
            values = self.facing(found, wanted) if finite and wanted is not None else np.full((1, 1, 1), np.nan)
            known = np.isfinite(values).all(axis=2)
            yield (found.values[known], values[known]) if known.any() else None

    def margin(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        errors = [self.error(*pair) if pair else np.inf for pair in self.pixels(predictions, expected)]
        return 1 - np.array(errors) / self.tolerance

    def merits(self, predictions: Predictions, truth: np.ndarray) -> np.ndarray:
        return np.asarray(1 / (2 - self.margin(predictions, truth)))

    def plain(self, answer: Any) -> Answer:
        return None

    @classmethod
    def name(cls, answer: Answer, names: list[str]) -> str:
        return f"({cls.kind})"

    def gaps(self, mine: Predictions, other: Task, theirs: Predictions) -> np.ndarray:
        sums = np.zeros((2, 1))
        for pair in self.pixels(mine[theirs.finite], theirs.rows[theirs.finite]):
            sums[:, 0] += (
                [np.square(each, dtype=float).sum() for each in (pair[1], pair[0] - pair[1])] if pair else np.nan
            )
        return sums

    def is_flat(self, predictions: Predictions) -> bool:
        first = predictions.rows[0].values
        return all(np.abs(each.values - first).max() <= 1e-3 * np.abs(first).max() for each in predictions.rows)

    def error_counts(self, predictions: Predictions, expected: np.ndarray) -> Counter[tuple[int, str]]:
        return Counter()

    def read_labels(self, data: Dataset, names: list[str], offset: int) -> tuple[Labels | None, list[str]]:
        files = data.labels.masks if isinstance(data.labels, Annotations) else None
        paths = [each if isinstance(each, Path) else None for each in files or ()]
        return Labels(as_rows(paths), np.array([each is not None for each in paths])) if any(paths) else None, names

    def draw(self, pixels: np.ndarray, prediction: Any, names: list[str]) -> np.ndarray:
        return self.picture(np.nan_to_num(prediction.values))

    def sketch(self, prediction: Any, answer: Any, names: list[str]) -> Sketch:
        values = self.read(answer) if isinstance(answer, Path) else answer.values
        return Sketch("", picture=self.picture(np.nan_to_num(values)))

    def difference(self, found: Plane, expected: Plane) -> np.ndarray:
        """As a picture, which is brightest where it is the tolerance or more."""
        gap = np.nan_to_num(np.abs(found.values - self.facing(found, expected)).max(axis=2))
        return false_colour(gap / (self.tolerance * max(np.ptp(np.nan_to_num(expected.values)), 1e-12)))

    def breakage(self, failure: Mutated, names: list[str]) -> Breakage:
        found, kind = failure.predictions.rows[0], "beyond the tolerance" if failure.predictions.finite[0] else "NaN"
        after = np.hstack([self.draw(failure.mutant, found, names), self.difference(found, failure.expected)])
        return Breakage(None, None, None, kind, pictures=(self.draw(failure.source, failure.clean, names), after))


def read_picture(path: Path) -> np.ndarray:
    """[y, x, channel], in the file's own type."""
    if path.suffix == ".npy":
        return np.atleast_3d(np.squeeze(read_npy(path)))
    try:
        with open_image(path) as image:
            upright = ImageOps.exif_transpose(image)
            is_grey = upright.mode[0] in "LIF" and upright.mode != "LA"
            return np.atleast_3d(np.asarray(upright if is_grey else upright.convert("RGB")))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as cause:
        raise DataError(f"The label {path} cannot be read: {cause}. Save it again as PNG.") from None
