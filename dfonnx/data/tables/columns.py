"""Label tables: finding their columns."""

import re
from dataclasses import dataclass
from pathlib import Path

from dfonnx.data.images.codecs import is_image_name
from dfonnx.data.tables.cells import as_number, read_rows
from dfonnx.errors import DataError, some, suggest

FILE_HEADERS = (
    "file",
    "filename",
    "filepath",
    "path",
    "image",
    "imagepath",
    "imagename",
    "imagefile",
    "img",
    "imgpath",
)
ID_HEADERS = ("imageid", "id", "name", "index", "fname")  # they may hold a file's name, or just number the rows
_FILE_WORD = re.compile(r".*(file|path|image|img|photo|picture)(name)?s?")
LABEL_HEADERS = (
    *("label", "labels", "class", "classes", "classid", "classname", "labelid", "labelname", "target", "category"),
    *("y", "truth", "groundtruth", "truelabel", "tags", "text", "transcription"),
)
_PREDICTION_HEADERS = ("predicted", "prediction", "pred", "predictedlabel", "predictedclass")
_TRUTH = {"false": "0", "true": "1"}
_UNKNOWN = ("", "n/a", "#n/a", "nan", "?")


@dataclass(frozen=True)
class Table:
    path: Path
    keys: list[list[str]]  # the columns that may name the images, the likeliest first; none: they are in order
    labels: list[tuple[str, ...]]  # several cells for multi-label or regression columns
    columns: list[str]
    audit: list[bool] | None
    label_title: str  # in lower case, if one column's title says that it is the label
    others: dict[str, list[str]]  # the further columns, by their titles

    def key_columns(self, *, for_files: bool) -> list[list[str]]:
        """Row numbers never stand in for a likelier column: they would match files named by numbers, wrongly."""
        return [keys for at, keys in enumerate(self.keys) if not (at and for_files and _counts_rows(keys))]


@dataclass(frozen=True)
class Columns:
    """Those that the user has named, each by its title or by its number from 1."""

    file: str | None = None
    label: str | None = None
    group: str | None = None  # by its title alone. It is never taken for a label


def read_table(path: Path, named: Columns = Columns(), *, labelled: bool = True) -> Table:
    return table_of(path, read_rows(path), named, labelled=labelled)


def table_of(path: Path, rows: list[list[str]], named: Columns = Columns(), *, labelled: bool = True) -> Table:
    titles, body = _header_and_body(rows, [each for each in (named.file, named.label) if each and not each.isdecimal()])
    if not body:
        raise DataError(f"{path} has no rows below its header. Add one for each image.")
    header = _words(titles)
    file, label = (
        _named(path, titles or rows[0], len(body[0]), *each) for each in (("file", named.file), ("label", named.label))
    )
    if label is None:
        label = _column(path, header, LABEL_HEADERS)
        if labelled and (label is None or header[label] == "tags"):
            label = _field_column(path, titles, label)
    if label is not None and label == file:
        raise DataError(f"{path}: one column cannot be both the file and the label. Set --label-column to another.")
    key_columns = _key_columns(path, header, body, label) if file is None else [file]
    columns = [label] if label is not None else _other_columns(header, body, key_columns)
    grouping = [at for at, word in enumerate(header) if named.group and [word] == _words([named.group]) and at != label]
    columns = [at for at in columns if at not in grouping] if labelled else []
    if label is None and (own := [titles[at] for at in columns if header and header[at] in _PREDICTION_HEADERS]):
        raise DataError(
            f"{path} has no column named label, and '{own[0]}' holds a model's own answers, which cannot judge it. "
            "Add a column named label, with what a person sees in each image."
        )
    unknown = () if label is not None and header[label : label + 1] == ["text"] else _UNKNOWN  # "null" is a word too
    labels = [tuple("" if row[at].lower() in unknown else row[at] for at in columns) for row in body]
    if len(columns) > 1:
        labels = [tuple(_TRUTH.get(cell.lower(), cell) for cell in row) for row in labels]
        if text := next((cell for row in labels for cell in row if cell and as_number(cell) is None), None):
            raise DataError(
                f"{path} has several columns that could be the label, and '{text}' in them is no number. "
                "Name the right one with --label-column, or keep only the file and a column of numbers for each output."
            )
    audit = None
    if "audit" in header and "rank" in header:
        audit = [row[header.index("audit")].lower() in ("yes", "true", "1") for row in body]
    keys = [[row[at] for row in body] for at in key_columns if at not in columns]
    names = [titles[at] for at in columns] if titles and len(columns) > 1 else []
    further = (at for at, title in enumerate(titles) if title and at not in (*key_columns[:1], *columns))
    others = {titles[at]: [row[at] for row in body] for at in further}
    title = "label" if named.label else "" if label is None else header[label]
    return Table(path, keys, labels, names, audit, title, others)


