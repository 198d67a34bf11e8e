"""A table as the data set: it lists image files that lie relative to it."""

import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path, PurePosixPath

from dfonnx.data.formats.draft import Draft
from dfonnx.data.formats.folders import read_folder
from dfonnx.data.formats.tables import attach
from dfonnx.data.images.codecs import is_image_name
from dfonnx.data.tables.columns import Columns, read_table
from dfonnx.data.tables.names import match_files, plain, tidy, unspell
from dfonnx.errors import DataError, some

ROW_MARK = "#"


def listed_rows(path: Path, named: Columns) -> tuple[Path, list[int]] | None:
    """The file and its rows, where every row of the table names one as FILE#ROW."""
    keys = next(iter(read_table(path, named, labelled=False).key_columns(for_files=True)), [""])
    files, _, rows = zip(*(key.rpartition(ROW_MARK) for key in keys), strict=True)
    named_files = [file if row.isdecimal() else "" for file, row in zip(files, rows, strict=True)]
    arrays = [file for file in dict.fromkeys(named_files) if os.path.isfile(path.parent / file)]
    if not arrays:
        return None
    if len(set(named_files)) > 1:
        raise DataError(f"{path} lists rows of {arrays[0]} among other things. Give each source a table of its own.")
    return path.parent / arrays[0], list(map(int, rows))


def listed_images(path: Path, named: Columns, *, labelled: bool = True) -> Draft:
    table = read_table(path, named, labelled=labelled)
    keys = _locate(path, table.key_columns(for_files=True))
    ids = list(dict.fromkeys(filter(None, keys)))
    dataset = Draft(str(path), [path.parent / id for id in ids], ids)
    if any(any(row) for row in table.labels):
        attach(dataset, replace(table, keys=[keys]))
    elif len(ids) < len(keys):
        dataset.warnings.append(f"{path} has {len(keys) - len(ids):,} duplicate rows, which count once.")
    return dataset


def _locate(table: Path, columns: list[list[str]]) -> list[str]:
    """Each row's path. One that is not found stays as it is, to be reported among the unreadable images."""
    finder = _Finder(table)
    for keys in columns:
        found = [finder.find(key) if key else None for key in keys]
        if not any(found) and not any("/" in tidy(key) for key in keys):
            # Bare names, whose images lie in a folder beside the table.
            ids = read_folder(table.parent).ids or []
            found = [None if index is None else ids[index] for index in match_files(ids, keys, table)]
        if any(found):
            return [path or (key and tidy(key)) for path, key in zip(found, keys, strict=True)]
    if columns and any(map(is_image_name, columns[0])):
        return [key and tidy(key) for key in columns[0]]
    raise DataError(f"{table} lists no image files. Name their column with --file-column, or pass it with --labels.")


class _Finder:
    """Finds a path whose names are spelt a little otherwise on the disk, or that lacks its extension."""

    def __init__(self, table: Path) -> None:
        self.table = table
        self._listings: dict[PurePosixPath, dict[str, list[str]]] = {}

    def find(self, key: str) -> str | None:
        for form in (tidy(key), key, unspell(key)):
            if os.path.isfile(self.table.parent / form):
                return form
        found = PurePosixPath()
        *folders, name = PurePosixPath(tidy(key)).parts or ("",)
        for folder in folders:
            is_there = os.path.isdir(self.table.parent / found / folder)
            found /= folder if is_there else self._listing(found).get(plain(folder), [folder])[0]
        entries = self._listing(found).get(plain(name), [])
        options = [entry for entry in entries if os.path.isfile(self.table.parent / found / entry)]
        if len(options) > 1:
            raise DataError(f"{self.table}: {key} could be any of {some(options)}. Give each file's whole name.")
        return str(found / options[0]) if options else None

    def _listing(self, folder: PurePosixPath) -> dict[str, list[str]]:
        if folder not in self._listings:
            listing = self._listings[folder] = defaultdict(list)
            try:
                entries = sorted(os.listdir(self.table.parent / folder))
            except (OSError, ValueError):
                entries = []
            for entry in entries:
                listing[plain(entry)].append(entry)
                if is_image_name(entry):
                    listing[plain(entry).rpartition(".")[0]].append(entry)
        return self._listings[folder]
