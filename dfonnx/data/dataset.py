"""A data set before its images are decoded or its labels matched to a model."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

# Pixels as [input, height, width, channel], or files, or their bytes. A part of it is cheap to send to a worker.
Images = np.ndarray | list[Path] | list[bytes]
# Numbers with NaN, or text with None, where there is no label.
RawLabels = np.ndarray | list[str | None]


@dataclass(frozen=True)
class Scale:
    """The value that stands for white, in files of more than 8 bits."""

    white_16: int = 65535
    open_white: int | None = None  # for floats, 32-bit integers and PGM, whose type does not say it


class Files(list[Any]):
    """Some of a data set's files. They carry its scale, so that a worker needs nothing else to decode them."""

    def __init__(self, sources: Iterable[Path | bytes], scale: Scale) -> None:
        super().__init__(sources)
        self.scale = scale


@dataclass
class Dataset:
    name: str
    images: Images
    ids: list[str] | None = None  # None: the row number is the id
    labels: RawLabels | None = None
    label_source: str = ""
    folders: list[str] = field(default_factory=list)  # the class folders, if the labels are their names
    class_names: list[str] = field(default_factory=list)
    label_names: list[str] = field(default_factory=list)  # what the label columns, or numbers from 0, stand for
    rows: np.ndarray | None = None  # after --sample: each input's row number in the whole data
    scale: Scale = Scale()
    audit: np.ndarray | None = None  # for labels from selected.csv: which inputs were drawn at random
    final_labels: bool = False  # they are output indices already, as those of saved failures are
    missing: list[str] = field(default_factory=list)  # what the label table names, and the data has no image for
    uncut_labels: int = 0  # where --limit or --sample left inputs out: how many different labels there were before
    files: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    skipped: dict[int, str] = field(default_factory=dict)  # why each unreadable image was, once it has been tried

    def __len__(self) -> int:
        return len(self.images)

    def id(self, index: int) -> str:
        if self.ids is not None:
            return self.ids[index]
        return str(index if self.rows is None else self.rows[index])

    def take(self, indices: np.ndarray) -> Images:
        if isinstance(self.images, np.ndarray):
            return np.asarray(self.images[indices])
        return Files((self.images[index] for index in indices), self.scale)
