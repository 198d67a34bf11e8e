"""YOLO text files: one for each image, with a line for each object."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from dfonnx.data.formats import pairing
from dfonnx.data.formats.draft import Draft
from dfonnx.data.formats.folders import list_files
from dfonnx.data.formats.pairing import match_images, pair_by_stem, set_labels
from dfonnx.data.formats.picks import DIGEST, PICKS, digests_in
from dfonnx.data.images.codecs import is_image_name
from dfonnx.data.labels.annotations import Annotations, Box, Details, Objects, Outline, as_objects
from dfonnx.data.tables.cells import as_number, clean
from dfonnx.errors import DataError
from dfonnx.files import read_text

YAML_SUFFIXES = (".yaml", ".yml")
UNIT_SIZE = (1.0, 1.0)  # coordinates are shares of the image's width and height
_NAME_FILES = ("classes.txt", "obj.names", "classes.names")
_NOT_LABELS = ("classes", "labels", "train", "val", "valid", "test", "license", "readme")
_OVERHANG = 0.5  # boxes may reach past the edge, but much larger numbers are pixels
_MOST_CLASSES = 1_000_000
_MOST_ALIASES = 20  # each can double what the file expands to


@dataclass(frozen=True)
class Classes:
    """What a data set says about its rows."""

    source: Path | None = None
    names: Sequence[str] = ()
    keypoints: tuple[int, ...] = ()  # how many follow the box, and with how many numbers each. Without this, a polygon


def label_files(dataset: Draft, folder: Path) -> list[str]:
    """The text files, without lists and notes. But train.txt is a label file where there is a train.jpg."""
    stems = {PurePosixPath(id).stem for id in dataset.ids or ()}
    files = []
    for file in list_files(folder, [".txt"]):
        stem = PurePosixPath(file).stem
        if stem in stems or stem.lower().partition(".")[0] not in _NOT_LABELS:
            files.append(file)
    lists = {path.name for path in _image_lists(folder)}
    return [file for file in files if file not in lists]


def attach(dataset: Draft, folder: Path, files: Sequence[str], picked: np.ndarray | None = None) -> None:
    """`picked` are the images that were handed out for labelling, if that is known."""
    paths = pair_by_stem(dataset, folder, files)
    is_selection = picked is not None and picked[[path is not None for path in paths]].all()
    seen = picked if is_selection else _exported(dataset, folder)
    if seen is None and 2 * (absent := paths.count(None)) > len(paths):
        raise DataError(
            f"{absent:,} of {len(paths):,} images have no text file in {folder}, so they may be empty or just "
            "unlabelled. Add an empty file for each image without objects, or give only the labelled images."
        )
    attach_files(dataset, folder, paths, _classes_near(folder), seen)


def _image_lists(folder: Path) -> list[Path]:
    """CVAT lists the images of a task beside its obj.data or data.yaml."""
    if not any((folder / name).is_file() for name in ("obj.data", "data.yaml")):
        return []
    texts = sorted(filter(Path.is_file, folder.glob("[!.]*.txt")))
    return [path for path in texts if is_image_name(read_text(path).strip().partition("\n")[0].strip())]


def _exported(dataset: Draft, folder: Path) -> np.ndarray | None:
    """The images that a labelling tool's export lists. Label Studio's, with notes.json, has a file for each instead."""
    lists = _image_lists(folder)
    if not lists and not any((place / "notes.json").is_file() for place in (folder, folder.parent)):
        return None
    names = [line.strip() for path in lists for line in read_text(path).split("\n")]
    return np.isin(np.arange(len(dataset)), [at for at in match_images(dataset, folder, names) if at is not None])


def attach_files(
    dataset: Draft, source: Path, files: Sequence[Path | None], classes: Classes, seen: np.ndarray | None = None
) -> None:
    """An image without a file has no objects, unless it is known that nobody has `seen` it."""
    empty = [None if seen is not None and not seen[at] else as_objects([], UNIT_SIZE) for at in range(len(files))]
    objects = [_read_objects(file, classes) if file else empty[at] for at, file in enumerate(files)]
    _check_corrected(dataset, source, files)
    set_labels(dataset, source, Annotations(objects, classes.names))
    dataset.files += [classes.source] if classes.source else []


def digest_of(text: str) -> str:
    """Of the rows of a label file, whatever their order and spacing."""
    return pairing.digest(sorted(line.split() for line in text.split("\n") if line.strip()))


def _check_corrected(dataset: Draft, source: Path, files: Sequence[Path | None]) -> None:
    """YOLO rows have no scores that would give predictions away, so select's table has a digest of each file."""
    first = next(filter(None, files), source)
    table = next(filter(os.path.isfile, (folder / PICKS for folder in Path(os.path.abspath(first)).parents)), None)
    if table is None or not (digests := digests_in(dataset, table)):
        return
    texts = {index: read_text(file) if (file := files[index]) else "" for index in digests}
    if all(digest_of(texts[index]) == digest for index, digest in digests.items()):
        raise pairing.uncorrected(source, f"delete the column {DIGEST} of {table}")


