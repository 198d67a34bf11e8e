"""What FiftyOne exports: labels.json of its classification and detection data sets, and samples.json."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dfonnx.data.formats import marks
from dfonnx.data.formats.draft import Draft
from dfonnx.data.formats.marks import Entry, Marks, Shape, class_name, number, understanding
from dfonnx.data.formats.pairing import are_scored, check_unscored
from dfonnx.data.formats.yolo import UNIT_SIZE
from dfonnx.errors import DataError, some

Record = dict[str, Any]
TOOL = "FiftyOne"
TRUTH = "ground_truth"
_LISTS = {"Classifications": "classifications", "Detections": "detections"}
_KINDS = ("Classification", "Regression", *_LISTS)
_MOST_SHARE = 1.5  # boxes may reach past the edge, but much larger numbers are pixels


def is_export(content: Any) -> bool:
    if not isinstance(content, dict) or "images" in content:
        return False
    return isinstance(content.get("labels"), dict) or isinstance(content.get("samples"), list)


def attach(dataset: Draft, path: Path, content: Record) -> None:
    with understanding(str(path), TOOL):
        if "samples" in content:
            classes, labels = [], _from_samples(path, content["samples"])
        else:
            classes = [class_name(name) for name in content.get("classes") or ()]
            labels = [(name, _as_records(value)) for name, value in content["labels"].items()]
    entries = []
    for name, records in labels:
        with understanding(f"{path}: the label of {name}", TOOL):
            entries.append(Entry(name, [] if records is None else [_marks(records, classes)]))
    check_unscored(path, _confidences([records for _, records in labels]))
    marks.attach(dataset, path, entries, classes)


def _as_records(value: Any) -> list[Record] | None:
    if value is None:
        return None
    parts = value if isinstance(value, list) else [value]
    return [part if isinstance(part, dict) else {"label": part} for part in parts]


def _from_samples(path: Path, samples: list[Record]) -> list[tuple[str, list[Record] | None]]:
    names = {name for each in samples for name, value in each.items() if _kind(value) in _KINDS}
    fields = {name: [_in_field(sample.get(name)) for sample in samples] for name in sorted(names)}
    likely = [name for name in fields if not name.startswith("pred") and not are_scored(_confidences(fields[name]))]
    likely = [TRUTH] if TRUTH in fields else likely
    if len(likely) != 1:
        cause = f"several fields of labels ({some(likely)})" if likely else "no labels, and predictions do not count"
        raise DataError(f"{path} has {cause}. Name the field that holds the labels {TRUTH}, and export again.")
    # An export with the images keeps them in data/, which is no part of their names.
    files = [sample["filepath"].replace("\\", "/").removeprefix("data/") for sample in samples]
    return list(zip(files, fields[likely[0]], strict=True))


def _kind(value: Any) -> Any:
    return value.get("_cls") if isinstance(value, dict) else None


def _in_field(value: Record | None) -> list[Record] | None:
    if value is None:
        return None
    if _kind(value) in _LISTS:
        return list(value.get(_LISTS[value["_cls"]]) or ())
    return None if value.get("label", value.get("value")) is None else [value]


def _confidences(labels: Sequence[list[Record] | None]) -> list[Any]:
    return [record.get("confidence") for records in labels for record in records or ()]


def _marks(records: list[Record], classes: list[str]) -> Marks:
    found = Marks(size=UNIT_SIZE)
    for record in records:
        if _kind(record) == "Regression":
            found.numbers["value"] = number(record["value"])
            continue
        name = record["label"]
        if classes and (type(name) is int or (str(name).isdecimal() and name not in classes)):
            if not 0 <= int(name) < len(classes):
                raise ValueError(f"there is no class {name}")
            name = classes[int(name)]
        if "bounding_box" not in record and _kind(record) != "Detection":
            found.tags.append(class_name(name))
            continue
        left, top, width, height = map(number, record["bounding_box"])
        if min(width, height) < 0 or max(left, top, width, height) > _MOST_SHARE:
            raise ValueError("a box is not in shares of the image's width and height")
        crowd = _flag(record, "iscrowd") or _flag(record, "IsGroupOf")
        corners = left, top, left + width, top + height
        found.shapes.append(Shape(class_name(name), corners, crowd, _flag(record, "difficult")))
    return found


def _flag(record: Record, name: str) -> bool:
    value = record.get(name, (record.get("attributes") or {}).get(name))
    return (value.get("value") if isinstance(value, dict) else value) in (1, "1")
