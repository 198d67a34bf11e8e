"""Masks as a model's class indices, read from their files when they are needed."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dfonnx.data.dataset import Dataset
from dfonnx.data.formats.masks import VOID, read_values
from dfonnx.data.labels.annotations import Annotations
from dfonnx.data.labels.brush import Painting
from dfonnx.data.labels.matching import Labels, find_names
from dfonnx.errors import DataError, some, suggest

IGNORE = -1
_SURVEYED = 64


@dataclass(frozen=True)
class MaskFile:
    path: Path
    class_count: int
    offset: int
    binary: bool  # 255 is the foreground

    def read(self) -> np.ndarray:
        """int16 [height, width] of class indices, with -1 where a pixel is not judged."""
        values = read_values(self.path)
        if self.binary:
            if (others := values[(values != 0) & (values != VOID)]).size:
                raise DataError(
                    f"The mask {self.path} holds the value {others[0]}, but the others hold only 0 and 255. "
                    "Save all masks in one way."
                )
            return (values == VOID).astype(np.int16)
        # Only a model with that many classes can have a class 255.
        ignored = values == (VOID if self.class_count + min(-self.offset, 0) <= VOID else 65535)
        indices = values + self.offset
        outside = ~ignored & ((indices < 0) | (indices >= self.class_count))
        if outside.any():
            shifted = f" and --label-offset is {self.offset}" if self.offset else ""
            raise DataError(
                f"The mask {self.path} holds the values {some(np.unique(values[outside]))}{shifted}, but the model "
                f"has the classes 0 to {self.class_count - 1}. Save class indices with 255 for pixels to ignore, "
                "or set --label-offset."
            )
        return np.where(ignored, IGNORE, indices).astype(np.int16)


@dataclass(frozen=True)
class PaintedMask:
    painting: Painting
    indices: dict[str, int]
    unpainted: int

    def read(self) -> np.ndarray:
        width, height = map(int, self.painting.size or (1, 1))
        classes = np.full((height, width), self.unpainted, np.int16)
        for name, packed in self.painting.strokes:
            classes[self.painting.region(packed)] = self.indices[name]
        return classes


def mask_labels(
    data: Dataset, class_count: int, offset: int, names: Sequence[str] = (), background: int | None = 0
) -> Labels | None:
    """A `MaskFile` or `PaintedMask` for each image that has a mask. What no brush has painted is the `background`."""
    annotations = data.labels
    if not isinstance(annotations, Annotations) or annotations.masks is None:
        return None
    black_and_white = _are_black_and_white(annotations.all_masks)
    if black_and_white and 2 < class_count <= VOID:
        raise DataError(
            f"The masks of {data.label_source} hold only 0 and 255, but the model has {class_count} classes, so it is "
            "unknown which of them 255 marks. Save that class's index in its place."
        )
    binary = black_and_white and class_count == 2
    values = np.empty(len(data), object)
    words = sorted({name for each in annotations.masks if isinstance(each, Painting) for name, _ in each.strokes})
    indices = _painted_classes(data, words, list(names), class_count, offset)
    for index, mask in enumerate(annotations.masks):
        if isinstance(mask, Painting):
            values[index] = PaintedMask(mask, indices, IGNORE if background is None else background)
        elif mask:
            values[index] = MaskFile(mask, class_count, offset, binary)
    return Labels(values, np.array([path is not None for path in annotations.masks]))


def _painted_classes(data: Dataset, words: list[str], names: list[str], count: int, offset: int) -> dict[str, int]:
    indices = {}
    for word, places in find_names(words, names).items():
        places = places or ({int(word) + offset} if word.isdecimal() else set())
        if len(places) != 1 or not 0 <= min(places) < count:
            remedy = suggest(word, names) if names else "List the model's classes in order with --classes FILE."
            raise DataError(f"{data.label_source} has regions of '{word}', which is no class of the model. {remedy}")
        indices[word] = min(places)
    return indices


def _are_black_and_white(paths: Sequence[Path]) -> bool:
    step = -(-len(paths) // _SURVEYED)
    # Empty masks say nothing, so the next sample is read if one has no others.
    for start in range(step):
        has_white = False
        for path in paths[start::step]:
            values = read_values(path)
            if ((values != 0) & (values != VOID)).any():
                return False
            has_white = has_white or bool(values.any())
        if has_white:
            return True
    return False
