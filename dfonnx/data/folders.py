"""Folders of image files."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from dfonnx.data.dataset import Dataset
from dfonnx.errors import DataError, some

IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".jp2", ".tga"),
    *(".ppm", ".pgm", ".pbm", ".heic", ".heif", ".dcm"),  # the last three are reported as unreadable
}
FAILURES_MARK = ".dfonnx-failures"  # in a folder of saved failures, whose labels.csv is read without being asked for
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"II*\0", b"MM\0*")
_CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"}


def read_folder(root: Path) -> Dataset:
    """Its images at any depth, sorted by path. The folders directly inside it are classes."""
    ids = sorted((path.relative_to(root).as_posix() for path in _walk(root, frozenset())), key=lambda id: id.split("/"))
    dataset = Dataset(str(root), [root / id for id in ids], ids, label_source=str(root))
    labels = [id.partition("/")[0] if "/" in id else None for id in ids]
    if any(labels):
        empty = [entry.name for entry in _entries(root) if entry.is_dir() and not _entries(Path(entry))]
        dataset.labels, dataset.folders = labels, sorted({*filter(None, labels), *empty})
        if loose := [id for id in ids if "/" not in id]:
            dataset.warnings.append(f"{len(loose):,} images lie outside the class folders, unlabelled: {some(loose)}.")
    return dataset


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if not entry.name.startswith(".") and entry.name not in _CLUTTER]
    except OSError as cause:
        raise DataError(f"The folder {folder} cannot be read: {cause.strerror}. Check its permissions.") from None


def _walk(folder: Path, above: frozenset[str]) -> Iterator[Path]:
    real = os.path.realpath(folder)
    is_run = above and (folder / "result.json").exists() and (folder / "report.html").exists()
    if real in above or is_run:  # a link to a folder above, or pictures that dfonnx made
        return
    for entry in _entries(folder):
        path = Path(entry)
        if os.path.isdir(path):
            yield from _walk(path, above | {real})
        elif path.suffix.lower() in IMAGE_SUFFIXES:
            if os.path.isfile(path) or not os.path.exists(path):  # a broken link is reported; a pipe would hang
                yield path
        elif _looks_like_image(path):
            yield path


def _looks_like_image(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(12)
    except OSError:
        return False
    return start.startswith(_SIGNATURES) or start[8:] == b"WEBP"