def load_yaml(path: Path) -> dict[str, Any]:
    import yaml  # slow to import, and seldom needed

    class Loader(yaml.SafeLoader):
        aliases = 0

        def fetch_alias(self) -> None:
            self.aliases += 1
            if self.aliases > _MOST_ALIASES:
                raise DataError(f"{path} has more than {_MOST_ALIASES} YAML aliases (*name). Write their values out.")
            super().fetch_alias()

    try:
        content = yaml.load(read_text(path), Loader)
    except (yaml.YAMLError, RecursionError, ValueError) as cause:
        mark = getattr(cause, "problem_mark", None)
        where = f"{path}: line {mark.line + 1}" if mark else path
        raise DataError(f"{where} is not plain YAML ({getattr(cause, 'problem', cause)}). Mend the file.") from None
    return content if isinstance(content, dict) else {}


def yaml_classes(path: Path, content: dict[str, Any]) -> Classes:
    names = content.get("names") or []
    if isinstance(names, dict) and all(str(key).isdecimal() and int(key) < _MOST_CLASSES for key in names):
        by_index = {int(key): name for key, name in names.items()}
        names = [by_index.get(index, "") for index in range(max(by_index) + 1)]
    if not isinstance(names, list) or not all(type(name) in (str, int) for name in names):
        raise DataError(
            f"{path}: names is no list of names, nor a mapping from index to name. "
            "Mend it, and put names such as no and on in quotes."
        )
    shape = content.get("kpt_shape") or []
    if shape and not (isinstance(shape, list) and len(shape) == 2 and type(shape[0]) is int and shape[1] in (2, 3)):
        raise DataError(f"{path}: kpt_shape is not the number of keypoints and then 2 or 3. Write it as [17, 3].")
    return Classes(path, [str(name) for name in names], tuple(shape))


def _classes_near(folder: Path) -> Classes:
    folder = Path(os.path.abspath(folder))
    places = [folder, folder.parent]
    if "labels" in (folder.name, folder.parent.name):  # labels/val and valid/labels lie two below the YAML file
        places.append(folder.parent.parent)
    for place in places:
        for path in (place / name for name in _NAME_FILES):
            if path.is_file():
                return Classes(path, [clean(line) for line in read_text(path).rstrip().splitlines()])
        paths = sorted(path for path in place.glob("[!.]*") if path.suffix in YAML_SUFFIXES and path.is_file())
        found = [yaml_classes(path, load_yaml(path)) for path in paths if "names" in read_text(path)]
        named = [classes for classes in found if classes.names]
        if other := next((classes for classes in named if classes.names != named[0].names), None):
            raise DataError(
                f"{named[0].source} and {other.source} name different classes. "
                f"Give the right one as DATA, or list the names in {folder / 'classes.txt'}."
            )
        if named:
            return named[0]
    return Classes()


def _read_objects(path: Path, classes: Classes) -> Objects:
    lines = enumerate(read_text(path).split("\n"), 1)
    boxes = [_box(f"{path}: line {number}", line.split(), classes) for number, line in lines if line.strip()]
    return as_objects(list(dict.fromkeys(boxes)), UNIT_SIZE)  # as in Ultralytics, a repeated row counts once


def _box(where: str, words: list[str], classes: Classes) -> Box:
    # Without a data.yaml, keypoints show by their visibilities. No polygon has whole numbers in just those places.
    is_pose = len(words) >= 8 and len(words) % 3 == 2 and all(as_number(word) in (0, 1, 2) for word in words[7::3])
    is_pose = is_pose and (len(words) % 2 == 0 or any(as_number(word) == 2 for word in words[7::3]))
    shape = classes.keypoints or (((len(words) - 5) // 3, 3) if is_pose else ())
    words, details = (words[:5], _keypoints(where, words[5:], *shape)) if shape else (words, Details())
    numbers = [number for number in map(as_number, words) if number is not None]
    is_polygon = len(words) >= 7 and len(words) % 2 == 1
    if len(numbers) < len(words) or not (len(words) == 5 or is_polygon):
        raise DataError(f"{where} is no box or polygon. Write five numbers: class, centre x and y, width and height.")
    index, *values = numbers
    if not index.is_integer() or not 0 <= index < _MOST_CLASSES:
        raise DataError(f"{where} has the class {words[0]}. Give a whole number from 0.")
    if classes.names and (index >= len(classes.names) or not classes.names[int(index)]):
        raise DataError(f"{where} has the class {words[0]}, which {classes.source} does not name. Mend one of them.")
    if min(values) < -_OVERHANG or max(values) > 1 + _OVERHANG:
        raise DataError(f"{where} has coordinates outside 0 to 1. Divide pixels by the image's width and height.")
    if is_polygon:
        across, down = values[::2], values[1::2]
        return Box(
            (min(across), min(down), max(across), max(down)),
            int(index),
            details=Details(outline=Outline((tuple(values),))),
        )
    x, y, width, height = values
    if min(width, height) < 0:
        raise DataError(f"{where} has a negative width or height. Mend it.")
    return Box((x - width / 2, y - height / 2, x + width / 2, y + height / 2), int(index), details=details)


def _keypoints(where: str, words: list[str], count: int, width: int) -> Details:
    numbers = [number for number in map(as_number, words) if number is not None]
    if not len(words) == len(numbers) == count * width:
        return Details(flaw=f"{where} has not {count * width} numbers after its box, for {count} keypoints. Mend it.")
    points = np.reshape(numbers, (count, width))
    seen = points[:, 2] if width == 3 else 2.0 * (points >= 0).all(axis=1)
    if (np.abs(points[seen > 0, :2] - 0.5) > 0.5 + _OVERHANG).any():
        return Details(flaw=f"{where} has keypoints outside 0 to 1. Divide pixels by the image's width and height.")
    return Details(tuple(np.column_stack([points[:, :2], seen]).ravel().tolist()))
