"""COCO JSON files."""

import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from dfonnx.data.formats import pairing
from dfonnx.data.formats.draft import Draft
from dfonnx.data.formats.pairing import pair_by_name, report_missing, set_labels
from dfonnx.data.images.fitting import MAX_PIXELS
from dfonnx.data.labels.annotations import Annotations, Box, Details, Outline, as_objects
from dfonnx.data.tables.cells import as_number, clean
from dfonnx.data.tables.names import tidy
from dfonnx.errors import DataError, some
from dfonnx.files import read_json

AUDIT, DIGEST = "dfonnx_audit", "dfonnx_answers"  # in the images that select exports
ROBOFLOW = "_annotations.coco.json"  # beside the photos
Entry = dict[str, Any]


def read_coco(path: Path, *, labelled: bool) -> Draft:
    """The images that the file lists, sorted by name."""
    content = read_json(path)
    if not is_coco(content):
        raise DataError(
            f"{path} is no COCO file that lists images. Give one with images, annotations and categories. "
            f"For a labelling tool's export, give the images as DATA, with --labels {path}."
        )
    images = _by_id(path, content, "images", "file_name")
    names = [tidy(image["file_name"]) for image in images.values()]
    folder, found = _find_images(path, names)
    ids = sorted(set(found.values()), key=lambda id: id.split("/"))
    dataset = Draft(str(path), [folder / id for id in ids], ids)
    if labelled and "annotations" in content:
        attach(dataset, path, content)
    else:
        report_missing(dataset, path, [name for name in names if name not in found])
    return dataset


def attach(dataset: Draft, path: Path, content: Entry) -> None:
    images = _by_id(path, content, "images", "file_name")
    categories = _by_id(path, content, "categories", "name")
    if _has_placeholder(categories, _entries(path, content, "annotations")):
        del categories["0"]
    order = sorted(categories, key=lambda id: (len(id), id))  # by value, where the ids are numbers
    indices = {id: index for index, id in enumerate(order)}
    boxes: dict[str, list[Box]] = {id: [] for id in images}
    for position, entry in enumerate(_entries(path, content, "annotations"), 1):
        where = f"{path}: annotation " + (f"id {entry['id']}" if "id" in entry else f"number {position}")
        for key, table, title in (("image_id", images, "images"), ("category_id", categories, "categories")):
            if _id(entry.get(key)) not in table:
                raise DataError(f"{where} has the {key} {entry.get(key)}, which is not among the {title}. Mend it.")
        boxes[_id(entry["image_id"])].append(_box(where, entry, indices[_id(entry["category_id"])]))
    objects = [as_objects(boxes[id], _size(image)) for id, image in images.items()]
    places = pair_by_name(dataset, path, [image["file_name"] for image in images.values()])
    names = [categories[id]["name"] for id in order]
    if any(AUDIT in image for image in images.values()):
        audit = [image.get(AUDIT) is True for image in images.values()]
        dataset.audit = np.array([at is not None and audit[at] for at in places])
    _check_corrected(path, images, content["annotations"])
    set_labels(dataset, path, Annotations([None if at is None else objects[at] for at in places], names))


def digest_of(annotations: Sequence[Entry]) -> str:
    """Of one image's annotations, however their numbers are spelt."""
    rows = ((_id(each["category_id"]), *_numbers(each["bbox"]), "score" in each) for each in annotations)
    return pairing.digest(sorted(rows))


def _check_corrected(path: Path, images: dict[str, Entry], annotations: list[Entry]) -> None:
    """An export of select that someone has edited is read, even though its boxes keep their scores."""
    exported: dict[str, list[Entry]] = {id: [] for id, image in images.items() if DIGEST in image}
    if not exported:
        pairing.check_unscored(path, [entry.get("score") for entry in annotations])
        return
    for entry in annotations:
        exported.get(_id(entry["image_id"]), []).append(entry)
    if all(digest_of(entries) == images[id][DIGEST] for id, entries in exported.items()):
        raise pairing.uncorrected(path, f"remove the keys score and {DIGEST}")


def _has_placeholder(categories: dict[str, Entry], annotations: list[Entry]) -> bool:
    """Roboflow lists the group of all classes as category 0, often under the name of one of them."""
    groups = [clean(str(entry.get("supercategory"))) for id, entry in categories.items() if id != "0"]
    is_group = "0" in categories and bool(groups) and all(group == clean(categories["0"]["name"]) for group in groups)
    return is_group and all(_id(entry.get("category_id")) != "0" for entry in annotations)


def is_coco(content: Any) -> bool:
    return isinstance(content, dict) and bool(content.get("images"))


def _entries(path: Path, content: Entry, title: str) -> list[Entry]:
    entries = content.get(title)
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise DataError(f'{path} has no list of objects under "{title}". Export it again in COCO format.')
    return entries


def _id(value: Any) -> str:
    """Text, because some tools write 3 in one list and "3" or 3.0 in another."""
    return str(value).removesuffix(".0")


