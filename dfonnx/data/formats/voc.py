"""Pascal VOC: a folder of photos, with an XML file, a mask or both for each."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from dfonnx.data.formats import masks
from dfonnx.data.formats.draft import Draft
from dfonnx.data.formats.folders import list_files, read_folder
from dfonnx.data.formats.pairing import named_after, pair_by_name, pair_by_stem, set_labels
from dfonnx.data.formats.xml_files import Element, parse
from dfonnx.data.labels.annotations import Annotations, Box, Objects, as_objects
from dfonnx.data.tables.cells import as_number, clean
from dfonnx.errors import DataError
from dfonnx.files import read_text

_BOXES, _MASKS = "Annotations", "SegmentationClass"
_SPLIT_FOLDERS = {_BOXES: "Main", _MASKS: "Segmentation"}
_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


def photo_folder(root: Path) -> Path | None:
    """Where the photos are, if `root` is a VOC folder."""
    if not any((root / _BOXES).glob("*.xml")) and not (root / _MASKS).is_dir():
        return None
    return next(filter(Path.is_dir, (root / name for name in ("JPEGImages", "images", "Images"))), None)


def is_export(root: Path) -> bool:
    """Whether it is a VOC folder as CVAT exports one, which may lack the photos."""
    return (root / "labelmap.txt").is_file() and any((root / _BOXES).rglob("*.xml"))


def read_voc(root: Path, photos: Path, *, labelled: bool) -> Draft:
    """The photos of its val or test split, or all if it lists neither."""
    dataset = read_folder(photos)
    dataset.name, ids = str(root), dataset.ids or []
    lists = _split_lists(root) if ids else {}
    members = {kind: _members(dataset, path) for kind, path in lists.items()}
    if members:
        listed = set().union(*members.values())
        dataset.ids = [id for id in ids if id in listed]
        dataset.images = [photos / id for id in dataset.ids]
        dataset.files += lists.values()
    if labelled and len(dataset):
        attach_root(dataset, root, members)
    return dataset


def attach_root(dataset: Draft, root: Path, members: Mapping[str, set[str]] | None = None) -> None:
    """`members` has, for the folders of boxes and masks, the only images whose files are read."""

    def files_in(kind: str, suffixes: list[str] | None) -> list[str]:
        files = list_files(root / kind, suffixes) if (root / kind).is_dir() else []
        return named_after(members[kind], files) if members else files

    annotations = Annotations()
    if files := files_in(_BOXES, [".xml"]):
        annotations = _read_boxes(dataset, root / _BOXES, files)
    if files := files_in(_MASKS, None):
        found = masks.pair_masks(dataset, root / _MASKS, files)
        annotations = replace(annotations, masks=found.masks, all_masks=found.all_masks)
    if annotations.kind:
        set_labels(dataset, root, annotations)


def _split_lists(root: Path) -> dict[str, Path]:
    """For the folders of boxes and masks, the list that applies. VOC splits its images otherwise for each."""
    found: dict[str, Path] = {}
    empty = []
    for kind, folder in _SPLIT_FOLDERS.items():
        for path in filter(Path.is_file, (root / "ImageSets" / folder / name for name in ("val.txt", "test.txt"))):
            if read_text(path).strip():
                found[kind] = path
                break
            empty.append(path)
    if empty and not found:
        raise DataError(f"{empty[0]} is empty. List the images to test in it, or delete it to read all of them.")
    # The list for labels that the folder lacks would only add unlabelled images.
    usable = {kind: path for kind, path in found.items() if (root / kind).is_dir()} or found
    return {kind: usable.get(kind) or next(iter(usable.values())) for kind in _SPLIT_FOLDERS if usable}


def _members(dataset: Draft, path: Path) -> set[str]:
    names = list(dict.fromkeys(filter(None, map(clean, read_text(path).split("\n")))))
    return {dataset.id(index) for index, at in enumerate(pair_by_name(dataset, path, names)) if at is not None}


def attach(dataset: Draft, folder: Path, files: Sequence[str]) -> None:
    set_labels(dataset, folder, _read_boxes(dataset, folder, files))


def _read_boxes(dataset: Draft, folder: Path, files: Sequence[str]) -> Annotations:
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
