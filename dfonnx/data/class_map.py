"""--class-map: from the labels' class names to the model's."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dfonnx.data.cells import clean, read_rows
from dfonnx.data.json_files import read_json
from dfonnx.data.labels import fold
from dfonnx.errors import DataError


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
