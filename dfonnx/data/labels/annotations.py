"""Labels that have a place in the image: boxes and masks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dfonnx.data.labels.brush import Painting


@dataclass(frozen=True, eq=False)
class Objects:
    """The labelled objects of one image, which may be none. Each array has a row for each object."""

    boxes: np.ndarray  # float64 left, top, right, bottom
    classes: np.ndarray
    crowd: np.ndarray  # a group in one box: it need not be found, and any box inside it is excused
    difficult: np.ndarray  # it need not be found, and a box on it is excused
    size: tuple[float, float] | None  # the width and height that the boxes refer to, or None for the image's own

    def in_pixels(self, width: int, height: int) -> np.ndarray:
        across, down = (1, 1) if self.size is None else (width / self.size[0], height / self.size[1])
        return self.boxes * (across, down, across, down)


@dataclass(frozen=True)
class Box:
    """One object, as a reader finds it."""

    corners: tuple[float, ...]  # left, top, right, bottom
    index: int
    crowd: bool = False
    difficult: bool = False


def as_objects(boxes: Sequence[Box], size: tuple[float, float] | None) -> Objects:
    return Objects(
        np.array([box.corners for box in boxes], np.float64).reshape(-1, 4),
        np.array([box.index for box in boxes], np.int64),
        np.array([box.crowd for box in boxes], bool),
        np.array([box.difficult for box in boxes], bool),
        size,
    )


@dataclass(frozen=True, eq=False)
class Annotations:
    """A data set's boxes, masks or both, before they meet a model. An unlabelled image has None."""

    objects: Sequence[Objects | None] | None = None
    names: Sequence[str] = ()  # what the objects' classes stand for; none: they are the model's indices
    masks: Sequence[Path | Painting | None] | None = None
    all_masks: Sequence[Path] = ()  # before any cut, so that a mask means the same in every sample
    tags: list[str | None] | None = None  # each image's classes as a table has them, where a tool recorded those too
    listed: bool = True  # `names` are all of the labels' classes in their order, and not just those that occur

    @property
    def kind(self) -> str:
        held = {"boxes": self.objects, "masks": self.masks}
        return " and ".join(kind for kind, labels in held.items() if labels is not None)

    def take(self, indices: np.ndarray) -> Annotations:
        objects = None if self.objects is None else [self.objects[index] for index in indices]
        masks = None if self.masks is None else [self.masks[index] for index in indices]
        tags = None if self.tags is None else [self.tags[index] for index in indices]
        return replace(self, objects=objects, masks=masks, tags=tags)
