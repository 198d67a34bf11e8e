"""Text tables as spreadsheets save them, and tables that stay text when a spreadsheet opens them."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from dfonnx.data.tables.sheets import JSON_LINES_SUFFIXES, WORKBOOK_SUFFIXES, json_lines_rows, workbook_rows
from dfonnx.errors import DataError
from dfonnx.files import read_text

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES, *JSON_LINES_SUFFIXES)
# What a spreadsheet would take for a formula, a number, a date or a truth value.
_ACTIVE = re.compile(r"\s*[=+\-@']|[\t\r\n]|(?=\D*\d)[\d\s.,:/%eE+-]+$|(true|false)$", re.IGNORECASE)


def read_rows(path: Path) -> list[list[str]]:
    """The rows and columns that are not blank."""
    suffix = path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES or suffix in JSON_LINES_SUFFIXES:
        raw = workbook_rows(path) if suffix in WORKBOOK_SUFFIXES else json_lines_rows(path)
        rows = [cells for row in raw if any(cells := [clean(cell) for cell in row])]
        if not rows:
            raise DataError(f"{path} is empty. Check the file.")
    else:
        rows = _split_text(path)
    width = max(map(len, rows))
    padded = [row + [""] * (width - len(row)) for row in rows]
    used = [column for column in range(width) if any(row[column] for row in padded)]
    return [[row[column] for column in used] for row in padded]


def _split_text(path: Path) -> list[list[str]]:
    """Split at the separator that gives most rows the same number of cells."""
    separators = ",;\t| "
    text = read_text(path)
    if declared := re.match(r'"?sep=(.)"?.*\n', text):
        separators, text = declared[1], text[declared.end() :]
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # a cell may hold all of an image's regions
    best: list[list[str]] = []
    best_share = -1.0
    for separator in separators:
        try:
            reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            rows = [cells for row in reader if any(cells := [clean(cell) for cell in row])]
        except csv.Error:
            continue
        widths = Counter(len(row) for row in rows if len(row) > 1)
        share = max(widths.values(), default=0) / max(len(rows), 1)
        # A space also stands inside names, so it separates only where nothing else does.
        if (share if share >= 0.5 else 0) > best_share and not (separator == " " and best_share > 0):
            best, best_share = rows, share if share >= 0.5 else 0
    if not best:
        raise DataError(f"{path} is empty, or has a quotation mark that is never closed. Check the file.")
    return best


def clean(cell: str) -> str:
    text = unicodedata.normalize("NFC", cell).replace("\xa0", " ").strip(" \t\n\ufeff\u200b")
    return text[1:] if text.startswith("'") and _ACTIVE.match(text[1:]) else text


def as_number(text: str) -> float | None:
    """The value of 3, 3.0 or 3,0, and None for anything that is no plain number."""
    plain = re.fullmatch(r"[-+\u2212]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?", text)
    return float(text.replace(",", ".").replace("\u2212", "-")) if plain else None


def write_rows(rows: Iterable[Sequence[object]]) -> bytes:
    """CSV in which text that a spreadsheet would interpret starts with an apostrophe. `read_rows` removes it."""
    file = io.StringIO()
    csv.writer(file).writerows(
        [f"'{cell}" if isinstance(cell, str) and _ACTIVE.match(cell) else cell for cell in row] for row in rows
    )
    text = file.getvalue()
    return text.encode("utf-8" if text.isascii() else "utf-8-sig", errors="replace")  # Excel needs the mark