def _by_id(path: Path, content: Entry, title: str, name_key: str) -> dict[str, Entry]:
    table: dict[str, Entry] = {}
    for position, entry in enumerate(_entries(path, content, title), 1):
        if "id" not in entry:
            raise DataError(f'{path}: entry number {position} of "{title}" has no id. Give it one.')
        if not isinstance(entry.get(name_key), str) or not entry[name_key]:
            raise DataError(f'{path}: id {entry["id"]} of "{title}" has no {name_key}. Give it one, as text.')
        if table.setdefault(_id(entry["id"]), entry) is not entry:
            raise DataError(f'{path}: id {entry["id"]} stands twice in "{title}". Give each entry its own.')
    return table


def _box(where: str, entry: Entry, index: int) -> Box:
    bbox, crowd = entry.get("bbox"), entry.get("iscrowd") or 0
    numbers = _numbers(bbox)
    if len(numbers) != 4 or min(numbers[2:]) < 0:
        raise DataError(f"{where} has the bbox {bbox}. Give [left, top, width, height], with no negative size.")
    if crowd not in (0, 1, "0", "1"):
        raise DataError(f"{where} has the iscrowd {crowd}. Give 0 or 1.")
    left, top, width, height = numbers
    return Box((left, top, left + width, top + height), index, crowd=bool(int(crowd)), details=_details(where, entry))


def _details(where: str, entry: Entry) -> Details:
    points, shape, outline, flaw = entry.get("keypoints") or [], entry.get("segmentation") or [], None, ""
    if points and (not _numbers(points) or len(points) % 3):
        points, flaw = [], f"{where} has keypoints that are not three numbers each. Give x, y and visibility."
    if isinstance(shape, list) and all(len(_numbers(each)) % 2 == 0 < len(_numbers(each)) for each in shape):
        polygons = tuple(tuple(_numbers(each)) for each in shape if len(each) >= 6)
        outline = Outline(polygons) if shape else None
    elif not (outline := _run_lengths(shape)):
        flaw = f"{where} has a segmentation that is neither polygons nor run lengths that fill its size. Mend it."
    return Details(tuple(_numbers(points)), outline, next(iter(_numbers([entry.get("area")])), None), flaw)


def _run_lengths(shape: Any) -> Outline | None:
    size = [int(side) for side in _numbers(shape.get("size"))] if isinstance(shape, dict) else []
    if len(size) != 2 or not 0 < size[0] * size[1] <= MAX_PIXELS or min(size) < 1:
        return None
    runs = shape.get("counts")
    if isinstance(runs, str):
        return Outline(runs=runs, size=(size[0], size[1])) if re.fullmatch("[0-o]+", runs) else None
    lengths = tuple(map(int, _numbers(runs)))
    return (
        Outline(runs=lengths, size=(size[0], size[1]))
        if sum(lengths) == size[0] * size[1] and min(lengths) >= 0
        else None
    )


def _numbers(values: Any) -> list[float]:
    """Nothing, unless it is a list of finite numbers. Some tools write them as text."""
    if not isinstance(values, list):
        return []
    parsed: list[Any] = [as_number(value) if isinstance(value, str) else value for value in values]
    are_numbers = all(type(value) in (int, float) and abs(value) < 1e9 for value in parsed)
    return list(map(float, parsed)) if are_numbers else []


def _size(image: Entry) -> tuple[float, float] | None:
    sides = _numbers([image.get("width"), image.get("height")])
    return (sides[0], sides[1]) if sides and min(sides) > 0 else None


def _find_images(path: Path, names: list[str]) -> tuple[Path, dict[str, str]]:
    """The usual folder that has most of the images, and each one's path there."""
    here = path.parent
    above = Path(os.path.normpath(here / ".."))
    # instances_val2017.json belongs to val2017/, which goes first because other splits may use the same names.
    splits = dict.fromkeys([path.stem, path.stem.partition("_")[2], re.split(r"[_.-]", path.stem)[-1]])
    bases = [here, here / "images", above, above / "images"]
    folders = [base / split for split in splits if split for base in bases]
    folders += [here, here / "images", here / "data", here / "JPEGImages", above / "images", above]
    folders += sorted(above.glob("val*")) + sorted(here.glob("val*"))
    best: tuple[Path, dict[str, str]] = here, {}
    for spellings in (names, [PurePosixPath(name).name for name in names]):
        for folder in filter(os.path.isdir, folders):
            found = {name: id for name, id in zip(names, spellings, strict=True) if os.path.isfile(folder / id)}
            if len(found) == len(names):
                return folder, found
            if len(found) > len(best[1]):
                best = folder, found
        if best[1]:
            return best
    raise DataError(
        f"The images of {path} ({some(names, 2)}) are not beside it, in images/ or in a folder named after its split. "
        f"Give their folder as DATA, with --labels {path}."
    )
