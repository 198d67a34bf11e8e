"""What goes to the people who label: selected.csv, and copies of the images."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dfonnx.commands.select.result import Selected
from dfonnx.data.cells import write_rows
from dfonnx.data.codecs import open_image
from dfonnx.data.dataset import Dataset
from dfonnx.data.decode import encode_png
from dfonnx.data.items import Source
from dfonnx.data.names import spell
from dfonnx.errors import SettingsError
from dfonnx.files import write_file
from dfonnx.geometry import Fitted


def table(selected: Sequence[Selected], data: Dataset, named: bool) -> bytes:
    header = ["rank", "file", "predicted", "score", "error_probability", "reason", "audit", "label"]
    ids = set(data.ids or ())
    rows = [
        [
            rank,
            spell(entry.id, ids) if data.ids else int(entry.id),
            entry.predicted if isinstance(entry.predicted, int) and not named else entry.predicted_name,
            "" if entry.score is None else float(f"{entry.score:.6g}"),
            "" if entry.error_probability is None else round(entry.error_probability, 4),
            entry.reason,
            "yes" if entry.audit else "no",
            "",
        ]
        for rank, entry in enumerate(selected, 1)
    ]
    return write_rows([header, *rows])


def check_copy_target(folder: Path, data: Dataset) -> None:
    if folder.exists() and not folder.is_dir():
        raise SettingsError(f"--copy-to {folder} is a file. Give a folder.")
    if any(source.is_dir() and folder.resolve().is_relative_to(source.resolve()) for source in data.files):
        raise SettingsError(f"--copy-to {folder} lies inside the data, so the copies would join it. Choose another.")


def copy_images(selected: Sequence[Selected], data: Dataset, folder: Path) -> None:
    """Files keep their paths, so that the filled-in table labels the copies as it does the pool."""
    targets: dict[Path, int] = {}
    for entry in selected:
        target = folder / copy_name(data, entry.index)
        other = targets.setdefault(target, entry.index)
        if data.id(other) != data.id(entry.index):
            raise SettingsError(
                f"--copy-to would save both {data.id(other)} and {data.id(entry.index)} as {target}. "
                "List the images by their absolute paths."
            )
    for target, index in targets.items():
        if target.is_dir() or (target.exists() and target.read_bytes() != _content(data, index)):
            raise SettingsError(f"--copy-to would overwrite {target}, which is another image. Choose an empty folder.")
    for target, index in targets.items():
        if not target.exists():
            write_file(target, _content(data, index))


def _source(data: Dataset, index: int) -> Source:
    part = data.take(np.array([index]))
    source: Source = part.pixels[0] if isinstance(part, Fitted) else part[0]
    return source


def copy_name(data: Dataset, index: int) -> str:
    if data.ids:
        return "/".join(part.replace(":", "") for part in re.split(r"[/\\]", data.id(index)) if part not in ("", ".."))
    source = _source(data, index)
    if isinstance(source, np.ndarray):
        return f"{data.id(index)}.png"
    with open_image(source) as image:
        return f"{data.id(index)}.{str(image.format).lower()}"


def _content(data: Dataset, index: int) -> bytes:
    source = _source(data, index)
    if isinstance(source, np.ndarray):
        return encode_png(source)
    return source if isinstance(source, bytes) else source.read_bytes()
