"""The keypoints of one subject in a crop, from heat maps or from coordinates."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from PIL import Image
from scipy.special import logit

from dfonnx.data.dataset import Dataset
from dfonnx.data.labels.annotations import Annotations, Objects
from dfonnx.data.labels.matching import Labels
from dfonnx.errors import DataError, SettingsError, some
from dfonnx.geometry import Geometry
from dfonnx.runs.result import Answer
from dfonnx.tasks.abilities import Breakage, Drawn, Fuzzable, Labelled, Mutated, Selectable
from dfonnx.tasks.clues import Clues
from dfonnx.tasks.detection.boxes import KEYPOINTS, Boxes, areas, facing, from_plain, to_plain
from dfonnx.tasks.detection.drawing import SMALLEST_SIDE, draw_skeleton, strokes_of
from dfonnx.tasks.predictions import Predictions, Values, as_rows, finite_rows
from dfonnx.tasks.segmentation.layouts import Layout
from dfonnx.tasks.sketching import Sketch
from dfonnx.tasks.task import Task

FEWEST = 4  # points, for a guess
TOLERANCE = 0.05  # of the subject's size
OFFSET_GAIN = 16  # OpenSeeFace's offsets are the sigmoid of so many times a share of the input


@dataclass(frozen=True)
class Keypoints(Drawn, Labelled, Fuzzable, Selectable):
    """An answer is a `Boxes` with one object, whose box is the photo. A label is an `Objects`."""

    kind: ClassVar[str] = "keypoints"
    looks: ClassVar[str] = "holds heat maps, or rows of coordinates"
    operators: ClassVar[str] = "basic"
    options: ClassVar[tuple[str, ...]] = ("tolerance",)
    binding: ClassVar[tuple[str, ...]] = ("tolerance",)
    leading: ClassVar[str] = "keypoint_error"
    agrees_by: ClassVar[str] = "same_points"
    by_position: ClassVar[bool] = True
    relative: ClassVar[bool] = False
    sound_agreement: ClassVar[float] = 0.9
    usual_limits: ClassVar = {"agreement": (0.85, sound_agreement), "worst_point": (0.5, 0.6)}

    form: str  # heat, offsets (heat maps, then offsets in y and in x), bins (along x and along y), shares or pixels
    count: int
    layout: Layout | None
    y_first: bool
    tolerance: float

    @classmethod
    def guess(cls, clues: Clues) -> str | None:
        form, count, _ = _form(clues)
        if count < FEWEST or clues.settings.classes or clues.useful[0].is_vector:
            return None
        words = (
            f"The output {clues.useful[0]} is taken as keypoints by its shape alone. Set --task keypoints or tensor."
        )
        return words if form in ("shares", "pixels") else ""

    @classmethod
    def build(cls, clues: Clues) -> Self:
        form, count, layout = _form(clues, is_named=True)
        if not count:
            raise SettingsError(
                f"The keypoints task needs heat maps, or two or three numbers a point, not {some(clues.useful)}. Set "
                "--output. A detector's objects carry their keypoints within --task detection."
            )
        outputs = tuple(clues.useful[: 2 if form == "bins" else 1])
        is_movenet = form == "shares" and outputs[0].shape == (1, 17, 3)
        return cls(outputs, form, count, layout, is_movenet, (clues.settings.tolerance or [TOLERANCE])[0])

    def settings(self) -> dict[str, Any]:
        return {"tolerance": (self.tolerance,)}

    def compares_with(self, other: Task) -> bool:
        return isinstance(other, Keypoints) and self.count == other.count

    def decode(self, outputs: Mapping[str, np.ndarray], geometry: Geometry) -> Values:
        rows, arrays = [], [np.nan_to_num(outputs[each.name].astype(np.float32)) for each in self.outputs]
        for row, own in enumerate(zip(*arrays, strict=True)):
            frame = geometry(row)
            subject = Boxes.found(frame.region()[None], np.ones(1), np.zeros(1, int), frame)
            rows.append(replace(subject, keypoints=self._points(own, np.array(frame.target))[None]))
        return Values(as_rows(rows), finite_rows(outputs.values()))

    def _points(self, outputs: Sequence[np.ndarray], size: np.ndarray) -> np.ndarray:
        """Rows of x and y in the input's pixels, and a confidence."""
        if self.form == "bins":
            axes = [each.reshape(self.count, -1) for each in outputs]
            shares = np.column_stack([each.argmax(axis=1) / each.shape[1] for each in axes])
            return np.column_stack([shares * size, np.minimum(*(each.max(axis=1) for each in axes))])
        if self.layout is None:
            rows = outputs[0].reshape(self.count, -1)
            places = rows[:, [1, 0] if self.y_first else [0, 1]] * (size if self.form == "shares" else 1)
            return np.column_stack([places, rows[:, 2] if self.y_first else np.ones(self.count)])
        maps, each = np.moveaxis(self.layout.planes(outputs[0])[0], 2, 0), np.arange(self.count)
        y, x = np.divmod(maps[: self.count].reshape(self.count, -1).argmax(axis=1), maps.shape[2])
        cells, sides = np.column_stack([x, y]), np.array(maps.shape[:0:-1])
        if self.form == "offsets":
            offsets = np.column_stack([maps[each + part * self.count, y, x] for part in (2, 1)]).astype(float)
            places = (size - 1) * (cells / (sides - 1) + logit(offsets.clip(1e-7, 1 - 1e-7)) / OFFSET_GAIN)
        else:  # a quarter of a cell towards the higher neighbour
            padded = np.pad(maps, [(0, 0), (1, 1), (1, 1)], "edge")
            slopes = [
                padded[each, y + 1, x + 2] - padded[each, y + 1, x],
                padded[each, y + 2, x + 1] - padded[each, y, x + 1],
            ]
            places = (cells + 0.5 + np.sign(slopes).T / 4) * size / sides
        return np.column_stack([places, maps[each, y, x]])

    def answers(self, predictions: Predictions) -> np.ndarray:
        return predictions.rows

    def distances(self, predictions: Predictions, expected: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each image: each point's distance over the subject's size, and its share of the weight."""
        for own, wanted, finite in zip(predictions.rows, expected, predictions.finite, strict=True):
            found, truth = facing(own, wanted)
            if truth.keypoints is None or found.keypoints is None:
                yield np.zeros(1), np.zeros(1)
                continue
            # In the photo's pixels, because a stretch would favour one axis.
            found, truth = found.in_source(), truth.in_source()
            assert found.keypoints is not None and truth.keypoints is not None
            gaps = np.linalg.norm(found.keypoints[0, :, :2] - truth.keypoints[0, :, :2], axis=1)
            weights, size = truth.keypoints[0, :, 2].clip(0, 1), np.sqrt(max(areas(truth.boxes)[0], 1e-9))
            yield gaps / size if finite else np.ones(len(gaps)), weights / max(weights.sum(), 1e-30)

    def margin(self, predictions: Predictions, expected: np.ndarray) -> np.ndarray:
        errors = np.array([gaps @ weights for gaps, weights in self.distances(predictions, expected)])
        return np.where(predictions.finite, 1 - errors / self.tolerance, -np.inf)

    def merits(self, predictions: Predictions, truth: np.ndarray) -> np.ndarray:
        return np.asarray(1 / (2 - self.margin(predictions, truth)))

    def plain(self, answer: Any) -> Answer:
        if isinstance(answer, Objects):
            width, height = map(round, answer.size or (1, 1))
            return to_plain(Boxes.labelled(answer, width, height, KEYPOINTS))
        return to_plain(answer.in_source())

    def revive(self, answers: Sequence[Answer]) -> np.ndarray:
        return as_rows([from_plain(answer) for answer in answers])

    @classmethod
    def name(cls, answer: Answer, names: list[str]) -> str:
        return f"{len(answer[KEYPOINTS][0])} keypoints" if isinstance(answer, dict) and answer.get(KEYPOINTS) else "NaN"

    def gaps(self, mine: Predictions, other: Task, theirs: Predictions) -> np.ndarray:
        pairs = self.distances(mine[theirs.finite], theirs.rows[theirs.finite])
        noise = sum(float(np.square(gaps.clip(max=4 * self.tolerance)) @ weights) for gaps, weights in pairs)
        return np.array([[theirs.finite.sum() / 10], [noise if mine.finite[theirs.finite].all() else np.nan]])

    def is_flat(self, predictions: Predictions) -> bool:
        return all(np.allclose(each.keypoints, predictions.rows[0].keypoints, atol=1e-3) for each in predictions.rows)

    def error_counts(self, predictions: Predictions, expected: np.ndarray) -> Counter[tuple[int, str]]:
        return Counter()

    def read_labels(self, data: Dataset, names: list[str], offset: int) -> tuple[Labels | None, list[str]]:
        if not (isinstance(data.labels, Annotations) and (objects := data.labels.objects)):
            return None, names
        details = [each for label in objects if label for each in label.details]
        for each in details:
            if each.flaw:
                raise DataError(each.flaw)
        known = np.array(
            [bool(label and len(label.details) == 1 and any(label.details[0].keypoints[2::3])) for label in objects]
        )
        warning = (
            f"{(~known).sum():,} images of {data.name} have not exactly one subject with keypoints, and are unlabelled."
            * (not known.all())
        )
        if (counts := {len(each.keypoints) // 3 for each in details} - {0}) != {self.count}:
            known[:], warning = (
                False,
                f"The labels have {some(counts) or 'no'} keypoints and the model {self.count}, so they are not read.",
            )
        return Labels(
            as_rows([label if fits else None for label, fits in zip(objects, known, strict=True)]),
            known,
            warning=warning,
        ), names

    def draw(self, pixels: np.ndarray, prediction: Any, names: list[str]) -> np.ndarray:
        image, zoom = (
            Image.fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3))),
            SMALLEST_SIDE / max(pixels.shape),
        )
        image = image.resize((max(1, round(image.width * zoom)), max(1, round(image.height * zoom))))
        draw_skeleton(image, prediction.keypoints[0] * (zoom, zoom, 1))
        return np.asarray(image)

    def sketch(self, prediction: Any, answer: Any, names: list[str]) -> Sketch:
        return Sketch("", strokes_of(facing(prediction, answer)[1].in_source()[:1], prediction.frame.source, None))

    def breakage(self, failure: Mutated, names: list[str]) -> Breakage:
        found, truth = facing(failure.predictions.rows[0], failure.expected)
        pictures = self.draw(failure.source, failure.clean, names), self.draw(failure.mutant, found, names)
        kind = "keypoints moved" if failure.predictions.finite[0] else "NaN"
        return Breakage(to_plain(truth), to_plain(found), to_plain(failure.clean), kind, pictures=pictures)


def _form(clues: Clues, *, is_named: bool = False) -> tuple[str, int, Layout | None]:
    """How the outputs hold keypoints, and how many. None, unless the values look like it or the task `is_named`."""
    useful, (height, width) = clues.useful, clues.size
    output = useful[0]
    if any(each.ragged or not each.floating for each in useful):
        return "", 0, None
    sides = [tuple(side for side in each.shape if side > 1) for each in useful]
    if len(sides) == 2 and sides == [(*sides[0][:1], 2 * side) for side in (width, height)]:
        return "bins", sides[0][0], None
    if len(useful) > 1:
        return "", 0, None
    values = np.nan_to_num(clues.values(output))
    if len(sides[0]) == 3 and (layout := Layout.of(output, clues)):
        planes, third = layout.planes(values), layout.channels // 3
        is_small = 2 * layout.height <= height and not layout.sums_to_one(clues)
        if layout.channels % 3 == 0 and _are_heat(planes[..., :third]) and 0.2 < np.median(planes[..., third:]) < 0.8:
            return "offsets", third, layout
        return ("heat", layout.channels, layout) if is_named or (is_small and _are_heat(planes)) else ("", 0, None)
    numbers = sides[0][1] if len(sides[0]) == 2 else 2 if output.size % 2 == 0 else 0
    if len(sides[0]) > 2 or numbers not in (2, 3):
        return "", 0, None
    places = values.reshape(-1, numbers)[:, :2]
    form, side = ("shares", 1) if places.max() <= 2 else ("pixels", max(clues.size))
    return (
        form,
        output.size // numbers * bool(is_named or (places.min() > -side / 4 and places.max() < 1.25 * side)),
        None,
    )


def _are_heat(planes: np.ndarray) -> bool:
    return bool(planes.size and np.median(np.abs(planes)) < 0.05 and -0.3 < planes.min() < planes.max() < 1.5)
