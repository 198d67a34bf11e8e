"""Reading --labels, whatever its kind."""

import itertools
import os
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from dfonnx.data.formats import arrays, coco, cvat, dota, fiftyone, idx, label_studio, labelme, masks, tables, voc, yolo
from dfonnx.data.formats.beside import look_like_masks
from dfonnx.data.formats.draft import Draft
from dfonnx.data.formats.folders import check_folder_splits, list_files
from dfonnx.data.formats.pairing import count_partners
from dfonnx.data.formats.picks import Picked, labelled, picks_near, recall
from dfonnx.data.formats.tables import attach
from dfonnx.data.images.codecs import is_image_name
from dfonnx.data.tables.cells import read_rows
from dfonnx.data.tables.columns import Columns, read_table, table_of
from dfonnx.data.tables.sheets import WORKBOOK_SUFFIXES
from dfonnx.errors import DataError, some
from dfonnx.files import MAX_TEXT_BYTES, read_json, writing
from dfonnx.options.techniques import LABEL_FORMATS

_ARCHIVE_SUFFIXES = (".zip", ".tar", ".bz2", ".xz", ".zst", ".7z", ".rar")
_TEXT_SUFFIXES = (".xml", ".json", ".txt", ".csv", ".names", ".data", *yolo.YAML_SUFFIXES)
# Where labelling tools put the one file that holds all the labels.
_WHOLE_FILES = (
    "annotations.xml",
    "annotations/instances_*.json",
    "labels.json",
    "samples.json",
    "result.json",
    coco.ROBOFLOW,
)


def attach_labels(dataset: Draft, labels: Any, named: Columns = Columns(), form: str | None = None) -> None:
    """`form` is a key of LABEL_FORMATS. Without it, the files say what they are."""
    if not isinstance(labels, Path):
        dataset.labels, dataset.label_source = arrays.as_labels("--labels", labels, len(dataset)), "--labels"
        return
    picked = picks_near(dataset, labels)
    if form:
        if not os.path.exists(labels):
            raise DataError(f"{labels} does not exist. Check the path.")
        LABEL_FORMATS[form].load()(dataset, labels, named)
    elif os.path.isdir(labels):
        _attach_folder(dataset, labels, picked)
    elif labels.suffix.lower() == ".zip" and os.path.isfile(labels):
        _attach_archive(dataset, labels, picked)
    else:
        _attach_file(dataset, labels, named)
    recall(dataset, picked)
    if dataset.ids and dataset.audit is None and os.path.isdir(dataset.name):  # a selection's pool may be anything
        check_folder_splits(Path(dataset.name), list(itertools.compress(dataset.ids, labelled(dataset))))


def first_bytes(path: Path) -> bytes:
    if not os.path.exists(path):
        raise DataError(f"{path} does not exist. Check the path.")
    with arrays.reading(path), path.open("rb") as file:
        start = file.read(8)
    if not start:
        raise DataError(f"{path} is empty. Save or copy it again.")
    if path.suffix.lower() in _ARCHIVE_SUFFIXES:
        raise DataError(f"{path} is an archive. Unpack it, and give what it holds.")
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise DataError(f"{path} is a kind of workbook that dfonnx does not read. Save it as .xlsx or CSV.")
    return start


def _attach_file(dataset: Draft, path: Path, named: Columns = Columns()) -> None:
    start, suffix = first_bytes(path), path.suffix.lower()
    if suffix == ".json":
        _attach_json(dataset, path)
    elif suffix == ".xml":
        cvat.attach(dataset, path)
    elif suffix in yolo.YAML_SUFFIXES:
        raise DataError(f"{path} cannot serve as --labels. Give the folder that has a label file for each image.")
    elif start.startswith(b"PK\3\4") and suffix not in WORKBOOK_SUFFIXES:
        raise DataError(f"{path} is an archive. Save the labels as CSV or .xlsx, or as one .npy array.")
    elif start.startswith(b"\x93NUMPY") or idx.is_idx(start):
        values = idx.read_idx(path) if idx.is_idx(start) else arrays.read_npy(path)
        dataset.set_labels(arrays.as_labels(str(path), values, len(dataset)), path)
    elif (records := label_studio.records_in(rows := read_rows(path))) and not (named.file or named.label):
        label_studio.attach(dataset, path, records)
    else:
        attach(dataset, table_of(path, rows, named))


def _attach_json(dataset: Draft, path: Path) -> None:
    content = read_json(path)
    if label_studio.is_export(content):
        label_studio.attach(dataset, path, content)
    elif fiftyone.is_export(content):
        fiftyone.attach(dataset, path, content)
    elif coco.is_coco(content):
        coco.attach(dataset, path, content)
    elif labelme.is_export(content):
        labelme.attach(dataset, path.parent, [path.name])
    else:
        raise DataError(
            f"{path} is no COCO file that lists images, and no export of Label Studio, LabelMe or FiftyOne. "
            "Give one of those and name it with --label-format, or give a table with the columns file and label."
        )


