"""Folders of image files."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from dfonnx.data.codecs import IMAGE_SUFFIXES, looks_like_image
from dfonnx.data.dataset import Dataset
from dfonnx.data.formats.beside import PHOTO_FOLDER, annotations_beside, masks_among
from dfonnx.errors import DataError, some

FAILURES_MARK = ".dfonnx-failures"  # in a folder of saved failures, whose labels.csv is read without being asked for
_CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"}


def list_files(root: Path, suffixes: Collection[str] | None = None) -> list[str]:
    """The sorted paths inside `root`, at any depth, of the files with these suffixes, or else of the images."""
    ids = (path.relative_to(root).as_posix() for path in _walk(root, frozenset(), suffixes))
    return sorted(ids, key=lambda id: id.split("/"))


def read_folder(root: Path, *, labelled: bool = True, mask_folder: Path | None = None) -> Dataset:
    """Its photos at any depth, sorted by path. The folders directly inside it are classes."""
    ids = list_files(root)
    masks = masks_among(root, ids, mask_folder)
    ids = [id for id in ids if id not in masks]
    dataset = Dataset(str(root), [root / id for id in ids], ids, label_source=str(root))
    if masks and mask_folder is None:
        dataset.warnings.append(
            f"{len(masks):,} files in {root} are masks, and are not read as photos: {some(sorted(masks), 2)}."
        )
    tops = {id.partition("/")[0] for id in ids}
    if labelled and all(map(PHOTO_FOLDER.fullmatch, tops)):
        beside = annotations_beside(root) or sorted({id.partition("/")[0] for id in masks} - tops)
        if beside:
            dataset.warnings.append(f"{root} holds {some(beside)}. To read labels from one, name it with --labels.")
        labelled = not beside and not masks
    labels = [id.partition("/")[0] if "/" in id else None for id in ids]
    if labelled and any(labels):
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
