"""Merging the results that a job gives for each batch.

An array has a row for each input, and the rows are joined in index order. A dataclass, a dictionary or a list is
merged part by part, except for a field that is declared with `total`.
"""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import numpy as np


def total(combine: Callable[[Any, Any], Any] = operator.add) -> Any:
    """Declare a field of a job's result that is combined over the batches, so that it does not grow with the data."""
    return dataclasses.field(metadata={"combine": combine})


class Merger:
    def __init__(self, most_rows: int) -> None:
        self.most_rows, self.rows = most_rows, 0
        self._merged: Any = None

    def add(self, result: Any, count: int) -> None:
        self._merged = self._merge(self._merged, result)
        self.rows += count

    def result(self) -> Any:
        return self._trimmed(self._merged)

    def _merge(self, merged: Any, new: Any) -> Any:
        if new is None:
            return None
        if isinstance(new, np.ndarray):
            merged = np.empty((self.most_rows, *new.shape[1:]), new.dtype) if merged is None else merged
            merged[self.rows : self.rows + len(new)] = new
            return merged
        if isinstance(new, dict):
            return {name: self._merge(merged and merged[name], part) for name, part in new.items()}
        if isinstance(new, list):
            return [self._merge(merged and merged[number], part) for number, part in enumerate(new)]
        fields = {}
        for field in dataclasses.fields(new):
            old, part = getattr(merged, field.name, None), getattr(new, field.name)
            if combine := field.metadata.get("combine"):
                fields[field.name] = part if old is None else combine(old, part)
            else:
                fields[field.name] = self._merge(old, part)
        return type(new)(**fields)

    def _trimmed(self, merged: Any) -> Any:
        """Without the room for images that could not be read."""
        if merged is None or self.rows == self.most_rows:
            return merged
        if isinstance(merged, np.ndarray):
            return merged[: self.rows]
        if isinstance(merged, dict):
            return {name: self._trimmed(part) for name, part in merged.items()}
        if isinstance(merged, list):
            return [self._trimmed(part) for part in merged]
        joined = [field.name for field in dataclasses.fields(merged) if "combine" not in field.metadata]
        return dataclasses.replace(merged, **{name: self._trimmed(getattr(merged, name)) for name in joined})


def add_each(first: dict[Any, Any], second: dict[Any, Any]) -> dict[Any, Any]:
    """Combine two dictionaries of totals, whose keys may differ."""
    return first | {key: first[key] + value if key in first else value for key, value in second.items()}
