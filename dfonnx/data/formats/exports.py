"""A model's boxes as COCO or YOLO labels or as Label Studio's tasks, for correcting in a labelling tool."""

import json
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from dfonnx.data.formats import label_studio_tasks, yolo
from dfonnx.data.formats.beside import stem_of
from dfonnx.data.formats.coco import AUDIT, DIGEST, digest_of
from dfonnx.data.formats.picks import PICKS, Pick, picks_table
from dfonnx.data.labels.known_classes import GAP, is_gap
from dfonnx.errors import DataError


@dataclass(frozen=True, eq=False)
class Exported:
    pick: Pick
    width: int
    height: int
    boxes: np.ndarray  # left, top, right, bottom, in pixels
    scores: np.ndarray
    classes: np.ndarray


def export_boxes(kind: str, images: list[Exported], names: list[str]) -> dict[str, bytes]:
    """The files of `kind`, by their path in a run folder. A class with no name gets its number."""
    used = {int(index) for image in images for index in image.classes}
    filled = [*names, *map(str, range(len(names), max(used, default=-1) + 1))]
    filled = [str(index) if is_gap(name) and index in used else name for index, name in enumerate(filled)]
    return _WRITERS[kind](images, filled)


def _coco(images: list[Exported], names: list[str]) -> dict[str, bytes]:
    first = 0 if names and is_gap(names[0]) else 1  # many tools keep category 0 for the background
    entries = []
    annotations: list[dict[str, Any]] = []
    for image_id, image in enumerate(images, 1):
        size = {"width": int(image.width), "height": int(image.height)}
        start = len(annotations)
        for box, score, index in zip(image.boxes, image.scores, image.classes, strict=True):
            left, top, right, bottom = map(float, box)
            bbox = [round(value, 4) for value in (left, top, right - left, bottom - top)]
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": int(index) + first,
                    "bbox": bbox,
                    "area": round(bbox[2] * bbox[3], 4),
                    "segmentation": [],  # CVAT's import needs the key
                    "iscrowd": 0,
                    "score": round(float(score), 5),
                }
            )
        marks = {AUDIT: image.pick.audit, DIGEST: digest_of(annotations[start:])}
        entries.append({"id": image_id, "file_name": image.pick.file, **size, **marks})
    categories = [{"id": index + first, "name": name} for index, name in enumerate(names) if not is_gap(name)]
    content = {"info": {}, "licenses": [], "images": entries, "annotations": annotations, "categories": categories}
    return {"annotations.json": json.dumps(content, indent=1).encode()}


def _yolo(images: list[Exported], names: list[str]) -> dict[str, bytes]:
    files = {"labels/classes.txt": "".join(f"{name or GAP}\n" for name in names).encode(errors="replace")}
    digests = []
    for image in images:
        # An id may be any path, and must not lead out of the run folder.
        parts = [part for part in PurePosixPath(stem_of(image.pick.file)).parts if part.strip("/") not in ("", "..")]
        path = f"labels/{'/'.join(parts)}.txt"
        if path in files:
            raise DataError(
                f"{image.pick.file} needs the label file {path}, which is taken. Rename it, or use --export coco."
            )
        lines = [_yolo_line(image, box, int(index)) for box, index in zip(image.boxes, image.classes, strict=True)]
        files[path] = "".join(lines).encode()
        digests.append(yolo.digest_of("".join(lines)))
    files[f"labels/{PICKS}"] = picks_table([image.pick for image in images], digests)
    return files


def _yolo_line(image: Exported, box: np.ndarray, index: int) -> str:
    left, top, right, bottom = np.asarray(box, float) / (image.width, image.height, image.width, image.height)
    return f"{index} {(left + right) / 2:.8f} {(top + bottom) / 2:.8f} {right - left:.8f} {bottom - top:.8f}\n"


def _label_studio(images: list[Exported], names: list[str]) -> dict[str, bytes]:
    titles = label_studio_tasks.titles(names, len(names))
    results = (
        [
            label_studio_tasks.box(box, titles[index], score, image.width, image.height)
            for box, score, index in zip(image.boxes, image.scores, image.classes, strict=True)
        ]
        for image in images
    )
    offered = [title for title, name in zip(titles, names, strict=True) if not is_gap(name)]
    return label_studio_tasks.boxes([image.pick for image in images], results, offered)


_WRITERS = {"coco": _coco, "yolo": _yolo, label_studio_tasks.FORM: _label_studio}
