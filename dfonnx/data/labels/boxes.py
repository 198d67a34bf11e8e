"""Matching the classes of a data set's boxes to a model's."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dfonnx.data.dataset import Dataset
from dfonnx.data.labels.annotations import Annotations, Objects, as_objects
from dfonnx.data.labels.known_classes import SYNONYMS, is_gap
from dfonnx.data.labels.matching import Labels, find_names, fold
from dfonnx.data.tables.cells import clean, read_rows
from dfonnx.errors import DataError, some, suggest
from dfonnx.files import read_json

_SYNONYMS = SYNONYMS | {coco: voc for voc, coco in SYNONYMS.items()}


def box_labels(data: Dataset, names: list[str], offset: int) -> tuple[Labels | None, list[str]]:
    """Each image's `Objects`, with the model's class indices, and the class names."""
    annotations = data.labels
    if not isinstance(annotations, Annotations) or annotations.objects is None:
        return None, names
    own, targets = list(annotations.names), read_class_map(data.class_map)
    used = sorted({index for objects in annotations.objects if objects for index in objects.classes.tolist()})
    # Where only the names that occur are known, a number among them is an index, and their order says nothing.
    numbers = set() if annotations.listed else {word for word in own if word.isdecimal() and word not in names}
    by_order = bool(own) and not names and not numbers
    if by_order:
        names = _assumed_names(own, targets, offset)
    indices, unmatched = {}, []
    for index in used:
        word = own[index] if own else str(index)
        if fold(word) in targets:
            if target := targets[fold(word)]:
                indices[index] = _target_index(data, target, names)
        elif word in numbers:
            indices[index] = _checked(data, int(word) + offset, names)
        elif by_order or not own:
            indices[index] = _checked(data, index + offset, names)
        elif (found := _by_name(data, word, names)) is not None:
            indices[index] = found
        else:
            unmatched.append(word)
    warning = (
        f"{data.label_source} has classes that the model lacks, whose objects are left out: {some(unmatched, 80)}. "
        "Match them to the model's classes, or to ignore, with --class-map FILE."
    )
    values = np.empty(len(data), object)
    values[:] = [_renumbered(objects or as_objects([], None), indices) for objects in annotations.objects]
    known = np.array([each is not None for each in annotations.objects])
    # Where the labels know all of the model's classes, the others cannot be those under another name.
    is_covered = {_by_name(data, word, names) for word in own} >= set(range(len(names))) if unmatched else False
    return Labels(values, known, None, by_order, [] if is_covered else unmatched, warning if unmatched else ""), names


def _assumed_names(own: list[str], targets: dict[str, str], offset: int) -> list[str]:
    names: list[str] = []
    taken = {fold(name) for name in own}
    for name in own:
        target = targets.get(fold(name), "")
        is_renamed = bool(target) and not target.isdecimal() and fold(target) not in taken
        names.append(target if is_renamed else name)
        taken.add(fold(names[-1]))
    return [""] * offset + names[max(-offset, 0) :]


def _by_name(data: Dataset, word: str, names: list[str]) -> int | None:
    for places in find_names([word, _SYNONYMS.get(fold(word), word)], names).values():
        real = [place for place in places if not is_gap(names[place])]
        if len(real) > 1:
            raise DataError(
                f"The class '{word}' of {data.label_source} stands twice among the model's. "
                "Give its index with --class-map FILE."
            )
        if real:
            return real[0]
    return None


def _target_index(data: Dataset, target: str, names: list[str]) -> int:
    if (index := _by_name(data, target, names)) is not None:
        return index
    if target.isdecimal():
        return _checked(data, int(target), names)
    remedy = suggest(target, names) if names else "List the model's classes with --classes FILE."
    raise DataError(f"--class-map names '{target}', which is not one of the model's classes. {remedy}")


def _checked(data: Dataset, index: int, names: list[str]) -> int:
    if index < 0 or (names and (index >= len(names) or is_gap(names[index]))):
        raise DataError(
            f"{data.label_source} has objects that come out as class {index}, which the model does not have. "
            "Name the labels' classes in a classes.txt, or check --label-offset and --class-map."
        )
    return index


def _renumbered(objects: Objects, indices: dict[int, int]) -> Objects:
    classes = np.array([indices.get(index, -1) for index in objects.classes.tolist()], np.int64)
    kept = classes >= 0
    return replace(
        objects,
        boxes=objects.boxes[kept],
        classes=classes[kept],
        crowd=objects.crowd[kept],
        difficult=objects.difficult[kept],
        details=list(itertools.compress(objects.details, kept)),
    )


def read_class_map(source: Any) -> dict[str, str]:
    """Targets by folded name. An empty target drops the class."""
    if source is None:
        return {}
    pairs = list(source.items()) if isinstance(source, Mapping) else _read_pairs(Path(source))
    targets: dict[str, str] = {}
    for name, given in pairs:
        target = "" if given is None or fold(str(given)) == "ignore" else clean(str(given))
        if targets.setdefault(fold(str(name)), target) != target:
            raise DataError(f"--class-map gives '{name}' two different classes. Keep one.")
    return targets


def _read_pairs(path: Path) -> list[tuple[Any, Any]]:
    if path.suffix.lower() != ".json":
        rows = read_rows(path)
        if len(rows[0]) > 2:
            raise DataError(f"{path} has {len(rows[0])} columns. Give two, with a comma: the label, the model's class.")
        return [(row[0], row[1] if len(row) == 2 else "") for row in rows]
    content = read_json(path)
    if not isinstance(content, dict) or any(isinstance(target, dict | list) for target in content.values()):
        raise DataError(f'{path} is no JSON object of names. Write {{"name in the labels": "name in the model"}}.')
    return list(content.items())
