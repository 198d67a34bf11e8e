"""Folders of image files."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from dfonnx.data.formats.beside import masks_among
from dfonnx.data.formats.draft import Draft
from dfonnx.data.images.codecs import IMAGE_SUFFIXES, looks_like_image
from dfonnx.errors import DataError, some

FAILURES_MARK = ".dfonnx-failures"  # in a folder of saved failures, whose labels.csv holds output indices
_CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"}

_SPLIT = re.compile(r"(?<![a-z])(train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval(uation)?)(?=set|data|[^a-z]|$)")


def list_files(root: Path, suffixes: Collection[str] | None = None) -> list[str]:
    """The sorted paths inside `root`, at any depth, of the files with these suffixes, or else of the images."""
    ids = (path.relative_to(root).as_posix() for path in _walk(root, frozenset(), suffixes))
    return sorted(ids, key=lambda id: id.split("/"))


def read_folder(root: Path, mask_folder: Path | None = None) -> Draft:
    """Its photos at any depth, sorted by path, without labels."""
    dataset, masks = photos_and_masks(root, mask_folder)
    if mask_folder is None:
        report_masks(dataset, masks)
    return dataset


def photos_and_masks(root: Path, mask_folder: Path | None = None) -> tuple[Draft, set[str]]:
    ids = list_files(root)
    masks = masks_among(root, ids, mask_folder)
    ids = [id for id in ids if id not in masks]
    return Draft(str(root), [root / id for id in ids], ids, label_source=str(root)), masks


def report_masks(dataset: Draft, masks: set[str]) -> None:
    if masks:
        names = some(sorted(masks), 2)
        dataset.warn(f"{len(masks):,} files in {dataset.name} are masks, and are not read as photos: {names}.")


def top_folders(dataset: Draft) -> list[str | None]:
    return [id.partition("/")[0] if "/" in id else None for id in dataset.ids or ()]


def attach_classes(dataset: Draft, root: Path) -> None:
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


def check_folder_splits(root: Path, ids: Sequence[str]) -> None:
    """It looks at the first level that has several folders."""
    paths = [id.split("/")[:-1] for id in ids if "/" in id]
    above = root
    while len(folders := sorted({path[0] for path in paths})) == 1:
        above, paths = above / folders[0], [path[1:] for path in paths if len(path) > 1]
    splits = [folder for folder in folders if _split_of(folder)]
    # One such word is no sign, and nor are a few among many: a train is also a class.
    if len({_split_of(folder) for folder in splits}) > 1 and 2 * len(splits) >= len(folders):
        raise _several(above, splits, str(above / _likeliest(splits)))


def check_file_splits(name: Path, files: Sequence[Path]) -> None:
    examples = {split: file for file in files if (split := _split_of(file.stem))}
    if len(examples) < 2:
        return
    split = _likeliest(list(examples))
    file = examples[split]
    start = file.name[: file.stem.lower().rindex(split) + len(split)]
    raise _several(name, sorted(examples), f"'{file.parent / start}*.parquet'")


def _split_of(name: str) -> str | None:
    found = [match[0] for match in _SPLIT.finditer(name.lower())]
    return found[-1] if found else None


def _likeliest(splits: list[str]) -> str:
    return min(splits, key=lambda name: ("test" not in name.lower(), "train" in name.lower()))


def _several(place: Path, splits: list[str], example: str) -> DataError:
    return DataError(
        f"{place} holds the splits {some(splits)}, which should not be tested as one. "
        f"Choose a split, such as {example}."
    )
