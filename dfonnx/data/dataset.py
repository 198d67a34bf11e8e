"""A data set before its images are decoded or its labels matched to a model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from dfonnx.data.images.depth import Scale
from dfonnx.data.images.reader import Items
from dfonnx.data.labels.annotations import Annotations
from dfonnx.geometry import Fitted

# Numbers with NaN, or text with None, where there is no label. Empty text: someone looked, and gave no class.
RawLabels = np.ndarray | list[str | None]


class Files(list[Any]):
    """Some of a data set's images, each a file, its bytes or uint8 pixels.

    They carry the data set's scale, so that a worker needs nothing else to decode them.
    """

    def __init__(self, sources: Iterable[Path | bytes | np.ndarray], scale: Scale) -> None:
        super().__init__(sources)
        self.scale = scale


# What `Dataset.take` gives and `decode` reads. It can be pickled, and holds nothing of the user's.
Part = np.ndarray | Fitted | Files
Sources = np.ndarray | Fitted | list[Path] | list[bytes] | Items  # an array is [input, height, width, channel]


@dataclass(frozen=True, eq=False)
class Images:
    name: str
    images: Sources
    ids: list[str] | None = None  # None: the row number is the id
    rows: np.ndarray | None = None  # after --sample: each input's row number in the whole data
    scale: Scale = Scale()
    files: Sequence[Path] = ()  # all that was read, with the data's own path last

    def __len__(self) -> int:
        return len(self.images)

    def id(self, index: int) -> str:
        if self.ids is not None:
            return self.ids[index]
        return str(index if self.rows is None else self.rows[index])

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


@dataclass(frozen=True, eq=False, kw_only=True)
class Labelling:
    """Labels as their files give them, with an entry for each image."""

    labels: RawLabels | Annotations | None = None
    label_source: str = ""
    folders: list[str] = field(default_factory=list)  # the class folders, if the labels are their names
    class_names: list[str] = field(default_factory=list)
    label_names: list[str] = field(default_factory=list)  # what the label columns, or numbers from 0, stand for
    audit: np.ndarray | None = None  # for the labels of a selection: which inputs were drawn at random
    final_labels: bool = False  # they are output indices already, as those of saved failures are
    missing: Sequence[str] = ()  # what the labels name, and the data has no image for
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)  # what else its table says of each image
    class_map: Any = None  # --class-map: from the labels' class names to the model's


@dataclass(frozen=True, eq=False)
class Dataset(Images, Labelling):
    warnings: Sequence[str] = ()
    uncut: Dataset | None = None  # the same before --limit or --sample left inputs out, as far as it was read

    @property
    def whole(self) -> Dataset:
        """For what should not depend on --limit or --sample, such as the meaning of the labels."""
        return self if self.uncut is None else self.uncut


def _located(source: Path | bytes) -> Path | bytes:
    """A worker may have another working directory."""
    return source if isinstance(source, bytes) else source.absolute()
