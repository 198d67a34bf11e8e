"""What Ultralytics' exports say about themselves."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any

from dfonnx.tasks.clues import Clues

MASK_COEFFICIENTS = 32
BOX_TASKS = ("detect", "segment")
OTHER_TASKS = ("pose", "obb", "classify")  # their extra columns would pass for classes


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
    """The height and width that a detector was exported for."""
    size = _literal(metadata.get("imgsz", ""))
    sides = size if isinstance(size, list | tuple) else [size, size]
    is_size = len(sides) == 2 and all(type(side) is int and side > 0 for side in sides)
    return (sides[0], sides[1]) if is_size and metadata.get("task") in BOX_TASKS else None


def mask_columns(clues: Clues) -> int:
    """How many of a row's last columns are mask coefficients. A segmenter has a prototype map for each."""
    maps = [output.shape for output in clues.outputs if len(output.shape) == 3]
    has_prototypes = any(MASK_COEFFICIENTS in (shape[0], shape[2]) and min(shape) > 3 for shape in maps)
    return MASK_COEFFICIENTS if has_prototypes or clues.metadata.get("task") == "segment" else 0


def _literal(text: str) -> Any:
    """The values are Python literals, not JSON."""
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None
