"""What Ultralytics' exports say about themselves in their metadata."""

import ast
import re
from collections.abc import Mapping
from typing import Any

TASKS = ("detect", "segment", "pose", "obb", "classify")


def task_of(metadata: Mapping[str, str]) -> str | None:
    """None for a model from elsewhere."""
    return metadata["task"] if metadata.get("task") in TASKS and "names" in metadata else None


def class_names(metadata: Mapping[str, str]) -> tuple[str, ...]:
    names = _literal(metadata.get("names", ""))
    if isinstance(names, list):
        return tuple(map(str, names))
    if not isinstance(names, dict):
        return ()
    by_number = {str(number): str(name) for number, name in names.items()}
    numbers = [str(number) for number in range(len(names))]
    return tuple(by_number[number] for number in numbers) if by_number.keys() == set(numbers) else ()


def input_size(metadata: Mapping[str, str]) -> tuple[int, int] | None:
    """The height and width that it was exported for."""
    size = _literal(metadata.get("imgsz", ""))
    sides = size if isinstance(size, list | tuple) else [size, size]
    is_size = len(sides) == 2 and all(type(side) is int and side > 0 for side in sides)
    return (sides[0], sides[1]) if is_size and metadata.get("task") in TASKS else None


def keypoint_shape(metadata: Mapping[str, str]) -> tuple[int, int] | None:
    """How many keypoints an object has, and how many numbers each."""
    shape = _literal(metadata.get("kpt_shape", ""))
    is_shape = isinstance(shape, list | tuple) and len(shape) == 2 and type(shape[0]) is int and shape[1] in (2, 3)
    return (shape[0], shape[1]) if is_shape and shape[0] > 0 else None


def is_rt_detr(metadata: Mapping[str, str]) -> bool:
    return bool(task_of(metadata) and re.search("rt-?detr", metadata.get("description", "").lower()))


def has_score_floor(metadata: Mapping[str, str]) -> bool:
    """Whether it was exported with nms=True, which drops the boxes under a fixed score."""
    arguments = _literal(metadata.get("args", ""))
    return isinstance(arguments, dict) and arguments.get("nms") is True


def _literal(text: str) -> Any:
    """The values are Python literals, not JSON."""
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None
