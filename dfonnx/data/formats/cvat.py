"""What CVAT exports that no other reader knows: "CVAT for images", and "ImageNet" with or without the images."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from dfonnx.data.formats import marks
from dfonnx.data.formats.draft import Draft
from dfonnx.data.formats.marks import Entry, Marks, Shape, around, class_name, corners_of, number, understanding
from dfonnx.data.formats.pairing import match_images
from dfonnx.data.formats.xml_files import Element, parse
from dfonnx.data.tables.cells import clean
from dfonnx.errors import DataError, some
from dfonnx.files import read_text

TOOL = "CVAT"
SYNSETS = "synsets.txt"
_UNTAGGED = "no_label"
_LINE = re.compile(r"(.+?)((?:\s+\d+)*)")


def attach(dataset: Draft, path: Path) -> None:
    root = parse(path)
    if root.tag != "annotations":
        raise DataError(
            f"{path} has <{root.tag}>, not CVAT's <annotations>. Give the folder that has a label file for each image."
        )
    if root.named("track"):
        raise DataError(f'{path} has the tracks of a video. Export the task as "CVAT for images".')
    entries = [_entry(path, image) for image in root.named("image")]
    labels = [label for owner in root.child("meta").children for label in owner.child("labels").named("label")]
    classes = [label.child("name").text for label in labels if label.child("type").text != "tag"]
    marks.attach(dataset, path, entries, list(dict.fromkeys(classes)))


def _entry(path: Path, image: Element) -> Entry:
    with understanding(f"{path}: line {image.line}", TOOL):
        name = image.attributes["name"]
        width, height = (number(image.attributes.get(side) or 0) for side in ("width", "height"))
    found = Marks(size=(width, height) if min(width, height) > 0 else None)
    for element in image.children:
        with understanding(f"{path}: line {element.line}", TOOL):
            if element.tag == "tag":
                found.tags.append(class_name(element.attributes["label"]))
            elif corners := _corners(element.tag, element.attributes):
                ticked = {each.attributes["name"] for each in element.named("attribute") if each.text in ("true", "1")}
                crowd = not ticked.isdisjoint(("is_crowd", "iscrowd"))
                found.shapes.append(
                    Shape(class_name(element.attributes["label"]), corners, crowd, "difficult" in ticked)
                )
            else:
                found.unread.append(f"<{element.tag}> shapes")
    return Entry(name, [found])


def _corners(kind: str, attributes: dict[str, str]) -> tuple[float, ...]:
    """The upright box around a shape that has an area."""

    def read(*names: str) -> list[float]:
        return [number(attributes[name]) for name in names]

    degrees = number(attributes.get("rotation") or 0)
    if kind == "box":
        left, top, right, bottom = read("xtl", "ytl", "xbr", "ybr")
        return around(corners_of(left, top, right, bottom), degrees, ((left + right) / 2, (top + bottom) / 2))
    if kind == "polygon":
        return around(point.split(",") for point in attributes["points"].split(";"))
    if kind == "ellipse":
        x, y, across, down = read("cx", "cy", "rx", "ry")
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        across, down = math.hypot(across * cos, down * sin), math.hypot(across * sin, down * cos)
        return x - across, y - down, x + across, y + down
    if kind == "mask":
        left, top, width, height = read("left", "top", "width", "height")
        return left, top, left + width, top + height
    return ()


def attach_lists(dataset: Draft, folder: Path) -> None:
    """Each line is an image and the numbers of its tags, which count the lines of synsets.txt."""
    lists = sorted(path for path in folder.glob("[!.]*.txt") if path.name != SYNSETS)
    if len(lists) != 1:
        found = f"the lists {some(path.name for path in lists)}" if lists else "no list of images"
        raise DataError(f"{folder} has {found} beside {SYNSETS}. Keep the list of one split there.")
    classes = [clean(line) for line in read_text(folder / SYNSETS).rstrip().split("\n")]
    entries = []
    for position, line in enumerate(read_text(lists[0]).split("\n"), 1):
        if not (parts := _LINE.fullmatch(line.strip())):
            continue
        indices = [int(word) for word in parts[2].split()]
        if any(index >= len(classes) or not classes[index] for index in indices):
            raise DataError(f"{lists[0]}: line {position} has a class that {SYNSETS} does not name. Mend one of them.")
        entries.append(Entry(parts[1].replace('"', ""), [Marks([classes[index] for index in indices])]))
    marks.attach(dataset, lists[0], entries)


def attach_class_folders(dataset: Draft, source: Path, files: Sequence[str]) -> None:
    """`files` are copies of the images, one in the folder of each of their tags."""
    pairs = [file.split("/", 1) for file in files]
    is_prefixed = all(name.startswith(f"{tag}_") for tag, name in pairs if tag != _UNTAGGED)
    if is_prefixed:  # as older versions name them, unless the images are themselves named after their classes
        whole = match_images(dataset, source, [name for tag, name in pairs if tag != _UNTAGGED])
        is_prefixed = all(index is None for index in whole)
    tags: dict[str, list[str]] = defaultdict(list)
    for tag, name in pairs:
        tags[name.removeprefix(f"{tag}_") if is_prefixed else name] += [] if tag == _UNTAGGED else [tag]
    marks.attach(dataset, source, [Entry(name, [Marks(own)]) for name, own in tags.items()])
