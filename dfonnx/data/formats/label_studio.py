"""What Label Studio exports: JSON, which has whole tasks, and JSON-MIN and CSV, which have a row an annotation."""

import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dfonnx.data.formats import marks
from dfonnx.data.formats.draft import Draft
from dfonnx.data.formats.marks import Entry, Marks, Shape, around, class_name, corners_of, number, understanding
from dfonnx.data.formats.yolo import UNIT_SIZE
from dfonnx.data.images.codecs import is_image_name
from dfonnx.data.images.fitting import MAX_PIXELS
from dfonnx.errors import DataError, some

Record = dict[str, Any]
TOOL = "Label Studio"
# What select adds to each task's data. Label Studio hands it back in all three formats.
FILE, AUDIT, REASON = "dfonnx_file", "dfonnx_pick", "dfonnx_reason"
CLASS_FIELD = "label"
_BOOKKEEPING = {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement", "history"}
_NAME_LISTS = ("rectanglelabels", "polygonlabels", "brushlabels", "labels")
_UNREAD = {"keypointlabels": "keypoints", "ellipselabels": "ellipses", "taxonomy": "taxonomies"}


def is_export(content: Any) -> bool:
    first = content[0] if isinstance(content, list) and content else content
    return isinstance(first, dict) and (isinstance(first.get("data"), dict) or "annotation_id" in first)


def attach(dataset: Draft, path: Path, content: Any) -> None:
    records = content if isinstance(content, list) else [content]
    with understanding(str(path), TOOL):
        entries = _from_rows(path, records) if "annotation_id" in records[0] else _from_tasks(path, records)
    marks.attach(dataset, path, entries)


def records_in(rows: list[list[str]]) -> list[Record]:
    """A CSV export as JSON-MIN would have it, or nothing for any other table."""
    for at, header in enumerate(rows[:10]):
        titles = [title.lower().replace(" ", "_") for title in header]
        if {"annotator", "annotation_id"} <= set(titles):
            body = (row for row in rows[at + 1 :] if row != header)
            return [{title: _parsed(cell) for title, cell in zip(titles, row, strict=True)} for row in body]
    return []


def _parsed(cell: str) -> Any:
    if cell.startswith(("[{", '["', "{", "[]")):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    return cell or None


def _from_tasks(path: Path, tasks: list[Record]) -> list[Entry]:
    key = _image_key(path, [task["data"] for task in tasks])
    kept = []
    for position, task in enumerate(tasks, 1):
        with understanding(_where(path, task, position), TOOL):
            kept.append([[_field_and_value(result) for result in each.get("result") or ()] for each in _valid(task)])
    _check_opened(path, tasks)
    fields = {name for versions in kept for results in versions for name, value in results if _is_choice(value)}
    chosen, entries = _class_field(path, fields, CLASS_FIELD in fields), []
    for position, (task, versions) in enumerate(zip(tasks, kept, strict=True), 1):
        with understanding(_where(path, task, position), TOOL):
            entries.append(_entry(task["data"], key, [_marks(results, chosen) for results in versions]))
    return entries


def _check_opened(path: Path, tasks: list[Record]) -> None:
    """Label Studio can turn all predictions into annotations at once. Those took nobody any time."""
    annotations = [each for task in tasks for each in _valid(task)]
    are_copies = all(each.get("parent_prediction") and not each.get("lead_time") for each in annotations)
    if are_copies and (annotations or any(task.get("predictions") for task in tasks)):
        raise DataError(
            f"{path} holds only the model's own answers, and predictions do not count as labels. "
            "Correct and submit the tasks in Label Studio, then give its export."
        )


def _valid(task: Record) -> list[Record]:
    """Its annotations, newest first: those that are marked as ground truth, or else all that were not skipped."""
    annotations = task.get("annotations") or task.get("completions") or []
    done = [each for each in annotations if not each.get("was_cancelled") and not each.get("skipped")]
    done.sort(key=lambda each: str(each.get("updated_at") or ""), reverse=True)
    return [each for each in done if each.get("ground_truth")] or done


def _field_and_value(result: Record) -> tuple[str, Record]:
    size = {key: result[key] for key in ("original_width", "original_height") if key in result}
    return result.get("from_name", ""), result.get("value", {}) | size  # a relation has neither


def _from_rows(path: Path, rows: list[Record]) -> list[Entry]:
    """Here the task's own data and the answers stand side by side, and a lone choice is plain text."""
    key = _image_key(path, rows)
    # What a task without an annotation has is no answer.
    given = {name for row in rows if not row["annotation_id"] for name, value in row.items() if value is not None}
    skipped = _BOOKKEEPING | given | {key, FILE, AUDIT, REASON}
    kept = [
        [
            (name, value)
            for name, cell in row.items()
            if name not in skipped and not (isinstance(cell, str) and is_image_name(_file_name(cell)))
            for value in _values(cell)
        ]
        for row in rows
    ]
    fields = {name for results in kept for name, value in results if _is_choice(value)}
    has_others = any("choices" not in value for results in kept for _, value in results)
    is_ours = FILE in rows[0] and CLASS_FIELD in fields
    chosen = None if has_others and len(fields) > 1 else _class_field(path, fields, is_ours)
    entries = []
    for position, (row, results) in enumerate(zip(rows, kept, strict=True), 1):
        with understanding(_where(path, row, position), TOOL):
            entries.append(_entry(row, key, [_marks(results, chosen)] if row["annotation_id"] else []))
    return entries


def _values(cell: Any) -> list[Record]:
    if isinstance(cell, str) and cell.startswith(("[{", '{"')):
        raise ValueError(f"the cell that starts {cell[:30]} is cut short")
    parts = cell if isinstance(cell, list) else [cell]
    return [{"choices": [part]} if isinstance(part, str) else part for part in parts if isinstance(part, str | dict)]


def _is_choice(value: Record) -> bool:
    """A choice that has a place describes one region, and not the image."""
    return "choices" in value and value.keys().isdisjoint(("x", "points", "rle"))


def _class_field(path: Path, fields: Collection[str], is_named: bool) -> str | None:
    if is_named:
        return CLASS_FIELD
    if len(fields) > 1:
        raise DataError(
            f"{path} has several fields that could be the class: {some(sorted(fields))}. Export it as JSON, with the "
            f"right Choices named {CLASS_FIELD} if there are several, or delete the other columns."
        )
    return next(iter(fields), None)


def _image_key(path: Path, records: Sequence[Record]) -> str:
    keys = {
        key
        for record in records
        for key, value in record.items()
        if isinstance(value, str) and is_image_name(_file_name(value))
    }
    if len(keys) == 1:
        return keys.pop()
    if "image" in records[0]:
        return "image"
    cause = f"several images in a task ({some(sorted(keys))})" if keys else "no image in its tasks"
    raise DataError(f"{path} names {cause}. Give the one that the model reads under the key image.")


def _file_name(url: str) -> str:
    """The part of a link that names the file. Matching it to an image undoes its quoting and an upload's prefix."""
    if served := re.search(r"/(?:local-files/?\?d|uploaded/?\?filepath)=(.*)", url):
        return served[1]
    return url.partition("?")[0] if url.startswith(("http://", "https://")) else url


def _entry(data: Record, key: str, versions: list[Marks]) -> Entry:
    if data.get(FILE) is None and not isinstance(data.get(key), str):
        raise ValueError("it names no image")
    name = _file_name(data[key]) if data.get(FILE) is None else str(data[FILE])
    return Entry(name, versions, str(data[AUDIT]).lower() == "audit" if data.get(AUDIT) else None)


def _where(path: Path, record: Record, position: int) -> str:
    return f"{path}: task " + (f"id {record['id']}" if record.get("id") else f"number {position}")


def _marks(results: list[tuple[str, Record]], class_field: str | None) -> Marks:
    found, bare = Marks(), []
    for name, value in results:
        titles: Any = next((value[key] for key in _NAME_LISTS if value.get(key)), [])
        if _is_choice(value):
            found.tags += map(class_name, _listed(value["choices"]) if name == class_field else ())
        elif unread := [kind for key, kind in _UNREAD.items() if key in value]:
            found.unread += unread
        elif "rle" in value and titles:
            found.size = _size(value["original_width"], value["original_height"])
            found.strokes.append((class_name(_listed(titles)[0]), bytes(_listed(value["rle"]))))
        elif "points" in value or ("x" in value and "height" in value):
            corners = _corners(value, found)
            found.shapes += [Shape(class_name(title), corners) for title in _listed(titles)]
            bare += [] if titles else [corners]
        elif titles or "rle" in value:
            found.unread.append("regions of other kinds")
        elif (amount := value.get("number", value.get("rating"))) is not None:
            found.numbers[name] = number(amount)
    # A project may record a region's outline, its class and notes on it as separate results.
    if set(bare) - {shape.corners for shape in found.shapes}:
        raise ValueError("a region has no class")
    return found


def _listed(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError(f"{value!r} is no list")
    return value


def _size(width: Any, height: Any) -> tuple[float, float]:
    size = number(width), number(height)
    if min(size) < 1 or size[0] * size[1] > MAX_PIXELS:
        raise ValueError(f"its image is {width} by {height} pixels")
    return size


def _corners(value: Record, found: Marks) -> tuple[float, ...]:
    """From percent to the pixels of `found.size`, which the image's first region sets."""
    degrees = number(value.get("rotation") or 0)
    if found.size is None:
        has_size = degrees or value.get("original_width")
        found.size = _size(value["original_width"], value["original_height"]) if has_size else UNIT_SIZE
    across, down = found.size[0] / 100, found.size[1] / 100
    if "points" in value:
        return around([(number(x) * across, number(y) * down) for x, y in value["points"]])
    left, top = number(value["x"]) * across, number(value["y"]) * down
    right, bottom = left + number(value["width"]) * across, top + number(value["height"]) * down
    return around(corners_of(left, top, right, bottom), degrees, (left, top))
