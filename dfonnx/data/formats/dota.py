"""DOTA text files: one for each image, with a line for each object: four corners in pixels, a name and a difficulty."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from dfonnx.data.formats.draft import Draft
from dfonnx.data.formats.pairing import pair_by_stem, set_labels
from dfonnx.data.labels.annotations import Annotations, Box, Details, Outline, as_objects
from dfonnx.data.tables.cells import as_number
from dfonnx.errors import DataError
from dfonnx.files import read_text

_HEADERS = ("imagesource:", "gsd:")


def are_exports(folder: Path, files: Sequence[str]) -> bool:
    """By the first object in them. A YOLO line has only numbers."""
    words = next((words for file in files for _, words in _lines(folder / file)), [])
    return len(words) > 8 and as_number(words[8]) is None


def attach(dataset: Draft, folder: Path, files: Sequence[str]) -> None:
    names: dict[str, int] = {}
    objects = [
        as_objects([_box(f"{path}: line {number}", words, names) for number, words in _lines(path)], None)
        if path
        else None
        for path in pair_by_stem(dataset, folder, files)
    ]
    set_labels(dataset, folder, Annotations(objects, list(names), listed=False))


def _lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    lines = enumerate(read_text(path).split("\n"), 1)
    return ((number, line.split()) for number, line in lines if line.strip() and not line.startswith(_HEADERS))


def _box(where: str, words: list[str], names: dict[str, int]) -> Box:
    corners = [number for number in map(as_number, words[:8]) if number is not None]
    if len(corners) < 8 or len(words) < 9:
        raise DataError(
            f"{where} is no DOTA object. Write x and y of four corners, the class, and 0 or 1 for difficult."
        )
    *name, level = words[8:] if len(words) > 9 and words[-1].isdecimal() else [*words[8:], "0"]
    across, down = corners[::2], corners[1::2]
    box, index = (min(across), min(down), max(across), max(down)), names.setdefault(" ".join(name), len(names))
    return Box(box, index, difficult=int(level) > 0, details=Details(outline=Outline((tuple(corners),))))
