"""A YOLO data.yaml, whose val split is read."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from dfonnx.data.formats import yolo
from dfonnx.data.formats.draft import Draft
from dfonnx.data.formats.folders import read_folder
from dfonnx.data.formats.pairing import report_missing
from dfonnx.data.images.codecs import is_image_name
from dfonnx.data.tables.names import tidy
from dfonnx.errors import DataError, some
from dfonnx.files import read_json, read_text


def read_yolo_yaml(path: Path, *, labelled: bool) -> Draft:
    content = yolo.load_yaml(path)
    split = content.get("val") or content.get("valid") or content.get("validation")
    entries = split if isinstance(split, list) else [split]
    if not all(isinstance(entry, str) for entry in entries):
        raise DataError(f"{path} has no val split. Add a line such as val: images/val.")
    dataset = Draft(str(path), [])
    root, places = _locate(path, str(content.get("path") or ""), [tidy(str(entry)) for entry in entries])
    listed = sorted({image for place in places for image in _images(place, root)})
    images = [image for image in listed if os.path.isfile(image)]
    if not images:
        raise DataError(f"The val split of {path} has no images in {places[0]}. Check its path and val.")
    dataset.images, dataset.ids = images, _ids(images)
    report_missing(dataset, path, [str(image) for image in listed if not os.path.isfile(image)])
    if labelled:
        _attach(dataset, images, [place for place in places if place.is_dir()], yolo.yaml_classes(path, content), path)
    return dataset


def _attach(dataset: Draft, images: list[Path], folders: list[Path], classes: yolo.Classes, path: Path) -> None:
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


def _ids(images: list[Path]) -> list[str]:
    try:
        common = os.path.commonpath([image.parent for image in images])
    except ValueError:  # they lie on two Windows drives
        return [image.as_posix() for image in images]
    return [image.relative_to(common).as_posix() for image in images]


def _locate(path: Path, given: str, entries: list[str]) -> tuple[Path, list[Path]]:
    """The first root that has the val split, and the split's places in it."""
    here = Path(os.path.abspath(path)).parent
    # Ultralytics tries only the first two. The others keep a data set readable from any working directory.
    bases = [Path.cwd(), _datasets_folder(), here, here.parent] if given else [here]
    roots = list(dict.fromkeys(Path(os.path.abspath(base / os.path.expanduser(given))) for base in bases))
    for root in roots:
        # Roboflow writes ../valid/images for a folder that lies beside the file.
        options = [map(os.path.abspath, (root / entry, root / entry.removeprefix("../"))) for entry in entries]
        places = [Path(place) for each in options if (place := next(filter(os.path.exists, each), None))]
        if len(places) == len(entries):
            return root, places
    remedy = "Correct its path, or delete that line if the images lie beside the file." if given else "Correct its val."
    raise DataError(f"{path} has the val split {some(entries)}, which does not exist in {some(roots)}. {remedy}")


def _datasets_folder() -> Path:
    """Where Ultralytics keeps data sets: as its settings say, or else datasets/ in the working directory."""
    usual = {"win32": "~/AppData/Roaming", "darwin": "~/Library/Application Support"}
    home = os.environ.get("YOLO_CONFIG_DIR") or usual.get(sys.platform) or os.environ.get("XDG_CONFIG_HOME")
    folder = Path(os.path.expanduser(home or "~/.config"))
    for settings in (folder / "Ultralytics/settings.json", folder / "settings.json"):
        with suppress(DataError, KeyError, TypeError):
            return Path(read_json(settings)["datasets_dir"])
    return Path("datasets")


def _images(place: Path, root: Path) -> list[Path]:
    if place.is_dir():
        return [place / id for id in read_folder(place).ids or []]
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
