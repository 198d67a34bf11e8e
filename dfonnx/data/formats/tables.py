"""Matching a label table's rows to images."""

import numpy as np

from dfonnx.data.dataset import RawLabels
from dfonnx.data.formats.draft import Draft
from dfonnx.data.tables.cells import as_number
from dfonnx.data.tables.columns import Table
from dfonnx.data.tables.names import match_files
from dfonnx.errors import DataError, some


def attach(dataset: Draft, table: Table) -> None:
    """Make the table's labels the data set's, and report what has no partner."""
    path, count = table.path, len(dataset)
    if not any(any(row) for row in table.labels):
        only = "" if table.audit is None else ", only the model's own answers"
        raise DataError(f"{path} holds no labels{only}. Fill in a column named label, or set --label-column.")
    if not table.keys and (dataset.ids or len(table.labels) != count):
        cause = "names no files" if dataset.ids else f"has {len(table.labels):,} labels for {count:,} images"
        raise DataError(f"{path} {cause}. Give one row for each image, with the columns file and label.")
    keys, matches = _best_match(dataset, table)
    found: dict[int, int] = {}
    strays, repeats = [], []
    for row, (key, index) in enumerate(zip(keys, matches, strict=True)):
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
            f"like {dataset.id(0)}. Check that they belong together, or set --file-column."
        )
    rows = [table.labels[found[index]] if index in found else ("",) * len(table.labels[0]) for index in range(count)]
    dataset.set_labels(_raw(rows), path)
    dataset.class_names = table.columns or dataset.class_names
    dataset.label_names = table.columns
    dataset.missing = strays
    dataset.columns = {
        title: [cells[found[index]] if index in found else "" for index in range(count)]
        for title, cells in table.others.items()
    }
    bare = [dataset.id(index) for index, row in enumerate(rows) if not all(row)]
    if table.audit is not None:
        dataset.audit, bare = np.array([index in found and table.audit[found[index]] for index in range(count)]), []
    reports = {"duplicate rows": repeats, "rows with no image": strays, "images with no label": bare}
    dataset.warnings += [f"{path}: {len(names):,} {what}: {some(names)}." for what, names in reports.items() if names]


def _values(cells: tuple[str, ...]) -> list[float | str]:
    return [cell.casefold() if (number := as_number(cell)) is None else number for cell in cells]


def _raw(rows: list[tuple[str, ...]]) -> RawLabels:
    if len(rows[0]) == 1:
        return [row[0] or None for row in rows]
    return np.array([[as_number(cell) if cell else np.nan for cell in row] for row in rows], float)


def _best_match(dataset: Draft, table: Table) -> tuple[list[str], list[int | None]]:
    """The likeliest column that names any of the images, and the image of each row."""
    columns = table.key_columns(for_files=dataset.ids is not None) or [list(map(str, range(len(dataset))))]
    for keys in columns:
        matches = _match_rows(keys, len(dataset)) if dataset.ids is None else match_files(dataset.ids, keys, table.path)
        if any(index is not None for index in matches):
            # Names that match are no accident, but any column of numbers may match files that are numbered.
            if dataset.ids and keys is not columns[0] and all(as_number(key) is not None for key in keys if key):
                raise DataError(
                    f"{table.path}: {columns[0][0]} and the like match no image, and the column that starts with "
                    f"{keys[0]} may match only by chance. Name the right one with --file-column."
                )
            return keys, matches
    return columns[0], [None] * len(columns[0])


def _match_rows(keys: list[str], count: int) -> list[int | None]:
    numbers = [as_number(key) for key in keys]
    return [int(n) if n is not None and n.is_integer() and 0 <= n < count else None for n in numbers]
