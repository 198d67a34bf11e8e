"""Lists of class names."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dfonnx.data.labels.known_classes import is_gap
from dfonnx.data.tables.cells import as_number, clean, read_rows
from dfonnx.data.tables.sheets import WORKBOOK_SUFFIXES
from dfonnx.errors import DataError, some
from dfonnx.files import read_json, read_text

_HEADER = re.compile(r"(class|classes|label|labels|name|names|category|(class|label)[ _]?names?)", re.IGNORECASE)


def read_classes(source: Any, count: int) -> list[str]:
    """`count` names in output order: one a line, one line of them, a table of index and name, or JSON.

    A count of 0 takes as many as there are.
    """
    name = str(source) if isinstance(source, Path) else "--classes"
    if not isinstance(source, Path):
        readings = [[str(entry) for entry in source]] if isinstance(source, Sequence) else [[]]
    elif source.suffix.lower() == ".json":
        readings = [_from_json(source)]
    else:
        readings = _from_text(source, count)
    count = count or len(readings[0])
    names = next((names for names in readings if len(names) == count and all(names)), None)
    if names is None and len(readings[0]) == count:
        raise DataError(f"{name} has no name for class {readings[0].index('')}. Give every class one.")
    if names is None:
        raise DataError(
            f"{name} lists {len(readings[0]):,} classes ({some(readings[0], 3)}), but the model has {count:,}. "
            "Give one name a line, in output order, with no title."
        )
    return names


def _from_text(path: Path, count: int) -> list[list[str]]:
    """The ways to read the file, the likeliest first."""
    rows = read_rows(path)
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        lines = [" ".join(filter(None, row)) for row in rows]
    else:
        lines = [line for line in map(clean, read_text(path).split("\n")) if line.strip(",;\t") and line[:4] != "sep="]
    numbered = _numbered(rows)
    # Only a space can also stand inside a name.
    is_spaced = not any(re.search(r"[,;\t|]|^\d+:", line.strip(",;\t")) for line in lines)
    if is_spaced and (_is_one_word(numbered) or 2 * len(numbered) <= len(rows) == count):
        numbered = []
    if numbered and len(numbered) >= len(rows) - 4:
        return [numbered]
    if len(lines) == 1 and count != 1:
        return [rows[0]]
    names = [_unquoted(line.strip(",;\t")) for line in lines]
    headers = [at for at, name in enumerate(names[:3]) if _HEADER.fullmatch(name)]
    if headers and (headers[-1] == 0 or len(names) - headers[-1] - 1 == count):
        return [names[headers[-1] + 1 :]]
    return [names]


def _numbered(rows: list[list[str]]) -> list[str]:
    """The names of a table that has a column of indices, in that column's order."""
    titled = [
        at
        for row in rows[:5]
        if as_number(row[0]) is None
        for at, cell in enumerate(row)
        if at and _HEADER.fullmatch(cell)
    ]
    if titled and len(rows[0]) > 2:
        rows = [[row[0], row[titled[-1]]] for row in rows]
    filled = [list(filter(None, row)) or [""] for row in rows]  # names of several words make the rows ragged
    for column in (0, -1) if len(rows[0]) > 1 else ():
        pairs = [(as_number(row[column].rstrip(":")), row[1:] if column == 0 else row[:-1]) for row in filled]
        named = sorted((number, " ".join(rest)) for number, rest in pairs if number is not None)
        numbers = [number for number, _ in named]
        if len(named) > 1 and numbers in (list(range(len(named))), list(range(1, len(named) + 1))):
            return [name for _, name in named]
    return []


def _is_one_word(names: list[str]) -> bool:
    """Whether the numbers are needed to tell these apart, as in "grade 0" and "grade 1", or "1 star" and "2 stars"."""
    words = [name.casefold() for name in names if not is_gap(name)]
    different = set(words)
    is_repeated = len(different) < len(words) and 2 * len(different) <= len(words) + 1
    return is_repeated or (len(words) > 1 and len({re.sub("e?s?$", "", word) for word in different}) == 1)


def _unquoted(line: str) -> str:
    return clean(line[1:-1].replace('""', '"')) if len(line) > 1 and line[0] == line[-1] == '"' else clean(line)


def _from_json(path: Path) -> list[str]:
    content = read_json(path)
    try:
        if isinstance(content, dict):
            content = content.get("id2label", content)
            if all(isinstance(value, int) for value in content.values()):
                content = {str(value): key for key, value in content.items()}
            content = [content[str(index)] for index in range(len(content))]
        return [str(entry[-1] if isinstance(entry, list) else entry) for entry in content]
    except (ValueError, KeyError, TypeError, IndexError, AttributeError, RecursionError):
        raise DataError(f"{path} is no JSON list of names, nor an object from index to name. Check it.") from None
