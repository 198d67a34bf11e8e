"""What a dump holds: dump.json, a few of the model's own outputs, and a file for each image in inputs/ and outputs/."""

from __future__ import annotations

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from dfonnx.errors import DataError
from dfonnx.files import read_json
from dfonnx.graph.signature import ImageInput
from dfonnx.tasks.clues import Output

FORMAT = 1
CARRIED = ("task", "decoder", "output", "threshold", "nms_iou", "tolerance")  # options that a dump remembers
KNOWN = 2  # images for which SAMPLES has the model's own outputs, beside those for the made-up ones
MANIFEST, SAMPLES, INPUTS, OTHER_INPUTS, OUTPUTS = "dump.json", "samples.npz", "inputs", "other_inputs.npz", "outputs"


@dataclass(frozen=True)
class Entry:
    id: str
    name: str  # of its files. It ends in a digest of the model and the input, so no other dump's output has it
    pixels: str  # a digest of the image at the input's size
    written: float  # when its input was first dumped


@dataclass(frozen=True)
class Expected:
    """An output, with the shape and the type that it has for one input."""

    output: Output
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Manifest:
    format: int
    model: str
    input: ImageInput
    frame: tuple[int, int, int]
    preprocessing: dict[str, Any]
    task_options: dict[str, Any]  # those that were given
    metadata: dict[str, str]
    config: dict[str, Any]
    outputs: list[Expected]
    images: list[Entry]


@dataclass(frozen=True, eq=False)
class Dump:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> Dump:
        try:
            manifest = msgspec.convert(read_json(folder / MANIFEST), Manifest)
        except msgspec.ValidationError as cause:
            raise DataError(f"{folder / MANIFEST} is damaged: {cause}. Run dump again.") from None
        if manifest.format > FORMAT:
            raise DataError(f"A later dfonnx wrote {folder}. Upgrade dfonnx, or run dump again.")
        if not manifest.images or any(Path(each.name).name != each.name for each in manifest.images):
            raise DataError(f"{folder / MANIFEST} is damaged: its images have no plain names. Run dump again.")
        return cls(folder, manifest)


def is_dump(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source, MANIFEST).is_file()


def digest_of(*parts: np.ndarray | str) -> str:
    return hashlib.sha256(
        b"".join(each.encode() if isinstance(each, str) else each.tobytes() for each in parts)
    ).hexdigest()[:16]
