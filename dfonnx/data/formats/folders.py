"""Folders of image files."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from dfonnx.data.codecs import IMAGE_SUFFIXES, looks_like_image
from dfonnx.data.dataset import Dataset
from dfonnx.data.formats.beside import masks_among
from dfonnx.errors import DataError, some

FAILURES_MARK = ".dfonnx-failures"  # in a folder of saved failures, whose labels.csv holds output indices
_CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"}


def list_files(root: Path, suffixes: Collection[str] | None = None) -> list[str]:
    """The sorted paths inside `root`, at any depth, of the files with these suffixes, or else of the images."""
    ids = (path.relative_to(root).as_posix() for path in _walk(root, frozenset(), suffixes))
    return sorted(ids, key=lambda id: id.split("/"))


def read_folder(root: Path, mask_folder: Path | None = None) -> Dataset:
    """Its photos at any depth, sorted by path, without labels."""
    dataset, masks = photos_and_masks(root, mask_folder)
    if mask_folder is None:
        report_masks(dataset, masks)
    return dataset


def photos_and_masks(root: Path, mask_folder: Path | None = None) -> tuple[Dataset, set[str]]:
    ids = list_files(root)
    masks = masks_among(root, ids, mask_folder)
    ids = [id for id in ids if id not in masks]
    return Dataset(str(root), [root / id for id in ids], ids, label_source=str(root)), masks


def report_masks(dataset: Dataset, masks: set[str]) -> None:
    if masks:
        names = some(sorted(masks), 2)
        dataset.warn(f"{len(masks):,} files in {dataset.name} are masks, and are not read as photos: {names}.")


def top_folders(dataset: Dataset) -> list[str | None]:
    return [id.partition("/")[0] if "/" in id else None for id in dataset.ids or ()]


def attach_classes(dataset: Dataset, root: Path) -> None:
    """The folders directly inside `root` are the classes."""
    labels = top_folders(dataset)
    if any(labels):
        empty = [entry.name for entry in _entries(root) if entry.is_dir() and not _entries(Path(entry))]
        dataset.labels, dataset.folders = labels, sorted({*filter(None, labels), *empty})
        if loose := [dataset.id(index) for index, label in enumerate(labels) if label is None]:
            dataset.warn(f"{len(loose):,} images lie outside the class folders, unlabelled: {some(loose)}.")


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if not entry.name.startswith(".") and entry.name not in _CLUTTER]
    except OSError as cause:
        raise DataError(f"The folder {folder} cannot be read: {cause.strerror}. Check its permissions.") from None


def _walk(folder: Path, above: frozenset[str], suffixes: Collection[str] | None) -> Iterator[Path]:
    real = os.path.realpath(folder)
    is_run = above and (folder / "result.json").exists() and (folder / "report.html").exists()
    if real in above or is_run:  # a link to a folder above, or pictures that dfonnx made
        return
    for entry in _entries(folder):
        path = Path(entry)
        if os.path.isdir(path):
            yield from _walk(path, above | {real}, suffixes)
        elif path.suffix.lower() in (suffixes or IMAGE_SUFFIXES):
            if os.path.isfile(path) or not os.path.exists(path):  # a broken link is reported; a pipe would hang
                yield path
        elif not suffixes and looks_like_image(path):
            yield path
