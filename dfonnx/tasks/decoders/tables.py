"""The one table of candidates that every YOLO gives, and what its columns look like."""

from dataclasses import dataclass

import numpy as np

from dfonnx.tasks.clues import Clues, Output
from dfonnx.tasks.decoders import checking, grids
from dfonnx.tasks.decoders.ultralytics import Extra

QUIET = 0.02  # most candidates are background, where a class's own score stays under this
ANCHORS_PER_CELL = 3
LONGEST_FINAL_ROW = 7


@dataclass(frozen=True, eq=False)
class Table:
    """One way to read an output: four numbers of a box, then scores."""

    output: Output
    transposed: bool  # a candidate is a column
    count: int  # candidates in an image
    boxes: np.ndarray
    scores: np.ndarray
    size: tuple[int, int]
    extra: Extra

    @property
    def anchor_free(self) -> bool:
        return bool(grids.find_strides(self.size, self.count))

    @property
    def anchored(self) -> bool:
        return bool(grids.find_strides(self.size, self.count, ANCHORS_PER_CELL))

    @property
    def on_grid(self) -> bool:
        return self.anchor_free or self.anchored

    @property
    def is_decoded(self) -> bool:
        """Whether it holds centres and sizes in pixels, and then scores."""
        side = max(self.size)
        centres, sizes = self.boxes[:, :2], self.boxes[:, 2:]
        in_view = centres.min() >= -side and centres.max() <= 2 * side
        in_pixels = self.boxes.max() > max(min(self.size) / 4, checking.NORMALISED_REACH)
        has_sizes = sizes.min() >= 0 and sizes.max() > 0
        return bool(in_view and in_pixels and has_sizes and checking.are_scores(self.scores) and not self._is_final)

    @property
    def may_end_in_angle(self) -> bool:
        """An oriented box's angle can lie between 0 and 1, but it does not fall to 0 on the background."""
        typical = np.median(self.scores, axis=0)
        return bool(len(typical) > 1 and typical[-1] > QUIET and typical[:-1].max() < QUIET)

    @property
    def _is_final(self) -> bool:
        """Whether these may be rows of corners, score and class, from a model that has chosen its boxes."""
        if self.on_grid or self.transposed or self.scores.shape[1] != 2:
            return False
        return checking.are_corners(self.boxes) and checking.are_whole(self.scores[:, 1])


def tables(clues: Clues, least_scores: int) -> list[Table]:
    """The ways to read the model's only matrix, the likeliest first."""
    matrices = [each for each in clues.useful if len(each.shape) == 2 and each.floating and not each.ragged]
    if len(matrices) != 1 or clues.metadata.get("task") == "classify":
        return []
    output, found = matrices[0], []
    for transposed in (False, True):
        count, width = output.shape[::-1] if transposed else output.shape
        extra = Extra.of(clues, width)
        if width - extra.columns < 4 + least_scores:
            continue
        # Read sideways, a few finished boxes over rows of padding would pass for candidates with scores of 0.
        if transposed and count - extra.columns in range(4, LONGEST_FINAL_ROW + 1) and count < width:
            continue
        images = [sample.T if transposed else sample for sample in clues.samples[output.name]]
        rows = np.concatenate(images).astype(np.float32)
        found.append(
            Table(output, transposed, count, rows[:, :4], rows[:, 4 : width - extra.columns], clues.size, extra)
        )
    found.sort(key=lambda table: (table.is_decoded, table.on_grid, table.count), reverse=True)
    return found


def has_objectness(table: Table, names: tuple[str, ...]) -> bool | None:
    """Whether the first score is an objectness. None where that cannot be told."""
    columns = table.scores.shape[1]
    if columns == 1 or len(names) == columns:
        return False
    if table.anchored:
        return True
    if table.transposed:
        return False
    if len(names) == columns - 1:
        return True
    # Under an objectness, a class's score is never trained on the background, and an object raises both.
    confident = table.scores > checking.CONFIDENT
    first, other = confident[:, 0], np.asarray(confident[:, 1:].any(axis=1))
    is_quiet = np.median(table.scores.max(axis=1)) < QUIET
    if is_quiet and not (first & other).any() and (table.anchor_free or confident.any()):
        return False
    if first.any() and other[first].all() and not table.anchor_free:
        return True
    return None
