"""Labels that have a place in the image: boxes and masks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from dfonnx.data.labels.brush import Painting


@dataclass(frozen=True)
class Outline:
    """An object's shape: polygons, each as x, y, x, y and so on, or else COCO's run lengths."""

    polygons: tuple[tuple[float, ...], ...] = ()
    runs: str | tuple[int, ...] = ()
    size: tuple[int, int] = (0, 0)  # the height and width that the runs cover


@dataclass(frozen=True)
class Details:
    """What a label says of an object beyond its box. Only a model that gives the same reads it."""

    keypoints: tuple[float, ...] = ()  # x, y and visibility of each. Visibility 0 means that it is not labelled
    outline: Outline | None = None
    area: float | None = None
    flaw: str = ""  # why they could not be read, with the file, the line and the remedy


@dataclass(frozen=True, eq=False)
class Objects:
    """The labelled objects of one image, which may be none. Each array has a row for each object."""

    boxes: np.ndarray  # float64 left, top, right, bottom
    classes: np.ndarray
    crowd: np.ndarray  # a group in one box: it need not be found, and any box inside it is excused
    difficult: np.ndarray  # it need not be found, and a box on it is excused
    size: tuple[float, float] | None  # the width and height that the boxes refer to, or None for the image's own
    details: Sequence[Details] = field(default=(), kw_only=True)  # none, or one for each object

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
    details: Details = Details()


def as_objects(boxes: Sequence[Box], size: tuple[float, float] | None) -> Objects:
    return Objects(
        np.array([box.corners for box in boxes], np.float64).reshape(-1, 4),
        np.array([box.index for box in boxes], np.int64),
        np.array([box.crowd for box in boxes], bool),
        np.array([box.difficult for box in boxes], bool),
        size,
        details=[box.details for box in boxes] if any(box.details != Details() for box in boxes) else (),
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
