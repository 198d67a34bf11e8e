"""Label tables: finding their columns, and matching their rows to images."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from dfonnx.data.cells import as_number, read_rows
from dfonnx.data.dataset import Dataset, RawLabels
from dfonnx.data.folders import IMAGE_SUFFIXES
from dfonnx.errors import DataError, some

FILE_HEADERS = (
    *("file", "filename", "filepath", "path", "image", "imagepath", "imagename", "imagefile", "img", "imgpath"),
    *("imageid", "id", "name", "index", "fname"),
)
LABEL_HEADERS = (
    *("label", "labels", "class", "classes", "classid", "classname", "labelid", "labelname", "target", "category"),
    *("y", "truth", "groundtruth", "truelabel", "tags"),
)
_UNKNOWN = ("", "n/a", "#n/a", "nan", "?")


@dataclass(frozen=True)
class Table:
    path: Path
    keys: list[str] | None  # None: one label a row, in the images' order
    labels: list[tuple[str, ...]]  # several cells for multi-label or regression columns
    columns: list[str]
    audit: list[bool] | None


def read_table(path: Path) -> Table:
    rows = read_rows(path)
    words = [[re.sub(r"[\W_]", "", cell.lower()) for cell in row] for row in rows[:10]]
    start = next((at for at, row in enumerate(words) if _is_header(row, rows[at], len(rows[0]))), None)
    if start is None:
        header: list[str] = []
        names = [at for at, row in enumerate(rows[:4]) if any(map(_is_image_name, row))]
        body = rows[names[0] :] if names else rows  # what stands above the first file is a title or a header
    else:
        header, body = words[start], [row for row in rows[start + 1 :] if row != rows[start]]
    if not body:
        raise DataError(f"{path} has no rows below its header. Add one for each image.")
    width = len(body[0])
    key = _column(path, header, FILE_HEADERS)
    if key is None:
        key = next((at for at in range(width) if _is_image_name(body[0][at])), 0 if width > 1 else None)
    label = _column(path, header, LABEL_HEADERS)
    columns = [at for at in range(width) if at != key and (not header or header[at])] if label is None else [label]
    labels = [tuple("" if row[at].lower() in _UNKNOWN else row[at] for at in columns) for row in body]
    if len(columns) > 1 and any(cell and as_number(cell) is None for row in labels for cell in row):
        raise DataError(f"{path} has several columns that could be the label. Name them in a header: file, label.")
    audit = None
    if "audit" in header and "rank" in header:
        audit = [row[header.index("audit")].lower() in ("yes", "true", "1") for row in body]
    titles = [rows[start][at] for at in columns] if start is not None and len(columns) > 1 else []
    return Table(path, None if key is None else [row[key] for row in body], labels, titles, audit)


def listed_images(path: Path) -> Dataset:
    """A table as the data set: its files lie relative to it."""
    table = read_table(path)
    if not table.keys or not any(
        _is_image_name(key) or (path.parent / key).is_file() for key in table.keys[:20] if key
    ):
        raise DataError(f"{path} lists no image files. Give it a column named file, or pass it with --labels.")
    ids = list(dict.fromkeys(_tidy(key) for key in table.keys if key))
    dataset = Dataset(str(path), [path.parent / id for id in ids], ids)
    if any(any(row) for row in table.labels):
        attach(dataset, table)
    elif len(ids) < len(table.keys):
        dataset.warnings.append(f"{path} has {len(table.keys) - len(ids):,} duplicate rows, which count once.")
    return dataset


def attach(dataset: Dataset, table: Table) -> None:
    """Make the table's labels the data set's, and report what has no partner."""
    path, count = table.path, len(dataset)
    if not any(any(row) for row in table.labels):
        raise DataError(f"{path} holds no labels. Fill in a column named label.")
    if table.keys is None and (dataset.ids or len(table.labels) != count):
        cause = "names no files" if dataset.ids else f"has {len(table.labels):,} labels for {count:,} images"
        raise DataError(f"{path} {cause}. Give one row for each image, with the columns file and label.")
    keys = table.keys or [str(index) for index in range(count)]
    found: dict[int, int] = {}
    strays, repeats = [], []
    for row, (key, index) in enumerate(zip(keys, _match(dataset, keys, path), strict=True)):
        if index is None:
            strays.append(key or "(no file)")
        elif found.setdefault(index, row) != row:
            repeats.append(key)
            first, second = table.labels[found[index]], table.labels[row]
            if any(first) and any(second) and _values(first) != _values(second):
                raise DataError(f"{path} gives {key} two labels, {some(first)} and {some(second)}. Keep one row.")
            found[index] = found[index] if any(first) else row
    if not found:
        raise DataError(
            f"No row of {path} matches an image of {dataset.name}: it lists {some(keys, 2)}, and the images are named "
            f"like {dataset.id(0)}. Check that they belong together, and that the header is: file, label."
        )
    rows = [table.labels[found[index]] if index in found else ("",) * len(table.labels[0]) for index in range(count)]
    dataset.labels, dataset.label_source, dataset.folders = _raw(rows), str(path), []
    dataset.class_names = table.columns or dataset.class_names
    dataset.files.append(path)
    dataset.missing = strays
    bare = [dataset.id(index) for index, row in enumerate(rows) if not all(row)]
    if table.audit is not None:
        dataset.audit, bare = np.array([index in found and table.audit[found[index]] for index in range(count)]), []
    reports = {"duplicate rows": repeats, "rows with no image": strays, "images with no label": bare}
    dataset.warnings += [f"{path}: {len(names):,} {what}: {some(names)}." for what, names in reports.items() if names]


def _is_header(words: list[str], cells: list[str], width: int) -> bool:
    known = any(word in FILE_HEADERS or word in LABEL_HEADERS for word in words)
    return known and not any(map(_is_image_name, cells)) and sum(map(bool, cells)) >= min(width, 2)


def _column(path: Path, header: list[str], names: tuple[str, ...]) -> int | None:
    name = next((name for name in names if name in header), None)
    if name and header.count(name) > 1:
        raise DataError(f"{path} has two columns named {name}. Keep one.")
    return header.index(name) if name else None


def _is_image_name(cell: str) -> bool:
    return PurePosixPath(cell).suffix.lower() in IMAGE_SUFFIXES


def _tidy(key: str) -> str:
    return PurePosixPath(key.replace("\\", "/")).as_posix()


def _values(cells: tuple[str, ...]) -> list[float | str]:
    return [cell.casefold() if (number := as_number(cell)) is None else number for cell in cells]


def _raw(rows: list[tuple[str, ...]]) -> RawLabels:
    if len(rows[0]) == 1:
        return [row[0] or None for row in rows]
    return np.array([[as_number(cell) if cell else np.nan for cell in row] for row in rows], float)


def _match(dataset: Dataset, keys: list[str], path: Path) -> list[int | None]:
    """Each key's image: by its path, by a longer path that ends in it, or by a name that only one image has."""
    if dataset.ids is None:
        numbers = [as_number(key) for key in keys]
        return [int(n) if n is not None and n.is_integer() and 0 <= n < len(dataset) else None for n in numbers]
    exact, whole, loose = {}, defaultdict(list), defaultdict(list)
    for index, id in enumerate(dataset.ids):
        name = unicodedata.normalize("NFC", id)
        exact[name] = index
        whole[name.casefold()].append(index)
        parts = name.casefold().split("/")
        for tail in ("/".join(parts[at:]) for at in range(len(parts))):
            for form in {tail, tail.rpartition(".")[0]}:
                loose[form].append(index)
    named = {exact[name] for key in keys if (name := _tidy(key)) in exact}

    def find(key: str) -> int | None:
        if key in exact:
            return exact[key]
        parts = key.casefold().split("/")
        longer = (whole.get("/".join(parts[at:])) for at in range(len(parts)))
        options = next(filter(None, longer), None) or loose.get(key.casefold(), [])
        if len(options) > 1:
            names = some(dataset.id(index) for index in options)
            raise DataError(f"{path}: {key} could be any of {names}. Give each file's path inside the folder.")
        # Another folder's file of the same name must not take an image that has its own row.
        return options[0] if options and options[0] not in named else None

    return [find(_tidy(key)) if key else None for key in keys]
