"""A data set while its readers fill it in. Nothing changes it once it is `finished`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from dfonnx.data.dataset import Dataset, RawLabels, Sources
from dfonnx.data.images.depth import Scale
from dfonnx.data.labels.annotations import Annotations


@dataclass(eq=False)
class Draft:
    """`Images` and `Labelling` say what the fields mean."""

    name: str
    images: Sources
    ids: list[str] | None = None
    scale: Scale = Scale()
    labels: RawLabels | Annotations | None = None
    label_source: str = ""
    folders: list[str] = field(default_factory=list)
    class_names: list[str] = field(default_factory=list)
    label_names: list[str] = field(default_factory=list)
    audit: np.ndarray | None = None
    final_labels: bool = False
    missing: list[str] = field(default_factory=list)
    columns: dict[str, list[str]] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.images)

    def id(self, index: int) -> str:
        return str(index) if self.ids is None else self.ids[index]

    def warn(self, warning: str) -> None:
        self.warnings += [warning] * (warning not in self.warnings)

    def set_labels(self, labels: RawLabels | Annotations, source: Path) -> None:
        self.labels, self.label_source, self.folders = labels, str(source), []
        self.files.append(source)

    def finished(self, class_map: Any = None) -> Dataset:
        return Dataset(**vars(self), class_map=class_map)
