"""A data set before its images are decoded or its labels matched to a model."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

# Pixels as [input, height, width, channel], or files, or their bytes. A part of it is cheap to send to a worker.
Images = np.ndarray | list[Path] | list[bytes]
# Numbers with NaN, or text with None, where there is no label.
RawLabels = np.ndarray | list[str | None]


@dataclass
class Dataset:
    name: str
    images: Images
    ids: list[str] | None = None  # None: the index is the id
    labels: RawLabels | None = None
    label_source: str = ""
    folders: list[str] = field(default_factory=list)  # the class folders, if the labels are their names
    class_names: list[str] = field(default_factory=list)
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
        return str(index) if self.ids is None else self.ids[index]

    def take(self, indices: np.ndarray) -> Images:
        if isinstance(self.images, np.ndarray):
            return np.asarray(self.images[indices])
        return [self.images[index] for index in indices]  # type: ignore[return-value]
