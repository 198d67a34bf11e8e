"""A YOLO data.yaml, whose val split is read."""

from __future__ import annotations

import os
from pathlib import Path

from dfonnx.data.codecs import is_image_name
from dfonnx.data.dataset import Dataset
from dfonnx.data.formats import yolo
from dfonnx.data.formats.folders import read_folder
from dfonnx.data.formats.pairing import report_missing
from dfonnx.data.names import tidy
from dfonnx.errors import DataError
from dfonnx.files import read_text


def read_yolo_yaml(path: Path, *, labelled: bool) -> Dataset:
    content = yolo.load_yaml(path)
    split = content.get("val") or content.get("valid") or content.get("validation")
    entries = split if isinstance(split, list) else [split]
    if not all(isinstance(entry, str) for entry in entries):
        raise DataError(f"{path} has no val split. Add a line such as val: images/val.")
    dataset = Dataset(str(path), [])
    root = _root(dataset, path, str(content.get("path") or "."))
    places = [_locate(path, root, tidy(str(entry))) for entry in entries]
    listed = sorted({image for place in places for image in _images(place, root)})
    images = [image for image in listed if os.path.isfile(image)]
    if not images:
        raise DataError(f"The val split of {path} has no images in {places[0]}. Check its path and val.")
    common = os.path.commonpath([image.parent for image in images])
    dataset.images, dataset.ids = images, [image.relative_to(common).as_posix() for image in images]
    report_missing(dataset, path, [str(image) for image in listed if not os.path.isfile(image)])
    if labelled:
        _attach(dataset, images, [place for place in places if place.is_dir()], yolo.yaml_classes(path, content), path)
    return dataset


def _attach(dataset: Dataset, images: list[Path], folders: list[Path], classes: yolo.Classes, path: Path) -> None:
    files = [_label_file(image) for image in images]
    if not any(files):
        raise DataError(
            f"No image of {path} has a text file in {_label_folder(images[0].parent)}. "
            "Give their folder with --labels, or go without them with --unlabelled."
        )
    yolo.attach_files(dataset, path, files, classes)
    label_folders = filter(Path.is_dir, map(_label_folder, folders))
    present = {folder / file for folder in label_folders for file in yolo.label_files(dataset, folder)}
    report_missing(dataset, path, sorted(str(file) for file in present.difference(files)))


def _root(dataset: Dataset, path: Path, given: str) -> Path:
    here = Path(os.path.abspath(path)).parent
    for base in (here, here.parent):
        if os.path.isdir(root := base / os.path.expanduser(given)):
            return root
    dataset.warn(f"{path} has the path {given}, which does not exist, so the images are read from beside the file.")
    return here


def _locate(path: Path, root: Path, entry: str) -> Path:
    # Roboflow writes ../valid/images for a folder that lies beside the file.
    for place in (root / entry, root / entry.removeprefix("../")):
        if os.path.exists(place):
            return Path(os.path.abspath(place))
    raise DataError(f"{path} has the val split {entry}, but {root / entry} does not exist. Check its path and val.")


def _images(place: Path, root: Path) -> list[Path]:
    if place.is_dir():
        return [place / id for id in read_folder(place, labelled=False).ids or []]
    if is_image_name(place.name):
        return [place]
    images = []
    for line in filter(None, map(str.strip, read_text(place).split("\n"))):
        options = [Path(os.path.abspath(base / tidy(line))) for base in (place.parent, root)]
        images.append(next(filter(os.path.isfile, options), options[0]))
    return images


def _label_folder(folder: Path) -> Path:
    """As in Ultralytics, the last folder named images becomes labels."""
    for above in (folder, *folder.parents):
        if above.name == "images":
            return above.with_name("labels") / folder.relative_to(above)
    return folder


def _label_file(image: Path) -> Path | None:
    options = (folder / f"{image.stem}.txt" for folder in (_label_folder(image.parent), image.parent))
    return next(filter(os.path.lexists, options), None)
