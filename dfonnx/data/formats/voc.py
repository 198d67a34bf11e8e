"""Pascal VOC: a folder of photos, with an XML file, a mask or both for each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dfonnx.data.annotations import Annotations, Box, Objects, as_objects
from dfonnx.data.cells import as_number
from dfonnx.data.dataset import Dataset
from dfonnx.data.formats import masks
from dfonnx.data.formats.folders import list_files, read_folder
from dfonnx.data.formats.pairing import pair_by_stem, set_labels
from dfonnx.data.formats.xml_files import Element, parse
from dfonnx.errors import DataError

_BOXES, _MASKS = "Annotations", "SegmentationClass"
_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


def photo_folder(root: Path) -> Path | None:
    """Where the photos are, if `root` is a VOC folder."""
    if not any((root / _BOXES).glob("*.xml")) and not (root / _MASKS).is_dir():
        return None
    return next(filter(Path.is_dir, (root / name for name in ("JPEGImages", "images", "Images"))), None)


def is_export(root: Path) -> bool:
    """Whether it is a VOC folder as CVAT exports one, which may lack the photos."""
    return (root / "labelmap.txt").is_file() and any((root / _BOXES).rglob("*.xml"))


def read_voc(root: Path, photos: Path, *, labelled: bool) -> Dataset:
    dataset = read_folder(photos, labelled=False)
    dataset.name = str(root)
    if len({path.stem for path in root.glob("ImageSets/*/*.txt")} & {"train", "val", "test"}) > 1:
        dataset.warn(f"{root} lists splits in ImageSets, but all of its images are read, the training ones too.")
    if labelled and len(dataset):
        attach_root(dataset, root)
    return dataset


def attach_root(dataset: Dataset, root: Path) -> None:
    annotations = Annotations()
    if (root / _BOXES).is_dir() and (files := list_files(root / _BOXES, [".xml"])):
        annotations = _read_boxes(dataset, root / _BOXES, files)
    if (root / _MASKS).is_dir() and (files := list_files(root / _MASKS)):
        found = masks.pair_masks(dataset, root / _MASKS, files)
        annotations = replace(annotations, masks=found.masks, all_masks=found.all_masks)
    if annotations.kind:
        set_labels(dataset, root, annotations)


def attach(dataset: Dataset, folder: Path, files: Sequence[str]) -> None:
    set_labels(dataset, folder, _read_boxes(dataset, folder, files))


def _read_boxes(dataset: Dataset, folder: Path, files: Sequence[str]) -> Annotations:
    indices: dict[str, int] = {}  # in the order in which the names turn up
    objects = [_read_objects(path, indices) if path else None for path in pair_by_stem(dataset, folder, files)]
    names = sorted(indices, key=int) if all(map(str.isdecimal, indices)) else sorted(indices)
    sorted_places = {name: place for place, name in enumerate(names)}
    places = [sorted_places[name] for name in indices]
    for found in filter(None, objects):
        found.classes[:] = [places[index] for index in found.classes]
    return Annotations(objects, names)


def _read_objects(path: Path, indices: dict[str, int]) -> Objects:
    root = parse(path)
    if root.tag != "annotation":
        raise DataError(f"{path}: line {root.line} has <{root.tag}>, not VOC's <annotation>. Export it as Pascal VOC.")
    boxes = [_box(path, element, indices) for element in root.children if element.tag == "object"]
    width, height = (as_number(root.child("size").child(side).text) or 0 for side in ("width", "height"))
    return as_objects(boxes, (width, height) if min(width, height) > 0 else None)


def _box(path: Path, element: Element, indices: dict[str, int]) -> Box:
    name, difficult, bndbox = element.child("name").text, element.child("difficult"), element.child("bndbox")
    if not name:
        raise DataError(f"{path}: line {element.line} has an object with no <name>. Give it one.")
    if difficult.text.lower() not in _FLAGS:
        raise DataError(f"{path}: line {difficult.line} has <difficult> {difficult.text}. Give 0 or 1.")
    # VOC counted pixels from 1, but labelling tools and converters take these numbers as they are.
    left, top, right, bottom = (_number(path, bndbox.child(tag)) for tag in ("xmin", "ymin", "xmax", "ymax"))
    if right < left or bottom < top:
        raise DataError(f"{path}: line {bndbox.line} has a box whose maximum is under its minimum. Swap them.")
    index = indices.setdefault(name, len(indices))
    return Box((left, top, right, bottom), index, difficult=_FLAGS[difficult.text.lower()])


def _number(path: Path, element: Element) -> float:
    number = as_number(element.text)
    if number is None or not math.isfinite(number):
        raise DataError(f"{path}: line {element.line} has no number for <{element.tag}>. Mend the object's <bndbox>.")
    return number
