"""LabelMe: a JSON file for each image, with its shapes and flags."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from math import dist
from pathlib import Path
from typing import Any

from dfonnx.data.formats import marks
from dfonnx.data.formats.draft import Draft
from dfonnx.data.formats.folders import list_files
from dfonnx.data.formats.marks import Entry, Marks, Shape, around, class_name, number, understanding
from dfonnx.data.formats.pairing import check_unscored, named_after, pair_by_stem
from dfonnx.errors import DataError
from dfonnx.files import read_json, read_text

Record = dict[str, Any]
TOOL = "LabelMe"
_LOOKED_AT = 8
_OUTLINES = ("polygon", "rectangle", "mask", "rotation", "oriented_rectangle")  # the points span the object
_NO_OBJECTS = ("__ignore__", "_background_")


def is_export(content: Any) -> bool:
    return isinstance(content, dict) and "shapes" in content


def are_exports(folder: Path, files: Sequence[str]) -> bool:
    """Other programs also keep a JSON file for each photo. A damaged one is known too, so that it is reported."""
    for file in files[:_LOOKED_AT]:
        with suppress(DataError):
            if re.search(r'"shapes"\s*:', read_text(folder / file)):
                return True
    return False


def label_files(dataset: Draft, folder: Path) -> list[str]:
    """Also those whose image is missing, but no other JSON."""
    files = list_files(folder, [".json"])
    paired = named_after(map(dataset.id, range(len(dataset))), files)
    others = sorted(set(files).difference(paired))
    return paired + [file for file in others if are_exports(folder, [file])] if are_exports(folder, paired) else []


def attach(dataset: Draft, folder: Path, files: Sequence[str]) -> None:
    """A file belongs to the image of its own name. The imagePath in it is often from before a move."""
    entries, scores = [], []
    for index, path in enumerate(pair_by_stem(dataset, folder, files)):
        if path:
            content = read_json(path)
            with understanding(str(path), TOOL):
                entries.append(Entry(dataset.id(index), [_marks(content)]))
                scores += [shape.get("score") for shape in content["shapes"]]
    check_unscored(folder, scores)
    marks.attach(dataset, folder, entries)


def _marks(content: Record) -> Marks:
    width, height = (number(content.get(side) or 0) for side in ("imageWidth", "imageHeight"))
    found = Marks(size=(width, height) if min(width, height) > 0 else None)
    found.tags = [class_name(name) for name, ticked in (content.get("flags") or {}).items() if ticked]
    # Shapes of one class and one group are the parts of one object.
    objects: dict[tuple[str, Any, int], list[Any]] = defaultdict(list)
    for position, shape in enumerate(content["shapes"]):
        name, kind, group = class_name(shape["label"]), shape.get("shape_type") or "polygon", shape.get("group_id")
        if name in _NO_OBJECTS:
            found.unread.append(f"regions named {name}")
        elif kind in _OUTLINES or kind == "circle":
            points = _circle(*shape["points"]) if kind == "circle" else shape["points"]
            objects[name, group, position if group is None else 0] += points
        else:
            found.unread.append(f"{kind} shapes")
    found.shapes = [Shape(name, around(points)) for (name, _, _), points in objects.items()]
    return found


def _circle(centre: Sequence[float], edge: Sequence[float]) -> list[tuple[float, float]]:
    (x, y), radius = centre, dist(centre, edge)
    return [(x - radius, y - radius), (x + radius, y + radius)]