def _named(path: Path, titles: list[str], width: int, role: str, name: str | None) -> int | None:
    if name is None:
        return None
    places = [at for at, title in enumerate(titles) if title == name]
    places = places or [at for at, word in enumerate(_words(titles)) if [word] == _words([name])]
    if len(places) == 1 or (not places and name.isdecimal() and 0 < int(name) <= width):
        return places[0] if places else int(name) - 1
    remedy = "Give its number, from 1." if places else suggest(name, titles)
    raise DataError(f"--{role}-column: {path} has {len(places) or 'no'} columns named '{name}'. {remedy}")


def _words(cells: list[str]) -> list[str]:
    return [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]


def _header_and_body(rows: list[list[str]], named: list[str]) -> tuple[list[str], list[list[str]]]:
    for at, row in enumerate(rows[:10]):
        if _is_header(row) or not set(_words(named)).isdisjoint(_words(row)):
            return row, [below for below in rows[at + 1 :] if below != row]
    first = next((at for at, row in enumerate(rows[:4]) if any(map(is_image_name, row))), 0)
    # What stands above the first file is a title or, if it fills its row, a header in other words.
    has_header = first > 0 and all(rows[first - 1][1:])
    return rows[first - 1] if has_header else [], rows[first:]


def _is_header(cells: list[str]) -> bool:
    known = any(word in (*FILE_HEADERS, *ID_HEADERS, *LABEL_HEADERS) for word in _words(cells))
    return known and not any(map(is_image_name, cells)) and sum(map(bool, cells)) >= min(len(cells), 2)


def _key_columns(path: Path, header: list[str], body: list[list[str]], label: int | None) -> list[int]:
    """The columns that may name the images, the likeliest first."""
    width = len(body[0])
    _column(path, header, (*FILE_HEADERS, *ID_HEADERS))  # refuses a title that stands twice
    titled = [header.index(word) for word in FILE_HEADERS if word in header]
    ids = [header.index(word) for word in ID_HEADERS if word in header]
    filled = [[row[at] for row in body[:100] if row[at]] for at in range(width)]
    with_names = [at for at in range(width) if any(is_image_name(cell) and "://" not in cell for cell in filled[at])]
    with_names.sort(key=lambda at: at not in titled + ids)
    worded = [at for at, word in enumerate(header) if _FILE_WORD.fullmatch(word)]
    masks = [at for at, word in enumerate(header) if "mask" in word]
    # A column that repeats 0 and 1 is a class, even if its title is "index" or "profile".
    flags = [at for at, cells in enumerate(filled) if set(cells) <= {"0", "1"} and len(cells) > len(set(cells))]
    likely = [at for at in (*titled, *with_names, *worded, *ids) if at not in (label, *masks, *flags)]
    urls = [at for at in range(width) if is_image_name(body[0][at])]
    return list(dict.fromkeys(likely)) or urls[:1] or ([0] if width > 1 else [])


def _field_column(path: Path, titles: list[str], otherwise: int | None) -> int | None:
    """FiftyOne's titles are paths such as ground_truth.label. Beside those, its tags are no classes."""
    fields = {
        at: title.lower().partition(".")[0] for at, title in enumerate(titles) if title.lower().endswith(".label")
    }
    likely = [at for at, name in fields.items() if name == "ground_truth"]
    likely = likely or [at for at, name in fields.items() if not name.startswith("pred")]
    if fields and len(likely) != 1:
        found = some(titles[at] for at in fields)
        raise DataError(f"{path} has {found}, so it is unclear where the labels are. Set --label-column.")
    return likely[0] if fields else otherwise


def _other_columns(header: list[str], body: list[list[str]], key_columns: list[int]) -> list[int]:
    """Where no column is named as the label: all that do not name the image."""
    titled = [at for at in range(len(body[0])) if not header or header[at]]
    # In a table of just "file" and "name", the name is the class.
    spare = [at for at in key_columns[1:] if not _counts_rows([row[at] for row in body])]
    return [at for at in titled if at not in key_columns] or spare


def _counts_rows(keys: list[str]) -> bool:
    return any(keys == [str(first + row) for row in range(len(keys))] for first in (0, 1))


def _column(path: Path, header: list[str], names: tuple[str, ...]) -> int | None:
    name = next((name for name in names if name in header), None)
    if name and header.count(name) > 1:
        raise DataError(f"{path} has two columns named {name}. Keep one.")
    return header.index(name) if name else None