def _attach_folder(dataset: Draft, folder: Path, picked: Picked | None) -> None:
    if voc.photo_folder(folder) or voc.is_export(folder):
        voc.attach_root(dataset, folder)
        return
    if (folder / cvat.SYNSETS).is_file():
        cvat.attach_lists(dataset, folder)
        return
    xml, texts = list_files(folder, [".xml"]), yolo.label_files(dataset, folder)
    images = masks.mask_files(dataset, folder)
    whole = _whole_files(folder)
    records = labelme.label_files(dataset, folder)
    found = {"VOC XML files": xml, "YOLO text files": texts, "masks": images}
    nested = all("/" in file for file in images)
    # An export may come with copies of the photos.
    if images and (xml or texts or records or whole or nested) and not look_like_masks(folder, images):
        del found["masks"]
    paired = [kind for kind, files in found.items() if count_partners(dataset, files)]
    if records and not paired:  # beside another kind, they are what that was converted from
        labelme.attach(dataset, folder, records)
        return
    if len(paired) > 1:
        raise DataError(f"{folder} holds both {' and '.join(paired)}. Say which to read with --label-format.")
    if len(whole) > 1 and not paired:
        raise DataError(f"{folder} holds {some(path.name for path in whole)}. Give one of them as --labels.")
    kind = next(iter(paired or [kind for kind, files in found.items() if files]), None)
    if whole and not paired:
        _attach_file(dataset, whole[0])
    elif kind == "VOC XML files":
        voc.attach(dataset, folder, xml)
    elif kind == "YOLO text files" and dota.are_exports(folder, texts):
        dota.attach(dataset, folder, texts)
    elif kind == "YOLO text files":
        yolo.attach(dataset, folder, texts, picked.picked if picked else None)
    elif kind == "masks":
        masks.attach(dataset, folder, images)
    elif images:
        cvat.attach_class_folders(dataset, folder, images)
    else:
        raise DataError(
            f"{folder} holds no YOLO text files, VOC XML files, LabelMe files or masks. "
            "Give their folder, a COCO file or a table."
        )


def _whole_files(folder: Path) -> list[Path]:
    if (folder / "report.html").exists():  # a run folder, whose result.json is dfonnx's own
        return []
    found = [path for pattern in _WHOLE_FILES for path in sorted(folder.glob(pattern))]
    return found or list(folder.glob("labels.csv"))


def _attach_archive(dataset: Draft, path: Path, picked: Picked | None) -> None:
    """Only text is unpacked, into a folder that is gone when this returns."""
    with writing(Path(tempfile.gettempdir())), tempfile.TemporaryDirectory(prefix="dfonnx-") as scratch:
        # Two levels down, because YOLO's class names are also looked for above the labels.
        folder = Path(scratch, "unpacked", "archive")
        names = _unpack(path, folder)
        images = [name for name in names if is_image_name(name)]
        if any("SegmentationClass/" in name for name in images) and not any(folder.rglob("*.xml")):
            raise DataError(f"{path} is an archive of masks. Unpack it, and give their folder.")
        if not folder.exists():
            if not images or not all("/" in name for name in images):
                raise DataError(f"{path} is an archive with no label files. Unpack it, and give what it holds.")
            cvat.attach_class_folders(dataset, path, images)
            return
        while len(inside := list(folder.iterdir())) == 1 and inside[0].is_dir() and inside[0].name != "annotations":
            folder = inside[0]
        with _speaking_of(path, folder, dataset):
            if len(inside) == 1 and inside[0].suffix in (".json", ".csv"):
                _attach_file(dataset, inside[0])
            else:
                picked = picks_near(dataset, folder) or picked
                _attach_folder(dataset, folder, picked)
                recall(dataset, picked)
        dataset.files = [*(file for file in dataset.files if not file.is_relative_to(scratch)), path]


def _unpack(path: Path, folder: Path) -> list[str]:
    """Returns the names of all its files."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = [each for each in archive.infolist() if not each.is_dir() and not _is_clutter(each.filename)]
            texts = [each for each in members if each.filename.lower().endswith(_TEXT_SUFFIXES)]
            if sum(each.file_size for each in texts) > MAX_TEXT_BYTES:
                raise DataError(f"{path} unpacks to over the limit of 1 GiB of text. Check that it is the right file.")
            archive.extractall(folder, texts)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, OSError, ValueError) as cause:
        raise DataError(f"{path} is an archive that cannot be unpacked ({cause}). Export it again.") from None
    return [each.filename for each in members]


def _is_clutter(name: str) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in PurePosixPath(name).parts)


@contextmanager
def _speaking_of(archive: Path, folder: Path, dataset: Draft) -> Iterator[None]:
    """Messages name the archive, and not the place where it was unpacked."""
    try:
        yield
    except DataError as error:
        raise DataError(str(error).replace(str(folder), str(archive))) from None
    dataset.warnings[:] = [warning.replace(str(folder), str(archive)) for warning in dataset.warnings]
    dataset.label_source = str(archive)


def as_table(dataset: Draft, path: Path, named: Columns) -> None:
    first_bytes(path)
    tables.attach(dataset, read_table(path, named))


def as_coco(dataset: Draft, path: Path, _: Columns) -> None:
    if not coco.is_coco(content := read_json(path)):
        raise DataError(f"{path} is no COCO file: it lists no images. Check --label-format.")
    coco.attach(dataset, path, content)


def as_yolo(dataset: Draft, folder: Path, _: Columns) -> None:
    picked = picks_near(dataset, folder)
    yolo.attach(dataset, folder, _in(folder, yolo.label_files(dataset, folder)), picked.picked if picked else None)


def as_dota(dataset: Draft, folder: Path, _: Columns) -> None:
    dota.attach(dataset, folder, _in(folder, yolo.label_files(dataset, folder)))


def as_voc(dataset: Draft, folder: Path, _: Columns) -> None:
    voc.attach(dataset, folder, _in(folder, list_files(folder, [".xml"])))


def as_masks(dataset: Draft, folder: Path, _: Columns) -> None:
    masks.attach(dataset, folder, _in(folder, masks.mask_files(dataset, folder)))


def as_labelme(dataset: Draft, folder: Path, _: Columns) -> None:
    labelme.attach(dataset, folder, _in(folder, labelme.label_files(dataset, folder)))


def _in(folder: Path, files: Sequence[str]) -> Sequence[str]:
    if not files:
        raise DataError(f"{folder} is no folder with labels of that format. Check --labels and --label-format.")
    return files
