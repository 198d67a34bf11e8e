"""A folder of photos with the labels that lie in it, where no --labels names any."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dfonnx.data.formats import coco, fiftyone, folders, label_studio, labelme
from dfonnx.data.formats.beside import PHOTO_FOLDER, annotations_beside, stem_of
from dfonnx.data.formats.draft import Draft
from dfonnx.data.formats.folders import check_folder_splits
from dfonnx.data.formats.label_files import attach_labels
from dfonnx.data.formats.picks import picks_near, recall
from dfonnx.data.labels.annotations import Annotations
from dfonnx.data.tables.columns import Columns, read_table
from dfonnx.errors import DataError, some
from dfonnx.files import read_json

_USUAL_TABLES = ("labels.csv", "labels.xlsx", "metadata.csv", "metadata.jsonl")


def read_labelled_folder(root: Path, named: Columns) -> Draft:
    dataset, masks = folders.photos_and_masks(root)
    check_folder_splits(root, dataset.ids or [])
    if not len(dataset):
        return dataset
    tops = set(folders.top_folders(dataset))
    holds_only_photos = all(top and PHOTO_FOLDER.fullmatch(top) for top in tops)
    try:
        sources = _sources(dataset, root, masks, holds_only_photos, named)
        if len(sources) == 1:
            _attach(dataset, root, sources[0], named, has_classes=len(tops - {None}) > 1 and not holds_only_photos)
    except DataError as error:
        raise DataError(f"{error} To go without the labels that lie in {root}, add --unlabelled.") from None
    if len(sources) > 1:
        dataset.warn(f"{root} holds several sets of labels, so none is read: {some(sources)}. Name one with --labels.")
    elif not sources and not (holds_only_photos and (masks or annotations_beside(root))):
        folders.attach_classes(dataset, root)
    if not (isinstance(dataset.labels, Annotations) and dataset.labels.masks):
        folders.report_masks(dataset, masks)
    return dataset


def _sources(dataset: Draft, root: Path, masks: set[str], holds_only_photos: bool, named: Columns) -> list[Path]:
    """The files and folders of labels. `root` itself stands for LabelMe files beside the photos."""
    found = [root / name for name in _USUAL_TABLES if _has_labels(root / name, named)]
    if os.path.isfile(root / coco.ROBOFLOW):
        found.append(root / coco.ROBOFLOW)
    if labelme.are_exports(root, _json_beside(dataset, root)):
        found.append(root)
    if holds_only_photos:
        names = {*annotations_beside(root), *(id.partition("/")[0] for id in masks)}
        paths = (root / name for name in sorted(names - set(folders.top_folders(dataset))))
        found += [path for path in paths if _is_filled_folder(path) or _is_export(path)]
    return list(dict.fromkeys(found))


def _json_beside(dataset: Draft, root: Path) -> list[str]:
    return [file for id in dataset.ids or () if os.path.isfile(os.path.join(root, file := f"{stem_of(id)}.json"))]


def _has_labels(table: Path, named: Columns) -> bool:
    """A table of metadata may hold only captions, or where each photo was taken."""
    if not os.path.isfile(table):
        return False
    if table.stem == "labels":
        return True
    return read_table(table, named, labelled=False).label_title in ("label", "labels", "class", "classes")


def _is_filled_folder(path: Path) -> bool:
    return path.is_dir() and any(path.glob("[!.]*"))


def _is_export(path: Path) -> bool:
    with suppress(DataError):
        content = read_json(path) if path.suffix == ".json" else {}
        is_coco = coco.is_coco(content) and "annotations" in content
        return is_coco or label_studio.is_export(content) or fiftyone.is_export(content)
    return False


def _attach(dataset: Draft, root: Path, source: Path, named: Columns, *, has_classes: bool) -> None:
    """`has_classes`: the folders inside `root` could be classes too."""
    if source == root:
        labelme.attach(dataset, root, _json_beside(dataset, root))
        recall(dataset, picks_near(dataset, root))
    else:
        attach_labels(dataset, source, named)
    labels, classes = dataset.labels, folders.top_folders(dataset)
    if not has_classes:
        return
    if isinstance(labels, Annotations):
        if labels.tags is None:  # a classifier can still read the folders
            dataset.labels, dataset.folders = replace(labels, tags=classes), sorted(set(filter(None, classes)))
        return
    pairs = set(zip(classes, labels, strict=True)) if isinstance(labels, list) else set()
    pairs = {(folder, label) for folder, label in pairs if folder and label}
    if not pairs or not len(pairs) == len(dict(pairs)) == len({label for _, label in pairs}):
        raise DataError(
            f"The labels in {source} are not the folders of {root}, and either could be meant. "
            f"Name them with --labels {source}, or move them away to use the folders."
        )
    dataset.label_source, dataset.missing, dataset.warnings = str(root), [], []
    folders.attach_classes(dataset, root)
