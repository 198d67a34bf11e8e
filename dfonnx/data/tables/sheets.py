"""The cells of Excel workbooks and JSON Lines files, as text."""

import json
import warnings
import zipfile
from pathlib import Path
from typing import Any

from dfonnx.errors import DataError, some
from dfonnx.files import MAX_TEXT_BYTES, read_text

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")


def workbook_rows(path: Path) -> list[list[str]]:
    """The only sheet that is filled and visible, or the one with a telling name. Formulas give their saved values."""
    try:
        sheets = _filled_sheets(path)
    except (DataError, MemoryError):
        raise
    except Exception as cause:  # openpyxl raises nearly anything on a damaged file
        if reason := getattr(cause, "strerror", None):
            raise DataError(f"{path} cannot be read: {reason}. Check the path.") from None
        raise DataError(f"{path} is damaged, encrypted or no .xlsx workbook ({cause}). Save it again.") from None
    named = [title for title in sheets if title.lower() in ("labels", "classes")]
    if len(sheets) > 1 and len(named) != 1:
        raise DataError(f"{path} has the sheets {some(sheets)}. Keep one, or name the one to read labels or classes.")
    return sheets[named[0]] if named else next(iter(sheets.values()), [])


def json_lines_rows(path: Path) -> list[list[str]]:
    """A header of the objects' keys, then a row for each."""
    records = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise DataError(f'{path}: line {number} is no JSON object. Write {{"file_name": "a.png", "label": 3}}.')
        records.append(record)
    keys = dict.fromkeys(key for record in records for key in record)
    # Nested values, such as a detector's boxes, are neither a file nor a label.
    header = [key for key in keys if not any(_is_nested(record.get(key)) for record in records)]
    return [header, *([_text(record.get(key)) for key in header] for record in records)]


def _filled_sheets(path: Path) -> dict[str, list[list[str]]]:
    import openpyxl  # slow to import, and seldom needed

    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_TEXT_BYTES:
            raise DataError(f"{path} unpacks to over the limit of 1 GiB for a table. Check that it is the right file.")
    sheets = {}
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # about styles and extensions
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # some programs declare fewer rows than they write
            rows = [cells for row in sheet.values if any(cells := [_text(value) for value in row])]
            if rows and sheet.sheet_state == "visible":
                sheets[sheet.title] = rows
    return sheets


def _is_nested(value: Any) -> bool:
    entries = value if isinstance(value, list) else []
    return isinstance(value, dict) or any(isinstance(entry, dict | list) for entry in entries)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ";".join(map(_text, value)) or "none"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)
