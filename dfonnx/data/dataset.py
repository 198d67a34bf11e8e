"""A data set before its images are decoded or its labels matched to a model."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dfonnx.data.annotations import Annotations
from dfonnx.geometry import Fitted

if TYPE_CHECKING:
    from dfonnx.data.reader import Items

# Numbers with NaN, or text with None, where there is no label. Empty text: someone looked, and gave no class.
RawLabels = np.ndarray | list[str | None]


@dataclass(frozen=True)
class Scale:
    """The value that stands for white, in files of more than 8 bits."""

    white_16: int = 65535
    open_white: int | None = None  # for floats, 32-bit integers and PGM, whose type does not say it


class Files(list[Any]):
    """Some of a data set's images, each a file, its bytes or uint8 pixels.

    They carry the data set's scale, so that a worker needs nothing else to decode them.
    """

    def __init__(self, sources: Iterable[Path | bytes | np.ndarray], scale: Scale) -> None:
        super().__init__(sources)
        self.scale = scale


# What `Dataset.take` gives and `decode` reads. It can be pickled, and holds nothing of the user's.
Part = np.ndarray | Fitted | Files


@dataclass(eq=False)
class Dataset:
    name: str
    images: np.ndarray | Fitted | list[Path] | list[bytes] | Items  # an array is [input, height, width, channel]
    ids: list[str] | None = None  # None: the row number is the id
    labels: RawLabels | Annotations | None = None
    label_source: str = ""
    folders: list[str] = field(default_factory=list)  # the class folders, if the labels are their names
    class_names: list[str] = field(default_factory=list)
    label_names: list[str] = field(default_factory=list)  # what the label columns, or numbers from 0, stand for
    rows: np.ndarray | None = None  # after --sample: each input's row number in the whole data
    scale: Scale = Scale()
    audit: np.ndarray | None = None  # for the labels of a selection: which inputs were drawn at random
    final_labels: bool = False  # they are output indices already, as those of saved failures are
    missing: list[str] = field(default_factory=list)  # what the label table names, and the data has no image for
    uncut_labels: int = 0  # where --limit or --sample left inputs out: how many different labels there were before
    uncut: Dataset | None = None  # the same before they did, as far as it was read
    class_map: Any = None  # --class-map: from the labels' class names to the model's
    unmatched: list[str] = field(default_factory=list)  # the labels' class names that the model has no class for
    files: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.images)

    def warn(self, warning: str) -> None:
        """Once, because labels may be matched to a model many times."""
        if warning not in self.warnings:
            self.warnings.append(warning)

    def id(self, index: int) -> str:
        if self.ids is not None:
            return self.ids[index]
        return str(index if self.rows is None else self.rows[index])

    @property
    def whole(self) -> Dataset:
        """For what should not depend on --limit or --sample, such as the meaning of the labels."""
        return self if self.uncut is None else self.uncut

    @property
    def shape(self) -> tuple[int, ...]:
        """The height, width and channels of all the images if they are an array, and otherwise nothing."""
        return self.images.shape[1:] if isinstance(self.images, np.ndarray) else ()

    @property
    def most_at_once(self) -> int | None:
        """How many inputs a part should hold at most. It falls when larger images turn up."""
        if isinstance(self.images, np.ndarray | Fitted | list):
            return None
        return self.images.reader.most_at_once

    def take(self, indices: np.ndarray) -> Part:
        """These inputs, for any thread or worker to decode. A user's data set is read here, in the caller's thread."""
        images = self.images
        if isinstance(images, np.ndarray):
            return np.asarray(images[indices])
        if isinstance(images, Fitted):
            return images[indices]
        if isinstance(images, list):
            return Files((_located(images[index]) for index in indices), self.scale)
        return Files((images.read(index) for index in indices), self.scale)


def _located(source: Path | bytes) -> Path | bytes:
    """A worker may have another working directory."""
    return source if isinstance(source, bytes) else source.absolute()
